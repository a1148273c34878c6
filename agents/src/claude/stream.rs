//! claude's stream of JSON events: its messages, tools, retries and results.

use hexfleet_kernel::Timestamp;
use hexfleet_kernel::attempt::Limit;
use hexfleet_kernel::output::verdict;
use hexfleet_kernel::spend::{Tokens, Usage};
use serde_json::Value;

use crate::edits::Edit;
use crate::{Events, Given, Refusal, Summary, add_usage, count, items, micro_usd, output_of, text};

/// claude's retries go on for three minutes. From this delay on, the slot is better used elsewhere.
const SLOW_RETRY_MS: u64 = 10_000;

pub(super) fn read(line: &Value, given: &Given, summary: &mut Summary, events: &mut Events) {
    events.subagent = text(&line["parent_tool_use_id"]);
    items(&line["message"]["content"]).iter().for_each(|block| read_block(block, line, events));
    match line["type"].as_str() {
        Some("system") if line["subtype"] == "init" => {
            summary.conversation = text(&line["session_id"]);
            summary.cli_version = text(&line["claude_code_version"]);
        }
        Some("system")
            if line["subtype"] == "task_started" && line["task_type"] == "local_agent" =>
        {
            events.subagent_began(line["tool_use_id"].as_str(), line["prompt"].as_str());
        }
        Some("system") if line["subtype"] == "compact_boundary" => {
            events.notice(Some("it has compacted its context"))
        }
        Some("system") if line["subtype"] == "api_retry" => {
            // It has no status after a failed connection, or an error within a stream.
            let (said, refusal) = match line["error_status"].as_u64() {
                Some(status) => {
                    let said = format!("API error {status} {}", line["error"]);
                    let refusal = Refusal::of(Some(status), &said);
                    (said, refusal)
                }
                None => ("API error: no whole reply came".to_owned(), Some(Refusal::Unreachable)),
            };
            events.notice(Some(&format!("retrying after an {said}")));
            summary.retry(refusal, said, count(&line["retry_delay_ms"]) > SLOW_RETRY_MS);
        }
        Some("rate_limit_event") if line["rate_limit_info"]["status"] == "rejected" => {
            let seconds = line["rate_limit_info"]["resetsAt"].as_u64();
            summary.resets_at = seconds.map(|seconds| Timestamp(seconds.saturating_mul(1000)));
        }
        // A reply shows that whatever was retried has passed.
        Some("assistant") if line["error"].is_null() => {
            summary.refusal = None;
            let (reply, used) = (&line["message"], tokens(&line["message"]["usage"]));
            // A subagent has a context of its own.
            if events.subagent.is_none() {
                summary.context_used = Some(used.sum());
            }
            // Each block of a reply has a line, with the counts as they were at the reply's start.
            if summary.last_reply != text(&reply["id"]) {
                summary.last_reply = text(&reply["id"]);
                let model = text(&reply["model"]).unwrap_or_else(|| given.worker.model_or_kind());
                add_usage(&mut summary.unsettled, Usage::new(model, used, None));
            }
        }
        Some("result") => {
            // A late remark, as on a background command, must not cost the verdict.
            let has_verdict = |message: &String| verdict::read(message).is_some();
            let earlier = summary.message.take().filter(has_verdict);
            read_result(line, summary);
            if !summary.message.as_ref().is_some_and(has_verdict) {
                summary.message = earlier.or(summary.message.take());
            }
            summary.results += 1;
            let models = line["modelUsage"].as_object().into_iter().flatten();
            summary.context_limit =
                models.filter_map(|(_, used)| used["contextWindow"].as_u64()).max();
            summary.refusal = refusal(line);
            summary.unsettled.clear();
            read_usage(given, line, summary);
            for denial in items(&line["permission_denials"]) {
                let (id, tool) = (denial["tool_use_id"].as_str(), denial["tool_name"].as_str());
                events.denied(id, tool, "its permissions do not allow it");
            }
        }
        _ => {}
    }
}

fn read_block(block: &Value, line: &Value, events: &mut Events) {
    match block["type"].as_str() {
        Some("text") if line["type"] != "assistant" => {}
        // claude gives an API's error the form of a reply.
        Some("text") if !line["error"].is_null() => events.notice(block["text"].as_str()),
        Some("text") => events.said(block["text"].as_str()),
        Some("thinking") => events.reasoned(block["thinking"].as_str()),
        Some("tool_use") => {
            events.tool_began(block["id"].as_str(), block["name"].as_str(), &block["input"])
        }
        Some("tool_result") => {
            let (id, output) = (block["tool_use_id"].as_str(), output_of(&block["content"]));
            let is_refused = |about: &Value| {
                about["id"].as_str() == id && about["permission_decision"]["decision"] == "reject"
            };
            if items(&line["tool_result_meta"]).iter().any(is_refused) {
                let reason =
                    output.split_once(" hook error: ").map_or(&*output, |(_, reason)| reason);
                events.denied(id, None, reason);
            }
            events.tool_edits(id, Vec::from_iter(patch_in(&line["tool_use_result"])));
            events.tool_ended(id, block["is_error"] == true, output);
        }
        _ => {}
    }
}

fn patch_in(result: &Value) -> Option<Edit> {
    let hunk = |hunk: &Value| {
        let [old, old_lines, new, new_lines] =
            ["oldStart", "oldLines", "newStart", "newLines"].map(|key| count(&hunk[key]));
        let lines: String = items(&hunk["lines"])
            .iter()
            .filter_map(Value::as_str)
            .flat_map(|line| [line, "\n"])
            .collect();
        format!("@@ -{old},{old_lines} +{new},{new_lines} @@\n{lines}")
    };
    let diff =
        items(&result["structuredPatch"]).iter().map(hunk).reduce(|so_far, next| so_far + &next)?;
    Some(Edit { path: text(&result["filePath"])?, diff })
}

