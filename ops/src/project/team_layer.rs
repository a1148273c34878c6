//! The team's config as a layer of settings, between the built-in one and each person's.

use std::collections::BTreeMap;

use hexfleet_kernel::config::Config;
use hexfleet_kernel::plan::{Harness, MAX_SOURCE_BYTES, Source};
use hexfleet_protocol::api::launches::OwnFiles;
use hexfleet_protocol::api::team::{TeamConfig, TeamFiles};

use super::{ClonedProject, FrozenHarness, ProjectFiles, UserFile};
use crate::{Notices, Result};

/// What `harness` is in merged config while no higher layer has named another.
const HARNESS: &str = "(team)";

/// The default is that of a fleet which has no team's config.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct TeamLayer {
    /// What messages put before each file's path.
    pub(crate) label: String,
    pub version: Option<u32>,
    pub files: TeamFiles,
}

impl From<TeamConfig> for TeamLayer {
    fn from(TeamConfig { version, files }: TeamConfig) -> Self {
        let label = version.map_or("team:".to_owned(), |version| format!("team@{version}:"));
        Self { label, version, files }
    }
}

impl TeamLayer {
    /// Succeeds if a launch that brings no files of its own would find a graph called `name`.
    /// `hex` has the files of a clone's `.hex/`, by their paths there, and may be empty. The error
    /// suggests a name.
    pub fn check_has_graph(&self, name: &str, hex: &BTreeMap<String, Vec<u8>>) -> Result<()> {
        let (own, notices) = (OwnFiles::default(), Notices::default());
        let project = ClonedProject::new(String::new(), hex.clone(), &own, &notices);
        ClonedProject { team: Some(self), ..project }.graph_called(name).map(drop)
    }

    pub(super) fn list(&self, folder: &str) -> Vec<String> {
        let names = self.files.graphs.keys().filter(|_| folder == "graphs");
        names.map(|name| format!("{name}.yaml")).collect()
    }

    pub(super) fn read(&self, path: &str) -> Result<Option<UserFile>> {
        let text = match path.strip_prefix("graphs/").and_then(|file| file.strip_suffix(".yaml")) {
            Some(name) => self.files.graphs.get(name),
            None if path == "config.yaml" => self.files.config.as_ref(),
            None => None,
        };
        let name = format!("{}{path}", self.label);
        text.map(|text| UserFile::read(text.as_bytes(), &name, MAX_SOURCE_BYTES)).transpose()
    }

    /// Its config, and then a line that names its harness, so that a higher layer's `harness`
    /// replaces that as it replaces any other.
    pub(super) fn sources(&self) -> Result<Vec<Source>> {
        let mut sources = Vec::from_iter(self.config()?);
        if self.files.harness.is_some() {
            let naming = Source::new("the team's harness", format!("harness: '{HARNESS}'"));
            let is_switched_off =
                Config::merge([&naming].into_iter().chain(&sources))?.harness.is_none();
            sources.extend((!is_switched_off).then_some(naming));
        }
        Ok(sources)
    }

    pub(crate) fn config(&self) -> Result<Option<Source>> {
        self.read("config.yaml")?.map(|file| file.source()).transpose()
    }

    /// Its harness, if that is what config's `harness` has `named`. The fleet has it stored.
    pub(super) fn harness(&self, named: Option<&str>) -> Option<FrozenHarness> {
        let archive = self.files.harness.clone().filter(|_| named == Some(HARNESS))?;
        Some(FrozenHarness { harness: Harness { archive, folder: None }, archive: None })
    }
}
