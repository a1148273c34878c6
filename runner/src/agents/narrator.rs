//! Turns an attempt's stored output into what a person would want to watch.

use hexfleet_kernel::config::WorkerKind;
use hexfleet_protocol::output::{Chunk, Origin, Stream};

use super::{Event, Given, Session};

/// An agent CLI's stream of JSON becomes its actions and words. All else passes unchanged.
pub struct Narrator(Option<Session>);

impl Narrator {
    /// `kind` is absent for a command node, or to leave an agent's stream as it is.
    pub fn new(kind: Option<WorkerKind>) -> Self {
        Self(kind.filter(|kind| kind.is_agent_cli()).map(Given::of).map(Session::new))
    }

    /// Whether it changes anything for `kind`.
    pub fn narrates(kind: Option<WorkerKind>) -> bool {
        kind.is_some_and(WorkerKind::is_agent_cli)
    }

    pub fn tell(&mut self, chunk: Chunk) -> String {
        let (Some(session), Origin::Agent, Stream::Stdout) =
            (&mut self.0, &chunk.from, chunk.stream)
        else {
            return chunk.text;
        };
        let mut told = String::new();
        session.handle_output(chunk.text.as_bytes(), |event| match event {
            Event::Said(text) | Event::Activity(text) => told.extend([text, "\n"]),
            Event::ToolBegan { .. } | Event::ToolEnded { .. } => {}
        });
        told
    }
}

#[cfg(test)]
mod tests {
    use super::super::testing::recording;
    use super::*;

    #[test]
    fn a_stream_becomes_commands_and_words() {
        for &kind in WorkerKind::AGENT_CLIS {
            let chunk = Chunk {
                n: 0,
                from: Origin::Agent,
                stream: Stream::Stdout,
                text: recording(kind, "success"),
            };
            let told = Narrator::new(Some(kind)).tell(chunk);
            let (command, words) = told.split_once('\n').unwrap();
            assert!(
                command.starts_with("$ ") && command.contains("echo hello >> notes.txt"),
                "{kind}: {told}"
            );
            assert_eq!(words, "I added a line to notes.txt.\nVERDICT: pass\n", "{kind}");
        }
    }
}
