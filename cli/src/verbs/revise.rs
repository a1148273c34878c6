//! `revise`.

use hexfleet_protocol::record::Record;

use super::{Context, results, run};
use crate::args::ReviseArgs;
use crate::error::{Error, Exit, Result};
use crate::follow_up::FollowUp;
use crate::origin;

pub(super) async fn revise(context: &Context, args: ReviseArgs) -> Result<Exit> {
    let (backend, checkout) = (context.backend()?, results::checkout(context).await?);
    let id = backend.view(&args.run.name).await?.run_id;
    let record = Record::replay(&backend.events(&id).await?)
        .map_err(|error| Error::Refused(error.to_string()))?;
    let prepare = async {
        let follow_up = FollowUp::new(record.run(), args.note, origin::github).await?;
        follow_up.by_checkout(&*backend, &checkout, &context.project, args.local).await
    };
    run::launch(context, prepare.await.map_err(|error| error.doing("revise", &id))?, args.watching)
        .await
}
