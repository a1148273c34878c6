//! One trigger, as a fold of its entries. All of these types are stored formats.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use hexfleet_kernel::delivery::{Forges, Remote};
use hexfleet_kernel::{Day, Person, Timestamp, TriggerName};
use hexfleet_ops::triggers::{Item, Mistake, Occasion, Order, Rules};
use hexfleet_protocol::api::launches::{LaunchId, OwnFiles};
use hexfleet_protocol::api::triggers::{
    EventResult, EventState, EventView, SkipReason, TriggerSpec,
};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// An older event that comes again is known only if it had a launch.
const REMEMBERED: usize = 10_000;
/// So many skipped events are listed, and as many others. A flood then hides no run.
const LISTED: usize = 50;

/// What one `trigger set` has said.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Settings {
    pub(crate) name: TriggerName,
    /// It is never shown, so nobody can foresee the ids of the trigger's launches. An edit keeps it, unless the trigger then runs as someone else.
    pub(crate) seed: Uuid,
    /// Its webhook's secret follows from this.
    pub(crate) secret_seed: Uuid,
    pub(crate) owner: Person,
    pub(crate) spec: TriggerSpec,
    pub(crate) own: OwnFiles,
    /// The hosts that its owner has named.
    pub(crate) forges: Forges,
    pub(crate) at: Timestamp,
    pub(crate) request: Option<Uuid>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(try_from = "Settings", into = "Settings")]
pub(crate) struct Definition {
    pub(crate) settings: Settings,
    pub(crate) rules: Rules,
}

impl TryFrom<Settings> for Definition {
    type Error = Mistake;

    fn try_from(settings: Settings) -> Result<Self, Mistake> {
        Ok(Self { rules: Rules::of_stored(&settings.spec)?, settings })
    }
}

impl From<Definition> for Settings {
    fn from(definition: Definition) -> Self {
        definition.settings
    }
}

impl Definition {
    pub(crate) fn name(&self) -> &TriggerName {
        &self.settings.name
    }

    pub(crate) fn runs_as(&self) -> &Person {
        self.settings.spec.run_as.as_ref().unwrap_or(&self.settings.owner)
    }

    /// As access rules name them.
    pub(crate) fn repositories(&self) -> Vec<String> {
        let TriggerSpec { repo, repos, .. } = &self.settings.spec;
        repo.iter().chain(repos).map(|url| Remote::name_of(url)).collect()
    }

    /// Absent for a campaign.
    pub(crate) fn repository(&self) -> Option<String> {
        self.settings.spec.repo.as_deref().map(Remote::name_of)
    }

    /// `key` is the same each time that one event is seen, by whichever road it comes.
    pub(crate) fn id_of(&self, key: &str) -> LaunchId {
        LaunchId(LaunchId(self.settings.seed).derive(key))
    }

    pub(super) fn order(&self, id: LaunchId) -> Order<'_> {
        let Settings { name, spec, own, forges, .. } = &self.settings;
        Order { name: name.as_str(), spec, own: own.clone(), forges: forges.clone(), id }
    }

    /// Whether an event that was taken in under `earlier` would be one of this definition's too.
    pub(super) fn has_source_of(&self, earlier: &Self) -> bool {
        let (new, old) = (&self.settings, &earlier.settings);
        new.seed == old.seed
            && new.spec.on == old.spec.on
            && new.spec.run_as == old.spec.run_as
            && self.repository() == earlier.repository()
    }
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(crate) enum TriggerEvent {
    Set {
        definition: Arc<Definition>,
        /// Whatever has happened before starts nothing.
        is_afresh: bool,
    },
    Removed,
    Paused {
        why: String,
    },
    Resumed,
    /// It waits until it is started.
    Admitted {
        id: LaunchId,
        occasion: Arc<Occasion>,
    },
    /// From here on its launch is due, and any replica may make that.
    Started {
        id: LaunchId,
    },
    Ended {
        id: LaunchId,
        result: EventResult,
        failures_in_a_row: u32,
    },
    /// It gets no launch.
    Settled {
        id: LaunchId,
        about: String,
        result: EventResult,
        /// Where a comment says so.
        item: Option<Item>,
    },
    /// Its last comment has been posted, or given up on.
    Told {
        id: LaunchId,
        /// Why it was given up on.
        error: Option<String>,
    },
    /// Its times, or its forge's events, have been dealt with up to here.
    Passed {
        until: Timestamp,
    },
    Troubled {
        why: Option<String>,
    },
    /// It stands for all earlier entries, which are then purged.
    Snapshot {
        trigger: Box<Trigger>,
    },
}

