//! What has stopped a run, as far as a plain retry would only meet that again.

use std::time::Duration;

use humantime::format_duration;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::run::fork::Child;
use crate::{AttemptId, Disposition, End, Purpose, Run, Usd};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Obstacle {
    /// An agent has asked something, and has no answer.
    Question,
    /// An agent has named something that keeps it from its task.
    Blocker,
    /// A bound is too tight. This is a `KEY=VALUE` that gives twice as much.
    Bound(String),
    /// This attempt has changed a protected file.
    Protected(AttemptId),
    /// The work changes what later runs obey, so it cannot be merged unseen.
    Rules,
}

impl Run {
    /// Absent if nothing but a retry is needed, and in a run that has not ended badly.
    pub fn obstacle(&self) -> Option<Obstacle> {
        let disposition = self.disposition().filter(|ended| *ended != Disposition::Succeeded)?;
        if self.visit.open_question().is_some() || self.is_too_vague() {
            return Some(Obstacle::Question);
        } else if self.visit.blocker.is_some() {
            return Some(Obstacle::Blocker);
        }
        let own = match disposition {
            Disposition::TimedOut
                if self.following.is_some() && self.exhausted_budget().is_none() =>
            {
                return None;
            }
            Disposition::TimedOut => self.tight_time().map(Obstacle::Bound),
            Disposition::BudgetExhausted => self.tight_spend().map(Obstacle::Bound),
            Disposition::Failed if self.node().is_success() && self.rules_in_merge().is_some() => {
                Some(Obstacle::Rules)
            }
            Disposition::Failed
                if self.still_violated().is_some() && !self.node().is_terminal() =>
            {
                self.visit.violated_in.map(Obstacle::Protected)
            }
            _ => None,
        };
        own.or_else(|| self.obstacle_of_children())
    }

    fn tight_time(&self) -> Option<String> {
        let budget = &self.plan.graph.budget;
        let twice = |key: &str, bound: Duration| {
            format!("{key}={}", format_duration(bound.saturating_mul(2))).replace(' ', "")
        };
        match &self.visit.last_end {
            _ if self.question_timeout().is_some() => None,
            _ if budget.elapsed.is_some_and(|bound| self.elapsed() >= bound) => Some(twice(
                "elapsed",
                self.full_elapsed()?.max(Duration::from_secs(self.elapsed().as_secs())),
            )),
            Some(End::TimedOut) => Some(twice("attempt", budget.attempt)),
            Some(End::Silent) => Some(twice("idle", self.idle_bound()?)),
            _ => None,
        }
    }

    /// An attempt may overshoot a cap by far, so this doubles what was spent.
    fn tight_spend(&self) -> Option<String> {
        let (budget, spent) = (&self.plan.graph.budget, &self.spend().total);
        let reaches = |spent: u64, cap: Option<u64>| cap.is_some_and(|cap| spent >= cap);
        if reaches(spent.budgeted_micro_usd(), budget.spend.micro_usd) {
            Some(
                format!("usd={}", Usd(spent.budgeted_micro_usd().saturating_mul(2)))
                    .replace('$', ""),
            )
        } else if reaches(spent.tokens, budget.spend.tokens) {
            Some(format!("tokens={}", spent.tokens.saturating_mul(2)))
        } else if reaches(spent.by_kind.output_tokens, budget.output_tokens) {
            Some(format!("output_tokens={}", spent.by_kind.output_tokens.saturating_mul(2)))
        } else {
            None
        }
    }

    /// Of the children that a retry would carry on.
    fn obstacle_of_children(&self) -> Option<Obstacle> {
        self.stopping_step().visit.filter(|visit| visit.is_forked)?;
        let reports = self.forks.last()?.children.iter().filter_map(Child::report);
        let is_for_the_parent = |obstacle: &&Obstacle| match obstacle {
            // A note to a drive would reach all of its stories.
            Obstacle::Question | Obstacle::Blocker => self.purpose != Purpose::Drive,
            Obstacle::Rules => true,
            // The other bounds that a retry can set are the root's own.
            Obstacle::Bound(bound) => bound.starts_with("attempt=") || bound.starts_with("idle="),
            Obstacle::Protected(_) => false,
        };
        let obstacles = reports.filter_map(|report| report.obstacle.as_ref());
        obstacles.filter(is_for_the_parent).min_by_key(|one| **one != Obstacle::Question).cloned()
    }
}
