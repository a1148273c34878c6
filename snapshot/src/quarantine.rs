//! Reads what an attempt has made of its `.git`. The plain data is taken into a git folder of ours.
//! Its config, hooks, alternates and links stay behind.

use std::io;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use crate::Result;
use crate::folders::{in_background, real_folder};
use crate::state::{Reading, State, is_marker};
use crate::store::Store;

/// Past these, the refs or the index are not ones that git wrote.
const MAX_REF_BYTES: u64 = 16 << 20;
const MAX_INDEX_BYTES: u64 = 512 << 20;
const REFS: [&str; 4] = ["refs/heads", "refs/tags", "refs/remotes", "refs/stash"];

pub(crate) struct Quarantine<'a> {
    root: &'a Path,
    ours: &'a Store,
    /// Can read the objects of every repository that has been taken in. None is checked yet.
    pub(crate) store: Store,
    /// Files that the attempt tracks, and that a scan might pass over.
    pub(crate) tracked: Vec<PathBuf>,
    _folder: tempfile::TempDir,
}

impl<'a> Quarantine<'a> {
    /// `before` is the state that the attempt at `root` was given.
    pub(crate) async fn read(
        root: &'a Path,
        ours: &'a Store,
        before: &State,
    ) -> Result<(Self, State)> {
        let folder = tempfile::tempdir_in(&ours.dir)?;
        let store = Store::open(folder.path(), ours.format, Some(&ours.objects()))?;
        before.configure(&store)?;
        let mut quarantine =
            Self { root, ours, store: store.clone(), tracked: Vec::new(), _folder: folder };
        let state = quarantine.read_repository(Path::new(""), &store, before).await?;
        Ok((quarantine, state))
    }

    async fn read_repository(
        &mut self,
        path: &Path,
        store: &Store,
        before: &State,
    ) -> Result<State> {
        let git_dir =
            self.git_dir_of(path).ok_or_else(|| io::Error::other("it is not a git folder"))?;
        let into = store.dir.clone();
        in_background(&git_dir, move |git_dir| take_in(git_dir, &into)).await?;

        let work_tree = &self.root.join(path);
        let reading = Reading { git: &store.git, git_dir: &store.dir, work_tree, store };
        let index = reading.copy_index()?;
        let refs = REFS.map(str::to_owned).to_vec();
        let mut state = reading.state(&index, &[refs], before.repository.settings.clone()).await?;
        if state.head.is_none() && state.branch.is_none() {
            return Err(io::Error::other("HEAD names nothing").into());
        }
        let is_top = path.as_os_str().is_empty();
        let tracked =
            if is_top { index.tracked_but_ignored().await? } else { index.tracked().await? };
        self.tracked.extend(tracked.into_iter().map(|file| path.join(file)));

        // A repository that the attempt has added travels as plain files.
        state.repository.forget_absent_gitlinks(work_tree);
        for (name, before) in &before.repository.submodules {
            let path = path.join(name);
            if state.repository.gitlinks.contains_key(name) && self.git_dir_of(&path).is_some() {
                let own = tempfile::tempdir_in(&self.store.dir)?.keep();
                let own = Store::open(&own, store.format, Some(&self.ours.objects()))?;
                self.store.borrow(&own.objects())?;
                let read = Box::pin(self.read_repository(&path, &own, before)).await?;
                state.repository.submodules.insert(name.clone(), read);
            }
        }
        Ok(state)
    }

    /// git may move a submodule's folder into its parent's, and leave a file that points there.
    fn git_dir_of(&self, path: &Path) -> Option<PathBuf> {
        let dot_git = real_folder(self.root, path)?.join(".git");
        let found = dot_git.symlink_metadata().ok()?;
        if !found.is_file() || found.len() > 4096 {
            return found.is_dir().then_some(dot_git);
        }
        let pointer = fs_err::read_to_string(&dot_git).ok()?;
        let target = dot_git.parent()?.join(pointer.strip_prefix("gitdir: ")?.trim_end());
        let root = self.root.canonicalize().ok()?;
        target.canonicalize().ok().filter(|target| target.starts_with(root))
    }
}

fn take_in(git_dir: &Path, into: &Path) -> io::Result<()> {
    if !git_dir.join("HEAD").symlink_metadata().is_ok_and(|head| head.is_file()) {
        return Err(io::Error::other("it is not a git folder"));
    }
    let (mut for_refs, mut for_index) = (MAX_REF_BYTES, MAX_INDEX_BYTES);
    for entry in WalkDir::new(git_dir) {
        let entry = entry?;
        let name = entry.path().strip_prefix(git_dir).ok().and_then(Path::to_str);
        let Some(name) = name else { continue };
        let room = if !entry.file_type().is_file() {
            continue;
        } else if is_object_file(name) {
            None
        } else if name == "index" || name.starts_with("sharedindex.") {
            Some(&mut for_index)
        } else if is_ref_file(name) {
            Some(&mut for_refs)
        } else {
            continue;
        };
        let to = into.join(name);
        fs_err::create_dir_all(to.parent().unwrap_or(into))?;
        let Some(room) = room else {
            fs_err::hard_link(entry.path(), &to)?;
            continue;
        };
        let left = room.checked_sub(entry.metadata()?.len());
        *room = left.ok_or_else(|| io::Error::other(format!("{name} is too large")))?;
        fs_err::copy(entry.path(), &to)?;
    }
    Ok(())
}

pub(crate) fn is_object_file(name: &str) -> bool {
    let is_hex = |part: &str| part.bytes().all(|byte| byte.is_ascii_hexdigit());
    match name.split('/').collect::<Vec<_>>()[..] {
        ["objects", "pack", file] => file.ends_with(".pack") || file.ends_with(".idx"),
        ["objects", folder, file] => is_hex(folder) && is_hex(file),
        _ => false,
    }
}

fn is_ref_file(name: &str) -> bool {
    ["HEAD", "packed-refs"].contains(&name) || is_marker(name) || name.starts_with("refs/")
}
