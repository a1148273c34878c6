//! A thousand followed pull requests, at which nothing happens.

use std::time::{Duration, Instant};

use hexfleet_forge::{Login, NewPull};
use uuid::Uuid;

use super::Target::AtMost;
use super::{Figure, print_row};
use crate::following::{Scene, fleet_at};
use crate::rig::*;

const PULLS: u64 = 1000;
const HOURLY_LIMIT: u64 = 5000;
/// Of each poll at GitHub: the pull request, its reviews, its check runs and its statuses.
const REQUESTS_PER_POLL: u64 = 4;
const MEASURED_FOR: Duration = Duration::from_secs(60);

/// Opens the other pull requests, and gives each a copy of the journals of `run` and its delivery.
/// It leaves the coordinator stopped, since that would carry each half-copied run on by itself.
fn multiply(fleet: &mut Fleet, Scene { project, hosting, hosted }: &Scene, run: &str) {
    let alias = |number: u64| format!("copy-{number}");
    let refs =
        (2..=PULLS).map(|number| format!("origin/hex/{run}:refs/heads/hex/{}", alias(number)));
    project.sh(&format!(
        "cd ../colleague; git fetch -q; git push -q origin {}",
        Vec::from_iter(refs).join(" ")
    ));
    let status = project.status(run);
    let family = [&status, &project.status(text(&status["children"][0]["run_id"]))];
    let ids = family.map(|member| text(&member["uuid"]).to_owned());
    fleet.coordinator.kill();
    block_on(async {
        let forge = hosting.client(hosted.path(), Login::Token(hosting.token("owner")));
        let jetstream =
            async_nats::jetstream::new(async_nats::connect(&fleet.nats_url).await.unwrap());
        let journal = jetstream.get_stream("HEXFLEET_JOURNAL").await.unwrap();
        let mut entries = Vec::new();
        for sequence in 1..=journal.cached_info().state.last_sequence {
            let entry = journal.get_raw_message(sequence).await.unwrap();
            if ids.iter().any(|id| entry.subject.ends_with(id)) {
                entries.push([
                    entry.subject.to_string(),
                    String::from_utf8(entry.payload.into()).unwrap(),
                ]);
            }
        }
        for number in 2..=PULLS {
            let branch = format!("hex/{}", alias(number));
            let new =
                NewPull { branch: &branch, base: "main", title: "Copy", body: "", is_draft: false };
            assert_eq!(forge.open_pull(&new).await.unwrap().number, number);
            let new_ids = [(); 2].map(|()| Uuid::new_v4().to_string());
            let copy = |of: &String| {
                of.replace(&ids[0], &new_ids[0])
                    .replace(&ids[1], &new_ids[1])
                    .replace(run, &alias(number))
                    .replace("\"number\":1,", &format!("\"number\":{number},"))
                    .replace("/pull/1\"", &format!("/pull/{number}\""))
            };
            for [subject, payload] in &entries {
                jetstream
                    .publish(copy(subject), copy(payload).into())
                    .await
                    .unwrap()
                    .await
                    .unwrap();
            }
        }
    });
}

#[test]
#[ignore = "a benchmark"]
fn a_thousand_quiet_pull_requests() {
    let _machine = whole_machine();
    let hosting = Hosting::github();
    let mut fleet = fleet_at(&hosting);
    let _runner = fleet.quick_runner("only", "2");
    let scene = Scene::on(&fleet, hosting);
    let (project, github) = (&scene.project, scene.hosting.mock());
    let run = scene.follow("pr", "touch new");
    let head =
        project.status_when(&run, |status| status["following"].is_object())["delivered"]["tip"]
            .clone();
    scene.hosted.set_status(text(&head), "ci", Ci::Success, "");
    project.status_when(&run, |status| status["following"]["checks"] == "passed");

    // Both figures are of a coordinator that has started on the journal, and has polled all of it.
    fleet.coordinator.kill();
    let before = github.traffic().counted;
    fleet.restart_coordinator();
    eventually("a first poll", || {
        (github.traffic().counted >= before + REQUESTS_PER_POLL).then_some(())
    });
    let memory_for_one = fleet.coordinator.peak_memory();

    multiply(&mut fleet, &scene, &run);
    let before = github.traffic().counted;
    fleet.restart_coordinator();
    // A first poll has no ETags, and counts in full.
    let after_first_polls = before + PULLS * REQUESTS_PER_POLL;
    let mut so_far = before;
    while so_far < after_first_polls {
        so_far = eventually(&format!("first polls, after {} requests", so_far - before), || {
            Some(github.traffic().counted).filter(|counted| *counted > so_far)
        });
    }

    let (start, first) = (Instant::now(), github.traffic());
    while start.elapsed() < MEASURED_FOR {
        project.runner_when("only", |runner| {
            assert_eq!(runner["busy"], 0, "{runner}");
            true
        });
        std::thread::sleep(Duration::from_secs(1));
    }
    let (took, last) = (start.elapsed(), github.traffic());
    let memory = fleet.coordinator.peak_memory();
    assert_eq!(project.json(&["usage"])["outcomes"]["total"]["open"], PULLS);
    assert!(last.requests > first.requests, "it has stopped polling");

    let hourly = |count: u64| Figure::Count((count as f64 * 3600.0 / took.as_secs_f64()) as u64);
    println!(
        "\nrequests in an hour, with those that get a 304: {}",
        hourly(last.requests - first.requests)
    );
    print_row(
        "1,000 quiet pull requests: counted requests in an hour, against GitHub's limit",
        hourly(last.counted - first.counted),
        Figure::Count(HOURLY_LIMIT),
        AtMost(0.2),
    );
    print_row(
        "1,000 quiet pull requests: the coordinator's memory beyond that for one, against 20 MB",
        Figure::Bytes(memory - memory_for_one),
        Figure::Bytes(20_000_000),
        AtMost(1.0),
    );
}
