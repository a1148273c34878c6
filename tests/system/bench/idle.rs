//! A real fleet whose runners do no work: they report each check as passed at once.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_nats::Request;
use futures_util::{StreamExt, stream};
use hexfleet_client::Client;
use hexfleet_client::nats::NatsAddress;
use hexfleet_kernel::attempt::{Exit, Intent, Outcome, StepResult};
use hexfleet_kernel::{Event, Incarnation, RunId};
use hexfleet_protocol::api::NewRun;
use hexfleet_protocol::blobs::{Hasher, Parcel};
use hexfleet_protocol::dispatch::{
    Assignment, Offer, Orders, POLL_HOLD, PROTOCOL, Poll, Receipt, Report, Topic, inbox_prefix,
};
use hexfleet_protocol::to_json;
use hexfleet_runner::holdings::{Holdings, RunnerAction};
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::runtime::Runtime;
use tokio::sync::watch;
use tokio::time::timeout;
use uuid::Uuid;

use super::flushing_fleet;
use crate::rig::{Fleet, Process, client, text};

const CREATED_AT_ONCE: usize = 100;
/// No step for this long means that the fleet is stuck.
const STALL: Duration = Duration::from_secs(30);

pub(super) struct IdleFleet {
    /// Dropped first, which ends the runners.
    pub(super) runtime: Runtime,
    pub(super) fleet: Fleet,
    pub(super) api: Client,
    /// How many results have been journaled.
    steps: watch::Sender<usize>,
}

impl IdleFleet {
    pub(super) fn start() -> Self {
        Self::of(flushing_fleet())
    }

    pub(super) fn of(fleet: Fleet) -> Self {
        let api = client(&fleet.server);
        Self { runtime: Runtime::new().unwrap(), fleet, api, steps: watch::Sender::new(0) }
    }

    /// What `hexfleet run` sends for a graph that visits one check `steps` times. Call it before
    /// there are runners.
    pub(super) fn sample(&self, steps: usize) -> NewRun {
        let project = self.fleet.project();
        project.graph(&format!(
            "a: {{command: {{run: ['true']}}, on: {{passed: a, failed: end}}, budget: {{visits: {steps}}}}}"
        ));
        let run = text(&project.json(&["run", "g", "--detach"])["run_id"]).to_owned();
        project.hexfleet(&["cancel", &run]).exits(0);
        let entries = self.runtime.block_on(self.api.events(&run)).unwrap();
        let Event::RunCreated(spec) = &entries[0].events[0] else { panic!("{entries:?}") };
        let new = NewRun::new(spec.origin.clone(), spec.plan.clone());
        NewRun { files: spec.files.clone(), metadata: spec.metadata.clone(), ..new }
    }

    pub(super) fn create(&self, count: usize, sample: &NewRun) {
        let create = async |_| {
            let run = NewRun { id: RunId(Uuid::new_v4()), ..sample.clone() };
            self.api.create(&run).await.unwrap();
        };
        self.runtime.block_on(stream::iter(0..count).for_each_concurrent(CREATED_AT_ONCE, create));
    }

    /// All connect before any asks for work.
    pub(super) fn add_runners(&self, count: usize, slots: usize) {
        let address: NatsAddress = self.fleet.nats_url.parse().unwrap();
        let connect = |n| IdleRunner::connect(&address, n, slots, self.steps.clone());
        let runners: Vec<_> = (0..count).map(|n| self.runtime.block_on(connect(n))).collect();
        for runner in runners {
            self.runtime.spawn(Arc::new(runner).serve());
        }
    }

    /// Kills the coordinator, and turns to `replica`, which is at `server`.
    pub(super) fn follow(&mut self, replica: Process, server: String) {
        (self.api, self.fleet.coordinator) = (client(&server), replica);
        self.fleet.server = server;
    }

    pub(super) fn steps(&self) -> usize {
        *self.steps.borrow()
    }

