//! Freezes the `harness:` folder. No credential may go with it, since everyone on a fleet can read it.

use std::ffi::OsStr;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use hexfleet_kernel::{Harness, MAX_SOURCE_BYTES, WorkerKind, text};
use hexfleet_protocol::blobs::Hasher;
use serde_json::Value;
use walkdir::WalkDir;

use crate::console;
use crate::error::{Result, refuse};
use crate::project::shown;

/// Files and folders in which programs keep logins.
const LOGINS: [&str; 13] = [
    ".credentials.json",
    "auth.json",
    ".claude.json",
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
const CLUTTER: [&str; 2] = [".git", ".DS_Store"];

/// Also returns the archive, which is the same for the same files.
pub(crate) fn freeze(folder: &Path, project: &Path) -> Result<(Harness, Vec<u8>)> {
    if !folder.is_dir() {
        return refuse(format!(
            "`harness` names {}, which is no folder; make it, or correct config",
            shown(folder)
        ));
    }
    let (mut tar, mut left_out, mut count) = (tar::Builder::new(Vec::new()), Vec::new(), 0);
    let walk = WalkDir::new(folder).min_depth(1).follow_links(true).sort_by_file_name().into_iter();
    let wanted = walk.filter_entry(|entry| {
        let target = entry.path().canonicalize().unwrap_or_default();
        let is_login =
            is_login(entry.file_name()) || (entry.path_is_symlink() && target.iter().any(is_login));
        left_out.extend(is_login.then(|| shown(entry.path())));
        !is_login && !CLUTTER.iter().any(|name| entry.file_name() == *name)
    });
    for entry in wanted {
        let entry = entry.map_err(std::io::Error::from)?;
        let found = fs_err::metadata(entry.path())?;
        if !found.is_file() {
            continue;
        }
        count += 1;
        if found.len() > MAX_SOURCE_BYTES as u64
            || count > Harness::MAX_FILES
            || tar.get_ref().len() as u64 > Harness::MAX_BYTES
        {
            let (files, size) = (Harness::MAX_FILES, text::size(Harness::MAX_BYTES));
            return refuse(format!(
                "a harness holds up to {files} files of 1 MiB each and {size} in all, and {} goes past that; put large things into the image",
                shown(entry.path())
            ));
        }
        let content = fs_err::read(entry.path())?;
        if holds_a_key(&String::from_utf8_lossy(&content)) {
            return refuse(format!(
                "{} in the harness holds a key; take that out, and give it with `secret set` or a runner's --secret",
                shown(entry.path())
            ));
        }
        let mut header = tar::Header::new_gnu();
        header.set_mode(if found.permissions().mode() & 0o100 != 0 || content.starts_with(b"#!") {
            0o755
        } else {
            0o644
        });
        header.set_size(content.len() as u64);
        tar.append_data(
            &mut header,
            entry.path().strip_prefix(folder).unwrap_or(entry.path()),
            &content[..],
        )?;
    }
    if !left_out.is_empty() {
        console::warning(format!(
            "these may hold logins, and are left out of the harness: {}",
            text::some_of(left_out)
        ));
    }
    let inside = folder.strip_prefix(project).ok().map(|path| format!("{}/", path.display()));
    let archive = tar.into_inner()?;
    Ok((Harness { archive: Hasher::of(&archive), folder: inside }, archive))
}

fn is_login(name: &OsStr) -> bool {
    LOGINS.iter().any(|login| name == *login) || name.as_encoded_bytes().starts_with(b".env.")
}

fn holds_a_key(text: &str) -> bool {
    let is_long = |rest: &str| {
        rest.bytes()
            .take_while(|byte| byte.is_ascii_alphanumeric() || b"_-+/".contains(byte))
            .count()
            >= KEY_LENGTH
    };
    let mut variables = [WorkerKind::Claude, WorkerKind::Codex, WorkerKind::Pi]
        .into_iter()
        .flat_map(WorkerKind::credentials);
    let settings: Value =
        serde_json::from_str(text.trim_start_matches('\u{feff}')).unwrap_or_default();
    KEY_STARTS.iter().any(|start| text.replace('\r', "").split(start).skip(1).any(is_long))
        || variables.any(|name| {
            settings["env"][name].is_string()
                || std::env::var(name).is_ok_and(|value| value.len() >= 12 && text.contains(&value))
        })
}
