//! The prompts of each preset on a sample project, as text to review. `INSTA_UPDATE=always` renews them.

use regex::Regex;
use serde_json::json;

use crate::rig::*;

/// Every role. Each reviewer objects once, so that the prompts of a second round are seen too.
const AGENT: &str = r#"
told=$(cat)
printf '%s\n' "$told" > "$(mktemp ~/told/$HEX_GRAPH.$HEX_ATTEMPT_ID.$HEX_NODE_ID.XXXXXX)"
first() { mkdir ~/seen/$HEX_GRAPH.$HEX_NODE_ID 2>/dev/null; }
build() { echo 'echo "Hello, ${1:-world}"' > greet.sh; }
finding='[{"severity": "blocking", "summary": "An empty name prints a bare comma", "place": "greet.sh:1", "reproduce": "sh greet.sh"}]'
case $HEX_GRAPH.$HEX_NODE_ID in
  checklist.implement)
    if first; then build; sed -i 's/\[ \]/[x]/' plan.md; printf 'I did the first item.\nVERDICT: item_done'
    else printf 'The default covers that.\nVERDICT: all_done'; fi ;;
  tdd.confirm) printf 'It takes no name.\nVERDICT: changes_requested' ;;
  tdd.implement) build; echo 'sh greet.sh | grep -q world' >> test.sh; echo 'It greets by name, and I added a test.' ;;
  tdd.audit) echo 'VERDICT: approved' ;;
  tdd.spec)
    if first; then echo 'ALREADY DONE: see greet.sh'; exit; fi
    mkdir ~/seen/second 2>/dev/null || echo 'sh greet.sh Ada | grep -q Ada' > test.sh; echo 'test.sh demands the name.' ;;
  best-of.* | session.work)
    while [ -e ~/racing ] && [ $(ls ~/told | wc -l) -lt 3 ]; do sleep 0.05; done
    build; echo '{"summary": "It greets by name.", "files": ["greet.sh"]}' ;;
  *.implement | *.code | *.repair | codemod.mend)
    build
    if first; then echo 'It greets by name.'; else echo 'The finding is mistaken: the default covers that.'; fi
    [ $HEX_GRAPH != critique-loop ] || echo 'VERDICT: ready_for_review' ;;
  story.spec) printf '1. greet.sh greets by name.\nVERDICT: ready' ;;
  panelist.review | gated.spec | sprint.check) echo '[]' ;;
  story.review | gated.review | sprint.verify) first && echo "$finding" || echo '[]' ;;
  review.review | *.final_review) echo 'VERDICT: approved' ;;
  *.review) first && printf 'An empty name prints a bare comma.\nVERDICT: changes_requested' || echo 'VERDICT: approved' ;;
  *.critique) first && printf 'Name your sources.\nVERDICT: more_needed' || echo 'VERDICT: enough' ;;
  *.probe | *.interview) first && printf 'Who is it for?\nVERDICT: ask' || printf 'It is for the team.\nVERDICT: enough' ;;
  *.rank) echo '{"holes": []}' ;;
  *.draft) echo text | tee PROJECT.md > ROADMAP.md; echo 'One phase.' ;;
  *.record) echo entry >> DECISIONS.md ;;
  *.mutate) mkdir -p .hex/mutants; printf -- '--- a/greet.sh\n+++ b/greet.sh\n@@ -1 +1 @@\n-echo Hello\n+false\n' > .hex/mutants/fails.patch ;;
  *.status) first && printf 'Phase 1 is next.\nVERDICT: next' || printf 'Phase 1 is done.\nVERDICT: finished' ;;
  *.plan)
    if first; then printf 'One unit is enough.\n[{"id": "greet", "prompt": "Greet by name.", "owns": ["greet.sh"]}]'
    else echo 'ALREADY DONE: the finding is mistaken, since the default covers that.'; fi ;;
  *) echo "What $HEX_NODE_ID found." ;;
esac
"#;

