//! `hexfleet mcp`, with the real claude as its client and with a scripted one, and how `skill install` registers it.

use serde_json::{Value, json};

use crate::rig::*;

const ASKING: &str = "a: {agent: {prompt: '{{prompt}}', may_ask: true}, on: {done: end}}";

fn start(prompt: &str) -> Value {
    json!({ "graph": "g", "prompt": prompt })
}

#[test]
fn the_real_claude_starts_three_runs_waits_for_them_and_reports_on_them() {
    let _machine = shared_machine();
    let tool = |name: &str, input: Value| json!({ "tool": format!("mcp__hexfleet__{name}"), "input": input });
    let task = |name: &str, prompt: &str| {
        tool("start", json!({ "graph": "g", "name": name, "prompt": prompt }))
    };
    let model = Model::start(&json!([{ "match": "ORCHESTRATE", "steps": [
        task("apples", "echo 3 > apples; echo Counted the apples.; exit"),
        task("pears", "echo 5 > pears; echo Counted the pears.; exit"),
        task("plums", "echo There are no plums. >&2; exit 1"),
        tool("wait", json!({ "runs": ["apples", "pears", "plums"], "seconds": 600 })),
        tool("diff", json!({ "run": "pears" })),
        tool("status", json!({ "run": "plums" })),
        { "text": "Two have succeeded, and plums has failed." },
    ] }]));
    let fleet = Fleet::start();
    let _runner = fleet.quick_runner("only", "3");
    let (name, key) = Model::KEYS[0];
    let alice = model.used_by(fleet.person("alice", "member"), "project").with(name, key);
    alice.json(&["skill", "install", "--mcp"]);

    let report = alice.sh("claude -p ORCHESTRATE --allowedTools mcp__hexfleet < /dev/null");
    assert_eq!(report.trim(), "Two have succeeded, and plums has failed.");
    let shown = shown(&model.last_request("ORCHESTRATE"), "tool_result");
    let answers = Vec::from_iter(shown.lines().filter_map(|line| line.parse::<Value>().ok()));
    let [.., waited, diff, status] = &answers[..] else { panic!("{shown}") };
    assert_eq!(waited["outcome"], "all_ended", "{shown}");
    assert_eq!(each(&waited["runs"], "state"), json!(["succeeded", "succeeded", "failed"]));
    assert_eq!(waited["runs"][0]["result"], "Counted the apples.");
    assert_eq!(diff["files"], json!(["pears +1 -0 (new)"]));
    assert_mentions(&status.to_string(), &["There are no plums.", "hexfleet retry"]);
    assert_eq!(each(&alice.json(&["runs"])["runs"], "owner"), json!(["alice", "alice", "alice"]));
}

#[test]
fn a_local_run_outlives_the_server_and_leaves_the_checkout_alone() {
    let _machine = shared_machine();
    let (project, gate) = (Project::new(), Gate::new());
    project.one_script().write("draft", "mine");
    let mut mcp = Mcp::start(&project, &[]);
    let started = mcp
        .call("start", start(&format!("{}; seq 9000 > numbers; seq 9000; exit", gate.in_bash())));
    assert_mentions(text(&started["warnings"][0]), &["uncommitted"]);
    let (run, held) = (text(&started["run_id"]), gate.arrival());
    let waited = mcp.call("wait", json!({ "runs": [run], "seconds": 0 }));
    assert_eq!(
        json!([waited["outcome"], waited["runs"][0]["state"]]),
        json!(["time_up", "running"])
    );
    assert_eq!(
        mcp.call("steer", json!({ "run": run, "text": "Count on" }))["reaches"],
        "the next agent"
    );
    mcp.leave();
    drop(held);

    let mut mcp = Mcp::start(&project, &[]);
    assert!(mcp.once(run, "succeeded").to_string().len() < 1500);
    assert_eq!(project.sh("ls"), "draft\nnotes.txt\n");
    let (mut patch, mut after, mut pages) = (String::new(), Value::Null, 0);
    while pages == 0 || !after.is_null() {
        let mut page = mcp.call("diff", json!({ "run": run, "after": after }));
        patch += text(&page["patch"]);
        (after, pages) = (page["next"].take(), pages + 1);
    }
    assert_eq!((patch.as_str(), pages), (text(&project.json(&["diff", run])["diff"]), 4));
    let transcript = mcp.call("transcript", json!({ "run": run }));
    assert!(text(&transcript["output"]).ends_with("8999\n9000"), "{transcript}");
}

