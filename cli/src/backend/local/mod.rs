//! Runs on this machine. Each has a folder in the user's state directory.

mod catalogue;
mod driver;
mod family;
mod folder;
mod followed;
#[cfg(test)]
mod fuzz;
mod home;
mod journal;
mod machine;
mod own_output;
mod slots;
mod transfer;
mod workplace;

use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use hexfleet_kernel::{Alias, AttemptId, Input, Loss, Place, Rejection, Roles, Run};
use hexfleet_protocol::api::pool::Sweep;
use hexfleet_protocol::api::{Command, NewRun, PageQuery, StatusQuery, StoryTaken};
use hexfleet_protocol::blobs::Blobs;
use hexfleet_protocol::journal::{Actor, Cause, Entry};
use hexfleet_protocol::now;
use hexfleet_protocol::output::{Cursor, Page};
use hexfleet_protocol::record::Record;
use hexfleet_protocol::transfer::{History, Manifest};
use hexfleet_protocol::view::{
    Driving, LookupError, Overview, OverviewQuery, RunFiles, RunPage, RunRow, RunState, RunView,
};
use hexfleet_snapshot::{Checkout, Results, remove_tree};
use parking_lot::Mutex;

use super::{Backend, Launch, Span, Started, WorktreeRequest};
use crate::args::LocalArgs;
use crate::error::{Error, Result, refuse};
use crate::project::{Project, state_folder};
pub(crate) use driver::Driver;
use folder::{DriverLock, RunFolder};
use hexfleet_protocol::usage::{Account, UsageQuery, UsageReport};
use journal::Journal;
use workplace::{DockerOptions, Workplace, reopen_in_place};

/// How often a journal is looked at for other processes' entries.
const WATCH_EVERY: Duration = Duration::from_millis(20);

#[derive(Clone)]
pub(crate) struct Local {
    project: Project,
    runs: PathBuf,
    cache: Arc<Mutex<catalogue::Cache>>,
    followed: Arc<Mutex<Option<followed::Followed>>>,
}

impl Local {
    pub(crate) fn new(project: Project) -> Result<Self> {
        let runs = home::find(&state_folder()?.join("projects"), &project.identity);
        // A git folder that cannot be written only keeps the runs from following a rename.
        let _ = home::follow(&runs, &project.identity);
        Ok(Self { project, runs, cache: Arc::default(), followed: Arc::default() })
    }

    pub(crate) fn project(&self) -> &Project {
        &self.project
    }

    /// Whether `run` was started in this repository, and not imported.
    pub(crate) fn was_started_here(&self, run: &Run) -> bool {
        match self.parent_of(run).and_then(|parent| Journal::open(&parent.journal()).ok()) {
            Some(parent) if parent.run().spec().lineage.is_none() => {
                self.was_started_here(parent.run())
            }
            Some(_) => true,
            None => {
                run.spec().place != Place::Copy
                    || self.folder_of(&run.as_relative()).own_copy_mark().exists()
            }
        }
    }

    /// Takes over a run from the process that started this one, and gave it the lock as stdin.
    pub(crate) async fn adopt(&self, run: &str) -> Result<Driver> {
        let lock = DriverLock(io::stdin().as_fd().try_clone_to_owned()?.into());
        self.take_over(self.find(run)?, lock).await
    }

    async fn take_over(&self, folder: RunFolder, lock: DriverLock) -> Result<Driver> {
        let mut journal = Journal::open(&folder.journal())?;
        self.close_loose_ends(&folder, &mut journal, &lock).await?;
        let workplace =
            Workplace::reopen(&self.project, &folder, journal.run().spec(), journal.run().plan())
                .await?;
        Ok(Driver::new(self.clone(), folder, journal, workplace, lock))
    }

