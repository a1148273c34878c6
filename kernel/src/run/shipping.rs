//! The end of a run that delivers or drives stories: what is shipped, and what is said of it.

use std::sync::Arc;

use super::conduct::guards_some_project;
use super::fork::{Child, Fork};
use super::{Push, Round, Run, failed};
use crate::text::{self, MESSAGE_LIMIT};
use crate::{
    Delivered, DeliveryMode, DeliverySpec, Disposition, Event, ForgeTask, Home, NodeKind, Plan,
    Remote, Signal, Story, StoryRow, StoryState, Usd, Via,
};

/// The nodes whose last words go into a pull request, if a graph has them.
const DOCUMENTS: [(&str, &str); 2] = [("walkthrough", "Walkthrough"), ("spec", "Spec")];
/// GitHub takes 65,536 characters in a body.
const TRAIL_LIMIT: usize = 3 * MESSAGE_LIMIT;
const TITLE_CHARS: usize = 72;
pub(super) const DELIVER: &str = "(deliver)";
const UNDELIVERED: &str = "it passed, but was not delivered";

impl Run {
    pub(super) fn is_delivering(&self) -> bool {
        self.current().as_str() == DELIVER
    }

    /// What follows acceptance.
    pub(super) fn deliver_or_succeed(&self) -> Event {
        if self.plan.graph.nodes.contains_key(DELIVER) && self.plan.delivery.is_some() {
            return match self.objection_to_delivery() {
                Some(why) => failed(format!("{UNDELIVERED}: {why}")),
                None => Event::NodeEntered { node: DELIVER.into(), via: Via::Accepted },
            };
        }
        match self.objection_to_handing_on() {
            Some(why) => failed(why),
            None => Event::RunFinished { disposition: Disposition::Succeeded, why: None },
        }
    }

    pub(super) fn objection_to_delivery(&self) -> Option<String> {
        self.overreach(self.plan.delivery.as_ref()?.mode).or_else(|| self.objection_to_handing_on())
    }

    /// No agent decides which stories are done, or unseen what later runs are held to.
    fn overreach(&self, mode: DeliveryMode) -> Option<String> {
        let changed = || self.evidence.net_changes().map(|change| change.path);
        let backlog = format!("{}{}/", self.spec.prefix, Story::FOLDER);
        let stories = text::some_of(changed().filter(|path| path.starts_with(&backlog)));
        let rules = text::some_of(
            changed().filter(|path| self.is_guarded(path) || guards_some_project(path)),
        );
        if self.plan.story.is_some() && !stories.is_empty() {
            Some(format!("it changed {stories}, and the backlog is no part of a story's work"))
        } else {
            (mode == DeliveryMode::Merge && !rules.is_empty()).then(|| format!(
                "it changed {rules}, which later runs obey; a person must see that, so give `--deliver pr`"
            ))
        }
    }

    /// The ending that `signal` means, in a run that delivers or in the child that does it.
    pub(super) fn ending_of_delivery(&self, signal: &Signal) -> Option<Event> {
        if self.is_delivering() {
            let objection = match signal.as_str() {
                Signal::PASSED if self.found_nothing_to_deliver() => {
                    self.objection_to_no_work().or_else(|| self.objection_to_ignored_work())
                }
                Signal::PASSED => None,
                _ => Some(self.delivery_failure().unwrap_or_default()),
            };
            return Some(match objection {
                Some(why) if self.may_have_pushed() => {
                    failed(format!("it passed, but its delivery did not finish: {why}"))
                }
                Some(why) => failed(format!("{UNDELIVERED}: {why}")),
                None => Event::RunFinished { disposition: Disposition::Succeeded, why: None },
            });
        }
        let (Delivered { commit, tip, target, .. }, _) = self.committed.as_ref()?;
        // Else the checks would have passed on other files than those that are pushed.
        let edited = text::some_of(self.evidence.changed_since(&self.plan.graph.entry));
        let what = match signal.as_str() {
            Signal::FAILED => "fails on".to_owned(),
            Signal::PASSED if !edited.is_empty() => format!("edits {edited} in"),
            _ => return None,
        };
        let merged = if commit == tip {
            String::new()
        } else {
            format!(", once that is merged with {target}")
        };
        Some(failed(format!("`{}` {what} a clean copy of its commit{merged}", self.current())))
    }

    pub(super) fn delivery_failure(&self) -> Option<String> {
        let told = self.delivering_child().and_then(|child| child.report()?.why.clone());
        told.or_else(|| self.join_failure(self.current()))
    }

    pub(super) fn delivering_child(&self) -> Option<&Child> {
        self.forks.last().filter(|fork| fork.node.as_str() == DELIVER)?.children.first()
    }

    /// The remote whose merges must take turns with this run's.
    pub fn merges_into(&self) -> Option<&Remote> {
        let delivery = &self.plan.delivery_spec.as_ref()?.delivery;
        (delivery.mode == DeliveryMode::Merge).then_some(&delivery.remote)
    }

