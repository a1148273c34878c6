//! One process of an agent. Its stdout goes in. Typed events, its stdin and a summary come out.

use std::time::Instant;

use hexfleet_kernel::config::{Worker, WorkerKind};
use hexfleet_kernel::spend::Tokens;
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
        (descriptor(given.worker.kind).read)(line, given, summary, events);
        if events.sent > MAX_MESSAGES {
            summary.give_up(format!("it made over {MAX_MESSAGES} requests in one turn"), None);
        } else if let Some(peer) = peer {
            peer.read(line, summary, events);
        }
        events.subagent = None;
    }
}

impl Given {
    pub(crate) fn of(kind: WorkerKind) -> Self {
        Self { worker: Worker { kind, ..Worker::default() }, ..Self::default() }
    }
}
