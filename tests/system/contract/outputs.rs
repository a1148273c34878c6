//! The exit code of each command in a transcript, and the shape of its JSON.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Breaks;

/// Programs branch on the values of these fields, so the words themselves are frozen.
const KEYWORD_FIELDS: [&str; 9] =
    ["breach", "disposition", "kind", "layer", "severity", "standing", "state", "status", "type"];
/// Separates the types that a path has in different items of a list.
const OR: &str = " | ";

/// By the command. One that is repeated is numbered from its second use.
pub(super) type Outputs = BTreeMap<String, Output>;

#[derive(Serialize, Deserialize)]
pub(super) struct Output {
    /// `exit CODE`, or `serving` for a server.
    end: String,
    /// The types at each path, such as `.history[].signal`.
    fields: BTreeMap<String, String>,
}

pub(super) fn read(transcript: &str) -> Outputs {
    let mut outputs = Outputs::new();
    for section in transcript.split("\n$ hexfleet ").skip(1) {
        let mut lines = section.lines();
        let command = lines.next().unwrap();
        let end = lines.next().unwrap().to_owned();
        let mut types = BTreeMap::new();
        for value in lines.filter_map(|line| serde_json::from_str(line).ok()) {
            note_types(&value, "", &mut types);
        }
        let fields = types.into_iter().map(|(path, types)| (path, Vec::from_iter(types).join(OR)));

        let numbered = (2..).map(|count| format!("{command} #{count}"));
        let mut names = [command.to_owned()].into_iter().chain(numbered);
        let name = names.find(|name| !outputs.contains_key(name)).unwrap();
        outputs.insert(name, Output { end, fields: fields.collect() });
    }
    outputs
}

fn note_types(value: &Value, path: &str, types: &mut BTreeMap<String, BTreeSet<String>>) {
    let is_keyword = path.rsplit('.').next().is_some_and(|name| KEYWORD_FIELDS.contains(&name));
    let found = match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.is_f64() => "fraction",
        Value::Number(_) => "integer",
        Value::String(word) if is_keyword => &format!("'{word}'"),
        Value::String(_) => "string",
        Value::Array(items) => {
            for item in items {
                note_types(item, &format!("{path}[]"), types);
            }
            "array"
        }
        Value::Object(fields) => {
            for (name, field) in fields {
                note_types(field, &format!("{path}.{name}"), types);
            }
            "object"
        }
    };
    types.entry(path.to_owned()).or_default().insert(found.to_owned());
}

pub(super) fn breaks(released: &Outputs, today: &Outputs) -> Breaks {
    let mut breaks = Breaks::new();
    for (command, old) in released {
        let Some(new) = today.get(command) else {
            breaks.insert(format!("`{command}` has left the tour"));
            continue;
        };
        if old.end != new.end {
            breaks.insert(format!("`{command}` ends with {}, not {}", new.end, old.end));
        }
        for (path, was) in &old.fields {
            let Some(is) = new.fields.get(path) else {
                breaks.insert(format!("`{command}` lacks {path}"));
                continue;
            };
            // A field that was empty may be filled.
            if !was.split(OR).all(|old| old == "null" || is.split(OR).any(|new| new == old)) {
                breaks.insert(format!("`{command}` has {path} as {is}, not {was}"));
            }
        }
    }
    breaks
}

#[test]
fn an_output_may_only_gain_fields() {
    let released = "\n$ hexfleet runs\nexit 0\n\
        {\"next\": null, \"runs\": [{\"state\": \"live\", \"attempts\": 1}]}\n";
    for (from, to, expected) in [
        ("null", "\"page-2\", \"more\": true", None),
        ("1}", "2}, {\"state\": \"new\"}", None),
        ("exit 0", "exit 1", Some("`runs` ends with exit 1, not exit 0")),
        ("hexfleet runs", "hexfleet list", Some("`runs` has left the tour")),
        ("\"next\": null, ", "", Some("`runs` lacks .next")),
        ("attempts", "tries", Some("`runs` lacks .runs[].attempts")),
        ("1}", "\"1\"}", Some("`runs` has .runs[].attempts as string, not integer")),
        ("1}", "null}", Some("`runs` has .runs[].attempts as null, not integer")),
        ("live", "running", Some("`runs` has .runs[].state as 'running', not 'live'")),
    ] {
        let found = breaks(&read(released), &read(&released.replace(from, to)));
        assert_eq!(Vec::from_iter(&found), Vec::from_iter(expected), "{from} to {to}");
    }
}
