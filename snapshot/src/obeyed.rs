//! The files in a folder from which a person's own tools take commands without asking.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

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

/// What makes a folder of any name a repository to git, and what then names programs there.
const OF_A_GIT_FOLDER: [&str; 5] = ["HEAD", "commondir", "config", "config.worktree", "hooks"];

/// A link in place of a folder of settings counts too. Some file systems ignore case.
pub(crate) fn is_setting(path: &str) -> bool {
    let path = format!("/{}/", path.trim_matches('"').to_lowercase());
    SETTINGS.iter().any(|setting| {
        let folder = setting.split_once('/').map(|(folder, _)| format!("/{folder}/"));
        path.contains(&format!("/{setting}/"))
            || folder.is_some_and(|folder| path.ends_with(&folder))
    })
}

/// The settings in `root`, the targets of those that are links, and the parts of any git folder
/// below it. Each is relative to `root`, and may be a folder.
pub fn obeyed_in(root: &Path) -> std::io::Result<BTreeSet<PathBuf>> {
    let root = root.canonicalize()?;
    let mut found = BTreeSet::new();
    let is_searched = |entry: &DirEntry| entry.path() != root.join(".git");
    for entry in WalkDir::new(&root).min_depth(1).into_iter().filter_entry(is_searched).flatten() {
        let path = entry.path();
        let inside = path.strip_prefix(&root).unwrap_or(path);
        if entry.file_type().is_dir() {
            if is_git_folder(path) {
                found.extend(OF_A_GIT_FOLDER.map(|part| path.join(part)));
            }
        } else if is_setting(&inside.to_string_lossy()) || entry.file_name() == ".git" {
            found.insert(path.to_owned());
            found.extend(path.canonicalize());
        } else if entry.path_is_symlink() && is_git_folder(path) {
            found.insert(path.to_owned());
        }
    }
    Ok(found.iter().filter_map(|path| Some(path.strip_prefix(&root).ok()?.to_owned())).collect())
}

fn is_git_folder(folder: &Path) -> bool {
    let has = |name| folder.join(name).symlink_metadata().is_ok();
    has("HEAD") && (has("objects") || has("commondir"))
}
