//! An attempt says what it has used so far, and is stopped once a budget has run out.

use std::time::Duration;

use crate::run::Phase;
use crate::run::decide::{Decided, Decision};
use crate::{
    Allowance, Amount, AttemptId, Balance, Draw, End, Event, Grant, OpenAttempt, Prices, Rejection,
    Run, Spend, StopReason, Timestamp, Totals, Usage,
};

/// An entry for every reply of every model would outgrow the rest of the journal. So a new figure is
/// journaled once it has grown by a quarter, or after this long.
const METER_EVERY: Duration = Duration::from_secs(60);
/// The children of a family spend side by side, so each tells the others in this many steps of its allowance.
const FAMILY_STEPS: u64 = 50;

impl Decision {
    pub(crate) fn note_spend(
        &mut self,
        attempt: AttemptId,
        mut usage: Vec<Usage>,
        is_last: bool,
    ) -> Decided {
        let open = self.run.open_attempt().filter(|open| open.id == attempt);
        let open = open.ok_or(Rejection::AttemptClosed(attempt))?;
        Prices::estimate(self.run.plan.prices.as_ref(), &mut usage);
        let (before, after) = (Totals::of(&open.usage), Totals::of(&usage));
        // Output may arrive twice, and so an older figure after a newer one.
        let is_news = usage != open.usage
            && after.tokens >= before.tokens
            && after.cost_micro_usd >= before.cost_micro_usd;
        let has_grown =
            |before: u64, after: u64| after.saturating_sub(before) >= (before / 4).max(1);
        let is_due = is_last
            || has_grown(before.tokens, after.tokens)
            || has_grown(before.cost_micro_usd, after.cost_micro_usd)
            || open.allowance.next_step_from(&before, FAMILY_STEPS).is_used_up_by(&after)
            || self.now.since(open.metered_at) >= METER_EVERY;
        if is_news && is_due {
            self.emit(Event::AttemptSpent { attempt, usage, grant: None })?;
        }
        Ok(())
    }

    pub(crate) fn draw(&mut self, attempt: AttemptId, draw: Draw, balances: &[Balance]) -> Decided {
        let open = self.run.open_attempt().filter(|open| open.id == attempt);
        let open = open.ok_or(Rejection::AttemptClosed(attempt))?;
        let before = open.grant.unwrap_or_default();
        let grant = draw.grant(before, balances);
        let has_used_more =
            Amount::used_by(&draw.usage).minus(Amount::used_by(&open.usage)) != Amount::ZERO;
        // A draw that has to wait comes again with every poll.
        let is_news = grant.limit != before.limit || (grant != before && grant.answers(&draw));
        if !is_news && !has_used_more {
            return Ok(());
        }
        let usage = if has_used_more { draw.usage } else { open.usage.clone() };
        self.emit(Event::AttemptSpent { attempt, usage, grant: Some(grant) })
    }

    pub(crate) fn stop_for_budget(&mut self, attempt: AttemptId) -> Decided {
        let open = self.run.open_attempt().filter(|open| open.id == attempt);
        open.ok_or(Rejection::AttemptClosed(attempt))?;
        self.order_stop(StopReason::Budget)
    }
}

impl Run {
    /// [`Run::spend`], with what the open attempt has used so far.
    pub fn live_spend(&self) -> Spend {
        let mut spend = self.spend().clone();
        spend.add_usage(self.current(), self.open_usage());
        spend
    }

    pub fn live_total(&self) -> Totals {
        self.spend().total.plus(&Totals::of(self.open_usage()))
    }

    fn open_usage(&self) -> &[Usage] {
        self.open_attempt().map_or(&[], |open| &open.usage)
    }

    /// What `spent` leaves of the run's own budget.
    pub(crate) fn allowance_after(&self, spent: &Totals) -> Allowance {
        self.spend_bounds().minus(Amount::of(spent))
    }

    pub(crate) fn spend_bounds(&self) -> Allowance {
        let budget = &self.plan.graph.budget;
        Allowance { output_tokens: budget.output_tokens, ..budget.spend.into() }
    }

    /// Whether a budget that is used up holds its next attempt back. A check is taken to cost
    /// nothing, until a gateway has stopped it for a budget.
    pub fn is_about_to_spend(&self) -> bool {
        self.is_at_agent() || (self.visit.last_end == Some(End::OverBudget) && !self.is_ending())
    }

    pub(crate) fn allowance_of(&self, open: &OpenAttempt) -> Allowance {
        self.allowance_after(&self.spend().total).within(open.allowance)
    }

    pub(crate) fn record_spend(&mut self, usage: &[Usage], grant: Option<Grant>, at: Timestamp) {
        if let Phase::Attempting(open) = &mut self.phase {
            open.grant = grant.or(open.grant);
            open.usage = usage.to_vec();
            open.metered_at = at;
        }
    }
}

impl OpenAttempt {
    /// What it has drawn and not used, as far as is known.
    pub fn held(&self) -> Amount {
        self.grant.map_or(Amount::ZERO, |grant| grant.unused(&self.usage))
    }

    /// What to charge if `known` is the last that its runner has told. It may have used all that it had drawn.
    pub fn usage_at_worst(&self, known: Vec<Usage>) -> Vec<Usage> {
        let Some(grant) = self.grant else { return known };
        let is_older = Totals::of(&known).tokens < Totals::of(&self.usage).tokens;
        grant.forfeit(if is_older { self.usage.clone() } else { known })
    }
}

#[cfg(test)]
mod tests {
    use crate::run::tests::*;
    use crate::spend::{Balance, Draw, Want};

