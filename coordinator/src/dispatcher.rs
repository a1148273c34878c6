//! Puts polls, journal changes and time in one order for the scheduler, and does what it asks.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_nats::Message;
use bytes::Bytes;
use futures_util::StreamExt;
use hexfleet_engine::{self as engine, Safeguard};
use hexfleet_kernel::config::Provider;
use hexfleet_kernel::{Incarnation, Input, RunId};
use hexfleet_protocol::dispatch::{
    Assignment, AttemptRef, Orders, POLL_HOLD, Poll, Steer, Terms, Topic,
};
use hexfleet_protocol::journal::Actor;
use hexfleet_protocol::models::AllowedModels;
use hexfleet_protocol::{to_json, to_raw_json};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior};

use crate::Shared;
use crate::allowances::Allowances;
use crate::intake::read_request;
use crate::scheduler::Due;
use crate::store::{StoreError, Subscription};

const TICK: Duration = Duration::from_millis(200);
/// A longer gap between echoes means that runners may not have been heard either.
const OUTAGE: Duration = Duration::from_millis(1500);
const INLINE_INTENT_BYTES: usize = 16 * 1024;

pub(crate) struct Dispatcher {
    shared: Arc<Shared>,
    changes: mpsc::UnboundedReceiver<RunId>,
    polls: Subscription,
    /// We send ourselves a message each tick. Leases age only as those come back.
    echo_subject: String,
    echoes: Subscription,
    last_echo: Instant,
    was_leader: bool,
    /// Polls that wait for an answer: where to send it, and when they came.
    parked: HashMap<Incarnation, (String, Instant)>,
    acting: JoinSet<RunId>,
    tending: JoinSet<RunId>,
    allowances: Allowances,
}

impl Dispatcher {
    pub(crate) async fn subscribe(
        shared: Arc<Shared>,
        changes: mpsc::UnboundedReceiver<RunId>,
    ) -> Result<Self, StoreError> {
        let broker = &shared.store.broker;
        let echo_subject = format!("_INBOX.{}", shared.store.clock.random_id().simple());
        // Every replica hears every poll, so any can say what a run waits for.
        let polls = broker.subscribe(Topic::Poll.subject("*"), None).await?;
        let echoes = broker.subscribe(echo_subject.clone(), None).await?;
        Ok(Self {
            shared,
            changes,
            polls,
            echo_subject,
            echoes,
            last_echo: Instant::now(),
            was_leader: false,
            parked: HashMap::new(),
            acting: JoinSet::new(),
            tending: JoinSet::new(),
            allowances: Allowances::default(),
        })
    }

