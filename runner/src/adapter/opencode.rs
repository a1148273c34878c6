//! opencode: `opencode run --format json`. Its stream has no closing event, and names no model.

use std::time::Duration;

use hexfleet_kernel::{AgentWork, Tokens, Usage};
use serde_json::Value;

use super::{
    Adapter, Invocation, Records, Refusal, ToolUse, Transcript, Turn, count, micro_usd, text,
    tool_call,
};

pub(super) struct Opencode;

impl Adapter for Opencode {
    fn invocation(&self, turn: &Turn<'_>) -> Result<Invocation, String> {
        let mut call = Invocation::prompting(turn);
        // With no title, it spends a model call on making one up.
        call.args(["opencode", "run", "--format", "json", "--auto", "--title", "hexfleet"])
            .option("--model", turn.work.worker.model.as_deref())
            .option("--variant", turn.work.effort.as_deref())
            .option("--session", turn.resume);
        if turn.confined {
            call.set("OPENCODE_DISABLE_AUTOUPDATE", "1");
        }
        Ok(call)
    }

    /// It has no closing event. After a last step it may compact its context, and go on.
    fn ends_for_good(&self) -> bool {
        false
    }

    fn read(&self, work: &AgentWork, line: &Value, transcript: &mut Transcript) {
        transcript.conversation = transcript.conversation.take().or(text(&line["sessionID"]));
        let part = &line["part"];
        match line["type"].as_str() {
            Some("step_start") => transcript.ended = false,
            Some("text") => transcript.message = text(&part["text"]),
            Some("step_finish") => {
                transcript.ended = part["reason"] != "tool-calls";
                // Such a step looks like a clean finish in every other way.
                let cut = part["reason"]
                    .as_str()
                    .filter(|reason| ["length", "content-filter", "error"].contains(reason));
                transcript.error =
                    cut.map(|reason| format!("the model's reply was cut off ({reason})"));
                transcript.exchange(usage(work, part));
            }
            Some("error") => {
                let (error, data) = (describe(&line["error"]), &line["error"]["data"]);
                transcript.refusal = match line["error"]["name"].as_str() {
                    Some("ProviderAuthError") => Some(Refusal::Credentials),
                    _ => Refusal::of(data["statusCode"].as_u64(), &error),
                };
                let wait = data["responseHeaders"]["retry-after"]
                    .as_str()
                    .and_then(|seconds| seconds.parse().ok());
                transcript.resets_at =
                    wait.map(|seconds| hexfleet_protocol::now() + Duration::from_secs(seconds));
                transcript.error = Some(error);
            }
            _ => {}
        }
    }

    fn narrate(&self, line: &Value) -> Vec<String> {
        let part = &line["part"];
        let told = match line["type"].as_str() {
            Some("tool_use") => {
                part["tool"].as_str().map(|tool| tool_call(tool, &part["state"]["input"]))
            }
            Some("text") => text(&part["text"]),
            _ => None,
        };
        told.into_iter().collect()
    }

    /// It tells of a call only once that has ended.
    fn tool_uses<'a>(&self, line: &'a Value) -> Vec<ToolUse<'a>> {
        let (part, state) = (&line["part"], &line["part"]["state"]);
        let began = ToolUse::began(&part["callID"], &part["tool"], &state["input"]);
        began
            .into_iter()
            .chain(ToolUse::ended(&part["callID"], state["status"] == "error", &state["output"]))
            .collect()
    }

    fn records(&self) -> Option<Records> {
        // To a file, since it gives a pipe only the first 64 KiB. A failed export keeps the last one.
        let export = r#"opencode export "$1" > "$2.partial" && mv "$2.partial" "$2""#;
        Some(Records::Database { export, import: r#"opencode import "$2""# })
    }
}

fn describe(error: &Value) -> String {
    let said =
        text(&error["data"]["message"]).or(text(&error["name"])).unwrap_or("an error".to_owned());
    error["data"]["statusCode"].as_u64().map_or(said.clone(), |status| format!("{status} {said}"))
}

fn usage(work: &AgentWork, step: &Value) -> Usage {
    let used = &step["tokens"];
    let input = Tokens {
        input_tokens: count(&used["input"]),
        cache_read_tokens: count(&used["cache"]["read"]),
        cache_write_tokens: count(&used["cache"]["write"]),
        ..Tokens::default()
    };
    // Going by the total counts reasoning once, whether or not `output` includes it.
    let output_tokens =
        count(&used["output"]).max(count(&used["total"]).saturating_sub(input.sum()));
    Usage {
        model: work.worker.model.clone().unwrap_or("opencode".to_owned()),
        tokens: Tokens { output_tokens, reasoning_tokens: count(&used["reasoning"]), ..input },
        // It gives 0 for a model whose price it does not know.
        cost_micro_usd: micro_usd(&step["cost"]).filter(|&cost| cost > 0),
    }
}

#[cfg(test)]
mod tests {
    use hexfleet_kernel::{Totals, Worker, WorkerKind};
    use serde_json::json;

    use super::super::testing::work;
    use super::*;

    fn replay(case: &str) -> Transcript {
        super::super::testing::replay(WorkerKind::Opencode, case)
    }

    #[test]
    fn steps_are_summed() {
        let (first, second) = (replay("success"), replay("resume"));
        assert_eq!(second.message.as_deref(), Some("I remember the earlier edit.\nVERDICT: again"));
        assert_eq!((first.ended, &first.conversation), (true, &second.conversation));
        let totals = Totals::of(&first.usage);
        assert_eq!(
            (totals.by_kind.output_tokens, totals.tokens, totals.cost_micro_usd),
            (20, 340, 1074)
        );
    }

    #[test]
    fn errors_and_replies_that_were_cut_off_are_errors() {
        for case in ["rate-limit", "overloaded", "fails-midway"] {
            assert!(replay(case).error.is_some(), "{case}");
        }
        assert_eq!(
            replay("auth-failure").error.as_deref(),
            Some("401 mock-model: scripted failure")
        );
        assert_eq!((replay("recovers").error, replay("sigterm").ended), (None, false));

        let mut transcript = Transcript::default();
        let cut = json!({ "type": "step_finish", "part": { "reason": "length" } });
        Opencode.read(&work(Worker::default()), &cut, &mut transcript);
        assert!(transcript.error.is_some());
    }
}
