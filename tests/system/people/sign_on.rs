//! Single sign-on: with Gitea in Chromium, and with a scripted provider for what Gitea never gets wrong.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use parking_lot::Mutex;
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING as ES256, EcdsaKeyPair, KeyPair};
use serde_json::{Value, json};

use super::{audited, call};
use crate::rig::*;

/// Restarts the coordinator with single sign-on, and returns the board's address, which has a prefix.
fn turn_on(fleet: &mut Fleet, issuer: &str, client: impl FnOnce(&str) -> [String; 2]) -> String {
    let board = format!("{}/tools/fleet", fleet.server);
    let [id, secret] = client(&format!("{board}/sign-in/callback"));
    for (name, value) in [
        ("PUBLIC_URL", board.as_str()),
        ("OIDC_ISSUER", issuer),
        ("OIDC_CLIENT_ID", &id),
        ("OIDC_CLIENT_SECRET", &secret),
        ("OIDC_ADMINS", "team:Owners"),
        ("OIDC_MEMBERS", "team:devs"),
    ] {
        fleet.set(&format!("HEXFLEET_{name}"), value);
    }
    fleet.coordinator.kill();
    fleet.restart_coordinator();
    board
}

fn sign_on(browser: &Browser, page: &str, user: &str, is_first: bool) {
    browser.forget_cookies().open(page).press("Use single sign-on");
    log_in_at_gitea(browser, user, is_first);
}

/// Gitea asks each person's consent once.
fn log_in_at_gitea(browser: &Browser, user: &str, is_first: bool) {
    browser.fill("user_name", user).fill("password", &format!("{}\n", Gitea::PASSWORD));
    if is_first {
        browser.press("Authorize Application");
    }
}

#[test]
fn people_sign_in_through_gitea_to_the_board_and_to_the_cli_under_a_path_prefix() {
    let _machine = shared_machine();
    let (mut fleet, gitea, browser) =
        (Fleet::start(), Gitea::as_identity_provider(), Browser::start());
    let board = turn_on(&mut fleet, &format!("{}/", gitea.url()), |redirect| {
        gitea.register_client(redirect)
    });
    let (_runner, admin, user) = (fleet.quick_runner("only", "1"), fleet.project(), Project::new());

    sign_on(&browser, &format!("{board}/pool"), "owner", true);
    browser.sees("owner · admin");
    assert_eq!(browser.get("/url"), format!("{board}/pool"));
    sign_on(&browser, &board, "outsider", true);
    browser.sees("outsider is in no group that has a role");

    let mut login = user.hexfleet(&["login", &board]);
    let (code, link) = (login.wait_for("with the code "), login.wait_for("/sign-in/begin?"));
    browser.forget_cookies().open(&format!("{board}/sign-in/begin?{link}"));
    log_in_at_gitea(&browser, "colleague", true);
    browser.sees(code.trim_end_matches(':')).press("Approve").sees("The login is approved");
    assert_mentions(&login.exits(0).stdout(), &["as colleague (member)"]);

    // A rule takes the provider's groups.
    admin.json(&["access", "set", "*", "--read", "team:devs"]);
    let run = text(&admin.one_script().run("echo more >> notes.txt", 0)["run_id"]).to_owned();
    assert_eq!(user.status(&run)["owner"], "admin");
    for page in [
        "",
        "/pool",
        "/start",
        &format!("/runs/{run}"),
        &format!("/runs/{run}/changes"),
        &format!("/runs/{run}/attempts/att_1"),
    ] {
        browser.open(&format!("{board}{page}")).sees("colleague · member");
        let targets = "[...document.querySelectorAll('[href], [src], form')].flatMap(e => ['href', 'src', 'action'].map(a => e.getAttribute(a)))";
        assert_eq!(
            browser.eval(&format!(
                "{targets}.filter(to => to?.startsWith('/') && !to.startsWith('/tools/fleet/'))"
            )),
            json!([]),
            "{page}"
        );
    }
    browser.press("Sign out").sees("Use single sign-on");
    assert_eq!(user.status(&run)["owner"], "admin");

    // The next sign-on finds that the person has left, and their logins end with it.
    gitea.set_in_devs("colleague", false);
    sign_on(&browser, &board, "colleague", false);
    browser.sees("colleague is in no group that has a role");
    assert_mentions(&user.refusal(&["runs"]), &["no longer gives a role"]);
    assert_eq!(
        each(&audited(&fleet, &["--action", "sign_in"]), "person"),
        json!(["owner", "colleague", "colleague"])
    );

    sign_on(&browser, &board, "owner", false);
    browser.sees("owner · admin");
    let token = fleet.token("alice", "member");
    drop(gitea);
    fleet.coordinator.kill();
    fleet.restart_coordinator();
    browser.open(&board).sees("owner · admin").press("Sign out");
    browser.press("Use single sign-on").sees("the identity provider cannot be used");
    browser.fill("token", &token).press("Sign in").sees("alice · member");
}

