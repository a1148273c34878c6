//! Runs as users see them. These are the JSON of `status` and `runs`, and of the HTTP API.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use hexfleet_kernel::{
    AttemptId, Deferral, Disposition, Files, NodeId, Place, Run, RunId, RunnerName, Signal,
    StopReason, Timestamp, Totals, WorkerKind, text,
};
use serde::{Deserialize, Serialize};

use crate::record::Record;

pub const PAGE_SIZE: usize = 200;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunView {
    pub run_id: String,
    pub uuid: RunId,
    pub graph: String,
    pub origin: String,
    /// `running`, `paused`, `crashed` or `finished:<disposition>`.
    pub status: String,
    pub disposition: Option<Disposition>,
    pub why: Option<String>,
    pub current: NodeId,
    pub attempts: u32,
    pub in_flight: Option<InFlight>,
    /// The verbs that have been accepted and have not taken effect yet.
    pub queued: Vec<String>,
    pub pending_steer: Vec<String>,
    pub waiting_for_human: Option<NodeId>,
    pub question: Option<String>,
    /// What the run waits for, in words. With an attempt in flight, only if the fleet is in trouble.
    pub waiting_for: Option<String>,
    /// The provider's limit that it waits out.
    #[serde(default)]
    pub deferral: Option<Deferral>,
    pub usage: UsageView,
    /// The latest agent message.
    pub result: Option<String>,
    /// Of the last attempt only.
    pub failed_steps: Vec<String>,
    pub history: Vec<AttemptView>,
    /// The names by which the graph calls its agents.
    pub roles: Vec<String>,
    pub place: Place,
    /// With `--worktree`.
    pub branch: Option<String>,
    /// How often each node has been entered.
    pub visits: BTreeMap<NodeId, u32>,
    /// Whether `diff` would show anything.
    pub has_changes: bool,
    pub created_at_ms: Timestamp,
    pub updated_at_ms: Timestamp,
    /// The journal's length. It grows with every change.
    pub seq: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct InFlight {
    pub attempt_id: AttemptId,
    pub node_id: NodeId,
    pub worker: Option<String>,
    pub runner: RunnerName,
    pub started_at_ms: Timestamp,
    pub elapsed_ms: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct UsageView {
    pub total: Totals,
    pub by_model: BTreeMap<String, Totals>,
    pub by_node: BTreeMap<NodeId, NodeUsage>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeUsage {
    #[serde(flatten)]
    pub totals: Totals,
    pub attempts: usize,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct AttemptView {
    pub attempt_id: AttemptId,
    pub node_id: NodeId,
    pub visit: u32,
    /// The name that the graph used. Absent for a command node.
    pub worker: Option<String>,
    pub worker_kind: Option<WorkerKind>,
    pub runner: RunnerName,
    pub state: AttemptState,
    pub started_at_ms: Timestamp,
    pub ended_at_ms: Option<Timestamp>,
    pub signal: Option<Signal>,
    pub error: Option<String>,
    pub result: Option<String>,
    pub steps: Vec<StepView>,
    pub usage: Option<Totals>,
    pub files_changed: usize,
    pub notes: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AttemptState {
    Running,
    Completed,
    Failed,
    CouldNotStart,
    TimedOut,
    Silent,
    Limited,
    Stopped,
    HandedBack,
    Lost,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct StepView {
    pub label: String,
    /// The exit code, or `signal`. Absent if the step was cut off.
    pub exit: Option<String>,
    pub failed: bool,
}

/// What `diff`, `apply` and `fetch` work from.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunFiles {
    pub start: Option<Files>,
    pub latest: Option<Files>,
}

/// What only the driver knows about an unfinished run.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Driving {
    /// With the reason, if no runner is taking it.
    Driven { held_up: Option<String> },
    /// A local run whose driver is gone.
    Crashed,
}

const PAUSED: &str = "paused";
const CRASHED: &str = "crashed";

fn status(run: &Run, driving: &Driving) -> String {
    match (run.disposition(), driving) {
        (Some(disposition), _) => format!("finished:{disposition}"),
        _ if run.is_paused() => PAUSED.to_owned(),
        (None, Driving::Crashed) => CRASHED.to_owned(),
        (None, Driving::Driven { .. }) => "running".to_owned(),
    }
}

fn waiting_for(run: &Run, driving: &Driving) -> Option<String> {
    match driving {
        _ if run.disposition().is_some() => None,
        _ if run.is_paused() => Some("`resume`".to_owned()),
        Driving::Crashed => Some("`resume`, since the process that drove it is gone".to_owned()),
        Driving::Driven { held_up: Some(what) } => Some(what.clone()),
        Driving::Driven { held_up: None } => match run.deferral() {
            Some(Deferral { limit, until }) => Some(format!(
                "the provider's {limit} to pass, until {until}. `resume` tries at once"
            )),
            None => run.question().map(|_| format!("an answer to `{}`", run.current())),
        },
    }
}

impl RunView {
    /// `history` leaves out the first `skip` attempts, which a follower has seen.
    pub fn new(record: &Record, driving: &Driving, skip: usize, now: Timestamp) -> Self {
        let run = record.run();
        let open = run.open_attempt();
        let last = record.history().next_back();
        let question = run.question();
        let in_flight =
            open.and(last).filter(|_| *driving != Driving::Crashed).map(|attempt| InFlight {
                attempt_id: attempt.attempt_id,
                node_id: attempt.node_id.clone(),
                worker: attempt.worker.clone(),
                runner: attempt.runner.clone(),
                started_at_ms: attempt.started_at_ms,
                elapsed_ms: now.0.saturating_sub(attempt.started_at_ms.0),
            });
        let cancelling = open.is_some_and(|open| open.stop == Some(StopReason::Cancel));
        let queued = [(run.is_pausing(), "pause"), (cancelling, "cancel")];
        let failed_steps =
            last.iter().flat_map(|attempt| &attempt.steps).filter(|step| step.failed);

        Self {
            run_id: run.spec().alias.to_string(),
            uuid: run.spec().id,
            graph: run.plan().graph.name.clone(),
            origin: run.spec().origin.clone(),
            status: status(run, driving),
            disposition: run.disposition(),
            why: run.why().map(str::to_owned),
            current: run.current().clone(),
            attempts: run.attempts(),
            in_flight,
            queued: queued
                .iter()
                .filter(|(is, _)| *is)
                .map(|(_, verb)| (*verb).to_owned())
                .collect(),
            pending_steer: run.pending_steers().to_vec(),
            waiting_for_human: question.as_ref().map(|_| run.current().clone()),
            question,
            waiting_for: waiting_for(run, driving),
            deferral: run.deferral(),
            usage: UsageView::new(record),
            result: record.history().rev().find_map(|attempt| attempt.result.clone()),
            failed_steps: failed_steps.map(|step| step.label.clone()).collect(),
            history: record.history().skip(skip).cloned().collect(),
            roles: run.plan().roles.keys().cloned().collect(),
            place: run.spec().place.clone(),
            branch: run.spec().worktree.as_ref().map(|worktree| worktree.branch.clone()),
            visits: run
                .plan()
                .graph
                .nodes
                .keys()
                .map(|id| (id.clone(), run.visits(id)))
                .filter(|(_, n)| *n > 0)
                .collect(),
            has_changes: run
                .files()
                .zip(run.spec().files.as_ref())
                .is_some_and(|(now, start)| now.tree != start.tree),
            created_at_ms: run.created_at(),
            updated_at_ms: run.updated_at(),
            seq: record.seq(),
        }
    }

    pub fn is_paused(&self) -> bool {
        self.status == PAUSED
    }

    pub fn is_crashed(&self) -> bool {
        self.status == CRASHED
    }

    /// Whether it will move on without being resumed.
    pub fn is_live(&self) -> bool {
        self.disposition.is_none() && !self.is_paused() && !self.is_crashed()
    }
}

impl UsageView {
    fn new(record: &Record) -> Self {
        let spend = record.run().spend();
        let by_node = spend.by_node.iter().map(|(node, &totals)| {
            let attempts =
                record.history().filter(|a| a.node_id == *node && a.usage.is_some()).count();
            (node.clone(), NodeUsage { totals, attempts })
        });
        Self { total: spend.total, by_model: spend.by_model.clone(), by_node: by_node.collect() }
    }
}

impl RunFiles {
    pub fn new(run: &Run) -> Self {
        Self { start: run.spec().files.clone(), latest: run.files().cloned() }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunRow {
    pub run_id: String,
    pub graph: Option<String>,
    pub state: RunState,
    /// As in `status`, which tells paused from crashed.
    pub status: Option<String>,
    /// Live, but its driver has shown no sign of life for 30 s.
    pub hung: bool,
    pub disposition: Option<Disposition>,
    pub current: Option<NodeId>,
    pub attempts: u32,
    pub created_at_ms: Option<Timestamp>,
    pub updated_at_ms: Option<Timestamp>,
    pub error: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunState {
    Live,
    /// Paused or crashed.
    Interrupted,
    Finished,
    /// Its journal cannot be read.
    Error,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunPage {
    pub runs: Vec<RunRow>,
    /// Give this as `after` for the next page. Absent on the last.
    pub next: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum LookupError {
    #[error("no run is called {0:?}; `hexfleet runs` lists them")]
    Unknown(String),
    #[error("{0:?} could be {1}; give more of the id")]
    Ambiguous(String, String),
    #[error("{0:?} is not the `next` of a page of runs")]
    BadCursor(String),
}

impl RunRow {
    pub fn new(run: &Run, driving: &Driving) -> Self {
        let state = match run.disposition() {
            Some(_) => RunState::Finished,
            None if run.is_paused() || *driving == Driving::Crashed => RunState::Interrupted,
            None => RunState::Live,
        };
        Self {
            run_id: run.spec().alias.to_string(),
            graph: Some(run.plan().graph.name.clone()),
            state,
            status: Some(status(run, driving)),
            hung: false,
            disposition: run.disposition(),
            current: Some(run.current().clone()),
            attempts: run.attempts(),
            created_at_ms: Some(run.created_at()),
            updated_at_ms: Some(run.updated_at()),
            error: None,
        }
    }

    pub fn unreadable(run_id: String, error: String) -> Self {
        Self {
            run_id,
            graph: None,
            state: RunState::Error,
            status: None,
            hung: false,
            disposition: None,
            current: None,
            attempts: 0,
            created_at_ms: None,
            updated_at_ms: None,
            error: Some(error),
        }
    }

    /// The row that `name` means: a whole id, `last`, or a part of exactly one id.
    pub fn find<'a>(
        name: &str,
        rows: impl Iterator<Item = &'a Self> + Clone,
    ) -> Result<&'a Self, LookupError> {
        let unknown = || LookupError::Unknown(name.to_owned());
        if name == "last" {
            return rows.max_by_key(|row| (row.created_at_ms, &row.run_id)).ok_or_else(unknown);
        }
        if let Some(exact) = rows.clone().find(|row| row.run_id == name) {
            return Ok(exact);
        }
        let matches: Vec<_> =
            rows.filter(|row| !name.is_empty() && row.run_id.contains(name)).collect();
        match matches[..] {
            [] => Err(unknown()),
            [only] => Ok(only),
            _ => Err(LookupError::Ambiguous(
                name.to_owned(),
                text::some_of(matches.iter().map(|row| &row.run_id)),
            )),
        }
    }

    fn position(&self) -> (Reverse<u64>, &str) {
        (Reverse(self.updated_at_ms.map_or(0, |at| at.0)), &self.run_id)
    }
}

impl RunPage {
    /// Latest activity first.
    pub fn new<'a>(
        rows: impl Iterator<Item = &'a RunRow>,
        after: Option<&str>,
    ) -> Result<Self, LookupError> {
        let after = after.map(|cursor| {
            let parsed =
                cursor.split_once('.').and_then(|(at, id)| Some((Reverse(at.parse().ok()?), id)));
            parsed.ok_or_else(|| LookupError::BadCursor(cursor.to_owned()))
        });
        let after = after.transpose()?;
        let mut rows: Vec<_> = rows.filter(|row| Some(row.position()) > after).collect();
        rows.sort_unstable_by_key(|row| row.position());

        let next = (rows.len() > PAGE_SIZE).then(|| {
            let (Reverse(at), id) = rows[PAGE_SIZE - 1].position();
            format!("{at}.{id}")
        });
        Ok(Self { runs: rows.into_iter().take(PAGE_SIZE).cloned().collect(), next })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row(id: &str, at: u64) -> RunRow {
        let at = Some(Timestamp(at));
        RunRow {
            created_at_ms: at,
            updated_at_ms: at,
            ..RunRow::unreadable(id.to_owned(), String::new())
        }
    }

    #[test]
    fn pages_cover_every_run_once_even_when_times_tie() {
        let rows: Vec<_> = (0..400).map(|n| row(&format!("run-{n:03}"), 1000 - n / 7)).collect();
        let first = RunPage::new(rows.iter().rev(), None).unwrap();
        let second = RunPage::new(rows.iter().rev(), first.next.as_deref()).unwrap();
        assert_eq!((first.runs.len(), &second.next), (200, &None));
        assert_eq!([first.runs, second.runs].concat(), rows);
        assert!(RunPage::new(rows.iter(), Some("page two")).is_err());
    }

    #[test]
    fn an_exact_id_wins_over_the_ids_that_contain_it() {
        let rows = [row("x-fix", 1), row("x-fix-2", 3), row("x-other", 2)];
        let find = |name| RunRow::find(name, rows.iter()).map(|row| row.run_id.as_str());
        assert_eq!(find("x-fix"), Ok("x-fix"));
        assert_eq!(find("oth"), Ok("x-other"));
        assert_eq!(find("last"), Ok("x-fix-2"));
        assert!(matches!(find("fix"), Err(LookupError::Ambiguous(..))));
        assert!(matches!(find(""), Err(LookupError::Unknown(_))));
    }
}
