//! A parent's side of a fork.

use serde_json::{Value, json};

use super::*;

const PLANNED: &str = "a: {agent: {prompt: Plan., output: units}, on: {done: b}},
    b: {spawn: {graph: child, each: a, max: 2}, on: {passed: end, failed: a}}";

fn planned(units: &Value) -> Outcome {
    Outcome { output: Some(units.to_string()), ..said("A plan.") }
}

impl Harness {
    fn open(&self) -> Vec<String> {
        let unit = |child: &Relative| {
            self.run.child_spec(child.id).unwrap().lineage.unwrap().unit.to_string()
        };
        self.run.open_children().map(unit).collect()
    }

    /// Ends the first of the open children.
    fn end_child(&mut self, disposition: Disposition, elapsed: Duration) -> &mut Self {
        let child = self.run.open_children().next().unwrap().id;
        self.feed(Input::child_ended(
            child,
            Report { disposition, elapsed, ..Report::lost(String::new()) },
        ))
    }
}

#[test]
fn a_bad_plan_starts_no_child_and_its_planner_is_told_why_each_time() {
    let too_many: Value = (0..65).map(|n| json!({ "id": n.to_string() })).collect();
    for (units, why) in [
        (
            json!([{ "id": "x", "needs": ["y"] }, { "id": "y", "needs": ["x"] }]),
            "a cycle: `x` needs `y` needs `x`",
        ),
        (json!([{ "id": "api", "needs": ["apo"] }]), "the unknown unit `apo`"),
        (
            json!([{ "id": "x", "graph": "chilf" }]),
            "the unknown graph `chilf`; did you mean `child`?",
        ),
        (json!([{ "id": "x", "role": "nobody" }]), "`nobody` is no role"),
        (
            json!([{ "id": "x", "owns": ["src"] }, { "id": "y", "owns": ["**/a.rs"] }]),
            "`x` owns src and `y` owns **/a.rs",
        ),
        (json!([{ "id": "x", "owns": ["src"] }, { "id": "y" }]), "`y` has no `owns`"),
        (json!([{ "id": "x" }, { "id": "x" }]), "two units are called `x`"),
        (json!([{ "id": "../x" }]), "no id for a unit"),
        (json!([]), "1 to 64 units"),
        (too_many, "1 to 64 units"),
    ] {
        let mut harness = Harness::new(PLANNED, "");
        for visit in [1, 2] {
            let prompt = harness.report(planned(&units), &[]).prompt();
            assert!(prompt.contains(why), "{prompt}");
            assert_eq!(harness.run.visits(&"a".into()), visit);
        }
        assert_eq!(harness.run.recorded_members().count(), 0);
    }
}

#[test]
fn units_start_as_their_needs_and_max_allow_and_share_the_time() {
    let mut harness = Harness::new(PLANNED, "defaults: {budget: {elapsed: 10s}}");
    let units = json!([
        { "id": "last", "needs": ["middle"], "owns": ["a"] },
        { "id": "first", "owns": [] },
        { "id": "middle", "needs": ["first"], "owns": ["a"] },
        { "id": "other", "owns": [] },
        { "id": "queued", "owns": [] },
    ]);
    assert_eq!(harness.report(planned(&units), &[]).open(), ["first", "other"]);
    assert_eq!(harness.end_child(Disposition::Succeeded, 4 * SECOND).open(), ["middle", "other"]);
    let middle = harness.run.child_spec(harness.run.open_children().next().unwrap().id).unwrap();
    assert_eq!(middle.plan.graph.budget.elapsed, Some(6 * SECOND));

    assert_eq!(harness.end_child(Disposition::TimedOut, SECOND).open(), ["other", "queued"]);
    harness
        .end_child(Disposition::Succeeded, 3 * SECOND)
        .end_child(Disposition::Succeeded, 2 * SECOND);
    assert_eq!(harness.run.elapsed(), 7 * SECOND);
    assert!(harness.prompt().contains("## last: skipped\nwhy: it needs middle"));
}

