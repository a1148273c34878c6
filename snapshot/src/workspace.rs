//! A runner's copy of one run's files. It stays warm between that run's attempts.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use futures_util::future::OptionFuture;
use hexfleet_kernel::family::{Conflict, Part};
use hexfleet_kernel::files::{Change, Files, Snapshot};
use hexfleet_kernel::{BlobId, GitId, text};
use hexfleet_protocol::blobs::Blobs;
use hexfleet_protocol::to_json;

use crate::dot_git::{self, Fingerprint};
use crate::folders::{Owner, copy_up, discard_tree, make_folder, remove_fifos, restore_rights};
use crate::leaks::{LeakCheck, Secret};
use crate::packs::{PackCache, Range};
use crate::quarantine::Quarantine;
use crate::scan::{Forced, Purpose, Scanner};
use crate::spare::Spare;
use crate::state::{Settings, State, snapshot_of};
use crate::store::{Format, Store};
use crate::{DiffStyle, Error, Result, Throwaway};

const WORK: &str = "work";
/// A longer chain is folded into two packs: the history, and all the rest.
const MAX_PACKS: usize = 16;

/// A scan that takes longer may be waiting on a FIFO. Looking for one costs a walk over every file.
const SUSPECT_AFTER: Duration = Duration::from_secs(1);

/// Call [`Self::restore`], let one attempt use [`Self::root`], and then call [`Self::capture`].
pub struct Workspace {
    dir: PathBuf,
    root: PathBuf,
    cache: PackCache,
    owner: Option<Owner>,
    spare: Option<Spare>,
    warm: Option<Warm>,
}

