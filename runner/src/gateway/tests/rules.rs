//! Who gets which key, and what is passed on.

use hexfleet_kernel::config::{Worker, WorkerKind};
use hexfleet_kernel::sandbox::Network;

use super::*;

#[tokio::test]
async fn the_key_replaces_the_token_and_no_header_or_query_can_steer_it() {
    let mut scene = Scene::new().await;
    let request = scene.post(&format!("{MESSAGES}?beta=true&api_base=x")).json(&request());
    let steering = ["host", "x-forwarded-host", "openai-project", "cookie", "proxy-authorization"];
    let request =
        steering.iter().fold(request, |request, name| request.header(*name, "other.test"));
    let (Asked { head, .. }, _) = scene.send(request.header("anthropic-beta", "b")).await;
    assert_eq!(head.uri, "/v1/messages?beta=true");
    assert!(head.headers["x-api-key"] == KEY && head.headers["anthropic-beta"] == "b");
    let sent = format!("{:?}", head.headers);
    assert!(!sent.contains("other.test") && !sent.contains(&scene.pass.token), "{sent}");
}

#[tokio::test]
async fn another_attempts_token_is_refused() {
    let (mut scene, other) = (Scene::new().await, Scene::new().await);
    let borrowed =
        Scene { address: scene.address.clone(), ..other }.post(MESSAGES).json(&request());
    assert_eq!(scene.refusal(borrowed).await.0, 401);
}

