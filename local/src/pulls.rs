//! Pull requests of local runs: polling the one that a run follows, and learning how the others have ended.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use futures_util::StreamExt;
use hexfleet_forge::{Keyring, Poller, pause_after};
use hexfleet_kernel::run::Poll;
use hexfleet_kernel::{Run, Timestamp};
use hexfleet_ops::Result;
use hexfleet_protocol::outcomes::{Change, Endings, OpenPull};
use hexfleet_protocol::view::Driving;
use hexfleet_protocol::{now, to_json};

use crate::Local;
use crate::folder::RunFolder;

/// A laptop that is offline must still show a run.
const LEARNING_BOUND: Duration = Duration::from_secs(5);
const ASKED_AT_ONCE: usize = 8;

/// A driver's polling of the pull request that its run follows.
#[derive(Default)]
pub(crate) struct Polling {
    poller: Option<Poller>,
    last: Option<Timestamp>,
}

impl Polling {
    pub(crate) fn is_due(&self, run: &Run) -> bool {
        let after_pause = self.last.map(|last| last + pause_after(now().since(run.updated_at())));
        let not_before = after_pause.max(self.poller.as_ref().and_then(Poller::rests_until));
        run.wants_poll() && not_before.is_none_or(|time| time <= now())
    }

    pub(crate) async fn poll(&mut self, run: &Run, keyring: &Keyring) -> Option<Poll> {
        let order = run.poll_order(now())?;
        let poll = match self.poller.take().map_or_else(|| connect(run, keyring), Ok) {
            // The driver drops this poll as soon as the run changes.
            Ok(poller) => self.poller.insert(poller).poll(&order, || true).await,
            Err(why) => Poll { replied: Vec::new(), status: Err(why) },
        };
        self.last = Some(now());
        Some(poll)
    }
}

fn connect(run: &Run, keyring: &Keyring) -> Result<Poller, String> {
    let urls = run.plan().delivery.as_ref().map(|delivery| delivery.urls()).unwrap_or_default();
    keyring.connect(&urls).map(Poller::new).map_err(|error| error.to_string())
}

impl Local {
    /// One ending on each line. It is only a cache of what the forge says.
    fn endings_file(&self) -> PathBuf {
        self.runs.join("pull-requests.jsonl")
    }

    pub(crate) fn endings(&self) -> Endings {
        let mut endings = Endings::default();
        let lines = std::fs::read(self.endings_file()).unwrap_or_default();
        let stored =
            lines.split(|&byte| byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok());
        stored.for_each(|ending| endings.add(ending));
        endings
    }

    /// Of `run`, or of all runs. With no login for a forge, nothing is learnt and nothing is said.
    pub(crate) async fn learn_endings(&self, run: Option<&str>) -> Result<()> {
        let open = self.open_pulls(run)?;
        if open.is_empty() {
            return Ok(());
        }
        let keyring = &self.project.keyring()?;
        let ask = async |pull: OpenPull| match keyring.connect(&pull.urls) {
            Ok(forge) => Poller::new(forge).ending_of(&pull).await,
            Err(_) => Ok(None),
        };
        let asked: Vec<_> = open.into_iter().map(ask).collect();
        let mut answers = futures_util::stream::iter(asked).buffer_unordered(ASKED_AT_ONCE);
        let (deadline, mut trouble) = (tokio::time::Instant::now() + LEARNING_BOUND, None);
        loop {
            match tokio::time::timeout_at(deadline, answers.next()).await {
                Ok(Some(Ok(Some(ending)))) => self.keep_ending(&to_json(&ending))?,
                Ok(Some(Ok(None))) => {}
                Ok(Some(Err(why))) => trouble = Some(why),
                Ok(None) => break,
                Err(_) => {
                    trouble = Some("the forge is slow to answer".to_owned());
                    break;
                }
            }
        }
        if let Some(why) = trouble {
            self.project
                .notices
                .warn(format!("a pull request that shows as open may have ended: {why}"));
        }
        Ok(())
    }

    /// Those that no driver polls, latest first. A drive stands for all runs, since its stories have journals of their own.
    fn open_pulls(&self, run: Option<&str>) -> Result<Vec<OpenPull>> {
        let named = run.and_then(|run| self.find(run).ok());
        let is_drive = |folder: &RunFolder| {
            folder.record().is_ok_and(|record| !record.run().plan().stories.is_empty())
        };
        let folders = match named {
            Some(folder) if !is_drive(&folder) => vec![folder],
            None if run.is_some() => Vec::new(),
            _ => self.folders()?,
        };
        let endings = self.endings();
        let undriven = folders.iter().filter(|folder| folder.driving() == Driving::Crashed);
        let changes = undriven.filter_map(|folder| Change::of(folder.record().ok()?.run()));
        let mut open: Vec<_> =
            changes.filter_map(|change| change.open_pull(&endings, now())).collect();
        open.sort_by_key(|pull| std::cmp::Reverse(pull.since));
        Ok(open)
    }

    /// A pull request that was closed while its run was paused, or before a retry, may be open again.
    pub(crate) fn note_reopening(&self, run: &Run, poll: &Poll) -> io::Result<()> {
        match self.endings().reopening(run, poll) {
            Some(reopening) => self.keep_ending(&to_json(&reopening)),
            None => Ok(()),
        }
    }

    fn keep_ending(&self, json: &[u8]) -> io::Result<()> {
        let mut file =
            fs_err::OpenOptions::new().append(true).create(true).open(self.endings_file())?;
        // The first line end closes a line that a crash has torn.
        file.write_all(&[b"\n", json, b"\n"].concat())
    }
}
