//! What attempts print: a subject for each attempt, and a list of chunks in each message.

use async_nats::jetstream::message::PublishMessage;
use hexfleet_agents::Pager;
use hexfleet_kernel::spend::Usage;
use hexfleet_protocol::dispatch::AttemptRef;
use hexfleet_protocol::output::{Chunk, Cursor, Page, last_usage};
use hexfleet_protocol::to_json;

use super::{Store, StoreError, Stream};

const PAGE_BYTES: usize = 512 * 1024;
const PAGE_MESSAGES: usize = 256;

fn subject(attempt: AttemptRef) -> String {
    format!("hexfleet.output.{attempt}")
}

impl Store {
    pub(crate) async fn append_output(
        &self,
        attempt: AttemptRef,
        chunks: &[Chunk],
    ) -> Result<(), StoreError> {
        let message = PublishMessage::build().payload(to_json(chunks).into());
        self.write(&subject(attempt), message).await.map(drop)
    }

    pub(crate) async fn read_output(
        &self,
        attempt: AttemptRef,
        from: Cursor,
    ) -> Result<Page, StoreError> {
        self.read_messages(attempt, from, PAGE_MESSAGES).await
    }

    /// Reads no more messages than the page needs, so its cost does not grow with the transcript.
    pub(crate) async fn fill(
        &self,
        pager: &mut Pager,
        attempt: AttemptRef,
    ) -> Result<(), StoreError> {
        while let Some(from) = pager.wants() {
            pager.take(self.read_messages(attempt, from, 1).await?);
        }
        Ok(())
    }

    /// What the attempt had used, as far as its output can be read. That must not hold up its repeat.
    pub(crate) async fn last_usage(&self, attempt: AttemptRef) -> Vec<Usage> {
        let (mut usage, mut from) = (Vec::new(), Cursor::default());
        while let Ok(page) = self.read_output(attempt, from).await
            && !page.chunks.is_empty()
        {
            usage = last_usage(&page.chunks).map_or(usage, <[Usage]>::to_vec);
            from = page.next;
        }
        usage
    }

    async fn read_messages(
        &self,
        attempt: AttemptRef,
        from: Cursor,
        most: usize,
    ) -> Result<Page, StoreError> {
        let (subject, mut page) = (subject(attempt), Page::starting_at(from));
        let (mut bytes, mut messages) = (0, 0);
        // An empty page means the end, so a stretch of repeats must not make one.
        while (page.chunks.is_empty() || (bytes < PAGE_BYTES && messages < most))
            && let Some(message) =
                self.broker.next_after(Stream::Output, &subject, page.next.position).await?
        {
            page.next.position = message.sequence;
            bytes += message.payload.len();
            messages += 1;
            let chunks: Vec<Chunk> = serde_json::from_slice(&message.payload).unwrap_or_default();
            chunks.into_iter().for_each(|chunk| page.push(chunk));
        }
        Ok(page)
    }
}
