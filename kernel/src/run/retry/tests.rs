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
    let (kind, tokens) = (WorkerKind::Claude, Tokens::default());
    let conversation =
        Conversation { kind, id: id.to_owned(), archive: None, tokens, is_borrowed: false };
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
fn a_review_out_of_rounds_sends_its_findings_on_and_their_ids_stay() {
    let mut driver = reviewed();
    assert_eq!(driver.report(found(&["It leaks.", "Too slow by far."]), &[]).ids(), "F1, F2");
    let mut retry = driver.retry();
    assert!(retry.prompt().contains("F2, blocking at src: Too slow"));
    retry.report(said("Done."), &[("src", Some(2))]).report(exited(0, ""), &[]);
    assert_eq!(retry.report(found(&["A race.", "Too slow by far!"]), &[]).ids(), "F3, F2");
}

#[test]
fn a_reviewer_can_neither_number_nor_waive_its_own_findings() {
    let finding = json!([{ "id": 7, "waived": true, "severity": "blocking", "summary": "s", "place": "p", "reproduce": "r" }]);
    let mut driver = reviewed();
    driver.report(Outcome { output: Some(finding.to_string()), ..said("") }, &[]);
    assert_eq!((driver.ids().as_str(), driver.run.findings()[0].is_blocking()), ("F1", true));
}

#[test]
fn a_waived_finding_blocks_nothing_even_when_it_is_found_again() {
    let mut driver = reviewed();
    driver.report(found(&["It leaks.", "Too slow by far."]), &[]);
    let mut retry = driver.waiving("f2");
    let prompt = retry.prompt();
    assert!(prompt.contains("It leaks.") && !prompt.contains("Too slow"), "{prompt}");
    retry.report(said("Done."), &[("src", Some(2))]).report(exited(0, ""), &[]);
    assert!(retry.prompt().contains("overruled these findings"));
    assert_eq!(retry.report(found(&["Too slow by far."]), &[]).ending(), "succeeded");
}

#[test]
fn waiving_all_that_blocks_passes_the_review_without_an_attempt() {
    let mut driver = reviewed();
    driver.report(found(&["It leaks."]), &[]);
    for name in ["F1", "review"] {
        let retry = driver.waiving(name);
        assert_eq!((retry.ending().as_str(), retry.run.attempts()), ("succeeded", 0));
    }
}

#[test]
fn a_waived_review_runs_again_once_the_work_changes() {
    let nodes = "a: {agent: {prompt: Review., output: findings}, on: {passed: b}}, b: {agent: {prompt: p}, on: {done: end}}";
    let mut driver = Driver::new(nodes, "accept: {require: [a.passed], on_unmet: a}");
    let mut retry = driver.report(failing(), &[]).waiving("a");
    assert_eq!(retry.report(said("Done."), &[("src", Some(1))]).assign().node.as_str(), "a");
}

