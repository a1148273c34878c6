//! A blocking finding may carry a check: a command that fails until the fault is fixed. One that
//! does fail is kept, and the work is not accepted or delivered until it passes.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::graph::Evidence;
use crate::run::decide::{Decided, Decision};
use crate::run::transition::route::Next;
use crate::run::{Trial, passage};
use crate::{
    Confirmation, CounterexampleChecks, Event, Finding, GitId, NodeId, NodeKind, Purpose, Run,
    Sandbox, Severity, Step, StepResult, TrialWork, Trust, Via, text,
};

/// The most checks that a run keeps, since every trial runs all of them.
const MAX_KEPT: usize = 20;
const OUTPUT_BYTES: usize = 2048;

const REQUEST: &str = "A blocking finding may also have a `check`: one shell command that exits with an error now, \
    and with 0 once the fault is fixed in any reasonable way. Where that is allowed, it is run in the project's folder on a fresh copy without \
    ignored files or secrets, so it cannot use a file that you wrote. Give one wherever a short command shows the fault. \
    The work is not accepted until it passes.";

/// A confirmed finding, with its check. Plans and checkpoints hold it, so it is a stored format.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Counterexample {
    /// The review that gave it.
    pub node: NodeId,
    pub finding: Finding,
    pub(crate) sandbox: Sandbox,
    /// The files that it was last run on.
    pub(crate) tree: GitId,
    /// How it ended there, and what it printed. Absent if it passed.
    pub(crate) failure: Option<String>,
}

impl Counterexample {
    pub fn id(&self) -> &str {
        self.finding.id.as_deref().unwrap_or_default()
    }

    fn name(&self) -> String {
        format!("{} ({})", self.id(), self.finding.summary)
    }
}

impl Decision {
    /// Drops the checks that the current review takes back.
    pub(crate) fn withdraw_checks(&mut self, mut ids: Vec<String>) -> Decided {
        let own: Vec<_> = self.run.own_counterexamples().map(Counterexample::id).collect();
        ids.retain(|id| own.contains(&id.as_str()));
        if ids.is_empty() { Ok(()) } else { self.emit(Event::ChecksWithdrawn { ids }) }
    }

    /// `steps` are those of the findings' new checks, or none if those could not be run.
    pub(crate) fn take_confirmation(
        &mut self,
        mut findings: Vec<Finding>,
        steps: &[StepResult],
    ) -> Decided {
        let (mut doubts, mut confirmed) = (Vec::new(), Vec::new());
        for finding in findings.iter_mut().filter(|finding| finding.awaits_confirmation()) {
            let step = steps.iter().find(|step| Some(&step.label) == finding.id.as_ref());
            let (confirmation, doubt) = match step {
                None => (Confirmation::NotRun, None),
                Some(step) if step.has_passed() => (Confirmation::Refuted, Some("passes")),
                Some(step) if step.could_not_run() => (Confirmation::NotRun, Some("cannot be run")),
                Some(_) => (Confirmation::Confirmed, None),
            };
            finding.confirmation = Some(confirmation);
            if confirmation == Confirmation::Confirmed {
                confirmed
                    .extend(self.run.to_keep(finding, step.map(failure_in).unwrap_or_default()));
            }
            doubts.extend(doubt.zip(step).map(|(doubt, step)| {
                let said = text::head_and_tail(
                    &text::gist_of_all([text::without_colours(&step.excerpt).as_str()]),
                    300,
                );
                let printed = if said.is_empty() { said } else { format!(", and prints {said:?}") };
                format!("the check of {:?} {doubt}{printed}", finding.summary)
            }));
        }

        // They are kept at once, since a review that is sent back may leave them out next time.
        if !confirmed.is_empty() {
            self.emit(Event::ChecksKept { counterexamples: confirmed })?;
        }
        if doubts.is_empty() || self.run.visit.sent_back.is_some() {
            return self.take_review(findings);
        }
        let mut why = format!(
            "{}. A check must fail now because of the fault. Give one that does, or drop the finding if it was mistaken.",
            doubts.join("; ")
        );
        if self.run.own_failing_counterexamples().next().is_some() {
            why += " To drop a finding whose earlier check still fails, also name it under `withdraw`.";
        }
        self.emit(Event::SentBack { why })
    }

