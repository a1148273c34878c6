//! The engine's [`Journal`] in a folder of runs. A position is an offset in a run's file.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use hexfleet_engine::{Claim, Clock, Head, Journal, Outline, Refusal, SystemClock};
use hexfleet_kernel::family::{Found, Relative, RunLookup};
use hexfleet_kernel::run::{Rejection, RunSpec};
use hexfleet_kernel::{Alias, Input};
use hexfleet_ops::{Error, Result};
use hexfleet_protocol::api::NewRun;
use hexfleet_protocol::journal::{Actor, Cause, Entry};
use hexfleet_protocol::now;
use hexfleet_protocol::record::Record;
use hexfleet_protocol::view::{RunRow, RunView, remedy};
use hexfleet_snapshot::{Checkout, remove_tree};
use parking_lot::Mutex;

use crate::folder::RunFolder;
use crate::{Local, home, row, slots};

/// It keeps the journals that it has read, and takes in only what is new. So it should serve one
/// command or one driver, since a removed run's folder may go to another run.
pub(crate) struct FileJournal {
    pub(crate) local: Local,
    /// Whether it exports the spans that its entries end.
    pub(crate) is_traced: bool,
    heads: Mutex<HashMap<RunFolder, Head>>,
}

impl Local {
    pub(crate) fn journal(&self) -> FileJournal {
        // A follower's journal is kept in `followed`, which must not come to own itself.
        let local = Self { followed: Arc::default(), ..self.clone() };
        FileJournal { local, is_traced: true, heads: Mutex::default() }
    }
}

impl FileJournal {
    /// The run as it is on disk now.
    pub(crate) fn read(&self, folder: &RunFolder) -> Result<Head> {
        let mut heads = self.heads.lock();
        let head = folder.fold(heads.remove(folder))?;
        heads.insert(folder.clone(), head.clone());
        Ok(head)
    }

    pub(crate) fn view(&self, folder: &RunFolder, skip: usize) -> Result<RunView> {
        // In this order: a driver ends its run before it lets go of the lock.
        let (driving, record) = (folder.driving(), self.read(folder)?.record);
        let view = RunView::new(&record, &driving, skip, now()).with_family(record.run(), self);
        let place = slots::place_now(&self.local.project, record.run().spec());
        let mut view = RunView { place, retried_as: self.local.retries_of(folder), ..view };
        if record.run().plan().delivery.is_some() {
            self.local.endings().update_view(&mut view);
        }
        Ok(view)
    }

    /// Journals what a driver's input leads to.
    pub(crate) async fn feed(&self, folder: &RunFolder, input: Input) -> Result<Arc<Record>> {
        hexfleet_engine::decide(self, folder, input, Actor::Driver.into()).await
    }
}

impl RunLookup for FileJournal {
    type Held = Head;

    fn find(&self, run: &Relative) -> Found<Head> {
        let folder = self.key_of(run);
        if !folder.journal().exists() {
            return Found::Absent;
        }
        self.read(&folder).map_or_else(|error| Found::Unreadable(error.to_string()), Found::Run)
    }
}

#[async_trait]
impl Journal for FileJournal {
    type Key = RunFolder;
    type Error = Error;
    type StoryLock = std::fs::File;

    fn refuse(refusal: Refusal) -> Error {
        if let Refusal::Unfinished = refusal {
            return Error::Refused("it can still be resumed; cancel it first".to_owned());
        }
        Error::Refused(refusal.to_string())
    }

    fn is_transient(_: &Error) -> bool {
        false
    }

    fn clock(&self) -> &dyn Clock {
        &SystemClock
    }

    fn key_of(&self, run: &Relative) -> RunFolder {
        self.local.folder_of(&run.alias)
    }

    async fn head(&self, run: &RunFolder) -> Result<Head> {
        self.read(run)
    }

    /// Every read goes to the disk, so none is behind.
    async fn catch_up(&self) -> Result<()> {
        Ok(())
    }

    async fn entries(&self, run: &RunFolder) -> Result<Vec<Entry>> {
        run.entries()
    }

    /// All runs here are this repository's, whatever its folder or its origin was called then.
    fn story_rows(&self, new: &NewRun) -> Result<Vec<RunRow>> {
        let renamed = |row| RunRow { repository: new.metadata.repository.clone(), ..row };
        Ok(self.local.rows()?.into_iter().map(renamed).collect())
    }

