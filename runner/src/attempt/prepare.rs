//! Readies an attempt's files, image and HOME, and opens its sandbox.

use std::collections::BTreeMap;
use std::path::Path;

use futures_util::FutureExt;
use hexfleet_kernel::AttemptId;
use hexfleet_kernel::attempt::{End, Exit, PreparationResult, Setting, StepResult, Work};
use hexfleet_kernel::files::Files;
use hexfleet_kernel::sandbox::Network;
use hexfleet_kernel::text;
use hexfleet_protocol::blobs::Hasher;
use hexfleet_snapshot::remove_tree;
use tokio::time::Instant;

use super::harness::Laid;
use super::processes::Processes;
use super::setup::{self, Setup, Timer};
use super::trial::not_copied;
use super::{Attempt, Early, Stop, slow, trouble};
use crate::cache::Shortfall;
use crate::environment::{Environment, Workshop, find_devcontainer};
use crate::executor::{Folders, HOME, Layers};
use crate::shim::variables::OF_IMAGE;
use crate::spool::Spool;

/// How far the cache has brought an attempt's workspace.
#[derive(Default)]
pub(super) struct Readied {
    /// It still has to run, in the attempt's own sandbox.
    pub(super) setup: Option<Setup>,
    pub(super) under: Layers,
    /// The run's work has broken `setup`, and this stands in for the result of a command.
    pub(super) broken: Option<StepResult>,
}

/// The end of the time for preparation.
pub(super) struct Deadline<'a> {
    what: &'static str,
    at: Instant,
    stop: &'a Stop,
}

impl Deadline<'_> {
    /// Drops `work` at the deadline, or once the attempt is stopped.
    pub(super) async fn bound<T>(
        self,
        work: impl Future<Output = Result<T, Early>>,
    ) -> Result<T, Early> {
        tokio::select! {
            biased;
            end = self.stop.given() => Err(end),
            () = tokio::time::sleep_until(self.at) => Err(End::Abandoned { reason: slow(self.what) }),
            done = work => done,
        }
    }
}

