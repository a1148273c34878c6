//! Freezes the `harness:` folder. No credential may go with it, since everyone on a fleet can read it.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;

use hexfleet_kernel::BlobId;
use hexfleet_kernel::config::WorkerKind;
use hexfleet_kernel::plan::{Harness, MAX_SOURCE_BYTES};
use hexfleet_kernel::text;
use hexfleet_protocol::blobs::{BlobError, Blobs, Content, Hasher};
use serde_json::Value;
use walkdir::WalkDir;

use super::cloned::HARNESS;
use super::{SettingsError, shown};
use crate::{Notices, Result};

/// Files and folders in which programs other than agent CLIs keep logins.
const LOGINS: [&str; 10] = [
    ".netrc",
    ".git-credentials",
    ".npmrc",
    ".pypirc",
    ".env",
    ".ssh",
    ".aws",
    ".gnupg",
    ".docker",
    "hosts.yml",
];
/// Each starts a key, if a long run of letters follows it.
const KEY_STARTS: [&str; 5] = ["sk-ant-", "sk-proj-", "ghp_", "github_pat_", "PRIVATE KEY-----\n"];
const KEY_LENGTH: usize = 30;

pub struct FrozenHarness {
    pub harness: Harness,
    /// The tar, unless it is stored already. It is the same for the same files.
    pub archive: Option<Arc<[u8]>>,
}

struct Archive {
    tar: tar::Builder<Vec<u8>>,
    files: usize,
    left_out: Vec<String>,
}

/// `root` is the project's folder.
pub(crate) fn of_folder(folder: &Path, root: &Path, notices: &Notices) -> Result<FrozenHarness> {
    if !folder.is_dir() {
        Err(SettingsError::NoHarness(shown(folder)))?;
    }
    let mut archive = Archive::new();
    let mut left_out = Vec::new();
    let walk = WalkDir::new(folder).min_depth(1).follow_links(true).sort_by_file_name().into_iter();
    let wanted = walk.filter_entry(|entry| {
        let target = entry.path().canonicalize().unwrap_or_default();
        if is_login(entry.file_name()) || (entry.path_is_symlink() && target.iter().any(is_login)) {
            left_out.push(shown(entry.path()));
            return false;
        }
        !is_clutter(entry.file_name())
    });
    for entry in wanted {
        let path = entry.map_err(std::io::Error::from)?.into_path();
        let found = fs_err::metadata(&path)?;
        if found.is_file() {
            archive.check_room(found.len(), &shown(&path))?;
            let is_program = found.permissions().mode() & 0o100 != 0;
            let inside = path.strip_prefix(folder).unwrap_or(&path);
            archive.add(inside, &shown(&path), &fs_err::read(&path)?, is_program)?;
        }
    }
    let inside = folder.strip_prefix(root).ok().map(|path| format!("{}/", path.display()));
    Archive { left_out, ..archive }.finish(inside, notices)
}

/// `files` are those of a clone's `.hex/`, which messages call `label`.
pub(super) fn of_clone(
    files: &BTreeMap<String, Vec<u8>>,
    label: &str,
    notices: &Notices,
) -> Result<FrozenHarness> {
    let mut archive = Archive::new();
    for (path, content) in files {
        let Some(inside) = path.strip_prefix("harness/").map(Path::new) else { continue };
        let name = format!("{label}:.hex/{path}");
        if inside.iter().any(is_login) {
            archive.left_out.push(name);
        } else if !inside.iter().any(is_clutter) {
            archive.check_room(content.len() as u64, &name)?;
            archive.add(inside, &name, content, false)?;
        }
    }
    if !files.keys().any(|path| path.starts_with("harness/")) {
        Err(SettingsError::NoHarness(format!("{label}:{HARNESS}")))?;
    }
    archive.finish(Some(format!("{HARNESS}/")), notices)
}

