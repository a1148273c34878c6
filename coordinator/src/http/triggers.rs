//! Routes under `/v1/triggers`.

use axum::http::StatusCode;
use hexfleet_kernel::TriggerName;
use hexfleet_protocol::api::triggers::{
    Fire, Fired, MAX_EVENT_BYTES, NewTrigger, TriggerList, TriggerQuery, TriggerView,
};
use hexfleet_protocol::to_json;

use super::access::{Member, User, Viewer, forbidden};
use super::openapi::Api;
use super::typed::{Given, Json, Path, Query};
use super::{Answer, ApiError, State, hooks};
use crate::Shared;
use crate::triggers::{Caller, TriggerError};

type Named = Path<TriggerName>;
type Shown = Answer<Json<TriggerView>>;

#[rustfmt::skip]
pub(super) fn routes(api: Api) -> Api {
    api
        .route("GET /v1/triggers", list, "List triggers")
        .route("GET /v1/triggers/{trigger}", show, "Show a trigger, with its latest events")
        .route("PUT /v1/triggers/{trigger}", set, "Check a trigger, and store it")
        .route("DELETE /v1/triggers/{trigger}", remove, "Remove a trigger. Its runs go on")
        .route("PUT /v1/triggers/{trigger}/pause", pause, "Have a trigger start nothing")
        .route("DELETE /v1/triggers/{trigger}/pause", resume, "Turn it on again")
        .route("POST /v1/triggers/{trigger}/events", fire, "Give a trigger an event, or ask what that would start")
        .route("POST /v1/hooks/{trigger}", hooks::receive, "Take a webhook that is signed with a trigger's secret")
}

impl From<TriggerError> for ApiError {
    fn from(error: TriggerError) -> Self {
        match error {
            TriggerError::Unknown(_) => Self::new(StatusCode::NOT_FOUND, error),
            TriggerError::Forbidden(why) => forbidden(&why),
            // A client would wait out a 5xx, and take it for the coordinator's own trouble.
            TriggerError::Refused(_) | TriggerError::Forge(_) => {
                Self::new(StatusCode::BAD_REQUEST, error)
            }
            TriggerError::Run(error) => error.into(),
        }
    }
}

fn caller(user: &User) -> Caller<'_> {
    Caller { name: user.name(), is_admin: user.is_admin() }
}

async fn find(user: &User, shared: &Shared, name: &TriggerName) -> Answer<TriggerView> {
    shared.store.catch_up().await?;
    shared.trigger_in_sight(name, &user.sight).map_err(|error| {
        match shared.triggers.definition(name) {
            Some(_) => ApiError::hidden(error),
            None => error.into(),
        }
    })
}

async fn list(user: Viewer, shared: State) -> Answer<Json<TriggerList>> {
    shared.store.catch_up().await?;
    Ok(Json(TriggerList { triggers: shared.triggers_in_sight(&user.sight) }))
}

async fn show(
    user: Viewer,
    shared: State,
    Path(name): Named,
    Query(query): Query<TriggerQuery>,
) -> Shown {
    let mut view = find(&user, &shared, &name).await?;
    if let Some(definition) = shared.triggers.definition(&name).filter(|_| query.secret) {
        // Whoever has the secret can start runs.
        if user.identity.role < hexfleet_protocol::api::people::Rank::Member {
            return Err(forbidden("a viewer's token gets no trigger's secret"));
        }
        caller(&user).check_may_fire(&definition)?;
        view.webhook_secret = view.webhook_url.as_ref().map(|_| shared.secret_of(&definition));
    }
    Ok(Json(view))
}

async fn set(
    user: Member,
    shared: State,
    Path(name): Named,
    Given(new): Given<NewTrigger>,
) -> Shown {
    user.check_may_name(&new, &shared).await?;
    shared.store.catch_up().await?;
    let secret =
        || shared.triggers.definition(&name).map(|definition| shared.secret_of(&definition));
    let earlier_secret = secret();
    let warnings = shared.set_trigger(&name, new, caller(&user)).await?;
    let view = shared.trigger_in_sight(&name, &user.sight)?;
    let is_new = |secret: &String| earlier_secret.as_ref() != Some(secret);
    let is_callers = view.owner == *user.name() && view.webhook_url.is_some();
    Ok(Json(TriggerView {
        webhook_secret: secret().filter(|secret| is_callers && is_new(secret)),
        warnings,
        ..view
    }))
}

async fn remove(user: Member, shared: State, Path(name): Named) -> Shown {
    let view = find(&user, &shared, &name).await?;
    shared.remove_trigger(&name, caller(&user)).await?;
    Ok(Json(view))
}

async fn pause(user: Member, shared: State, Path(name): Named) -> Shown {
    find(&user, &shared, &name).await?;
    shared.pause_trigger(&name, caller(&user)).await?;
    Ok(Json(shared.trigger_in_sight(&name, &user.sight)?))
}

async fn resume(user: Member, shared: State, Path(name): Named) -> Shown {
    find(&user, &shared, &name).await?;
    shared.resume_trigger(&name, caller(&user)).await?;
    Ok(Json(shared.trigger_in_sight(&name, &user.sight)?))
}

async fn fire(
    user: Member,
    shared: State,
    Path(name): Named,
    Given(fire): Given<Fire>,
) -> Answer<Json<Fired>> {
    if to_json(&fire).len() > MAX_EVENT_BYTES {
        return Err(hooks::too_large());
    }
    find(&user, &shared, &name).await?;
    let definition = shared.triggers.definition(&name).ok_or(TriggerError::Unknown(name))?;
    Ok(Json(shared.fire_trigger(&definition, fire, caller(&user)).await?))
}
