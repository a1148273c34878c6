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
        let offer = match self.why_no_repair() {
            Some(why) => format!("It cannot be repaired, since {why}."),
            None => format!(
                "Answer `{REPAIR}` for one more repair, with a note for its agent if you like."
            ),
        };
        Some(format!(
            "The pull request {} needs a person: {}\n\n\
             {offer} Answer `{WAIT}` to leave this to people, \
             and go on following. Answer `{ABANDON}` to end the run, and leave the pull request open.",
            following.url(),
            text::sentence(following.question.as_ref()?)
        ))
    }

    pub(crate) fn outcomes_about_repairs(&self) -> Vec<Signal> {
        let repair = self.why_no_repair().is_none().then_some(REPAIR);
        repair.into_iter().chain([WAIT, ABANDON]).map(Signal::from).collect()
    }

    /// Why not even a person can allow the repair that is asked about.
    fn why_no_repair(&self) -> Option<String> {
        match self.due() {
            Due::Question(repair, _) if repair.needs_agent() && self.repairing_step().is_none() => {
                Some("that takes an agent".to_owned())
            }
            _ => self.budget_against_repair()?.why,
        }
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
            REPAIR if self.run.why_no_repair().is_none() => {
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
            _ => Err(Rejection::NoSuchOutcome(text::some_of(self.run.outcomes_about_repairs()))),
        }
    }
}
