//! What a request would have its provider do beyond the model: search, fetch, or run code.
//!
//! Tools are judged by a list of those that the client itself runs, since providers add others often.

use hexfleet_kernel::text::head_and_tail;
use serde_json::Value;

/// The starts of the types of tools that run in the sandbox, or that only reach a model.
const INNER_TOOLS: [&str; 11] = [
    "function",
    "custom",
    "namespace",
    "local_shell",
    "apply_patch",
    "computer",
    "bash_",
    "text_editor_",
    "memory_",
    "tool_search",
    "advisor_",
];
/// A stored `prompt` may have any tool.
const OUTER_KEYS: [&str; 4] = ["mcp_servers", "container", "web_search_options", "prompt"];
/// The keys that hold what the model reads.
const INPUT_KEYS: [&str; 4] = ["system", "instructions", "messages", "input"];

/// Names the first part of `request` by which data could leave a closed sandbox, or come in.
pub(super) fn of(request: &Value) -> Option<String> {
    let quoted = |text: &str| format!("{:?}", head_and_tail(text, 60));
    if let Some(key) = OUTER_KEYS.iter().find(|key| is_given(&request[key])) {
        return Some(format!("`{key}`"));
    }
    if let Some(model) = request["model"].as_str().filter(|model| model.contains("search")) {
        return Some(format!("the searching model {}", quoted(model)));
    }
    if let Some(tool) = tools(request).into_iter().find(|tool| !is_inner(tool)) {
        return Some(format!(
            "the provider's tool {}",
            quoted(tool["type"].as_str().unwrap_or("?"))
        ));
    }
    has_input(request, is_fetched)
        .then(|| "an input that the provider fetches by its URL".to_owned())
}

/// Whether the model may read more tokens than the request has bytes.
pub(super) fn has_unseen_input(request: &Value) -> bool {
    let is_unseen = |part: &Value| {
        is_fetched(part)
            || is_given(&part["file_id"])
            || is_given(&part["file_data"])
            || part["type"] == "item_reference"
            || part["media_type"] == "application/pdf"
    };
    ["previous_response_id", "conversation", "prompt"].iter().any(|key| is_given(&request[key]))
        || has_input(request, is_unseen)
}

/// Tools are listed in the request, in items of its input, and in namespaces.
pub(super) fn tools(request: &Value) -> Vec<&Value> {
    let inputs = INPUT_KEYS.iter().flat_map(|key| items(&request[key]));
    let mut holders: Vec<_> = inputs.chain([request]).collect();
    let mut tools = Vec::new();
    while let Some(holder) = holders.pop() {
        tools.extend(items(&holder["tools"]));
        holders.extend(items(&holder["tools"]));
    }
    tools
}

pub(super) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn is_given(value: &Value) -> bool {
    !value.is_null() && value.as_array().is_none_or(|list| !list.is_empty())
}

fn is_inner(tool: &Value) -> bool {
    match &tool["type"] {
        Value::Null => true,
        Value::String(kind) if kind == "shell" => tool["environment"]["type"] == "local",
        Value::String(kind) => INNER_TOOLS.iter().any(|start| kind.starts_with(start)),
        _ => false,
    }
}

fn is_fetched(part: &Value) -> bool {
    let is_remote = |url: &Value| url.as_str().is_some_and(|url| !url.starts_with("data:"));
    part["source"]["type"] == "url"
        || [&part["image_url"], &part["image_url"]["url"], &part["file_url"]]
            .into_iter()
            .any(is_remote)
}

fn has_input(request: &Value, is_it: impl Fn(&Value) -> bool) -> bool {
    let mut parts: Vec<_> = INPUT_KEYS.iter().map(|key| &request[key]).collect();
    while let Some(part) = parts.pop() {
        match part {
            Value::Array(list) => parts.extend(list),
            Value::Object(_) if is_it(part) => return true,
            Value::Object(fields) => {
                // These hold a tool's arguments and schema, which may have any shape, and are only text to the provider.
                let is_text =
                    |key: &str| key == "tools" || (key == "input" && part["type"] == "tool_use");
                parts
                    .extend(fields.iter().filter(|(key, _)| !is_text(key)).map(|(_, value)| value));
            }
            _ => {}
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn said(part: Value) -> Value {
        json!({ "messages": [{ "role": "user", "content": [part] }] })
    }

    #[test]
    fn every_way_out_is_named() {
        let by_url =
            json!({ "type": "image", "source": { "type": "url", "url": "https://a.test" } });
        for (request, named) in [
            (json!({ "tools": [{ "type": "web_search_20250305" }] }), "web_search"),
            (json!({ "tools": [{ "type": "web_fetch_20250910" }] }), "web_fetch"),
            (json!({ "tools": [{ "type": "code_interpreter" }] }), "code_interpreter"),
            (json!({ "tools": [{ "type": "invented_tomorrow" }] }), "invented"),
            (
                json!({ "tools": [{ "type": "shell", "environment": { "type": "container_auto" } }] }),
                "shell",
            ),
            (json!({ "tools": [{ "type": "namespace", "tools": [{ "type": "mcp" }] }] }), "mcp"),
            (
                json!({ "input": [{ "type": "additional_tools", "tools": [{ "type": "mcp" }] }] }),
                "mcp",
            ),
            (json!({ "mcp_servers": [{ "url": "https://a.test" }] }), "mcp_servers"),
            (json!({ "web_search_options": {} }), "web_search_options"),
            (json!({ "model": "gpt-5-search-api" }), "searching model"),
            (said(by_url.clone()), "URL"),
            (said(json!({ "type": "tool_result", "content": [by_url] })), "URL"),
            (said(json!({ "type": "image_url", "image_url": { "url": "https://a.test" } })), "URL"),
            (json!({ "input": [{ "content": [{ "file_url": "https://a.test" }] }] }), "URL"),
        ] {
            assert!(of(&request).is_some_and(|what| what.contains(named)), "{request}");
        }
    }

    #[test]
    fn the_clients_own_tools_and_inline_images_stay_inside() {
        for request in [
            json!({ "tools": [{ "name": "WebFetch", "input_schema": {} }, { "type": "function" }] }),
            json!({ "tools": [{ "type": "bash_20250124" }], "mcp_servers": [] }),
            said(
                json!({ "type": "image_url", "image_url": { "url": "data:image/png;base64,AA" } }),
            ),
            said(json!({ "type": "tool_use", "input": { "image_url": "https://a.test" } })),
        ] {
            assert_eq!((of(&request), has_unseen_input(&request)), (None, false), "{request}");
        }
    }
}
