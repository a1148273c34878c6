//! The team's config: checking it, pushing it to a fleet, and getting it back.

mod check;
mod folder;
mod pull;
#[cfg(test)]
mod tests;

use std::path::Path;

use hexfleet_client::{Client, ClientError, retry_read};
use hexfleet_kernel::text;
use hexfleet_protocol::api::people::Rank;
use hexfleet_protocol::api::team::{TeamConfig, TeamFiles, TeamHistory, TeamPush, TeamQuery};

pub use self::check::{accepted, changes};
pub use self::folder::TeamFolder;
pub use self::pull::{Pulled, pull};
use crate::project::TeamLayer;
use crate::{Backend, Error, Fleet, Result};

#[derive(Debug, thiserror::Error)]
pub enum TeamError {
    #[error("{0} is no folder; name the one that has the team's config.yaml, graphs/ and harness/")]
    NoFolder(String),
    #[error(
        "{0} has no config.yaml, graphs/ or harness/; name the folder that has them. To leave the team with no settings, push an empty config.yaml"
    )]
    Empty(String),
    #[error("{0} would not be read; rename it to config.yaml")]
    MisnamedConfig(String),
    #[error("{0}.yaml and {0}.yml are the same graph; remove one")]
    TwoFiles(String),
    #[error(
        "{0:?} cannot be a graph's name; give up to 100 characters, with no `/`, no `.` at the start and no `.yaml` at the end"
    )]
    GraphName(String),
    #[error(
        "the team's config holds up to {} graphs, and {} of text in all; move the rest into repositories",
        check::MAX_GRAPHS,
        text::size(check::MAX_BYTES as u64)
    )]
    TooLarge,
    #[error(
        "{0}: `forges` says where a person's tokens go, so it counts only in their own config; take it out"
    )]
    Forges(String),
    #[error(
        "{0}: `unconfined_checks` counts only in a person's own config; take it out, or give a runner --unconfined-checks"
    )]
    UnconfinedChecks(String),
    #[error(
        "{file}: `harness` names {named}, but the team's harness is the folder harness/ beside that file; put the files there, and take the key out"
    )]
    Harness { file: String, named: String },
    #[error("{file}: the role `{role}` has no worker; {help}")]
    Role { file: String, role: String, help: String },
    #[error("only an admin may push the team's config; ask one, or use an admin's token")]
    NotAdmin,
    #[error(
        "the fleet has no team's config yet; an admin stores one with `hexfleet team push FOLDER`"
    )]
    NoneYet,
    #[error("the coordinator is too old to keep a team's config; upgrade it")]
    OldCoordinator,
    #[error(
        "{folder} has edits that no version on the fleet has, and this would overwrite or remove {files}; pull into another folder, or give --force"
    )]
    Edited { folder: String, files: String },
}

/// One try. A coordinator that lacks the route has no team's config.
pub async fn layer_of(client: &Client) -> Result<TeamLayer, ClientError> {
    match client.team_config(&TeamQuery::default()).await {
        Err(ClientError::NotFound(_)) => Ok(TeamLayer::default()),
        config => config.map(TeamLayer::from),
    }
}

/// Checks `folder`, and makes it the team's config unless it is that already.
pub async fn push(fleet: &Fleet, folder: &Path) -> Result<TeamPush> {
    let folder = TeamFolder::checked(folder, fleet.notices())?;
    if retry_read(|| fleet.client.me()).await?.role < Rank::Admin {
        Err(TeamError::NotAdmin)?;
    }
    let files = folder.store_harness(&fleet.blobs()).await?;
    // The same files make no second version, so this is safe to repeat.
    let pushed = retry_read(|| fleet.client.push_team_config(files)).await;
    Ok(TeamPush { warnings: fleet.notices().warnings(), ..pushed.map_err(lacking_route)? })
}

pub async fn history(fleet: &Fleet) -> Result<TeamHistory> {
    retry_read(|| fleet.client.team_history()).await.map_err(lacking_route)
}

/// With no `version`, it is the latest.
async fn version(fleet: &Fleet, version: Option<u32>) -> Result<(u32, TeamFiles)> {
    let query = TeamQuery { version };
    let TeamConfig { version, files } = retry_read(|| fleet.client.team_config(&query)).await?;
    Ok((version.ok_or(TeamError::NoneYet)?, files))
}

fn lacking_route(error: ClientError) -> Error {
    match error {
        ClientError::NotFound(_) => TeamError::OldCoordinator.into(),
        other => other.into(),
    }
}
