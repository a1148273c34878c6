//! Triggers as people are shown them.

use hexfleet_kernel::TriggerName;
use hexfleet_ops::triggers::When;
use hexfleet_protocol::api::triggers::{EventState, EventView, TriggerView};

use super::{Definition, Result, Trigger, TriggerError};
use crate::Shared;
use crate::access::Sight;

const NEXT_TIMES: usize = 3;

impl Definition {
    pub(crate) fn is_visible(&self, sight: &Sight) -> bool {
        sight.sees_all_of(Some(&self.settings.owner))
            || sight.sees_work(Some(self.runs_as()), &self.repositories())
    }
}

impl Shared {
    /// One that an access rule hides reads as if it were not there.
    pub(crate) fn trigger_in_sight(
        &self,
        name: &TriggerName,
        sight: &Sight,
    ) -> Result<TriggerView> {
        let view = self.triggers.with(name, |trigger| self.view_of(trigger, sight)).flatten();
        let mut view = view.ok_or_else(|| TriggerError::Unknown(name.clone()))?;
        view.events = view.events.into_iter().map(|event| self.with_its_run(event)).collect();
        Ok(view)
    }

    pub(crate) fn triggers_in_sight(&self, sight: &Sight) -> Vec<TriggerView> {
        // The follower needs the triggers too, and gets its turn between any two.
        let names = self.triggers.with_each(|trigger| Some(trigger.definition.name().clone()));
        let view = |name| self.triggers.with(name, |trigger| self.view_of(trigger, sight))?;
        let mut views = Vec::from_iter(names.iter().filter_map(view));
        let has_work = |event: &EventView| {
            !matches!(
                event.result.state,
                EventState::Skipped | EventState::Waiting | EventState::Steered
            )
        };
        for view in &mut views {
            let latest = view.events.drain(..).find(has_work);
            view.events.extend(latest.map(|event| self.with_its_run(event)));
        }
        views
    }

    fn view_of(&self, trigger: &Trigger, sight: &Sight) -> Option<TriggerView> {
        let (definition, now) = (&trigger.definition, self.store.clock.now());
        if trigger.is_removed || !definition.is_visible(sight) {
            return None;
        }
        let (settings, rules) = (&definition.settings, &definition.rules);
        // An edit may have moved the trigger from a repository that the caller may not read.
        let open = trigger.open.iter().filter(|firing| {
            trigger.is_same_trigger(&firing.definition) && firing.definition.is_visible(sight)
        });
        let past = trigger
            .past
            .iter()
            .filter(|past| sight.sees_work(Some(&settings.owner), &past.repository));
        let mut events = Vec::from_iter(
            past.map(|past| &past.event).chain(open.map(|firing| &firing.event)).cloned(),
        );
        events.sort_by_key(|event| event.at_ms);
        events.reverse();
        let next = match &rules.when {
            When::Time(schedule) if trigger.is_active() => {
                let times = schedule.times_after(trigger.since, trigger.passed.max(now));
                times.take(NEXT_TIMES).map(|at| schedule.local(at)).collect()
            }
            _ => Vec::new(),
        };
        let base = self.public_url.as_deref().unwrap_or_default();
        let has_hook = !matches!(rules.when, When::Time(_));
        Some(TriggerView {
            name: settings.name.clone(),
            owner: settings.owner.clone(),
            runs_as: definition.runs_as().clone(),
            spec: settings.spec.clone(),
            when: rules.when.to_string(),
            set_at_ms: settings.at,
            paused: trigger.why_paused.is_some(),
            why_paused: trigger.why_paused.clone(),
            trouble: trigger.trouble.clone(),
            next,
            webhook_url: has_hook.then(|| format!("{base}/v1/hooks/{}", settings.name)),
            webhook_secret: None,
            runs_today: trigger.started_on(&now.day()).all,
            max_per_day: rules.max_per_day,
            failures_in_a_row: trigger.failures_in_a_row,
            events,
            skipped: trigger.skipped.clone(),
            warnings: Vec::new(),
        })
    }
}
