use super::Poll;
use crate::run::tests::*;

const LOOPING: &str = "a: {agent: {prompt: '{{prompt}}'}, on: {done: test}},
    test: {command: {run: [t]}, on: {passed: end, failed: a}}";
const MINUTE: Duration = Duration::from_secs(60);

fn commit(number: u8) -> GitId {
    version(number).id
}

fn talking(id: &str, message: &str) -> Outcome {
    let conversation = Conversation::new(WorkerKind::Claude, id.to_owned());
    Outcome { conversation: Some(conversation), ..said(message) }
}

fn planned_to_follow(mode: DeliveryMode, budget: &str) -> Plan {
    let mut plan = plan_of(LOOPING, TESTED);
    plan.set_budget(&Vec::from_iter(budget.split_whitespace().map(str::to_owned))).unwrap();
    plan.prompt = Some("THE-TASK".to_owned());
    plan.deliver(Delivery { follows: true, ..Delivery::new(mode, origin()) }, &[]).unwrap();
    plan
}

/// A run whose pull request has just been opened, at `commit(7)`.
fn following(mode: DeliveryMode, budget: &str) -> Driver {
    let mut run = Driver::of(planned_to_follow(mode, budget), Place::Copy);
    run.report(talking("first", "Done."), &[("src", Some(1))]).report(exited(0, ""), &[]);
    run.push_as(7);
    run
}

fn open_at(head: u8) -> PullStatus {
    PullStatus {
        mergeability: Mergeability::Ready,
        checks: ChecksState::Passed,
        ..PullStatus::new("url".to_owned(), commit(head), "main".to_owned())
    }
}

fn red_at(head: u8) -> PullStatus {
    let log = "THE-LOG".to_owned();
    let failed = vec![FailedCheck { name: "ci".to_owned(), url: String::new(), log }];
    PullStatus { checks: ChecksState::Failed, failed, ..open_at(head) }
}

fn reviewed_at(head: u8) -> PullStatus {
    let thread =
        |id: &str| ReviewThread { id: id.to_owned(), place: None, text: format!("ASK-{id}") };
    let request = ChangeRequest {
        id: "r".to_owned(),
        author: "ann".to_owned(),
        body: String::new(),
        threads: vec![thread("x"), thread("y")],
    };
    PullStatus { requests: vec![request], ..open_at(head) }
}

fn standing_at(head: u8, mergeability: Mergeability) -> PullStatus {
    PullStatus { mergeability, ..open_at(head) }
}

impl Driver {
    fn see(&mut self, status: PullStatus) -> &mut Self {
        self.feed(Input::Polled(Box::new(Poll { replied: Vec::new(), status: Ok(status) })))
    }

    fn fail_to_see(&mut self, why: &str) -> &mut Self {
        let poll = Poll { replied: Vec::new(), status: Err(why.to_owned()) };
        self.feed(Input::Polled(Box::new(poll)))
    }

    /// Has the child that delivers push `tip`.
    fn push_as(&mut self, tip: u8) -> &mut Self {
        let mut pushed = pushed(DeliveryMode::Pr);
        pushed.delivered.as_mut().unwrap().tip = commit(tip);
        let mut child = self.child();
        child.report(got_to(false), &[]).report(exited(0, ""), &[]).report(pushed, &[]);
        self.hear_of(&child)
    }

    /// The repair that is due, once it has fetched the branch.
    fn repair(&self, target: Option<u8>, conflicts: &[&str]) -> Self {
        let conflicts = conflicts.iter().map(ToString::to_string).collect();
        let found = CaughtUp { branch: commit(7), target: target.map(commit), conflicts };
        let mut repair = self.child();
        assert_eq!(repair.assign().node.as_str(), "(fetch)");
        let merged = Vec::from_iter(target.map(|version| ("theirs", Some(version))));
        repair.report(Outcome { caught_up: Some(found), ..Outcome::default() }, &merged);
        repair
    }

