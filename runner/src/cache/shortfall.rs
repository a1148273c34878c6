//! Finds what a `setup` has done that no entry can stand in for.

use std::path::Path;
use std::{fmt, io};

use hexfleet_kernel::text;
use hexfleet_snapshot::{Leavings, in_background};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use walkdir::{DirEntry, WalkDir};

/// Why `setup` has to run again on top of its entry.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Shortfall {
    /// It changes these files, which git does not ignore.
    Edits(String),
    /// It installs these packages as copies of folders of the project, so any edit outdates it.
    CopiesCode(String),
    /// Without a container it has left no ignored file, so its work lies where no entry reaches.
    InstallsElsewhere,
}

impl Shortfall {
    /// `left` is what `setup` has left in the working tree `root`.
    pub(crate) async fn of(
        left: &Leavings,
        root: &Path,
        is_confined: bool,
    ) -> io::Result<Option<Self>> {
        let tops = Vec::from_iter(left.ignored.iter().map(|top| root.join(top)));
        let copies = in_background(root, move |_| {
            let environments =
                tops.iter().filter(|top| top.join("pyvenv.cfg").symlink_metadata().is_ok());
            let files = environments
                .flat_map(|top| WalkDir::new(top).follow_root_links(false).max_depth(5))
                .flatten();
            Ok(text::listed(files.filter_map(|found| copied_package(&found))))
        });
        let elsewhere =
            (!is_confined && left.ignored.is_empty()).then_some(Self::InstallsElsewhere);
        let edits = text::listed(&left.edits).map(Self::Edits);
        Ok(copies.await?.map(Self::CopiesCode).or(edits).or(elsewhere))
    }
}

/// pip and uv note the source of a package in .venv/lib/pythonX.Y/site-packages/NAME.dist-info.
fn copied_package(found: &DirEntry) -> Option<String> {
    let is_note = found.file_name() == "direct_url.json" && found.file_type().is_file();
    if !is_note || found.metadata().ok()?.len() > 4096 {
        return None;
    }
    let note: Value = serde_json::from_slice(&std::fs::read(found.path()).ok()?).ok()?;
    let is_copy = note["dir_info"].is_object() && note["dir_info"]["editable"] != true;
    let package = found.path().parent()?.file_stem()?.to_string_lossy();
    is_copy.then(|| package.into_owned())
}

impl fmt::Display for Shortfall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Edits(files) => write!(
                f,
                "it changes files that git does not ignore; ignore them, or commit them as it leaves them: {files}"
            ),
            Self::CopiesCode(packages) => write!(
                f,
                "it installs a copy of the project's own code, which goes stale; install these with pip's `-e` or uv's `editable = true`: {packages}"
            ),
            Self::InstallsElsewhere => f.write_str(
                "it leaves no ignored file in the project, and without a container an entry keeps nothing else",
            ),
        }
    }
}
