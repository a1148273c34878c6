//! OpenAI's codex: `codex app-server`, for one turn.

mod exec;
mod failure;
mod guard;
pub(crate) mod home;
mod items;
mod server;

use std::collections::BTreeMap;
use std::path::Path;

use hexfleet_kernel::run::Trust;
use hexfleet_kernel::spend::Tokens;
use serde_json::{Value, json};

use self::exec::read;
use self::server::{Opening, Server};
use crate::gate::Gate;
use crate::{
    Descriptor, Interactive, Invocation, LoginCheck, ModelList, Records, Turn, items, text,
};

pub(super) static DESCRIPTOR: Descriptor = Descriptor {
    endpoint_variable: Some("OPENAI_BASE_URL"),
    records: Some(Records::Files {
        folder: ".codex",
        variable: "CODEX_HOME",
        subfolder: "sessions",
        belongs,
    }),
    counts_after_tools: true,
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
    // In a container there is no login of the user's that the second could override.
    let api_key =
        turn.env.get("CODEX_API_KEY").or(turn.env.get("OPENAI_API_KEY").filter(|_| turn.confined));
    let gate = Gate::of_trust(turn);
    let hook = guard::hook(&gate);
    let mut call = Invocation::speaking(Server::new(Opening {
        api_key: api_key.cloned(),
        hook: hook.clone(),
        thread: thread(turn),
        prompt: turn.prompt.to_owned(),
        zone: turn.zone(),
    }));
    call.args(["codex", "app-server"]);

    // A JSON string is also a TOML one.
    let mut set = |key: &str, value: Option<&str>| {
        call.option(
            "--config",
            value.map(|value| format!("{key}={}", Value::from(value))).as_deref(),
        );
    };
    set("sandbox_mode", Some(sandbox(turn)));
    set("model", turn.work.worker.model.as_deref());
    set("model_reasoning_effort", turn.work.effort.as_deref());
    // codex ignores the variable that OpenAI's other clients read.
    set("openai_base_url", turn.env.get("OPENAI_BASE_URL").map(String::as_str));
    // The key would otherwise be written over the user's own login.
    set("cli_auth_credentials_store", api_key.map(|_| "ephemeral"));
    // The provider runs this tool, so no hook sees it.
    set(
        "web_search",
        (gate.withholds(Trust::RUNS) || turn.lacks_web_search()).then_some("disabled"),
    );
    if let Some(hook) = hook {
        let hooks = format!(
            r#"hooks.PreToolUse=[{{hooks=[{{type="command",command={}}}]}}]"#,
            Value::from(hook)
        );
        call.args(["--enable", "hooks"]).option("--config", Some(&hooks));
    }
    if turn.work.ignores_project_settings {
        // codex reads a project's `.codex/` only if it trusts the folder, which it does unless told otherwise.
        let folder = Value::from(turn.folder.to_string_lossy().trim_end_matches('/'));
        let distrust = format!(r#"projects={{{folder}={{trust_level="untrusted"}}}}"#);
        call.option("--config", Some(&distrust))
            .option("--config", Some("project_doc_max_bytes=0"));
    }
    if turn.confined {
        // A shell snapshot would hold the key.
        call.args(["--disable", "plugins", "--disable", "shell_snapshot"])
            .option("--config", Some("analytics.enabled=false"));
    }
    Ok(call)
}

/// Its own sandbox cannot start in a container.
fn sandbox(turn: &Turn<'_>) -> &'static str {
    if turn.confined { "danger-full-access" } else { "workspace-write" }
}

/// The parameters of the thread. They go to stdin, so they may hold secrets.
fn thread(turn: &Turn<'_>) -> Value {
    let mut thread = json!({
        "cwd": turn.folder.to_string_lossy(), "model": turn.work.worker.model, "approvalPolicy": "never", "sandbox": sandbox(turn), "config": {},
    });
    for (name, server) in &turn.work.mcp {
        let secret = |name: &str| turn.secret(name);
        let mut config = match server.command.split_first() {
            Some((command, args)) => {
                json!({ "command": command, "args": args, "env": server.variables(secret) })
            }
            None => json!({ "url": server.url, "http_headers": server.http_headers(secret) }),
        };
        config["required"] = true.into();
        config["default_tools_approval_mode"] = "approve".into();
        thread["config"][format!("mcp_servers.{name}")] = config;
    }
    if let Some(id) = turn.resume() {
        thread["threadId"] = id.into();
        thread["excludeTurns"] = true.into();
    }
    thread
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
    let (recorded, own) = (
        &first["payload"]["model_provider"],
        Value::from(home::own_provider(&BTreeMap::new())?.id),
    );
    Some(["model_provider", "model_provider_id"].iter().fold(record.to_owned(), |record, key| {
        record.replace(&format!("\"{key}\":{recorded}"), &format!("\"{key}\":{own}"))
    }))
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

/// The input of a call that changes files.
fn paths_of(changes: &[Value]) -> Value {
    let paths = changes.iter().filter_map(|change| change["path"].as_str());
    json!({ "path": Vec::from_iter(paths).join(", ") })
}

/// codex counts what was cached among its input.
fn tokens([input, output, read, written, reasoning]: [u64; 5]) -> Tokens {
    Tokens {
        input_tokens: input.saturating_sub(read).saturating_sub(written),
        output_tokens: output,
        cache_read_tokens: read,
        cache_write_tokens: written,
        reasoning_tokens: reasoning,
    }
}

#[cfg(test)]
mod tests {
    use hexfleet_kernel::config::Worker;

    use super::*;
    use crate::testing::{turn, work};

    #[test]
    fn its_sandbox_is_bypassed_and_openais_usual_key_is_taken_only_in_a_container() {
        let work = work(Worker::default());
        let env = [("OPENAI_BASE_URL", "http://m/\"v1"), ("OPENAI_API_KEY", "k")];
        let env = env.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
        let (inside, outside) =
            (turn(&work, "p", &env), Turn { confined: false, ..turn(&work, "p", &env) });

        assert_eq!(
            [&inside, &outside].map(|turn| thread(turn)["sandbox"].clone()),
            ["danger-full-access", "workspace-write"]
        );
        assert!(invocation(&inside).unwrap().argv.join(" ").contains("ephemeral"));
        assert_eq!(
            invocation(&outside).unwrap().argv[3..].join(" "),
            r#"--config=model_reasoning_effort="high" --config=openai_base_url="http://m/\"v1""#
        );
    }
}
