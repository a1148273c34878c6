//! A person's last look at accepted work, before it is delivered.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::run::decide::{Decided, Decision};
use crate::run::transition::route::Next;
use crate::{Change, DeliveryMode, Event, GitId, Purpose, Rejection, Run, Signal, Via, text};

const APPROVED: &str = "approved";
const ABANDON: &str = "abandon";
const COMMENT: &str = "comment";

/// Answers that would otherwise go to an agent as a comment, though they hardly mean that.
const UNCLEAR: [&str; 16] = [
    "",
    "y",
    "yes",
    "ok",
    "okay",
    "lgtm",
    "approve",
    "accept",
    "accepted",
    "ship it",
    "looks good",
    "n",
    "no",
    "cancel",
    "reject",
    "abandoned",
];

/// The most lines in each of the question's lists, and the most assumptions that a run keeps.
const MAX_LISTED: usize = 50;

/// Checkpoints hold it, so it is a stored format.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct Approval {
    pub(crate) is_given: bool,
    /// The files that it was given for. Absent outside a git repository.
    tree: Option<GitId>,
    /// What the agents of the run and its children have said that they assumed.
    pub(crate) assumptions: Vec<String>,
}

impl Approval {
    pub(crate) fn withdraw(&mut self) {
        self.is_given = false;
    }

    pub(crate) fn record_assumptions(&mut self, assumptions: &[String]) {
        for assumption in assumptions {
            if !self.assumptions.contains(assumption) && self.assumptions.len() < MAX_LISTED {
                self.assumptions.push(assumption.clone());
            }
        }
    }
}

/// What an answer to a last look means.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LookAnswer {
    Approved,
    Abandon,
    Comment,
    Unclear,
}

impl LookAnswer {
    pub fn of(chosen: Option<&Signal>, text: &str) -> Self {
        let word = chosen.map_or(text, Signal::as_str);
        let word = word.trim().trim_end_matches(['.', '!']).to_lowercase();
        let is_slip = !word.contains(' ') && text::near_miss(&word, [APPROVED, ABANDON]).is_some();
        match word.as_str() {
            APPROVED => Self::Approved,
            ABANDON => Self::Abandon,
            COMMENT if chosen.is_some() && !text.trim().is_empty() => Self::Comment,
            _ if chosen.is_some() || is_slip || UNCLEAR.contains(&word.as_str()) => Self::Unclear,
            _ => Self::Comment,
        }
    }
}

impl Decision {
    pub(crate) fn answer_last_look(&mut self, chosen: Option<Signal>, text: String) -> Decided {
        match LookAnswer::of(chosen.as_ref(), &text) {
            LookAnswer::Approved => self.emit(Event::Approved),
            LookAnswer::Abandon => {
                let reason = if chosen.is_some() && !text.trim().is_empty() {
                    format!(": {text}")
                } else {
                    String::new()
                };
                self.fail(format!("a person abandoned it at the last look{reason}"))
            }
            LookAnswer::Comment => self.pass_comment_on(text),
            LookAnswer::Unclear => Err(Rejection::UnclearLook),
        }
    }

    fn pass_comment_on(&mut self, text: String) -> Decided {
        let graph = &self.run.plan.graph;
        let any_editor = || graph.in_order().into_iter().find(|node| self.run.may_edit(node));
        let node = self.run.editing_step().or_else(any_editor).ok_or(Rejection::NoEditor)?.clone();
        let reaches_agent_itself = graph.nodes[&node].agent().is_some();
        self.emit(Event::Answered { text: text.clone() })?;
        if !reaches_agent_itself {
            self.emit(Event::Steered { text: text.clone(), now: false, is_kept: false })?;
        }
        self.emit(Event::NodeEntered { node, via: Via::Comment { text } })
    }
}

impl Run {
    /// Whether a person has yet to approve the files as they are. A drive leaves that to its
    /// stories, and any other child to its root.
    pub(crate) fn lacks_approval(&self) -> bool {
        let is_for_a_person = match self.purpose {
            Purpose::Story | Purpose::Repair => true,
            Purpose::Work => self.spec.lineage.is_none(),
            Purpose::Drive | Purpose::Delivery | Purpose::Clone | Purpose::Baseline => false,
        };
        let holds = self.approval.is_given
            && self.approval.tree.as_ref() == self.files().map(|files| &files.tree);
        self.plan.needs_approval && is_for_a_person && !holds
    }

    pub(crate) fn next_for_approval(&self, nonce: u32) -> Next {
        if self.visit.is_at_last_look {
            Next::Emit(Event::QuestionAsked { nonce })
        } else {
            Next::Emit(Event::ApprovalRequested)
        }
    }

    /// Whether the question that is open is a last look.
    pub fn is_at_last_look(&self) -> bool {
        self.visit.is_at_last_look && self.question().is_some()
    }

    pub(crate) fn last_look_outcomes() -> Vec<Signal> {
        [APPROVED, ABANDON, COMMENT].map(Signal::from).into()
    }

    /// The question of a last look, in Markdown.
    pub(crate) fn last_look(&self) -> String {
        let then = match self.plan.delivery.as_ref().map(|delivery| delivery.mode) {
            _ if self.purpose == Purpose::Repair => "it is pushed to its pull request",
            Some(DeliveryMode::Branch) => "its branch is pushed",
            Some(DeliveryMode::Pr) => "its pull request is opened",
            Some(DeliveryMode::Merge) => "it is merged",
            None => "it succeeds",
        };
        let changes = self.work().map(|work| work.changes).unwrap_or_default();
        let (new, changed): (Vec<_>, Vec<_>) = changes.iter().partition(|one| one.old.is_none());
        let named = |change: &Change| format!("{} ({})", change.path, change.kind());
        let graph = &self.plan.graph;
        let findings = graph.nodes.keys().flat_map(|node| self.outputs.findings_of(node));
        text::paragraphs([
            format!("The work is accepted. Take a last look before {then}."),
            list("Changed files", changed.into_iter().map(named)),
            list("New files", new.into_iter().map(|change| change.path.clone())),
            list("What its agents assumed", self.approval.assumptions.iter().cloned()),
            list(
                "Open observations",
                findings.filter(|one| !one.is_waived).map(ToString::to_string),
            ),
            list("Waived", self.plan.waivers.iter().map(ToString::to_string)),
            format!("Answer `{APPROVED}`, `{ABANDON}`, or with a comment for the agent."),
        ])
    }

    pub(crate) fn record_approval(&mut self, at: crate::Timestamp) {
        // Waking has the checkout scanned, so an edit made during the look is not approved unseen.
        self.record_waking(at);
        self.approval.is_given = true;
        self.approval.tree = self.files().map(|files| files.tree.clone());
        self.visit.is_at_last_look = false;
    }
}

/// Empty if there are no `items`. Each takes one line, so an agent's text cannot pose as a heading.
fn list(heading: &str, mut items: impl Iterator<Item = String>) -> String {
    let line = |item: String| {
        format!("\n- {}", text::head_and_tail(&item, 600).replace(['\n', '\r'], " "))
    };
    let mut lines: String = items.by_ref().take(MAX_LISTED).map(line).collect();
    if let more @ 1.. = items.count() {
        lines += &format!("\n- and {more} more");
    }
    if lines.is_empty() { lines } else { format!("{heading}:{lines}") }
}
