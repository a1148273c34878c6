//! People's own secrets.

use serde_json::json;

use crate::rig::*;

const KEY: &str = "dummy-key-of-alice-0123456789";
const LINES: &str = "-----BEGIN DUMMY KEY-----\nfirst-line-of-the-dummy-key\nsecond-line-of-the-dummy-key\n-----END DUMMY KEY-----\n";

#[test]
fn a_secret_that_an_agent_prints_is_nowhere_in_the_journal_blobs_logs_or_spans() {
    let _machine = shared_machine();
    let collector = Collector::start();
    let fleet = Fleet::with_env(
        "",
        &[
            ("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.http),
            ("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true"),
            ("OTEL_BSP_SCHEDULE_DELAY", "100"),
            ("HEXFLEET_LOG", "hexfleet=debug"),
        ],
    );
    let model = Model::start(&json!([{ "match": "Show", "steps": [
        { "shell": format!("echo key $ANTHROPIC_API_KEY, as {KEY}; echo \"$DEPLOY_KEY\" | nl; echo the log goes on") },
        { "text": format!("It is {KEY}.") },
    ] }]));
    let (runner, alice) = (fleet.agent_runner("only", &[]), fleet.person("alice", "member"));
    alice.write("../key", LINES);
    alice.sh(&format!("ANTHROPIC_API_KEY={KEY} $HEXFLEET secret set ANTHROPIC_API_KEY; $HEXFLEET secret set DEPLOY_KEY < ~/key"));
    alice.write(".hex/config.yaml", model.config());
    // The real claude also finds its way through the proxy.
    alice.graph("a: {agent: {role: claude, prompt: Show, context: continue}, on: {done: end}, sandbox: {secrets: [DEPLOY_KEY], network: [127.0.0.1]}}");
    let status = alice.run("", 0);
    assert_mentions(
        &shown(&model.last_request("Show"), "tool_result"),
        &[&format!("key {KEY}"), "second-line-of"],
    );
    collector.tree(&status, 7);

    let stored = walkdir::WalkDir::new(fleet.dir())
        .into_iter()
        .flatten()
        .filter_map(|file| std::fs::read(file.path()).ok());
    let stored: String = stored.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).collect();
    let output = alice.hexfleet(&["logs", "last", "--full"]).exits(0).stdout();
    for place in [&stored, &output, &collector.received()] {
        assert_mentions(
            place,
            &["[secret ANTHROPIC_API_KEY]", "[secret DEPLOY_KEY]", "the log goes on"],
        );
    }
    let everything =
        [stored, output, collector.received(), runner.stderr(), fleet.coordinator.stderr()]
            .concat();
    assert!(!everything.contains(KEY) && !everything.contains("line-of-the-dummy"));
}

#[test]
fn a_secret_is_for_its_owners_attempts_alone_and_outlasts_a_change_of_key() {
    let _machine = shared_machine();
    let mut fleet = Fleet::start();
    let [alice, bob] = ["alice", "bob"].map(|name| fleet.person(name, "member"));
    let _runner = Fleet::ready(
        fleet.runner_command("only").args(["--secret", "ANTHROPIC_API_KEY"]).envs(Model::KEYS),
    );
    alice.sh(&format!("echo {KEY} | $HEXFLEET secret set CLAUDE_CODE_OAUTH_TOKEN; echo {KEY} | $HEXFLEET secret set NPM_TOKEN"));
    assert_eq!(bob.json(&["secret", "list"])["secrets"], json!([]));
    let script = r#"echo "{\"type\": \"result\", \"result\": \"$ANTHROPIC_API_KEY/$CLAUDE_CODE_OAUTH_TOKEN/$NPM_TOKEN\"}""#;
    for (person, gets) in
        [(&alice, "/[secret CLAUDE_CODE_OAUTH_TOKEN]/"), (&bob, "[secret ANTHROPIC_API_KEY]//")]
    {
        person
            .stand_in("claude", script)
            .graph("a: {agent: {role: claude, prompt: x}, on: {done: end}}");
        assert_eq!(person.run("", 0)["result"], gets);
        person.graph("a: {agent: {prompt: 'echo ${#NPM_TOKEN}'}, on: {done: end}, sandbox: {secrets: [NPM_TOKEN]}}");
    }
    assert_mentions(
        text(&bob.status(&bob.detach(""))["waiting_for"]),
        &["lacks --secret NPM_TOKEN"],
    );

    let mut restart_with = |variables: &[(&str, &str)]| {
        variables.iter().for_each(|(name, value)| fleet.set(name, value));
        fleet.coordinator.kill();
        fleet.restart_coordinator();
    };
    restart_with(&[("HEXFLEET_ADMIN_TOKEN", "another-admin-token")]);
    assert_mentions(
        text(&alice.run("", 1)["why"]),
        &["NPM_TOKEN of alice cannot be decrypted", "HEXFLEET_SECRETS_KEY"],
    );
    restart_with(&[("HEXFLEET_SECRETS_KEY", &format!("a-new-key,{TOKEN}"))]);
    assert_eq!(alice.run("", 0)["result"], KEY.len().to_string());
    assert_eq!(
        each(&alice.json(&["secret", "remove", "NPM_TOKEN"])["secrets"], "name"),
        json!(["CLAUDE_CODE_OAUTH_TOKEN"])
    );
}

#[test]
fn a_login_that_attempts_cannot_share_is_refused_with_the_alternative() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let codex = json!({ "tokens": { "id_token": "dummy", "refresh_token": "dummy" } }).to_string();
    let claude = json!({ "claudeAiOauth": { "refreshToken": "dummy" } }).to_string();
    for (value, remedy) in
        [(&*codex, "CODEX_API_KEY"), (&claude, "claude setup-token"), ("abc", "cannot be masked")]
    {
        assert_mentions(
            &fleet.project().with("LOGIN", value).refusal(&["secret", "set", "LOGIN"]),
            &[remedy],
        );
    }
    assert!(!fleet.project().refusal(&["secret", "set", "A=dummy-value"]).contains("dummy-value"));
    let runner = Process::start(
        fleet.runner_command("only").args(["--secret", "LOGIN"]).env("LOGIN", codex),
    );
    assert_mentions(&runner.exits(2).stderr(), &["--secret LOGIN", "CODEX_API_KEY"]);
}

#[test]
fn a_later_attempt_masks_what_an_earlier_one_left_in_an_ignored_file() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let alice = fleet.person("alice", "member");
    let _runner = Fleet::ready(
        fleet.runner_command("only").args(["--secret", "ANTHROPIC_API_KEY"]).envs(Model::KEYS),
    );
    alice.sh(&format!(
        "echo .env > .gitignore; echo {KEY} | $HEXFLEET secret set CLAUDE_CODE_OAUTH_TOKEN"
    ));
    alice.stand_in("claude", "echo $CLAUDE_CODE_OAUTH_TOKEN $ANTHROPIC_API_KEY > .env; cat claude/success.jsonl").graph(
        "a: {agent: {role: claude, prompt: x}, on: {done: b}, sandbox: {secrets: [ANTHROPIC_API_KEY]}}
         b: {agent: {prompt: 'cat .env'}, on: {done: end}}",
    );
    assert_eq!(
        alice.run("", 0)["result"],
        "[secret CLAUDE_CODE_OAUTH_TOKEN] [secret ANTHROPIC_API_KEY]"
    );
}
