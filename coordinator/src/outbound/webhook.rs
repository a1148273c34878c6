//! The operator's webhook: tells one URL whenever any run ends or needs a person.

use std::path::Path;
use std::sync::Arc;

use futures_util::StreamExt;
use hexfleet_protocol::journal::Entry;
use hexfleet_protocol::root_cause;
use serde_json::{Value, json};

use super::receiver::{self, BadReceiver, Receiver};
use super::{facts, run_entry};
use crate::Shared;
use crate::batches::BatchEvent;
use crate::runs::RunError;
use crate::store::{Feed, Offered, Subject};
use crate::triggers::{self, TriggerEvent};

/// With the pauses between them, the last try comes after about a day.
const MAX_TRIES: u32 = 36;

#[derive(Clone)]
pub struct Webhook {
    receiver: Receiver,
    http: reqwest::Client,
}

impl Webhook {
    /// `secret` is `whsec_` and a key in base64, or else the key itself.
    pub fn new(url: &str, secret: &str, authority: Option<&Path>) -> Result<Self, String> {
        let receiver = Receiver::new(url, secret).map_err(|error| match error {
            BadReceiver::Url => "--webhook must be an http:// or https:// URL".to_owned(),
            BadReceiver::Secret => error.to_string(),
        })?;
        let http = receiver::client(authority)?.build().map_err(|error| root_cause(&error))?;
        Ok(Self { receiver, http })
    }

    async fn send(&self, entry: &Entry<Value>) -> Result<(), String> {
        let posted = self.receiver.post(&self.http, entry.id, entry.events.to_string()).await;
        posted.map_err(|error| error.to_string())
    }
}

pub(crate) async fn deliver(shared: Arc<Shared>, feed: Feed, webhook: Webhook) {
    loop {
        feed.handful()
            .await
            .for_each_concurrent(None, |offered| deliver_one(&shared, &webhook, offered))
            .await;
    }
}

async fn deliver_one(shared: &Shared, webhook: &Webhook, offered: Offered) {
    let sent = match news(shared, &offered).await {
        Ok(Some(news)) => webhook.send(&news).await,
        Ok(None) => Ok(()),
        Err(error) => Err(error.to_string()),
    };
    match (sent, offered.tries()) {
        (Ok(()), _) => offered.done().await,
        (Err(why), MAX_TRIES..) => {
            tracing::error!("a webhook is given up on after {MAX_TRIES} tries: {why}");
            shared.runs.counters.undelivered_webhooks.inc();
            offered.done().await;
        }
        (Err(why), tries) => {
            if tries == 1 {
                tracing::warn!("a webhook will be sent again: {why}");
            }
            offered.again_after(receiver::pause_after(tries)).await;
        }
    }
}

/// The body to send, in the envelope of the entry that it tells of.
async fn news(shared: &Shared, offered: &Offered) -> Result<Option<Entry<Value>>, RunError> {
    let told = |entry: Entry<()>, (kind, data): (&str, Value)| {
        entry.with(json!({ "type": kind, "timestamp": entry.at.to_string(), "data": data }))
    };
    if let Some(Subject::Batch(id)) = offered.subject() {
        let entry = match shared.store.unpack::<Vec<BatchEvent>>(offered.payload()).await {
            Err(error) if !error.is_transient() => return Ok(None),
            entry => entry?,
        };
        let (
            [BatchEvent::Paused { why: Some(why) } | BatchEvent::BudgetSpent { why }],
            Some(batch),
        ) = (&entry.events[..], shared.batches.get(id))
        else {
            return Ok(None);
        };
        return Ok(Some(told(entry.with(()), facts::of_held_batch(&batch, why))));
    }
    if let Some(Subject::Trigger(name)) = offered.subject() {
        let entry = match shared.store.unpack::<Vec<TriggerEvent>>(offered.payload()).await {
            Err(error) if !error.is_transient() => return Ok(None),
            entry => entry?,
        };
        let Some(why) = triggers::why_it_paused_itself(&entry) else { return Ok(None) };
        shared.store.catch_up().await?;
        let owner =
            shared.triggers.definition(&name).map(|definition| definition.settings.owner.clone());
        let data = json!({ "owner": owner, "trigger": name, "why": why });
        return Ok(Some(told(entry.with(()), ("trigger.paused", data))));
    }
    let found = run_entry(shared, offered, facts::is_news).await?;
    Ok(found
        .and_then(|(entry, record)| Some(told(entry.with(()), facts::of_run(&entry, &record)?))))
}
