//! Writes the `.git` that an attempt is given, and one for each submodule. They are written afresh,
//! and git is never run in one that an attempt has had.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use hexfleet_kernel::BlobId;
use walkdir::WalkDir;

use crate::Result;
use crate::folders::{Owner, in_background, make_folder, real_folder, remove_tree, write_file};
use crate::git_state::STASH;
use crate::packs::{self, Transfer};
use crate::scan::Scanner;
use crate::state::{State, TEXTS, USER_ATTRIBUTES, is_marker};

const LFS_FILTER: &str = include_str!("lfs-filter.sh");

/// Tells whether anything in a `.git` was touched. No attempt can set a ctime.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Fingerprint(u64);

/// `scanner` has just reset the working tree at `root`, and its store has the packs `ids`.
pub(crate) async fn write_all(
    root: &Path,
    top: &State,
    ids: &[BlobId],
    scanner: &Scanner,
    owner: Option<Owner>,
) -> Result<()> {
    for (path, state) in top.family() {
        // The attempt may have put a file or a link where a submodule was.
        let Ok(folder) = make_folder(root, &path, owner) else { continue };
        let git_dir = folder.join(".git");
        let is_top = folder == root;
        remove_tree(&git_dir).await?;
        scanner.store.format.init(&git_dir)?;

        // A link to our own packs would let the attempt damage them. Links among its copies cannot.
        let (from, by) = if is_top {
            (scanner.store.dir.clone(), Transfer::Copy)
        } else {
            (root.join(".git"), Transfer::Link)
        };
        let ids = ids.to_vec();
        in_background(&git_dir, move |git_dir| packs::share(&from, git_dir, &ids, by)).await?;

        let lfs_tree = top.repository.settings.lfs_tree.as_ref();
        let lfs_origin = lfs_tree.map(|tree| format!("{tree}:{}", path.join("").display()));
        write_settings(&git_dir, state, lfs_origin, scanner).await?;
        write_refs(&git_dir, state, scanner).await?;
        // Our index has stat data, which saves the attempt's first `git status` from reading every file.
        if is_top {
            fs_err::copy(scanner.store.index(), git_dir.join("index"))?;
        }
        write_index(&folder, &path, state, scanner).await?;
        for gitlink in state.repository.gitlinks.keys() {
            let _ = make_folder(&folder, gitlink.as_ref(), owner);
        }
        if let Some(owner) = owner {
            owner.give(&git_dir).await?;
        }
    }
    Ok(())
}

pub(crate) async fn write_settings(
    git_dir: &Path,
    state: &State,
    lfs_origin: Option<String>,
    scanner: &Scanner,
) -> Result<()> {
    let settings = &state.repository.settings;
    let mut config = settings.config.clone();
    let mut set = |key: &str, value: &str| config.insert(key.to_owned(), value.to_owned());
    if settings.texts.contains_key(USER_ATTRIBUTES) {
        set("core.attributesFile", &format!(".git/{USER_ATTRIBUTES}"));
    }
    if !state.repository.submodules.is_empty() {
        set("submodule.active", ".");
    }
    if let Some(origin) = lfs_origin {
        fs_err::write(git_dir.join("lfs-origin"), origin)?;
        fs_err::write(git_dir.join("lfs-filter.sh"), LFS_FILTER)?;
        let filter = r#"sh "$(git rev-parse --git-common-dir)/lfs-filter.sh""#;
        set("filter.lfs.clean", &format!("{filter} clean"));
        set("filter.lfs.smudge", &format!("{filter} smudge %f"));
        set("filter.lfs.required", "true");
    }
    for (key, value) in &config {
        let set = scanner.store.git.call(&["config", "--file"]).arg(git_dir.join("config"));
        set.args(["--", key, value]).run().await?;
    }

    let texts = TEXTS.map(|name| (name, settings.texts.get(name)));
    let others =
        [("info/exclude", Some(&settings.excludes)), ("shallow", settings.shallow.as_ref())];
    for (name, text) in texts.into_iter().chain(others) {
        let Some(text) = text else { continue };
        fs_err::write(git_dir.join(name), text)?;
    }
    for (name, text) in state.repository.markers.iter().filter(|(name, _)| is_marker(name)) {
        write_file(&git_dir.join(name), text)?;
    }
    Ok(())
}

