//! Follows a reviewer's findings from round to round, and ends a loop that gets nowhere.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Run;
use crate::{Disposition, Finding, NodeId, text};

/// A fresh reviewer words the same complaint anew. This is how alike two summaries must be, from 0 to 1.
const ALIKE: f64 = 0.8;

/// One review, beside the same node's before it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Round {
    pub node: NodeId,
    pub blocking: usize,
    /// Those of them that the round before had too.
    pub repeated: usize,
    /// Those of the round before that are gone.
    pub fixed: usize,
    pub observations: usize,
}

impl Round {
    /// In a line, which names the reviewers if there are several.
    pub fn trend(rounds: &[Self]) -> String {
        let is_mixed = rounds.iter().any(|round| round.node != rounds[0].node);
        let told = |round: &Self| {
            if is_mixed { format!("{}: {round}", round.node) } else { round.to_string() }
        };
        rounds.iter().map(told).collect::<Vec<_>>().join(" → ")
    }

    pub(super) fn new(node: NodeId, before: &[Finding], now: &[Finding]) -> Self {
        let [old, new] = [before, now].map(|findings| {
            findings.iter().filter(|finding| finding.is_blocking()).collect::<Vec<_>>()
        });
        let among = |these: &[&Finding], those: &[&Finding]| {
            these.iter().filter(|one| those.iter().any(|other| is_same(one, other))).count()
        };
        Self {
            node,
            blocking: new.len(),
            repeated: among(&new, &old),
            fixed: old.len() - among(&old, &new),
            observations: now.len() - new.len(),
        }
    }
}

/// Lines move as work goes on, so only the file counts of a place.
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
            write!(f, " ({} fixed, {} again)", self.fixed, self.repeated)
        } else {
            Ok(())
        }
    }
}

impl Run {
    /// Every review so far, oldest first.
    pub fn rounds(&self) -> &[Round] {
        &self.rounds
    }

    /// Why the current node, which has just given findings, gets no further round.
    pub(super) fn out_of_rounds(&self) -> Option<(Disposition, String)> {
        let (id, allowed) = (self.current(), self.node().rounds? as usize);
        let mut rounds: Vec<_> = self.rounds.iter().filter(|round| round.node == *id).collect();
        rounds.last().filter(|last| last.blocking > 0)?;
        // A review that passed, and is repeated since the files have changed, burns no round.
        rounds.retain(|round| round.blocking > 0);
        let (last, earlier) = rounds.split_last()?;
        let found = text::some_of(
            self.findings_of(id)
                .iter()
                .filter(|finding| finding.is_blocking())
                .map(|finding| &finding.summary),
        );
        let is_shrinking = earlier.last().is_some_and(|before| last.blocking < before.blocking);
        if last.repeated == last.blocking && last.fixed == 0 {
            Some((
                Disposition::Failed,
                format!("it goes in circles: `{id}` found the same again: {found}"),
            ))
        } else {
            let is_spent =
                self.visits(id) >= self.node().visits || (rounds.len() >= allowed && !is_shrinking);
            is_spent.then(|| {
                (
                    Disposition::BudgetExhausted,
                    format!("after {} rounds, `{id}` still finds: {found}", rounds.len()),
                )
            })
        }
    }
}
