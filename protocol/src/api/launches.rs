//! Launches: requests to start work that the fleet must clone or check first. The leading
//! coordinator carries each one through. They are journaled as they are, so they are a stored format.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::str::FromStr;

use hexfleet_kernel::delivery::DeliveryMode;
use hexfleet_kernel::{BlobId, NodeId, Person, Signal};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use uuid::Uuid;

use super::batches::Rollout;
use super::retries::{BatchRetryLaunch, RetryLaunch};
use super::{NewRun, priority};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[schemars(inline)]
pub struct LaunchId(pub Uuid);

impl LaunchId {
    /// A UUID names itself. Any other text is a name of `owner`'s own, which no one else's can meet.
    pub fn named(id: &str, owner: &Person) -> Self {
        let of_name = || Uuid::new_v5(&Uuid::NAMESPACE_OID, format!("{owner}\n{id}").as_bytes());
        Self(id.parse().unwrap_or_else(|_| of_name()))
    }

    /// The id of something that the launch makes. A leader that starts over gives it the same one.
    pub fn derive(self, label: &str) -> Uuid {
        Uuid::new_v5(&self.0, label.as_bytes())
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "New{T}")]
pub struct NewLaunch<T> {
    /// Any text. A request that repeats it starts nothing, and is answered with the first one's launch.
    pub id: Option<String>,
    #[serde(flatten)]
    pub request: T,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Launch {
    Run(RunLaunch),
    Batch(BatchLaunch),
    Drive(DriveLaunch),
    FollowUp(FollowUpLaunch),
    Retry(Box<RetryLaunch>),
    BatchRetry(BatchRetryLaunch),
}

impl Launch {
    /// The rest of its route after `/v1/launches`, and the request as that route takes it.
    pub fn on_the_wire(&self) -> (Option<&'static str>, Value) {
        match self {
            Self::Run(request) => (None, json!(request)),
            Self::Batch(request) => (Some("batch"), json!(request)),
            Self::Drive(request) => (Some("drive"), json!(request)),
            Self::FollowUp(request) => (Some("follow-up"), json!(request)),
            Self::Retry(request) => (Some("retry"), json!(request)),
            Self::BatchRetry(request) => (Some("batch-retry"), json!(request)),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RunLaunch {
    #[serde(flatten)]
    pub from: Repository,
    #[serde(flatten)]
    pub start: StartRequest,
    #[serde(flatten)]
    pub own: OwnFiles,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Repository {
    /// The URL that a runner clones.
    pub repo: String,
    /// A branch, a tag or a commit. By default it is the repository's default branch.
    #[serde(rename = "ref")]
    pub reference: Option<String>,
}

/// What a run is to do, wherever its files come from.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct StartRequest {
    /// The name of one of the repository's graphs, of the caller's `graphs`, or of a built-in one.
    pub graph: String,
    pub prompt: Option<String>,
    /// For the run's readable id.
    pub name: Option<String>,
    /// What lists, its commit and its pull request call it. By default it is the prompt's first line.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
    /// The number of an issue that its delivery closes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub closes: Option<u64>,
    #[serde(flatten)]
    pub options: StartOptions,
}

/// What runs, batches and drives have in common.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct StartOptions {
    /// Replaces bounds of the graph.
    pub budget: Option<Bounds>,
    /// The outcome that each of these human nodes takes without asking.
    pub answers: BTreeMap<NodeId, Signal>,
    pub deliver: Option<Deliver>,
    /// Keep the run open until its pull request is merged or closed, and repair that meanwhile.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub follow: bool,
    /// The branch that a pull request or a merge goes to.
    pub target: Option<String>,
    /// Among its owner's runs, the highest goes first.
    #[serde(deserialize_with = "priority::read")]
    #[schemars(with = "priority::Written")]
    pub priority: i32,
    /// Agents' questions wait for an answer. Otherwise one fails the run, unless config says so too.
    pub questions: bool,
    /// A person takes a last look at accepted work, before it is delivered.
    pub approve: bool,
    /// Run `setup` from nothing, and replace its entry of the cache.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub no_cache: bool,
}

/// Bounds, as `{"usd": 5, "elapsed": "1h"}` or `["usd=5", "elapsed=1h"]`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = r#"bounds must look like {"usd": 5, "elapsed": "1h"}"#)]
pub enum Bounds {
    ByKey(BTreeMap<String, Value>),
    Listed(Vec<String>),
    One(String),
}

impl Bounds {
    /// `T` reads one `KEY=VALUE`.
    pub fn parse<T: FromStr<Err = String>>(&self) -> Result<Vec<T>, String> {
        self.settings().iter().map(|setting| setting.parse()).collect()
    }

    /// Each as `KEY=VALUE`.
    pub fn settings(&self) -> Vec<String> {
        let setting = |(key, value): (&String, &Value)| match value {
            Value::String(text) => format!("{key}={text}"),
            number => format!("{key}={number}"),
        };
        match self {
            Self::ByKey(bounds) => bounds.iter().map(setting).collect(),
            Self::Listed(bounds) => bounds.clone(),
            Self::One(line) => line
                .split([' ', ','])
                .filter(|bound| !bound.is_empty())
                .map(str::to_owned)
                .collect(),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Deliver {
    Branch,
    Pr,
    Merge,
    None,
}

impl Deliver {
    pub fn mode(self) -> Option<DeliveryMode> {
        match self {
            Self::Branch => Some(DeliveryMode::Branch),
            Self::Pr => Some(DeliveryMode::Pr),
            Self::Merge => Some(DeliveryMode::Merge),
            Self::None => None,
        }
    }
}

/// The caller's own settings. They lie between the built-in ones and the repository's.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct OwnFiles {
    /// The text of a `config.yaml`.
    pub config: Option<String>,
    /// The text of each graph, by its name.
    pub graphs: BTreeMap<String, String>,
    /// A stored blob: a tar of the files that each attempt finds in its HOME.
    pub harness: Option<BlobId>,
    /// What messages call the folder that these came from.
    pub folder: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct BatchLaunch {
    pub tasks: Vec<TaskRow>,
    /// For the tasks that name none.
    pub graph: Option<String>,
    /// For the tasks that name none.
    pub repo: Option<String>,
    /// For the tasks that name none.
    #[serde(rename = "ref")]
    pub reference: Option<String>,
    /// For the batch's readable id.
    pub name: Option<String>,
    /// What messages call the list of tasks.
    pub file: Option<String>,
    /// How many of its runs may be under way at a time.
    pub max: Option<NonZeroU32>,
    #[serde(flatten)]
    pub rollout: Rollout,
    /// Leave out the tasks whose repository cannot be cloned or has settings that are wrong, and start the rest.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub leave_out_broken: bool,
    /// The most that all its runs may spend, in `usd` or `tokens`.
    pub batch_budget: Option<Bounds>,
    /// First run the checks on the untouched files, and start nothing if they are red.
    #[serde(default)]
    pub baseline: bool,
    /// An earlier batch of the same tasks. Its failures start again, in place of a new batch.
    pub retry: Option<String>,
    /// With `retry`: each failure goes on from where it stopped, and keeps its files.
    #[serde(rename = "continue", default)]
    pub continues: bool,
    /// For the tasks that have no repository: an uploaded run for each pair of `ref` and `graph`,
    /// in the order of their first tasks.
    #[serde(default)]
    pub uploaded: Vec<NewRun>,
    #[serde(flatten)]
    pub options: StartOptions,
    #[serde(flatten)]
    pub own: OwnFiles,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TaskRow {
    /// As an editor or a spreadsheet counts it. By default it is the task's place in the list.
    #[serde(default)]
    pub row: u32,
    pub prompt: String,
    pub name: Option<String>,
    pub repo: Option<String>,
    #[serde(rename = "ref")]
    pub reference: Option<String>,
    pub graph: Option<String>,
    #[serde(default, deserialize_with = "priority::read_optional")]
    #[schemars(with = "Option<priority::Written>")]
    pub priority: Option<i32>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct DriveLaunch {
    #[serde(flatten)]
    pub from: Repository,
    #[serde(flatten)]
    pub drive: DriveRequest,
    #[serde(flatten)]
    pub own: OwnFiles,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct DriveRequest {
    /// By default it is the next story that is planned and ready.
    pub story: Option<String>,
    /// Every planned story that is ready, and those that build on them.
    pub all: bool,
    /// Drive `story` though it is done, if the run that did it has been pruned.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub again: bool,
    /// Do not first run the checks on the untouched base.
    pub no_baseline: bool,
    /// How many stories may be under way at a time.
    pub max: Option<NonZeroU32>,
    #[serde(flatten)]
    pub options: StartOptions,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct FollowUpLaunch {
    /// The run that has ended.
    pub run: String,
    #[serde(flatten)]
    pub revise: ReviseRequest,
    /// If it is absent, the coordinator asks the forge, with the caller's secret.
    pub review: Option<Review>,
    /// The hosts that the caller's own secrets may go to. By default they are the run's, if that is the caller's own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub forges: Option<hexfleet_kernel::delivery::Forges>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ReviseRequest {
    /// What to change.
    pub note: Option<String>,
    /// The node to start at, in place of the one that wrote the work.
    pub from: Option<NodeId>,
    /// Replaces bounds of the graph.
    pub budget: Option<Bounds>,
    /// Agents' questions wait for an answer.
    pub questions: bool,
}

/// What a forge says of a run's delivery.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Review {
    /// Review comments and failed checks.
    pub feedback: Vec<String>,
    pub merged: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct LaunchView {
    pub launch_id: LaunchId,
    pub owner: Person,
    pub state: LaunchState,
    /// What holds up its clone or its checks.
    pub waiting_for: Option<String>,
    pub run_id: Option<String>,
    pub batch_id: Option<String>,
    pub error: Option<String>,
    pub cause: Option<LaunchFailure>,
    pub warnings: Vec<String>,
}

impl LaunchView {
    pub fn new(launch_id: LaunchId, owner: Person) -> Self {
        Self {
            launch_id,
            owner,
            state: LaunchState::Cloning,
            waiting_for: None,
            run_id: None,
            batch_id: None,
            error: None,
            cause: None,
            warnings: Vec::new(),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum LaunchState {
    Cloning,
    /// The required checks are running on the untouched files.
    Checking,
    Started,
    /// A drive found no story that is planned and ready.
    NothingToDo,
    Failed,
    Cancelled,
}

/// The failures that a program may want to tell from the rest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum LaunchFailure {
    MissingPrompt,
    /// The graph, the config or the harness is wrong.
    Settings,
    Baseline,
}
