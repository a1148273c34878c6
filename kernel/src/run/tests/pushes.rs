//! What a run says of its push, however it ends.

use super::work::delivering;
use super::*;

/// A run that has been accepted, and the child that delivers for it.
fn accepted(mode: DeliveryMode) -> (Harness, Harness) {
    let nodes = "a: {agent: {prompt: Work.}, on: {done: test}}, test: {command: {run: [t]}, on: {passed: end}}";
    let mut parent =
        Harness::of(delivering(nodes, "accept: {require: [test.passed]}", mode), Place::Copy);
    let child =
        parent.report(said("Done."), &[("src", Some(1))]).report(exited(0, ""), &[]).child();
    (parent, child)
}

fn got_to(merged: bool) -> Outcome {
    let (branch, target, commit) = ("hex/run".to_owned(), "main".to_owned(), version(7).id);
    let delivered = Delivered {
        branch,
        commit: commit.clone(),
        tip: commit,
        target,
        pull_request: None,
        merged,
    };
    Outcome { delivered: Some(delivered), ..Outcome::default() }
}

fn about_to_push(mode: DeliveryMode) -> (Harness, Harness) {
    let (parent, mut child) = accepted(mode);
    child.report(got_to(false), &[]).report(exited(0, ""), &[]);
    (parent, child)
}

fn failing() -> Outcome {
    Outcome::ended(End::Failed { reason: "no way".to_owned() })
}

#[test]
fn a_cancel_after_a_push_gave_no_answer_waits_for_a_look_at_origin() {
    let interruptions: [fn(&mut Harness); 3] = [
        |child| _ = child.lose(),
        |child| _ = child.lose().feed(Input::Pause),
        |child| _ = child.report(limited(None), &[]),
    ];
    for interrupt in interruptions {
        for (look, is_merged, is_in_doubt) in [
            (got_to(true), true, false),
            (Outcome::default(), false, false),
            (failing(), false, true),
        ] {
            let (mut parent, mut child) = about_to_push(DeliveryMode::Merge);
            interrupt(&mut child);
            parent.feed(Input::Cancel);
            assert_eq!(child.feed(Input::Cancel).feed(Input::Pause).ending(), "unfinished");
            assert!(
                matches!(child.assign().work, Work::Forge(task) if matches!(*task, ForgeTask::Confirm(..)))
            );

            let run = &parent.hear_of(child.report(look, &[])).run;
            assert_eq!(run.disposition(), Some(Disposition::Cancelled));
            assert_eq!(
                run.delivered().map(|delivered| delivered.merged),
                is_merged.then_some(true)
            );
            assert_eq!(
                run.why().unwrap().contains("Whether its push landed is unknown"),
                is_in_doubt
            );
            assert_eq!(run.may_have_pushed(), is_merged || is_in_doubt);
        }
    }
}

#[test]
fn a_cancel_before_the_push_needs_no_look_and_a_second_one_does_without() {
    let (_, mut child) = about_to_push(DeliveryMode::Merge);
    assert_eq!(child.clone().feed(Input::Cancel).ending(), "cancelled: cancelled at `(publish)`");
    child.lose().feed(Input::Cancel).feed(Input::Cancel);
    assert!(child.run.disposition().is_some() && child.run.is_push_in_doubt());
}

#[test]
fn a_push_that_seemed_to_fail_is_reported_as_far_as_it_got() {
    for (mode, ending) in [
        (DeliveryMode::Branch, "succeeded"),
        (
            DeliveryMode::Pr,
            "failed: it passed, but its delivery did not finish: `(publish)` failed: no way. The branch hex/run was pushed, and has no pull request",
        ),
    ] {
        let (mut parent, mut child) = about_to_push(mode);
        parent.hear_of(child.report(failing(), &[]).report(got_to(false), &[]));
        assert_eq!(parent.ending(), ending);
        assert_eq!(parent.run.delivered().unwrap().branch, "hex/run");
    }
}

#[test]
fn a_run_whose_only_work_git_ignores_is_not_called_unchanged() {
    let plan = delivering("a: {agent: {prompt: Work.}, on: {done: end}}", "", DeliveryMode::Branch);
    let mut parent = Harness::of(plan, Place::Copy);
    let wrote = Outcome { left_out: vec![Omission::Ignored.of("lib/x")], ..said("Done.") };
    let mut child = parent.report(wrote, &[]).child();
    parent.hear_of(child.report(Outcome { is_unchanged: true, ..Outcome::default() }, &[]));
    assert_eq!(
        parent.ending(),
        "failed: it passed, but was not delivered: it changed nothing but lib/x, which git ignores"
    );
}

#[test]
fn a_commit_that_has_become_empty_is_not_called_delivered() {
    let (mut parent, mut child) = about_to_push(DeliveryMode::Merge);
    child.report(Outcome { verdict: Some(Signal::MOVED.to_owned()), ..got_to(false) }, &[]);
    parent.hear_of(child.report(Outcome { is_unchanged: true, ..Outcome::default() }, &[]));
    assert_eq!(parent.ending(), "succeeded");
    assert!(parent.run.is_unchanged() && parent.run.delivered().is_none());
}
