//! Random graphs, driven by a world that loses, fails, steers and pauses at random.

use std::collections::BTreeSet;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config as Settings, RngAlgorithm, TestRng, TestRunner};

use super::*;

/// One visit's attempts: the first, and one after each loss, hand-back, silence and wait of a day
/// that is allowed.
const ATTEMPTS_PER_VISIT: u32 = 1 + 3 + 20 + 2 + 7;

/// What the world does next. The numbers choose among whatever is possible at the time.
type Move = [u8; 3];

fn check(property: impl Fn(Driver, &[Move])) {
    let settings = Settings { cases: 256, failure_persistence: None, ..Settings::default() };
    let mut runner =
        TestRunner::new_with_rng(settings, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    let cases = (valid_plans(), any::<bool>(), vec(any::<Move>(), 1..40));
    let outcome = runner.run(&cases, |(plan, in_place, moves)| {
        property(Driver::of(plan, if in_place { Place::Checkout } else { Place::Copy }), &moves);
        Ok(())
    });
    outcome.unwrap();
}

/// A chain keeps every node reachable. Each node's second edge goes anywhere, so cycles abound.
fn valid_plans() -> impl Strategy<Value = Plan> {
    let nodes = vec((0..4u8, any::<usize>(), 1..4u32), 1..6);
    (nodes, any::<[usize; 2]>(), any::<[bool; 4]>()).prop_map(|(nodes, [required, unmet], flags)| {
        let count = nodes.len();
        let mut text = format!("name: g\nentry: n0\nnodes:\n  n{count}: {{terminal: succeeded}}\n");
        let mut signals = Vec::new();
        for (n, (kind, other, visits)) in nodes.into_iter().enumerate() {
            let (next, other) = (n + 1, other % (count + 1));
            let (body, signal) = match kind {
                0 => (format!("agent: {{prompt: '{{{{n0.result}}}}'}}, on: {{done: n{next}}}"), "done"),
                1 => (format!("agent: {{prompt: p, may_propose: [x, y]}}, evidence: tree, on: {{x: n{next}, y: n{other}}}"), "x"),
                2 => (format!("command: {{run: [t]}}, on: {{passed: n{next}, failed: n{other}}}"), "passed"),
                _ => (format!("human: {{prompt: q}}, on: {{ok: n{next}}}"), "ok"),
            };
            text += &format!("  n{n}: {{{body}, budget: {{visits: {visits}}}}}\n");
            signals.push(format!("n{n}.{signal}"));
        }
        let only_if = |flag: usize, text: String| if flags[flag] { text } else { String::new() };
        let require = only_if(0, signals[required % count].clone());
        let on_unmet = only_if(1, format!("on_unmet: n{}", unmet % count));
        let (elapsed, tokens) = (only_if(2, "elapsed: 20s,".into()), only_if(3, "output_tokens: 40".into()));
        text += &format!("accept: {{require: [{require}], {on_unmet}}}\ndefaults: {{budget: {{attempt: 10s, {elapsed} {tokens}}}}}");
        resolve(&text).unwrap()
    })
}

impl Driver {
    /// Does what the run waits for, in the way that `choice` picks.
    fn advance(&mut self, [how, what, edit]: Move) {
        let edits = [(
            ["src", "out", ".hex/notes"][usize::from(edit % 3)],
            [None, Some(0), Some(1)][usize::from(edit / 3 % 3)],
        )];
        let edits = &edits[..usize::from(edit < 128)];
        if self.run.is_paused() {
            self.feed(Input::Resume { roles: None, budget: Vec::new() });
        } else if self.run.wants_scan() {
            let changes = self.edit(edits);
            self.feed(Input::Observed(Scan::new(some_files(), changes).into()));
        } else if self.run.wants_runner().is_some() {
            self.assign();
        } else if let Some(intent) = self.run.intent() {
            let tokens = Tokens { output_tokens: u64::from(what % 16), ..Tokens::default() };
            let outcome = Outcome {
                ran: intent.bound.min(SECOND * u32::from(what % 8)),
                usage: vec![Usage::new("m", tokens, None)],
                ..match intent.work {
                    Work::Agent(_) => said(["VERDICT: x", "VERDICT: y"][usize::from(what % 2)]),
                    Work::Command(_)
                    | Work::Clone(_)
                    | Work::Merge(_)
                    | Work::Forge(_)
                    | Work::Trial(_) => {
                        exited(i32::from(what % 2), &"x".repeat(usize::from(what % 3)))
                    }
                }
            };
            match how {
                0..30 => self.lose(),
                30..50 => self.report(Outcome { end: End::HandedBack, ..outcome }, edits),
                50..60 => {
                    self.report(Outcome::ended(End::Abandoned { reason: String::new() }), &[])
                }
                60..63 => self.report(Outcome { end: End::TimedOut, ..outcome }, edits),
                63..66 => self.report(
                    Outcome { end: End::Failed { reason: String::new() }, ..outcome },
                    edits,
                ),
                66..76 => self.report(Outcome { end: End::Silent, ..outcome }, edits),
                76..96 => {
                    let end = limited(Some(self.now + DAY)).end;
                    self.report(Outcome { end, ..outcome }, edits)
                }
                _ => self.report(outcome, edits),
            };
        } else {
            let deadline =
                self.run.deadline().expect("an unfinished run always waits for something");
            let left = deadline.since(self.now);
            if how < 20 || self.run.deferral().is_some() {
                self.pass(left)
            } else {
                self.pass(left / 4).feed(Input::Respond("answer".to_owned()))
            };
        }
    }

    /// The moves repeat, so a run that could go on for ever would. The user meddles in the first
    /// round only, since no bound can hold a person back.
    fn play(&mut self, moves: &[Move], from: usize, mut after_each: impl FnMut(&Self, usize)) {
        for step in from..5000 {
            if self.run.disposition().is_some() {
                return;
            }
            let choice = moves[step % moves.len()];
            match choice[1] {
                _ if step >= moves.len() => self.advance(choice),
                0..10 => drop(self.feed(Input::Pause)),
                10..20 => drop(self.feed(Input::Interrupt)),
                20..35 => drop(self.feed(Input::Steer(format!("steer {step}")))),
                35..37 => drop(self.feed(Input::Cancel)),
                _ => self.advance(choice),
            }
            after_each(self, step + 1);
        }
        panic!("the run does not end");
    }
}

#[test]
fn every_valid_graph_ends_within_its_bounds() {
    let endings = std::cell::RefCell::new(BTreeSet::new());
    check(|mut driver, moves| {
        let graph = driver.run.plan().graph.clone();
        let mut attempts = BTreeMap::new();
        driver.play(moves, 0, |Driver { run, .. }, _| {
            assert!(run.elapsed() <= graph.budget.elapsed.unwrap_or(Duration::MAX));
            if run.open_attempt().is_none() && run.question().is_none() {
                return;
            }
            assert!(run.visits(run.current()) <= run.node().visits);
            assert!(
                run.spend().total.by_kind.output_tokens
                    < graph.budget.output_tokens.unwrap_or(u64::MAX)
            );
            if let Some(intent) = run.intent() {
                assert!(!intent.bound.is_zero() && intent.bound <= graph.budget.attempt);
                let of_visit: &mut BTreeSet<_> =
                    attempts.entry((intent.node, run.visits(run.current()))).or_default();
                of_visit.insert(intent.attempt);
                assert!(of_visit.len() as u32 <= ATTEMPTS_PER_VISIT);
            }
        });
        endings.borrow_mut().insert(driver.run.disposition().unwrap().name());
    });
    assert_eq!(endings.into_inner().len(), 5, "the cases must reach every kind of ending");
}

#[test]
fn folding_any_prefix_and_carrying_on_gives_the_same_run() {
    check(|mut whole, moves| {
        let mut checkpoints = vec![(whole.clone(), 0)];
        whole.play(moves, 0, |driver, step| checkpoints.push((driver.clone(), step)));

        for (checkpoint, step) in checkpoints {
            let stored = serde_json::to_string(&checkpoint.journal).unwrap();
            let journal: Vec<(Timestamp, Vec<Event>)> = serde_json::from_str(&stored).unwrap();
            let mut run = Run::from_events(&journal[0].1, journal[0].0).unwrap();
            for (at, events) in &journal[1..] {
                events.iter().for_each(|event| run.apply(event, *at).unwrap());
            }

            let mut recovered = Driver { run, journal, ..checkpoint };
            recovered.play(moves, step, |_, _| ());
            assert_eq!((&recovered.run, &recovered.journal), (&whole.run, &whole.journal));
        }
    });
}

/// Checked against the virtual files themselves, and not against the kernel's own ledger.
#[test]
fn a_success_is_always_about_the_files_that_were_judged() {
    let judged_successes = std::cell::Cell::new(0);
    check(|mut driver, moves| {
        let graph = driver.run.plan().graph.clone();
        let Some(required) = graph.accept.require.first() else { return };
        let (mut current, mut read, mut judged) = (graph.entry.clone(), 1, None);
        driver.play(moves, 0, |driver, _| {
            for event in driver.journal[read..].iter().flat_map(|(_, events)| events) {
                match event {
                    Event::NodeEntered { node, .. } => current = node.clone(),
                    Event::Signalled { signal } if current == required.node => {
                        judged = Some((signal.clone(), driver.files.get("src").copied()));
                    }
                    _ => {}
                }
            }
            read = driver.journal.len();
        });

        if driver.run.disposition() == Some(Disposition::Succeeded) {
            let (signal, src) = judged.unwrap();
            assert_eq!(signal, required.signal);
            if ["passed", "x"].contains(&signal.as_str()) {
                assert_eq!(src, driver.files.get("src").copied());
                judged_successes.set(judged_successes.get() + 1);
            }
        }
    });
    assert!(judged_successes.get() > 5, "too few cases test anything");
}