    /// Sees the repair that is due through to the push of `tip`.
    fn mend(&mut self, message: &str, tip: u8) -> &mut Self {
        let mut repair = self.repair(None, &[]);
        repair.report(talking(&format!("repair-{tip}"), message), &[("src", Some(tip))]);
        repair.report(exited(0, ""), &[]).push_as(tip);
        self.hear_of(&repair)
    }

    /// Has the agent of the repair that is due change nothing.
    fn shrug(&mut self, message: &str) -> &mut Self {
        let mut repair = self.repair(None, &[]);
        repair.report(said(message), &[]).report(exited(0, ""), &[]);
        let mut delivery = repair.child();
        delivery.report(Outcome { is_unchanged: true, ..Outcome::default() }, &[]);
        repair.hear_of(&delivery);
        self.hear_of(&repair)
    }

    fn may_merge(&self) -> bool {
        self.run.poll_order(self.now).unwrap().may_merge
    }

    fn choose(&mut self, outcome: &str, text: &str) -> &mut Self {
        self.feed(Input::Choose { outcome: outcome.into(), text: text.to_owned() })
    }

    fn is_repairing(&self) -> bool {
        self.run.open_children().next().is_some()
    }
}

#[test]
fn the_wait_takes_no_slot_and_no_elapsed_time_and_ends_with_the_merge() {
    let mut run = following(DeliveryMode::Pr, "elapsed=1m");
    run.see(open_at(7)).pass(13 * DAY);
    assert!(run.run.intent().is_none() && run.run.only_waits_for_forge() && !run.may_merge());
    assert_eq!(run.run.awaited_at_forge().unwrap(), "someone to merge url");

    let entries = run.journal.len();
    assert_eq!(run.see(open_at(7)).journal.len(), entries);
    run.see(red_at(7)).mend("Mended.", 8);
    run.see(PullStatus { state: PullState::Merged, ..open_at(8) });
    assert_eq!(run.ending(), "succeeded");
    let delivered = run.run.delivered().unwrap();
    assert_eq!((delivered.merged, delivered.state), (true, Some(PullState::Merged)));
    assert_eq!((&delivered.commit, &delivered.tip), (&commit(7), &commit(8)));
    assert!(!run.run.follow_view().unwrap().is_touched);
    assert_eq!(run.refolded(|_| ()), run.run);
}

#[test]
fn a_pull_request_that_does_not_merge_ends_the_run_with_its_reason() {
    let closed = PullStatus { state: PullState::Closed, ..open_at(7) };
    for (status, why) in [
        (closed.clone(), "failed: its pull request url was closed without being merged"),
        (PullStatus { is_branch_gone: true, ..closed }, "failed: its branch hex/run was deleted"),
        (
            PullStatus { is_branch_gone: true, ..open_at(7) },
            "failed: its branch hex/run was deleted",
        ),
    ] {
        let mut run = following(DeliveryMode::Merge, "");
        assert!(run.see(status).ending().starts_with(why), "{}", run.ending());
        assert_eq!(run.run.delivered().unwrap().state, Some(PullState::Closed));
    }
    for (budget, days) in [("", 14), ("follow=2d", 2)] {
        let mut run = following(DeliveryMode::Pr, budget);
        run.see(open_at(7)).pass(days * DAY - SECOND);
        assert_eq!(run.see(open_at(7)).ending(), "unfinished");
        let ending = run.pass(SECOND).see(open_at(7)).ending();
        assert!(ending.starts_with("timed_out: its pull request url is not merged"), "{ending}");
    }
}

