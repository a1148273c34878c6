//! `mcp`.

use hexfleet_ops::Notices;

use super::Context;
use crate::args::McpArgs;
use crate::error::Result;
use crate::mcp::{self, Server};

pub(super) async fn mcp(context: &Context, args: McpArgs) -> Result<()> {
    let context = context.clone();
    let connect = move || {
        let mut context = context.clone();
        // Each call's warnings go into its own answer.
        context.project.notices = Notices::default();
        context.backend()
    };
    mcp::serve(Server::new(connect, args.allow_approvals, args.local.into())).await
}
