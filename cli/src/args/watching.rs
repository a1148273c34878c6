//! The arguments of the verbs that follow and steer a run's agents.

use super::RunName;

#[derive(clap::Args)]
pub(crate) struct LogsArgs {
    #[command(flatten)]
    pub(crate) run: RunName,
    /// Only this node's attempts
    #[arg(long)]
    pub(crate) node: Option<String>,
    /// Show stdout and stderr, and not only final messages
    #[arg(long)]
    pub(crate) full: bool,
    /// How many lines to show of an attempt in flight, or of a failed step
    #[arg(long, value_name = "N", default_value_t = 20)]
    pub(crate) tail: usize,
    /// Keep printing until the run ends or pauses
    #[arg(long)]
    pub(crate) follow: bool,
    /// Show the prompt that each agent was given, in place of what it said
    #[arg(long, conflicts_with_all = ["follow", "full"])]
    pub(crate) prompt: bool,
    /// Show each step that agents took: words, tool calls with their output and time, edits and usage
    #[arg(long, conflicts_with_all = ["full", "prompt"])]
    pub(crate) transcript: bool,
}

#[derive(clap::Args)]
pub(crate) struct SteerArgs {
    #[command(flatten)]
    pub(crate) run: RunName,
    /// What to say
    #[arg(allow_hyphen_values = true)]
    pub(crate) text: String,
    /// Reach the agent that is at work, within its turn
    #[arg(long)]
    pub(crate) now: bool,
}