#[tokio::test]
async fn only_routes_to_a_model_pass() {
    let mut scene = Scene::new().await;
    for line in [
        "POST /anthropic/v1/messages/batches",
        "POST /anthropic/v1/files",
        "GET /anthropic/v1/messages",
        "GET /openai/v1/responses/resp_1",
        "POST /openai/v1/batches",
        "POST /openai/v1/messages",
        "POST /anthropic/v1/messages/../files",
        "POST /anthropic/v1/messages%2f..%2ffiles",
        "POST //other.test/anthropic/v1/messages",
        "POST http://other.test/anthropic/v1/messages",
        "CONNECT other.test:443",
    ] {
        assert_eq!(scene.raw(line, "").await, "404", "{line}");
    }
    let upgrade = "connection: upgrade\r\nupgrade: websocket\r\n";
    assert_eq!(scene.raw("GET /openai/v1/responses", upgrade).await, "426");
    let background = scene.post(RESPONSES).json(&json!({ "model": "m", "background": true }));
    assert_eq!(scene.refusal(background).await.0, 403);
    assert_eq!(scene.refusal(scene.post(MESSAGES).body("[1]")).await.0, 400);

    let (asked, response) = scene.ask("anthropic/v1/messages/count_tokens", &request()).await;
    asked.answer(200, &[], r#"{"input_tokens":5}"#);
    assert_eq!(response.await.text().await.unwrap(), r#"{"input_tokens":5}"#);
    assert_eq!(scene.totals().await.tokens, 0);
}

#[tokio::test]
async fn an_oversized_request_is_refused_before_its_body_has_come() {
    let mut scene = Scene::new().await;
    assert_eq!(
        scene.raw(&format!("POST /{MESSAGES}"), "content-length: 9000000000\r\n").await,
        "413"
    );

    let mut bomb = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    io::Write::write_all(&mut bomb, &[b' '; 1 << 20]).unwrap();
    let bomb = scene
        .post(MESSAGES)
        .header("content-encoding", "gzip")
        .body(bomb.finish().unwrap().repeat(40));
    assert_eq!(scene.refusal(bomb).await.0, 413);
    assert_eq!(scene.refusal(scene.post(MESSAGES).body("0,".repeat(2 << 20))).await.0, 413);
}

#[tokio::test]
async fn neither_a_redirect_nor_an_echo_gives_the_key_away() {
    let mut scene = Scene::new().await;
    let (asked, response) = scene.ask(MESSAGES, &request()).await;
    asked.answer(307, &[("location", "/elsewhere")], "");
    assert_eq!(response.await.status(), 502);
    assert!(scene.asked.is_empty());

    for (status, echo) in [(401, "dummy-real-***1234"), (403, KEY), (500, KEY)] {
        let (asked, response) = scene.ask(MESSAGES, &request()).await;
        asked.answer(
            status,
            &[("request-id", KEY), ("x-echo", KEY), ("retry-after", "7")],
            format!("bad key {echo}"),
        );
        let response = response.await;
        assert!(response.status() == status && response.headers()["retry-after"] == "7");
        let got = format!("{:?}", response.headers()) + &response.text().await.unwrap();
        assert!(!got.contains("dummy-real"), "{got}");
    }
    let (asked, response) = scene.ask(MESSAGES, &request()).await;
    asked.stream(&[json!({ "type": "error", "error": { "message": KEY } })]);
    assert!(response.await.text().await.unwrap().contains(r#""[secret ANTHROPIC_API_KEY]""#));
    assert_eq!(scene.totals().await.tokens, 0);
}

#[tokio::test]
async fn only_allowed_models_pass_however_a_request_names_them() {
    let mut scene = Scene::new().await;
    scene.pass.gateway.limit_models(&AllowedModels::new(vec!["good-*".to_owned()]).unwrap());
    for body in [
        r#"{"model":"dear"}"#,
        r#"{"model":"good-1","mod\u0065l":"dear"}"#,
        r#"{"model":"good-1","fallbacks":[{"model":"dear"}]}"#,
        r#"{"model":"good-1","tools":[{"type":"advisor_20260301","model":"dear"}]}"#,
    ] {
        let (status, said) = scene.refusal(scene.post(MESSAGES).body(body)).await;
        assert!(
            status == 403 && said.contains("dear") && said.contains("good-*"),
            "{body}: {said}"
        );
    }
    assert_eq!(scene.pass.meter.notes().len(), 1);
    let (asked, _) =
        scene.send(scene.post(MESSAGES).body(r#"{"model":"dear","model":"good-1"}"#)).await;
    assert_eq!(asked.head.headers["content-length"], r#"{"model":"good-1"}"#.len().to_string());
}

#[tokio::test]
async fn the_providers_own_tools_are_refused_only_under_a_closed_network() {
    let searching = json!({ "model": "m", "tools": [{ "type": "web_search" }] });
    assert_eq!(Scene::new().await.ask(RESPONSES, &searching).await.0.body, searching);
    for network in [Network::None, Network::Hosts(vec!["pypi.org".to_owned()])] {
        let mut intent = intent_of(AgentWork::default());
        intent.sandbox.network = Some(network);
        let mut scene = Scene::of(&intent, secrets(&[])).await;
        let (status, said) = scene.refusal(scene.post(RESPONSES).json(&searching)).await;
        assert!(status == 403 && said.contains("sandbox.network"), "{said}");
    }
}

/// The keys behind the pass of `intent`, and the secrets that are left, with `token` for the stand-in.
fn issued(intent: &Intent, own: &[(&str, &str)]) -> (Vec<String>, Vec<String>) {
    let (gateway, mut own) =
        (Arc::new(gateway("http://unused.test", &secrets(&[])).unwrap()), secrets(own));
    let pass = gateway.issue(intent, None, &mut own, &Meter::default()).unwrap();
    let keys = pass
        .iter()
        .flat_map(|pass| &pass.keys)
        .map(|(provider, key)| format!("{provider} {}", key.value()));
    let left = own.names().map(|name| match own.get(name).unwrap() {
        value if pass.as_ref().is_some_and(|pass| pass.token == *value) => format!("{name} token"),
        value => format!("{name} {value}"),
    });
    (keys.collect(), left.collect())
}

#[test]
fn an_attempt_gets_a_token_wherever_it_would_have_got_a_key() {
    let worker = Worker { kind: WorkerKind::Claude, ..Worker::default() };
    let claude = intent_of(AgentWork { worker, ..AgentWork::default() });
    let (runners, token) = (format!("anthropic {KEY}"), "ANTHROPIC_API_KEY token".to_owned());
    assert_eq!(issued(&claude, &[]), (vec![runners.clone()], vec![token.clone()]));

    let own = [("ANTHROPIC_AUTH_TOKEN", "own"), ("CLAUDE_CODE_OAUTH_TOKEN", "plan")];
    assert_eq!(issued(&claude, &own), (vec!["anthropic own".to_owned()], vec![token.clone()]));
    assert_eq!(
        issued(&claude, &own[1..]),
        (vec![], vec!["CLAUDE_CODE_OAUTH_TOKEN plan".to_owned()])
    );

    let mut check = crate::attempt::testing::intent();
    assert_eq!(issued(&check, &[("OPENAI_API_KEY", "own")]), (vec![], vec![]));
    check.sandbox.secrets = Some(vec!["ANTHROPIC_API_KEY".to_owned()]);
    assert_eq!(issued(&check, &[]), (vec![runners], vec![token]));
}

#[test]
fn a_runner_may_offer_no_way_round_its_gateway() {
    for offered in [
        ("CODEX_API_KEY", "x"),
        ("CLAUDE_CODE_OAUTH_TOKEN", "x"),
        ("OPENAI_BASE_URL", "x"),
        ("COPY", KEY),
    ] {
        let refused = gateway("http://unused.test", &secrets(&[offered])).err().unwrap();
        assert!(refused.to_string().starts_with(&format!("--secret {}", offered.0)));
    }
    assert!(gateway("http://unused.test", &secrets(&[("NPM_TOKEN", "x")])).is_ok());
}