/// It gives whichever ID token the test has made last.
struct Provider {
    site: Site,
    key: EcdsaKeyPair,
    next_token: Arc<Mutex<String>>,
}

fn new_key() -> EcdsaKeyPair {
    let random = SystemRandom::new();
    EcdsaKeyPair::from_pkcs8(
        &ES256,
        EcdsaKeyPair::generate_pkcs8(&ES256, &random).unwrap().as_ref(),
        &random,
    )
    .unwrap()
}

impl Provider {
    fn start() -> Self {
        let (key, next_token) = (new_key(), Arc::<Mutex<String>>::default());
        let (point, token) = (key.public_key().as_ref().to_vec(), Arc::clone(&next_token));
        let site = Site::with_headers(move |asked| {
            let url = format!("http://{}", asked.headers["host"]);
            let body = match asked.line.split(' ').nth(1).unwrap() {
                "/keys" => {
                    json!({ "keys": [{ "kty": "EC", "crv": "P-256", "x": BASE64.encode(&point[1..33]), "y": BASE64.encode(&point[33..]) }] })
                }
                // The client is registered to send its secret in the body.
                "/token" if asked.headers.contains_key("authorization") => {
                    let refusal = json!({ "error": "invalid_client" }).to_string();
                    return (401, "Content-Type: application/json\r\n".to_owned(), refusal.into());
                }
                "/token" => {
                    json!({ "access_token": "dummy", "token_type": "bearer", "id_token": *token.lock() })
                }
                "/me" => json!({ "sub": "1", "groups": ["team:devs"] }),
                _ => json!({
                    "issuer": format!("{url}/"), "authorization_endpoint": format!("{url}/authorize"),
                    "token_endpoint": format!("{url}/token"), "jwks_uri": format!("{url}/keys"),
                    "userinfo_endpoint": format!("{url}/me"), "response_types_supported": ["code"],
                    "subject_types_supported": ["public"], "id_token_signing_alg_values_supported": ["ES256", "none"],
                }),
            };
            (200, "Content-Type: application/json\r\n".to_owned(), body.to_string().into())
        });
        Self { site, key, next_token }
    }

    /// Begins a sign-on for `ada`, and returns what her browser would come back with. `changes` replace
    /// claims, and with no `key` the token is not signed.
    fn vouch(&self, fleet: &Fleet, changes: &Value, key: Option<&EcdsaKeyPair>) -> Value {
        let begun: Value =
            call(fleet, "", "POST", "/v1/sign-in/begin", &json!({})).1.parse().unwrap();
        let url = url::Url::parse(text(&begun["url"])).unwrap();
        let asked = |name| url.query_pairs().find(|(key, _)| key == name).unwrap().1.into_owned();
        assert_eq!(
            [asked("code_challenge_method"), asked("scope")],
            ["S256", "openid profile email"]
        );
        let now = hexfleet_protocol::now().0 / 1000;
        let mut claims = json!({
            "iss": format!("{}/", self.site.url()), "aud": "fleet", "sub": "1", "iat": now - 600, "exp": now + 600,
            "nonce": asked("nonce"), "preferred_username": "Ada", "groups": ["team:devs"],
        });
        claims.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        let header = json!({ "alg": if key.is_some() { "ES256" } else { "none" } });
        let signed = [header, claims].map(|part| BASE64.encode(part.to_string())).join(".");
        let signature = key
            .map(|key| BASE64.encode(key.sign(&SystemRandom::new(), signed.as_bytes()).unwrap()));
        *self.next_token.lock() = format!("{signed}.{}", signature.unwrap_or_default());
        json!({ "ticket": begun["ticket"], "state": asked("state"), "code": "dummy" })
    }
}

fn finish(fleet: &Fleet, back: &Value) -> Value {
    call(fleet, "", "POST", "/v1/sign-in/finish", back).1.parse().unwrap()
}

