//! A person answers a question: a human node's, an agent's, or that of a last look.

use std::time::Duration;

use crate::run::decide::{Decided, Decision};
use crate::run::policy::questions::LONGEST_WAIT;
use crate::run::{Activity, Passage, Phase};
use crate::{Event, Human, NodeKind, Rejection, Run, Signal, Timestamp, text};

impl Decision {
    /// A run that is paused at a question takes the answer too, and routes once it is resumed.
    pub(crate) fn respond(&mut self, chosen: Option<Signal>, mut text: String) -> Decided {
        self.run.question().ok_or(Rejection::NoQuestion)?;
        if self.run.visit.is_at_last_look {
            return self.answer_last_look(chosen, text);
        } else if self.run.question_about_repairs().is_some() {
            return self.answer_about_repairs(chosen.as_ref(), text);
        }
        let Some(human) = self.run.human() else {
            return match chosen {
                Some(_) => Err(Rejection::NoOutcomes),
                None if text.trim().is_empty() => Err(Rejection::EmptyAnswer),
                None => self.emit(Event::Answered { text }),
            };
        };
        let signal = match (&human.outcomes[..], &chosen) {
            ([], None) => human.choices(self.run.node()).next().ok_or(Rejection::NoQuestion)?,
            ([], Some(_)) => return Err(Rejection::NoOutcomes),
            (outcomes, _) => {
                let name = chosen.as_ref().map_or(text.trim(), Signal::as_str);
                let found =
                    outcomes.iter().find(|outcome| outcome.as_str().eq_ignore_ascii_case(name));
                found.ok_or_else(|| Rejection::NoSuchOutcome(text::some_of(outcomes)))?
            }
        };
        let signal = signal.clone();
        if chosen.is_some() {
            text = text::paragraphs([signal.to_string(), text]);
        }
        self.emit(Event::Answered { text })?;
        self.emit(Event::Signalled { signal })
    }
}

impl Run {
    /// The question that a person may answer now. A paused run may have one too.
    pub fn question(&self) -> Option<String> {
        if self.has_inquiry() && self.disposition().is_none() {
            let of_agent = self.visit.open_question().map(str::to_owned);
            return of_agent
                .or_else(|| self.question_about_repairs())
                .or_else(|| Some(self.last_look()));
        }
        let Human { prompt, answer: None, .. } = self.human()? else { return None };
        match self.phase {
            Phase::Asking { nonce, .. } => Some(self.expand(prompt, nonce)),
            // No nonce has been drawn, but no agent could foresee the time either.
            Phase::Ready { since } if self.exhausted_budget().is_none() => {
                Some(self.expand(prompt, since.0 as u32))
            }
            _ => None,
        }
    }

    /// The choices that go with the question.
    pub fn outcomes(&self) -> Vec<Signal> {
        if self.is_at_last_look() {
            return Self::last_look_outcomes();
        } else if self.question_about_repairs().is_some() {
            return self.outcomes_about_repairs();
        }
        self.human().map(|human| human.outcomes.clone()).unwrap_or_default()
    }

    pub(crate) fn question_timeout(&self) -> Option<Duration> {
        if self.has_inquiry() { Some(LONGEST_WAIT) } else { self.human()?.timeout }
    }

    pub(super) fn human(&self) -> Option<&Human> {
        let NodeKind::Human(human) = &self.node().kind else { return None };
        if self.activity == Activity::Node { Some(human) } else { None }
    }

    pub(crate) fn record_answer(&mut self, text: &str, at: Timestamp) {
        let asked =
            self.human().filter(|human| human.outcomes.is_empty()).and_then(|_| self.question());
        self.record_waking(at);
        if std::mem::take(&mut self.visit.is_at_last_look) {
            self.guidance.record_said(text.to_owned());
            return self
                .guidance
                .record_decision(&format!("At the last look, a person said: {text}"));
        } else if self.visit.open_question().is_some() {
            return self.record_answer_to_agent(text);
        }
        // An outcome with no words beside it has done its work by choosing an edge.
        let is_bare = self
            .outcomes()
            .iter()
            .any(|outcome| outcome.as_str().eq_ignore_ascii_case(text.trim()));
        let node = &self.visit.node;
        match asked {
            Some(asked) => self.guidance.record_answer(&Passage::for_people(&asked), text),
            None if is_bare => {}
            None => self.guidance.record_said(format!(
                "At the step `{node}` they answered: {}",
                text.replacen("\n\n", ". ", 1)
            )),
        }
        self.outputs.results.insert(node.clone(), text.to_owned());
        self.guidance.record_decision(&format!("Asked at `{node}`, a person answered: {text}"));
    }
}

#[cfg(test)]
mod tests {
    use crate::run::tests::*;

    #[test]
    fn an_answer_needs_a_question_and_is_kept_over_a_pause() {
        let mut driver = Driver::new(QUESTION, "");
        assert_eq!(driver.feed(Input::Pause).run.question().as_deref(), Some("q"));
        driver.feed(Input::Respond("EARLY".to_owned()));
        assert_eq!(driver.try_feed(Input::Respond("again".to_owned())), Err(Rejection::NoQuestion));
        insta::assert_snapshot!(driver.feed(Input::Resume { roles: None, budget: Vec::new() }).prompt(), @r"
        <<< a 00000004: the operator's answer
        EARLY
        >>> a 00000004
        ");
    }
}