/// An event for which something is left to do.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Firing {
    pub(crate) event: EventView,
    /// As it was when the event's turn came.
    pub(crate) definition: Arc<Definition>,
    /// Absent if it gets no launch.
    pub(crate) occasion: Option<Arc<Occasion>>,
    pub(crate) item: Option<Item>,
    pub(crate) started_at: Option<Timestamp>,
    /// The size of its occasion.
    pub(crate) bytes: usize,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Past {
    pub(crate) event: EventView,
    pub(crate) repository: Option<String>,
    pub(crate) item: Option<Item>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Trigger {
    pub(crate) definition: Arc<Definition>,
    /// It then only sees its open firings through.
    pub(crate) is_removed: bool,
    pub(crate) why_paused: Option<String>,
    pub(crate) trouble: Option<String>,
    /// No earlier event starts anything.
    pub(crate) since: Timestamp,
    pub(crate) passed: Timestamp,
    pub(crate) failures_in_a_row: u32,
    /// Oldest first. Some may be those of an earlier trigger of the same name.
    pub(crate) open: Vec<Firing>,
    pub(crate) past: VecDeque<Past>,
    pub(crate) skipped: BTreeMap<SkipReason, u64>,
    started: Starts,
    seen: VecDeque<LaunchId>,
}

/// How many runs a trigger has started on one day.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Starts {
    day: Day,
    pub(crate) all: u32,
    /// Those of `all` on pull requests from outside.
    pub(crate) outside: u32,
}

impl Starts {
    fn none(day: Day) -> Self {
        Self { day, all: 0, outside: 0 }
    }
}

impl Firing {
    pub(crate) fn is_from_outside(&self) -> bool {
        self.occasion.as_ref().is_some_and(|occasion| occasion.is_from_outside())
    }

    pub(crate) fn id(&self) -> LaunchId {
        self.event.id
    }

    pub(crate) fn state(&self) -> EventState {
        self.event.result.state
    }

    pub(crate) fn has_ended(&self) -> bool {
        !matches!(self.state(), EventState::Waiting | EventState::Started)
    }
}

impl Trigger {
    fn new(definition: Arc<Definition>, at: Timestamp) -> Self {
        Self {
            definition,
            is_removed: false,
            why_paused: None,
            trouble: None,
            since: at,
            passed: at,
            failures_in_a_row: 0,
            open: Vec::new(),
            past: VecDeque::new(),
            skipped: BTreeMap::new(),
            started: Starts::none(at.day()),
            seen: VecDeque::new(),
        }
    }

    pub(super) fn fold(state: &mut Option<Self>, event: TriggerEvent, at: Timestamp) {
        match (event, state.as_mut()) {
            (TriggerEvent::Snapshot { trigger }, _) => *state = Some(*trigger),
            (TriggerEvent::Set { definition, .. }, earlier)
                if earlier.as_ref().is_none_or(|earlier| !earlier.is_same_trigger(&definition)) =>
            {
                let open = state.take().map(|earlier| earlier.open).unwrap_or_default();
                *state = Some(Self { open, ..Self::new(definition, at) });
            }
            (event, Some(trigger)) => trigger.apply(event, at),
            // A snapshot follows, which has purged what came before.
            (_, None) => {}
        }
    }

