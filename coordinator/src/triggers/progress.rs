//! Carries a trigger's events along: from their arrival to their launch, and to their run's end.

use std::sync::Arc;

use hexfleet_kernel::delivery::Permission;
use hexfleet_kernel::graph::NodeKind;
use hexfleet_kernel::run::Disposition;
use hexfleet_kernel::{RunId, Timestamp, TriggerName, text};
use hexfleet_ops::triggers::{Item, Occasion};
use hexfleet_protocol::api::batches::BatchState;
use hexfleet_protocol::api::launches::{LaunchState, LaunchView};
use hexfleet_protocol::api::people::Rank;
use hexfleet_protocol::api::triggers::{EventResult, EventState, EventView, SkipReason};
use hexfleet_protocol::journal::{Actor, Cause};

use super::admission::Health;
use super::state::Firing;
use super::{Arrival, Definition, Result, TriggerError, TriggerEvent};
use crate::Shared;

const WHY_BYTES: usize = 2000;

impl Shared {
    /// Journals what becomes of an event, and launches it if its turn has come. It returns the event
    /// as it then is, and whether it had come before.
    pub(crate) async fn offer(
        &self,
        definition: &Definition,
        arrival: Arrival,
        cause: Cause,
    ) -> Result<(EventView, bool)> {
        let (name, id) = (definition.name(), arrival.id);
        let had_launch = self.launches.get(id).is_some();
        let admitted = self.triggers.decide(name, cause, |trigger| {
            // The event may have been vouched for by an earlier trigger's secret, or forge.
            let is_its = |trigger: &&super::Trigger| {
                !trigger.is_removed && trigger.definition.has_source_of(definition)
            };
            let trigger =
                trigger.filter(is_its).ok_or_else(|| TriggerError::Unknown(name.clone()))?;
            Ok(if had_launch {
                Vec::new()
            } else {
                trigger.admit(&arrival, self.store.clock.now())
            })
        });
        let is_new = admitted.await?;
        // The leader does this too, a moment later, so a failure here loses nothing.
        if let Some(firing) = self.triggers.firing(name, id).filter(|_| is_new)
            && let Err(error) = self.launch_if_due(&firing).await
        {
            tracing::debug!("the trigger {name}: {error}");
        }
        let listed = self.triggers.with(name, |trigger| trigger.event(id).cloned()).flatten();
        let event = listed.unwrap_or_else(|| {
            let state = if had_launch { EventState::Started } else { EventState::Skipped };
            EventView {
                id,
                at_ms: self.store.clock.now(),
                about: arrival.occasion.about(),
                result: EventResult::of(state),
            }
        });
        Ok((self.with_its_run(event), !is_new))
    }

    /// Adds the id of the run or the batch that an unfinished event has started.
    pub(super) fn with_its_run(&self, mut event: EventView) -> EventView {
        if event.result.state == EventState::Started
            && let Some(launch) = self.launches.get(event.id)
        {
            (event.result.run_id, event.result.batch_id) =
                (launch.view.run_id, launch.view.batch_id);
        }
        event
    }

    /// Why nothing may be done in the name of whomever the trigger runs as.
    pub(super) fn objection_to(&self, definition: &Definition) -> Option<String> {
        let (people, person) = (&self.pool.settings().people, definition.runs_as());
        let may_start =
            people.is_admin(person) || people.highest_role(person) >= Some(Rank::Member);
        (!may_start)
            .then(|| format!("it runs as {person}, who no longer has a member's token or login, and needs a new one"))
    }

    /// Returns whether the trigger may go on.
    pub(super) async fn pause_unless_entitled(&self, definition: &Definition) -> Result<bool> {
        let Some(why) = self.objection_to(definition) else { return Ok(true) };
        let pause = self.triggers.journal(definition.name(), |trigger| {
            let is_due =
                trigger.is_active() && trigger.definition.runs_as() == definition.runs_as();
            Vec::from_iter(is_due.then(|| TriggerEvent::Paused { why: why.clone() }))
        });
        pause.await.map(|_| false)
    }

