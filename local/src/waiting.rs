//! A local run that needs an answer has no process. Whoever answers it finds it a driver.

use hexfleet_kernel::Input;
use hexfleet_ops::Result;
use hexfleet_protocol::now;

use crate::folder::RunFolder;
use crate::journal::FileJournal;
use crate::{Driver, Local};

impl Local {
    /// A driver for the family of the run in `folder`, if that has none and something to do.
    pub(crate) async fn driver_for_family(&self, mut folder: RunFolder) -> Result<Option<Driver>> {
        let journal = self.journal();
        while let Some(parent) = self.parent_of(journal.read(&folder)?.as_ref()) {
            folder = parent;
        }
        // A driver that holds the lock looks once more after it has let go, so it misses no answer.
        let Some(lock) = folder.lock().await? else { return Ok(None) };
        if journal.is_still(&folder)? || journal.needs_answer(&folder)? {
            return Ok(None);
        }
        journal.tend(&folder).await?;
        self.take_over(folder, lock).await.map(Some)
    }
}

impl FileJournal {
    /// Whether the run has ended or is paused.
    pub(crate) fn is_still(&self, folder: &RunFolder) -> Result<bool> {
        let head = self.read(folder)?;
        Ok(head.as_ref().disposition().is_some() || head.as_ref().is_paused())
    }

    pub(crate) fn needs_answer(&self, folder: &RunFolder) -> Result<bool> {
        Ok(self.read(folder)?.as_ref().family(self).needs_answer())
    }

    /// Times out each question of the family that has waited too long, as a driver would have.
    pub(crate) async fn expire_questions(&self, folder: &RunFolder) -> Result<bool> {
        let record = self.read(folder)?.record;
        let mut has_expired = false;
        for child in record.run().open_children() {
            let child = self.local.folder_of(&child.alias);
            has_expired |=
                child.journal().exists() && Box::pin(self.expire_questions(&child)).await?;
        }
        let is_due =
            record.run().needs_answer() && record.run().deadline().is_some_and(|at| at <= now());
        if (is_due || has_expired)
            && let Some(lock) = folder.lock_if_free().await?
        {
            self.feed(folder, Input::Tick).await?;
            self.settle(folder, &lock).await?;
            return Ok(true);
        }
        Ok(false)
    }
}