    fn draw(driver: &mut Driver, number: u32, tokens: u64) {
        let attempt = driver.run.open_attempt().unwrap().id;
        let bounds = Cap { tokens: Some(50_000), micro_usd: None }.into();
        let draw = Draw { number, usage: used(tokens), want: Want::NextReply };
        let balances = vec![Balance { bounds, ..Balance::default() }];
        driver.feed(Input::Draw { attempt, draw, balances });
    }

    #[test]
    fn a_lost_attempt_is_charged_its_allowance_and_one_that_reports_gives_the_rest_back() {
        let mut lost = Driver::new(ONE_AGENT, "");
        lost.assign();
        draw(&mut lost, 1, 100);
        let mut reported = lost.feed(spent(400, false)).clone();
        assert_eq!(lost.run.open_attempt().unwrap().held().tokens, 700);

        lost.feed(Input::Lost { attempt: AttemptId(1), cause: Loss::LeaseLapsed });
        assert_eq!(lost.run.spend().total.tokens, 1100);
        assert_eq!(lost.run.spend().by_model[crate::UNREPORTED].tokens, 700);
        reported.report(Outcome { usage: used(500), ..said("Done.") }, &[]);
        assert_eq!(reported.run.spend().total.tokens, 500);
    }

    #[test]
    fn a_visit_that_gets_on_may_wait_for_a_budget_any_number_of_times() {
        let mut driver = Driver::new(ONE_AGENT, "");
        for _ in 0..30 {
            driver.assign();
            draw(&mut driver, 1, 0);
            driver.report(Outcome { usage: used(10), ..Outcome::ended(End::OverBudget) }, &[]);
        }
        assert_eq!(driver.report(said("Done."), &[]).ending(), "succeeded");
    }

    #[test]
    fn a_check_that_is_stopped_for_the_budget_ends_its_run() {
        let check = "a: {command: {run: [t]}, on: {passed: end}}";
        let mut driver = Driver::new(check, "defaults: {budget: {tokens: 100}}");
        driver.report(Outcome { usage: used(170), ..Outcome::ended(End::OverBudget) }, &[]);
        assert_eq!(driver.ending(), "budget_exhausted: 170 tokens were used, and `tokens` is 100");
    }

    fn used(tokens: u64) -> Vec<Usage> {
        vec![Usage::new("m", Tokens { input_tokens: tokens, ..Tokens::default() }, Some(tokens))]
    }

    fn spent(tokens: u64, is_last: bool) -> Input {
        Input::Spent { attempt: AttemptId(1), usage: used(tokens), is_last }
    }

    #[test]
    fn spend_is_journaled_in_growing_steps_and_is_counted_once() {
        let mut driver = Driver::new(ONE_AGENT, "");
        let intent = driver.assign();
        let shown = [100, 110, 125, 100]
            .map(|tokens| driver.feed(spent(tokens, false)).run.live_total().tokens);
        assert_eq!(shown, [100, 100, 125, 125]);
        assert_eq!(driver.pass(60 * SECOND).feed(spent(126, false)).run.live_total().tokens, 126);
        assert_eq!(driver.run.intent(), Some(intent));

        driver.report(Outcome { usage: used(130), ..said("Done.") }, &[]);
        assert_eq!(driver.run.live_total().tokens, 130);
    }

    #[test]
    fn an_agent_that_reports_only_its_cost_gets_few_entries_too() {
        let mut driver = Driver::new(ONE_AGENT, "");
        driver.assign();
        let journaled = (1..=1000).filter(|&cost| {
            let usage = vec![Usage::new("m", Tokens::default(), Some(cost))];
            driver.feed(Input::Spent { attempt: AttemptId(1), usage, is_last: false });
            driver.run.live_total().cost_micro_usd == cost
        });
        assert!((20..40).contains(&journaled.count()));
    }

    #[test]
    fn spend_outlives_a_lost_runner_and_a_report_that_has_none() {
        let mut lost = Driver::new(ONE_AGENT, "defaults: {budget: {tokens: 101}}");
        lost.assign();
        let mut abandoned = lost.feed(spent(100, false)).feed(spent(101, true)).clone();
        lost.feed(Input::Lost { attempt: AttemptId(1), cause: Loss::LeaseLapsed });
        abandoned.report(Outcome::ended(End::Abandoned { reason: "no disk".to_owned() }), &[]);
        for driver in [lost, abandoned] {
            assert_eq!(
                driver.ending(),
                "budget_exhausted: 101 tokens were used, and `tokens` is 101"
            );
        }
    }

    #[test]
    fn an_agent_gets_what_is_left_and_its_run_ends_once_it_is_stopped_for_that() {
        let mut driver = Driver::new(ENDLESS, "defaults: {budget: {usd: 0.001}}");
        driver.report(Outcome { usage: used(400), ..said("VERDICT: again") }, &[]);
        assert_eq!(driver.assign().agent().unwrap().allowance.micro_usd, Some(600));
        driver.report(Outcome { usage: used(700), ..Outcome::ended(End::OverBudget) }, &[]);
        assert_eq!(driver.ending(), "budget_exhausted: $0.0011 was spent, and `usd` is $0.0010");
    }

    #[test]
    fn a_runner_that_keeps_stopping_for_a_budget_which_is_not_spent_cannot_loop() {
        let mut driver = Driver::new(ONE_AGENT, "");
        let goes_on = |_: &usize| {
            driver.report(Outcome::ended(End::OverBudget), &[]).run.disposition().is_none()
        };
        assert_eq!((0..100).take_while(goes_on).count(), 20);
    }
}
