//! Runs on this machine. Each has a folder in the user's state directory.

mod catalogue;
mod continuing;
mod driver;
mod family;
mod folder;
mod followed;
#[cfg(test)]
mod fuzz;
mod home;
mod journal;
mod lines;
mod machine;
mod own_output;
mod pruned;
mod pulls;
mod slots;
mod transfer;
mod waiting;
mod workplace;

use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
pub use driver::Driver;
use hexfleet_engine::{self as engine, Claim};
use hexfleet_kernel::config::Roles;
use hexfleet_kernel::run::{Place, Rejection};
use hexfleet_kernel::{Alias, AttemptId, Run};
use hexfleet_ops::backend::{Backend, ExecutorOptions, Placement, Span, Started, WorktreeRequest};
use hexfleet_ops::project::{Project, state_folder};
use hexfleet_ops::{Notices, Result, refuse};
use hexfleet_protocol::api::pool::Sweep;
use hexfleet_protocol::api::{Command, NewRun, PageQuery, StatusQuery};
use hexfleet_protocol::blobs::Blobs;
use hexfleet_protocol::journal::{Actor, Cause, Entry};
use hexfleet_protocol::now;
use hexfleet_protocol::outcomes::Change;
use hexfleet_protocol::output::{Cursor, Page};
use hexfleet_protocol::record::Record;
use hexfleet_protocol::transfer::{History, Manifest};
use hexfleet_protocol::usage::{Account, UsageQuery, UsageReport};
use hexfleet_protocol::view::{
    Driving, LookupError, Overview, OverviewQuery, RunFiles, RunPage, RunRow, RunState, RunView,
};
use hexfleet_snapshot::{Checkout, Results, remove_tree};
use parking_lot::Mutex;

use folder::{DriverLock, RunFolder};
use hexfleet_ops::backend::Snapshots;
use hexfleet_protocol::api::launches::Bounds;
use journal::FileJournal;
use workplace::{DockerOptions, Workplace};

/// The hidden verb by which a detached run's driver is started.
pub const DRIVE_VERB: &str = "drive-detached";
/// How often a journal is looked at for other processes' entries.
const WATCH_EVERY: Duration = Duration::from_millis(20);

#[derive(Clone)]
pub struct Local {
    project: Project,
    runs: PathBuf,
    cache: Arc<Mutex<catalogue::Cache>>,
    followed: Arc<Mutex<Option<followed::Followed>>>,
}

impl Local {
    pub fn new(project: Project) -> Result<Self> {
        let runs = home::find(&state_folder()?.join("projects"), &project.identity);
        // A git folder that cannot be written only keeps the runs from following a rename.
        let _ = home::follow(&runs, &project.identity);
        Ok(Self { project, runs, cache: Arc::default(), followed: Arc::default() })
    }

    /// Whether `run` was started in this repository, and not imported.
    fn is_from_here(&self, run: &Run) -> bool {
        match self.parent_of(run).and_then(|parent| parent.record().ok()) {
            Some(parent) if parent.run().spec().lineage.is_none() => {
                self.is_from_here(parent.run())
            }
            Some(_) => true,
            None => {
                run.spec().place != Place::Copy
                    || self.folder_of(&run.spec().alias).own_copy_mark().exists()
            }
        }
    }

    /// Takes over a run from the process that started this one, and gave it the lock as stdin.
    pub async fn adopt(&self, run: &str) -> Result<Driver> {
        let lock = DriverLock(io::stdin().as_fd().try_clone_to_owned()?.into());
        self.take_over(self.find(run)?, lock).await
    }

