//! Answers someone who follows a run, without replaying its journal at every change.

use std::time::{Duration, Instant};

use hexfleet_ops::Result;
use hexfleet_protocol::api::StatusQuery;
use hexfleet_protocol::view::RunView;

use crate::folder::RunFolder;
use crate::journal::FileJournal;
use crate::{Local, WATCH_EVERY};

const STATUS_HOLD: Duration = Duration::from_secs(1);

/// What the latest view was made from.
pub(crate) struct Followed {
    folder: RunFolder,
    seq: u64,
    journal: FileJournal,
}

impl Local {
    pub(crate) async fn next_view(&self, folder: RunFolder, query: StatusQuery) -> Result<RunView> {
        // Only for whoever has that view, since a removed run's name may be taken by another.
        let journal = match self.followed.lock().take() {
            Some(kept) if kept.folder == folder && query.after == Some(kept.seq) => kept.journal,
            Some(_) | None => self.journal(),
        };
        let start = Instant::now();
        while query.after == Some(journal.read(&folder)?.record.seq())
            && start.elapsed() < STATUS_HOLD
        {
            tokio::time::sleep(WATCH_EVERY).await;
        }
        let view = journal.view(&folder, query.skip)?;
        *self.followed.lock() = Some(Followed { folder, seq: view.seq, journal });
        Ok(view)
    }
}

#[cfg(test)]
mod tests {
    use hexfleet_kernel::Input;
    use hexfleet_ops::project::Project;

    use super::*;

    const STORED: &str =
        include_str!("../../tests/formats/1/local/2026-12-25-paused/journal.jsonl");

    #[tokio::test]
    async fn a_follower_reads_only_what_is_new_and_a_newcomer_reads_all() {
        let temporary = tempfile::tempdir().unwrap();
        let folder = RunFolder(temporary.path().to_owned());
        let local = Local::new(Project::find(Default::default()).unwrap()).unwrap();
        let view = |after| local.next_view(folder.clone(), StatusQuery { after, skip: 0 });
        fs_err::write(folder.journal(), STORED).unwrap();
        let writer = local.journal();
        writer.read(&folder).unwrap();
        let seen = view(None).await.unwrap().seq;

        fs_err::write(folder.journal(), STORED.replacen('{', "?", 1)).unwrap();
        writer.feed(&folder, Input::Steer("more".to_owned())).await.unwrap();
        assert_eq!(view(Some(seen)).await.unwrap().seq, seen + 1);
        assert!(view(None).await.is_err_and(|error| error.is_unreadable()));
    }
}
