//! Turns an attempt's stored output into what a person would want to watch.

use hexfleet_kernel::WorkerKind;
use hexfleet_protocol::output::{Chunk, Origin, Stream};

use super::{Adapter, JsonLines, for_kind};

/// An agent CLI's stream of JSON becomes its actions and words. All else passes unchanged.
pub struct Narrator {
    adapter: Option<&'static dyn Adapter>,
    lines: JsonLines,
}

impl Narrator {
    /// `kind` is absent for a command node, or to leave an agent's stream as it is.
    pub fn new(kind: Option<WorkerKind>) -> Self {
        let adapter = kind.filter(|&kind| kind != WorkerKind::Command).map(for_kind);
        Self { adapter, lines: JsonLines::default() }
    }

    /// Whether it changes anything for `kind`.
    pub fn narrates(kind: Option<WorkerKind>) -> bool {
        Self::new(kind).adapter.is_some()
    }

    pub fn tell(&mut self, chunk: Chunk) -> String {
        let Some(adapter) =
            self.adapter.filter(|_| chunk.from == Origin::Agent && chunk.stream == Stream::Stdout)
        else {
            return chunk.text;
        };
        let mut told = String::new();
        self.lines.push(chunk.text.as_bytes(), |line| {
            told.extend(adapter.narrate(line).into_iter().map(|text| text + "\n"))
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
        for kind in [WorkerKind::Claude, WorkerKind::Codex, WorkerKind::Pi, WorkerKind::Opencode] {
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
