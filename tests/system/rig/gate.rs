use std::net::{TcpListener, TcpStream};

use super::eventually;

/// Holds an attempt at a known point, for as long as the test likes.
pub(crate) struct Gate(TcpListener);

impl Gate {
    pub(crate) fn new() -> Self {
        Self::at("127.0.0.1")
    }

    pub(crate) fn at(host: &str) -> Self {
        let listener = TcpListener::bind((host, 0)).unwrap();
        listener.set_nonblocking(true).unwrap();
        Self(listener)
    }

    /// A command that waits at the gate, in busybox on the host's network.
    pub(crate) fn in_busybox(&self) -> String {
        format!("nc {} < /dev/null", self.address(" "))
    }

    /// The same for any machine with bash.
    pub(crate) fn in_bash(&self) -> String {
        format!("bash -c 'cat < /dev/tcp/{}'", self.address("/"))
    }

    fn address(&self, separator: &str) -> String {
        self.0.local_addr().unwrap().to_string().replace(':', separator)
    }

    /// As [`Self::arrival`], however long that takes.
    pub(crate) fn arrival_in_the_end(&self) -> TcpStream {
        self.0.set_nonblocking(false).unwrap();
        self.0.accept().unwrap().0
    }

    /// Waits for an attempt to arrive. Dropping the result lets it go on.
    #[track_caller]
    pub(crate) fn arrival(&self) -> TcpStream {
        eventually("an attempt to reach the gate", || self.0.accept().ok()).0
    }
}
