//! Writes a version of the team's config into a folder, and loses no edit that the fleet lacks.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use hexfleet_kernel::text;
use hexfleet_protocol::api::team::TeamVersion;
use serde::Serialize;

use super::{TeamError, TeamFolder, check};
use crate::{Fleet, Notices, Result, refuse};

#[derive(Debug, PartialEq, Eq, Serialize)]
pub struct Pulled {
    pub version: u32,
    pub folder: PathBuf,
    /// By their paths in the folder. A file that was right already is in neither list.
    pub written: Vec<PathBuf>,
    pub removed: Vec<PathBuf>,
}

#[derive(PartialEq, Eq)]
struct File {
    content: Vec<u8>,
    is_program: bool,
}

/// With no `version`, it is the latest. With `force`, edits in `folder` are lost.
pub async fn pull(
    fleet: &Fleet,
    folder: &Path,
    version: Option<u32>,
    force: bool,
) -> Result<Pulled> {
    let history = super::history(fleet).await?.versions;
    let (version, files) = super::version(fleet, version).await?;
    let harness = match &files.harness {
        Some(id) => Some(fleet.blobs().get(id).await?.into()),
        None => None,
    };
    write(&TeamFolder { files, harness }, version, folder, &history, force)
}

pub(super) fn write(
    wanted: &TeamFolder,
    version: u32,
    folder: &Path,
    history: &[TeamVersion],
    force: bool,
) -> Result<Pulled> {
    let present = match TeamFolder::read(folder, &Notices::default()) {
        Err(_) if force || !folder.exists() => TeamFolder::default(),
        present => present?,
    };
    let digest = present.files.digest();
    let is_stored = history.iter().any(|earlier| earlier.digest == digest);
    let (present, mut wanted) = (files_of(&present)?, files_of(wanted)?);
    let lost = present.keys().filter(|path| wanted.get(*path) != present.get(*path));
    if let Some(files) = text::listed(lost.map(|path| path.display()))
        && !is_stored
        && !force
    {
        Err(TeamError::Edited { folder: folder.display().to_string(), files })?;
    }

    let removed: Vec<_> =
        present.keys().filter(|path| !wanted.contains_key(*path)).cloned().collect();
    wanted.retain(|path, file| present.get(path) != Some(file));
    for path in removed.iter().chain(wanted.keys()) {
        remove(folder, path)?;
    }
    for (path, File { content, is_program }) in &wanted {
        let path = folder.join(path);
        fs_err::create_dir_all(path.parent().unwrap_or(folder))?;
        fs_err::write(&path, content)?;
        if *is_program {
            fs_err::set_permissions(&path, PermissionsExt::from_mode(0o755))?;
        }
    }
    Ok(Pulled {
        version,
        folder: folder.to_owned(),
        written: wanted.into_keys().collect(),
        removed,
    })
}

/// A file is removed before it is written, so that a link is replaced, and what it leads to stays.
fn remove(folder: &Path, path: &Path) -> io::Result<()> {
    let other_name = path.starts_with("graphs").then(|| path.with_extension("yml"));
    for path in [path].into_iter().chain(other_name.as_deref()) {
        if folder.join(path).symlink_metadata().is_ok() {
            fs_err::remove_file(folder.join(path))?;
        }
    }
    // The next version may have a file where this one has a folder. Only an empty one is removed.
    for parent in path.ancestors().skip(1).filter(|parent| parent.components().count() > 1) {
        let _ = std::fs::remove_dir(folder.join(parent));
    }
    Ok(())
}

/// By their paths in the folder. The fleet has chosen those, so none is taken on trust.
fn files_of(TeamFolder { files, harness }: &TeamFolder) -> Result<BTreeMap<PathBuf, File>> {
    let plain = |text: &String| File { content: text.clone().into_bytes(), is_program: false };
    let mut all =
        BTreeMap::from_iter(files.config.iter().map(|text| ("config.yaml".into(), plain(text))));
    for (name, text) in &files.graphs {
        check::check_name(name)?;
        all.insert(format!("graphs/{name}.yaml").into(), plain(text));
    }
    for entry in tar::Archive::new(harness.as_deref().unwrap_or_default()).entries()? {
        let mut entry = entry?;
        let path = Path::new("harness").join(entry.path()?);
        if !path.components().all(|part| matches!(part, Component::Normal(_))) {
            return refuse(format!(
                "the team's harness has the path {path:?}, which leads out of it; an admin must push it again"
            ));
        }
        let mut file =
            File { content: Vec::new(), is_program: entry.header().mode()? & 0o100 != 0 };
        entry.read_to_end(&mut file.content)?;
        all.insert(path, file);
    }
    Ok(all)
}
