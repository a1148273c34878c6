//! What the shim does in a container, by its first argument.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use super::network;
use super::supervisor::supervise;
use super::user::{USER_FILES, with_user};
use super::variables;

/// Supervises, and also relays to the proxy.
pub(crate) const RELAY: &str = "relay";
/// Is the proxy, for the hosts that follow.
pub(crate) const PROXY: &str = "proxy";
pub(crate) const AWAIT_PROXY: &str = "await-proxy";
pub(crate) const AWAIT_PORT: &str = "await-port";

/// As `env`, with the variables that a process of the attempt would get.
pub(crate) const EXEC: &str = "exec";
/// Only shows that it can be run.
pub(crate) const EXIT: &str = "exit";
/// Writes into [`IMAGE_REPORT`] the image's files of users, with the sandbox's added, and as
/// `lacks` those of the programs that follow which the image does not have.
pub(crate) const LOOK_AROUND: &str = "look-around";
pub(crate) const IMAGE_REPORT: &str = "/hexfleet/image";

/// Talks to a pod's control container, and then goes on with the arguments that follow.
pub(crate) const JOIN: &str = "join";
pub(crate) const CONTROL_SOCKET: &str = "/hexfleet/link/socket";
const JOIN_BOUND: Duration = Duration::from_secs(120);

/// With no arguments, it only supervises.
pub fn run(mut arguments: impl Iterator<Item = String>) -> io::Result<()> {
    match arguments.next().as_deref() {
        Some(RELAY) => network::relay().and_then(|()| supervise())?,
        Some(PROXY) => network::serve_proxy(arguments.collect())?,
        Some(JOIN) => join(arguments)?,
        Some(AWAIT_PROXY) => network::await_proxy(),
        Some(AWAIT_PORT) => network::await_port(&arguments.collect::<Vec<_>>()),
        Some(EXIT) => {}
        Some(EXEC) => exec(arguments)?,
        Some(LOOK_AROUND) => look_around(arguments)?,
        _ => supervise()?,
    }
    Ok(())
}

fn exec(arguments: impl Iterator<Item = String>) -> io::Result<()> {
    let mut arguments = arguments.peekable();
    let mut templates = Vec::new();
    while let Some((name, value)) = arguments.peek().and_then(|argument| argument.split_once('=')) {
        templates.push((name.to_owned(), value.to_owned()));
        arguments.next();
    }
    let mut command = Command::new(arguments.next().unwrap_or_default());
    Err(command.args(arguments).envs(variables::complete(templates, Vec::new())).exec())
}

fn look_around(programs: impl Iterator<Item = String>) -> io::Result<()> {
    let (folder, own) = (Path::new(IMAGE_REPORT), std::fs::metadata("/proc/self")?);
    for name in USER_FILES {
        let text = std::fs::read(Path::new("/etc").join(name)).unwrap_or_default();
        let text = with_user(name, &String::from_utf8_lossy(&text), own.uid(), own.gid());
        std::fs::write(folder.join(name), text)?;
    }
    let path = std::env::var_os("PATH").unwrap_or_default();
    let is_missing =
        |program: &String| !std::env::split_paths(&path).any(|at| at.join(program).exists());
    std::fs::write(folder.join("lacks"), Vec::from_iter(programs.filter(is_missing)).join(" "))
}

/// Restarts the shim with the control socket as its stdin and stdout. A container's own stdout goes
/// to its node's disk, and the shim's output has not had its secrets masked yet.
fn join(arguments: impl Iterator<Item = String>) -> io::Result<()> {
    let start = Instant::now();
    let socket = loop {
        match UnixStream::connect(CONTROL_SOCKET) {
            Err(_) if start.elapsed() < JOIN_BOUND => std::thread::sleep(Duration::from_millis(20)),
            connected => break OwnedFd::from(connected?),
        }
    };
    let mut shim = Command::new(std::env::current_exe()?);
    Err(shim.args(arguments).stdin(socket.try_clone()?).stdout(socket).exec())
}
