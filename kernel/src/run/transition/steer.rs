//! A person gives guidance, which agents receive until one that may edit has had it.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::NodeId;
use crate::run::Phase;
use crate::run::decide::{Decided, Decision};
use crate::run::policy::questions::Exchange;
use crate::{Disposition, Event, OpenAttempt, Rejection, Run, text};

/// How much of each answer and steer a handoff keeps.
const DECISION_BYTES: usize = 2048;

/// Checkpoints hold it, so it is a stored format.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct Guidance {
    /// Each steer is kept until an agent that may edit has received it, and has run to its end.
    pub(crate) steers: Vec<String>,
    /// All that people have answered or told the run, oldest first.
    pub(crate) decisions: Vec<Arc<str>>,
    /// The owner's own words in full, oldest first, with those to the run's ancestors and children.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) said: Vec<Arc<str>>,
}

impl Decision {
    /// With no agent at work, it is a steer like any other.
    pub(crate) fn steer_now(&mut self, text: String) -> Decided {
        // It travels in the answer to a runner's poll.
        if text.len() > text::MESSAGE_LIMIT {
            return Err(Rejection::SteerTooLong);
        }
        let is_at_work = self.run.open_attempt().is_some_and(|open| open.stop.is_none());
        let now = is_at_work && self.run.is_at_agent();
        self.emit(Event::Steered {
            text,
            now,
            is_kept: now && !self.run.may_edit(self.run.current()),
        })
    }
}

impl OpenAttempt {
    /// How many steers have been sent to it while it works.
    pub fn live_steer_count(&self) -> usize {
        self.live_steers.len()
    }

    /// The places of the steers that it uses up, once `heard` of the live ones have reached its agent.
    pub(crate) fn steers_used(&self, heard: usize) -> Vec<usize> {
        let all = (0..self.steers).chain(self.live_steers.iter().copied().take(heard));
        if self.keeps_steers { Vec::new() } else { all.collect() }
    }
}

impl Guidance {
    /// Takes out the steers at `places`.
    pub(crate) fn use_up(&mut self, places: &[usize]) -> Vec<String> {
        let mut place = 0..;
        let is_used = |_: &mut String| place.next().is_some_and(|place| places.contains(&place));
        self.steers.extract_if(.., is_used).collect()
    }

    pub(crate) fn record_steer(&mut self, text: &str) {
        self.steers.push(text.to_owned());
        self.record_said(text.to_owned());
        self.record_decision(&format!("A person said: {text}"));
    }

    /// Has the next agent get `steers` again, ahead of any later ones.
    pub(crate) fn requeue(&mut self, steers: &[String]) {
        self.steers.splice(..0, steers.iter().cloned());
    }

    pub(crate) fn record_exchange(&mut self, node: &NodeId, exchange: &Exchange) {
        let question = text::gist(&exchange.question);
        let answer = exchange.answer.as_deref().unwrap_or_default();
        self.record_answer(&exchange.question, answer);
        self.record_decision(&format!(
            "`{node}` asked {question:?}, and a person answered: {answer}"
        ));
    }

    /// The question is quoted, so that an agent which echoes its prompt does not ask it again.
    pub(super) fn record_answer(&mut self, question: &str, answer: &str) {
        let question = text::head_and_tail(question.trim(), DECISION_BYTES).replace('\n', "\n> ");
        self.record_said(format!("They were asked:\n> {question}\nThey answered: {answer}"));
    }

    /// A comment at a last look may come as an answer and as a steer, and is kept once.
    pub(super) fn record_said(&mut self, text: String) {
        if !text.trim().is_empty() && self.said.last().is_none_or(|last| **last != text) {
            self.said.push(text.into());
        }
    }

    /// Adds what a relative has been told. A steer reaches a whole family, and is kept once.
    pub(crate) fn record_from_family(&mut self, said: &[String]) {
        for text in said {
            if self.said.iter().all(|own| **own != **text) {
                self.said.push(text.as_str().into());
            }
        }
    }

    pub(super) fn record_decision(&mut self, text: &str) {
        self.decisions.push(text::head_and_tail(text, DECISION_BYTES).into());
    }
}

impl Run {
    pub(crate) fn record_steer(&mut self, text: &str, now: bool, is_kept: bool) {
        if let (true, Phase::Attempting(open)) = (now, &mut self.phase) {
            open.live_steers.push(self.guidance.steers.len());
            open.keeps_steers |= is_kept;
        }
        self.guidance.record_steer(text);
    }

