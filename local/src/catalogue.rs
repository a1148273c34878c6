//! Keeps the overview of local runs up to date, by reading only the journals that can have changed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use hexfleet_ops::Result;
use hexfleet_protocol::now;
use hexfleet_protocol::view::{Catalogue, Overview, OverviewQuery, RunRow, Visible};

use crate::folder::RunFolder;
use crate::{Local, row};

/// A folder's time may be too coarse to show a second change so soon after a first.
const SETTLING: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(crate) struct Cache {
    catalogue: Catalogue,
    /// By folder, with its journal's time.
    known: BTreeMap<String, (Option<SystemTime>, Option<Arc<RunRow>>)>,
    /// The folders whose runs are unfinished, or are being made.
    open: BTreeSet<String>,
    /// The time of the folder of all runs, when that was last listed.
    listed: Option<SystemTime>,
}

fn modified(path: &std::path::Path) -> Option<SystemTime> {
    path.metadata().and_then(|found| found.modified()).ok()
}

impl Local {
    pub(crate) fn catalogued(&self, query: &OverviewQuery) -> Result<Overview> {
        let (mut cache, changed) = (self.cache.lock(), modified(&self.runs));
        let mut due = std::mem::take(&mut cache.open);
        if changed.is_some() && changed != cache.listed {
            let entries =
                fs_err::read_dir(&self.runs)?.flatten().filter(|entry| entry.path().is_dir());
            let names: BTreeSet<_> = entries.map(|entry| RunFolder(entry.path()).name()).collect();
            let is_current = |name: &&String| {
                cache.known.get(*name).is_some_and(|(at, _)| {
                    *at == modified(&RunFolder(self.runs.join(name)).journal())
                })
            };
            due.extend(
                names.iter().chain(cache.known.keys()).filter(|name| !is_current(name)).cloned(),
            );
            cache.listed = changed.filter(|at| at.elapsed().is_ok_and(|age| age > SETTLING));
        }
        for name in due {
            let folder = RunFolder(self.runs.join(&name));
            let at = modified(&folder.journal());
            let new = at.and_then(|_| row(&folder, &self.project.scope)).map(Arc::new);
            let old = cache.known.remove(&name).and_then(|(_, row)| row);
            cache.catalogue.replace(old.as_deref(), new.as_ref());
            if folder.0.exists() {
                let is_open = new.as_ref().map_or(at.is_none(), |row| row.disposition.is_none());
                if is_open {
                    cache.open.insert(name.clone());
                }
                cache.known.insert(name, (at, new));
            }
        }
        Ok(cache.catalogue.overview(query, &[], now(), &Visible::All))
    }
}