    /// Does all that is due for one trigger, apart from polls and comments.
    pub(super) async fn advance(&self, name: &TriggerName) -> Result<()> {
        let started = |trigger: &super::Trigger| {
            Vec::from_iter(
                trigger.open.iter().filter(|firing| firing.state() == EventState::Started).cloned(),
            )
        };
        for firing in self.triggers.with(name, started).unwrap_or_default() {
            if let Some((result, health)) = self.ending_of(&firing).await? {
                self.conclude(&firing, &result, health).await?;
            }
        }
        let now = || self.store.clock.now();
        self.triggers.journal(name, |trigger| trigger.admit_time(now())).await?;
        let start_next = |trigger: &super::Trigger| {
            Vec::from_iter(trigger.next_to_start(now()).map(|id| TriggerEvent::Started { id }))
        };
        while self.triggers.journal(name, start_next).await? {}
        for firing in self.triggers.with(name, started).unwrap_or_default() {
            self.launch_if_due(&firing).await?;
        }
        self.triggers.compact(name).await
    }

    async fn conclude(&self, firing: &Firing, result: &EventResult, health: Health) -> Result<()> {
        let name = firing.definition.name();
        let was_active = self.triggers.with(name, super::Trigger::is_active);
        self.triggers
            .journal(name, |trigger| trigger.conclude(firing.id(), result, health))
            .await?;
        let why_paused = self.triggers.with(name, |trigger| trigger.why_paused.clone()).flatten();
        if let Some(why) = why_paused.filter(|_| was_active == Some(true)) {
            tracing::warn!("the trigger {name} is paused: {why}");
        }
        Ok(())
    }

    async fn launch_if_due(&self, firing: &Firing) -> Result<()> {
        let (id, definition) = (firing.id(), &firing.definition);
        let Some(occasion) = &firing.occasion else { return Ok(()) };
        if firing.state() != EventState::Started || self.launches.get(id).is_some() {
            return Ok(());
        } else if let Some(why) = self.objection_to(definition) {
            self.pause_unless_entitled(definition).await?;
            let result = EventResult { why: Some(why), ..EventResult::of(EventState::Failed) };
            return self.conclude(firing, &result, Health::Unknown).await;
        } else if self.was_closed_meanwhile(firing).await {
            return self
                .conclude(firing, &EventResult::skipped(SkipReason::Closed), Health::Unknown)
                .await;
        }
        let earlier = match &**occasion {
            Occasion::FollowUp { topic, .. } => self.run_to_follow_up(definition, topic.number),
            _ => None,
        };
        let (launch, warnings) = definition.order(id).launch(occasion, earlier);
        let owner = definition.runs_as().clone();
        let cause = Actor::User(owner.to_string()).into();
        Ok(self.launches.create(id, launch, owner, warnings, cause).await?)
    }

    /// Only an event that has waited is asked about.
    async fn was_closed_meanwhile(&self, firing: &Firing) -> bool {
        match firing.item.filter(|_| firing.started_at != Some(firing.event.at_ms)) {
            Some(item) => self.is_closed(&firing.definition, item).await,
            None => false,
        }
    }

    /// Whether it is known to be closed or deleted.
    pub(super) async fn is_closed(&self, definition: &Definition, item: Item) -> bool {
        let Ok(forge) = self.forge_of(definition).await else { return false };
        match forge.topic(item.page()).await {
            Ok(topic) => !topic.is_open,
            // A token that has lost the whole repository is told the same.
            Err(hexfleet_forge::Error::Refused { status: 404 | 410, .. }) => {
                forge.access().await.is_ok_and(|access| access.push == Permission::Granted)
            }
            Err(_) => false,
        }
    }

    /// The run, and then its descendants.
    pub(super) fn family_of(&self, root: RunId) -> Vec<RunId> {
        let (index, mut family, mut next) = (self.runs.index(), vec![root], 0);
        while let Some(&run) = family.get(next) {
            family.extend(index.children_of(run));
            next += 1;
        }
        family
    }

    /// The latest run that has delivered to a pull request of the trigger's repository.
    pub(super) fn run_of_pull(&self, definition: &Definition, number: u64) -> Option<RunId> {
        let index = self.runs.index();
        let runs = index.spend.deliveries_in(&definition.repository()?).filter(|(_, delivered)| {
            delivered.pull_request.as_ref().is_some_and(|pull| pull.number == number)
        });
        let made_at =
            |run: RunId| Some((index.row(run)?.created_at_ms.unwrap_or(Timestamp(0)), run));
        runs.filter_map(|(run, _)| made_at(run)).max().map(|(_, run)| run)
    }

    /// The same, if the trigger runs as that run's owner. A follow-up has the earlier run's workers and
    /// checks, and another person's must not get the trigger's secrets.
    pub(super) fn run_to_follow_up(&self, definition: &Definition, number: u64) -> Option<RunId> {
        self.run_of_pull(definition, number)
            .filter(|run| self.runs.index().belongs_to(*run, definition.runs_as()))
    }

