//! The real claude and codex, with the providers that companies use.

use serde_json::{Value, json};

use crate::rig::*;

fn model() -> Model {
    Model::start(
        &json!([{ "match": "THE-TASK", "steps": [{ "shell": "echo aws is ${AWS_SECRET_ACCESS_KEY:-absent}" }, { "text": "Done." }] }]),
    )
}

/// For each cloud: its `sandbox.env`, a secret that logs in, and a part of its path.
fn clouds(url: &str) -> [(Value, (&'static str, String), &'static str); 3] {
    let google = json!({
        "type": "external_account",
        "audience": "//iam.googleapis.com/projects/1/locations/global/workloadIdentityPools/p/providers/p",
        "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
        "token_url": format!("{url}/token"),
        "credential_source": { "file": "/etc/hostname" },
    });
    [
        (
            json!({ "CLAUDE_CODE_USE_BEDROCK": "1", "AWS_REGION": "us-east-1", "ANTHROPIC_BEDROCK_BASE_URL": url, "AWS_EC2_METADATA_DISABLED": "true" }),
            ("AWS_BEARER_TOKEN_BEDROCK", "dummy-bedrock-token".to_owned()),
            "/invoke-with-response-stream",
        ),
        (
            json!({
                "CLAUDE_CODE_USE_VERTEX": "1", "CLOUD_ML_REGION": "global", "ANTHROPIC_VERTEX_PROJECT_ID": "p",
                "ANTHROPIC_VERTEX_BASE_URL": format!("{url}/v1"), "METADATA_SERVER_DETECTION": "none",
                // Otherwise claude takes a token only from Google itself, and not from the scripted model.
                "CLAUDE_CODE_SKIP_GOOGLE_CREDENTIAL_CHECK": "1",
            }),
            ("GOOGLE_APPLICATION_CREDENTIALS", google.to_string()),
            ":streamRawPredict",
        ),
        (
            json!({ "CLAUDE_CODE_USE_FOUNDRY": "1", "ANTHROPIC_FOUNDRY_BASE_URL": format!("{url}/anthropic") }),
            ("ANTHROPIC_FOUNDRY_API_KEY", "dummy-foundry-key".to_owned()),
            "/anthropic/v1/messages",
        ),
    ]
}

fn auth_finding(project: &Project, name: &str) -> String {
    let said = project.sh("$HEXFLEET doctor || true");
    said.lines()
        .find(|line| line.contains("auth") && line.contains(name))
        .unwrap_or(&said)
        .to_owned()
}

#[test]
fn claude_logs_in_to_each_cloud_with_a_runners_secret_and_with_a_persons() {
    let _machine = shared_machine();
    let (fleet, model) = (Fleet::start(), model());
    let project = fleet.person("ada", "member");
    for (env, (name, value), path) in clouds(&model.url) {
        project.write(".hex/config.yaml", json!({ "sandbox": { "env": env } }).to_string());
        project.write("../secret", &value);
        project.one_agent("claude", "");
        for is_personal in [false, true] {
            let mut runner = fleet.runner_command(&format!(
                "{}-{is_personal}",
                name.to_lowercase().replace('_', "-")
            ));
            runner.args(["--image", AGENT_IMAGE]);
            if is_personal {
                project.sh(&format!("$HEXFLEET secret set {name} < ../secret"));
            } else {
                runner.args(["--secret", name]).env(name, &value);
            }
            let runner = Fleet::ready(&mut runner);
            project.once_runners_number(1);
            assert_mentions(
                &auth_finding(&project, "claude on the fleet"),
                &[if is_personal { "of your own" } else { "offered by" }],
            );

            assert_eq!(project.run("THE-TASK", 0)["usage"]["total"]["output_tokens"], 20, "{name}");
            let request = model.last_request("THE-TASK");
            let headers = &request["headers"];
            assert!(text(&request["path"]).contains(path), "{request}");
            assert!(
                headers["authorization"].is_string() || headers["x-api-key"].is_string(),
                "{request}"
            );
            runner.signal(rustix::process::Signal::TERM);
            runner.exits(0);
        }
    }
}

#[test]
fn a_runners_cloud_keys_stay_away_from_an_agent_that_does_not_use_that_cloud() {
    let _machine = shared_machine();
    let (fleet, model) = (Fleet::start(), model());
    let mut runner = fleet.runner_command("only");
    runner.args(["--image", AGENT_IMAGE, "--secret", "ANTHROPIC_API_KEY,AWS_SECRET_ACCESS_KEY"]);
    let _runner =
        Fleet::ready(runner.envs([Model::KEYS[0], ("AWS_SECRET_ACCESS_KEY", "dummy-aws-key")]));
    let project = fleet.project();
    project.write(".hex/config.yaml", model.config());
    project.one_agent("claude", "").run("THE-TASK", 0);
    assert_mentions(&shown(&model.last_request("THE-TASK"), "tool_result"), &["aws is absent"]);
}

#[test]
fn codex_uses_its_own_provider_locally_and_on_a_fleet() {
    let _machine = shared_machine();
    let (fleet, model) = (Fleet::start(), model());
    let toml = format!(
        "model_provider = 'corp'\n[model_providers.corp]\nname = 'Corp'\nbase_url = '{}/corp/v1'\nenv_key = 'CORP_KEY'\n",
        model.url
    );
    let worker =
        "workers: {codex: {kind: codex, model: corp-deployment, credentials: [CORP_KEY]}}\n";

    let local = Project::new();
    local.write("../.codex/config.toml", &toml);
    local.write(".hex/config.yaml", worker);
    assert_mentions(&auth_finding(&local, "codex"), &["`corp` needs CORP_KEY"]);
    let local = local.with("CORP_KEY", "dummy-corp-key");
    assert_mentions(&auth_finding(&local, "codex"), &["CORP_KEY is set"]);

    let (remote, _runner) = (fleet.person("ada", "member"), fleet.runner("only", &[]));
    remote.write(".hex/harness/.codex/config.toml", &toml);
    remote.write(
        ".hex/config.yaml",
        format!("{worker}harness: .hex/harness\nsandbox: {{image: '{AGENT_IMAGE}'}}"),
    );
    remote.sh("echo dummy-corp-key | $HEXFLEET secret set CORP_KEY");
    for project in [local, remote] {
        let status = project.one_agent("codex", "").run("THE-TASK", 0);
        assert_eq!(status["usage"]["by_model"]["corp-deployment"]["tokens"], 300);
        assert_eq!(model.last_request("THE-TASK")["path"], "/corp/v1/responses");
    }
}
