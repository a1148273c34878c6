//! A person says how a followed pull request goes on, once its repairs are used up or have not helped.

use super::FollowEvent;
use super::due::Due;
use crate::run::Activity;
use crate::run::decide::{Decided, Decision};
use crate::{Event, Rejection, Run, Signal, text};

const REPAIR: &str = "repair";
const WAIT: &str = "wait";
const ABANDON: &str = "abandon";

impl Run {
    pub(crate) fn question_about_repairs(&self) -> Option<String> {
        let following = self.following.as_ref().filter(|_| self.activity == Activity::Following)?;
        Some(format!(
            "The pull request {} needs a person: {}\n\n\
             Answer `{REPAIR}` for one more repair, with a note for its agent if you like. Answer `{WAIT}` to leave this to people, \
             and go on following. Answer `{ABANDON}` to end the run, and leave the pull request open.",
            following.url(),
            text::sentence(following.question.as_ref()?)
        ))
    }

    pub(crate) fn outcomes_about_repairs() -> Vec<Signal> {
        [REPAIR, WAIT, ABANDON].map(Signal::from).into()
    }
}

impl Decision {
    pub(crate) fn answer_about_repairs(
        &mut self,
        chosen: Option<&Signal>,
        text: String,
    ) -> Decided {
        let Due::Question(repair, why) = self.run.due() else { return Err(Rejection::NoQuestion) };
        let (word, note) = match chosen {
            Some(outcome) => (outcome.as_str(), text.trim()),
            None => (text.trim(), ""),
        };
        match word.to_lowercase().as_str() {
            REPAIR if self.run.repairing_step().is_none() && repair.needs_agent() => {
                Err(Rejection::NoSuchOutcome(format!("{WAIT}, {ABANDON}")))
            }
            REPAIR => {
                self.emit(Event::PullRequest(FollowEvent::Granted))?;
                if note.is_empty() {
                    return Ok(());
                }
                self.emit(Event::Steered { text: note.to_owned(), now: false, is_kept: false })
            }
            WAIT => {
                self.emit(Event::PullRequest(FollowEvent::LeftToPeople { causes: repair.causes() }))
            }
            ABANDON => {
                self.fail(format!("a person gave its pull request up, which stays open: {why}"))
            }
            _ => Err(Rejection::NoSuchOutcome(text::some_of(Run::outcomes_about_repairs()))),
        }
    }
}