    async fn take_over(&self, folder: RunFolder, lock: DriverLock) -> Result<Driver> {
        let journal = self.journal();
        journal.close_loose_ends(&folder, &lock).await?;
        let record = journal.read(&folder)?.record;
        let (spec, plan) = (record.run().spec(), record.run().plan());
        let workplace = Workplace::reopen(&self.project, &folder, spec, plan).await?;
        Ok(Driver::new(journal, folder, workplace, lock))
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

    fn folder_of(&self, run: &Alias) -> RunFolder {
        RunFolder(self.runs.join(run.as_str()))
    }

    fn exactly(&self, run: &str) -> Option<RunFolder> {
        Some(self.folder_of(&run.parse().ok()?)).filter(|folder| folder.journal().exists())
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

    /// Gives `new` its alias, and the empty folder of that name.
    async fn claim(&self, new: &NewRun, needs_branch: bool) -> Result<(Alias, RunFolder)> {
        let claim = Claim { run: new.id, cause: &user(), is_import: false, needs_branch };
        let alias = engine::claim_alias(&self.journal(), &new.alias(now())?, &claim).await?;
        let folder = RunFolder(fs_err::canonicalize(self.folder_of(&alias).0)?);
        Ok((alias, folder))
    }

    /// The folder of its parent, while that is kept.
    fn parent_of(&self, run: &Run) -> Option<RunFolder> {
        self.exactly(run.spec().lineage.as_ref()?.parent.alias.as_str())
    }

    fn warn_of_neighbours(&self, own: &RunFolder) -> Result<()> {
        let driven = self
            .folders()?
            .into_iter()
            .filter(|folder| folder.name() != own.name() && folder.driving() != Driving::Crashed);
        let in_checkout = |folder: &RunFolder| {
            folder.record().is_ok_and(|record| {
                record.run().spec().place == Place::Checkout && !record.run().is_following()
            })
        };
        for other in driven.filter(in_checkout) {
            self.project.notices.warn(format!(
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
        options: &ExecutorOptions,
        worktree: Option<&WorktreeRequest>,
    ) -> Result<Started> {
        let lock = folder.lock().await?.ok_or(Rejection::NotPaused)?;
        let (workplace, place) =
            Workplace::create(&self.project, folder, &alias, &mut new, options, worktree).await?;
        if place == Place::Checkout {
            self.warn_of_neighbours(folder)?;
        }
        let journal = self.journal();
        let _claimed = engine::claim_stories(&journal, &new, &user()).await?;
        let checkpoint = new.checkpoint.clone();
        engine::create(&journal, new.into_spec(alias, place), user()).await?;
        self.note_retry(checkpoint.as_deref(), folder);
        started(journal, folder.clone(), workplace, lock)
    }
}

fn started(
    journal: FileJournal,
    folder: RunFolder,
    workplace: Workplace,
    lock: DriverLock,
) -> Result<Started> {
    let view = journal.view(&folder, 0)?;
    let notices = journal.local.project.notices.clone();
    Ok(Started::new(view, Some(Box::new(Driver::new(journal, folder, workplace, lock))), &notices))
}

/// A run that could not be made leaves no folder behind.
async fn remove_on_error<T>(folder: &RunFolder, made: Result<T>) -> Result<T> {
    if made.is_err() {
        remove_tree(&folder.0).await?;
    }
    made
}

fn user() -> Cause {
    Actor::User(hexfleet_ops::local_user()).into()
}

fn row(folder: &RunFolder, scope: &Path) -> Option<RunRow> {
    // In this order: a driver ends its run before it lets go of the lock.
    let driving = folder.driving();
    Some(match folder.record() {
        Ok(record) if !Path::new(&record.run().spec().prefix).starts_with(scope) => return None,
        Ok(record) => {
            let row = RunRow::new(record.run(), &driving);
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
    fn notices(&self) -> &Notices {
        &self.project.notices
    }

    fn project(&self) -> Result<&Project> {
        Ok(&self.project)
    }

    fn in_project(&self, project: Project) -> Result<Box<dyn Backend>> {
        Ok(Box::new(Self::new(project)?))
    }

    fn was_started_here(&self, run: &Run) -> bool {
        self.is_from_here(run)
    }

    fn options_of(&self, run: &Alias) -> Result<ExecutorOptions> {
        let docker = DockerOptions::load(&self.folder_of(run))?;
        Ok(docker.map(ExecutorOptions::from).unwrap_or_default())
    }

    async fn create(&self, new: NewRun, placement: Placement) -> Result<Started> {
        let Placement { executor: local, worktree } = placement;
        let (alias, folder) = self.claim(&new, worktree.is_some()).await?;
        let start = async {
            self.hand_conversations_on(&new, &folder).await?;
            self.start(&folder, alias, new, &local, worktree.as_ref()).await
        };
        remove_on_error(&folder, start.await).await
    }

    async fn continue_from(
        &self,
        earlier: &Run,
        mut new: NewRun,
        local: ExecutorOptions,
    ) -> Result<Started> {
        let (alias, folder) = self.claim(&new, true).await?;
        let start = async {
            self.hand_files_on(earlier, &mut new, &folder).await?;
            let copy = WorktreeRequest { is_copy: true, ..WorktreeRequest::default() };
            self.start(&folder, alias, new, &local, Some(&copy)).await
        };
        remove_on_error(&folder, start.await).await
    }

    async fn continue_in_place(
        &self,
        earlier: &Run,
        new: &NewRun,
        is_handed_back: bool,
    ) -> Result<Option<Started>> {
        self.start_in_place(earlier, new, is_handed_back).await
    }

    async fn snapshots(&self, run: &str) -> Result<Snapshots> {
        let folder = self.find(run)?;
        let (record, blobs) = (folder.record()?, folder.blobs()?);
        let RunFiles { start: Some(mut start), latest: Some(mut latest), keep } =
            RunFiles::new(record.run())
        else {
            return refuse(
                "it ran outside a git repository, so its files are only in the folder that it worked in",
            );
        };
        if record.run().spec().place != Place::Copy {
            self.give_snapshots(
                record.run(),
                &latest.clone(),
                vec![&mut start, &mut latest],
                &blobs,
            )
            .await?;
        }
        Ok(Snapshots { start, latest, keep, blobs })
    }

    async fn pick_up(&self, run: &str) -> Result<Option<Box<dyn hexfleet_ops::backend::Driver>>> {
        Ok(self.driver_for_family(self.find(run)?).await?.map(|driver| Box::new(driver) as _))
    }

    async fn resume(
        &self,
        run: &str,
        roles: Option<Roles>,
        budget: Option<Bounds>,
    ) -> Result<Started> {
        let (folder, journal) = (self.find(run)?, self.journal());
        let Some(lock) = folder.lock().await? else {
            // Its own driver will see this.
            folder.record()?.run().deferral().ok_or(Rejection::NotPaused)?;
            let view = self.command(run, Command::Resume { roles: None, budget }).await?;
            return Ok(Started::new(view, None, self.notices()));
        };
        journal.recover(&folder, &lock).await?;

        let record = journal.read(&folder)?.record;
        let mut plan = record.run().plan().clone();
        plan.roles = roles.clone().unwrap_or(plan.roles);
        let workplace =
            Workplace::reopen(&self.project, &folder, record.run().spec(), &plan).await?;
        engine::command(&journal, &folder, Command::Resume { roles, budget }, user()).await?;
        started(journal, folder, workplace, lock)
    }

    async fn command(&self, run: &str, command: Command) -> Result<RunView> {
        let (folder, journal) = (self.find(run)?, self.journal());
        journal.expire_questions(&folder).await?;
        // An order to stop would wait for ever for a driver that is gone.
        if let Some(lock) = folder.lock_if_free().await? {
            if !journal.needs_answer(&folder)? {
                journal.recover(&folder, &lock).await?;
            }
            engine::command(&journal, &folder, command, user()).await?;
            journal.settle(&folder, &lock).await?;
        } else {
            engine::command(&journal, &folder, command, user()).await?;
        }
        journal.view(&folder, 0)
    }

    async fn remove(&self, run: &str) -> Result<u64> {
        let Some(folder) = self.exactly(run) else { return Ok(0) };
        // A live run is refused as such, and not as one that could be resumed.
        if folder.record().is_ok_and(|record| self.parent_of(record.run()).is_none()) {
            folder.lock().await?.ok_or(Rejection::NotPaused)?;
        }
        engine::remove(&self.journal(), folder, &user()).await
    }

    /// A local run's blobs go with its folder.
    async fn sweep(&self, Sweep { all }: Sweep) -> Result<u64> {
        if !self.runs.exists() {
            return Ok(0);
        }
        let cache = machine::cache_in(&self.runs)?;
        Ok(if all { cache.clear().await? } else { cache.sweep().await? })
    }

    async fn export(&self, run: &str, into: &Blobs) -> Result<History> {
        self.export_run(&self.find(run)?, into).await
    }

    async fn import(
        &self,
        manifest: &Manifest,
        from: &Blobs,
        options: &ExecutorOptions,
    ) -> Result<RunView> {
        self.import_run(manifest, from, options).await
    }

    async fn runs(&self, query: &PageQuery) -> Result<RunPage> {
        let mut rows = self.rows()?;
        if query.stories {
            rows.retain(|row| !row.stories.is_empty());
            rows.extend(self.pruned_stories()?);
        }
        let endings = self.endings();
        rows.iter_mut().for_each(|row| endings.update_row(row));
        Ok(RunPage::new(rows.iter(), query.after.as_deref())?)
    }

    async fn overview(&self, query: &OverviewQuery) -> Result<Overview> {
        self.catalogued(query)
    }

    async fn learn_outcomes(&self, run: Option<&str>) {
        if let Err(error) = self.learn_endings(run).await {
            self.project
                .notices
                .warn(format!("a pull request that shows as open may have ended: {error}"));
        }
    }

    async fn usage(&self, query: &UsageQuery) -> Result<UsageReport> {
        let account = |folder: &RunFolder| {
            let entries = folder.entries().ok()?;
            let first = Record::first(entries.first()?).ok()?;
            let mut account = Account::new(first.run().spec().metadata.clone());
            entries.iter().for_each(|entry| drop(account.note(entry)));
            if first.run().plan().delivery.is_some() {
                account.change = Record::replay(&entries)
                    .ok()
                    .and_then(|record| Change::of(record.run()))
                    .map(Box::new);
            }
            Some(account)
        };
        let accounts: Vec<_> = self.folders()?.iter().filter_map(account).collect();
        Ok(UsageReport::new(&accounts, &self.endings(), query))
    }

    async fn status(&self, run: &str, query: StatusQuery) -> Result<RunView> {
        let folder = self.find(run)?;
        let view = self.next_view(folder.clone(), query).await?;
        if view.needs_answer && self.journal().expire_questions(&folder).await? {
            return self.journal().view(&folder, query.skip);
        }
        Ok(view)
    }

    async fn events(&self, run: &str) -> Result<Vec<Entry>> {
        self.find(run)?.entries()
    }

    async fn output(&self, run: &str, attempt: AttemptId, from: Cursor) -> Result<Page> {
        Ok(hexfleet_runner::read_output(&self.find(run)?.output(attempt), from)?)
    }

    async fn results(&self, run: &str, span: Span, checkout: Option<&Checkout>) -> Result<Results> {
        let folder = self.find(run)?;
        let record = folder.record()?;
        let Some((start, latest)) = span.within(RunFiles::new(record.run())) else {
            return refuse("it ran outside a git repository, so its changes were not recorded");
        };

        Ok(match record.run().spec().place {
            Place::Checkout | Place::Worktree { .. } => {
                self.tracked_results(&folder, start, latest).await?
            }
            Place::Copy => Results::download(start, latest, checkout, &folder.blobs()?).await?,
        })
    }
}
