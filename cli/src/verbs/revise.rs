//! `revise`.

use super::{Context, run};
use crate::args::{LocalArgs, ReviseArgs};
use crate::error::{Exit, Result, refuse};
use crate::follow_up::FollowUp;
use crate::origin;

pub(super) async fn revise(context: &Context, args: ReviseArgs) -> Result<Exit> {
    let backend = context.backend()?;
    let id = backend.view(&args.run.name).await?.run_id;
    let record = backend.record(&id).await?;
    let start = async {
        let follow_up = FollowUp::new(record.run(), args.note, origin::github).await?;
        match context.in_project_of(record.run()).await? {
            Some(own) => follow_up.start_in(&*own.backend()?, &own.project, args.local).await,
            None if context.server.is_some() && args.local == LocalArgs::default() => {
                follow_up.start_on(&context.fleet()?).await
            }
            None => refuse(
                "this folder is not in its project; go to the checkout that it was started from",
            ),
        }
    };
    let started = start.await.map_err(|error| error.doing("revise", &id))?;
    run::see_through(context, started, args.watching).await
}
