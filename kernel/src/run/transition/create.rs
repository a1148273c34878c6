//! A run begins.

use std::sync::Arc;

use crate::run::decide::Decision;
use crate::run::policy::evidence::EvidenceTracker;
use crate::run::policy::trust::TrustLedger;
use crate::run::work::FileState;
use crate::run::{Activity, Phase, Visit};
use crate::sandbox::stays_inside;
use crate::{Event, FoldError, Plan, PlanError, Rejection, Run, RunSpec, Timestamp, Via};

impl Run {
    /// A journal's first decision. `nonce` is as for [`Self::handle`].
    pub fn create(mut spec: RunSpec, now: Timestamp, nonce: u32) -> Result<Vec<Event>, Rejection> {
        spec.plan.check()?;
        let prefix = &spec.prefix;
        let is_folder = prefix.ends_with('/') && stays_inside(prefix);
        if !prefix.is_empty() && !is_folder {
            let problem = format!("the project's folder {prefix:?} is not inside its repository");
            return Err(PlanError::Invalid(problem).into());
        }
        let continued = spec.checkpoint.take().map(|checkpoint| Event::Continued { checkpoint });
        let approval = if spec.plan.needs_approval { Some(Event::ApprovalRequired) } else { None };
        let access = if spec.plan.checks_access && spec.plan.delivery.is_some() {
            Some(Event::CheckingAccess)
        } else {
            None
        };
        let mut events = vec![Event::RunCreated(Arc::new(spec))];
        events.extend(continued.into_iter().chain(approval).chain(access));
        Decision { run: Self::from_events(&events, now)?, now, nonce, events }.settle()
    }

    /// Folds the events of a journal's first decision.
    pub fn from_events(events: &[Event], at: Timestamp) -> Result<Self, FoldError> {
        let [Event::RunCreated(spec), rest @ ..] = events else {
            return Err(FoldError::NotCreated);
        };
        let entry = &spec.plan.graph.entry;
        let inherits = spec.lineage.as_ref().is_some_and(|lineage| !lineage.inherits.is_empty());
        let activity = if inherits {
            Activity::Inheriting
        } else if spec.plan.repair.is_some()
            || spec.lineage.as_ref().is_some_and(|lineage| lineage.starts_from_target)
        {
            Activity::CatchingUp
        } else {
            Activity::Node
        };
        let mut run = Self {
            spec: Arc::clone(spec),
            plan: with_every_role(spec.plan.clone())?,
            purpose: spec.plan.purpose(),
            created_at: at,
            updated_at: at,
            visit: Visit::new(entry.clone(), Via::Entry),
            activity,
            phase: Phase::Ready { since: at },
            pause: Default::default(),
            files: FileState { latest: spec.files.clone(), ..FileState::default() },
            outputs: Default::default(),
            guidance: Default::default(),
            forks: Vec::new(),
            meter: Default::default(),
            conversations: Default::default(),
            evidence: EvidenceTracker::new(&spec.prefix),
            protection: Default::default(),
            push: Default::default(),
            reviews: Default::default(),
            stalls: Default::default(),
            approval: Default::default(),
            skips: Default::default(),
            following: None,
            caught_up: None,
            has_tried_access: false,
            repairers_words: Vec::new(),
            checkpoint: None,
            last_visit: None,
            stopped_visit: None,
            earlier_forks: Vec::new(),
            trust: spec.plan.trust.map(TrustLedger::new),
        };
        run.record_carried_work();
        run.record_kept_checks(&spec.plan.counterexamples);
        spec.lineage.iter().for_each(|lineage| run.guidance.record_from_family(&lineage.guidance));
        run.record_entry(entry, &Via::Entry, at)?;
        run.last_visit = None;
        rest.iter().try_for_each(|event| run.apply(event, at))?;
        Ok(run)
    }
}

pub(super) fn with_every_role(plan: Plan) -> Result<Arc<Plan>, FoldError> {
    let lacking = plan.graph.agents().map(|(_, a)| &a.role).find(|r| !plan.roles.contains_key(*r));
    match lacking.cloned() {
        Some(role) => Err(FoldError::UnknownRole(role)),
        None => Ok(Arc::new(plan)),
    }
}

#[cfg(test)]
mod tests {
    use crate::run::tests::*;

    #[test]
    fn a_project_must_be_a_folder_inside_its_repository() {
        for (prefix, is_valid) in [("", true), ("web/", true), ("web", false), ("../web/", false)] {
            let spec = RunSpec {
                prefix: prefix.to_owned(),
                ..Driver::new(ONE_AGENT, "").run.spec().clone()
            };
            assert_eq!(Run::create(spec, Timestamp(0), 0).is_ok(), is_valid, "{prefix}");
        }
    }
}