    pub(crate) fn take_recheck(&mut self, steps: &[StepResult]) -> Decided {
        let failure = |kept: &Counterexample| {
            let id = kept.id().to_owned();
            match steps.iter().find(|step| step.label == id) {
                Some(step) if step.has_passed() => None,
                Some(step) => Some((id, failure_in(step))),
                None => Some((id, "it reported no result".to_owned())),
            }
        };
        let failures = self.run.counterexamples().iter().filter_map(failure).collect();
        self.emit(Event::Rechecked { failures })
    }
}

impl Run {
    /// The checks of confirmed findings, which must pass for the work to be accepted.
    pub fn counterexamples(&self) -> &[Counterexample] {
        &self.reviews.counterexamples
    }

    fn own_counterexamples(&self) -> impl Iterator<Item = &Counterexample> {
        self.counterexamples().iter().filter(|kept| kept.node == *self.current())
    }

    /// Those that fail on the files as they are now.
    fn failing_counterexamples(&self) -> impl Iterator<Item = &Counterexample> {
        self.counterexamples()
            .iter()
            .filter(|kept| kept.failure.is_some() && self.is_latest(&kept.tree))
    }

    /// Those that fail on the files, or have failed on the commit that was to be delivered.
    pub(crate) fn counterexamples_in_the_way(&self) -> impl Iterator<Item = &Counterexample> {
        let why = self.why().filter(|_| self.has_reached_delivery()).unwrap_or_default();
        self.counterexamples().iter().filter(|kept| {
            (kept.failure.is_some() && self.is_latest(&kept.tree)) || why.contains(&kept.name())
        })
    }

    fn is_latest(&self, tree: &GitId) -> bool {
        self.files().is_some_and(|files| files.tree == *tree)
    }

    /// Whether the current node is an agent whose findings decide its signal, and may have checks run.
    fn may_give_checks(&self) -> bool {
        let is_trusted = self.trust().is_none_or(|trust| trust.level >= Trust::RUNS);
        // A review with `evidence: once` judges something else than the files, such as a plan.
        let judges_files = self.node().evidence != Some(Evidence::Once) && self.files().is_some();
        self.node().is_decided_by_findings() && judges_files && is_trusted
    }

    /// The current review's checks that failed just before it began. What it saves has changed the files since.
    fn own_failing_counterexamples(&self) -> impl Iterator<Item = &Counterexample> {
        self.own_counterexamples().filter(|kept| kept.failure.is_some())
    }

    /// Why the review must go back, if it has dropped a finding from unchanged work and kept its check.
    /// It has then most likely accepted the author's reply.
    pub(crate) fn forgotten_withdrawal(&self, findings: &[Finding]) -> Option<String> {
        let is_dropped = |kept: &&Counterexample| {
            findings.iter().all(|found| found.id != kept.finding.id || !found.is_blocking())
        };
        let dropped = text::listed(
            self.own_failing_counterexamples().filter(is_dropped).map(Counterexample::id),
        )?;
        let why = format!(
            "it drops {dropped}, whose check still fails. Give the finding again if it holds, or name it under `withdraw`."
        );
        if self.evidence.is_fresh(self.current()) { Some(why) } else { None }
    }

    /// Marks each of a review's `findings` whose check needs no trial. A finding whose kept check
    /// still fails stays open, whether or not the review repeats it.
    pub(crate) fn with_open_counterexamples(&self, mut findings: Vec<Finding>) -> Vec<Finding> {
        for Counterexample { finding: kept, .. } in self.own_failing_counterexamples() {
            match findings.iter_mut().find(|again| again.id == kept.id) {
                Some(again)
                    if again.is_blocking()
                        && again.check.is_some()
                        && again.check != kept.check => {}
                Some(again) => {
                    again.severity = Severity::Blocking;
                    again.check.clone_from(&kept.check);
                    again.confirmation = kept.confirmation;
                }
                None => findings.push(kept.clone()),
            }
        }

        let room = if self.may_give_checks() {
            MAX_KEPT.saturating_sub(self.counterexamples().len())
        } else {
            0
        };
        for finding in
            findings.iter_mut().filter(|finding| finding.awaits_confirmation()).skip(room)
        {
            finding.confirmation = Some(Confirmation::NotRun);
        }
        findings
    }