struct Warm {
    scanner: Scanner,
    /// What the latest attempt began with.
    files: Files,
    state: State,
    /// The fingerprint of `.git` as we wrote it for `state`.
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
    /// The folders whose files the attempt may have seen under its own, through an overlay.
    pub under: &'a [PathBuf],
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
        Self { root: dir.join(WORK), dir, cache, owner, spare: None, warm: None }
    }

    /// For a person's folder `root`, which is only read. `files` are what its edits are laid onto.
    pub(crate) async fn over(
        dir: &Path,
        root: &Path,
        cache: PackCache,
        files: &Files,
        blobs: &Blobs,
    ) -> Result<Self> {
        let mut workspace =
            Self { root: root.to_owned(), ..Self::new(dir.to_owned(), cache, None) };
        let store = Store::open(&dir.join("git"), Format::of(&files.tree), None)?;
        let state = State::load(files, blobs).await?;
        state.configure(&store)?;
        workspace.fetch_packs(&store, files, blobs).await?;
        let scanner = Scanner::new(store, root, Purpose::Send);
        workspace.warm =
            Some(Warm { scanner, files: files.clone(), state, fingerprint: None, holds: None });
        Ok(workspace)
    }

    pub(crate) fn store(&self) -> Result<Store> {
        Ok(self.warm()?.scanner.store.clone())
    }

    /// The state of the folder's `.git`, and the ignored files that it tracks.
    pub(crate) async fn read_git(&self) -> Result<(State, Vec<PathBuf>)> {
        let warm = self.warm()?;
        self.read_dot_git(&warm.scanner.store, &warm.state, &warm.files.tree).await
    }

    /// The folder's tree. Whatever `given` has counts as tracked.
    pub(crate) async fn scan_from(&mut self, given: &GitId, forced: &Forced) -> Result<GitId> {
        let scanner = &mut self.warm.as_mut().ok_or(Error::NoSnapshot)?.scanner;
        scanner.git.read_tree(given).await?;
        scanner.scan(forced).await
    }

    /// Stores `tree` as the next files. Without a `state`, git stays as it was.
    pub(crate) async fn publish_as(
        &self,
        tree: GitId,
        state: Option<State>,
        blobs: &Blobs,
    ) -> Result<Files> {
        let warm = self.warm()?;
        self.publish(warm, tree, state.unwrap_or_else(|| warm.state.clone()), &[], blobs).await
    }

    /// A cold restore then starts from `spare` if it can, and leaves another.
    pub fn with_spare(self, spare: Spare) -> Self {
        Self { spare: Some(spare), ..self }
    }

    /// Holds the root. Whatever else is put there goes at a cold restore.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn owner(&self) -> Option<Owner> {
        self.owner
    }

    pub fn root(&self) -> PathBuf {
        self.root.clone()
    }

    /// Returns whether the ignored files of earlier attempts are still there.
    ///
    /// The project's folder `prefix` exists afterwards, even if git knows no file in it.
    pub async fn restore(&mut self, files: &Files, prefix: &str, blobs: &Blobs) -> Result<bool> {
        let was_warm = self.restore_files(files, blobs).await?;
        make_folder(&self.root(), prefix.as_ref(), self.owner)?;
        Ok(was_warm)
    }

    /// A copy of `files` in `dir`, which leaves this workspace alone. It can be compared with `start`.
    pub async fn throwaway(
        &self,
        dir: &Path,
        files: &Files,
        earlier: &[&Files],
        blobs: &Blobs,
    ) -> Result<Throwaway> {
        let mut copy = Self::new(dir.to_owned(), self.cache.clone(), self.owner);
        copy.restore_files(files, blobs).await?;
        let Warm { scanner, .. } = copy.warm.take().ok_or(Error::NoSnapshot)?;
        for files in earlier {
            copy.fetch_packs(&scanner.store, files, blobs).await?;
        }
        Ok(Throwaway { scanner, tree: files.tree.clone(), owner: self.owner })
    }

    /// Fails unless files have been restored.
    fn warm(&self) -> Result<&Warm> {
        self.warm.as_ref().ok_or(Error::NoSnapshot)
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
        let (state, packs) = (State::load(files, blobs).await?, &snapshot_of(files)?.packs);
        if let Some((spare, base)) = self.spare.as_ref().zip(packs.first()) {
            spare.hand_out(base, &self.dir).await?;
        }
        let scanner = lay_out(&self.dir, Format::of(&files.tree))?;
        state.configure(&scanner.store)?;
        let mut warm =
            Warm { scanner, files: files.clone(), state, fingerprint: None, holds: None };

        self.fetch_packs(&warm.scanner.store, files, blobs).await?;
        warm.scanner.reset_to(&files.tree).await?;
        warm.scanner.give_to(self.owner).await?;
        self.renew_dot_git(&mut warm).await?;
        if let Err(error) = self.leave_spare(&warm, packs) {
            tracing::debug!("no spare workspace: {error}");
        }
        self.warm = Some(warm);
        Ok(false)
    }

    /// Only a run's first snapshot is sure to have its HEAD among the history.
    fn leave_spare(&self, warm: &Warm, packs: &[BlobId]) -> Result<()> {
        let Settings { history, layers, .. } = &warm.state.repository.settings;
        let is_history = |head: &&GitId| layers.last().unwrap_or(history).contains(*head);
        match (&self.spare, warm.state.head.as_ref().filter(is_history), packs.get(..=layers.len()))
        {
            (Some(spare), Some(head), Some(history)) if warm.scanner.is_large() => {
                spare.restock(&warm.scanner.store, history, head.clone(), self.owner)
            }
            _ => Ok(()),
        }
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
            warm.scanner.reset_exactly(&files.tree).await?;
            warm.scanner.give_to(self.owner).await?;
        }
        if !self.dot_git_is_untouched(warm).await {
            self.renew_dot_git(warm).await?;
        }
        Ok(())
    }

    pub(crate) async fn fetch_packs(
        &self,
        store: &Store,
        files: &Files,
        blobs: &Blobs,
    ) -> Result<()> {
        for id in &snapshot_of(files)?.packs {
            self.cache.add_to(store, id, blobs).await?;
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

    /// Merges `parts` into the working tree, in place of an attempt. After a conflict nothing has changed.
    pub async fn merge(&mut self, parts: &[Part], blobs: &Blobs) -> Result<Option<Conflict>> {
        let mut warm = self.warm.take().ok_or(Error::NoSnapshot)?;
        for files in parts.iter().flat_map(|part| [&part.start, &part.end]) {
            self.fetch_packs(&warm.scanner.store, files, blobs).await?;
        }
        let merged = warm.scanner.store.merge_parts(&warm.files.tree, parts).await?;
        if let Ok(tree) = &merged {
            warm.scanner.reset_to(tree).await?;
            warm.scanner.give_to(self.owner).await?;
        }
        self.warm = Some(warm);
        Ok(merged.err())
    }

    /// Call this after [`Self::restore`].
    pub async fn diff(&self, from: &Files, blobs: &Blobs) -> Result<Vec<u8>> {
        let warm = self.warm()?;
        self.fetch_packs(&warm.scanner.store, from, blobs).await?;
        warm.scanner.store.diff(&from.tree, &warm.files.tree, DiffStyle::Text).await
    }

    /// Call this after [`Self::capture`].
    pub async fn absent_from(&self, tree: &GitId, paths: Vec<String>) -> Result<Vec<String>> {
        self.warm()?.scanner.store.absent_from(tree, paths).await
    }

    /// Call this after [`Self::capture`].
    pub async fn ignored_since(&self, since: SystemTime) -> Result<Vec<String>> {
        self.warm()?.scanner.ignored_since(since).await
    }

    pub async fn unknown_commits(&self, claimed: &[String]) -> Result<Vec<String>> {
        self.warm()?.scanner.store.unknown_commits(claimed).await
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

        let has_used_git = !rules.read_only && !self.dot_git_is_untouched(warm).await;
        let read_dot_git = || self.read_dot_git(&store, &warm.state, &before);
        let reading = OptionFuture::from(has_used_git.then(read_dot_git));
        let (mut scanned, mut read) = tokio::join!(warm.scanner.scan(&forced), reading);
        if matches!(read, Some(Err(_))) && restore_rights(&self.root()).await.is_ok() {
            read = Some(read_dot_git().await);
        }
        if scanned.is_err() {
            restore_rights(&self.root()).await?;
            scanned = warm.scanner.scan(&forced).await;
        }

        let (mut tree, mut state) = (scanned?, warm.state.clone());
        match read {
            Some(Ok((read, tracked))) => {
                state = read;
                forced.files = tracked;
            }
            Some(Err(error)) => notes.push(format!(
                "its files were kept, but not its commits or staging, because .git is unusable: {error}"
            )),
            None => {}
        }
        if !forced.files.is_empty() {
            copy_up(rules.under, &forced.files, &self.root(), self.owner)?;
            tree = warm.scanner.scan(&forced).await?;
        }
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
    async fn read_dot_git(
        &self,
        ours: &Store,
        given: &State,
        tree: &GitId,
    ) -> Result<(State, Vec<PathBuf>)> {
        let root = self.root();
        let (quarantine, state) = Quarantine::read(&root, ours, given).await?;
        if state != *given {
            let range = Range::new(&state.roots(tree), &given.roots(tree), given.heads());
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
        let had = warm.state.roots(&warm.files.tree);
        let mut range = Range::new(&state.roots(&tree), &had, warm.state.heads());
        if !secrets.is_empty() {
            let check = LeakCheck::new(secrets)?;
            check.objects(store, &range.list(store).await?, &warm.files.tree).await?;
            let describe = |state: &State| to_json(&(&state.branch, &state.repository));
            let place = "a ref's name or a merge message";
            check.text(&describe(&state), &describe(&warm.state), place)?;
        }

        let mut packs = before.packs.clone();
        if packs.len() >= MAX_PACKS {
            let history = &state.repository.settings.history;
            packs.truncate(usize::from(!history.is_empty()));
            let heads = state.heads().into_iter().filter(|head| history.contains(*head));
            range = Range::new(&state.roots(&tree), history, heads);
        }
        if let Some(pack) = range.pack(store).await? {
            let (id, ()) = tokio::try_join!(pack.upload(blobs), pack.index(store))?;
            self.cache.keep(&pack, &id)?;
            packs.retain(|earlier| *earlier != id);
            packs.push(id);
        }

        let repository = if state.repository == warm.state.repository {
            before.repository.clone()
        } else {
            blobs.put_json(&state.repository).await?
        };
        let git = if state == warm.state {
            warm.files.git.clone()
        } else {
            let began_at = warm.files.git.as_ref().and_then(|git| git.began_at.as_ref());
            Some(Box::new(state.since(began_at, &state.older_tips(), store).await?))
        };
        let State { index, head, branch, .. } = state;
        Ok(Files { tree, snapshot: Some(Snapshot { index, head, branch, packs, repository }), git })
    }

    /// Dates each of the restored files after `since`. A build tool would take what it made at that
    /// time to be up to date with any older file, whatever that holds.
    pub async fn renew_times(&mut self, since: SystemTime) -> Result<()> {
        let mut warm = self.warm.take().ok_or(Error::NoSnapshot)?;
        if warm.scanner.renew_times(since).await? {
            self.renew_dot_git(&mut warm).await?;
        }
        self.warm = Some(warm);
        Ok(())
    }
}

/// Makes the folders of a workspace at `dir`, where they are missing.
pub(crate) fn lay_out(dir: &Path, format: Format) -> Result<Scanner> {
    fs_err::create_dir_all(dir.join(WORK))?;
    let store = Store::open(&dir.join("git"), format, None)?;
    Ok(Scanner::new(store, &dir.join(WORK), Purpose::Collect))
}
