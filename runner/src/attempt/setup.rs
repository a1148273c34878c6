//! Runs `setup`, and remembers what it has done for a workspace.

use std::collections::BTreeMap;

use std::sync::Arc;
use std::time::Duration;

use hexfleet_kernel::BlobId;
use hexfleet_kernel::attempt::{
    End, Intent, Outcome, Preparation, PreparationKind, PreparationResult,
};
use hexfleet_kernel::files::Files;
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

struct LaidEntry {
    command: String,
    entry: Arc<Entry>,
    /// Another `setup` has run in the workspace since, and may have changed its files.
    is_spoiled: bool,
}

/// The `setup`s whose results are in one workspace. Nodes may have different ones.
#[derive(Default)]
pub(super) struct Setups {
    /// For each command: the inputs on which it has run in the workspace itself.
    ran: BTreeMap<String, Vec<BlobId>>,
    /// The entries that the workspace has. The latest comes first.
    laid: Vec<LaidEntry>,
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
        let variables = environment.needs_entry().then_some(&sandbox.env);
        let command =
            format!("{:?}", (environment.setup_commands(), &sandbox.image, secrets, variables));
        Ok(Self { command, inputs: environment.inputs_in(files).await? })
    }

    /// The same, as one that any edit to `files` outdates.
    pub(super) fn reading_all_of(self, files: &Files) -> Self {
        Self { inputs: vec![Hasher::of(files.tree.as_str().as_bytes())], ..self }
    }
}

impl Setups {
    /// Whether `setup` has to run in the workspace. If so, it counts as undone from here on, since
    /// running it undoes what it made of other inputs, even if it then fails.
    pub(super) fn begin(&mut self, setup: &Setup) -> bool {
        let is_due = self.ran.get(&setup.command) != Some(&setup.inputs);
        if is_due {
            self.ran.remove(&setup.command);
            for laid in &mut self.laid {
                laid.is_spoiled |= laid.command != setup.command;
            }
        }
        is_due
    }

    pub(super) fn finish(&mut self, Setup { command, inputs }: Setup) {
        self.ran.insert(command, inputs);
    }

    /// The entry for `setup`, if the workspace has it.
    pub(super) fn entry_for(&self, setup: &Setup) -> Option<Arc<Entry>> {
        let is_it = |laid: &&LaidEntry| {
            laid.command == setup.command
                && laid.entry.manifest.key.has_inputs(&setup.inputs)
                && !laid.is_spoiled
        };
        self.laid.iter().find(is_it).map(|laid| Arc::clone(&laid.entry))
    }

    /// Forgets all that laying `entry` may undo, and returns the entries that have to go.
    pub(super) fn make_room_for(&mut self, setup: &Setup, entry: &Entry) -> Vec<Arc<Entry>> {
        self.ran.clear();
        let is_in_the_way =
            |laid: &mut LaidEntry| laid.command == setup.command || laid.entry.overlaps(entry);
        self.laid.extract_if(.., is_in_the_way).map(|laid| laid.entry).collect()
    }

    pub(super) fn note_entry(&mut self, setup: &Setup, entry: Arc<Entry>) {
        self.cold_start = self.cold_start.max(entry.manifest.cold_start);
        self.laid.insert(0, LaidEntry { command: setup.command.clone(), entry, is_spoiled: false });
    }

    pub(super) fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.laid.iter().map(|laid| laid.entry.as_ref())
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
                if ["sudo ", "apt-get ", "apt install "].iter().any(|word| line.contains(word)) {
                    reason += "\nIt runs without root, so `sudo` and `apt` cannot work. Install system packages in a Dockerfile or a feature.";
                }
                if output.contains("/workspaces/") {
                    reason += "\nThe repository is at /workspace, and not in /workspaces. Use a relative path, or `${containerWorkspaceFolder}`.";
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
