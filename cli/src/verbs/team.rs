//! `team`, and the team's layer for the verbs that start nothing.

use hexfleet_ops::Project;
use hexfleet_ops::project::TeamLayer;
use hexfleet_ops::team::{self, Pulled, TeamFolder};
use hexfleet_protocol::api::team::{TeamPush, TeamVersion};
use serde_json::json;

use super::Context;
use crate::args::TeamVerb;
use crate::console;
use crate::error::Result;
use crate::render::{ago, plural, table};

pub(super) async fn team(context: &Context, verb: TeamVerb) -> Result<()> {
    match verb {
        TeamVerb::Push { folder, dry_run: true } => {
            let notices = &context.project.notices;
            let graphs = TeamFolder::checked(&folder, notices)?.files.graphs.len();
            if context.json {
                console::json(&json!({ "ok": true, "warnings": notices.warnings() }));
            } else {
                let graphs = plural(graphs, "graph");
                console::line(format!(
                    "{} is valid, with {graphs}. Nothing was pushed.",
                    folder.display()
                ));
            }
        }
        TeamVerb::Push { folder, dry_run: false } => {
            let pushed = team::push(&context.fleet()?, &folder).await?;
            let TeamPush { current: TeamVersion { version, changes, .. }, is_new, .. } = &pushed;
            if context.json {
                console::json(&pushed);
            } else if *is_new {
                console::line(format!("The team's config is now version {version}: {changes}."));
            } else {
                console::line(format!(
                    "Version {version} has these files already, so nothing has changed."
                ));
            }
        }
        TeamVerb::Pull { folder, version, force } => {
            let pulled = team::pull(&context.fleet()?, &folder, version, force).await?;
            let Pulled { version, written, removed, .. } = &pulled;
            if context.json {
                console::json(&pulled);
            } else {
                written.iter().for_each(|path| console::line(format!("wrote {}", path.display())));
                removed
                    .iter()
                    .for_each(|path| console::line(format!("removed {}", path.display())));
                console::line(format!(
                    "{} has version {version} of the team's config.",
                    folder.display()
                ));
            }
        }
        TeamVerb::History => {
            let history = team::history(&context.fleet()?).await?;
            let row = |one: &TeamVersion| {
                let by = one.pushed_by.clone().unwrap_or("--team-config".to_owned());
                [one.version.to_string(), ago(one.at_ms), by, one.changes.clone()]
            };
            if context.json {
                console::json(&history);
            } else if history.versions.is_empty() {
                console::line(
                    "The fleet has no team's config. An admin stores one with `hexfleet team push FOLDER`.",
                );
            } else {
                table(["VERSION", "WHEN", "BY", "CHANGES"], history.versions.iter().map(row));
            }
        }
    }
    Ok(())
}

impl Context {
    /// The project with the team's layer, if there is a fleet. It is asked once, with no patience.
    pub(super) async fn with_team(&self) -> Result<Project> {
        let team: Option<TeamLayer> = match &self.server {
            Some(server) => Some(team::layer_of(&server.client()?).await?),
            None => None,
        };
        Ok(Project { team: team.map(Into::into), ..self.project.clone() })
    }

    /// The same for a verb that must also work while the fleet is out of reach.
    pub(super) async fn with_team_if_reached(&self) -> Project {
        self.with_team().await.unwrap_or_else(|error| {
            console::warning(format!("the team's config and graphs are left out: {error}"));
            self.project.clone()
        })
    }
}
