//! The scheduler's state, as users are told it.

use std::collections::BTreeMap;

use hexfleet_kernel::{Person, Plan, Run, Timestamp, text};
use hexfleet_protocol::api::Slice;
use hexfleet_protocol::api::pool::{QueuedRun, RunnerView};
use hexfleet_protocol::dispatch::{AttemptRef, Poll, Stage};
use hexfleet_protocol::view::PAGE_SIZE;

use super::fairness::{Claim, Queues, Tally, Waiting};
use super::{Demand, Need, PRESENCE, Scheduler, trouble_of};

impl Scheduler {
    /// What a waiting run waits for, in words.
    pub(crate) fn held_up(&self, run: &Run) -> Option<String> {
        let Some(demand) = Demand::of(run) else { return self.obstacle(run) };
        let waiting = Waiting { id: run.spec().id, claim: &Claim::of(run), demand: &demand };
        Some(self.wait_of(waiting, &Tally::new(self)))
    }

    fn wait_of<'a>(&'a self, waiting: Waiting<'a>, tally: &Tally<'a>) -> String {
        let (demand, mut suitable) = (waiting.demand, self.suitable(waiting.demand).peekable());
        if let Some(hold) = tally.hold_on(waiting) {
            hold.to_string()
        } else if self.heard().next().is_none() {
            "a runner: none is connected. Start one with `hexfleet runner`".to_owned()
        } else if suitable.peek().is_none() {
            let obstacles = self.heard().map(|poll @ Poll { offer, .. }| {
                match (demand.obstacle(offer, &self.settings), trouble_of(poll)) {
                    (Some(obstacle), _) => format!("{} {obstacle}", offer.name),
                    (None, Some(trouble)) => format!("{} takes no work ({trouble})", offer.name),
                    (None, None) => format!("{} is draining", offer.name),
                }
            });
            let obstacles = text::some_of(obstacles);
            let own = if obstacles.contains("--secret") {
                ". `hexfleet secret set` stores one of your own"
            } else {
                ""
            };
            format!("a runner that can take `{}`: {obstacles}{own}", demand.node)
        } else {
            format!("a free slot on {}", text::some_of(suitable.map(|poll| &poll.offer.name)))
        }
    }

    /// Why `plan` should not even start: runners are connected, and each refuses some node of it.
    pub(crate) fn refusal(&self, plan: &Plan, owner: &Person) -> Option<String> {
        plan.graph
            .nodes
            .iter()
            .filter(|(_, node)| node.is_sandboxed() || plan.is_cloning() && node.is_attempted())
            .find_map(|(id, _)| {
                let demand = Demand::at(plan, id, owner.clone());
                let refusal = |Poll { offer, .. }: &Poll| {
                    Some(format!("{} {}", offer.name, demand.refusal(offer, &self.settings)?))
                };
                let refusals: Vec<_> = self.heard().map(refusal).collect::<Option<_>>()?;
                (!refusals.is_empty())
                    .then(|| format!("no runner would take `{id}`: {}", text::some_of(refusals)))
            })
    }

    /// In the order of service, if every run got a slot and none gave one back.
    pub(crate) fn queue(&self, slice: Slice) -> (Vec<QueuedRun>, Option<u32>) {
        let (now, mut ahead, mut queues) = (Tally::new(self), Tally::new(self), Queues::new(self));
        let in_order = std::iter::from_fn(|| {
            queues.next(&ahead).inspect(|waiting| ahead.give_slot(waiting.claim))
        });
        let (held, ready): (Vec<_>, Vec<_>) =
            in_order.partition(|&waiting| now.hold_on(waiting).is_some());
        let (page, next) = slice.of(ready.into_iter().chain(held), PAGE_SIZE);
        let describe = |waiting @ Waiting { claim, demand, .. }| QueuedRun {
            run_id: claim.alias.to_string(),
            owner: claim.owner.clone(),
            priority: claim.priority,
            node: demand.node.clone(),
            since_ms: demand.since,
            waiting_for: self.wait_of(waiting, &now),
        };
        (page.into_iter().map(describe).collect(), next)
    }

    /// For each person with an unfinished run: the slots that they hold, and their runs that wait for one.
    pub(crate) fn shares(&self) -> BTreeMap<Person, (usize, usize)> {
        let mut shares = BTreeMap::<_, (usize, usize)>::new();
        for (tracked, claim) in self.claims() {
            let (running, waiting) = shares.entry(claim.owner.clone()).or_default();
            *running += usize::from(tracked.occupies());
            *waiting += usize::from(!tracked.occupies() && matches!(tracked.need, Need::Runner(_)));
        }
        shares
    }

    fn obstacle(&self, run: &Run) -> Option<String> {
        let id = AttemptRef { run: run.spec().id, attempt: run.open_attempt()?.id };
        let holder = self.runners.get(&self.runs.get(&id.run)?.holder?)?;
        match &holder.poll.held.iter().find(|held| held.id == id)?.stage {
            Stage::Reporting { obstacle: Some(why) } => {
                Some(format!("its result to be stored: {why}"))
            }
            _ => None,
        }
    }

    /// Since when each waiting run has waited, and whether a pause or a budget holds it back.
    pub(crate) fn waits(&self) -> Vec<(Timestamp, bool)> {
        let (tally, mut queues) = (Tally::new(self), Queues::new(self));
        std::iter::from_fn(|| queues.next(&tally))
            .map(|waiting| (waiting.demand.since, tally.hold_on(waiting).is_some()))
            .collect()
    }

    pub(crate) fn connected(&self) -> Vec<RunnerView> {
        self.heard().map(|poll| self.view(poll)).collect()
    }

    /// Also lists one that has fallen silent, for as long as it holds attempts.
    pub(crate) fn runners(&self) -> Vec<RunnerView> {
        let mut views = self.connected();
        for (&id, seen) in &self.runners {
            let silence = self.clock - seen.at;
            if silence > PRESENCE && self.busy(id) > 0 {
                let trouble = Some(format!("it has been silent for {} s", silence.as_secs()));
                views.push(RunnerView { trouble, ..self.view(&seen.poll) });
            }
        }
        views.sort_by(|a, b| a.name.cmp(&b.name));
        views
    }

    fn view(&self, poll @ Poll { offer, .. }: &Poll) -> RunnerView {
        let mut used_by = BTreeMap::new();
        self.tenants(offer.incarnation)
            .for_each(|claim| *used_by.entry(claim.owner.clone()).or_default() += 1);
        RunnerView {
            name: offer.name.clone(),
            version: offer.version.clone(),
            executor: offer.executor.clone(),
            image: offer.image.clone(),
            labels: offer.labels.clone(),
            secrets: offer.secrets.clone(),
            slots: offer.slots,
            busy: self.busy(offer.incarnation),
            draining: self.is_draining(poll),
            trouble: trouble_of(poll),
            used_by,
            limits: offer.limits.clone(),
        }
    }
}
