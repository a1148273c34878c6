//! What a run has used of its visits, time and money, and the bounds that end it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use humantime::format_duration;

use crate::FoldError;
use crate::run::{Activity, Conclusion};
use crate::{
    Cap, Disposition, NodeId, Outcome, Report, Run, Signal, Spend, Totals, Usage, Via, text,
};

/// Bounds pulling, restoring and `setup`, which an attempt's own bound leaves out.
pub const PREPARE_BOUND: Duration = Duration::from_secs(30 * 60);

/// Longer than the longest command that claude lets its model wait for.
const DEFAULT_IDLE: Duration = Duration::from_secs(15 * 60);

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Meter {
    visits: BTreeMap<NodeId, u32>,
    /// The visits that count against no bound, since a person has sent the work round again.
    forgiven: BTreeMap<NodeId, u32>,
    /// How often each node has sent the work back since it last gave anything else. Nodes that share
    /// a counter have one entry, under [`Run::failure_counter`].
    failures: BTreeMap<NodeId, u32>,
    pub(crate) attempts: u32,
    elapsed: Duration,
    spend: Spend,
    /// Each `KEY=VALUE` that a resume has given.
    budget_changes: Vec<String>,
}

impl Meter {
    pub(crate) fn record_time(&mut self, time: Duration) {
        self.elapsed = self.elapsed.saturating_add(time);
    }

    pub(crate) fn record_attempt(&mut self, node: &NodeId, outcome: &Outcome) {
        self.record_time(outcome.ran);
        self.record_usage(node, &outcome.usage);
    }

    pub(crate) fn record_usage(&mut self, node: &NodeId, usage: &[Usage]) {
        self.spend.add_usage(node, usage);
    }

    /// Children that run side by side use the same stretch of time.
    pub(crate) fn record_child(&mut self, node: &NodeId, began: Duration, report: &Report) {
        self.elapsed = self.elapsed.max(began.saturating_add(report.elapsed));
        report.spend.iter().for_each(|(model, spent)| self.spend.add(node, model, spent));
    }

    pub(crate) fn count_visit(&mut self, node: &NodeId) {
        *self.visits.entry(node.clone()).or_default() += 1;
    }
}

impl Run {
    pub fn visits(&self, node: &NodeId) -> u32 {
        self.meter.visits.get(node).copied().unwrap_or(0)
    }

    /// The visits that count against the node's bound.
    pub(crate) fn visits_used(&self, node: &NodeId) -> u32 {
        self.visits(node) - self.meter.forgiven.get(node).copied().unwrap_or(0)
    }

    /// Has visits, failures and rounds count from the current visit on.
    pub(crate) fn start_bounds_afresh(&mut self) {
        self.meter.forgiven.clone_from(&self.meter.visits);
        self.meter.forgiven.entry(self.visit.node.clone()).and_modify(|visits| *visits -= 1);
        self.meter.failures.clear();
        self.reviews.forgive();
    }

    pub(crate) fn record_budget(&mut self, budget: &[String]) -> Result<(), FoldError> {
        Arc::make_mut(&mut self.plan).set_budget(budget).map_err(FoldError::BadBound)?;
        self.meter.budget_changes.extend_from_slice(budget);
        Ok(())
    }

    /// What an open `child` is to take on of the bounds that resumes have changed.
    pub(crate) fn budget_for(&self, child: &Run) -> Vec<String> {
        let applies = |setting: &String| match setting.parse::<crate::Override>().ok()? {
            crate::Override::Elapsed(_) => {
                let left = self.child_spec(child.spec.id)?.plan.graph.budget.elapsed;
                Some(left.map_or("elapsed=none".to_owned(), |left| {
                    format!("elapsed={}ms", left.as_millis())
                }))
            }
            one if one.holds_in_every_graph() => Some(setting.clone()),
            one => {
                let has_node = |plan: crate::Plan| {
                    one.node().is_some_and(|node| plan.graph.nodes.contains_key(node))
                };
                child.plan.family().any(has_node).then(|| setting.clone())
            }
        };
        let is_delivery = child.purpose == crate::Purpose::Delivery;
        self.meter.budget_changes.iter().filter(|_| !is_delivery).filter_map(applies).collect()
    }

    pub fn attempts(&self) -> u32 {
        self.meter.attempts
    }

    /// The time spent in finished attempts and in finished waits for a person.
    pub fn elapsed(&self) -> Duration {
        self.meter.elapsed
    }

    pub fn spend(&self) -> &Spend {
        &self.meter.spend
    }

