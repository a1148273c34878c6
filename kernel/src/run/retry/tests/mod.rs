mod questions;
mod waivers;

use crate::run::tests::*;

const REVIEWED: &str = "a: {agent: {prompt: Write.}, on: {done: test}},
    test: {command: {run: [t]}, on: {passed: review, failed: a}},
    review: {agent: {prompt: Review., output: findings}, budget: {rounds: 1}, on: {passed: end, failed: a}}";
const BOTH_REQUIRED: &str = "accept: {require: [test.passed, review.passed], on_unmet: a}";
const ASKING: &str =
    "a: {agent: {prompt: Work., may_ask: true}, on: {done: end}, budget: {visits: 1}}";
const THREE_UNITS: &str = "a: {spawn: {graph: child, each: [x, y, z]}, on: {passed: end}}";

impl Driver {
    /// The run that begins with `checkpoint`, as it is once that is stored and read again.
    fn continued_by(&self, checkpoint: &Checkpoint, waivers: Vec<Waiver>) -> Self {
        let stored = serde_json::from_value::<Checkpoint>(json!(checkpoint)).unwrap();
        let mut plan = self.run.plan_afresh();
        plan.waivers.extend(waivers);
        let spec = RunSpec {
            files: self.run.spec().files.clone(),
            checkpoint: Some(stored.into()),
            ..RunSpec::new(RunId(uuid::Uuid::max()), "retry".parse().unwrap(), plan)
        };
        let retry = Self { files: self.files.clone(), ..Self::begin(spec) };
        assert_eq!(retry.refolded(|_| ()), retry.run);
        retry
    }

    fn retry(&self) -> Self {
        self.continued_by(&self.run.checkpoint(&Aim::Stop, &[]).unwrap(), Vec::new())
    }

    fn retry_with(&self, note: &str) -> Self {
        let mut checkpoint = self.run.checkpoint(&Aim::Stop, &[]).unwrap();
        checkpoint.add_note(note);
        self.continued_by(&checkpoint, Vec::new())
    }

    fn waiving(&self, name: &str) -> Self {
        let waivers = vec![self.run.waiver(name, "It is fine.", "ann").unwrap()];
        self.continued_by(&self.run.checkpoint(&Aim::Stop, &waivers).unwrap(), waivers)
    }

    fn rewound(&self, step: &str) -> Result<Run, RetryError> {
        let events =
            self.journal.iter().flat_map(|(at, events)| events.iter().map(|event| (*at, event)));
        rewind(&Vec::from_iter(events), step)
    }

    fn node(&self) -> &str {
        self.run.current().as_str()
    }

    fn ids(&self) -> String {
        text::some_of(self.run.findings().iter().flat_map(|found| &found.id))
    }
}

fn talking(id: &str, outcome: Outcome) -> Outcome {
    let conversation = Conversation::new(WorkerKind::Claude, id.to_owned());
    Outcome { conversation: Some(conversation), ..outcome }
}

fn conversation_of(intent: &Intent) -> Option<&str> {
    Some(&intent.agent()?.conversation.as_ref()?.id)
}

fn at_review(plan: Plan) -> Driver {
    let mut driver = Driver::of(plan, Place::Copy);
    driver
        .report(talking("writer", said("Done.")), &[("src", Some(1))])
        .report(exited(0, ""), &[("log", Some(1))]);
    driver
}

fn reviewed() -> Driver {
    at_review(plan_of(REVIEWED, BOTH_REQUIRED))
}

fn asking(waits_for_answers: bool) -> Driver {
    let plan = Plan { waits_for_answers, ..plan_of(ASKING, "defaults: {budget: {elapsed: 1h}}") };
    Driver::of(plan, Place::Copy)
}

#[test]
fn a_retry_repeats_only_the_step_that_failed_and_keeps_its_work_and_evidence() {
    let mut failed = reviewed();
    let mut retry = failed.report(failing(), &[]).retry();
    assert_eq!((retry.node(), retry.sorted()), ("review", ["src".to_owned(), "log".to_owned()]));
    assert_eq!(retry.run.work().unwrap().start, failed.run.work().unwrap().start);
    assert_eq!(retry.report(found(&[]), &[]).ending(), "succeeded");
}

#[test]
fn evidence_that_was_stale_stays_stale() {
    let mut driver = Driver::new(CHECK_THEN_EDIT, REQUIRED);
    driver.report(exited(0, ""), &[]).report(failing(), &[("src", Some(1))]);
    let mut retry = driver.retry();
    assert!(retry.report(said("Done."), &[]).ending().contains("a.passed is stale: src"));
    assert_eq!(
        retry.retry().report(exited(0, ""), &[]).report(said("Done."), &[]).ending(),
        "succeeded"
    );
}

