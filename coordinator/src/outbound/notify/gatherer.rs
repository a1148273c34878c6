//! Has the leader read the journal's feed, and put a letter into the outbox for each channel that hears of an entry.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use hexfleet_kernel::Person;
use hexfleet_protocol::api::people::TokenState;
use hexfleet_protocol::now;

use super::batch_questions::{self, BatchQuestions, Gathered};
use super::channels::{Channel, ChannelKey};
use super::news::{News, Reader};
use super::sources;
use crate::Shared;
use crate::access::Sight;
use crate::pool::Settings;
use crate::runs::RunError;
use crate::store::{Feed, JetStream, Offered};

const LOOK_EVERY: Duration = Duration::from_millis(250);
const OFFER_AGAIN: Duration = Duration::from_secs(2);
/// Every replica keeps the outbox in memory, so a dead receiver's letters must not grow without end.
const MAX_WAITING: usize = 1000;

enum Handled {
    Done,
    NotYet,
}

/// While there is no channel there is no feed, so JetStream does nothing more for an entry than it did.
pub(crate) async fn gather(shared: Arc<Shared>, jetstream: Arc<JetStream>) {
    loop {
        if let Some(since) = shared.channels.directory().heard_since
            && shared.leadership.is_held()
        {
            // With the position in its name, it does not have to go through a time when nobody listened.
            match jetstream.feed_from(&format!("notify-{since}"), since).await {
                Ok(feed) => read(&shared, feed, since).await,
                Err(error) => tracing::debug!("the feed of notifications: {error}"),
            }
        }
        tokio::time::sleep(LOOK_EVERY).await;
    }
}

/// Returns once this replica no longer leads, or the last channel is gone.
async fn read(shared: &Shared, feed: Feed, since: u64) {
    let mut questions = BatchQuestions::default();
    while shared.leadership.is_held() {
        if shared.channels.directory().heard_since != Some(since) {
            return feed.close().await;
        }
        let mut handful = pin!(feed.handful().await);
        // One after another, so that a run's question comes before its ending.
        while let Some(offered) = handful.next().await {
            match handle(shared, &mut questions, &offered).await {
                Ok(Handled::Done) => offered.done().await,
                Ok(Handled::NotYet) => offered.again_after(OFFER_AGAIN).await,
                Err(error) if error.is_transient() => offered.again_after(OFFER_AGAIN).await,
                Err(error) => {
                    tracing::debug!(
                        "nobody is told of the entry at {}: {error}",
                        offered.position()
                    );
                    offered.done().await;
                }
            }
        }
    }
}

async fn handle(
    shared: &Shared,
    questions: &mut BatchQuestions,
    offered: &Offered,
) -> Result<Handled, RunError> {
    let position = offered.position();
    // An entry that has been purged since may never be taken in, so the wait has a bound.
    let taken_in = tokio::time::timeout(OFFER_AGAIN, shared.store.await_position(position));
    if taken_in.await.is_err() {
        shared.store.catch_up().await?;
    }
    if questions.held_at(position).is_none() {
        let found = sources::of_entry(shared, offered).await?;
        for news in &found.news {
            tell(shared, news, position).await?;
        }
        if let Some(asking) = found.asking {
            questions.offer(position, asking);
        }
    }
    let Some(asking) = questions.held_at(position) else { return Ok(Handled::Done) };
    let Gathered::Due { news, through } = batch_questions::gather(shared, asking) else {
        return Ok(Handled::NotYet);
    };
    if let Some(news) = news {
        tell(shared, &news, through).await?;
    }
    questions.note_told(position, through);
    Ok(Handled::Done)
}

/// `position` is that of the entry which has brought `news`. It is safe to repeat.
async fn tell(shared: &Shared, news: &News, position: u64) -> Result<(), RunError> {
    let (directory, settings) = (shared.channels.directory(), shared.pool.settings());
    for (key, channel) in directory.channels.iter().filter(|(_, channel)| channel.since < position)
    {
        let Some(reader) = reader_of(news, key, channel, &settings) else { continue };
        if shared.outbox.progress_of(key).waiting >= MAX_WAITING {
            shared.runs.counters.undelivered_webhooks.inc();
        } else {
            let message = news.message(reader, shared.public_url.as_deref());
            shared.outbox.queue(news.id, key, message).await?;
        }
    }
    Ok(())
}

/// Absent if the channel is not to hear `news`.
fn reader_of(
    news: &News,
    key: &ChannelKey,
    channel: &Channel,
    settings: &Settings,
) -> Option<Reader> {
    if !news.what.topics().iter().any(|topic| channel.subscription.on.contains(topic)) {
        return None;
    }
    match &key.person {
        Some(person) if *person == news.owner && !is_shut_out(person, settings) => {
            Some(Reader::Owner)
        }
        Some(_) => None,
        None => {
            let sight = Sight::of_groups(&channel.subscription.groups, settings);
            let reader = Reader::Team { is_limited: sight.is_limited() };
            sight.sees_work(None, &news.repositories).then_some(reader)
        }
    }
}

/// Someone who has left keeps their runs, and must not go on hearing of them. A token that has merely expired does
/// not show that.
fn is_shut_out(person: &Person, settings: &Settings) -> bool {
    let Some(account) = settings.people.get(person) else { return false };
    *person != Person::admin()
        && account.tokens().all(|token| account.view_of(token, now()).state == TokenState::Revoked)
}
