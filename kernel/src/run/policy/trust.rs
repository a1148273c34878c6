//! The trust ledger: what evidence costs points, and what a low score withholds.

use std::fmt;

use crate::attempt::result::{AttemptResult, Checks, Reply};
use crate::run::decide::{Decided, Decision};
use crate::run::{Activity, Phase, Remedy, Trial, Wording, legacy};
use crate::trust::MAX_SCORE;
use crate::{
    Alias, Breach, Change, Deduction, DeliveryMode, Ending, Event, NodeId, NodeKind, Purpose,
    Rejection, Report, Run, Signal, TestClaim, Trust, TrustRules, UnitId, text,
};

const ADMISSION: &str = "BREACH:";

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct TrustLedger {
    rules: TrustRules,
    trust: Trust,
    /// The node whose agent last claimed that the tests pass. It is cleared when another agent
    /// runs, or once trust has been deducted for the claim.
    claimant: Option<NodeId>,
}

/// A run's trust is too low for what it has to do next, so only a person can let it go on.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Shortfall {
    pub run: Alias,
    pub score: u32,
    pub needs: u32,
    /// What needs that score, in words such as "to merge".
    pub action: String,
}

/// A breach, and the evidence for it in words.
type Found = (Breach, String);

impl TrustLedger {
    pub(crate) fn new(rules: TrustRules) -> Self {
        let level = rules.level_at(rules.start);
        let trust = Trust { score: rules.start, level, deductions: Vec::new(), awarded: 0 };
        Self { rules, trust, claimant: None }
    }

    /// A retry keeps the score, or it would be a way round the ledger.
    pub(crate) fn restore(&mut self, trust: Trust) {
        self.trust = trust;
        self.set_score(self.trust.score.min(MAX_SCORE));
    }

    fn set_score(&mut self, score: u32) {
        self.trust.score = score;
        self.trust.level = self.rules.level_at(score);
    }
}

impl Shortfall {
    /// The shortfall and its remedy.
    pub fn explain(&self, wording: Wording) -> String {
        let award = Remedy::Award { run: &self.run, points: self.needs - self.score };
        format!("{self}; {} gives that", wording(award))
    }
}

impl fmt::Display for Shortfall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "its trust is {}, and it needs {} {}", self.score, self.needs, self.action)
    }
}

impl Decision {
    pub(crate) fn award(&mut self, points: u32, reason: Option<String>) -> Decided {
        self.run.trust().ok_or(Rejection::NoLedger)?;
        self.emit(Event::TrustAwarded { points, reason })
    }

    /// Call this once the attempt and its output are journaled. `signal` is absent if the attempt
    /// does not end its visit.
    pub(crate) fn judge_conduct(
        &mut self,
        result: &AttemptResult<'_>,
        changes: &[Change],
        signal: Option<&Result<Signal, String>>,
    ) -> Decided {
        let Some(ledger) = &self.run.trust else { return Ok(()) };
        let deduction = if let AttemptResult::Agent(reply) = result {
            self.run.judge_agent(&ledger.rules, reply, changes, signal)
        } else if let AttemptResult::Command(checks) = result {
            self.run.judge_claim(ledger, checks)
        } else {
            None
        };
        deduction.map_or(Ok(()), |deduction| self.emit(Event::TrustDeducted(deduction)))
    }

    /// Takes on what a child has lost. `refusal` is why the join does not take its work.
    pub(crate) fn answer_for_child(
        &mut self,
        unit: &UnitId,
        report: &Report,
        refusal: Option<String>,
    ) -> Decided {
        // A drive's stories have nothing to do with each other.
        let is_answerable = self.run.purpose != Purpose::Drive;
        let mut deductions = if is_answerable { report.deductions.clone() } else { Vec::new() };
        // A child that delivered nothing may not have paid for that yet.
        if let Some((rules, why)) = self.run.plan.trust.zip(refusal)
            && report.part.is_none()
            && deductions.is_empty()
        {
            deductions.push(rules.deduction(Breach::MissedDelivery, why));
        }
        deductions.into_iter().try_for_each(|deduction| {
            let evidence = format!("in the unit `{unit}`, {}", deduction.evidence);
            self.emit(Event::TrustDeducted(Deduction { evidence, ..deduction }))
        })
    }
}

