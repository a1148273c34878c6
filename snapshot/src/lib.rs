//! Moves a git checkout between machines, with the `git` program.
//!
//! A user's [`Checkout`] becomes a snapshot, a runner's [`Workspace`] restores and extends it, and
//! [`Results`] brings the work home. All scanning goes through a git folder and an index of our
//! own, so the user's `.git` is never written, and the config in an attempt's is never obeyed.

mod beginning;
mod checkout;
mod clone;
mod commands;
mod contribution;
mod dot_git;
mod edits;
mod fetch;
mod folders;
mod git;
mod git_state;
mod history;
mod ignored;
mod keep;
mod kept;
mod leaks;
mod lessons;
mod limits;
mod line_ends;
mod losses;
mod merge;
mod obeyed;
mod opened;
mod origin;
mod packs;
mod private;
mod quarantine;
mod reach;
mod results;
mod scan;
mod settings;
mod shipping;
mod spare;
mod staging;
mod state;
mod store;
mod take;
#[cfg(test)]
mod tests;
mod throwaway;
mod tracker;
mod tree;
mod workspace;
mod worktree;

use std::io;
use std::path::PathBuf;

use hexfleet_kernel::{GitId, text};
use hexfleet_protocol::blobs::BlobError;

pub use checkout::Checkout;
pub use clone::CloneRules;
pub use edits::{Edits, FolderEdits};
pub use folders::{
    Owner, discard_tree, disk_use, disk_use_without, in_background, make_folder, real_folder,
    remove_tree, restore_rights, write_inside,
};
pub use git::LOCATING_VARIABLES;
pub use leaks::Secret;
pub use lessons::lessons_in;
pub use losses::Losses;
pub use obeyed::obeyed_in;
pub use opened::{Opened, Shared};
pub use origin::{FrozenLogin, PushUrl, Target, private_folder, without_login};
pub use packs::PackCache;
pub use results::{DiffStyle, FileStat, Results};
pub use settings::{BACKLOG_MARK, BRANCH_LIST, LESSONS, project_path, settings_path};
pub use shipping::{Commit, DeliveryRepo, Logins, Pushed, try_push};
pub use spare::Spare;
pub use staging::put_in_place;
pub use take::Taken;
pub use throwaway::{Leavings, Throwaway};
pub use tracker::{Tracker, Tracking};
pub use tree::{Tree, TreeFile};
pub use workspace::{Captured, Rules, Workspace};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot run git ({0}); install git 2.38 or later")]
    NoGit(io::Error),
    #[error("git {verb} failed: {said}")]
    Git { verb: String, said: String },
    #[error(
        "the value of the secret {secret} was written to {place}, which would have left the runner"
    )]
    Leak { secret: String, place: String },
    #[error(
        "nothing was changed, because your edits conflict with the run's in {}. \
         Undo yours and apply again, or commit yours and merge the branch that `hexfleet fetch` makes",
        text::some_of(.0)
    )]
    Conflicts(Vec<String>),
    #[error("the run has changed {} since you took its files, and your edits conflict with that; `open` or `fetch` it again, and carry them over", text::some_of(.0))]
    StaleEdits(Vec<String>),
    #[error("{} lacks the commit {commit} that the run began from; go to the run's repository, or `git fetch` it", root.display())]
    OtherRepository { root: PathBuf, commit: GitId },
    #[error(
        "the branch {0} exists, and is yours or has commits of yours; choose another with --branch"
    )]
    BranchTaken(String),
    #[error("the branch {branch} is checked out in {worktree}; choose another with --branch")]
    BranchInUse { branch: String, worktree: String },
    #[error("{what} {}, and the limit is {}. The largest: {largest}. {remedy}", text::size(*bytes), text::size(limits::MAX_BYTES))]
    TooLarge { what: &'static str, bytes: u64, largest: String, remedy: &'static str },
    #[error("{} cannot be copied as it is: {why}", root.display())]
    Unfit { root: PathBuf, why: String },
    #[error("{} cannot be copied as it is: it lacks the commit {commit}; `git fetch` in it", root.display())]
    LacksCommit { root: PathBuf, commit: GitId },
    #[error("{0:?} is not a commit of this repository")]
    NoSuchCommit(String),
    #[error(
        "the submodule {0} is not checked out here; run `git submodule update --init --recursive`"
    )]
    NoSubmodule(String),
    #[error(
        "cannot clone {url} ({cause}); check the URL, and for a private one `hexfleet secret set GIT_CREDENTIALS`, or its forge's token"
    )]
    Uncloneable { url: String, cause: Box<Error> },
    #[error(
        "{url} has no branch, tag or commit {reference:?}; check the ref, and that it is pushed"
    )]
    NoSuchRef { url: String, reference: String },
    #[error("{0} has no default branch; name the ref to start from, or push one if it is empty")]
    NoDefaultRef(String),
    #[error("{} is a link that leads out of the repository's files, or nowhere; commit the files themselves", .0.display())]
    LinkOutside(std::path::PathBuf),
    #[error(".hex/graphs has more than {0} files; remove those that are not used")]
    TooManyGraphs(usize),
    #[error("the submodule at {0} is not among the runner's --allow-repo")]
    ForbiddenSubmodule(String),
    #[error(
        "an access rule keeps the run's owner from running on {0}; an admin can name them with `hexfleet access set PATTERN --run NAMES`"
    )]
    Barred(String),
    #[error("{0}")]
    Undeliverable(String),
    #[error("{url} has no branch {branch:?}; check its name, and that it is pushed")]
    NoSuchBranch { url: String, branch: String },
    #[error("{0} has no default branch; give --target")]
    NoDefaultBranch(String),
    #[error(
        "the state of git was not recorded with the run's files; `apply` its work, and commit that yourself"
    )]
    NoRecord,
    #[error("no file was changed, because the new ones could not all be written: {0}")]
    NotWritten(Box<Error>),
    #[error(
        "{0}. A content filter such as git-crypt's may need its key in each worktree; without --worktree, or on a fleet, it does not"
    )]
    FilterInWorktree(Box<Error>),
    #[error("{} is larger than {}; make it shorter", path.display(), text::size(*max_bytes))]
    FileTooLarge { path: PathBuf, max_bytes: u64 },
    #[error("the run has no snapshot of its files")]
    NoSnapshot,
    #[error(transparent)]
    Blob(#[from] BlobError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

type Result<T, E = Error> = std::result::Result<T, E>;
