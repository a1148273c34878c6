//! Claude Code: `claude -p`, with a stream of JSON in each direction.

mod control;
pub(crate) mod stream;

use std::path::Path;

use serde_json::{Map, Value, json};

use self::control::Control;
use self::stream::read;
use crate::gate::UNSAFE_COMMANDS;
use crate::stop_check::stop_hook;
use crate::{Descriptor, Interactive, Invocation, LoginCheck, Records, Turn, items};

pub(super) static DESCRIPTOR: Descriptor = Descriptor {
    runs_stop_check: true,
    interactive: Some(Interactive {
        adapt: |_| None,
        resume: |id, _| {
            ["claude", "--resume", id, "--permission-mode", "default"].map(str::to_owned).into()
        },
        filed_under: |folder| {
            Some(folder.to_string_lossy().replace(|c: char| !c.is_ascii_alphanumeric(), "-"))
        },
    }),
    endpoint_variable: Some("ANTHROPIC_BASE_URL"),
    records: Some(Records::Files {
        folder: ".claude",
        variable: "CLAUDE_CONFIG_DIR",
        subfolder: "projects",
        belongs,
    }),
    login_check: Some(LoginCheck {
        status: &["auth", "status"],
        env: &[NO_TELEMETRY],
        remedy: "claude auth login",
        ignored_credential: None,
    }),
    ..Descriptor::new(invocation, read)
};

const NO_TELEMETRY: (&str, &str) = ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
/// Outside a container nobody is there to approve a tool, so the usual ones are allowed in advance.
const ALLOWED_TOOLS: &str = "Read,Grep,Glob,Edit,Write,Bash,WebSearch";
/// With the first, the agent would leave the files that the run records. The others promise it a later
/// turn, which would never come.
const UNFIT_TOOLS: &str = "EnterWorktree,ScheduleWakeup,CronCreate";
/// So long that the attempt's own bound ends a slow check first.
const STOP_SECONDS: u32 = 24 * 60 * 60;

fn invocation(turn: &Turn<'_>) -> Result<Invocation, String> {
    let mut call = Invocation::speaking(Control::new(turn));
    call.args([
        "claude",
        "-p",
        "--input-format",
        "stream-json",
        "--output-format",
        "stream-json",
        "--verbose",
    ])
    .option("--model", turn.work.worker.model.as_deref())
    .option("--effort", turn.work.effort.as_deref())
    .option("--resume", turn.resume())
    .option("--mcp-config", mcp_config(turn).as_deref())
    .option("--settings", settings(turn)?.as_deref())
    // A background task gives a second result, which may lack the verdict.
    .set("CLAUDE_CODE_DISABLE_BACKGROUND_TASKS", "1")
    .set("CLAUDE_CODE_FORWARD_SUBAGENT_TEXT", "1");

    if turn.work.ignores_project_settings {
        call.args(["--setting-sources=user", "--strict-mcp-config"]);
    }
    if turn.confined {
        let search = if turn.lacks_web_search() { ",WebSearch" } else { "" };
        call.option("--disallowedTools", Some(&format!("{UNFIT_TOOLS}{search}")))
            .args(["--permission-mode", "bypassPermissions"])
            .set(NO_TELEMETRY.0, NO_TELEMETRY.1);
    } else {
        let servers: String = turn.work.mcp.keys().map(|name| format!(",mcp__{name}")).collect();
        let commands = UNSAFE_COMMANDS.map(|command| format!("Bash({command}:*)")).join(",");
        call.args(["--permission-mode", "acceptEdits"])
            .option("--allowedTools", Some(&format!("{ALLOWED_TOOLS}{servers}")))
            .option("--disallowedTools", Some(&format!("{commands},{UNFIT_TOOLS}")));
    }
    Ok(call)
}

/// The value of `--settings`, if the turn needs any.
fn settings(turn: &Turn<'_>) -> Result<Option<String>, String> {
    let mut settings = Map::new();
    if turn.work.trust.is_some() || turn.work.stop_check.is_some() {
        settings.insert("disableAllHooks".into(), false.into());
    }
    if let Some(check) = &turn.work.stop_check {
        let hook =
            json!({ "type": "command", "command": stop_hook(check)?, "timeout": STOP_SECONDS });
        settings.insert("hooks".into(), json!({ "Stop": [{ "hooks": [hook] }] }));
    }
    Ok(if settings.is_empty() { None } else { Some(Value::from(settings).to_string()) })
}

/// claude ignores these in a folder that no person has told it to trust, as every copy is. They
/// allow no more than the shell does, which the agent has anyway.
fn projects_allow_rules(turn: &Turn<'_>) -> Vec<Value> {
    // Git ignores the second, so a copy lacks it.
    let files = [
        turn.folder.join(".claude/settings.json"),
        turn.users_project.unwrap_or(turn.folder).join(".claude/settings.local.json"),
    ];
    let texts = files
        .iter()
        .filter(|file| file.is_file())
        .filter_map(|file| std::fs::read_to_string(file).ok());
    let all = texts
        .filter_map(|text| serde_json::from_str::<Value>(text.trim_start_matches('\u{feff}')).ok());
    all.flat_map(|settings| items(&settings["permissions"]["allow"]).to_vec()).collect()
}

/// claude fills in each `${NAME}` from its environment, so no secret is among its arguments.
fn mcp_config(turn: &Turn<'_>) -> Option<String> {
    let reference = |name: &str| format!("${{{name}}}");
    let mut servers = Map::new();
    for (name, server) in &turn.work.mcp {
        let config = match server.command.split_first() {
            Some((command, args)) => {
                json!({ "command": command, "args": args, "env": server.variables(reference) })
            }
            None => {
                json!({ "type": "http", "url": server.url, "headers": server.http_headers(reference) })
            }
        };
        servers.insert(name.clone(), config);
    }
    if servers.is_empty() { None } else { Some(json!({ "mcpServers": servers }).to_string()) }
}

/// A conversation is PROJECT/ID.jsonl, with long tool output in PROJECT/ID/.
fn belongs(path: &Path, id: &str) -> bool {
    let rest = path.iter().nth(1).and_then(|name| name.to_str()?.strip_prefix(id));
    matches!(rest, Some("" | ".jsonl"))
}

#[cfg(test)]
mod tests {
    use hexfleet_kernel::config::Worker;

    use super::*;
    use crate::testing::{turn, work};

    #[test]
    fn approvals_are_bypassed_only_in_a_container() {
        let (work, env) =
            (work(Worker { model: Some("--x".into()), ..Worker::default() }), Default::default());
        let inside = invocation(&turn(&work, "p", &env)).unwrap().argv.join(" ");
        let outside = invocation(&Turn { confined: false, ..turn(&work, "p", &env) }).unwrap();
        assert!(
            inside.contains("--model=--x --effort=high")
                && inside.ends_with("--permission-mode bypassPermissions")
        );
        assert!(!outside.argv.join(" ").contains("bypass"));
    }

    #[test]
    fn only_the_conversations_own_files_travel() {
        let belongs = |path: &str| belongs(path.as_ref(), "id1");
        assert!(belongs("-workspace/id1.jsonl") && belongs("-workspace/id1/tool-results/a.txt"));
        assert!(
            !belongs("-workspace/id12.jsonl")
                && !belongs("-workspace/memory/id1.jsonl")
                && !belongs("id1.jsonl")
        );
    }
}
