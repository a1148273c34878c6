//! NATS: streams with compare-and-set, subscriptions, and a replica's lossy connection to them.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use async_nats::jetstream::message::{PublishMessage, StreamMessage};
use async_nats::{HeaderMap, Message};
use async_trait::async_trait;
use bytes::Bytes;
use futures_util::StreamExt;
use hexfleet_kernel::{BlobId, Timestamp};
use hexfleet_protocol::blobs::{Hasher, Parcel};
use hexfleet_protocol::journal::Entry;
use tokio::sync::{mpsc, oneshot};

use super::world::{self, Node, Reply, World};
use crate::leader::TERM;
use crate::store::{Broker, Purge, StoreError, Stream, Subject, Subscription, Take, unavailable};

const REQUEST_BOUND: Duration = Duration::from_secs(3);
/// Each stream, with what its subjects begin with.
const STREAMS: [(Stream, &str); 5] = [
    (Stream::Journal, "hexfleet.journal."),
    (Stream::Blobs, "hexfleet.blob."),
    (Stream::Output, "hexfleet.output."),
    (Stream::Leader, "$KV.hexfleet_leader."),
    (Stream::Secrets, "$KV.hexfleet_secrets."),
];

#[derive(Clone)]
struct Stored {
    subject: String,
    position: u64,
    payload: Bytes,
    at: Timestamp,
}

#[derive(Default)]
pub(super) struct Nats {
    /// Each stream's messages, and the position of the last that it ever had.
    streams: [(Vec<Stored>, u64); STREAMS.len()],
    message_ids: BTreeSet<String>,
    subscribers: Vec<Subscriber>,
    /// Replicas that wait for the journal to grow, with their positions in it.
    followers: Vec<(u64, Reply<Vec<Stored>>)>,
    /// Runners that wait for an answer, with their inboxes.
    inboxes: Vec<(String, Reply<Bytes>)>,
    requests: u64,
}

#[derive(Clone)]
struct Subscriber {
    replica: usize,
    filter: String,
    is_in_group: bool,
    sender: mpsc::UnboundedSender<Message>,
}

impl Nats {
    pub(super) fn journal_end(&self) -> u64 {
        self.streams[Stream::Journal as usize].1
    }

    /// Stores a blob as a client would have uploaded it.
    pub(super) fn upload(&mut self, content: &'static [u8]) -> BlobId {
        let id = Hasher::of(content);
        for (part, payload) in [("0", content), ("count", b"1")] {
            self.push(
                Stream::Blobs,
                format!("hexfleet.blob.{id}.{part}"),
                payload.into(),
                Timestamp(0),
            );
        }
        id
    }

    fn push(&mut self, stream: Stream, subject: String, payload: Bytes, at: Timestamp) -> u64 {
        let (messages, end) = &mut self.streams[stream as usize];
        if !matches!(stream, Stream::Journal | Stream::Output) {
            messages.retain(|earlier| earlier.subject != subject);
        }
        *end += 1;
        messages.push(Stored { subject, position: *end, payload, at });
        *end
    }

    fn under(&self, stream: Stream, filter: &str) -> impl DoubleEndedIterator<Item = &Stored> {
        self.streams[stream as usize]
            .0
            .iter()
            .filter(move |stored| matches(filter, &stored.subject))
    }

    fn last(&self, stream: Stream, filter: &str, now: Timestamp) -> Option<Stored> {
        let last = self.under(stream, filter).next_back();
        last.filter(|last| stream != Stream::Leader || now.since(last.at) < TERM).cloned()
    }

    fn journal_after(&self, position: u64) -> Vec<Stored> {
        let (messages, _) = &self.streams[Stream::Journal as usize];
        messages[messages.partition_point(|stored| stored.position <= position)..].to_vec()
    }

    fn unpack(&self, payload: &[u8]) -> Entry {
        let packed = Entry::<Parcel<_>>::decode(payload).unwrap();
        packed.with(()).with(match packed.events {
            Parcel::Inline(events) => events,
            Parcel::Blob(id) => {
                let piece = self.last(Stream::Blobs, &format!("hexfleet.blob.{id}.0"), packed.at);
                serde_json::from_slice(&piece.unwrap().payload).unwrap()
            }
        })
    }
}

fn matches(filter: &str, subject: &str) -> bool {
    if let Some(start) = filter.strip_suffix('>') {
        return subject.starts_with(start);
    }
    let Some((start, end)) = filter.split_once('*') else { return filter == subject };
    let token = subject.strip_prefix(start).and_then(|rest| rest.strip_suffix(end));
    token.is_some_and(|token| !token.contains('.'))
}

