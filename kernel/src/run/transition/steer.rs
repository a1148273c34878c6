//! A person gives guidance, which the run's next agent receives.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::NodeId;
use crate::run::policy::questions::Exchange;
use crate::{Run, text};

/// How much of each answer and steer a handoff keeps.
const DECISION_BYTES: usize = 2048;

/// Checkpoints hold it, so it is a stored format.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct Guidance {
    /// Each steer is kept until an attempt that received it has run to its end.
    pub(crate) steers: Vec<String>,
    /// All that people have answered or told the run, oldest first.
    pub(crate) decisions: Vec<Arc<str>>,
}

impl Guidance {
    pub(crate) fn record_steer(&mut self, text: &str) {
        self.steers.push(text.to_owned());
        self.record_decision(&format!("A person said: {text}"));
    }

    /// Has the next agent get `steers` again, ahead of any later ones.
    pub(crate) fn requeue(&mut self, steers: &[String]) {
        self.steers.splice(..0, steers.iter().cloned());
    }

    pub(crate) fn record_exchange(&mut self, node: &NodeId, exchange: &Exchange) {
        let question = text::gist(&exchange.question);
        let answer = exchange.answer.as_deref().unwrap_or_default();
        self.record_decision(&format!(
            "`{node}` asked {question:?}, and a person answered: {answer}"
        ));
    }

    pub(super) fn record_decision(&mut self, text: &str) {
        self.decisions.push(text::head_and_tail(text, DECISION_BYTES).into());
    }
}

impl Run {
    /// The steers that no attempt in flight has received.
    pub fn pending_steers(&self) -> &[String] {
        &self.guidance.steers[self.open_attempt().map_or(0, |open| open.steers)..]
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
}
