//! Finds the user's files: the project, its config and its graphs.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::path::{Component, Path, PathBuf};

use hexfleet_kernel::{Config, MAX_SOURCE_BYTES, Plan, Source, text};
use serde::Serialize;

use crate::error::{Result, refuse};
use crate::user_file::UserFile;

macro_rules! presets {
    ($($name:literal),*) => {
        [$(($name, include_str!(concat!("../../presets/graphs/", $name, ".yaml")))),*]
    };
}

const PRESETS: &[(&str, &str)] = &presets![
    "autoresearch",
    "best-of",
    "checklist",
    "critique-loop",
    "gated",
    "grill",
    "implement-until-green",
    "kickoff",
    "mutants",
    "mutation-check",
    "panel-review",
    "panelist",
    "program",
    "review",
    "session",
    "shape",
    "sprint",
    "story",
    "tdd"
];
pub(crate) const WORKTREES: &str = ".hex/worktrees/";
/// Where hex, though not hexfleet, keeps runs.
pub(crate) const RUNS: &str = ".hex/runs/";
const BUILT_IN_CONFIG: &str = include_str!("../../presets/config.yaml");

#[derive(Clone)]
pub(crate) struct Project {
    /// Where attempts work: the nearest folder with a `.hex/`, or else the current one.
    pub(crate) root: PathBuf,
    /// What local runs are filed under. It is the repository if there is one, so that it stays the
    /// same when a `.hex/` appears.
    pub(crate) identity: PathBuf,
    /// The part of that whose runs are listed.
    pub(crate) scope: PathBuf,
    /// What messages call `root`, if that is only a copy of a remote repository's `.hex/`.
    label: Option<String>,
    /// Where its user's own config and graphs are.
    user: Option<PathBuf>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Layer {
    Project,
    User,
    BuiltIn,
}

/// A graph that has a name.
pub(crate) struct NamedGraph {
    pub(crate) layer: Layer,
    /// Whether a lower layer has one of the same name.
    pub(crate) shadows: bool,
    location: Location,
}

enum Location {
    File(PathBuf),
    Preset(&'static str, &'static str),
}

impl Project {
    pub(crate) fn find() -> Result<Self> {
        let here = std::env::current_dir()?;
        let home = std::env::home_dir().and_then(|home| home.canonicalize().ok());
        let repository = here.ancestors().find(|folder| folder.join(".git").exists());
        let inside =
            |folder: &&Path| repository.is_none_or(|repository| folder.starts_with(repository));
        // hex keeps statistics in ~/.hex, which does not make all of HOME one project.
        let is_marked = |folder: &&Path| {
            folder.join(".hex").is_dir() && (*folder == here || Some(*folder) != home.as_deref())
        };
        let marked = here.ancestors().take_while(inside).find(is_marked);
        let (root, identity) = (marked.unwrap_or(&here), repository.or(marked).unwrap_or(&here));
        let scope =
            marked.and_then(|marked| marked.strip_prefix(identity).ok()).map(Path::to_owned);
        Ok(Self {
            root: root.to_owned(),
            identity: identity.to_owned(),
            scope: scope.unwrap_or_default(),
            label: None,
            user: user_folder(),
        })
    }

    /// For a server, whose own files are no part of its visitors' projects.
    pub(crate) fn of_nobody() -> Self {
        let nowhere = PathBuf::from("/dev/null");
        Self {
            root: nowhere.clone(),
            identity: nowhere,
            scope: PathBuf::new(),
            label: None,
            user: None,
        }
    }

    pub(crate) fn at(&self, root: PathBuf, label: Option<String>) -> Self {
        Self { root, label, ..self.clone() }
    }

    /// The project in the folder `prefix` of this one's repository, if that folder is there.
    pub(crate) fn beside(&self, prefix: &str) -> Option<Self> {
        let root: PathBuf = self.identity.join(prefix).components().collect();
        root.is_dir().then(|| Self { root, scope: prefix.into(), ..self.clone() })
    }