/// Stores a message, unless it is a duplicate or loses its compare-and-set.
fn write(world: &mut World, subject: &str, headers: &HeaderMap, payload: Bytes) -> Option<u64> {
    let (stream, _) = *STREAMS.iter().find(|(_, start)| subject.starts_with(start)).unwrap();
    let header = |name: &str| headers.get(name).map(|value| value.as_str().to_owned());
    let (id, parsed) = (header("Nats-Msg-Id"), Subject::parse(subject));
    if id.as_ref().is_some_and(|id| world.nats.message_ids.contains(id)) {
        return None;
    }
    let last = world.nats.last(stream, subject, world.now).map_or(0, |last| last.position);
    let expected = header("Nats-Expected-Last-Subject-Sequence");
    if expected.is_some_and(|expected| expected != last.to_string()) {
        if let Some(Subject::Run(_)) = parsed {
            let spec = world.nats.unpack(&payload);
            world.met.insert(if spec.seq == 1 {
                "a run that was made twice"
            } else {
                "an append that lost a race"
            });
        }
        return None;
    }
    world.nats.message_ids.extend(id);
    if let Some(Subject::Run(run)) = parsed {
        world.note_entry(run, world.nats.unpack(&payload));
    }
    let position = world.nats.push(stream, subject.to_owned(), payload, world.now);
    if stream == Stream::Journal {
        for (after, reply) in std::mem::take(&mut world.nats.followers) {
            world.answer(Node::Nats, reply, world.nats.journal_after(after));
        }
    }
    Some(position)
}

/// Sends a runner's request. The first answer goes to `reply`.
pub(super) fn request(
    world: &mut World,
    from: Node,
    credential: &str,
    subject: &str,
    payload: Vec<u8>,
    reply: Reply<Bytes>,
) {
    world.nats.requests += 1;
    let inbox = format!("hexfleet.inbox.{credential}.{}", world.nats.requests);
    world.nats.inboxes.retain(|(_, reply)| reply.is_awaited());
    world.nats.inboxes.push((inbox.clone(), reply));
    publish(world, from, subject, Some(&inbox), payload.into());
}

fn publish(world: &mut World, from: Node, subject: &str, inbox: Option<&str>, payload: Bytes) {
    if let Some((_, reply)) = world.nats.inboxes.iter().find(|(inbox, _)| inbox == subject) {
        return world.answer(from, reply.clone(), payload);
    }
    world.nats.subscribers.retain(|subscriber| !subscriber.sender.is_closed());
    let wanting = world.nats.subscribers.iter().filter(|one| matches(&one.filter, subject));
    let (group, mut chosen): (Vec<_>, Vec<_>) = wanting.cloned().partition(|one| one.is_in_group);
    chosen.extend(world.rng.choice(group));
    let message = Message {
        subject: subject.to_owned().into(),
        reply: inbox.map(|inbox| inbox.to_owned().into()),
        length: payload.len(),
        payload,
        headers: None,
        status: None,
        description: None,
    };
    for Subscriber { replica, sender, .. } in chosen {
        let message = message.clone();
        world.send(from, Node::Replica(replica), move |_| drop(sender.send(message.clone())));
    }
}

/// The connection of the replica with this number.
pub(super) struct Connection(pub(super) usize);

impl Connection {
    /// Has NATS `serve` a request, which may arrive late, twice or never. So may the answer.
    async fn call<T: Clone + Send + 'static>(
        &self,
        serve: impl Fn(&mut World, Reply<T>) + Send + 'static,
    ) -> Result<T, StoreError> {
        self.check_connected()?;
        let (node, (sender, answer)) = (Node::Replica(self.0), oneshot::channel());
        world::with(|world| {
            let reply = world.expect(node, REQUEST_BOUND, |_, answer| drop(sender.send(answer)));
            world.send(node, Node::Nats, move |world| serve(world, reply.clone()));
        });
        answer.await.ok().flatten().ok_or_else(|| unavailable("timed out"))
    }

    async fn ask<T: Clone + Send + 'static>(
        &self,
        find: impl Fn(&mut World) -> T + Send + 'static,
    ) -> Result<T, StoreError> {
        self.call(move |world, reply| {
            let found = find(world);
            world.answer(Node::Nats, reply, found);
        })
        .await
    }

    /// A deluded replica is told that it has the leader's lease, whoever has.
    fn is_deluded(&self) -> bool {
        world::with(|world| Some(world.now) < world.replicas[self.0].deluded_until)
    }
}

#[async_trait]
impl Broker for Connection {
    /// A frozen process seems connected, though nothing gets through.
    fn check_connected(&self) -> Result<(), StoreError> {
        let is_cut = world::with(|world| {
            world.machine(Node::Nats).is_down
                || world.machine(Node::Replica(self.0)).cut_off_until > world.now.0
        });
        if is_cut { Err(unavailable("not connected")) } else { Ok(()) }
    }