    fn copy_of(&self, run: &Relative) -> Result<Option<RunFolder>> {
        Ok(self.local.folders()?.into_iter().find(|folder| {
            folder.name().starts_with(run.alias.as_str())
                && folder.record().is_ok_and(|here| here.run().spec().id == run.id)
        }))
    }

    async fn outline(&self, folder: &RunFolder) -> Result<Outline<RunFolder>> {
        let record = match folder.record() {
            Ok(record) => record,
            Err(error @ Error::Unreadable { is_newer: true, .. }) => return Err(error),
            Err(_) => return Ok(Outline { can_go_on: false, parent: None, children: Vec::new() }),
        };
        let is_ours = |child: &RunFolder| {
            row(child, Path::new("")).is_some_and(|row| row.parent == Some(folder.name()))
        };
        let members = record.run().family(self).members(remedy::command);
        let members: BTreeSet<_> = members.into_iter().filter_map(|member| member.run_id).collect();
        Ok(Outline {
            can_go_on: record.run().disposition().is_none(),
            parent: self.local.parent_of(record.run()).map(|parent| parent.name()),
            children: members.iter().map(|run| self.local.folder_of(run)).filter(is_ours).collect(),
        })
    }

    /// Only whoever has claimed a folder writes its first entry.
    async fn append(
        &self,
        run: &RunFolder,
        after: u64,
        entry: &Entry,
    ) -> Result<Option<Arc<Record>>> {
        if after == 0 {
            run.create_journal(std::slice::from_ref(entry))?;
        } else if !run.append(after, entry)? {
            return Ok(None);
        }
        let record = self.read(run)?.record;
        if self.is_traced {
            hexfleet_telemetry::export_entry(&record, entry);
        }
        Ok(Some(record))
    }

    /// Making a folder claims its name. Prompts and output are nobody else's to read.
    async fn claim_alias(&self, alias: &Alias, claim: &Claim<'_>) -> Result<bool> {
        let Local { runs, project, .. } = &self.local;
        let cannot = |error| {
            let runs = runs.display();
            Error::Refused(format!("cannot keep runs in {runs}: {error}; set XDG_STATE_HOME"))
        };
        let mut builder = std::fs::DirBuilder::new();
        builder.mode(0o700).recursive(true).create(runs).map_err(cannot)?;
        let _ = home::remember(runs, &project.identity);
        // A branch outlasts its run.
        if claim.needs_branch
            && let Some(checkout) = Checkout::discover(&project.root).await?
            && checkout.commit(&format!("refs/heads/hex/{alias}")).await.is_ok()
        {
            return Ok(false);
        }
        match builder.recursive(false).create(self.local.folder_of(alias).0) {
            Ok(()) => Ok(true),
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
            Err(error) => Err(cannot(error)),
        }
    }

    async fn lock_stories(&self, _: &NewRun, _: &Cause) -> Result<std::fs::File> {
        let lock = fs_err::File::create(self.local.runs.join("stories.lock"))?.into_file();
        lock.lock()?;
        Ok(lock)
    }

    async fn prepare_child(&self, parent: &RunFolder, child: &mut RunSpec) -> Result<()> {
        self.local.make_child_folder(self.read(parent)?.record.run(), child).await
    }

    async fn erase(&self, folder: &RunFolder, _: &Cause) -> Result<u64> {
        let _lock = folder.lock().await?.ok_or(Rejection::NotPaused)?;
        if let Ok(record) = folder.record() {
            self.local.keep_stories_of(&RunRow::new(record.run(), &folder.driving()))?;
            self.local.wrap_up(folder, record.run()).await?;
            slots::release(&self.local.project, folder, record.run()).await?;
        }
        let files = walkdir::WalkDir::new(&folder.0).into_iter();
        let files = files.filter_map(|entry| entry.ok()?.metadata().ok());
        // A git object that is linked from elsewhere too frees nothing.
        let own = files.filter(|file| file.is_file() && file.nlink() == 1);
        let bytes = own.map(|file| file.len()).sum();
        // First, so that a removal that is cut short leaves no damaged run.
        fs_err::remove_file(folder.journal())?;
        remove_tree(&folder.0).await?;
        Ok(bytes)
    }
}
