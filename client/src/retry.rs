//! Repeats a request through a short outage, and keeps track of whether it may have arrived.

use std::time::Duration;

use hexfleet_protocol::retry::retry;

use crate::ClientError;

/// Long enough for a coordinator or NATS to restart.
pub const PATIENCE: Duration = Duration::from_secs(15);

/// Repeats a request for up to [`PATIENCE`]. If the first try reaches no coordinator at all, the
/// address is probably wrong, so that fails at once.
pub async fn retry_read<T, F: Future<Output = Result<T, ClientError>>>(
    send: impl FnMut() -> F,
) -> Result<T, ClientError> {
    let mut may_have_arrived = false;
    let is_outage = |error: &ClientError| {
        may_have_arrived |= !error.never_left();
        may_have_arrived && error.is_transient()
    };
    let mut answer = retry(PATIENCE, is_outage, send).await;
    if let Err(ClientError::Unreachable { uncertain, .. }) = &mut answer {
        *uncertain |= may_have_arrived;
    }
    answer
}

/// Like [`retry_read`], for a request that changes something. If the outage lasts, and a try may
/// have arrived, the error is [`ClientError::InDoubt`].
pub async fn retry_write<T, F: Future<Output = Result<T, ClientError>>>(
    send: impl FnMut() -> F,
) -> Result<T, ClientError> {
    retry_read(send).await.map_err(|error| {
        if error.is_transient() && !error.never_left() {
            ClientError::InDoubt(Box::new(error))
        } else {
            error
        }
    })
}

#[cfg(test)]
mod tests {
    use std::future::ready;

    use super::*;

    fn unreachable(uncertain: bool) -> Result<(), ClientError> {
        let server = "http://coordinator".parse().unwrap();
        Err(ClientError::Unreachable { server, cause: "refused".to_owned(), uncertain })
    }

    #[tokio::test]
    async fn a_request_that_never_left_fails_at_once() {
        let mut answers = [unreachable(false), Ok(())].into_iter();
        let error = retry_write(|| ready(answers.next().unwrap())).await.unwrap_err();
        assert!(error.never_left());
    }

    #[tokio::test]
    async fn a_request_that_may_have_arrived_waits_for_the_restart() {
        let mut answers = [unreachable(true), unreachable(false), Ok(())].into_iter();
        retry_write(|| ready(answers.next().unwrap())).await.unwrap();
    }
}
