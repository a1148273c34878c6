//! What a trigger means: when it fires, and which launch an event leads to. The coordinator keeps
//! triggers, and decides whether an event may start anything.

mod launch;
mod occasion;
mod prompt;
mod rules;
mod schedule;

use std::collections::BTreeMap;

use hexfleet_client::{ClientError, PATIENCE, retry_write};
use hexfleet_kernel::TriggerName;
use hexfleet_kernel::delivery::Forges;
use hexfleet_kernel::plan::Source;
use hexfleet_protocol::api::launches::{LaunchId, LaunchView, OwnFiles};
use hexfleet_protocol::api::triggers::{NewTrigger, TriggerSpec, TriggerView};
use hexfleet_protocol::retry::retry;
use serde_json::json;
use uuid::Uuid;

pub use self::launch::Order;
pub use self::occasion::{Item, Occasion, PullHead, Request, Topic};
pub use self::rules::{Mistake, Rules, When, command_in};
pub use self::schedule::Schedule;
use crate::project::ClonedProject;
use crate::{Backend, Fleet, Notices, ProjectFiles, Result, refuse};

/// Reads a trigger's file, and points at its first mistake.
pub fn read(file: &Source) -> Result<TriggerSpec> {
    let Some(spec) = file.parse::<TriggerSpec>()? else {
        return refuse(format!("{} is empty; give it `on`, `repo` and `graph`", file.name));
    };
    Rules::of(&spec).map_err(|Mistake { key, why }| file.error_at(key, why))?;
    Ok(spec)
}

/// Stores a trigger, with the caller's own settings as they are now.
pub async fn set(
    fleet: &Fleet,
    name: &TriggerName,
    spec: TriggerSpec,
    new_secret: bool,
) -> Result<TriggerView> {
    let mut own = fleet.own_files(&Vec::from_iter(&spec.graph)).await?;
    // A service account's runs must not depend on whose laptop set the trigger.
    if spec.run_as.is_some() {
        own.graphs
            .retain(|path, _| crate::project::is_path(path) && spec.graph.as_ref() == Some(path));
        let forges = fleet.project()?.own_forges()?;
        let config = (!forges.is_empty()).then(|| json!({ "forges": forges }).to_string());
        own = OwnFiles { config, graphs: own.graphs, ..OwnFiles::default() };
    }
    let new = NewTrigger { spec, own, new_secret, request: Some(Uuid::new_v4()) };
    Ok(retry_write(|| fleet.client.set_trigger(name, &new)).await?)
}

/// Waits until the launch of an event that was started has ended.
pub async fn launch_of(fleet: &Fleet, id: LaunchId) -> Result<LaunchView> {
    // If the replica that took the event could not make its launch, the leader soon does.
    let is_early =
        |error: &ClientError| matches!(error, ClientError::NotFound(_)) || error.is_transient();
    fleet.follow_launch(retry(PATIENCE, is_early, || fleet.client.launch_status(id)).await?).await
}

/// The hosts that the config in `own` names for its sender's tokens.
pub fn forges_in(own: &OwnFiles) -> Result<Forges> {
    ClonedProject::new(String::new(), BTreeMap::new(), own, &Notices::default()).own_forges()
}

#[cfg(test)]
fn spec_of(text: &str) -> TriggerSpec {
    read(&Source::new("t.yaml", text)).unwrap()
}
