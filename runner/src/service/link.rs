//! A runner's requests over NATS.

use std::time::Duration;

use async_nats::connection::State;
use async_nats::{Client, Request};
use hexfleet_client::nats::{NatsAddress, NatsError};
use hexfleet_kernel::RunnerName;
use hexfleet_protocol::dispatch::{Orders, POLL_HOLD, Poll, Receipt, Topic, inbox_prefix};
use hexfleet_protocol::to_json;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Short, since a lost poll is a missed heartbeat.
const POLL_BOUND: Duration = POLL_HOLD.saturating_mul(2);
/// The first is short, since NATS may have picked a replica that is frozen. The second suits a slow disk.
const STORE_BOUNDS: [Duration; 2] = [Duration::from_secs(2), Duration::from_secs(5)];

pub(super) struct Link {
    nats: Client,
    credential: String,
}

impl Link {
    pub(super) async fn connect(
        address: &NatsAddress,
        name: &RunnerName,
    ) -> Result<Self, NatsError> {
        let credential = address.credential();
        let nats = address
            .connect(&format!("hexfleet runner {name}"), Some(inbox_prefix(&credential)))
            .await?;
        Ok(Self { nats, credential })
    }

    pub(super) async fn poll(&self, poll: &Poll) -> Option<Orders> {
        self.ask(Topic::Poll, poll, POLL_BOUND).await
    }

    /// `None` if no answer came.
    pub(super) async fn store(&self, topic: Topic, message: &impl Serialize) -> Option<Receipt> {
        for bound in STORE_BOUNDS {
            if let Some(receipt) = self.ask(topic, message, bound).await {
                return Some(receipt);
            }
        }
        None
    }

    async fn ask<T: DeserializeOwned>(
        &self,
        topic: Topic,
        message: &impl Serialize,
        bound: Duration,
    ) -> Option<T> {
        // The client would save requests up, and deliver them all, stale, once NATS is back.
        if self.nats.connection_state() != State::Connected {
            return None;
        }
        let request = Request::new().payload(to_json(message).into()).timeout(Some(bound));
        let reply = self.nats.send_request(topic.subject(&self.credential), request).await.ok()?;
        serde_json::from_slice(&reply.payload)
            .inspect_err(|error| {
                tracing::warn!("cannot read the coordinator's answer; is it newer? {error}")
            })
            .ok()
    }
}