#[test]
fn a_wait_that_is_over_ends_as_one_more_look_finds_the_pull_request() {
    let mut paused = following(DeliveryMode::Pr, "follow=1d");
    paused
        .see(open_at(7))
        .feed(Input::Pause)
        .pass(2 * DAY)
        .feed(Input::Resume { roles: None, budget: Vec::new() });
    let mut asking = following(DeliveryMode::Pr, "follow=1d repairs=0");
    asking.see(red_at(7));
    for mut run in [following(DeliveryMode::Pr, "follow=1d"), paused, asking] {
        run.pass(2 * DAY).fail_to_see("503");
        let merged = PullStatus { state: PullState::Merged, ..open_at(7) };
        assert_eq!(run.clone().see(merged).ending(), "succeeded");
        assert!(run.clone().see(red_at(7)).ending().contains("stays open"));
        assert_eq!(
            run.pass(10 * MINUTE).ending(),
            "timed_out: its pull request url was not seen to merge within 1day; \
             it waited for the forge, to look at url: 503"
        );
        assert_eq!(run.refolded(|_| ()), run.run);
    }
}

#[test]
fn a_question_offers_no_repair_that_the_budget_rules_out() {
    let mut run = following(DeliveryMode::Pr, "elapsed=1m");
    let mut repair = run.see(red_at(7)).repair(None, &[]);
    run.hear_of(repair.report(Outcome { ran: MINUTE, ..failing() }, &[])).see(red_at(7));
    let question = run.run.question().unwrap();
    assert!(question.contains("`elapsed` bound of 1m") && !question.contains("`repair`"));
    assert!(run.clone().try_feed(Input::Respond("repair".to_owned())).is_err());
    assert_eq!(run.choose("wait", "").ending(), "unfinished");
}

#[test]
fn a_red_check_goes_to_the_conversation_that_wrote_the_work_and_is_checked_again() {
    let mut run = following(DeliveryMode::Pr, "");
    let conversation = |repair: &mut Driver| repair.assign().agent().unwrap().conversation.clone();
    let mut repair = run.see(red_at(7)).repair(None, &[]);
    assert!(repair.clone().prompt().contains("THE-LOG"));
    assert_eq!(conversation(&mut repair.clone()).unwrap().id, "first");
    repair.report(said("Mended."), &[("src", Some(2))]).report(exited(1, "no"), &[]);
    assert!(!repair.is_repairing(), "nothing is pushed while its check fails");

    let mut second = run.mend("Mended.", 8).see(red_at(8)).repair(None, &[]);
    assert_eq!(conversation(&mut second).unwrap().id, "repair-8");
}

#[test]
fn a_look_at_the_commit_that_a_repair_has_replaced_starts_no_other() {
    let mut run = following(DeliveryMode::Pr, "");
    assert!(!run.see(red_at(7)).mend("Mended.", 8).see(red_at(7)).is_repairing());
}

#[test]
fn each_thread_gets_its_reply_once_and_an_answered_review_starts_nothing() {
    let mut run = following(DeliveryMode::Pr, "");
    let prompt = run.see(reviewed_at(7)).repair(None, &[]).prompt();
    assert!(prompt.contains("ASK-x") && prompt.contains("ASK-y"));
    run.mend("Both are done.\n\n**Reply 2:** Renamed.", 8);
    let replies = run.run.poll_order(run.now).unwrap().replies;
    let said = replies.iter().map(|reply| (reply.thread.as_deref().unwrap(), &*reply.text));
    assert_eq!(Vec::from_iter(said), [("x", "Both are done."), ("y", "Renamed.")]);

    let poll = Poll { replied: replies[..1].to_vec(), status: Ok(reviewed_at(8)) };
    run.feed(Input::Polled(Box::new(poll.clone()))).feed(Input::Polled(Box::new(poll)));
    assert_eq!(run.run.poll_order(run.now).unwrap().replies, replies[1..]);
    assert!(!run.is_repairing() && run.run.follow_view().unwrap().is_touched);
}

