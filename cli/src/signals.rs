//! SIGINT and SIGTERM, which mean the same everywhere.

use std::io;

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::console;
use crate::error::{Exit, Result};

/// Once this exists, neither signal ends the process by itself.
pub(crate) struct Signals([Signal; 2]);

impl Signals {
    pub(crate) fn catch() -> io::Result<Self> {
        Ok(Self([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]))
    }

    pub(crate) async fn next(&mut self) {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }

    /// Does `between` at the first signal, and returns at the second.
    pub(crate) async fn twice(mut self, between: impl Future<Output = Result<()>>) {
        self.next().await;
        let act = async {
            between.await.unwrap_or_else(|error| console::error(&error));
            std::future::pending().await
        };
        tokio::select! {
            () = self.next() => {}
            () = act => {}
        }
    }

    /// For servers: the first signal asks for a clean stop, and the second does not wait for it.
    pub(crate) fn into_shutdown(mut self) -> CancellationToken {
        let shutdown = CancellationToken::new();
        let asked = shutdown.clone();
        tokio::spawn(async move {
            self.next().await;
            tracing::info!("stopping; a second signal stops at once");
            asked.cancel();
            self.next().await;
            std::process::exit(Exit::Interrupted as i32);
        });
        shutdown
    }
}
