//! A large repository, checked out ahead of the next run that wants it.
//!
//! A spare holds only committed history and no attempt has used it, so no run gets another's files.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use hexfleet_kernel::{BlobId, GitId};
use parking_lot::Mutex;
use tokio::task::JoinHandle;

use crate::folders::{Owner, discard_tree};
use crate::packs::{Transfer, share};
use crate::store::Store;
use crate::{Result, workspace};

/// A runner's one spare, if it has one.
#[derive(Clone)]
pub struct Spare {
    beside: PathBuf,
    stock: Arc<Mutex<Option<Stock>>>,
}

struct Stock {
    /// The first pack of its history.
    base: BlobId,
    dir: PathBuf,
    since: Instant,
    checkout: JoinHandle<Result<()>>,
}

impl Spare {
    /// `workspaces` is the folder that holds the runner's own, and must be absolute.
    pub fn among(workspaces: PathBuf) -> Self {
        Self { beside: workspaces, stock: Arc::default() }
    }

    /// Removes the spare if it has waited for `unused_for`, unless it is still being made.
    pub async fn sweep(&self, unused_for: Duration) -> std::io::Result<()> {
        let is_due =
            |stock: &mut Stock| stock.checkout.is_finished() && stock.since.elapsed() >= unused_for;
        let due = self.stock.lock().take_if(is_due);
        match due {
            Some(Stock { dir, .. }) => discard_tree(&dir).await,
            None => Ok(()),
        }
    }

    /// Moves the spare to `to`, if its history starts with the pack `base`.
    pub(crate) async fn hand_out(&self, base: &BlobId, to: &Path) -> Result<()> {
        let stock = self.stock.lock().take_if(|stock| stock.base == *base);
        let Some(Stock { dir, checkout, .. }) = stock else { return Ok(()) };
        // A task of its own, so that an attempt that is stopped meanwhile leaves no folder behind.
        let (done, wanted) = tokio::sync::oneshot::channel();
        tokio::spawn(async move {
            let is_whole = matches!(checkout.await, Ok(Ok(())));
            if !is_whole || done.send(dir.clone()).is_err() {
                let _ = discard_tree(&dir).await;
            }
        });
        Ok(wanted.await.map_or(Ok(()), |dir| fs_err::rename(dir, to))?)
    }

    /// Begins to check `head` out, from the packs `history` of `from`, unless a spare is being made
    /// or is there already.
    pub(crate) fn restock(
        &self,
        from: &Store,
        history: &[BlobId],
        head: GitId,
        owner: Option<Owner>,
    ) -> Result<()> {
        let mut stock = self.stock.lock();
        let Some(base) = history.first().cloned() else { return Ok(()) };
        if stock.as_ref().is_some_and(|stock| stock.base == base || !stock.checkout.is_finished()) {
            return Ok(());
        }
        let dir = self.beside.join(format!("spare-{}", hexfleet_protocol::nonce()));
        let mut scanner = workspace::lay_out(&dir, from.format)?;
        share(&from.dir, &scanner.store.dir, history, Transfer::Link)?;
        let replaced = stock.take();
        let checkout = tokio::spawn(async move {
            if let Some(Stock { dir, .. }) = replaced {
                discard_tree(&dir).await?;
            }
            scanner.reset_to(&head).await?;
            scanner.give_to(owner).await
        });
        *stock = Some(Stock { base, dir, since: Instant::now(), checkout });
        Ok(())
    }
}
