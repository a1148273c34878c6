//! Who may do what: tokens, roles, `login`, and the API's limits and description.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::people::routes::{ROUTES, Route};
use crate::rig::*;

const ROLES: [&str; 3] = ["viewer", "member", "admin"];

pub(crate) fn document(fleet: &Fleet) -> Value {
    serde_json::from_str(&get(&format!("{}/v1/openapi.json", fleet.server)).unwrap().1).unwrap()
}

#[test]
fn every_route_against_no_token_an_expired_one_a_revoked_one_and_each_role() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let admin = fleet.project();
    let expired = admin.json(&["token", "create", "gone", "--role", "admin", "--expires", "1ms"]);
    let revoked = fleet.token("fired", "admin");
    admin.json(&["token", "revoke", "fired"]);
    let invalid = [None, Some(text(&expired["token"])), Some(&revoked), Some("hexfleet_unknown")];
    let tokens = ROLES.map(|role| fleet.token(&format!("a-{role}"), role));

    let (document, mut described) = (document(&fleet), BTreeSet::new());
    for (path, methods) in document["paths"].as_object().unwrap() {
        for (method, operation) in methods.as_object().unwrap() {
            let needs =
                operation["x-needs"].as_str().unwrap_or("anyone").trim_end_matches(" or attempt");
            described.insert(format!("{needs} {} {path}", method.to_uppercase()));
        }
    }
    assert_eq!(described, Route::all().map(|route| route.to_string()).collect());

    block_on(async {
        let http = http();
        for line @ Route { needs, method, path, .. } in Route::all() {
            let status = async |token: Option<&str>| {
                let request = http.request(
                    method.parse().unwrap(),
                    fleet.server.clone() + &path.replace(['{', '}'], ""),
                );
                let request =
                    token.into_iter().fold(request, |request, token| request.bearer_auth(token));
                request.json(&json!({})).send().await.unwrap().status().as_u16()
            };
            for token in invalid {
                let expected: &[u16] = match (needs, path) {
                    // This fleet has no single sign-on, and `sha256` is no digest.
                    (_, "/v1/sign-in/begin" | "/v1/sign-in/finish") => &[404],
                    (_, "/v1/logins/{sha256}") => &[400],
                    ("anyone", _) => &[200],
                    _ => &[401],
                };
                assert!(expected.contains(&status(token).await), "{line} with {token:?}");
            }
            for (rank, token) in tokens.iter().enumerate() {
                let expected: &[u16] = if needs == "anyone" || ROLES[..=rank].contains(&needs) {
                    &[200, 204, 400, 404]
                } else if needs == "signature" {
                    &[401]
                } else {
                    &[403]
                };
                let got = status(Some(token)).await;
                assert!(expected.contains(&got), "{line} gave a {} {got}", ROLES[rank]);
            }
        }
    });
}

#[test]
fn members_control_their_own_runs_and_every_action_names_its_actor() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let [alice, bob, viewer] = [("alice", "member"), ("bob", "member"), ("vi", "viewer")]
        .map(|(name, role)| fleet.person(name, role));
    let (hers, batch, his) =
        (alice.detach("true"), alice.detach_batch(&["true"], &[]), bob.detach("true"));

    for verb in [&["cancel", &hers][..], &["steer", &hers, "x"], &["batch", "cancel", &batch]] {
        assert_mentions(&bob.refusal(verb), &["someone else's"]);
    }
    assert_mentions(&viewer.refusal(&["run", "g", "-p", "true"]), &["is a viewer"]);
    assert_eq!(bob.status(&hers)["owner"], "alice");
    assert_eq!(each(&bob.json(&["runs"])["runs"], "run_id"), json!([his]));
    assert_eq!(alice.status("last")["owner"], "alice");
    eventually("all runs", || viewer.json(&["runs"])["runs"].get(2).cloned());

    alice.json(&["steer", &hers, "x"]);
    fleet.project().json(&["cancel", &hers]);
    assert_eq!(
        each(&bob.lines(&["events", &hers]), "actor/user"),
        json!(["alice", "alice", "admin"])
    );
    assert_eq!(bob.json(&["prune", "--all", "--everyone"])["removed"], json!([]));
    assert_eq!(alice.json(&["prune", "--all"])["removed"], json!([hers]));
    let pool = fleet.project().lines(&["pool", "events"]);
    assert_eq!(
        (each(&pool, "events/0/identity/name"), each(&pool, "actor/user")),
        (json!(["alice", "bob", "vi"]), json!(["admin", "admin", "admin"]))
    );
}

