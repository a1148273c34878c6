//! The settings that a `devcontainer.json`, a feature and an image's label have in common.

use std::collections::BTreeMap;

use hexfleet_kernel::attempt::End;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::{SetupStep, wrong};

/// In the order in which they run.
pub(super) const CREATE_COMMANDS: [&str; 3] =
    ["onCreateCommand", "updateContentCommand", "postCreateCommand"];
/// These would reach the runner's machine, or widen the container.
pub(super) const OF_THE_HOST: [&str; 10] = [
    "initializeCommand",
    "mounts",
    "workspaceMount",
    "privileged",
    "runArgs",
    "capAdd",
    "securityOpt",
    "appPort",
    "build.options",
    "build.cacheFrom",
];
/// The label in which an image carries the settings of its features and its dev container.
pub(super) const METADATA_LABEL: &str = "devcontainer.metadata";

/// A JSON object whose keys are taken out as they are used, so that the unused ones can be named.
pub(super) struct Settings {
    /// What messages call it.
    pub(super) name: String,
    /// For line numbers. It is empty if the settings come from no file.
    text: String,
    pub(super) keys: Map<String, Value>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "it must be a string, a list of strings, or an object of those")]
enum Commands {
    One(Command),
    SideBySide(BTreeMap<String, Command>),
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Command {
    Shell(String),
    Argv(Vec<String>),
}

impl Settings {
    /// `text` may have comments and trailing commas.
    pub(super) fn parse(name: String, text: String) -> Result<Self, End> {
        let options = jsonc_parser::ParseOptions::default();
        match jsonc_parser::parse_to_serde_value(&text, &options) {
            Ok(Value::Object(mut keys)) => {
                // The order in which they are written must change no image.
                keys.sort_keys();
                keys.values_mut().for_each(Value::sort_all_objects);
                Ok(Self { name, text, keys })
            }
            Ok(_) => Err(wrong(format!("{name} must hold one JSON object"))),
            Err(error) => Err(wrong(format!(
                "{name}, line {}: {}; correct its JSON",
                error.line_display(),
                error.kind()
            ))),
        }
    }

    /// Each of the settings in an image's label, oldest first. A label that cannot be read has none.
    pub(super) fn in_labels(labels: &BTreeMap<String, String>) -> Vec<Self> {
        let parts =
            match labels.get(METADATA_LABEL).and_then(|json| serde_json::from_str(json).ok()) {
                Some(Value::Array(parts)) => parts,
                one => Vec::from_iter(one),
            };
        let settings = |part: Value| {
            let Value::Object(keys) = part else { return None };
            let name = match keys.get("id").and_then(Value::as_str) {
                Some(id) => format!("the feature {id}"),
                None => "the image's metadata".to_owned(),
            };
            Some(Self { name, text: String::new(), keys })
        };
        parts.into_iter().filter_map(settings).collect()
    }

    /// Where `key` stands, for a message.
    pub(super) fn place_of(&self, key: &str) -> String {
        let quoted = format!("\"{}\"", key.rsplit('.').next().unwrap_or(key));
        let has_it = |line: &str| {
            line.split_once(&quoted)
                .is_some_and(|(before, _)| !before.trim_start().starts_with("//"))
        };
        match self.text.lines().position(has_it) {
            Some(index) => format!("{}, line {}", self.name, index + 1),
            None => self.name.clone(),
        }
    }

    /// A key that is absent or null gives the default.
    pub(super) fn take<T: DeserializeOwned + Default>(&mut self, key: &str) -> Result<T, End> {
        match self.keys.shift_remove(key) {
            None | Some(Value::Null) => Ok(T::default()),
            Some(value) => serde_json::from_value(value).map_err(|error| {
                wrong(format!("{}: `{key}` is wrong: {error}", self.place_of(key)))
            }),
        }
    }

    /// An object of variables or options. People write numbers and booleans without quotes.
    pub(super) fn take_words(
        &mut self,
        key: &str,
    ) -> Result<BTreeMap<String, Option<String>>, End> {
        let given: BTreeMap<String, Value> = self.take(key)?;
        Ok(given.into_iter().map(|(name, value)| (name, word_of(value))).collect())
    }

    /// Absent if there is no such command, or it is empty.
    pub(super) fn take_command(&mut self, key: &str) -> Result<Option<SetupStep>, End> {
        let all = match self.take(key)? {
            Some(Commands::One(command)) => vec![command],
            Some(Commands::SideBySide(commands)) => commands.into_values().collect(),
            None => Vec::new(),
        };
        let argv = |command| match command {
            Command::Shell(line) if line.trim().is_empty() => Vec::new(),
            Command::Shell(line) => vec!["/bin/sh".to_owned(), "-c".to_owned(), line],
            Command::Argv(argv) => argv,
        };
        let commands: Vec<_> = all.into_iter().map(argv).filter(|argv| !argv.is_empty()).collect();
        let called = format!("`{key}` of {}", self.place_of(key));
        Ok(Some(SetupStep { called, commands }).filter(|step| !step.commands.is_empty()))
    }

    /// The keys that nobody has taken, and that ask for something.
    pub(super) fn unused(&self) -> impl Iterator<Item = &str> {
        let is_empty = |value: &Value| match value {
            Value::Null | Value::Bool(false) => true,
            Value::Array(items) => items.is_empty(),
            Value::Object(keys) => keys.is_empty(),
            Value::String(text) => text.is_empty(),
            Value::Bool(true) | Value::Number(_) => false,
        };
        self.keys.iter().filter(move |(_, value)| !is_empty(value)).map(|(key, _)| key.as_str())
    }

    /// Has `replace` rewrite each string among the values.
    pub(super) fn rewrite(&mut self, replace: &mut impl FnMut(&str) -> String) {
        let mut pending: Vec<_> = self.keys.values_mut().collect();
        while let Some(value) = pending.pop() {
            match value {
                Value::String(text) => *text = replace(text),
                Value::Array(items) => pending.extend(items),
                Value::Object(keys) => pending.extend(keys.values_mut()),
                Value::Null | Value::Bool(_) | Value::Number(_) => {}
            }
        }
    }
}

pub(super) fn word_of(value: Value) -> Option<String> {
    match value {
        Value::Null => None,
        Value::String(text) => Some(text),
        other => Some(other.to_string()),
    }
}
