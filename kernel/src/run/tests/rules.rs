use super::*;

const ONE_AGENT: &str = "a: {agent: {prompt: p}, on: {done: end}, budget: {visits: 1}}";
const ENDLESS: &str =
    "a: {agent: {prompt: p, may_propose: [again, stop]}, on: {again: a, stop: end}}";
const QUESTION: &str =
    "a: {human: {prompt: q}, on: {ok: b}}, b: {agent: {prompt: '{{a.result}}'}, on: {done: end}}";

#[test]
fn a_lost_attempt_is_repeated_three_times_and_spends_no_visit() {
    let mut survives = Harness::new(ONE_AGENT, "");
    survives.lose().lose().lose();
    let mut fails = survives.clone();

    assert_eq!(survives.assign().attempt, AttemptId(4));
    assert_eq!(survives.report(said("hi"), &[]).ending(), "succeeded");
    assert_eq!(
        fails.lose().ending(),
        "failed: `a` was cut short 4 times; the last time, its runner fell silent"
    );
}

#[test]
fn an_attempt_that_is_handed_back_is_not_one_of_the_three() {
    let mut harness = Harness::new(ONE_AGENT, "");
    for _ in 0..10 {
        harness.report(Outcome::ended(End::Stopped), &[]);
    }
    assert_eq!(harness.lose().lose().lose().report(said("hi"), &[]).ending(), "succeeded");
}

#[test]
fn only_the_open_attempts_runner_may_report() {
    let mut harness = Harness::new(ONE_AGENT, "");
    harness.lose().assign();
    for (attempt, runner) in [(1, "local"), (2, "other")] {
        let (attempt, runner) = (AttemptId(attempt), runner.parse().unwrap());
        let report = Input::Report { attempt, runner, outcome: Box::new(said("late")) };
        assert_eq!(harness.try_feed(report), Err(Rejection::AttemptClosed(attempt)));
    }
}

#[test]
fn cancel_waits_for_the_report_and_then_wins() {
    let mut harness = Harness::new(ONE_AGENT, "");
    harness.assign();
    harness.feed(Input::Cancel).feed(Input::Interrupt);
    assert_eq!(harness.run.open_attempt().unwrap().stop, Some(StopReason::Cancel));
    assert_eq!(
        harness.report(said("finished anyway"), &[]).ending(),
        "cancelled: cancelled at `a`"
    );
}

#[test]
fn an_error_is_never_a_verdict() {
    let mut harness =
        Harness::new("a: {agent: {prompt: p, may_propose: [ok]}, on: {ok: end, unknown: end}}", "");
    let outcome =
        Outcome { end: End::Failed { reason: "quota".to_owned() }, ..said("VERDICT: ok") };
    assert_eq!(harness.report(outcome, &[]).ending(), "failed: `a` failed: quota");
}

#[test]
fn tokens_stop_the_next_node_but_not_a_terminal() {
    let tokens = Tokens { output_tokens: 10, ..Tokens::default() };
    let usage = vec![Usage { model: "m".to_owned(), tokens, cost_micro_usd: None }];
    let ending = |verdict| {
        let mut harness = Harness::new(ENDLESS, "defaults: {budget: {output_tokens: 10}}");
        harness.report(Outcome { usage: usage.clone(), ..said(verdict) }, &[]).ending()
    };
    assert_eq!(
        ending("VERDICT: again"),
        "budget_exhausted: 10 output tokens were used, and `output_tokens` is 10"
    );
    assert_eq!(ending("VERDICT: stop"), "succeeded");
}

#[test]
fn elapsed_counts_work_and_waits_for_people_but_not_queues_or_pauses() {
    let mut harness = Harness::new(QUESTION, "defaults: {budget: {elapsed: 60s, attempt: 45s}}");
    harness
        .pass(20 * SECOND)
        .feed(Input::Pause)
        .pass(1000 * SECOND)
        .feed(Input::Resume { roles: None });
    assert_eq!(
        harness.clone().pass(40 * SECOND).ending(),
        "timed_out: nobody answered `a` within the run's `elapsed` bound of 1m"
    );

    harness.pass(10 * SECOND).feed(Input::Respond("yes".to_owned())).pass(1000 * SECOND);
    assert_eq!(harness.assign().bound, 30 * SECOND);
}

#[test]
fn an_overdue_attempt_is_ordered_to_stop_but_judged_by_its_own_clock() {
    let mut harness = Harness::new(ONE_AGENT, "defaults: {budget: {attempt: 2s}}");
    harness.assign();
    assert_eq!(harness.pass(PREPARE_BOUND).run.open_attempt().unwrap().stop, None);
    assert_eq!(
        harness.pass(2 * PREPARE_BOUND).run.open_attempt().unwrap().stop,
        Some(StopReason::Overdue)
    );

    let ending =
        |end, ran| harness.clone().report(Outcome { end, ran, ..said("hi") }, &[]).ending();
    assert_eq!(ending(End::Completed, SECOND), "succeeded");
    assert_eq!(ending(End::Stopped, SECOND), "unfinished");
    assert_eq!(
        ending(End::Stopped, 2 * SECOND),
        "timed_out: `a` did not finish within the `attempt` bound of 2s"
    );
}

#[test]
fn a_check_passes_only_if_every_step_says_so() {
    let mut harness = Harness::new("a: {command: {run: [[t], [u]]}, on: {passed: end}}", "");
    assert_eq!(
        harness.report(exited(0, ""), &[]).ending(),
        "failed: `a` reported no result for some of its steps"
    );
}

#[test]
fn a_steer_survives_an_interrupted_attempt_and_is_given_once() {
    let mut harness = Harness::new(ENDLESS, "");
    assert!(harness.feed(Input::Steer("FIRST".to_owned())).prompt().contains("FIRST"));
    let sent = harness.run.intent();
    harness.feed(Input::Steer("SECOND".to_owned())).feed(Input::Interrupt);
    assert_eq!(
        (harness.run.intent(), harness.run.pending_steers()),
        (sent, &["SECOND".to_owned()][..])
    );

    harness.report(Outcome::ended(End::Stopped), &[]).feed(Input::Resume { roles: None });
    assert!(harness.prompt().contains("FIRST\n\nSECOND"));
    assert!(!harness.report(said("VERDICT: again"), &[]).prompt().contains("FIRST"));
}

#[test]
fn an_answer_needs_a_question_and_is_kept_over_a_pause() {
    let mut harness = Harness::new(QUESTION, "");
    assert_eq!(harness.feed(Input::Pause).run.question().as_deref(), Some("q"));
    harness.feed(Input::Respond("EARLY".to_owned()));
    assert_eq!(harness.try_feed(Input::Respond("again".to_owned())), Err(Rejection::NoQuestion));
    insta::assert_snapshot!(harness.feed(Input::Resume { roles: None }).prompt(), @r"
    <<< a 00000004: the operator's answer
    EARLY
    >>> a 00000004
    ");
}

#[test]
fn resume_takes_new_roles_only_if_the_graph_can_use_them() {
    let mut harness = Harness::new(ENDLESS, "");
    let mut roles = harness.feed(Input::Pause).run.plan().roles.clone();
    assert!(harness.try_feed(Input::Resume { roles: Some(Roles::new()) }).is_err());

    roles.get_mut("w").unwrap().worker.model = Some("large".to_owned());
    let intent = harness.feed(Input::Resume { roles: Some(roles) }).assign();
    assert_eq!(intent.agent().unwrap().worker.model.as_deref(), Some("large"));
}
