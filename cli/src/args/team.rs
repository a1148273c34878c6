//! The arguments of the verbs for a shared fleet.

use std::num::{NonZeroU16, NonZeroU32};
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use clap::Subcommand;
use hexfleet_kernel::spend::CapSetting;
use hexfleet_kernel::{Credential, Day, Person, RunnerName, Timestamp};

use super::{LimitArgs, StartArgs, parse_bound};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("list").multiple(false))]
pub(crate) struct BatchArgs {
    #[command(subcommand)]
    pub(crate) verb: Option<BatchVerb>,
    /// For tasks that name none. With --retry-failed and no --tasks, it is a batch instead
    pub(crate) graph: Option<String>,
    /// JSON lines, CSV, a Markdown checklist, or one prompt per line. `-` is stdin. A task has `prompt`, and may have `name`, `repo`, `ref`, `graph` and `priority`
    #[arg(long, value_name = "FILE", group = "list")]
    pub(crate) tasks: Option<PathBuf>,
    /// Run one task in many repositories: a URL on each line, and perhaps a ref after it. One that cannot be cloned is left out
    #[arg(long, value_name = "FILE", group = "list", requires = "prompt", conflicts_with = "repo")]
    pub(crate) repos: Option<PathBuf>,
    /// With --tasks, build each prompt from the file's own columns, as in "{{title}}: {{description}}". With --repos, it is the task
    #[arg(short, long, value_name = "TEMPLATE", requires = "list", allow_hyphen_values = true)]
    pub(crate) prompt: Option<String>,
    /// Hold the other tasks until so many have merged, or until `batch resume`
    #[arg(long, value_name = "N", requires = "list", value_parser = above_zero::<NonZeroU32>)]
    pub(crate) canary: Option<NonZeroU32>,
    /// Leave out the rows whose `status` is done, closed or the like
    #[arg(long, requires = "tasks")]
    pub(crate) skip_done: bool,
    /// Use this in the batch's id [default: the file's name]
    #[arg(long, requires = "list")]
    pub(crate) name: Option<String>,
    /// Start a batch's failures again. With --tasks it is your latest batch of those, and the files and config are read afresh
    #[arg(long)]
    pub(crate) retry_failed: bool,
    /// With --retry-failed: have each go on from where it stopped, as `retry` does
    #[arg(long = "continue", requires = "retry_failed", conflicts_with = "fetch")]
    pub(crate) continues: bool,
    /// With --retry-failed: start each from its ref's newest commit
    #[arg(long, requires = "retry_failed")]
    pub(crate) fetch: bool,
    /// Check and list the tasks, and start nothing. No repository is cloned
    #[arg(long, requires = "list")]
    pub(crate) dry_run: bool,
    /// First run the checks on the untouched files, and start nothing if they are red
    #[arg(long, requires = "list")]
    pub(crate) baseline: bool,
    #[command(flatten)]
    pub(crate) start: StartArgs,
    #[command(flatten)]
    pub(crate) limits: BatchLimits,
}

#[derive(clap::Args, Default)]
pub(crate) struct BatchLimits {
    /// How many of its runs may be under way at a time
    #[arg(long, value_name = "N", value_parser = above_zero::<NonZeroU32>)]
    pub(crate) max: Option<NonZeroU32>,
    /// How many of its pull requests may be open at a time
    #[arg(long, value_name = "N", value_parser = above_zero::<NonZeroU32>)]
    pub(crate) max_open: Option<NonZeroU32>,
    /// The most that all its runs may spend: usd=DOLLARS or tokens=COUNT. May be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_bound::<CapSetting>)]
    pub(crate) batch_budget: Vec<String>,
    /// Print the batch's id, and leave it going
    #[arg(long)]
    pub(crate) detach: bool,
}

#[derive(Subcommand)]
pub(crate) enum BatchVerb {
    /// List batches, latest first
    List {
        /// Start after an earlier page: give its `next`
        #[arg(long, value_name = "NEXT")]
        after: Option<String>,
        /// Not only your own
        #[arg(long)]
        everyone: bool,
    },
    /// Show a batch and all its tasks
    Status {
        #[command(flatten)]
        batch: BatchName,
        /// `csv` has a row for each task, for a spreadsheet
        #[arg(long, default_value = "table")]
        format: TaskFormat,
    },
    /// Wait until a batch has ended or paused, and exit with its code
    Wait(BatchName),
    /// Start no more of its attempts. Those in flight finish
    Pause(BatchName),
    /// Carry on a paused batch, go on without its canary, or change its limits
    Resume {
        #[command(flatten)]
        batch: BatchName,
        #[command(flatten)]
        limits: BatchLimits,
    },
    /// Cancel all its runs that have not ended
    Cancel(BatchName),
}

