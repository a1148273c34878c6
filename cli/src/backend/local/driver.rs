//! Drives one local run: the same kernel and attempt code as a fleet, with no queue or lease.

use std::fs::TryLockError;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, SystemTime};

use hexfleet_kernel::{
    AttemptId, Found, Input, Intent, Rejection, Relative, Run, RunLookup, RunnerName, Scan,
};
use hexfleet_protocol::journal::Actor;
use hexfleet_protocol::now;

use hexfleet_runner::{Site, Stop, Undoing, execute};

use futures_util::future::BoxFuture;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::family::Relatives;
use super::folder::{DriverLock, RunFolder};
use super::journal::Journal;
use super::workplace::Workplace;
use super::{Local, WATCH_EVERY};
use crate::args::DRIVE_VERB;
use crate::error::{Error, Result};

const HEARTBEAT_EVERY: Duration = Duration::from_secs(5);

pub(crate) struct Driver {
    local: Local,
    folder: RunFolder,
    journal: Journal,
    workplace: Workplace,
    lock: DriverLock,
    lookup: Relatives,
    /// Their drivers, which end with this one.
    children: JoinSet<Result<()>>,
}

impl Driver {
    pub(super) fn new(
        local: Local,
        folder: RunFolder,
        journal: Journal,
        workplace: Workplace,
        lock: DriverLock,
    ) -> Self {
        Self {
            lookup: local.relatives(),
            local,
            folder,
            journal,
            workplace,
            lock,
            children: JoinSet::new(),
        }
    }

    pub(super) fn journal(&self) -> &Journal {
        &self.journal
    }

    /// Hands the run to a process that outlives this one. The lock goes with it, so the run never
    /// looks crashed.
    pub(crate) fn detach(self) -> Result<()> {
        let log = fs_err::File::create(self.folder.0.join("driver.log"))?.into_file();
        let mut command = Command::new(std::env::current_exe()?);
        command.args([DRIVE_VERB, &self.folder.name()]).process_group(0);
        let mut child = command.stdin(self.lock.0).stdout(Stdio::null()).stderr(log).spawn()?;
        // A board lives long, and would gather zombies.
        std::thread::spawn(move || child.wait());
        Ok(())
    }

    /// Returns once the run has ended or paused.
    pub(crate) async fn drive(mut self) -> Result<()> {
        let lock = self.lock.0.try_clone()?;
        let heartbeat = async {
            loop {
                let _ = lock.set_modified(SystemTime::now());
                sleep(HEARTBEAT_EVERY).await;
            }
        };
        tokio::select! {
            driven = self.step_until_still() => driven?,
            never = heartbeat => never,
        }
        while let Some(driven) = self.children.join_next().await {
            driven.map_err(std::io::Error::from)??;
        }
        self.local.wrap_up(&self.folder, self.journal.run()).await
    }

    /// Boxed, since a driver's children have drivers.
    pub(super) fn drive_as_child(self) -> BoxFuture<'static, Result<()>> {
        let run = self.folder.name();
        Box::pin(async move { self.drive().await.map_err(|error| error.doing("go on with", &run)) })
    }

    /// Tends the family, and drives each child that should go on and has nobody to drive it.
    async fn mind_children(&mut self) -> Result<()> {
        let had_actions = self.local.tend(&mut self.journal, &self.lookup).await?;
        let should_go_on = |child: &&Relative| matches!(self.lookup.find(child), Found::Run(run) if run.disposition().is_none() && !run.is_paused());
        let folders: Vec<_> = self
            .journal
            .run()
            .open_children()
            .filter(should_go_on)
            .map(|child| self.local.folder_of(child))
            .collect();
        for folder in folders {
            if let Some(lock) = folder.lock_if_free().await? {
                let (name, local) = (folder.name(), self.local.clone());
                let driver = local
                    .take_over(folder, lock)
                    .await
                    .map_err(|error| error.doing("go on with", &name))?;
                self.children.spawn(driver.drive_as_child());
            }
        }
        while let Some(driven) = self.children.try_join_next() {
            driven.map_err(std::io::Error::from)??;
        }
        if had_actions { Ok(()) } else { wait_a_moment(&mut self.journal).await }
    }

    async fn step_until_still(&mut self) -> Result<()> {
        let turn = self
            .journal
            .run()
            .merges_into()
            .map(|_| {
                fs_err::File::create(self.local.runs.join("merge.lock"))
                    .map(fs_err::File::into_file)
            })
            .transpose()?;
        while self.journal.run().disposition().is_none() && !self.journal.run().is_paused() {
            // Merges take turns.
            if turn
                .as_ref()
                .is_some_and(|turn| matches!(turn.try_lock(), Err(TryLockError::WouldBlock)))
            {
                wait_a_moment(&mut self.journal).await?;
                continue;
            }
            let run = self.journal.run();
            let input = if let Some(intent) = run.intent() {
                self.attempt(&intent).await?
            } else if run.wants_runner().is_some() {
                run.within_family_budget(
                    Input::Assign { runner: RunnerName::local(), assignee: None },
                    &self.lookup,
                )
            } else if run.wants_scan() {
                scan(&mut self.workplace.site, &self.folder, run).await?
            } else {
                self.mind_children().await?;
                continue;
            };
            match self.journal.decide(input, Actor::Driver.into()) {
                // Another process has just paused or cancelled the run.
                Err(Error::Rejected(Rejection::NotWaiting | Rejection::Finished(_))) => {}
                decided => decided?,
            }
        }
        Ok(())
    }

    async fn attempt(&mut self, intent: &Intent) -> Result<Input> {
        let Self { folder, journal, workplace: Workplace { host, site }, .. } = self;
        fs_err::create_dir_all(folder.working())?;
        let scratch = fs_err::canonicalize(folder.working())?.join(intent.attempt.to_string());
        let (output, stop) = (folder.output(intent.attempt), Stop::default());

        let heed_orders = async {
            loop {
                if journal.run().open_attempt().is_none_or(|open| open.stop.is_some()) {
                    stop.order();
                }
                if let Err(error) = wait_a_moment(journal).await {
                    return error;
                }
            }
        };
        tokio::select! {
            outcome = execute(intent, host, site, &scratch, &output, &stop) => {
                Ok(Input::Report { attempt: intent.attempt, runner: RunnerName::local(), outcome: Box::new(outcome) })
            }
            error = heed_orders => Err(error),
        }
    }
}

/// The scan that `run` wants between attempts.
pub(super) async fn scan(site: &mut Site, folder: &RunFolder, run: &Run) -> Result<Input> {
    let scan = match run.files() {
        Some(earlier) if run.has_unseen_edits() => {
            let patch = folder.undone_edits(AttemptId(run.attempts()));
            let undoing = Undoing { prefix: &run.spec().prefix, patch: Some(&patch) };
            site.recover(earlier, run.is_at_reader().then_some(undoing)).await?
        }
        earlier => site.observe(earlier).await?.map(|(files, changes)| Scan::new(files, changes)),
    };
    let scan = scan.ok_or(hexfleet_snapshot::Error::NoSnapshot)?;
    scan.notes.iter().for_each(crate::console::warning);
    Ok(Input::Observed(Box::new(scan)))
}

/// Lets other processes' entries, and time, take effect.
async fn wait_a_moment(journal: &mut Journal) -> Result<()> {
    sleep(WATCH_EVERY).await;
    match journal.run().deadline() {
        Some(deadline) if deadline <= now() => journal.decide(Input::Tick, Actor::Driver.into()),
        _ => journal.refresh(),
    }
}
