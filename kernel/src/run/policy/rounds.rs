//! What has sent a run's work back. Follows a reviewer's findings from round to round, and ends a
//! loop that gets nowhere.

use std::fmt;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::run::{Conclusion, legacy};
use crate::text::{self, MESSAGE_LIMIT};
use crate::{Disposition, Finding, NodeId, Run, Via};

/// A fresh reviewer words the same complaint anew. This is how alike two summaries must be, from 0 to 1.
const ALIKE: f64 = 0.8;
/// How much of each piece of feedback the trail keeps.
const FEEDBACK_BYTES: usize = 4096;
/// The trail goes into comments on issues, and GitHub takes 65,536 characters in one.
const TRAIL_LIMIT: usize = 3 * MESSAGE_LIMIT;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Reviews {
    rounds: Vec<Round>,
    /// All the feedback that has sent the work back, oldest first.
    trail: Vec<Arc<str>>,
}

/// One review, beside the same node's before it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Round {
    pub node: NodeId,
    pub blocking: usize,
    /// The blocking findings that the round before had too.
    pub repeated: usize,
    /// The blocking findings of the round before that are gone.
    pub fixed: usize,
    pub observations: usize,
}

impl Round {
    /// All of `rounds` in a line, which names the reviewers if there are several.
    pub fn trend(rounds: &[Self]) -> String {
        let is_mixed = rounds.iter().any(|round| round.node != rounds[0].node);
        let told = |round: &Self| {
            if is_mixed { format!("{}: {round}", round.node) } else { round.to_string() }
        };
        rounds.iter().map(told).collect::<Vec<_>>().join(" → ")
    }

    pub(crate) fn count(
        node: &NodeId,
        before: &[Finding],
        now: &[Finding],
        is_same: fn(&Finding, &Finding) -> bool,
    ) -> Self {
        let [old, new] = [before, now].map(Finding::blocking);
        let among = |these: &[&Finding], those: &[&Finding]| {
            these.iter().filter(|one| those.iter().any(|other| is_same(one, other))).count()
        };
        Self {
            node: node.clone(),
            blocking: new.len(),
            repeated: among(&new, &old),
            fixed: old.len() - among(&old, &new),
            observations: now.len() - new.len(),
        }
    }
}

/// Lines move as work goes on, so of a finding's place only the file counts.
fn is_same(a: &Finding, b: &Finding) -> bool {
    let file = |finding: &Finding| finding.place.split([':', '#', ' ']).next().map(str::to_owned);
    let numbers = |finding: &Finding| finding.summary.replace(|c: char| !c.is_ascii_digit(), "");
    file(a) == file(b)
        && numbers(a) == numbers(b)
        && strsim::sorensen_dice(&a.summary.to_lowercase(), &b.summary.to_lowercase()) >= ALIKE
}

impl fmt::Display for Round {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} blocking", self.blocking)?;
        if self.fixed + self.repeated > 0 {
            write!(f, " ({} fixed, {} again)", self.fixed, self.repeated)?;
        }
        Ok(())
    }
}

impl Run {
    /// Every review so far, oldest first.
    pub fn rounds(&self) -> &[Round] {
        &self.reviews.rounds
    }

    /// The findings of the latest review.
    pub fn findings(&self) -> &[Finding] {
        self.rounds().last().map_or(&[], |round| self.outputs.findings_of(&round.node))
    }

    /// All the feedback that has sent the work back, oldest first.
    pub fn trail(&self) -> String {
        let own = self.reviews.trail.iter().map(ToString::to_string);
        let of_delivery = self.delivery_report().and_then(|report| report.feedback.clone());
        text::head_and_tail(&text::paragraphs(own.chain(of_delivery)), TRAIL_LIMIT)
    }

    /// The last that a judge, a check or a reviewer said against the work, under a line that says who.
    pub fn last_feedback(&self) -> Option<String> {
        // Work that got as far as its delivery has answered all that was said before.
        if self.has_reached_delivery() {
            return self.delivery_report()?.feedback.clone();
        }
        Some(text::head_and_tail(self.reviews.trail.last()?, 2048))
    }

    /// The round that `findings` make, if the current node gives them now.
    pub(crate) fn next_round(&self, findings: &[Finding]) -> Round {
        Round::count(self.current(), self.outputs.findings_of(self.current()), findings, is_same)
    }