    /// Counts a visit to `next`. A node that is left by its edge `exhausted` counts afresh.
    pub(crate) fn record_visit(&mut self, next: &NodeId) {
        if self.has_used_its_failures() {
            self.meter.failures.remove(&self.failure_counter(self.current()));
        }
        self.meter.count_visit(next);
    }

    fn failure_counter(&self, id: &NodeId) -> NodeId {
        let shared = self.plan.graph.nodes[id].counter.as_ref();
        shared.map_or_else(|| id.clone(), |name| format!("({name})").as_str().into())
    }

    /// The count that `budget.failures`, or the `rounds` of a review by verdicts, bounds.
    pub(crate) fn failures_of(&self, id: &NodeId) -> u32 {
        self.meter.failures.get(&self.failure_counter(id)).copied().unwrap_or(0)
    }

    pub(crate) fn record_failure_count(&mut self, signal: &Signal) {
        let node = self.node();
        // A review that counts rounds starts anew only once it approves.
        let counts_rounds =
            node.rounds.is_some() && node.failures.is_none() && node.output().is_none();
        let failures = self.failures_of(self.current());
        let failures = match signal.as_str() {
            Signal::FAILED => failures + 1,
            Signal::APPROVED if counts_rounds => 0,
            _ if counts_rounds => failures + 1,
            _ if node.counter.is_some() => failures,
            _ => 0,
        };
        self.meter.failures.insert(self.failure_counter(self.current()), failures);
    }

    /// What an agent is told once a shared counter shows that its first fix has failed too.
    pub(crate) fn repeated_failure_note(&self) -> Option<String> {
        let Via::Edge { from, signal } = &self.visit.via else { return None };
        self.plan.graph.nodes.get(from)?.counter.as_ref()?;
        let count = self.failures_of(from);
        if signal.as_str() != Signal::FAILED || count < 2 {
            return None;
        }
        Some(format!(
            "The work has now failed {count} times, so the last fix did not find the cause. Do not repeat it. Say what it got wrong, \
             and try another way: a different approach, or a different division of the work."
        ))
    }

    pub(crate) fn has_used_its_failures(&self) -> bool {
        self.node().failures.is_some_and(|bound| self.failures_of(self.current()) >= bound)
    }

    /// How the run ends, if a bound keeps the current node from running.
    pub(crate) fn exhausted_budget(&self) -> Option<Conclusion> {
        let id = self.current();
        let visits = self.node().visits;
        let spent = &self.spend().total;
        let used_up = if self.visits_used(id) > visits {
            let cause = match &self.visit.via {
                Via::Unmet { missing } => format!("; {}", text::some_of(missing)),
                Via::Edge { from, signal } => self.cause_of(from, signal),
                Via::Entry
                | Via::Accepted
                | Via::Delivered
                | Via::Repair
                | Via::FollowUp
                | Via::Comment { .. }
                | Via::Objection { .. } => String::new(),
            };
            Some(format!("`{id}` has used all {visits} of its visits{cause}"))
        } else if self.is_about_to_spend() {
            self.spent_out(spent)
        } else {
            self.out_of_output_tokens(spent)
        };
        if let Some(why) = used_up {
            return Some(Conclusion::new(Disposition::BudgetExhausted, why));
        }
        let bound = self.plan.graph.budget.elapsed.filter(|&bound| self.elapsed() >= bound)?;
        let why =
            format!("the `elapsed` bound of {} ran out before `{id}`", format_duration(bound));
        Some(Conclusion::new(Disposition::TimedOut, why))
    }

    /// Work that was accepted in time is delivered, whatever has run out since.
    pub(crate) fn exhausted_budget_at_spawn(&self) -> Option<Conclusion> {
        if self.activity == Activity::Delivering { None } else { self.exhausted_budget() }
    }

    fn out_of_output_tokens(&self, spent: &Totals) -> Option<String> {
        let tokens = spent.by_kind.output_tokens;
        let bound = self.plan.graph.budget.output_tokens.filter(|&bound| tokens >= bound)?;
        Some(format!("{tokens} output tokens were used, and `output_tokens` is {bound}"))
    }

    /// Says which of the run's caps `spent` reaches, if any.
    pub(crate) fn spent_out(&self, spent: &Totals) -> Option<String> {
        let cap = self.plan.graph.budget.spend;
        self.out_of_output_tokens(spent)
            .or_else(|| cap.reached(spent.budgeted_micro_usd(), spent.tokens))
    }

    pub(crate) fn has_spend_cap(&self) -> bool {
        let budget = &self.plan.graph.budget;
        budget.output_tokens.is_some() || budget.spend != Cap::default()
    }

