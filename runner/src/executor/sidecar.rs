//! A program beside an attempt, under a shim of its own: a service, or the proxy.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::executor::ExecutorError;
use crate::session::Session;
use crate::shim::frame::{Launch, Reply, Request};

const READY_BOUND: Duration = Duration::from_secs(120);
/// A service may have been told to use another port than its image names.
const HINT_BOUND: Duration = Duration::from_secs(30);
const PROBE_PAUSE: Duration = Duration::from_millis(200);
const TAIL_BYTES: usize = 16 * 1024;
const SHOWN_BYTES: usize = 1000;
const MAIN: u32 = 0;

/// What to run in a sidecar.
pub(super) struct Program {
    /// For messages, such as "the service `db`".
    pub(super) called: String,
    pub(super) main: Launch,
    /// The sidecar is ready only once this command passes.
    pub(super) probe: Vec<String>,
    /// A command that is waited for before `probe`, but only for [`HINT_BOUND`].
    pub(super) hint: Vec<String>,
}

pub(super) struct Sidecar {
    called: String,
    state: watch::Receiver<State>,
    _attending: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct State {
    is_ready: bool,
    /// How it ended, or why it cannot be used.
    trouble: Option<String>,
    /// The end of its output.
    tail: String,
}

impl Sidecar {
    pub(super) fn start(session: Session, program: Program) -> Self {
        let (told, state) = watch::channel(State::default());
        let called = program.called.clone();
        let attending = tokio::spawn(Attendant { session, told, probes: 0 }.attend(program));
        Self { called, state, _attending: AbortOnDropHandle::new(attending) }
    }

    pub(super) async fn ready(&mut self) -> Result<(), ExecutorError> {
        drop(self.state.wait_for(|state| state.is_ready || state.trouble.is_some()).await);
        self.trouble().map_or(Ok(()), |why| Err(ExecutorError::Refused(why)))
    }

    pub(super) fn trouble(&self) -> Option<String> {
        let State { trouble, tail, .. } = &*self.state.borrow();
        let last_words =
            tail[tail.ceil_char_boundary(tail.len().saturating_sub(SHOWN_BYTES))..].trim();
        let said =
            if last_words.is_empty() { String::new() } else { format!(". It said: {last_words}") };
        Some(format!("{} {}{said}", self.called, trouble.as_ref()?))
    }

    pub(super) fn was_ready(&self) -> bool {
        self.state.borrow().is_ready
    }

    pub(super) fn output(&self) -> String {
        self.state.borrow().tail.clone()
    }
}

/// Reads all that a sidecar prints, so that it never blocks on a full pipe.
struct Attendant {
    session: Session,
    told: watch::Sender<State>,
    probes: u32,
}

impl Attendant {
    async fn attend(mut self, program: Program) {
        let Err(why) = self.follow(program).await;
        self.told.send_modify(|state| state.trouble = Some(why));
        // Others may share its network, so the container stays.
        while self.session.next().await.is_ok() {}
    }

    async fn follow(
        &mut self,
        Program { main, probe, hint, .. }: Program,
    ) -> Result<std::convert::Infallible, String> {
        let beside = |argv| Launch { argv, ..main.clone() };
        let (probe, hint) = (beside(probe), beside(hint));
        self.spawn(MAIN, main).await?;
        timeout(HINT_BOUND, self.repeat_until_passed(&hint)).await.unwrap_or(Ok(()))?;
        let slow = || format!("was not ready after {} s; check its `ready`", READY_BOUND.as_secs());
        timeout(READY_BOUND, self.repeat_until_passed(&probe)).await.map_err(|_| slow())??;
        self.told.send_modify(|state| state.is_ready = true);
        loop {
            self.next_exit().await?;
        }
    }

    async fn spawn(&mut self, id: u32, launch: Launch) -> Result<(), String> {
        self.session.send(&Request::Spawn(id, launch)).await.map_err(vanished)
    }

    async fn repeat_until_passed(&mut self, probe: &Launch) -> Result<(), String> {
        while !probe.argv.is_empty() {
            self.probes += 1;
            self.spawn(self.probes, probe.clone()).await?;
            let status = loop {
                match self.next_exit().await? {
                    (id, status) if id == self.probes => break status,
                    _earlier => {}
                }
            };
            if status.success() {
                break;
            }
            sleep(PROBE_PAUSE).await;
        }
        Ok(())
    }

    /// Waits for a probe to exit. It is an error if the main process does.
    async fn next_exit(&mut self) -> Result<(u32, ExitStatus), String> {
        loop {
            match self.session.next().await.map_err(vanished)? {
                Reply::Exited(MAIN, status) => {
                    return Err(format!("ended ({})", ExitStatus::from_raw(status)));
                }
                Reply::Exited(id, status) => return Ok((id, ExitStatus::from_raw(status))),
                Reply::CouldNotStart(MAIN, why) => {
                    return Err(format!("cannot start: {why}; check its `command`"));
                }
                Reply::CouldNotStart(_, why) => {
                    return Err(format!("cannot run its `ready`: {why}"));
                }
                Reply::Stdout(MAIN, bytes) | Reply::Stderr(MAIN, bytes) => {
                    self.told.send_modify(|State { tail, .. }| {
                        *tail += &String::from_utf8_lossy(&bytes);
                        let excess = tail.len().saturating_sub(TAIL_BYTES);
                        tail.drain(..tail.floor_char_boundary(excess));
                    })
                }
                Reply::Stdout(..) | Reply::Stderr(..) | Reply::Listening(_) | Reply::Tunnel(..) => {
                }
            }
        }
    }
}

fn vanished(error: std::io::Error) -> String {
    format!("ended without warning ({error})")
}
