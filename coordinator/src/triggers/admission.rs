//! The rules that make a trigger safe to leave on. Each gives the events to journal, and does no IO.

use std::sync::Arc;

use hexfleet_kernel::{Timestamp, text};
use hexfleet_ops::triggers::{Item, Occasion, When};
use hexfleet_protocol::api::launches::LaunchId;
use hexfleet_protocol::api::triggers::{EventResult, EventState, Overlap, SkipReason};

use super::state::{Definition, Firing, Trigger, TriggerEvent};

const MAX_FAILURES: u32 = 3;
const MAX_WAITING: usize = 100;
/// Of all unfinished events. They are held in memory, and a snapshot must hold them too.
const MAX_OPEN_BYTES: usize = 16 << 20;

/// An event, before the trigger has decided on it.
#[derive(Clone)]
pub(crate) struct Arrival {
    pub(crate) id: LaunchId,
    pub(crate) occasion: Arc<Occasion>,
    /// Present if it has been dealt with already, or must start nothing.
    pub(crate) settled: Option<EventResult>,
    /// A person has fired it, which they may do while the trigger is paused.
    pub(crate) is_by_hand: bool,
}

/// What an ending says of the trigger's own health.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Health {
    Good,
    Bad,
    Unknown,
}

impl Arrival {
    pub(crate) fn new(id: LaunchId, occasion: Occasion) -> Self {
        Self { id, occasion: Arc::new(occasion), settled: None, is_by_hand: false }
    }

    pub(super) fn skipped_for(self, reason: Option<SkipReason>) -> Self {
        Self { settled: reason.map(EventResult::skipped), ..self }
    }
}

impl Trigger {
    fn own_in(&self, state: EventState) -> impl Iterator<Item = &Firing> {
        let open = self.open.iter();
        open.filter(move |firing| {
            firing.state() == state && self.is_same_trigger(&firing.definition)
        })
    }

    pub(super) fn is_busy(&self) -> bool {
        self.own_in(EventState::Started).chain(self.own_in(EventState::Waiting)).next().is_some()
    }

    /// After an edit, a firing may be on another repository's issue of the same number.
    fn is_on(&self, firing: &Firing, item: Option<Item>) -> bool {
        item.is_some()
            && firing.item == item
            && firing.definition.repository() == self.definition.repository()
    }

    /// Whether an event for `item` must let a run that is under way end first. Two never share an item.
    fn is_blocked(&self, item: Option<Item>) -> bool {
        let takes_turns = self.definition.rules.overlap != Overlap::Allow;
        self.own_in(EventState::Started).any(|firing| takes_turns || self.is_on(firing, item))
    }

    /// What would become of `arrival`: it starts, waits, or is settled.
    pub(super) fn verdict(&self, arrival: &Arrival, now: Timestamp) -> EventResult {
        if let Some(settled) = &arrival.settled {
            return settled.clone();
        }
        let (rules, item) = (&self.definition.rules, arrival.occasion.item());
        let waiting = self.own_in(EventState::Waiting).count();
        let is_relabelled = matches!(*arrival.occasion, Occasion::Issue { request: None, .. })
            && self.open.iter().any(|firing| !firing.has_ended() && self.is_on(firing, item));
        // Those that wait keep their places, unless a pause holds them.
        let is_behind = self.is_active()
            && self
                .own_in(EventState::Waiting)
                .any(|firing| rules.overlap != Overlap::Allow || self.is_on(firing, item));
        let must_wait = is_behind || self.is_blocked(item);
        let (started, cap) = (self.started_on(&now.day()), rules.max_per_day as usize);
        // Anyone can open pull requests, and must not use up the team's own runs.
        let outside = self.own_in(EventState::Waiting).filter(|firing| firing.is_from_outside());
        let has_outsiders_share = arrival.occasion.is_from_outside()
            && started.outside as usize + outside.count() >= cap.div_ceil(2);
        let reason = if self.why_paused.is_some() && !arrival.is_by_hand {
            SkipReason::Paused
        } else if is_relabelled {
            SkipReason::SameIssue
        } else if must_wait && (rules.overlap == Overlap::Skip || !self.is_active()) {
            SkipReason::Overlap
        } else if started.all as usize + waiting >= cap || has_outsiders_share {
            SkipReason::Cap
        } else if (must_wait && waiting >= MAX_WAITING)
            || self.open.iter().map(|firing| firing.bytes).sum::<usize>() > MAX_OPEN_BYTES
        {
            SkipReason::QueueFull
        } else {
            return EventResult::of(if must_wait {
                EventState::Waiting
            } else {
                EventState::Started
            });
        };
        EventResult::skipped(reason)
    }

