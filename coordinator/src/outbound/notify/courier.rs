//! Has the leader send the outbox. Each channel has a task of its own, which sends its letters in order.
//!
//! A letter is closed after its receiver has taken it, so a crash in between sends it again, with the same id.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use hexfleet_protocol::api::channels::Format;
use reqwest::StatusCode;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::NEWS_LIFE;
use super::channels::{Channel, ChannelKey};
use super::outbox::{Letter, Step};
use super::setup::{self, SendError};
use crate::Shared;
use crate::outbound::receiver::{self, PostError};

const LOOK_EVERY: Duration = Duration::from_secs(1);
/// Slack takes one message a second at each webhook.
const SLACK_PACE: Duration = Duration::from_secs(1);

/// What follows a try.
#[derive(Debug, PartialEq, Eq)]
enum Verdict {
    /// No later try would fare better, and the letters behind it must not wait.
    Drop,
    Again(Duration),
}

pub(crate) async fn deliver(shared: Arc<Shared>) {
    let (mut rounds, mut served) = (JoinSet::new(), HashSet::new());
    loop {
        if shared.leadership.is_held() {
            for key in shared.outbox.channels_with_letters() {
                if served.insert(key.clone()) {
                    let shared = Arc::clone(&shared);
                    rounds.spawn(async move {
                        serve(&shared, &key).await;
                        key
                    });
                }
            }
        }
        tokio::select! {
            () = shared.outbox.queued.notified() => {}
            () = sleep(LOOK_EVERY) => {}
            Some(ended) = rounds.join_next() => {
                served.remove(&ended.expect("a channel's task does not panic"));
            }
        }
    }
}

/// Returns once the channel has no letter left, or this replica no longer leads.
async fn serve(shared: &Shared, key: &ChannelKey) {
    let mut failures = 0;
    while shared.leadership.is_held()
        && let Some(letter) = shared.outbox.oldest_for(key)
    {
        let Some(channel) = shared.channels.get(key) else {
            let why = "its channel was removed".to_owned();
            mark(shared, &letter, key, Step::Dropped { why }).await;
            continue;
        };
        if shared.store.clock.now().since(letter.message.at) > NEWS_LIFE {
            let failure = shared.outbox.progress_of(key).failure.map(|(_, why)| why);
            give_up(shared, &letter, key, failure.unwrap_or("it waited for a day".to_owned()))
                .await;
            continue;
        }
        let error = match setup::send(shared, &channel, letter.id, &letter.message).await {
            Ok(()) => {
                failures = 0;
                mark(shared, &letter, key, Step::Sent).await;
                if channel.subscription.format == Format::Slack {
                    sleep(SLACK_PACE).await;
                }
                continue;
            }
            Err(error) => error,
        };
        failures += 1;
        let Verdict::Again(pause) = verdict(&error, failures) else {
            give_up(shared, &letter, key, error.to_string()).await;
            continue;
        };
        if !letter.has_failed {
            tracing::warn!("a message to {key} will be sent again: {error}");
            mark(shared, &letter, key, Step::Failed { why: error.to_string() }).await;
        }
        if !rest(shared, key, &channel, pause).await {
            failures = 0;
        }
    }
}

fn verdict(error: &SendError, failures: u32) -> Verdict {
    let pause = receiver::pause_after(failures);
    let SendError::Post(PostError::Answered { status, retry_after }) = error else {
        return Verdict::Again(pause);
    };
    match *status {
        StatusCode::BAD_REQUEST
        | StatusCode::PAYLOAD_TOO_LARGE
        | StatusCode::UNPROCESSABLE_ENTITY => Verdict::Drop,
        _ => Verdict::Again(retry_after.map_or(pause, |asked| asked.clamp(LOOK_EVERY, NEWS_LIFE))),
    }
}

/// Returns false, and early, if the channel is set anew or removed, since its URL may then work.
async fn rest(shared: &Shared, key: &ChannelKey, channel: &Channel, pause: Duration) -> bool {
    let end = Instant::now() + pause;
    while Instant::now() < end {
        if shared.channels.get(key).is_none_or(|now| now.subscription != channel.subscription) {
            return false;
        }
        sleep(LOOK_EVERY.min(end - Instant::now())).await;
    }
    true
}

async fn give_up(shared: &Shared, letter: &Letter, key: &ChannelKey, why: String) {
    tracing::error!("a message to {key} is given up on: {why}");
    shared.runs.counters.undelivered_webhooks.inc();
    mark(shared, letter, key, Step::Dropped { why }).await;
}

/// It insists, or a store that takes no writes would have the same letter sent over and over.
async fn mark(shared: &Shared, letter: &Letter, key: &ChannelKey, step: Step) {
    while let Err(error) = shared.outbox.mark(letter, key, step.clone()).await {
        tracing::debug!("a message to {key} is not marked yet: {error}");
        sleep(LOOK_EVERY).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_receiver_chooses_the_pause_and_a_message_that_it_cannot_take_is_dropped() {
        let after = |status, retry_after: Option<u64>| {
            let (status, retry_after) =
                (StatusCode::from_u16(status).unwrap(), retry_after.map(Duration::from_secs));
            verdict(&PostError::Answered { status, retry_after }.into(), 4)
        };
        let again = |seconds| Verdict::Again(Duration::from_secs(seconds));
        assert_eq!(after(429, Some(30)), again(30));
        assert_eq!(after(503, Some(0)), again(1));
        assert_eq!(after(429, Some(u64::MAX)), Verdict::Again(NEWS_LIFE));
        for status in [302, 404, 429, 500] {
            assert_eq!(after(status, None), again(8));
        }
        assert_eq!(after(400, None), Verdict::Drop);
    }
}