/// Holds a tar that a caller has stored to the rules for a folder, and stores what is left of it.
pub(crate) async fn checked_harness(
    sent: &BlobId,
    blobs: &Blobs,
    notices: &Notices,
) -> Result<BlobId> {
    let tar = match blobs.get(sent).await {
        Err(BlobError::Missing(_)) => Err(SettingsError::HarnessNotStored(sent.clone()))?,
        tar => tar?,
    };
    let frozen = of_tar(&tar)?.finish(None, notices)?;
    Ok(blobs.put(Content::Bytes(frozen.archive.unwrap_or_default())).await?)
}

fn of_tar(tar: &[u8]) -> Result<Archive> {
    let mut archive = Archive::new();
    for entry in tar::Archive::new(tar).entries().map_err(SettingsError::NoTar)? {
        let mut entry = entry.map_err(SettingsError::NoTar)?;
        let path = entry.path().map_err(SettingsError::NoTar)?.into_owned();
        let path = path.strip_prefix(".").unwrap_or(&path);
        let name = path.display().to_string();
        if path.iter().any(is_login) {
            archive.left_out.push(name);
        } else if entry.header().entry_type().is_file() && !path.iter().any(is_clutter) {
            archive.check_room(entry.size(), &name)?;
            let mut content = Vec::new();
            entry.read_to_end(&mut content).map_err(SettingsError::NoTar)?;
            archive.add(
                path,
                &name,
                &content,
                entry.header().mode().is_ok_and(|mode| mode & 0o100 != 0),
            )?;
        }
    }
    Ok(archive)
}

impl Archive {
    fn new() -> Self {
        Self { tar: tar::Builder::new(Vec::new()), files: 0, left_out: Vec::new() }
    }

    fn check_room(&self, bytes: u64, name: &str) -> Result<()> {
        if bytes > MAX_SOURCE_BYTES as u64
            || self.files >= Harness::MAX_FILES
            || self.tar.get_ref().len() as u64 > Harness::MAX_BYTES
        {
            Err(SettingsError::HarnessTooLarge { file: name.to_owned() })?;
        }
        Ok(())
    }

    fn add(&mut self, path: &Path, name: &str, content: &[u8], is_program: bool) -> Result<()> {
        if holds_a_key(&String::from_utf8_lossy(content)) {
            Err(SettingsError::KeyInHarness(name.to_owned()))?;
        }
        let mut header = tar::Header::new_gnu();
        header.set_mode(if is_program || content.starts_with(b"#!") { 0o755 } else { 0o644 });
        header.set_size(content.len() as u64);
        self.files += 1;
        Ok(self.tar.append_data(&mut header, path, content)?)
    }

    fn finish(self, folder: Option<String>, notices: &Notices) -> Result<FrozenHarness> {
        if !self.left_out.is_empty() {
            let files = text::some_of(self.left_out);
            notices
                .warn(format!("these may hold logins, and are left out of the harness: {files}"));
        }
        let archive = self.tar.into_inner()?;
        let harness = Harness { archive: Hasher::of(&archive), folder };
        Ok(FrozenHarness { harness, archive: Some(archive.into()) })
    }
}

fn is_clutter(name: &OsStr) -> bool {
    name == ".git" || name == ".DS_Store"
}

fn is_login(name: &OsStr) -> bool {
    let of_agents = WorkerKind::AGENT_CLIS.iter().flat_map(|kind| kind.profile().login_files);
    LOGINS.iter().chain(of_agents).any(|login| name == *login)
        || name.as_encoded_bytes().starts_with(b".env.")
}

fn holds_a_key(text: &str) -> bool {
    let is_long = |rest: &str| {
        rest.bytes()
            .take_while(|byte| byte.is_ascii_alphanumeric() || b"_-+/".contains(byte))
            .count()
            >= KEY_LENGTH
    };
    let mut variables = WorkerKind::AGENT_CLIS.iter().flat_map(|kind| kind.credentials());
    let settings: Value =
        serde_json::from_str(text.trim_start_matches('\u{feff}')).unwrap_or_default();
    KEY_STARTS.iter().any(|start| text.replace('\r', "").split(start).skip(1).any(is_long))
        || variables.any(|name| {
            settings["env"][name].is_string()
                || std::env::var(name).is_ok_and(|value| value.len() >= 12 && text.contains(&value))
        })
}
