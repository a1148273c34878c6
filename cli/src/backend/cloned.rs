//! Has a runner clone a repository. The clone is a run of its own, which no list shows.

use std::path::{Component, Path};
use std::time::Duration;

use hexfleet_kernel::{Disposition, Event, Files, Plan, Remote};
use hexfleet_protocol::api::NewRun;
use hexfleet_protocol::view::RunView;
use tempfile::TempDir;

use super::{Backend, Fleet, Started};
use crate::console;
use crate::error::{Result, refuse};
use crate::follow::Follower;
use crate::project::Project;

/// Every attempt waits for a runner for an instant.
const TELL_AFTER: Duration = Duration::from_secs(1);

pub(crate) struct Cloned {
    /// Its config and graphs are those at the ref, on top of the user's own.
    pub(crate) project: Project,
    remote: Remote,
    files: Option<Files>,
    /// The run that holds the files, until another does.
    clone_run: String,
    _settings: TempDir,
}

impl Fleet {
    /// `prepare` is given the clone's own config and graphs.
    pub(crate) async fn start_from_clone(
        &self,
        remote: Remote,
        priority: i32,
        prepare: impl Fn(&Project) -> Result<NewRun>,
    ) -> Result<Started> {
        self.check_may_start().await?;
        let cloned = self.clone_repository(remote, priority).await?;
        let start = async {
            let mut new = prepare(&cloned.project)?;
            cloned.give_files_to(&mut new);
            self.start(&new).await
        };
        let view = start.await;
        self.release(&cloned).await;
        Ok(Started { view: view?, driver: None })
    }

    /// For someone who could not be told that their clone is waiting.
    pub(crate) async fn check_has_runners(&self) -> Result<()> {
        match self.client.runners().await? {
            list if list.paused => refuse(
                "the pool is paused, so no runner can clone it; an admin goes on with `hexfleet pool resume`",
            ),
            list if list.runners.iter().all(|runner| runner.draining) => {
                refuse("no runner is connected to clone it; start one with `hexfleet runner`")
            }
            _ => Ok(()),
        }
    }

    pub(crate) async fn clone_repository(&self, remote: Remote, priority: i32) -> Result<Cloned> {
        let name = Remote::name_of(remote.url());
        let mut new = NewRun::new("clone".to_owned(), Plan::cloning(remote.clone()));
        // A person is waiting for it.
        (new.metadata.repository, new.metadata.priority) =
            (Some(name.clone()), priority.max(0).saturating_add(1));
        let view = self.until_ended(self.start(&new).await?, &name).await?;
        if view.disposition != Some(Disposition::Succeeded) {
            let _ = self.remove(&view.run_id).await;
            let why = view.history.last().and_then(|attempt| attempt.error.clone()).or(view.why);
            return refuse(why.unwrap_or_default());
        }
        view.history.iter().flat_map(|attempt| &attempt.notes).for_each(console::warning);

        let events = self.events(&view.run_id).await?.into_iter().flat_map(|entry| entry.events);
        let outcome = events.filter_map(|event| {
            if let Event::AttemptFinished { outcome, .. } = event { Some(outcome) } else { None }
        });
        let (outcome, settings) = (outcome.last().unwrap_or_default(), tempfile::tempdir()?);
        fs_err::create_dir_all(settings.path().join(".hex/graphs"))?;
        for (path, blob) in &outcome.settings {
            if Path::new(path).components().all(|part| matches!(part, Component::Normal(_))) {
                let to = settings.path().join(".hex").join(path);
                fs_err::create_dir_all(to.parent().unwrap_or(&to))?;
                self.blobs().get_file(blob, &to).await?;
            }
        }
        let project = self
            .project
            .at(settings.path().to_owned(), Some(format!("{name}@{}", remote.reference())));
        Ok(Cloned {
            project,
            remote,
            files: outcome.files,
            clone_run: view.run_id,
            _settings: settings,
        })
    }

    async fn until_ended(&self, mut view: RunView, name: &str) -> Result<RunView> {
        let (mut follower, started, mut told) =
            (Follower::after(self, &view), std::time::Instant::now(), None);
        while view.disposition.is_none() {
            if let Some(what) = view
                .waiting_for
                .filter(|what| started.elapsed() > TELL_AFTER && told.as_ref() != Some(what))
            {
                console::progress(format!("cloning {name} waits for {what}"));
                told = Some(what);
            }
            view = follower.next().await?;
        }
        Ok(view)
    }

    /// The fleet does this itself in the end, so a failure is of no concern.
    pub(crate) async fn release(&self, cloned: &Cloned) {
        let _ = self.remove(&cloned.clone_run).await;
    }
}

impl Cloned {
    pub(crate) fn give_files_to(&self, new: &mut NewRun) {
        new.files.clone_from(&self.files);
        new.metadata.repository = Some(Remote::name_of(self.remote.url()));
        new.metadata.reference = Some(self.remote.reference().to_owned());
    }
}