impl<'a> Attempt<'a> {
    pub(super) fn deadline(&self, what: &'static str) -> Deadline<'a> {
        Deadline { what, at: self.prepared_by, stop: self.stop }
    }

    pub(super) async fn find_setup(
        &mut self,
        environment: &Environment,
        spool: &mut Spool,
    ) -> Result<Readied, Early> {
        let mut readied = Readied::default();
        if self.site.is_set_up_by_runner() && !environment.setup.is_empty() {
            let setup = Setup::of(environment, &self.site.tree(self.files()?).await?).await?;
            readied = if environment.needs_entry() {
                self.start_from_entry(environment, setup, spool).await?
            } else {
                Readied { setup: Some(setup), ..readied }
            };
        }
        readied.setup.take_if(|setup| !self.site.setups.begin(setup));
        readied.under.workspace = self.layers(environment).await;
        Ok(readied)
    }

    async fn start_from_entry(
        &mut self,
        environment: &Environment,
        setup: Setup,
        spool: &mut Spool,
    ) -> Result<Readied, Early> {
        let (entry, under) = match self.warm_up(environment, &setup, spool).boxed().await {
            Err(End::Failed { reason }) if self.has_changed_inputs(environment, &setup).await? => {
                return self.after_broken_setup(reason);
            }
            warmed => warmed?,
        };
        let Some(shortfall) = &entry.manifest.shortfall else {
            return Ok(Readied { under, ..Readied::default() });
        };
        let note = format!("`setup` runs again on top of its entry, since {shortfall}");
        self.site.tell_once([note], &mut self.outcome);
        let setup = match shortfall {
            Shortfall::Edits(_) | Shortfall::InstallsElsewhere => setup,
            Shortfall::CopiesCode(_) => setup.reading_all_of(self.files()?),
        };
        Ok(Readied { setup: Some(setup), under, broken: None })
    }

    /// An agent can mend a wrong version in a lock file, if a check tells it and it may start.
    fn after_broken_setup(&mut self, reason: String) -> Result<Readied, Early> {
        let mut told =
            format!("the run has changed its dependencies, and they cannot be installed: {reason}");
        if *self.intent.sandbox.network() == Network::None {
            told += "\nThis node has `network: none`, and so has its `setup`. To allow new dependencies, list the package registries there.";
        }
        match &self.intent.work {
            Work::Agent(_) => {
                self.outcome.notes.push(told);
                Ok(Readied::default())
            }
            Work::Command(command) if command.mutants.is_none() && !command.steps.is_empty() => {
                let excerpt = text::head_and_tail(
                    &format!("This did not run, since {told}"),
                    text::MESSAGE_LIMIT,
                );
                let step = StepResult {
                    label: command.steps[0].label.clone(),
                    exit: Some(Exit::Code(1)),
                    digest: Hasher::of(excerpt.as_bytes()),
                    excerpt,
                    stable_digest: None,
                };
                Ok(Readied { broken: Some(step), ..Readied::default() })
            }
            _ => Err(End::Failed { reason }),
        }
    }

    /// Runs `setup` in the attempt's own sandbox.
    pub(super) async fn set_up(
        &mut self,
        processes: &mut Processes<'_>,
        environment: &Environment,
    ) -> Result<(), Early> {
        let timer = Timer::start(self.intent);
        let ran = setup::run(processes, &environment.setup, self.prepared_by).await;
        timer.stop_if_failed(ran, &mut self.outcome)?;
        let took = timer.stop(PreparationResult::Ran, &mut self.outcome);
        self.site.setups.cold_start = self.site.setups.cold_start.max(took);
        Ok(())
    }

    pub(super) fn files(&self) -> Result<&'a Files, Early> {
        self.intent.files.as_ref().ok_or(hexfleet_snapshot::Error::NoSnapshot).map_err(not_copied)
    }

    /// Empties the scratch folder, restores the files, and pulls or builds the images.
    pub(super) async fn get_environment(
        &mut self,
        spool: &mut Spool,
    ) -> Result<Environment, Early> {
        let Self { intent, host, scratch, .. } = *self;
        remove_tree(scratch)
            .await
            .and_then(|()| fs_err::create_dir_all(scratch))
            .map_err(trouble)?;
        let executor = &host.executor;
        let mut environment = if executor.confines()
            && intent.sandbox.image_source().is_in_project()
        {
            self.site.restore(intent).await?;
            let first =
                self.site.tree(intent.first_files.as_ref().unwrap_or(self.files()?)).await?;
            let mut workshop = Workshop { host, intent, spool, scratch, done: None };
            let resolved = Environment::of_project(intent, &first, &mut workshop).boxed().await;
            self.site.note_build(workshop.done, &mut self.outcome);
            if matches!(resolved, Err(End::Failed { .. } | End::CouldNotStart { .. })) {
                self.outcome.notes.push("its image comes from the files that the run began with, as a retry's would; once you have corrected those, start a new run".to_owned());
            }
            let mut environment = resolved?;
            environment.note_edits(&first, &self.site.tree(self.files()?).await?).await?;
            executor.prepare(&environment.intent).await?;
            environment
        } else {
            let (pulled, restored) =
                tokio::join!(executor.prepare(intent), self.site.restore(intent));
            pulled.map_err(End::from).and(restored)?;
            Environment::plain(intent)
        };

        if self.site.is_set_up_by_runner() && !environment.setup.is_empty() {
            environment.find_inputs(&self.earliest_tree().await?).boxed().await?;
        }
        if let Some(image) = environment.image(executor.as_ref()) {
            self.outcome.setting =
                Some(Setting { image: Some(image.to_owned()), ..Setting::default() });
        }
        let kept = self.site.lay_kept_files(intent, &self.site.root()).await?;
        let kept = text::listed(kept.iter().map(|path| path.display()));
        self.outcome.notes.extend(kept.map(|paths| {
            format!(
                "beside the commit, it had these kept files as the run began with them: {paths}"
            )
        }));
        let unused = self.unused_devcontainer();
        self.site.tell_once(environment.notes.iter().cloned().chain(unused), &mut self.outcome);
        Ok(environment)
    }

