//! Many events, some sent twice, while coordinators are killed.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use hexfleet_protocol::api::PageQuery;
use parking_lot::Mutex;

use super::*;

const SENDERS: usize = 4;

/// The cap is a tenth lower than the number of events.
fn weather(events: usize, kills: usize) {
    let fleet = Fleet::with("", &["--rate-limit", "10000"]);
    let (project, _runner) = (fleet.project(), fleet.quick_runner("only", "4"));
    let cap = events - events / 10;
    let keys = json!({
        "on": { "webhook": true }, "repo": origin_of(project.graph("a: {command: {run: ['true']}, on: {passed: end}}")), "graph": "g",
        "prompt": "{{event.n}}", "overlap": "allow", "max_per_day": cap,
    });
    let hook = Hook::of(&project.set_trigger("storm", &keys));
    let (mut second, second_server) = fleet.replica();
    let (servers, fleet) = (Mutex::new([fleet.server.clone(), second_server]), Mutex::new(fleet));
    let (next, taken) = (AtomicUsize::new(0), Mutex::new(BTreeSet::new()));
    let send = |n: usize| {
        let mut tries = n..;
        let event = eventually("a coordinator to take an event", || {
            let server = servers.lock()[tries.next()? % 2].clone();
            let request = hook.request(&server, &n.to_string(), 0, json!({ "n": n }).to_string());
            block_on(Hook::answer_to(request)).filter(|(status, _)| *status == 202)
        });
        taken.lock().extend((event.1["event"]["state"] != "skipped").then_some(n));
    };
    std::thread::scope(|scope| {
        for _ in 0..SENDERS {
            scope.spawn(|| {
                for n in
                    std::iter::repeat_with(|| next.fetch_add(1, SeqCst)).take_while(|n| *n < events)
                {
                    send(n);
                    // Some come again at once, at the other replica, and some much later.
                    [n, n / 2].into_iter().filter(|_| n % 3 == 0).for_each(send);
                }
            });
        }
        for kill in 1..=kills {
            eventually("more events", || {
                (next.load(SeqCst) >= kill * events / (kills + 1)).then_some(())
            });
            let mut fleet = fleet.lock();
            if kill % 2 == 0 {
                second.kill();
                (second, servers.lock()[1]) = fleet.replica();
            } else {
                fleet.coordinator.kill();
                fleet.restart_coordinator();
            }
        }
    });

    let api = client(&fleet.lock().server);
    let titles = || {
        let (mut query, mut titles) = (PageQuery::default(), Vec::new());
        loop {
            let page = block_on(api.runs(&query)).unwrap();
            titles.extend(
                page.runs.iter().map(|row| row.title.as_ref().unwrap().parse::<usize>().unwrap()),
            );
            query.after = page.next;
            if query.after.is_none() {
                return titles;
            }
        }
    };
    // Each step of the way gets the rig's whole patience.
    for count in (0..=cap).step_by(20) {
        eventually("more runs", || (titles().len() >= count).then_some(()));
    }
    let shown = project.trigger_when("storm", |shown| {
        !shown["events"].to_string().contains(r#""state":"started""#)
    });
    let mut runs = titles();
    runs.sort_unstable();
    assert_eq!(runs, Vec::from_iter(taken.into_inner()));
    assert_eq!(json!([runs.len(), shown["skipped"]]), json!([cap, { "cap": events - cap }]));

    // A replica that starts now reads a snapshot, if there were enough entries for one.
    let mut fleet = fleet.into_inner();
    assert!(fleet.messages_on("hexfleet.journal.trigger.storm") <= 1100);
    fleet.coordinator.kill();
    fleet.restart_coordinator();
    assert_eq!(project.json(&["trigger", "show", "storm"]), shown);
}

#[test]
fn events_that_come_twice_while_coordinators_die_give_exactly_their_runs() {
    let _machine = shared_machine();
    weather(40, 2);
}

#[test]
#[ignore = "it takes minutes"]
fn long_a_thousand_events_give_exactly_their_runs() {
    let _machine = whole_machine();
    weather(1000, 8);
}
