//! A coordinator: all of the product's own tasks, started on a simulated connection and clock.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use hexfleet_engine::Clock;
use hexfleet_kernel::{Run, RunId, Timestamp};
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use uuid::Uuid;

use super::nats::Connection;
use super::promises::Promise;
use super::world::{self, World};
use crate::store::Store;
use crate::{CoordinatorOptions, Shared};

const LEASE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Replica {
    /// Absent until it has read the journal.
    pub(super) shared: Option<Arc<Shared>>,
    /// The process, and the requests that it serves. A crash drops them.
    pub(super) tasks: JoinSet<()>,
    /// NATS tells it that it leads until then, whoever has the lease.
    pub(super) deluded_until: Option<Timestamp>,
}

struct SeededClock {
    epoch: Instant,
    rng: Mutex<Rng>,
}

impl Clock for SeededClock {
    fn now(&self) -> Timestamp {
        Timestamp(0) + self.epoch.elapsed()
    }

    fn random_id(&self) -> Uuid {
        Uuid::from_u128(self.rng.lock().u128(..))
    }
}

pub(super) fn boot(world: &mut World, n: usize) {
    let clock = Arc::new(SeededClock { epoch: world.epoch, rng: Mutex::new(world.rng.fork()) });
    world.replicas[n].tasks.spawn(async move {
        let (shared, mut tasks) = loop {
            let store = Store::new(Arc::new(Connection(n)), clock.clone());
            match Shared::start(store, &options(), b"key").await {
                Ok(started) => break started,
                Err(_) => sleep(Duration::from_secs(1)).await,
            }
        };
        world::with(|world| world.replicas[n].shared = Some(shared));
        let how = format!("a task of a coordinator has stopped: {:?}", tasks.join_next().await);
        world::with(|world| world.report(Err((Promise::EveryRunEndsOrSaysWhy, how))));
    });
}

fn options() -> CoordinatorOptions {
    CoordinatorOptions {
        nats: "simulated".parse().unwrap(),
        listen: ([127, 0, 0, 1], 0).into(),
        admin_token: "token".to_owned(),
        lease: LEASE,
        replicas: 1,
        retention: None,
        tls: None,
        secrets_keys: Vec::new(),
        rate_limit: NonZeroU32::MAX,
        webhook: None,
        notify: Default::default(),
        forges: Default::default(),
        public_url: None,
        sign_on: None,
    }
}

/// Whether the replica has nothing more to do for the run, until a user acts.
pub(super) fn is_at_rest(shared: &Shared, run: RunId) -> bool {
    let Some(record) = shared.runs.current(run) else { return true };
    let run = record.run();
    let is_held = held_up(shared, run)
        .is_some_and(|why| why.contains("lacks") || why.contains("`batch resume"));
    let waits_for_children = run.open_children().next().is_some();
    (run.is_paused() || run.question().is_some() || is_held || waits_for_children)
        && run.family(&shared.runs).child_actions().is_empty()
}

pub(super) fn held_up(shared: &Shared, run: &Run) -> Option<String> {
    shared.scheduler_briefed_on(Some(run)).held_up(run)
}
