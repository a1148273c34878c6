//! Bringing a run's work home: as a diff, into the checkout, or as a branch.

use std::path::{Path, PathBuf};

use hexfleet_kernel::files::{Change, FileVersion, Files, Snapshot};
use hexfleet_kernel::{GitId, RunId};
use hexfleet_protocol::blobs::Blobs;
use tempfile::TempDir;
use tokio::process::Command;

use crate::beginning::BEGINNING;
use crate::folders::{read_optional, write_file};
use crate::history::present;
use crate::merge::{in_the_way, merge_trees};
use crate::packs::{PackCache, Range};
use crate::scan::Scanner;
use crate::state::{Repository, State, snapshot_of};
use crate::store::{Format, Store};
use crate::{Checkout, Error, Result};

/// A run's files at its start and now, with their objects at hand.
pub struct Results {
    pub(crate) store: Store,
    start: Files,
    pub(crate) latest: Files,
    /// Trees with earlier runs' work, which a checkout may have already. The likeliest comes first.
    earlier: Vec<Earlier>,
    /// The repository's state at the start and now, if the run has snapshots.
    pub(crate) states: Option<(State, State)>,
    pub(crate) scratch: TempDir,
}

#[derive(Clone)]
struct Earlier {
    tree: GitId,
    /// The checkout has had it. Otherwise a file that differs from it is the user's own work, and no edit of this.
    was_there: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DiffStyle {
    /// For people: binary files are only named.
    Text,
    /// For `git apply`.
    Binary,
    Stat,
}

/// How much one file has changed.
pub struct FileStat {
    pub path: String,
    /// Those added and those removed. Absent for a binary file.
    pub lines: Option<(u64, u64)>,
    pub is_new: bool,
}

impl Results {
    /// The results of a run whose [`crate::Tracker`] was given `dir`.
    pub async fn tracked_in(
        dir: &Path,
        start: Files,
        latest: Files,
        checkout: Option<&Checkout>,
    ) -> Result<Self> {
        let store = Store::open(dir, Format::of(&start.tree), None)?;
        // An earlier release borrowed the objects by a path, which a rename has since broken.
        if let Some(checkout) = checkout
            && !dir.join(BEGINNING).exists()
        {
            store.keep_objects_of(checkout, None).await?;
        }
        let scratch = tempfile::tempdir()?;
        Ok(Self { store, start, latest, earlier: Vec::new(), states: None, scratch })
    }

    /// The results of a run that has snapshots. If `checkout` has their history, that is not downloaded.
    pub async fn download(
        start: Files,
        latest: Files,
        checkout: Option<&Checkout>,
        blobs: &Blobs,
    ) -> Result<Self> {
        let scratch = tempfile::tempdir()?;
        let (dir, format) = (scratch.path().join("git"), Format::of(&start.tree));
        let store = match checkout.filter(|checkout| checkout.format == format) {
            Some(checkout) => checkout.store(&dir)?,
            None => Store::open(&dir, format, None)?,
        };
        let states = (State::load(&start, blobs).await?, State::load(&latest, blobs).await?);
        states.0.configure(&store)?;
        let cache = PackCache::open(&scratch.path().join("packs"))?;
        // The two need not share their first pack: a delivery's commit has a history of its own.
        for (files, state) in [(&start, &states.0), (&latest, &states.1)] {
            let history = &state.repository.settings.history;
            let has_history = checkout.is_some()
                && !history.is_empty()
                && present(&store, history.iter()).await? == *history;
            for id in snapshot_of(files)?.packs.iter().skip(usize::from(has_history)) {
                cache.add_to(&store, id, blobs).await?;
            }
        }
        Ok(Self { store, start, latest, earlier: Vec::new(), states: Some(states), scratch })
    }

    /// For a follow-up, which began from `first`: the files as the earlier run had left them.
    /// `was_there` says whether the user's checkout is known to have had those.
    pub fn taking_over(mut self, first: &Files, was_there: bool) -> Self {
        self.earlier.push(Earlier { tree: first.tree.clone(), was_there });
        self
    }

    /// For a retry, whose work takes the place of the `last` files of earlier runs, oldest first. The
    /// user's checkout has had each of those.
    pub async fn superseding(mut self, last: &[Files], blobs: &Blobs) -> Result<Self> {
        let cache = PackCache::open(&self.scratch.path().join("packs"))?;
        let known =
            self.start.snapshot.iter().flat_map(|snapshot| &snapshot.packs).collect::<Vec<_>>();
        for files in last.iter().filter(|files| files.tree != self.start.tree) {
            let Some(snapshot) = &files.snapshot else { continue };
            for id in snapshot.packs.iter().filter(|id| !known.contains(id)) {
                cache.add_to(&self.store, id, blobs).await?;
            }
            self.earlier.insert(0, Earlier { tree: files.tree.clone(), was_there: true });
        }
        Ok(self)
    }

