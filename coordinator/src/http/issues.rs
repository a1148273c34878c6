//! The route by which `backlog` reads a forge's issues with the fleet's secrets.

use axum::http::StatusCode;
use hexfleet_forge::Error;
use hexfleet_kernel::delivery::Remote;
use hexfleet_protocol::api::issues::{IssueList, IssueQuery};

use super::access::{Member, forbidden};
use super::typed::{Given, Json};
use super::{Answer, ApiError, State};

pub(super) async fn search(
    user: Member,
    shared: State,
    Given(query): Given<IssueQuery>,
) -> Answer<Json<IssueList>> {
    let remote = Remote::new(&query.repo, None)
        .map_err(|why| ApiError::new(StatusCode::BAD_REQUEST, why))?;
    shared.store.catch_up().await?;
    let name = Remote::name_of(remote.url());
    if !user.sight.may_read(&name) {
        let why = format!("an access rule keeps {} from reading {name}; ask an admin", user.name());
        return Err(forbidden(&why));
    }
    let keyring = shared.keyring(user.name(), &query.forges).await?;
    let issues = async { keyring.connect(&[remote])?.issues(&query.label).await };
    // A client would wait out a 5xx, and take it for the coordinator's own trouble.
    let issues = issues.await.map_err(|why: Error| ApiError::new(StatusCode::BAD_REQUEST, why))?;
    Ok(Json(IssueList { issues }))
}