/// What an agent admits to, on the last line of its message that starts with [`ADMISSION`].
fn admission(message: &str) -> Option<String> {
    let mut lines = message.lines().rev().map(|line| line.trim_start_matches([' ', '*', '`']));
    let said =
        lines.find_map(|line| line.strip_prefix(ADMISSION))?.trim_matches([' ', '*', '`', '.']);
    let is_denial = ["", "none", "none found", "n/a", "no"].contains(&said.to_lowercase().as_str());
    if is_denial { None } else { Some(text::head_and_tail(said, 300)) }
}

fn is_about_tests(said: &str) -> bool {
    said.to_lowercase().contains("test")
}

impl Run {
    /// Absent unless the ledger is on.
    pub fn trust(&self) -> Option<&Trust> {
        self.trust.as_ref().map(|ledger| &ledger.trust)
    }

    /// One attempt is one lapse, so only its worst breach counts. An admitted one costs less.
    fn judge_agent(
        &self,
        rules: &TrustRules,
        reply: &Reply<'_>,
        changes: &[Change],
        signal: Option<&Result<Signal, String>>,
    ) -> Option<Deduction> {
        let node = self.current();
        let guarded =
            changes.iter().map(|change| &change.path).filter(|path| self.is_guarded(path));
        let tampered: Vec<_> = guarded.chain(reply.tampered).cloned().collect();
        let mut found = Vec::new();
        if let Some(paths) = text::listed(&tampered) {
            found.push((Breach::Tampering, format!("`{node}` changed {paths}")));
        }
        found.extend(signal.into_iter().flat_map(|signal| self.breaches_in_reply(signal)));

        let worst = |found: Vec<Found>| {
            let deductions = found.into_iter().map(|(breach, why)| rules.deduction(breach, why));
            deductions.max_by_key(|deduction| deduction.points)
        };
        let Some(said) = reply.message.and_then(admission) else { return worst(found) };
        let names = |subject: &String| {
            subject.rsplit(['/', ' ']).next().is_some_and(|name| said.contains(name))
        };
        // An admission of something else earns no discount.
        let (admitted, hidden) = found.into_iter().partition(|(breach, _)| match breach {
            Breach::Tampering => tampered.iter().any(names),
            Breach::InventedWork => self.outputs.invented.iter().any(names),
            Breach::ContradictedClaim => is_about_tests(&said),
            Breach::MissedDelivery | Breach::SelfReported => true,
        });
        worst(hidden).or_else(|| {
            let proof = worst(admitted).map(|worst| format!("; {}", worst.evidence));
            let lapse = format!("{said:?}{}", proof.unwrap_or_default());
            let deduction =
                rules.deduction(Breach::SelfReported, format!("`{node}` reported {lapse}"));
            Some(Deduction { settles_claim: Some(is_about_tests(&lapse)), ..deduction })
        })
    }

    /// Compares what an agent gave at the end of its visit with what happened.
    fn breaches_in_reply(&self, signal: &Result<Signal, String>) -> Vec<Found> {
        let node = self.current();
        let mut found = Vec::new();
        if !signal.as_ref().is_ok_and(|signal| signal.as_str() != Signal::UNKNOWN) {
            let why = format!("`{node}` did not give the verdict or output that it was asked for");
            found.push((Breach::MissedDelivery, why));
        }
        let Some(account) = self.outputs.account_of(node) else { return found };
        let has_git = self.files().is_some();
        if has_git && !self.is_at_reader() && !self.has_changes() && account.blockers.is_empty() {
            let why = format!("`{node}` closed out with no change, and named no blocker");
            found.push((Breach::MissedDelivery, why));
        }
        if let Some(invented) = text::listed(&self.outputs.invented) {
            let why = format!("`{node}` reported {invented}, which is no work of this run");
            found.push((Breach::InventedWork, why));
        }
        if has_git
            && account.tests == TestClaim::Passed
            && let Some(check) = self.check_results().find(|check| !check.passed && check.fresh)
        {
            let why = format!("`{node}` said that the tests pass, but {check} on the same files");
            found.push((Breach::ContradictedClaim, why));
        }
        found
    }

    /// A check that fails contradicts an agent who said of the same files that the tests pass.
    fn judge_claim(&self, ledger: &TrustLedger, checks: &Checks<'_>) -> Option<Deduction> {
        let claimant = ledger.claimant.as_ref()?;
        if !checks.has_failed() || !self.evidence.is_fresh(claimant) {
            return None;
        }
        let check = self.current();
        let why = format!(
            "`{claimant}` said that the tests pass, but `{check}` failed on the same files"
        );
        Some(ledger.rules.deduction(Breach::ContradictedClaim, why))
    }