/// It has a check, an earlier sprint's retro, and a file that its user is in the middle of.
fn sample_project() -> Project {
    let project = Project::new();
    let worker = json!({ "command": ["sh", project.home().join("agent")], "result": "text" });
    let check = json!(["sh", "test.sh"]);
    let checks = json!({ "test": check, "focused": check, "integration": ["sh", "-n", "greet.sh"], "codemod": ["sh", "-c", "echo false > greet.sh"] });
    project.write("../agent", AGENT);
    project.write(
        "../.config/hex/config.yaml",
        json!({ "workers": { "claude": worker, "codex": worker }, "checks": checks }).to_string(),
    );
    project.write("greet.sh", "echo Hello\n");
    project.write("test.sh", "sh greet.sh > /dev/null\n");
    project.write("plan.md", "- [ ] Greet by name\n");
    project.write(
        ".hex/sprints/2020-01-01-first/7-retro.md",
        "It shipped.\n\n## Lessons\n- Quote every variable.\n",
    );
    project.sh("git add -A; git commit -qm Sample; echo mine >> notes.txt; mkdir ~/told ~/seen");
    project
}

/// `answers` are those to the run's questions, in order.
fn prompts_of(preset: &str, answers: &[&[&str]]) -> String {
    let project = sample_project();
    if preset == "best-of" {
        project.write("../racing", "");
    }
    let prompt = if preset == "checklist" { "plan.md" } else { "Make greet.sh greet by name" };
    project.json(&["run", preset, "--detach", "-p", prompt]);
    for answer in answers {
        let status = project.status_when("last", |status| {
            status["question"].is_string() || status["disposition"].is_string()
        });
        assert!(status["question"].is_string(), "{preset}: {}", status["why"]);
        project.json(&[&["respond", "last"], *answer].concat());
    }
    project.wait("last", 0);

    let varying =
        Regex::new(r"\b2[0-9]{3}-[0-9-]{6}[a-z-]+-[0-9a-f]{8}\b|\b[0-9a-f]{7}\.\.[0-9a-f]{7}\b|\b[0-9a-f]{16}\b|\b[0-9a-f]{8}\b")
            .unwrap();
    let mut prompts = Vec::new();
    for file in fs_err::read_dir(project.home().join("told")).unwrap().map(Result::unwrap) {
        let name = file.file_name().into_string().unwrap();
        let [graph, attempt, node, _] = name.split('.').collect::<Vec<_>>()[..] else {
            panic!("{name}")
        };

        let told =
            varying.replace_all(&fs_err::read_to_string(file.path()).unwrap(), "ID").into_owned();
        let number: u32 = attempt.trim_start_matches("att_").parse().unwrap();
        // A sprint has a snapshot of its own.
        if graph == preset || preset != "program" {
            prompts.push((
                graph != preset,
                number,
                format!("======== {graph}: {node}\n\n{told}\n"),
            ));
        }
    }
    prompts.sort();
    prompts.into_iter().map(|(.., text)| text).collect()
}

#[test]
fn each_preset_gives_the_prompts_that_were_reviewed() {
    let _machine = shared_machine();
    let presets = Project::new().json(&["list"]);
    let presets = presets["graphs"].as_array().unwrap().iter().map(|graph| text(&graph["name"]));
    // `mutants` has no agent.
    for preset in presets.filter(|&preset| preset != "mutants") {
        let answers: &[&[&str]] = match preset {
            "grill" => &[&["For the team."]],
            "kickoff" => {
                &[&["For the team."], &["--outcome", "revise", "Make it shorter."], &["agreed"]]
            }
            "shape" => &[&["--outcome", "rethink", "No new tools."], &["decided"]],
            "sprint" | "program" => &[&["--outcome", "approved", "Keep it to one line."]],
            _ => &[],
        };
        let prompts = prompts_of(preset, answers);
        assert!(
            !prompts.contains("(nothing from")
                && !prompts.contains("{{")
                && !prompts.contains("\n\n\n\n"),
            "{prompts}"
        );
        insta::with_settings!({ snapshot_path => "prompts", prepend_module_to_snapshot => false, omit_expression => true }, {
            insta::assert_snapshot!(preset, prompts);
        });
    }
}
