//! One assignment's life on a runner: execute it, ship its output, and deliver its report.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use hexfleet_kernel::{End, Intent, Outcome, RunnerName};
use hexfleet_protocol::blobs::{Blobs, Content, FolderStore, Parcel};
use hexfleet_protocol::client::{Client, ClientError};
use hexfleet_protocol::dispatch::{Assignment, AttemptRef, Output, PROTOCOL, Report, Topic};
use hexfleet_protocol::output::Cursor;
use hexfleet_snapshot::{Workspace, remove_tree};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::outbox::{Parked, Staging};
use super::{RETRY_PAUSE, Runner};
use crate::attempt::{Site, execute};
use crate::spool::read_output;

const SHIP_EVERY: Duration = Duration::from_millis(200);
/// Spreads a visit's few repeats over some time, in which a daemon can restart.
const TROUBLE_PAUSE: Duration = Duration::from_secs(3);
/// A larger outcome would crowd a NATS message, and goes as a blob.
const INLINE_REPORT_BYTES: usize = 256 * 1024;
/// An outage of the control plane must cost no agent's work.
const BLOB_PATIENCE: Duration = Duration::from_secs(24 * 60 * 60);

impl Runner {
    pub(super) async fn work(self: Arc<Self>, assignment: Assignment, stop: CancellationToken) {
        let Assignment { id, token, intent } = assignment;
        let mut shipped = Cursor::default();
        // Without this, a bug would leave the attempt held, and its lease renewed, for ever.
        let attempt = AssertUnwindSafe(self.attempt(id, &token, intent, &stop)).catch_unwind();
        let ship_meanwhile = async {
            loop {
                sleep(SHIP_EVERY).await;
                self.ship(id, &self.offer.name, &mut shipped).await;
            }
        };
        let outcome = tokio::select! {
            ended = attempt => ended.unwrap_or_else(|_| Err("the runner has a bug, and its log says more".to_owned())),
            never = ship_meanwhile => never,
        };
        let outcome = outcome.unwrap_or_else(|reason| Outcome::ended(End::Abandoned { reason }));
        if let End::Abandoned { reason } | End::CouldNotStart { reason } = &outcome.end {
            tracing::warn!("{id}: {reason:?}");
        }
        if matches!(outcome.end, End::Abandoned { .. }) {
            stop.run_until_cancelled(sleep(TROUBLE_PAUSE)).await;
        }
        stop.cancel();

        let parked = Parked { id, runner: self.offer.name.clone(), token, outcome };
        if let Err(error) = self.outbox.park(&parked) {
            tracing::warn!("{id}: its report will not survive a restart: {error}");
        }
        self.deliver(parked, shipped).await;
    }

    pub(super) async fn deliver_parked(self: Arc<Self>, parked: Parked) {
        self.deliver(parked, Cursor::default()).await;
    }

    async fn attempt(
        &self,
        id: AttemptRef,
        token: &str,
        intent: Option<serde_json::Value>,
        stop: &CancellationToken,
    ) -> Result<Outcome, String> {
        let folder = self.outbox.folder(id);
        fs_err::create_dir_all(self.outbox.blobs(id)).map_err(|error| error.to_string())?;
        let api = self.api.with_token(token).map_err(|error| error.to_string())?;
        let intent = match intent {
            Some(json) => serde_json::from_value(json)
                .map_err(|error| format!("its runner is too old for it ({error})"))?,
            None => match stop.run_until_cancelled(fetch_intent(&api)).await {
                Some(fetched) => fetched.map_err(|error| error.to_string())?,
                None => return Ok(Outcome::ended(End::Stopped)),
            },
        };
        tracing::info!("{} {}: starting {:?}", intent.alias, intent.attempt, intent.node.as_str());

        let blobs =
            Blobs::new(Staging { api, outbox: FolderStore(self.outbox.blobs(id)) }, BLOB_PATIENCE);
        let cold = || {
            let workspace = Workspace::new(
                self.workspace_dir(id.run),
                self.cache.clone(),
                self.host.executor.owner(),
            );
            Arc::new(Site::copy(workspace, blobs.clone()).into())
        };
        let site = Arc::clone(self.state.lock().sites.entry(id.run).or_insert_with(cold));
        let mut site = site.lock().await;
        site.use_blobs(blobs);
        Ok(execute(
            &intent,
            &self.host,
            &mut site,
            &folder.join("scratch"),
            &self.outbox.output(id),
            stop,
        )
        .await)
    }

    /// Safe to cancel: `shipped` moves only past what is stored, and readers drop what comes twice.
    async fn ship(&self, id: AttemptRef, runner: &RunnerName, shipped: &mut Cursor) {
        while let Some(page) = read_output(&self.outbox.output(id), *shipped)
            .ok()
            .filter(|page| !page.chunks.is_empty())
        {
            self.link
                .insist(Topic::Output, &Output { id, runner: runner.clone(), chunks: page.chunks })
                .await;
            *shipped = page.next;
        }
    }

    async fn deliver(&self, parked: Parked, mut shipped: Cursor) {
        let Parked { id, runner, token, outcome } = parked;
        self.ship(id, &runner, &mut shipped).await;

        let packed = async {
            let blobs = Blobs::new(self.api.with_token(&token)?, BLOB_PATIENCE);
            let staged = outcome.blobs().map(|blob| self.outbox.blobs(id).join(blob.as_str()));
            for path in staged.filter(|path| path.exists()).collect::<Vec<_>>() {
                blobs.put(Content::File(&path)).await?;
            }
            Parcel::pack(outcome, INLINE_REPORT_BYTES, &blobs).await
        };
        let outcome = packed.await.unwrap_or_else(|error| {
            Parcel::Inline(Outcome::ended(End::Abandoned {
                reason: format!("its report could not be stored: {error}"),
            }))
        });
        if self
            .link
            .insist(Topic::Report, &Report { protocol: PROTOCOL, id, runner, outcome })
            .await
        {
            tracing::info!("{id}: reported");
        } else {
            tracing::info!("{id}: already closed, so its report was refused");
        }

        if let Err(error) = remove_tree(&self.outbox.folder(id)).await {
            tracing::warn!("{id}: {error}");
        }
        self.state.lock().held.remove(&id);
    }
}

async fn fetch_intent(api: &Client) -> Result<Intent, ClientError> {
    loop {
        match api.intent().await {
            Err(error) if error.is_transient() => sleep(RETRY_PAUSE).await,
            result => return result,
        }
    }
}