pub(crate) async fn write_refs(git_dir: &Path, state: &State, scanner: &Scanner) -> Result<()> {
    let mut refs = state.repository.refs.clone();
    refs.extend(state.branch.clone().zip(state.head.clone()));
    let refs: String = refs.iter().map(|(name, id)| format!("{id} {name}\n")).collect();
    fs_err::write(git_dir.join("packed-refs"), refs)?;
    // `git stash pop` finds its entries in the log. Only the latest travels.
    if let Some(entry) = state.repository.refs.get(STASH) {
        let none = "0".repeat(entry.as_str().len());
        let line = format!(
            "{none} {entry} hexfleet <hexfleet@localhost> 1 +0000\tStashed by an earlier attempt\n"
        );
        write_file(&git_dir.join("logs").join(STASH), &line)?;
    }
    match (&state.branch, &state.head) {
        (Some(branch), _) => fs_err::write(git_dir.join("HEAD"), format!("ref: {branch}\n"))?,
        (None, Some(head)) => {
            fs_err::write(git_dir.join("HEAD"), format!("{head}\n"))?;
            // `git status` reads "detached at" from the log.
            if let Some(name) = &state.repository.settings.detached_at {
                let line = format!(
                    "{head} {head} hexfleet <hexfleet@localhost> 1 +0000\tcheckout: moving from HEAD to {name}\n"
                );
                write_file(&git_dir.join("logs/HEAD"), &line)?;
            }
        }
        (None, None) => {}
    }
    for (name, target) in &state.repository.symbolic_refs {
        let git = scanner.store.git.clone().env("GIT_DIR", git_dir);
        git.call(&["symbolic-ref", "--", name, target]).run().await?;
    }
    Ok(())
}

/// `folder` is at `path` in the workspace.
pub(crate) async fn write_index(
    folder: &Path,
    path: &Path,
    state: &State,
    scanner: &Scanner,
) -> Result<()> {
    let git = scanner.store.git.in_work_tree(folder).with_index(&folder.join(".git/index"));
    let repository = &state.repository;
    git.call(&["read-tree", "-i", "--reset", state.index.as_str()]).run().await?;
    if !repository.unmerged.is_empty() {
        git.add_to_index(&repository.unmerged).await?;
    }
    let intended: Vec<_> =
        repository.intent_to_add.iter().filter(|file| scanner.is_file(&path.join(file))).collect();
    if !intended.is_empty() {
        let add =
            ["add", "--intent-to-add", "--force", "--pathspec-from-file=-", "--pathspec-file-nul"];
        git.call(&add).paths(intended).run().await?;
    }
    repository.flag_paths(&git).await
}

/// Hashes the stat data of every `.git` in the workspace. `None` if any cannot be read.
pub(crate) async fn fingerprint(root: &Path, top: &State) -> Option<Fingerprint> {
    let folders: Option<Vec<_>> =
        top.family().iter().map(|(path, _)| real_folder(root, &path.join(".git"))).collect();
    let git_dirs = folders?;
    let hashed = in_background(root, move |_| {
        let mut hasher = DefaultHasher::new();
        for entry in git_dirs.iter().flat_map(|git_dir| WalkDir::new(git_dir).sort_by_file_name()) {
            let entry = entry?;
            let found = entry.metadata()?;
            (entry.path(), found.ino(), found.size(), found.ctime(), found.ctime_nsec())
                .hash(&mut hasher);
        }
        io::Result::Ok(Fingerprint(hasher.finish()))
    });
    hashed.await.ok()
}
