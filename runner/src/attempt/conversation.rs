//! Carries a conversation between runners, as a tar of the few files that record it.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Component, Path, PathBuf};
use std::process::Stdio;

use hexfleet_kernel::BlobId;
use hexfleet_kernel::attempt::Conversation;
use hexfleet_kernel::config::Worker;
use hexfleet_protocol::blobs::{BlobError, Blobs, Content};
use tar::{Archive, Builder, Entry, Header};
use uuid::Uuid;
use walkdir::{DirEntry, WalkDir};

use crate::secrets::Secrets;
use hexfleet_agents::{Records, descriptor};

const EXPORT_FILE: &str = ".hexfleet-conversation.json";
const MAX_BYTES: u64 = 128 << 20;
/// A record is masked a line at a time, so a line must fit in memory.
const MAX_LINE_BYTES: u64 = 32 << 20;

/// The folder in which one CLI records conversations, as the runner sees it.
pub(super) struct RecordFolder {
    folder: PathBuf,
    /// For a confined attempt: the folder that no link may lead out of.
    within: Option<PathBuf>,
    records: Records,
    /// An ACP worker's `state`, from `folder`.
    state: Vec<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    Import,
    Export,
}

impl RecordFolder {
    /// Absent if the worker has no conversations. A confined attempt has `scratch` as HOME. Any other has the runner's.
    pub(super) fn of(worker: &Worker, scratch: &Path, confined: bool) -> Option<Self> {
        let records = descriptor(worker.kind).records?;
        let folder = match records {
            Records::Files { folder, subfolder, .. } if confined => {
                scratch.join(folder).join(subfolder)
            }
            Records::Files { folder, variable, subfolder, .. } => {
                let usual = std::env::home_dir().unwrap_or(scratch.to_owned()).join(folder);
                std::env::var_os(variable).map_or(usual, PathBuf::from).join(subfolder)
            }
            Records::State if !confined => std::env::home_dir().unwrap_or(scratch.to_owned()),
            Records::Database { .. } | Records::State => scratch.to_owned(),
        };
        let within = if confined { Some(scratch.to_owned()) } else { None };
        let inside = |path: &String| {
            let parts = Path::new(path.strip_prefix("~/").unwrap_or(path)).components();
            parts.filter(|part| matches!(part, Component::Normal(_))).collect()
        };
        Some(Self { folder, within, records, state: worker.state.iter().map(inside).collect() })
    }

    /// Whether a conversation may have this id. Only a CLI's goes into an argument list.
    pub(super) fn takes(&self, id: &str) -> bool {
        match self.records {
            Records::Files { .. } | Records::Database { .. } => is_plain_id(id),
            Records::State => (1..=512).contains(&id.len()),
        }
    }

    /// The argv that moves a conversation between the CLI's database and this folder, if it has one.
    pub(super) fn transfer(
        &self,
        direction: Direction,
        id: &str,
        in_scratch: impl Fn(&str) -> String,
    ) -> Option<Vec<String>> {
        let Records::Database { export, import } = self.records else { return None };
        let script = if direction == Direction::Export { export } else { import };
        Some(["sh", "-c", script, "sh", id, &in_scratch(EXPORT_FILE)].map(str::to_owned).into())
    }

    fn belongs(&self, path: &Path, id: &str) -> bool {
        match self.records {
            Records::Files { belongs, .. } => belongs(path, id),
            Records::Database { .. } => path == Path::new(EXPORT_FILE),
            Records::State => {
                // A HOME that is not the attempt's own holds other conversations, and maybe other people's.
                let is_named_for_it = || {
                    is_plain_id(id)
                        && path.to_string_lossy().replace('-', "").contains(&id.replace('-', ""))
                };
                self.state.iter().any(|state| path.starts_with(state))
                    && (self.within.is_some() || is_named_for_it())
            }
        }
    }

    /// The id under which another run carries the conversation `id` on. In a database, its messages
    /// have ids too, and nothing is known of an ACP agent's files, so there it keeps its own.
    pub(super) fn new_id_for(&self, id: &str) -> String {
        match self.records {
            Records::Files { .. } if Uuid::try_parse(id).is_ok() => Uuid::new_v4().to_string(),
            Records::Files { .. } | Records::Database { .. } | Records::State => id.to_owned(),
        }
    }

