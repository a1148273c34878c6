//! Answers gateways' draws on the budgets. The kernel sizes each grant, and the journal keeps it.
//!
//! Only the leader grants, and one draw at a time, so that each sees all the grants before it.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use hexfleet_engine as engine;
use hexfleet_kernel::spend::{Allowance, Balance, Cap, Draw, Want};
use hexfleet_kernel::{Input, Person, Run};
use hexfleet_protocol::dispatch::{AttemptRef, Terms};
use hexfleet_protocol::journal::Actor;
use hexfleet_protocol::record::Record;
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::Shared;
use crate::runs::drawn::Payer;

/// A draw that waits comes again with each poll, and so renews its recall before this is over.
const RECALL_LASTS: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(crate) struct Allowances {
    waiting: VecDeque<(AttemptRef, Draw)>,
    /// Gives the owner of an attempt that has to wait for others.
    granting: JoinSet<Option<Person>>,
    /// When an attempt of each person last had to wait. All who share a budget have one owner.
    recalls: BTreeMap<Person, Instant>,
}

impl Allowances {
    pub(crate) fn handle_draw(&mut self, id: AttemptRef, draw: Draw) {
        match self.waiting.iter_mut().find(|(other, _)| *other == id) {
            Some((_, earlier)) => *earlier = draw,
            None => self.waiting.push_back((id, draw)),
        }
    }

    /// Starts on the next draw, unless one is being journaled.
    pub(crate) fn grant_next(&mut self, shared: &Arc<Shared>) {
        if self.granting.is_empty()
            && let Some((id, draw)) = self.waiting.pop_front()
        {
            self.granting.spawn(grant(Arc::clone(shared), id, draw));
        }
    }

    /// Waits until a draw has been journaled, or has failed. Safe to cancel.
    pub(crate) async fn granted(&mut self) -> Option<()> {
        let short = self.granting.join_next().await?.expect("journaling does not panic");
        self.recalls.retain(|_, since| since.elapsed() < RECALL_LASTS);
        self.recalls.extend(short.map(|owner| (owner, Instant::now())));
        Some(())
    }

    /// `None` if the attempt is closed.
    pub(crate) fn terms(
        &self,
        shared: &Shared,
        id: AttemptRef,
        draw: Option<&Draw>,
    ) -> Option<Terms> {
        let record = record_of(shared, id)?;
        let run = record.run();
        let caps = caps_on(shared, run).into_iter().map(|(_, cap)| Allowance::from(cap));
        let bounds = caps.fold(run.family(&*shared.runs.index()).bounds(), Allowance::within);
        let is_spent =
            |draw: &Draw| draw.want == Want::NextReply && draw.finds_spent(&balances(shared, id));
        let recall = self.recalls.get(&run.spec().metadata.owner());
        Some(Terms {
            grant: run.open_attempt()?.grant.unwrap_or_default().under(bounds),
            is_spent: draw.is_some_and(is_spent),
            is_recalled: recall.is_some_and(|since| since.elapsed() < RECALL_LASTS),
        })
    }
}

async fn grant(shared: Arc<Shared>, id: AttemptRef, draw: Draw) -> Option<Person> {
    let balances = balances(&shared, id);
    let may_wait = draw.want == Want::NextReply && !draw.finds_spent(&balances);
    let input = Input::Draw { attempt: id.attempt, draw: draw.clone(), balances };
    match engine::decide(&shared.runs, &id.run, input, Actor::Driver.into()).await {
        Ok(record) => {
            let grant = record.run().open_attempt()?.grant;
            let is_answered = grant.is_some_and(|grant| grant.answers(&draw));
            if may_wait && !is_answered { Some(record.run().spec().metadata.owner()) } else { None }
        }
        Err(error) => {
            tracing::debug!("{id}: its draw is not journaled: {error}");
            // The grant may be stored all the same, and the next draw has to see it.
            let _ = shared.store.catch_up().await;
            None
        }
    }
}

fn record_of(shared: &Shared, id: AttemptRef) -> Option<Arc<Record>> {
    let is_open = |record: &Arc<Record>| {
        record.run().open_attempt().is_some_and(|open| open.id == id.attempt)
    };
    shared.runs.current(id.run).filter(is_open)
}

/// The budgets of the run's batch and of its owner's day, where it has such.
fn caps_on(shared: &Shared, run: &Run) -> Vec<(Payer, Cap)> {
    let cap_of = |payer: Payer| {
        let cap = match &payer {
            Payer::Person(person) => shared.pool.settings().daily_budget_of(person),
            Payer::Batch(batch) => shared.batches.get(*batch)?.budget,
        };
        if cap == Cap::default() { None } else { Some((payer, cap)) }
    };
    Payer::all_of(&run.spec().metadata).filter_map(cap_of).collect()
}

/// Every budget that the attempt is under.
fn balances(shared: &Shared, id: AttemptRef) -> Vec<Balance> {
    let Some(record) = record_of(shared, id) else { return Vec::new() };
    let (caps, today) = (caps_on(shared, record.run()), shared.store.clock.now().day());
    // All figures are read under one lock, so an attempt that ends meanwhile is counted exactly once.
    let index = shared.runs.index();
    let Some(head) = index.head(id.run) else { return Vec::new() };
    let mut balances = head.record.run().family(&*index).balances();
    for (payer, cap) in caps {
        let ended = match &payer {
            Payer::Person(person) => index.spend.spent_on(person, &today),
            Payer::Batch(batch) => index.spend.spent_by(*batch),
        };
        balances.push(index.spend.drawn.balance(&payer, cap, &ended, Some(id.run)));
    }
    balances
}
