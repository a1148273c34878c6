//! Turns an answer that is no success into the error that tells whether to wait or to give up.

use hexfleet_kernel::text;
use hexfleet_protocol::now;
use reqwest::StatusCode;
use serde_json::Value;

use super::limits;
use super::transport::Answer;
use crate::{Error, Kind};

const MAX_SAID_BYTES: usize = 1000;

pub(super) fn error(forge: &'static Kind, answer: Answer) -> Error {
    let Answer { call, status, headers, body } = answer;
    // A refusal need not be JSON.
    let reply: Value = serde_json::from_slice(&body).unwrap_or_default();
    let mut said = said_in(&reply);
    if said.is_empty() {
        said = status.canonical_reason().unwrap_or_default().to_owned();
    }

    // GitHub's GraphQL tells of limits and of its own faults with the status 200.
    let may_be_limit = matches!(status.as_u16(), 403 | 429)
        || matches!(reply["errors"][0]["type"].as_str(), Some("RATE_LIMIT" | "RATE_LIMITED"));
    if may_be_limit && let Some(until) = limits::end(status, &headers, &said, now()) {
        Error::Limited { forge, until }
    } else if status.is_server_error() || status == StatusCode::REQUEST_TIMEOUT {
        Error::Unavailable { forge, why: format!("{call} gave {status}") }
    } else if status.is_success() && said.starts_with("Something went wrong") {
        Error::Unavailable { forge, why: format!("{call} has failed on the server") }
    } else {
        Error::Refused { forge, call, status: status.as_u16(), said }
    }
}

fn said_in(reply: &Value) -> String {
    let fields = ["message", "error", "error_description", "errors"];
    let said = text::some_of(fields.iter().flat_map(|field| sentences(&reply[field])));
    text::head_and_tail(&said, MAX_SAID_BYTES)
}

fn sentences(part: &Value) -> Vec<String> {
    match part {
        Value::String(said) if !said.is_empty() => vec![said.clone()],
        Value::Array(parts) => parts.iter().flat_map(sentences).collect(),
        Value::Object(fields) if fields.contains_key("message") => sentences(&part["message"]),
        // GitHub names a field and what is wrong with it. GitLab lists the faults of each field.
        Value::Object(fields) => match (part["field"].as_str(), part["code"].as_str()) {
            (Some(field), Some(code)) => vec![format!("{field} is {code}")],
            _ => {
                let told = |(field, faults)| format!("{field} {}", sentences(faults).join(", "));
                fields.iter().map(told).collect()
            }
        },
        _ => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_forges_way_to_give_a_reason_is_read() {
        for (reply, reason) in [
            (json!({ "message": "not found", "errors": null }), "not found"),
            (json!({ "errors": [{ "type": "X", "message": "No way" }] }), "No way"),
            (json!({ "errors": [{ "field": "base", "code": "invalid" }] }), "base is invalid"),
            (json!({ "message": ["It exists"] }), "It exists"),
            (json!({ "message": { "title": ["is blank"] } }), "title is blank"),
            (json!({ "error": "insufficient_scope" }), "insufficient_scope"),
            (json!([1]), ""),
        ] {
            assert_eq!(said_in(&reply), reason);
        }
    }
}