#[test]
fn an_attempt_that_timed_out_goes_on_in_its_conversation_and_its_ending_doubles_the_bound() {
    let mut driver = Driver::new(ONE_AGENT, "defaults: {budget: {attempt: 45m}}");
    driver
        .feed(Input::Steer("Be brief.".to_owned()))
        .report(talking("cut", Outcome::ended(End::TimedOut)), &[]);
    assert_eq!(driver.run.obstacle(), Some(Obstacle::Bound("attempt=1h30m".to_owned())));
    let intent = driver.retry_with("Skip the docs.").assign();
    assert_eq!(conversation_of(&intent), Some("cut"));
    assert!(intent.agent().unwrap().conversation.as_ref().unwrap().is_borrowed);
    assert!(intent.agent().unwrap().prompt.ends_with("Be brief.\n\nSkip the docs."));
}

#[test]
fn a_failure_terminal_leads_back_to_the_node_before_it() {
    let nodes = "a: {agent: {prompt: '{{hexfleet.run}}', may_propose: [ok, vague]}, budget: {visits: 1}, on: {ok: end, vague: no}}, no: {terminal: failed}";
    let mut driver = Driver::new(nodes, "");
    let mut second = driver.report(said("VERDICT: vague"), &[]).retry();
    let mut third = second.report(said("VERDICT: vague"), &[]).retry();
    assert!(third.prompt().starts_with("run\n"));
    assert_eq!(third.report(said("VERDICT: ok"), &[]).ending(), "succeeded");
}

#[test]
fn going_back_gives_the_files_and_conversation_of_that_moment() {
    let nodes = "a: {agent: {prompt: p, context: continue}, on: {done: test}}, test: {command: {run: [t]}, on: {passed: end, failed: a}}";
    let mut driver = Driver::new(nodes, TESTED);
    driver.report(talking("first", said("1")), &[("one", Some(1))]).report(exited(1, "red"), &[]);
    driver.report(talking("second", said("2")), &[("two", Some(1))]).report(exited(0, ""), &[]);
    for step in ["att_3", "3", "a"] {
        let checkpoint = driver.rewound(step).unwrap().checkpoint(&Aim::Stop, &[]).unwrap();
        let mut fork = driver.continued_by(&checkpoint, Vec::new());
        assert_eq!(fork.sorted()[0], "one");
        let intent = fork.assign();
        assert_eq!(conversation_of(&intent), Some("first"));
        assert!(intent.agent().unwrap().prompt.contains("The check `test` failed"));
    }
    for step in ["att_5", "end", "nowhere"] {
        assert!(driver.rewound(step).unwrap_err().to_string().ends_with("att_1 to att_4, a, test"));
    }
}

#[test]
fn a_protected_file_must_still_be_put_back() {
    let mut driver = Driver::new(ONE_AGENT, "protect: [src]");
    driver.report(said("Done."), &[("src", Some(1))]);
    assert_eq!(driver.run.obstacle(), Some(Obstacle::Protected(AttemptId(1))));
    let mut second = driver.retry();
    assert!(second.report(said("Done."), &[]).ending().contains("still changed"));
    let mut third = second.retry();
    assert!(third.prompt().contains("could not go on: src is still changed"));
    assert_eq!(third.report(said("Done."), &[("src", Some(0))]).ending(), "succeeded");
}

#[test]
fn a_persons_edits_start_at_the_first_check_and_meet_the_gates() {
    let mut driver = at_review(plan_of(REVIEWED, &format!("{BOTH_REQUIRED}, protect: [spec]")));
    driver.report(found(&[]), &[]);
    let edited = |path| {
        let mut checkpoint = driver.run.checkpoint(&Aim::Checks, &[]).unwrap();
        checkpoint
            .add_edits(Files::of_tree(version(50).id), driver.clone().edit(&[(path, Some(7))]));
        checkpoint
    };
    assert_eq!(
        edited("spec").check_edits(driver.run.plan(), ""),
        Err(RetryError::Protected("spec".to_owned()))
    );
    let fork = driver.continued_by(&edited("src"), Vec::new());
    assert_eq!((fork.node(), fork.run.missing_evidence().len()), ("test", 2));
}

