//! Agents' conversations. One that is nearly full gets a last visit, in which to leave notes, and
//! the node then starts afresh from a handoff.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Via;
use crate::attempt::result::Reply;
use crate::{Context, ContextUsage, Conversation, End, Event, NodeId, Run};

/// Leaves room for one more visit.
const NEARLY_FULL_PERCENT: u64 = 70;

/// Checkpoints hold it, so it is a stored format.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct Conversations {
    /// Those that later visits carry on.
    pub(crate) by_node: BTreeMap<NodeId, Conversation>,
    /// Each node's last, whatever its `context`. A person's word about the work goes into that.
    pub(crate) latest: BTreeMap<NodeId, Conversation>,
    usages: BTreeMap<NodeId, ContextUsage>,
    /// The nodes whose conversations have had their last visit.
    warned: BTreeSet<NodeId>,
}

/// What a visit's agent is told about its conversation.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ContextNote {
    Warned,
    Afresh,
}

impl Run {
    /// The conversations that later visits will carry on.
    pub fn conversations(&self) -> &BTreeMap<NodeId, Conversation> {
        &self.conversations.by_node
    }

    /// The current visit's conversation, if an attempt at it was cut short.
    pub fn unfinished_conversation(&self) -> Option<&Conversation> {
        self.visit.conversation.as_ref()
    }

    /// The conversation that the current node's next attempt carries on.
    pub(crate) fn conversation_to_continue(&self) -> Option<&Conversation> {
        let Conversations { by_node, latest, .. } = &self.conversations;
        let is_about_its_work = matches!(
            self.visit.via,
            Via::FollowUp | Via::Repair | Via::Comment { .. } | Via::Objection { .. }
        );
        let last = latest
            .get(self.current())
            .filter(|_| is_about_its_work && self.may_edit(self.current()));
        self.unfinished_conversation().or(by_node.get(self.current())).or(last)
    }

    /// The conversation that a person would take over, with its node: that of an agent which has
    /// asked or was cut short at its edits, or else the one that wrote the work.
    pub fn conversation_for_person(&self) -> Option<(&NodeId, &Conversation)> {
        let latest = &self.conversations.latest;
        let is_at_work = self.may_edit(self.current()) || self.visit.open_question().is_some();
        let candidates = [
            Some(self.current()).filter(|_| is_at_work),
            self.editing_step(),
            self.outputs.speaker.as_ref(),
        ];
        candidates.into_iter().flatten().find_map(|node| latest.get_key_value(node))
    }

    /// How full the current node's conversation is, or else the last agent's.
    pub fn context_usage(&self) -> Option<ContextUsage> {
        let usages = &self.conversations.usages;
        usages.get(self.current()).or_else(|| usages.get(self.outputs.speaker.as_ref()?)).copied()
    }

    /// What must be journaled about the conversation before a visit's first attempt.
    pub(crate) fn context_event(&self) -> Option<Event> {
        let visit = &self.visit;
        let has_begun =
            visit.context.is_some() || visit.conversation.is_some() || visit.sent_back.is_some();
        let usage = self.conversations.usages.get(&visit.node)?;
        if has_begun || !self.conversations().contains_key(&visit.node) {
            None
        } else if self.conversations.warned.contains(&visit.node) {
            Some(Event::StartedAfresh)
        } else if usage.percent() >= NEARLY_FULL_PERCENT {
            Some(Event::ContextWarned)
        } else {
            None
        }
    }

    pub(crate) fn record_conversation(&mut self, reply: &Reply<'_>, end: &End) {
        let node = &self.visit.node;
        self.conversations.usages.extend(reply.context.map(|usage| (node.clone(), usage)));
        self.visit.last_conversation = reply.conversation.cloned();
        let Some(conversation) = reply.conversation else { return };
        self.conversations.latest.insert(node.clone(), conversation.clone());
        if self.node().agent().is_some_and(|agent| agent.context == Context::Continue) {
            self.conversations.by_node.insert(node.clone(), conversation.clone());
        }
        self.visit.conversation =
            if end.is_carried_on() { Some(conversation.clone()) } else { None };
    }

    pub(crate) fn record_context_warning(&mut self) {
        self.conversations.warned.insert(self.visit.node.clone());
        self.visit.context = Some(ContextNote::Warned);
    }

    pub(crate) fn record_fresh_start(&mut self) {
        self.conversations.warned.remove(&self.visit.node);
        self.conversations.by_node.remove(&self.visit.node);
        self.conversations.latest.remove(&self.visit.node);
        self.conversations.usages.remove(&self.visit.node);
        self.visit.context = Some(ContextNote::Afresh);
    }
}

#[cfg(test)]
mod tests {
    use crate::run::tests::*;

    #[test]
    fn a_repeat_carries_the_conversation_on_but_the_next_visit_does_not() {
        let mut driver =
            Driver::new("a: {agent: {prompt: p, may_propose: [x, y]}, on: {x: a, y: end}}", "");
        let conversation = Some(Conversation::new(WorkerKind::Claude, "id".to_owned()));
        driver
            .report(Outcome { conversation: conversation.clone(), ..limited(None) }, &[])
            .pass(DAY);

        let repeat = driver.assign().agent().unwrap().clone();
        assert!(repeat.conversation == conversation && repeat.prompt.contains("carry on"));
        let next = driver.report(said("VERDICT: x"), &[]).assign().agent().unwrap().clone();
        assert!(next.conversation.is_none() && !next.prompt.contains("carry on"));
    }

    #[test]
    fn a_conversation_that_is_nearly_full_gets_one_more_visit_and_then_a_handoff() {
        let mut driver =
            Driver::new(&ENDLESS.replace("prompt: p", "prompt: p, context: continue"), "");
        let mut next_after = |used| {
            let conversation = Conversation::new(WorkerKind::Claude, "id".to_owned());
            let context = Some(ContextUsage { used, limit: 100.try_into().unwrap() });
            let outcome =
                Outcome { conversation: Some(conversation), context, ..said("VERDICT: again") };
            let work = driver
                .report(outcome, &[("src", Some(used as u8))])
                .assign()
                .agent()
                .unwrap()
                .clone();
            (
                work.conversation.is_some(),
                work.prompt.contains("its last turn"),
                work.prompt.contains("# Handoff"),
            )
        };
        assert_eq!(
            [69, 70, 80].map(&mut next_after),
            [(true, false, false), (true, true, false), (false, false, true)]
        );
    }
}
