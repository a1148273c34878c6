//! Drives one local run: the same kernel and attempt code as a fleet, with no queue or lease.

use std::fs::TryLockError;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::future::BoxFuture;
use hexfleet_engine::Journal;
use hexfleet_kernel::attempt::Intent;
use hexfleet_kernel::family::{Found, RunLookup};
use hexfleet_kernel::files::Scan;
use hexfleet_kernel::run::{Poll, Rejection};
use hexfleet_kernel::{AttemptId, Input, Run, RunnerName};
use hexfleet_ops::backend::Attendance;
use hexfleet_ops::{Error, Notices, Result};
use hexfleet_protocol::journal::Actor;
use hexfleet_protocol::now;
use hexfleet_protocol::output::Cursor;
use hexfleet_protocol::record::Record;
use hexfleet_runner::{Controls, Site, Undoing, execute};
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::folder::{DriverLock, RunFolder};
use crate::journal::FileJournal;
use crate::pulls::Polling;
use crate::workplace::Workplace;
use crate::{DRIVE_VERB, WATCH_EVERY};

const HEARTBEAT_EVERY: Duration = Duration::from_secs(5);
const IDLE_WATCH_EVERY: Duration = Duration::from_millis(200);

pub struct Driver {
    journal: FileJournal,
    folder: RunFolder,
    workplace: Workplace,
    lock: DriverLock,
    /// The drivers of its children, which end with this one.
    children: JoinSet<Result<()>>,
    attendance: Attendance,
}

impl Driver {
    pub(crate) fn new(
        journal: FileJournal,
        folder: RunFolder,
        workplace: Workplace,
        lock: DriverLock,
    ) -> Self {
        Self {
            journal,
            folder,
            workplace,
            lock,
            children: JoinSet::new(),
            attendance: Attendance::default(),
        }
    }

    /// Hands the run to a process that outlives this one. The lock goes with it, so the run never
    /// looks crashed.
    pub fn detach(self) -> Result<()> {
        let log = fs_err::File::create(self.folder.0.join("driver.log"))?.into_file();
        let mut command = Command::new(std::env::current_exe()?);
        command
            .args([DRIVE_VERB, &self.folder.name()])
            .process_group(0)
            .current_dir(&self.journal.local.project.root);
        let mut child = command.stdin(self.lock.0).stdout(Stdio::null()).stderr(log).spawn()?;
        // A board lives long, and would gather zombies.
        std::thread::spawn(move || child.wait());
        Ok(())
    }

    /// Returns once the run has ended or paused, or needs an answer that nobody is there to give.
    pub async fn drive(mut self) -> Result<()> {
        loop {
            self.drive_until_still().await?;
            if self.journal.is_still(&self.folder)? {
                return Ok(());
            }
            // An answer that came just now has found the lock taken, and left the run to this driver.
            self.lock.0.unlock()?;
            if self.journal.needs_answer(&self.folder)? || self.journal.is_still(&self.folder)? {
                return Ok(());
            }
            let Some(lock) = self.folder.lock().await? else { return Ok(()) };
            self.lock = lock;
        }
    }

    async fn drive_until_still(&mut self) -> Result<()> {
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
        self.journal.local.wrap_up(&self.folder, self.journal.read(&self.folder)?.as_ref()).await
    }