    /// Empty for an event that has come before.
    pub(super) fn admit(&self, arrival: &Arrival, now: Timestamp) -> Vec<TriggerEvent> {
        let Arrival { id, occasion, .. } = arrival.clone();
        if self.has_seen(id) {
            return Vec::new();
        }
        let result = self.verdict(arrival, now);
        match result.state {
            EventState::Waiting => vec![TriggerEvent::Admitted { id, occasion }],
            EventState::Started => {
                vec![TriggerEvent::Admitted { id, occasion }, TriggerEvent::Started { id }]
            }
            _ => {
                // An outsider must not be able to make hexfleet write, and nobody waits for what they have not asked for.
                let is_awaited = !occasion.is_unasked()
                    && !arrival.is_by_hand
                    && !matches!(
                        result.skipped,
                        Some(SkipReason::NotAWriter | SkipReason::UnknownRights | SkipReason::Own)
                    );
                let item = occasion.item().filter(|_| is_awaited);
                vec![TriggerEvent::Settled { id, about: occasion.about(), result, item }]
            }
        }
    }

    /// The earliest time that has not been dealt with.
    pub(super) fn next_time(&self) -> Option<Timestamp> {
        let When::Time(schedule) = &self.definition.rules.when else { return None };
        schedule.next(self.since, self.passed).filter(|_| self.is_active())
    }

    /// However many times have gone by, they make one event.
    pub(super) fn admit_time(&self, now: Timestamp) -> Vec<TriggerEvent> {
        let Some(due) = self.next_time().filter(|due| *due <= now) else { return Vec::new() };
        let arrival =
            Arrival::new(self.definition.id_of(&format!("time {}", due.0)), Occasion::Time { due });
        [self.admit(&arrival, now), vec![TriggerEvent::Passed { until: now }]].concat()
    }

    /// The waiting event whose turn has come.
    pub(super) fn next_to_start(&self, now: Timestamp) -> Option<LaunchId> {
        let next = self.own_in(EventState::Waiting).find(|firing| !self.is_blocked(firing.item))?;
        (self.is_active() && self.started_on(&now.day()).all < self.definition.rules.max_per_day)
            .then(|| next.id())
    }

    pub(super) fn conclude(
        &self,
        id: LaunchId,
        result: &EventResult,
        health: Health,
    ) -> Vec<TriggerEvent> {
        let Some(firing) = self.firing(id).filter(|firing| !firing.has_ended()) else {
            return Vec::new();
        };
        // A run from before the latest edit says nothing of the trigger as it is now.
        let is_current = firing.definition.settings == self.definition.settings;
        let failures_in_a_row = match health {
            Health::Good if is_current => 0,
            Health::Bad if is_current => self.failures_in_a_row + 1,
            _ => self.failures_in_a_row,
        };
        let mut events =
            vec![TriggerEvent::Ended { id, result: result.clone(), failures_in_a_row }];
        if failures_in_a_row >= MAX_FAILURES && self.is_active() {
            let last = result.run_id.as_ref().or(result.batch_id.as_ref());
            let last = last
                .map_or("The last could not start".to_owned(), |id| format!("The last was {id}"));
            let why = text::gist_of_all(result.why.as_deref());
            events.push(TriggerEvent::Paused {
                why: format!("{MAX_FAILURES} runs in a row have failed. {last}: {why}"),
            });
        }
        events
    }

    fn drop_waiting(&self) -> Vec<TriggerEvent> {
        let (result, failures_in_a_row) =
            (EventResult::skipped(SkipReason::Changed), self.failures_in_a_row);
        let drop = |firing: &Firing| TriggerEvent::Ended {
            id: firing.id(),
            result: result.clone(),
            failures_in_a_row,
        };
        self.own_in(EventState::Waiting).map(drop).collect()
    }

    pub(super) fn remove(&self) -> Vec<TriggerEvent> {
        [self.drop_waiting(), vec![TriggerEvent::Removed]].concat()
    }

    /// Waiting events go on under `definition`, if they would be its events too.
    pub(super) fn set(earlier: Option<&Self>, definition: Arc<Definition>) -> Vec<TriggerEvent> {
        let changed = earlier.filter(|earlier| !definition.has_source_of(&earlier.definition));
        let is_afresh = changed.is_some() || earlier.is_none();
        let mut events = changed.map(Self::drop_waiting).unwrap_or_default();
        events.push(TriggerEvent::Set { definition, is_afresh });
        events
    }
}