#[test]
fn a_child_is_reused_only_while_its_unit_and_the_files_are_the_same() {
    for (edits, prompt, open) in [
        (&[(".hex/notes", Some(1))][..], "p", &["bad"][..]),
        (&[("src", Some(1))], "p", &["good", "bad"]),
        (&[], "another", &["good", "bad"]),
    ] {
        let units = |prompt| json!([{ "id": "good", "prompt": prompt }, { "id": "bad" }]);
        let mut harness = Harness::new(PLANNED, "");
        harness
            .report(planned(&units("p")), &[])
            .end_child(Disposition::Succeeded, SECOND)
            .end_child(Disposition::Failed, SECOND);
        assert_eq!(harness.report(planned(&units(prompt)), edits).open(), open);
    }
}

#[test]
fn a_graph_is_checked_with_all_that_it_spawns() {
    for (node, why) in [
        ("{spawn: {graph: absent}, on: {passed: end}}", "no `absent`"),
        ("{spawn: {graph: child, each: end}, on: {passed: end}}", "no node with `output: units`"),
        ("{spawn: {graph: child, each: [{id: x, needs: [x]}]}, on: {passed: end}}", "a cycle"),
        ("{spawn: {graph: child, each: [{id: x, role: z}]}, on: {passed: end}}", "`z` is no role"),
        (
            "{spawn: {graph: child, join: first, each: [{id: x}, {id: y, needs: [x]}]}, on: {passed: end}}",
            "its need would win",
        ),
        ("{spawn: {graph: child}, on: {done: end}}", "a spawn gives `passed` or `failed`"),
        (
            "{human: {prompt: q, outcomes: [x, y]}, on: {x: end}}",
            "the outcome `y`, which has no edge",
        ),
        ("{agent: {prompt: p, output: unit}, on: {done: end}}", "did you mean `units`?"),
        ("{agent: {prompt: p}, on: {done: end}, save: src/a.rs}", "name a file in .hex/"),
        (
            "{command: {run: [x]}, on: {passed: end}, budget: {failures: 2}}",
            "an edge for `exhausted`",
        ),
    ] {
        let error = resolve(&format!(
            "{{name: g, entry: a, nodes: {{end: {{terminal: succeeded}}, a: {node}}}}}"
        ))
        .unwrap_err();
        assert!(error.to_string().contains(why), "{error}");
    }
}

#[test]
fn a_try_that_changes_nothing_does_not_win() {
    let mut harness = Harness::new(
        "a: {spawn: {graph: child, join: first, each: [{id: x}, {id: y}]}, on: {passed: end}}",
        "",
    );
    assert_eq!(harness.end_child(Disposition::Succeeded, SECOND).open(), ["y"]);
    assert_eq!(harness.run.children_must_stop(), None);
}

#[test]
fn a_panel_judges_a_rewritten_note_afresh() {
    let mut harness = Harness::new(&PLANNED.replace("max: 2", "merge: false"), "");
    let units = planned(&json!([{ "id": "good" }, { "id": "bad" }]));
    harness
        .report(units.clone(), &[])
        .end_child(Disposition::Succeeded, SECOND)
        .end_child(Disposition::Failed, SECOND);
    assert_eq!(harness.report(units, &[(".hex/plan.md", Some(1))]).open(), ["good", "bad"]);
}

#[test]
fn a_planner_that_reads_a_spawns_output_is_still_told_why_it_failed() {
    let mut harness = Harness::new(&PLANNED.replace("Plan.", "'{{b.output}}'"), "");
    let prompt = harness.report(planned(&json!([])), &[]).report(planned(&json!([])), &[]).prompt();
    assert!(prompt.contains("The plan was refused"), "{prompt}");
}

#[test]
fn a_child_that_starts_later_gets_its_parents_guidance() {
    let mut harness = Harness::new(PLANNED, "");
    let units = json!([{ "id": "x" }, { "id": "y", "needs": ["x"], "prompt": "Build." }]);
    harness
        .report(planned(&units), &[])
        .feed(Input::Steer("Use tabs.".into()))
        .end_child(Disposition::Succeeded, SECOND);
    let child = harness.run.child_spec(harness.run.open_children().next().unwrap().id).unwrap();
    assert!(child.plan.prompt.unwrap().ends_with("Use tabs."));
}

#[test]
fn a_loop_that_waits_for_nothing_ends() {
    let nodes = PLANNED.replace("failed: a}", "failed: b}, budget: {visits: 4000000000}");
    let mut harness = Harness::new(&nodes, "");
    harness.report(planned(&json!([])), &[]).report(planned(&json!([])), &[]);
    assert_eq!(
        harness.run.why(),
        Some("it goes round through `b` with no attempt and no question")
    );
}
