//! One process of an agent. Its stdout goes in. Typed events, its stdin and a summary come out.

use std::time::Instant;

use hexfleet_kernel::config::{Worker, WorkerKind};
use hexfleet_kernel::spend::Tokens;
use hexfleet_protocol::transcript::StepKind;
use serde_json::Value;

use crate::lines::JsonLines;
use crate::{Event, Events, Input, Invocation, Summary, descriptor};

/// An agent that asks without reading its answers would otherwise fill its sandbox's memory.
const MAX_MESSAGES: usize = 200_000;

/// Call [`Self::handle_output`] with each piece of stdout, and [`Self::finish`] once the process has ended.
pub struct Session {
    lines: JsonLines,
    reading: Reading,
}

struct Reading {
    given: Given,
    peer: Option<Box<dyn Peer>>,
    events: Events,
    summary: Summary,
}

/// Our side of the dialogue with an agent that listens on its stdin while it works.
pub(crate) trait Peer: Send {
    /// Sends the first messages.
    fn open(&mut self, events: &mut Events);

    /// Takes in a line of stdout, after the descriptor's own parser has.
    fn read(&mut self, line: &Value, summary: &mut Summary, events: &mut Events);

    /// Passes a steer on, unless it is too early or too late. Once the agent has it, that is a step.
    fn steer(&mut self, text: &str, events: &mut Events) -> bool;

    /// When it wants [`Self::wake`], if the agent prints nothing more.
    fn wakes_at(&self) -> Option<Instant> {
        None
    }

    fn wake(&mut self, _summary: &mut Summary, _events: &mut Events) {}

    /// The process is about to be stopped. Returns whether it has been asked to end by itself first.
    fn wind_down(&mut self, _events: &mut Events) -> bool {
        false
    }

    /// The process has ended.
    fn close(&mut self, _summary: &mut Summary, _events: &mut Events) {}
}

/// What a parser has to know that the stream does not say.
#[derive(Default)]
pub(crate) struct Given {
    pub(crate) worker: Worker,
    /// Whether the turn carries a conversation on.
    pub(crate) is_resumed: bool,
    /// What the conversation had used before the turn, if that is known.
    pub(crate) earlier_tokens: Option<Tokens>,
    pub(crate) zone: Zone,
    /// The project's folder, as the agent sees it.
    pub(crate) folder: String,
}

/// The time zone in which a CLI gives times.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Zone {
    #[default]
    Utc,
    OfThisMachine,
    Unknown,
}

impl Session {
    /// Takes over the invocation's input.
    pub(crate) fn new(given: Given, invocation: &mut Invocation) -> Self {
        let (mut peer, mut events) = (invocation.peer.take(), Events::default());
        events.folder.clone_from(&given.folder);
        events.input.extend(std::mem::take(&mut invocation.input));
        peer.iter_mut().for_each(|peer| peer.open(&mut events));
        let reading = Reading { given, peer, events, summary: Summary::default() };
        Self { lines: JsonLines::default(), reading }
    }

    /// For output that was stored, to which there is nothing to answer.
    pub(crate) fn reading(given: Given) -> Self {
        Self::new(given, &mut Invocation::default())
    }

    pub fn summary(&self) -> &Summary {
        &self.reading.summary
    }

    /// Returns whether `bytes` completed a line of JSON.
    pub fn handle_output(&mut self, bytes: &[u8]) -> bool {
        let worker = &self.reading.given.worker;
        let mut has_read = false;
        if (descriptor(worker.kind).prints_json)(worker) {
            self.lines.push(bytes, |line| {
                has_read = true;
                self.reading.read(line);
            });
        }
        has_read
    }

