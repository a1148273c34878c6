//! The items of a turn, as `codex app-server` tells of them.

use serde_json::{Value, json};

use crate::edits::Edit;
use crate::{Events, items, output_of, text};

pub(super) fn read(item: &Value, is_complete: bool, events: &mut Events) {
    match item["type"].as_str() {
        Some("agentMessage") if is_complete => events.said(item["text"].as_str()),
        Some("reasoning") if is_complete => {
            let parts = if items(&item["summary"]).is_empty() { "content" } else { "summary" };
            events.reasoned(Some(&output_of(&item[parts])));
        }
        Some("subAgentActivity") if is_complete && item["kind"] == "started" => {
            events.subagent_began(item["agentThreadId"].as_str(), item["agentPath"].as_str());
        }
        Some("contextCompaction") if is_complete => {
            events.notice(Some("it has compacted its context"))
        }
        Some("collabAgentToolCall") if is_complete && item["tool"] == "spawnAgent" => {
            read_tool_call(item, is_complete, events);
            for thread in items(&item["receiverThreadIds"]) {
                events.subagent_began(thread.as_str(), item["prompt"].as_str());
            }
        }
        _ => read_tool_call(item, is_complete, events),
    }
}

fn read_tool_call(item: &Value, is_complete: bool, events: &mut Events) {
    let (name, changes) =
        (|key: &str| item[key].as_str().unwrap_or_default(), items(&item["changes"]));
    let (tool, input, output) = match name("type") {
        "commandExecution" => (
            "command_execution".to_owned(),
            json!({ "command": item["command"] }),
            "aggregatedOutput",
        ),
        "fileChange" => ("file_change".to_owned(), super::paths_of(changes), "output"),
        "mcpToolCall" => (
            format!("mcp__{}__{}", name("server"), name("tool")),
            item["arguments"].clone(),
            "result",
        ),
        "webSearch" => ("web_search".to_owned(), json!({ "query": item["query"] }), "results"),
        "imageView" => ("view_image".to_owned(), json!({ "path": item["path"] }), "output"),
        "collabAgentToolCall" => {
            (name("tool").to_owned(), json!({ "prompt": item["prompt"] }), "output")
        }
        _ => return,
    };
    let id = item["id"].as_str();
    events.tool_began(id, Some(&tool), &input);
    if !is_complete {
        return;
    }
    let output = text(&item["error"]["message"]).unwrap_or_else(|| output_of(&item[output]));
    if name("status") == "declined" {
        events.denied(id, None, "its own rules or sandbox do not allow it");
    } else if output.contains("approval policy is never") {
        events.denied(id, None, &output);
    }
    events.tool_edits(id, changes.iter().filter_map(edit).collect());
    events.tool_ended(id, matches!(name("status"), "failed" | "declined"), output);
}

/// For a file that is added or deleted, `diff` is its content.
fn edit(change: &Value) -> Option<Edit> {
    let (path, diff) = (change["path"].as_str()?, change["diff"].as_str()?);
    Some(match change["kind"]["type"].as_str() {
        Some("add") => Edit::between(path, "", diff),
        Some("delete") => Edit::between(path, diff, ""),
        _ => Edit { path: path.to_owned(), diff: diff.to_owned() },
    })
}
