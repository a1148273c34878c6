//! Setting, listing, testing and removing channels. Only this file handles their URLs.

use hexfleet_kernel::Person;
use hexfleet_protocol::api::channels::{
    ChannelList, ChannelTest, ChannelView, Format, NewChannel, StoredChannel, Topic,
};
use hexfleet_protocol::blobs::BlobError;
use hexfleet_protocol::journal::{Actor, Cause};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::channels::{Channel, ChannelEvent, ChannelKey, Directory, Subscription};
use super::message::Message;
use super::news;
use super::reach::PrivateAddress;
use crate::Shared;
use crate::outbound::receiver::{self, BadReceiver, PostError, Receiver};
use crate::pool::VaultError;
use crate::store::StoreError;

/// For each person, and for the team.
const MAX_CHANNELS: usize = 20;
const MAX_URL_BYTES: usize = 4096;
const MAX_GROUPS: usize = 100;

#[derive(Debug, thiserror::Error)]
pub(crate) enum ChannelError {
    #[error("{0} does not exist; `hexfleet notify list` lists yours, and with --team the team's")]
    Unknown(ChannelKey),
    #[error("a person or the team may have {MAX_CHANNELS} channels; remove one")]
    TooMany,
    #[error("a webhook's URL may have up to {MAX_URL_BYTES} bytes")]
    LongUrl,
    #[error("a channel may read as up to {MAX_GROUPS} groups; give fewer")]
    TooManyGroups,
    #[error("a person's channel hears only of their own runs, so it takes no groups; add --team")]
    GroupsOfPerson,
    #[error(transparent)]
    Url(#[from] BadReceiver),
    #[error(transparent)]
    Private(#[from] PrivateAddress),
    #[error(transparent)]
    Store(#[from] BlobError),
}

/// Why a message did not reach its receiver.
#[derive(Debug, thiserror::Error)]
pub(super) enum SendError {
    #[error(
        "its URL cannot be decrypted; `hexfleet notify set` it again, or give coordinators the earlier key in HEXFLEET_SECRETS_KEY"
    )]
    Locked,
    #[error(transparent)]
    Store(StoreError),
    #[error(transparent)]
    Private(#[from] PrivateAddress),
    #[error(transparent)]
    Post(#[from] PostError),
}

/// What the vault holds of a channel. It is a stored format.
#[derive(Serialize, Deserialize)]
struct Sealed {
    url: String,
    signing_secret: String,
}

impl From<StoreError> for ChannelError {
    fn from(error: StoreError) -> Self {
        Self::Store(error.into())
    }
}

/// Those of `person`, or else the team's.
pub(crate) async fn list(
    shared: &Shared,
    person: Option<&Person>,
) -> Result<ChannelList, ChannelError> {
    shared.store.catch_up().await?;
    let directory = shared.channels.directory();
    let theirs = directory.channels.iter().filter(|(key, _)| key.person.as_ref() == person);
    Ok(ChannelList { channels: theirs.map(|(key, channel)| view(shared, key, channel)).collect() })
}

fn view(shared: &Shared, key: &ChannelKey, channel: &Channel) -> ChannelView {
    let Subscription { format, on, groups, set_by, .. } = channel.subscription.clone();
    let progress = shared.outbox.progress_of(key);
    // What went wrong before the channel was set anew says nothing of its URL.
    let failure = progress.failure.filter(|(at, _)| *at >= channel.set_at || progress.waiting > 0);
    ChannelView {
        name: key.name.clone(),
        format,
        on,
        groups,
        set_at_ms: channel.set_at,
        set_by: set_by.to_string(),
        waiting: progress.waiting,
        last_sent_at_ms: progress.last_sent_at,
        failure: failure.map(|(_, why)| why),
    }
}

/// `is_admin` says whether `by` is one.
pub(crate) async fn set(
    shared: &Shared,
    key: ChannelKey,
    NewChannel { url, format, mut on, groups }: NewChannel,
    by: &Person,
    is_admin: bool,
) -> Result<StoredChannel, ChannelError> {
    if url.len() > MAX_URL_BYTES {
        return Err(ChannelError::LongUrl);
    } else if groups.len() > MAX_GROUPS {
        return Err(ChannelError::TooManyGroups);
    } else if key.person.is_some() && !groups.is_empty() {
        return Err(ChannelError::GroupsOfPerson);
    }
    let sealed = Sealed { url, signing_secret: receiver::new_secret() };
    let receiver = Receiver::new(&sealed.url, &sealed.signing_secret)?;
    if !is_admin {
        shared.notify_reach.check(receiver.host())?;
    }
    if on.is_empty() {
        on.extend(Topic::ALL);
    }
    let (set_by, secret) = (by.clone(), Uuid::new_v4());
    let subscription = Subscription { format, on, groups, set_by, is_trusted: is_admin, secret };

    // First, so that the journal never names a URL which is not there.
    let value = serde_json::json!(sealed).to_string();
    shared.vault.put(by, &subscription.name_in_vault(), &value).await?;
    let decided = shared.channels.decide(cause_of(by), |directory| {
        let is_other = |other: &&ChannelKey| other.person == key.person && **other != key;
        if directory.channels.keys().filter(is_other).count() >= MAX_CHANNELS {
            return Err(ChannelError::TooMany);
        }
        Ok(Some(ChannelEvent::Set { key: key.clone(), subscription: subscription.clone() }))
    });
    match decided.await {
        Ok(before) => forget_url(shared, &before, &key).await?,
        Err(ChannelError::TooMany) => {
            shared.vault.remove(by, &subscription.name_in_vault()).await?;
            return Err(ChannelError::TooMany);
        }
        // The entry may still land, so its URL stays.
        Err(error) => return Err(error),
    }
    let channel = shared.channels.get(&key).ok_or_else(|| ChannelError::Unknown(key.clone()))?;
    Ok(StoredChannel {
        channel: view(shared, &key, &channel),
        signing_secret: Some(sealed.signing_secret).filter(|_| format == Format::Plain),
        links_to_board: shared.public_url.is_some(),
    })
}

/// Removing one that is not there is no error, so this is safe to repeat.
pub(crate) async fn remove(
    shared: &Shared,
    key: ChannelKey,
    by: &Person,
) -> Result<ChannelList, ChannelError> {
    let decided = shared.channels.decide(cause_of(by), |directory| {
        let is_there = directory.channels.contains_key(&key);
        Ok::<_, ChannelError>(is_there.then(|| ChannelEvent::Removed { key: key.clone() }))
    });
    let before = decided.await?;
    forget_url(shared, &before, &key).await?;
    list(shared, key.person.as_ref()).await
}

async fn forget_url(
    shared: &Shared,
    before: &Directory,
    key: &ChannelKey,
) -> Result<(), StoreError> {
    let Some(Channel { subscription, .. }) = before.channels.get(key) else { return Ok(()) };
    shared.vault.remove(&subscription.set_by, &subscription.name_in_vault()).await
}

/// Sends one message at once, past any that wait, and does not try again.
pub(crate) async fn test(
    shared: &Shared,
    key: ChannelKey,
    by: &Person,
) -> Result<ChannelTest, ChannelError> {
    shared.store.catch_up().await?;
    let channel = shared.channels.get(&key).ok_or(ChannelError::Unknown(key))?;
    let message = news::test_message(by, shared.store.clock.now(), shared.public_url.as_deref());
    let failure = send(shared, &channel, Uuid::new_v4(), &message).await.err();
    Ok(ChannelTest { delivered: failure.is_none(), failure: failure.map(|why| why.to_string()) })
}

pub(super) async fn send(
    shared: &Shared,
    Channel { subscription, .. }: &Channel,
    id: Uuid,
    message: &Message,
) -> Result<(), SendError> {
    let stored = shared.vault.get(&subscription.set_by, &subscription.name_in_vault()).await;
    let stored = stored.map_err(|error| match error {
        VaultError::Locked(..) => SendError::Locked,
        VaultError::Store(error) => SendError::Store(error),
    })?;
    let sealed: Sealed = serde_json::from_str(&stored).map_err(|_| SendError::Locked)?;
    let receiver =
        Receiver::new(&sealed.url, &sealed.signing_secret).map_err(|_| SendError::Locked)?;
    if !subscription.is_trusted {
        shared.notify_reach.check(receiver.host())?;
    }
    let http = shared.notify_reach.client(subscription.is_trusted).map_err(PostError::NoAnswer)?;
    match receiver.post(&http, id, message.body(subscription.format)).await {
        // An error about a certificate names the host, and with some receivers that alone is the secret.
        Err(PostError::NoAnswer(why)) if why.contains("certificate") => {
            let why = "its certificate is not valid for it, or not trusted; the coordinator's --ca adds an authority";
            Err(PostError::NoAnswer(why.to_owned()).into())
        }
        posted => Ok(posted?),
    }
}

fn cause_of(person: &Person) -> Cause {
    Actor::User(person.to_string()).into()
}