#[test]
fn children_that_passed_are_kept_and_the_others_go_on() {
    let mut parent = Driver::new(THREE_UNITS, "");
    let mut good = parent.child();
    parent.hear_of(good.report(said("Done."), &[("x", Some(1))]));
    let mut broken = parent.child();
    parent
        .hear_of(broken.report(failing(), &[("y", Some(1))]))
        .end_child(Disposition::Failed, SECOND);

    let mut checkpoint = parent.run.checkpoint(&Aim::Stop, &[]).unwrap();
    assert_eq!(checkpoint.stopped_children(), [broken.run.spec().alias.clone()]);
    checkpoint
        .continue_child(&broken.run.spec().alias, broken.run.checkpoint(&Aim::Stop, &[]).unwrap());
    let mut retry = parent.continued_by(&checkpoint, Vec::new());
    assert_eq!(retry.open(), ["2", "3"]);
    let mut again = retry.child();
    assert_eq!(again.sorted()[0], "y");
    retry.hear_of(again.report(said("Done."), &[])).end_child(Disposition::Succeeded, SECOND);
    let Work::Merge(parts) = retry.assign().work else { panic!("it has no join") };
    assert_eq!(text::some_of(parts.iter().map(|part| &part.unit)), "1, 2");
}

#[test]
fn a_unit_that_conflicted_starts_again_from_the_work_that_is_kept() {
    let mut parent = Driver::new("a: {spawn: {graph: child, each: [x, y]}, on: {passed: end}}", "");
    for _ in 0..2 {
        let mut child = parent.child();
        parent.hear_of(child.report(said("Done."), &[("src", Some(1))]));
    }
    let conflict = Some(Conflict { unit: "2".into(), paths: vec!["src".to_owned()] });
    let child = parent.report(Outcome { conflict, ..Outcome::default() }, &[]).retry().child();
    assert_eq!(child.run.activity(), &Activity::Inheriting);
    assert!(
        child
            .run
            .plan()
            .prompt
            .as_ref()
            .unwrap()
            .contains("thrown away, since its work has a merge conflict")
    );
}

#[test]
fn a_push_that_may_have_begun_is_finished_with_the_same_commit() {
    let (mut parent, mut child) = about_to_push(DeliveryMode::Pr);
    parent.hear_of(child.report(failing(), &[]).report(got_to(false), &[]));
    assert!(child.run.is_worth_continuing());
    let mut checkpoint = parent.run.checkpoint(&Aim::Stop, &[]).unwrap();
    checkpoint
        .continue_child(&child.run.spec().alias, child.run.checkpoint(&Aim::Stop, &[]).unwrap());
    let mut retry = parent.continued_by(&checkpoint, Vec::new());
    let mut again = retry.child();
    let Some(ForgeTask::Publish(_, commit)) = again.run.forge_task() else {
        panic!("it commits anew")
    };
    assert_eq!(commit.branch, "hex/run");
    assert_eq!(retry.hear_of(again.report(pushed(DeliveryMode::Pr), &[])).ending(), "succeeded");
}

#[test]
fn a_checkpoint_that_names_an_unknown_node_is_refused() {
    let mut checkpoint = reviewed().run.checkpoint(&Aim::Stop, &[]).unwrap();
    checkpoint.via = Via::Edge { from: "nowhere".into(), signal: "failed".into() };
    let spec = RunSpec { checkpoint: Some(checkpoint.into()), ..reviewed().run.spec().clone() };
    assert_eq!(
        Run::create(spec, Timestamp(0), 0),
        Err(FoldError::UnknownNode("nowhere".into()).into())
    );
}

#[test]
fn a_follow_up_starts_in_the_conversation_that_wrote_the_work() {
    let mut driver = reviewed();
    let mut checkpoint = driver.report(found(&[]), &[]).run.checkpoint(&Aim::Edits, &[]).unwrap();
    checkpoint.make_follow_up(driver.run.plan());
    let mut follow_up = driver.continued_by(&checkpoint, Vec::new());
    assert_eq!(follow_up.run.missing_evidence().len(), 2);
    assert_eq!(conversation_of(&follow_up.assign()), Some("writer"));
}

#[test]
fn a_resume_changes_bounds() {
    let mut driver = Driver::new(ONE_AGENT, "");
    let resume = |bound: &str| Input::Resume { roles: None, budget: vec![bound.to_owned()] };
    assert!(matches!(
        driver.feed(Input::Pause).try_feed(resume("b.visits=2")),
        Err(Rejection::BadBound(_))
    ));
    assert_eq!(driver.feed(resume("attempt=1s")).assign().bound, SECOND);
}

