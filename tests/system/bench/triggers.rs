//! How soon a webhook is launched, and what idle triggers cost dispatch.

use std::time::Duration;

use hexfleet_protocol::api::launches::LaunchId;
use hexfleet_protocol::api::triggers::NewTrigger;
use serde_json::{Value, json};

use super::Target::AtMost;
use super::idle::IdleFleet;
use super::{flushing_fleet, median, medians_of, print_row, timed};
use crate::following::named;
use crate::rig::{Hook, Hosting, Project, whole_machine};

const TRIGGERS: usize = 1000;

fn set(idle: &IdleFleet, name: &str, spec: Value) -> Value {
    let new = NewTrigger { spec: serde_json::from_value(spec).unwrap(), ..NewTrigger::default() };
    json!(idle.runtime.block_on(idle.api.set_trigger(&name.parse().unwrap(), &new)).unwrap())
}

#[test]
#[ignore = "a benchmark"]
fn from_a_webhook_to_its_launch() {
    let _machine = whole_machine();
    let idle = IdleFleet::start();
    let spec = json!({ "on": { "webhook": true }, "repo": "/app", "graph": "tdd", "overlap": "allow", "max_per_day": 1000 });
    let hook = Hook::of(&set(&idle, "alerts", spec));
    let launched = async |n: usize| {
        let request =
            hook.request(&idle.fleet.server, &n.to_string(), 0, json!({ "n": n }).to_string());
        let id = Hook::answer_to(request).await.unwrap().1["event"]["id"].take();
        idle.api.launch_status(serde_json::from_value::<LaunchId>(id).unwrap()).await.unwrap();
    };
    let times = Vec::from_iter((0..201).map(|n| timed(|| idle.runtime.block_on(launched(n)))));
    let (slowest, bound) = (*times.iter().max().unwrap(), Duration::from_millis(100));
    print_row("From a webhook to its launch, beside 100 ms", median(times), bound, AtMost(1.0));
    print_row("The slowest of 201 webhooks, beside 100 ms", slowest, bound, AtMost(1.0));
}

#[test]
#[ignore = "a benchmark"]
fn a_thousand_idle_triggers() {
    let _machine = whole_machine();
    let hosting = Hosting::github();
    let hosted = hosting.repository("app", &Project::new().root());
    let fleets = [0, TRIGGERS].map(|triggers| {
        let mut fleet = flushing_fleet();
        fleet.set("HEXFLEET_FORGE", &named(&hosting));
        fleet.set(hosting.token_name(), &hosting.token("bot"));
        fleet.coordinator.kill();
        fleet.restart_coordinator();
        let idle = IdleFleet::of(fleet);
        let sample = idle.sample(20);
        for n in 0..triggers {
            let on = match n % 4 {
                0 => json!({ "schedule": "0 2 29 2 *", "timezone": "Europe/Berlin" }),
                1 => json!({ "every": "30days" }),
                2 => json!({ "webhook": true }),
                _ => json!({ "label": format!("label-{n}") }),
            };
            set(
                &idle,
                &format!("t{n}"),
                json!({ "on": on, "repo": hosted.url(), "graph": "tdd", "prompt": "p" }),
            );
        }
        idle.add_runners(10, 10);
        (idle, sample)
    });
    let time = |which: usize| fleets[which].0.time_runs(100, 20, &fleets[which].1);
    let (with, without) = medians_of(21, || time(1), || time(0));
    print_row("Dispatch with 1,000 idle triggers, beside none", with, without, AtMost(1.1));
}
