//! The command line. Its doc comments are the text of `--help`.

mod backlog;
mod family;
mod groups;
mod help;
mod mcp;
mod notify;
mod people;
mod retry;
mod team;
mod team_config;
mod triggers;
#[cfg(test)]
mod verbs_page;
mod watching;

use std::path::PathBuf;
use std::time::Duration;

use clap::{ColorChoice, Parser, Subcommand};
use clap_complete::Shell;
use hexfleet_kernel::{NodeId, Signal};
use hexfleet_local::DRIVE_VERB;
use hexfleet_ops::backend::{self, ExecutorOptions};
use hexfleet_protocol::api::launches::StartOptions;

pub(crate) use self::backlog::{CapsuleArgs, CapsuleVerb, Deliver, DriveArgs, ReviseArgs};
pub(crate) use self::family::{RespondArgs, TrustVerb};
pub(crate) use self::help::{command, completions};
pub(crate) use self::mcp::{McpArgs, RegisterArgs};
pub(crate) use self::notify::{ChannelArgs, NotifyVerb};
pub(crate) use self::people::{
    AccessVerb, AuditArgs, LimitArgs, LoginArgs, Names, SecretVerb, TokenVerb, parse_groups,
};
pub(crate) use self::retry::{BudgetArgs, OpenArgs, RetryArgs};
pub(crate) use self::team::{
    BatchArgs, BatchLimits, BatchVerb, PoolVerb, RunnersVerb, TaskFormat, UsageArgs,
};
pub(crate) use self::team_config::TeamVerb;
pub(crate) use self::triggers::{FireArgs, TriggerVerb};
use crate::serve::{BoardArgs, CoordinatorArgs, CredentialArgs, RunnerArgs, UpArgs};
pub(crate) use watching::{LogsArgs, SteerArgs};

/// Bounded, resumable, journaled loops of coding agents, on this machine or on a fleet
#[derive(Parser)]
#[command(name = "hexfleet", version, propagate_version = true, after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(subcommand)]
    pub(crate) verb: Verb,

    /// A coordinator's URL, or several with commas. The token comes from HEXFLEET_TOKEN or `login`. With no fleet, runs are local
    #[arg(long, global = true, env = "HEXFLEET_SERVER", value_name = "URL", hide_env_values = true, help_heading = GLOBAL)]
    pub(crate) server: Option<String>,
    /// Run on this machine, whatever fleet is set or logged in to
    #[arg(long, global = true, help_heading = GLOBAL)]
    pub(crate) local: bool,

    /// A private authority's PEM certificate, for TLS to the coordinator and to NATS
    #[arg(long, global = true, env = "HEXFLEET_CA", value_name = "FILE", help_heading = GLOBAL)]
    pub(crate) ca: Option<PathBuf>,

    /// Print the result as one line of JSON
    #[arg(long, global = true, help_heading = GLOBAL)]
    pub(crate) json: bool,
    /// When to use colour
    #[arg(long, global = true, value_name = "WHEN", default_value = "auto", help_heading = GLOBAL)]
    pub(crate) color: ColorChoice,
}

const GLOBAL: &str = "Options for every verb";

const EXAMPLES: &str = "\
Examples:
  hexfleet init && hexfleet doctor
  hexfleet run critique-loop -p \"Add a --dry-run flag\"
  hexfleet status last
  hexfleet steer last \"Keep the old flag working\"
  hexfleet up --image hexfleet-agent --secret ANTHROPIC_API_KEY --secret CODEX_API_KEY

`hexfleet help VERB` shows a verb's flags and examples.

Exit codes:
  0 succeeded  1 failed  2 refused  3 timed out  4 out of budget  5 cancelled  6 paused, or waiting for an answer";

