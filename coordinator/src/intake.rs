//! Stores what runners send: output and reports. Any replica may do it.

use std::sync::Arc;

use async_nats::Message;
use futures_util::StreamExt;
use hexfleet_engine::{self as engine, Safeguard};
use hexfleet_kernel::attempt::{End, Outcome};
use hexfleet_kernel::{AttemptId, Credential, Input, RunnerName};
use hexfleet_protocol::blobs::BlobError;
use hexfleet_protocol::dispatch::{
    AttemptRef, Output, PROTOCOL, Receipt, Report, Topic, sender_of,
};
use hexfleet_protocol::journal::Actor;
use hexfleet_protocol::output::last_usage;
use hexfleet_protocol::record::Record;
use hexfleet_protocol::to_json;
use serde::de::DeserializeOwned;

use crate::Shared;
use crate::runs::RunError;
use crate::store::{StoreError, Use};

const AT_ONCE: usize = 64;

/// Returns the task that serves `topic`.
pub(crate) async fn subscribe(
    shared: Arc<Shared>,
    topic: Topic,
) -> Result<impl Future<Output = ()>, StoreError> {
    let requests = shared.store.broker.subscribe(topic.subject("*"), Some("coordinators")).await?;
    Ok(async move {
        requests.for_each_concurrent(AT_ONCE, |message| serve(&shared, topic, message)).await
    })
}

/// A runner's request, whose it is and where to answer it, if all are in order.
pub(crate) fn read_request<T: DeserializeOwned>(
    message: &Message,
) -> Option<(T, Credential, String)> {
    let reply = message.reply.as_ref()?.to_string();
    let sender = sender_of(&message.subject, &reply)?;
    let request = hexfleet_protocol::from_json(&message.payload).inspect_err(|error| {
        tracing::warn!("cannot read a request on {}; is the runner newer? {error}", message.subject)
    });
    Some((request.ok()?, sender, reply))
}

async fn serve(shared: &Shared, topic: Topic, message: Message) {
    let (stored, reply) = if topic == Topic::Report {
        let Some((report, sender, reply)) = read_request(&message) else { return };
        (store_report(shared, report, &sender).await, reply)
    } else {
        let Some((output, sender, reply)) = read_request(&message) else { return };
        (store_output(shared, output, &sender).await, reply)
    };
    let receipt = match stored {
        Ok(receipt) => receipt,
        Err(error) if error.is_transient() => Receipt::TryAgain(error.to_string()),
        Err(RunError::Blob(error)) => Receipt::Incomplete(error.to_string()),
        Err(_) => Receipt::Closed,
    };
    shared.store.broker.send(reply, to_json(&receipt).into()).await;
}

/// The run and its open attempt, if that is `id` and the sender holds it.
async fn open_attempt(
    shared: &Shared,
    id: AttemptRef,
    runner: &RunnerName,
    sender: &Credential,
) -> Result<Option<(Arc<Record>, AttemptId)>, StoreError> {
    let held = |record: &Record| {
        let open = record.run().open_attempt()?;
        let is_meant = open.id == id.attempt || !Safeguard::RefusingClosedAttempts.is_on();
        if is_meant && open.belongs_to(runner, sender) { Some(open.id) } else { None }
    };
    let record = shared.runs.current_if(id.run, |record| held(record).is_some()).await?;
    Ok(record.and_then(|record| held(&record).map(|attempt| (record, attempt))))
}

/// During an upgrade, a newer replica may be able to read a run that this one has set aside.
fn refusal(shared: &Shared, id: AttemptRef) -> Receipt {
    shared.runs.index().set_aside_for(id.run).map_or(Receipt::Closed, Receipt::TryAgain)
}

async fn store_output(
    shared: &Shared,
    Output { id, runner, chunks }: Output,
    sender: &Credential,
) -> Result<Receipt, RunError> {
    if open_attempt(shared, id, &runner, sender).await?.is_none() {
        return Ok(refusal(shared, id));
    }
    shared.store.append_output(id, &chunks).await?;
    // The output is stored, and the next figure or the attempt's end will make up for this one.
    if let Some(usage) = last_usage(&chunks)
        && let Err(error) =
            engine::meter(&shared.runs, &id.run, id.attempt, usage, Actor::Runner(runner).into())
                .await
    {
        tracing::debug!("{id}: its spend so far is not journaled: {error}");
    }
    Ok(Receipt::Stored)
}

async fn store_report(
    shared: &Shared,
    Report { protocol, id, runner, outcome }: Report,
    sender: &Credential,
) -> Result<Receipt, RunError> {
    // Journaling it from here would drop what this build does not know.
    if protocol > PROTOCOL {
        return Ok(Receipt::TryAgain("this coordinator is older than the runner".to_owned()));
    }
    let Some((record, attempt)) = open_attempt(shared, id, &runner, sender).await? else {
        return Ok(refusal(shared, id));
    };
    let mut outcome = match outcome.unpack(&shared.store.blobs()).await {
        Err(BlobError::Refused(why)) => {
            Outcome::ended(End::Abandoned { reason: format!("its report is unreadable: {why}") })
        }
        unpacked => unpacked?,
    };
    if matches!(outcome.end, End::Abandoned { .. }) && outcome.usage.is_empty() {
        outcome.usage = shared.store.last_usage(id).await;
        if let Some(open) = record.run().open_attempt() {
            outcome.usage = open.usage_at_worst(outcome.usage);
        }
    }
    let known: Vec<_> = record.run().files().into_iter().flat_map(|files| files.blobs()).collect();
    let new: Vec<_> = outcome.blobs().filter(|id| !known.contains(id)).collect();
    shared.check_may_report(record.run(), &new).await?;
    shared.store.hold_all(new, Use::Run(id.run)).await?;

    let input = Input::Report { attempt, runner: runner.clone(), outcome: Box::new(outcome) };
    engine::decide(&shared.runs, &id.run, input, Actor::Runner(runner).into()).await?;
    Ok(Receipt::Stored)
}
