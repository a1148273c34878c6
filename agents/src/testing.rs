//! What the tests of the descriptors share.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use hexfleet_kernel::attempt::AgentWork;
use hexfleet_kernel::config::{Worker, WorkerKind};

use serde_json::Value;

use super::{Given, Input, Session, Summary, Turn};

pub(super) fn work(worker: Worker) -> AgentWork {
    AgentWork { worker, effort: Some("high".to_owned()), ..AgentWork::default() }
}

pub(super) fn turn<'a>(
    work: &'a AgentWork,
    prompt: &'a str,
    env: &'a BTreeMap<String, String>,
) -> Turn<'a> {
    Turn {
        work,
        prompt,
        conversation: None,
        confined: true,
        env,
        gateway: BTreeMap::new(),
        is_network_closed: false,
        result_file: "/result",
        folder: "/workspace".as_ref(),
        users_project: None,
    }
}

/// What the real CLI printed.
pub(super) fn recording(kind: WorkerKind, case: &str) -> String {
    fs_err::read_to_string(format!(
        "{}/../tests/transcripts/{kind}/{case}.jsonl",
        env!("CARGO_MANIFEST_DIR")
    ))
    .unwrap()
}

/// Reads `stream` in pieces that ignore its lines.
pub(super) fn summarize(given: Given, stream: &str) -> Summary {
    let mut session = Session::reading(given);
    for piece in stream.as_bytes().chunks(100) {
        session.handle_output(piece);
    }
    session.finish().0
}

pub(super) fn replay(kind: WorkerKind, case: &str) -> Summary {
    summarize(Given::of(kind), &recording(kind, case))
}

/// A session that has begun `turn`, and answers what it is given.
pub(super) fn speaking(turn: &Turn<'_>) -> Session {
    turn.session(&mut (crate::descriptor(turn.work.worker.kind).invocation)(turn).unwrap())
}

/// Gives `session` each line of `stream`. Where it would wait for quiet, it is woken at once.
pub(super) fn play(session: &mut Session, stream: &[u8]) {
    for line in stream.split_inclusive(|&byte| byte == b'\n') {
        session.handle_output(line);
        if session.wakes_at().is_some_and(|at| at < Instant::now() + Duration::from_secs(1)) {
            session.wake();
        }
    }
}

/// The messages that `session` has written since this was last asked.
pub(super) fn sent(session: &mut Session) -> Vec<Value> {
    let message = |input| match input {
        Input::Text(line) => serde_json::from_str(&line).unwrap(),
        Input::End => Value::Null,
    };
    std::iter::from_fn(|| session.poll_input()).map(message).collect()
}