#[test]
fn wait_returns_for_a_question_and_the_other_tools_carry_runs_on() {
    let _machine = shared_machine();
    let (project, gate) = (Project::new(), Gate::new());
    project.graph(ASKING);
    let mut mcp = Mcp::start(&project, &[]);
    let slow = mcp.run(
        "start",
        start(&format!("test -e begun && exit; touch begun; {}; exit", gate.in_bash())),
    );
    let _held = gate.arrival();
    let asks = "test -e asked && exit; touch asked; echo 'QUESTION: Which port?'; exit";
    let asking = mcp.run("start", start(asks));
    let waited = mcp.call("wait", json!({ "runs": [slow, asking], "seconds": 600 }));
    assert_eq!(waited["outcome"], "needs_person");
    assert_eq!(each(&waited["runs"], "question"), json!([null, "Which port?"]));
    assert_eq!(
        each(&mcp.call("list", json!({ "state": "needs_you" }))["runs"], "run_id"),
        json!([asking])
    );

    mcp.call("respond", json!({ "run": asking, "text": "8443" }));
    let waited = mcp.call("wait", json!({ "runs": [slow, asking], "any": true, "seconds": 600 }));
    assert_eq!(each(&waited["runs"], "state"), json!(["running", "succeeded"]));

    // A call that waits holds up no other.
    let waiting = mcp.begin("wait", json!({ "runs": [slow], "seconds": 600 }));
    mcp.call("cancel", json!({ "run": slow }));
    assert_eq!(mcp.answer_to(waiting)["runs"][0]["state"], "cancelled");
    let retry = mcp.run("retry", json!({ "run": slow }));
    mcp.once(&retry, "succeeded");
}

#[test]
fn bad_calls_are_tool_errors_and_the_server_goes_on() {
    let _machine = shared_machine();
    let project = Project::new();
    project.one_script();
    let mut mcp = Mcp::start(&project, &["--allow-approvals"]);
    mcp.send("not json");
    for (tool, arguments, said) in [
        ("start", json!({ "graph": "tddd", "prompt": "x" }), "did you mean `tdd`?"),
        ("start", json!({ "graph": "-" }), "give a graph's name"),
        ("start", json!({ "graph": "g", "promt": "x" }), "unknown field `promt`"),
        (
            "start",
            json!({ "graph": "g", "prompt": "x", "repo": "https://git.example.com/a.git" }),
            "needs a fleet",
        ),
        ("status", json!({}), "either `run` or `branch`"),
        ("status", json!({ "branch": "main" }), "no run that you may see has the branch"),
        ("wait", json!({ "runs": [] }), "1 to 25"),
        ("wait", json!({ "runs": ["nothing"] }), "no run is called"),
        ("diff", json!({ "run": "x", "after": "two" }), "the `next` of an earlier answer"),
    ] {
        assert_mentions(&mcp.refusal(tool, arguments), &[said]);
    }
    let unknown = mcp.begin("approve", json!({}));
    assert_eq!(mcp.reply_to(unknown)["error"]["code"], -32602);
    assert_eq!(mcp.call("list", json!({})), json!({ "runs": [] }));
    assert_mentions(
        &mcp.call("list", json!({ "graphs": true })).to_string(),
        &["critique-loop", "\"g\""],
    );
    mcp.leave();
}

