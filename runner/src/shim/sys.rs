//! The system calls that `std` lacks.
#![expect(unsafe_code, reason = "the shim can use no crate, so it declares these calls itself")]

use std::collections::BTreeMap;
use std::ffi::{c_int, c_short, c_ulong, c_void};
use std::io::{self, PipeReader};
use std::os::fd::{AsRawFd, IntoRawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicI32, Ordering};

pub(super) type Pid = c_int;

pub(super) const SIGKILL: c_int = 9;
pub(super) const SIGTERM: c_int = 15;
pub(super) const SIGCHLD: c_int = if cfg!(target_os = "linux") { 17 } else { 20 };
const SIGHUP: c_int = 1;
const SIGINT: c_int = 2;

#[repr(C)]
struct PollFd {
    fd: c_int,
    events: c_short,
    revents: c_short,
}

unsafe extern "C" {
    safe fn kill(pid: Pid, signal: c_int) -> c_int;
    safe fn setsid() -> Pid;
    fn signal(signal: c_int, handler: extern "C" fn(c_int)) -> usize;
    fn waitpid(pid: Pid, status: *mut c_int, options: c_int) -> Pid;
    fn poll(fds: *mut PollFd, count: c_ulong, timeout_ms: c_int) -> c_int;
    fn write(fd: c_int, bytes: *const c_void, count: usize) -> isize;
    #[cfg(target_os = "linux")]
    fn prctl(option: c_int, ...) -> c_int;
}

static SIGNAL_PIPE: AtomicI32 = AtomicI32::new(-1);

extern "C" fn forward(signal: c_int) {
    let byte = signal as u8;
    // SAFETY: `write` may be called in a handler, and it reads one byte that outlives the call.
    unsafe { write(SIGNAL_PIPE.load(Ordering::Relaxed), (&raw const byte).cast(), 1) };
}

/// A pipe that gets one byte, its number, for each signal that matters here.
pub(super) fn catch_signals() -> io::Result<PipeReader> {
    let (reader, writer) = io::pipe()?;
    SIGNAL_PIPE.store(writer.into_raw_fd(), Ordering::Relaxed);
    for number in [SIGCHLD, SIGTERM, SIGINT, SIGHUP] {
        // SAFETY: `forward` does only what a handler may.
        unsafe { signal(number, forward) };
    }
    Ok(reader)
}

/// Keeps a process that daemonises among our descendants, and all of them out of our memory.
pub(super) fn become_supervisor() {
    #[cfg(target_os = "linux")]
    {
        const PR_SET_CHILD_SUBREAPER: c_int = 36;
        const PR_SET_DUMPABLE: c_int = 4;
        // SAFETY: each of these options takes one integer and no pointer.
        unsafe {
            prctl(PR_SET_CHILD_SUBREAPER, 1 as c_ulong);
            prctl(PR_SET_DUMPABLE, 0 as c_ulong);
        }
    }
}

/// A process in a session of its own has no terminal, as in CI. In a mere process group it would be
/// stopped for good as soon as it touched the user's. It leads a new group too.
pub(super) fn give_own_session(command: &mut Command) {
    let start_session = || if setsid() < 0 { Err(io::Error::last_os_error()) } else { Ok(()) };
    // SAFETY: `setsid` may be called between a fork and an exec, and the closure allocates nothing.
    unsafe { command.pre_exec(start_session) };
}

pub(super) enum Reaped {
    Child(Pid, c_int),
    StillRunning,
    NoChildren,
}

pub(super) fn reap() -> Reaped {
    const WNOHANG: c_int = 1;
    let mut status = 0;
    // SAFETY: `status` is a valid place for the one integer that is written.
    match unsafe { waitpid(-1, &raw mut status, WNOHANG) } {
        0 => Reaped::StillRunning,
        ..0 => Reaped::NoChildren,
        pid => Reaped::Child(pid, status),
    }
}

/// Signals every descendant. Without /proc, the process `groups` are all that can be reached.
pub(super) fn signal_all(groups: &[Pid], signal: c_int) {
    // In a container this reaches all others at one stroke, which no fork can outrun.
    if std::process::id() == 1 {
        kill(-1, signal);
        return;
    }
    let targets = descendants().unwrap_or_else(|| groups.iter().map(|group| -group).collect());
    for target in targets {
        kill(target, signal);
    }
}

fn descendants() -> Option<Vec<Pid>> {
    let mut children = BTreeMap::<Pid, Vec<Pid>>::new();
    for entry in std::fs::read_dir("/proc").ok()?.flatten() {
        let pid = entry.file_name().to_str().and_then(|name| name.parse().ok());
        if let Some((pid, parent)) = pid.and_then(|pid| Some((pid, parent_of(pid)?))) {
            children.entry(parent).or_default().push(pid);
        }
    }
    let mut found = children.remove(&(std::process::id() as Pid)).unwrap_or_default();
    let mut visited = 0;
    while let Some(pid) = found.get(visited) {
        found.extend(children.remove(pid).unwrap_or_default());
        visited += 1;
    }
    Some(found)
}

fn parent_of(pid: Pid) -> Option<Pid> {
    // "PID (NAME) STATE PARENT ...", where the name may hold anything.
    let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
    String::from_utf8_lossy(&stat).rsplit_once(") ")?.1.split(' ').nth(1)?.parse().ok()
}

/// Which of `pipes` can be read without blocking. With `wait`, at least one can, barring a signal.
pub(super) fn readable<const N: usize>(pipes: [Option<&PipeReader>; N], wait: bool) -> [bool; N] {
    const POLLIN: c_short = 1;
    let mut fds = pipes.map(|pipe| PollFd {
        fd: pipe.map_or(-1, AsRawFd::as_raw_fd),
        events: POLLIN,
        revents: 0,
    });
    // SAFETY: the pointer and the count describe `fds`.
    while unsafe { poll(fds.as_mut_ptr(), N as c_ulong, if wait { -1 } else { 0 }) } < 0
        && io::Error::last_os_error().kind() == io::ErrorKind::Interrupted
    {}
    fds.map(|fd| fd.revents != 0)
}