    fn apply(&mut self, event: TriggerEvent, at: Timestamp) {
        match event {
            TriggerEvent::Set { definition, is_afresh } => {
                for firing in
                    self.open.iter_mut().filter(|firing| firing.state() == EventState::Waiting)
                {
                    firing.definition = Arc::clone(&definition);
                }
                (self.definition, self.failures_in_a_row, self.trouble) = (definition, 0, None);
                if is_afresh {
                    (self.since, self.passed) = (at, at);
                }
            }
            TriggerEvent::Removed => self.is_removed = true,
            TriggerEvent::Paused { why } => self.why_paused = Some(why),
            TriggerEvent::Resumed => {
                (self.why_paused, self.trouble, self.failures_in_a_row) = (None, None, 0);
                (self.since, self.passed) = (at, at);
            }
            TriggerEvent::Admitted { id, occasion } => {
                let event = EventView {
                    id,
                    at_ms: at,
                    about: occasion.about(),
                    result: EventResult::default(),
                };
                self.take_in(event, occasion.item(), Some(occasion));
            }
            TriggerEvent::Started { id } => {
                self.started = self.started_on(&at.day());
                self.started.all += 1;
                self.started.outside +=
                    u32::from(self.firing(id).is_some_and(Firing::is_from_outside));
                if let Some(firing) = self.open.iter_mut().find(|firing| firing.id() == id) {
                    (firing.event.result.state, firing.started_at) =
                        (EventState::Started, Some(at));
                }
            }
            TriggerEvent::Ended { id, result, failures_in_a_row } => {
                self.failures_in_a_row = failures_in_a_row;
                self.end(id, result);
            }
            TriggerEvent::Settled { id, about, result, item } => {
                self.take_in(
                    EventView { id, at_ms: at, about, result: EventResult::default() },
                    item,
                    None,
                );
                self.end(id, result);
            }
            TriggerEvent::Told { id, error } => {
                if let Some((firing, error)) =
                    self.open.iter_mut().find(|firing| firing.id() == id).zip(error)
                {
                    let why = &mut firing.event.result.why;
                    *why = Some(hexfleet_kernel::text::paragraphs(
                        [error].into_iter().chain(why.take()),
                    ));
                }
                self.close(id);
            }
            TriggerEvent::Passed { until } => self.passed = self.passed.max(until),
            TriggerEvent::Troubled { why } => self.trouble = why,
            TriggerEvent::Snapshot { trigger } => *self = *trigger,
        }
    }

    fn take_in(&mut self, event: EventView, item: Option<Item>, occasion: Option<Arc<Occasion>>) {
        if self.seen.len() >= REMEMBERED {
            self.seen.pop_front();
        }
        self.seen.push_back(event.id);
        let definition = Arc::clone(&self.definition);
        let bytes = hexfleet_protocol::to_json(&occasion).len();
        self.open.push(Firing { event, definition, occasion, item, started_at: None, bytes });
    }

    fn end(&mut self, id: LaunchId, result: EventResult) {
        let Some(firing) = self.open.iter_mut().find(|firing| firing.id() == id) else { return };
        if let Some(reason) = result.skipped {
            *self.skipped.entry(reason).or_default() += 1;
        }
        firing.event.result = result;
        if firing.item.is_none() {
            self.close(id);
        }
    }

    fn close(&mut self, id: LaunchId) {
        let Some(place) = self.open.iter().position(|firing| firing.id() == id) else { return };
        let Firing { event, definition, item, .. } = self.open.remove(place);
        if !self.is_same_trigger(&definition) {
            return;
        }
        let is_alike =
            |past: &Past| past.event.result.skipped.is_some() == event.result.skipped.is_some();
        if self.past.iter().filter(|past| is_alike(past)).count() >= LISTED
            && let Some(oldest) = self.past.iter().position(is_alike)
        {
            self.past.remove(oldest);
        }
        self.past.push_back(Past { event, repository: definition.repository(), item });
    }

    pub(crate) fn is_same_trigger(&self, definition: &Definition) -> bool {
        self.definition.settings.seed == definition.settings.seed
    }

    pub(crate) fn firing(&self, id: LaunchId) -> Option<&Firing> {
        self.open.iter().find(|firing| firing.id() == id)
    }

    pub(crate) fn has_seen(&self, id: LaunchId) -> bool {
        self.seen.contains(&id) || self.firing(id).is_some()
    }

    /// Absent once the event is no longer listed.
    pub(crate) fn event(&self, id: LaunchId) -> Option<&EventView> {
        let open = self.open.iter().map(|firing| &firing.event);
        open.chain(self.past.iter().map(|past| &past.event)).find(|event| event.id == id)
    }

    pub(crate) fn started_on(&self, day: &Day) -> Starts {
        // Replicas' clocks may disagree about midnight, which must not start the count again twice.
        if self.started.day >= *day { self.started.clone() } else { Starts::none(day.clone()) }
    }

    pub(crate) fn is_active(&self) -> bool {
        !self.is_removed && self.why_paused.is_none()
    }
}
