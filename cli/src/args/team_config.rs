//! The arguments of `team`.

use std::path::PathBuf;

use clap::Subcommand;

#[derive(Subcommand)]
pub(crate) enum TeamVerb {
    /// Check a folder's config.yaml, graphs/ and harness/, and make them the team's. Only an admin may
    Push {
        /// The folder. What it lacks, the team no longer has
        folder: PathBuf,
        /// Only check it. That needs no fleet
        #[arg(long)]
        dry_run: bool,
    },
    /// Write the team's config into a folder
    #[command(disable_version_flag = true)]
    Pull {
        /// The folder
        #[arg(default_value = "team")]
        folder: PathBuf,
        /// An earlier version, as `team history` numbers them [default: the latest]
        #[arg(long, value_name = "N")]
        version: Option<u32>,
        /// Overwrite edits that no version has
        #[arg(long)]
        force: bool,
    },
    /// List its versions, latest first
    History,
}
