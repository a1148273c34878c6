//! Many runs on a whole cluster, while its processes are killed, paused, cut off and restarted.
//!
//! `HEXFLEET_SEED` repeats a choice of faults, though not their timing.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;
use hexfleet_protocol::api::{Command, CommandRequest};
use parking_lot::Mutex;
use serde_json::Value;
use uuid::Uuid;

use crate::promises::{self, Trail};
use crate::rig::*;

/// Some faults last longer than this, and some do not.
const LEASE: &str = "5s";
const FAULTS: [Fault; 4] = [Fault::Kill, Fault::Pause, Fault::Partition, Fault::Restart];
const FAULTS_AT_ONCE: usize = 2;

/// By the run's id.
type Trails = Mutex<BTreeMap<String, Trail>>;

#[test]
#[ignore = "`make test-long` runs it"]
fn long_a_storm_of_eight_faults() {
    storm(12, 8);
}

#[test]
#[ignore = "takes ten minutes; `make chaos` runs it"]
fn a_long_storm() {
    storm(200, 120);
}

fn storm(runs: usize, faults: usize) {
    let _machine = whole_machine();
    let seed =
        std::env::var("HEXFLEET_SEED").map_or(fastrand::u64(..), |seed| seed.parse().unwrap());
    println!("HEXFLEET_SEED={seed}");
    let (cluster, trails) = (Cluster::start(LEASE), Arc::new(Trails::default()));
    let (project, script) = (cluster.project(), agent_script(Arc::downgrade(&trails)));
    let (mut rng, struck, start) = (Rng::with_seed(seed), AtomicUsize::new(0), Instant::now());

    thread::scope(|scope| {
        let (cluster, struck) = (&cluster, &struck);
        for lane in plan(&mut rng, faults) {
            scope.spawn(move || {
                lane.into_iter().for_each(|incident| incident.happen(cluster, struck))
            });
        }
        for number in 0..runs {
            eventually("the next fault", || {
                (struck.load(Ordering::SeqCst) * runs >= number * faults).then_some(())
            });
            start_run(&project, number, &script, &trails);
            meddle(cluster, &mut rng, &trails);
        }
    });
    println!("{faults} faults were over after {:.0?}", start.elapsed());

    cluster.await_health();
    let statuses = settle(&project, &trails);
    println!("{} runs were at rest after {:.0?}", statuses.len(), start.elapsed());
    assert!(statuses.len() >= runs);
    let running = left_running(&cluster, &statuses);
    let mut trails = trails.lock();
    for status in &statuses {
        let run = text(&status["run_id"]);
        let trail = trails.get_mut(run).unwrap();
        trail.journal = block_on(client(&cluster.server()).events(run)).unwrap();
        trail.waiting_for = status["waiting_for"].as_str().map(str::to_owned);
        let diff = project.sh(&format!("$HEXFLEET diff {run}"));
        trail.lines = diff
            .lines()
            .filter(|line| line.starts_with("+att_"))
            .map(|line| line[1..].to_owned())
            .collect();
    }
    println!("runs: {:?}", tally(statuses.iter().map(|status| status["status"].clone())));
    let attempts =
        statuses.iter().flat_map(|status| column(status, "state").as_array().unwrap().clone());
    println!("attempts: {:?}", tally(attempts));
    assert_eq!(promises::check(trails.values(), &running), Ok(()));
    assert!(
        statuses.iter().filter(|status| status["disposition"] == "failed").count() <= runs / 10
    );
}

struct Incident {
    node: Node,
    fault: Fault,
    lasts: Duration,
}

/// Lanes that run side by side. Each has nodes of its own, of every kind.
fn plan(rng: &mut Rng, faults: usize) -> Vec<Vec<Incident>> {
    let kinds = [Cluster::NATS, Cluster::COORDINATORS, Cluster::RUNNERS];
    let lane = |lane: usize| {
        let own = |n: &u8| usize::from(*n) % FAULTS_AT_ONCE == lane;
        let incidents = (0..faults / FAULTS_AT_ONCE).map(|count| Incident {
            node: Node(
                rng.choice(kinds[(count + lane) % 3].clone().filter(own).collect::<Vec<_>>())
                    .unwrap(),
            ),
            fault: FAULTS[count % FAULTS.len()],
            lasts: Duration::from_millis(rng.u64(200..8000)),
        });
        let mut incidents: Vec<Incident> = incidents.collect();
        rng.shuffle(&mut incidents);
        incidents
    };
    (0..FAULTS_AT_ONCE).map(lane).collect()
}

impl Incident {
    /// The sleeps are the fault's length, and as long again for work to get under way.
    fn happen(self, cluster: &Cluster, struck: &AtomicUsize) {
        let Self { node, fault, lasts } = self;
        thread::sleep(lasts);
        println!("{fault:?} of {node:?} for {lasts:.1?}");
        cluster.strike(node, fault);
        struck.fetch_add(1, Ordering::SeqCst);
        thread::sleep(lasts);
        cluster.heal(node, fault);
    }
}

