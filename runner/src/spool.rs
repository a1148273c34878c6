//! An attempt's output on disk, as one chunk of JSON per line. A flood keeps its head and tail.
//! The steps of an agent's transcript lie among the chunks, and have a limit of their own.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Seek, SeekFrom, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use hexfleet_protocol::output::{Chunk, Cursor, Origin, Page, Stream};
use hexfleet_protocol::to_json;
use hexfleet_protocol::transcript::{Step, StepKind};

const HEAD_BYTES: usize = 8 << 20;
const TAIL_BYTES: usize = 1 << 20;
const TRANSCRIPT_BYTES: usize = 64 << 20;
/// Past that limit, usage is still stored this often, since it is all that a lost attempt leaves of its spend.
const LATE_USAGE_EVERY: Duration = Duration::from_secs(5);
/// What a chunk costs besides its text, roughly.
const CHUNK_OVERHEAD: usize = 64;
/// With escapes and the chunk that ends a page, this stays well inside one NATS message.
const CHUNK_BYTES: usize = 32 * 1024;
/// A page is shipped as one message, which the coordinator parses whole for any step of a transcript in it.
const PAGE_BYTES: u64 = 64 * 1024;

pub(crate) struct Spool {
    file: fs_err::File,
    next: u64,
    written: usize,
    tail: VecDeque<Chunk>,
    tail_bytes: usize,
    dropped: usize,
    transcript_bytes: usize,
    last_step: Instant,
}

impl Spool {
    pub(crate) fn create(path: &Path) -> io::Result<Self> {
        let file = fs_err::File::create(path)?;
        Ok(Self {
            file,
            next: 0,
            written: 0,
            tail: VecDeque::new(),
            tail_bytes: 0,
            dropped: 0,
            transcript_bytes: 0,
            last_step: Instant::now(),
        })
    }

    pub(crate) fn write(
        &mut self,
        from: &Origin,
        stream: Stream,
        mut text: &str,
    ) -> io::Result<()> {
        while !text.is_empty() {
            let (piece, rest) = text.split_at(text.floor_char_boundary(CHUNK_BYTES));
            let chunk =
                Chunk { n: 0, from: from.clone(), stream, text: piece.to_owned(), step: None };
            if self.written < HEAD_BYTES {
                self.written += self.append(chunk)?;
            } else {
                self.hold(chunk);
            }
            text = rest;
        }
        Ok(())
    }

    pub(crate) fn record(&mut self, step: Step) -> io::Result<()> {
        let chunk = |step: Step| Chunk {
            n: 0,
            from: Origin::Agent,
            stream: Stream::Stdout,
            text: String::new(),
            step: Some(Box::new(step)),
        };
        let was_full = self.transcript_bytes >= TRANSCRIPT_BYTES;
        let is_due = matches!(step.kind, StepKind::Usage { .. })
            && self.last_step.elapsed() >= LATE_USAGE_EVERY;
        if was_full && !is_due {
            return Ok(());
        }
        let at_ms = step.at_ms;
        self.transcript_bytes += self.append(chunk(Step { n: self.next, ..step }))?;
        self.last_step = Instant::now();
        if !was_full && self.transcript_bytes >= TRANSCRIPT_BYTES {
            let text = format!(
                "the transcript has reached {} MiB, and leaves out the steps after this",
                TRANSCRIPT_BYTES >> 20
            );
            self.append(chunk(Step {
                n: self.next,
                at_ms,
                subagent: None,
                kind: StepKind::Notice { text },
            }))?;
        }
        Ok(())
    }

    pub(crate) fn finish(mut self) -> io::Result<()> {
        if self.dropped > 0
            && let Some(first) = self.tail.front_mut()
        {
            first.text.insert_str(0, &format!("\n[… {} bytes of output cut …]\n", self.dropped));
        }
        std::mem::take(&mut self.tail)
            .into_iter()
            .try_for_each(|chunk| self.append(chunk).map(drop))
    }

    /// Returns how many bytes it took.
    fn append(&mut self, chunk: Chunk) -> io::Result<usize> {
        let mut line = to_json(&Chunk { n: self.next, ..chunk });
        line.push(b'\n');
        self.next += 1;
        self.file.write_all(&line).map(|()| line.len())
    }

    fn hold(&mut self, chunk: Chunk) {
        self.tail_bytes += chunk.text.len() + CHUNK_OVERHEAD;
        self.tail.push_back(chunk);
        while let Some(oldest) = self.tail.pop_front_if(|_| self.tail_bytes > TAIL_BYTES) {
            self.tail_bytes -= oldest.text.len() + CHUNK_OVERHEAD;
            self.dropped += oldest.text.len();
        }
    }
}

/// The next page of the output file at `path`, which may be absent or still growing.
pub fn read_output(path: &Path, from: Cursor) -> io::Result<Page> {
    let mut page = Page::starting_at(from);
    let mut file = match fs_err::File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(page),
        opened => BufReader::new(opened?),
    };
    file.seek(SeekFrom::Start(from.position))?;

    let mut line = Vec::new();
    while page.next.position - from.position < PAGE_BYTES {
        line.clear();
        file.read_until(b'\n', &mut line)?;
        // A line that is not whole is still being written, or was torn by a crash.
        let whole = line.strip_suffix(b"\n").and_then(|json| serde_json::from_slice(json).ok());
        let Some(chunk) = whole else { break };
        page.next.position += line.len() as u64;
        page.push(chunk);
    }
    Ok(page)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steps_outlast_a_flood_of_output_and_end_at_a_limit_of_their_own() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut spool = Spool::create(file.path()).unwrap();
        spool.write(&Origin::Agent, Stream::Stdout, &"x".repeat(12 << 20)).unwrap();
        spool.transcript_bytes = TRANSCRIPT_BYTES - 1;
        for text in ["kept", "left out"] {
            let kind = StepKind::Message { text: text.to_owned() };
            spool.record(Step { n: 0, at_ms: None, subagent: None, kind }).unwrap();
        }
        let stored = fs_err::read_to_string(file.path()).unwrap();
        assert_eq!(
            ["kept", "left out", "has reached 64 MiB"].map(|text| stored.contains(text)),
            [true, false, true]
        );
    }

    #[test]
    fn a_flood_keeps_its_head_and_tail_and_marks_the_cut() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut spool = Spool::create(file.path()).unwrap();
        for text in ["first", &"x".repeat(12 << 20), "last"] {
            spool.write(&Origin::Agent, Stream::Stdout, text).unwrap();
        }
        spool.finish().unwrap();

        let (mut text, mut cursor) = (String::new(), Cursor::default());
        loop {
            let page = read_output(file.path(), cursor).unwrap();
            if page.chunks.is_empty() {
                break;
            }
            text.extend(page.chunks.into_iter().map(|chunk| chunk.text));
            cursor = page.next;
        }
        let kept = text.bytes().filter(|&byte| byte == b'x').count();
        assert!(kept <= HEAD_BYTES + TAIL_BYTES + CHUNK_BYTES);
        assert_eq!(
            text.replace('x', ""),
            format!("first\n[… {} bytes of output cut …]\nlast", (12 << 20) - kept)
        );
    }
}
