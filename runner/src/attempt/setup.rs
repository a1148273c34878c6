//! Runs `setup`, and remembers what it has done for a workspace.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use hexfleet_kernel::BlobId;
use hexfleet_kernel::attempt::{
    End, Intent, Outcome, Preparation, PreparationKind, PreparationResult,
};
use hexfleet_protocol::blobs::Hasher;
use hexfleet_protocol::output::Origin;
use hexfleet_snapshot::Tree;
use hexfleet_telemetry::Phase;
use tokio::time::Instant;

use super::processes::{Job, Processes};
use super::{Early, slow};
use crate::cache::Entry;
use crate::environment::{Environment, SetupStep};

/// A `setup` with its image, and the versions of its inputs.
#[derive(Clone)]
pub(super) struct Setup {
    command: String,
    pub(super) inputs: Vec<BlobId>,
}

/// The `setup`s whose results are in one workspace. Nodes may have different ones.
#[derive(Default)]
pub(super) struct Setups {
    /// For each command: the inputs on which it has run in the workspace itself.
    ran: BTreeMap<String, Vec<BlobId>>,
    /// For each command: the entry that the workspace has. The latest comes first.
    laid: Vec<(String, Arc<Entry>)>,
    /// The entries that are this run's alone, oldest first.
    pub(super) private: Vec<Arc<Entry>>,
    /// How long another runner would need to get as far.
    pub(super) cold_start: Duration,
    /// An attempt has built its image, or found that built.
    pub(super) has_image: bool,
}

impl Setup {
    /// `files` are those that it would run on.
    pub(super) async fn of(environment: &Environment, files: &Tree) -> Result<Self, Early> {
        let sandbox = &environment.intent.sandbox;
        // Without a cache, an entry's HOME may hold a secret, so no node gets it that lacks the secret.
        let secrets =
            if environment.needs_entry() && !sandbox.is_cached() { sandbox.secrets() } else { &[] };
        let command = format!("{:?}", (environment.setup_commands(), &sandbox.image, secrets));
        Ok(Self { command, inputs: inputs_in(files, environment).await? })
    }
}

/// A hash for each of the `setup_inputs`, which changes whenever a file at or under it does.
pub(super) async fn inputs_in(
    files: &Tree,
    environment: &Environment,
) -> Result<Vec<BlobId>, Early> {
    let intent = &environment.intent;
    let paths = intent
        .sandbox
        .setup_inputs()
        .iter()
        .chain(&environment.named_files)
        .map(|path| Path::new(&intent.prefix).join(path));
    let paths: Vec<PathBuf> = paths
        .map(|path| path.components().filter(|part| part.as_os_str() != ".").collect())
        .collect();
    let listed = files.list(&paths).await;
    let listed = listed.map_err(|error| End::Abandoned {
        reason: format!("its `setup_inputs` could not be read: {error}"),
    })?;
    let hash = |input| {
        let mut hasher = Hasher::default();
        listed
            .iter()
            .filter(|file| file.path.starts_with(input))
            .for_each(|file| hasher.update(file.version.as_bytes()));
        hasher.finish()
    };
    Ok(paths.iter().map(hash).collect())
}

impl Setups {
    /// Whether `setup` has to run in the workspace. If so, it counts as undone from here on, since
    /// running it undoes what it made of other inputs, even if it then fails.
    pub(super) fn begin(&mut self, setup: &Setup) -> bool {
        let is_due = self.ran.get(&setup.command) != Some(&setup.inputs);
        if is_due {
            self.ran.remove(&setup.command);
        }
        is_due
    }

    pub(super) fn finish(&mut self, Setup { command, inputs }: Setup) {
        self.ran.insert(command, inputs);
    }

    /// The entry that the workspace has for the command of `setup`, whatever its inputs were.
    pub(super) fn entry_for(&self, setup: &Setup) -> Option<Arc<Entry>> {
        self.laid
            .iter()
            .find(|(command, _)| *command == setup.command)
            .map(|(_, entry)| Arc::clone(entry))
    }

    pub(super) fn forget_entry(&mut self, setup: &Setup) {
        self.ran.remove(&setup.command);
        self.laid.retain(|(command, _)| *command != setup.command);
    }

    pub(super) fn note_entry(&mut self, setup: &Setup, entry: Arc<Entry>) {
        self.cold_start = self.cold_start.max(entry.manifest.cold_start);
        self.laid.insert(0, (setup.command.clone(), entry));
    }

    pub(super) fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.laid.iter().map(|(_, entry)| entry.as_ref())
    }
}

/// Times one `setup`, or the search for its entry, for the attempt's outcome and its trace.
pub(super) struct Timer {
    began: Instant,
    span: tracing::Span,
}

impl Timer {
    pub(super) fn start(intent: &Intent) -> Self {
        Self { began: Instant::now(), span: Phase::Setup.begin(intent) }
    }

    pub(super) fn stop(&self, result: PreparationResult, outcome: &mut Outcome) -> Duration {
        let took = self.began.elapsed();
        hexfleet_telemetry::conclude(&self.span, result);
        outcome.preparations.push(Preparation { kind: PreparationKind::Setup, result, took });
        took
    }

    /// A `setup` that was stopped, or whose runner is in trouble, has not failed.
    pub(super) fn stop_if_failed<T>(
        &self,
        ended: Result<T, Early>,
        outcome: &mut Outcome,
    ) -> Result<T, Early> {
        if matches!(ended, Err(End::Failed { .. } | End::CouldNotStart { .. })) {
            self.stop(PreparationResult::Failed, outcome);
        }
        ended
    }
}

/// Runs `steps` in a sandbox that is ready, until one fails.
pub(super) async fn run(
    processes: &mut Processes<'_>,
    steps: &[SetupStep],
    by: Instant,
) -> Result<(), Early> {
    for SetupStep { called, commands } in steps {
        processes.limit(by.saturating_duration_since(Instant::now())).await?;
        let jobs = commands.iter().map(|argv| Job::plain(Origin::Setup, argv)).collect();
        let (traces, ended) = processes.run(jobs, &mut ()).await;
        ended.map_err(|end| match end {
            End::TimedOut => End::CouldNotStart { reason: slow(called) },
            End::CouldNotStart { reason } => {
                End::CouldNotStart { reason: format!("{called} {reason}") }
            }
            other => other,
        })?;
        for (argv, trace) in commands.iter().zip(traces) {
            if let Some(exit) = trace.exit.filter(|exit| !exit.is_success()) {
                let (output, line) = (trace.last_output(), command_line(argv));
                let mut reason = format!("{called} {exit}: {output}\nThe command was: {line:.500}");
                if line.contains("sudo ") {
                    reason += "\nIt runs without root, so `sudo` cannot work. Install system packages in a Dockerfile or a feature.";
                }
                return Err(End::Failed { reason });
            }
        }
    }
    Ok(())
}

fn command_line(argv: &[String]) -> String {
    match argv {
        [shell, flag, line] if shell.ends_with("sh") && flag.ends_with('c') => line.clone(),
        _ => shlex::try_join(argv.iter().map(String::as_str)).unwrap_or_default(),
    }
}
