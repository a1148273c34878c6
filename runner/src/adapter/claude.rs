//! Claude Code: `claude -p`, with its stream of JSON events.

use std::path::Path;

use hexfleet_kernel::{AgentWork, Limit, Timestamp, Tokens, Usage, verdict};
use serde_json::Value;

use super::{
    Adapter, Invocation, Records, Refusal, ToolUse, Transcript, Turn, count, hooks, micro_usd,
    text, tool_call,
};

/// Outside a container nobody is there to approve a tool, so the usual ones are allowed in advance.
const ALLOWED_TOOLS: &str = "Read,Grep,Glob,Edit,Write,Bash,WebSearch";
/// A guard against slips, and no sandbox.
const DISALLOWED_COMMANDS: [&str; 9] = [
    "sudo",
    "su",
    "rm -rf /",
    "rm -rf ~",
    "git push",
    "cargo publish",
    "npm publish",
    "curl",
    "wget",
];

/// Its retries go on for three minutes. From this delay on, the slot is better used elsewhere.
const SLOW_RETRY_MS: u64 = 10_000;

pub(super) struct Claude;

impl Adapter for Claude {
    fn invocation(&self, turn: &Turn<'_>) -> Result<Invocation, String> {
        let mut call = Invocation::prompting(turn);
        call.args(["claude", "-p", "--output-format", "stream-json", "--verbose"])
            .option("--model", turn.work.worker.model.as_deref())
            .option("--effort", turn.work.effort.as_deref())
            .option("--resume", turn.resume)
            // A background task gives a second result, which may lack the verdict.
            .set("CLAUDE_CODE_DISABLE_BACKGROUND_TASKS", "1");

        call.option("--settings", hooks::settings(turn.work)?.as_deref());
        if turn.confined {
            call.args(["--permission-mode", "bypassPermissions"])
                .set("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
        } else {
            let disallowed =
                DISALLOWED_COMMANDS.map(|command| format!("Bash({command}:*)")).join(",");
            call.args(["--permission-mode", "acceptEdits"])
                .option("--allowedTools", Some(ALLOWED_TOOLS))
                .option("--disallowedTools", Some(&disallowed));
        }
        Ok(call)
    }

    fn read(&self, work: &AgentWork, line: &Value, transcript: &mut Transcript) {
        match line["type"].as_str() {
            Some("system") if line["subtype"] == "init" => {
                transcript.conversation = text(&line["session_id"]);
                transcript.version = text(&line["claude_code_version"]);
            }
            Some("system") if line["subtype"] == "api_retry" => {
                let said = format!("API error {} {}", line["error_status"], line["error"]);
                let refusal = Refusal::of(line["error_status"].as_u64(), &said);
                transcript.retry(refusal, said, count(&line["retry_delay_ms"]) > SLOW_RETRY_MS);
            }
            Some("rate_limit_event") if line["rate_limit_info"]["status"] == "rejected" => {
                let seconds = line["rate_limit_info"]["resetsAt"].as_u64();
                transcript.resets_at =
                    seconds.map(|seconds| Timestamp(seconds.saturating_mul(1000)));
            }
            // A reply shows that whatever was retried has passed.
            Some("assistant") if line["error"].is_null() => {
                transcript.refusal = None;
                // A subagent has a context of its own.
                if line["parent_tool_use_id"].is_null() {
                    transcript.context.used = Some(tokens(&line["message"]["usage"]).sum());
                }
            }
            Some("result") => {
                // A late remark, as on a background command, must not cost the verdict.
                let has_verdict = |message: &String| verdict::read(message).is_some();
                let earlier = transcript.message.take().filter(has_verdict);
                read_result(line, transcript);
                if !transcript.message.as_ref().is_some_and(has_verdict) {
                    transcript.message = earlier.or(transcript.message.take());
                }
                transcript.results += 1;
                let models = line["modelUsage"].as_object().into_iter().flatten();
                transcript.context.limit =
                    models.filter_map(|(_, used)| used["contextWindow"].as_u64()).max();
                transcript.refusal = refusal(line);
                read_usage(work, line, transcript);
            }
            _ => {}
        }
    }

    fn narrate(&self, line: &Value) -> Vec<String> {
        if line["subtype"] == "api_retry" {
            return vec![format!("retrying after an API error ({})", line["error_status"])];
        }
        let blocks = line["message"]["content"].as_array().filter(|_| line["type"] == "assistant");
        let told = blocks.into_iter().flatten().filter_map(|block| match block["name"].as_str() {
            Some(tool) => Some(tool_call(tool, &block["input"])),
            None => text(&block["text"]),
        });
        told.collect()
    }

    fn tool_uses<'a>(&self, line: &'a Value) -> Vec<ToolUse<'a>> {
        let blocks = line["message"]["content"].as_array().into_iter().flatten();
        let uses = blocks.filter_map(|block| match block["type"].as_str()? {
            "tool_use" => ToolUse::began(&block["id"], &block["name"], &block["input"]),
            "tool_result" => {
                ToolUse::ended(&block["tool_use_id"], block["is_error"] == true, &block["content"])
            }
            _ => None,
        });
        uses.collect()
    }

    fn settings(&self) -> &'static [&'static str] {
        &["ANTHROPIC_BASE_URL"]
    }

    fn records(&self) -> Option<Records> {
        // PROJECT/ID.jsonl, and long tool output in PROJECT/ID/.
        let belongs = |path: &Path, id: &str| {
            path.iter()
                .nth(1)
                .and_then(|name| name.to_str()?.strip_prefix(id))
                .is_some_and(|rest| matches!(rest, "" | ".jsonl"))
        };
        Some(Records::Files {
            folder: ".claude",
            variable: "CLAUDE_CONFIG_DIR",
            subfolder: "projects",
            belongs,
        })
    }
}

