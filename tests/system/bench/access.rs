//! What access rules add to lists and to the overview.

use std::time::Duration;

use hexfleet_client::Client;
use hexfleet_protocol::api::access::AccessRule;
use hexfleet_protocol::api::{NewRun, PageQuery};
use hexfleet_protocol::view::OverviewQuery;

use super::Target::AtMost;
use super::idle::IdleFleet;
use super::{median, print_row, timed};
use crate::rig::whole_machine;

const RULES: usize = 100;
const REPOSITORIES: usize = 200;
const RUNS: usize = 10_000;
const WORK: [&str; 4] = ["A page of runs", "The overview", "A search", "`usage`"];

fn call(work: usize, idle: &IdleFleet, viewer: &Client) -> Duration {
    let search = OverviewQuery { search: Some("g".to_owned()), ..OverviewQuery::default() };
    let call = async {
        match work {
            0 => assert!(!viewer.runs(&PageQuery::default()).await.unwrap().runs.is_empty()),
            1 => assert!(viewer.overview(&OverviewQuery::default()).await.unwrap().recent.done > 0),
            2 => assert!(viewer.overview(&search).await.unwrap().recent.done > 0),
            _ => assert!(viewer.usage(&Default::default()).await.unwrap().total.attempts > 0),
        }
    };
    timed(|| idle.runtime.block_on(call))
}

/// Each rule covers two repositories, and names the viewer `most` unless it is the last, and `few` only if it is the first.
fn rule(n: usize) -> AccessRule {
    let named =
        [(n != RULES - 1, "most"), (n == 0, "few")].into_iter().filter(|(is_named, _)| *is_named);
    let read =
        named.map(|(_, name)| name).chain(["@team-a", "@team-b"]).map(|name| name.parse().unwrap());
    let pattern = format!("git.example.com/team-{n}/*").parse().unwrap();
    AccessRule { pattern, read: read.collect(), run: Default::default() }
}

#[test]
#[ignore = "a benchmark"]
fn a_hundred_rules() {
    let _machine = whole_machine();
    let fleets = [0, RULES].map(|rules| {
        let idle = IdleFleet::start();
        let sample = idle.sample(1);
        idle.add_runners(10, 10);
        for n in 0..REPOSITORIES {
            let mut sample = NewRun::clone(&sample);
            sample.metadata.repository =
                Some(format!("git.example.com/team-{}/app-{n}", n % RULES));
            idle.time_runs(RUNS / REPOSITORIES, 1, &sample);
        }
        (0..rules)
            .for_each(|n| drop(idle.runtime.block_on(idle.api.set_access_rule(&rule(n))).unwrap()));
        idle
    });
    for (name, share) in [("most", "99%"), ("few", "1%")] {
        let viewers = fleets
            .each_ref()
            .map(|idle| idle.api.with_token(&idle.fleet.token(name, "viewer")).unwrap());
        for (work, words) in WORK.into_iter().enumerate() {
            // The two take turns, so that a slow moment of the machine meets both.
            let turn =
                |_| (call(work, &fleets[0], &viewers[0]), call(work, &fleets[1], &viewers[1]));
            let (without, with) = (0..101).map(turn).unzip();
            let words = format!(
                "{words} with 100 rules that leave {share} of 10,000 runs, beside no rules"
            );
            print_row(&words, median(with), median(without), AtMost(1.5));
        }
    }
}
