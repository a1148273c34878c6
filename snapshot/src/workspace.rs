//! A runner's copy of one run's files. It stays warm between that run's attempts.

use std::path::{Path, PathBuf};

use hexfleet_kernel::{BlobId, Change, Files, GitId, Snapshot, text};
use hexfleet_protocol::blobs::Blobs;
use hexfleet_protocol::to_json;

use crate::dot_git::{self, Fingerprint};
use crate::folders::{Owner, remove_tree, restore_rights};
use crate::leaks::{LeakCheck, Secret};
use crate::packs::{Pack, PackCache, Range};
use crate::scan::{Forced, Scanner};
use crate::state::{Reading, State, snapshot_of};
use crate::store::{Format, Store};
use crate::{Error, Result};

/// A longer chain is folded into two packs: the history, and all the rest.
const MAX_PACKS: usize = 16;
/// Undoing an edit to `.gitignore` can uncover files that the next round must remove.
const RESET_ROUNDS: usize = 3;

/// Call [`Self::restore`], let one attempt use [`Self::root`], and then call [`Self::capture`].
pub struct Workspace {
    dir: PathBuf,
    cache: PackCache,
    owner: Option<Owner>,
    warm: Option<Warm>,
}

struct Warm {
    scanner: Scanner,
    /// What the latest attempt began with.
    files: Files,
    state: State,
    /// Of `.git` as we wrote it for `state`.
    fingerprint: Option<Fingerprint>,
    /// What the working tree holds, unless an attempt has had it since the last scan.
    holds: Option<GitId>,
}

pub struct Rules<'a> {
    /// The project's folder in the repository.
    pub prefix: &'a str,
    pub keep: &'a [String],
    /// Only edits in `.hex/` count.
    pub read_only: bool,
    pub secrets: &'a [Secret],
}

pub struct Captured {
    pub files: Files,
    pub changes: Vec<Change>,
    pub notes: Vec<String>,
    /// Whether the next restore will remove some of what the workspace holds now.
    pub has_undone: bool,
}

impl Workspace {
    /// `dir` must be absolute. Whatever it holds is discarded at the first restore.
    pub fn new(dir: PathBuf, cache: PackCache, owner: Option<Owner>) -> Self {
        Self { dir, cache, owner, warm: None }
    }

    pub fn root(&self) -> PathBuf {
        self.dir.join("work")
    }

    /// Returns whether the ignored files of earlier attempts are still there.
    ///
    /// The project's folder `prefix` exists afterwards, even if git knows no file in it.
    pub async fn restore(&mut self, files: &Files, prefix: &str, blobs: &Blobs) -> Result<bool> {
        let was_warm = self.restore_files(files, blobs).await?;
        let mut folder = self.root();
        for name in Path::new(prefix) {
            folder.push(name);
            match folder.symlink_metadata() {
                Ok(found) if found.is_dir() => {}
                // Fails if an attempt has put a file or a link there.
                _ => {
                    fs_err::create_dir(&folder)?;
                    self.give(&folder).await?;
                }
            }
        }
        Ok(was_warm)
    }

    async fn give(&self, folder: &Path) -> std::io::Result<()> {
        match self.owner {
            Some(owner) => owner.give(folder).await,
            None => Ok(()),
        }
    }

    async fn restore_files(&mut self, files: &Files, blobs: &Blobs) -> Result<bool> {
        // Taken, so that a restore that is cut short leaves the workspace cold.
        if let Some(mut warm) = self.warm.take() {
            match self.bring_up(&mut warm, files, blobs).await {
                Ok(()) => {
                    self.warm = Some(warm);
                    return Ok(true);
                }
                Err(error @ Error::Blob(_)) => return Err(error),
                Err(_beyond_repair) => {}
            }
        }

        remove_tree(&self.dir).await?;
        fs_err::create_dir_all(self.root())?;
        let store = Store::open(&self.dir.join("git"), Format::of(&files.tree), None)?;
        let state = State::load(files, blobs).await?;
        state.repository.settings.write(&store.dir)?;
        let scanner = Scanner::new(store, &self.root(), true);
        let mut warm =
            Warm { scanner, files: files.clone(), state, fingerprint: None, holds: None };

        self.fetch_packs(&warm.scanner.store, files, blobs).await?;
        warm.scanner.reset_to(&files.tree).await?;
        self.hand_over(&warm.scanner).await?;
        self.renew_dot_git(&mut warm).await?;
        self.warm = Some(warm);
        Ok(false)
    }