    /// Returns the time at which `total` results have been journaled.
    pub(super) fn reach(&self, total: usize) -> Instant {
        let mut steps = self.steps.subscribe();
        self.runtime.block_on(async {
            while *steps.borrow_and_update() < total {
                timeout(STALL, steps.changed()).await.expect("another step").unwrap();
            }
        });
        Instant::now()
    }

    /// From the creation of `runs` to the last result of the last of them.
    pub(super) fn time_runs(&self, runs: usize, steps: usize, sample: &NewRun) -> Duration {
        let (start, before) = (Instant::now(), self.steps());
        self.create(runs, sample);
        self.reach(before + runs * steps) - start
    }
}

struct IdleRunner {
    nats: async_nats::Client,
    credential: String,
    offer: Offer,
    holdings: Mutex<Holdings>,
    steps: watch::Sender<usize>,
}

impl IdleRunner {
    async fn connect(
        address: &NatsAddress,
        n: usize,
        slots: usize,
        steps: watch::Sender<usize>,
    ) -> Self {
        let credential = address.credential();
        let nats = address.connect("idle", Some(inbox_prefix(&credential))).await.unwrap();
        let offer = Offer {
            knows_outside: true,
            forges: Default::default(),
            providers: Default::default(),
            name: format!("idle-{n}").parse().unwrap(),
            incarnation: Incarnation(Uuid::new_v4()),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            slots,
            executor: "idle".to_owned(),
            confined: false,
            image: None,
            labels: BTreeMap::new(),
            secrets: BTreeSet::new(),
            protocol: PROTOCOL,
            limits: Default::default(),
        };
        Self { nats, credential, offer, holdings: Mutex::default(), steps }
    }

    async fn serve(self: Arc<Self>) {
        let mut warm = BTreeSet::new();
        loop {
            let (offer, held) = (self.offer.clone(), self.holdings.lock().held());
            let poll = Poll {
                offer,
                held,
                warm: warm.clone(),
                draining: false,
                trouble: None,
                warmth: Default::default(),
            };
            let Some(orders) = self.ask::<Orders>(Topic::Poll, &poll).await else { continue };
            for action in self.holdings.lock().handle_orders(&orders) {
                if let RunnerAction::Start(assignment) = action {
                    warm.insert(assignment.id.run);
                    tokio::spawn(Arc::clone(&self).pass(assignment));
                }
            }
            warm.retain(|run| !orders.forget.contains(run));
        }
    }

    async fn pass(self: Arc<Self>, Assignment { id, intent, .. }: Assignment) {
        let intent: Intent = serde_json::from_str(intent.unwrap().get()).unwrap();
        let step = StepResult {
            label: "true".to_owned(),
            exit: Some(Exit::Code(0)),
            excerpt: String::new(),
            digest: Hasher::of(b""),
            stable_digest: None,
        };
        let outcome = Outcome { steps: vec![step], files: intent.files, ..Outcome::default() };
        let runner = self.offer.name.clone();
        let report = Report { protocol: PROTOCOL, id, runner, outcome: Parcel::Inline(outcome) };
        self.holdings.lock().handle_report(id);
        loop {
            let receipt = self.ask::<Receipt>(Topic::Report, &report).await;
            if !self.holdings.lock().handle_receipt(id, receipt.as_ref()) {
                return self.steps.send_modify(|steps| *steps += 1);
            }
        }
    }

    async fn ask<T: DeserializeOwned>(&self, topic: Topic, message: &impl Serialize) -> Option<T> {
        let request = Request::new().payload(to_json(message).into()).timeout(Some(POLL_HOLD * 2));
        let Ok(reply) = self.nats.send_request(topic.subject(&self.credential), request).await
        else {
            // A closed connection fails at once, and a loop that never yields would keep the runtime from ending.
            tokio::task::yield_now().await;
            return None;
        };
        Some(serde_json::from_slice(&reply.payload).unwrap())
    }
}