#[derive(clap::ValueEnum, Clone, Copy, PartialEq, Eq)]
pub(crate) enum TaskFormat {
    Table,
    Csv,
}

#[derive(clap::Args)]
pub(crate) struct BatchName {
    /// A batch's id, any part of it that no other has, or `last`
    #[arg(id = "batch", value_name = "BATCH")]
    pub(crate) name: String,
}

#[derive(Subcommand)]
pub(crate) enum PoolVerb {
    /// Start no new attempt anywhere. Those in flight finish
    Pause,
    /// Let attempts start again
    Resume,
    /// Set a person's weight or daily budget, or the models that may be used
    #[command(group = clap::ArgGroup::new("what").required(true).multiple(true))]
    Set {
        /// Without one, the budget is for everyone who has none of their own
        person: Option<Person>,
        /// Someone of weight 2 gets twice the slots of someone of weight 1, which is the default
        #[arg(long, value_name = "N", requires = "person", group = "what", value_parser = above_zero::<NonZeroU16>)]
        weight: Option<NonZeroU16>,
        /// First return the person to the pool's own budget, and to weight 1
        #[arg(long, requires = "person", group = "what")]
        reset: bool,
        /// For each day, in UTC: usd=DOLLARS or tokens=COUNT. `none` lifts either. May be repeated
        #[arg(long, value_name = "KEY=VALUE", group = "what")]
        daily_budget: Vec<CapSetting>,
        /// Allow only these models, for everyone. `*` stands for any text, and alone lifts the limit. May be repeated
        #[arg(long, value_name = "PATTERN", value_delimiter = ',', group = "what", conflicts_with_all = ["person", "daily_budget"])]
        models: Vec<String>,
    },
    /// Print the pool's own journal: who changed which token, secret, share or runner
    Events,
}

#[derive(clap::Args)]
pub(crate) struct UsageArgs {
    /// The first day to count, in UTC: a date, or a duration back from now such as 7days
    #[arg(long, value_name = "WHEN", value_parser = parse_day)]
    pub(crate) since: Option<Day>,
    /// The last day to count
    #[arg(long, value_name = "WHEN", value_parser = parse_day)]
    pub(crate) until: Option<Day>,
    /// Only this person's runs
    #[arg(long, value_name = "NAME")]
    pub(crate) person: Option<Person>,
    /// Only this repository's, by the name that the report gives it
    #[arg(long, value_name = "NAME")]
    pub(crate) repository: Option<String>,
}

pub(super) fn above_zero<N: FromStr>(text: &str) -> Result<N, &'static str> {
    text.parse().map_err(|_| "give a whole number from 1 up")
}

fn parse_day(text: &str) -> Result<Day, &'static str> {
    let ago = |span: Duration| Timestamp(0) + hexfleet_protocol::now().since(Timestamp(0) + span);
    let day = text.parse().ok().or_else(|| Some(ago(humantime::parse_duration(text).ok()?).day()));
    day.ok_or("give a date such as 2026-12-25, or a duration such as 7days")
}

#[derive(Subcommand)]
pub(crate) enum RunnersVerb {
    /// Give a runner no more work, until `undrain`. Its attempts finish
    Drain {
        /// The runner, as `runners` names it
        name: RunnerName,
        /// Stop its attempts instead. Others carry on from their work
        #[arg(long)]
        now: bool,
        /// Return only once it holds no attempt
        #[arg(long)]
        wait: bool,
    },
    /// Let a drained runner take work again
    Undrain {
        /// The runner, as `runners` names it
        name: RunnerName,
    },
    /// Limit the work that a credential's runners get, in place of any earlier limit
    #[command(group = clap::ArgGroup::new("what").required(true).multiple(true).args(["label", "repo", "lift"]))]
    Limit {
        /// The NATS user, as `credential` made it
        credential: Credential,
        #[command(flatten)]
        limit: LimitArgs,
        /// Let them have any work again
        #[arg(long, conflicts_with_all = ["label", "repo"])]
        lift: bool,
    },
}
