//! A trial is an attempt within a visit that runs commands on a throwaway copy. The visit goes on
//! once it has ended.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::route::Next;
use crate::run::Activity;
use crate::run::decide::{Decided, Decision};
use crate::{Event, Finding, Run, Sandbox, StepResult, TrialWork};

/// What a trial is to find out. The journal holds it, so it is a stored format.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Trial {
    /// Whether the new checks of a review that has just been given fail, as its findings claim.
    Confirm { findings: Vec<Finding> },
    /// Whether the checks that the run has kept pass on its latest files.
    Recheck,
    /// Whether tests that were edited after they failed still fail without the implementation.
    KeptTests,
}

impl Decision {
    pub(super) fn end_trial(&mut self, steps: &[StepResult]) -> Decided {
        let Some(trial) = self.run.trial().cloned() else { return Ok(()) };
        self.emit(Event::TrialEnded)?;
        match trial {
            Trial::Confirm { findings } => self.take_confirmation(findings, steps),
            Trial::Recheck => self.take_recheck(steps),
            Trial::KeptTests => self.take_trial_of_tests(steps),
        }
    }
}

impl Next {
    pub(crate) fn trial(trial: Trial) -> Self {
        Self::Emit(Event::TrialBegan { trial })
    }
}

impl Run {
    /// The trial that runs now, or next.
    pub fn trial(&self) -> Option<&Trial> {
        if let Activity::Trying(trial) = &self.activity { Some(trial) } else { None }
    }

    /// What a runner is to do for the trial, and in which sandbox.
    pub fn trial_work(&self) -> Option<(TrialWork, Sandbox)> {
        Some(match self.trial()? {
            Trial::Confirm { findings } => self.work_to_confirm(findings),
            Trial::Recheck => self.work_to_recheck()?,
            Trial::KeptTests => (
                TrialWork::KeptTests(self.kept_tests()?.into()),
                self.plan.sandbox_of(self.current()),
            ),
        })
    }

    pub(crate) fn record_trial_end(&mut self) {
        self.activity = Activity::of_visit(&self.visit.via);
        self.visit.has_had_trial = true;
    }
}
