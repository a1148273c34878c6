//! An accepted run's delivery: whether it may go ahead, what its child is to push, and how both end.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::handover::guards_some_project;
use super::wording::Wording;
use crate::delivery::{Proof, WorkSummary};
use crate::run::fork::{Child, Fork};
use crate::run::transition::route::Next;
use crate::run::{Activity, Conclusion};
use crate::text::{self, MESSAGE_LIMIT};
use crate::{
    Alias, Delivered, DeliveryMode, DeliverySpec, Event, NodeId, Plan, Readable, Remote, Report,
    Requirement, Run, Signal, Via,
};

const UNDELIVERED: &str = "it passed, but was not delivered";

impl Run {
    /// Whether the run delivers, or did so before it began to end.
    pub fn has_reached_delivery(&self) -> bool {
        matches!(self.visit.via, Via::Accepted | Via::Delivered)
    }

    /// Whether `fork` is the one whose child delivers this run's work.
    pub(crate) fn is_delivery(&self, fork: &Fork) -> bool {
        self.has_reached_delivery() && self.plan.graph.delivery_node() == Some(&fork.node)
    }

    /// The report of the child that delivers, once that has ended.
    pub(super) fn delivery_report(&self) -> Option<&Arc<Report>> {
        self.forks.last().filter(|fork| self.is_delivery(fork))?.children.first()?.report()
    }

    /// The remote whose merges must take turns with this run's.
    pub fn merges_into(&self) -> Option<&Remote> {
        let delivery = &self.plan.delivery_spec.as_ref()?.delivery;
        if delivery.pushes_to_target() { Some(&delivery.remote) } else { None }
    }

    /// What follows acceptance.
    pub(crate) fn deliver_or_succeed(&self, nonce: u32) -> Next {
        let node = self.plan.delivery.as_ref().and(self.plan.graph.delivery_node());
        let objection = match node {
            Some(_) => self.objection_to_delivery().map(|why| format!("{UNDELIVERED}: {why}")),
            None => self.objection_to_handing_on(),
        };
        match (objection, node) {
            (Some(why), _) => self.object(why),
            (None, _) if self.lacks_approval() => self.next_for_approval(nonce),
            (None, Some(node)) => {
                Next::Emit(Event::NodeEntered { node: node.clone(), via: Via::Accepted })
            }
            (None, None) => Next::Finish(Conclusion::SUCCESS),
        }
    }

    pub(crate) fn is_fit_to_deliver(&self) -> bool {
        self.missing_evidence().is_empty()
            && self.still_violated().is_none()
            && self.next_for_counterexamples().is_none()
            && self.objection_to_delivery().is_none()
            && !self.lacks_approval()
    }

    fn objection_to_delivery(&self) -> Option<String> {
        self.plan.delivery.as_ref()?;
        self.objection_to_backlog_edits().or_else(|| match self.rules_in_merge() {
            Some(rules) => Some(format!(
                "it changed {rules}, which later runs obey; a person must see that, so deliver it as a pull request"
            )),
            None => self.objection_to_handing_on(),
        })
    }

    /// Lists the files that later runs obey, and that this run would merge without a pull request.
    pub(crate) fn rules_in_merge(&self) -> Option<String> {
        self.plan.delivery.as_ref().filter(|delivery| delivery.mode == DeliveryMode::Merge)?;
        // An image comes from the first files, so no check has tried an edit to its definition.
        let sandboxes = Vec::from_iter(self.plan.sandboxes());
        let defines_image = |path: &str| {
            path.strip_prefix(&self.spec.prefix).is_some_and(|inside| {
                sandboxes.iter().any(|sandbox| sandbox.image_source().is_defined_by(inside))
            })
        };
        let is_rule = |path: &String| {
            self.is_guarded(path) || guards_some_project(path) || defines_image(path)
        };
        text::listed(self.evidence.net_changes().map(|change| change.path).filter(is_rule))
    }

    /// The ending that `signal` means, in a run that delivers or in the child that does it.
    pub(crate) fn conclusion_of_delivery(&self, signal: &Signal) -> Option<Conclusion> {
        if self.activity != Activity::Delivering {
            return self.objection_to_commit(signal).map(Conclusion::failure);
        }
        let objection = if signal.as_str() != Signal::PASSED {
            Some(self.delivery_failure().unwrap_or_default())
        } else if self.found_nothing_to_deliver() {
            self.objection_to_no_work().or_else(|| self.objection_to_ignored_work())
        } else {
            None
        };
        let Some(why) = objection else { return Some(Conclusion::SUCCESS) };
        let fate = if self.may_have_pushed() {
            "it passed, but its delivery did not finish"
        } else {
            UNDELIVERED
        };
        Some(Conclusion::failure(format!("{fate}: {why}")))
    }