    /// How the run ends, if the current node has just given findings and gets no further round.
    pub(crate) fn out_of_rounds(&self) -> Option<Conclusion> {
        let id = self.current();
        let allowed = self.node().rounds? as usize;
        let found = text::listed(self.outputs.blocking_of(id).iter().map(|found| &found.summary))?;
        // A review that passed, and is repeated since the files have changed, burns no round.
        let burns = |round: &&Round| round.node == *id && round.blocking > 0;
        let rounds: Vec<_> = self.rounds().iter().filter(burns).collect();
        let (last, earlier) = rounds.split_last()?;
        let is_shrinking = earlier.last().is_some_and(|before| last.blocking < before.blocking);
        if last.repeated == last.blocking && last.fixed == 0 {
            let why = format!("it goes in circles: `{id}` found the same again: {found}");
            Some(Conclusion::failure(why))
        } else if self.visits(id) >= self.node().visits
            || (rounds.len() >= allowed && !is_shrinking)
        {
            let why = format!("after {} rounds, `{id}` still finds: {found}", rounds.len());
            Some(Conclusion::new(Disposition::BudgetExhausted, why))
        } else {
            None
        }
    }

    /// Call this while the node's earlier findings are still its output.
    pub(crate) fn record_round(&mut self, findings: &[Finding], round: Option<&Round>) {
        let node = self.current().clone();
        let before = self.outputs.findings_of(&node);
        let round = round.cloned().unwrap_or_else(|| legacy::round(&node, before, findings));
        self.reviews.rounds.push(round);
        let blocking = Finding::blocking(findings).into_iter().map(|found| format!("- {found}\n"));
        self.record_feedback(&node, &blocking.collect::<String>());
    }

    pub(crate) fn record_feedback(&mut self, node: &NodeId, said: &str) {
        if !said.is_empty() {
            let said = text::head_and_tail(said.trim_end(), FEEDBACK_BYTES);
            self.reviews
                .trail
                .push(format!("`{node}`, visit {}:\n{said}", self.visits(node)).into());
        }
    }

    /// Keeps the message of an agent whose verdict led to a failure terminal, such as its questions.
    pub(crate) fn record_last_word(&mut self) {
        if let Via::Edge { from, .. } = self.visit.via.clone()
            && let Some((speaker, message)) = self.outputs.last_message()
            && self.node().is_terminal()
            && *speaker == from
            && !self.outputs.products.contains_key(&from)
        {
            self.record_feedback(&from, &message.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::run::tests::*;

    const REVIEWED: &str = "a: {agent: {prompt: p, output: findings}, budget: {rounds: 2, visits: 4}, on: {passed: end, failed: a}}";

    fn ending_after(reviews: &[&[&str]]) -> String {
        let mut driver = Driver::new(REVIEWED, "");
        reviews.iter().for_each(|summaries| _ = driver.report(found(summaries), &[]));
        driver.ending()
    }

    #[test]
    fn the_same_complaint_in_other_words_is_a_circle_unless_its_numbers_differ() {
        assert_eq!(
            ending_after(&[&["The retry loop never ends"], &["the retry loop never ends."]]),
            "failed: it goes in circles: `a` found the same again: the retry loop never ends."
        );
        assert_eq!(
            ending_after(&[&["The parser fails on case 1"], &["The parser fails on case 2"]]),
            "budget_exhausted: after 2 rounds, `a` still finds: The parser fails on case 2"
        );
    }

    #[test]
    fn findings_that_grow_fewer_earn_rounds_up_to_the_bound_on_visits() {
        let all = ["1", "2", "3", "4"];
        assert_eq!(ending_after(&[&all, &all[1..], &all[2..], &[]]), "succeeded");
        assert_eq!(
            ending_after(&[&all, &all[1..], &all[2..], &all[3..]]),
            "budget_exhausted: after 4 rounds, `a` still finds: 4"
        );
    }

    #[test]
    fn the_fold_takes_a_round_from_the_journal_and_matches_findings_only_where_that_has_none() {
        let mut driver = Driver::new(REVIEWED, "");
        driver.report(found(&["It leaks", "It is slow"]), &[]).report(found(&["it leaks!"]), &[]);
        let trend = |edit: fn(&mut Value)| {
            let run = driver.refolded(|event| event.get_mut("round").into_iter().for_each(edit));
            Round::trend(&run.rounds()[1..])
        };
        assert_eq!(trend(|_| ()), "1 blocking (1 fixed, 1 again)");
        assert_eq!(trend(|round| round["repeated"] = 0.into()), "1 blocking (1 fixed, 0 again)");
        assert_eq!(trend(|round| drop(round.take())), "1 blocking (1 fixed, 1 again)");
    }
}
