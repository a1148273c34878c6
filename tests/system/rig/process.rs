use std::process::{Child, ChildStdin, Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::NamedTempFile;

use super::eventually;

/// A child that is killed when this is dropped. If the test has failed, its output is shown.
pub(crate) struct Process {
    name: String,
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Process {
    pub(crate) fn start(command: &mut Command) -> Self {
        Self::with_input(command, Stdio::null()).0
    }

    pub(super) fn with_input(command: &mut Command, input: Stdio) -> (Self, Option<ChildStdin>) {
        let (stdout, stderr) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        command.stdin(input).stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap());
        let name = format!(
            "{:?}",
            [command.get_program()]
                .into_iter()
                .chain(command.get_args().take(4))
                .collect::<Vec<_>>()
        );
        let mut child = command.spawn().unwrap();
        let input = child.stdin.take();
        (Self { child, name, stdout, stderr }, input)
    }

    pub(crate) fn stdout(&self) -> String {
        String::from_utf8_lossy(&fs_err::read(self.stdout.path()).unwrap()).into_owned()
    }

    pub(crate) fn stderr(&self) -> String {
        String::from_utf8_lossy(&fs_err::read(self.stderr.path()).unwrap()).into_owned()
    }

    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.stdout()).unwrap()
    }

    /// Waits for a line with `marker`, and returns what follows that on the line.
    #[track_caller]
    pub(crate) fn wait_for(&mut self, marker: &str) -> String {
        eventually(marker, || {
            let has_ended = self.child.try_wait().unwrap().is_some();
            let said = self.stdout() + &self.stderr();
            let rest = said
                .split_once(marker)
                .and_then(|(_, rest)| Some(rest.split_once('\n')?.0.to_owned()));
            assert!(rest.is_some() || !has_ended, "{} ended without saying {marker:?}", self.name);
            rest
        })
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// The most that it has held so far, in bytes.
    pub(crate) fn peak_memory(&self) -> u64 {
        peak_memory(&self.child.id().to_string())
    }

    /// The processor time that it has used so far.
    pub(crate) fn cpu_time(&self) -> Duration {
        let stat = fs_err::read_to_string(format!("/proc/{}/stat", self.child.id())).unwrap();
        let user_and_system = stat.rsplit(") ").next().unwrap().split(' ').skip(11).take(2);
        let hundredths: u64 = user_and_system.map(|ticks| ticks.parse::<u64>().unwrap()).sum();
        Duration::from_millis(hundredths * 10)
    }

    pub(crate) fn kill(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }

    #[track_caller]
    pub(crate) fn exits(mut self, code: i32) -> Self {
        let status = eventually(&self.name, || self.child.try_wait().unwrap());
        assert_eq!(status.code(), Some(code), "{}", self.name);
        self
    }

    /// For a child that bounds its own waits, and may run far longer than one of ours.
    pub(crate) fn succeeds_in_the_end(mut self) -> Self {
        assert!(self.child.wait().unwrap().success(), "{}", self.name);
        self
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let said =
                hexfleet_kernel::text::head_and_tail(&(self.stdout() + &self.stderr()), 6000);
            eprintln!("--- {}\n{said}", self.name);
        }
    }
}

/// The command lines, containers' included, that hold `marker`.
pub(crate) fn processes_with(marker: &str) -> Vec<String> {
    let lines = fs_err::read_dir("/proc")
        .unwrap()
        .filter_map(|entry| std::fs::read(entry.ok()?.path().join("cmdline")).ok());
    lines
        .map(|line| String::from_utf8_lossy(&line).replace('\0', " "))
        .filter(|line| line.contains(marker))
        .collect()
}

/// The most that the process `pid` has held so far, in bytes.
pub(crate) fn peak_memory(pid: &str) -> u64 {
    let status = fs_err::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let (_, peak) = status.split_once("VmHWM:").unwrap();
    peak.split_whitespace().next().unwrap().parse::<u64>().unwrap() * 1024
}
