use std::time::Duration;

use async_nats::{Client, Request};
use hexfleet_client::nats::NatsAddress;
use hexfleet_protocol::dispatch::{Assignment, Orders, Topic, inbox_prefix};
use serde_json::{Value, json};
use uuid::Uuid;

use super::PATIENCE;

/// How long a request goes unanswered before it counts as ignored.
pub(crate) const SILENCE: Duration = Duration::from_secs(2);

/// The test itself, with a runner's credential.
pub(crate) struct Impostor {
    pub(crate) nats: Client,
    name: &'static str,
}

impl Impostor {
    pub(crate) async fn connect(url: &str, name: &'static str) -> Self {
        let nats =
            url.parse::<NatsAddress>().unwrap().connect(name, Some(inbox_prefix(name))).await;
        Self { nats: nats.unwrap(), name }
    }

    /// For a request that must be answered, however slow the machine is.
    pub(crate) async fn ask(&self, subject: String, body: &Value) -> Option<Value> {
        self.ask_within(*PATIENCE, subject, body).await
    }

    pub(crate) async fn ask_within(
        &self,
        bound: Duration,
        subject: String,
        body: &Value,
    ) -> Option<Value> {
        let request = Request::new().payload(body.to_string().into()).timeout(Some(bound));
        serde_json::from_slice(&self.nats.send_request(subject, request).await.ok()?.payload).ok()
    }

    /// Polls in the name of `runner`, until it is answered or `bound` is over.
    pub(crate) async fn poll(
        &self,
        bound: Duration,
        runner: &str,
        incarnation: &Value,
    ) -> Option<Orders> {
        let offer = json!({
            "name": runner, "incarnation": incarnation, "version": "", "slots": 1, "executor": "",
            "confined": false, "labels": {}, "secrets": [],
        });
        let poll = json!({ "offer": offer, "held": [], "warm": [], "draining": false });
        serde_json::from_value(self.ask_within(bound, Topic::Poll.subject(self.name), &poll).await?)
            .ok()
    }

    pub(crate) async fn take_work(&self) -> Assignment {
        let incarnation = json!(Uuid::new_v4());
        for _ in 0..60 {
            if let Some(assignment) = self
                .poll(SILENCE, self.name, &incarnation)
                .await
                .and_then(|mut orders| orders.start.pop())
            {
                return assignment;
            }
        }
        panic!("no work came");
    }
}
