//! OpenAI's codex: `codex exec --json`.

use std::path::{Path, PathBuf};

use chrono::{Local, NaiveDateTime, NaiveTime, TimeZone, Utc};
use hexfleet_kernel::Timestamp;
use hexfleet_kernel::spend::Tokens;
use serde_json::Value;

use super::Interactive;
use super::{
    Descriptor, Events, Given, Invocation, LastLineWith, LoginCheck, ModelList, Records, Refusal,
    Summary, Turn, Zone, count, items, text,
};

pub(super) static DESCRIPTOR: Descriptor = Descriptor {
    endpoint_variable: Some("OPENAI_BASE_URL"),
    records: Some(Records::Files {
        folder: ".codex",
        variable: "CODEX_HOME",
        subfolder: "sessions",
        belongs,
    }),
    read_record,
    interactive: Some(Interactive { resume, filed_under: |_| None, adapt: for_own_provider }),
    // It notes each project that it has seen.
    own_toml_lines: &["[projects.", "trust_level"],
    login_check: Some(LoginCheck {
        status: &["login", "status"],
        env: &[],
        remedy: "codex login",
        ignored_credential: Some("OPENAI_API_KEY"),
    }),
    model_list: Some(ModelList {
        // The first needs no network, and usually settles it.
        commands: &[&["debug", "models", "--bundled"], &["debug", "models"]],
        names: model_names,
    }),
    ..Descriptor::new(invocation, read)
};

const MAX_PROMPT_CHARS: usize = 1 << 20;

fn invocation(turn: &Turn<'_>) -> Result<Invocation, String> {
    if turn.prompt.chars().count() > MAX_PROMPT_CHARS {
        return Err(format!(
            "codex takes prompts of up to {MAX_PROMPT_CHARS} characters; name a file instead"
        ));
    }
    // A JSON string is also a TOML one.
    let setting = |key: &str, value: &String| format!("{key}={}", Value::from(value.as_str()));
    let effort = turn.work.effort.as_ref().map(|effort| setting("model_reasoning_effort", effort));
    // codex ignores the two variables that OpenAI's other clients read.
    let base_url = turn.env.get("OPENAI_BASE_URL").map(|url| setting("openai_base_url", url));

    let mut call = Invocation::reading(turn.prompt.to_owned());
    call.args(["codex", "exec", "--json", "--skip-git-repo-check"])
        .option("--model", turn.work.worker.model.as_deref())
        .option("--config", effort.as_deref())
        .option("--config", base_url.as_deref());

    if turn.confined {
        // Its own sandbox cannot start in a container, and a shell snapshot would hold the key.
        call.args(["--dangerously-bypass-approvals-and-sandbox"])
            .args(["--disable", "plugins", "--disable", "shell_snapshot"])
            .option("--config", Some("analytics.enabled=false"));
        // Outside a container this would override the user's own login.
        if !turn.env.contains_key("CODEX_API_KEY")
            && let Some(key) = turn.env.get("OPENAI_API_KEY")
        {
            call.set("CODEX_API_KEY", key);
        }
    } else {
        call.args(["--sandbox", "workspace-write"]);
    }
    call.args(turn.resume.into_iter().flat_map(|id| ["resume", id])).args(["-"]);
    Ok(call)
}

fn resume(id: &str, folder: &Path) -> Vec<String> {
    let approvals = ["--sandbox", "workspace-write", "--ask-for-approval", "on-request"];
    let base_url = std::env::var("OPENAI_BASE_URL")
        .ok()
        .map(|url| format!("openai_base_url={}", Value::from(url)));
    let mut call = Invocation::default();
    call.args(["codex", "resume", id])
        .args(approvals)
        .option("--cd", folder.to_str())
        .option("--config", base_url.as_deref());
    call.argv
}

/// codex resumes only with the provider that a record names, and the user may reach the model through another.
fn for_own_provider(record: &str) -> Option<String> {
    let first: Value = serde_json::from_str(record.lines().next()?).ok()?;
    let (recorded, own) = (&first["payload"]["model_provider"], Value::from(own_provider()?));
    Some(["model_provider", "model_provider_id"].iter().fold(record.to_owned(), |record, key| {
        record.replace(&format!("\"{key}\":{recorded}"), &format!("\"{key}\":{own}"))
    }))
}

fn own_provider() -> Option<String> {
    let home = std::env::var_os("CODEX_HOME")
        .map(PathBuf::from)
        .or(std::env::home_dir().map(|home| home.join(".codex")));
    let config = std::fs::read_to_string(home?.join("config.toml")).ok()?;
    let mut top_level = config.lines().map(str::trim).take_while(|line| !line.starts_with('['));
    let value = top_level
        .find_map(|line| line.strip_prefix("model_provider")?.trim_start().strip_prefix('='))?;
    value.split(['"', '\'']).nth(1).map(str::to_owned)
}

/// A conversation is YYYY/MM/DD/rollout-TIME-ID.jsonl.
fn belongs(path: &Path, id: &str) -> bool {
    let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    name.starts_with("rollout-") && name.ends_with(&format!("-{id}.jsonl"))
}

fn model_names(listing: &str) -> Vec<String> {
    let catalog: Value = serde_json::from_str(listing).unwrap_or_default();
    items(&catalog["models"]).iter().filter_map(|model| text(&model["slug"])).collect()
}

