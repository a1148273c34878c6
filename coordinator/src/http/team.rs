//! Routes about the team's config.

use axum::http::StatusCode;
use hexfleet_ops::Error;
use hexfleet_protocol::api::team::{TeamConfig, TeamFiles, TeamHistory, TeamPush, TeamQuery};

use super::access::{Admin, Viewer};
use super::typed::{Given, Json, Query};
use super::{Answer, ApiError, State};

pub(super) async fn show(
    _: Viewer,
    shared: State,
    Query(TeamQuery { version }): Query<TeamQuery>,
) -> Answer<Json<TeamConfig>> {
    shared.store.catch_up().await?;
    let layer = match version {
        None => shared.team_layer().await?,
        Some(number) => {
            let settings = shared.pool.settings();
            let Some(version) = settings.team.all().find(|one| one.version == number) else {
                let why = format!(
                    "the team's config has no version {number}; `hexfleet team history` lists them"
                );
                return Err(ApiError::new(StatusCode::NOT_FOUND, why));
            };
            shared.team_layer_of(Some(version)).await?
        }
    };
    Ok(Json(TeamConfig { version: layer.version, files: layer.files.clone() }))
}

pub(super) async fn push(
    user: Admin,
    shared: State,
    Given(files): Given<TeamFiles>,
) -> Answer<Json<TeamPush>> {
    match shared.set_team_config(files, false, user.cause(None)).await {
        Ok(pushed) => Ok(Json(pushed)),
        Err(Error::Blob(error)) => Err(error.into()),
        Err(mistake) => Err(ApiError::new(StatusCode::BAD_REQUEST, mistake)),
    }
}

pub(super) async fn history(_: Viewer, shared: State) -> Answer<Json<TeamHistory>> {
    shared.store.catch_up().await?;
    Ok(Json(TeamHistory { versions: shared.pool.settings().team.all().cloned().collect() }))
}
