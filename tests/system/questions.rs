//! Agents' questions, and the last look.

use serde_json::{Value, json};

use crate::delivery::checked_by;
use crate::endings::in_the_work;
use crate::families::locally_and_on_a_fleet;
use crate::rig::*;

/// The worker `asker` asks until its prompt has a colour, and writes that to the file `colour`.
fn asking(project: &Project, config: &str) {
    let script = "grep -o 'BLUE\\|RED' > colour || echo '**QUESTION:** Which colour?'";
    let worker = json!({ "command": ["sh", "-c", script], "result": "text" });
    project.write(".hex/config.yaml", format!("workers: {{asker: {worker}}}\n{config}"));
    let node = "a: {agent: {role: asker, may_ask: true, prompt: '{{prompt}}'}, on: {done: end}}";
    project.graph(node).graph_called("child", node);
}

#[test]
fn a_question_fails_a_run_that_nobody_attends_and_its_retry_has_the_answer() {
    locally_and_on_a_fleet(|project| {
        asking(project, "");
        assert_mentions(text(&project.run("Paint it", 1)["why"]), &["Which colour?"]);
        project.json(&["retry", "last", "BLUE"]);
        assert_eq!(in_the_work(project, "colour"), "BLUE\n");
    });
}

#[test]
fn a_question_waits_with_no_process_and_an_answer_carries_the_run_on() {
    locally_and_on_a_fleet(|project| {
        asking(project, "questions: true");
        let waiting = project.hexfleet(&["run", "g", "-p", "Paint it"]).exits(6).stdout();
        assert_mentions(&waiting, &["Which colour?", "hexfleet respond"]);
        assert_mentions(&project.sh("$HEXFLEET runs"), &["needs an answer"]);
        project.json(&["respond", "last", "BLUE"]);
        project.wait("last", 0);
        assert_eq!(in_the_work(project, "colour"), "BLUE\n");

        project.hexfleet(&["run", "g", "-p", "Paint it again"]).exits(6);
        project.json(&["pause", "last"]);
        project.json(&["respond", "last", "RED"]);
        assert_eq!(project.wait("last", 6)["attempts"], 1);
        project.json(&["resume", "last"]);
        assert_eq!(in_the_work(project, "colour"), "RED\n");
    });
}

#[test]
fn a_terminal_is_asked_there_and_then() {
    locally_and_on_a_fleet(|project| {
        asking(project, "");
        let mut terminal = Terminal::start(project, &["run", "g", "-p", "Paint it"]);
        terminal.press("RED\r");
        terminal.once_it_shows("Your answer").press("A pasted line, and then\rBLUE");
        assert_mentions(&terminal.exits(0), &["Which colour?", "succeeded"]);
        assert_eq!(in_the_work(project, "colour"), "BLUE\n");

        let mut terminal = Terminal::start(project, &["run", "g", "-p", "Paint it"]);
        terminal.once_it_shows("Your answer").press("\x04");
        assert_mentions(&terminal.exits(6), &["hexfleet respond"]);
    });
}

#[test]
fn a_family_shows_a_childs_question_and_its_other_children_go_on() {
    locally_and_on_a_fleet(|project| {
        asking(project, "");
        let units =
            json!([{ "id": "unsure", "prompt": "Paint it" }, { "id": "sure", "prompt": "BLUE" }]);
        project.graph(&format!(
            "a: {{spawn: {{graph: child, each: {units}, max: 1}}, on: {{passed: end}}}}"
        ));
        project.hexfleet(&["run", "g", "--questions", "--name", "family"]).exits(6);
        let waiting = project.status("last");
        assert_mentions(text(&waiting["question"]), &["Which colour?"]);
        assert_eq!(
            project.status(text(&waiting["children"][1]["run_id"]))["disposition"],
            "succeeded"
        );
        project.json(&["respond", text(&waiting["run_id"]), "BLUE"]);
        project.wait(text(&waiting["run_id"]), 0);
    });
}

#[test]
fn a_retrys_note_answers_only_one_childs_question() {
    let _machine = shared_machine();
    let project = Project::new();
    asking(&project, "");
    project.graph("a: {spawn: {graph: child, each: [Roof, Walls]}, on: {passed: end}}");
    project.run("", 1);
    project.hexfleet(&["retry", "last", "BLUE"]).exits(1);
    assert_eq!(of_children(&project.status("last"), "state"), json!(["passed", "failed"]));
    project.json(&["retry", "last", "BLUE"]);
}

#[test]
fn nothing_is_delivered_before_the_last_look_approves_it() {
    locally_and_on_a_fleet(|project| {
        let script =
            "grep -o LONGER >> made; echo line >> made; echo 'ASSUMPTION: One line will do'";
        project.write(
            ".hex/config.yaml",
            json!({ "workers": { "sh": { "command": ["sh", "-c", script], "result": "text" } } })
                .to_string(),
        );
        checked_by(project, "test -s made").with_origin();
        let start = || {
            project
                .hexfleet(&["run", "g", "-p", "Write", "--deliver", "branch", "--approve"])
                .exits(6)
        };
        assert_mentions(&start().stdout(), &["made | +1 -0", "- made", "One line will do"]);

        let by_an_agent = "HEX_ATTEMPT_ID=att_1 $HEXFLEET respond last approved 2>&1 || true";
        assert_mentions(&project.sh(by_an_agent), &["only a person"]);
        project.json(&["respond", "last", "Make it LONGER"]);
        assert_eq!(project.wait("last", 6)["visits"]["test"], 2);
        assert_eq!(project.at_origin("branch"), "* main\n");
        project.json(&["respond", "last", "approved"]);
        let branch = project.wait("last", 0)["delivered"]["branch"].clone();
        assert_eq!(
            project.at_origin(&format!("show {}:made", text(&branch))),
            "line\nLONGER\nline\n"
        );

        project.sh("rm -f made");
        start();
        project.json(&["respond", "last", "abandon"]);
        assert_eq!(project.wait("last", 1)["delivered"], Value::Null);
        assert_eq!(project.at_origin("branch | wc -l"), "2\n");
    });
}
