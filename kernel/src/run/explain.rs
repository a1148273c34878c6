//! Says how a run ended in a person's terms. `why` names nodes and signals, and programs depend on
//! its words, so this is a second text. It is not journaled, so old runs have it too.

use humantime::format_duration;

use super::fork::Child;
use super::{Conclusion, Run};
use crate::output::Readable;
use crate::{Disposition, End, MemberState, NodeId, NodeKind, Purpose, Signal, Via, text};

/// The most that an explanation quotes of what a node said.
const QUOTED_BYTES: usize = 1200;
/// How many of a failed check's last lines are quoted.
const QUOTED_LINES: usize = 8;

impl Run {
    /// What happened, in whole sentences. Absent until the run has ended, and for most successes.
    pub fn explanation(&self) -> Option<String> {
        if self.disposition()? == Disposition::Succeeded {
            return Some(format!(
                "Nothing was changed, since the agent found the task already done: {}",
                quote(self.already_done()?)
            ));
        }
        Some(self.explain(self.why()?))
    }

    /// Each case is told from the others by the rule that gives just this `why`.
    pub(crate) fn explain(&self, why: &str) -> String {
        let gives = |conclusion: Option<Conclusion>| {
            conclusion.is_some_and(|one| one.why.as_deref() == Some(why))
        };
        let node = self.current();
        let explained = if self.has_reached_delivery() {
            None
        } else if let Some(reason) = &self.visit.blocker {
            Some(format!(
                "{} cannot go on with {}: {}",
                self.subject(node),
                self.task(),
                quote(reason)
            ))
        } else if let Some(question) =
            self.visit.open_question().filter(|question| why.ends_with(question))
        {
            Some(format!(
                "{} needs an answer before it can go on. It asks: {question}",
                self.subject(node)
            ))
        } else if self.node().is_terminal() && why == self.reason_for_failure_terminal() {
            self.last_objection()
        } else if gives(self.out_of_rounds()) {
            let rounds = self.visits_used(node);
            Some(format!(
                "After {rounds} reviews, the work is still not approved. {}",
                self.account_of(node, &Signal::FAILED.into())
            ))
        } else if gives(Some(self.stall())) {
            Some(format!(
                "The run is stuck: nothing changed, and the same failure came twice. {}",
                self.account_of(node, &Signal::FAILED.into())
            ))
        } else if gives(self.exhausted_budget()) {
            self.explain_bound(why)
        } else if let Some(signal) =
            self.evidence.signal_of(node).filter(|signal| gives(self.dead_end(signal)))
        {
            Some(match self.node().failures {
                Some(count) if self.has_used_its_failures() => {
                    format!(
                        "The work has failed {count} times, and nobody was there to say how to go on. {}",
                        self.account_of(node, signal)
                    )
                }
                _ if self.plan.graph.is_wave_check(node) => format!(
                    "The units that it needs pass alone and fail together. {}",
                    self.account_of(node, signal).replacen(&self.subject(node), "The check", 1)
                ),
                _ => self.account_of(node, signal),
            })
        } else if self.node().is_success() && why == self.describe_missing_evidence() {
            self.last_objection_to_acceptance()
        } else {
            self.explain_attempt(why)
        };
        explained.unwrap_or_else(|| text::sentence(why))
    }

    fn explain_bound(&self, why: &str) -> Option<String> {
        let node = self.current();
        if self.visits_used(node) > self.node().visits {
            let cause = self.last_objection().unwrap_or_default();
            let visits = if self.node().visits == 1 {
                "once".to_owned()
            } else {
                format!("{} times", self.node().visits)
            };
            return Some(
                format!("The step `{node}` may run {visits}, and that was not enough. {cause}")
                    .trim_end()
                    .to_owned(),
            );
        }
        Some(
            match self
                .plan
                .graph
                .budget
                .elapsed
                .filter(|_| self.spent_out(&self.spend().total).is_none())
            {
                Some(bound) => format!(
                    "The run has used all {} of its time, and stopped before the step `{node}`.",
                    format_duration(bound)
                ),
                None => format!("The run has used up its budget: {why}."),
            },
        )
    }