#[test]
fn a_merge_waits_for_the_checks_to_settle_and_for_every_request() {
    for (status, wait, may_merge) in [
        (open_at(7), SECOND, false),
        (open_at(7), MINUTE, true),
        (PullStatus { checks: ChecksState::Expected, ..open_at(7) }, MINUTE, false),
        (PullStatus { checks: ChecksState::Expected, ..open_at(7) }, 2 * MINUTE, true),
        (PullStatus { checks: ChecksState::FailedOnTarget, ..open_at(7) }, MINUTE, true),
        (PullStatus { checks: ChecksState::Pending, ..open_at(7) }, DAY, false),
        (PullStatus { is_draft: true, ..open_at(7) }, DAY, false),
        (standing_at(7, Mergeability::Blocked), DAY, false),
        (PullStatus { target: "other".to_owned(), ..open_at(7) }, DAY, false),
        (red_at(7), MINUTE, false),
        (reviewed_at(7), MINUTE, false),
    ] {
        let mut run = following(DeliveryMode::Merge, "");
        assert_eq!(run.see(status.clone()).pass(wait).may_merge(), may_merge, "{status:?}");
    }

    for (message, may_merge) in
        [("REPLY 2: Done.", true), ("`REPLY 2: Declined,\nsince it is slow.`", false)]
    {
        let mut run = following(DeliveryMode::Merge, "");
        run.see(reviewed_at(7)).mend(message, 8).see(reviewed_at(8)).pass(MINUTE);
        assert_eq!(run.may_merge(), may_merge, "{message}");
    }
    let mut disputed = following(DeliveryMode::Merge, "");
    disputed.see(reviewed_at(7)).shrug("It is right as it is.").see(reviewed_at(7)).pass(DAY);
    assert!(!disputed.may_merge() && !disputed.is_repairing());
    assert_eq!(disputed.run.awaited_at_forge().unwrap(), "ann to review url again");
}

#[test]
fn a_person_is_asked_once_the_repairs_are_used_up() {
    let mut run = following(DeliveryMode::Pr, "");
    for head in 7..10 {
        run.see(red_at(head)).mend("Mended.", head + 1);
    }
    assert!(run.see(red_at(10)).run.question().unwrap().contains("has had 3 repairs"));

    assert!(
        run.clone().choose("repair", "TRY-THIS").repair(None, &[]).prompt().contains("TRY-THIS")
    );
    assert!(run.clone().choose("abandon", "").ending().starts_with("failed: a person gave"));
    assert!(run.clone().try_feed(Input::Respond("maybe".to_owned())).is_err());
    assert_eq!(run.clone().see(open_at(11)).run.question(), None);
    run.choose("wait", "").see(red_at(10));
    assert!(run.run.question().is_none() && !run.is_repairing());
    assert_eq!(run.refolded(|_| ()), run.run);

    assert!(following(DeliveryMode::Pr, "repairs=0").see(red_at(7)).run.question().is_some());
}

#[test]
fn a_repair_that_changes_nothing_is_not_tried_again() {
    let mut run = following(DeliveryMode::Pr, "");
    let question = run.see(red_at(7)).shrug("CI is flaky.").see(red_at(7)).run.question();
    assert!(question.unwrap().contains("its agent says: CI is flaky."));
}

#[test]
fn only_a_merge_that_conflicts_takes_the_agent_and_counts_as_a_repair() {
    let mut run = following(DeliveryMode::Merge, "");
    let mut update = run.see(standing_at(7, Mergeability::Behind)).repair(Some(20), &[]);
    assert_eq!(update.assign().node.as_str(), "test");
    let mut broken = update.clone();
    broken.report(exited(1, ""), &[]).report(said("Mended."), &[("src", Some(3))]);
    broken.report(exited(0, ""), &[]).push_as(8);
    assert_eq!(run.clone().hear_of(&broken).run.follow_view().unwrap().repairs, 1);
    update.report(exited(0, ""), &[]).push_as(8);
    assert_eq!(run.hear_of(&update).run.follow_view().unwrap().repairs, 0);

    let conflicting = PullStatus { mergeability: Mergeability::Conflicts, ..red_at(8) };
    let prompt = run.see(conflicting).repair(Some(21), &["THE-FILE"]).prompt();
    assert!(prompt.contains("THE-FILE") && !prompt.contains("THE-LOG"));

    let mut unmerging = following(DeliveryMode::Pr, "");
    assert!(!unmerging.see(standing_at(7, Mergeability::Behind)).is_repairing());
}

