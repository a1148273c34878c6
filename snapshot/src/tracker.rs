//! Follows a checkout that attempts edit in place. It records trees, and makes no snapshots.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use hexfleet_kernel::GitId;
use hexfleet_kernel::family::{Conflict, Part};
use hexfleet_kernel::files::{Change, Files, GitState};
use hexfleet_protocol::to_json;

use crate::beginning::Beginning;
use crate::git_state::{BRANCHES, STASH};
use crate::merge::in_the_way;
use crate::scan::{Forced, Purpose, Scanner, exact_pattern};
use crate::state::{Settings, State};
use crate::store::Store;
use crate::{Checkout, DiffStyle, Error, Result};

pub struct Tracker {
    pub(crate) checkout: Checkout,
    pub(crate) scanner: Scanner,
    pub(crate) beginning: Beginning,
    /// The folder is a worktree or a child's repository, where nobody but the run works.
    pub(crate) is_own: bool,
    /// Someone has run git there since [`Self::losses`] last looked.
    pub(crate) has_used_git: bool,
    forced: Forced,
    last_read: Option<GitReading>,
}

/// The state of git, with the stamps that its files had when it was read.
struct GitReading {
    stamps: Vec<Option<Stamp>>,
    git: Option<Box<GitState>>,
}

/// A file's inode and change time. git replaces a file whenever it changes one.
type Stamp = (u64, i64, i64);

/// What a tracker follows, and how.
#[derive(Default)]
pub struct Tracking<'a> {
    /// The project's folder in the repository.
    pub prefix: &'a str,
    pub keep: &'a [String],
    /// These files count as ignored from now on, unless the user tracks them.
    pub logs: &'a [PathBuf],
    /// The folder is the run's own, and not the user's checkout.
    pub is_own: bool,
}

impl Checkout {
    /// `dir` holds the tracker's objects and stat cache, and is reused if it exists.
    pub async fn tracker(&self, dir: &Path, tracking: Tracking<'_>) -> Result<Tracker> {
        let Tracking { prefix, keep, logs, is_own } = tracking;
        let store = Store::open(dir, self.format, None)?;
        store.configure(&self.settings().await?)?;
        let inside = logs.iter().filter_map(|log| log.strip_prefix(&self.root).ok());
        store.exclude(&inside.map(|log| exact_pattern(log) + "\n").collect::<String>())?;
        // A driver that was killed in mid-scan leaves this.
        let _ = fs_err::remove_file(store.dir.join("index.lock"));
        let beginning = match store.beginning()? {
            Some(known) => known,
            None => Beginning::read(self, is_own).await?,
        };
        Ok(Tracker {
            checkout: self.clone(),
            beginning,
            is_own,
            has_used_git: false,
            scanner: Scanner::new(store, &self.root, Purpose::Track),
            forced: Forced::keeping(prefix, keep),
            last_read: None,
        })
    }

    /// Readies `dir` for a tracker. `earlier` is that of another run, which may save copying.
    pub async fn keep_objects_in(&self, dir: &Path, earlier: Option<&Path>) -> Result<()> {
        Store::open(dir, self.format, None)?.keep_objects_of(self, earlier).await
    }
}

impl Store {
    /// The state of the repository when a tracker recorded `files`.
    pub(crate) async fn recorded_state(&self, files: &Files) -> Result<State> {
        let record = files.git.as_ref().and_then(|git| git.record.as_ref());
        let record = record.ok_or(Error::NoRecord)?;
        let json = self.git.call(&["cat-file", "blob", record.as_str()]).run().await?;
        Ok(serde_json::from_slice(&json).map_err(std::io::Error::from)?)
    }
}

