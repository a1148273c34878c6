//! The arguments of `mcp`, and those by which `skill install` registers it.

use super::LocalArgs;

#[derive(clap::Args)]
pub(crate) struct McpArgs {
    /// Let the agent approve deliveries, decide at human nodes and waive reviews in your name
    #[arg(long)]
    pub(crate) allow_approvals: bool,
    #[command(flatten)]
    pub(crate) local: LocalArgs,
}

#[derive(clap::Args, Clone, Copy)]
pub(crate) struct RegisterArgs {
    /// Register `hexfleet mcp` with your claude and codex, without asking
    #[arg(long)]
    pub(crate) mcp: bool,
    /// Do not offer that
    #[arg(long, conflicts_with = "mcp")]
    pub(crate) no_mcp: bool,
}