fn with_scripted_provider() -> (Fleet, Provider) {
    let (mut fleet, provider) = (Fleet::start(), Provider::start());
    turn_on(&mut fleet, &provider.site.url(), |_| ["fleet", "dummy-secret"].map(str::to_owned));
    (fleet, provider)
}

#[test]
fn an_expired_replayed_or_wrongly_signed_sign_in_is_refused_with_its_cause() {
    let _machine = shared_machine();
    let (fleet, provider) = with_scripted_provider();
    let (key, other_key) = (Some(&provider.key), new_key());
    let faults = [
        (json!({ "exp": hexfleet_protocol::now().0 / 1000 - 300 }), key, "it has expired"),
        (json!({}), Some(&other_key), "its signature is not the provider's"),
        (json!({}), None, "its signature is not the provider's"),
        (json!({ "nonce": "of-an-earlier-one" }), key, "this is a replay"),
        (json!({ "aud": "other" }), key, "audience"),
        (json!({ "aud": ["fleet", "other"], "azp": "other" }), key, "another client"),
        (json!({ "iss": "http://127.0.0.1:1/" }), key, "issuer"),
        (json!({ "sub": "2", "groups": null }), key, "the user info is about someone else"),
        (json!({ "preferred_username": "admin" }), key, "the name admin is kept"),
        (json!({ "preferred_username": "Ada L" }), key, "--oidc-name-claim"),
    ];
    for (changes, key, cause) in &faults {
        let refusal = finish(&fleet, &provider.vouch(&fleet, changes, *key));
        assert_mentions(text(&refusal["error"]), &[cause]);
    }
    let mut declined = provider.vouch(&fleet, &json!({}), key);
    declined["error"] = json!("access_denied");
    assert_mentions(text(&finish(&fleet, &declined)["error"]), &["has refused", "access_denied"]);

    // Its groups are only in the user info. Another replica finishes it, and it counts once on any.
    let (back, (_replica, other)) =
        (provider.vouch(&fleet, &json!({ "groups": null }), key), fleet.replica());
    let session =
        block_on(client(&other).finish_sign_on(&serde_json::from_value(back.clone()).unwrap()));
    assert_eq!(json!(session.unwrap().identity)["role"], "member");
    assert_mentions(text(&finish(&fleet, &back)["error"]), &["used already"]);
    let recorded = audited(&fleet, &["--action", "refusal"]).to_string();
    assert_mentions(&recorded, &["it has expired", "signature", "used already"]);
}

#[test]
fn a_sign_on_is_still_known_after_another_tab_has_begun_one() {
    let _machine = shared_machine();
    let (fleet, _provider) = with_scripted_provider();
    let page = Project::new().sh(&format!(
        r#"board={}/tools/fleet; begin() {{ curl -s -b jar -c jar -w '%{{redirect_url}}' $board/sign-in/begin; }}
           first=$(begin | grep -o 'state=[0-9a-f]*'); begin > /dev/null
           curl -s -b jar "$board/sign-in/callback?error=access_denied&$first""#,
        fleet.server
    ));
    assert_mentions(&page, &["has refused the sign-in: access_denied"]);
}

#[test]
fn a_name_at_the_provider_takes_no_account_over() {
    let _machine = shared_machine();
    let (fleet, provider) = with_scripted_provider();
    let (admin, token) = (fleet.project(), fleet.token("ada", "admin"));
    let sign_on = |subject: &str, name: &str, proof: Option<&str>| {
        let mut back = provider.vouch(
            &fleet,
            &json!({ "sub": subject, "preferred_username": name }),
            Some(&provider.key),
        );
        back["signed_in_with"] = json!(proof);
        let answer = finish(&fleet, &back);
        answer["name"].as_str().or(answer["error"].as_str()).unwrap().to_owned()
    };
    let reader = admin.json(&["token", "create", "ada", "--name", "reader", "--role", "viewer"]);
    for proof in [None, Some(text(&reader["token"]))] {
        assert_mentions(&sign_on("1", "ada", proof), &["belongs to another account", "--unlink"]);
    }
    assert_eq!(sign_on("1", "ada", Some(&token)), "ada");
    assert_eq!(sign_on("1", "renamed", None), "ada");
    assert_mentions(&sign_on("2", "ada", None), &["belongs to another account"]);
    admin.json(&["token", "revoke", "ada", "--unlink"]);
    assert_eq!(sign_on("2", "ada", None), "ada");

    admin.json(&["token", "create", "nightly", "--service"]);
    assert_mentions(&sign_on("3", "nightly", None), &["is kept for a token"]);
}
