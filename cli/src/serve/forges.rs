//! `--forge`, which a runner, a coordinator and `up` share.

use hexfleet_kernel::delivery::{Forges, NamedForge};

#[derive(clap::Args)]
pub(super) struct ForgeArgs {
    /// The host that its GITHUB_TOKEN, GITLAB_TOKEN or GITEA_TOKEN goes to. KIND is github, gitlab, gitea or forgejo. May be repeated
    #[arg(long, env = "HEXFLEET_FORGE", value_name = "HOST=KIND[=API]", value_delimiter = ',')]
    forge: Vec<NamedForge>,
}

impl ForgeArgs {
    pub(super) fn named(&self) -> Forges {
        self.forge.iter().map(|NamedForge(host, setting)| (host.clone(), setting.clone())).collect()
    }
}
