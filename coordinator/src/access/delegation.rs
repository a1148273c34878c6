//! An owner's leave for admins to retry or revise a run in the owner's name, with the owner's secrets.

use hexfleet_kernel::RunId;
use hexfleet_protocol::journal::Cause;

use crate::Shared;
use crate::pool::PoolEvent;
use crate::runs::RunError;

impl Shared {
    /// Leave for a run covers its children.
    pub(crate) fn is_delegated(&self, run: RunId) -> bool {
        let delegated = &self.pool.settings().delegated;
        !delegated.is_empty()
            && self.runs.index().lineage(run).any(|run| delegated.contains_key(&run))
    }

    pub(crate) async fn delegate(
        &self,
        run: RunId,
        is_given: bool,
        cause: Cause,
    ) -> Result<(), RunError> {
        let record = self.runs.record(run).await?;
        let spec = record.run().spec();
        let (alias, owner) = (spec.alias.to_string(), spec.metadata.owner());
        let event = PoolEvent::Delegated { run, alias, owner, is_given };
        let decided = self.pool.decide(cause, |settings| {
            Ok((settings.delegated.contains_key(&run) != is_given).then(|| event.clone()))
        });
        decided.await
    }
}
