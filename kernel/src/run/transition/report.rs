//! A runner reports how its attempt ended.

use std::time::Duration;

use crate::attempt::result::{AttemptResult, Checks, Reply};
use crate::run::decide::{Decided, Decision};
use crate::run::{Activity, AttemptKind, Conclusion, Phase};
use crate::{
    AttemptId, Disposition, End, Event, OpenAttempt, Outcome, Rejection, Run, RunnerName, Signal,
    StepResult, StopReason, Timestamp,
};
use crate::{PreparationResult, Prices};

impl Decision {
    pub(crate) fn report(
        &mut self,
        attempt: AttemptId,
        runner: &RunnerName,
        mut outcome: Outcome,
    ) -> Decided {
        // A runner that was cut off keeps working, so it may report after its lease lapsed.
        let open =
            self.run.open_attempt().filter(|open| open.id == attempt && open.runner == *runner);
        let (open, kind) =
            open.zip(self.run.attempt_kind()).ok_or(Rejection::AttemptClosed(attempt))?;
        let is_cancelled = open.stop == Some(StopReason::Cancel);
        self.run.correct(&mut outcome, open);
        let result = outcome.result(kind);

        // Both of these are about the run as it was before this attempt.
        let bound = self.run.bound_name();
        let repeats_failure = self.run.repeats_failure(&result);
        self.emit(Event::AttemptFinished { attempt, outcome: Box::new(outcome.clone()) })?;

        if let AttemptResult::Command(checks) = &result {
            self.credit_command(&outcome.changes, checks.by_hand)?;
        }
        if let AttemptResult::Agent(Reply { message: Some(message), .. }) = &result
            && self.run.plan.needs_approval
            && outcome.end == End::Completed
            && let assumptions = crate::output::question::assumptions(message)
            && !assumptions.is_empty()
        {
            self.emit(Event::Assumed { assumptions })?;
        }
        if outcome.end != End::Completed {
            self.judge_conduct(&result, &outcome.changes, None)?;
        }
        let protected = self.run.protected_among(&outcome.changes);
        if !protected.is_empty() && kind != AttemptKind::Inherit && !is_cancelled {
            return self.answer_violation(protected);
        }

        let node = self.run.attempt_node();
        match (&outcome.end, &result) {
            (End::Completed, _) if self.run.is_ending() => self.finish_as_settled(),
            (End::Completed, AttemptResult::NothingToCommit) => self.finish(Conclusion::SUCCESS),
            // What is pushed cannot be called back, so this comes before a cancellation.
            (End::Completed, AttemptResult::Pushed(_)) => self.signal(Signal::DONE),
            _ if is_cancelled => self.finish(self.run.cancellation()),
            (End::Completed, AttemptResult::AccessChecked) => Ok(()),
            (End::Completed, _) if kind == AttemptKind::CatchUp => self.start_repair_work(),
            (End::Failed { reason }, _) if kind == AttemptKind::CheckAccess => {
                self.fail(format!("its work could not be delivered, so none was begun: {reason}"))
            }
            (End::Completed, _) if repeats_failure && self.run.has_same_files_as_last_visit() => {
                self.judge_conduct(&result, &outcome.changes, None)?;
                self.finish(self.run.stall())
            }
            (End::Completed, AttemptResult::Trial(steps)) => self.end_trial(steps),
            (End::Completed, _) => self.complete(kind, &result, &outcome.changes),
            (End::TimedOut, _) => {
                let why = format!("`{node}` did not finish within {bound}");
                self.finish(Conclusion::new(Disposition::TimedOut, why))
            }
            (End::Failed { reason }, _) => self.fail(format!("`{node}` failed: {reason}")),
            (End::CouldNotStart { reason }, _) => {
                self.fail(format!("`{node}` could not start: {reason}"))
            }
            (End::Abandoned { reason }, _) => self.repeat_or_give_up(reason),
            (End::HandedBack, _) => self.repeat_or_give_up("its runner shut down"),
            // The budget itself ends the run, before the repeat can begin.
            (End::OverBudget, _) => self.repeat_or_give_up("it had used up its allowance"),
            (End::Silent, _) => self.repeat_after_silence(),
            (End::Limited { limit, resets_at, reason }, _) => {
                self.defer(*limit, *resets_at, reason)
            }
            (End::Stopped, _) => Ok(()),
        }
    }
}

impl Run {
    /// Puts right what a runner cannot know about how its attempt ended.
    fn correct(&self, outcome: &mut Outcome, open: &OpenAttempt) {
        // A runner in trouble may have lost its own count.
        if outcome.usage.is_empty() {
            outcome.usage.clone_from(&open.usage);
        }
        Prices::estimate(self.plan.prices.as_ref(), &mut outcome.usage);
        let stop = open.stop;
        if outcome.end == End::Stopped && stop == Some(StopReason::Budget) {
            outcome.end = End::OverBudget;
        }
        // An attempt may only look overdue, after an outage or a laptop's sleep. Its own clock decides.
        if outcome.end == End::Stopped && matches!(stop, None | Some(StopReason::Overdue)) {
            outcome.end = if outcome.ran < self.bound() { End::HandedBack } else { End::TimedOut };
        }
        // An agent that got no reply at all spent its time waiting for the provider.
        let did_nothing = outcome.usage.is_empty() && outcome.changes.is_empty();
        if matches!(outcome.end, End::Limited { .. }) && did_nothing {
            outcome.ran = Duration::ZERO;
        }
    }

