//! Bringing a run's work home: as a diff, into the checkout, or as a branch.

use std::fs::Permissions;
use std::path::{Path, PathBuf};

use hexfleet_kernel::{Change, Files, GitId, RunId, Snapshot, Timestamp};
use hexfleet_protocol::blobs::Blobs;
use tempfile::TempDir;

use crate::folders::read_optional;
use crate::git::{Git, failure, parse_id, text_fields};
use crate::history::present;
use crate::packs::{PackCache, Range};
use crate::scan::{Forced, Scanner};
use crate::state::{Repository, State, snapshot_of};
use crate::store::{Format, Store};
use crate::{Checkout, Error, Result};

/// A run's files at its start and now, with their objects at hand.
pub struct Results {
    pub(crate) store: Store,
    start: Files,
    pub(crate) latest: Files,
    /// At the start and now, if the run has snapshots.
    pub(crate) states: Option<(State, State)>,
    pub(crate) scratch: TempDir,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DiffStyle {
    /// For people: binary files are only named.
    Text,
    /// For `git apply`.
    Binary,
    Stat,
}

impl Results {
    /// Of a run whose [`crate::Tracker`] was given `dir`.
    pub fn tracked_in(dir: &Path, start: Files, latest: Files) -> Result<Self> {
        let store = Store::open(dir, Format::of(&start.tree), None)?;
        Ok(Self { store, start, latest, states: None, scratch: tempfile::tempdir()? })
    }

    /// Of a run with snapshots. If `checkout` has their history, that is not downloaded.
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
        let history = &states.0.repository.settings.history;
        let has_history = !history.is_empty() && present(&store, history.iter()).await? == *history;
        let cache = PackCache::open(&scratch.path().join("packs"))?;
        for files in [&start, &latest] {
            for id in snapshot_of(files)?.packs.iter().skip(usize::from(has_history)) {
                cache.add_to(&store, id, blobs).await?;
            }
        }
        Ok(Self { store, start, latest, states: Some(states), scratch })
    }

    /// Gives a tracked run's first and latest files snapshots. A run that is to go on needs its
    /// checkout's history, so that one's snapshot stands for the latest.
    pub async fn portable(&self, checkout: Option<Files>, blobs: &Blobs) -> Result<[Files; 2]> {
        let like = match &checkout {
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
        let mut snapshot = like.clone();
        if let Some(pack) =
            Range::new(&trees.clone().into(), &[].into(), &like.head).pack(&self.store).await?
        {
            snapshot.packs.push(pack.upload(blobs).await?);
        }
        let [start, latest] = trees.map(|tree| Files { tree, snapshot: Some(snapshot.clone()) });
        Ok([start, checkout.unwrap_or(latest)])
    }

    pub async fn changes(&self) -> Result<Vec<Change>> {
        self.store.changes(&self.start.tree, &self.latest.tree).await
    }

    pub async fn diff(&self, style: DiffStyle) -> Result<Vec<u8>> {
        let style = match style {
            DiffStyle::Text => "--patch",
            DiffStyle::Binary => "--binary",
            DiffStyle::Stat => "--stat",
        };
        let git = self.store.git.clone().config("core.quotePath", "false");
        let diff = git.call(&["diff-tree", "-r", "--find-renames", style]);
        diff.args([self.start.tree.as_str(), self.latest.tree.as_str()]).run().await
    }

    /// Merges the run's edits with those made in `checkout` since, and returns what that changed.
    /// The user's index and branches stay as they are.
    pub async fn apply(&self, checkout: &Checkout, run: RunId) -> Result<Vec<Change>> {
        self.check_same_repository(checkout).await?;
        self.store.configure(&checkout.settings().await?)?;
        let mut scanner = Scanner::with_index(
            self.store.clone(),
            &checkout.root,
            &self.scratch.path().join("ours"),
        );
        // Whatever the run began with counts as tracked, even if it is ignored.
        scanner.git.call(&["read-tree", self.start.tree.as_str()]).run().await?;
        let ours = scanner.scan(&in_the_way(&self.changes().await?, &checkout.root)).await?;

        let base = match read_optional(&checkout.applied_memo(run))? {
            Some(earlier) => self.base_after(parse_id(&earlier)?, &ours).await,
            None => self.start.tree.clone(),
        };
        let merged = self.merge(&base, &ours, &self.latest.tree).await?;

        let changes = self.store.changes(&ours, &merged).await?;
        let rights = rights_to_keep(&changes, &checkout.root);
        // This checks every file before it writes any.
        scanner.git.call(&["read-tree", "-u", "-m", ours.as_str(), merged.as_str()]).run().await?;
        rights.into_iter().try_for_each(|(path, rights)| fs_err::set_permissions(path, rights))?;

        checkout.note_applied(run, &self.latest)?;
        Ok(changes)
    }

    /// A paused run can be applied, resumed and applied again. Then only what it has done since
    /// `applied` is new, unless the user has taken the first part out again.
    async fn base_after(&self, applied: GitId, ours: &GitId) -> GitId {
        match self.merge(&self.start.tree, ours, &applied).await {
            Ok(with_it) if with_it == *ours => applied,
            Err(Error::Conflicts(_)) => applied,
            _ => self.start.tree.clone(),
        }
    }

    async fn merge(&self, base: &GitId, ours: &GitId, theirs: &GitId) -> Result<GitId> {
        if ours == base {
            return Ok(theirs.clone());
        }
        let git = committing(&self.store.git, "hexfleet", "hexfleet@localhost", Timestamp(0));
        let base = commit(&git, base, None, "base").await?;
        let yours = commit(&git, ours, Some(&base), "yours").await?;
        let theirs = commit(&git, theirs, Some(&base), "the run's").await?;

        let merge = git.call(&["merge-tree", "--write-tree", "-z", "--name-only", "--no-messages"]);
        let output = merge.args([yours.as_str(), theirs.as_str()]).output().await?;
        match (output.status.code(), text_fields(&output.stdout).split_first()) {
            (Some(0), Some((tree, _))) => parse_id(tree),
            (Some(1), Some((_, conflicts))) => {
                // Where a file meets a folder, git names the file after the side that it came from.
                let suffixes = [yours, theirs].map(|side| format!("~{side}"));
                let plain = |path: &String| {
                    suffixes
                        .iter()
                        .find_map(|suffix| path.strip_suffix(suffix))
                        .unwrap_or(path)
                        .to_owned()
                };
                Err(Error::Conflicts(conflicts.iter().map(plain).collect()))
            }
            _ => Err(failure("merge-tree", &output)),
        }
    }

    pub(crate) async fn check_same_repository(&self, checkout: &Checkout) -> Result<()> {
        match self.start.snapshot.as_ref().and_then(|snapshot| snapshot.head.as_ref()) {
            Some(commit) if checkout.commit(commit.as_str()).await.is_err() => {
                Err(Error::OtherRepository { root: checkout.root.clone(), commit: commit.clone() })
            }
            _ => Ok(()),
        }
    }
}

impl Checkout {
    /// Notes that this has the work of `run` up to `files`, so that `apply` brings only the rest.
    pub fn note_applied(&self, run: RunId, files: &Files) -> Result<()> {
        let memo = self.applied_memo(run);
        fs_err::create_dir_all(memo.parent().unwrap_or(&memo))?;
        Ok(fs_err::write(memo, files.tree.as_str())?)
    }

