//! The arguments of the verbs for stories, delivery and capsules.

use std::num::NonZeroU32;
use std::path::PathBuf;

use clap::Subcommand;
use hexfleet_kernel::AttemptId;
use hexfleet_protocol::api::launches;

use super::team::above_zero;
use super::{LocalArgs, RunName, StartArgs, Watching};

#[derive(clap::ValueEnum, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Deliver {
    /// Push the branch hex/RUN to origin
    Branch,
    /// Also open a pull request
    Pr,
    /// Merge the target in, check again, and push to it. A protected one gets a pull request, which merges once its rules allow
    Merge,
    /// Push nothing
    None,
}

impl From<Deliver> for launches::Deliver {
    fn from(deliver: Deliver) -> Self {
        match deliver {
            Deliver::Branch => Self::Branch,
            Deliver::Pr => Self::Pr,
            Deliver::Merge => Self::Merge,
            Deliver::None => Self::None,
        }
    }
}

#[derive(clap::Args)]
pub(crate) struct DriveArgs {
    /// As `backlog` names it, or by the `id` in its front matter [default: the next that is planned and ready]
    pub(crate) story: Option<String>,
    /// Every planned story that is ready, and those that build on them
    #[arg(long, conflicts_with = "story")]
    pub(crate) all: bool,
    /// Drive a story anew that is done, and whose run has been pruned
    #[arg(long, requires = "story")]
    pub(crate) again: bool,
    /// Do not first run the checks on the untouched base
    #[arg(long)]
    pub(crate) no_baseline: bool,
    /// The commit to start from [default: the target's latest on origin, or HEAD if nothing is delivered]
    #[arg(long, value_name = "REF", conflicts_with = "repo")]
    pub(crate) base: Option<String>,
    /// How many stories may be under way at a time [default: all on a fleet, and 1 here]
    #[arg(long, value_name = "N", value_parser = above_zero::<NonZeroU32>)]
    pub(crate) max: Option<NonZeroU32>,
    #[command(flatten)]
    pub(crate) start: StartArgs,
    #[command(flatten)]
    pub(crate) watching: Watching,
    #[command(flatten)]
    pub(crate) local: LocalArgs,
}

#[derive(clap::Args)]
pub(crate) struct ReviseArgs {
    #[command(flatten)]
    pub(crate) run: RunName,
    /// What to change. Review comments and failed CI checks at the forge are added to it
    #[arg(allow_hyphen_values = true)]
    pub(crate) note: Option<String>,
    /// Start at this node [default: the one that wrote the work, in its conversation]
    #[arg(long, value_name = "NODE")]
    pub(crate) from: Option<String>,
    #[command(flatten)]
    pub(crate) budget: super::BudgetArgs,
    /// Have agents' questions wait for an answer, even without a terminal
    #[arg(long)]
    pub(crate) questions: bool,
    #[command(flatten)]
    pub(crate) watching: Watching,
    #[command(flatten)]
    pub(crate) local: LocalArgs,
}

#[derive(clap::Args)]
#[command(subcommand_negates_reqs = true)]
pub(crate) struct CapsuleArgs {
    #[command(subcommand)]
    pub(crate) verb: Option<CapsuleVerb>,
    /// A run's id, any part of it that no other has, or `last`
    #[arg(required = true)]
    pub(crate) run: Option<String>,
    /// As `status` names it, or only its number
    #[arg(required = true, value_parser = parse_attempt)]
    pub(crate) attempt: Option<AttemptId>,
    /// The file to write [default: RUN.ATTEMPT.capsule.json]
    #[arg(short, long, value_name = "FILE", global = true)]
    pub(crate) output: Option<PathBuf>,
}

#[derive(Subcommand)]
pub(crate) enum CapsuleVerb {
    /// Run a capsule's attempt again on a copy, write its capsule, and say what differs
    Replay {
        /// A file that `capsule` wrote. It names commands to run, so trust it as you would a script
        file: PathBuf,
        #[command(flatten)]
        local: LocalArgs,
    },
    /// Say in what two capsules differ, and exit 1 if they do
    Diff {
        /// A file that `capsule` wrote
        first: PathBuf,
        /// The capsule to compare it with
        second: PathBuf,
    },
}

pub(super) fn parse_attempt(text: &str) -> Result<AttemptId, &'static str> {
    text.trim_start_matches("att_")
        .parse()
        .map(AttemptId)
        .map_err(|_| "give an attempt such as att_2, or 2")
}
