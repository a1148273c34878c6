//! What the tests of the descriptors share.

use std::collections::BTreeMap;

use hexfleet_kernel::attempt::AgentWork;
use hexfleet_kernel::config::{Worker, WorkerKind};

use super::{Given, Session, Summary, Turn};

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
