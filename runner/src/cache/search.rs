//! Reads a new entry's files once, for secrets and for the paths of the folders that it was made in.

use std::ffi::{OsStr, OsString};
use std::io::{self, Read};
use std::path::Path;

use hexfleet_snapshot::Secret;
use memchr::memmem::Finder;
use walkdir::WalkDir;

const WINDOW: u64 = 1 << 20;
/// A file that is rewritten is held in memory. Those that name a path are far smaller.
const MAX_REWRITTEN_BYTES: u64 = 16 << 20;

#[derive(Default)]
pub(super) struct Found {
    /// The text files that have one of the paths.
    pub(super) mentions: Vec<OsString>,
    /// Which secret is in which file.
    pub(super) leak: Option<String>,
}

pub(super) fn search(root: &Path, paths: &[&OsStr], secrets: &[Secret]) -> io::Result<Found> {
    let mut found = Found::default();
    if paths.is_empty() && secrets.is_empty() {
        return Ok(found);
    }
    let values = secrets.iter().map(|secret| secret.value.as_bytes());
    let needles =
        values.chain(paths.iter().map(|path| path.as_encoded_bytes())).chain([&b"\0"[..]]);
    let needles = Vec::from_iter(needles.map(Finder::new));
    for entry in WalkDir::new(root).min_depth(1) {
        let entry = entry?;
        let path = entry.path().strip_prefix(root).map_err(io::Error::other)?;
        let mut has = vec![false; needles.len()];
        if entry.file_type().is_file() {
            look_through(fs_err::File::open(entry.path())?, &needles, &mut has)?;
            if let [has_paths @ .., false] = &has[secrets.len()..]
                && has_paths.contains(&true)
                && entry.metadata()?.len() <= MAX_REWRITTEN_BYTES
            {
                found.mentions.push(path.into());
            }
        } else if entry.file_type().is_symlink() {
            look_through(
                fs_err::read_link(entry.path())?.as_os_str().as_encoded_bytes(),
                &needles,
                &mut has,
            )?;
        }
        look_through(entry.file_name().as_encoded_bytes(), &needles, &mut has)?;
        if let Some((secret, _)) = secrets.iter().zip(has).find(|(_, is_there)| *is_there) {
            found.leak.get_or_insert(format!(
                "the secret {} is in {}",
                secret.name,
                path.display()
            ));
        }
    }
    Ok(found)
}

/// Sets `has` for each of the `needles` that is in `content`.
fn look_through(mut content: impl Read, needles: &[Finder], has: &mut [bool]) -> io::Result<()> {
    let overlap = needles.iter().map(|needle| needle.needle().len()).max().unwrap_or(0);
    let mut window = Vec::new();
    while (&mut content).take(WINDOW).read_to_end(&mut window)? > 0 {
        for (needle, has) in needles.iter().zip(&mut *has) {
            *has = *has || needle.find(&window).is_some();
        }
        window.drain(..window.len().saturating_sub(overlap));
    }
    Ok(())
}
