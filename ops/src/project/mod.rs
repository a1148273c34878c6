//! The project on this machine: where it is, and the folders that hold its settings.

mod binding;
mod binding_text;
mod cloned;
mod harness;
mod settings;
mod team_layer;
mod user_file;

use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use hexfleet_forge::{Holder, Keyring};
use hexfleet_kernel::plan::MAX_SOURCE_BYTES;
use hexfleet_protocol::api::launches::OwnFiles;
use hexfleet_protocol::blobs::{Blobs, Content};
use hexfleet_snapshot::Checkout;

pub use self::binding::{Binding, Obstacle};
pub use self::cloned::ClonedProject;
pub use self::harness::FrozenHarness;
pub(crate) use self::harness::{checked_harness, of_folder as harness_of_folder};
pub(crate) use self::settings::REVIEW;
pub use self::settings::{
    Layer, NamedGraph, ProjectFiles, SettingsError, built_in_graphs, is_path,
};
pub use self::team_layer::TeamLayer;
pub use self::user_file::{UserFile, write_private};
use crate::{Error, Notices, Result, refuse};

pub const WORKTREES: &str = ".hex/worktrees/";
/// Where hex, though not hexfleet, keeps runs.
pub const RUNS: &str = ".hex/runs/";

#[derive(Clone)]
pub struct Project {
    /// Where attempts work: the nearest folder with a `.hex/`, or else the current one.
    pub root: PathBuf,
    /// What local runs are filed under. It is the repository if there is one, so that it stays the
    /// same when a `.hex/` appears.
    pub identity: PathBuf,
    /// The part of the repository whose runs are listed.
    pub scope: PathBuf,
    /// Where its user's own config and graphs are.
    pub user: Option<PathBuf>,
    /// Only [`crate::Backend::settings`] of a fleet gives it one, so a local run never has it.
    pub team: Option<Arc<TeamLayer>>,
    pub notices: Notices,
}

impl Project {
    pub fn find(notices: Notices) -> Result<Self> {
        Ok(Self::around(&std::env::current_dir()?, notices))
    }

    /// In a folder that `open` has made, this is the project that it was opened from.
    pub fn or_opener(self) -> Self {
        match hexfleet_snapshot::Opened::read(&self.identity).and_then(|opened| opened.project) {
            Some(root) if root.is_dir() => Self::around(&root, self.notices),
            Some(_) | None => self,
        }
    }

    fn around(here: &Path, notices: Notices) -> Self {
        let home = std::env::home_dir().and_then(|home| home.canonicalize().ok());
        let repository = here.ancestors().find(|folder| folder.join(".git").exists());
        let inside =
            |folder: &&Path| repository.is_none_or(|repository| folder.starts_with(repository));
        // hex keeps statistics in ~/.hex, which does not make all of HOME one project.
        let is_marked = |folder: &&Path| {
            folder.join(".hex").is_dir() && (*folder == here || Some(*folder) != home.as_deref())
        };
        let marked = here.ancestors().take_while(inside).find(is_marked);
        let (root, identity) = (marked.unwrap_or(here), repository.or(marked).unwrap_or(here));
        let scope =
            marked.and_then(|marked| marked.strip_prefix(identity).ok()).map(Path::to_owned);
        Self {
            root: root.to_owned(),
            identity: identity.to_owned(),
            scope: scope.unwrap_or_default(),
            user: user_folder(),
            team: None,
            notices,
        }
    }

    /// The project in the folder `prefix` of this one's repository, if that folder is there.
    pub fn beside(&self, prefix: &str) -> Option<Self> {
        let root: PathBuf = self.identity.join(prefix).components().collect();
        root.is_dir().then(|| Self { root, scope: prefix.into(), ..self.clone() })
    }

    /// Adds `pattern` to `.gitignore`, and returns whether it was missing.
    pub fn ignore(&self, pattern: &str) -> io::Result<bool> {
        let path = self.root.join(".gitignore");
        let existing = std::fs::read(&path).unwrap_or_default();
        let is_same = |line: &str| line.trim().trim_matches('/') == pattern.trim_matches('/');
        if encoding_rs::UTF_8.decode(&existing).0.lines().any(is_same) {
            return Ok(false);
        }
        append_line(&path, pattern).map(|()| true)
    }

    /// The user's logins, from this process's environment.
    pub fn keyring(&self) -> Result<Keyring> {
        Ok(Keyring::of(Holder::from_env(self.own_forges()?)))
    }

    pub async fn checkout(&self) -> Result<Checkout> {
        Checkout::discover(&self.root).await?.ok_or(Error::NoCheckout)
    }

    /// The file or folder `path` of a layer that is on this machine.
    pub fn path_in(&self, layer: Layer, path: &str) -> Option<PathBuf> {
        match layer {
            Layer::Project => Some(self.root.join(hexfleet_snapshot::project_path(path))),
            Layer::User => Some(self.user.as_ref()?.join(path)),
            Layer::Team | Layer::BuiltIn => None,
        }
    }

