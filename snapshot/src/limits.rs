//! How much may travel. A refusal comes before the slow work, and names the largest files.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};

use hexfleet_kernel::text;
use hexfleet_protocol::blobs::MAX_BLOB_BYTES;

use crate::packs::Range;
use crate::store::Store;
use crate::{Error, Result};

/// The files may come to this much, and the history to as much again.
pub(crate) const MAX_BYTES: u64 = if cfg!(test) { 4 << 20 } else { MAX_BLOB_BYTES };
const NAMED: usize = 5;

pub(crate) fn check_files<'a>(root: &Path, paths: impl Iterator<Item = &'a PathBuf>) -> Result<()> {
    let sized = paths
        .filter_map(|path| Some((root.join(path).symlink_metadata().ok()?.len(), path.display())));
    let remedy = "List what is not needed in .gitignore";
    check(sized.collect(), "the files to be copied come to", remedy)
}

pub(crate) async fn check_history(store: &Store, history: &Range) -> Result<()> {
    // "size: KIB" and "size-pack: KIB" of each folder of objects are a cheap upper bound.
    let mut kibibytes = 0;
    for objects in store.borrowed()? {
        let git = store.git.clone().env("GIT_OBJECT_DIRECTORY", objects);
        let counts = git.call(&["count-objects", "-v"]).text().await?;
        let sizes = counts.lines().filter(|line| line.starts_with("size"));
        kibibytes +=
            sizes.filter_map(|line| line.rsplit(' ').next()?.parse::<u64>().ok()).sum::<u64>();
    }
    if kibibytes * 1024 <= MAX_BYTES {
        return Ok(());
    }

    let measure = store.git.call(&["cat-file", "--batch-check=%(objectsize:disk) %(rest)"]);
    let listing = measure.input(history.list(store).await?).text().await?;
    let sized = listing.lines().filter_map(|line| {
        let (bytes, path) = line.split_once(' ')?;
        Some((bytes.parse().ok()?, path))
    });
    let remedy = "Run from a shallow clone, made with `git clone --depth 1`";
    check(sized.collect(), "the history comes to", remedy)
}

fn check(
    mut sized: Vec<(u64, impl std::fmt::Display)>,
    what: &'static str,
    remedy: &'static str,
) -> Result<()> {
    let bytes = sized.iter().map(|(bytes, _)| *bytes).fold(0, u64::saturating_add);
    if bytes <= MAX_BYTES {
        return Ok(());
    }
    sized.sort_by_key(|(bytes, _)| Reverse(*bytes));
    let largest =
        sized.iter().take(NAMED).map(|(bytes, path)| format!("{path} ({})", text::size(*bytes)));
    Err(Error::TooLarge { what, bytes, largest: text::some_of(largest), remedy })
}