    async fn bring_up(&self, warm: &mut Warm, files: &Files, blobs: &Blobs) -> Result<()> {
        self.fetch_packs(&warm.scanner.store, files, blobs).await?;
        let same_state = |a: &Snapshot, b: &Snapshot| {
            (&a.index, &a.head, &a.branch, &a.repository)
                == (&b.index, &b.head, &b.branch, &b.repository)
        };
        if !same_state(snapshot_of(files)?, snapshot_of(&warm.files)?) {
            warm.state = State::load(files, blobs).await?;
            warm.fingerprint = None;
        }
        warm.files = files.clone();

        if warm.holds.take().as_ref() != Some(&files.tree) {
            reset_exactly(&mut warm.scanner, &files.tree).await?;
            self.hand_over(&warm.scanner).await?;
        }
        if !self.dot_git_is_untouched(warm).await {
            self.renew_dot_git(warm).await?;
        }
        Ok(())
    }

    async fn fetch_packs(&self, store: &Store, files: &Files, blobs: &Blobs) -> Result<()> {
        for id in &snapshot_of(files)?.packs {
            self.cache.add_to(store, id, blobs).await?;
        }
        Ok(())
    }

    async fn hand_over(&self, scanner: &Scanner) -> Result<()> {
        if self.owner.is_some() {
            self.give(&self.root()).await?;
            // A new owner is new stat data.
            scanner.git.call(&["update-index", "-q", "--refresh"]).run().await?;
        }
        Ok(())
    }

    async fn renew_dot_git(&self, warm: &mut Warm) -> Result<()> {
        let git_dir = self.root().join(".git");
        let packs = &snapshot_of(&warm.files)?.packs;
        dot_git::write(&git_dir, &warm.state, packs, &self.cache, &warm.scanner).await?;
        self.give(&git_dir).await?;
        warm.fingerprint = dot_git::fingerprint(&git_dir).await;
        Ok(())
    }

    async fn dot_git_is_untouched(&self, warm: &Warm) -> bool {
        warm.fingerprint.is_some()
            && warm.fingerprint == dot_git::fingerprint(&self.root().join(".git")).await
    }

    /// Stores what the attempt has changed. None of its processes may still be running.
    pub async fn capture(&mut self, rules: &Rules<'_>, blobs: &Blobs) -> Result<Captured> {
        let mut warm = self.warm.take().ok_or(Error::NoSnapshot)?;
        let captured = self.capture_from(&mut warm, rules, blobs).await;
        // After a leak the store holds the secret, and a later attempt could name its object.
        self.warm = captured.is_ok().then_some(warm);
        captured
    }

    async fn capture_from(
        &self,
        warm: &mut Warm,
        rules: &Rules<'_>,
        blobs: &Blobs,
    ) -> Result<Captured> {
        let store = warm.scanner.store.clone();
        let before = warm.files.tree.clone();
        let mut notes = Vec::new();
        let mut forced = Forced::keeping(rules.prefix, rules.keep);

        let mut state = warm.state.clone();
        if !rules.read_only && !self.dot_git_is_untouched(warm).await {
            match self.read_dot_git(warm).await {
                Ok(read) => (state, forced.files) = read,
                Err(error) => notes.push(format!(
                    "its files were kept, but not its commits or staging, because .git is unusable: {error}"
                )),
            }
        }

        let mut tree = match warm.scanner.scan(&forced).await {
            Ok(tree) => tree,
            Err(_) => {
                restore_rights(&self.root()).await?;
                warm.scanner.scan(&forced).await?
            }
        };
        warm.holds = Some(tree.clone());
        let mut changes = store.changes(&before, &tree).await?;
        if rules.read_only {
            let notes_folder = format!("{}.hex/", rules.prefix);
            let undone: Vec<_> =
                changes.extract_if(.., |change| !change.path.starts_with(&notes_folder)).collect();
            if !undone.is_empty() {
                let paths = text::some_of(undone.iter().map(|change| &change.path));
                notes.push(format!("it is read-only, so its edits were undone: {paths}"));
                tree = store.amend(&before, &changes).await?;
            }
        }

        let files = if tree == before && state == warm.state {
            warm.files.clone()
        } else {
            self.publish(warm, tree, state, rules.secrets, blobs).await?
        };
        Ok(Captured { has_undone: warm.holds.as_ref() != Some(&files.tree), files, changes, notes })
    }

