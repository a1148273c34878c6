//! What the shim does in a container, by its first argument.

use std::io;

use super::network;
use super::supervisor::supervise;

/// Supervises, and also relays to the proxy.
pub(crate) const RELAY: &str = "relay";
/// Is the proxy, for the hosts that follow.
pub(crate) const PROXY: &str = "proxy";
pub(crate) const AWAIT_PROXY: &str = "await-proxy";
pub(crate) const AWAIT_PORT: &str = "await-port";

/// With no arguments, it only supervises.
pub fn run(mut arguments: impl Iterator<Item = String>) -> io::Result<()> {
    match arguments.next().as_deref() {
        Some(RELAY) => network::relay().and_then(|()| supervise())?,
        Some(PROXY) => network::serve_proxy(arguments.collect())?,
        Some(AWAIT_PROXY) => network::await_proxy(),
        Some(AWAIT_PORT) => network::await_port(&arguments.collect::<Vec<_>>()),
        _ => supervise()?,
    }
    Ok(())
}