    /// A folder with no journal is a run that is being made, or never was.
    fn folders(&self) -> Result<Vec<RunFolder>> {
        let entries = match fs_err::read_dir(&self.runs) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries?.collect::<io::Result<Vec<_>>>()?,
        };
        Ok(entries
            .iter()
            .map(|entry| RunFolder(entry.path()))
            .filter(|folder| folder.journal().exists())
            .collect())
    }

    /// Those of this project, which may be one of several in its repository.
    fn rows(&self) -> Result<Vec<RunRow>> {
        Ok(self.folders()?.iter().filter_map(|folder| row(folder, &self.project.scope)).collect())
    }

    fn exactly(&self, run: &str) -> Option<RunFolder> {
        let alias = run.parse::<Alias>().ok()?;
        Some(RunFolder(self.runs.join(alias.as_str()))).filter(|folder| folder.journal().exists())
    }

    fn find(&self, run: &str) -> Result<RunFolder> {
        if let Some(folder) = self.exactly(run) {
            return Ok(folder);
        }
        let find_in = |rows: Vec<RunRow>| {
            RunRow::find(run, rows.iter()).map(|row| RunFolder(self.runs.join(&row.run_id)))
        };
        match find_in(self.rows()?) {
            // It may be that of another project of the repository.
            Err(LookupError::Unknown(_)) if run != "last" => {
                let rows = self
                    .folders()?
                    .iter()
                    .filter_map(|folder| row(folder, Path::new("")))
                    .collect();
                Ok(find_in(rows)?)
            }
            found => Ok(found?),
        }
    }

    /// Making a folder claims its name. Prompts and output are nobody else's to read.
    async fn claim(&self, wanted: &Alias, needs_branch: bool) -> Result<(Alias, RunFolder)> {
        let mut builder = std::fs::DirBuilder::new();
        let cannot = |error| {
            Error::Refused(format!(
                "cannot keep runs in {}: {error}; set XDG_STATE_HOME",
                self.runs.display()
            ))
        };
        builder.mode(0o700).recursive(true).create(&self.runs).map_err(cannot)?;
        let _ = home::remember(&self.runs, &self.project.identity);
        let checkout =
            if needs_branch { Checkout::discover(&self.project.root).await? } else { None };
        for alias in wanted.candidates() {
            // A branch outlasts its run.
            if let Some(checkout) = &checkout
                && checkout.commit(&format!("refs/heads/hex/{alias}")).await.is_ok()
            {
                continue;
            }
            let path = fs_err::canonicalize(&self.runs)?.join(alias.as_str());
            match builder.recursive(false).create(&path) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                made => return made.map(|()| (alias, RunFolder(path))).map_err(cannot),
            }
        }
        refuse("every name is taken")
    }

    /// Pauses a run whose driver has died, and all its family.
    async fn recover(
        &self,
        folder: &RunFolder,
        journal: &mut Journal,
        held: &DriverLock,
    ) -> Result<()> {
        self.close_loose_ends(folder, journal, held).await?;
        if journal.run().disposition().is_none() {
            journal.decide(Input::Pause, Actor::Driver.into())?;
        }
        self.settle(folder, journal, held).await
    }

    /// Closes what a dead driver left open, and records the files as it left them.
    async fn close_loose_ends(
        &self,
        folder: &RunFolder,
        journal: &mut Journal,
        _held: &DriverLock,
    ) -> Result<()> {
        journal.refresh()?;
        if let Some(open) = journal.run().open_attempt() {
            journal.decide(
                Input::Lost { attempt: open.id, cause: Loss::DriverDied },
                Actor::Driver.into(),
            )?;
        }
        // A run whose files cannot be read can still be cancelled.
        if journal.run().wants_scan()
            && let Ok(mut site) = reopen_in_place(&self.project, folder, journal.run().spec()).await
            && let Ok(scanned) = driver::scan(&mut site, folder, journal.run()).await
        {
            journal.decide(scanned, Actor::Driver.into())?;
        }
        Ok(())
    }

    fn view(&self, journal: &Journal, driving: &Driving) -> RunView {
        let view = RunView::new(journal.record(), driving, 0, now());
        let place = slots::place_now(&self.project, journal.run().spec());
        RunView { place, ..view.with_family(journal.run(), &self.relatives()) }
    }

    fn started(&self, driver: Driver) -> Started {
        Started {
            view: self.view(driver.journal(), &Driving::Driven { held_up: None }),
            driver: Some(driver),
        }
    }

    /// The folder of its parent, while that is kept.
    fn parent_of(&self, run: &Run) -> Option<RunFolder> {
        self.exactly(run.spec().lineage.as_ref()?.parent.alias.as_str())
    }

    /// Children go first, so that a removal which is cut short can be repeated.
    async fn remove_family(&self, folder: &RunFolder) -> Result<u64> {
        let (_lock, mut bytes) = (folder.lock().await?.ok_or(Rejection::NotPaused)?, 0);
        match Journal::open(&folder.journal()) {
            Ok(journal) if journal.run().disposition().is_none() => {
                return refuse("it can still be resumed; cancel it first");
            }
            Ok(journal) => {
                let is_ours = |child: &RunFolder| {
                    row(child, Path::new("")).is_some_and(|row| row.parent == Some(folder.name()))
                };
                for member in journal.run().members(&self.relatives()) {
                    if let Some(child) =
                        member.run_id.and_then(|child| self.exactly(child.as_str())).filter(is_ours)
                    {
                        bytes += Box::pin(self.remove_family(&child)).await?;
                    }
                }
                self.wrap_up(folder, journal.run()).await?;
                slots::release(&self.project, folder, journal.run()).await?;
            }
            Err(error @ Error::Unreadable { is_newer: true, .. }) => return Err(error),
            Err(_damaged) => {}
        }
        let files = walkdir::WalkDir::new(&folder.0)
            .into_iter()
            .filter_map(|entry| entry.ok()?.metadata().ok());
        // A git object that is linked from elsewhere too frees nothing.
        bytes += files
            .filter(|file| file.is_file() && file.nlink() == 1)
            .map(|file| file.len())
            .sum::<u64>();
        // First, so that a removal that is cut short leaves no damaged run.
        fs_err::remove_file(folder.journal())?;
        remove_tree(&folder.0).await?;
        Ok(bytes)
    }

    /// Hold the lock until the run's journal says that it has them.
    fn claim_stories(&self, new: &NewRun) -> Result<Option<std::fs::File>> {
        if new.stories().next().is_none() {
            return Ok(None);
        }
        let lock = fs_err::File::create(self.runs.join("stories.lock"))?.into_file();
        lock.lock()?;
        for row in self.rows()? {
            // They are all this repository's, whatever its folder or its origin was called then.
            let row = RunRow { repository: new.metadata.repository.clone(), ..row };
            if let Some(story) = new.stories().find(|story| row.holds_story(new, story)) {
                return refuse(StoryTaken { story: story.id.clone(), run: row.run_id }.to_string());
            }
        }
        Ok(Some(lock))
    }

    fn warn_of_neighbours(&self, own: &RunFolder) -> Result<()> {
        let driven = self
            .folders()?
            .into_iter()
            .filter(|folder| folder.name() != own.name() && folder.driving() != Driving::Crashed);
        let in_checkout = |folder: &RunFolder| {
            Journal::open(&folder.journal())
                .is_ok_and(|journal| journal.run().spec().place == Place::Checkout)
        };
        for other in driven.filter(in_checkout) {
            crate::console::warning(format!(
                "{} is working in this checkout too, so their edits will mix; --worktree keeps runs apart",
                other.name()
            ));
        }
        Ok(())
    }

    async fn start(
        &self,
        folder: &RunFolder,
        alias: Alias,
        mut new: NewRun,
        options: &LocalArgs,
        worktree: Option<&WorktreeRequest>,
    ) -> Result<Started> {
        let lock = folder.lock().await?.ok_or(Rejection::NotPaused)?;
        let (workplace, place) =
            Workplace::create(&self.project, folder, &alias, &mut new, options, worktree).await?;
        if place == Place::Checkout {
            self.warn_of_neighbours(folder)?;
        }
        let _claimed = self.claim_stories(&new)?;
        let journal = Journal::begin(
            &folder.journal(),
            Record::create(new.into_spec(alias, place), user())?,
        )?;
        Ok(self.started(Driver::new(self.clone(), folder.clone(), journal, workplace, lock)))
    }
}

