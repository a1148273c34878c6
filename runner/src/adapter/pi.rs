//! pi: `pi -p --mode json`. It exits 0 after a provider's error, so only its stream can tell.

use std::path::Path;

use hexfleet_kernel::{AgentWork, Tokens, Usage};
use serde_json::Value;

use super::{
    Adapter, Invocation, Records, Refusal, ToolUse, Transcript, Turn, count, micro_usd, text,
    tool_call,
};

pub(super) struct Pi;

impl Adapter for Pi {
    fn invocation(&self, turn: &Turn<'_>) -> Result<Invocation, String> {
        let mut call = Invocation::prompting(turn);
        call.args(["pi", "-p", "--mode", "json"]);
        let options = [
            ("--model", turn.work.worker.model.as_deref()),
            ("--thinking", turn.work.effort.as_deref()),
            ("--session", turn.resume),
        ];
        call.args(options.into_iter().filter_map(|(flag, value)| Some([flag, value?])).flatten());
        if turn.confined {
            call.set("PI_OFFLINE", "1");
        }
        Ok(call)
    }

    fn read(&self, _work: &AgentWork, line: &Value, transcript: &mut Transcript) {
        let message = &line["message"];
        match line["type"].as_str() {
            Some("session") => transcript.conversation = text(&line["id"]),
            // Other events repeat these messages, and a retry that works replaces an error.
            Some("message_end") if message["role"] == "assistant" => {
                let failed = matches!(message["stopReason"].as_str(), Some("error" | "aborted"));
                transcript.error = failed.then(|| {
                    text(&message["errorMessage"]).unwrap_or("its turn failed".to_owned())
                });
                transcript.refusal = transcript.error.as_deref().and_then(Refusal::in_prose);
                transcript.message = words(message).or(transcript.message.take());
                transcript.exchange(usage(message));
            }
            // Older versions have no `agent_settled`.
            Some("agent_start" | "compaction_start") => transcript.ended = false,
            // After an overflow it compacts, and tries again.
            Some("compaction_end") => transcript.ended = line["willRetry"] != true,
            Some("agent_end" | "agent_settled") => transcript.ended = line["willRetry"] != true,
            _ => {}
        }
    }

    fn narrate(&self, line: &Value) -> Vec<String> {
        let told = match line["type"].as_str() {
            Some("tool_execution_start") => {
                line["toolName"].as_str().map(|tool| tool_call(tool, &line["args"]))
            }
            Some("message_end") if line["message"]["role"] == "assistant" => {
                words(&line["message"])
            }
            Some("auto_retry_start") => text(&line["errorMessage"]),
            _ => None,
        };
        told.into_iter().collect()
    }

    fn tool_uses<'a>(&self, line: &'a Value) -> Vec<ToolUse<'a>> {
        let id = &line["toolCallId"];
        Vec::from_iter(match line["type"].as_str() {
            Some("tool_execution_start") => ToolUse::began(id, &line["toolName"], &line["args"]),
            Some("tool_execution_end") => {
                ToolUse::ended(id, line["isError"] == true, &line["result"])
            }
            _ => None,
        })
    }

    fn records(&self) -> Option<Records> {
        // --FOLDER--/TIME_ID.jsonl
        let belongs =
            |path: &Path, id: &str| path.to_string_lossy().ends_with(&format!("_{id}.jsonl"));
        Some(Records::Files {
            folder: ".pi/agent",
            variable: "PI_CODING_AGENT_DIR",
            subfolder: "sessions",
            belongs,
        })
    }
}

/// A message's text, unless it has none.
pub(super) fn words(message: &Value) -> Option<String> {
    let items = message["content"].as_array()?.iter().filter(|item| item["type"] == "text");
    Some(items.filter_map(|item| item["text"].as_str()).collect::<String>())
        .filter(|joined| !joined.is_empty())
}

fn usage(message: &Value) -> Usage {
    let used = &message["usage"];
    let tokens = Tokens {
        input_tokens: count(&used["input"]),
        output_tokens: count(&used["output"]),
        cache_read_tokens: count(&used["cacheRead"]),
        cache_write_tokens: count(&used["cacheWrite"]),
        reasoning_tokens: count(&used["reasoning"]),
    };
    // It gives 0 for a model whose price it does not know.
    let cost_micro_usd = micro_usd(&used["cost"]["total"]).filter(|&cost| cost > 0);
    Usage { model: text(&message["model"]).unwrap_or("pi".to_owned()), tokens, cost_micro_usd }
}

#[cfg(test)]
mod tests {
    use hexfleet_kernel::{Totals, WorkerKind};

    use super::*;

    fn replay(case: &str) -> Transcript {
        super::super::testing::replay(WorkerKind::Pi, case)
    }

    #[test]
    fn each_reply_is_counted_once() {
        let (first, second) = (replay("success"), replay("resume"));
        assert_eq!(first.message.as_deref(), Some("I added a line to notes.txt.\nVERDICT: pass"));
        assert_eq!((first.ended, &first.conversation), (true, &second.conversation));
        let spent = [&first, &second]
            .map(|turn| Totals::of(&turn.usage))
            .map(|totals| (totals.tokens, totals.cost_micro_usd));
        assert_eq!(spent, [(340, 1074), (170, 537)]);
    }

    #[test]
    fn an_error_counts_unless_a_retry_worked() {
        for case in ["auth-failure", "rate-limit", "overloaded", "fails-midway"] {
            assert!(replay(case).error.is_some(), "{case}");
        }
        let recovered = replay("recovers");
        assert_eq!((recovered.error, Totals::of(&recovered.usage).cost_is_partial), (None, false));
        assert!(!replay("sigterm").ended);
        assert_eq!(replay("resume-unknown").conversation, None);
    }
}
