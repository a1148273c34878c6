//! Providers' limits, and agents that fall silent.

use super::*;

const ONE_VISIT: &str = "a: {agent: {prompt: p}, on: {done: end}, budget: {visits: 1}}";

impl Harness {
    fn wait_left(&self) -> Duration {
        self.run.deferral().unwrap().until.since(self.now)
    }
}

#[test]
fn a_limit_spends_neither_a_visit_nor_time_and_ends_at_the_reset() {
    let mut harness = Harness::new(ONE_VISIT, "defaults: {budget: {elapsed: 1s}}");
    harness.report(limited(Some(Timestamp(0) + DAY)), &[]).pass(DAY - SECOND);
    assert_eq!((harness.wait_left(), harness.run.wants_runner()), (SECOND, None));
    assert_eq!(harness.pass(SECOND).report(said("ok"), &[]).ending(), "succeeded");
}

#[test]
fn the_back_off_doubles_up_to_a_ceiling_and_ends_after_seven_days() {
    let (mut harness, mut waits) = (Harness::new(ONE_VISIT, ""), Vec::new());
    // A reset time that is long past must not make a busy loop.
    while harness.report(limited(Some(Timestamp(0))), &[]).run.disposition().is_none() {
        waits.push(harness.wait_left().as_secs());
        harness.pass(harness.wait_left());
    }
    assert_eq!(waits[..10], [5, 10, 20, 40, 80, 160, 320, 640, 900, 900]);
    assert_eq!(waits.iter().sum::<u64>(), 7 * DAY.as_secs());
    assert_eq!(
        harness.ending(),
        "timed_out: `a` waited 7days for its provider's spent quota to pass: no more"
    );
}

#[test]
fn a_wait_can_be_cut_short_paused_or_cancelled() {
    let mut waiting = Harness::new(ONE_VISIT, "");
    waiting.report(limited(Some(Timestamp(u64::MAX))), &[]);
    assert_eq!(waiting.wait_left(), 7 * DAY);

    assert!(waiting.clone().feed(Input::Resume { roles: None }).run.wants_runner().is_some());
    assert!(waiting.clone().feed(Input::Pause).pass(8 * DAY).run.is_paused());
    assert_eq!(waiting.feed(Input::Cancel).ending(), "cancelled: cancelled at `a`");
}

#[test]
fn a_repeat_carries_the_conversation_on_but_the_next_visit_does_not() {
    let mut harness =
        Harness::new("a: {agent: {prompt: p, may_propose: [x, y]}, on: {x: a, y: end}}", "");
    let (kind, id) = (WorkerKind::Claude, "id".to_owned());
    let conversation = Some(Conversation { kind, id, archive: None, tokens: Tokens::default() });
    harness.report(Outcome { conversation: conversation.clone(), ..limited(None) }, &[]).pass(DAY);

    let repeat = harness.assign().agent().unwrap().clone();
    assert!(repeat.conversation == conversation && repeat.prompt.contains("carry on"));
    let next = harness.report(said("VERDICT: x"), &[]).assign().agent().unwrap().clone();
    assert!(next.conversation.is_none() && !next.prompt.contains("carry on"));
}

#[test]
fn silence_is_repeated_twice_and_then_named() {
    assert_eq!(Harness::new(ONE_VISIT, "").assign().agent().unwrap().idle, None);

    let mut harness = Harness::new(ONE_VISIT, "defaults: {budget: {idle: 90s}}");
    assert_eq!(harness.assign().agent().unwrap().idle, Some(90 * SECOND));
    let endings = [(); 3].map(|()| harness.report(Outcome::ended(End::Silent), &[]).ending());
    let named = "timed_out: `a` printed nothing for the `idle` bound of 1m 30s, 3 times";
    assert_eq!(endings, ["unfinished", "unfinished", named]);
}
