//! A stored journal, torn and damaged at random.

#[path = "../../tests/damage.rs"]
mod damage;

use hexfleet_engine::{SystemClock, next_entry};
use hexfleet_kernel::Input;
use hexfleet_protocol::journal::Actor;
use hexfleet_protocol::now;
use hexfleet_protocol::view::{Driving, RunRow, RunView};
use proptest::prelude::*;
use tempfile::TempDir;

use self::damage::{damaged, damages, seeded};
use crate::folder::RunFolder;

const STORED: &str = include_str!("../../tests/formats/1/local/2026-12-25-paused/journal.jsonl");

fn folder_with(journal: &[u8]) -> (TempDir, RunFolder) {
    let temporary = TempDir::new().unwrap();
    let folder = RunFolder(temporary.path().to_owned());
    fs_err::write(folder.journal(), journal).unwrap();
    (temporary, folder)
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_torn_journal_keeps_its_whole_lines_and_takes_more(
        end in STORED.find('\n').unwrap() + 1..=STORED.len(),
        zeros in 0..600usize,
    ) {
        let kept = &STORED.as_bytes()[..end];
        let whole = kept.iter().filter(|&&byte| byte == b'\n').count();
        // A crash can leave a file longer than what was written to it.
        let (_kept, folder) = folder_with(&[kept, &vec![0; zeros]].concat());
        let head = folder.fold(None).unwrap();
        let steer = Input::Steer("more".to_owned());
        let entry = next_entry(&SystemClock, &head.record, steer, Actor::Driver.into());
        let entry = entry.unwrap().unwrap();
        prop_assert!(folder.append(head.position, &entry).unwrap());
        prop_assert!(!folder.append(head.position, &entry).unwrap(), "a stale writer must lose");
        prop_assert_eq!(folder.entries().unwrap().len(), whole + 1);
    }

    #[test]
    fn a_damaged_journal_is_refused_or_can_be_shown_and_go_on(damages in damages()) {
        let (stored, driving) = (damaged(STORED, &damages), Driving::Crashed);
        for (end, _) in stored.match_indices('\n').step_by(2) {
            let (_kept, folder) = folder_with(&stored.as_bytes()[..=end]);
            let Ok(record) = folder.record() else { break };
            let (record, run) = (&*record, record.run());
            let view = RunView::new(record, &driving, 0, now());
            prop_assert_eq!(view.run_id, RunRow::new(run, &driving).run_id);
            let _ = (run.intent(), run.deadline());
            for input in [Input::Tick, Input::Cancel] {
                if let Ok(Some(entry)) = next_entry(&SystemClock, record, input, Actor::Driver.into()) {
                    prop_assert!(record.clone().apply(&entry).is_ok());
                }
            }
        }
    }
}
