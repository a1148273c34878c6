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
        !delegated.is_empty() && self.runs.index().lineage(run).any(|run| delegated.contains(&run))
    }

    pub(crate) async fn delegate(
        &self,
        run: RunId,
        is_given: bool,
        cause: Cause,
    ) -> Result<(), RunError> {
        let alias = self.runs.index().row(run).map(|row| row.run_id.clone()).unwrap_or_default();
        let event = PoolEvent::Delegated { run, alias, is_given };
        let decided = self.pool.decide(cause, |settings| {
            Ok((settings.delegated.contains(&run) != is_given).then(|| event.clone()))
        });
        decided.await
    }
}
