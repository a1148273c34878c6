//! `--provider`: keys stay in the runner, and every reply is metered on the wire.

use serde_json::{Value, json};

use crate::rig::*;

/// Prints each place in a sandbox that has one of the dummy keys, and then each that has a token.
/// The patterns do not match themselves.
const SEARCH: &str = r#"for wanted in 'dummy-[a-z]*-ke[y]' 'hexfleet-[0-9a-f]\{64\}'; do
    echo "places: $(grep -rlsa -D skip -e "$wanted" /proc/[0-9]*/environ /proc/[0-9]*/cmdline ~ /tmp /workspace /etc /run /hexfleet/shim | wc -l)."
done"#;

fn answering() -> Model {
    Model::start(&json!([{ "match": "ASK", "steps": [{ "text": "An answer." }] }]))
}

fn tokens(status: &Value) -> u64 {
    status["usage"]["total"]["tokens"].as_u64().unwrap()
}

fn notes(status: &Value) -> String {
    column(status, "notes").to_string()
}

fn keys_seen(model: &Model) -> Value {
    let mut keys: Vec<_> =
        model.requests().iter().map(|request| request["key_ends"].clone()).collect();
    keys.dedup();
    keys.into()
}

#[test]
fn the_real_agents_work_on_any_network_and_find_no_key() {
    let _machine = shared_machine();
    // It also makes a call of its own, which its CLI knows nothing of.
    let own_call = r#"exec 3<>/dev/tcp/$(echo "${ANTHROPIC_BASE_URL:-$OPENAI_BASE_URL}" | cut -d/ -f3 | tr : /)
        if [ "$ANTHROPIC_BASE_URL" ]; then route=anthropic/v1/messages; else route=openai/v1/chat/completions; fi
        body='{"model": "gpt-6-sol", "stream": true, "messages": [{"role": "user", "content": "ASK"}]}'
        printf 'POST /%s HTTP/1.0\r\nx-api-key: %s\r\ncontent-length: %s\r\n\r\n%s' $route "$ANTHROPIC_API_KEY$CODEX_API_KEY" ${#body} "$body" >&3
        grep -c -e 'dummy-[a-z]*-ke[y]' -e 'An answer' <&3 | sed 's/^/answers: /'"#;
    let model = Model::start(&json!([
        { "match": "THE-TASK", "steps": [{ "shell": "bash search.sh" }, { "text": "Done." }] },
        { "match": "ASK", "steps": [{ "text": "An answer." }] },
    ]));
    let fleet = Fleet::start();
    let (project, _runner) =
        (fleet.project(), fleet.gateway_runner("only", &model, &["--image", AGENT_IMAGE]));
    project.write("search.sh", format!("{SEARCH}\n{own_call}"));
    // No variable of a graph's can send the key elsewhere.
    let elsewhere = Model::start(&json!([]));

    for (agent, per_reply) in &Model::AGENTS[..2] {
        let variable = if *agent == "claude" { "ANTHROPIC_BASE_URL" } else { "OPENAI_BASE_URL" };
        for mut sandbox in
            [json!({ "network": "none" }), json!({ "network": ["127.0.0.1:9"] }), json!({})]
        {
            sandbox["env"] = json!({ variable: elsewhere.url });
            project.write(".hex/config.yaml", json!({ "sandbox": sandbox }).to_string());
            let before = model.served();
            let status = project.one_agent(agent, "").run("THE-TASK", 0);

            let found = shown(&model.last_request("THE-TASK"), "tool_result").replace("\\n", "\n");
            assert_mentions(&found, &["places: 0.", "answers: 1"]);
            assert_eq!(
                found.matches("places: 0.").count(),
                1,
                "the search finds the token: {found}"
            );
            assert_eq!(
                (model.served() - before, tokens(&status)),
                (3, 3 * per_reply),
                "{agent} {sandbox}"
            );
            assert_eq!(status["usage"]["total"]["cost_is_partial"], false, "{status}");
            assert!(
                notes(&status).contains("was not used") && !notes(&status).contains("refused"),
                "{status}"
            );
        }
    }
    assert_eq!(
        (keys_seen(&model), elsewhere.requests()),
        (json!(["hropic-key", "openai-key"]), vec![])
    );
    assert_eq!(project.json(&["usage"])["total"]["tokens"], 9 * (170 + 150));
}

#[test]
fn a_token_is_refused_from_another_attempt_and_once_its_own_has_ended() {
    let _machine = shared_machine();
    let (fleet, model) = (Fleet::start(), answering());
    let (project, _runner) = (fleet.project(), fleet.gateway_runner("only", &model, &[]));
    project.one_script();
    let first = project.detach(&format!(
        "{}; ask; echo; echo \"mine: $ANTHROPIC_API_KEY $ANTHROPIC_BASE_URL .\"; sleep 600",
        Model::ASK
    ));
    let printed = eventually("its token", || {
        let logs = project.hexfleet(&["logs", &first]).exits(0).stdout();
        Some(logs.split_once("mine: ")?.1.split_once(" .")?.0.to_owned())
    });
    let (token, url) = printed.split_once(' ').unwrap();
    let borrow = || {
        let status =
            project.run(&format!("{}; ask {token}; ask {token} {url}; true", Model::ASK), 0);
        assert_mentions(
            text(&status["history"][0]["result"]),
            &["401 Unauthorized", "Connection refused"],
        );
    };
    borrow();
    project.status_when(&first, |status| tokens(status) == 170);
    project.hexfleet(&["cancel", &first]).exits(0);
    assert_eq!(tokens(&project.wait(&first, 5)), 170);
    borrow();
    assert_eq!(model.served(), 1);
}

#[test]
fn a_personal_key_is_added_at_the_gateway_for_setup_agents_and_checks() {
    let _machine = shared_machine();
    let (fleet, model) = (Fleet::start(), answering());
    let _runner = fleet.gateway_runner("only", &model, &[]);
    let alice = fleet.person("alice", "member");
    alice.sh("echo dummy-personal-key | $HEXFLEET secret set ANTHROPIC_API_KEY");
    let search = SEARCH.replace("-D skip ", "");
    alice.write(
        "try.sh",
        format!(
            "{}\nask | grep 'An answer' && ({search}) | head -n 1 | grep 'places: 0.'",
            Model::ASK
        ),
    );
    alice.write(
        ".hex/config.yaml",
        "sandbox: {network: none, secrets: [ANTHROPIC_API_KEY], setup: [sh, try.sh]}",
    );
    alice.graph("a: {agent: {prompt: 'sh try.sh'}, on: {done: b}}\nb: {command: {run: [sh, try.sh]}, on: {passed: end}}");
    let status = alice.run("", 0);
    assert_eq!(
        (model.served(), tokens(&status), keys_seen(&model)),
        (3, 510, json!(["rsonal-key"]))
    );

    // A `command` worker need not name the key, and a check that names none gets no way to the gateway.
    alice.write(".hex/config.yaml", "{}");
    alice.one_script().run("sh try.sh", 0);
    assert_eq!((model.served(), keys_seen(&model)), (4, json!(["rsonal-key"])));
    alice.graph("a: {command: {run: [sh, -c, 'test -z $ANTHROPIC_BASE_URL$ANTHROPIC_API_KEY']}, on: {passed: end}}").run("", 0);
}

#[test]
fn what_the_gateway_refuses_or_cannot_meter_is_noted() {
    let _machine = shared_machine();
    let model =
        Model::start(&json!([{ "match": "ASK", "steps": [{ "text": "Late.", "delay": 600 }] }]));
    let fleet = Fleet::start();
    let (project, _runner) = (fleet.project(), fleet.gateway_runner("only", &model, &[]));
    project.write(".hex/config.yaml", "sandbox: {network: none}");
    let post =
        r#"wget -qO- --header "x-api-key: $ANTHROPIC_API_KEY" $ANTHROPIC_BASE_URL/v1/messages"#;
    let script = format!(
        r#"head -c 40000000 /dev/zero | tr '\0' x > /tmp/large; {post} --post-file /tmp/large 2>&1 | grep 413 || exit 1
        {post} --post-data '{{"model": "m", "tools": [{{"type": "web_search_20250305"}}]}}' 2>&1 | grep 403 || exit 1
        {}; ask"#,
        Model::ASK
    );
    let run = project.one_script().detach(&script);
    eventually("the slow reply", || (model.served() == 1).then_some(()));
    project.hexfleet(&["cancel", &run]).exits(0);
    assert_eq!(project.wait(&run, 5)["usage"]["total"]["output_tokens"], 99);
    assert_mentions(
        &project.hexfleet(&["status", &run]).exits(0).stdout(),
        &["larger than 32 MiB", "web_search_20250305", "charged at its cap"],
    );
}

#[test]
fn an_admin_limits_the_models() {
    let _machine = shared_machine();
    let (fleet, model) = (Fleet::start(), answering());
    let (admin, _runner) = (fleet.project(), fleet.gateway_runner("only", &model, &[]));
    let alice = fleet.person("alice", "member");
    let limit = ["pool", "set", "--models", "claude-haiku-*,gpt-6-*"];
    assert_mentions(&alice.refusal(&limit), &["admin"]);
    assert_eq!(admin.json(&limit)["models"], json!(["claude-haiku-*", "gpt-6-*"]));
    assert_mentions(&admin.refusal(&["pool", "set", "--models", "gpt 6"]), &["not a pattern"]);

    let ask = format!("{}; ask", Model::ASK);
    assert_mentions(&notes(&alice.run(&ask, 1)), &["does not allow the model", "claude-sonnet-5"]);
    alice.write(".hex/config.yaml", "workers: {dear: {kind: claude, model: opus}}");
    assert_mentions(
        &alice.one_agent("dear", "").refusal(&["run", "g", "-p", "x"]),
        &["`a` cannot run", "\"opus\"", "claude-haiku-*, gpt-6-*"],
    );
    assert_eq!(model.served(), 0);
    admin.json(&["pool", "set", "--models", "*"]);
    alice.one_script().run(&ask, 0);
}

#[test]
fn a_runner_says_what_is_wrong_with_its_provider_and_what_it_cannot_hide() {
    let _machine = shared_machine();
    let (fleet, model) = (Fleet::start(), answering());
    for (flags, said) in [
        (&["--provider", "openai"][..], "export OPENAI_API_KEY or CODEX_API_KEY"),
        (&["--provider", "gemini"], "`anthropic` or `openai`"),
        (&["--provider", "anthropic=corp"], "must look like https://"),
        (&["--provider", "anthropic", "--secret", "ANTHROPIC_API_KEY"], "a way round --provider"),
    ] {
        let mut runner = fleet.runner_command("wrong");
        let refused = Process::start(runner.args(flags).envs([Model::KEYS[0]])).exits(2);
        assert_mentions(&refused.stderr(), &[said]);
    }
    let runner = fleet.gateway_runner("bare", &model, &["--executor", "process"]);
    assert_mentions(&runner.stderr(), &["cannot hide the key"]);
    let project = fleet.project();
    project.one_script().run("test $(env | grep -c 'dummy-[a-z]*-ke[y]') = 0", 0);
    assert_mentions(
        &project.hexfleet(&["runners"]).exits(0).stdout(),
        &["anthropic (gateway),openai (gateway)"],
    );
}