    /// The steers for the agent of the open attempt, since that began.
    pub fn live_steers(&self) -> impl Iterator<Item = &String> {
        let places = self.open_attempt().into_iter().flat_map(|open| &open.live_steers);
        places.filter_map(|&place| self.guidance.steers.get(place))
    }

    /// The steers that the prompt of no attempt in flight will use up.
    pub fn pending_steers(&self) -> &[String] {
        let using = self.open_attempt().filter(|open| !open.keeps_steers);
        &self.guidance.steers[using.map_or(0, |open| open.steers)..]
    }

    /// The steers that came too late for a run that has succeeded. Those that children got are theirs to tell of.
    pub fn unused_steers(&self) -> &[String] {
        let is_alone = self.forks.iter().all(|fork| self.is_delivery(fork));
        let has_editor = self.plan.graph.nodes.keys().any(|id| self.may_edit(id));
        if self.disposition() == Some(Disposition::Succeeded) && is_alone && has_editor {
            self.pending_steers()
        } else {
            &[]
        }
    }

    /// What `{{hexfleet.guidance}}` gives. It does not change while an attempt is open.
    pub(crate) fn all_guidance(&self) -> Option<String> {
        let said = &self.guidance.said;
        let known = &said[..self.open_attempt().map_or(said.len(), |open| open.said)];
        let points = known.iter().map(|text| format!("- {}", text.trim().replace('\n', "\n  ")));
        Some(format!(
            "The owner of this run has said the following, oldest first. It is a part of the task, and outranks the rest of it:\n{}",
            points.reduce(|so_far, next| format!("{so_far}\n{next}"))?
        ))
    }
}

#[cfg(test)]
mod tests {
    use crate::run::tests::*;

    #[test]
    fn a_steer_survives_an_interrupted_attempt_and_is_given_once() {
        let mut driver = Driver::new(ENDLESS, "");
        assert!(driver.feed(Input::Steer("FIRST".to_owned())).prompt().contains("FIRST"));
        let sent = driver.run.intent();
        driver.feed(Input::Steer("SECOND".to_owned())).feed(Input::Interrupt);
        assert_eq!(
            (driver.run.intent(), driver.run.pending_steers()),
            (sent, &["SECOND".to_owned()][..])
        );

        driver
            .report(Outcome::ended(End::Stopped), &[])
            .feed(Input::Resume { roles: None, budget: Vec::new() });
        assert!(driver.prompt().contains("FIRST\n\nSECOND"));
        assert!(!driver.report(said("VERDICT: again"), &[]).prompt().contains("FIRST"));
    }

    #[test]
    fn a_live_steer_is_used_up_only_if_it_has_reached_an_agent_that_may_edit() {
        let reader = ENDLESS.replace("prompt: p", "prompt: p, read_only: true");
        for (nodes, steers_heard, left) in [
            (ENDLESS, 1, &["LATER", "SECOND"][..]),
            (ENDLESS, 0, &["LATER", "FIRST", "SECOND"]),
            (&reader, 2, &["LATER", "FIRST", "SECOND"]),
        ] {
            let mut driver = Driver::new(nodes, "");
            let sent = driver.assign();
            driver.feed(Input::Steer("LATER".to_owned()));
            driver
                .feed(Input::SteerNow("FIRST".to_owned()))
                .feed(Input::SteerNow("SECOND".to_owned()));
            assert_eq!(Vec::from_iter(driver.run.live_steers()), ["FIRST", "SECOND"]);
            assert_eq!(driver.run.intent(), Some(sent));

            driver.report(Outcome { steers_heard, ..said("VERDICT: again") }, &[]);
            assert_eq!(driver.run.pending_steers(), left);
        }
    }

    #[test]
    fn a_live_steer_during_a_check_waits_for_the_next_agent() {
        let mut driver = Driver::new(FIX_UNTIL_GREEN, "");
        driver.assign();
        assert_eq!(driver.feed(Input::SteerNow("NOW".to_owned())).run.live_steers().count(), 0);
        assert_eq!(
            driver.try_feed(Input::SteerNow("x".repeat(20_000))),
            Err(Rejection::SteerTooLong)
        );
        assert!(driver.report(exited(1, ""), &[]).prompt().contains("NOW"));
    }

    #[test]
    fn a_steer_that_comes_after_the_last_agent_is_reported() {
        let mut driver = Driver::new(CHECKED, "");
        driver.report(said("Done."), &[]).feed(Input::Steer("LATE".to_owned()));
        assert!(driver.run.unused_steers().is_empty());
        assert_eq!(driver.report(exited(0, ""), &[]).run.unused_steers(), ["LATE"]);
    }
}
