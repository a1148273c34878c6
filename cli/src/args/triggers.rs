//! The arguments of `trigger`.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use hexfleet_kernel::TriggerName;

#[derive(Subcommand)]
pub(crate) enum TriggerVerb {
    /// Check a trigger and store it, in place of any other of that name
    Set {
        /// The trigger's name
        name: TriggerName,
        /// Its YAML file, or - for stdin. `hexfleet schema trigger` has the keys
        #[arg(short, long, value_name = "FILE")]
        file: PathBuf,
        /// Give its webhook a new secret, and end the old one
        #[arg(long)]
        new_secret: bool,
    },
    /// List triggers, with their next and last runs
    List,
    /// Show a trigger, with its latest events, and what it has skipped and why
    Show {
        /// The trigger's name
        name: TriggerName,
        /// Also print its webhook's secret
        #[arg(long)]
        secret: bool,
    },
    /// Have a trigger start nothing. Its runs go on
    Pause {
        /// The trigger's name
        name: TriggerName,
    },
    /// Turn a trigger on again. What has happened during the pause starts nothing
    Resume {
        /// The trigger's name
        name: TriggerName,
    },
    /// Remove a trigger. Its runs go on
    Remove {
        /// The trigger's name
        name: TriggerName,
    },
    /// Give a trigger an event now, or see what one would start
    Fire(FireArgs),
}

#[derive(Args)]
pub(crate) struct FireArgs {
    /// The trigger's name
    pub(crate) name: TriggerName,
    /// Start nothing, and show the request and the prompt
    #[arg(long)]
    pub(crate) dry_run: bool,
    /// For `webhook`: a file with the body, or - for stdin
    #[arg(long, value_name = "FILE")]
    pub(crate) event: Option<PathBuf>,
    /// For `label` and `comment`: the issue
    #[arg(long, value_name = "NUMBER", conflicts_with = "pull")]
    pub(crate) issue: Option<u64>,
    /// For `pull_request` and `comment`: the pull request
    #[arg(long, value_name = "NUMBER")]
    pub(crate) pull: Option<u64>,
    /// For `comment`: what follows the command
    #[arg(long, allow_hyphen_values = true)]
    pub(crate) text: Option<String>,
    /// Names the event, so that a repeat starts nothing more
    #[arg(long)]
    pub(crate) id: Option<String>,
}
