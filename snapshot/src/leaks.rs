//! Finds secret values in what is about to leave a runner.

use std::collections::BTreeSet;
use std::io;

use aho_corasick::AhoCorasick;
use hexfleet_kernel::GitId;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

use crate::store::Store;
use crate::{Error, Result};

const WINDOW: u64 = 1024 * 1024;

#[derive(Clone)]
pub struct Secret {
    pub name: String,
    pub value: String,
}

pub(crate) struct LeakCheck<'a> {
    secrets: &'a [Secret],
    matcher: AhoCorasick,
}

impl<'a> LeakCheck<'a> {
    pub(crate) fn new(secrets: &'a [Secret]) -> Result<Self> {
        let matcher = AhoCorasick::new(secrets.iter().map(|secret| &secret.value));
        Ok(Self { secrets, matcher: matcher.map_err(io::Error::other)? })
    }

    /// `listing` is from [`crate::packs::Range::list`]. A value that the same path held in
    /// `before` is not the attempt's doing.
    pub(crate) async fn objects(&self, store: &Store, listing: &str, before: &GitId) -> Result<()> {
        if self.secrets.is_empty() {
            return Ok(());
        }
        let mut batch = store.git.call(&["cat-file", "--batch"]).input("").spawn()?;
        let mut requests = batch.stdin.take().expect("stdin is piped");
        let mut replies = BufReader::new(batch.stdout.take().expect("stdout is piped"));

        for line in listing.lines() {
            let (id, path) = line.split_once(' ').unwrap_or((line, ""));
            requests.write_all(format!("{id}\n").as_bytes()).await?;
            let mut found = self.next_object(&mut replies).await?;
            if !found.is_empty() && !path.is_empty() {
                requests.write_all(format!("{before}:{path}\n").as_bytes()).await?;
                found = &found - &self.next_object(&mut replies).await?;
            }
            if let Some(&secret) = found.first() {
                let place =
                    if path.is_empty() { "a commit message or a file's name" } else { path };
                return Err(self.leak(secret, place));
            }
        }
        Ok(())
    }

    pub(crate) fn text(&self, now: &[u8], before: &[u8], place: &str) -> Result<()> {
        let new = &self.find(now) - &self.find(before);
        new.first().map_or(Ok(()), |&secret| Err(self.leak(secret, place)))
    }

    async fn next_object(
        &self,
        replies: &mut (impl AsyncBufRead + Unpin),
    ) -> Result<BTreeSet<usize>> {
        let mut header = String::new();
        if replies.read_line(&mut header).await? == 0 {
            return Err(Error::Git { verb: "cat-file".into(), said: "it ended early".into() });
        }
        // "ID TYPE SIZE", or "NAME missing".
        let last_word = header.trim_end().rsplit(' ').next().unwrap_or_default();
        let Ok(size) = last_word.parse::<u64>() else { return Ok(BTreeSet::new()) };

        let mut content = replies.take(size + "\n".len() as u64);
        let (mut window, mut found) = (Vec::new(), BTreeSet::new());
        while (&mut content).take(WINDOW).read_to_end(&mut window).await? > 0 {
            found.extend(self.find(&window));
            window.drain(..window.len().saturating_sub(self.matcher.max_pattern_len()));
        }
        Ok(found)
    }

    fn find(&self, bytes: &[u8]) -> BTreeSet<usize> {
        self.matcher.find_overlapping_iter(bytes).map(|hit| hit.pattern().as_usize()).collect()
    }

    fn leak(&self, secret: usize, place: &str) -> Error {
        Error::Leak { secret: self.secrets[secret].name.clone(), place: place.to_owned() }
    }
}