    /// Gives a child's `plan` what it needs to deliver, or to be a story that will. `needs` came before it.
    pub(super) fn hand_delivery_to<'a>(
        &self,
        plan: &mut Plan,
        needs: impl Iterator<Item = &'a Child>,
    ) {
        if self.is_delivering() {
            plan.delivery_spec = self.delivery_spec().map(Arc::new);
            plan.trust = None;
            // Work that was accepted in time is delivered, however long that takes.
            (plan.graph.budget.elapsed, plan.graph.protect) = (None, Vec::new());
        } else if let Some(delivery) = &mut plan.delivery {
            for need in needs {
                delivery
                    .builds_on
                    .extend(need.report().and_then(|report| report.delivered.clone()));
                delivery.files.extend(
                    self.plan.stories.get(&need.unit.id).and_then(|story| story.done_file()),
                );
            }
        }
    }

    fn delivery_spec(&self) -> Option<DeliverySpec> {
        let (delivery, run) = (self.plan.delivery.as_deref()?.clone(), &self.spec.alias);
        let title = self.plan.title().unwrap_or_else(|| run.to_string());
        let title: String = title.chars().take(TITLE_CHARS).collect();
        let closes = match self.plan.story.as_ref().map(|story| &story.home) {
            Some(Home::Issue { number, .. }) => format!("Closes #{number}"),
            _ => String::new(),
        };
        let work = self.work()?;
        Some(DeliverySpec {
            branch: delivery.branch.clone().unwrap_or_else(|| format!("hex/{run}")),
            commit_message: text::paragraphs([
                title.clone(),
                closes.clone(),
                format!("Hexfleet-Run: {run}"),
            ]),
            title,
            body: text::paragraphs([closes, self.pull_request_body()]),
            left_out: self.undelivered_artefacts(&work),
            changed: work.changes.iter().map(|change| change.path.clone()).collect(),
            strayed_to: work.end.strayed_to().cloned(),
            protect: self.plan.graph.protect.clone(),
            base: work.base,
            secrets: self.plan.secret_names().into_iter().collect(),
            at: self.created_at,
            delivery,
        })
    }

    fn pull_request_body(&self) -> String {
        let mut sections: Vec<_> = DOCUMENTS
            .iter()
            .filter_map(|(node, heading)| {
                Some(format!("## {heading}\n\n{}", verbatim(self.results.get(*node)?)))
            })
            .collect();
        if sections.is_empty() {
            sections.extend(
                self.closeout()
                    .summary
                    .map(|summary| format!("## Summary\n\n{}", verbatim(&summary))),
            );
        }
        let (graph, mut evidence) = (&self.plan.graph, String::new());
        for required in &graph.accept.require {
            let is_check = graph.is_required_check(&required.node);
            evidence += &format!(
                "\n- `{required}`{}",
                if is_check { ", and again on a clean copy of this commit" } else { "" }
            );
        }
        sections.push(format!(
            "## Evidence\n{}",
            if evidence.is_empty() { "\nIts graph requires none." } else { &evidence }
        ));

        let is_reviewer = |node: &&crate::NodeId| {
            self.plan.role_of(node).is_some()
                && !DOCUMENTS.iter().any(|(name, _)| node.as_str() == *name)
        };
        let reviews = graph
            .accept
            .require
            .iter()
            .map(|required| &required.node)
            .filter(is_reviewer)
            .filter_map(|node| self.results.get(node));
        let reviews = text::head_and_tail(&text::paragraphs(reviews.cloned()), MESSAGE_LIMIT);
        let trend = Some(Round::trend(self.rounds()))
            .filter(|trend| !trend.is_empty())
            .map(|trend| format!("Round by round: {trend}."));
        sections.extend((!reviews.is_empty()).then(|| {
            text::paragraphs([
                "## Review".to_owned(),
                trend.unwrap_or_default(),
                verbatim(&reviews),
            ])
        }));

        let spent = &self.spend.total;
        let unpriced = if spent.cost_is_partial { ", and some that is unpriced" } else { "" };
        let (tokens, cost) = (text::count(spent.tokens), Usd(spent.cost_micro_usd));
        sections.push(format!(
            "## Spend\n\n{tokens} tokens and {cost}{unpriced}, in {} attempts of the run `{}`.",
            self.attempts, self.spec.alias
        ));
        text::paragraphs(sections)
    }

    /// What a runner is to do at a forge, now or next.
    pub fn forge_task(&self) -> Option<ForgeTask> {
        if self.is_confirming_push() {
            let (committed, _) = self.committed.as_ref()?;
            return Some(ForgeTask::Confirm(self.plan.delivery_spec.clone()?, committed.clone()));
        }
        if let Some((_, why)) = &self.ending {
            let Home::Issue { remote, number } = &self.plan.story.as_ref()?.home else {
                return None;
            };
            let (run, why) = (&self.spec.alias, why.clone().unwrap_or_default());
            let body = text::paragraphs([
                format!("This story is blocked.\n\n{}", verbatim(&why)),
                format!("## Feedback\n\n{}", verbatim(&self.trail())),
                format!(
                    "To go on, edit this issue and run `hexfleet drive {number}`, or keep the work so far with `hexfleet revise {run} \"WHAT TO CHANGE\"`."
                ),
            ]);
            return Some(ForgeTask::Comment {
                remote: remote.clone(),
                issue: *number,
                marker: format!("<!-- hexfleet {} -->", self.spec.id),
                body,
            });
        }
        match self.node().kind {
            NodeKind::Commit => Some(ForgeTask::Commit(self.plan.delivery_spec.clone()?)),
            NodeKind::Publish => Some(ForgeTask::Publish(
                self.plan.delivery_spec.clone()?,
                self.committed.as_ref()?.0.clone(),
            )),
            _ => None,
        }
    }

    /// Before it ends, an issue's story says that it is blocked, and a delivery looks whether its
    /// push landed. Once it has tried, it ends as it was about to.
    pub(super) fn with_last_word(&self, event: Event) -> Event {
        let has_issue =
            matches!(self.plan.story.as_ref().map(|story| &story.home), Some(Home::Issue { .. }));
        match (event, self.ending.clone()) {
            (Event::RunFinished { .. }, Some((disposition, why))) if self.is_confirming_push() => {
                self.ending_after_look(disposition, why)
            }
            (Event::RunFinished { disposition, why }, None) if self.push == Push::InDoubt => {
                Event::ConfirmingPush { disposition, why }
            }
            (Event::RunFinished { .. }, Some((disposition, why))) => {
                Event::RunFinished { disposition, why }
            }
            (Event::RunFinished { disposition, why }, None)
                if has_issue && state_after(disposition) == StoryState::Blocked =>
            {
                Event::Blocked { disposition, why }
            }
            (other, _) => other,
        }
    }

    /// All that has sent its work back, oldest first.
    pub fn trail(&self) -> String {
        let of_delivery =
            self.delivering_child().and_then(|child| child.report()?.feedback.clone());
        text::head_and_tail(
            &text::paragraphs(self.trail.iter().map(ToString::to_string).chain(of_delivery)),
            TRAIL_LIMIT,
        )
    }

    /// The last that a judge, a check or a reviewer said against its work, under a line that says who.
    pub fn last_feedback(&self) -> Option<String> {
        // Work that got as far as its delivery has answered all that was said before.
        match self.current().as_str() {
            DELIVER => self.delivering_child()?.report()?.feedback.clone(),
            _ => Some(text::head_and_tail(self.trail.last()?, 2048)),
        }
    }

    /// The stories that it drives, or its own if nothing else drives that. One that it gave up is left out.
    pub fn stories(&self) -> Vec<StoryRow> {
        let own = self.plan.story.as_ref().filter(|_| self.spec.lineage.is_none()).map(|story| {
            StoryRow {
                id: story.id.clone(),
                state: self.disposition().map_or(StoryState::Doing, |ended| {
                    self.state_of_story(ended, self.delivered(), self.is_push_in_doubt())
                }),
                run_id: Some(self.spec.alias.clone()),
                why: self.why().map(str::to_owned),
                feedback: self.last_feedback(),
                delivered: self.delivered().cloned(),
                project: story.project(&self.spec.prefix).map(str::to_owned),
            }
        });
        let driven = self.plan.stories.iter().map(|(id, story)| {
            let child = self.forks.last().and_then(|fork: &Arc<Fork>| fork.child(id));
            let report = child.and_then(Child::report);
            let unended =
                if self.disposition().is_none() { StoryState::Doing } else { StoryState::Planned };
            StoryRow {
                id: id.clone(),
                state: report.map_or(unended, |report| {
                    self.state_of_story(
                        report.disposition,
                        report.delivered.as_ref(),
                        report.is_push_in_doubt,
                    )
                }),
                run_id: report
                    .and_then(|report| report.run.clone())
                    .or_else(|| Some(child?.run()?.alias.clone())),
                why: report.and_then(|report| report.why.clone()),
                feedback: report.and_then(|report| report.feedback.clone()),
                delivered: report.and_then(|report| report.delivered.clone()),
                project: story.project(&self.spec.prefix).map(str::to_owned),
            }
        });
        own.into_iter().chain(driven).filter(|row| row.state != StoryState::Planned).collect()
    }

    /// A cancellation may come too late for the push. The story must then not be planned again.
    fn state_of_story(
        &self,
        ended: Disposition,
        delivered: Option<&Delivered>,
        is_in_doubt: bool,
    ) -> StoryState {
        match delivered {
            Some(delivered) if self.is_whole(delivered) => StoryState::Done,
            Some(_) => StoryState::Blocked,
            None if is_in_doubt => StoryState::Blocked,
            None => state_after(ended),
        }
    }
}

fn state_after(disposition: Disposition) -> StoryState {
    match disposition {
        Disposition::Succeeded => StoryState::Done,
        Disposition::Cancelled => StoryState::Planned,
        Disposition::Failed | Disposition::TimedOut | Disposition::BudgetExhausted => {
            StoryState::Blocked
        }
    }
}

/// In a code block, an agent's words mention nobody, close no issue and load no image.
fn verbatim(text: &str) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    format!("{fence}text\n{}\n{fence}", text.trim())
}
