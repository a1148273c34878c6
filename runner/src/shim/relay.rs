//! Starts one process, and relays its output and then its exit.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::process::{Command, Stdio};
use std::sync::mpsc::Receiver;
use std::thread;

use super::frame::{Launch, Reply};
use super::sys::{self, Pid};
use super::variables;

const READ_BYTES: usize = 32 * 1024;
/// More than a pipe holds. It bounds the drain if a background process never stops printing.
const DRAIN_READS: usize = 64;

/// Tells a process's relay how it ended.
pub(super) struct ExitNotice(PipeWriter);

impl ExitNotice {
    pub(super) fn give(mut self, status: i32) {
        let _ = self.0.write_all(&status.to_be_bytes());
    }
}

pub(super) fn send(reply: &Reply) {
    let mut stdout = io::stdout().lock();
    // If the runner is gone, stdin closes too, and the supervisor acts on that.
    let _ = stdout.write_all(&reply.encode()).and_then(|()| stdout.flush());
}

/// The process's stdin closes once `input` has no sender.
pub(super) fn start(
    id: u32,
    launch: Launch,
    input: Receiver<String>,
) -> io::Result<(Pid, ExitNotice)> {
    let Launch { argv, env, templates, cwd, takes_input } = launch;
    let (program, arguments) = argv.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let ((stdout, stdout_end), (stderr, stderr_end)) = (io::pipe()?, io::pipe()?);
    let (exit, notice) = io::pipe()?;
    thread::Builder::new()
        .spawn(move || Relay { id, streams: [Some(stdout), Some(stderr)] }.run(exit))?;

    // Some agent CLIs wait for ever on a stdin that is left open.
    let stdin = if takes_input {
        let (stdin, mut feed) = io::pipe()?;
        thread::Builder::new()
            .spawn(move || input.iter().try_for_each(|text| feed.write_all(text.as_bytes())))?;
        stdin.into()
    } else {
        Stdio::null()
    };
    let mut command = Command::new(program);
    command.args(arguments).envs(variables::complete(templates, env)).current_dir(cwd);
    sys::give_own_session(&mut command);
    // The supervisor reaps it, along with the orphans that it adopts.
    let pid = command.stdin(stdin).stdout(stdout_end).stderr(stderr_end).spawn()?.id();
    Ok((pid as Pid, ExitNotice(notice)))
}

struct Relay {
    id: u32,
    streams: [Option<PipeReader>; 2],
}

impl Relay {
    /// A background process may hold the pipes open, so their end cannot stand for the exit.
    fn run(mut self, mut exit: PipeReader) {
        loop {
            let [stdout, stderr] = &self.streams;
            let [stdout, stderr, exited] =
                sys::readable([stdout.as_ref(), stderr.as_ref(), Some(&exit)], true);
            self.read([stdout, stderr], send);
            if exited {
                break;
            }
        }
        let mut status = [0; 4];
        if exit.read_exact(&mut status).is_err() {
            return;
        }
        for _ in 0..DRAIN_READS {
            self.read(self.readable(false), send);
        }
        send(&Reply::Exited(self.id, i32::from_be_bytes(status)));

        // A server that one step starts for the next must not die of a closed pipe.
        while self.streams.iter().any(Option::is_some) {
            self.read(self.readable(true), |_| ());
        }
    }

    fn readable(&self, wait: bool) -> [bool; 2] {
        sys::readable(self.streams.each_ref().map(Option::as_ref), wait)
    }

    fn read(&mut self, ready: [bool; 2], deliver: fn(&Reply)) {
        let kinds = [Reply::Stdout, Reply::Stderr];
        for ((stream, ready), kind) in self.streams.iter_mut().zip(ready).zip(kinds) {
            let (Some(pipe), true) = (stream.as_mut(), ready) else { continue };
            let mut buffer = [0; READ_BYTES];
            match pipe.read(&mut buffer) {
                Ok(len @ 1..) => deliver(&kind(self.id, buffer[..len].to_vec())),
                _ => *stream = None,
            }
        }
    }
}
