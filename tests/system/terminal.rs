//! The command line as a person meets it.

use crate::rig::*;

#[test]
fn a_terminal_gets_a_live_view_and_none_of_an_agents_escapes() {
    let _machine = shared_machine();
    let gate = Gate::new();
    let script = format!(r"printf '\033]0;title\007\033[41mthinking\n'; {}", gate.in_bash());
    for (no_color, is_coloured) in [("", true), ("1", false)] {
        let project = Project::new().with("TERM", "xterm").with("NO_COLOR", no_color);
        let mut run = Terminal::start(project.one_script(), &["run", "g", "-p", &script]);
        let held = gate.arrival();
        run.once_it_shows("  | thinking");
        drop(held);

        let shown = run.exits(0);
        assert_mentions(&shown, &["▸ a", "visit 1", "\x1b[J", "succeeded"]);
        assert!(!shown.contains("title") && !shown.contains("\x1b[41m"), "{shown:?}");
        assert_eq!(shown.contains("\x1b[32m"), is_coloured);
    }
}

#[test]
fn a_pipe_gets_plain_lines_and_may_close_early() {
    let _machine = shared_machine();
    let project = Project::new();
    let ended = project
        .one_script()
        .hexfleet(&["run", "g", "-p", "seq 200000; echo x > new; exit 3"])
        .exits(1);
    assert!(!(ended.stdout() + &ended.stderr()).contains('\x1b'));
    assert_mentions(
        &ended.stdout(),
        &[
            "\nfailed ",
            "why: The agent at the step `a` stopped with an error: sh exited with code 3",
            "hexfleet logs ",
            "hexfleet diff ",
        ],
    );

    let closed = "{ $HEXFLEET logs last --full 2> errors; echo $? > code; } | head -1 > /dev/null; cat errors code";
    assert_eq!(project.sh(closed), "0\n");
    assert_mentions(
        &project.sh("$HEXFLEET status last 2>&1 > /dev/full || echo $?"),
        &["No space left", "2\n"],
    );
}

#[test]
fn a_graph_may_come_on_stdin_and_be_drawn() {
    let _machine = shared_machine();
    let project = Project::new();
    project.graph(r#"a: {command: {run: [echo, '"<hi>"']}, on: {passed: end, failed: a}}"#);
    assert_mentions(
        &project.sh("$HEXFLEET graph g --format source | $HEXFLEET run - --json"),
        &[r#""origin":"stdin""#],
    );
    let drawn = r#"flowchart TD
  n0[["a<br>#36; echo #34;#60;hi#62;#34;"]]
  n1(["end<br>succeeds"])
  n0 -->|"failed"| n0
  n0 -->|"passed"| n1
"#;
    assert_eq!(project.sh("$HEXFLEET graph g --format mermaid"), drawn);
    project.hexfleet(&["graph", "g", "--json"]).exits(2);
}

#[test]
fn hexs_presets_keep_their_nodes_and_edges() {
    let _machine = shared_machine();
    let project = Project::new();
    project.write(".hex/config.yaml", "checks: { test: [t] }\ndefaults: { role: implementer }");
    let drawn = project.sh("for name in critique-loop implement-until-green tdd review checklist autoresearch; do $HEXFLEET graph $name | tail -n +3; done");
    assert_eq!(drawn, include_str!("presets.txt"));
}

#[test]
fn completions_complete() {
    let _machine = shared_machine();
    let ask = r#"source <($HEXFLEET completions bash); COMP_WORDS=(hexfleet run --workt); COMP_CWORD=2
                 _hexfleet hexfleet --workt run; echo ${COMPREPLY[*]}"#;
    assert_eq!(Project::new().sh(&format!("bash -c '{ask}'")), "--worktree --worktree-init\n");
}

#[test]
fn files_read_alike_however_an_editor_saved_them() {
    let _machine = shared_machine();
    let forms: [fn(&str) -> Vec<u8>; 5] = [
        |text| text.into(),
        |text| format!("\u{feff}{}", text.replace('\n', "\r\n")).into(),
        |text| text.replace('\n', "\r").into(),
        |text| {
            format!("\u{feff}{}", text.replace('\n', "\r\n"))
                .encode_utf16()
                .flat_map(u16::to_le_bytes)
                .collect()
        },
        |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_be_bytes).collect(),
    ];
    let graph = "# café\n\nname: g\nentry: a\nnodes:\n  a:\n    agent:\n      role: e\n      prompt: |\n        é {{prompt}}.\n    on: &next {done: b}\n  \
                 b: {command: {run: [test, 3.10, =, '3.10']}, on: {passed: end}}\n  end: {terminal: succeeded}\n";
    let project = Project::new();
    for save in forms {
        project.write("g.yaml", save(graph));
        project.write(
            ".hex/config.yaml",
            save("workers:\n  e: {command: [cat], result: text}\nchecks:\n  # none yet\n"),
        );
        project.write("task.md", save("一\n二"));
        assert_eq!(project.json(&["run", "g.yaml", "-f", "task.md"])["result"], "é 一\n二.");
    }

    for (content, said) in [
        (&b"name: g\n# caf\xe9\n"[..], "g.yaml:2: this is not UTF-8"),
        (b"name: g\nnodes:\n\ta: {}\n", "indent with spaces"),
        (b"```yaml\nname: g\n```\n", "Markdown fence"),
        ("name:\u{a0}g\nentry: a\n".as_bytes(), "no-break"),
        (b"name: g\nnodes: {a: {budget: {visits: '3'}}}", "whole number"),
        (b"name: g\nnodes: {a: {terminal: Succeeded}}", "did you mean `succeeded`?"),
        (b"name: g\nnodes: {a: {agent: {read_only: yes}}}", "`true` or `false`"),
        (b"name: g\nnodes:\n  a:\n    agent:\n      prompt: {{prompt}}\n", "quote text"),
        (b"name: g\nentry: a\nnodes: {}\n---\nname: h\n", "document"),
        (&vec![b'#'; 2 << 20], "larger than 1 MiB"),
    ] {
        project.write("g.yaml", content);
        assert_mentions(&project.hexfleet(&["validate", "g.yaml"]).exits(2).stderr(), &[said]);
    }
    assert_mentions(
        &project.hexfleet(&["run", "review", "-f", "/dev/zero"]).exits(2).stderr(),
        &["larger than 4 MiB"],
    );
    assert_eq!(project.json(&["runs"])["runs"].as_array().unwrap().len(), forms.len());
}

#[test]
fn every_verb_has_examples_and_takes_the_version_flag() {
    let _machine = shared_machine();
    let script = "$HEXFLEET --help | sed -n '/^Usage:/,/^Options/s/^  \\([a-z]*\\).*/\\1/p' | grep -vx help > verbs; grep -c . verbs
                  for verb in $(cat verbs); do
                    $HEXFLEET $verb --help | grep -q \"^  hexfleet $verb\" && $HEXFLEET $verb -V > /dev/null || echo $verb
                  done";
    assert_eq!(Project::new().sh(script), "57\n");
}
