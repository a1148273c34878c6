//! Whether a runner should take work, and if not, why.

use std::sync::Arc;
use std::time::{Duration, Instant};

use hexfleet_kernel::attempt::{End, Outcome};
use hexfleet_kernel::text::head_and_tail;

use super::Runner;

const CHECK_EVERY: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);
/// On a large folder, checking takes no more than a tenth of the time.
const REST_FACTOR: u32 = 10;
const MAX_FAILED_STARTS: u32 = 3;
const FIRST_REST: Duration = Duration::from_secs(30);
const LONGEST_REST: Duration = Duration::from_secs(15 * 60);

#[derive(Default)]
pub(super) struct Health {
    executor: Option<String>,
    disk: Option<String>,
    api: Option<String>,
    /// How many attempts in a row could not be started.
    failed_starts: u32,
    /// When the last of those ended, and why.
    last_failure: Option<(Instant, String)>,
}

impl Health {
    /// Only starts count, since an attempt that is running can wreck its own sandbox.
    pub(super) fn note(&mut self, outcome: &Outcome, now: Instant) {
        match &outcome.end {
            _ if !outcome.ran.is_zero() => self.failed_starts = 0,
            End::Abandoned { reason } => {
                self.failed_starts += 1;
                self.last_failure = Some((now, head_and_tail(reason, 300)));
            }
            _ => {}
        }
    }

    pub(super) fn trouble(&self, now: Instant) -> Option<String> {
        self.executor
            .as_ref()
            .or(self.disk.as_ref())
            .or(self.api.as_ref())
            .cloned()
            .or_else(|| self.resting(now))
    }

    /// Nothing shows that the cause has passed, except another try.
    fn resting(&self, now: Instant) -> Option<String> {
        let (count, (at, reason)) = (self.failed_starts, self.last_failure.as_ref()?);
        let doublings = count.checked_sub(MAX_FAILED_STARTS)?;
        let rest = FIRST_REST.saturating_mul(2_u32.saturating_pow(doublings)).min(LONGEST_REST);
        if now >= *at + rest {
            return None;
        }
        let rest = rest.as_secs();
        Some(format!(
            "{count} attempts in a row could not start, so it rests for {rest} s: {reason}"
        ))
    }
}

impl Runner {
    /// Each check has a loop of its own, so that a daemon which hangs does not let the disk fill.
    pub(super) async fn watch_health(self: Arc<Self>) {
        tokio::join!(
            repeat(|| self.check_executor()),
            repeat(|| self.check_disk()),
            self.watch_api()
        );
    }

    /// Work comes over NATS and its files over HTTP, and either can fail alone.
    async fn watch_api(&self) {
        loop {
            let found = self.api.health().await.err().map(|error| error.to_string());
            let pause = if found.is_some() { CHECK_EVERY } else { LONGEST_PAUSE };
            update(&mut self.state.lock().health.api, found);
            tokio::time::sleep(pause).await;
        }
    }

    pub(super) async fn check_health(&self) {
        tokio::join!(self.check_executor(), self.check_disk());
    }

    pub(super) async fn check_executor(&self) {
        let found = self.host.executor.check().await.err().map(|error| error.to_string());
        update(&mut self.state.lock().health.executor, found);
    }

    async fn check_disk(&self) {
        let found = self
            .make_room()
            .await
            .unwrap_or_else(|error| Some(format!("cannot use its folder: {error}")));
        update(&mut self.state.lock().health.disk, found);
    }
}

async fn repeat<F: Future<Output = ()>>(check: impl Fn() -> F) {
    loop {
        let start = Instant::now();
        check().await;
        tokio::time::sleep((start.elapsed() * REST_FACTOR).clamp(CHECK_EVERY, LONGEST_PAUSE)).await;
    }
}

fn update(known: &mut Option<String>, found: Option<String>) {
    match (&known, &found) {
        (None, Some(trouble)) => tracing::warn!("taking no work: {trouble}"),
        (Some(_), None) => tracing::info!("the trouble has passed"),
        _ => {}
    }
    *known = found;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn failed_starts_earn_ever_longer_rests_until_one_works() {
        let (mut health, now) = (Health::default(), Instant::now());
        let rests = [(); 4].map(|()| {
            health.note(&Outcome::ended(End::Abandoned { reason: "broken".to_owned() }), now);
            (0..).find(|&seconds| health.trouble(now + Duration::from_secs(seconds)).is_none())
        });
        assert_eq!(rests, [0, 0, 30, 60].map(Some));

        health.note(&Outcome { ran: CHECK_EVERY, ..Outcome::default() }, now);
        assert_eq!(health.trouble(now), None);
    }
}
