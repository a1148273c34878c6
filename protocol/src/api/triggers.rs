//! Triggers: work that starts by itself, at a time or on an event. A [`TriggerSpec`] is both the
//! file that people write and a stored format.

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroU32;

use hexfleet_kernel::{NodeId, Person, Signal, Timestamp, TriggerName};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use uuid::Uuid;

use super::launches::{Bounds, Deliver, LaunchId, OwnFiles};
use super::priority;

/// Of a webhook's body.
pub const MAX_EVENT_BYTES: usize = 1 << 20;

/// serde_json reads 128 levels, and the journal adds some of its own.
const MAX_EVENT_DEPTH: usize = 64;

/// A webhook's body as an event. One that is no JSON, or nests too deeply, is the field `text`.
pub fn event_in(body: &str) -> Value {
    let body = body.trim_start_matches('\u{feff}');
    let event = serde_json::from_str(body).ok().filter(|event| depth_of(event) <= MAX_EVENT_DEPTH);
    event.unwrap_or_else(|| serde_json::json!({ "text": body }))
}

fn depth_of(value: &Value) -> usize {
    let deepest = match value {
        Value::Array(items) => items.iter().map(depth_of).max(),
        Value::Object(fields) => fields.values().map(depth_of).max(),
        _ => None,
    };
    1 + deepest.unwrap_or(0)
}

/// A hexfleet trigger: when work starts, and which.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TriggerSpec {
    pub on: On,
    /// The URL that a runner clones. A forge's events come from this repository.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repo: Option<String>,
    /// In place of `repo`: each event starts a batch, with one run in each of these.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub repos: Vec<String>,
    /// A branch, a tag or a commit. By default it is the repository's default branch.
    #[serde(rename = "ref", skip_serializing_if = "Option::is_none")]
    pub reference: Option<String>,
    /// For `pull_request`, it is `review` by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub graph: Option<String>,
    /// In place of `graph`: drive the repository's backlog.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub drive: bool,
    /// It may quote the event, as `{{event.FIELD}}`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prompt: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deliver: Option<Deliver>,
    /// The branch that a pull request or a merge goes to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<String>,
    /// Keep each run open until its pull request is merged or closed, and repair that meanwhile.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub follow: bool,
    /// Agents' questions wait for an answer.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub questions: bool,
    /// A person takes a last look at accepted work, before it is delivered.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub approve: bool,
    /// The outcome that each of these human nodes takes without asking.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub answers: BTreeMap<NodeId, Signal>,
    /// Replaces bounds of the graph, for each run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub budget: Option<Bounds>,
    #[serde(default, deserialize_with = "priority::read_optional")]
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<priority::Written>")]
    pub priority: Option<i32>,
    /// With `repos` or `drive`: how many runs may be under way at a time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max: Option<NonZeroU32>,
    /// With `repos`: the most that one batch may spend, in `usd` or `tokens`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batch_budget: Option<Bounds>,
    /// With `repos`: the other runs wait until so many have merged.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub canary: Option<NonZeroU32>,
    /// With `repos`: how many of one batch's pull requests may be open at a time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_open: Option<NonZeroU32>,
    /// A service account, whose access, secrets and budgets the runs have. Only an admin may name one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run_as: Option<Person>,
    /// What becomes of an event while an earlier run is unfinished. By default a time is skipped, and any other event waits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub overlap: Option<Overlap>,
    /// How many runs it may start in a day, in UTC. The default is 50.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_per_day: Option<NonZeroU32>,
    /// How often the forge is asked for events. The default is `30s`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub poll: Option<String>,
}