    /// Keeps the checks that the current spawn's children have confirmed.
    pub(crate) fn checks_to_keep(&self) -> Option<Event> {
        let node = self.current();
        let is_new = |finding: &&Finding| {
            let is_kept = |kept: &Counterexample| {
                (&kept.finding.id, &kept.finding.check) == (&finding.id, &finding.check)
            };
            finding.confirmation == Some(Confirmation::Confirmed)
                && !self.counterexamples().iter().any(is_kept)
        };
        let new = self.outputs.blocking_of(node).into_iter().filter(is_new);
        let new: Vec<_> = new.filter_map(|finding| self.to_keep(finding, String::new())).collect();
        if new.is_empty() { None } else { Some(Event::ChecksKept { counterexamples: new }) }
    }

    /// Absent if the graph cannot act on the current node's checks.
    fn to_keep(&self, finding: &Finding, failure: String) -> Option<Counterexample> {
        let node = self.current();
        // Children that merge, and the stories of a drive, have judged other files than these.
        let judges_these_files = match &self.node().kind {
            NodeKind::Spawn(spawn) => {
                !spawn.merge
                    && self.purpose != Purpose::Drive
                    && !self.plan.graph.is_after_acceptance(node)
            }
            _ => true,
        };
        if !judges_these_files || !self.can_edit() {
            return None;
        }
        Some(Counterexample {
            node: node.clone(),
            finding: finding.clone(),
            sandbox: self.sandbox_for_checks(),
            tree: self.files()?.tree.clone(),
            failure: Some(failure),
        })
    }

    fn can_edit(&self) -> bool {
        let graph = &self.plan.graph;
        graph.nodes.keys().any(|id| self.may_edit(id))
            || graph.spawns().any(|(_, spawn)| spawn.merge)
    }

    fn first_required_check(&self) -> Option<&NodeId> {
        self.plan.graph.in_order().into_iter().find(|id| self.plan.graph.is_required_check(id))
    }

    /// The project's own checks have the tools that a reviewer's check needs.
    fn sandbox_for_checks(&self) -> Sandbox {
        let node = self.first_required_check().unwrap_or(self.current());
        Sandbox { secrets: None, ..self.plan.sandbox_of(node) }
    }

    pub(crate) fn work_to_confirm(&self, findings: &[Finding]) -> (TrialWork, Sandbox) {
        let passing = self.check_results().find(|check| {
            check.passed && check.fresh && self.plan.graph.is_required_check(&check.node)
        });
        let control = match passing.map(|check| &self.plan.graph.nodes[&check.node].kind) {
            Some(NodeKind::Command(command)) if command.mutants.is_none() => command.steps.clone(),
            _ => Vec::new(),
        };
        let checks = findings
            .iter()
            .filter(|finding| finding.awaits_confirmation())
            .filter_map(step_of)
            .collect();
        (
            TrialWork::Counterexamples(CounterexampleChecks { checks, are_new: true, control }),
            self.sandbox_for_checks(),
        )
    }

    pub(crate) fn work_to_recheck(&self) -> Option<(TrialWork, Sandbox)> {
        let checks =
            self.counterexamples().iter().filter_map(|kept| step_of(&kept.finding)).collect();
        let work = CounterexampleChecks { checks, are_new: false, control: Vec::new() };
        Some((TrialWork::Counterexamples(work), self.counterexamples().first()?.sandbox.clone()))
    }

    fn is_recheck_due(&self) -> bool {
        self.counterexamples().iter().any(|kept| !self.is_latest(&kept.tree))
    }

    /// A review first learns which of its own checks pass by now.
    pub(crate) fn recheck_before_review(&self) -> Option<Next> {
        let is_due = self.own_counterexamples().next().is_some() && self.is_recheck_due();
        if is_due { Some(Next::trial(Trial::Recheck)) } else { None }
    }