    /// The user's own settings, for a launch. `graphs` are those that it names, and each that is a
    /// path goes along. A harness is stored in `blobs`.
    pub async fn own_files(&self, graphs: &[&String], blobs: &Blobs) -> Result<OwnFiles> {
        let mut own = OwnFiles {
            config: self.read(Layer::User, "config.yaml")?.map(|file| file.text()).transpose()?,
            folder: self.user.as_ref().map(|folder| folder.display().to_string()),
            ..OwnFiles::default()
        };
        for file in self.list(Layer::User, "graphs").into_iter().rev() {
            let Some((name, "yaml" | "yml")) = file.rsplit_once('.') else { continue };
            let read = self.read(Layer::User, &format!("graphs/{file}"));
            match read.and_then(|file| file.map(|file| file.text()).transpose()) {
                Ok(text) => own.graphs.extend(text.map(|text| (name.to_owned(), text))),
                Err(error) => self.notices.warn(error),
            }
        }
        for &path in graphs {
            if is_path(path) && !own.graphs.contains_key(path) {
                own.graphs.insert(path.clone(), self.graph(path)?.text()?);
            }
        }
        let named = self.config_of(&[Layer::User])?.harness;
        let named = named.filter(|named| Path::new(named) != Path::new(cloned::HARNESS));
        // The repository may have a harness of its own, which makes this one needless.
        match self.harness(named.as_deref()).map(|frozen| frozen?.archive) {
            Ok(Some(archive)) => own.harness = Some(blobs.put(Content::Bytes(archive)).await?),
            Ok(None) => {}
            Err(error) => self.notices.warn(error),
        }
        Ok(own)
    }
}

impl ProjectFiles for Project {
    fn notices(&self) -> &Notices {
        &self.notices
    }

    fn team(&self) -> Option<&TeamLayer> {
        self.team.as_deref()
    }

    fn list(&self, layer: Layer, folder: &str) -> Vec<String> {
        if layer == Layer::Team {
            return self.team().map(|team| team.list(folder)).unwrap_or_default();
        }
        let entries = self.path_in(layer, folder).and_then(|folder| std::fs::read_dir(folder).ok());
        let files = entries.into_iter().flatten().flatten().filter(|entry| entry.path().is_file());
        let mut names: Vec<_> =
            files.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect();
        names.sort();
        names
    }

    fn read(&self, layer: Layer, path: &str) -> Result<Option<UserFile>> {
        if layer == Layer::Team {
            return self.team().map_or(Ok(None), |team| team.read(path));
        }
        // A link that leads nowhere is an error, and not a file that is absent.
        let Some(file) = self.path_in(layer, path).filter(|file| file.symlink_metadata().is_ok())
        else {
            return Ok(None);
        };
        // A graph's whole path becomes its runs' `origin`.
        let file = if path.starts_with("graphs/") { file } else { shown(&file).into() };
        UserFile::open(&file, MAX_SOURCE_BYTES).map(Some)
    }

    fn graph_at(&self, path: &Path) -> Result<Option<UserFile>> {
        if path == "-" {
            UserFile::read(io::stdin(), "stdin", MAX_SOURCE_BYTES).map(Some)
        } else if path.exists() && !path.is_dir() {
            UserFile::open(path, MAX_SOURCE_BYTES).map(Some)
        } else {
            Ok(None)
        }
    }

    fn lessons(&self) -> Option<String> {
        hexfleet_snapshot::lessons_in(&self.root)
    }

    fn harness(&self, named: Option<&str>) -> Result<Option<FrozenHarness>> {
        if let Some(of_team) = self.team().and_then(|team| team.harness(named)) {
            return Ok(Some(of_team));
        }
        let Some(named) = named else { return Ok(None) };
        let folder = match named.strip_prefix("~/").zip(std::env::home_dir()) {
            Some((rest, home)) => home.join(rest),
            None => self.root.join(named),
        };
        let folder: PathBuf = folder.components().collect();
        harness::of_folder(&folder, &self.root, &self.notices).map(Some)
    }
}

/// On the command line, a file of the current folder comes before a graph of the same name.
pub fn graph_argument(argument: &str) -> String {
    let path = Path::new(argument);
    if !is_path(argument) && path.exists() && !path.is_dir() {
        format!("./{argument}")
    } else {
        argument.to_owned()
    }
}

/// Keeps the file's line ends, and ends its last line first if need be.
pub fn append_line(path: &Path, line: &str) -> io::Result<()> {
    let mut file = fs_err::OpenOptions::new().read(true).append(true).create(true).open(path)?;
    let mut existing = Vec::new();
    file.read_to_end(&mut existing)?;
    let end = if existing.windows(2).any(|pair| pair == b"\r\n") { "\r\n" } else { "\n" };
    let start = if existing.last().is_none_or(|&last| last == b'\n') { "" } else { end };
    file.write_all(format!("{start}{line}{end}").as_bytes())
}

/// hex does not consult XDG_CONFIG_HOME.
pub fn user_folder() -> Option<PathBuf> {
    std::env::home_dir().map(|home| home.join(".config/hex"))
}

/// Outside every checkout, and so safe from `git clean`.
pub fn state_folder() -> Result<PathBuf> {
    let named =
        std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    match named.or_else(|| Some(std::env::home_dir()?.join(".local/state"))) {
        Some(state) => Ok(std::path::absolute(state)?.join("hexfleet")),
        None => refuse("there is nowhere to keep state; set HOME or XDG_STATE_HOME"),
    }
}

/// Relative to the current folder, if it is inside that.
pub fn shown(path: &Path) -> String {
    let here = std::env::current_dir().unwrap_or_default();
    path.strip_prefix(here).unwrap_or(path).display().to_string()
}