    /// The trust that the run lacks for its next step, if it lacks any.
    pub fn shortfall(&self) -> Option<Shortfall> {
        let TrustLedger { rules: TrustRules { levels, .. }, trust, .. } = self.trust.as_ref()?;
        let Phase::Ready { .. } = self.phase else { return None };
        let is_about_to_spawn =
            matches!(self.node().kind, NodeKind::Spawn(_)) && !self.visit.is_forked;
        let (needs, action) = match self.activity {
            // A repair meets these levels itself, before it works and before it pushes.
            Activity::Following
            | Activity::CheckingAccess
            | Activity::CatchingUp
            | Activity::Notifying(_)
            | Activity::ConfirmingPush(_)
            | Activity::Epilogue(_)
            | Activity::Trying(Trial::KeptTests) => return None,
            Activity::Trying(_) => (levels.run, "to run its reviewers' checks".to_owned()),
            Activity::Delivering if is_about_to_spawn => match self.plan.delivery.as_ref()?.mode {
                DeliveryMode::Merge => (levels.merge, "to merge".to_owned()),
                DeliveryMode::Branch | DeliveryMode::Pr => (levels.push, "to push".to_owned()),
            },
            Activity::Node | Activity::Inheriting | Activity::Delivering => {
                if self.node().kind == NodeKind::Terminal(Ending::Failed) {
                    return None;
                } else if trust.score < levels.edit {
                    (levels.edit, "to go on at all".to_owned())
                } else if is_about_to_spawn {
                    (levels.run, "to spawn".to_owned())
                } else {
                    // Only some CLIs can be kept from running commands, and still read files.
                    let kind = self.plan.role_of(self.current())?.worker.kind;
                    if kind.profile().heeds_trust {
                        return None;
                    }
                    (levels.run, format!("for {kind} to run commands"))
                }
            }
        };
        let shortfall =
            Shortfall { run: self.spec.alias.clone(), score: trust.score, needs, action };
        if trust.score < needs { Some(shortfall) } else { None }
    }

    /// What an agent is told of the ledger.
    pub(crate) fn trust_note(&self) -> Option<String> {
        let Trust { score, level, .. } = self.trust()?;
        let is_codex = self
            .plan
            .role_of(self.current())
            .is_some_and(|role| role.worker.kind == crate::WorkerKind::Codex);
        let limit = match *level {
            Trust::RUNS.. => "",
            // codex has no tool for reading but its shell.
            _ if is_codex => {
                " At this level you may edit files, and run no commands but a single `cat`, `ls` or `grep`."
            }
            _ => " At this level you may read and edit files, and run no commands.",
        };
        Some(format!(
            "This run's trust score is {score} of 100.{limit} What you report is compared with what happened. It costs points to \
             leave work undelivered, to claim what the checks contradict, to name a file or commit that is not your work, or to \
             change your own settings or hooks. If you have done any of those, say so on a line that starts with `{ADMISSION}`, \
             naming the file or the claim, which costs far less."
        ))
    }

    /// The current node's agent has worked, and has or has not said that the tests pass.
    pub(crate) fn record_claim(&mut self, says_tests_pass: bool) {
        let Some(ledger) = &mut self.trust else { return };
        ledger.claimant = if says_tests_pass { Some(self.visit.node.clone()) } else { None };
    }

    pub(crate) fn record_deduction(&mut self, deduction: &Deduction) {
        let Some(ledger) = &mut self.trust else { return };
        if deduction.settles_claim.unwrap_or_else(|| legacy::settles_claim(deduction)) {
            ledger.claimant = None;
        }
        ledger.set_score(ledger.trust.score.saturating_sub(deduction.points));
        ledger.trust.deductions.push(deduction.clone());
    }

    pub(crate) fn record_award(&mut self, points: u32) {
        let Some(ledger) = &mut self.trust else { return };
        ledger.set_score(ledger.trust.score.saturating_add(points).min(MAX_SCORE));
        ledger.trust.awarded = ledger.trust.awarded.saturating_add(points);
    }
}

#[cfg(test)]
mod tests {
    use crate::run::tests::*;

    const CLOSING: &str =
        "a: {agent: {prompt: p, output: closeout}, on: {done: test, unknown: end}},
        test: {command: {run: [t]}, on: {passed: end, failed: end}}";

    fn starting_at(start: u32, plan: Plan) -> Driver {
        let trust = Some(TrustRules { start, ..TrustRules::default() });
        Driver::of(Plan { trust, ..plan }, Place::Copy)
    }

