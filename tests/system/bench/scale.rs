//! Whether a larger pool, or a longer past, makes anything dearer.

use std::time::{Duration, Instant};

use hexfleet_protocol::api::NewRun;

use super::Target::AtMost;
use super::idle::IdleFleet;
use super::{Figure, median, median_of, print_row, time_of, timed};
use crate::rig::{HEXFLEET, TOKEN, http, text, whole_machine};

/// What a dispatch costs while runs wait.
struct Crowded {
    time: Duration,
    /// The coordinator's.
    cpu: Duration,
    memory: u64,
}

impl Crowded {
    fn measure(waiting: usize, runners: usize) -> Self {
        const STEPS: usize = 20_000;
        let idle = IdleFleet::start();
        idle.create(waiting + runners, &idle.sample(10_000));
        idle.add_runners(runners, 1);
        let coordinator = &idle.fleet.coordinator;
        let (start, cpu) = (idle.reach(STEPS / 2), coordinator.cpu_time());
        let end = idle.reach(STEPS / 2 + STEPS);
        Self {
            time: (end - start) / STEPS as u32,
            cpu: (coordinator.cpu_time() - cpu) / STEPS as u32,
            memory: coordinator.peak_memory(),
        }
    }
}

#[test]
#[ignore = "a benchmark"]
fn a_crowded_pool() {
    let _machine = whole_machine();
    let (large, small) = (Crowded::measure(10_000, 1_000), Crowded::measure(1_000, 100));
    let work = "A dispatch with 10,000 waiting runs and 1,000 runners, beside 1,000 and 100";
    print_row(work, large.time, small.time, AtMost(1.5));
    print_row("The coordinator's processor time for it", large.cpu, small.cpu, AtMost(1.5));
    let (memory, limit) = (Figure::Bytes(large.memory), Figure::Bytes(500_000_000));
    print_row("The coordinator's peak memory then", memory, limit, AtMost(1.0));
}

/// A fleet that keeps finished runs of one step.
struct Past {
    idle: IdleFleet,
    sample: NewRun,
    runs: usize,
}

impl Past {
    fn start() -> Self {
        let idle = IdleFleet::start();
        let sample = idle.sample(1);
        idle.add_runners(10, 10);
        Self { idle, sample, runs: 0 }
    }

    fn grow_to(&mut self, runs: usize) {
        self.idle.time_runs(runs - self.runs, 1, &self.sample);
        self.runs = runs;
    }

    fn verb(&self, args: &[&str]) -> Duration {
        let project = self.idle.fleet.project();
        median_of(51, || time_of(project.command(HEXFLEET).args(args)))
    }

    fn overview(&self) -> Duration {
        let (server, http) = (&self.idle.fleet.server, http());
        let cookie = format!("hexfleet-{}={TOKEN}", server.rsplit(':').next().unwrap());
        let load = async || {
            let answer = http.get(server).header("cookie", &cookie).send().await.unwrap();
            assert!(answer.text().await.unwrap().contains("href=\"/runs/"));
        };
        median_of(101, || timed(|| self.idle.runtime.block_on(load())))
    }

    /// How long a new coordinator takes to start, and then to dispatch once the leader is killed.
    fn replace_leader(&mut self) -> (Duration, Duration) {
        let start = Instant::now();
        let (replica, server) = self.idle.fleet.replica();
        let cold_start = start.elapsed();

        let killed = Instant::now();
        self.idle.follow(replica, server);
        self.grow_to(self.runs + 1);
        (cold_start, killed.elapsed())
    }

    /// `runs`, `status`, failover and a cold start.
    fn costs(&mut self, old_run: &str) -> [Duration; 4] {
        let (runs, status) = (self.verb(&["runs"]), self.verb(&["status", old_run]));
        let (cold_starts, failovers) = (0..3).map(|_| self.replace_leader()).unzip();
        [runs, status, median(failovers), median(cold_starts)]
    }
}

#[test]
#[ignore = "a benchmark"]
fn a_long_past() {
    let _machine = whole_machine();
    let mut past = Past::start();
    past.grow_to(100);
    let old_run = text(&past.idle.fleet.project().status("last")["run_id"]).to_owned();
    let few = past.overview();
    past.grow_to(10_000);
    print_row("The board's overview, 10,000 runs beside 100", past.overview(), few, AtMost(2.0));

    let small = past.costs(&old_run);
    past.grow_to(100_000);
    let large = past.costs(&old_run);
    let rows = [("`runs`", 1.5), ("`status`", 1.5), ("Failover", 1.5), ("A cold start", 10.0)];
    for (((work, most), large), small) in rows.into_iter().zip(large).zip(small) {
        let work = format!("{work}, 100,000 finished runs beside 10,000");
        print_row(&work, large, small, AtMost(most));
    }
    println!("Peak memory with them: {}", Figure::Bytes(past.idle.fleet.coordinator.peak_memory()));
}
