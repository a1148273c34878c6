use super::*;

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
    assert_eq!(
        parent
            .feed(Input::ChildWaits {
                child,
                wait: ChildWait { needs_answer: true, follows: None }
            })
            .open(),
        ["1", "2"]
    );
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
fn work_that_changes_at_its_last_look_is_checked_again_without_on_unmet() {
    let plan =
        Plan { needs_approval: true, ..plan_of(CHECKED, "accept: {require: [test.passed]}") };
    let mut driver = Driver::of(plan, Place::Checkout);
    driver.report(said("Done."), &[("src", Some(1))]).report(exited(0, ""), &[]).scan(&[]);
    driver.feed(Input::Respond("approved".to_owned())).scan(&[("src", Some(2))]);
    assert_eq!(driver.node(), "test");
    let scan = Scan::new(Files::of_tree(version(201).id), Vec::new());
    assert!(
        driver.report(exited(0, ""), &[]).feed(Input::Observed(scan.into())).run.is_at_last_look()
    );
}

#[test]
fn an_approval_is_of_one_way_to_deliver() {
    let mut driver = at_last_look(Place::Copy);
    driver.feed(Input::Respond("approved".to_owned())).end_child(Disposition::Failed, SECOND);
    let mut checkpoint = driver.run.checkpoint(&Aim::Stop, &[]).unwrap();
    checkpoint.change_delivery();
    assert!(driver.continued_by(&checkpoint, Vec::new()).run.is_at_last_look());
}

#[test]
fn a_fork_from_after_an_answer_has_the_conversation_that_asked() {
    let mut driver = asking(true);
    driver
        .report(talking("asker", said("QUESTION: Which?")), &[])
        .feed(Input::Respond("This.".to_owned()));
    driver.report(talking("later", said("Done.")), &[]);
    let checkpoint = driver.rewound("att_2").unwrap().checkpoint(&Aim::Stop, &[]).unwrap();
    assert_eq!(
        conversation_of(&driver.continued_by(&checkpoint, Vec::new()).assign()),
        Some("asker")
    );
}
