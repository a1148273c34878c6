//! Where time and money went. A run's account outlasts the run, so it is a stored format.

use std::collections::BTreeMap;

use hexfleet_kernel::run::RunMetadata;
use hexfleet_kernel::spend::{Amount, Estimated, Tokens, Usage};
use hexfleet_kernel::{Day, Event, Person, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::journal::Entry;
use crate::outcomes::{Change, Endings, OutcomeReport};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Spent {
    #[serde(flatten)]
    pub by_kind: Tokens,
    pub tokens: u64,
    /// Of the tokens that were priced. Absent if none was.
    pub cost_micro_usd: Option<u64>,
    /// The tokens for which the agent CLI gave no price.
    pub unpriced_tokens: u64,
    /// How many of those have an estimate.
    #[serde(default)]
    pub estimated_tokens: u64,
    #[serde(flatten)]
    pub estimated: Estimated,
    pub attempts: u64,
    /// How long those attempts held slots.
    pub slot_ms: u64,
    /// How long those attempts had waited for slots.
    #[serde(default)]
    pub waited_ms: u64,
}

impl Spent {
    pub fn add(&mut self, other: &Self) {
        self.by_kind = self.by_kind.plus(other.by_kind);
        self.tokens = self.by_kind.sum();
        self.cost_micro_usd =
            self.cost_micro_usd.into_iter().chain(other.cost_micro_usd).reduce(u64::saturating_add);
        self.unpriced_tokens = self.unpriced_tokens.saturating_add(other.unpriced_tokens);
        self.estimated_tokens = self.estimated_tokens.saturating_add(other.estimated_tokens);
        self.estimated = self.estimated.plus(other.estimated);
        self.attempts += other.attempts;
        self.slot_ms = self.slot_ms.saturating_add(other.slot_ms);
        self.waited_ms = self.waited_ms.saturating_add(other.waited_ms);
    }

    /// What counts against budgets.
    pub fn amount(&self) -> Amount {
        let estimate = self.estimated.budgeted_estimate_micro_usd;
        Amount {
            micro_usd: self.cost_micro_usd.unwrap_or(0).saturating_add(estimate),
            tokens: self.tokens,
            output_tokens: self.by_kind.output_tokens,
        }
    }
}

impl From<&Usage> for Spent {
    fn from(usage: &Usage) -> Self {
        let tokens = usage.tokens.sum();
        Self {
            by_kind: usage.tokens,
            tokens,
            cost_micro_usd: usage.cost_micro_usd,
            unpriced_tokens: if usage.cost_micro_usd.is_some() { 0 } else { tokens },
            estimated_tokens: if usage.estimate.is_some() { tokens } else { 0 },
            estimated: Estimated::of(usage),
            ..Self::default()
        }
    }
}

/// What one run has spent.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Account {
    #[serde(flatten)]
    pub metadata: RunMetadata,
    pub lines: Vec<Line>,
    /// Present if the run was to deliver.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub change: Option<Box<Change>>,
    #[serde(skip)]
    assigned_at: Option<Timestamp>,
    /// The time of the last entry that can have left the run waiting for a slot.
    #[serde(skip)]
    ready_at: Option<Timestamp>,
}

/// An attempt counts on the day that it ends.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Line {
    pub day: Day,
    /// Absent in the line that counts attempts and their time.
    pub model: Option<String>,
    pub spent: Spent,
}

impl Account {
    pub fn new(metadata: RunMetadata) -> Self {
        Self { metadata, ..Self::default() }
    }

    /// Returns what `entry` has added.
    pub fn note(&mut self, entry: &Entry) -> Vec<Line> {
        let mut added = Vec::new();
        for event in &entry.events {
            let usage = match event {
                Event::AttemptAssigned { .. } => {
                    self.assigned_at = Some(entry.at);
                    continue;
                }
                Event::AttemptFinished { outcome, .. } => &outcome.usage[..],
                Event::AttemptLost { usage, .. } => usage,
                _ => continue,
            };
            let line = |model, spent| Line { day: entry.at.day(), model, spent };
            let slot_ms = self.assigned_at.map_or(0, |at| entry.at.0.saturating_sub(at.0));
            let waited = self.assigned_at.zip(self.ready_at);
            let waited_ms = waited.map_or(0, |(at, ready)| at.0.saturating_sub(ready.0));
            let attempts = (!event.is_of_access_check()).into();
            added.push(line(None, Spent { attempts, slot_ms, waited_ms, ..Spent::default() }));
            added.extend(usage.iter().map(|used| line(Some(used.model.clone()), used.into())));
        }
        let readies = |event: &Event| {
            matches!(
                event,
                Event::RunCreated(_)
                    | Event::NodeEntered { .. }
                    | Event::AttemptFinished { .. }
                    | Event::AttemptLost { .. }
                    | Event::Woken
                    | Event::Resumed { .. }
                    | Event::ChildEnded { .. }
            )
        };
        if entry.events.iter().any(readies) {
            self.ready_at = Some(entry.at);
        }
        for line in &added {
            let is_same = |known: &&mut Line| known.day == line.day && known.model == line.model;
            match self.lines.iter_mut().find(is_same) {
                Some(known) => known.spent.add(&line.spent),
                None => self.lines.push(line.clone()),
            }
        }
        added
    }

    pub fn total(&self) -> Spent {
        let mut total = Spent::default();
        self.lines.iter().for_each(|line| total.add(&line.spent));
        total
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct UsageQuery {
    /// The first day to count.
    pub since: Option<Day>,
    /// The last day to count.
    pub until: Option<Day>,
    pub person: Option<Person>,
    pub repository: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct UsageReport {
    pub total: Spent,
    /// A local run has no owner.
    pub by_person: BTreeMap<Person, Spent>,
    pub by_repository: BTreeMap<String, Spent>,
    /// These count no attempts or time, since one attempt may use several.
    pub by_model: BTreeMap<String, Spent>,
    pub by_day: BTreeMap<Day, Spent>,
    /// A change counts on the day that its run last changed.
    #[serde(default)]
    pub outcomes: OutcomeReport,
}

impl UsageReport {
    pub fn new<'a>(
        accounts: impl IntoIterator<Item = &'a Account>,
        endings: &Endings,
        query: &UsageQuery,
    ) -> Self {
        let (mut report, mut changes) = (Self::default(), Vec::new());
        for Account { metadata, lines, change, .. } in accounts {
            let repository = metadata.repository.as_deref().unwrap_or("unknown");
            if query.person.as_ref().is_some_and(|person| Some(person) != metadata.owner.as_ref())
                || query.repository.as_ref().is_some_and(|name| name != repository)
            {
                continue;
            }
            changes.extend(change.as_deref().filter(|change| query.covers(&change.at_ms.day())));
            for Line { day, model, spent } in lines.iter().filter(|line| query.covers(&line.day)) {
                let sums = [
                    Some(&mut report.total),
                    metadata.owner.clone().map(|owner| report.by_person.entry(owner).or_default()),
                    Some(report.by_repository.entry(repository.to_owned()).or_default()),
                    model.clone().map(|model| report.by_model.entry(model).or_default()),
                    Some(report.by_day.entry(day.clone()).or_default()),
                ];
                sums.into_iter().flatten().for_each(|sum| sum.add(spent));
            }
        }
        Self { outcomes: OutcomeReport::new(changes, endings), ..report }
    }
}

impl UsageQuery {
    fn covers(&self, day: &Day) -> bool {
        self.since.as_ref().is_none_or(|since| since <= day)
            && self.until.as_ref().is_none_or(|until| day <= until)
    }
}
