//! Each view of the board after a night's work. With `HEXFLEET_PICTURES` set, its picture is saved there.

use std::path::PathBuf;

use serde_json::json;

use crate::rig::*;

/// A scripted claude, which takes two rounds over a story.
const AGENT: &str = r#"told=$(grep -m 1 'role.:.user')
say() {
  printf '{"type":"assistant","message":{"id":"m","model":"claude-sonnet-4-5","content":[{"type":"tool_use","id":"t","name":"Bash","input":{"command":"cargo test"}}]}}\n'
  printf '{"type":"result","subtype":"success","is_error":false,"session_id":"s","result":"%s","modelUsage":{"claude-sonnet-4-5":{"inputTokens":31000,"outputTokens":2400,"costUSD":0.21}}}\n' "$1"
}
found() { say "[{\\\"severity\\\":\\\"$1\\\",\\\"summary\\\":\\\"$2\\\",\\\"place\\\":\\\"src/import.rs:2\\\",\\\"reproduce\\\":\\\"Import an empty file.\\\"}]"; }
case $HEX_NODE_ID:$told in
  spec:*"Make it faster"*) say 'Which command is slow, and on what input?\nVERDICT: too_vague';;
  spec:*) say 'It must print what it would do.\nVERDICT: ready';;
  review:*checked*) found observation 'The flag could be in the manual too';;
  review:*) found blocking 'A dry run still writes the lock file';;
  plan:*) say '[{\"id\":\"schema\",\"prompt\":\"Add the invoices table\",\"owns\":[\"db/**\"]},{\"id\":\"api\",\"prompt\":\"Serve GET /invoices, with paging\",\"owns\":[\"src/api/**\"],\"needs\":[\"schema\"]}]';;
  *"still writes"*) echo '// checked' >> src/import.rs; say 'The lock is now taken only by a **real** import.';;
  code:*) printf 'fn import(dry_run: bool) {\n    lock();\n    if !dry_run { write(); }\n}\n' > src/import.rs; say 'Added `--dry-run`.';;
  *) say Done.;;
esac"#;

#[test]
fn every_view_shows_the_nights_work_and_fits_a_phone() {
    let _machine = shared_machine();
    let traces = [("HEXFLEET_TRACE_URL", "https://traces.example.com/{trace_id}")];
    let (fleet, gate) = (Fleet::with_env("", &traces), Gate::new());

    let [ada, sam] = ["ada", "sam"].map(|name| fleet.person(name, "member"));

    ada.write("../bin/claude", format!("#!/bin/sh\n{AGENT}"));
    ada.write("src/import.rs", "fn import() {\n    lock();\n    write();\n}\n");
    ada.write(".hex/backlog/dry-run.md", "# Add a --dry-run flag to the import command\n");
    ada.write(".hex/backlog/speed.md", "# Make it faster\n");
    let claude = json!({ "kind": "claude" });
    let config = json!({ "workers": { "claude": claude, "codex": claude }, "checks": { "test": ["echo", "41 passed"] } });
    ada.write(".hex/config.yaml", config.to_string());
    // Origin is a folder, behind a stand-in for ssh.
    ada.write("../bin/ssh", "#!/bin/sh\nfor last; do :; done; cd \"${0%/*}/..\" && eval \"$last\"");
    let path = format!("{}/bin:/usr/local/bin:/usr/bin:/bin", ada.home().display());
    ada.with_origin()
        .sh("chmod +x ~/bin/*; git remote set-url origin git@git.example.com:team/app.git");
    let (ada, mut runner) = (ada.with("PATH", &path), fleet.runner_command("forge"));
    runner.env("PATH", path);
    let _runner = Fleet::ready(runner.args(["--executor", "process", "--slots", "2"]));
    let drive = ada.hexfleet(&["drive", "--all", "--json"]).exits(1).json();
    let story = text(&drive["stories"][0]["run_id"]);
    ada.graph(
        "a: {command: {run: ['true']}, on: {passed: plan}}
         plan: {agent: {role: claude, prompt: '{{prompt}}', output: units}, on: {done: approve}}
         approve: {human: {prompt: 'Hand these units out? {{plan.output}}', outcomes: [approved, rework]}, on: {approved: end, rework: plan}}",
    );
    let planned = ada.detach("Bill customers by invoice");
    ada.status_when(&planned, |status| status["question"].is_string());

    let tasks: Vec<_> = (1..=6).map(|n| format!("[ {n} -lt 4 ] || {}", gate.in_bash())).collect();
    sam.graph(
        "a: {command: {run: [sh, -c, 'echo no such table: users; exit 1']}, on: {passed: end}}",
    );
    sam.run("Upgrade the database driver", 1);
    let batch = sam.one_script().detach_batch(&tasks, &[]);
    let _held = [gate.arrival(), gate.arrival()];

    let browser = Browser::signed_in(&fleet.server, TOKEN);
    let pictures = std::env::var_os("HEXFLEET_PICTURES").map(PathBuf::from);
    for (name, page, words) in [
        (
            "overview",
            "/".to_owned(),
            &[
                "Needs you 1",
                "A batch of 6 tasks",
                "1 of 2 done",
                "Which command is slow",
                "no such table",
                "$1.89",
            ][..],
        ),
        (
            "filtered",
            "/?person=sam&state=blocked".to_owned(),
            &["Blocked 1", "Upgrade the database driver"],
        ),
        (
            "run",
            format!("/runs/{story}"),
            &["Round 2", "in the manual too", "fresh", "×2", "forge"],
        ),
        ("drive", format!("/runs/{}", text(&drive["run_id"])), &["Children", "dry-run", "speed"]),
        (
            "question",
            format!("/runs/{planned}"),
            &["Add the invoices table", "src/api/**", "rework"],
        ),
        ("attempt", format!("/runs/{story}/attempts/att_3"), &["cargo test", "Its last message"]),
        (
            "changes",
            format!("/runs/{story}/changes"),
            &["src/import.rs", "fn import(dry_run: bool)"],
        ),
        ("batch", format!("/batches/{batch}"), &["3 succeeded", "waiting"]),
        ("pool", "/pool".to_owned(), &["2 of 2 slots", "sam (2)", "Mean wait for a slot"]),
        ("start", "/start".to_owned(), &["Repository"]),
    ] {
        browser.open(&format!("{}{page}", fleet.server));
        for words in words {
            browser.sees_in("main", words);
        }
        for (width, scheme) in [(1280, "light"), (380, "dark")] {
            browser.resize(width, 700);
            browser.prefer(scheme);
            pictures.iter().for_each(|folder| {
                fs_err::write(folder.join(format!("{name}-{width}.png")), browser.picture())
                    .unwrap()
            });
            assert!(
                browser.eval("document.documentElement.scrollWidth").as_u64() <= Some(width),
                "{name} at {width}"
            );
        }
    }
    browser
        .open(&format!("{}/runs/{planned}", fleet.server))
        .press("approved")
        .sees_in("h1", "succeeded");
    let trace = format!("https://traces.example.com/{}", text(&ada.status(&planned)["trace_id"]));
    assert_eq!(browser.all(&format!("a[href='{trace}']")), json!(["trace"]));
    assert_eq!(browser.complaints(), [json!(null); 0]);
}
