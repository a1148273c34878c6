use std::io::Write;
use std::process::{ChildStdin, Stdio};

use super::{HEXFLEET, Process, Project, eventually, in_repository};

/// hexfleet on a pseudo-terminal, with a person at the keys.
pub(crate) struct Terminal {
    process: Process,
    keys: ChildStdin,
}

impl Terminal {
    pub(crate) fn start(project: &Project, args: &[&str]) -> Self {
        let mut command = project.command(in_repository("tests/rigs/terminal"));
        let (process, keys) = Process::with_input(command.arg(HEXFLEET).args(args), Stdio::piped());
        Self { process, keys: keys.unwrap() }
    }

    #[track_caller]
    pub(crate) fn once_it_shows(&mut self, text: &str) -> &mut Self {
        eventually(text, || self.process.stdout().contains(text).then_some(()));
        self
    }

    pub(crate) fn press(&mut self, keys: &str) {
        self.keys.write_all(keys.as_bytes()).unwrap();
    }

    /// An agent CLI takes an Enter that comes too soon after other keys for part of a paste.
    #[track_caller]
    pub(crate) fn submit_until(&mut self, text: &str) {
        let mut looks = 0;
        eventually(text, || {
            looks += 1;
            if self.process.stdout().contains(text) {
                return Some(());
            }
            if looks % 20 == 0 {
                // The program may have ended since that look.
                _ = self.keys.write_all(b"\r");
            }
            None
        });
    }

    /// Returns all that it showed.
    #[track_caller]
    pub(crate) fn exits(self, code: i32) -> String {
        self.process.exits(code).stdout()
    }
}
