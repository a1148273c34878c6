//! A project's config and graphs, in layers, wherever their files lie.

use std::collections::BTreeMap;
use std::path::{Component, Path};

use hexfleet_kernel::config::Config;
use hexfleet_kernel::delivery::Forges;
use hexfleet_kernel::plan::{Harness, MAX_SOURCE_BYTES, Source};
use hexfleet_kernel::{Plan, text};
use serde::Serialize;

use super::harness::FrozenHarness;
use super::{TeamLayer, UserFile};
use crate::{Notices, Result};

macro_rules! presets {
    ($($name:literal)*) => {
        [$(($name, include_str!(concat!("../../../presets/graphs/", $name, ".yaml")))),*]
    };
}

const PRESETS: &[(&str, &str)] = &presets!(
    "autoresearch" "best-of" "checklist" "codemod" "critique-loop" "gated" "grill" "implement-until-green"
    "kickoff" "mutants" "mutation-check" "panel-review" "panelist" "program" "review" "session"
    "shape" "sprint" "story" "tdd"
);
/// The presets that are parts of others. `story` and `sprint` are spawned too, but people also run those.
const SPAWNED_ONLY: &[&str] = &["mutants", "panelist", "session"];
const BUILT_IN_CONFIG: &str = include_str!("../../../presets/config.yaml");
pub(crate) const REVIEW: &str = "review";
/// It takes the place of that preset where the changes are committed, and findings are wanted on their lines.
const REVIEW_OF_CONTRIBUTION: &str = include_str!("../../../presets/review-of-contribution.yaml");
/// Those that have files, lowest first.
const LAYERS: [Layer; 3] = [Layer::Team, Layer::User, Layer::Project];

#[derive(Debug, thiserror::Error)]
pub enum SettingsError {
    #[error("no graph is called `{name}`; {help}")]
    UnknownGraph { name: String, help: String },
    #[error("there is no graph file {0}; check the path, or see `hexfleet list`")]
    NoGraphFile(String),
    #[error("{name} is larger than {} MiB; move long texts into files that a prompt names", limit >> 20)]
    TooLarge { name: String, limit: usize },
    #[error("{name}:{line}: this is not UTF-8 text; save it as UTF-8")]
    NotText { name: String, line: usize },
    #[error("`harness` names {0}, which is no folder; make it, or correct config")]
    NoHarness(String),
    #[error("with --repo, a repository's harness must be .hex/harness, and not {0}")]
    ForeignHarness(String),
    #[error(
        "your config names the harness {0}, and none came with the request; send a tar of it as `harness`"
    )]
    HarnessNotSent(String),
    #[error("the harness {0} is not stored; send it with `PUT /v1/blobs/{0}` first")]
    HarnessNotStored(hexfleet_kernel::BlobId),
    #[error("the harness is not a plain tar ({0}); make it with `tar cf`, without compression")]
    NoTar(std::io::Error),
    #[error(
        "a harness holds up to {} files of 1 MiB each and {} in all, and {file} goes past that; put large things into the image",
        Harness::MAX_FILES,
        text::size(Harness::MAX_BYTES)
    )]
    HarnessTooLarge { file: String },
    #[error(
        "{0} in the harness holds a key; take that out, and give it with `secret set` or a runner's --secret"
    )]
    KeyInHarness(String),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Layer {
    Project,
    User,
    /// Only a fleet has it.
    Team,
    BuiltIn,
}

pub struct NamedGraph {
    pub layer: Layer,
    /// Whether a lower layer has one of the same name.
    pub shadows: bool,
    /// Its file in that layer.
    pub path: String,
    /// Whether it is a preset that exists for other presets to spawn.
    pub is_spawned_only: bool,
}

/// The files that runs are resolved from: folders of this machine, or the `.hex/` of a clone beside
/// what the caller has sent. Each `path` is relative to its layer, which for a project is `.hex/`.
pub trait ProjectFiles: Send + Sync {
    fn notices(&self) -> &Notices;

    /// The names of the files that lie directly in `folder`, in order.
    fn list(&self, layer: Layer, folder: &str) -> Vec<String>;

    fn read(&self, layer: Layer, path: &str) -> Result<Option<UserFile>>;

    /// A graph that is given by a path of the caller's, and not by a name.
    fn graph_at(&self, path: &Path) -> Result<Option<UserFile>>;

    /// `named` is config's `harness`.
    fn harness(&self, named: Option<&str>) -> Result<Option<FrozenHarness>>;

    /// What the retros of the project's sprints have taught.
    fn lessons(&self) -> Option<String>;

    /// The repository and ref that the project's files are a clone of, if they are.
    fn cloned_from(&self) -> Option<&hexfleet_kernel::delivery::Remote> {
        None
    }

    /// Absent for local runs.
    fn team(&self) -> Option<&TeamLayer>;

    /// Whether the project's files are those of a pull request, or of a branch that has a target.
    fn is_contribution(&self) -> bool {
        false
    }

    fn config(&self) -> Result<Config> {
        self.config_of(&LAYERS)
    }