    pub fn poll_events(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.reading.events.steps)
    }

    /// What to write to stdin next.
    pub fn poll_input(&mut self) -> Option<Input> {
        self.reading.events.input.pop_front()
    }

    /// Whether the agent can be told something within its turn.
    pub fn takes_steers(&self) -> bool {
        self.reading.peer.is_some()
    }

    /// Returns whether the steer is on its way. If not, it can be offered again later.
    pub fn steer(&mut self, text: &str) -> bool {
        let Reading { peer, events, summary, .. } = &mut self.reading;
        !summary.ended && peer.as_mut().is_some_and(|peer| peer.steer(text, events))
    }

    /// When [`Self::wake`] is due.
    pub fn wakes_at(&self) -> Option<Instant> {
        self.reading.peer.as_ref()?.wakes_at()
    }

    pub fn wake(&mut self) {
        let Reading { peer, events, summary, .. } = &mut self.reading;
        peer.iter_mut().for_each(|peer| peer.wake(summary, events));
    }

    /// Call this before the process is stopped. Returns whether it should get a moment to end by itself.
    pub fn wind_down(&mut self) -> bool {
        let Reading { peer, events, .. } = &mut self.reading;
        peer.as_mut().is_some_and(|peer| peer.wind_down(events))
    }

    /// Also returns the last events.
    pub fn finish(self) -> (Summary, Vec<Event>) {
        let Self { lines, mut reading } = self;
        reading.summary.is_torn = lines.finish(|line| reading.read(line));
        let Reading { peer, mut events, mut summary, .. } = reading;
        peer.into_iter().for_each(|mut peer| peer.close(&mut summary, &mut events));
        (summary, events.steps)
    }
}

impl Reading {
    fn read(&mut self, line: &Value) {
        let Self { given, peer, events, summary } = self;
        summary.has_events = true;
        let known = events.steps.len();
        let given_up = summary.is_futile.then(|| (summary.error.clone(), summary.refusal));
        (descriptor(given.worker.kind).read)(line, given, summary, events);
        // What the agent prints before it has been stopped cannot undo that.
        if let Some((error, refusal)) = given_up.filter(|_| summary.error.is_none()) {
            (summary.error, summary.refusal) = (error, refusal);
        }
        if events.sent > MAX_MESSAGES {
            summary.give_up(format!("it made over {MAX_MESSAGES} requests in one turn"), None);
        } else if let Some(peer) = peer {
            peer.read(line, summary, events);
        }
        let is_call = |event: &&Event| matches!(event.kind, StepKind::ToolCall { .. });
        summary.tool_calls += events.steps[known..].iter().filter(is_call).count();
        events.subagent = None;
    }
}

impl Given {
    pub(crate) fn of(kind: WorkerKind) -> Self {
        Self { worker: Worker { kind, ..Worker::default() }, ..Self::default() }
    }
}

#[cfg(test)]
mod tests {
    use hexfleet_kernel::attempt::{AgentWork, Conversation};
    use hexfleet_kernel::spend::{Allowance, Totals};

    use super::*;
    use crate::Turn;
    use crate::testing::{play, recording, sent, speaking, turn, work};

    #[test]
    fn a_resumed_dialogue_has_its_own_message_and_only_its_own_tokens() {
        for (kind, per_reply) in
            [(WorkerKind::Claude, 170), (WorkerKind::Codex, 150), (WorkerKind::Acp, 150)]
        {
            let (work, env) = (work(Worker { kind, ..Worker::default() }), Default::default());
            // The recordings were made under a budget.
            let allowance = Allowance { tokens: Some(1_000_000), ..Allowance::default() };
            let work = AgentWork { effort: None, allowance, ..work };
            let hold = |case, conversation: Option<&Conversation>| {
                let mut session = speaking(&Turn { conversation, ..turn(&work, "/task", &env) });
                play(&mut session, recording(kind, case).as_bytes());
                let sent = sent(&mut session);
                assert_eq!(sent.last(), Some(&Value::Null), "{kind} closes its stdin");
                assert_eq!(
                    sent.iter().filter(|message| message.to_string().contains("/task")).count(),
                    1
                );
                session.finish().0
            };
            let first = hold("dialogue", None);
            let second = hold(
                "dialogue-resumed",
                Some(&Conversation::new(kind, first.conversation.clone().unwrap())),
            );
            assert_eq!(
                second.message.as_deref(),
                Some("I remember the earlier edit.\nVERDICT: again"),
                "{kind}"
            );
            let tokens = [first, second].map(|turn| Totals::of(&turn.spent()).tokens);
            assert_eq!(tokens, [2 * per_reply, per_reply], "{kind}");
        }
    }
}
