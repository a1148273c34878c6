//! What the shim does in a container, by its first argument.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};

use super::network;
use super::supervisor::supervise;

/// Supervises, and also relays to the proxy.
pub(crate) const RELAY: &str = "relay";
/// Is the proxy, for the hosts that follow.
pub(crate) const PROXY: &str = "proxy";
pub(crate) const AWAIT_PROXY: &str = "await-proxy";
pub(crate) const AWAIT_PORT: &str = "await-port";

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
        _ => supervise()?,
    }
    Ok(())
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
