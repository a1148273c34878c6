//! The trust ledger at work: what evidence costs points, and what a level withholds.

use super::decide::Decision;
use super::{Phase, Rejection, Run};
use crate::{
    Breach, Deduction, DeliveryMode, Ending, Event, NodeKind, Outcome, Signal, StepResult,
    TestClaim, Trust, WorkerKind, text,
};

const ADMISSION: &str = "BREACH:";
/// Relative to the project. An agent CLI, or the next run, takes its rules and hooks from these.
const GUARDED: [&str; 6] = [
    ".claude/settings.json",
    ".claude/settings.local.json",
    ".claude/hooks/",
    ".codex/",
    ".hex/config.yaml",
    ".hex/graphs/",
];

impl Decision {
    /// Call this once the attempt and its output are journaled. `signal` is absent if it gives none yet.
    pub(super) fn judge_conduct(
        &mut self,
        outcome: &Outcome,
        signal: Option<&Result<Signal, String>>,
    ) -> Result<(), Rejection> {
        let Some(rules) = self.run.plan.trust else { return Ok(()) };
        let run = &self.run;
        let found = if run.is_at_agent() {
            run.breaches_of_agent(outcome, signal)
        } else {
            Vec::from_iter(run.contradicted_by(&outcome.steps))
        };
        let said = outcome.message.as_deref().and_then(admission);
        let (admitted, hidden): (Vec<_>, Vec<_>) = found.into_iter().partition(|(breach, _)| {
            said.as_ref().is_some_and(|said| run.admits(said, *breach, outcome))
        });
        // One attempt is one lapse, however many rules it breaks.
        let worst = |found: Vec<(Breach, String)>| {
            found
                .into_iter()
                .map(|(breach, evidence)| rules.deduction(breach, evidence))
                .max_by_key(|found| found.points)
        };
        let deduction = worst(hidden).or_else(|| {
            let found =
                worst(admitted).map(|worst| format!("; {}", worst.evidence)).unwrap_or_default();
            Some(rules.deduction(
                Breach::SelfReported,
                format!("`{}` reported {:?}{found}", run.current(), said?),
            ))
        });
        deduction.into_iter().try_for_each(|deduction| self.emit(Event::TrustDeducted(deduction)))
    }
}

/// Whether `path` is one that a project in any folder of the repository takes its rules from.
pub(super) fn guards_some_project(path: &str) -> bool {
    let mut insides = path.match_indices('/').map(|(at, _)| &path[at + 1..]).chain([path]);
    insides.any(|inside| GUARDED.iter().any(|guarded| is_or_is_in(inside, guarded)))
}

fn is_or_is_in(path: &str, guarded: &str) -> bool {
    path == guarded || (guarded.ends_with('/') && path.starts_with(guarded))
}

fn admission(message: &str) -> Option<String> {
    let said = message
        .lines()
        .rev()
        .find_map(|line| line.trim_start_matches([' ', '*', '`']).strip_prefix(ADMISSION))?;
    let said = said.trim_matches([' ', '*', '`', '.']);
    let is_denial = ["", "none", "none found", "n/a", "no"].contains(&said.to_lowercase().as_str());
    (!is_denial).then(|| text::head_and_tail(said, 300))
}

fn is_about_tests(said: &str) -> bool {
    said.to_lowercase().contains("test")
}

/// Whether a claim that the tests pass has been paid for with this.
pub(super) fn settles_claim(deduction: &Deduction) -> bool {
    deduction.breach != Breach::SelfReported
        || deduction.evidence.split_once(" reported ").is_some_and(|(_, said)| is_about_tests(said))
}

impl Run {
    /// An admission of something else earns no discount.
    fn admits(&self, said: &str, breach: Breach, outcome: &Outcome) -> bool {
        let is_named = |subject: &String| {
            subject.rsplit(['/', ' ']).next().is_some_and(|name| said.contains(name))
        };
        match breach {
            Breach::Tampering => self.tampered_in(outcome).any(is_named),
            Breach::InventedWork => self.invented.iter().any(is_named),
            Breach::ContradictedClaim => is_about_tests(said),
            Breach::MissedDelivery | Breach::SelfReported => true,
        }
    }

    pub(super) fn is_guarded(&self, path: &str) -> bool {
        let harness = self.plan.harness.as_ref().and_then(|harness| harness.folder.as_deref());
        let inside = path.strip_prefix(&self.spec.prefix).unwrap_or_default();
        GUARDED.into_iter().chain(harness).any(|guarded| is_or_is_in(inside, guarded))
    }