#[test]
fn only_the_flag_lets_it_approve_a_delivery_or_waive_a_review() {
    let _machine = shared_machine();
    let project = Project::new();
    let checked = "a: {agent: {prompt: '{{prompt}}; exit'}, on: {done: test}}
                   test: {command: {run: ['true']}, on: {passed: end}}";
    project.graph(checked).with_origin();
    project.sh("echo 'accept: {require: [test.passed]}' >> ~/.config/hex/graphs/g.yaml");
    project.graph_called("gate", "a: {human: {prompt: 'Ship it?'}, on: {yes: end}}");
    project.graph_called(
        "outer",
        "a: {spawn: {graph: gate, each: [{id: one, prompt: x}]}, on: {passed: end}}",
    );
    let (mut mcp, mut trusted) =
        (Mcp::start(&project, &[]), Mcp::start(&project, &["--allow-approvals"]));
    let is_reserved = |mcp: &mut Mcp, tool, arguments| {
        assert_mentions(&mcp.refusal(tool, arguments), &["--allow-approvals"])
    };

    let merge = json!({ "graph": "g", "prompt": "echo new > new", "deliver": "merge" });
    let run = mcp.run("start", merge);
    assert_eq!(mcp.once(&run, "asking")["waiting_for"], "a last look");
    for answer in
        [json!({ "run": run, "outcome": "approved" }), json!({ "run": run, "text": " Approved! " })]
    {
        is_reserved(&mut mcp, "respond", answer);
    }
    // Neither a comment nor a retry gets round the look.
    mcp.call("respond", json!({ "run": run, "text": "Add a line as well" }));
    mcp.once(&run, "asking");
    mcp.call("cancel", json!({ "run": run }));
    mcp.once(&run, "cancelled");
    for (name, value) in
        [("waive", json!(["test"])), ("from", json!("test")), ("roles", json!({ "sh": "sh" }))]
    {
        is_reserved(&mut mcp, "retry", json!({ "run": run, "note": "x", name: value }));
    }
    let retry = mcp.run("retry", json!({ "run": run }));
    mcp.once(&retry, "asking");
    assert_eq!(project.at_origin("ls-tree --name-only main"), "notes.txt\n");
    trusted.call("respond", json!({ "run": retry, "outcome": "approved" }));
    mcp.once(&retry, "succeeded");
    assert_eq!(project.at_origin("ls-tree --name-only main"), "new\nnotes.txt\n");

    let unseen =
        trusted.run("start", json!({ "graph": "g", "prompt": "echo > more", "deliver": "merge" }));
    mcp.once(&unseen, "succeeded");
    is_reserved(&mut mcp, "revise", json!({ "run": unseen, "note": "More" }));
    is_reserved(&mut mcp, "revise", json!({ "run": retry, "note": "More", "from": "test" }));

    is_reserved(&mut mcp, "start", json!({ "graph": "gate", "answers": { "a": "yes" } }));
    is_reserved(
        &mut mcp,
        "start",
        json!({ "graph": "../.config/hex/graphs/g.yaml", "prompt": "x" }),
    );
    let outer = mcp.run("start", json!({ "graph": "outer" }));
    let child = mcp.once(&outer, "asking")["asked_by"].take();
    for run in [json!(outer), child] {
        is_reserved(&mut mcp, "respond", json!({ "run": run, "text": "Go on" }));
    }
    trusted.call("respond", json!({ "run": outer, "text": "Go on" }));
    project.wait(&outer, 0);
}

#[test]
fn it_finds_the_run_of_a_branch_and_follows_it_up_in_the_same_conversation() {
    let _machine = shared_machine();
    let model = Model::start(&json!([
        { "match": "SAY-BYE", "steps": [{ "shell": "echo bye >> greeting" }, { "text": "It says bye too." }] },
        { "match": "SAY-HELLO", "steps": [{ "shell": "echo hello > greeting" }, { "text": "It says hello." }] },
    ]));
    let fleet = Fleet::start();
    let mut runner = fleet.runner_command("only");
    runner.args(["--executor", "process", "--secret", "ANTHROPIC_API_KEY"]).envs(Model::KEYS);
    let _runner = Fleet::ready(runner.env("IS_SANDBOX", "1"));
    let alice = fleet.person("alice", "member");
    alice.write(
        ".hex/config.yaml",
        model.config().replace("env: {", "env: {\"IS_SANDBOX\": \"1\", "),
    );
    alice.one_agent("claude", "context: continue").with_origin();
    let repo = format!("{}/team/app.git", alice.home().display());
    let mut mcp = Mcp::start(&alice, &[]);

    let first = mcp.run(
        "start",
        json!({ "graph": "g", "prompt": "SAY-HELLO", "repo": repo, "deliver": "branch" }),
    );
    let done = mcp.once(&first, "succeeded");
    let (first, branch) = (text(&done["run_id"]), text(&done["branch"]));
    let steps = mcp.call("transcript", json!({ "run": first }))["steps"].to_string();
    assert_mentions(&steps, &["calls: ", "echo hello > greeting", "says: It says hello."]);

    let second =
        mcp.call("revise", json!({ "branch": format!("origin/{branch}"), "note": "SAY-BYE" }));
    assert_eq!(second["follows_up"], first);
    assert_eq!(mcp.call("status", json!({ "branch": branch }))["run_id"], second["run_id"]);
    mcp.once(text(&second["run_id"]), "succeeded");
    assert_eq!(mcp.call("status", json!({ "branch": branch }))["run_id"], second["run_id"]);
    assert_mentions(&shown(&model.last_request("SAY-BYE"), "assistant"), &["It says hello."]);
    assert_eq!(alice.at_origin(&format!("show {branch}:greeting")), "hello\nbye\n");
}