/// An API error has `is_error`, though its `subtype` is `success`.
pub(crate) fn read_result(line: &Value, summary: &mut Summary) {
    summary.ended = true;
    summary.message = text(&line["result"]);
    summary.error = None;
    if line["is_error"] == true {
        let said =
            [&line["result"], &line["errors"][0], &line["subtype"]].into_iter().find_map(text);
        summary.error = Some(said.unwrap_or_else(|| "it reported an error".to_owned()));
    }
}

fn refusal(result: &Value) -> Option<Refusal> {
    let said = result["result"].as_str().unwrap_or_default();
    if result["api_error"] == "usage_limit_reached" {
        Some(Refusal::Limit(Limit::Quota))
    } else if said.starts_with("Not logged in") || said.starts_with("Invalid API key") {
        Some(Refusal::Credentials)
    } else if result["api_error"] == "connection_failed" {
        Refusal::of_connection(said)
    } else {
        Refusal::of(result["api_error_status"].as_u64(), said)
    }
}

/// Older versions give only `modelUsage`, which runs on over resumes, and `usage`, which has no price.
fn read_usage(given: &Given, result: &Value, summary: &mut Summary) {
    let mut by_model = &result["model_usage_since_last_result"];
    if by_model.is_null() && !given.is_resumed {
        by_model = &result["modelUsage"];
    }
    if let Some(by_model) = by_model.as_object() {
        return by_model.iter().for_each(|(model, used)| summary.spend(usage(model, used)));
    }
    let model = given.worker.model_or_kind();
    summary.spend(Usage::new(model, tokens(&result["usage"]), None));
}

fn tokens(used: &Value) -> Tokens {
    Tokens {
        input_tokens: count(&used["input_tokens"]),
        output_tokens: count(&used["output_tokens"]),
        cache_read_tokens: count(&used["cache_read_input_tokens"]),
        cache_write_tokens: count(&used["cache_creation_input_tokens"]),
        reasoning_tokens: count(&used["output_tokens_details"]["thinking_tokens"]),
    }
}

pub(super) fn usage(model: &str, used: &Value) -> Usage {
    let tokens = Tokens {
        input_tokens: count(&used["inputTokens"]),
        output_tokens: count(&used["outputTokens"]),
        cache_read_tokens: count(&used["cacheReadInputTokens"]),
        cache_write_tokens: count(&used["cacheCreationInputTokens"]),
        reasoning_tokens: count(&used["thinkingTokens"]),
    };
    Usage::new(model, tokens, micro_usd(&used["costUSD"]))
}

#[cfg(test)]
mod tests {
    use hexfleet_kernel::config::WorkerKind;
    use hexfleet_kernel::spend::Totals;

    use super::*;
    use crate::testing::{recording, summarize};

    fn replay(case: &str) -> Summary {
        crate::testing::replay(WorkerKind::Claude, case)
    }

    #[test]
    fn a_resumed_turn_counts_only_its_own_tokens() {
        let (first, second) = (replay("success"), replay("resume"));
        assert_eq!(first.message.as_deref(), Some("I added a line to notes.txt.\nVERDICT: pass"));
        assert_eq!(
            (first.ended, &first.error, &first.conversation),
            (true, &None, &second.conversation)
        );

        let spent = |summary: &Summary| {
            let totals = Totals::of(&summary.spent());
            (totals.by_kind.output_tokens, totals.tokens, totals.cost_micro_usd)
        };
        assert_eq!((spent(&first), spent(&second)), ((20, 340, 1416), (10, 170, 708)));
    }

    #[test]
    fn an_older_claudes_resumed_turn_is_counted_too() {
        let recording =
            recording(WorkerKind::Claude, "resume").replace("model_usage_since", "unknown");
        let summary =
            summarize(Given { is_resumed: true, ..Given::of(WorkerKind::Claude) }, &recording);
        let totals = Totals::of(&summary.spent());
        assert_eq!((totals.tokens, totals.cost_is_partial), (170, true));
    }

    #[test]
    fn provider_errors_are_errors_and_keep_their_cost() {
        for case in
            ["auth-failure", "rate-limit", "overloaded", "usage-limit", "fails-midway", "sigint"]
        {
            assert!(replay(case).error.is_some(), "{case}");
        }
        assert_eq!(Totals::of(&replay("fails-midway").spent()).cost_micro_usd, 708);
        assert_eq!(replay("recovers").error, None);
        assert!(!replay("sigterm").ended);
    }

    #[test]
    fn a_second_result_adds_its_cost_and_keeps_the_verdict() {
        let summary = replay("background-task");
        assert_eq!((summary.results, summary.message.as_deref()), (2, Some("VERDICT: pass")));
        assert_eq!(Totals::of(&summary.spent()).by_kind.output_tokens, 30);
    }

    #[test]
    fn an_unknown_conversation_never_opens() {
        let summary = replay("resume-unknown");
        assert_eq!(summary.conversation, None);
        assert!(summary.error.unwrap().starts_with("No conversation found"));
    }

    #[test]
    fn the_replies_of_a_turn_that_was_killed_count_though_it_gave_no_result() {
        let stream = recording(WorkerKind::Claude, "success");
        let (before_result, _) = stream.trim_end().rsplit_once('\n').unwrap();
        let spent = summarize(Given::of(WorkerKind::Claude), before_result).spent();
        assert_eq!(Totals::of(&spent).by_kind.input_tokens, 200);
    }
}