    /// For a run that ended because its last attempt did not give a signal.
    fn explain_attempt(&self, why: &str) -> Option<String> {
        let (node, subject) = (self.current(), self.subject(self.current()));
        if self.disposition() == Some(Disposition::Cancelled) {
            return why
                .strip_prefix(&format!("cancelled at `{node}`"))
                .map(|rest| format!("The run was cancelled at the step `{node}`{rest}."));
        }
        let told = match self
            .visit
            .last_end
            .as_ref()
            .filter(|_| self.node().is_sandboxed() && self.trial().is_none())?
        {
            _ if self.visit.violated_in.is_some() => {
                format!("{subject} changed {}, which the run may not touch", self.still_violated()?)
            }
            End::Failed { reason } if why.ends_with(reason) && self.visit.was_unprepared => {
                format!("{subject} could not start: {reason}")
            }
            End::Failed { reason } if why.ends_with(reason) => {
                format!("{subject} stopped with an error: {reason}")
            }
            End::CouldNotStart { reason } if why.ends_with(reason) => {
                format!("{subject} could not start: {reason}")
            }
            End::TimedOut => format!(
                "{subject} ran out of time: it did not finish within {}",
                why.rsplit_once(" within ")?.1.replace('`', "")
            ),
            End::Completed
                if why.starts_with(&format!("`{node}` gave ")) && self.node().agent().is_some() =>
            {
                format!(
                    "{subject} did not end its reply in the form that it was asked for, so the run cannot tell how to go on: {}",
                    why.replacen(&format!("`{node}`"), "it", 1)
                )
            }
            _ => return None,
        };
        Some(text::sentence(&told))
    }

    /// What sent the run to its current node.
    fn last_objection(&self) -> Option<String> {
        match &self.visit.via {
            Via::Edge { from, signal } => {
                // A review or a check that has run out of visits was reached from the author, who answered it.
                let own = self
                    .evidence
                    .signal_of(self.current())
                    .filter(|_| self.may_edit(from) && !self.node().is_terminal());
                Some(own.map_or_else(
                    || self.account_of(from, signal),
                    |own| self.account_of(self.current(), own),
                ))
            }
            Via::Unmet { .. } => self.last_objection_to_acceptance(),
            Via::Objection { why } => Some(text::sentence(why)),
            Via::Entry
            | Via::Accepted
            | Via::Delivered
            | Via::Repair
            | Via::FollowUp
            | Via::Comment { .. } => None,
        }
    }

    fn last_objection_to_acceptance(&self) -> Option<String> {
        let missing = self.missing_evidence().into_iter().next()?;
        let node = &missing.requirement.node;
        Some(match (&missing.found, text::listed(&missing.changed)) {
            (None, _) => {
                format!("The work cannot be accepted without the step `{node}`, which never ran.")
            }
            (Some(_), Some(changed)) => format!(
                "The step `{node}` has not seen the final work, since {changed} changed after it."
            ),
            (Some(signal), None) => self.account_of(node, signal),
        })
    }

