//! A trial: commands that run on a throwaway copy of the files. The run's own files stay as they are.

use futures_util::FutureExt;
use hexfleet_kernel::text::head_and_tail;
use std::time::Duration;

use hexfleet_kernel::attempt::{CounterexampleChecks, End, Exit, KeptTests, StepResult, TrialWork};
use hexfleet_kernel::graph::Step;
use hexfleet_kernel::run::PREPARE_BOUND;
use hexfleet_protocol::blobs::Hasher;
use hexfleet_protocol::output::Origin;
use hexfleet_snapshot::Throwaway;
use tokio::time::Instant;

use super::processes::Job;
use super::setup::{Setup, Timer};
use super::{Attempt, Early, shown_diff, trouble};
use crate::cache::Manifest;
use crate::environment::Environment;
use crate::executor::{Folders, Layers};
use crate::spool::Spool;

/// A reviewer's check that takes longer has failed, as one that shows an endless loop does.
const CHECK_BOUND: Duration = Duration::from_secs(10 * 60);
const EXCERPT_BYTES: usize = 4096;
const EDITS_BYTES: usize = 12 * 1024;

const NOT_ALLOWED: &str = "a reviewer's check runs only in a container, unless `unconfined_checks: true` in \
    ~/.config/hex/config.yaml or a runner's --unconfined-checks allows more";

/// Lines that begin a test in a file of the implementation, where no trial can tell the two apart.
const INLINE_TESTS: [&str; 9] = [
    "#[test]",
    "#[tokio::test",
    "#[rstest",
    "assert_eq!(",
    ">>> ",
    "def test_",
    "test \"",
    "unittest {",
    "if (import.meta.vitest",
];

/// A throwaway copy of the files, with what its sandbox needs.
struct TrialCopy {
    files: Throwaway,
    environment: Environment,
}