    /// Boxed, since a driver's children have drivers.
    pub(crate) fn drive_as_child(self) -> BoxFuture<'static, Result<()>> {
        let run = self.folder.name();
        Box::pin(async move { self.drive().await.map_err(|error| error.doing("go on with", &run)) })
    }

    /// Tends the family, and drives each child that should go on and has nobody to drive it.
    async fn mind_children(&mut self) -> Result<()> {
        let Self { journal, folder, children, .. } = self;
        let had_actions = journal.tend(folder).await?;
        for child in journal.read(folder)?.record.run().open_children() {
            let folder = journal.key_of(child);
            if let Found::Run(head) = journal.find(child)
                && !is_still(head.as_ref())
                && (!head.as_ref().family(journal).needs_answer() || is_due(head.as_ref()))
                && let Some(lock) = folder.lock_if_free().await?
            {
                let driver = journal.local.take_over(folder, lock).await;
                let driver =
                    driver.map_err(|error| error.doing("go on with", child.alias.as_str()))?;
                children.spawn(driver.drive_as_child());
            }
        }
        while let Some(driven) = children.try_join_next() {
            driven.map_err(std::io::Error::from)??;
        }
        if !had_actions {
            // Such a wait may last for days.
            if journal.read(folder)?.as_ref().only_waits_for_forge() {
                sleep(IDLE_WATCH_EVERY).await;
            }
            wait_a_moment(journal, folder).await?;
        }
        Ok(())
    }

    async fn step_until_still(&mut self) -> Result<()> {
        // Merges take turns. A run that merges keeps its turn until it is still.
        let (mut turn, mut polling) = (None, Polling::default());
        if self.journal.read(&self.folder)?.as_ref().merges_into().is_some() {
            turn =
                Some(fs_err::File::create(self.journal.local.runs.join("merge.lock"))?.into_file());
        }
        while let record = self.journal.read(&self.folder)?.record
            && !is_still(record.run())
        {
            if let Some(turn) = &turn
                && let Err(TryLockError::WouldBlock) = turn.try_lock()
            {
                wait_a_moment(&self.journal, &self.folder).await?;
                continue;
            }
            let run = record.run();
            if !self.attendance.is_attended()
                && !is_due(run)
                && run.family(&self.journal).needs_answer()
            {
                break;
            }
            let input = if let Some(intent) = run.intent() {
                self.attempt(&intent, record).await?
            } else if run.wants_runner().is_some() {
                Input::Assign { runner: RunnerName::local(), assignee: None }
            } else if polling.is_due(run) {
                let Some(poll) = self.poll(&mut polling, run).await? else { continue };
                self.journal.local.note_reopening(run, &poll)?;
                Input::Polled(Box::new(poll))
            } else if run.wants_scan() {
                scan(
                    &mut self.workplace.site,
                    &self.folder,
                    run,
                    &self.journal.local.project.notices,
                )
                .await?
            } else {
                self.mind_children().await?;
                continue;
            };
            match self.journal.feed(&self.folder, input).await {
                // A rejection means that another process has just paused or cancelled the run.
                Ok(_) | Err(Error::Rejected(Rejection::NotWaiting | Rejection::Finished(_))) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// A forge that hangs must not hold up a pause or a cancellation.
    async fn poll(&self, polling: &mut Polling, run: &Run) -> Result<Option<Poll>> {
        let until_stopped = async {
            while wait_a_moment(&self.journal, &self.folder).await?.run().wants_poll() {}
            Ok(None)
        };
        tokio::select! {
            poll = polling.poll(run, &self.workplace.host.keyring) => Ok(poll),
            stopped = until_stopped => stopped,
        }
    }

    async fn attempt(&mut self, intent: &Intent, mut record: Arc<Record>) -> Result<Input> {
        let Self { folder, journal, workplace: Workplace { host, site }, .. } = self;
        fs_err::create_dir_all(folder.working())?;
        let scratch = fs_err::canonicalize(folder.working())?.join(intent.attempt.to_string());
        let (output, controls) = (folder.output(intent.attempt), Controls::default());

        let heed_orders = async {
            let mut metered = Cursor::default();
            loop {
                if record.run().open_attempt().is_none_or(|open| open.stop.is_some()) {
                    controls.stop.order();
                }
                for (number, text) in record.run().live_steers().enumerate() {
                    controls.steers.add(number, text);
                }
                // The next figure, or the attempt's end, makes up for one that is not journaled.
                if intent.agent().is_some()
                    && let Some(usage) = folder.new_usage(intent.attempt, &mut metered)
                {
                    let _ = hexfleet_engine::meter(
                        journal,
                        folder,
                        intent.attempt,
                        &usage,
                        Actor::Driver.into(),
                    )
                    .await;
                }
                match wait_a_moment(journal, folder).await {
                    Ok(latest) => record = latest,
                    Err(error) => return error,
                }
            }
        };
        tokio::select! {
            outcome = execute(intent, host, site, &scratch, &output, &controls) => {
                Ok(Input::Report { attempt: intent.attempt, runner: RunnerName::local(), outcome: Box::new(outcome) })
            }
            error = heed_orders => Err(error),
        }
    }
}

#[async_trait::async_trait]
impl hexfleet_ops::backend::Driver for Driver {
    async fn drive(self: Box<Self>, attendance: Attendance) -> Result<()> {
        Driver { attendance, ..*self }.drive().await
    }

    fn detach(self: Box<Self>) -> Result<()> {
        Driver::detach(*self)
    }
}

/// The scan that `run` wants between attempts.
pub(crate) async fn scan(
    site: &mut Site,
    folder: &RunFolder,
    run: &Run,
    notices: &Notices,
) -> Result<Input> {
    let scan = match run.files() {
        Some(earlier) if run.has_unseen_edits() => {
            let patch = folder.undone_edits(AttemptId(run.attempts()));
            let undoing = Undoing { prefix: &run.spec().prefix, patch: Some(&patch) };
            site.recover(earlier, if run.is_at_reader() { Some(undoing) } else { None }).await?
        }
        earlier => site.observe(earlier).await?.map(|(files, changes)| Scan::new(files, changes)),
    };
    let scan = scan.ok_or(hexfleet_snapshot::Error::NoSnapshot)?;
    scan.notes.iter().for_each(|note| notices.warn(note));
    Ok(Input::Observed(Box::new(scan)))
}

/// Lets other processes' entries, and time, take effect.
async fn wait_a_moment(journal: &FileJournal, folder: &RunFolder) -> Result<Arc<Record>> {
    sleep(WATCH_EVERY).await;
    let record = journal.read(folder)?.record;
    if record.run().deadline().is_some_and(|deadline| deadline <= now()) {
        return journal.feed(folder, Input::Tick).await;
    }
    Ok(record)
}

/// Whether a run needs its driver even though it waits for an answer.
fn is_due(run: &Run) -> bool {
    run.wants_final_poll() || run.deadline().is_some_and(|deadline| deadline <= now())
}

fn is_still(run: &Run) -> bool {
    run.disposition().is_some() || run.is_paused()
}
