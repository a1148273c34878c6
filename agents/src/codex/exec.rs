//! The events of `codex exec --json`, which stored attempts hold.

use hexfleet_kernel::spend::{Tokens, Usage};
use serde_json::{Value, json};

use super::failure;
use crate::edits::Edit;
use crate::{Events, Given, Summary, count, items, output_of, text};

pub(super) fn read(line: &Value, given: &Given, summary: &mut Summary, events: &mut Events) {
    let item = &line["item"];
    read_tool_call(item, line["type"] == "item.completed", events);
    match line["type"].as_str() {
        Some("thread.started") => summary.conversation = text(&line["thread_id"]),
        Some("item.completed") if item["type"] == "reasoning" => {
            events.reasoned(item["text"].as_str())
        }
        Some("item.completed") if item["type"] == "agent_message" => {
            events.said(item["text"].as_str());
            summary.message = text(&item["text"]);
            summary.refusal = None;
        }
        Some("turn.completed") => {
            let total = tokens(&line["usage"]);
            summary.ended = true;
            summary.running_total = Some(total);
            if let Some(earlier) = given.earlier_tokens {
                summary.spend(Usage::new(given.worker.model_or_kind(), total.minus(earlier), None));
            }
        }
        Some("turn.failed") => {
            summary.ended = true;
            failure::end_turn(&line["error"], given.zone, summary);
        }
        // These carry retries and warnings. Only a failed turn is final.
        Some("error") => events.notice(Some(&failure::retry(line, summary))),
        _ => {}
    }
}

fn read_tool_call(item: &Value, is_complete: bool, events: &mut Events) {
    let changes = items(&item["changes"]);
    let (input, output) = match item["type"].as_str() {
        Some("command_execution") => {
            (json!({ "command": item["command"] }), &item["aggregated_output"])
        }
        Some("file_change") => (super::paths_of(changes), &Value::Null),
        Some("mcp_tool_call") => (item["arguments"].clone(), &item["result"]),
        Some("web_search") => (json!({ "query": item["query"] }), &Value::Null),
        _ => return,
    };
    // codex tells of some kinds of call only once they are complete.
    let id = item["id"].as_str();
    events.tool_began(id, item.get("tool").unwrap_or(&item["type"]).as_str(), &input);
    if is_complete {
        // This stream names the files, and has no diffs.
        let edit =
            |change: &Value| Some(Edit { path: text(&change["path"])?, diff: String::new() });
        events.tool_edits(id, changes.iter().filter_map(edit).collect());
        events.tool_ended(id, item["status"] == "failed", output_of(output));
    }
}

fn tokens(usage: &Value) -> Tokens {
    let keys = [
        "input_tokens",
        "output_tokens",
        "cached_input_tokens",
        "cache_write_input_tokens",
        "reasoning_output_tokens",
    ];
    super::tokens(keys.map(|key| count(&usage[key])))
}

#[cfg(test)]
mod tests {
    use hexfleet_kernel::config::WorkerKind;

    use super::*;

    fn replay(case: &str) -> Summary {
        crate::testing::replay(WorkerKind::Codex, case)
    }

    #[test]
    fn totals_run_on_over_a_resume_and_leave_out_cached_input() {
        let (first, second) = (replay("success"), replay("resume"));
        assert_eq!(second.message.as_deref(), Some("I remember the earlier edit.\nVERDICT: again"));
        assert_eq!(
            second.running_total.unwrap().minus(first.running_total.unwrap()),
            Tokens {
                input_tokens: 100,
                cache_read_tokens: 40,
                output_tokens: 10,
                ..Tokens::default()
            }
        );
    }

    #[test]
    fn only_a_failed_turn_is_an_error() {
        for case in ["auth-failure", "rate-limit", "overloaded", "usage-limit", "fails-midway"] {
            assert!(replay(case).error.is_some(), "{case}");
        }
        assert_eq!(replay("recovers").error, None);
        assert!(!replay("sigterm").ended);
        assert_eq!(replay("resume-unknown").conversation, None);
    }
}
