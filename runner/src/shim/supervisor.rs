//! The shim's main loop. It never writes to stdout, so a runner that stops reading cannot block it.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use super::frame::{Input, LENGTH_BYTES, Reply, Request};
use super::relay::{self, ExitNotice};
use super::sys::{self, Pid, Reaped};
use super::{tunnel, variables};

/// Between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(1);
/// A process can fork between our listing and our signal, so killing is repeated.
const KILL_AGAIN: Duration = Duration::from_millis(20);
/// A process that is stuck in the kernel cannot be killed at all.
const GIVE_UP: Duration = Duration::from_secs(5);

enum Wake {
    Request(Request),
    ChildEnded,
    HangUp,
}

#[derive(Default)]
struct Supervisor {
    running: BTreeMap<Pid, ExitNotice>,
    inputs: BTreeMap<u32, Sender<String>>,
    groups: Vec<Pid>,
    deadline: Option<Instant>,
    kill_at: Option<Instant>,
    hung_up: bool,
}

/// Serves requests on stdin until that closes, and returns once every process has ended.
pub(super) fn supervise() -> io::Result<()> {
    sys::become_supervisor();
    let signals = sys::catch_signals()?;
    let (wake, woken) = mpsc::channel();
    let wake_on_request = wake.clone();
    thread::spawn(move || read_requests(&wake_on_request));
    thread::spawn(move || {
        for signal in io::BufReader::new(signals).bytes().map_while(Result::ok) {
            let is_child = i32::from(signal) == sys::SIGCHLD;
            let _ = wake.send(if is_child { Wake::ChildEnded } else { Wake::HangUp });
        }
    });

    let mut supervisor = Supervisor::default();
    loop {
        let next = supervisor.deadline.into_iter().chain(supervisor.kill_at).min();
        let wait = next.map_or(Duration::MAX, |at| at.saturating_duration_since(Instant::now()));
        match woken.recv_timeout(wait) {
            Ok(Wake::Request(request)) => supervisor.handle(request),
            Ok(Wake::HangUp) => supervisor.hang_up(),
            Ok(Wake::ChildEnded) | Err(_) => {}
        }
        if !supervisor.carry_on() {
            return Ok(());
        }
    }
}

fn read_requests(wake: &Sender<Wake>) {
    let mut stdin = io::stdin().lock();
    let mut next = || {
        let mut length = [0; LENGTH_BYTES];
        stdin.read_exact(&mut length).ok()?;
        let mut body = vec![0; u32::from_be_bytes(length) as usize];
        stdin.read_exact(&mut body).ok()?;
        Request::decode(&body)
    };
    while let Some(request) = next() {
        let _ = wake.send(Wake::Request(request));
    }
    let _ = wake.send(Wake::HangUp);
}

impl Supervisor {
    fn handle(&mut self, request: Request) {
        // What is left of stopped processes goes now, or the end of their grace would hit the new one too.
        if matches!(request, Request::Spawn(..)) && !self.hung_up && self.kill_at.take().is_some() {
            sys::signal_all(&self.groups, sys::SIGKILL);
        }
        match request {
            Request::Spawn(id, launch) => match relay::start(id, launch, self.open_input(id)) {
                Ok((pid, notice)) => {
                    self.groups.push(pid);
                    self.running.insert(pid, notice);
                }
                Err(error) => {
                    let reply = Reply::CouldNotStart(id, variables::explain(&error));
                    // With no thread to say so, hanging up is the only way to tell the runner.
                    if thread::Builder::new().spawn(move || relay::send(&reply)).is_err() {
                        self.hang_up();
                    }
                }
            },
            Request::Input(id, Input::Text(text)) => {
                // A process may end without reading all of its input.
                let _ = self.inputs.get(&id).map(|input| input.send(text));
            }
            Request::Input(id, Input::End) => drop(self.inputs.remove(&id)),
            Request::Stop => self.stop(),
            Request::Deadline(after) if !self.hung_up => {
                self.deadline = Instant::now().checked_add(after)
            }
            Request::Deadline(_) => {}
            Request::Listen(address) => {
                if tunnel::listen(address).is_err() {
                    self.hang_up();
                }
            }
            Request::Tunnel(id, segment) => tunnel::handle(id, segment),
        }
    }

    fn open_input(&mut self, id: u32) -> Receiver<String> {
        let (sender, receiver) = mpsc::channel();
        self.inputs.insert(id, sender);
        receiver
    }

    fn stop(&mut self) {
        if self.kill_at.is_none() && self.reap() {
            sys::signal_all(&self.groups, sys::SIGTERM);
            self.kill_at = Some(Instant::now() + GRACE);
        }
    }

    fn hang_up(&mut self) {
        if !std::mem::replace(&mut self.hung_up, true) {
            // How a process takes being stopped from outside is not the result of its work.
            self.running.clear();
            self.deadline = Some(Instant::now() + GIVE_UP);
            self.stop();
        }
    }

    /// Acts on the timers. Returns false when it is time to exit.
    fn carry_on(&mut self) -> bool {
        let now = Instant::now();
        if self.deadline.is_some_and(|at| at <= now) {
            if self.hung_up {
                return false;
            }
            self.hang_up();
        }
        if self.kill_at.is_some_and(|at| at <= now) {
            sys::signal_all(&self.groups, sys::SIGKILL);
            self.kill_at = Some(now + KILL_AGAIN);
        }
        if self.reap() {
            return true;
        }
        self.kill_at = None;
        if self.hung_up && !cfg!(target_os = "linux") {
            // Orphans are not ours here, so having no children proves nothing.
            sys::signal_all(&self.groups, sys::SIGKILL);
        }
        !self.hung_up
    }

    /// Returns whether any child is left.
    fn reap(&mut self) -> bool {
        loop {
            match sys::reap() {
                Reaped::Child(pid, status) => {
                    if let Some(notice) = self.running.remove(&pid) {
                        notice.give(status);
                    }
                }
                Reaped::StillRunning => return true,
                Reaped::NoChildren => return false,
            }
        }
    }
}