/// What starts a run. Give one of these, and `timezone` beside `schedule`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct On {
    /// Five fields, as in a crontab: minute, hour, day of the month, month and day of the week.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schedule: Option<String>,
    /// Such as `Europe/Berlin`. The default is UTC.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timezone: Option<String>,
    /// Such as `10m`. The least is `10s`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub every: Option<String>,
    /// Someone who may write gives an issue this label.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    /// Someone who may write begins a line of a comment with this, such as `/hexfleet`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub comment: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pull_request: Option<PullAction>,
    /// The latest commit of this branch has a check that failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub check_failed: Option<String>,
    /// A signed POST reaches the trigger's own URL.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub webhook: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum PullAction {
    Opened,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Overlap {
    /// The event starts nothing.
    Skip,
    /// Its run starts once the earlier ones have ended.
    Wait,
    /// Its run starts at once.
    Allow,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct NewTrigger {
    pub spec: TriggerSpec,
    /// The caller's own settings. Each of the trigger's runs gets them as they are now.
    #[serde(default)]
    pub own: OwnFiles,
    /// Give its webhook a new secret.
    #[serde(default)]
    pub new_secret: bool,
    /// A request that repeats an earlier id changes nothing.
    #[serde(default)]
    pub request: Option<Uuid>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TriggerList {
    pub triggers: Vec<TriggerView>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TriggerView {
    pub name: TriggerName,
    pub owner: Person,
    /// Whose its runs are.
    pub runs_as: Person,
    pub spec: TriggerSpec,
    /// What starts a run, in words.
    pub when: String,
    pub set_at_ms: Timestamp,
    pub paused: bool,
    pub why_paused: Option<String>,
    /// Why its forge cannot be polled.
    pub trouble: Option<String>,
    /// The next three times of a schedule.
    pub next: Vec<NextTime>,
    /// It is only a path, if the coordinator has no `--public-url`.
    pub webhook_url: Option<String>,
    /// Present only when it is new, or was asked for.
    pub webhook_secret: Option<String>,
    pub runs_today: u32,
    pub max_per_day: u32,
    pub failures_in_a_row: u32,
    /// Its latest events, newest first. A list of triggers has only the latest that started work.
    pub events: Vec<EventView>,
    /// How many events it has skipped in all, for each reason.
    pub skipped: BTreeMap<SkipReason, u64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct NextTime {
    pub at_ms: Timestamp,
    /// On the clocks of the trigger's time zone.
    pub local: String,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct TriggerQuery {
    /// Also give its webhook's secret. Only its owner may ask for that.
    pub secret: bool,
}

/// One event, and what has come of it. It is a stored format.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct EventView {
    /// That of its launch, if it gets one.
    pub id: LaunchId,
    pub at_ms: Timestamp,
    /// The event, in a line.
    pub about: String,
    #[serde(flatten)]
    pub result: EventResult,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct EventResult {
    pub state: EventState,
    pub run_id: Option<String>,
    pub batch_id: Option<String>,
    pub skipped: Option<SkipReason>,
    pub why: Option<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum EventState {
    /// For the trigger's earlier runs to end.
    #[default]
    Waiting,
    Started,
    Succeeded,
    /// Its run or its launch has.
    Failed,
    Cancelled,
    /// A drive found no story that is ready.
    NothingToDo,
    /// It was passed on to a run that was under way.
    Steered,
    Skipped,
}

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum SkipReason {
    Paused,
    Overlap,
    Cap,
    QueueFull,
    NotAWriter,
    UnknownRights,
    Edited,
    Own,
    SameIssue,
    OthersRun,
    Closed,
    Changed,
}

impl fmt::Display for SkipReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Paused => "the trigger was paused",
            Self::Overlap => "the trigger's last run was unfinished",
            Self::Cap => "the trigger had reached its cap on runs for the day",
            Self::QueueFull => "too many of the trigger's events were unfinished",
            Self::NotAWriter => "it came from someone who may not write to the repository",
            Self::UnknownRights => {
                "the forge would not tell the trigger's token whether its author may write"
            }
            Self::Edited => "the issue was edited after it was labelled",
            Self::Own => "it was hexfleet's own doing",
            Self::SameIssue => "a run for the same issue was unfinished",
            Self::OthersRun => "someone else's run was at work there",
            Self::Closed => "its issue or pull request was closed",
            Self::Changed => "the trigger was changed or removed before its turn came",
        })
    }
}

impl fmt::Display for EventState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NothingToDo => f.write_str("nothing to do"),
            other => other.serialize(f),
        }
    }
}

impl EventResult {
    pub fn of(state: EventState) -> Self {
        Self { state, ..Self::default() }
    }

    pub fn skipped(reason: SkipReason) -> Self {
        let why = Some(reason.to_string());
        Self { skipped: Some(reason), why, ..Self::of(EventState::Skipped) }
    }
}

/// An event that a person makes up.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Fire {
    /// Any text. A request that repeats it starts nothing more.
    pub id: Option<String>,
    /// For `webhook`: the body.
    pub event: Option<Value>,
    /// For `label` and `comment`: the number of an issue.
    pub issue: Option<u64>,
    /// For `pull_request` and `comment`: the number of a pull request.
    pub pull: Option<u64>,
    /// For `comment`: what follows the command.
    pub text: Option<String>,
    /// Start nothing, and say what would start.
    pub dry_run: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Fired {
    pub event: EventView,
    /// The same event has come before, so this one has changed nothing.
    pub repeated: bool,
    /// In a dry run: the request that it would launch, without the owner's own files.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub launch: Option<Value>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

/// The answer to a webhook.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct HookReceipt {
    /// Absent for a forge's webhook, which only brings the next poll forward.
    pub event: Option<EventView>,
    pub repeated: bool,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_body_that_the_journal_could_not_give_back_is_text() {
        let nested = |levels| "[".repeat(levels) + &"]".repeat(levels);
        assert!(event_in(&nested(MAX_EVENT_DEPTH)).is_array());
        assert_eq!(event_in(&nested(127))["text"], nested(127));
    }
}