    /// The patch that gives `commit` the run's work, by a three-way merge.
    pub async fn patch_for(&self, checkout: &Checkout, commit: &GitId) -> Result<Vec<u8>> {
        if self.states.is_none() {
            self.store.keep_objects_of(checkout, None).await?;
        }
        let merged = self.store.merge(&self.start.tree, commit, &self.latest.tree).await?;
        self.store.diff(commit, &merged, DiffStyle::Binary).await
    }

    /// Gives a tracked run's first and latest files snapshots. A run that is to go on needs its
    /// checkout's history, so that one's snapshot stands for the latest.
    pub async fn portable(&self, checkout: Option<Files>, blobs: &Blobs) -> Result<[Files; 2]> {
        let mut snapshot = match &checkout {
            Some(files) => snapshot_of(files)?.clone(),
            None => Snapshot {
                index: self.latest.tree.clone(),
                head: None,
                branch: Some("refs/heads/main".to_owned()),
                packs: Vec::new(),
                repository: blobs.put_json(&Repository::default()).await?,
            },
        };
        let trees = [self.start.tree.clone(), self.latest.tree.clone()];
        let range = Range::new(&trees.into(), &[].into(), &snapshot.head);
        snapshot.packs.extend(range.upload(&self.store, blobs).await?);
        let [start, latest] = [&self.start, &self.latest]
            .map(|files| Files { snapshot: Some(snapshot.clone()), ..files.clone() });
        Ok([start, checkout.unwrap_or(latest)])
    }

    pub async fn changes(&self) -> Result<Vec<Change>> {
        self.store.changes(&self.start.tree, &self.latest.tree).await
    }

    pub async fn stat(&self) -> Result<Vec<FileStat>> {
        let diff = [
            "diff-tree",
            "-r",
            "-z",
            "--no-renames",
            "--numstat",
            self.start.tree.as_str(),
            self.latest.tree.as_str(),
        ];
        let (counts, changes) = tokio::try_join!(self.store.git.call(&diff).run(), self.changes())?;
        let stat = |(counts, change): (String, Change)| {
            let mut numbers = counts.split('\t').map(|number| number.parse().ok());
            FileStat {
                lines: numbers.next().flatten().zip(numbers.next().flatten()),
                is_new: change.old.is_none(),
                path: change.path,
            }
        };
        Ok(crate::git::text_fields(&counts).into_iter().zip(changes).map(stat).collect())
    }

    /// The old and the new bytes of each of `changes`. A submodule has none, nor has a file above `limit`.
    pub async fn contents(
        &self,
        changes: &[Change],
        limit: usize,
    ) -> Result<Vec<[Option<Vec<u8>>; 2]>> {
        let versions = changes.iter().flat_map(|change| [&change.old, &change.new]).flatten();
        let blobs =
            self.store.small_blobs(versions.map(|version| &version.id).collect(), limit).await?;
        let side = |version: &Option<FileVersion>| {
            version.as_ref().map_or(Some(Vec::new()), |version| blobs.get(&version.id).cloned())
        };
        Ok(changes.iter().map(|change| [side(&change.old), side(&change.new)]).collect())
    }

    pub async fn diff(&self, style: DiffStyle) -> Result<Vec<u8>> {
        self.diff_from(&self.start.tree, style).await
    }

    /// `base` may be any commit or tree that the run or its checkout has.
    pub async fn diff_from(&self, base: &GitId, style: DiffStyle) -> Result<Vec<u8>> {
        self.store.diff(base, &self.latest.tree, style).await
    }