fn read(line: &Value, given: &Given, summary: &mut Summary, events: &mut Events<'_>) {
    let item = &line["item"];
    read_tool_call(item, line["type"] == "item.completed", events);
    match line["type"].as_str() {
        Some("thread.started") => summary.conversation = text(&line["thread_id"]),
        Some("item.started") if item["type"] != "file_change" => {
            events.tool_activity(item["type"].as_str(), item)
        }
        Some("item.completed") if item["type"] == "file_change" => {
            for change in items(&item["changes"]) {
                events.tool_activity(Some("Edit"), change);
            }
        }
        Some("item.completed") if item["type"] == "agent_message" => {
            events.said(item["text"].as_str());
            summary.message = text(&item["text"]);
            summary.refusal = None;
        }
        Some("turn.completed") => {
            summary.ended = true;
            summary.running_total = Some(tokens(&line["usage"]));
        }
        Some("turn.failed") => {
            summary.ended = true;
            let said = text(&line["error"]["message"]).unwrap_or("its turn failed".to_owned());
            summary.refusal = Refusal::in_prose(&said);
            summary.resets_at = match given.zone {
                Zone::Utc => reset_time(&said, Utc),
                Zone::OfThisMachine => reset_time(&said, Local),
                Zone::Unknown => None,
            };
            summary.error = Some(said);
        }
        // These carry retries and warnings. Only a failed turn is final.
        Some("error") => {
            events.activity(line["message"].as_str());
            let said = text(&line["message"]).unwrap_or_default();
            summary.retry(Refusal::in_prose(&said), said, false);
        }
        _ => {}
    }
}

fn read_tool_call(item: &Value, is_complete: bool, events: &mut Events<'_>) {
    let input = match item["type"].as_str() {
        Some("command_execution") => &item["command"],
        Some("file_change") => &item["changes"],
        Some("mcp_tool_call") => &item["arguments"],
        Some("web_search") => &item["query"],
        _ => return,
    };
    // codex tells of some kinds of call only once they are complete.
    events.tool_began(&item["id"], item.get("tool").unwrap_or(&item["type"]), input);
    if is_complete {
        events.tool_ended(&item["id"], item["status"] == "failed", &item["aggregated_output"]);
    }
}

/// Its stdout gives neither its version nor how full its context is.
fn read_record(last_line_with: LastLineWith<'_>, summary: &mut Summary) {
    if let Some(line) = last_line_with(r#""cli_version":"#) {
        summary.cli_version = text(&line["payload"]["cli_version"]);
    }
    if let Some(line) = last_line_with(r#""last_token_usage":"#) {
        let info = &line["payload"]["info"];
        summary.context_used = info["last_token_usage"]["total_tokens"].as_u64();
        summary.context_limit = info["model_context_window"].as_u64();
    }
}

/// Reads "try again at Mar 17th, 2030 5:46 PM", which for today has no date.
fn reset_time(said: &str, zone: impl TimeZone) -> Option<Timestamp> {
    let (_, when) = said.split_once("ry again at ")?;
    let when = ["st,", "nd,", "rd,", "th,"]
        .iter()
        .fold(when.to_owned(), |when, suffix| when.replace(suffix, ","));
    let when = match NaiveTime::parse_and_remainder(&when, "%I:%M %p") {
        Ok((time, _)) => Utc::now().with_timezone(&zone).date_naive().and_time(time),
        Err(_) => NaiveDateTime::parse_and_remainder(&when, "%b %d, %Y %I:%M %p").ok()?.0,
    };
    let end_of_minute = zone.from_local_datetime(&when).latest()?.timestamp_millis() + 60_000;
    end_of_minute.try_into().ok().map(Timestamp)
}

fn tokens(usage: &Value) -> Tokens {
    let (read, written) =
        (count(&usage["cached_input_tokens"]), count(&usage["cache_write_input_tokens"]));
    Tokens {
        input_tokens: count(&usage["input_tokens"]).saturating_sub(read).saturating_sub(written),
        output_tokens: count(&usage["output_tokens"]),
        cache_read_tokens: read,
        cache_write_tokens: written,
        reasoning_tokens: count(&usage["reasoning_output_tokens"]),
    }
}

#[cfg(test)]
mod tests {
    use hexfleet_kernel::config::{Worker, WorkerKind};

    use super::super::testing::{turn, work};
    use super::*;

    fn replay(case: &str) -> Summary {
        super::super::testing::replay(WorkerKind::Codex, case)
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

    #[test]
    fn its_sandbox_is_bypassed_only_in_a_container() {
        let work = work(Worker::default());
        let env = [("OPENAI_BASE_URL", "http://m/\"v1"), ("OPENAI_API_KEY", "k")];
        let env = env.map(|(name, value)| (name.to_owned(), value.to_owned())).into();

        let inside = invocation(&turn(&work, "p", &env)).unwrap();
        assert!(inside.argv.contains(&"--dangerously-bypass-approvals-and-sandbox".to_owned()));
        assert_eq!(inside.env, [("CODEX_API_KEY".to_owned(), "k".to_owned())]);

        let outside =
            invocation(&Turn { confined: false, resume: Some("id"), ..turn(&work, "p", &env) })
                .unwrap();
        assert_eq!(
            outside.argv[4..].join(" "),
            r#"--config=model_reasoning_effort="high" --config=openai_base_url="http://m/\"v1" --sandbox workspace-write resume id -"#
        );
    }
}