    fn labelled(&self, source: Source) -> Source {
        let inside = std::path::absolute(&source.name)
            .ok()
            .and_then(|path| Some(path.strip_prefix(&self.root).ok()?.to_owned()));
        match self.label.as_ref().zip(inside) {
            Some((label, path)) => Source { name: format!("{label}:{}", path.display()), ..source },
            None => source,
        }
    }

    /// Adds `pattern` to `.gitignore`, and returns whether it was missing.
    pub(crate) fn ignore(&self, pattern: &str) -> io::Result<bool> {
        let path = self.root.join(".gitignore");
        let existing = std::fs::read(&path).unwrap_or_default();
        let is_same = |line: &str| line.trim().trim_matches('/') == pattern.trim_matches('/');
        if encoding_rs::UTF_8.decode(&existing).0.lines().any(is_same) {
            return Ok(false);
        }
        append_line(&path, pattern).map(|()| true)
    }

    /// Lowest first.
    fn layers(&self) -> impl Iterator<Item = (Layer, PathBuf)> {
        let user = self.user.clone().map(|folder| (Layer::User, folder));
        user.into_iter().chain([(Layer::Project, self.root.join(".hex"))])
    }

    pub(crate) fn config(&self) -> Result<Config> {
        let mut sources = vec![Source::new("the built-in config", BUILT_IN_CONFIG)];
        for (_, folder) in self.layers() {
            let (path, misnamed) = (folder.join("config.yaml"), folder.join("config.yml"));
            if path.symlink_metadata().is_ok() {
                sources.push(
                    self.labelled(
                        UserFile::open(shown(&path).as_ref(), MAX_SOURCE_BYTES)?.source()?,
                    ),
                );
            } else if misnamed.exists() {
                crate::console::warning(format!(
                    "{} is not read; rename it to config.yaml",
                    shown(&misnamed)
                ));
            }
        }
        Ok(Config::merge(&sources)?)
    }

    pub(crate) fn graph(&self, argument: &str) -> Result<Source> {
        Ok(self.labelled(self.graph_file(argument)?.source()?))
    }

    pub(crate) fn graph_called(&self, name: &str) -> Result<Source> {
        Ok(self.labelled(self.named_graph(name)?.source()?))
    }

    /// With every graph that it may spawn. One that is named by a path is found beside `graph`.
    pub(crate) fn resolve(&self, graph: &Source, config: &Config) -> Result<Plan> {
        let beside = Path::new(&graph.name).parent().unwrap_or(Path::new(""));
        let find = |name: &str| {
            let (path, file) = (Path::new(name), beside.join(name));
            let is_below = path
                .components()
                .all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
            let found = match is_yaml(path) && is_below && self.label.is_none() {
                true => UserFile::open(&file, MAX_SOURCE_BYTES),
                false => self.named_graph(name),
            };
            found
                .and_then(|file| Ok(self.labelled(file.source()?)))
                .map_err(|error| error.to_string())
        };
        Ok(Plan::resolve_family(graph, config, find)?)
    }

    /// A clone's config may not have this machine's files sent off.
    pub(crate) fn harness_folder(&self, named: &str) -> Result<PathBuf> {
        let is_users = || {
            Ok::<_, crate::error::Error>(
                self.at(self.root.join(".hex"), None).config()?.harness.as_deref() == Some(named),
            )
        };
        if self.label.is_some() && Path::new(named) != Path::new(".hex/harness") && !is_users()? {
            return refuse(format!(
                "with --repo, a repository's harness must be .hex/harness, and not {named}"
            ));
        }
        let in_home =
            named.strip_prefix("~/").zip(std::env::home_dir()).map(|(rest, home)| home.join(rest));
        Ok(in_home.unwrap_or_else(|| self.root.join(named)).components().collect())
    }

