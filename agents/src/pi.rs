//! pi: `pi -p --mode json`. It exits 0 after a provider's error, so only its stream can tell.

use std::path::Path;

use hexfleet_kernel::spend::{Tokens, Usage};
use serde_json::{Value, json};

use super::{
    Descriptor, Events, Given, Invocation, Records, Refusal, Summary, Turn, count, items,
    micro_usd, output_of, text,
};

pub(super) static DESCRIPTOR: Descriptor = Descriptor {
    records: Some(Records::Files {
        folder: ".pi/agent",
        variable: "PI_CODING_AGENT_DIR",
        subfolder: "sessions",
        belongs,
    }),
    ..Descriptor::new(invocation, read)
};

/// pi takes a base URL only from this file, and the gateway's port is known only once the sandbox
/// is open. A file that a harness has brought is left as it is.
const WITH_MODELS_FILE: &str = r#"file=~/.pi/agent/models.json
[ -e "$file" ] || { mkdir -p "${file%/*}" && printf %s "$HEX_PI_MODELS" > "$file"; } && exec "$@""#;

fn invocation(turn: &Turn<'_>) -> Result<Invocation, String> {
    let mut call = Invocation::prompting(turn);
    if !turn.gateway.is_empty() {
        if !turn.confined {
            return Err("pi can use a runner's --provider only in a container; use --executor docker, or --secret".to_owned());
        }
        let mut config = json!({});
        for (provider, url) in &turn.gateway {
            config["providers"][provider.name()]["baseUrl"] = url.as_str().into();
        }
        call.args(["sh", "-c", WITH_MODELS_FILE, "sh"]).set("HEX_PI_MODELS", &config.to_string());
    }
    call.args(["pi", "-p", "--mode", "json"]);
    let options = [
        ("--model", turn.work.worker.model.as_deref()),
        ("--thinking", turn.work.effort.as_deref()),
        ("--session", turn.resume()),
    ];
    call.args(options.into_iter().filter_map(|(flag, value)| Some([flag, value?])).flatten());
    if turn.confined {
        call.set("PI_OFFLINE", "1");
    }
    Ok(call)
}

/// A conversation is --FOLDER--/TIME_ID.jsonl.
fn belongs(path: &Path, id: &str) -> bool {
    path.to_string_lossy().ends_with(&format!("_{id}.jsonl"))
}

fn read(line: &Value, _given: &Given, summary: &mut Summary, events: &mut Events) {
    let message = &line["message"];
    match line["type"].as_str() {
        Some("session") => summary.conversation = text(&line["id"]),
        // Other events repeat these messages, and a retry that works replaces an error.
        Some("message_end") if message["role"] == "assistant" => {
            summary.error = match message["stopReason"].as_str() {
                Some("error" | "aborted") => {
                    text(&message["errorMessage"]).or(Some("its turn failed".to_owned()))
                }
                _ => None,
            };
            summary.refusal = summary.error.as_deref().and_then(Refusal::in_prose);
            for block in items(&message["content"]) {
                events.reasoned(block["thinking"].as_str());
            }
            if let Some(words) = words(message) {
                events.said(Some(&words));
                summary.message = Some(words);
            }
            summary.exchange(usage(message));
        }
        Some("tool_execution_start") => {
            events.tool_began(
                line["toolCallId"].as_str(),
                line["toolName"].as_str(),
                &line["args"],
            );
        }
        Some("tool_execution_end") => {
            events.tool_ended(
                line["toolCallId"].as_str(),
                line["isError"] == true,
                output_of(&line["result"]),
            );
        }
        Some("auto_retry_start") => events.notice(line["errorMessage"].as_str()),
        Some("agent_start" | "compaction_start") => summary.ended = false,
        // After an overflow it compacts, and tries again. Older versions have no `agent_settled`.
        Some("compaction_end" | "agent_end" | "agent_settled") => {
            summary.ended = line["willRetry"] != true
        }
        _ => {}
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
    Usage::new(message["model"].as_str().unwrap_or("pi"), tokens, cost_micro_usd)
}

#[cfg(test)]
mod tests {
    use hexfleet_kernel::config::{Provider, WorkerKind};
    use hexfleet_kernel::spend::Totals;

    use super::*;
    use crate::testing::{turn, work};

    fn replay(case: &str) -> Summary {
        super::super::testing::replay(WorkerKind::Pi, case)
    }

    #[test]
    fn it_is_told_of_a_gateway_in_its_models_file_and_only_in_a_container() {
        let (work, env) = (work(Default::default()), Default::default());
        let gateway = [(Provider::Anthropic, "http://door/anthropic".to_owned())].into();
        let turn = Turn { gateway, ..turn(&work, "p", &env) };
        let (call, home) = (invocation(&turn).unwrap(), tempfile::tempdir().unwrap());
        let (wrapper, pi) = call.argv.split_at(4);
        let mut shell = std::process::Command::new(&wrapper[0]);
        shell.args(&wrapper[1..]).args(["cat", ".pi/agent/models.json"]).envs(call.env);
        let read = shell.env("HOME", home.path()).current_dir(&home).output().unwrap().stdout;
        assert_eq!(read, br#"{"providers":{"anthropic":{"baseUrl":"http://door/anthropic"}}}"#);
        assert!(pi[0] == "pi" && invocation(&Turn { confined: false, ..turn }).is_err());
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