#[cfg(test)]
mod tests {
    use hexfleet_kernel::Person;
    use hexfleet_kernel::plan::Source;
    use hexfleet_ops::triggers::{PullHead, Request, Topic};
    use serde_json::json;
    use uuid::Uuid;

    use super::super::state::Settings;
    use super::EventState::{Failed, Skipped, Started, Succeeded, Waiting};
    use super::*;

    const DAY: u64 = 24 * 60 * 60 * 1000;

    struct Bench {
        state: Option<Trigger>,
        now: Timestamp,
    }

    impl Bench {
        fn new(keys: &str) -> Self {
            let mut bench = Self { state: None, now: Timestamp(0) };
            bench.set(keys);
            bench
        }

        fn set(&mut self, keys: &str) {
            let file = Source::new("t", format!("{{{keys}, repo: /r, graph: g}}"));
            let settings = Settings {
                name: "t".parse().unwrap(),
                seed: Uuid::nil(),
                secret_seed: Uuid::nil(),
                owner: Person::admin(),
                spec: hexfleet_ops::triggers::read(&file).unwrap(),
                own: Default::default(),
                forges: Default::default(),
                at: self.now,
                request: None,
            };
            self.journal(Trigger::set(self.state.as_ref(), Arc::new(settings.try_into().unwrap())));
        }

        fn trigger(&self) -> &Trigger {
            self.state.as_ref().unwrap()
        }

        /// Through JSON, as in the journal.
        fn journal(&mut self, events: Vec<TriggerEvent>) -> usize {
            let events: Vec<TriggerEvent> = serde_json::from_value(json!(events)).unwrap();
            events.into_iter().map(|event| Trigger::fold(&mut self.state, event, self.now)).count()
        }

        fn id(&self, key: &str) -> LaunchId {
            self.trigger().definition.id_of(key)
        }

        fn offer(&mut self, key: &str, occasion: Occasion) -> (EventState, Option<SkipReason>) {
            self.journal(self.trigger().admit(&Arrival::new(self.id(key), occasion), self.now));
            let result = &self.trigger().event(self.id(key)).unwrap().result;
            (result.state, result.skipped)
        }

        fn post(&mut self, key: &str) -> (EventState, Option<SkipReason>) {
            self.offer(key, Occasion::Webhook { body: json!({}) })
        }

        fn end(&mut self, key: &str, state: EventState, health: Health) {
            self.journal(self.trigger().conclude(self.id(key), &EventResult::of(state), health));
        }

        fn start_next(&mut self) -> Option<LaunchId> {
            let id = self.trigger().next_to_start(self.now)?;
            self.journal(vec![TriggerEvent::Started { id }]);
            Some(id)
        }
    }

    fn issue(number: u64, request: Option<Request>) -> Occasion {
        Occasion::Issue { topic: Topic { number, ..Topic::default() }, request }
    }

    #[test]
    fn events_take_turns_in_their_order_and_a_repeat_changes_nothing() {
        let mut bench = Bench::new("on: {webhook: true}");
        assert_eq!(
            ["a", "b", "a", "c"].map(|key| bench.post(key).0),
            [Started, Waiting, Started, Waiting]
        );
        assert_eq!((bench.trigger().open.len(), bench.start_next()), (3, None));
        bench.end("a", Succeeded, Health::Good);
        assert_eq!(bench.post("d").0, Waiting, "it does not overtake");
        assert_eq!([bench.start_next(), bench.start_next()], [Some(bench.id("b")), None]);
        assert_eq!(bench.post("a").0, Succeeded);
    }

    #[test]
    fn a_flood_is_held_to_the_cap_and_hides_no_run_and_the_next_day_counts_afresh() {
        let mut bench = Bench::new("on: {webhook: true}, overlap: allow, max_per_day: 2");
        let states = Vec::from_iter((0..300).map(|n| bench.post(&n.to_string())));
        assert_eq!(
            states[..3],
            [(Started, None), (Started, None), (Skipped, Some(SkipReason::Cap))]
        );
        assert_eq!(bench.trigger().skipped, [(SkipReason::Cap, 298)].into());
        bench.end("0", Succeeded, Health::Good);
        assert_eq!(bench.trigger().past.len(), 51);
        bench.now = Timestamp(DAY);
        assert_eq!(bench.post("tomorrow").0, Started);
        assert!(
            bench
                .trigger()
                .admit(&Arrival::new(bench.id("2"), issue(1, None)), bench.now)
                .is_empty()
        );
    }

