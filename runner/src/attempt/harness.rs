//! Lays a run's harness into an attempt's HOME, and sees afterwards whether it was left alone.

use std::io::{self, Read};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Component, Path, PathBuf};

use hexfleet_kernel::{BlobId, Harness};
use hexfleet_protocol::blobs::{BlobError, Blobs};
use serde_json::Value;
use tar::Archive;

pub(super) struct Laid {
    pub(super) home: PathBuf,
    files: Vec<(PathBuf, Vec<u8>)>,
}

impl Laid {
    /// A confined attempt has `scratch` as HOME. Any other needs the user's logins and tools, so it
    /// gets a folder in which all that the harness lacks is a link into the real one.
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
            let (mut entry, mut content) = (entry?, Vec::new());
            let (path, is_program) =
                (entry.path()?.into_owned(), entry.header().mode()? & 0o100 != 0);
            if entry.header().entry_type().is_file()
                && path.components().all(|part| matches!(part, Component::Normal(_)))
            {
                let to = home.join(&path);
                entry.read_to_end(&mut content)?;
                fs_err::create_dir_all(to.parent().unwrap_or(&home))?;
                fs_err::write(&to, &content)?;
                fs_err::set_permissions(
                    to,
                    PermissionsExt::from_mode(if is_program { 0o755 } else { 0o644 }),
                )?;
                files.push((path, content));
            }
        }
        if let Some(real) = std::env::home_dir().filter(|_| !confined) {
            link_the_rest(&real, &home)?;
        }
        Ok(Self { home, files })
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

/// A CLI may lay its own JSON out anew, and codex adds the projects that it has seen to its TOML.
fn is_intact(path: &Path, laid: &[u8]) -> bool {
    let is_file = path
        .symlink_metadata()
        .is_ok_and(|found| found.is_file() && found.len() <= Harness::MAX_BYTES);
    let Some(now) = is_file.then(|| std::fs::read(path).ok()).flatten() else { return false };
    let json = |bytes| serde_json::from_slice::<Value>(bytes).ok();
    let without_projects = |bytes| {
        let is_added = |line: &&str| {
            line.is_empty() || line.starts_with("[projects.") || line.starts_with("trust_level")
        };
        String::from_utf8_lossy(bytes)
            .lines()
            .filter(|line| !is_added(line))
            .map(str::to_owned)
            .collect::<Vec<_>>()
    };
    match path.extension().and_then(|extension| extension.to_str()) {
        _ if now == laid => true,
        Some("json") => json(&now).is_some_and(|now| Some(now) == json(laid)),
        Some("toml") => without_projects(&now) == without_projects(laid),
        _ => false,
    }
}
