//! Several people on one pool.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use crate::rig::*;

#[test]
fn three_people_share_six_slots_fairly() {
    let _machine = shared_machine();
    share_six_slots(18);
}

#[test]
#[ignore = "`make test-long` runs it"]
fn long_a_thousand_tasks_share_six_slots_fairly() {
    let _machine = whole_machine();
    share_six_slots(1000);
}

/// Alice has half of the `total` tasks, Carol has one, and Bob has the rest.
fn share_six_slots(total: usize) {
    let (of_alice, of_bob) = (total / 2, total / 2 - 1);
    let (fleet, gate) = (Fleet::start(), Gate::new());
    let _runners = ["a", "b", "c"].map(|name| fleet.quick_runner(name, "2"));
    let [alice, bob, carol] = ["alice", "bob", "carol"].map(|name| fleet.person(name, "member"));
    let admin = fleet.project();

    admin.once_runners_number(3).json(&["pool", "pause"]);
    let tasks = |count: usize| {
        (0..count)
            .map(|n| if n < 3 { gate.in_bash() } else { format!("echo {n}") })
            .collect::<Vec<_>>()
    };
    let batches = [
        alice.detach_batch(&tasks(of_alice), &[]),
        bob.detach_batch(&tasks(of_bob), &["--priority", "9"]),
    ];
    eventually("every run to be made", || {
        (each(&admin.json(&["pool"])["people"], "waiting") == json!([of_alice, of_bob, 0]))
            .then_some(())
    });
    assert_mentions(
        text(&admin.json(&["queue"])["queue"][0]["waiting_for"]),
        &["admin paused the pool"],
    );

    admin.json(&["pool", "resume"]);
    let mut held: Vec<_> = (0..6).map(|_| gate.arrival()).collect();
    let single = carol.detach("echo mine");
    let queue = admin.json(&["queue"]);
    assert_eq!(
        (each(&queue["people"], "running"), text(&queue["queue"][0]["run_id"])),
        (json!([3, 3, 0]), single.as_str())
    );
    assert_mentions(&admin.hexfleet(&["runners"]).exits(0).stdout(), &["USED BY", "alice", "bob"]);
    held.pop();
    assert_eq!(carol.wait(&single, 0)["result"], "mine");
    held.clear();
    for (person, batch) in [&alice, &bob].into_iter().zip(&batches) {
        person.hexfleet(&["batch", "wait", batch]).succeeds_in_the_end();
    }

    // The journal has every assignment, in order.
    let (mut holding, mut backlog) = (
        BTreeMap::<_, u32>::new(),
        BTreeMap::from([("alice", of_alice), ("bob", of_bob), ("carol", 1)]),
    );
    let (mut served, mut runners, mut times_full, mut ended) = (Vec::new(), BTreeSet::new(), 0, 0);
    let events = fleet.live_events("0", |event| {
        ended += usize::from(event["entry"]["events"][0]["type"] == "attempt_finished");
        ended == total
    });
    for (owner, event) in
        events.iter().map(|(_, event)| (text(&event["owner"]), &event["entry"]["events"][0]))
    {
        match text(&event["type"]) {
            "attempt_assigned" => {
                *holding.entry(owner).or_default() += 1;
                *backlog.get_mut(owner).unwrap() -= 1;
                served.push(owner);
                runners.insert(text(&event["runner"]));
            }
            "attempt_finished" => *holding.entry(owner).or_default() -= 1,
            _ => continue,
        }
        if backlog["alice"] > 0 && backlog["bob"] > 0 && holding.values().sum::<u32>() == 6 {
            assert!(holding["alice"].abs_diff(holding["bob"]) <= 1, "{holding:?}");
            times_full += 1;
        }
    }
    assert_eq!((served.len(), served[6], runners.len()), (total, "carol", 3));
    assert!(times_full > total / 10, "the pool was full only {times_full} times");
    assert_eq!(
        each(
            &json!(Vec::from_iter(
                admin.json(&["usage"])["by_person"].as_object().unwrap().values()
            )),
            "attempts"
        ),
        json!([of_alice, of_bob, 1])
    );
}

#[test]
fn weights_divide_the_slots_and_an_idle_pool_is_all_one_persons() {
    let _machine = shared_machine();
    let (fleet, gate) = (Fleet::start(), Gate::new());
    let ([alice, bob], admin) =
        (["alice", "bob"].map(|name| fleet.person(name, "member")), fleet.project());
    admin.json(&["pool", "set", "bob", "--weight", "3"]);
    let _runner = fleet.quick_runner("only", "4");
    let (tasks, shares) =
        (vec![gate.in_bash(); 8], |field| each(&admin.json(&["pool"])["people"], field));

    alice.detach_batch(&tasks, &[]);
    let held: Vec<_> = (0..4).map(|_| gate.arrival()).collect();
    bob.detach_batch(&tasks, &[]);
    eventually("the backlogs", || (shares("waiting") == json!([4, 8])).then_some(()));
    drop(held);
    let _held: Vec<_> = (0..4).map(|_| gate.arrival()).collect();
    assert_eq!(shares("running"), json!([1, 3]));
}
