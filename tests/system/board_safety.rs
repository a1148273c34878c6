//! What a page of the board must not do, whatever an agent prints or another site asks.

use serde_json::json;

use crate::board::asking;
use crate::rig::*;

const MARKUP: &str = "<img src=x onerror=alert(1)><b id=loud>";

#[test]
fn markup_in_a_prompt_a_file_name_and_output_is_shown_as_text() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let (project, _runner) = (fleet.project(), fleet.quick_runner("only", "1"));
    let markdown = "[link](javascript:alert(2)) ![picture](http://pictures.invalid/p.png) <script>alert(3)</script>";
    let run =
        asking(&project, &format!("echo '{MARKUP}' | tee '{MARKUP}'; echo '{markdown}'; exit"));

    let browser = Browser::signed_in(&fleet.server, TOKEN);
    let attempt = format!("/runs/{run}/attempts/att_1");
    for page in [
        "/",
        &format!("/runs/{run}"),
        &format!("/runs/{run}/changes"),
        &attempt,
        &format!("{attempt}/prompt"),
        &format!("{attempt}/changes"),
        &format!("/runs/{MARKUP}"),
    ] {
        browser.open(&format!("{}{page}", fleet.server)).sees_in("main", MARKUP);
        assert_eq!(
            browser.all("#loud, main img, main script, a[href^=javascript]"),
            json!([]),
            "{page}"
        );
    }
    assert_eq!(browser.complaints(), [json!(null); 0]);

    // The policy is the second line of defence.
    browser.eval(&format!("document.body.innerHTML = {MARKUP:?}"));
    let blocked = eventually("the policy to act", || browser.complaints().pop());
    assert_mentions(text(&blocked["message"]), &["Content Security Policy"]);

    let cookie = &browser.get("/cookie")[0];
    assert_eq!(json!([cookie["httpOnly"], cookie["sameSite"]]), json!([true, "Lax"]));
}

#[test]
fn only_the_boards_own_pages_can_use_its_cookie() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let (project, token) = (fleet.project(), fleet.token("root", "admin"));
    let run = project.one_script().detach("true");
    let cookie = format!("hexfleet-{}={token}", fleet.server.rsplit(':').next().unwrap());
    let post = |path: &str, body: &'static str, (name, value): (&str, &str)| {
        let request = http().post(format!("{}{path}", fleet.server)).header("cookie", &cookie);
        let answer =
            block_on(async { request.header(name, value).body(body).send().await }).unwrap();
        (answer.status().as_u16(), answer.url().to_string())
    };
    let (act, own) = (format!("/runs/{run}/act"), ("origin", fleet.server.as_str()));
    for from in [
        ("sec-fetch-site", "cross-site"),
        ("sec-fetch-site", "same-site"),
        ("origin", "http://127.0.0.1:1"),
        ("origin", "null"),
        ("accept", "*/*"),
    ] {
        assert_eq!(post(&act, "verb=cancel", from).0, 403, "{from:?}");
    }
    assert_eq!(post(&format!("/v1/runs/{run}/commands"), "{}", own).0, 401);
    assert_eq!(post(&act, "verb=respond&occasion=gone+1", own).0, 400);
    assert_eq!(project.status(&run)["status"], "running");
    assert_eq!(
        post("/sign-in", "token=test-admin-token&next=//elsewhere.invalid", own),
        (200, format!("{}/", fleet.server))
    );

    assert_eq!(post(&act, "verb=pause", own).0, 200);
    project.json(&["token", "revoke", "root"]);
    assert_eq!(post(&act, "verb=cancel", own).0, 401);
    assert_eq!(project.status(&run)["status"], "paused");
}

#[test]
fn a_log_and_a_diff_come_a_page_at_a_time() {
    let _machine = shared_machine();
    read_in_pages(50, 3_000_000);
}

#[test]
#[ignore = "`make test-long` runs it"]
fn long_a_huge_log_and_a_huge_diff_come_a_page_at_a_time() {
    let _machine = whole_machine();
    read_in_pages(5000, 50_000_000);
}

fn read_in_pages(files: usize, log_bytes: usize) {
    let fleet = Fleet::start();
    let (project, _runner) = (fleet.project(), fleet.quick_runner("only", "1"));
    let script = format!(
        "mkdir many; for n in $(seq {files}); do echo $n > many/$n; done; seq 30000 > long; yes $(seq 30) | head -c {log_bytes}; echo THE-END"
    );
    project.graph(&format!("a: {{command: {{run: [sh, -c, '{script}']}}, on: {{passed: end}}}}"));
    let page = format!("{}/runs/{}", fleet.server, text(&project.run("", 0)["run_id"]));

    let browser = Browser::signed_in(&fleet.server, TOKEN);
    let is_light = || {
        let size =
            browser.eval("[document.body.innerHTML.length, document.querySelectorAll('*').length]");
        assert!(size[0].as_u64() < Some(1 << 20) && size[1].as_u64() < Some(30_000), "{size}");
    };
    browser.open(&format!("{page}/attempts/att_1")).sees("29 30");
    is_light();
    browser.press("End").sees("THE-END");
    is_light();
    browser.press("Changes").sees("1 to 25 of 5");
    is_light();
    browser.press("Show it alone").sees("hexfleet diff");
    is_light();
    let last = (1..=files).map(|n| format!("many/{n}")).max().unwrap();
    browser.open(&format!("{page}/changes?after={files}")).sees(&last);
}
