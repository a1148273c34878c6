//! Lays a run's harness into an attempt's HOME, and sees afterwards whether it was left alone.

use std::io::{self, Read};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use hexfleet_kernel::BlobId;
use hexfleet_kernel::config::WorkerKind;
use hexfleet_kernel::plan::Harness;
use hexfleet_protocol::blobs::{BlobError, Blobs};
use serde_json::Value;
use tar::Archive;

use super::conversation::plain_file;
use hexfleet_agents::descriptor;

pub(super) struct Laid {
    pub(super) home: PathBuf,
    files: Vec<(PathBuf, Vec<u8>)>,
}

impl Laid {
    /// A confined attempt has `scratch` as HOME. Any other needs the user's logins and tools, so it
    /// gets a folder for [`Self::link_to_real_home`].
    pub(super) async fn lay(
        archive: &BlobId,
        blobs: &Blobs,
        scratch: &Path,
        confined: bool,
    ) -> Result<Self, BlobError> {
        let home = if confined { scratch.to_owned() } else { scratch.join("home") };
        let tar = tempfile::NamedTempFile::new()?;
        blobs.get_file(archive, tar.path()).await?;
        let mut files = Vec::new();
        fs_err::create_dir_all(&home)?;
        for entry in Archive::new(tar.take(2 * Harness::MAX_BYTES)).entries()? {
            let mut entry = entry?;
            let Some(path) = plain_file(&entry)? else { continue };
            let mode = if entry.header().mode()? & 0o100 == 0 { 0o644 } else { 0o755 };
            let (to, mut content) = (home.join(&path), Vec::new());
            entry.read_to_end(&mut content)?;
            fs_err::create_dir_all(to.parent().unwrap_or(&home))?;
            fs_err::write(&to, &content)?;
            fs_err::set_permissions(to, PermissionsExt::from_mode(mode))?;
            files.push((path, content));
        }
        Ok(Self { home, files })
    }

    /// All that the harness lacks becomes a link into the user's own HOME.
    pub(super) fn link_to_real_home(&self) -> io::Result<()> {
        std::env::home_dir().map_or(Ok(()), |real| link_the_rest(&real, &self.home))
    }

    /// Call this once the sandbox is closed.
    pub(super) fn tampered(&self) -> Vec<String> {
        let changed =
            self.files.iter().filter(|(path, laid)| !is_intact(&self.home.join(path), laid));
        changed.map(|(path, _)| format!("~/{}", path.display())).collect()
    }
}

fn link_the_rest(real: &Path, home: &Path) -> io::Result<()> {
    for entry in std::fs::read_dir(real).into_iter().flatten() {
        let name = entry?.file_name();
        match home.join(&name).symlink_metadata() {
            Ok(laid) if laid.is_dir() => link_the_rest(&real.join(&name), &home.join(&name))?,
            Ok(_) => {}
            Err(_) => symlink(real.join(&name), home.join(&name))?,
        }
    }
    Ok(())
}

/// A CLI may lay its JSON settings out anew, or add lines of its own to its TOML.
fn is_intact(path: &Path, laid: &[u8]) -> bool {
    if !path
        .symlink_metadata()
        .is_ok_and(|found| found.is_file() && found.len() <= Harness::MAX_BYTES)
    {
        return false;
    }
    let Ok(now) = std::fs::read(path) else { return false };
    let json = |bytes| serde_json::from_slice::<Value>(bytes).ok();
    match path.extension().and_then(|extension| extension.to_str()) {
        _ if now == laid => true,
        Some("json") => json(&now).is_some_and(|now| Some(now) == json(laid)),
        Some("toml") => users_lines(&now) == users_lines(laid),
        _ => false,
    }
}

/// The lines of a TOML file that no CLI adds by itself.
fn users_lines(toml: &[u8]) -> Vec<String> {
    let starts = WorkerKind::AGENT_CLIS.iter().flat_map(|&kind| descriptor(kind).own_toml_lines);
    let is_added =
        |line: &str| line.is_empty() || starts.clone().any(|start| line.starts_with(start));
    String::from_utf8_lossy(toml)
        .lines()
        .filter(|line| !is_added(line))
        .map(str::to_owned)
        .collect()
}
