//! pi and opencode, which come only from npm. Stand-ins play back what the real programs printed,
//! and keep a conversation where those were seen to keep it.

use serde_json::json;

use crate::rig::*;

const PI: &str = r#"
record=$HOME/.pi/agent/sessions/--workspace--/2026_$(sed -n '1s/.*"id":"\([^"]*\)".*/\1/p' pi/success.jsonl).jsonl
echo "$* $(cat)" >> calls
case "$*" in
  *--session*) cat "$record" >> calls && test ! -e ~/.pi/agent/auth.json && cat pi/resume.jsonl ;;
  *) mkdir -p "${record%/*}"; echo remembered > "$record"; touch ~/.pi/agent/auth.json; cat pi/success.jsonl ;;
esac"#;

const OPENCODE: &str = r#"
case "$*" in
  export*) cat ~/database ;;
  import*) cp "$2" ~/database ;;
  *--session*) echo "$* $(cat)" >> calls; cat ~/database >> calls && cat opencode/resume.jsonl ;;
  *) echo "$* $(cat)" >> calls; echo remembered > ~/database; cat opencode/success.jsonl ;;
esac"#;

#[test]
fn pi_and_opencode_continue_in_a_fresh_container_and_report_usage() {
    let _machine = shared_machine();
    let fleet = Fleet::start();
    let _runner = fleet.runner("only", &[]);
    for (kind, stand_in, first, resumed) in [
        (
            "pi",
            PI,
            "-p --mode json --model p/m --thinking high",
            "--session 01a2ae33-705a-762d-8c24-8342182a298d",
        ),
        (
            "opencode",
            OPENCODE,
            "run --format json --auto --title hexfleet --model=p/m --variant=high",
            "--session=ses_d51cc5901ffe5o3yjzdpq8fSOC",
        ),
    ] {
        let project = fleet.project();
        let role = format!("{{ worker: {kind}, model: p/m, effort: high }}");
        project
            .stand_in(kind, stand_in)
            .write(".hex/config.yaml", format!("roles: {{ r: {role} }}"));
        project.graph("a: {agent: {role: r, prompt: TASK, context: continue, may_propose: [pass, again]}, on: {pass: a, again: end}}");

        let status = project.run("", 0);
        assert_eq!(
            (column(&status, "usage/tokens"), column(&status, "notes")),
            (json!([340, 170]), json!([[], []])),
            "{kind}"
        );
        assert_eq!(status["usage"]["total"]["cost_micro_usd"], 1611);
        let calls = project.after_apply("last", "grep -v -e '^$' -e VERDICT calls");
        assert_eq!(calls, format!("{first} TASK\n{first} {resumed} TASK\nremembered\n"));
    }
}