    /// Lays the conversation `id` out as `new_id`. `project` replaces the folder that it is filed in.
    pub(super) async fn restore(
        &self,
        id: &str,
        new_id: &str,
        project: Option<&str>,
        archive: &BlobId,
        blobs: &Blobs,
    ) -> Result<(), BlobError> {
        let tar = tempfile::NamedTempFile::new()?;
        blobs.get_file(archive, tar.path()).await?;
        for entry in Archive::new(tar).entries()? {
            let mut entry = entry?;
            if let Some(path) = plain_file(&entry)?
                && self.belongs(&path, id)
            {
                let path = match project {
                    Some(project) => {
                        Path::new(project).join(PathBuf::from_iter(path.iter().skip(1)))
                    }
                    None => path,
                };
                let to = self.folder.join(path.to_string_lossy().replace(id, new_id));
                fs_err::create_dir_all(to.parent().unwrap_or(&self.folder))?;
                let mut record = Vec::new();
                (&mut entry).take(MAX_BYTES).read_to_end(&mut record)?;
                match str::from_utf8(&record) {
                    Ok(text) if new_id != id => fs_err::write(to, text.replace(id, new_id))?,
                    _ => fs_err::write(to, record)?,
                }
            }
        }
        Ok(())
    }

    /// Replaces each file of the conversation `id` that `change` gives a text for.
    fn rewrite(&self, id: &str, change: fn(&str) -> Option<String>) -> io::Result<()> {
        for file in self.files(id)?.values() {
            if let Some(changed) = change(&String::from_utf8_lossy(&fs_err::read(file.path())?)) {
                fs_err::write(file.path(), changed)?;
            }
        }
        Ok(())
    }

    /// If the folder cannot be made, the CLI will say so.
    pub(super) fn make(&self) {
        for root in self.roots().iter().map(|root| self.folder.join(root)) {
            let is_file = root.extension().is_some();
            let _ = fs_err::create_dir_all(root.parent().filter(|_| is_file).unwrap_or(&root));
        }
    }

    /// Where in this folder records may lie.
    fn roots(&self) -> Vec<PathBuf> {
        if matches!(self.records, Records::State) {
            self.state.clone()
        } else {
            vec![PathBuf::new()]
        }
    }

    /// The files of a conversation, each by its path in this folder.
    fn files(&self, id: &str) -> io::Result<BTreeMap<PathBuf, DirEntry>> {
        let mut files = BTreeMap::new();
        for root in self.roots() {
            let Ok(real) = fs_err::canonicalize(self.folder.join(&root)) else { continue };
            if self.within.as_ref().is_some_and(|within| !real.starts_with(within)) {
                return Err(io::Error::other("its folder is a link out of the sandbox"));
            }
            for entry in WalkDir::new(&real)
                .into_iter()
                .flatten()
                .filter(|entry| entry.file_type().is_file())
            {
                let path = PathBuf::from_iter(
                    root.iter().chain(entry.path().iter().skip(real.iter().count())),
                );
                if self.belongs(&path, id) {
                    files.insert(path, entry);
                }
            }
        }
        Ok(files)
    }

    pub(super) async fn save(
        &self,
        id: &str,
        secrets: &Secrets,
        blobs: &Blobs,
    ) -> Result<BlobId, BlobError> {
        let mut tar = Builder::new(tempfile::NamedTempFile::new()?);
        let mut total = 0;
        for (path, entry) in self.files(id)? {
            total += entry.metadata().map_err(io::Error::from)?.len();
            if total > MAX_BYTES {
                return Err(io::Error::other("it is larger than 128 MiB").into());
            }
            let mut header = Header::new_gnu();
            header.set_mode(0o600);
            let mut from = BufReader::new(fs_err::File::open(entry.path())?);
            let mut to = tar.append_writer(&mut header, path)?;
            let mut line = Vec::new();
            while (&mut from).take(MAX_LINE_BYTES).read_until(b'\n', &mut line)? > 0 {
                if line.len() as u64 == MAX_LINE_BYTES {
                    return Err(io::Error::other("it has a line of 32 MiB or more").into());
                }
                to.write_all(&secrets.mask_bytes(&std::mem::take(&mut line)))?;
            }
            to.finish()?;
        }
        if total == 0 {
            let why = match self.records {
                Records::State if self.state.is_empty() => {
                    "its worker has no `state`, to say where under HOME it lies"
                }
                Records::State if self.within.is_none() => {
                    "no path under its worker's `state` has the session's id in it"
                }
                _ => "the agent left no record of it",
            };
            return Err(io::Error::other(why).into());
        }
        blobs.put(Content::File(tar.into_inner()?.path())).await
    }
}

