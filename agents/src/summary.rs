//! How a turn stands: its message, its ending and what it has used.

use std::collections::BTreeSet;

use hexfleet_kernel::Timestamp;
use hexfleet_kernel::output::{question, verdict, way_out};
use hexfleet_kernel::spend::{Tokens, Usage};
use hexfleet_kernel::text::paragraphs;

use crate::Refusal;
use crate::events::MAX_NAME_BYTES;

/// Models' names come from the agent's output, so their number needs a bound.
const MAX_MODELS: usize = 32;
const MAX_NOTES: usize = 10;
/// A longer answer to a steer says something of its own.
const ACKNOWLEDGEMENT_BYTES: usize = 200;

/// What a turn's stdout has said so far.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Summary {
    pub message: Option<String>,
    /// The CLI's own word that the turn failed.
    pub error: Option<String>,
    /// What `error` means, if it is the provider's doing.
    pub refusal: Option<Refusal>,
    pub resets_at: Option<Timestamp>,
    /// The CLI is retrying an `error` that is not worth holding a slot for.
    pub is_futile: bool,
    /// How many closing events came, from a CLI that may give several.
    pub results: usize,
    /// Whether the CLI's closing event came.
    pub ended: bool,
    /// Whether stdout has had any line of JSON.
    pub has_events: bool,
    /// Whether stdout stopped in the middle of a JSON value.
    pub is_torn: bool,
    pub conversation: Option<String>,
    pub(crate) usage: Vec<Usage>,
    /// Of the replies that the CLI has shown, and not yet added up itself.
    pub(crate) unsettled: Vec<Usage>,
    /// The id of the last of those.
    pub(crate) last_reply: Option<String>,
    /// From a CLI that counts the whole conversation rather than the turn.
    pub running_total: Option<Tokens>,
    pub running_cost: Option<u64>,
    /// For the attempt's notes.
    pub notes: BTreeSet<String>,
    /// The tokens of the latest exchange with the model.
    pub context_used: Option<u64>,
    /// How many tokens the model takes.
    pub context_limit: Option<u64>,
    pub cli_version: Option<String>,
    pub tool_calls: usize,
}

impl Summary {
    /// All that the turn has used so far.
    pub fn spent(&self) -> Vec<Usage> {
        let mut spent = self.usage.clone();
        self.unsettled.iter().for_each(|used| add_usage(&mut spent, used.clone()));
        spent
    }

    /// Puts back the `reply` that came before a late steer, if the agent has only acknowledged that.
    /// A "Noted." must not turn a blocker into a success, or stand in for a plan.
    pub fn keep_unless_answered(&mut self, reply: String) {
        let answer = self.message.as_deref().unwrap_or_default().trim();
        let is_own_ending =
            [verdict::read, question::read, way_out::blocker, way_out::already_done]
                .iter()
                .any(|read| read(answer).is_some());
        if answer.len() <= ACKNOWLEDGEMENT_BYTES && !answer.contains('\n') && !is_own_ending {
            // A verdict was given without the steer, so it is asked for again.
            let reply =
                if way_out::blocker(&reply).is_some() { reply } else { verdict::without(&reply) };
            self.message = Some(paragraphs([answer.to_owned(), reply]));
        }
    }

    /// Ends the turn before the agent has, since there is no point in going on.
    pub(crate) fn give_up(&mut self, why: String, refusal: Option<Refusal>) {
        self.error = Some(why);
        self.refusal = refusal;
        self.is_futile = true;
    }

    pub(crate) fn note(&mut self, note: String) {
        if self.notes.len() < MAX_NOTES {
            self.notes.insert(note);
        }
    }

    /// Takes note of a retry that the CLI announces. A login that the CLI can renew is refused only once, so a
    /// second refusal is final.
    pub(crate) fn retry(&mut self, refusal: Option<Refusal>, said: String, is_slow: bool) {
        let is_refused_again = refusal == Some(Refusal::Credentials) && self.refusal == refusal;
        self.refusal = refusal;
        if is_refused_again || (is_slow && refusal.is_some()) {
            self.give_up(said, refusal);
        }
    }

    /// For a CLI that reports each exchange with its model.
    pub(crate) fn exchange(&mut self, used: Usage) {
        if used.tokens.sum() > 0 {
            self.context_used = Some(used.tokens.sum());
        }
        self.spend(used);
    }

    pub(crate) fn spend(&mut self, used: Usage) {
        add_usage(&mut self.usage, used);
    }
}

/// Keeps one report for each model, however many replies there are.
pub fn add_usage(all: &mut Vec<Usage>, mut used: Usage) {
    used.model.truncate(used.model.floor_char_boundary(MAX_NAME_BYTES));
    let same = |known: &&mut Usage| {
        known.model == used.model && known.cost_micro_usd.is_some() == used.cost_micro_usd.is_some()
    };
    if let Some(known) = all.iter_mut().find(same) {
        known.tokens = known.tokens.plus(used.tokens);
        known.cost_micro_usd =
            known.cost_micro_usd.zip(used.cost_micro_usd).map(|(a, b)| a.saturating_add(b));
    } else if (used.tokens.sum() > 0 || used.cost_micro_usd > Some(0)) && all.len() < MAX_MODELS {
        all.push(used);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_outlasts_only_a_bare_acknowledgement_of_a_steer() {
        for (answer, message) in [
            ("Noted.", "Noted.\n\nBLOCKED: no database"),
            ("VERDICT: pass", "VERDICT: pass"),
            ("A new plan:\n1. Use a file.", "A new plan:\n1. Use a file."),
        ] {
            let mut summary = Summary { message: Some(answer.to_owned()), ..Summary::default() };
            summary.keep_unless_answered("BLOCKED: no database".to_owned());
            assert_eq!(summary.message.as_deref(), Some(message));
        }
    }
}