    pub(crate) async fn run(mut self) {
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let mut has_ticked = false;
            tokio::select! {
                // A fixed order lets the simulation repeat a seed. The sources that cannot flood come first.
                biased;
                _ = ticks.tick() => {
                    has_ticked = true;
                    self.shared.store.broker.send(self.echo_subject.clone(), Bytes::new()).await;
                }
                Some(_) = self.echoes.next() => self.handle_echo(),
                Some(acted) = self.acting.join_next() => {
                    let run = acted.expect("journaling does not panic");
                    self.refresh(run);
                    self.shared.scheduler.lock().handle_acted(run);
                }
                Some(tended) = self.tending.join_next() => {
                    self.shared.runs.index().handle_tended(tended.expect("journaling does not panic"));
                }
                Some(()) = self.allowances.granted() => {}
                Some(message) = self.polls.next() => self.handle_poll(&message),
                Some(run) = self.changes.recv() => self.refresh(run),
            }

            // Asked first: a replica catches up before it leads, so all its changes are queued by now.
            let leads = self.shared.leadership.is_held();
            while let Ok(run) = self.changes.try_recv() {
                self.refresh(run);
            }
            if leads != std::mem::replace(&mut self.was_leader, leads) {
                self.shared.scheduler.lock().handle_new_term();
            }

            if leads {
                self.act();
                self.tend();
                self.allowances.grant_next(&self.shared);
                self.answer_polls(has_ticked).await;
            } else if has_ticked {
                self.parked.retain(|_, (_, since)| since.elapsed() < POLL_HOLD);
            }
        }
    }

    fn refresh(&self, run: RunId) {
        // Locked first, since a run's last record also reaches the scheduler as that is shelved.
        let mut scheduler = self.shared.scheduler.lock();
        let (head, is_set_aside, is_shelved) = {
            let index = self.shared.runs.index();
            (index.head(run), index.set_aside_for(run).is_some(), index.is_shelved(run))
        };
        if is_set_aside {
            scheduler.handle_set_aside(run);
        } else if !is_shelved {
            scheduler.handle_run(run, head.as_ref().map(|head| head.record.run()));
        }
    }

    fn handle_poll(&mut self, message: &Message) {
        let Some((poll, sender, reply)) = read_request::<Poll>(message) else { return };
        let runner = poll.offer.incarnation;
        let mut scheduler = self.shared.scheduler.lock();
        if !scheduler.handle_poll(poll, sender) {
            return;
        }
        self.parked.insert(runner, (reply, Instant::now()));
        for (id, draw) in scheduler.behind_gateway(runner) {
            if let Some(draw) = draw.filter(|_| self.was_leader) {
                self.allowances.handle_draw(id, draw);
            }
        }
    }

    fn handle_echo(&mut self) {
        let gap = std::mem::replace(&mut self.last_echo, Instant::now()).elapsed();
        let mut scheduler = self.shared.scheduler.lock();
        if gap >= OUTAGE && Safeguard::ForgivingOutages.is_on() {
            scheduler.handle_new_term();
        } else {
            scheduler.handle_time(gap);
        }
    }

    fn act(&mut self) {
        let actions = self.shared.briefed_scheduler().poll_actions(self.shared.store.clock.now());
        for (run, input) in actions {
            let shared = Arc::clone(&self.shared);
            self.acting.spawn(async move {
                let (runs, driver) = (&shared.runs, Actor::Driver.into());
                let decided = if let Input::Lost { attempt, cause } = input {
                    tracing::warn!("{run}.{attempt}: its lease has lapsed");
                    let usage = shared.store.last_usage(AttemptRef { run, attempt }).await;
                    engine::lose(runs, &run, attempt, cause, usage, driver).await
                } else {
                    engine::decide(runs, &run, input, driver).await
                };
                if let Err(error) = decided {
                    tracing::debug!("{run}: {error}");
                    // The scheduler will ask again if it still applies.
                    tokio::time::sleep(TICK).await;
                }
                run
            });
        }
    }

    fn tend(&mut self) {
        let due = self.shared.runs.index().poll_child_actions();
        for (parent, actions) in due {
            let shared = Arc::clone(&self.shared);
            self.tending.spawn(async move {
                for action in actions {
                    if let Err(error) = engine::carry_out(&shared.runs, &parent, action).await {
                        tracing::debug!("the family of {parent}: {error}");
                        tokio::time::sleep(TICK).await;
                    }
                }
                parent
            });
        }
    }

    async fn answer_polls(&mut self, has_ticked: bool) {
        let is_due = |since: &Instant| since.elapsed() + TICK >= POLL_HOLD;
        let mut runners = self.shared.scheduler.lock().poll_stirred();
        if has_ticked {
            runners.extend(
                self.parked.iter().filter(|(_, (_, since))| is_due(since)).map(|(id, _)| id),
            );
        }
        for runner in runners {
            let Some((reply, since)) = self.parked.remove(&runner) else { continue };
            let is_due = is_due(&since);
            let (terms, answers_a_draw) = self.terms_for(runner);
            let due = self.shared.scheduler.lock().poll_orders(runner, is_due || answers_a_draw);
            match due {
                Some(Due { start, stop, discard, forget, steer }) => {
                    let steer =
                        steer.and_then(|(id, number)| self.steer(id, number)).into_iter().collect();
                    let start = start.into_iter().filter_map(|id| self.assignment(id)).collect();
                    let models = if terms.is_empty() {
                        AllowedModels::default()
                    } else {
                        self.shared.pool.settings().models.clone()
                    };
                    let orders =
                        to_json(&Orders { start, stop, discard, forget, steer, terms, models });
                    // If this is lost, the runner polls again.
                    self.shared.store.broker.send(reply, orders.into()).await;
                }
                None if is_due => {}
                None => drop(self.parked.insert(runner, (reply, since))),
            }
        }
    }

    /// The terms of the attempts behind the runner's gateway, and whether any answers a draw.
    fn terms_for(&self, runner: Incarnation) -> (Vec<(AttemptRef, Terms)>, bool) {
        let attempts = self.shared.scheduler.lock().behind_gateway(runner);
        let (mut all, mut answers_a_draw) = (Vec::new(), false);
        for (id, draw) in attempts {
            let Some(terms) = self.allowances.terms(&self.shared, id, draw.as_ref()) else {
                continue;
            };
            answers_a_draw |= draw.is_some_and(|draw| terms.answer(&draw));
            all.push((id, terms));
        }
        (all, answers_a_draw)
    }

    fn steer(&self, id: AttemptRef, number: usize) -> Option<Steer> {
        let record = self.shared.runs.current(id.run)?;
        record.run().open_attempt().filter(|open| open.id == id.attempt)?;
        let text = record.run().live_steers().nth(number)?.clone();
        Some(Steer { id, number, text })
    }

    fn assignment(&self, id: AttemptRef) -> Option<Assignment> {
        let record = self.shared.runs.current(id.run)?;
        let intent =
            self.shared.intent_of(record.run()).filter(|intent| intent.attempt == id.attempt)?;
        let has_secrets = !self.shared.personal_secrets(record.run(), &Provider::ALL).is_empty();
        let intent =
            Some(to_raw_json(&intent)).filter(|json| json.get().len() <= INLINE_INTENT_BYTES);
        Some(Assignment { id, token: self.shared.tokens.for_attempt(id), intent, has_secrets })
    }
}
