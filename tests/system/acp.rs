//! Agents that speak the Agent Client Protocol: the real Mistral Vibe, and programs that break it.

use rustix::process::Signal;
use serde_json::json;

use crate::rig::*;

#[test]
fn an_acp_agent_implements_and_codex_reviews_across_three_runners() {
    let _machine = shared_machine();
    let (fleet, gate) = (Fleet::start(), Gate::new());
    let model = Model::start(&json!([
        { "match": "Now it adds", "steps": [{ "shell": "sh test.sh" }, { "text": "Right.\nVERDICT: approved" }] },
        { "match": "no usable verdict", "steps": [{ "text": "VERDICT: ready_for_review" }] },
        // It gives no verdict, and the one that its session replays must not stand in.
        { "match": "Only right for two and two", "steps": [{ "shell": "sed -i 's/\\*/+/' add.sh" }, { "text": "Now it adds." }] },
        { "match": "Review the work", "steps": [
            { "shell": gate.in_bash() },
            { "text": "Only right for two and two.\nVERDICT: changes_requested" },
        ] },
        { "match": "Your task:", "steps": [
            { "shell": "sed -i 's/ - / * /' add.sh" },
            { "text": "It multiplies now.\nVERDICT: ready_for_review" },
        ] },
    ]));
    let project = fleet.project();
    project.write("add.sh", "echo $(($1 - $2))\n");
    project.write("test.sh", "test $(sh add.sh 2 3) = 5 && echo passes\n");
    model.serve_all_agents(
        &project,
        "roles: {implementer: {worker: vibe, sandbox: {labels: {for: vibe}}}, reviewer: {sandbox: {labels: {for: codex}}}}",
    );
    project.sh("git add -A; git commit -qm 'Add numbers'");

    let first = fleet.acp_runner("first", &["--label", "for=vibe"]);
    let _second = fleet.agent_runner("second", &["--label", "for=codex"]);
    let running = project.hexfleet(&["run", "critique-loop", "-p", "Make test.sh pass"]);
    let review = gate.arrival();
    first.signal(Signal::TERM);
    first.exits(0);
    fs_err::remove_dir_all(fleet.dir().join("first")).unwrap();
    let _third = fleet.acp_runner("third", &["--label", "for=vibe"]);
    drop(review);
    running.exits(0);

    let status = project.status("last");
    assert_eq!(column(&status, "runner"), json!(["first", "second", "third", "second"]));
    assert_eq!(
        column(&status, "notes"),
        json!([[], [], ["it gave no usable verdict, and was asked once more"], []])
    );
    assert_eq!(status["history"][2]["result"], "Now it adds.\n\nVERDICT: ready_for_review");
    assert_mentions(
        &shown(&model.last_request("Only right for two and two"), "assistant"),
        &["It multiplies now."],
    );
    // Its totals run on over the session, and each attempt counts only its own replies.
    assert_eq!(column(&status, "usage/tokens"), json!([300, 300, 450, 300]));
    assert_eq!(column(&status, "usage/cost_micro_usd"), json!([1140, 0, 1710, 0]));
    assert_eq!(project.after_apply("last", "sh test.sh"), "passes\n");
}

#[test]
fn its_requests_for_permission_are_answered_from_protect_read_only_and_trust() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let write = |path: &str| json!({ "tool": "write_file", "input": { "path": format!("/workspace/{path}"), "content": "new\n" } });
    let model = Model::start(&json!([
        { "match": "THE-TASK", "steps": [write("locked.txt"), write("open.txt"), { "shell": "touch ran.txt" }, { "text": "Done." }] },
    ]));
    let (project, _runner) = (fleet.project(), fleet.acp_runner("only", &[]));
    for (config, agent, changed, denied) in [
        ("protect: [locked.txt]", "", "open.txt ran.txt", "locked.txt is protected"),
        ("trust: {start: 20}", "", "locked.txt open.txt", "run no commands"),
        ("", "read_only: true", "", "edit none"),
    ] {
        model.serve_all_agents(&project, config);
        let status = project.one_agent("vibe", agent).run("THE-TASK", 0);
        let files = project.sh("$HEXFLEET diff last | sed -n 's|^diff --git.* b/||p' | xargs");
        assert_eq!(files.trim(), changed, "{status}");
        assert_mentions(&column(&status, "notes").to_string(), &["it was denied", denied]);
    }
}