#[test]
fn on_a_fleet_it_has_its_persons_rights_and_pages_their_runs() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let [alice, bob, viewer] = [("alice", "member"), ("bob", "member"), ("vi", "viewer")]
        .map(|(name, role)| fleet.person(name, role));
    alice.detach_batch(&["true"; 25], &[]);
    eventually("the batch's runs", || alice.json(&["runs"])["runs"].get(24).cloned());
    let mut mcp = Mcp::start(&alice, &[]);
    let first = mcp.call("list", json!({}));
    let second = mcp.call("list", json!({ "after": first["next"] }));
    let ids =
        [&first, &second].map(|page| each(&page["runs"], "run_id").as_array().unwrap().clone());
    assert_eq!((ids[0].len(), &second["next"]), (20, &Value::Null));
    assert_eq!(json!(ids.concat()), each(&alice.json(&["runs"])["runs"], "run_id"));

    let mut as_bob = Mcp::start(&bob, &[]);
    assert_eq!(as_bob.call("list", json!({}))["runs"], json!([]));
    assert_mentions(&as_bob.refusal("cancel", json!({ "run": ids[0][0] })), &["someone else's"]);
    assert_mentions(&Mcp::start(&viewer, &[]).refusal("start", start("true")), &["is a viewer"]);
}

#[test]
fn a_clone_that_waits_for_a_runner_is_named_at_once_and_can_be_waited_for_or_withdrawn() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let alice = fleet.person("alice", "member");
    let repo = format!("{}/team/app.git", alice.with_origin().home().display());
    let mut mcp = Mcp::start(&alice, &[]);
    let calls = [(); 2]
        .map(|()| mcp.begin("start", json!({ "graph": "g", "prompt": "true", "repo": repo })));
    let [kept, withdrawn] = calls.map(|call| mcp.answer_to(call));
    assert_eq!(kept["state"], "launching");
    assert_eq!(mcp.call("cancel", json!({ "run": withdrawn["run_id"] }))["state"], "cancelled");

    let _runner = fleet.quick_runner("only", "1");
    let run = mcp.once(text(&kept["run_id"]), "succeeded")["run_id"].take();
    assert_eq!(each(&alice.json(&["runs"])["runs"], "run_id"), json!([run]));
}

#[test]
fn skill_install_registers_the_server_only_when_it_is_told_to() {
    let _machine = shared_machine();
    let project = Project::new();
    let install = |flags: &[&str]| {
        each(&project.json(&[&["skill", "install"], flags].concat())["mcp"], "status")
    };
    assert_eq!(install(&[]), json!(["not_registered", "not_registered"]));
    Terminal::start(&project, &["skill", "install", "--no-mcp"]).exits(0);
    project.sh("test ! -e ~/.claude.json; test ! -e ~/.codex");

    let mut terminal = Terminal::start(&project, &["skill", "install"]);
    terminal.once_it_shows("config of claude").press("\n");
    terminal.once_it_shows("config of codex").press("y\n");
    terminal.exits(0);
    project.sh(
        "test ! -e ~/.claude.json; sed -i 's/\"mcp\"/\"mcp\", \"--local\"/' ~/.codex/config.toml",
    );
    assert_eq!(install(&["--mcp"]), json!(["registered", "already_registered"]));
    assert_eq!(install(&["--mcp"]), json!(["already_registered", "already_registered"]));
    assert_mentions(&project.sh("codex mcp get hexfleet"), &[HEXFLEET, "mcp --local"]);

    let bare = Project::new().with("PATH", "/nowhere");
    assert_mentions(&bare.refusal(&["skill", "install", "--mcp"]), &["neither claude nor codex"]);
}