/// The path of an archive's entry, if that is a regular file which stays inside its folder.
pub(super) fn plain_file(entry: &Entry<'_, impl Read>) -> io::Result<Option<PathBuf>> {
    let path = entry.path()?.into_owned();
    let stays_inside = path.components().all(|part| matches!(part, Component::Normal(_)));
    Ok(if stays_inside && entry.header().entry_type().is_file() { Some(path) } else { None })
}

/// An id goes into an argument list and is matched against file names.
fn is_plain_id(id: &str) -> bool {
    (8..=128).contains(&id.len())
        && !id.starts_with('-')
        && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
}

/// Stores a conversation that was held on this machine, so that it can go on elsewhere.
pub async fn archive_conversation(
    conversation: &Conversation,
    worker: &Worker,
    secrets: &Secrets,
    blobs: &Blobs,
) -> Result<Conversation, BlobError> {
    let (scratch, id) = (tempfile::tempdir()?, &conversation.id);
    // The node may have been given another worker since.
    let worker = Worker { kind: conversation.kind, ..worker.clone() };
    let folder = RecordFolder::of(&worker, scratch.path(), false).filter(|folder| folder.takes(id));
    let folder = folder.ok_or_else(|| io::Error::other("it has no record"))?;
    let in_scratch = |file: &str| scratch.path().join(file).to_string_lossy().into_owned();
    if let Some([program, args @ ..]) =
        folder.transfer(Direction::Export, id, in_scratch).as_deref()
    {
        tokio::process::Command::new(program).args(args).stdin(Stdio::null()).output().await?;
    }
    let archive = Some(folder.save(id, secrets, blobs).await?);
    Ok(Conversation { archive, ..conversation.clone() })
}

/// The command by which a person carries `conversation` on in `folder`, in their own terminal and
/// with their own login. Unless it has an `own_id` there already, it is first laid out under a new
/// one, which is returned. An error says why it cannot be carried on.
pub async fn take_over_conversation(
    conversation: &Conversation,
    own_id: Option<String>,
    folder: &Path,
    blobs: &Blobs,
) -> Result<(Vec<String>, String), String> {
    let Conversation { kind, id, archive, .. } = conversation;
    let records = RecordFolder::of(&Worker { kind: *kind, ..Worker::default() }, folder, false);
    let (Some(records), Some(interactive)) = (records, &descriptor(*kind).interactive) else {
        return Err(format!(
            "it was with {kind}, and only those of claude and codex can be taken over"
        ));
    };
    let is_there =
        |id: &String| records.takes(id) && records.files(id).is_ok_and(|files| !files.is_empty());
    let id = match (own_id.filter(is_there), archive) {
        (Some(own), _) => own,
        (None, Some(archive)) if records.takes(id) => {
            let (new_id, project) = (records.new_id_for(id), (interactive.filed_under)(folder));
            let restored = records.restore(id, &new_id, project.as_deref(), archive, blobs).await;
            restored.map_err(|error| format!("its record cannot be read: {error}"))?;
            records
                .rewrite(&new_id, interactive.adapt)
                .map_err(|error| format!("its record cannot be written: {error}"))?;
            new_id
        }
        (None, _) if is_there(id) => id.clone(),
        (None, _) => return Err("its record was not kept".to_owned()),
    };
    Ok(((interactive.resume)(&id, folder), id))
}