    fn unused_devcontainer(&self) -> Option<String> {
        if self.intent.attempt != AttemptId(1) || self.intent.sandbox.devcontainer.is_some() {
            return None;
        }
        let file = find_devcontainer(&self.site.root().join(&self.intent.prefix))?;
        Some(format!(
            "the project's dev container, {}, is not used; set `sandbox.devcontainer` to true to run in it, or to false to drop this note",
            file.display()
        ))
    }

    pub(super) async fn lay_harness(&self, scratch: &Path) -> Result<Option<Laid>, Early> {
        let Some((archive, blobs)) = self.intent.harness.as_ref().zip(self.site.store()) else {
            return Ok(None);
        };
        let laid = Laid::lay(archive, blobs, scratch, self.host.executor.confines()).await;
        laid.map(Some).map_err(|error| End::Abandoned {
            reason: format!("its harness could not be laid out: {error}"),
        })
    }

    pub(super) async fn open<'p>(
        &self,
        environment: &Environment,
        folders: Folders<'_>,
        harness: Option<&Laid>,
        spool: &'p mut Spool,
    ) -> Result<Processes<'p>, Early>
    where
        'a: 'p,
    {
        let Self { intent, host, stop, .. } = *self;
        let mut env = self.variables()?;
        if let Some(laid) = harness.filter(|_| !host.executor.confines()) {
            env.insert("HOME".to_owned(), laid.home.to_string_lossy().into_owned());
        }
        if let Some(owner) = host.executor.owner() {
            owner.give(folders.scratch).await.map_err(trouble)?;
        }
        let opened = host.executor.open(&environment.intent, folders).await?;
        let mut processes = Processes::new(opened, &intent.prefix, env, spool, &host.secrets, stop);
        processes.pass = self.pass.clone().map(|pass| (pass, host.executor.confines()));
        processes.templates.clone_from(&environment.variables);
        if host.executor.confines() && environment.needs_entry() {
            // pip and npm put programs there for a user who may not write anywhere else.
            let path = processes
                .templates
                .entry("PATH".to_owned())
                .or_insert(format!("${{{OF_IMAGE}PATH}}"));
            path.insert_str(0, &format!("{HOME}/.local/bin:"));
        }
        Ok(processes)
    }

    /// What every process of the attempt gets, on top of the sandbox's own.
    pub(super) fn variables(&self) -> Result<BTreeMap<String, String>, Early> {
        let sandbox = &self.intent.sandbox;
        let mut env = sandbox.env.clone();
        // An image may keep a tool's downloads outside HOME, where no entry would have them.
        if sandbox.is_cached() {
            let home = if self.host.executor.confines() {
                Some(HOME.into())
            } else {
                std::env::home_dir()
            };
            for value in env.values_mut() {
                if let Some((home, rest)) = home.as_ref().zip(value.strip_prefix("~/")) {
                    *value = format!("{}/{rest}", home.display());
                }
            }
        }
        env.insert("TRACEPARENT".to_owned(), hexfleet_telemetry::traceparent(self.intent));
        env.insert(hexfleet_protocol::ATTEMPT_VARIABLE.to_owned(), self.intent.root().to_string());
        for name in sandbox.secrets() {
            let value = self.host.secrets.get(name).ok_or_else(|| End::CouldNotStart {
                reason: format!("the secret {name} is not set where the attempt runs"),
            })?;
            env.insert(name.clone(), value.clone());
        }
        Ok(env)
    }
}
