//! A sender of webhooks, in a world whose machines fail. It sends each until it is answered, and some twice.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use hexfleet_kernel::plan::{Purpose, Source};
use hexfleet_kernel::run::Disposition;
use hexfleet_kernel::{Event, Person, Timestamp, TriggerName};
use hexfleet_ops::triggers::Occasion;
use hexfleet_protocol::api::launches::OwnFiles;
use hexfleet_protocol::api::triggers::{EventState, NewTrigger};
use hexfleet_protocol::journal::Actor;
use hexfleet_protocol::record::Record;
use serde_json::json;
use tokio::task::LocalSet;

use super::user::{handler, request};
use super::world::{self, WORLD, World};
use super::{SETTLING, STORM, faults};
use crate::batches::BatchError;
use crate::runs::RunError;
use crate::triggers::{Arrival, Caller, TriggerError};

const SEEDS: u64 = 20;
const EVENTS: usize = 50;
/// That of every other seed.
const LOW_CAP: usize = 30;
const GRAPH: &str = "{name: g, entry: a, nodes: {a: {command: {run: [t]}, on: {passed: end}}, end: {terminal: succeeded}}}";

/// Whether the sender was told that each event has been taken in, or else that it was skipped.
type Receipts = Rc<RefCell<BTreeMap<usize, Vec<bool>>>>;

fn name() -> TriggerName {
    "alerts".parse().unwrap()
}

fn as_answer(error: TriggerError) -> BatchError {
    match error {
        TriggerError::Run(error) => error.into(),
        other => RunError::Refused(other.to_string()).into(),
    }
}

fn set_trigger(world: &mut World, cap: usize, receipts: Receipts) {
    let spec = format!(
        "{{on: {{webhook: true}}, repo: /origin, graph: g, prompt: '{{{{event.n}}}}', overlap: allow, max_per_day: {cap}}}"
    );
    let new = NewTrigger {
        spec: hexfleet_ops::triggers::read(&Source::new("t", spec)).unwrap(),
        own: OwnFiles {
            graphs: [("g".to_owned(), GRAPH.to_owned())].into(),
            ..OwnFiles::default()
        },
        new_secret: false,
        request: Some(world.uuid()),
    };
    let serve = handler(async move |shared| {
        let caller = Caller { name: &Person::admin(), is_admin: true };
        let definition = shared.define(&name(), new.clone(), None, caller).map_err(as_answer)?;
        shared.store_trigger(&Arc::new(definition), caller).await.map_err(as_answer)
    });
    request(world, serve, move |world, answer| {
        assert_eq!(answer, Ok(()), "the trigger is refused");
        for n in 0..EVENTS {
            let at = STORM.mul_f64(world.rng.f64());
            let again = (world.rng.u8(..3) == 0).then(|| at + world.millis(0..3000));
            for delay in [at].into_iter().chain(again) {
                let receipts = Rc::clone(&receipts);
                world.open_requests += 1;
                world.after(delay, move |world| send(world, n, receipts));
            }
        }
    });
}

fn send(world: &mut World, n: usize, receipts: Receipts) {
    world.open_requests -= 1;
    let serve = handler(async move |shared| {
        if shared.triggers.definition(&name()).is_none() {
            shared.store.catch_up().await.map_err(RunError::from)?;
        }
        let definition = shared.triggers.definition(&name()).expect("it was set");
        let arrival = Arrival::new(
            definition.id_of(&n.to_string()),
            Occasion::Webhook { body: json!({ "n": n }) },
        );
        let (event, _) =
            shared.offer(&definition, arrival, Actor::Driver.into()).await.map_err(as_answer)?;
        receipts.borrow_mut().entry(n).or_default().push(event.result.state != EventState::Skipped);
        Ok(())
    });
    request(world, serve, |_, answer| assert_eq!(answer, Ok(()), "an event is refused"));
}

fn is_over(world: &mut World) -> bool {
    world.look_around();
    let has_no_open_event = |replica: &super::replica::Replica| {
        let open = replica
            .shared
            .as_ref()
            .and_then(|shared| shared.triggers.with(&name(), |trigger| trigger.open.len()));
        open == Some(0)
    };
    world.now > Timestamp(0) + STORM
        && world.open_requests == 0
        && world.replicas.iter().all(has_no_open_event)
}

/// Returns the world at its end.
fn play(seed: u64, cap: usize, receipts: &Receipts) -> World {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build().unwrap();
    LocalSet::new().block_on(&runtime, async {
        WORLD.set(Some(World::new(seed, false)));
        world::with(|world| set_trigger(world, cap, Rc::clone(receipts)));
        world::with(faults::plan);
        let mut now = Timestamp(0);
        while !world::with(is_over) {
            assert!(now < Timestamp(0) + STORM + SETTLING, "seed {seed} does not settle");
            now = now + Duration::from_secs(1);
            world::run_until(now).await;
        }
        WORLD.take().unwrap()
    })
}

#[test]
fn a_thousand_events_give_exactly_the_runs_that_they_should() {
    let (mut met, mut unlaunched) = (std::collections::BTreeSet::new(), 0);
    for seed in 0..SEEDS {
        let (cap, receipts) = (if seed % 2 == 0 { EVENTS } else { LOW_CAP }, Receipts::default());
        let world = play(seed, cap, &receipts);
        let made =
            world.entries.iter().flat_map(|(_, entry)| &entry.events).filter_map(
                |event| match event {
                    Event::RunCreated(spec) if spec.plan.purpose() == Purpose::Work => {
                        spec.plan.prompt.as_ref()?.parse().ok()
                    }
                    _ => None,
                },
            );
        let mut runs: Vec<usize> = made.collect();
        let receipts = receipts.borrow();
        assert_eq!(receipts.len(), EVENTS, "seed {seed}");
        assert!(
            receipts.values().all(|told| told.iter().all(|one| *one == told[0])),
            "seed {seed}: {receipts:?}"
        );
        let taken = Vec::from_iter(receipts.iter().filter(|(_, told)| told[0]).map(|(n, _)| *n));
        // An event whose clone has lost more attempts than any run may fails, and says so.
        let failed = world.shared().triggers.with(&name(), |trigger| {
            let has_no_run = |n: &&usize| {
                let event = trigger.event(trigger.definition.id_of(&n.to_string()));
                event.is_some_and(|event| {
                    event.result.state == EventState::Failed && event.result.run_id.is_none()
                })
            };
            Vec::from_iter(taken.iter().filter(has_no_run).copied())
        });
        let failed = failed.unwrap();
        let is_worn_out = |record: &&Record| {
            let run = record.run();
            run.plan().purpose() == Purpose::Clone
                && run.disposition() == Some(Disposition::Failed)
                && run.attempts() > 3
        };
        assert_eq!(failed.len(), world.records.values().filter(is_worn_out).count(), "seed {seed}");
        unlaunched += failed.len();
        runs.extend(failed);
        runs.sort_unstable();
        assert_eq!((runs.len(), &runs), (cap, &taken), "seed {seed}");
        assert_eq!(world.breach, None, "seed {seed}");
        met.extend(world.met);
        met.extend(
            receipts.values().any(|told| told.len() > 1).then_some("an event that came twice"),
        );
    }
    println!("{unlaunched} launches failed");
    assert!(unlaunched <= 5, "{unlaunched} launches failed");
    for trouble in
        ["an event that came twice", "an uncertain append", "a lost message", "two leaders"]
    {
        assert!(met.contains(trouble), "no seed met {trouble}");
    }
}
