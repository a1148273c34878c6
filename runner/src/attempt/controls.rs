//! What can be done to an attempt from outside: it can be stopped, its agent steered, and its
//! gateway given an allowance.

use std::sync::{Arc, OnceLock};

use hexfleet_kernel::attempt::End;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::gateway::Meter;

/// Clones control the same attempt.
#[derive(Clone, Default)]
pub struct Controls {
    pub stop: Stop,
    pub steers: Steers,
    pub(crate) meter: Meter,
}

/// All that people have told the attempt's agent since it was assigned, in order.
#[derive(Clone, Default)]
pub struct Steers(watch::Sender<Vec<String>>);

impl Steers {
    /// `number` is how many have come before it, so one that comes twice counts once.
    pub fn add(&self, number: usize, text: &str) {
        if number == self.count() {
            self.0.send_modify(|all| all.push(text.to_owned()));
        }
    }

    pub(crate) fn count(&self) -> usize {
        self.0.borrow().len()
    }

    pub(crate) fn after(&self, count: usize) -> Vec<String> {
        self.0.borrow().iter().skip(count).cloned().collect()
    }

    /// Waits until there are more than `count`.
    pub(crate) async fn exceed(&self, count: usize) {
        drop(self.0.subscribe().wait_for(|all| all.len() > count).await);
    }
}

/// Clones share one order. The first to be given counts.
#[derive(Clone, Default)]
pub struct Stop {
    given: CancellationToken,
    end: Arc<OnceLock<End>>,
}

impl Stop {
    /// The attempt's work so far is kept.
    pub fn order(&self) {
        self.give(End::Stopped);
    }

    /// Its work is not even looked at.
    pub(crate) fn abandon(&self, reason: String) {
        self.give(End::Abandoned { reason });
    }

    fn give(&self, end: End) {
        self.end.get_or_init(|| end);
        self.given.cancel();
    }

    pub(crate) fn check(&self) -> Result<(), End> {
        self.end.get().cloned().map_or(Ok(()), Err)
    }

    /// Waits for the order.
    pub(crate) async fn given(&self) -> End {
        self.given.cancelled().await;
        self.end.wait().clone()
    }
}
