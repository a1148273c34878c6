//! Reads a folder that has a team's `config.yaml`, `graphs/` and `harness/`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use hexfleet_kernel::plan::MAX_SOURCE_BYTES;
use hexfleet_protocol::api::team::TeamFiles;
use hexfleet_protocol::blobs::{Blobs, Content};

use super::{TeamError, check};
use crate::project::{self, TeamLayer, UserFile, shown};
use crate::{Notices, Result};

#[derive(Default)]
pub struct TeamFolder {
    pub files: TeamFiles,
    /// The tar that `files` name.
    pub(super) harness: Option<Arc<[u8]>>,
}

impl TeamFolder {
    /// Its errors name the files as they lie in `folder`.
    pub fn checked(folder: &Path, notices: &Notices) -> Result<Self> {
        let read = Self::read(folder, notices)?;
        if read.files.is_empty() {
            Err(TeamError::Empty(folder.display().to_string()))?;
        }
        let label = folder.join("").display().to_string();
        check::check(&TeamLayer { label, version: None, files: read.files.clone() }, notices)?;
        Ok(read)
    }

    pub(super) fn read(folder: &Path, notices: &Notices) -> Result<Self> {
        if !folder.is_dir() {
            Err(TeamError::NoFolder(folder.display().to_string()))?;
        }
        let mut read = Self::default();
        for path in entries_of(folder)? {
            match path.file_name().unwrap_or_default().to_string_lossy().as_ref() {
                "config.yaml" => read.files.config = Some(text_of(&path)?),
                "graphs" => read.files.graphs = graphs_in(&path, notices)?,
                "harness" => read.take_harness(&path, notices)?,
                name if ["config.yml", "config.yaml", "config.yaml.txt"]
                    .contains(&&*name.to_lowercase()) =>
                {
                    Err(TeamError::MisnamedConfig(shown(&path)))?;
                }
                name if name.ends_with(".yaml") || name.ends_with(".yml") => {
                    notices
                        .warn(format!("{} is left out; a graph belongs in graphs/", shown(&path)));
                }
                _ => {}
            }
        }
        Ok(read)
    }

    fn take_harness(&mut self, folder: &Path, notices: &Notices) -> Result<()> {
        let frozen = project::harness_of_folder(folder, folder, notices)?;
        let archive = frozen.archive.unwrap_or_default();
        // git keeps no empty folder, so one must count as none, or two clones would differ.
        if tar::Archive::new(&archive[..]).entries()?.next().is_some() {
            self.files.harness = Some(frozen.harness.archive);
            self.harness = Some(archive);
        }
        Ok(())
    }

    /// Returns the files, which then name nothing that `blobs` lack.
    pub async fn store_harness(&self, blobs: &Blobs) -> Result<&TeamFiles> {
        if let Some(archive) = &self.harness {
            blobs.put(Content::Bytes(Arc::clone(archive))).await?;
        }
        Ok(&self.files)
    }
}

fn graphs_in(folder: &Path, notices: &Notices) -> Result<BTreeMap<String, String>> {
    let mut graphs = BTreeMap::new();
    for path in entries_of(folder)? {
        let file = path.file_name().unwrap_or_default().to_string_lossy();
        let Some((name, "yaml" | "yml")) = file.rsplit_once('.') else {
            notices.warn(format!(
                "{} is left out, since only the .yaml files directly in graphs/ are graphs",
                shown(&path)
            ));
            continue;
        };
        if graphs.insert(name.to_owned(), text_of(&path)?).is_some() {
            Err(TeamError::TwoFiles(shown(&folder.join(name))))?;
        } else if graphs.len() > check::MAX_GRAPHS {
            Err(TeamError::TooLarge)?;
        }
    }
    Ok(graphs)
}

/// In order, and without the hidden ones that editors, macOS and Kubernetes leave.
fn entries_of(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in fs_err::read_dir(folder)? {
        let entry = entry?;
        if !entry.file_name().as_encoded_bytes().starts_with(b".") {
            paths.push(entry.path());
        }
    }
    paths.sort();
    Ok(paths)
}

fn text_of(path: &Path) -> Result<String> {
    UserFile::open(path, MAX_SOURCE_BYTES)?.into_text()
}
