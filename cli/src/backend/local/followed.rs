//! Answers someone who follows a run, without replaying its journal at every change.

use std::time::{Duration, Instant};

use hexfleet_protocol::api::StatusQuery;
use hexfleet_protocol::now;
use hexfleet_protocol::view::RunView;

use super::family::Relatives;
use super::folder::RunFolder;
use super::journal::Journal;
use super::{Local, WATCH_EVERY, slots};
use crate::error::Result;

const STATUS_HOLD: Duration = Duration::from_secs(1);

/// What the latest view was made from.
pub(super) struct Followed {
    folder: RunFolder,
    journal: Journal,
    lookup: Relatives,
}

impl Local {
    pub(super) async fn next_view(&self, folder: RunFolder, query: StatusQuery) -> Result<RunView> {
        let is_seen = |journal: &Journal| query.after == Some(journal.record().seq());
        // Only for whoever has that view, since a removed run's name may be taken by another.
        let kept = self.followed.lock().take();
        let Followed { folder, mut journal, lookup } =
            match kept.filter(|kept| kept.folder == folder && is_seen(&kept.journal)) {
                Some(kept) => kept,
                None => {
                    let journal = Journal::open(&folder.journal())?;
                    Followed { folder, journal, lookup: self.relatives() }
                }
            };

        let start = Instant::now();
        journal.refresh()?;
        while is_seen(&journal) && start.elapsed() < STATUS_HOLD {
            tokio::time::sleep(WATCH_EVERY).await;
            journal.refresh()?;
        }
        // In this order: a driver ends its run before it lets go of the lock.
        let driving = folder.driving();
        journal.refresh()?;

        let view = RunView::new(journal.record(), &driving, query.skip, now())
            .with_family(journal.run(), &lookup);
        let view = RunView { place: slots::place_now(&self.project, journal.run().spec()), ..view };
        *self.followed.lock() = Some(Followed { folder, journal, lookup });
        Ok(view)
    }
}

#[cfg(test)]
mod tests {
    use hexfleet_kernel::Input;
    use hexfleet_protocol::journal::Actor;

    use super::*;
    use crate::project::Project;

    const STORED: &str =
        include_str!("../../../../tests/formats/1/local/2026-12-25-paused/journal.jsonl");

    #[tokio::test]
    async fn a_follower_reads_only_what_is_new_and_a_newcomer_reads_all() {
        let temporary = tempfile::tempdir().unwrap();
        let folder = RunFolder(temporary.path().to_owned());
        let local = Local::new(Project::of_nobody()).unwrap();
        let view = |after| local.next_view(folder.clone(), StatusQuery { after, skip: 0 });
        fs_err::write(folder.journal(), STORED).unwrap();
        let mut writer = Journal::open(&folder.journal()).unwrap();
        let seen = view(None).await.unwrap().seq;

        fs_err::write(folder.journal(), STORED.replacen('{', "?", 1)).unwrap();
        writer.decide(Input::Steer("more".to_owned()), Actor::Driver.into()).unwrap();
        assert_eq!(view(Some(seen)).await.unwrap().seq, seen + 1);
        assert!(view(None).await.is_err_and(|error| error.is_unreadable()));
    }
}
