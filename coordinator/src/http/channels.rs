//! Routes about the channels at which people hear of runs: the caller's own, and the team's.

use axum::http::StatusCode;
use hexfleet_protocol::api::channels::{
    ChannelList, ChannelName, ChannelTest, NewChannel, StoredChannel,
};

use super::access::{Admin, Member};
use super::openapi::Api;
use super::typed::{Given, Json, Path};
use super::{Answer, ApiError, State};
use crate::outbound::notify::{self, ChannelError, ChannelKey};

#[rustfmt::skip]
pub(super) fn routes(api: Api) -> Api {
    api.route("GET /v1/me/channels", list_own, "List the channels that hear of the caller's runs")
        .route("PUT /v1/me/channels/{name}", set_own, "Set or replace a channel of the caller's")
        .route("DELETE /v1/me/channels/{name}", remove_own, "Remove one")
        .route("POST /v1/me/channels/{name}/tests", test_own, "Send one a test message")
        .route("GET /v1/channels", list, "List the team's channels")
        .route("PUT /v1/channels/{name}", set, "Set or replace a channel of the team's")
        .route("DELETE /v1/channels/{name}", remove, "Remove one")
        .route("POST /v1/channels/{name}/tests", test, "Send one a test message")
}

impl From<ChannelError> for ApiError {
    fn from(error: ChannelError) -> Self {
        match error {
            ChannelError::Store(error) => error.into(),
            ChannelError::Unknown(_) => Self::new(StatusCode::NOT_FOUND, error),
            ChannelError::TooMany => Self::new(StatusCode::CONFLICT, error),
            ChannelError::Private(_) => Self::new(StatusCode::FORBIDDEN, error),
            ChannelError::LongUrl
            | ChannelError::TooManyGroups
            | ChannelError::GroupsOfPerson
            | ChannelError::Url(_) => Self::new(StatusCode::BAD_REQUEST, error),
        }
    }
}

fn own(user: &Member, name: ChannelName) -> ChannelKey {
    ChannelKey { person: Some(user.name().clone()), name }
}

fn of_team(name: ChannelName) -> ChannelKey {
    ChannelKey { person: None, name }
}

async fn list_own(user: Member, shared: State) -> Answer<Json<ChannelList>> {
    Ok(Json(notify::list(&shared, Some(user.name())).await?))
}

async fn set_own(
    user: Member,
    shared: State,
    Path(name): Path<ChannelName>,
    Given(new): Given<NewChannel>,
) -> Answer<Json<StoredChannel>> {
    Ok(Json(notify::set(&shared, own(&user, name), new, user.name(), user.is_admin()).await?))
}

async fn remove_own(
    user: Member,
    shared: State,
    Path(name): Path<ChannelName>,
) -> Answer<Json<ChannelList>> {
    Ok(Json(notify::remove(&shared, own(&user, name), user.name()).await?))
}

async fn test_own(
    user: Member,
    shared: State,
    Path(name): Path<ChannelName>,
) -> Answer<Json<ChannelTest>> {
    Ok(Json(notify::test(&shared, own(&user, name), user.name()).await?))
}

async fn list(_: Admin, shared: State) -> Answer<Json<ChannelList>> {
    Ok(Json(notify::list(&shared, None).await?))
}

async fn set(
    user: Admin,
    shared: State,
    Path(name): Path<ChannelName>,
    Given(new): Given<NewChannel>,
) -> Answer<Json<StoredChannel>> {
    Ok(Json(notify::set(&shared, of_team(name), new, user.name(), user.is_admin()).await?))
}

async fn remove(
    user: Admin,
    shared: State,
    Path(name): Path<ChannelName>,
) -> Answer<Json<ChannelList>> {
    Ok(Json(notify::remove(&shared, of_team(name), user.name()).await?))
}

async fn test(
    user: Admin,
    shared: State,
    Path(name): Path<ChannelName>,
) -> Answer<Json<ChannelTest>> {
    Ok(Json(notify::test(&shared, of_team(name), user.name()).await?))
}
