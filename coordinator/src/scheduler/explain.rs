//! The scheduler's state, as users are told it.

use std::collections::{BTreeMap, BTreeSet};

use hexfleet_kernel::plan::Purpose;
use hexfleet_kernel::{Person, Plan, Run, RunId, Timestamp, text};
use hexfleet_protocol::api::Slice;
use hexfleet_protocol::api::pool::{QueuedRun, RunnerView};
use hexfleet_protocol::dispatch::{AttemptRef, Poll, Stage};
use hexfleet_protocol::view::PAGE_SIZE;

use super::fairness::{Claim, Waiting};
use super::registry::trouble_of;
use super::{Demand, Scheduler};

/// The unfinished runs that whoever asks may not see.
pub(crate) type Hidden = BTreeSet<RunId>;

impl Scheduler {
    /// What a waiting run waits for, in words.
    pub(crate) fn held_up(&self, run: &Run) -> Option<String> {
        let Some(demand) = Demand::of(run) else { return self.obstacle(run) };
        let waiting = Waiting { id: run.spec().id, claim: &Claim::of(run), demand: &demand };
        Some(self.wait_of(waiting))
    }

    fn wait_of(&self, waiting: Waiting) -> String {
        let (demand, mut suitable) =
            (waiting.demand, self.registry.suitable(waiting.demand).peekable());
        if let Some(hold) = self.hold_on(waiting) {
            hold.to_string()
        } else if self.registry.heard().next().is_none() {
            "a runner: none is connected. Start one with `hexfleet runner`".to_owned()
        } else if suitable.peek().is_none() {
            let obstacles = self.registry.heard().map(|poll @ Poll { offer, .. }| {
                match (demand.obstacle(offer, self.registry.settings()), trouble_of(poll)) {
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
        } else if let Some((took, warm)) =
            self.registry.pick(waiting.id, demand).and_then(|pick| pick.warm_but_busy)
            && let Some(warm) = self.registry.get(warm)
        {
            let (name, seconds) = (&warm.poll.offer.name, took.as_secs().max(1));
            format!("a free slot on {name}, which is warm; after {seconds} s, any runner will do")
        } else {
            format!("a free slot on {}", text::some_of(suitable.map(|poll| &poll.offer.name)))
        }
    }

    pub(crate) fn has_runners(&self) -> bool {
        self.registry.heard().next().is_some()
    }

    /// Whether every connected runner is new enough to try a delivery's logins.
    pub(crate) fn can_check_access(&self) -> bool {
        self.registry.heard().all(|poll| poll.offer.protocol >= super::demand::FORGES_PROTOCOL)
    }

    /// Which of its roles names a model that the fleet does not allow.
    pub(crate) fn forbidden_model(&self, plan: &Plan) -> Option<String> {
        let models = &self.registry.settings().models;
        plan.graph.nodes.keys().find_map(|id| {
            let model = models.forbidden_of(&plan.role_of(id)?.worker)?;
            Some(format!("`{id}` cannot run: {}", models.refusal(model)))
        })
    }

    /// Runners are connected, and each refuses some node of `plan`.
    pub(crate) fn refusal(&self, plan: &Plan, owner: &Person) -> Option<String> {
        plan.graph
            .nodes
            .iter()
            .filter(|(_, node)| {
                node.is_sandboxed() || plan.purpose() == Purpose::Clone && node.is_attempted()
            })
            .find_map(|(id, _)| {
                let demand = Demand::at(plan, id, owner.clone());
                let refusal = |Poll { offer, .. }: &Poll| {
                    let why = demand.refusal(offer, self.registry.settings())?;
                    Some(format!("{} {why}", offer.name))
                };
                let refusals: Vec<_> = self.registry.heard().map(refusal).collect::<Option<_>>()?;
                if refusals.is_empty() {
                    return None;
                }
                Some(format!("no runner would take `{id}`: {}", text::some_of(refusals)))
            })
    }

    pub(crate) fn unfinished(&self) -> impl Iterator<Item = RunId> {
        self.queue.ids()
    }

    /// Those that are held back come last.
    pub(crate) fn queue(&self, slice: Slice, hidden: &Hidden) -> (Vec<QueuedRun>, Option<u32>) {
        let shown = self.in_order().filter(|waiting| !hidden.contains(&waiting.id));
        let (held, ready): (Vec<_>, Vec<_>) =
            shown.partition(|&waiting| self.hold_on(waiting).is_some());
        let (page, next) = slice.of(ready.into_iter().chain(held), PAGE_SIZE);
        let describe = |waiting @ Waiting { claim, demand, .. }| QueuedRun {
            run_id: claim.alias.to_string(),
            owner: claim.owner.clone(),
            priority: claim.priority,
            node: demand.node.clone(),
            since_ms: demand.since,
            waiting_for: self.wait_of(waiting),
        };
        (page.into_iter().map(describe).collect(), next)
    }

    /// For each person with an unfinished run: the slots that they hold, and their runs that wait for one.
    pub(crate) fn shares(&self, hidden: &Hidden) -> BTreeMap<Person, (usize, usize)> {
        let people = self.queue.people.iter();
        let mut shares: BTreeMap<_, _> = people
            .map(|(person, share)| (person.clone(), (share.running, share.waiting())))
            .collect();
        for &id in hidden {
            if let Some(run) = self.queue.get(id)
                && let Some((running, waiting)) =
                    run.claim.as_ref().and_then(|claim| shares.get_mut(&claim.owner))
            {
                *running -= usize::from(run.occupies());
                *waiting -= usize::from(run.waiting(id).is_some());
            }
        }
        shares
    }

    fn obstacle(&self, run: &Run) -> Option<String> {
        let id = AttemptRef { run: run.spec().id, attempt: run.open_attempt()?.id };
        let holder = self.registry.get(self.queue.get(id.run)?.holder?)?;
        match &holder.poll.held.iter().find(|held| held.id == id)?.stage {
            Stage::Reporting { obstacle: Some(why) } => {
                Some(format!("its result to be stored: {why}"))
            }
            _ => None,
        }
    }

    /// Since when each waiting run has waited, and whether a pause or a budget holds it back.
    pub(crate) fn waits(&self) -> Vec<(Timestamp, bool)> {
        let waiting = self.queue.people.values().flat_map(|share| self.queue.all_waiting(share));
        waiting.map(|waiting| (waiting.demand.since, self.hold_on(waiting).is_some())).collect()
    }

    pub(crate) fn connected(&self) -> Vec<RunnerView> {
        self.registry.heard().map(|poll| self.view(poll, &Hidden::new())).collect()
    }

    /// Also lists one that has fallen silent, for as long as it holds attempts.
    pub(crate) fn runners(&self, hidden: &Hidden) -> Vec<RunnerView> {
        let mut views: Vec<_> = self.registry.heard().map(|poll| self.view(poll, hidden)).collect();
        for seen in self.registry.all() {
            if let Some(silence) = self.registry.silence_of(seen)
                && self.registry.busy(seen.poll.offer.incarnation) > 0
            {
                let trouble = Some(format!("it has been silent for {} s", silence.as_secs()));
                views.push(RunnerView { trouble, ..self.view(&seen.poll, hidden) });
            }
        }
        views.sort_by(|a, b| a.name.cmp(&b.name));
        views
    }

    fn view(&self, poll @ Poll { offer, .. }: &Poll, hidden: &Hidden) -> RunnerView {
        let mut used_by = BTreeMap::new();
        let tenants = self
            .queue
            .held_by(offer.incarnation)
            .filter(|(id, run)| run.occupies() && !hidden.contains(id));
        for claim in tenants.flat_map(|(_, run)| &run.claim) {
            *used_by.entry(claim.owner.clone()).or_default() += 1;
        }
        RunnerView {
            name: offer.name.clone(),
            version: offer.version.clone(),
            executor: offer.executor.clone(),
            image: offer.image.clone(),
            labels: offer.labels.clone(),
            secrets: offer.secrets.clone(),
            providers: offer.providers.clone(),
            slots: offer.slots,
            busy: self.registry.busy(offer.incarnation),
            draining: self.registry.is_draining(poll),
            trouble: trouble_of(poll),
            used_by,
            limits: offer.limits.clone(),
            cache: poll.warmth.entries.iter().map(|entry| entry.view.clone()).collect(),
        }
    }
}
