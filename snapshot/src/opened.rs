//! Puts a run's files in a folder where a person can work on them.
//!
//! The files come from a container that nobody trusts, and the person's own git and agents will run
//! among them. So the folder's `.git` is written here, and the files from which those programs take
//! commands stay as they were before the run.

use std::collections::BTreeMap;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use hexfleet_kernel::GitId;
use hexfleet_kernel::files::{Change, Files};
use hexfleet_protocol::blobs::Blobs;
use hexfleet_protocol::to_json;
use serde::{Deserialize, Serialize};

use crate::obeyed::{is_setting, obeyed_in};
use crate::packs::PackCache;
use crate::packs::Range;
use crate::state::{State, snapshot_of};
use crate::store::Format;
use crate::store::{Store, as_text};
use crate::{Checkout, Result, dot_git, workspace};

const NOTE: &str = ".git/hexfleet-opened.json";

/// A store with the trees of [`Opened::runs`], as far as the runs' first files lack their objects.
const SHARED: &str = ".git/hexfleet-shared";

/// On a fleet, a snapshot's config is whatever its run's starter sent. None of these names a program.
const SAFE_CONFIG: [&str; 6] = [
    "core.autocrlf",
    "core.eol",
    "core.filemode",
    "core.symlinks",
    "core.sparsecheckout",
    "core.sparsecheckoutcone",
];

/// What an opened folder remembers. It is a stored format.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Opened {
    /// The project that it was opened from, whose config and runs apply inside it.
    pub project: Option<PathBuf>,
    /// The run that it came from, and each that it was handed to.
    pub runs: BTreeMap<String, Shared>,
    /// Each leads from the run's version of a file to the one that the folder was given.
    pub held_back: Vec<Change>,
    /// The id under which the person has continued the agent's conversation.
    pub conversation: Option<String>,
}

/// The trees that an opened folder and a run had when the one last took the other's files.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Shared {
    pub of_run: GitId,
    /// Whatever the folder has beyond this is a person's edit.
    pub of_folder: GitId,
}

/// Keeps `tree` with the folder `root`, since a later run's snapshot may no longer have it.
pub(crate) async fn keep_tree(
    root: &Path,
    from: &Store,
    tree: &GitId,
    start: &GitId,
) -> Result<()> {
    let kept = Store::open(&root.join(SHARED), from.format, None)?;
    let range = Range::new(&[tree.clone()].into(), &[start.clone()].into(), []);
    if let Some(pack) = range.pack(from).await? {
        // The folder may be on another file system than `from`.
        kept.git.call(&["index-pack", "--stdin"]).input(fs_err::read(pack.path())?).run().await?;
    }
    Ok(())
}

pub(crate) fn kept_objects(root: &Path) -> PathBuf {
    root.join(SHARED).join("objects")
}

impl Opened {
    /// Absent unless `root` is a folder that [`Self::create`] has made.
    pub fn read(root: &Path) -> Option<Self> {
        serde_json::from_slice(&std::fs::read(root.join(NOTE)).ok()?).ok()
    }

    pub fn save(&self, root: &Path) -> Result<()> {
        Ok(fs_err::write(root.join(NOTE), to_json(self))?)
    }

    /// Makes the folder `root`, whole or not at all, for the run called `run`. `inherited` is the work
    /// of other runs that `start` has already. Commits there get the identity of `checkout`.
    pub async fn create(
        &mut self,
        root: &Path,
        run: &str,
        [start, latest]: [&Files; 2],
        inherited: &[Change],
        checkout: Option<&Checkout>,
        blobs: &Blobs,
    ) -> Result<()> {
        let beside = root.parent().unwrap_or(root);
        fs_err::create_dir_all(beside)?;
        let scratch = tempfile::Builder::new().prefix(".opening").tempdir_in(beside)?;
        let mut scanner = workspace::lay_out(scratch.path(), Format::of(&latest.tree))?;
        let (store, cache) =
            (scanner.store.clone(), PackCache::open(&scratch.path().join("packs"))?);
        let mut state = State::load(latest, blobs).await?;
        state.configure(&store)?;
        let packs = &snapshot_of(latest)?.packs;
        for id in packs.iter().chain(&snapshot_of(start)?.packs) {
            cache.add_to(&store, id, blobs).await?;
        }

        let before =
            store.amend(&start.tree, &Vec::from_iter(inherited.iter().map(undoing))).await?;
        let changes = store.changes(&before, &latest.tree).await?;
        // To hold a link back can bring another link's target into play.
        let mut obeyed = BTreeSet::<PathBuf>::new();
        let given = loop {
            let is_obeyed = |change: &&Change| {
                is_setting(&change.path)
                    || obeyed.iter().any(|path| is_at_or_under(&change.path, path))
            };
            self.held_back = changes.iter().filter(is_obeyed).map(undoing).collect();
            let given = store.amend(&latest.tree, &self.held_back).await?;
            scanner.reset_to(&given).await?;
            let found = obeyed_in(&scanner.root)?;
            if found.is_subset(&obeyed) {
                break given;
            }
            obeyed.extend(found);
        };

        let mut identity = match checkout {
            Some(checkout) => checkout.config().await?,
            None => BTreeMap::new(),
        };
        identity.retain(|key, _| key.starts_with("user."));
        disarm(&mut state, &identity);
        dot_git::write_all(&scanner.root, &state, packs, &scanner, None).await?;
        keep_tree(&scanner.root, &store, &given, &start.tree).await?;
        self.runs.insert(run.to_owned(), Shared { of_run: latest.tree.clone(), of_folder: given });
        self.save(&scanner.root)?;
        Ok(fs_err::rename(&scanner.root, root)?)
    }
}

fn undoing(change: &Change) -> Change {
    Change { path: change.path.clone(), old: change.new.clone(), new: change.old.clone() }
}

/// Some file systems ignore case.
fn is_at_or_under(changed: &str, path: &Path) -> bool {
    Path::new(&changed.to_lowercase()).starts_with(as_text(path.as_os_str()).to_lowercase())
}

/// Removes all by which the person's git would run a command of the run's choosing.
fn disarm(state: &mut State, identity: &BTreeMap<String, String>) {
    let repository = &mut state.repository;
    repository.settings.config.retain(|key, _| SAFE_CONFIG.contains(&key.as_str()));
    repository.settings.config.extend(identity.clone());
    for (_, todo) in repository.markers.iter_mut().filter(|(name, _)| name.ends_with("todo")) {
        let runs_command =
            |line: &&str| matches!(line.split_whitespace().next(), Some("x" | "exec"));
        *todo = todo.split_inclusive('\n').filter(|line| !runs_command(line)).collect();
    }
    repository.submodules.values_mut().for_each(|submodule| disarm(submodule, identity));
}

#[cfg(test)]
mod tests {
    #[test]
    fn settings_are_known_at_any_depth_and_in_any_case() {
        for path in
            [".mcp.json", "web/.Claude/hooks/a.sh", ".codex", ".vscode", "a/.hex/config.yaml"]
        {
            assert!(super::is_setting(path), "{path}");
        }
        for path in
            ["CLAUDE.md", "src/mcp.json", ".hex/notes.md", ".vscode/launch.json", "a.claude"]
        {
            assert!(!super::is_setting(path), "{path}");
        }
    }
}
