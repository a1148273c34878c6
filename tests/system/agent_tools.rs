//! The tools that the real agents are given, and those that they are denied.

use std::net::{TcpListener, TcpStream};

use serde_json::{Value, json};

use crate::rig::*;

/// How each agent's model calls `lookup` of the server `notes`.
fn lookup(agent: &str) -> Value {
    match agent {
        "claude" => json!({ "tool": "mcp__notes__lookup", "input": { "word": "life" } }),
        "codex" => {
            json!({ "tool": "exec", "input": "text(await tools.mcp__notes__lookup({word: 'life'}))" })
        }
        _ => {
            json!({ "tool": "run_typescript", "input": { "code": "async function main() { return await tools.mcp_notes.lookup({word: 'life'}) }" } })
        }
    }
}

fn model_that_calls(calls: &[Value]) -> Model {
    Model::start(
        &json!([{ "match": "THE-TASK", "steps": ([calls, &[json!({ "text": "Done." })]].concat()) }]),
    )
}

fn with_server(project: Project) -> Project {
    project.write("server.py", fs_err::read(in_repository("tests/rigs/mcp-server")).unwrap());
    project
}

const BY_COMMAND: &str =
    "mcp: {notes: {command: [test-python, server.py], secrets: [NOTES_TOKEN]}}";

#[test]
fn each_agent_gets_an_mcp_server_with_its_secret() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let (project, _runner) = (with_server(fleet.project()), fleet.acp_runner("only", &[]));
    for (agent, _) in Model::AGENTS {
        let model = model_that_calls(&[lookup(agent)]);
        model.serve_all_agents(&project, "");
        project.one_agent(agent, BY_COMMAND).run("THE-TASK", 0);
        assert_mentions(
            &shown(&model.last_request("THE-TASK"), "tool_result"),
            &["life is 42, for 1234"],
        );
        assert_mentions(&json!(project.steps("last", "tool_result")).to_string(), &["life is 42"]);
    }
    assert_eq!(
        project.sh(&format!("grep -rlaF dummy- {}/jetstream || true", fleet.dir().display())),
        ""
    );
}

#[test]
fn locally_a_server_is_reached_by_url_and_one_that_does_not_start_fails_the_run() {
    let _machine = shared_machine();
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let home = with_server(Project::new());
    let _server = Process::start(
        home.command("test-python").args(["server.py", &address.port().to_string()]),
    );
    eventually("the MCP server", || TcpStream::connect(address).ok());
    for (agent, key) in ["claude", "codex"].into_iter().zip(Model::KEYS) {
        let model = model_that_calls(&[lookup(agent)]);
        let project = Project::new().with(key.0, key.1).with("NOTES_TOKEN", "dummy-notes-5678");
        let role = format!(
            "{{worker: {agent}, mcp: {{notes: {{url: 'http://{address}/mcp', secrets: [NOTES_TOKEN]}}}}}}"
        );
        project.write(".hex/config.yaml", format!("{}roles: {{r: {role}}}", model.config()));
        project.one_agent("r", "").run("THE-TASK", 0);
        assert_mentions(
            &shown(&model.last_request("THE-TASK"), "tool_result"),
            &["life is 42, for 5678"],
        );

        let status =
            project.one_agent("r", "mcp: {notes: {command: ['false']}}").run("THE-TASK", 1);
        assert_mentions(text(&status["why"]), &["MCP server", "notes"]);
    }
}

#[test]
fn a_denial_is_noted_and_a_projects_own_allow_rule_counts() {
    let _machine = shared_machine();
    let model = model_that_calls(&[lookup("claude")]);
    let project = with_server(Project::new()).with(Model::KEYS[0].0, Model::KEYS[0].1);
    project.write(".hex/config.yaml", model.config());
    project.write(
        ".mcp.json",
        r#"{"mcpServers": {"notes": {"command": "test-python", "args": ["server.py"]}}}"#,
    );
    let notes = column(&project.one_agent("claude", "").run("THE-TASK", 0), "notes");
    assert_mentions(&notes.to_string(), &["it was denied mcp__notes__lookup"]);

    project.write(".claude/settings.json", r#"{"permissions": {"allow": ["mcp__notes__lookup"]}}"#);
    assert_eq!(column(&project.run("THE-TASK", 0), "notes"), json!([[]]));
    assert!(!project.sh("$HEXFLEET events last").contains("permissions"));
    assert_mentions(&shown(&model.last_request("THE-TASK"), "tool_result"), &["life is 42"]);
}

#[test]
fn claude_cannot_move_its_work_into_a_worktree() {
    let _machine = shared_machine();
    let model = model_that_calls(&[
        json!({ "tool": "EnterWorktree", "input": { "name": "away" } }),
        json!({ "tool": "Agent", "input": { "description": "d", "prompt": "p", "isolation": "worktree" } }),
        json!({ "shell": "touch made.txt" }),
    ]);
    let project = Project::new().with(Model::KEYS[0].0, Model::KEYS[0].1);
    project.write(".hex/config.yaml", model.config());
    let notes = column(&project.one_agent("claude", "").run("THE-TASK", 0), "notes");
    assert_mentions(&notes.to_string(), &["Leave `isolation` out"]);
    assert_eq!(project.sh("ls made.txt; git worktree list | wc -l"), "made.txt\n1\n");
}

#[test]
fn below_level_three_no_agent_may_push_even_in_a_container() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let (project, _runner) = (fleet.project(), fleet.acp_runner("only", &[]));
    let push =
        "git init -q --bare /tmp/o; git push -q /tmp/o HEAD:refs/heads/x && touch pushed.txt";
    for (agent, _) in Model::AGENTS {
        for (start, changed) in [(69, "ran.txt"), (70, "pushed.txt ran.txt")] {
            let model =
                model_that_calls(&[json!({ "shell": push }), json!({ "shell": "touch ran.txt" })]);
            model.serve_all_agents(&project, &format!("trust: {{start: {start}}}"));
            let notes =
                column(&project.one_agent(agent, "").run("THE-TASK", 0), "notes").to_string();
            let files = project.sh("$HEXFLEET diff last | sed -n 's|^diff --git.* b/||p' | xargs");
            assert_eq!(
                (files.trim(), notes.contains("may not push")),
                (changed, start < 70),
                "{agent}: {notes}"
            );
        }
    }
}

#[test]
fn codex_and_an_acp_agent_are_told_once_that_their_stop_check_fails() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let (project, _runner) = (fleet.project(), fleet.acp_runner("only", &[]));
    for agent in ["codex", "vibe"] {
        let model = Model::start(&json!([
            { "match": "fixed.txt is missing", "steps": [{ "shell": "touch fixed.txt" }, { "text": "Mended." }] },
            { "match": "THE-TASK", "steps": [{ "text": "Done." }] },
        ]));
        model.serve_all_agents(&project, "checks: {test: [sh, -c, 'touch left-by-check; ls $0 || { echo $0 is missing; false; }', fixed.txt]}");
        let status = project.one_agent(agent, "stop_check: test").run("THE-TASK", 0);
        assert_eq!(
            (&status["result"], &status["attempts"]),
            (&json!("Mended."), &json!(1)),
            "{agent}"
        );
        assert_mentions(
            &project.sh("$HEXFLEET events last"),
            &[r#""made_by_check":["left-by-check"]"#],
        );
    }
}
