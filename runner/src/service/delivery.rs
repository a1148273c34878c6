//! Gets an attempt's output and blobs stored, and then its report, however long it takes.

use std::sync::Arc;
use std::time::Duration;

use hexfleet_kernel::RunnerName;
use hexfleet_kernel::attempt::{End, Outcome};
use hexfleet_protocol::blobs::{BlobError, Blobs, Content, Parcel};
use hexfleet_protocol::dispatch::{AttemptRef, Output, PROTOCOL, Receipt, Report, Topic};
use hexfleet_protocol::output::Cursor;
use hexfleet_protocol::retry;
use hexfleet_snapshot::discard_tree;
use tokio::time::sleep;

use super::Runner;
use super::outbox::Parked;
use crate::spool::read_output;

/// An outage of the control plane must cost no agent's work.
pub(super) const BLOB_PATIENCE: Duration = Duration::from_secs(24 * 60 * 60);
/// Nor must a store that is full, where each try uploads everything again.
const FULL_PAUSE: Duration = Duration::from_secs(5);
/// A larger outcome would crowd a NATS message, and goes as a blob.
const INLINE_REPORT_BYTES: usize = 256 * 1024;
const MAX_UPLOADS: usize = 3;

impl Runner {
    /// Safe to cancel: `shipped` moves only past what is stored, and readers drop what comes twice.
    pub(super) async fn ship(&self, id: AttemptRef, runner: &RunnerName, shipped: &mut Cursor) {
        while let Ok(page) = read_output(&self.outbox.output(id), *shipped)
            && !page.chunks.is_empty()
        {
            let output = Output { id, runner: runner.clone(), chunks: page.chunks };
            match self.link.store(Topic::Output, &output).await {
                Some(Receipt::Stored) => *shipped = page.next,
                Some(Receipt::Closed) => return,
                Some(Receipt::TryAgain(why)) => self.wait_for_store(id, why, retry::pause()).await,
                _ => sleep(retry::pause()).await,
            }
        }
    }

    pub(super) async fn deliver_parked(self: Arc<Self>, parked: Parked) {
        self.deliver(parked, Cursor::default()).await;
    }

    pub(super) async fn deliver(&self, parked: Parked, mut shipped: Cursor) {
        let (id, runner) = (parked.id, parked.runner.clone());
        // Side by side, since each may take seconds to find that its coordinator is gone.
        let ((), outcome) =
            tokio::join!(self.ship(id, &runner, &mut shipped), self.upload(&parked));
        let mut report = Report { protocol: PROTOCOL, id, runner, outcome };
        let mut uploads = 1;
        loop {
            let receipt = self.link.store(Topic::Report, &report).await;
            match &receipt {
                Some(Receipt::Stored) => tracing::info!("{id}: reported"),
                Some(Receipt::Closed) => {
                    tracing::info!("{id}: already closed, so its report was refused")
                }
                Some(Receipt::TryAgain(why)) => {
                    self.wait_for_store(id, why.clone(), Duration::ZERO).await
                }
                Some(Receipt::Incomplete(why)) if uploads == MAX_UPLOADS => {
                    report.outcome = unstored(why)
                }
                Some(Receipt::Incomplete(_)) => {
                    report.outcome = self.upload(&parked).await;
                    uploads += 1;
                }
                None => {}
            }
            // First, since a runner that holds nothing may exit.
            if receipt.as_ref().is_some_and(Receipt::is_final)
                && let Err(error) = discard_tree(&self.outbox.folder(id)).await
            {
                tracing::warn!("{id}: {error}");
            }
            if !self.state.lock().holdings.handle_receipt(id, receipt.as_ref()) {
                return;
            }
            sleep(retry::pause()).await;
        }
    }

    async fn upload(&self, Parked { id, token, outcome, .. }: &Parked) -> Parcel<Outcome> {
        let try_once = || async {
            let blobs = Blobs::new(self.api.with_token(token)?, BLOB_PATIENCE);
            let staged = outcome.blobs().map(|blob| self.outbox.blobs(*id).join(blob.as_str()));
            for path in staged.filter(|path| path.exists()).collect::<Vec<_>>() {
                blobs.put(Content::File(&path)).await?;
            }
            Parcel::pack(outcome.clone(), INLINE_REPORT_BYTES, &blobs).await
        };
        loop {
            match try_once().await {
                Err(BlobError::Full(why)) => self.wait_for_store(*id, why, FULL_PAUSE).await,
                packed => return packed.unwrap_or_else(unstored),
            }
        }
    }

    async fn wait_for_store(&self, id: AttemptRef, why: String, pause: Duration) {
        tracing::debug!("{id}: sending again: {why}");
        self.state.lock().holdings.handle_obstacle(id, why);
        sleep(pause).await;
    }
}

fn unstored(why: impl std::fmt::Display) -> Parcel<Outcome> {
    Parcel::Inline(Outcome::ended(End::Abandoned {
        reason: format!("its report could not be stored: {why}"),
    }))
}
