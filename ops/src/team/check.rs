//! What a team's config must be before a fleet stores it. Every start depends on it, so a mistake has to show here.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use hexfleet_kernel::config::Config;
use hexfleet_kernel::text;
use hexfleet_protocol::api::launches::OwnFiles;
use hexfleet_protocol::api::team::{TeamConfig, TeamFiles};
use hexfleet_protocol::blobs::Blobs;

use super::TeamError;
use crate::project::{self, ClonedProject, Layer, TeamLayer};
use crate::{Notices, ProjectFiles, Result};

/// Each command that resolves a run fetches all of it.
pub(super) const MAX_GRAPHS: usize = 200;
pub(super) const MAX_BYTES: usize = 4 << 20;
const MAX_NAME_BYTES: usize = 100;

/// For a coordinator: `files` as they are to be stored, once they have passed. `blobs` have their harness.
pub async fn accepted(mut files: TeamFiles, blobs: &Blobs, notices: &Notices) -> Result<TeamFiles> {
    if files.is_empty() {
        Err(TeamError::Empty("the request".to_owned()))?;
    }
    if let Some(sent) = &files.harness {
        files.harness = Some(project::checked_harness(sent, blobs, notices).await?);
    }
    let layer = TeamLayer::from(TeamConfig { version: None, files });
    check(&layer, notices)?;
    Ok(layer.files)
}

pub(super) fn check(layer: &TeamLayer, notices: &Notices) -> Result<()> {
    let TeamFiles { config, graphs, .. } = &layer.files;
    let bytes: usize = config.iter().chain(graphs.values()).map(String::len).sum();
    if graphs.len() > MAX_GRAPHS || bytes > MAX_BYTES {
        Err(TeamError::TooLarge)?;
    }
    graphs.keys().try_for_each(|name| check_name(name))?;
    let file = format!("{}config.yaml", layer.label);
    check_keys(&Config::merge(&layer.config()?)?, layer.files.harness.is_some(), &file)?;

    let own = OwnFiles::default();
    let project = ClonedProject::new(String::new(), BTreeMap::new(), &own, notices);
    let project = ClonedProject { team: Some(layer), ..project };
    let mut config = project.config()?;
    if let Some(role) = config.role_names().find(|role| config.role(role).is_none()) {
        let help = config.unknown_role_help(role).replace(".hex/config.yaml", "that file");
        return Err(TeamError::Role { file, role: role.to_owned(), help }.into());
    }
    // Checks are mostly the projects' own. A graph that runs all of them needs at least one.
    let declared: BTreeSet<_> = config.checks.keys().cloned().collect();
    config.takes_any_check = true;
    config.checks.entry("test".to_owned()).or_insert(vec!["test".to_owned()]);

    let mut unfit = BTreeMap::new();
    for (name, graph) in project.graphs() {
        let source = project.graph_called(&name)?.source()?;
        match project.plan(&source, &config) {
            Ok(plan) if graph.layer == Layer::Team => {
                let lacking = plan.checks().into_keys().filter(|check| !declared.contains(check));
                if let Some(checks) = text::listed(lacking) {
                    notices.warn(format!(
                        "{} runs only in a project whose config declares these checks: {checks}",
                        source.name
                    ));
                }
            }
            Ok(_) => {}
            Err(error) if graph.layer == Layer::Team => return Err(error),
            Err(error) => _ = unfit.insert(name, error),
        }
    }
    // A team need not use every preset, and a project may still bind the roles otherwise.
    if let Some(error) = unfit.values().next() {
        let presets = text::some_of(unfit.keys());
        notices.warn(format!(
            "with {file}, these presets cannot run: {presets}. The first says: {error}"
        ));
    }
    Ok(())
}

/// A name becomes a file's at `team pull`.
pub(super) fn check_name(name: &str) -> Result<(), TeamError> {
    if !(1..=MAX_NAME_BYTES).contains(&name.len())
        || project::is_path(name)
        || name.starts_with('.')
        || name.contains(char::is_control)
    {
        return Err(TeamError::GraphName(text::gist(name)));
    }
    Ok(())
}

/// `own` is the team's config alone.
fn check_keys(own: &Config, has_harness: bool, file: &str) -> Result<(), TeamError> {
    // A project's `.hex/` may be pushed as it is, and names its harness from the project's folder.
    let is_the_teams = |named: &&String| {
        let named = Path::new(named.trim_start_matches("./"));
        has_harness && ["harness", ".hex/harness"].iter().any(|path| named == Path::new(path))
    };
    if !own.forges.is_empty() {
        Err(TeamError::Forges(file.to_owned()))
    } else if own.unconfined_checks {
        Err(TeamError::UnconfinedChecks(file.to_owned()))
    } else if let Some(named) = own.harness.as_ref().filter(|named| !is_the_teams(named)) {
        Err(TeamError::Harness { file: file.to_owned(), named: named.clone() })
    } else {
        Ok(())
    }
}

/// How `after` differs from `before`, in one short line.
pub fn changes(before: &TeamFiles, after: &TeamFiles) -> String {
    let parts = |files: &TeamFiles| -> BTreeMap<String, String> {
        let graphs =
            files.graphs.iter().map(|(name, text)| (format!("graphs/{name}.yaml"), text.clone()));
        let config = files.config.clone().map(|text| ("config.yaml".to_owned(), text));
        let harness = files.harness.as_ref().map(|id| ("harness/".to_owned(), id.to_string()));
        graphs.chain(config).chain(harness).collect()
    };
    let (before, after) = (parts(before), parts(after));
    let added = after.keys().filter(|path| !before.contains_key(*path));
    let changed =
        after.keys().filter(|path| before.get(*path).is_some_and(|old| *old != after[*path]));
    let removed = before.keys().filter(|path| !after.contains_key(*path));
    let lists = [
        ("added", text::listed(added)),
        ("changed", text::listed(changed)),
        ("removed", text::listed(removed)),
    ];
    let told = lists.into_iter().filter_map(|(verb, paths)| Some(format!("{verb} {}", paths?)));
    Vec::from_iter(told).join("; ")
}