impl Tracker {
    /// The checkout's files now, and how they differ from `earlier`.
    pub async fn observe(&mut self, earlier: Option<&Files>) -> Result<(Files, Vec<Change>)> {
        // HEAD is read first. If the user pulls meanwhile, the files then have all that it has.
        let git = self.git_state().await?;
        let tree = self.scanner.scan(&self.forced).await?;
        // The index tracks them from here on.
        self.forced.files.clear();
        if self.beginning.tree.is_none() {
            self.beginning.tree = Some(tree.clone());
            self.beginning.nested = std::mem::take(&mut self.scanner.nested);
            self.scanner.store.keep_beginning(&self.beginning)?;
        }
        let changes = match earlier {
            Some(earlier) => self.scanner.store.changes(&earlier.tree, &tree).await?,
            None => Vec::new(),
        };
        Ok((Files { tree, snapshot: None, git }, changes))
    }

    /// The files among `changes` that were added as a person adds one: git tracks it, or it is the
    /// new name of one that is gone. `now` are the files with those changes.
    pub async fn added_by_hand(&self, now: &Files, changes: &[Change]) -> Result<Vec<String>> {
        let added = || changes.iter().filter(|change| change.old.is_none());
        if added().next().is_none() || now.git.is_none() {
            return Ok(Vec::new());
        }
        let index = self.scanner.store.recorded_state(now).await?.index;
        let untracked =
            self.absent_from(&index, added().map(|change| change.path.clone()).collect()).await?;
        let is_renamed = |added: &Change| {
            changes.iter().any(|other| other.new.is_none() && other.old == added.new)
        };
        let by_hand =
            added().filter(|change| !untracked.contains(&change.path) || is_renamed(change));
        Ok(by_hand.map(|change| change.path.clone()).collect())
    }

    /// Puts back `earlier`, apart from the changes `kept`. Only for a folder that is the run's own.
    pub async fn undo(&mut self, earlier: &Files, kept: &[Change]) -> Result<()> {
        let tree = self.scanner.store.amend(&earlier.tree, kept).await?;
        self.scanner.reset_exactly(&tree).await?;
        if earlier.git.is_some() && self.git_state().await? != earlier.git {
            let state = self.scanner.store.recorded_state(earlier).await?;
            self.checkout.return_to(&state).await?;
        }
        Ok(())
    }

    /// Merges `parts`, whose objects it must have, into the checkout. After a conflict nothing has changed.
    pub async fn merge(&mut self, parts: &[Part]) -> Result<Option<Conflict>> {
        for Part { start, end, .. } in parts {
            let changes = self.scanner.store.changes(&start.tree, &end.tree).await?;
            self.forced.files.extend(in_the_way(&changes, &self.scanner.root).files);
        }
        let ours = self.observe(None).await?.0.tree;
        match self.scanner.store.merge_parts(&ours, parts).await? {
            Ok(merged) => {
                let changes =
                    self.scanner.move_between(&self.checkout, &ours, &merged, None).await?;
                // A child may have added a file that git ignores.
                self.forced.files.extend(changes.into_iter().map(|change| change.path.into()));
                Ok(None)
            }
            // After a crash, the merge may be there already.
            Err(conflict) => {
                Ok((!self.scanner.store.holds(&ours, parts).await?).then_some(conflict))
            }
        }
    }

    /// As [`Workspace::renew_times`](crate::Workspace::renew_times).
    pub async fn renew_times(&self, since: SystemTime) -> Result<()> {
        self.scanner.renew_times(since).await.map(drop)
    }

    pub fn is_own(&self) -> bool {
        self.is_own
    }

    /// Readies a folder that is the run's own for an attempt.
    pub fn clear_stale_locks(&self) -> Result<()> {
        if self.is_own { self.checkout.clear_stale_locks() } else { Ok(()) }
    }

    /// The patch from `from` to `to`, for `git apply`.
    pub async fn patch(&self, from: &Files, to: &Files) -> Result<Vec<u8>> {
        self.scanner.store.diff(&from.tree, &to.tree, DiffStyle::Binary).await
    }

    pub async fn absent_from(&self, tree: &GitId, paths: Vec<String>) -> Result<Vec<String>> {
        self.scanner.store.absent_from(tree, paths).await
    }

