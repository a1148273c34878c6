//! A runner's copy of one run's files. It stays warm between that run's attempts.

use std::path::{Path, PathBuf};
use std::time::Duration;

use hexfleet_kernel::{BlobId, Change, Conflict, Files, GitId, Part, Snapshot, text};
use hexfleet_protocol::blobs::Blobs;
use hexfleet_protocol::to_json;

use crate::dot_git::{self, Fingerprint};
use crate::folders::{Owner, discard_tree, make_folder, remove_fifos, restore_rights};
use crate::leaks::{LeakCheck, Secret};
use crate::packs::{Pack, PackCache, Range};
use crate::quarantine::Quarantine;
use crate::scan::{Forced, Purpose, Scanner};
use crate::state::{State, snapshot_of};
use crate::store::{Format, Store};
use crate::{DiffStyle, Error, Result};

/// A longer chain is folded into two packs: the history, and all the rest.
const MAX_PACKS: usize = 16;
/// Undoing an edit to `.gitignore` can uncover files that the next round must remove.
const RESET_ROUNDS: usize = 3;
/// A scan that takes longer may be waiting on a FIFO. Looking for one costs a walk over every file.
const SUSPECT_AFTER: Duration = Duration::from_secs(1);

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
        make_folder(&self.root(), prefix.as_ref(), self.owner)?;
        Ok(was_warm)
    }

    /// `None` if the work was given up because FIFOs were found. They are gone by then.
    async fn unless_blocked<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let find_fifos = async {
            tokio::time::sleep(SUSPECT_AFTER).await;
            let _ = restore_rights(&self.root()).await;
            remove_fifos(&self.root()).await
        };
        tokio::select! {
            done = work => Some(done),
            Ok(true) = find_fifos => None,
        }
    }

    async fn restore_files(&mut self, files: &Files, blobs: &Blobs) -> Result<bool> {
        // Taken, so that a restore that is cut short leaves the workspace cold.
        if let Some(mut warm) = self.warm.take() {
            match self.unless_blocked(self.bring_up(&mut warm, files, blobs)).await {
                Some(Ok(())) => {
                    self.warm = Some(warm);
                    return Ok(true);
                }
                Some(Err(error @ Error::Blob(_))) => return Err(error),
                _beyond_repair => {}
            }
        }

        discard_tree(&self.dir).await?;
        fs_err::create_dir_all(self.root())?;
        let store = Store::open(&self.dir.join("git"), Format::of(&files.tree), None)?;
        let state = State::load(files, blobs).await?;
        state.configure(&store)?;
        let scanner = Scanner::new(store, &self.root(), Purpose::Collect);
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
        if let Some(owner) = self.owner {
            owner.give(&self.root()).await?;
            // A new owner is new stat data.
            scanner.git.call(&["update-index", "-q", "--refresh"]).run().await?;
        }
        Ok(())
    }

    async fn renew_dot_git(&self, warm: &mut Warm) -> Result<()> {
        let (root, packs) = (self.root(), &snapshot_of(&warm.files)?.packs);
        dot_git::write_all(&root, &warm.state, packs, &warm.scanner, self.owner).await?;
        warm.fingerprint = dot_git::fingerprint(&root, &warm.state).await;
        Ok(())
    }

    async fn dot_git_is_untouched(&self, warm: &Warm) -> bool {
        warm.fingerprint.is_some()
            && warm.fingerprint == dot_git::fingerprint(&self.root(), &warm.state).await
    }

    /// Takes the place of an attempt. After a conflict nothing has changed.
    pub async fn merge(&mut self, parts: &[Part], blobs: &Blobs) -> Result<Option<Conflict>> {
        let mut warm = self.warm.take().ok_or(Error::NoSnapshot)?;
        for files in parts.iter().flat_map(|part| [&part.start, &part.end]) {
            self.fetch_packs(&warm.scanner.store, files, blobs).await?;
        }
        let merged = warm.scanner.store.merge_parts(&warm.files.tree, parts).await?;
        if let Ok(tree) = &merged {
            warm.scanner.reset_to(tree).await?;
            self.hand_over(&warm.scanner).await?;
        }
        self.warm = Some(warm);
        Ok(merged.err())
    }

    /// Call this after [`Self::restore`].
    pub async fn diff(&self, from: &Files, blobs: &Blobs) -> Result<Vec<u8>> {
        let warm = self.warm.as_ref().ok_or(Error::NoSnapshot)?;
        self.fetch_packs(&warm.scanner.store, from, blobs).await?;
        warm.scanner.store.diff(&from.tree, &warm.files.tree, DiffStyle::Text).await
    }

    /// Call this after [`Self::capture`].
    pub async fn absent_from(&self, tree: &GitId, paths: Vec<String>) -> Result<Vec<String>> {
        self.warm.as_ref().ok_or(Error::NoSnapshot)?.scanner.store.absent_from(tree, paths).await
    }

    pub async fn unknown_commits(&self, claimed: &[String]) -> Result<Vec<String>> {
        self.warm.as_ref().ok_or(Error::NoSnapshot)?.scanner.store.unknown_commits(claimed).await
    }

    /// Stores what the attempt has changed. None of its processes may still be running.
    pub async fn capture(&mut self, rules: &Rules<'_>, blobs: &Blobs) -> Result<Captured> {
        let mut warm = self.warm.take().ok_or(Error::NoSnapshot)?;
        let captured = match self.unless_blocked(self.capture_from(&mut warm, rules, blobs)).await {
            Some(captured) => captured,
            None => {
                let _ = fs_err::remove_file(warm.scanner.store.dir.join("index.lock"));
                self.capture_from(&mut warm, rules, blobs).await
            }
        };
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
            let mut read = self.read_dot_git(warm).await;
            if read.is_err() && restore_rights(&self.root()).await.is_ok() {
                read = self.read_dot_git(warm).await;
            }
            match read {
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
        let (quarantine, state) = Quarantine::read(&root, ours, &warm.state).await?;
        if state != warm.state {
            let range = warm.range_to(&state, &warm.files.tree);
            if let Some(pack) = range.pack(&quarantine.store).await? {
                pack.index(ours).await?;
                pack.add_to(ours)?;
            }
            range.list(ours).await?;
        }
        Ok((state, quarantine.tracked))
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
            let heads = state.heads().into_iter().filter(|head| history.contains(*head));
            range = Range::new(&state.roots(&tree), history, heads);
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
        Range::new(&state.roots(tree), &self.state.roots(&self.files.tree), self.state.heads())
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
