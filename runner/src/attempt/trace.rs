//! What one process printed: decoded, masked, spooled, and summed up in bounded memory.

use std::io;

use encoding_rs::{Decoder, UTF_8};
use hexfleet_kernel::BlobId;
use hexfleet_kernel::attempt::{Exit, StepResult};
use hexfleet_kernel::output::likeness::without_incidentals;
use hexfleet_kernel::text::{MESSAGE_LIMIT, head_and_tail, without_colours};
use hexfleet_protocol::blobs::Hasher;
use hexfleet_protocol::output::{Origin, Stream};

use crate::secrets::{Secrets, StreamMask};
use crate::spool::Spool;

const LAST_OUTPUT_BYTES: usize = 2048;
const STDERR_BYTES: usize = 8 * 1024;
/// A stream that is longer can be compared with another only byte for byte.
const COMPARED_BYTES: usize = 1 << 20;

pub(crate) struct Trace {
    /// Absent if it was cut off, or never started.
    pub(super) exit: Option<Exit>,
    origin: Origin,
    stdout: Channel,
    stderr: Channel,
    /// Both streams as they came: the start, and then the end.
    head: String,
    tail: Tail,
}

struct Channel {
    decoder: Decoder,
    mask: StreamMask,
    hasher: Hasher,
    tail: Tail,
    /// All of it so far. Absent once that is too much, and for what is no step of a command.
    whole: Option<String>,
}

struct Tail {
    text: String,
    limit: usize,
}

impl Trace {
    pub(crate) fn new(origin: Origin, stdout_bytes: usize) -> Self {
        let is_step = matches!(origin, Origin::Step { .. });
        Self {
            exit: None,
            origin,
            stdout: Channel::new(stdout_bytes, is_step),
            stderr: Channel::new(STDERR_BYTES, is_step),
            head: String::new(),
            tail: Tail::new(MESSAGE_LIMIT),
        }
    }

    pub(crate) fn push(
        &mut self,
        stream: Stream,
        bytes: &[u8],
        secrets: &Secrets,
        spool: &mut Spool,
    ) -> io::Result<()> {
        self.take(stream, Some(bytes), secrets, spool)
    }

    /// Lets out what decoding and masking have held back.
    pub(crate) fn finish(&mut self, secrets: &Secrets, spool: &mut Spool) -> io::Result<()> {
        self.take(Stream::Stdout, None, secrets, spool)?;
        self.take(Stream::Stderr, None, secrets, spool)
    }

    fn take(
        &mut self,
        stream: Stream,
        bytes: Option<&[u8]>,
        secrets: &Secrets,
        spool: &mut Spool,
    ) -> io::Result<()> {
        let channel = if stream == Stream::Stdout { &mut self.stdout } else { &mut self.stderr };
        let text = channel.take(bytes.unwrap_or_default(), bytes.is_none(), secrets);
        if self.head.len() < MESSAGE_LIMIT {
            self.head += &text
        } else {
            self.tail.push(&text)
        }
        spool.write(&self.origin, stream, &text)
    }

    pub(super) fn stdout(&self) -> &str {
        self.stdout.tail.as_str()
    }

    pub(super) fn stderr(&self) -> &str {
        self.stderr.tail.as_str()
    }

    /// `limit` is at most [`MESSAGE_LIMIT`].
    pub(super) fn excerpt(&self, limit: usize) -> String {
        head_and_tail(&[&self.head, self.tail.as_str()].concat(), limit)
    }

    /// The last lines of both streams, for the message of a build or a `setup` that has failed.
    pub(crate) fn last_output(&self) -> String {
        let all = without_colours(&[&self.head, self.tail.as_str()].concat());
        let start = all.ceil_char_boundary(all.len().saturating_sub(LAST_OUTPUT_BYTES));
        let whole_lines =
            all[start..].split_once('\n').filter(|(_, rest)| start > 0 && !rest.trim().is_empty());
        whole_lines.map_or(&all[start..], |(_, rest)| rest).trim().to_owned()
    }

    /// `excerpt_bytes` is as for [`Self::excerpt`].
    pub(super) fn into_result(self, label: &str, excerpt_bytes: usize) -> StepResult {
        // The streams are hashed apart, since the order in which they arrive is chance.
        let of_both =
            |stdout: BlobId, stderr: BlobId| Hasher::of(format!("{stdout}{stderr}").as_bytes());
        let stable = |channel: &Channel| {
            Some(Hasher::of(without_incidentals(channel.whole.as_ref()?).as_bytes()))
        };
        StepResult {
            label: label.to_owned(),
            exit: self.exit,
            excerpt: self.excerpt(excerpt_bytes),
            stable_digest: stable(&self.stdout)
                .zip(stable(&self.stderr))
                .map(|(stdout, stderr)| of_both(stdout, stderr)),
            digest: of_both(self.stdout.hasher.finish(), self.stderr.hasher.finish()),
        }
    }
}

impl Channel {
    fn new(tail_bytes: usize, is_compared: bool) -> Self {
        let decoder = UTF_8.new_decoder_without_bom_handling();
        Self {
            decoder,
            mask: StreamMask::default(),
            hasher: Hasher::default(),
            tail: Tail::new(tail_bytes),
            whole: if is_compared { Some(String::new()) } else { None },
        }
    }

    fn take(&mut self, bytes: &[u8], is_last: bool, secrets: &Secrets) -> String {
        let mut text = String::with_capacity(
            self.decoder.max_utf8_buffer_length(bytes.len()).unwrap_or_default(),
        );
        let _ = self.decoder.decode_to_string(bytes, &mut text, is_last);
        let text = self.mask.push(secrets, &text, is_last);
        self.hasher.update(text.as_bytes());
        self.whole = self
            .whole
            .take()
            .filter(|whole| whole.len() + text.len() <= COMPARED_BYTES)
            .map(|whole| whole + &text);
        self.tail.push(&text);
        text
    }
}

impl Tail {
    fn new(limit: usize) -> Self {
        Self { text: String::new(), limit }
    }

    fn push(&mut self, text: &str) {
        self.text += text;
        // Trimming only at twice the limit keeps the copying linear.
        if self.text.len() > 2 * self.limit {
            self.text.drain(..self.start());
        }
    }

    fn as_str(&self) -> &str {
        &self.text[self.start()..]
    }

    fn start(&self) -> usize {
        self.text.ceil_char_boundary(self.text.len().saturating_sub(self.limit))
    }
}