#[test]
fn a_pull_request_that_ends_during_a_repair_stops_that() {
    let mut run = following(DeliveryMode::Pr, "");
    run.see(red_at(7)).see(PullStatus { state: PullState::Merged, ..open_at(7) });
    assert_eq!(run.run.poll_order(run.now), None);
    assert_eq!(run.end_child(Disposition::Cancelled, SECOND).ending(), "succeeded");
}

#[test]
fn an_outage_is_journaled_once_and_waited_out() {
    let mut run = following(DeliveryMode::Pr, "");
    let entries = run.journal.len();
    run.fail_to_see("503").fail_to_see("no route");
    assert_eq!(run.journal.len(), entries + 1);
    assert_eq!(run.run.awaited_at_forge().unwrap(), "the forge, to look at url: 503");
    assert_eq!(run.see(open_at(7)).run.awaited_at_forge().unwrap(), "someone to merge url");
}

#[test]
fn a_trouble_that_changes_shows_its_new_reason_a_few_times() {
    let mut run = following(DeliveryMode::Merge, "");
    run.fail_to_see("no token").pass(MINUTE).fail_to_see("401");
    assert_eq!(run.run.awaited_at_forge().unwrap(), "the forge, to look at url: 401");
    let entries = run.journal.len();
    for request in 0..100 {
        run.pass(MINUTE).fail_to_see(&format!("503 for request {request}"));
    }
    assert_eq!(run.journal.len(), entries + 8);
    let awaited = run.see(standing_at(7, Mergeability::Unknown)).run.awaited_at_forge();
    assert_eq!(awaited.unwrap(), "the forge to say whether url can merge");
}

#[test]
fn a_steer_starts_a_repair_and_a_pause_stops_the_polls() {
    let mut run = following(DeliveryMode::Pr, "");
    run.see(open_at(7)).feed(Input::Steer("ONE-MORE-THING".to_owned()));
    assert!(run.repair(None, &[]).prompt().contains("ONE-MORE-THING"));
    assert!(!run.mend("Done.", 8).see(open_at(8)).is_repairing());
    assert!(!run.feed(Input::Pause).run.wants_poll());
}

#[test]
fn a_steer_whose_repair_fails_is_asked_about_and_holds_the_merge() {
    let mut run = following(DeliveryMode::Merge, "");
    run.see(open_at(7)).feed(Input::Steer("NOT-THAT".to_owned()));
    let mut repair = run.repair(None, &[]);
    run.hear_of(repair.report(failing(), &[])).see(open_at(7)).pass(MINUTE);
    assert!(run.run.question().unwrap().contains("has steered it") && !run.may_merge());
    let prompt = run.clone().choose("repair", "").repair(None, &[]).prompt();
    assert!(prompt.contains("NOT-THAT") && prompt.contains("no way"), "{prompt}");
    assert!(run.choose("wait", "").may_merge());
}