#[test]
fn a_program_that_breaks_the_protocol_gets_a_clear_ending() {
    let _machine = shared_machine();
    let project = Project::new();
    let reply = |id: u32, field: &str| {
        format!(r#"read -r _; echo '{{"jsonrpc":"2.0","id":{id},{field}}}'"#)
    };
    let greeted = reply(1, r#""result":{"protocolVersion":1}"#);
    let opened = format!("{greeted}; {}", reply(2, r#""result":{"sessionId":"1"}"#));
    let chunk = r#"{"method":"session/update","params":{"sessionId":"1","update":{"sessionUpdate":"agent_message_chunk","content":{"type":"text","text":"x"}}}}"#;
    let login = reply(2, r#""error":{"code":-32000,"message":"Log in first"}"#);
    for (script, code, said) in [
        (
            "echo 'Usage: agent [OPTIONS]'".to_owned(),
            1,
            ["ended without a result", "starts it as an ACP agent"],
        ),
        (
            reply(1, r#""result":{"protocolVersion":2}"#) + "; sleep 600",
            1,
            ["speaks version 2", "hexfleet speaks version 1"],
        ),
        (format!("{greeted}; {login}"), 1, ["Log in first", "`credentials`"]),
        (
            format!("{opened}; read -r _; echo crashed >&2; exit 3"),
            1,
            ["exited with code 3", "crashed"],
        ),
        (format!("{opened}; sleep 600"), 3, ["`idle` bound of 1s", "3 times"]),
        (format!("{opened}; yes '{chunk}'"), 3, ["`attempt` bound of 5s", "xxxx"]),
    ] {
        let worker = json!({ "kind": "acp", "command": ["sh", "-c", script] });
        project.write(".hex/config.yaml", json!({ "workers": { "w": worker } }).to_string());
        let status =
            project.one_agent("w", "").budget("idle: 1s, attempt: 5s").run("THE-TASK", code);
        assert_mentions(&status.to_string(), &said);
    }
}

#[test]
fn a_session_is_loaded_only_in_its_own_folder_and_is_recapped_elsewhere() {
    let _machine = shared_machine();
    let project = Project::new();
    let agent = r#"
        answer() { read -r asked; printf '%s\n' "$asked" >> ~/asked; printf '%s\n' "$2"; echo "{\"id\":$((n += 1)),\"result\":$1}"; }
        answer '{"protocolVersion":1,"agentCapabilities":{"loadSession":true}}'
        answer '{"sessionId":"session-1"}'
        mkdir -p ~/sessions; date > ~/sessions/session-1
        answer '{"stopReason":"end_turn"}' '{"method":"session/update","params":{"sessionId":"session-1","update":{"sessionUpdate":"agent_message_chunk","content":{"type":"text","text":"I chose tabs.\nVERDICT: again"}}}}'
    "#;
    let worker = json!({ "kind": "acp", "command": ["sh", "-c", agent], "state": ["sessions"] });
    project.write(".hex/config.yaml", format!("workers: {{w: {worker}}}"));
    project.graph(
        "a: {agent: {role: w, prompt: '{{prompt}}', context: continue, may_propose: [again, stop]}, on: {again: a, stop: end}, budget: {visits: 2}}",
    );
    project.sh("git add -A; git commit -qm 'Add a worker'");
    let sessions = || project.sh("grep -o 'session/\\(new\\|load\\)' ~/asked | xargs");

    let run = project.run("THE-TASK", 4);
    assert_eq!(sessions(), "session/new session/load\n");

    // From another branch, a retry works on a copy.
    project.sh("git checkout -qb other");
    project.hexfleet(&["retry", text(&run["run_id"])]).exits(4);
    assert_eq!(sessions(), "session/new session/load session/new session/load\n");
    assert_mentions(
        &project.sh("grep session/prompt ~/asked | sed -n 3p"),
        &["You answered", "I chose tabs."],
    );
    assert_mentions(&column(&project.status("last"), "notes").to_string(), &["got a recap"]);
}
