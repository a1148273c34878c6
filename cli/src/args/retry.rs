//! The arguments of the verbs by which a person carries a stopped run on.

use std::path::PathBuf;

use hexfleet_kernel::delivery::DeliveryMode;
use hexfleet_kernel::spend::Override;
use hexfleet_protocol::api::launches::Bounds;

use super::{LocalArgs, RunName, Watching, parse_bound};

#[derive(clap::Args)]
pub(crate) struct RetryArgs {
    #[command(flatten)]
    pub(crate) run: RunName,
    /// The answer to its question, the reason for --waive, or else guidance for its next agent
    #[arg(allow_hyphen_values = true)]
    pub(crate) note: Option<String>,
    /// Go back to just before this attempt, or this node's last visit. With --files, start at this node
    #[arg(long, value_name = "att_N|NODE")]
    pub(crate) from: Option<String>,
    /// Hand your edits back, from a folder that `open` made, a checkout or a branch. It starts at the first required check
    #[arg(long, value_name = "FOLDER|BRANCH")]
    pub(crate) files: Option<String>,
    /// Overrule a review, or one finding such as F2. May be repeated
    #[arg(long, value_name = "NODE|FINDING")]
    pub(crate) waive: Vec<String>,
    /// Have another worker or model take a role. May be repeated
    #[arg(long, value_name = "ROLE=WORKER[:MODEL]", value_parser = parse_role)]
    pub(crate) role: Vec<(String, String)>,
    #[command(flatten)]
    pub(crate) budget: BudgetArgs,
    /// Have agents' questions wait for an answer, even without a terminal
    #[arg(long)]
    pub(crate) questions: bool,
    /// Deliver in another way than the run was to
    #[arg(long, value_name = "HOW")]
    pub(crate) deliver: Option<OtherDelivery>,
    /// Run `setup` from nothing, and replace its entry of the cache
    #[arg(long)]
    pub(crate) no_cache: bool,
    #[command(flatten)]
    pub(crate) watching: Watching,
    #[command(flatten)]
    pub(crate) local: LocalArgs,
}

#[derive(clap::ValueEnum, Clone, Copy)]
pub(crate) enum OtherDelivery {
    Branch,
    Pr,
    Merge,
}

impl From<OtherDelivery> for DeliveryMode {
    fn from(how: OtherDelivery) -> Self {
        match how {
            OtherDelivery::Branch => Self::Branch,
            OtherDelivery::Pr => Self::Pr,
            OtherDelivery::Merge => Self::Merge,
        }
    }
}

#[derive(clap::Args, Default, PartialEq)]
pub(crate) struct BudgetArgs {
    /// Replace a bound of the graph: usd, tokens, output_tokens, elapsed, attempt, idle, rounds, visits or NODE.visits. May be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_bound::<Override>)]
    budget: Vec<String>,
}

impl BudgetArgs {
    pub(crate) fn bounds(&self) -> Option<Bounds> {
        if self.budget.is_empty() { None } else { Some(Bounds::Listed(self.budget.clone())) }
    }
}

#[derive(clap::Args)]
pub(crate) struct OpenArgs {
    #[command(flatten)]
    pub(crate) run: RunName,
    /// The folder to make [default: one in your state directory]
    #[arg(long, value_name = "FOLDER")]
    pub(crate) into: Option<PathBuf>,
    /// Carry the agent's own conversation on there, with your claude or codex
    #[arg(long, conflicts_with = "shell")]
    pub(crate) agent: bool,
    /// Start a shell there, in the run's image, with its services and its `setup` done
    #[arg(long)]
    pub(crate) shell: bool,
    /// With --shell: the image, in place of the run's
    #[arg(long, requires = "shell")]
    pub(crate) image: Option<String>,
    /// With --shell: the network for its containers
    #[arg(long, value_name = "NET", requires = "shell")]
    pub(crate) network: Option<String>,
}

fn parse_role(text: &str) -> Result<(String, String), &'static str> {
    let (role, choice) = text
        .split_once('=')
        .ok_or("write it as ROLE=WORKER or ROLE=WORKER:MODEL, such as implementer=codex")?;
    Ok((role.trim().to_owned(), choice.trim().to_owned()))
}