    /// The file's name says where the graph came from.
    pub(crate) fn graph_file(&self, argument: &str) -> Result<UserFile> {
        let path = Path::new(argument);
        if argument == "-" {
            return UserFile::read(io::stdin(), "stdin", MAX_SOURCE_BYTES);
        }
        if path.exists() && !path.is_dir() {
            return UserFile::open(path, MAX_SOURCE_BYTES);
        }
        if argument.contains('/') || is_yaml(path) {
            return refuse(format!(
                "there is no graph file {argument}; check the path, or see `hexfleet list`"
            ));
        }
        self.named_graph(argument)
    }

    fn named_graph(&self, argument: &str) -> Result<UserFile> {
        let graphs = self.graphs();
        match graphs.get(argument) {
            Some(graph) => graph.file(),
            None => {
                let help = text::suggestion(argument, graphs.keys().map(String::as_str))
                    .unwrap_or_default();
                refuse(format!("no graph is called `{argument}`; {help}"))
            }
        }
    }

    pub(crate) fn graphs(&self) -> BTreeMap<String, NamedGraph> {
        let mut graphs = BTreeMap::new();
        let mut add = |name: &str, layer, location| {
            let shadows = graphs
                .get(name)
                .is_some_and(|lower: &NamedGraph| lower.layer != layer || lower.shadows);
            graphs.insert(name.to_owned(), NamedGraph { layer, shadows, location });
        };
        for (name, text) in PRESETS {
            add(name, Layer::BuiltIn, Location::Preset(name, text));
        }
        for (layer, folder) in self.layers() {
            let entries = std::fs::read_dir(folder.join("graphs")).into_iter().flatten().flatten();
            let mut paths: Vec<_> = entries
                .map(|entry| entry.path())
                .filter(|path| is_yaml(path) && path.is_file())
                .collect();
            // Backwards, so that `.yaml` comes after `.yml` and wins.
            paths.sort_by(|a, b| b.cmp(a));
            for path in paths {
                add(
                    &path.file_stem().unwrap_or_default().to_string_lossy(),
                    layer,
                    Location::File(path.clone()),
                );
            }
        }
        graphs
    }
}

impl NamedGraph {
    pub(crate) fn file(&self) -> Result<UserFile> {
        match &self.location {
            Location::File(path) => UserFile::open(path, MAX_SOURCE_BYTES),
            Location::Preset(name, text) => {
                UserFile::read(text.as_bytes(), &format!("built-in:{name}"), MAX_SOURCE_BYTES)
            }
        }
    }

    pub(crate) fn origin(&self) -> String {
        match &self.location {
            Location::File(path) => path.display().to_string(),
            Location::Preset(..) => "built-in".to_owned(),
        }
    }
}

/// Keeps the file's line ends, and ends its last line first if need be.
pub(crate) fn append_line(path: &Path, line: &str) -> io::Result<()> {
    let mut file = fs_err::OpenOptions::new().read(true).append(true).create(true).open(path)?;
    let mut existing = Vec::new();
    file.read_to_end(&mut existing)?;
    let end = if existing.windows(2).any(|pair| pair == b"\r\n") { "\r\n" } else { "\n" };
    let start = if existing.last().is_none_or(|&last| last == b'\n') { "" } else { end };
    file.write_all(format!("{start}{line}{end}").as_bytes())
}

/// hex does not consult XDG_CONFIG_HOME.
pub(crate) fn user_folder() -> Option<PathBuf> {
    std::env::home_dir().map(|home| home.join(".config/hex"))
}

/// Outside every checkout, and so safe from `git clean`.
pub(crate) fn state_folder() -> Result<PathBuf> {
    let named =
        std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    match named.or_else(|| Some(std::env::home_dir()?.join(".local/state"))) {
        Some(state) => Ok(std::path::absolute(state)?.join("hexfleet")),
        None => refuse("there is nowhere to keep state; set HOME or XDG_STATE_HOME"),
    }
}

/// Relative to the current folder, if it is inside that.
pub(crate) fn shown(path: &Path) -> String {
    let here = std::env::current_dir().unwrap_or_default();
    path.strip_prefix(here).unwrap_or(path).display().to_string()
}

fn is_yaml(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "yaml" || extension == "yml")
}