    fn config_of(&self, layers: &[Layer]) -> Result<Config> {
        let mut sources = vec![built_in_config()];
        for &layer in layers {
            if layer == Layer::Team {
                sources
                    .extend(self.team().map(TeamLayer::sources).transpose()?.unwrap_or_default());
            } else if let Some(file) = self.read(layer, "config.yaml")? {
                sources.push(file.source()?);
            } else if let Ok(Some(file)) = self.read(layer, "config.yml") {
                self.notices().warn(format!("{} is not read; rename it to config.yaml", file.name));
            }
        }
        let config = Config::merge(&sources)?;
        if config.unconfined_checks
            && layers.contains(&Layer::Project)
            && !self.config_of(&[Layer::User])?.unconfined_checks
        {
            self.notices().warn("`unconfined_checks` counts only in ~/.config/hex/config.yaml, and not in a project's config");
        }
        if !config.forges.is_empty()
            && layers.contains(&Layer::Project)
            && config.forges != self.own_forges()?
        {
            self.notices().warn("`forges` counts only in ~/.config/hex/config.yaml, and not in a project's config, since it says where your tokens go");
        }
        Ok(config)
    }

    /// The hosts that the user's own tokens go to.
    fn own_forges(&self) -> Result<Forges> {
        Ok(self.config_of(&[Layer::User])?.forges)
    }

    fn graphs(&self) -> BTreeMap<String, NamedGraph> {
        let mut graphs = built_in_graphs();
        for layer in LAYERS {
            // Backwards, so that `.yaml` comes after `.yml` and wins.
            for file in self.list(layer, "graphs").into_iter().rev() {
                let Some((name, "yaml" | "yml")) = file.rsplit_once('.') else { continue };
                let shadows =
                    graphs.get(name).is_some_and(|lower| lower.layer != layer || lower.shadows);
                let path = format!("graphs/{file}");
                let graph = NamedGraph { layer, shadows, path, is_spawned_only: false };
                graphs.insert(name.to_owned(), graph);
            }
        }
        graphs
    }

    /// `argument` is a path or a name. The file's own name says where the graph came from.
    fn graph(&self, argument: &str) -> Result<UserFile> {
        if !is_path(argument) {
            return self.graph_called(argument);
        }
        let missing = || SettingsError::NoGraphFile(argument.to_owned());
        Ok(self.graph_at(Path::new(argument))?.ok_or_else(missing)?)
    }

    fn graph_called(&self, name: &str) -> Result<UserFile> {
        let graphs = self.graphs();
        let file = match (graphs.get(name), PRESETS.iter().find(|preset| preset.0 == name)) {
            (Some(graph), _) if graph.layer != Layer::BuiltIn => {
                self.read(graph.layer, &graph.path)?
            }
            (_, Some(&(_, text))) => {
                let text = if name == REVIEW && self.is_contribution() {
                    REVIEW_OF_CONTRIBUTION
                } else {
                    text
                };
                Some(UserFile::read(
                    text.as_bytes(),
                    &format!("built-in:{name}"),
                    MAX_SOURCE_BYTES,
                )?)
            }
            (_, None) => None,
        };
        file.ok_or_else(|| {
            let help =
                text::suggestion(name, graphs.keys().map(String::as_str)).unwrap_or_default();
            SettingsError::UnknownGraph { name: name.to_owned(), help }.into()
        })
    }

    /// With every graph that it may spawn.
    fn plan(&self, graph: &Source, config: &Config) -> Result<Plan> {
        let beside = Path::new(&graph.name).parent().unwrap_or(Path::new(""));
        Ok(Plan::resolve_family(graph, config, |name| self.spawned(beside, name))?)
    }

    /// The graph that a `spawn` calls `name`. One that is named by a path is found in `folder`.
    fn spawned(&self, folder: &Path, name: &str) -> Result<Source, String> {
        let is_below = Path::new(name)
            .components()
            .all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
        let path = folder.join(name);
        let missing = || SettingsError::NoGraphFile(path.display().to_string()).into();
        let file = if is_yaml(name) && is_below {
            self.graph_at(&path).and_then(|file| file.ok_or_else(missing))
        } else {
            self.graph_called(name)
        };
        file.and_then(|file| file.source()).map_err(|error| error.to_string())
    }
}

pub(super) fn built_in_config() -> Source {
    Source::new("the built-in config", BUILT_IN_CONFIG)
}

pub fn built_in_graphs() -> BTreeMap<String, NamedGraph> {
    let built_in = |name| NamedGraph {
        layer: Layer::BuiltIn,
        shadows: false,
        path: String::new(),
        is_spawned_only: SPAWNED_ONLY.contains(&name),
    };
    PRESETS.iter().map(|&(name, _)| (name.to_owned(), built_in(name))).collect()
}

/// Whether a graph's `argument` can only be a path, or stdin.
pub fn is_path(argument: &str) -> bool {
    argument == "-" || argument.contains('/') || is_yaml(argument)
}

fn is_yaml(name: &str) -> bool {
    name.ends_with(".yaml") || name.ends_with(".yml")
}