impl Attempt<'_> {
    pub(super) async fn try_on_copy(
        &mut self,
        work: &TrialWork,
        spool: &mut Spool,
    ) -> Result<(), Early> {
        let tried = match work {
            TrialWork::Counterexamples(checks) => self.try_counterexamples(checks, spool).await,
            TrialWork::KeptTests(tests) => self.try_kept_tests(tests, spool).await,
        };
        // A check that was kept must not go unrun. The other trials only add to what is known.
        let is_required = matches!(work, TrialWork::Counterexamples(checks) if !checks.are_new);
        match tried {
            Err(End::Failed { reason } | End::CouldNotStart { reason }) if !is_required => {
                self.outcome.notes.push(format!("it could not be tried: {reason}"));
                Ok(())
            }
            tried => tried,
        }
    }

    /// The control and each check get a copy of their own, so that none sees what another has left.
    async fn try_counterexamples(
        &mut self,
        work: &CounterexampleChecks,
        spool: &mut Spool,
    ) -> Result<(), Early> {
        if !self.host.executor.confines() && !self.host.limits.unconfined_checks {
            return Err(End::CouldNotStart { reason: NOT_ALLOWED.to_owned() });
        }
        if !work.control.is_empty() {
            let copy = self.make_copy(spool).await?;
            self.run_on(&copy, &work.control, self.intent.bound, spool).await?;
        }
        if let Some(step) = self.first_failure() {
            let reason = format!(
                "the step {} fails on a fresh copy without ignored files or secrets, so a failure there proves nothing; give \
                 `sandbox.setup` a command that makes what it needs",
                step.label
            );
            return Err(End::Failed { reason });
        }
        for (done, check) in work.checks.iter().enumerate() {
            let share = self.intent.bound.saturating_sub(self.outcome.ran)
                / (work.checks.len() - done) as u32;
            let copy = self.make_copy(spool).await?;
            self.run_on(&copy, std::slice::from_ref(check), share.min(CHECK_BOUND), spool).await?;
        }
        Ok(())
    }

    async fn try_kept_tests(&mut self, work: &KeptTests, spool: &mut Spool) -> Result<(), Early> {
        let mut copy = self.make_copy(spool).await?;
        let diff = copy.files.diff_from(&work.start).await.map_err(not_copied)?;
        let mut are_kept = has_inline_test(&String::from_utf8_lossy(&diff), work);
        let mut edits = String::new();
        if let Some(failed_on) = &work.failed_on {
            let diff = copy.files.diff_from(failed_on).await.map_err(not_copied)?;
            edits = shown_diff::about(
                &self.host.secrets.mask(&String::from_utf8_lossy(&diff)),
                &work.written_first,
                EDITS_BYTES,
            );
        }
        if !are_kept && !work.steps.is_empty() {
            copy.files.undo(&work.implementation).await.map_err(not_copied)?;
            self.run_on(&copy, &work.steps, self.intent.bound, spool).await?;
            are_kept = self.first_failure().is_some();
        }

        let said = head_and_tail(&edits, EDITS_BYTES);
        self.outcome.steps.push(StepResult {
            label: KeptTests::LABEL.to_owned(),
            exit: Some(Exit::Code(i32::from(!are_kept))),
            digest: Hasher::of(said.as_bytes()),
            excerpt: said,
            stable_digest: None,
        });
        Ok(())
    }

    fn first_failure(&self) -> Option<&StepResult> {
        self.outcome.steps.iter().find(|step| !step.has_passed())
    }

    /// Each copy has the whole time for preparation.
    async fn make_copy(&mut self, spool: &mut Spool) -> Result<TrialCopy, Early> {
        self.prepared_by = Instant::now() + PREPARE_BOUND;
        let (intent, dir) = (self.intent, self.scratch.join("copy"));
        let in_time = self.deadline("getting the image and copying the files");
        let prepared = async {
            let environment = self.get_environment(spool).boxed().await?;
            let files =
                self.site.throwaway(intent, self.files()?, &dir).await.map_err(not_copied)?;
            Ok(TrialCopy { files, environment })
        };
        in_time.bound(prepared).await
    }

    /// Opens the sandbox on `copy`, and runs its `setup`. Then runs `steps` within one `bound`, until
    /// one does not pass. A step that is cut off has not passed, and the trial goes on.
    async fn run_on(
        &mut self,
        TrialCopy { files, environment }: &TrialCopy,
        steps: &[Step],
        bound: Duration,
        spool: &mut Spool,
    ) -> Result<(), Early> {
        let (root, home) = (files.root(), self.scratch.join("home"));
        fs_err::create_dir_all(&home).map_err(trouble)?;
        files.make_folder(&self.intent.prefix).map_err(not_copied)?;
        let (mut entry, mut under) = (None, Layers::default());
        if environment.needs_entry() {
            let setup = Setup::of(environment, &self.site.tree(self.files()?).await?).await?;
            let timer = Timer::start(self.intent);
            let found = self.entry_for(environment, &setup, spool).boxed().await;
            let (found, result) = timer.stop_if_failed(found, &mut self.outcome)?;
            under = self.lay_fresh(environment, &found, &root, &home).await?;
            files.renew_times(found.manifest.made_at).await.map_err(not_copied)?;
            timer.stop(result, &mut self.outcome);
            entry = Some(found);
        }
        // The run's own entry may hold a build of the very implementation that was taken out.
        let is_whole = |Manifest { shortfall, scope, .. }: &Manifest| {
            shortfall.is_none() && (scope.is_some() || self.intent.runs_counterexamples())
        };
        let is_set_up = environment.setup.is_empty()
            || entry.as_ref().is_some_and(|entry| is_whole(&entry.manifest));

        let folders = Folders { workspace: &root, scratch: &home, under: &under };
        let mut processes = self.open(environment, folders, None, spool).await?;
        let tried = async {
            processes.await_sandbox().await?;
            if !is_set_up {
                self.set_up(&mut processes, environment).await?;
            }
            processes.limit(bound).await?;
            for step in steps {
                let started = Instant::now();
                let job = Job::plain(Origin::Step { label: step.label.clone() }, &step.argv);
                let (trace, ended) = processes.run_one(job, &mut ()).await;
                self.outcome.ran += started.elapsed();
                if ended != Err(End::TimedOut) {
                    ended?;
                }
                let result = trace.into_result(&step.label, EXCERPT_BYTES);
                let has_passed = result.has_passed();
                self.outcome.steps.push(result);
                if !has_passed {
                    break;
                }
            }
            Ok(())
        };
        let tried = tried.await;
        self.outcome.notes.extend(processes.close().await?.notes);
        tried
    }
}

fn has_inline_test(diff: &str, work: &KeptTests) -> bool {
    let mut is_implementation = false;
    diff.lines().any(|line| {
        if let Some(path) = line.strip_prefix("+++ b/") {
            let is_it = |other: &String| other == path.trim_end();
            is_implementation = work.written_first.iter().any(is_it)
                && work.implementation.iter().any(|change| is_it(&change.path));
        }
        let added = line.strip_prefix('+').map(|added| added.trim_start_matches([' ', '\t']));
        is_implementation
            && added.is_some_and(|added| INLINE_TESTS.iter().any(|start| added.starts_with(start)))
    })
}

pub(super) fn not_copied(error: hexfleet_snapshot::Error) -> End {
    match error {
        hexfleet_snapshot::Error::Io(_) | hexfleet_snapshot::Error::Blob(_) => {
            End::Abandoned { reason: error.to_string() }
        }
        other => End::Failed { reason: format!("the files could not be copied: {other}") },
    }
}