#[test]
fn a_login_is_private_and_lasts_until_its_token_is_revoked() {
    let _machine = shared_machine();
    let mut fleet = Fleet::start();
    let (admin, token, user) = (fleet.project(), fleet.token("alice", "member"), Project::new());
    assert_mentions(&admin.refusal(&["token", "create", "alice"]), &["token revoke alice"]);
    assert_mentions(&user.refusal(&["login", &fleet.server]), &["pipe it in"]);
    let said = user.sh(&format!(
        "echo {token} | $HEXFLEET login {}/; stat -c %a ~/.config/hex/logins.json",
        fleet.server
    ));
    assert_mentions(&said, &["as alice (member)", "\n600\n"]);

    fleet.coordinator.kill();
    fleet.restart_coordinator();
    assert_eq!(user.status(&user.one_script().detach("true"))["owner"], "alice");
    assert_eq!(user.json(&["run", "g", "-p", "echo here", "--local"])["result"], "here");
    assert_mentions(
        &user.refusal(&["runs", "--server", &format!("http://{}", closed_port())]),
        &["needs a token"],
    );
    assert_eq!(admin.sh(&format!("grep -rl {token} {} | wc -l", fleet.dir().display())), "0\n");

    assert_eq!(
        each(&admin.json(&["token", "revoke", "alice"])["tokens"], "state"),
        json!(["revoked"])
    );
    assert_mentions(&user.refusal(&["runs"]), &["it was revoked", "login"]);
    user.json(&["logout"]);
    assert_eq!(user.status("last")["result"], "here");
}

#[test]
fn one_persons_flood_is_refused_and_slows_nobody_else() {
    let _machine = shared_machine();
    let fleet = Fleet::with("", &["--rate-limit", "2"]);
    let (greedy, url) = (fleet.token("greedy", "member"), format!("{}/v1/me", fleet.server));
    block_on(async {
        let flood = (0..40).map(|_| http().get(&url).bearer_auth(&greedy).send());
        let answers = futures_util::future::try_join_all(flood).await.unwrap();
        let refused: Vec<_> = answers.iter().filter(|answer| answer.status() == 429).collect();
        assert!((1..=30).contains(&refused.len()) && refused[0].headers()["retry-after"] == "1");
        assert_eq!(http().get(&url).bearer_auth(TOKEN).send().await.unwrap().status(), 200);

        let huge = http()
            .post(format!("{}/v1/runs", fleet.server))
            .bearer_auth(TOKEN)
            .json(&" ".repeat(32 << 20));
        assert_eq!(huge.send().await.unwrap().status(), 413);
    });
}

#[test]
fn live_events_go_on_from_the_last_one_seen() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let run = fleet.project().one_script().detach("true");
    let (id, first) = fleet.live_events("0", |_| true).remove(0);
    assert_eq!(
        (text(&first["run_id"]), text(&first["entry"]["events"][0]["type"])),
        (run.as_str(), "run_created")
    );

    let _runner = fleet.quick_runner("only", "1");
    let rest = fleet.live_events(&id, |event| event.to_string().contains("run_finished"));
    assert_eq!(
        rest.iter().map(|(_, event)| event["entry"]["seq"].clone()).collect::<Vec<_>>(),
        [2, 3]
    );
}

#[test]
#[ignore = "`make test-long` runs it"]
fn long_schemathesis_finds_that_the_api_keeps_to_its_document() {
    let _machine = whole_machine();
    let fleet = Fleet::with("", &["--rate-limit", "100000"]);
    let (project, _runner) = (fleet.project(), fleet.quick_runner("only", "1"));
    project.wait_batch(&project.one_script().detach_batch(&["echo one"], &[]), 0);
    // Without names that exist, it would see little but 404.
    project.write("schemathesis.toml", "[parameters]\n'path.run' = 'last'\n'path.batch' = 'last'\n'path.attempt' = 'att_1'\n'path.runner' = 'only'\n");
    // Many requests fit the schema and are wrong all the same, as is a graph that cannot end. Fields
    // that are unknown are ignored on purpose, for the sake of newer clients. A stream never ends.
    let flags = "--checks all --exclude-checks positive_data_acceptance,negative_data_rejection \
        --exclude-path /v1/events --phases fuzzing --max-examples 25 --seed 1 --suppress-health-check all --no-color";
    let mut command = project.command("schemathesis");
    command.args([
        "run",
        &format!("{}/v1/openapi.json", fleet.server),
        "--header",
        &format!("Authorization: Bearer {TOKEN}"),
    ]);
    let report =
        Process::start(command.args(flags.split_whitespace())).succeeds_in_the_end().stdout();
    assert_mentions(&report, &[&format!("Tested: {}", ROUTES.lines().count() - 1)]);
}