    /// Merges the run's edits with those made in `checkout` since, and returns what that changed.
    /// The user's index and branches stay as they are. `finisher` is a program that calls
    /// [`crate::put_in_place`], and so outlives a kill of this one.
    pub async fn apply(
        &self,
        checkout: &Checkout,
        run: RunId,
        finisher: Option<Command>,
    ) -> Result<Vec<Change>> {
        self.check_same_repository(checkout).await?;
        self.store.configure(&checkout.settings().await?)?;
        let index = self.scratch.path().join("ours");
        let mut scanner = Scanner::with_index(self.store.clone(), &checkout.root, &index);
        // Whatever the run began with counts as tracked, even if it is ignored.
        scanner.git.read_tree(&self.start.tree).await?;
        let ours = scanner.scan(&in_the_way(&self.changes().await?, &checkout.root)).await?;

        let applied = read_optional(&checkout.applied_memo(run))?;
        let applied =
            applied.and_then(|tree| Some(Earlier { tree: tree.parse().ok()?, was_there: true }));
        let earlier: Vec<_> = applied.into_iter().chain(self.earlier.clone()).collect();
        let base = self.base_among(&earlier, &ours).await?;
        let [base, theirs] = self.store.with_line_ends_of(&ours, &base, &self.latest.tree).await?;
        let merged = self.store.merge(&base, &ours, &theirs).await?;

        let changes = scanner.move_between(checkout, &ours, &merged, finisher).await?;
        // The files are in place, so a disk that is full by now must not make this a failure.
        if let Err(error) = checkout.note_applied(run, &self.latest) {
            tracing::warn!("{error}");
        }
        Ok(changes)
    }

    /// The one of `earlier` that the checkout's files `ours` come from, or else the run's first. A paused
    /// run can be applied, resumed and applied again. Then only what it has done since is new, unless
    /// the user has taken the first part out again.
    async fn base_among(&self, earlier: &[Earlier], ours: &GitId) -> Result<GitId> {
        let mut found = Vec::new();
        for Earlier { tree, was_there } in earlier {
            if let Ok(Some(distance @ (conflicts, _))) = self.distance_from(tree, ours).await
                && (*was_there || conflicts == 0)
            {
                found.push((distance, tree));
            }
        }
        if let Some((_, nearest)) = found.into_iter().min_by_key(|(distance, _)| *distance) {
            return Ok(nearest.clone());
        }
        // The user has taken a part out again. What is left of it is still no edit of theirs.
        let edits = self.store.changes(&self.start.tree, ours).await?;
        let mut left = Vec::new();
        for Earlier { tree, .. } in earlier.iter().filter(|earlier| earlier.was_there) {
            let changes = self.store.changes(&self.start.tree, tree).await.unwrap_or_default();
            left.extend(changes.into_iter().filter(|change| edits.contains(change)));
        }
        self.store.amend(&self.start.tree, &left).await
    }

    /// How many files of `ours` conflict with the work in `tree`, and how many differ from it. Absent
    /// if `ours` lacks that work.
    async fn distance_from(&self, tree: &GitId, ours: &GitId) -> Result<Option<(usize, usize)>> {
        let with_it = merge_trees(&self.store.git, &self.start.tree, ours, tree).await?;
        let missing = self.store.changes(ours, &with_it.tree).await?;
        // A conflict may be an edit on top of that part, or one in its place. If there is nothing
        // else to bring, it is safer to report it than to say that all the work is here.
        let is_edited = |change: &Change| with_it.conflicts.contains(&change.path);
        if missing.iter().all(is_edited)
            && (with_it.conflicts.is_empty() || *tree != self.latest.tree)
        {
            Ok(Some((with_it.conflicts.len(), self.store.changes(tree, ours).await?.len())))
        } else {
            Ok(None)
        }
    }

    pub(crate) async fn check_same_repository(&self, checkout: &Checkout) -> Result<()> {
        let Some(commit) = self.start.snapshot.as_ref().and_then(|snapshot| snapshot.head.as_ref())
        else {
            return Ok(());
        };
        self.store.check_shares_history(commit, checkout).await
    }
}

impl Store {
    pub(crate) async fn check_shares_history(
        &self,
        commit: &GitId,
        checkout: &Checkout,
    ) -> Result<()> {
        // The commit itself may be one that the checkout never had, or has dropped since.
        let list = self.git.call(&["rev-list", "--max-count=1000", commit.as_str()]);
        let history = list.optional().await?.unwrap_or_default();
        let git = checkout.git.clone().env("GIT_NO_LAZY_FETCH", "1");
        let kinds = git.describe("%(objecttype)", [commit.as_str(), &history]).await?;
        if kinds.lines().any(|kind| kind == "commit") {
            return Ok(());
        }
        Err(Error::OtherRepository { root: checkout.root.clone(), commit: commit.clone() })
    }
}

impl Checkout {
    /// Notes that this checkout has the work of `run` up to `files`, so that `apply` brings only the rest.
    pub fn note_applied(&self, run: RunId, files: &Files) -> Result<()> {
        Ok(write_file(&self.applied_memo(run), files.tree.as_str())?)
    }

    pub fn has_applied(&self, run: RunId) -> bool {
        self.applied_memo(run).exists()
    }

    fn applied_memo(&self, run: RunId) -> PathBuf {
        self.git_dir.join("hexfleet/applied").join(run.to_string())
    }
}