    /// Why the child that delivers must not push, now that a check of its commit has given `signal`.
    fn objection_to_commit(&self, signal: &Signal) -> Option<String> {
        let (Delivered { commit, tip, target, .. }, _) = self.push.commit.as_ref()?;
        // The entry node made the commit. After an edit, the checks would pass on other files.
        let edited = text::listed(self.evidence.changed_since(&self.plan.graph.entry));
        let what = match signal.as_str() {
            Signal::FAILED => "fails on".to_owned(),
            Signal::PASSED => format!("edits {} in", edited?),
            _ => return None,
        };
        let mut why = format!("`{}` {what} a clean copy of its commit", self.current());
        if commit != tip {
            why += &format!(", once that is merged with {target}");
        }
        Some(why)
    }

    pub(crate) fn delivery_failure(&self) -> Option<String> {
        let told = self.delivery_report().and_then(|report| report.why.clone());
        told.or_else(|| self.join_failure(self.current()))
    }

    /// Gives a child's `plan` what it needs to deliver this run's work, or to deliver its own on
    /// top of that of its `needs`.
    pub(crate) fn hand_delivery_to<'a>(
        &self,
        plan: &mut Plan,
        needs: impl Iterator<Item = &'a Child>,
    ) {
        if self.activity == Activity::Delivering {
            plan.delivery_spec = self.delivery_spec().map(Arc::new);
            plan.counterexamples = self.counterexamples().to_vec();
            plan.trust = None;
            plan.needs_approval = false;
            plan.graph.protect.clear();
            // Work that was accepted in time is delivered, however long that takes.
            plan.graph.budget.elapsed = None;
        } else if let Some(delivery) = &mut plan.delivery {
            for need in needs {
                let story = self.plan.stories.get(&need.unit.id);
                delivery
                    .builds_on
                    .extend(need.report().and_then(|report| report.delivered.clone()));
                delivery.files.extend(story.and_then(|story| story.done_file()));
                delivery
                    .files
                    .extend(need.report().into_iter().flat_map(|report| report.documents.clone()));
            }
        }
    }

    /// The results of the nodes in the graph's `pull_request`, as files to deliver with a story.
    pub(crate) fn story_documents(&self) -> BTreeMap<String, String> {
        let folder = self.plan.delivery.as_ref().and_then(|delivery| delivery.documents.as_ref());
        let Some((folder, story)) = folder.zip(self.plan.story.as_ref()) else {
            return BTreeMap::new();
        };
        let document = |node: NodeId| {
            let text = Readable::of(self.outputs.results.get(&node)?).to_text();
            let path = format!(
                "{}/{}/{}.md",
                folder.trim_end_matches('/'),
                story.id,
                Alias::slug(node.as_str())?
            );
            Some((path, text + "\n")).filter(|(path, _)| crate::sandbox::stays_inside(path))
        };
        self.plan.graph.pull_request_nodes().into_iter().filter_map(document).collect()
    }

    fn delivery_spec(&self) -> Option<DeliverySpec> {
        let mut delivery = self.plan.delivery.as_deref()?.clone();
        delivery.files.extend(self.story_documents());
        let Wording { branch, title, commit_message } = self.wording(&delivery);
        let work = self.work()?;
        Some(DeliverySpec {
            branch,
            body: commit_message.clone(),
            commit_message,
            title,
            summary: Some(self.work_summary()),
            left_out: self.undelivered_artefacts(&work),
            changed: work.changes.iter().map(|change| change.path.clone()).collect(),
            strayed_to: work.end.strayed_to().cloned(),
            protect: self.plan.graph.protect.clone(),
            base: work.base,
            secrets: self.plan.secret_names().into_iter().collect(),
            at: self.created_at,
            caught_up: self.caught_up.as_deref().cloned(),
            delivery,
        })
    }

    fn work_summary(&self) -> WorkSummary {
        let graph = &self.plan.graph;
        let before = self.checkpoint.as_ref();
        let shown = graph.pull_request_nodes();
        let result_of = |node: &NodeId| self.outputs.results.get(node).cloned();
        let results: Vec<_> =
            shown.iter().filter_map(|node| Some((node.clone(), result_of(node)?))).collect();
        let required = graph.accept.require.iter().map(|required| &required.node);
        let reviewers =
            required.filter(|node| self.plan.role_of(node).is_some() && !shown.contains(node));
        let proof = |requirement: &Requirement| Proof {
            requirement: requirement.clone(),
            is_rechecked: graph.is_required_check(&requirement.node),
        };
        WorkSummary {
            run: self.spec.alias.clone(),
            closes: self.issue_to_close(),
            summary: if results.is_empty() { self.sum_up().summary } else { None },
            results,
            evidence: graph.accept.require.iter().map(proof).collect(),
            reviews: text::head_and_tail(
                &text::paragraphs(reviewers.filter_map(result_of)),
                MESSAGE_LIMIT,
            ),
            rounds: self.rounds().to_vec(),
            waivers: self.plan.waivers.clone(),
            counterexamples: self
                .counterexamples()
                .iter()
                .map(|kept| kept.finding.clone())
                .collect(),
            spend: before
                .map_or(self.spend().total, |before| before.spent.plus(&self.spend().total)),
            attempts: self.attempts().saturating_add(before.map_or(0, |before| before.attempts)),
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::run::tests::*;

    #[test]
    fn a_commit_is_pushed_only_if_the_checks_pass_on_it_and_leave_it_alone() {
        for (check, edits, why) in [
            (exited(1, "red"), &[][..], "`test` fails on a clean copy of its commit"),
            (exited(0, ""), &[("src", Some(2))], "`test` edits src in a clean copy of its commit"),
        ] {
            let (mut parent, mut child) = accepted(DeliveryMode::Branch);
            assert_eq!(*parent.run.activity(), Activity::Delivering);
            assert_eq!(child.run.plan().purpose(), Purpose::Delivery);
            parent.hear_of(child.report(got_to(false), &[]).report(check, edits));
            assert_eq!(parent.ending(), format!("failed: it passed, but was not delivered: {why}"));
        }
    }

    #[test]
    fn a_change_to_any_projects_rules_is_pushed_but_not_merged() {
        for (mode, is_refused) in [(DeliveryMode::Pr, false), (DeliveryMode::Merge, true)] {
            let mut driver = Driver::of(delivering(CHECKED, TESTED, mode), Place::Copy);
            driver
                .report(said("Done."), &[("web/.hex/config.yaml", Some(1))])
                .report(exited(0, ""), &[]);
            assert_eq!(driver.ending().contains("which later runs obey"), is_refused);
            assert_eq!(driver.run.is_forked(), !is_refused);
        }
    }

    #[test]
    fn a_change_to_the_definition_of_the_runs_own_image_is_not_merged() {
        for (sandbox, path, is_refused) in [
            (r#"{"dockerfile": "./ci/Dockerfile"}"#, "ci/Dockerfile", true),
            (r#"{"dockerfile": "./ci/Dockerfile"}"#, "Dockerfile", false),
            (r#"{"devcontainer": true}"#, ".devcontainer/Dockerfile", true),
            (r#"{"devcontainer": "env/devcontainer.json"}"#, "env/Dockerfile", true),
            (r#"{"devcontainer": "./devcontainer.json"}"#, "src", false),
            (r#"{"image": "python"}"#, ".devcontainer.json", false),
        ] {
            let mut plan = delivering(CHECKED, TESTED, DeliveryMode::Merge);
            plan.sandbox = serde_json::from_str(sandbox).unwrap();
            let mut driver = Driver::of(plan, Place::Copy);
            driver.report(said("Done."), &[(path, Some(1))]).report(exited(0, ""), &[]);
            assert_eq!(driver.ending().contains("which later runs obey"), is_refused, "{path}");
        }
    }

    #[test]
    fn work_that_was_accepted_in_time_is_delivered_after_its_time() {
        let rest = "defaults: {budget: {elapsed: 1s}}";
        let mut parent = Driver::of(delivering(ONE_AGENT, rest, DeliveryMode::Branch), Place::Copy);
        let mut child =
            parent.report(Outcome { ran: SECOND, ..said("Done.") }, &[("src", Some(1))]).child();
        child.report(Outcome { ran: DAY, ..got_to(false) }, &[]).report(got_to(false), &[]);
        assert_eq!(parent.hear_of(&child).ending(), "succeeded");
    }

    #[test]
    fn the_graph_says_which_results_go_into_the_pull_request() {
        let nodes = "a: {agent: {prompt: p}, on: {done: spec}}, spec: {agent: {prompt: p}, on: {done: end}}";
        for (rest, results, summary) in [
            ("pull_request: [a]", &[("a", "First.")][..], None),
            ("pull_request: []", &[], Some("Last.")),
            ("", &[("spec", "Last.")], None),
        ] {
            let mut driver = Driver::of(delivering(nodes, rest, DeliveryMode::Pr), Place::Copy);
            let child = driver
                .report(said("First."), &[("src", Some(1))])
                .report(said("Last."), &[])
                .child();
            let told = child.run.plan().delivery_spec.as_ref().unwrap().summary.clone().unwrap();
            let shown: Vec<_> =
                told.results.iter().map(|(node, said)| (node.as_str(), &**said)).collect();
            assert_eq!((&shown[..], told.summary.as_deref()), (results, summary));
        }
    }
}