    /// Absent while its launch, its run or its batch goes on.
    async fn ending_of(&self, firing: &Firing) -> Result<Option<(EventResult, Health)>> {
        let Some(launch) = self.launches.get(firing.id()) else { return Ok(None) };
        let LaunchView { state, run_id, batch_id, error, .. } = launch.view;
        let ending = match (state, &run_id, &batch_id) {
            (LaunchState::Cloning | LaunchState::Checking, ..) => None,
            (LaunchState::Started, Some(alias), _) => self.ending_of_run(alias, firing).await?,
            (LaunchState::Started, None, Some(alias)) => self.ending_of_batch(alias, firing),
            (LaunchState::Started | LaunchState::NothingToDo, ..) => {
                Some((EventState::NothingToDo, None, Health::Unknown))
            }
            (LaunchState::Cancelled, ..) => Some((EventState::Cancelled, None, Health::Unknown)),
            (LaunchState::Failed, ..) => Some((EventState::Failed, error, Health::Bad)),
        };
        // An outsider, or a comment that asks for nothing, must not be able to pause the trigger.
        let is_others_fault = match firing.occasion.as_deref() {
            Some(Occasion::Pull { head, .. }) => head.is_from_outside,
            Some(Occasion::FollowUp { .. }) => run_id.is_none(),
            _ => false,
        };
        Ok(ending.map(|(state, why, health)| {
            let why = why.map(|why| text::head_and_tail(&why, WHY_BYTES));
            let health =
                if is_others_fault && health == Health::Bad { Health::Unknown } else { health };
            (EventResult { state, run_id, batch_id, skipped: None, why }, health)
        }))
    }

    async fn ending_of_run(&self, alias: &str, firing: &Firing) -> Result<Option<Ending>> {
        let found = {
            let index = self.runs.index();
            index.id_of(alias).and_then(|run| {
                let summary = index.spend.summary(run)?;
                Some((run, summary.disposition, summary.explanation.clone()))
            })
        };
        let Some((run, disposition, why)) = found else { return Ok(Some(removed())) };
        Ok(Some(match disposition {
            None => return Ok(None),
            Some(Disposition::Succeeded) => (EventState::Succeeded, None, Health::Good),
            Some(Disposition::Cancelled) => (EventState::Cancelled, None, Health::Unknown),
            // A review that finds fault with a pull request has done its job.
            Some(Disposition::Failed)
                if matches!(firing.occasion.as_deref(), Some(Occasion::Pull { .. }))
                    && has_verdict(&self.runs.record(run).await?) =>
            {
                (EventState::Failed, why, Health::Good)
            }
            Some(Disposition::Failed | Disposition::TimedOut | Disposition::BudgetExhausted) => {
                (EventState::Failed, why, Health::Bad)
            }
        }))
    }

    /// A campaign has failed only if no task has succeeded.
    fn ending_of_batch(&self, alias: &str, firing: &Firing) -> Option<Ending> {
        let batches = self.batches.list(Some(firing.definition.runs_as()));
        let Some(batch) = batches.iter().find(|batch| batch.alias.as_str() == alias) else {
            return Some(removed());
        };
        let view = batch.view(&self.runs.index());
        let why = (view.counts.failed > 0)
            .then(|| format!("{} of its {} tasks failed", view.counts.failed, view.counts.total));
        match view.state {
            BatchState::Running | BatchState::Paused | BatchState::OutOfBudget => None,
            BatchState::Finished if view.counts.succeeded > 0 => {
                Some((EventState::Succeeded, why, Health::Good))
            }
            BatchState::Finished if why.is_some() => Some((EventState::Failed, why, Health::Bad)),
            BatchState::Finished | BatchState::Cancelled => {
                Some((EventState::Cancelled, None, Health::Unknown))
            }
        }
    }
}

/// With the reason.
type Ending = (EventState, Option<String>, Health);

fn removed() -> Ending {
    (
        EventState::Cancelled,
        Some("it was removed before its end was seen".to_owned()),
        Health::Unknown,
    )
}

/// Whether a run has ended where its graph ends, and not by an error or a bound.
pub(super) fn has_verdict(record: &Arc<hexfleet_protocol::record::Record>) -> bool {
    matches!(record.run().node().kind, NodeKind::Terminal(_))
}