/// An API error has `is_error`, though its `subtype` is `success`.
pub(super) fn read_result(line: &Value, transcript: &mut Transcript) {
    transcript.ended = true;
    transcript.message = text(&line["result"]);
    transcript.error = (line["is_error"] == true).then(|| {
        let said =
            [&line["result"], &line["errors"][0], &line["subtype"]].into_iter().find_map(text);
        said.unwrap_or_else(|| "it reported an error".to_owned())
    });
}

fn refusal(result: &Value) -> Option<Refusal> {
    let said = result["result"].as_str().unwrap_or_default();
    if result["api_error"] == "usage_limit_reached" {
        Some(Refusal::Limit(Limit::Quota))
    } else if said.starts_with("Not logged in") || said.starts_with("Invalid API key") {
        Some(Refusal::Credentials)
    } else {
        Refusal::of(result["api_error_status"].as_u64(), said)
    }
}

/// Older versions give only `modelUsage`, which runs on over resumes, and `usage`, which has no price.
fn read_usage(work: &AgentWork, result: &Value, transcript: &mut Transcript) {
    let whole = result.get("modelUsage").filter(|_| !transcript.is_resumed);
    if let Some(by_model) =
        result.get("model_usage_since_last_result").or(whole).and_then(Value::as_object)
    {
        return by_model.iter().for_each(|(model, used)| transcript.spend(usage(model, used)));
    }
    let model = work.worker.model.clone().unwrap_or("claude".to_owned());
    transcript.spend(Usage { model, tokens: tokens(&result["usage"]), cost_micro_usd: None });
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

fn usage(model: &str, used: &Value) -> Usage {
    let tokens = Tokens {
        input_tokens: count(&used["inputTokens"]),
        output_tokens: count(&used["outputTokens"]),
        cache_read_tokens: count(&used["cacheReadInputTokens"]),
        cache_write_tokens: count(&used["cacheCreationInputTokens"]),
        reasoning_tokens: count(&used["thinkingTokens"]),
    };
    Usage { model: model.to_owned(), tokens, cost_micro_usd: micro_usd(&used["costUSD"]) }
}

#[cfg(test)]
mod tests {
    use hexfleet_kernel::{Totals, Worker, WorkerKind};

    use super::super::testing::{recording, turn, work};
    use super::*;

    fn replay(case: &str) -> Transcript {
        super::super::testing::replay(WorkerKind::Claude, case)
    }

    #[test]
    fn a_resumed_turn_counts_only_its_own_tokens() {
        let (first, second) = (replay("success"), replay("resume"));
        assert_eq!(first.message.as_deref(), Some("I added a line to notes.txt.\nVERDICT: pass"));
        assert_eq!(
            (first.ended, &first.error, &first.conversation),
            (true, &None, &second.conversation)
        );

        let spent = |transcript: &Transcript| {
            let totals = Totals::of(&transcript.usage);
            (totals.by_kind.output_tokens, totals.tokens, totals.cost_micro_usd)
        };
        assert_eq!((spent(&first), spent(&second)), ((20, 340, 1416), (10, 170, 708)));
    }

    #[test]
    fn an_older_claudes_resumed_turn_is_counted_too() {
        let recording =
            recording(WorkerKind::Claude, "resume").replace("model_usage_since", "unknown");
        let result = serde_json::from_str(recording.lines().last().unwrap()).unwrap();
        let mut transcript = Transcript { is_resumed: true, ..Transcript::default() };
        Claude.read(&work(Worker::default()), &result, &mut transcript);
        let totals = Totals::of(&transcript.usage);
        assert_eq!((totals.tokens, totals.cost_is_partial), (170, true));
    }

    #[test]
    fn provider_errors_are_errors_and_keep_their_cost() {
        for case in
            ["auth-failure", "rate-limit", "overloaded", "usage-limit", "fails-midway", "sigint"]
        {
            assert!(replay(case).error.is_some(), "{case}");
        }
        assert_eq!(Totals::of(&replay("fails-midway").usage).cost_micro_usd, 708);
        assert_eq!(replay("recovers").error, None);
        assert!(!replay("sigterm").ended);
    }

    #[test]
    fn a_second_result_adds_its_cost_and_keeps_the_verdict() {
        let transcript = replay("background-task");
        assert_eq!((transcript.results, transcript.message.as_deref()), (2, Some("VERDICT: pass")));
        assert_eq!(Totals::of(&transcript.usage).by_kind.output_tokens, 30);
    }

    #[test]
    fn an_unknown_conversation_never_opens() {
        let transcript = replay("resume-unknown");
        assert_eq!(transcript.conversation, None);
        assert!(transcript.error.unwrap().starts_with("No conversation found"));
    }

    #[test]
    fn approvals_are_bypassed_only_in_a_container() {
        let (work, env) =
            (work(Worker { model: Some("--x".into()), ..Worker::default() }), Default::default());
        let inside = Claude.invocation(&turn(&work, "/review this", &env)).unwrap();
        let outside =
            Claude.invocation(&Turn { confined: false, ..turn(&work, "p", &env) }).unwrap();
        assert!(
            inside
                .argv
                .join(" ")
                .ends_with("--model=--x --effort=high --permission-mode bypassPermissions")
        );
        assert!(!outside.argv.join(" ").contains("bypass"));
        assert_eq!(
            (inside.stdin.as_str(), outside.stdin.as_str()),
            ("Your instructions:\n\n/review this", "p")
        );
    }

    #[test]
    fn only_the_conversations_own_files_travel() {
        let Some(Records::Files { belongs, .. }) = Claude.records() else { panic!("no files") };
        let belongs = |path: &str| belongs(path.as_ref(), "id1");
        assert!(belongs("-workspace/id1.jsonl") && belongs("-workspace/id1/tool-results/a.txt"));
        assert!(
            !belongs("-workspace/id12.jsonl")
                && !belongs("-workspace/memory/id1.jsonl")
                && !belongs("id1.jsonl")
        );
    }
}