#[derive(Subcommand)]
pub(crate) enum Verb {
    /// Run a graph, and wait for its end
    Run(RunArgs),
    /// Start a run for each task in a file, on a fleet, and control them as one
    Batch(BatchArgs),
    /// Take stories from the backlog, until each is delivered or blocked
    Drive(DriveArgs),
    /// List the stories, with their states and last feedback
    Backlog,
    /// Start a new run from the step at which one stopped, or from an earlier step
    Retry(RetryArgs),
    /// Put a paused or ended run's files in a folder, to take its work over by hand
    Open(OpenArgs),
    /// Follow a run up on its branch, from a note, review comments or a failed CI check
    Revise(ReviseArgs),
    /// Carry on a paused or crashed run. With a fleet, a local one moves there
    Resume {
        #[command(flatten)]
        run: RunName,
        #[command(flatten)]
        budget: BudgetArgs,
        #[command(flatten)]
        watching: Watching,
    },
    /// See runs, and act on them, in a browser
    Board(BoardArgs),
    /// List runs, latest activity first, 200 at a time
    Runs {
        /// Start after an earlier page: give its `next`
        #[arg(long, value_name = "NEXT")]
        after: Option<String>,
        /// On a fleet: not only your own
        #[arg(long)]
        everyone: bool,
    },
    /// Show where a run is, and its attempts
    Status {
        /// A run's id, any part of it that no other has, or `last`
        #[arg(value_name = "RUN", required_unless_present = "line")]
        run: Option<String>,
        /// Print one line for a status bar: node, context, spend and trust. RUN is then `last` by default
        #[arg(long, conflicts_with = "usage")]
        line: bool,
        /// Also break tokens and cost down by model and node
        #[arg(long)]
        usage: bool,
    },
    /// Show what a run's attempts said
    Logs(LogsArgs),
    /// Print a run's journal, one decision per line of JSON
    Events(RunName),
    /// Wait for a run to end, and exit with its code
    Wait(RunName),
    /// Pause a run once its attempt in flight has ended
    Pause(RunName),
    /// Give guidance to a run's next agent, or to the one at work
    Steer(SteerArgs),
    /// Answer a run's question
    Respond(RespondArgs),
    /// Show a run's trust ledger, or award it points
    #[command(subcommand)]
    Trust(TrustVerb),
    /// Write a page from which a cold agent or a person can carry a run on
    Handoff {
        #[command(flatten)]
        run: RunName,
        /// The file to write [default: stdout]
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// End a run. The work done so far is kept, and `retry` goes on from it
    Cancel(RunName),
    /// Remove finished runs, and what only they needed. One that could go on is never removed
    Prune {
        /// Only these runs, of any age
        #[arg(value_name = "RUN", conflicts_with_all = ["older_than", "all"])]
        runs: Vec<String>,
        /// Only those that ended at least this long ago [default: 7days]
        #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
        older_than: Option<Duration>,
        /// Of any age, and also runs that cannot be read
        #[arg(long)]
        all: bool,
        /// On a fleet: not only your own. It needs an admin
        #[arg(long, conflicts_with = "runs")]
        everyone: bool,
    },

    /// Show what a run has changed
    Diff {
        #[command(flatten)]
        run: RunName,
        /// Show only which files, and how much
        #[arg(long)]
        stat: bool,
        /// Only what this attempt changed, as `status` names it
        #[arg(long, value_name = "att_N", value_parser = backlog::parse_attempt)]
        attempt: Option<hexfleet_kernel::AttemptId>,
    },
    /// Bring a run's changes into this checkout, merged with your own
    Apply(RunName),
    /// Make a local branch of a run's work
    Fetch {
        #[command(flatten)]
        run: RunName,
        /// The branch to make [default: hex/RUN]
        #[arg(long, value_name = "NAME")]
        branch: Option<String>,
    },

    /// Write all of a finished or paused run to one file
    Export {
        #[command(flatten)]
        run: RunName,
        /// The file to write [default: RUN.hexrun]
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Write all that went into one attempt to a file, to replay or compare
    Capsule(CapsuleArgs),
    /// Take in a run that `export` wrote, here or on a fleet
    Import {
        /// The file that `export` wrote
        file: PathBuf,
        #[command(flatten)]
        local: LocalArgs,
    },
    /// List the graphs that `run` can find
    #[command(visible_alias = "ls")]
    List,
    /// Print a template for the commission of a piece of work, to fill in and give to `run -f`
    Commission,
    /// Check a graph against the config, and run nothing
    Validate(GraphName),
    /// Show a graph
    Graph {
        #[command(flatten)]
        graph: GraphName,
        /// `source` is the YAML itself, unchecked
        #[arg(long, default_value = "text")]
        format: GraphFormat,
    },
    /// Print the JSON Schema of graphs, config or triggers, for editors
    Schema {
        /// The kind of file to describe
        of: SchemaOf,
    },

    /// Make this folder a project, and bind the roles to the agent CLIs that are installed
    Init {
        /// Have CLAUDE.md import AGENTS.md, without asking
        #[arg(long)]
        import_agents: bool,
    },
    /// Try the workers, logins, models and checks, and any fleet
    Doctor(DoctorArgs),
    /// Teach your own agents to use hexfleet
    #[command(subcommand)]
    Skill(SkillVerb),
    /// Let your own agent start, watch and guide runs, as an MCP server on stdin and stdout
    Mcp(McpArgs),
    /// Print a shell's completion script
    Completions {
        /// The shell that is to read the script
        shell: Shell,
    },
    /// Show how you have used hexfleet on this machine
    Stats,
    /// Add a note to ~/.hex/feedback.jsonl
    Feedback {
        /// What happened, or what you missed
        #[arg(allow_hyphen_values = true)]
        message: String,
        /// A category, such as `bug` or `idea`
        #[arg(long)]
        kind: Option<String>,
    },

    /// Start a whole fleet on this machine, in the foreground
    Up(Box<UpArgs>),
    /// Start a fleet's coordinator. Its admin token comes from HEXFLEET_ADMIN_TOKEN
    Coordinator(Box<CoordinatorArgs>),
    /// Start one of a fleet's runners
    Runner(RunnerArgs),
    /// List a fleet's runners, drain one, or limit a credential
    Runners {
        #[command(subcommand)]
        verb: Option<RunnersVerb>,
    },
    /// Show who is using a fleet, and why each waiting run waits
    Queue {
        /// Start after an earlier page: give its `next`
        #[arg(long, value_name = "NEXT", default_value_t = 0, hide_default_value = true)]
        after: u32,
    },
    /// Show or set people's shares and daily budgets, or pause a fleet
    Pool {
        #[command(subcommand)]
        verb: Option<PoolVerb>,
    },
    /// Report tokens, cost and time by person, repository, model and day
    Usage(UsageArgs),
    /// Sign in to a fleet, and use that fleet from now on
    Login(LoginArgs),
    /// Forget your token for a fleet
    Logout {
        /// The coordinator's [default: the one in use]
        url: Option<String>,
    },
    /// Make, list and revoke the tokens of people and service accounts
    #[command(subcommand)]
    Token(TokenVerb),
    /// Keep secrets on a fleet, for your own attempts alone
    #[command(subcommand)]
    Secret(SecretVerb),
    /// Have a fleet start work by itself: on a schedule, at a forge's events, or at a webhook
    #[command(subcommand)]
    Trigger(TriggerVerb),
    /// Hear of endings, questions and budget holds in Slack, or at a webhook
    #[command(subcommand)]
    Notify(NotifyVerb),
    /// Say who may see a repository's runs, and who may have the fleet work on it
    #[command(subcommand)]
    Access(AccessVerb),
    /// Keep the team's config, graphs and harness on a fleet
    #[command(subcommand)]
    Team(TeamVerb),
    /// Print a fleet's audit log as JSON lines, oldest first
    Audit(AuditArgs),
    /// Give admins leave to retry or revise a run of yours, in your name and with your secrets
    Delegate {
        #[command(flatten)]
        run: RunName,
        /// Take the leave back
        #[arg(long)]
        revoke: bool,
    },
    /// Make a NATS credential that lets one runner do its own work, and nothing else
    Credential(CredentialArgs),

    /// Drives a detached local run. Its stdin is the run's lock
    #[command(name = DRIVE_VERB, hide = true)]
    DriveDetached(RunName),
}

/// Starts this binary as the process that renames the files of an `apply` into place.
pub(crate) const PUT_IN_PLACE_ARGUMENT: &str = "--put-in-place";

#[derive(clap::Args)]
pub(crate) struct RunName {
    /// A run's id, any part of it that no other has, or `last`
    #[arg(id = "run", value_name = "RUN")]
    pub(crate) name: String,
}

#[derive(clap::Args)]
pub(crate) struct RunText {
    #[command(flatten)]
    pub(crate) run: RunName,
    /// What to say
    #[arg(allow_hyphen_values = true)]
    pub(crate) text: String,
}

#[derive(clap::Args)]
pub(crate) struct GraphName {
    /// A YAML file, a name that `list` shows, or `-` for stdin
    pub(crate) graph: String,
}

#[derive(clap::Args)]
pub(crate) struct RunArgs {
    /// A YAML file, a name that `list` shows, or `-` for stdin. Without it, graphs are listed
    pub(crate) graph: Option<String>,
    /// The text for {{prompt}}
    #[arg(short, long, value_name = "TEXT", allow_hyphen_values = true)]
    pub(crate) prompt: Option<String>,
    /// Read the text for {{prompt}} from a file
    #[arg(short, long, value_name = "PATH", conflicts_with = "prompt")]
    pub(crate) file: Option<PathBuf>,
    /// Use this in the run's id
    #[arg(long)]
    pub(crate) name: Option<String>,
    /// Work on a new branch hex/RUN, cut from BASE, without your uncommitted changes
    #[arg(long, value_name = "BASE", num_args = 0..=1, default_missing_value = "HEAD")]
    pub(crate) worktree: Option<String>,
    /// Run this first, in a worktree that is new or was cleaned. It is split on spaces
    #[arg(long, value_name = "CMD", requires = "worktree")]
    pub(crate) worktree_init: Option<String>,
    #[command(flatten)]
    pub(crate) start: StartArgs,
    #[command(flatten)]
    pub(crate) watching: Watching,
    #[command(flatten)]
    pub(crate) local: LocalArgs,
}

/// What `run`, `batch` and `drive` have in common.
#[derive(clap::Args, Default, PartialEq)]
pub(crate) struct StartArgs {
    #[command(flatten)]
    pub(crate) budget: BudgetArgs,
    /// Have agents' questions wait for an answer, even without a terminal
    #[arg(long)]
    pub(crate) questions: bool,
    /// Wait for a person's last look at accepted work, before it is delivered
    #[arg(long)]
    pub(crate) approve: bool,
    /// Run `setup` from nothing, and replace its entry of the cache
    #[arg(long)]
    pub(crate) no_cache: bool,
    /// Have a human node take this outcome without asking. May be repeated
    #[arg(long, value_name = "NODE=OUTCOME", value_parser = family::parse_answer)]
    pub(crate) answer: Vec<(NodeId, Signal)>,
    /// What becomes of work that is accepted [default: none; for `drive`, branch if there is an origin]
    #[arg(long, value_name = "HOW")]
    pub(crate) deliver: Option<Deliver>,
    /// Keep the run open until its pull request is merged or closed. Red checks, reviews and conflicts go back to the agent
    #[arg(long, requires = "deliver")]
    pub(crate) follow: bool,
    /// The branch that a pull request or a merge goes to. With --repo and no --deliver, the one to compare --ref with [default: origin's default branch]
    #[arg(long, value_name = "BRANCH")]
    pub(crate) target: Option<String>,
    /// On a fleet: have a runner clone this, and take the project's config from there
    #[arg(long, value_name = "URL")]
    pub(crate) repo: Option<String>,
    /// The branch, tag or commit of --repo [default: its default branch]
    #[arg(long = "ref", value_name = "REF")]
    pub(crate) reference: Option<String>,
    /// On a fleet: of your own runs, the highest goes first. A whole number, or a word such as urgent (2), high (1) or low (-1)
    #[arg(long, value_name = "N", default_value_t = 0, allow_negative_numbers = true, value_parser = hexfleet_kernel::priority::parse::<i32>)]
    pub(crate) priority: i32,
}

/// It stays text, since a launch sends it on as that.
fn parse_bound<T: std::str::FromStr<Err = String>>(text: &str) -> Result<String, String> {
    text.parse::<T>().map(|_| text.to_owned())
}

impl StartArgs {
    pub(crate) fn options(&self) -> StartOptions {
        StartOptions {
            budget: self.budget.bounds(),
            questions: self.questions,
            approve: self.approve,
            no_cache: self.no_cache,
            answers: self.answer.iter().cloned().collect(),
            deliver: self.deliver.map(Into::into),
            follow: self.follow,
            target: self.target.clone(),
            priority: self.priority,
        }
    }
}

#[derive(clap::Args, Clone, Copy)]
pub(crate) struct Watching {
    /// Print the run's id, and leave it going
    #[arg(long)]
    pub(crate) detach: bool,
    /// Do not show agents' actions as they happen
    #[arg(long)]
    pub(crate) no_preview: bool,
}

#[derive(clap::Args, Clone, Default, PartialEq)]
#[command(next_help_heading = "Options for local runs")]
pub(crate) struct LocalArgs {
    /// `process` runs attempts on this machine. `docker` runs them in containers, on a copy that `apply` brings home
    #[arg(long)]
    pub(crate) executor: Option<ExecutorKind>,
    /// With `--executor docker`: the image, if the run sets no `sandbox.image`
    #[arg(long, requires = "executor")]
    pub(crate) image: Option<String>,
    /// With `--executor docker`: the network for containers
    #[arg(long, value_name = "NET", requires = "executor")]
    pub(crate) network: Option<String>,
    /// With `--executor docker`: the image whose agent CLIs and git go into every other [default: --image, or hexfleet-agent]
    #[arg(long, value_name = "IMAGE", requires = "executor")]
    pub(crate) agents_image: Option<String>,
}

#[derive(clap::ValueEnum, Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ExecutorKind {
    Docker,
    Process,
}

impl From<LocalArgs> for ExecutorOptions {
    fn from(LocalArgs { executor, image, network, agents_image }: LocalArgs) -> Self {
        let executor = executor.map(|kind| match kind {
            ExecutorKind::Docker => backend::ExecutorKind::Docker,
            ExecutorKind::Process => backend::ExecutorKind::Process,
        });
        Self { executor, image, network, agents_image }
    }
}

#[derive(clap::Args)]
pub(crate) struct DoctorArgs {
    /// Also start the project's real sandbox, and look for its programs there
    #[arg(long)]
    pub(crate) sandbox: bool,
    /// Without a fleet: the image to try, if config sets no `sandbox.image`
    #[arg(long, requires = "sandbox")]
    pub(crate) image: Option<String>,
}

#[derive(Subcommand)]
pub(crate) enum SkillVerb {
    /// Write the skill to ~/.claude/skills/hex and ~/.agents/skills/hex, and offer to register `hexfleet mcp`
    Install {
        /// Also replace one that was edited, or that hex wrote. A copy is kept
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        register: RegisterArgs,
    },
}

#[derive(clap::ValueEnum, Clone, Copy)]
pub(crate) enum GraphFormat {
    Text,
    Source,
    Mermaid,
}

#[derive(clap::ValueEnum, Clone, Copy)]
pub(crate) enum SchemaOf {
    Graph,
    Config,
    Trigger,
}
