//! The one policy for repeating a call that may work later.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder, Retryable};
use tokio::time::Instant;

/// Pauses double from 50 to 250 ms, and jitter lengthens each by up to as much again, so that the
/// callers of a server that comes back do not all arrive at once.
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(50))
    .with_max_delay(Duration::from_millis(250))
    .with_jitter()
    .without_max_times();

/// Repeats `call` while it fails with an error that `is_transient`, and returns its last result.
/// No pause begins once `patience` has passed, and the time spent in calls counts too.
pub async fn retry<T, E, F: Future<Output = Result<T, E>>>(
    patience: Duration,
    mut is_transient: impl FnMut(&E) -> bool,
    call: impl FnMut() -> F,
) -> Result<T, E> {
    let start = Instant::now();
    call.retry(BACKOFF).when(|error| start.elapsed() < patience && is_transient(error)).await
}

/// The pause before the next try, for a loop that keeps state between its tries.
pub fn pause() -> Duration {
    BACKOFF.with_min_delay(Duration::from_millis(150)).build().next().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each call takes at least 30 ms. Returns the result, and how many calls were made.
    async fn replay(
        patience: Duration,
        results: &[Result<(), &'static str>],
    ) -> (Result<(), &'static str>, usize) {
        let mut calls = 0;
        let call = || {
            let result = results[calls];
            calls += 1;
            async move {
                tokio::time::sleep(Duration::from_millis(30)).await;
                result
            }
        };
        (retry(patience, |error| *error == "busy", call).await, calls)
    }

    #[tokio::test]
    async fn only_a_transient_error_is_retried() {
        let results = [Err("busy"), Err("refused"), Ok(())];
        assert_eq!(replay(Duration::MAX, &results).await, (Err("refused"), 2));
    }

    #[tokio::test]
    async fn a_slow_call_uses_up_the_patience() {
        let results = [Err("busy"), Ok(())];
        assert_eq!(replay(Duration::from_millis(20), &results).await, (Err("busy"), 1));
        assert_eq!(replay(Duration::MAX, &results).await, (Ok(()), 2));
    }
}
