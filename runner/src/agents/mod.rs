//! The agent CLIs. Each has one file with its [`Descriptor`]: how to start it, how to read what it
//! prints, and where it records conversations. [`descriptor`] finds that from a worker's kind.

mod claude;
mod codex;
mod command;
#[cfg(test)]
mod fuzz;
mod invocation;
mod lines;
mod narrator;
mod opencode;
mod pi;
pub mod probe;
mod provider;
mod session;
#[cfg(test)]
mod testing;

use std::path::Path;

use hexfleet_kernel::config::{Worker, WorkerKind};
use serde_json::Value;

pub(crate) use invocation::{Invocation, Turn};
pub use narrator::Narrator;
use probe::{LoginCheck, ModelList};
pub(crate) use provider::Refusal;
use session::Events;
pub(crate) use session::{Event, Given, Session, Summary, Zone};

pub(crate) fn descriptor(kind: WorkerKind) -> &'static Descriptor {
    match kind {
        WorkerKind::Command => &command::DESCRIPTOR,
        WorkerKind::Claude => &claude::DESCRIPTOR,
        WorkerKind::Codex => &codex::DESCRIPTOR,
        WorkerKind::Pi => &pi::DESCRIPTOR,
        WorkerKind::Opencode => &opencode::DESCRIPTOR,
    }
}

/// The variables that a worker of this kind gets, if they are on offer.
pub fn variables_of(kind: WorkerKind) -> impl Iterator<Item = &'static str> {
    kind.credentials().iter().copied().chain(descriptor(kind).endpoint_variable)
}

/// The variables that would move a CLI's conversations out of HOME.
pub(crate) fn home_variables() -> impl Iterator<Item = &'static str> {
    WorkerKind::AGENT_CLIS.iter().filter_map(|&kind| match descriptor(kind).records? {
        Records::Files { variable, .. } => Some(variable),
        Records::Database { .. } => None,
    })
}

/// All that a runner knows of one kind of worker, besides its [`WorkerKind::profile`].
pub(crate) struct Descriptor {
    pub(crate) invocation: Invoke,
    read: Read,
    prints_json: fn(&Worker) -> bool,
    /// Whether nothing follows its closing event, so that it should then exit at once.
    pub(crate) exits_after_result: bool,
    pub(crate) heeds_stop_check: bool,
    /// The variable that gives it another endpoint than its provider's.
    pub(crate) endpoint_variable: Option<&'static str>,
    /// Absent for a worker that has no conversations.
    pub(crate) records: Option<Records>,
    /// Adds to the summary what only the conversation's record says.
    pub(crate) read_record: fn(LastLineWith<'_>, &mut Summary),
    /// The starts of lines that it adds to a harness's TOML by itself. They are no tampering.
    pub(crate) own_toml_lines: &'static [&'static str],
    /// Absent if a person cannot take its conversations over.
    pub(crate) interactive: Option<Interactive>,
    login_check: Option<LoginCheck>,
    model_list: Option<ModelList>,
}

/// How a person carries a conversation on in a folder, in their own terminal.
pub(crate) struct Interactive {
    /// The argv for a conversation's id. It sets the CLI's approvals, since the record has those of
    /// a container, where all were bypassed.
    pub(crate) resume: fn(&str, &Path) -> Vec<String>,
    /// Where among its records the CLI looks for the folder's conversations, if that depends on it.
    pub(crate) filed_under: fn(&Path) -> Option<String>,
    /// A record as the user's own CLI needs it, if that differs.
    pub(crate) adapt: fn(&str) -> Option<String>,
}

/// Gives the command for a turn. An error says why the turn cannot start.
type Invoke = fn(&Turn<'_>) -> Result<Invocation, String>;
/// Takes in one line of stdout.
type Read = fn(&Value, &Given, &mut Summary, &mut Events<'_>);
/// Gives the last line of a conversation's record that holds a text.
type LastLineWith<'a> = &'a dyn Fn(&str) -> Option<Value>;

impl Descriptor {
    /// A CLI that prints lines of JSON, and has none of the optional parts.
    const fn new(invocation: Invoke, read: Read) -> Self {
        Self {
            invocation,
            read,
            prints_json: |_| true,
            exits_after_result: true,
            heeds_stop_check: false,
            endpoint_variable: None,
            records: None,
            read_record: |_, _| (),
            own_toml_lines: &[],
            interactive: None,
            login_check: None,
            model_list: None,
        }
    }
}

/// Where a CLI records its conversations.
#[derive(Clone, Copy)]
pub(crate) enum Records {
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