#[test]
fn config_is_read_afresh_and_flags_still_win() {
    let config =
        |text: &str| Config::merge([&Source::new("c", CONFIG), &Source::new("d", text)]).unwrap();
    let graph = "{name: g, entry: a, protect: [own], nodes: {a: {agent: {prompt: p}, on: {done: b}}, b: {command: {check: t}, on: {passed: end}}, end: {terminal: succeeded}}}";
    let mut plan = Plan::resolve(
        &Source::new("g", graph),
        &config("{checks: {t: [old]}, protect: [own, was]}"),
    )
    .unwrap();
    plan.set_budget(&["usd=5".to_owned()]).unwrap();
    plan.set_role("w", "codex:m", None).unwrap();
    let today = config("{checks: {t: [new]}, protect: [now], budget: {usd: 20, tokens: 9}}");
    plan.reconfigure(&today).unwrap();
    let NodeKind::Command(check) = &plan.graph.nodes["b"].kind else { panic!("it is no check") };
    assert_eq!(check.steps[0].argv, ["new"]);
    assert_eq!(text::some_of(&plan.graph.protect), "own, now");
    assert_eq!(plan.graph.budget.spend, Cap { micro_usd: Some(5_000_000), tokens: Some(9) });
    assert_eq!(plan.roles_in(&today).unwrap()["w"].worker.model.as_deref(), Some("m"));
}

#[test]
fn a_persons_edits_meet_each_review_and_person_on_their_way_to_the_check() {
    for (gate, signal) in
        [("human: {prompt: q}", "ok"), ("agent: {prompt: p, output: findings}", "passed")]
    {
        let nodes = format!(
            "a: {{agent: {{prompt: p}}, on: {{done: b}}}}, b: {{agent: {{prompt: p}}, on: {{done: gate}}}},
            gate: {{{gate}, on: {{{signal}: test}}}}, test: {{command: {{run: [t]}}, on: {{passed: end}}}}"
        );
        let mut driver = Driver::new(&nodes, TESTED);
        let node = driver
            .report(failing(), &[("src", Some(1))])
            .run
            .checkpoint(&Aim::Checks, &[])
            .unwrap()
            .node;
        assert_eq!(
            (node.as_str(), text::some_of(driver.run.passed_over_by(&node))),
            ("gate", "b".to_owned())
        );
    }
}

#[test]
fn a_persons_edits_do_not_drop_the_children_that_passed() {
    let nodes = "a: {spawn: {graph: child, each: [x, y]}, on: {passed: test}}, test: {command: {run: [t]}, on: {passed: end}}";
    let mut parent = Driver::new(nodes, TESTED);
    let mut good = parent.child();
    parent
        .hear_of(good.report(said("Done."), &[("x", Some(1))]))
        .end_child(Disposition::Failed, SECOND);
    for aim in [Aim::Checks, Aim::Node("a".into())] {
        let retry = parent.continued_by(&parent.run.checkpoint(&aim, &[]).unwrap(), Vec::new());
        assert_eq!(retry.open(), ["2"]);
    }
}

#[test]
fn a_file_that_is_protected_only_now_must_be_put_back_too() {
    let mut driver = Driver::new(ONE_AGENT, "");
    let checkpoint =
        driver.report(failing(), &[("src", Some(1))]).run.checkpoint(&Aim::Stop, &[]).unwrap();
    let mut retry = Driver::new(ONE_AGENT, "protect: [src]").continued_by(&checkpoint, Vec::new());
    assert!(retry.report(said("Done."), &[]).ending().contains("src is still changed"));
}

#[test]
fn what_an_agent_wrote_in_config_is_remembered_after_going_back() {
    const FILE: &str = ".hex/config.yaml";
    let mut driver = Driver::new(ONE_AGENT, "");
    driver.report(failing(), &[(FILE, Some(1))]);
    let mut checkpoint = driver.rewound("a").unwrap().checkpoint(&Aim::Stop, &[]).unwrap();
    checkpoint.go_back_from(&driver.run);
    let third = driver.continued_by(&checkpoint, Vec::new()).report(failing(), &[]).retry();
    let taints = |n, is_applied| {
        third.run.edited_settings()[FILE].taints(&Some(version(n).id), |_| is_applied)
    };
    assert_eq!([taints(1, false), taints(2, false), taints(2, true)], [true, false, true]);
}

#[test]
fn a_fork_of_delivered_work_delivers_anew() {
    let (mut parent, mut child) = about_to_push(DeliveryMode::Pr);
    parent.hear_of(child.report(pushed(DeliveryMode::Pr), &[]));
    let checkpoint = parent.run.checkpoint(&Aim::Checks, &[]).unwrap();
    assert_eq!(checkpoint.forks, []);
}
