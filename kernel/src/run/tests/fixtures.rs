//! The graphs and outcomes that tests share.

use super::*;

pub(crate) const CONFIG: &str =
    "{workers: {w: {command: [cat], result: text}}, defaults: {role: w}}";
pub(crate) const SECOND: Duration = Duration::from_secs(1);
pub(crate) const DAY: Duration = Duration::from_secs(24 * 60 * 60);
pub(crate) const CHECK_THEN_EDIT: &str =
    "a: {command: {run: [t]}, on: {passed: b}}, b: {agent: {prompt: p}, on: {done: end}}";
pub(crate) const FIX_UNTIL_GREEN: &str = "a: {command: {run: [t]}, on: {passed: end, failed: b}}, b: {agent: {prompt: p}, on: {done: a}}";
pub(crate) const REQUIRED: &str = "accept: {require: [a.passed]}";
pub(crate) const PLANNED: &str = "a: {agent: {prompt: Plan., output: units}, on: {done: b}},
    b: {spawn: {graph: child, each: a, max: 2}, on: {passed: end, failed: a}}";
pub(crate) const ONE_AGENT: &str = "a: {agent: {prompt: p}, on: {done: end}, budget: {visits: 1}}";
pub(crate) const ENDLESS: &str =
    "a: {agent: {prompt: p, may_propose: [again, stop]}, on: {again: a, stop: end}}";
pub(crate) const QUESTION: &str =
    "a: {human: {prompt: q}, on: {ok: b}}, b: {agent: {prompt: '{{a.result}}'}, on: {done: end}}";
pub(crate) const CHECKED: &str = "a: {agent: {prompt: Work.}, on: {done: test}},
    test: {command: {run: [t]}, on: {passed: end}}";
pub(crate) const TESTED: &str = "accept: {require: [test.passed]}";

pub(crate) fn resolve(graph: &str) -> Result<Plan, SourceError> {
    let child = "{name: c, entry: a, nodes: {a: {agent: {prompt: '{{prompt}}'}, on: {done: end}}, end: {terminal: succeeded}}}";
    let find = |name: &str| {
        if name == "child" { Ok(Source::new(name, child)) } else { Err(format!("no `{name}`")) }
    };
    Plan::resolve_family(&Source::new("g", graph), &config(), find)
}

pub(crate) fn version(number: u8) -> FileVersion {
    FileVersion { mode: "100644".to_owned(), id: format!("{number:040x}").parse().unwrap() }
}

/// The kernel compares changes, and never trees.
pub(crate) fn some_files() -> Files {
    Files::of_tree(version(0).id)
}

pub(crate) fn said(message: &str) -> Outcome {
    let verdict = verdict::read(message);
    Outcome { message: Some(message.to_owned()), verdict, ..Outcome::default() }
}

pub(crate) fn limited(resets_at: Option<Timestamp>) -> Outcome {
    let end = End::Limited { limit: Limit::Quota, resets_at, reason: "no more".to_owned() };
    Outcome { ran: SECOND, ..Outcome::ended(end) }
}

pub(crate) fn exited(code: i32, output: &str) -> Outcome {
    let digest = BlobId::from_digest(&[output.len() as u8; 32]);
    let step = StepResult {
        label: "1-t".to_owned(),
        exit: Some(Exit::Code(code)),
        excerpt: output.to_owned(),
        stable_digest: None,
        digest,
    };
    Outcome { steps: vec![step], ..Outcome::default() }
}

pub(crate) fn planned(units: &Value) -> Outcome {
    Outcome { output: Some(units.to_string()), ..said("A plan.") }
}

/// A run that has been accepted, and the child that delivers for it.
pub(crate) fn accepted(mode: DeliveryMode) -> (Driver, Driver) {
    let mut parent = Driver::of(delivering(CHECKED, TESTED, mode), Place::Copy);
    let child =
        parent.report(said("Done."), &[("src", Some(1))]).report(exited(0, ""), &[]).child();
    (parent, child)
}

pub(crate) fn got_to(merged: bool) -> Outcome {
    let (branch, target, commit) = ("hex/run".to_owned(), "main".to_owned(), version(7).id);
    let mut delivered = Delivered::new(branch, commit.clone(), commit, target);
    if merged {
        delivered.set_state(PullState::Merged);
    }
    Outcome { delivered: Some(delivered), ..Outcome::default() }
}

pub(crate) fn about_to_push(mode: DeliveryMode) -> (Driver, Driver) {
    let (parent, mut child) = accepted(mode);
    child.report(got_to(false), &[]).report(exited(0, ""), &[]);
    (parent, child)
}

pub(crate) fn failing() -> Outcome {
    Outcome::ended(End::Failed { reason: "no way".to_owned() })
}

/// A plan of `nodes` that delivers as `mode` says.
pub(crate) fn delivering(nodes: &str, rest: &str, mode: DeliveryMode) -> Plan {
    let mut plan = plan_of(nodes, rest);
    plan.deliver(Delivery::new(mode, origin()), &[]).unwrap();
    plan
}

pub(crate) fn config() -> Config {
    Config::merge([&Source::new("c", CONFIG)]).unwrap()
}

/// The graph enters at `a`, and has the success terminal `end`.
pub(crate) fn plan_of(nodes: &str, rest: &str) -> Plan {
    resolve(&format!(
        "{{name: g, entry: a, nodes: {{end: {{terminal: succeeded}}, {nodes}}}, {rest}}}"
    ))
    .unwrap()
}

pub(crate) fn origin() -> Remote {
    Remote::new("/origin", None).unwrap()
}

pub(crate) fn issue_story(number: u64) -> Story {
    let home = Home::Issue { remote: origin(), number };
    Story {
        id: number.to_string().as_str().into(),
        title: "S".to_owned(),
        text: "Go.".to_owned(),
        home,
    }
}

pub(crate) fn closed_out(message: &str, mut account: Value) -> Outcome {
    account["summary"] = json!("Summed up.");
    Outcome { output: Some(account.to_string()), ..said(message) }
}

/// A review with a blocking finding for each of `summaries`.
pub(crate) fn found(summaries: &[&str]) -> Outcome {
    let finding = |summary| json!({ "severity": "blocking", "summary": summary, "place": "src", "reproduce": "t" });
    Outcome {
        output: Some(Value::from_iter(summaries.iter().map(finding)).to_string()),
        ..said("Reviewed.")
    }
}

/// A push that has done all that `mode` asks.
pub(crate) fn pushed(mode: DeliveryMode) -> Outcome {
    let mut outcome = got_to(mode == DeliveryMode::Merge);
    if mode == DeliveryMode::Pr {
        let delivered = outcome.delivered.as_mut().unwrap();
        delivered.pull_request = Some(PullRequest::new(1, "url".to_owned()));
        delivered.set_state(PullState::Open);
    }
    outcome
}

pub(crate) fn target_moved() -> Outcome {
    Outcome { has_target_moved: true, ..Outcome::default() }
}
