//! Executes one assignment, and ships its output meanwhile.

use std::collections::BTreeSet;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use hexfleet_client::{Client, ClientError};
use hexfleet_kernel::attempt::{End, Intent, Outcome};
use hexfleet_protocol::api::people::{AttemptSecrets, AttemptSecretsQuery};
use hexfleet_protocol::blobs::{Blobs, FolderStore};
use hexfleet_protocol::dispatch::{Assignment, AttemptRef};
use hexfleet_protocol::output::Cursor;
use hexfleet_protocol::retry::retry;
use hexfleet_snapshot::Workspace;
use tokio::time::{sleep, timeout};

use super::delivery::BLOB_PATIENCE;
use super::outbox::{Parked, Staging};
use super::{Kept, Runner, WarmSite};
use crate::attempt::{Controls, Site, execute};
use crate::secrets::Personal;

const SHIP_EVERY: Duration = Duration::from_millis(200);
/// Lets a poll tell of the runner's trouble before the report frees its slot, and spreads a visit's
/// few repeats over some time.
const TROUBLE_PAUSE: Duration = Duration::from_secs(3);

impl Runner {
    pub(super) async fn work(self: Arc<Self>, assignment: Assignment, controls: Controls) {
        let stop = &controls.stop;
        let Assignment { id, token, intent, has_secrets } = assignment;
        let mut shipped = Cursor::default();
        // Without this, a bug would leave the attempt held, and its lease renewed, for ever.
        let attempt = AssertUnwindSafe(self.attempt(id, &token, intent, has_secrets, &controls))
            .catch_unwind();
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
        if stop.check().is_ok() {
            self.state.lock().health.note(&outcome, Instant::now());
        }
        if matches!(outcome.end, End::Abandoned { .. }) {
            self.check_executor().await;
            let _ = timeout(TROUBLE_PAUSE, stop.given()).await;
        }

        let parked = Parked { id, runner: self.offer.name.clone(), token, outcome };
        if let Err(error) = self.outbox.park(&parked) {
            tracing::warn!("{id}: its report will not survive a restart: {error}");
        }
        {
            let mut state = self.state.lock();
            state.working.remove(&id);
            state.holdings.handle_report(id);
        }
        self.deliver(parked, shipped).await;
    }

    async fn attempt(
        &self,
        id: AttemptRef,
        token: &str,
        intent: Option<Box<serde_json::value::RawValue>>,
        has_secrets: bool,
        controls: &Controls,
    ) -> Result<Outcome, String> {
        fs_err::create_dir_all(self.outbox.blobs(id)).map_err(|error| error.to_string())?;
        let api = self.api.with_token(token).map_err(|error| error.to_string())?;
        let inline =
            intent.map(|json| hexfleet_protocol::from_json(json.get().as_bytes())).transpose();
        let inline = inline.map_err(|error| format!("its runner is too old for it ({error})"))?;
        let (intent, personal) = tokio::select! {
            fetched = fetch_rest(&api, inline, has_secrets, &self.offer.providers) => match fetched {
                Err(ClientError::Unreadable(reason)) => return Ok(Outcome::ended(End::CouldNotStart { reason })),
                fetched => fetched.map_err(|error| error.to_string())?,
            },
            end = controls.stop.given() => return Ok(Outcome::ended(end)),
        };
        tracing::info!("{} {}: starting {:?}", intent.alias, intent.attempt, intent.node.as_str());

        let warm = {
            let mut state = self.state.lock();
            let new = || WarmSite {
                site: Arc::default(),
                last_used: Instant::now(),
                cold_start: Duration::ZERO,
                cached_bytes: Arc::default(),
            };
            let warm = state.sites.entry(id.run).or_insert_with(new);
            warm.last_used = Instant::now();
            Arc::clone(&warm.site)
        };
        let blobs =
            Blobs::new(Staging { api, outbox: FolderStore(self.outbox.blobs(id)) }, BLOB_PATIENCE);
        let mut warm = warm.lock().await;
        let Kept { site, secrets } = warm.get_or_insert_with(|| {
            let owner = self.host.executor.owner();
            let workspace = Workspace::new(self.workspace_dir(id.run), self.cache.clone(), owner)
                .with_spare(self.spare.clone());
            Kept { site: Site::copy(workspace, blobs.clone()), secrets: Personal::default() }
        });
        site.use_blobs(blobs);
        if let Some(warm) = self.state.lock().sites.get_mut(&id.run) {
            warm.cached_bytes = Arc::clone(&site.cached_bytes);
        }
        secrets.give(personal.values);
        let own_host =
            if secrets.is_empty() { None } else { Some(self.host.with_personal(secrets, &intent)) };
        let host = own_host.as_ref().unwrap_or(&self.host);
        let (scratch, output) = (self.outbox.folder(id).join("scratch"), self.outbox.output(id));
        let mut outcome = execute(&intent, host, site, &scratch, &output, controls).await;
        if let Some(warm) = self.state.lock().sites.get_mut(&id.run) {
            warm.cold_start = site.cold_start();
        }
        if !self.offer.confined
            && (intent.sandbox.cpus.is_some() || intent.sandbox.memory.is_some())
        {
            outcome.notes.push(
                "its runner has no containers, so `cpus` and `memory` did not apply".to_owned(),
            );
        }
        // It may be what has filled the disk.
        if matches!(outcome.end, End::Abandoned { .. }) {
            self.remove_workspace(id.run, &mut warm).await;
        }
        Ok(outcome)
    }
}

/// What an assignment leaves out.
async fn fetch_rest(
    api: &Client,
    inline: Option<Intent>,
    has_secrets: bool,
    providers: &BTreeSet<String>,
) -> Result<(Intent, AttemptSecrets), ClientError> {
    let intent = match inline {
        Some(intent) => intent,
        None => retry(Duration::MAX, ClientError::is_transient, || api.intent()).await?,
    };
    if !has_secrets {
        return Ok((intent, AttemptSecrets::default()));
    }
    let query = AttemptSecretsQuery { providers: Vec::from_iter(providers.clone()).join(",") };
    Ok((
        intent,
        retry(Duration::MAX, ClientError::is_transient, || api.attempt_secrets(&query)).await?,
    ))
}
