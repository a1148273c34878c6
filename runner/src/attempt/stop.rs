//! An order to end an attempt early.

use std::sync::{Arc, OnceLock};

use hexfleet_kernel::attempt::End;
use tokio_util::sync::CancellationToken;

/// Clones share one order. The first to be given counts.
#[derive(Clone, Default)]
pub struct Stop {
    given: CancellationToken,
    end: Arc<OnceLock<End>>,
}

impl Stop {
    /// The attempt's work so far is kept.
    pub fn order(&self) {
        self.give(End::Stopped);
    }

    /// Its work is not even looked at.
    pub(crate) fn abandon(&self, reason: String) {
        self.give(End::Abandoned { reason });
    }

    fn give(&self, end: End) {
        self.end.get_or_init(|| end);
        self.given.cancel();
    }

    pub(crate) fn check(&self) -> Result<(), End> {
        self.end.get().cloned().map_or(Ok(()), Err)
    }

    /// Waits for the order.
    pub(crate) async fn given(&self) -> End {
        self.given.cancelled().await;
        self.end.wait().clone()
    }
}
