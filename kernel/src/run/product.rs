//! What becomes of the `output` of an attempt that ran to its end, and so what it signals.

use std::sync::Arc;

use super::decide::Decision;
use super::{Rejection, Run};
use crate::{
    Account, Agent, CheckResult, Closeout, Disposition, Each, Event, Finding, NodeId, NodeKind,
    Outcome, Output, Signal, Spawn, StepResult, StructuredOutput, text,
};

/// With exactly these verdicts, findings decide between them.
const APPROVED: &str = "approved";
const CHANGES_REQUESTED: &str = "changes_requested";

impl Decision {
    pub(super) fn complete(&mut self, outcome: &Outcome) -> Result<(), Rejection> {
        let (run, node) = (&self.run, self.run.current().clone());
        let product = run.node().output().map(|output| output.read(outcome.output.as_deref()));
        let signal = run.signal_of(outcome, product.as_ref());
        let objection = match &product {
            Some(Ok(StructuredOutput::Units(units))) => {
                run.spawns_of(&node).find_map(|spawn| run.check_units(spawn, units).err())
            }
            Some(Err(why)) => Some(text::head_and_tail(why, 4096)),
            _ => None,
        };
        let has_findings = matches!(product, Some(Ok(StructuredOutput::Findings(_))));
        let may_send_back = run.is_at_agent() && run.visit.sent_back.is_none();
        match (objection, product) {
            (Some(why), _) if may_send_back => {
                self.judge_conduct(outcome, None)?;
                return self.emit(Event::SentBack { why });
            }
            (Some(why), Some(Err(_))) => self.emit(Event::OutputRefused { why })?,
            // Units that are wrong again are for the spawn to refuse, which has an edge for that.
            (_, Some(Ok(product))) => {
                let invented = if let StructuredOutput::Closeout(account) = &product {
                    run.invented_in(account, outcome)
                } else {
                    Vec::new()
                };
                self.emit(Event::Produced { product: Arc::new(product), invented })?;
            }
            _ => {}
        }
        self.judge_conduct(outcome, Some(&signal))?;
        if let Some((disposition, why)) = self.run.out_of_rounds().filter(|_| has_findings) {
            return self.finish(disposition, why);
        }
        match signal {
            Ok(signal) => self.emit(Event::Signalled { signal }),
            Err(why) => self.finish(Disposition::Failed, why),
        }
    }
}

impl Run {
    /// Those that hand out the units of `planner`.
    pub(super) fn spawns_of<'a>(&'a self, planner: &'a NodeId) -> impl Iterator<Item = &'a Spawn> {
        self.plan
            .graph
            .spawns()
            .map(|(_, spawn)| spawn)
            .filter(move |spawn| matches!(&spawn.each, Each::Node(node) if node == planner))
    }

    /// What a completed attempt signals, or why the run cannot go on.
    fn signal_of(
        &self,
        outcome: &Outcome,
        product: Option<&Result<StructuredOutput, String>>,
    ) -> Result<Signal, String> {
        let (id, node) = (self.current(), self.node());
        let blocks = match product {
            Some(Ok(StructuredOutput::Findings(findings))) => {
                Some(findings.iter().any(Finding::is_blocking))
            }
            _ => None,
        };
        let unknown = node.on.contains_key(Signal::UNKNOWN).then(|| Signal::UNKNOWN.into());
        match (&node.kind, product) {
            (NodeKind::Agent(_), Some(Err(why))) => unknown.ok_or_else(|| {
                format!("`{id}` gave no usable output, even when asked again: {why}")
            }),
            (NodeKind::Agent(agent), _) => {
                self.verdict_of(agent, outcome, blocks).or(unknown).ok_or_else(|| {
                    let given = outcome
                        .verdict
                        .as_ref()
                        .map_or("no verdict".to_owned(), |text| format!("the verdict {text:?}"));
                    format!(
                        "`{id}` gave {given}, where one of {} was needed",
                        text::some_of(&agent.outcomes)
                    )
                })
            }
            (NodeKind::Command(_), _) if outcome.steps.iter().any(StepResult::failed) => {
                Ok(Signal::FAILED.into())
            }
            (NodeKind::Command(command), _)
                if outcome.steps.iter().filter_map(|step| step.exit).count()
                    != command.mutants.as_ref().map_or(command.steps.len(), |_| 1) =>
            {
                Err(format!("`{id}` reported no result for some of its steps"))
            }
            (NodeKind::Command(_), _) => {
                Ok(Signal::of_gate(blocks != Some(true) && !matches!(product, Some(Err(_)))))
            }
            (NodeKind::Publish, _) if outcome.verdict.as_deref() == Some(Signal::MOVED) => {
                Ok(Signal::MOVED.into())
            }
            _ => Ok(Signal::DONE.into()),
        }
    }

