//! Speaks to coding agents, and reads what they print. It starts no process of an attempt.
//!
//! Each kind of agent has a [`Descriptor`]: how to start it, how to read it, and where it records
//! conversations. A [`Session`] follows one process, and gives the steps of its transcript.
//! [`Narrator`] and [`Pager`] read those steps back from an attempt's stored output.

mod acp;
mod claude;
mod codex;
mod command;
mod edits;
mod events;
#[cfg(test)]
mod fuzz;
mod gate;
mod invocation;
mod lines;
mod opencode;
mod pi;
pub mod probe;
mod provider;
mod session;
pub mod stop_check;
mod summary;
#[cfg(test)]
mod testing;
mod transcript;

use std::path::Path;

use hexfleet_kernel::config::{Cloud, Worker, WorkerKind};
use serde_json::Value;

use events::Events;
pub use events::{Event, Input};
pub use invocation::{Invocation, Turn, steering};
use probe::{LoginCheck, ModelList};
pub use provider::Refusal;
use session::Peer;
pub use session::Session;
use session::{Given, Zone};
pub use summary::{Summary, add_usage};
pub use transcript::{Narrator, Pager, describe_call, shortened};

pub fn descriptor(kind: WorkerKind) -> &'static Descriptor {
    match kind {
        WorkerKind::Command => &command::DESCRIPTOR,
        WorkerKind::Claude => &claude::DESCRIPTOR,
        WorkerKind::Codex => &codex::DESCRIPTOR,
        WorkerKind::Pi => &pi::DESCRIPTOR,
        WorkerKind::Opencode => &opencode::DESCRIPTOR,
        WorkerKind::Acp => &acp::DESCRIPTOR,
    }
}

/// The variables that `worker` gets if they are on offer, when it uses `cloud` or else its usual provider.
pub fn variables_of<'a>(worker: &'a Worker, cloud: Option<&'static Cloud>) -> Vec<&'a str> {
    let mut names = worker.logins(cloud);
    names.extend(descriptor(worker.kind).endpoint_variable);
    for name in cloud.into_iter().flat_map(Cloud::variables) {
        names.push(name);
    }
    names
}

/// The variables that would move a CLI's conversations out of HOME.
pub fn home_variables() -> impl Iterator<Item = &'static str> {
    WorkerKind::AGENT_CLIS.iter().filter_map(|&kind| match descriptor(kind).records? {
        Records::Files { variable, .. } => Some(variable),
        Records::Database { .. } | Records::State => None,
    })
}

/// All that a runner knows of one kind of worker, besides its [`WorkerKind::profile`].
pub struct Descriptor {
    pub invocation: Invoke,
    read: Read,
    prints_json: fn(&Worker) -> bool,
    /// Whether nothing follows its closing event, so that it should then exit at once.
    pub exits_after_result: bool,
    /// Whether an exit code other than 0 undoes a good result.
    pub exit_code_counts: bool,
    /// Whether it counts a reply only after that reply's tools have run, and so while it asks for the next.
    pub counts_after_tools: bool,
    /// Whether it prints its words a few letters at a time. No mask finds a secret among those, so its stdout is not stored.
    pub streams_tokens: bool,
    /// Whether a conversation that it resumes works in the folder in which that began.
    pub ties_sessions_to_folders: bool,
    /// Whether it runs a `stop_check` within its turn. For other agents, the runner does so afterwards.
    pub runs_stop_check: bool,
    /// The variable that gives it another endpoint than its provider's.
    pub endpoint_variable: Option<&'static str>,
    /// Absent for a worker that has no conversations.
    pub records: Option<Records>,
    /// The starts of lines that it adds to a harness's TOML by itself. They are no tampering.
    pub own_toml_lines: &'static [&'static str],
    /// Absent if a person cannot take its conversations over.
    pub interactive: Option<Interactive>,
    login_check: Option<LoginCheck>,
    model_list: Option<ModelList>,
}

/// How a person carries a conversation on in a folder, in their own terminal.
pub struct Interactive {
    /// The argv for a conversation's id. It sets the CLI's approvals, since the record has those of
    /// a container, where all were bypassed.
    pub resume: fn(&str, &Path) -> Vec<String>,
    /// Where among its records the CLI looks for the folder's conversations, if that depends on it.
    pub filed_under: fn(&Path) -> Option<String>,
    /// A record as the user's own CLI needs it, if that differs.
    pub adapt: fn(&str) -> Option<String>,
}

/// Gives the command for a turn. An error says why the turn cannot start.
type Invoke = fn(&Turn<'_>) -> Result<Invocation, String>;
/// Takes in one line of stdout.
type Read = fn(&Value, &Given, &mut Summary, &mut Events);

impl Descriptor {
    /// A CLI that prints lines of JSON, and has none of the optional parts.
    const fn new(invocation: Invoke, read: Read) -> Self {
        Self {
            invocation,
            read,
            prints_json: |_| true,
            exits_after_result: true,
            exit_code_counts: true,
            counts_after_tools: false,
            streams_tokens: false,
            ties_sessions_to_folders: false,
            runs_stop_check: false,
            endpoint_variable: None,
            records: None,
            own_toml_lines: &[],
            interactive: None,
            login_check: None,
            model_list: None,
        }
    }
}

/// Where a CLI records its conversations.
#[derive(Clone, Copy)]
pub enum Records {
    Files {
        /// Its folder in HOME, and the variable that can move it.
        folder: &'static str,
        variable: &'static str,
        subfolder: &'static str,
        /// Whether a path in the subfolder belongs to a conversation. Nothing else may travel.
        belongs: fn(&Path, &str) -> bool,
    },
    /// In a database that also holds logins. These shell commands copy the conversation `$1` to the
    /// file `$2`, and back.
    Database { export: &'static str, import: &'static str },
    /// Under the paths in HOME that the worker's `state` names.
    State,
}

fn text(value: &Value) -> Option<String> {
    value.as_str().map(str::to_owned)
}

fn count(value: &Value) -> u64 {
    value.as_u64().unwrap_or(0)
}

fn micro_usd(dollars: &Value) -> Option<u64> {
    dollars.as_f64().map(|dollars| (dollars * 1e6).round() as u64)
}

/// The items of an array, and none of any other value.
fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The text of a tool's result, which agents give as text, as blocks of content, or as data.
fn output_of(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(blocks) => Vec::from_iter(blocks.iter().map(output_of)).join("\n"),
        _ if value["type"] == "image" => "[an image]".to_owned(),
        _ if value["text"].is_string() => output_of(&value["text"]),
        _ if value["content"].is_array() => output_of(&value["content"]),
        data => data.to_string(),
    }
}
