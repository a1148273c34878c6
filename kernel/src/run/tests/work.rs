//! Which changes are a run's work, and the gates that they meet however they came about.

use super::*;

const CHECKED: &str = "a: {agent: {prompt: Work.}, on: {done: test}},
    test: {command: {run: [t]}, on: {passed: end}}";
const REQUIRED: &str = "accept: {require: [test.passed]}";

/// A plan of `nodes` that delivers as `mode` says.
pub(super) fn delivering(nodes: &str, rest: &str, mode: DeliveryMode) -> Plan {
    let graph =
        format!("{{name: g, entry: a, nodes: {{end: {{terminal: succeeded}}, {nodes}}}, {rest}}}");
    let mut plan = resolve(&graph).unwrap();
    plan.deliver(Delivery::new(mode, Remote::new("/origin", None).unwrap())).unwrap();
    plan
}

impl Harness {
    fn scan(&mut self, edits: &[(&str, Option<u8>)]) -> &mut Self {
        let changes = self.edit(edits);
        self.feed(Input::Observed(Scan::new(Files::of_tree(version(200).id), changes).into()))
    }

    fn crash(&mut self) -> &mut Self {
        let attempt = self.assign().attempt;
        self.feed(Input::Lost { attempt, cause: Loss::DriverDied })
    }

    /// Ends an agent's attempt with git in the state `git`.
    fn report_git(&mut self, git: GitState, edits: &[(&str, Option<u8>)]) -> &mut Self {
        let (attempt, changes) = (self.assign().attempt, self.edit(edits));
        let files = Some(Files { git: Some(Box::new(git)), ..Files::of_tree(version(9).id) });
        let outcome = Box::new(Outcome { files, changes, ..said("Done.") });
        self.feed(Input::Report { attempt, runner: RunnerName::local(), outcome })
    }

    /// The paths of its work, and those of its artefacts.
    fn sorted(&self) -> [String; 2] {
        let RunWork { changes, artefacts, .. } = self.run.work().unwrap();
        [changes, artefacts].map(|all| text::some_of(all.into_iter().map(|change| change.path)))
    }
}

#[test]
fn what_a_command_adds_is_work_if_it_says_so_or_is_a_codemod() {
    let (adds, renames) = (&[("new", Some(1))][..], &[("new", Some(1)), ("src", None)][..]);
    for (says, accept, edits, expected) in [
        ("", "", adds, ["", "new"]),
        (", edits: true", "", adds, ["new", ""]),
        ("", "", renames, ["new, src", ""]),
        ("", "accept: {require: [a.passed]}", renames, ["src", "new"]),
        (", edits: true", "accept: {require: [a.passed]}", adds, ["new", ""]),
    ] {
        let node = format!("a: {{command: {{run: [t]{says}}}, on: {{passed: end}}}}");
        let mut reported = Harness::new(&node, accept);
        assert_eq!(reported.report(exited(0, ""), edits).sorted(), expected, "{says} {accept}");
        let mut recovered = Harness::at(Place::Checkout, &node, accept);
        assert_eq!(
            recovered.crash().scan(edits).sorted(),
            expected,
            "{says} {accept}, after a crash"
        );
    }
}

#[test]
fn a_check_that_rewrites_its_own_report_is_no_codemod() {
    let mut harness = Harness::new("a: {command: {run: [t]}, on: {passed: end, failed: a}}", "");
    harness.report(exited(1, "x"), &[("report", Some(1))]);
    harness.report(exited(0, ""), &[("report", Some(2)), ("log", Some(1))]);
    assert_eq!(harness.sorted(), ["", "log, report"]);
}

#[test]
fn what_a_generator_adds_makes_an_earlier_check_stale() {
    let nodes = "a: {command: {run: [t]}, on: {passed: b}}, b: {command: {run: [g], edits: true}, on: {passed: end}}";
    let mut harness = Harness::new(nodes, "accept: {require: [a.passed]}");
    harness.report(exited(0, ""), &[]).report(exited(0, ""), &[("made", Some(1))]);
    assert_eq!(harness.ending(), "failed: a.passed is stale: made changed after `a` ran");
}

#[test]
fn a_protected_file_that_is_found_changed_after_a_crash_counts_even_in_a_pause() {
    for pauses in [false, true] {
        let mut harness = Harness::at(Place::Checkout, CHECKED, "protect: [src]");
        let attempt = harness.assign().attempt;
        if pauses {
            harness.feed(Input::Interrupt);
        }
        harness.feed(Input::Lost { attempt, cause: Loss::DriverDied }).scan(&[("src", Some(1))]);
        assert_eq!(harness.ending(), "failed: `a` changed src, which `protect` forbids");
    }
}

#[test]
fn a_persons_edit_of_a_protected_file_stops_only_a_delivery() {
    let rest = format!("protect: [src], {REQUIRED}");
    for (mut harness, ending) in [
        (Harness::at(Place::Checkout, CHECKED, &rest), "succeeded"),
        (
            Harness::of(delivering(CHECKED, &rest, DeliveryMode::Merge), Place::Checkout),
            "failed: it passed, but was not delivered: src changed during the run, which `protect` forbids",
        ),
    ] {
        harness.feed(Input::Pause).feed(Input::Resume { roles: None }).scan(&[("src", Some(1))]);
        assert!(!harness.prompt().contains("put that back"));
        harness.report(said("Done."), &[]).report(exited(0, ""), &[]).scan(&[]);
        assert_eq!(harness.ending(), ending);
    }
}