    /// Returns the attempt's git state, whose objects are then in our store, and the ignored files
    /// that it tracks.
    async fn read_dot_git(&self, warm: &Warm) -> Result<(State, Vec<PathBuf>)> {
        let (ours, root) = (&warm.scanner.store, self.root());
        let folder = tempfile::tempdir_in(&self.dir)?;
        let store = Store::open(folder.path(), ours.format, Some(&ours.objects()))?;
        let settings = warm.state.repository.settings.clone();
        settings.write(&store.dir)?;
        dot_git::quarantine(&root.join(".git"), &store.dir).await?;

        let reading =
            Reading { git: &store.git, git_dir: &store.dir, work_tree: &root, store: &store };
        let index = reading.copy_index()?;
        let refs =
            ["refs/heads", "refs/tags", "refs/remotes", "refs/stash"].map(str::to_owned).to_vec();
        let state = reading.state(&index, &[refs], settings).await?;
        if state.head.is_none() && state.branch.is_none() {
            return Err(std::io::Error::other("HEAD names nothing").into());
        }

        if state != warm.state {
            let range = warm.range_to(&state, &warm.files.tree);
            if let Some(pack) = range.pack(&store).await? {
                pack.index(ours).await?;
                pack.add_to(ours)?;
            }
            range.list(ours).await?;
        }
        Ok((state, index.tracked_but_ignored().await?))
    }

    async fn publish(
        &self,
        warm: &Warm,
        tree: GitId,
        state: State,
        secrets: &[Secret],
        blobs: &Blobs,
    ) -> Result<Files> {
        let (store, before) = (&warm.scanner.store, snapshot_of(&warm.files)?);
        let mut range = warm.range_to(&state, &tree);
        if !secrets.is_empty() {
            let check = LeakCheck::new(secrets)?;
            check.objects(store, &range.list(store).await?, &warm.files.tree).await?;
            let describe = |state: &State| to_json(&(&state.branch, &state.repository));
            check.text(
                &describe(&state),
                &describe(&warm.state),
                "a ref's name or a merge message",
            )?;
        }

        let mut packs = before.packs.clone();
        if packs.len() >= MAX_PACKS {
            let history = &state.repository.settings.history;
            packs.truncate(usize::from(!history.is_empty()));
            let head = state.head.as_ref().filter(|head| history.contains(*head));
            range = Range::new(&state.roots(&tree), history, head);
        }
        if let Some(pack) = range.pack(store).await? {
            let id = self.store_pack(&pack, store, blobs).await?;
            packs.retain(|earlier| *earlier != id);
            packs.push(id);
        }

        let repository = match state.repository == warm.state.repository {
            true => before.repository.clone(),
            false => blobs.put_json(&state.repository).await?,
        };
        let State { index, head, branch, .. } = state;
        Ok(Files { tree, snapshot: Some(Snapshot { index, head, branch, packs, repository }) })
    }

    async fn store_pack(&self, pack: &Pack, store: &Store, blobs: &Blobs) -> Result<BlobId> {
        let (id, ()) = tokio::try_join!(pack.upload(blobs), pack.index(store))?;
        self.cache.keep(pack, &id)?;
        Ok(id)
    }

    /// A text that changes whenever the restored files at or under `paths` do.
    pub async fn versions_of(&self, prefix: &str, paths: &[String]) -> Result<String> {
        if paths.is_empty() {
            return Ok(String::new());
        }
        let warm = self.warm.as_ref().ok_or(Error::NoSnapshot)?;
        let list = warm.scanner.store.git.call(&["ls-tree", "-r", warm.files.tree.as_str(), "--"]);
        list.args(paths.iter().map(|path| Path::new(prefix).join(path))).text().await
    }
}

impl Warm {
    fn range_to(&self, state: &State, tree: &GitId) -> Range {
        Range::new(
            &state.roots(tree),
            &self.state.roots(&self.files.tree),
            self.state.head.as_ref(),
        )
    }
}

async fn reset_exactly(scanner: &mut Scanner, tree: &GitId) -> Result<()> {
    for _ in 0..RESET_ROUNDS {
        if scanner.scan(&Forced::default()).await? == *tree {
            return Ok(());
        }
        scanner.reset_to(tree).await?;
    }
    Err(Error::Git { verb: "read-tree".to_owned(), said: "files keep appearing".to_owned() })
}
