//! Named tokens, service accounts, and the board's sessions.

use serde_json::{Value, json};

use super::call;
use crate::rig::*;

fn token_of(made: &Value) -> &str {
    text(&made["token"])
}

#[test]
fn a_person_has_several_tokens_and_makes_none_that_is_worth_more_than_the_one_in_use() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let (admin, user) =
        (fleet.project(), |made: &Value| fleet.project().with("HEXFLEET_TOKEN", token_of(made)));
    let [desk, laptop] = ["desk", "laptop"]
        .map(|name| admin.json(&["token", "create", "alice", "--name", name, "--expires", "1day"]));
    assert_mentions(
        &admin.refusal(&["token", "create", "alice", "--name", "desk"]),
        &["--name desk"],
    );
    let script = user(&laptop).json(&[
        "token",
        "create",
        "--name",
        "script",
        "--role",
        "admin",
        "--expires",
        "never",
    ]);
    assert_eq!(
        json!([script["name"], script["role"], script["expires_at_ms"]]),
        json!(["alice", "member", laptop["expires_at_ms"]])
    );
    assert_mentions(
        &user(&desk).refusal(&["token", "create", "bob", "--name", "x"]),
        &["needs the role admin"],
    );
    let reader = user(&desk).json(&["token", "create", "--name", "reader", "--role", "viewer"]);
    assert_mentions(
        &user(&reader).refusal(&["token", "revoke", "--name", "desk"]),
        &["higher role"],
    );
    let run = user(&script).one_script().detach("true");
    assert_eq!(user(&desk).status("last")["run_id"], run);

    let left = user(&desk).json(&["token", "revoke", "--name", "laptop"])["tokens"].take();
    assert_eq!(each(&left, "token_name"), json!(["desk", "laptop", "reader", "script"]));
    assert_eq!(each(&left, "state"), json!(["active", "revoked", "active", "revoked"]));
    assert_mentions(&user(&script).refusal(&["runs"]), &["it was revoked"]);
    admin.json(&["token", "revoke", "alice"]);
    assert_mentions(&user(&reader).refusal(&["runs"]), &["it was revoked"]);
}

#[test]
fn a_service_account_runs_with_its_own_secrets_and_neither_signs_in_nor_makes_tokens() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let (_runner, admin) = (fleet.quick_runner("only", "1"), fleet.project());
    let made = admin.json(&["token", "create", "nightly", "--service", "--expires", "never"]);
    let robot = fleet.project().with("HEXFLEET_TOKEN", token_of(&made));
    robot.sh("echo its-own | $HEXFLEET secret set WORD");
    robot.graph(
        "a: {agent: {prompt: 'echo ${#WORD}; exit'}, sandbox: {secrets: [WORD]}, on: {done: end}}",
    );
    let status = robot.run("", 0);
    assert_eq!(json!([status["owner"], status["result"]]), json!(["nightly", "7"]));

    assert_mentions(&robot.refusal(&["token", "create", "--name", "more"]), &["service account"]);
    assert_eq!(call(&fleet, token_of(&made), "POST", "/v1/session", &json!({})).0, 403);
    fleet.token("alice", "member");
    assert_mentions(
        &admin.refusal(&["token", "create", "alice", "--name", "ci", "--service"]),
        &["alice is a person"],
    );
    assert_eq!(each(&admin.json(&["token", "list"])["tokens"], "service"), json!([false, true]));
}

#[test]
fn the_boards_cookie_holds_a_session_that_can_be_ended_alone() {
    let _machine = shared_machine();
    let mut fleet = Fleet::start();
    let (admin, token) = (fleet.project(), fleet.token("alice", "member"));
    let browser = Browser::signed_in(&fleet.server, &token);
    let cookie = || text(&browser.get("/cookie")[0]["value"]).to_owned();
    let status_with =
        |fleet: &Fleet, secret: &str| call(fleet, secret, "GET", "/v1/me", &json!({})).0;
    let first = cookie();
    assert!(first != token && status_with(&fleet, &first) == 200);
    browser.press("Sign out").sees("Token");
    assert_eq!([&first, &token].map(|secret| status_with(&fleet, secret)), [401, 200]);

    // An earlier release has left the token itself there.
    let port = fleet.server.rsplit(':').next().unwrap();
    browser.add_cookie(&format!("hexfleet-{port}"), &token);
    browser.open(&format!("{}/pool", fleet.server)).sees("alice · member");
    assert_ne!(cookie(), token);
    let open = admin.json(&["token", "list"])["sessions"].take();
    assert_eq!(each(&open, "name"), json!(["alice"]));
    admin.json(&["token", "revoke", "alice", "--name", text(&open[0]["token_name"])]);
    browser.open(&fleet.server).sees("it was revoked");

    browser.sign_in(&fleet.server, TOKEN);
    fleet.coordinator.kill();
    fleet.restart_coordinator();
    assert_eq!(status_with(&fleet, &cookie()), 200);
    fleet.coordinator.kill();
    fleet.set("HEXFLEET_ADMIN_TOKEN", "another-admin-token");
    fleet.restart_coordinator();
    browser.open(&fleet.server).sees("the admin token has changed");
}