#[test]
fn work_that_is_half_done_or_set_aside_is_not_delivered() {
    let rebasing = GitState { unfinished: Some("a rebase".to_owned()), ..GitState::default() };
    let stashed = GitState { set_aside: vec!["refs/stash".to_owned()], ..GitState::default() };
    for (git, edits, why) in [
        (rebasing, &[("src", Some(1))][..], Some("its files are in the middle of a rebase")),
        (
            stashed.clone(),
            &[],
            Some("it changed nothing in its files, and left its work in the stash"),
        ),
        (stashed, &[("src", Some(1))], None),
    ] {
        let mut harness =
            Harness::of(delivering(CHECKED, REQUIRED, DeliveryMode::Branch), Place::Copy);
        harness.report_git(git, edits).report(exited(0, ""), &[("report", Some(1))]);
        let why = why.map(|why| format!("it passed, but was not delivered: {why}"));
        assert_eq!(harness.run.why(), why.as_deref());
        if why.is_none() {
            let named = [Omission::Artefact.of("report"), Omission::SetAside.of("the stash")];
            assert_eq!(harness.run.left_out(), named);
        }
    }
}

#[test]
fn a_child_hands_on_no_unfinished_rebase_and_its_parent_names_what_stays_behind() {
    let spawn =
        "a: {spawn: {graph: child, each: [{id: u, prompt: Go., owns: [src]}]}, on: {passed: end}}";
    let mut parent = Harness::new(spawn, "");
    let rebasing = GitState { unfinished: Some("a rebase".to_owned()), ..GitState::default() };
    assert_eq!(
        parent.child().report_git(rebasing, &[("src", Some(1))]).ending(),
        "failed: its files are in the middle of a rebase"
    );

    let mut child = parent.child();
    let outcome = Outcome { left_out: vec![Omission::Ignored.of("lib/x")], ..said("Done.") };
    child.report(outcome, &[("src", Some(1)), (".hex/note", Some(1))]);
    let named = [Omission::Ignored.of("lib/x"), Omission::Note.of(".hex/note")];
    assert_eq!(parent.hear_of(&child).run.left_out(), named);
}

#[test]
fn a_story_that_only_leaves_notes_is_blocked_and_belongs_to_its_project() {
    let home = Home::File { path: "s.md".to_owned(), done: String::new() };
    let story = Story { id: "s".into(), title: "S".to_owned(), text: "Go.".to_owned(), home };
    let graph = "{name: g, entry: a, nodes: {end: {terminal: succeeded}, a: {spawn: {graph: child, each: [{id: s}], merge: false}, on: {passed: end}}}}";
    let plan =
        Plan { stories: [("s".into(), story.clone().into())].into(), ..resolve(graph).unwrap() };
    let mut drive = Harness::of(plan, Place::Copy);
    let mut child = drive.child();
    child.report(said("I gave up."), &[(".hex/notes.md", Some(1))]);

    let [row] = &drive.hear_of(&child).run.stories()[..] else { panic!("one story") };
    assert_eq!((row.state, row.why.as_deref()), (StoryState::Blocked, Some("it changed nothing")));
    assert!(row.is_about(&story, "") && !row.is_about(&story, "web/"));
}

#[test]
fn a_child_that_tidies_away_the_work_of_its_needs_fails_and_so_does_its_follow_up() {
    let units = "[{id: x, prompt: Go.}, {id: y, prompt: Go., needs: [x]}]";
    let mut parent = Harness::new(
        &format!("a: {{spawn: {{graph: child, each: {units}}}, on: {{passed: end}}}}"),
        "",
    );
    let needed = [("src", Some(1)), ("new", Some(1))];
    let mut first = parent.child();
    let mut second = parent.hear_of(first.report(said("Done."), &needed)).child();
    second.report(Outcome::default(), &needed);
    assert_eq!(second.clone().report(said("Done."), &[("src", Some(2))]).ending(), "succeeded");

    second.report(said("Done."), &[("src", Some(0)), ("new", None), ("own", Some(1))]);
    let why = "it undid the work that it builds on, in src, new";
    assert_eq!(second.run.why(), Some(why));
    let plan = Plan {
        carried: Some(second.run.work().unwrap().carried(version(0).id).into()),
        ..delivering("a: {agent: {prompt: Again.}, on: {done: end}}", "", DeliveryMode::Branch)
    };
    assert!(Harness::of(plan, Place::Copy).report(said("Done."), &[]).ending().ends_with(why));
}

#[test]
fn a_follow_up_of_a_child_gets_all_of_its_time_again() {
    let nodes = "a: {agent: {prompt: Wait.}, on: {done: b}},
        b: {spawn: {graph: child, each: [{id: u, prompt: Go.}]}, on: {passed: end}}";
    let mut parent = Harness::new(nodes, "defaults: {budget: {elapsed: 10s}}");
    let child = parent.report(Outcome { ran: 7 * SECOND, ..said("Done.") }, &[]).child().run;
    assert_eq!(child.plan().graph.budget.elapsed, Some(3 * SECOND));
    assert_eq!(child.plan_afresh().graph.budget.elapsed, Some(10 * SECOND));
}
