//! A local run's journal: a file with one decision per line.
//!
//! The driver and any verb may append, each under the file's lock. A last line with no newline was
//! torn by a crash before anyone acted on it, so readers skip it and the next writer removes it.

use std::io::{Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use fs_err::{File, OpenOptions};
use hexfleet_kernel::{Input, Run};
use hexfleet_protocol::journal::{Cause, DecodeError, Entry};
use hexfleet_protocol::record::Record;
use hexfleet_protocol::to_json;

use crate::error::{Error, Result};

pub(super) struct Journal {
    path: PathBuf,
    record: Record,
    /// The length of the whole lines that `record` holds.
    folded: u64,
}

impl Journal {
    /// The file appears whole, or not at all.
    pub(super) fn create(path: &Path, entries: &[Entry]) -> Result<Self> {
        let partial = path.with_extension("partial");
        write_lines(&mut File::create(&partial)?, entries)?;
        fs_err::rename(partial, path)?;
        for folder in path.ancestors().skip(1).take(2) {
            File::open(folder)?.sync_all()?;
        }
        Self::open(path)
    }

    /// That of a new run.
    pub(super) fn begin(path: &Path, first: Entry) -> Result<Self> {
        let journal = Self::create(path, std::slice::from_ref(&first))?;
        hexfleet_telemetry::export_entry(journal.record(), &first);
        Ok(journal)
    }

    pub(super) fn open(path: &Path) -> Result<Self> {
        let (entries, folded) = read(path, 0)?;
        let record = Record::replay(&entries).map_err(|error| unreadable(path, error))?;
        Ok(Self { path: path.to_owned(), record, folded })
    }

    pub(super) fn entries(path: &Path) -> Result<Vec<Entry>> {
        read(path, 0).map(|(entries, _)| entries)
    }

    pub(super) fn record(&self) -> &Record {
        &self.record
    }

    pub(super) fn run(&self) -> &Run {
        self.record.run()
    }

    /// Takes in what other processes have added.
    pub(super) fn refresh(&mut self) -> Result<()> {
        let (entries, folded) = read(&self.path, self.folded)?;
        self.folded = folded;
        entries
            .iter()
            .try_for_each(|entry| self.record.apply(entry))
            .map_err(|error| unreadable(&self.path, error))
    }

    /// On success, what `input` leads to is on disk.
    pub(super) fn decide(&mut self, input: Input, cause: Cause) -> Result<()> {
        // Its trace goes on at the fleet, which will end it.
        let is_traced = !matches!(input, Input::Leave { .. });
        let mut file = OpenOptions::new().append(true).open(&self.path)?;
        file.file().lock()?;
        let decided = self.refresh().and_then(|()| {
            let Some(entry) = self.record.decide(input, cause)? else { return Ok(None) };
            file.set_len(self.folded)?;
            write_lines(&mut file, &[&entry]).map(|()| Some(entry))
        });
        // Closing is not enough: a child that is being started holds the file for a moment too.
        file.file().unlock()?;
        let entry = decided?;
        self.refresh()?;
        entry
            .iter()
            .filter(|_| is_traced)
            .for_each(|entry| hexfleet_telemetry::export_entry(&self.record, entry));
        Ok(())
    }
}

pub(super) fn write_lines(file: &mut File, values: &[impl serde::Serialize]) -> Result<()> {
    let lines = values.iter().flat_map(|value| [to_json(value), b"\n".to_vec()]);
    file.write_all(&lines.collect::<Vec<_>>().concat())?;
    Ok(file.sync_data()?)
}

/// The whole lines after `offset`, and where they end.
fn read(path: &Path, offset: u64) -> Result<(Vec<Entry>, u64)> {
    let (mut file, mut bytes) = (File::open(path)?, Vec::new());
    file.seek(SeekFrom::Start(offset))?;
    file.read_to_end(&mut bytes)?;
    bytes.truncate(bytes.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1));

    let entries = bytes
        .split_inclusive(|&byte| byte == b'\n')
        .map(Entry::decode)
        .collect::<Result<_, DecodeError>>();
    Ok((
        entries.map_err(|error| Error::Unreadable {
            path: path.to_owned(),
            why: error.to_string(),
            is_newer: error.is_newer(),
        })?,
        offset + bytes.len() as u64,
    ))
}

fn unreadable(path: &Path, why: impl std::fmt::Display) -> Error {
    Error::Unreadable { path: path.to_owned(), why: why.to_string(), is_newer: false }
}