    pub async fn diff(&self, from: &Files, to: &Files) -> Result<Vec<u8>> {
        self.scanner.store.diff(&from.tree, &to.tree, DiffStyle::Text).await
    }

    /// Call this after [`Self::observe`].
    pub async fn unknown_commits(&self, claimed: &[String]) -> Result<Vec<String>> {
        self.scanner.store.unknown_commits(claimed).await
    }

    /// Call this after [`Self::observe`].
    pub async fn ignored_since(&self, since: SystemTime) -> Result<Vec<String>> {
        self.scanner.ignored_since(since).await
    }

    /// Reading the state takes several processes, so it is read again only once git has been used.
    async fn git_state(&mut self) -> Result<Option<Box<GitState>>> {
        let stamps = self.stamps();
        if let Some(last) = &self.last_read
            && last.stamps == stamps
        {
            return Ok(last.git.clone());
        }
        self.has_used_git = true;
        self.scanner.store.keep_objects_of(&self.checkout, None).await?;
        // The files are worth recording even if an agent has wrecked the index.
        let git = self.read_git().await.inspect_err(|error| tracing::debug!("{error}"));
        let git = git.ok().map(Box::new);
        self.last_read = Some(GitReading { stamps, git: git.clone() });
        Ok(git)
    }

    fn stamps(&self) -> Vec<Option<Stamp>> {
        let Checkout { git_dir, common_dir, .. } = &self.checkout;
        let own = ["", "HEAD", "index", "logs/HEAD", "reftable"].map(|name| git_dir.join(name));
        let shared =
            [STASH, "logs/refs/stash", BRANCHES, "packed-refs"].map(|name| common_dir.join(name));
        let stamp = |path: &PathBuf| {
            path.metadata().ok().map(|found| (found.ino(), found.ctime(), found.ctime_nsec()))
        };
        own.iter().chain(&shared).map(stamp).collect()
    }

    async fn read_git(&mut self) -> Result<GitState> {
        let store = &self.scanner.store;
        let reading = self.checkout.reading(store);
        let index = reading.copy_index()?;
        self.forced.files.extend(index.tracked_but_ignored().await?);
        let query = [BRANCHES, STASH].map(str::to_owned).into();
        let mut state = reading.state(&index, &[query], Settings::default()).await?;

        let beginning = &self.beginning;
        state.repository.refs.retain(|_, tip| !beginning.tips.contains(tip));
        if !state.repository.refs.is_empty() {
            self.forget_others_refs(&mut state).await?;
        }
        let mut git = state.since(beginning.head.as_ref(), &beginning.tips, store).await?;
        state.repository.refs.clear();
        state.repository.symbolic_refs.clear();
        let write = store.git.call(&["hash-object", "-w", "--stdin"]).input(to_json(&state));
        git.record = Some(write.id().await?);
        Ok(git)
    }

    /// Worktrees share branches and the stash, so what the user and other runs have made in theirs
    /// must not be taken for this run's.
    async fn forget_others_refs(&self, state: &mut State) -> Result<()> {
        let git = &self.checkout.git;
        let is_own = |name: &str| {
            [&state.branch, &self.beginning.branch].iter().any(|own| own.as_deref() == Some(name))
        };
        let format = "--format=%(refname) %(worktreepath)";
        let listed = git.call(&["for-each-ref", format, BRANCHES]).text().await?;
        let stashed = git.call(&["for-each-ref", "--format=%(subject)", STASH]).text().await?;
        for (name, worktree) in listed.lines().filter_map(|line| line.split_once(' ')) {
            let branch = name.trim_start_matches(BRANCHES);
            if is_own(name) || (worktree.is_empty() && !branch.starts_with("hex/")) {
                continue;
            }
            state.repository.refs.remove(name);
            // Its subject is "WIP on BRANCH: ..." or "On BRANCH: ...".
            if stashed.split(':').next().and_then(|place| place.rsplit(' ').next()) == Some(branch)
            {
                state.repository.refs.remove(STASH);
            }
        }
        Ok(())
    }
}