#[test]
fn a_spawn_that_repairs_tells_its_children_and_uses_a_steer_up() {
    let nodes = "a: {spawn: {graph: child, each: [x]}, on: {passed: test}}, test: {command: {run: [t]}, on: {passed: end}}";
    let mut plan = plan_of(nodes, TESTED);
    plan.deliver(Delivery { follows: true, ..Delivery::new(DeliveryMode::Pr, origin()) }, &[])
        .unwrap();
    let build = |run: &mut Driver, version| {
        let mut child = run.child();
        let prompt = child.prompt();
        run.hear_of(child.report(said("REPLY 1: By the child."), &[("src", Some(version))]));
        run.report(Outcome::default(), &[("src", Some(version))])
            .report(exited(0, ""), &[])
            .push_as(version);
        prompt
    };
    let mut run = Driver::of(plan, Place::Copy);
    build(&mut run, 7);

    let mut merge =
        run.clone().see(standing_at(7, Mergeability::Conflicts)).repair(Some(20), &["THE-FILE"]);
    assert!(build(&mut merge, 8).contains("THE-FILE"));

    let mut repair =
        run.feed(Input::Steer("MORE".to_owned())).see(reviewed_at(7)).repair(None, &[]);
    assert!(build(&mut repair, 8).contains("REPLY 1"));
    assert!(!run.hear_of(&repair).see(open_at(8)).is_repairing());
    assert_eq!(run.run.poll_order(run.now).unwrap().replies[0].text, "By the child.");
}

#[test]
fn another_persons_commit_meets_the_runs_checks_before_it_is_merged() {
    let mut run = following(DeliveryMode::Merge, "");
    assert!(!run.see(open_at(9)).pass(MINUTE).may_merge());
    let mut checking = run.repair(None, &[]);
    assert_eq!(checking.assign().node.as_str(), "test");
    let mut delivery = checking.report(exited(0, ""), &[]).child();
    checking.hear_of(delivery.report(Outcome { is_unchanged: true, ..Outcome::default() }, &[]));
    assert!(run.hear_of(&checking).see(open_at(9)).pass(MINUTE).may_merge());
    assert_eq!(run.run.follow_view().unwrap().repairs, 0);
}

#[test]
fn ci_gets_time_to_start_after_a_repair_and_after_a_draft() {
    let unchecked = PullStatus { checks: ChecksState::None, ..open_at(8) };
    let mut run = following(DeliveryMode::Merge, "");
    assert!(!run.see(red_at(7)).mend("Mended.", 8).see(unchecked).pass(10 * MINUTE).may_merge());

    let mut run = following(DeliveryMode::Merge, "");
    run.see(PullStatus { is_draft: true, ..open_at(7) }).pass(DAY);
    assert!(!run.see(open_at(7)).may_merge() && run.pass(MINUTE).may_merge());
}

#[test]
fn a_retry_goes_on_following_the_same_pull_request() {
    let mut run = following(DeliveryMode::Pr, "");
    run.see(reviewed_at(7)).mend("Done.", 8).feed(Input::Cancel);
    let checkpoint = json!(run.run.checkpoint(&Aim::Stop, &[]).unwrap());
    let mut retry = Driver::begin(RunSpec {
        files: run.run.spec().files.clone(),
        checkpoint: Some(serde_json::from_value::<Checkpoint>(checkpoint).unwrap().into()),
        ..RunSpec::new(RunId(uuid::Uuid::max()), "retry".parse().unwrap(), run.run.plan_afresh())
    });
    if retry.run.poll_order(retry.now).is_none() {
        retry.report(Outcome::default(), &[]);
    }
    let order = retry.run.poll_order(retry.now).unwrap();
    assert_eq!((order.delivered.tip, order.replies.len()), (commit(8), 2));
    assert!(!retry.see(reviewed_at(8)).is_repairing());
}

#[test]
fn a_login_that_will_not_do_fails_the_run_before_any_agent() {
    let plan = Plan { checks_access: true, ..planned_to_follow(DeliveryMode::Pr, "") };
    let mut run = Driver::of(plan, Place::Copy);
    assert_eq!(run.assign().node.as_str(), "(access)");
    assert_eq!(run.clone().lose().assign().attempt, AttemptId(1));
    let first = run.clone().report(Outcome::default(), &[]).assign();
    assert_eq!((first.attempt, first.node.as_str()), (AttemptId(1), "a"));
    assert_eq!(
        run.report(failing(), &[]).ending(),
        "failed: its work could not be delivered, so none was begun: no way"
    );
}