    async fn send(&self, subject: String, payload: Bytes) {
        world::with(|world| publish(world, Node::Replica(self.0), &subject, None, payload));
    }

    async fn subscribe(
        &self,
        filter: String,
        group: Option<&str>,
    ) -> Result<Subscription, StoreError> {
        let (sender, mut receiver) = mpsc::unbounded_channel();
        let subscriber =
            Subscriber { replica: self.0, filter, is_in_group: group.is_some(), sender };
        world::with(|world| world.nats.subscribers.push(subscriber));
        Ok(futures_util::stream::poll_fn(move |context| receiver.poll_recv(context)).boxed())
    }

    async fn write(&self, subject: &str, message: PublishMessage) -> Result<u64, StoreError> {
        if subject.starts_with(STREAMS[Stream::Leader as usize].1) && self.is_deluded() {
            return self.ask(|_| 0).await;
        }
        let message = message.outbound_message(subject.to_owned());
        let headers = message.headers.unwrap_or_default();
        let serve = move |world: &mut World| {
            write(world, &message.subject, &headers, message.payload.clone())
        };
        let answer = self.ask(serve).await;
        // A cluster that changes its leader may store an entry, and still answer with an error.
        let is_entry = Subject::parse(subject).is_some();
        if is_entry && world::with(|world| world.is_stormy() && world.rng.u8(..8) == 0) {
            world::with(|world| world.met.insert("an uncertain append"));
            return Err(unavailable("the stream has no leader"));
        }
        answer?.ok_or_else(|| unavailable("a duplicate, or a conflict"))
    }

    async fn next_after(
        &self,
        stream: Stream,
        filter: &str,
        position: u64,
    ) -> Result<Option<StreamMessage>, StoreError> {
        let filter = filter.to_owned();
        let find = move |world: &mut World| {
            let next =
                world.nats.under(stream, &filter).find(|next| next.position > position)?.clone();
            // As a deposed leader of the stream would.
            if world.is_stormy() && world.rng.u8(..8) == 0 {
                world.met.insert("a read that denied a stored entry");
                return None;
            }
            Some(next)
        };
        Ok(self.ask(find).await?.map(StreamMessage::from))
    }

    async fn last(
        &self,
        stream: Stream,
        filter: &str,
    ) -> Result<Option<StreamMessage>, StoreError> {
        if stream == Stream::Leader && self.is_deluded() {
            return Ok(None);
        }
        let filter = filter.to_owned();
        let last = self.ask(move |world| world.nats.last(stream, &filter, world.now)).await?;
        Ok(last.map(StreamMessage::from))
    }

    async fn subjects(&self, stream: Stream, filter: &str) -> Result<Vec<String>, StoreError> {
        let filter = filter.to_owned();
        self.ask(move |world| {
            let subjects = world.nats.under(stream, &filter).map(|stored| stored.subject.clone());
            BTreeSet::from_iter(subjects).into_iter().collect()
        })
        .await
    }

    async fn purge(&self, stream: Stream, filter: &str, which: Purge) -> Result<(), StoreError> {
        let filter = filter.to_owned();
        self.ask(move |world| {
            let last =
                world.nats.under(stream, &filter).next_back().map_or(0, |last| last.position);
            let through = match which {
                Purge::All => last,
                Purge::AllButLast => last.saturating_sub(1),
                Purge::Through(position) => position,
            };
            let messages = &mut world.nats.streams[stream as usize].0;
            messages
                .retain(|stored| stored.position > through || !matches(&filter, &stored.subject));
        })
        .await
    }

    async fn stored_bytes(&self) -> Result<u64, StoreError> {
        self.ask(|world| {
            let messages = world.nats.streams.iter().flat_map(|(messages, _)| messages);
            messages.map(|stored| stored.payload.len() as u64).sum()
        })
        .await
    }

    async fn follow<'a>(
        &self,
        mut after: u64,
        end: Option<u64>,
        take: &Take<'a>,
    ) -> Result<(), StoreError> {
        while end.is_none_or(|end| after < end) {
            let pull = move |world: &mut World, reply| match world.nats.journal_after(after) {
                news if news.is_empty() => world.nats.followers.push((after, reply)),
                news => world.answer(Node::Nats, reply, news),
            };
            for Stored { subject, position, payload, .. } in self.call(pull).await? {
                take(position, Subject::parse(&subject), payload).await?;
                after = position;
            }
        }
        Ok(())
    }
}

impl From<Stored> for StreamMessage {
    fn from(Stored { subject, position, payload, at }: Stored) -> Self {
        let time = (SystemTime::UNIX_EPOCH + Duration::from_millis(at.0)).into();
        Self {
            subject: subject.into(),
            sequence: position,
            headers: HeaderMap::new(),
            payload,
            time,
        }
    }
}