fn user() -> Cause {
    Actor::User(std::env::var("USER").unwrap_or_else(|_| "local".to_owned())).into()
}

fn row(folder: &RunFolder, scope: &Path) -> Option<RunRow> {
    // In this order: a driver ends its run before it lets go of the lock.
    let driving = folder.driving();
    Some(match Journal::open(&folder.journal()) {
        Ok(journal) if !Path::new(&journal.run().spec().prefix).starts_with(scope) => return None,
        Ok(journal) => {
            let row = RunRow::new(journal.run(), &driving);
            RunRow {
                run_id: folder.name(),
                hung: row.state == RunState::Live && folder.heartbeat_is_late(),
                ..row
            }
        }
        Err(error) => RunRow::unreadable(folder.name(), error.to_string()),
    })
}

#[async_trait]
impl Backend for Local {
    fn options_of(&self, run: &Alias) -> Result<LocalArgs> {
        let docker = DockerOptions::load(&RunFolder(self.runs.join(run.as_str())))?;
        Ok(docker.map(LocalArgs::from).unwrap_or_default())
    }

    async fn create(&self, Launch { new, local, worktree }: Launch) -> Result<Started> {
        let (alias, folder) = self.claim(&new.alias(now())?, worktree.is_some()).await?;
        let started = self.start(&folder, alias, new, &local, worktree.as_ref()).await;
        if started.is_err() {
            remove_tree(&folder.0).await?;
        }
        started
    }

    async fn continue_from(
        &self,
        earlier: &Run,
        mut new: NewRun,
        local: LocalArgs,
    ) -> Result<Started> {
        let (alias, folder) = self.claim(&new.alias(now())?, true).await?;
        let start = async {
            self.hand_files_on(earlier, &mut new, &folder.blobs()?).await?;
            let copy = WorktreeRequest { is_copy: true, ..WorktreeRequest::default() };
            self.start(&folder, alias, new, &local, Some(&copy)).await
        };
        let started = start.await;
        if started.is_err() {
            remove_tree(&folder.0).await?;
        }
        started
    }