    pub(crate) fn record_outcome(&mut self, open: OpenAttempt, outcome: &Outcome, at: Timestamp) {
        self.phase = Phase::Ready { since: at };
        self.meter.record_attempt(&self.visit.node, outcome);
        self.record_edits(outcome);
        let is_complete = outcome.end == End::Completed;
        // A trial is not the node's own work, and nor is what comes before the first node.
        let is_aside = self.trial().is_some()
            || matches!(self.activity, Activity::CheckingAccess | Activity::CatchingUp);
        if !is_aside || !is_complete {
            self.visit.last_end = Some(outcome.end.clone());
            self.visit.was_unprepared =
                outcome.preparations.iter().any(|done| done.result == PreparationResult::Failed);
        }
        match self.attempt_kind().map_or(AttemptResult::Nothing, |kind| outcome.result(kind)) {
            AttemptResult::Agent(reply) => {
                self.record_reply(&reply, &outcome.end, &open.steers_used(outcome.steers_heard));
            }
            AttemptResult::Command(checks) => self.record_checks(&checks, is_complete),
            AttemptResult::Merge(conflict) => self.record_merge(is_complete && conflict.is_none()),
            AttemptResult::Committed(commit, files) => {
                self.push.commit = Some((commit.clone(), files.clone()));
            }
            AttemptResult::AccessChecked => self.activity = Activity::of_visit(&self.visit.via),
            AttemptResult::CaughtUp(caught_up) => {
                self.caught_up = self.plan.repair.as_ref().map(|_| caught_up.clone().into());
                self.activity = Activity::Node;
            }
            AttemptResult::NothingToCommit => self.push.record_needless(),
            AttemptResult::Pushed(delivered) => self.push.record_landing(delivered),
            AttemptResult::TargetMoved | AttemptResult::NotPushed => self.push.record_miss(),
            AttemptResult::Trial(steps) => self.record_test_edits(steps),
            AttemptResult::Nothing => {}
        }
        // Budgets bound how often an attempt can spend and then wait for more.
        let has_got_on = open.grant.is_some() && !outcome.usage.is_empty();
        if outcome.end != End::OverBudget || !has_got_on {
            self.visit.setbacks.record(&outcome.end, open.runner);
        }
    }

    /// `steers` are the places of those of the run's steers that the agent uses up.
    fn record_reply(&mut self, reply: &Reply<'_>, end: &End, steers: &[usize]) {
        let node = self.visit.node.clone();
        self.record_conversation(reply, end);
        self.record_claim(false);
        self.visit.is_answered = false;
        if reply.message.is_some() {
            self.outputs.speaker = Some(node.clone());
        }
        if *end == End::Completed {
            self.visit.steers_given = self.guidance.use_up(steers);
            if self.purpose == crate::Purpose::Repair && self.may_edit(&node) {
                self.repairers_words.extend(reply.message.map(Into::into));
            }
            reply.message.into_iter().for_each(|message| self.record_reply_in_threads(message));
            match reply.message {
                Some(message) => self.outputs.results.insert(node, message.to_owned()),
                None => self.outputs.results.remove(&node),
            };
        }
    }

    fn record_checks(&mut self, checks: &Checks<'_>, is_complete: bool) {
        let node = self.visit.node.clone();
        if checks.has_message {
            self.outputs.speaker = Some(node.clone());
        }
        if is_complete {
            let result = StepResult::describe_all(checks.steps);
            self.stalls.record(&node, checks.steps);
            if checks.has_failed() {
                self.record_feedback(&node, &result);
            }
            self.outputs.results.insert(node, result);
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::run::tests::*;

    #[test]
    fn only_the_open_attempts_runner_may_report() {
        let mut driver = Driver::new(ONE_AGENT, "");
        driver.lose().assign();
        for (attempt, runner) in [(1, "local"), (2, "other")] {
            let (attempt, runner) = (AttemptId(attempt), runner.parse().unwrap());
            let report = Input::Report { attempt, runner, outcome: Box::new(said("late")) };
            assert_eq!(driver.try_feed(report), Err(Rejection::AttemptClosed(attempt)));
        }
    }

    #[test]
    fn an_error_is_never_a_verdict() {
        let mut driver = Driver::new(
            "a: {agent: {prompt: p, may_propose: [ok]}, on: {ok: end, unknown: end}}",
            "",
        );
        let outcome =
            Outcome { end: End::Failed { reason: "quota".to_owned() }, ..said("VERDICT: ok") };
        assert_eq!(driver.report(outcome, &[]).ending(), "failed: `a` failed: quota");
    }
}