    /// What `node` found when it last gave `signal`.
    fn account_of(&self, node: &NodeId, signal: &Signal) -> String {
        let said = self.outputs.results.get(node).map_or("", String::as_str);
        let (subject, word) = (self.subject(node), signal.as_str().replace('_', " "));
        let blocking = self.outputs.blocking_of(node);
        match &self.plan.graph.nodes[node].kind {
            NodeKind::Spawn(_) if self.purpose == Purpose::Drive || blocking.is_empty() => {
                self.account_of_children(node)
            }
            _ if !blocking.is_empty() => {
                let found: Vec<_> =
                    blocking.iter().map(|found| found.summary.trim_end_matches('.')).collect();
                text::sentence(&format!(
                    "The review found what must be fixed: {}",
                    quote(&found.join("; "))
                ))
            }
            NodeKind::Command(_) if signal.as_str() == Signal::FAILED => {
                let lines: Vec<_> = said
                    .lines()
                    .filter(|line| !line.trim().is_empty() && !line.starts_with("step "))
                    .collect();
                match &lines[lines.len().saturating_sub(QUOTED_LINES)..] {
                    [] => format!("{subject} fails, and prints nothing."),
                    last => format!("{subject} fails with: {}", quote(&last.join("\n"))),
                }
            }
            NodeKind::Command(_) => format!("{subject} passes."),
            NodeKind::Human(_) if signal.as_str() == Signal::TIMEOUT => {
                format!("Nobody answered the question `{node}` in time.")
            }
            NodeKind::Human(_) => text::sentence(&format!(
                "Asked at the step `{node}`, a person answered: {}",
                text::gist_of_all([if said.is_empty() { word.as_str() } else { said }])
            )),
            _ => {
                let said = quote(&crate::verdict::without(said));
                let (told, lead) = match signal.as_str() {
                    "too_vague" => (
                        text::sentence(&format!("{} is too vague to build", self.task())),
                        "It asks",
                    ),
                    _ if matches!(signal.as_str(), "changes_requested" | Signal::FAILED) => {
                        (format!("{subject} asks for changes."), "It says")
                    }
                    Signal::DONE => (format!("{subject} has ended its turn."), "It says"),
                    _ => (format!("{subject} answers \"{word}\"."), "It says"),
                };
                if said.is_empty() { told } else { format!("{told} {lead}: {said}") }
            }
        }
    }

    fn account_of_children(&self, node: &NodeId) -> String {
        let latest =
            self.forks.last().filter(|fork| fork.node == *node && fork.visit == self.visits(node));
        let Some(fork) = latest else {
            return text::sentence(self.outputs.results.get(node).map_or("", String::as_str));
        };
        let (one, many) =
            if self.purpose == Purpose::Drive { ("story", "stories") } else { ("unit", "units") };
        let explain = |child: &Child| {
            let member = fork.member(child, true);
            let own = child.report().and_then(|report| report.explanation.clone());
            let subject = format!("The {one} {}", member.unit);
            let told = match member.state {
                MemberState::Refused => format!("was not taken, since {}.", member.detail?),
                MemberState::Failed
                    if own.as_ref().is_some_and(|own| own.starts_with(&subject)) =>
                {
                    return own;
                }
                MemberState::Failed | MemberState::Cancelled => format!(
                    "did not pass. {}",
                    own.or(member.detail.map(|why| text::sentence(&why)))?
                ),
                _ => return None,
            };
            Some(format!("{subject} {told}"))
        };
        let failures: Vec<_> = fork.children.iter().filter_map(explain).collect();
        match &failures[..] {
            [] => format!("The {many} of the step `{node}` have ended."),
            [only] => only.clone(),
            [first, ..] => format!(
                "{} of {} {many} did not pass. {first}",
                failures.len(),
                fork.children.len()
            ),
        }
    }

    fn subject(&self, node: &NodeId) -> String {
        match &self.plan.graph.nodes[node].kind {
            NodeKind::Agent(agent)
                if agent.reviews() || self.plan.graph.nodes[node].is_review_gate() =>
            {
                format!("The reviewer at the step `{node}`")
            }
            NodeKind::Agent(_) => format!("The agent at the step `{node}`"),
            NodeKind::Command(_) => format!("The check `{node}`"),
            _ => format!("The step `{node}`"),
        }
    }

    fn task(&self) -> String {
        self.plan
            .story
            .as_ref()
            .map_or("the task".to_owned(), |story| format!("the story {}", story.id))
    }

    /// Whether the run has ended on a judge's questions, which a retry can answer.
    pub fn is_too_vague(&self) -> bool {
        self.node().is_terminal()
            && matches!(&self.visit.via, Via::Edge { signal, .. } if signal.as_str() == "too_vague")
    }
}

fn quote(said: &str) -> String {
    let said = super::Passage::for_people(said);
    text::head_and_tail(Readable::of(&said).to_text().trim(), QUOTED_BYTES)
}