    async fn resume(&self, run: &str, roles: Option<Roles>) -> Result<Started> {
        let folder = self.find(run)?;
        let (lock, mut journal) = (folder.lock().await?, Journal::open(&folder.journal())?);
        let Some(lock) = lock else {
            // Its own driver will see this.
            journal.run().deferral().ok_or(Rejection::NotPaused)?;
            let view = self.command(run, Command::Resume { roles: None }).await?;
            return Ok(Started { view, driver: None });
        };
        self.recover(&folder, &mut journal, &lock).await?;

        let mut plan = journal.run().plan().clone();
        plan.roles = roles.clone().unwrap_or(plan.roles);
        let workplace =
            Workplace::reopen(&self.project, &folder, journal.run().spec(), &plan).await?;
        journal.decide(Input::Resume { roles }, user())?;
        Ok(self.started(Driver::new(self.clone(), folder, journal, workplace, lock)))
    }

    async fn command(&self, run: &str, command: Command) -> Result<RunView> {
        let folder = self.find(run)?;
        let mut journal = Journal::open(&folder.journal())?;
        // An order to stop would wait for ever for a driver that is gone.
        let lock = folder.lock_if_free().await?;
        if let Some(lock) = &lock {
            self.recover(&folder, &mut journal, lock).await?;
        }
        journal.decide(command.clone().into(), user())?;
        if let Command::Steer { text } = command {
            self.steer_descendants(journal.run(), &text)?;
        }
        if let Some(lock) = &lock {
            self.settle(&folder, &mut journal, lock).await?;
        }
        drop(lock);
        Ok(self.view(&journal, &folder.driving()))
    }

    async fn remove(&self, run: &str) -> Result<u64> {
        let Some(folder) = self.exactly(run) else { return Ok(0) };
        match Journal::open(&folder.journal())
            .ok()
            .and_then(|journal| self.parent_of(journal.run()))
        {
            Some(parent) => refuse(format!("it goes with its parent; remove {}", parent.name())),
            None => self.remove_family(&folder).await,
        }
    }

    /// A local run's blobs go with its folder.
    async fn sweep(&self, _: Sweep) -> Result<u64> {
        Ok(0)
    }

    async fn export(&self, run: &str, into: &Blobs) -> Result<History> {
        self.export_run(&self.find(run)?, into).await
    }

    async fn import(
        &self,
        manifest: &Manifest,
        from: &Blobs,
        options: &LocalArgs,
    ) -> Result<RunView> {
        self.import_run(manifest, from, options).await
    }

    async fn runs(&self, query: &PageQuery) -> Result<RunPage> {
        Ok(RunPage::new(
            self.rows()?.iter().filter(|row| !query.stories || !row.stories.is_empty()),
            query.after.as_deref(),
        )?)
    }

    async fn overview(&self, query: &OverviewQuery) -> Result<Overview> {
        self.catalogued(query)
    }

    async fn usage(&self, query: &UsageQuery) -> Result<UsageReport> {
        let account = |folder: &RunFolder| {
            let entries = Journal::entries(&folder.journal()).ok()?;
            let mut account =
                Account::new(Record::first(entries.first()?).ok()?.run().spec().metadata.clone());
            entries.iter().for_each(|entry| drop(account.note(entry)));
            Some(account)
        };
        Ok(UsageReport::new(&self.folders()?.iter().filter_map(account).collect::<Vec<_>>(), query))
    }

    async fn status(&self, run: &str, query: StatusQuery) -> Result<RunView> {
        self.next_view(self.find(run)?, query).await
    }

    async fn events(&self, run: &str) -> Result<Vec<Entry>> {
        Journal::entries(&self.find(run)?.journal())
    }

    async fn output(&self, run: &str, attempt: AttemptId, from: Cursor) -> Result<Page> {
        Ok(hexfleet_runner::read_output(&self.find(run)?.output(attempt), from)?)
    }

    async fn results(&self, run: &str, span: Span, checkout: Option<&Checkout>) -> Result<Results> {
        let folder = self.find(run)?;
        let journal = Journal::open(&folder.journal())?;
        let Some((start, latest)) = span.within(RunFiles::new(journal.run())) else {
            return refuse("it ran outside a git repository, so its changes were not recorded");
        };

        Ok(match journal.run().spec().place {
            Place::Checkout | Place::Worktree { .. } => {
                self.tracked_results(&folder, start, latest).await?
            }
            Place::Copy => Results::download(start, latest, checkout, &folder.blobs()?).await?,
        })
    }
}
