//! An agent's questions: when it may ask, what it is told, and whether the run waits for the answer.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::output::question::{self, ASSUMPTION, QUESTION};
use crate::run::transition::route::Next;
use crate::run::{Activity, Phase, Visit, passage};
use crate::{Agent, Event, Run};

const MAX_QUESTIONS: usize = 3;

/// How long an agent's question, or a last look, waits for a person.
pub(crate) const LONGEST_WAIT: Duration = Duration::from_secs(7 * 24 * 60 * 60);

/// One question of an agent's. Checkpoints hold it, so it is a stored format.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Exchange {
    pub(crate) question: String,
    pub(crate) answer: Option<String>,
}

impl Visit {
    pub(crate) fn open_question(&self) -> Option<&str> {
        let last = self.exchanges.last().filter(|last| last.answer.is_none())?;
        Some(&last.question)
    }
}

impl Run {
    /// The question in an agent's last `message`, if its node may ask.
    pub(crate) fn question_in(&self, message: Option<&str>) -> Option<String> {
        self.node().agent().filter(|agent| agent.may_ask).and(message).and_then(question::read)
    }

    /// What an open question leads to. Absent if there is none.
    pub(crate) fn next_for_question(&self, nonce: u32) -> Option<Next> {
        let (node, question) = (self.current(), self.visit.open_question()?);
        Some(if !self.plan.waits_for_answers {
            Next::fail(format!(
                "`{node}` has a question, and nobody was there to answer: {question}"
            ))
        } else if self.visit.questions_asked > MAX_QUESTIONS {
            Next::fail(format!(
                "`{node}` has had {MAX_QUESTIONS} answers, and asks again: {question}"
            ))
        } else {
            Next::Emit(Event::QuestionAsked { nonce })
        })
    }

    /// Whether nothing more happens in the run until a person answers an agent's question or takes
    /// a last look, in the run itself or in each of its open children. Such a run needs no driver.
    pub fn needs_answer(&self) -> bool {
        match self.phase {
            Phase::Asking { .. } => self.has_inquiry(),
            Phase::Ready { .. } if self.pause.is_off() && self.stop_order().is_none() => {
                self.has_open_children()
                    && self
                        .fork()
                        .is_some_and(|(fork, _)| fork.waits().all(|wait| wait.needs_answer))
            }
            _ => false,
        }
    }

    /// Whether an agent's question, a last look or a question about repairs is open. A human node's
    /// question is none of those.
    pub(crate) fn has_inquiry(&self) -> bool {
        let is_open = self.visit.open_question().is_some() || self.visit.is_at_last_look;
        (is_open && matches!(self.activity, Activity::Node | Activity::Delivering))
            || self.question_about_repairs().is_some()
    }

    /// What an agent is told of its questions so far. Its conversation may lack them.
    pub(crate) fn answers_note(&self, nonce: u32) -> Option<String> {
        let told = self.visit.exchanges.iter().filter_map(|Exchange { question, answer }| {
            // Quoted, so that an agent which echoes its prompt does not ask the same again.
            let question = format!("> {}", question.replace('\n', "\n> "));
            let asked = passage::fence(self.current().as_str(), nonce, "your own words", &question);
            Some(format!(
                "You asked:\n{asked}\nThe operator of this run answers:\n{}",
                answer.as_ref()?
            ))
        });
        let told = told.reduce(|so_far, next| format!("{so_far}\n\n{next}"))?;
        Some(format!("{told}\n\nThe files are as you left them. Go by that, and finish the work."))
    }

    /// No line of this starts with either label, so an agent that echoes its prompt says nothing.
    pub(crate) fn asking_note(&self, agent: &Agent) -> Option<String> {
        let assume = format!(
            "State each assumption that matters on a line that starts with `{ASSUMPTION}`."
        );
        let left = MAX_QUESTIONS.saturating_sub(self.visit.questions_asked);
        if !agent.may_ask {
            // A command worker may be any program, and its prompt stays as the graph wrote it.
            let is_model = self.plan.roles[&agent.role].worker.kind.is_agent();
            let is_read = self.plan.needs_approval && is_model && !self.is_at_reader();
            if is_read {
                Some(format!("A person will look at this work before it is delivered. {assume}"))
            } else {
                None
            }
        } else if self.plan.waits_for_answers && left > 0 {
            Some(format!(
                "If you cannot go on without a person's decision, end your reply with a line that starts with \
                 `{QUESTION}`, and give no verdict or output. You will get the answer. Questions left: {left}. \
                 Decide small things yourself. {assume}"
            ))
        } else {
            Some(format!(
                "Nobody can answer a question now, so choose the most sensible reading and go on. {assume} \
                 Only if any guess would do harm, end your reply with a line that starts with `{QUESTION}`, \
                 which stops the run."
            ))
        }
    }

    pub(crate) fn record_question(&mut self, question: &str) {
        let visit = &mut self.visit;
        visit.exchanges.push(Exchange { question: question.to_owned(), answer: None });
        visit.questions_asked += 1;
        visit.conversation = visit.last_conversation.take();
        // The work is not done, and a worker without conversations would forget them.
        self.guidance.requeue(&std::mem::take(&mut visit.steers_given));
    }

    pub(crate) fn record_answer_to_agent(&mut self, text: &str) {
        let Some(last) = self.visit.exchanges.last_mut() else { return };
        last.answer = Some(text.to_owned());
        self.guidance.record_exchange(&self.visit.node, last);
        self.visit.is_answered = true;
    }
}
