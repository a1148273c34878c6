use super::*;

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
fn a_waiver_never_passes_to_a_finding_that_only_resembles_it() {
    let [list, delete] = ["list_users", "delete_users"]
        .map(|name| format!("No authorization check in the {name} handler"));
    let mut both = reviewed();
    let retry = both.report(found(&[&list, &delete]), &[]).waiving("F1");
    assert_eq!(
        (retry.node(), retry.run.waivable()),
        ("a", vec!["F2".to_owned(), "review".to_owned()])
    );

    let mut one = reviewed();
    let mut retry = one.report(found(&[&list, "It leaks."]), &[]).waiving("F1");
    retry.report(said("Done."), &[("src", Some(2))]).report(exited(0, ""), &[]);
    retry.report(found(&[&delete, &list.to_uppercase()]), &[]);
    assert_eq!((retry.ids().as_str(), retry.run.waivable()[0].as_str()), ("F3, F1", "F3"));
}

#[test]
fn a_reviews_waiver_lapses_once_an_agent_writes_other_work() {
    let mut driver = reviewed();
    let waivers =
        vec![driver.report(found(&["It leaks."]), &[]).run.waiver("review", "r", "ann").unwrap()];
    let checkpoint = driver.rewound("a").unwrap().checkpoint(&Aim::Stop, &waivers).unwrap();
    let mut fork = driver.continued_by(&checkpoint, waivers);
    fork.report(said("Done."), &[("src", Some(2))]).report(exited(0, ""), &[]);
    assert_eq!(fork.assign().node.as_str(), "review");
}

#[test]
fn a_required_command_cannot_be_waived_through_spawns() {
    let judges = |graph: &str| {
        format!("a: {{spawn: {{graph: {graph}, each: [x], merge: false}}, on: {{passed: end}}}}")
    };
    let mut plan = plan_of(&judges("child"), "");
    let (middle, leaf) = (plan.graph.clone(), plan_of(CHECK_THEN_EDIT, REQUIRED).graph);
    assert!(Driver::of(plan.clone(), Place::Copy).run.waiver("a", "r", "ann").is_ok());

    let NodeKind::Spawn(spawn) = &mut plan.graph.nodes.get_mut("a").unwrap().kind else {
        panic!("it is no spawn")
    };
    spawn.graph = "middle".to_owned();
    plan.graphs.extend([("middle".to_owned(), middle.into()), ("child".to_owned(), leaf.into())]);
    let refusal = Driver::of(plan, Place::Copy).run.waiver("a", "r", "ann").unwrap_err();
    assert!(refusal.to_string().contains("required commands"), "{refusal}");
}

#[test]
fn a_retrys_first_round_is_no_circle() {
    let mut driver = at_review(plan_of(&REVIEWED.replace("rounds: 1", "rounds: 3"), BOTH_REQUIRED));
    let mut retry = driver.report(found(&["It leaks."]), &[]).report(failing(), &[]).retry();
    retry.report(said("Done."), &[("src", Some(2))]).report(exited(0, ""), &[]);
    assert_eq!(retry.report(found(&["It leaks."]), &[]).node(), "a");
}
