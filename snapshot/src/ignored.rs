//! Finds the new files that git ignores, and that therefore stay where an attempt made them.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use walkdir::{DirEntry, WalkDir};

use crate::Result;
use crate::folders::in_background;
use crate::scan::Scanner;

const MAX_NAMED: usize = 100;
/// A checkout may hold ignored data sets of any size, and this runs after every agent.
const MAX_VISITED: usize = 50_000;

/// Tools make these again by themselves. `build` and `dist` are not among them, since an ignore
/// rule for those is the usual way to lose a source folder of that name.
const CACHES: [&str; 24] = [
    ".DS_Store",
    ".cache",
    ".coverage",
    ".dart_tool",
    ".eggs",
    ".eslintcache",
    ".git",
    ".gradle",
    ".hypothesis",
    ".ipynb_checkpoints",
    ".mypy_cache",
    ".next",
    ".nox",
    ".nyc_output",
    ".parcel-cache",
    ".pnpm-store",
    ".pytest_cache",
    ".ruff_cache",
    ".terraform",
    ".tox",
    ".turbo",
    ".venv",
    "__pycache__",
    "node_modules",
];
const CACHE_ENDINGS: [&str; 5] = [".pyc", ".egg-info", ".tsbuildinfo", ".class", ".o"];

impl Scanner {
    /// The ignored files, and the folders that hold nothing else. Call this after a scan, which has
    /// taken in every file that is not ignored.
    pub(crate) async fn unscanned(&self) -> Result<Vec<PathBuf>> {
        let list = self.git.call(&["ls-files", "-z", "--others", "--directory"]);
        Ok(list.path_list().await?.iter().map(|path| path.components().collect()).collect())
    }

    /// Call this after a scan.
    pub(crate) async fn ignored_since(&self, since: SystemTime) -> Result<Vec<String>> {
        let tops = self.unscanned().await?;
        let found = in_background(&self.root, move |root| {
            let walk = |top: &PathBuf| {
                let entries = WalkDir::new(root.join(top)).follow_root_links(false).into_iter();
                entries.filter_entry(|entry| !is_cache(entry.path())).flatten().take(MAX_VISITED)
            };
            let new = tops.iter().flat_map(walk).filter(|entry| is_new_file(entry, since));
            let name = |file: DirEntry| {
                file.path().strip_prefix(root).map(|path| path.display().to_string()).ok()
            };
            Ok(new.filter_map(name).take(MAX_NAMED).collect())
        });
        Ok(found.await?)
    }
}

fn is_new_file(entry: &DirEntry, since: SystemTime) -> bool {
    let Ok(found) = entry.metadata() else { return false };
    let times = [found.created(), found.modified()];
    !found.is_dir() && times.into_iter().flatten().all(|time| time >= since)
}

fn is_cache(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_beside = |manifest: &&str| path.with_file_name(manifest).exists();
    CACHES.contains(&&*name)
        || CACHE_ENDINGS.iter().any(|ending| name.ends_with(ending))
        || (name == "target" && ["Cargo.toml", "pom.xml"].iter().any(is_beside))
        || [".hex/runs", ".hex/worktrees"].iter().any(|ours| path.ends_with(ours))
        || (path.is_dir()
            && ["CACHEDIR.TAG", "pyvenv.cfg"].iter().any(|tag| path.join(tag).exists()))
}