    /// `blocks` says whether its findings do, if it gives any.
    fn verdict_of(&self, agent: &Agent, outcome: &Outcome, blocks: Option<bool>) -> Option<Signal> {
        let may =
            |verdict: &str| agent.outcomes.iter().find(|own| own.as_str() == verdict).cloned();
        let reviews =
            agent.outcomes.len() == 2 && may(APPROVED).and(may(CHANGES_REQUESTED)).is_some();
        match blocks {
            Some(blocks) if self.node().is_review_gate() => Some(Signal::of_gate(!blocks)),
            Some(blocks) if reviews => may(if blocks { CHANGES_REQUESTED } else { APPROVED }),
            _ if agent.outcomes.is_empty() => Some(Signal::DONE.into()),
            _ => may(outcome.verdict.as_deref()?),
        }
    }

    /// An agent may name a file as the project, the repository or the machine does.
    fn invented_in(&self, account: &Account, outcome: &Outcome) -> Vec<String> {
        let is_work = |claimed: &String| {
            let claimed = claimed.trim_start_matches("./").trim_end_matches('/');
            let in_project = format!("{}{claimed}", self.spec.prefix);
            self.evidence.touched().chain(&outcome.ignored).any(|path| {
                let is_within = |folder: &str| {
                    path.strip_prefix(folder)
                        .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
                };
                is_within(claimed)
                    || is_within(&in_project)
                    || (claimed.starts_with('/') && claimed.ends_with(&format!("/{path}")))
            })
        };
        // Without git there is no telling.
        let files =
            account.files.iter().filter(|claimed| self.files.is_some() && !is_work(claimed));
        files
            .cloned()
            .chain(outcome.unknown_commits.iter().map(|id| format!("the commit {id}")))
            .collect()
    }

    /// What the node's `output` was at its latest visit, as `{{node.output}}` gives it.
    pub(crate) fn output_of(&self, node: &str) -> Option<serde_json::Value> {
        match &**self.products.get(node)? {
            StructuredOutput::Closeout(account) => {
                serde_json::to_value(self.closeout_from(Some(account))).ok()
            }
            StructuredOutput::Json(value) => Some(value.clone()),
            list => serde_json::to_value(list).ok(),
        }
    }

    /// Those of the node that gave some last.
    pub fn findings(&self) -> &[Finding] {
        self.reviewer.as_ref().map_or(&[], |node| self.findings_of(node))
    }

    pub(super) fn findings_of(&self, node: &NodeId) -> &[Finding] {
        if let Some(StructuredOutput::Findings(findings)) = self.products.get(node).map(Arc::as_ref)
        {
            findings
        } else {
            &[]
        }
    }

    pub(super) fn account_of(&self, node: &NodeId) -> Option<&Account> {
        if let StructuredOutput::Closeout(account) = &**self.products.get(node)? {
            Some(account)
        } else {
            None
        }
    }

    /// Whether some node asks for a closeout.
    pub fn closes_out(&self) -> bool {
        self.plan.graph.nodes.values().any(|node| node.output() == Some(&Output::Closeout))
    }

    /// Of the work so far. If no agent has given an account, the last message stands in for it.
    pub fn closeout(&self) -> Closeout {
        self.closeout_from(self.accountant.as_ref().and_then(|node| self.account_of(node)))
    }

    fn closeout_from(&self, account: Option<&Account>) -> Closeout {
        let said = || self.speaker.as_ref().and_then(|node| self.results.get(node)).cloned();
        let blocking = self
            .findings()
            .iter()
            .filter(|finding| finding.is_blocking())
            .map(|finding| finding.summary.clone());
        Closeout {
            summary: account.map(|account| account.summary.clone()).or_else(said),
            branch: self.delivered().map(|delivered| delivered.branch.clone()).or_else(|| {
                Some(self.spec.worktree.as_ref().filter(|_| self.has_changes())?.branch.clone())
            }),
            pull_request: self
                .delivered()
                .and_then(|delivered| Some(delivered.pull_request.as_ref()?.url.clone())),
            files: self
                .evidence
                .net_changes()
                .map(|change| change.path)
                .filter(|path| !self.evidence.is_artefact(path))
                .collect(),
            tests: self.check_results().collect(),
            blockers: account
                .iter()
                .flat_map(|account| account.blockers.clone())
                .chain(blocking)
                .collect(),
            next_owner: account.and_then(|account| account.next_owner.clone()),
        }
    }

    pub(super) fn check_results(&self) -> impl Iterator<Item = CheckResult> {
        let checks = self
            .plan
            .graph
            .nodes
            .iter()
            .filter(|(_, node)| matches!(node.kind, NodeKind::Command(_)));
        checks.filter_map(|(node, _)| {
            let passed = self.evidence.signal_of(node)?.as_str() == Signal::PASSED;
            Some(CheckResult {
                node: node.clone(),
                passed,
                fresh: self.evidence.changed_since(node).next().is_none(),
            })
        })
    }
}