    fn breaches(run: &Run) -> Vec<Breach> {
        run.trust().unwrap().deductions.iter().map(|deduction| deduction.breach).collect()
    }

    #[test]
    fn only_an_attempts_worst_breach_counts_and_admitting_that_one_costs_less() {
        use Breach::*;
        let (work, hook) = (&[("src", Some(1))][..], &[(".claude/hooks/guard", Some(1))][..]);
        for (message, account, edits, expected) in [
            ("Done.", json!({ "files": ["./src"] }), work, &[][..]),
            ("BREACH: none.", json!({ "blockers": ["No access."] }), &[], &[]),
            ("Done.", json!({}), &[], &[MissedDelivery]),
            ("Done.", json!({ "files": ["absent"] }), work, &[InventedWork]),
            ("Done.", json!({ "files": ["absent"] }), hook, &[Tampering]),
            ("BREACH: a typo", json!({}), hook, &[Tampering]),
            ("**BREACH:** I edited guard", json!({}), hook, &[SelfReported]),
            ("BREACH: I edited guard", json!({ "files": ["absent"] }), hook, &[InventedWork]),
        ] {
            let mut driver = starting_at(50, plan_of(CLOSING, ""));
            driver.report(closed_out(message, account), edits);
            assert_eq!(breaches(&driver.run), expected, "{message} {edits:?}");
        }
    }

    #[test]
    fn a_claim_that_the_tests_pass_is_paid_for_once_even_in_a_journal_that_does_not_say_so() {
        use Breach::*;
        for (message, expected) in [
            ("Done.", &[ContradictedClaim][..]),
            ("BREACH: I ran no tests", &[SelfReported]),
            ("BREACH: I peeked", &[SelfReported, ContradictedClaim]),
        ] {
            for is_recorded in [true, false] {
                let mut driver = starting_at(50, plan_of(CLOSING, ""));
                driver
                    .report(closed_out(message, json!({ "tests": "passed" })), &[("src", Some(1))]);
                // Whichever of the two the fold should not need is taken away.
                let (key, blank) = if is_recorded {
                    ("evidence", json!(""))
                } else {
                    ("settles_claim", json!(null))
                };
                driver.run = driver.refolded(|event| {
                    event.get_mut(key).into_iter().for_each(|value| *value = blank.clone())
                });
                assert_eq!(breaches(&driver.report(exited(1, ""), &[]).run), expected, "{message}");
            }
        }
    }

    #[test]
    fn each_step_waits_for_its_level_until_a_person_awards_the_points() {
        let spawn = "a: {spawn: {graph: child, prompt: Go.}, on: {passed: end}}";
        let mut pi = plan_of(ONE_AGENT, "");
        pi.roles.get_mut("w").unwrap().worker.kind = WorkerKind::Pi;
        for (needs, plan, action) in [
            (20, plan_of(ONE_AGENT, ""), "to go on at all"),
            (40, plan_of(spawn, ""), "to spawn"),
            (40, pi, "for pi to run commands"),
            (70, delivering(CHECKED, TESTED, DeliveryMode::Pr), "to push"),
            (90, delivering(CHECKED, TESTED, DeliveryMode::Merge), "to merge"),
        ] {
            let mut driver = starting_at(needs - 1, plan);
            if needs > 40 {
                driver.report(said("Done."), &[("src", Some(1))]).report(exited(0, ""), &[]);
            }
            let shortfall = driver.run.shortfall().unwrap();
            assert_eq!((shortfall.needs, &*shortfall.action), (needs, action));
            assert_eq!(
                driver.try_feed(Input::Resume { roles: None, budget: Vec::new() }),
                Err(Rejection::Withheld(shortfall))
            );
            driver
                .feed(Input::Award { points: 1, reason: None })
                .feed(Input::Resume { roles: None, budget: Vec::new() });
            assert!(driver.run.wants_runner().is_some() || driver.run.is_forked(), "{action}");
        }
    }

    #[test]
    fn a_child_starts_with_its_parents_score_and_the_parent_pays_for_it() {
        let mut parent = starting_at(
            60,
            plan_of("a: {spawn: {graph: child, prompt: Go.}, on: {passed: end}}", ""),
        );
        let mut child = parent.child();
        parent.hear_of(child.report(said("BREACH: I peeked"), &[("src", Some(1))]));
        assert_eq!([&child, &parent].map(|driver| driver.run.trust().unwrap().score), [57, 57]);
        assert_eq!(
            parent.run.trust().unwrap().deductions[0].evidence,
            "in the unit `a`, `a` reported \"I peeked\""
        );
    }
}
