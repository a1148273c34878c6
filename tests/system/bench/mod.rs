//! `make bench`: each piece of work beside its baseline. docs/reference/performance.md has the method.
//!
//! A missed target is printed and fails nothing, since a busy machine can miss any of them.

mod access;
mod attempts;
mod dispatch;
mod files;
mod floor;
mod following;
mod gateway;
mod idle;
mod retries;
mod scale;
mod transcripts;
mod triggers;
mod warmth;

use std::fmt;
use std::process::Command;
use std::time::{Duration, Instant};

use crate::rig::{Fleet, Project};

/// What a ratio should come to.
#[derive(Clone, Copy)]
enum Target {
    AtMost(f64),
    AtLeast(f64),
}

#[derive(Clone, Copy)]
enum Figure {
    Time(Duration),
    PerSecond(f64),
    Bytes(u64),
    Count(u64),
}

impl Figure {
    fn rate(count: usize, took: Duration) -> Self {
        Self::PerSecond(count as f64 / took.as_secs_f64())
    }

    fn value(self) -> f64 {
        match self {
            Self::Time(time) => time.as_secs_f64(),
            Self::PerSecond(rate) => rate,
            Self::Bytes(number) | Self::Count(number) => number as f64,
        }
    }
}

impl From<Duration> for Figure {
    fn from(time: Duration) -> Self {
        Self::Time(time)
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Time(time) => write!(f, "{time:.2?}"),
            Self::PerSecond(rate) => write!(f, "{rate:.0}/s"),
            Self::Bytes(bytes) => write!(f, "{} MB", bytes / 1_000_000),
            Self::Count(count) => write!(f, "{count}"),
        }
    }
}

fn print_row(work: &str, ours: impl Into<Figure>, baseline: impl Into<Figure>, target: Target) {
    let (ours, baseline) = (ours.into(), baseline.into());
    let ratio = ours.value() / baseline.value();
    let (bound, is_met) = match target {
        Target::AtMost(most) => (format!("at most {most}×"), ratio <= most),
        Target::AtLeast(least) => (format!("at least {least}×"), ratio >= least),
    };
    let verdict = if is_met { "met" } else { "MISSED" };
    println!("\n| {work} | {ours} | {baseline} | {ratio:.2}× | {bound}: {verdict} |");
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}

fn median_of(trials: usize, trial: impl FnMut() -> Duration) -> Duration {
    median(std::iter::repeat_with(trial).take(trials).collect())
}

/// The two take turns, so that a change in the machine's load falls on both.
fn medians_of(
    trials: usize,
    mut ours: impl FnMut() -> Duration,
    mut baseline: impl FnMut() -> Duration,
) -> (Duration, Duration) {
    let (ours, baseline) = (0..trials).map(|_| (ours(), baseline())).unzip();
    (median(ours), median(baseline))
}

fn timed<T>(work: impl FnOnce() -> T) -> Duration {
    let start = Instant::now();
    work();
    start.elapsed()
}

/// How long `command` takes to succeed.
#[track_caller]
fn time_of(command: &mut Command) -> Duration {
    let start = Instant::now();
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {output:?}");
    start.elapsed()
}

fn flushing_fleet() -> Fleet {
    Fleet::with("sync_interval: always", &["--rate-limit", "1000000"])
}

/// Makes `g` a row of `count` checks that run `argv`.
fn checks_in_a_row(project: &Project, count: usize, argv: &str) {
    let name = |n| match n {
        0 => "a".to_owned(),
        n if n == count => "end".to_owned(),
        n => format!("n{n}"),
    };
    let node = |n| {
        let edges = format!("{{passed: {}, failed: broken}}", name(n + 1));
        format!("{}: {{command: {{run: {argv}}}, on: {edges}}}\n", name(n))
    };
    project.graph(&((0..count).map(node).collect::<String>() + "broken: {terminal: failed}"));
}