    #[test]
    fn those_that_wait_count_against_the_cap_of_the_day_on_which_they_start() {
        let mut bench = Bench::new("on: {webhook: true}, max_per_day: 2");
        assert_eq!(["a", "b", "c"].map(|key| bench.post(key).0), [Started, Waiting, Skipped]);
        bench.set("on: {webhook: true}, max_per_day: 1");
        bench.end("a", Succeeded, Health::Good);
        assert_eq!(bench.start_next(), None);
        bench.now = Timestamp(DAY);
        assert_eq!(bench.start_next(), Some(bench.id("b")));
    }

    #[test]
    fn an_outage_is_made_up_for_once_and_a_time_is_skipped_while_a_run_is_unfinished() {
        let mut bench = Bench::new("on: {every: 10s}");
        let mut tick = |now| {
            bench.now = Timestamp(now);
            bench.journal(bench.trigger().admit_time(bench.now));
            (bench.trigger().open.len(), bench.trigger().past.len())
        };
        assert_eq!(
            [9_999, 3_605_000, 3_609_999, 3_610_000].map(&mut tick),
            [(0, 0), (1, 0), (1, 0), (1, 1)]
        );
        assert_eq!(bench.trigger().skipped, [(SkipReason::Overlap, 1)].into());
    }

    #[test]
    fn three_failures_in_a_row_pause_it_and_what_waits_goes_on_after_a_resume() {
        let mut bench = Bench::new("on: {webhook: true}");
        let healths =
            [Health::Bad, Health::Good, Health::Bad, Health::Unknown, Health::Bad, Health::Bad];
        (0..=healths.len()).for_each(|n| _ = bench.post(&n.to_string()));
        for (n, health) in healths.into_iter().enumerate() {
            assert!(bench.trigger().is_active());
            bench.end(&n.to_string(), Failed, health);
            bench.start_next();
        }
        assert!(bench.trigger().why_paused.as_ref().unwrap().starts_with("3 runs in a row"));
        assert_eq!(bench.post("late"), (Skipped, Some(SkipReason::Paused)));
        bench.journal(vec![TriggerEvent::Resumed]);
        assert_eq!(
            (bench.start_next(), bench.trigger().failures_in_a_row),
            (Some(bench.id("6")), 0)
        );
    }

    #[test]
    fn pull_requests_from_outside_leave_half_of_the_cap() {
        let mut bench = Bench::new("on: {pull_request: opened}, overlap: allow, max_per_day: 4");
        let mut open = |number: u64| {
            let head = PullHead {
                base: String::new(),
                reference: String::new(),
                is_from_outside: number < 3,
            };
            let topic = Topic { number, ..Topic::default() };
            bench.offer(&number.to_string(), Occasion::Pull { topic, head, request: None }).0
        };
        assert_eq!(
            [0, 1, 2, 3, 4, 5].map(&mut open),
            [Started, Started, Skipped, Started, Started, Skipped]
        );
    }

    #[test]
    fn no_two_runs_share_an_issue_even_if_runs_may_overlap() {
        let mut bench = Bench::new("on: {comment: /go}, overlap: allow");
        let asked = |number| issue(number, Some(Request::default()));
        assert_eq!(bench.offer("a", asked(1)).0, Started);
        assert_eq!(bench.offer("b", asked(1)).0, Waiting);
        assert_eq!(bench.offer("c", asked(2)).0, Started);
        assert_eq!(bench.offer("d", issue(2, None)), (Skipped, Some(SkipReason::SameIssue)));
    }

    #[test]
    fn an_edit_reaches_what_waits_unless_it_changes_the_source_and_a_snapshot_loses_nothing() {
        let mut bench = Bench::new("on: {webhook: true}");
        _ = (bench.post("a"), bench.post("b"));
        bench.set("on: {webhook: true}, prompt: new");
        let before = json!(bench.trigger());
        let trigger = Box::new(bench.state.take().unwrap());
        bench.journal(vec![TriggerEvent::Snapshot { trigger }]);
        assert_eq!(json!(bench.trigger()), before);
        let prompts = bench
            .trigger()
            .open
            .iter()
            .map(|firing| firing.definition.settings.spec.prompt.as_deref());
        assert_eq!(Vec::from_iter(prompts), [None, Some("new")]);
        bench.set("on: {every: 1h}");
        assert_eq!(bench.post("b"), (Skipped, Some(SkipReason::Changed)));
    }
}