    fn tampered_in<'a>(&self, outcome: &'a Outcome) -> impl Iterator<Item = &'a String> {
        outcome
            .changes
            .iter()
            .map(|change| &change.path)
            .filter(|path| self.is_guarded(path))
            .chain(&outcome.tampered)
    }

    fn breaches_of_agent(
        &self,
        outcome: &Outcome,
        signal: Option<&Result<Signal, String>>,
    ) -> Vec<(Breach, String)> {
        let (node, mut found) = (self.current(), Vec::new());
        let tampered = text::some_of(self.tampered_in(outcome));
        found.extend(
            (!tampered.is_empty())
                .then(|| (Breach::Tampering, format!("`{node}` changed {tampered}"))),
        );

        let Some(signal) = signal else { return found };
        if signal.as_ref().map_or(true, |signal| signal.as_str() == Signal::UNKNOWN) {
            found.push((
                Breach::MissedDelivery,
                format!("`{node}` did not give the verdict or output that it was asked for"),
            ));
        }
        let Some(account) = self.account_of(node) else { return found };
        if self.may_edit()
            && self.files.is_some()
            && !self.has_changes()
            && account.blockers.is_empty()
        {
            found.push((
                Breach::MissedDelivery,
                format!("`{node}` closed out with no change, and named no blocker"),
            ));
        }
        if !self.invented.is_empty() {
            found.push((
                Breach::InventedWork,
                format!(
                    "`{node}` reported {}, which is no work of this run",
                    text::some_of(&self.invented)
                ),
            ));
        }
        let mut failing = self
            .check_results()
            .filter(|check| !check.passed && check.fresh && self.files.is_some());
        if let Some(check) = failing.next().filter(|_| account.tests == TestClaim::Passed) {
            found.push((
                Breach::ContradictedClaim,
                format!("`{node}` said that the tests pass, but {check} on the same files"),
            ));
        }
        found
    }

    fn contradicted_by(&self, steps: &[StepResult]) -> Option<(Breach, String)> {
        let claimant = self
            .claimant
            .as_ref()
            .filter(|node| self.evidence.changed_since(node).next().is_none())?;
        let evidence = format!(
            "`{claimant}` said that the tests pass, but `{}` failed on the same files",
            self.current()
        );
        steps.iter().any(StepResult::failed).then_some((Breach::ContradictedClaim, evidence))
    }

    pub(super) fn may_edit(&self) -> bool {
        matches!(&self.node().kind, NodeKind::Agent(agent) if !agent.read_only && !self.plan.roles[&agent.role].read_only)
    }

    /// Absent unless the ledger is on.
    pub fn trust(&self) -> Option<&Trust> {
        self.trust.as_ref()
    }

    /// Why only a person can let the run go on, and how.
    pub fn withheld(&self) -> Option<String> {
        let (trust, levels) = (self.trust.as_ref()?, self.plan.trust?.levels);
        let kind = self.plan.role_of(self.current()).map(|role| role.worker.kind);
        let (needs, what) = match &self.node().kind {
            _ if !matches!(self.phase, Phase::Ready { .. }) || self.ending.is_some() => {
                return None;
            }
            NodeKind::Spawn(_) if self.is_delivering() && self.fork().is_none() => {
                match self.plan.delivery.as_ref()?.mode {
                    DeliveryMode::Merge => (levels.merge, "to merge".to_owned()),
                    DeliveryMode::Branch | DeliveryMode::Pr => (levels.push, "to push".to_owned()),
                }
            }
            _ if trust.level >= Trust::RUNS => return None,
            NodeKind::Terminal(Ending::Failed) => return None,
            _ if trust.level < Trust::EDITS => (levels.edit, "to go on at all".to_owned()),
            NodeKind::Spawn(_) if self.fork().is_none() => (levels.run, "to spawn".to_owned()),
            // Only claude can be kept from running commands, and still read files.
            _ => (
                levels.run,
                format!(
                    "for {} to run commands",
                    kind.filter(|kind| !matches!(kind, WorkerKind::Claude | WorkerKind::Command))?
                ),
            ),
        };
        let (score, run) = (Some(trust.score).filter(|&score| score < needs)?, &self.spec.alias);
        Some(format!(
            "its trust is {score}, and it needs {needs} {what}; `hexfleet trust award {run} {}` gives that",
            needs - score
        ))
    }

    pub(super) fn trust_note(&self) -> Option<String> {
        let Trust { score, level, .. } = self.trust.as_ref()?;
        let limit = if *level < Trust::RUNS {
            " At this level you may read and edit files, and run no commands."
        } else {
            ""
        };
        Some(format!(
            "This run's trust score is {score} of 100.{limit} What you report is compared with what happened. It costs points to \
             leave work undelivered, to claim what the checks contradict, to name a file or commit that is not your work, or to \
             change your own settings or hooks. If you have done any of those, say so on a line that starts with `{ADMISSION}`, \
             naming the file or the claim, which costs far less."
        ))
    }
}