#[test]
fn only_reviews_can_be_waived() {
    let mut driver = reviewed();
    driver.report(found(&["It leaks."]), &[]);
    for (name, why) in [
        ("test", "no one can overrule"),
        ("a", "no review"),
        ("end", "no review"),
        ("F9", "no finding"),
    ] {
        let refusal = driver.run.waiver(name, "r", "ann").unwrap_err().to_string();
        assert!(
            refusal.contains(why) && refusal.ends_with("these can be: F1, review"),
            "{refusal}"
        );
    }
    let linter = "a: {command: {run: [t], output: findings}, on: {passed: end}}";
    let mut driver = Driver::new(linter, REQUIRED);
    driver.report(Outcome { output: found(&["Unused."]).output, ..exited(0, "") }, &[]);
    assert!(
        driver
            .run
            .waiver("F1", "r", "ann")
            .unwrap_err()
            .to_string()
            .contains("no one can overrule")
    );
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
    checkpoint.continue_child(broken.run.checkpoint(&Aim::Stop, &[]).unwrap());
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
    checkpoint.continue_child(child.run.checkpoint(&Aim::Stop, &[]).unwrap());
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
fn a_question_waits_without_a_slot_or_time_and_a_visit_has_three() {
    let mut driver = asking(true);
    driver.feed(Input::Steer("Be brief.".to_owned()));
    for n in 1..=3 {
        driver.report(talking("asker", said(&format!("QUESTION: Number {n}?"))), &[]).pass(DAY);
        assert_eq!(driver.run.question(), Some(format!("Number {n}?")));
        assert!(driver.run.needs_answer() && driver.run.wants_runner().is_none());
        assert_eq!(driver.try_feed(Input::Respond(" ".to_owned())), Err(Rejection::EmptyAnswer));
        let intent = driver.feed(Input::Respond(format!("Answer {n}."))).assign();
        let prompt = &intent.agent().unwrap().prompt;
        assert_eq!(conversation_of(&intent), Some("asker"));
        assert!(
            prompt.contains(&format!("Answer {n}."))
                && prompt.contains("Be brief.")
                && !prompt.contains("cut off")
        );
        assert_eq!(prompt.contains("Nobody can answer"), n == 3);
        assert_eq!(question::read(prompt), None);
    }
    assert_eq!(driver.run.elapsed(), Duration::ZERO);
    assert!(
        driver
            .report(said("QUESTION: More?"), &[])
            .ending()
            .ends_with("3 answers, and asks again: More?")
    );
}

#[test]
fn a_question_that_nobody_answers_ends_the_run_and_a_retrys_note_answers_it() {
    let (mut unattended, mut forgotten) = (asking(false), asking(true));
    assert!(unattended.prompt().contains("Nobody can answer"));
    unattended.report(talking("asker", said("QUESTION: Which?")), &[]);
    forgotten.report(talking("asker", said("QUESTION: Which?")), &[]).pass(7 * DAY - SECOND);
    assert_eq!(forgotten.ending(), "unfinished");
    assert_eq!(
        forgotten.pass(SECOND).ending(),
        "timed_out: nobody answered `a` within seven days: Which?"
    );
    for driver in [unattended, forgotten] {
        assert_eq!(driver.run.obstacle(), Some(Obstacle::Question));
        let intent = driver.retry_with("This one.").assign();
        assert_eq!(conversation_of(&intent), Some("asker"));
        assert!(intent.agent().unwrap().prompt.contains("answers:\nThis one."));
    }
}

#[test]
fn only_an_agent_that_may_ask_does_and_a_paused_run_stays_paused() {
    assert_eq!(
        Driver::new(ONE_AGENT, "").report(said("QUESTION: Which?"), &[]).ending(),
        "succeeded"
    );
    let mut driver = asking(true);
    driver
        .report(said("QUESTION: Which?"), &[])
        .feed(Input::Pause)
        .feed(Input::Respond("This.".to_owned()));
    assert!(driver.run.is_paused() && driver.run.question().is_none());
}

#[test]
fn a_child_that_needs_an_answer_makes_room_for_the_next() {
    let mut parent =
        Driver::new("a: {spawn: {graph: child, each: [x, y], max: 1}, on: {passed: end}}", "");
    let child = parent.child().run.spec().id;
    assert_eq!(parent.feed(Input::ChildWaits { child, needs_answer: true }).open(), ["1", "2"]);
    assert!(!parent.run.needs_answer());
}

fn at_last_look(place: Place) -> Driver {
    let nodes = "a: {agent: {prompt: Work.}, budget: {visits: 1}, on: {done: test}}, test: {command: {run: [t]}, on: {passed: end}}";
    let plan =
        delivering(nodes, "accept: {require: [test.passed], on_unmet: test}", DeliveryMode::Pr);
    let mut driver = Driver::of(Plan { needs_approval: true, ..plan }, place.clone());
    driver
        .report(talking("writer", said("ASSUMPTION: UTC")), &[("src", Some(1)), ("new", Some(1))])
        .report(exited(0, ""), &[]);
    if place == Place::Checkout {
        driver.scan(&[]);
    }
    driver
}

#[test]
fn a_last_look_holds_the_delivery_until_it_is_approved() {
    let mut driver = at_last_look(Place::Copy);
    let question = driver.run.question().unwrap();
    assert!(
        question.contains("New files:\n- new\n") && question.contains("assumed:\n- UTC\n"),
        "{question}"
    );
    for unclear in ["yes", "aproved", ""] {
        assert_eq!(
            driver.try_feed(Input::Respond(unclear.to_owned())),
            Err(Rejection::UnclearLook)
        );
    }
    assert!(
        driver
            .clone()
            .feed(Input::Respond("abandon".to_owned()))
            .ending()
            .starts_with("failed: a person abandoned")
    );

    let intent = driver.feed(Input::Respond("Approved, once you rename it".to_owned())).assign();
    assert_eq!(conversation_of(&intent), Some("writer"));
    assert!(intent.agent().unwrap().prompt.contains("once you rename it"));
    driver.report(said("Done."), &[("src", Some(2))]).report(exited(0, ""), &[]);
    assert!(driver.run.is_at_last_look() && driver.open().is_empty());
    assert_eq!(driver.feed(Input::Respond("Approved.".to_owned())).open(), ["delivery"]);
    assert_eq!(driver.end_child(Disposition::Failed, SECOND).retry().open(), ["delivery"]);
}

#[test]
fn an_edit_during_the_last_look_is_not_approved_unseen() {
    let mut driver = at_last_look(Place::Checkout);
    let changes =
        driver.feed(Input::Respond("approved".to_owned())).edit(&[(".hex/note", Some(1))]);
    driver.feed(Input::Observed(Scan::new(Files::of_tree(version(201).id), changes).into()));
    assert!(driver.run.is_at_last_look());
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
