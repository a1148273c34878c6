//! Puts a run's files in a folder where a person can work on them.
//!
//! The files come from a container that nobody trusts, and the person's own git and agents will run
//! among them. So the folder's `.git` is written here, and the files from which those programs take
//! commands stay as they were before the run.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use hexfleet_kernel::GitId;
use hexfleet_kernel::files::{Change, Files};
use hexfleet_protocol::blobs::Blobs;
use hexfleet_protocol::to_json;
use serde::{Deserialize, Serialize};

use crate::packs::PackCache;
use crate::state::{State, snapshot_of};
use crate::store::Format;
use crate::{Checkout, Result, dot_git, workspace};

const NOTE: &str = ".git/hexfleet-opened.json";

/// The files and folders, at any depth, from which an agent, an editor or hexfleet itself takes
/// settings, hooks or MCP servers.
const SETTINGS: [&str; 17] = [
    ".claude",
    ".codex",
    ".opencode",
    ".pi",
    ".agents",
    ".cursor",
    ".gemini",
    ".mcp.json",
    "opencode.json",
    "opencode.jsonc",
    ".envrc",
    ".vscode/settings.json",
    ".vscode/tasks.json",
    ".vscode/mcp.json",
    ".hex/config.yaml",
    ".hex/graphs",
    ".hex/harness",
];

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
    /// For the run that it came from, and each that it was handed to: the tree that both then had.
    pub runs: BTreeMap<String, GitId>,
    /// Each leads from the run's version of a file to the one that the folder was given.
    pub held_back: Vec<Change>,
    /// The id under which the person has continued the agent's conversation.
    pub conversation: Option<String>,
}

impl Opened {
    /// Absent unless `root` is a folder that [`Self::create`] has made.
    pub fn read(root: &Path) -> Option<Self> {
        serde_json::from_slice(&std::fs::read(root.join(NOTE)).ok()?).ok()
    }

    pub fn save(&self, root: &Path) -> Result<()> {
        Ok(fs_err::write(root.join(NOTE), to_json(self))?)
    }

    /// Makes the folder `root`, whole or not at all, and fills in `held_back`. `inherited` is the work
    /// of other runs that `start` has already. Commits there get the identity of `checkout`.
    pub async fn create(
        &mut self,
        root: &Path,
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
        self.held_back =
            changes.iter().filter(|change| is_setting(&change.path)).map(undoing).collect();
        scanner.reset_to(&store.amend(&latest.tree, &self.held_back).await?).await?;

        let mut identity = match checkout {
            Some(checkout) => checkout.config().await?,
            None => BTreeMap::new(),
        };
        identity.retain(|key, _| key.starts_with("user."));
        disarm(&mut state, &identity);
        dot_git::write_all(&scanner.root, &state, packs, &scanner, None).await?;
        self.save(&scanner.root)?;
        Ok(fs_err::rename(&scanner.root, root)?)
    }
}

fn undoing(change: &Change) -> Change {
    Change { path: change.path.clone(), old: change.new.clone(), new: change.old.clone() }
}

/// A link in place of a folder of settings counts too. Some file systems ignore case.
pub fn is_setting(path: &str) -> bool {
    let path = format!("/{}/", path.trim_matches('"').to_lowercase());
    SETTINGS.iter().any(|setting| {
        let folder = setting.split_once('/').map(|(folder, _)| format!("/{folder}/"));
        path.contains(&format!("/{setting}/"))
            || folder.is_some_and(|folder| path.ends_with(&folder))
    })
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
