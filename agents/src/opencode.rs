//! opencode: `opencode run --format json`. Its stream has no closing event, and names no model.

use std::time::Duration;

use hexfleet_kernel::spend::{Tokens, Usage};
use serde_json::{Value, json};

use super::{
    Descriptor, Events, Given, Invocation, ModelList, Records, Refusal, Summary, Turn, count,
    micro_usd, output_of, text,
};

pub(super) static DESCRIPTOR: Descriptor = Descriptor {
    // After a last step it may compact its context, and go on.
    exits_after_result: false,
    counts_after_tools: true,
    records: Some(Records::Database {
        // To a file, since it gives a pipe only the first 64 KiB. A failed export keeps the last one.
        export: r#"opencode export "$1" > "$2.partial" && mv "$2.partial" "$2""#,
        import: r#"opencode import "$2""#,
    }),
    model_list: Some(ModelList { commands: &[&["models"]], names: model_names }),
    ..Descriptor::new(invocation, read)
};

fn invocation(turn: &Turn<'_>) -> Result<Invocation, String> {
    let mut call = Invocation::prompting(turn);
    // With no title, it spends a model call on making one up.
    call.args(["opencode", "run", "--format", "json", "--auto", "--title", "hexfleet"])
        .option("--model", turn.work.worker.model.as_deref())
        .option("--variant", turn.work.effort.as_deref())
        .option("--session", turn.resume());
    if turn.confined {
        call.set("OPENCODE_DISABLE_AUTOUPDATE", "1");
    }
    if turn.work.ignores_project_settings {
        call.set("OPENCODE_DISABLE_PROJECT_CONFIG", "1");
    }
    if !turn.gateway.is_empty() {
        // opencode wants the version in each provider's base URL.
        let mut config = json!({});
        for (provider, url) in &turn.gateway {
            let url = format!("{}/v1", url.trim_end_matches("/v1"));
            config["provider"][provider.name()]["options"]["baseURL"] = url.into();
        }
        call.set("OPENCODE_CONFIG_CONTENT", &config.to_string());
    }
    Ok(call)
}

fn model_names(listing: &str) -> Vec<String> {
    listing.lines().map(str::trim).filter(|line| line.contains('/')).map(str::to_owned).collect()
}

fn read(line: &Value, given: &Given, summary: &mut Summary, events: &mut Events) {
    summary.conversation = summary.conversation.take().or(text(&line["sessionID"]));
    let part = &line["part"];
    match line["type"].as_str() {
        Some("step_start") => summary.ended = false,
        Some("text") => {
            events.said(part["text"].as_str());
            summary.message = text(&part["text"]);
        }
        // opencode tells of a call only once that has ended.
        Some("tool_use") => {
            let state = &part["state"];
            let (id, has_failed) = (part["callID"].as_str(), state["status"] == "error");
            events.tool_began(id, part["tool"].as_str(), &state["input"]);
            events.tool_ended(
                id,
                has_failed,
                output_of(&state[if has_failed { "error" } else { "output" }]),
            );
        }
        Some("reasoning") => events.reasoned(part["text"].as_str()),
        Some("step_finish") => {
            summary.ended = part["reason"] != "tool-calls";
            // A step that was cut off looks like a clean finish in every other way.
            summary.error = match part["reason"].as_str() {
                Some(reason @ ("length" | "content-filter" | "error")) => {
                    Some(format!("the model's reply was cut off ({reason})"))
                }
                _ => None,
            };
            summary.exchange(usage(given, part));
        }
        Some("error") => {
            let (error, data) = (describe(&line["error"]), &line["error"]["data"]);
            summary.refusal = match line["error"]["name"].as_str() {
                Some("ProviderAuthError") => Some(Refusal::Credentials),
                _ => Refusal::of(data["statusCode"].as_u64(), &error),
            };
            let wait = data["responseHeaders"]["retry-after"]
                .as_str()
                .and_then(|seconds| seconds.parse().ok());
            summary.resets_at =
                wait.map(|seconds| hexfleet_protocol::now() + Duration::from_secs(seconds));
            summary.error = Some(error);
        }
        _ => {}
    }
}

fn describe(error: &Value) -> String {
    let said =
        text(&error["data"]["message"]).or(text(&error["name"])).unwrap_or("an error".to_owned());
    error["data"]["statusCode"].as_u64().map_or(said.clone(), |status| format!("{status} {said}"))
}

fn usage(given: &Given, step: &Value) -> Usage {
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
        model: given.worker.model_or_kind(),
        tokens: Tokens { output_tokens, reasoning_tokens: count(&used["reasoning"]), ..input },
        // It gives 0 for a model whose price it does not know.
        cost_micro_usd: micro_usd(&step["cost"]).filter(|&cost| cost > 0),
        estimate: None,
    }
}

#[cfg(test)]
mod tests {
    use hexfleet_kernel::config::WorkerKind;
    use hexfleet_kernel::spend::Totals;
    use serde_json::json;

    use super::super::testing::summarize;
    use super::*;

    fn replay(case: &str) -> Summary {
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

        let cut = json!({ "type": "step_finish", "part": { "reason": "length" } });
        let summary = summarize(Given::of(WorkerKind::Opencode), &cut.to_string());
        assert!(summary.error.is_some());
    }
}