/// Each agent calls the test, which counts the call, takes a while and gives the verdict.
fn agent_script(trails: Weak<Trails>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let answer = |mut call: TcpStream, trails: Arc<Trails>| {
        let line = BufReader::new(&call).lines().next()?.ok()?;
        let (run, attempt) = line.split_once(' ')?;
        trails
            .lock()
            .entry(run.to_owned())
            .or_default()
            .executions
            .push(attempt.to_owned().try_into().ok()?);
        thread::sleep(Duration::from_millis(fastrand::u64(..2500)));
        writeln!(call, "VERDICT: {}", if fastrand::bool() { "again" } else { "stop" }).ok()
    };
    thread::spawn(move || {
        for (call, trails) in listener.incoming().map_while(|call| call.ok().zip(trails.upgrade()))
        {
            thread::spawn(move || answer(call, trails));
        }
    });
    format!(
        "echo $HEX_ATTEMPT_ID | tee -a lines; echo $HEX_RUN_ID $HEX_ATTEMPT_ID | nc 127.0.0.1 {port}; exit"
    )
}

/// A few runs come to a question, or to a node that no runner can take.
fn start_run(project: &Project, number: usize, script: &str, trails: &Trails) {
    let last = match number % 12 {
        5 => "human: {prompt: 'Ship it?'}, on: {yes: end}",
        11 => "agent: {prompt: exit}, on: {done: end}, sandbox: {labels: {gpu: big}}",
        _ => "agent: {prompt: '{{prompt}}'}, on: {done: end}",
    };
    let first = "agent: {prompt: '{{prompt}}', may_propose: [again, stop]}, on: {again: a, stop: b}, budget: {visits: 3}";
    project.graph(&format!("a: {{{first}}}\nb: {{{last}}}"));
    let run = eventually("a run to be accepted", || {
        let output = project
            .command(HEXFLEET)
            .args(["run", "g", "--detach", "-p", script])
            .output()
            .unwrap();
        output.status.success().then(|| String::from_utf8(output.stdout).unwrap())
    });
    trails.lock().entry(run.trim().to_owned()).or_default();
}

/// Steers some run and reads its journal. Whatever is answered must never be lost.
fn meddle(cluster: &Cluster, rng: &mut Rng, trails: &Trails) {
    let run = rng.choice(trails.lock().keys()).unwrap().clone();
    let request = CommandRequest {
        request: Some(Uuid::new_v4()),
        command: Command::Steer { text: "left".to_owned(), now: false },
    };
    let (steered, entries) = block_on(async {
        let client = client(&cluster.server());
        (client.command(&run, &request).await, client.events(&run).await)
    });
    let seen = entries.into_iter().flatten().map(|entry| entry.id);
    trails
        .lock()
        .entry(run)
        .or_default()
        .acknowledged
        .extend(seen.chain(steered.ok().and(request.request)));
}

/// The status of every run that the fleet or the test knows of, once none can go on.
fn settle(project: &Project, trails: &Trails) -> Vec<Value> {
    let (mut runs, mut after) =
        (BTreeSet::from_iter(trails.lock().keys().cloned()), None::<String>);
    loop {
        let page = project.json(
            &[vec!["runs"], after.iter().flat_map(|next| ["--after", next]).collect()].concat(),
        );
        runs.extend(
            page["runs"].as_array().unwrap().iter().map(|row| text(&row["run_id"]).to_owned()),
        );
        let Some(next) = page["next"].as_str() else { break };
        after = Some(next.to_owned());
    }
    let is_at_rest = |status: &Value| {
        let waits_for = status["waiting_for"].as_str().unwrap_or_default();
        !status["disposition"].is_null()
            || waits_for.contains("an answer")
            || waits_for.contains("lacks --label")
    };
    runs.iter().map(|run| project.status_when(run, is_at_rest)).collect()
}

/// Containers of attempts, and what runners still hold of them, after time to clean up.
fn left_running(cluster: &Cluster, statuses: &[Value]) -> Vec<String> {
    let look = || {
        let labels = docker(&["ps", "--all", "--format", r#"{{.Label "hexfleet.run"}}"#]);
        let containers = statuses
            .iter()
            .map(|status| text(&status["uuid"]).to_owned())
            .filter(|run| labels.contains(run));
        let held = Cluster::RUNNERS
            .map(|n| docker(&["exec", &cluster.container(Node(n)), "ls", "/data/attempts"]));
        containers.chain(held).filter(|left| !left.is_empty()).collect::<Vec<_>>()
    };
    let start = Instant::now();
    eventually("runners to clean up", || {
        Some(look()).filter(|left| left.is_empty() || start.elapsed().as_secs() > 30)
    })
}

fn tally(values: impl Iterator<Item = Value>) -> BTreeMap<String, usize> {
    let mut counts = BTreeMap::new();
    values.for_each(|value| *counts.entry(text(&value).to_owned()).or_default() += 1);
    counts
}