    fn applied_memo(&self, run: RunId) -> PathBuf {
        self.git_dir.join("hexfleet/applied").join(run.to_string())
    }
}

/// The user's files that stand where the run adds one. If they were left ignored, git would
/// overwrite them without a word.
fn in_the_way(changes: &[Change], root: &Path) -> Forced {
    let mut forced = Forced::default();
    for added in changes.iter().filter(|change| change.old.is_none()) {
        let path = Path::new(&added.path);
        forced.files.extend(path.ancestors().map(Path::to_owned));
        if root.join(path).symlink_metadata().is_ok_and(|found| found.is_dir()) {
            forced.kept.push(path.to_owned());
        }
    }
    forced
}

/// git replaces a file that it changes, and would make a private one readable by all.
fn rights_to_keep(changes: &[Change], root: &Path) -> Vec<(PathBuf, Permissions)> {
    let same_mode = |change: &&Change| {
        change.old.as_ref().zip(change.new.as_ref()).is_some_and(|(old, new)| old.mode == new.mode)
    };
    let rights = changes.iter().filter(same_mode).filter_map(|change| {
        let path = root.join(&change.path);
        let found = path.symlink_metadata().ok().filter(|found| found.is_file())?;
        Some((path, found.permissions()))
    });
    rights.collect()
}

/// A fixed time makes a second fetch give the same commit.
pub(crate) fn committing(git: &Git, name: &str, email: &str, at: Timestamp) -> Git {
    let date = format!("@{} +0000", at.0 / 1000);
    (git.clone().env("GIT_AUTHOR_NAME", name).env("GIT_COMMITTER_NAME", name))
        .env("GIT_AUTHOR_EMAIL", email)
        .env("GIT_COMMITTER_EMAIL", email)
        .env("GIT_AUTHOR_DATE", &date)
        .env("GIT_COMMITTER_DATE", &date)
}

pub(crate) async fn commit(
    git: &Git,
    tree: &GitId,
    parent: Option<&GitId>,
    message: &str,
) -> Result<GitId> {
    let parent = parent.into_iter().flat_map(|parent| ["-p", parent.as_str()]);
    git.call(&["commit-tree", "-m", message, tree.as_str()]).args(parent).id().await
}