    /// What keeps the work from being accepted or pushed. Absent once every kept check passes on it.
    pub(crate) fn next_for_counterexamples(&self) -> Option<Next> {
        if self.is_recheck_due() {
            return Some(Next::trial(Trial::Recheck));
        }
        let failing = text::listed(self.failing_counterexamples().map(Counterexample::name))?;
        if self.purpose == Purpose::Delivery {
            return Some(Next::fail(format!(
                "the check of {failing} fails on a clean copy of its commit"
            )));
        }
        let why = format!("the check of {failing} still fails");
        Some(match self.editing_step().or(self.plan.graph.accept.on_unmet.as_ref()) {
            Some(node) => {
                Next::Emit(Event::NodeEntered { node: node.clone(), via: Via::Objection { why } })
            }
            None => Next::fail(why),
        })
    }

    /// What an agent is told of the kept checks. Their review may withdraw one.
    pub(crate) fn counterexamples_note(&self, nonce: u32) -> Option<String> {
        let is_review = self.own_counterexamples().next().is_some();
        let is_told = |kept: &&Counterexample| {
            kept.node == *self.current()
                || self.may_edit(self.current())
                || self.editing_step() == Some(self.current())
        };
        let told = |kept: &Counterexample| {
            let state = match &kept.failure {
                Some(said) => format!("It fails.\n{said}"),
                None => "It passes.".to_owned(),
            };
            format!(
                "{}: {}\nCheck: {}\n{}",
                kept.id(),
                kept.finding.summary,
                kept.finding.check.as_deref().unwrap_or_default(),
                state.trim_end()
            )
        };
        let listed = text::paragraphs(self.counterexamples().iter().filter(is_told).map(told));
        if listed.is_empty() {
            return None;
        }

        let listed = passage::fence(
            "checks",
            nonce,
            "commands that a reviewer wrote, and their output",
            &listed,
        );
        Some(if is_review {
            format!(
                "These checks of yours have been run on the files as they are now:\n{listed}\nA finding stays open while its check \
                 fails, so give it again in the same words. If the finding or its check was mistaken, take it back by adding `\"withdraw\": [\"ID\"]` beside `findings`."
            )
        } else {
            format!(
                "These checks from reviews must pass before the work is accepted:\n{listed}\nIf one demands the wrong thing, do not \
                 bend the code to it. Say why in your reply, and its reviewer can take it back."
            )
        })
    }

    /// What a reviewer is told about giving checks.
    pub(crate) fn request_for_checks(&self) -> &'static str {
        if self.may_give_checks() { REQUEST } else { "" }
    }

    pub(crate) fn record_kept_checks(&mut self, new: &[Counterexample]) {
        self.reviews.record_ids(&mut Vec::from_iter(new.iter().map(|one| one.finding.clone())));
        let kept = &mut self.reviews.counterexamples;
        kept.retain(|old| new.iter().all(|one| one.id() != old.id()));
        kept.extend_from_slice(new);
    }

    pub(crate) fn record_withdrawal(&mut self, ids: &[String]) {
        self.reviews.counterexamples.retain(|kept| ids.iter().all(|id| id != kept.id()));
    }

    pub(crate) fn record_recheck(&mut self, failures: &std::collections::BTreeMap<String, String>) {
        let Some(tree) = self.files().map(|files| files.tree.clone()) else { return };
        for kept in &mut self.reviews.counterexamples {
            kept.failure = failures.get(kept.id()).cloned();
            kept.tree = tree.clone();
        }
    }

    /// Drops the checks of the findings, and of the whole reviews, that a person has waived.
    pub(crate) fn drop_waived_checks(&mut self) {
        let plan = Arc::clone(&self.plan);
        let is_waived = |kept: &Counterexample| {
            let mut findings = plan
                .waivers
                .iter()
                .filter(|waiver| !waiver.is_inherited)
                .flat_map(|waiver| &waiver.finding);
            self.skips.contains(&kept.node) || findings.any(|waived| waived.id == kept.finding.id)
        };
        self.reviews.counterexamples.retain(|kept| !is_waived(kept));
    }
}

fn failure_in(step: &StepResult) -> String {
    text::head_and_tail(&StepResult::describe_all(std::slice::from_ref(step)), OUTPUT_BYTES)
}

fn step_of(finding: &Finding) -> Option<Step> {
    // A check with a syntax error would fail for ever, so it counts as one that cannot be run.
    let script = r#"sh -n -c "$0" || exit 127; exec sh -c "$0""#;
    let argv = ["sh", "-c", script, finding.check.as_deref()?].map(str::to_owned).into();
    Some(Step { label: finding.id.clone()?, argv, check: None })
}
