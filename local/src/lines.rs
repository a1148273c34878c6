//! A local run's journal on disk: a file with one decision per line.
//!
//! The driver and any verb may append, each under the file's lock. A last line with no newline was
//! torn by a crash before anyone acted on it, so readers skip it and the next writer removes it.

use std::io::{Read, Seek, SeekFrom, Write};
use std::sync::Arc;

use fs_err::{File, OpenOptions};
use hexfleet_engine::Head;
use hexfleet_ops::{Error, Result};
use hexfleet_protocol::journal::{DecodeError, Entry};
use hexfleet_protocol::record::{Record, RecordError};
use hexfleet_protocol::to_json;

use crate::folder::RunFolder;

impl RunFolder {
    /// The journal appears whole, or not at all.
    pub(crate) fn create_journal(&self, entries: &[Entry]) -> Result<()> {
        let (path, partial) = (self.journal(), self.journal().with_extension("partial"));
        write_lines(&mut File::create(&partial)?, entries)?;
        fs_err::rename(partial, &path)?;
        for folder in path.ancestors().skip(1).take(2) {
            File::open(folder)?.sync_all()?;
        }
        Ok(())
    }

    /// Adds `entry` if the whole lines end at the offset `after`, and returns whether they did.
    pub(crate) fn append(&self, after: u64, entry: &Entry) -> Result<bool> {
        let mut file = OpenOptions::new().append(true).open(self.journal())?;
        file.file().lock()?;
        let appended = self.read_after(after).and_then(|(others, _)| {
            if others.is_empty() {
                file.set_len(after)?;
                write_lines(&mut file, std::slice::from_ref(entry))?;
            }
            Ok(others.is_empty())
        });
        // Closing is not enough: a child that is being started holds the file for a moment too.
        file.file().unlock()?;
        appended
    }

    pub(crate) fn entries(&self) -> Result<Vec<Entry>> {
        Ok(self.read_after(0)?.0)
    }

    pub(crate) fn record(&self) -> Result<Arc<Record>> {
        Ok(self.fold(None)?.record)
    }

    /// Folds the lines that follow `known`, or all of them.
    pub(crate) fn fold(&self, known: Option<Head>) -> Result<Head> {
        let (entries, position) =
            self.read_after(known.as_ref().map_or(0, |head| head.position))?;
        let unfoldable = |error: RecordError| self.unreadable(error.to_string(), false);
        let Some(Head { mut record, .. }) = known else {
            let record = Arc::new(Record::replay(&entries).map_err(unfoldable)?);
            return Ok(Head { record, position });
        };
        for entry in &entries {
            Arc::make_mut(&mut record).apply(entry).map_err(unfoldable)?;
        }
        Ok(Head { record, position })
    }

    /// The whole lines after `offset`, and where they end.
    fn read_after(&self, offset: u64) -> Result<(Vec<Entry>, u64)> {
        let (mut file, mut bytes) = (File::open(self.journal())?, Vec::new());
        file.seek(SeekFrom::Start(offset))?;
        file.read_to_end(&mut bytes)?;
        bytes.truncate(bytes.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1));

        let entries = bytes.split_inclusive(|&byte| byte == b'\n').map(Entry::decode);
        match entries.collect::<Result<_, DecodeError>>() {
            Ok(entries) => Ok((entries, offset + bytes.len() as u64)),
            Err(error) => Err(self.unreadable(error.to_string(), error.is_newer())),
        }
    }

    fn unreadable(&self, why: String, is_newer: bool) -> Error {
        Error::Unreadable { path: self.journal(), why, is_newer }
    }
}

pub(crate) fn write_lines(file: &mut File, values: &[impl serde::Serialize]) -> Result<()> {
    let lines = values.iter().flat_map(|value| [to_json(value), b"\n".to_vec()]);
    file.write_all(&lines.collect::<Vec<_>>().concat())?;
    Ok(file.sync_data()?)
}
