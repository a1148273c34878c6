//! The settings of a launch: the `.hex/` of a clone, on top of what the caller has sent, and of the team's.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use hexfleet_kernel::delivery::Remote;
use hexfleet_kernel::plan::{Contribution, Harness, MAX_SOURCE_BYTES};
use hexfleet_protocol::api::launches::OwnFiles;

use super::harness::{self, FrozenHarness};
use super::settings::is_path;
use super::{Layer, ProjectFiles, SettingsError, TeamLayer, UserFile};
use crate::{Notices, Result};

/// The only folder of a repository that can be its harness, since no other leaves the runner.
pub(super) const HARNESS: &str = ".hex/harness";

#[derive(Clone)]
pub struct ClonedProject<'a> {
    /// What messages call the repository and its ref.
    pub label: String,
    /// Absent if the files were sent from a checkout.
    pub remote: Option<Remote>,
    /// By their paths in `.hex/`.
    pub files: BTreeMap<String, Vec<u8>>,
    pub own: &'a OwnFiles,
    pub team: Option<&'a TeamLayer>,
    /// Present if the clone was compared with a target. For one from outside, `files` are the target's.
    pub contribution: Option<Arc<Contribution>>,
    pub notices: &'a Notices,
}

impl<'a> ClonedProject<'a> {
    pub fn new(
        label: String,
        files: BTreeMap<String, Vec<u8>>,
        own: &'a OwnFiles,
        notices: &'a Notices,
    ) -> Self {
        Self { label, remote: None, files, own, team: None, contribution: None, notices }
    }
}

impl ProjectFiles for ClonedProject<'_> {
    fn notices(&self) -> &Notices {
        self.notices
    }

    fn cloned_from(&self) -> Option<&Remote> {
        self.remote.as_ref()
    }

    fn team(&self) -> Option<&TeamLayer> {
        self.team
    }

    fn is_contribution(&self) -> bool {
        self.contribution.is_some()
    }

    fn list(&self, layer: Layer, folder: &str) -> Vec<String> {
        let name_in =
            |path: &String| Some(path.strip_prefix(folder)?.strip_prefix('/')?.to_owned());
        match layer {
            Layer::Project => self.files.keys().filter_map(name_in).collect(),
            Layer::User if folder == "graphs" => {
                let names = self.own.graphs.keys().filter(|name| !is_path(name));
                names.map(|name| format!("{name}.yaml")).collect()
            }
            Layer::Team => self.team.map(|team| team.list(folder)).unwrap_or_default(),
            Layer::User | Layer::BuiltIn => Vec::new(),
        }
    }

    fn read(&self, layer: Layer, path: &str) -> Result<Option<UserFile>> {
        if layer == Layer::Team {
            return self.team.map_or(Ok(None), |team| team.read(path));
        }
        let (name, bytes) = if layer == Layer::Project {
            let in_project = hexfleet_snapshot::project_path(path);
            (format!("{}:{in_project}", self.label), self.files.get(path).map(Vec::as_slice))
        } else {
            let text =
                match path.strip_prefix("graphs/").and_then(|file| file.strip_suffix(".yaml")) {
                    Some(name) => self.own.graphs.get(name),
                    None if path == "config.yaml" => self.own.config.as_ref(),
                    None => None,
                };
            let folder = self.own.folder.as_deref().unwrap_or("request");
            (format!("{folder}/{path}"), text.map(String::as_bytes))
        };
        bytes.map(|bytes| UserFile::read(bytes, &name, MAX_SOURCE_BYTES)).transpose()
    }

    fn graph_at(&self, path: &Path) -> Result<Option<UserFile>> {
        let name = path.to_string_lossy();
        match self.own.graphs.get(&*name) {
            Some(text) if is_path(&name) => {
                UserFile::read(text.as_bytes(), &name, MAX_SOURCE_BYTES).map(Some)
            }
            Some(_) | None => Ok(None),
        }
    }

    fn lessons(&self) -> Option<String> {
        self.files
            .get(hexfleet_snapshot::LESSONS)
            .map(|bytes| String::from_utf8_lossy(bytes).into_owned())
    }

    fn harness(&self, named: Option<&str>) -> Result<Option<FrozenHarness>> {
        if named.is_some_and(|named| Path::new(named) == Path::new(HARNESS)) {
            return harness::of_clone(&self.files, &self.label, self.notices).map(Some);
        }
        // A caller of the API may send a harness with no config that names it.
        let named = match self.team.and_then(|team| team.harness(named)) {
            Some(of_team) if self.own.harness.is_none() => return Ok(Some(of_team)),
            Some(_) => None,
            None => named,
        };
        // A repository's config may not have a folder of the caller's machine sent off.
        let is_callers =
            named.is_none() || self.config_of(&[Layer::User])?.harness.as_deref() == named;
        match (named, self.own.harness.clone()) {
            (_, Some(archive)) if is_callers => Ok(Some(FrozenHarness {
                harness: Harness { archive, folder: None },
                archive: None,
            })),
            (Some(named), None) if is_callers => {
                Err(SettingsError::HarnessNotSent(named.to_owned()))?
            }
            (Some(named), _) => Err(SettingsError::ForeignHarness(named.to_owned()))?,
            (None, _) => Ok(None),
        }
    }
}