    /// The run's `elapsed` bound, had none of its ancestors' time been used when it began.
    pub(crate) fn full_elapsed(&self) -> Option<Duration> {
        let uncut = self.spec.lineage.as_ref().and_then(|lineage| lineage.full_elapsed);
        uncut.or(self.plan.graph.budget.elapsed)
    }

    /// How long the current attempt or question may last.
    pub(crate) fn bound(&self) -> Duration {
        if self.is_ending() {
            return PREPARE_BOUND;
        }
        let budget = &self.plan.graph.budget;
        let left = budget.elapsed.map_or(Duration::MAX, |all| all.saturating_sub(self.elapsed()));
        self.question_timeout().unwrap_or(budget.attempt.min(left))
    }

    /// Names whichever bound cuts the current attempt or question short.
    pub(crate) fn bound_name(&self) -> String {
        let budget = &self.plan.graph.budget;
        match (self.question_timeout(), budget.elapsed) {
            (Some(timeout), _) => format!("its `timeout` of {}", format_duration(timeout)),
            (None, Some(elapsed)) if self.bound() < budget.attempt => {
                format!("the run's `elapsed` bound of {}", format_duration(elapsed))
            }
            (None, _) => format!("the `attempt` bound of {}", format_duration(budget.attempt)),
        }
    }

    /// How long the current node's agent may print nothing.
    pub(crate) fn idle_bound(&self) -> Option<Duration> {
        // A command worker may well print nothing until its end, so it has no default.
        let streams = self.plan.role_of(self.current())?.worker.kind.is_agent();
        let default = if streams { Some(DEFAULT_IDLE) } else { None };
        self.plan.graph.budget.idle.or(default).filter(|idle| !idle.is_zero())
    }
}

#[cfg(test)]
mod tests {
    use crate::run::tests::*;

    #[test]
    fn tokens_stop_the_next_node_but_not_a_terminal() {
        let tokens = Tokens { output_tokens: 10, ..Tokens::default() };
        let usage = vec![Usage::new("m", tokens, None)];
        let ending = |verdict| {
            let mut driver = Driver::new(ENDLESS, "defaults: {budget: {output_tokens: 10}}");
            driver.report(Outcome { usage: usage.clone(), ..said(verdict) }, &[]).ending()
        };
        assert_eq!(
            ending("VERDICT: again"),
            "budget_exhausted: 10 output tokens were used, and `output_tokens` is 10"
        );
        assert_eq!(ending("VERDICT: stop"), "succeeded");
    }

    #[test]
    fn elapsed_counts_work_and_waits_for_people_but_not_queues_or_pauses() {
        let mut driver = Driver::new(QUESTION, "defaults: {budget: {elapsed: 60s, attempt: 45s}}");
        driver
            .pass(20 * SECOND)
            .feed(Input::Pause)
            .pass(1000 * SECOND)
            .feed(Input::Resume { roles: None, budget: Vec::new() });
        assert_eq!(
            driver.clone().pass(40 * SECOND).ending(),
            "timed_out: nobody answered `a` within the run's `elapsed` bound of 1m"
        );

        driver.pass(10 * SECOND).feed(Input::Respond("yes".to_owned())).pass(1000 * SECOND);
        assert_eq!(driver.assign().bound, 30 * SECOND);
    }

    #[test]
    fn failures_in_a_row_take_the_edge_exhausted_and_are_then_counted_afresh() {
        let nodes = "a: {command: {run: [t]}, budget: {failures: 2}, on: {passed: end, failed: a, exhausted: b}},
            b: {agent: {prompt: p}, on: {done: a}}";
        let mut driver = Driver::new(nodes, "");
        let visited = [exited(1, "x"), exited(1, "xx"), said("Mended."), exited(1, "xxx")]
            .map(|outcome| driver.report(outcome, &[]).run.current().to_string());
        assert_eq!(visited, ["a", "b", "a", "a"]);
    }

    #[test]
    fn a_cap_on_dollars_stops_the_next_agent_and_not_the_check_before_it() {
        let usage = vec![Usage::new("m", Tokens::default(), Some(2_000_000))];
        let mut driver = Driver::new(FIX_UNTIL_GREEN, "defaults: {budget: {usd: 2}}");
        driver.report(exited(1, "x"), &[]).report(Outcome { usage, ..said("Done.") }, &[]);
        assert_eq!(driver.clone().report(exited(0, ""), &[]).ending(), "succeeded");
        assert_eq!(
            driver.report(exited(1, "xx"), &[]).ending(),
            "budget_exhausted: $2.00 was spent, and `usd` is $2.00"
        );
    }
}
