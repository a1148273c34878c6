//! Runs as users see them. These are the JSON of `status` and `runs`, and of the HTTP API.

mod attempt;
mod catalogue;
mod list;
mod overview;
pub mod remedy;
mod scope;

use std::collections::BTreeMap;

use hexfleet_kernel::attempt::Preparation;
use hexfleet_kernel::attempt::{ContextUsage, Deferral};
use hexfleet_kernel::config::WorkerKind;
use hexfleet_kernel::delivery::{Delivered, StoryRow};
use hexfleet_kernel::family::{Member, MemberState, RunLookup};
use hexfleet_kernel::files::{Files, LeftOut};
use hexfleet_kernel::output::{Closeout, Finding};
use hexfleet_kernel::run::{Disposition, Place, Round, RunMetadata, Trust};
use hexfleet_kernel::run::{FollowView, Passage, Relation, Waiver};
use hexfleet_kernel::spend::Totals;
use hexfleet_kernel::{AttemptId, NodeId, Run, RunId, RunnerName, Signal, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::record::Record;

pub use attempt::AttemptDetail;
pub use catalogue::Catalogue;
pub use list::{LookupError, PAGE_SIZE, RunPage, RunRow, RunState, cause_in_brief};
pub use overview::{Overview, OverviewQuery, Shelf, Standing, Tally};
pub use scope::{Scope, ScopeId, Scopes, Visible};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RunView {
    pub run_id: String,
    pub uuid: RunId,
    pub graph: String,
    pub origin: String,
    /// `running`, `paused`, `crashed` or `finished:<disposition>`.
    pub status: String,
    pub disposition: Option<Disposition>,
    pub why: Option<String>,
    /// What happened, in a person's terms. Its words may change between releases.
    #[serde(default)]
    pub explanation: Option<String>,
    pub current: NodeId,
    pub attempts: u32,
    pub in_flight: Option<InFlight>,
    /// The verbs that have been accepted and have not taken effect yet.
    pub queued: Vec<String>,
    pub pending_steer: Vec<String>,
    /// The steers that came too late for any agent of a run that has succeeded.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unused_steers: Vec<String>,
    pub waiting_for_human: Option<NodeId>,
    /// What it quotes from a node is fenced, as in a prompt.
    pub question: Option<String>,
    /// The question in Markdown for a person, with no fences, and with any plan as a table.
    #[serde(default)]
    pub question_text: Option<String>,
    /// What the run waits for, in words. With an attempt in flight, only if the fleet is in trouble.
    pub waiting_for: Option<String>,
    /// The provider's limit that it waits out.
    #[serde(default)]
    pub deferral: Option<Deferral>,
    pub usage: UsageView,
    /// The latest agent message, or what a join has found since.
    pub result: Option<String>,
    /// The latest agent message, whatever has been joined or delivered since.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_message: Option<String>,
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
    #[serde(flatten)]
    pub metadata: RunMetadata,
    /// Of its OpenTelemetry trace, whether or not that is exported.
    #[serde(default)]
    pub trace_id: String,
    /// The run that spawned it.
    #[serde(default)]
    pub parent: Option<String>,
    /// Every unit that it has handed out, with theirs.
    #[serde(default)]
    pub children: Vec<Member>,
    /// The descendant whose `question` it shows.
    #[serde(default)]
    pub asked_by: Option<String>,
    /// What `respond --outcome` may choose from.
    #[serde(default)]
    pub outcomes: Vec<Signal>,
    /// Of the latest review.
    #[serde(default)]
    pub findings: Vec<Finding>,
    /// If its graph asks for one.
    #[serde(default)]
    pub closeout: Option<Closeout>,
    /// Of its current or latest agent.
    #[serde(default)]
    pub context: Option<ContextUsage>,
    #[serde(default)]
    pub trust: Option<Trust>,
    /// Each review so far, oldest first.
    #[serde(default)]
    pub rounds: Vec<Round>,
    #[serde(default)]
    pub delivered: Option<Delivered>,
    /// Present from the time that it follows its pull request.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub following: Option<FollowView>,
    /// The stories that it drives.
    #[serde(default)]
    pub stories: Vec<StoryRow>,
    /// It has succeeded, and changed nothing. If it was to deliver, it pushed nothing.
    #[serde(default)]
    pub unchanged: bool,
    /// It began a push, and has not found out whether that landed.
    #[serde(default)]
    pub push_in_doubt: bool,
    /// What it made that does not move on with its work.
    #[serde(default)]
    pub left_out: Vec<LeftOut>,
    /// The project's folder in the repository: empty, or ending in `/`.
    #[serde(default)]
    pub prefix: String,
    /// Nothing more happens until someone answers an agent's question or takes a last look.
    #[serde(default)]
    pub needs_answer: bool,
    /// Its own `question` is a last look.
    #[serde(default)]
    pub last_look: bool,
    /// The run that it goes on from.
    #[serde(default)]
    pub retry_of: Option<String>,
    /// The runs that go on from it.
    #[serde(default)]
    pub retried_as: Vec<String>,
    /// Its owner lets admins retry or revise it in the owner's name.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub delegated: bool,
    #[serde(default)]
    pub waivers: Vec<Waiver>,
    /// The confirmed findings whose checks must pass.
    #[serde(default)]
    pub counterexamples: Vec<Finding>,
    /// It has succeeded because its task needed no work.
    #[serde(default)]
    pub already_done: bool,
    /// How it has changed its project's config and harness.
    #[serde(default)]
    pub edited_settings: BTreeMap<String, hexfleet_kernel::run::EditedSetting>,
    /// How to go on, once it has ended without success. The likeliest comes first.
    #[serde(default)]
    pub next: Vec<remedy::WayOn>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct InFlight {
    pub attempt_id: AttemptId,
    pub node_id: NodeId,
    pub worker: Option<String>,
    pub runner: RunnerName,
    pub started_at_ms: Timestamp,
    pub elapsed_ms: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct UsageView {
    pub total: Totals,
    pub by_model: BTreeMap<String, Totals>,
    pub by_node: BTreeMap<NodeId, NodeUsage>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct NodeUsage {
    #[serde(flatten)]
    pub totals: Totals,
    pub attempts: usize,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct AttemptView {
    pub attempt_id: AttemptId,
    pub node_id: NodeId,
    pub visit: u32,
    /// The name that the graph used. Absent for a command node.
    pub worker: Option<String>,
    pub worker_kind: Option<WorkerKind>,
    /// It merges children's work, or that of the run's needs.
    #[serde(default)]
    pub is_merge: bool,
    /// It runs reviewers' checks, or the run's own tests, on a throwaway copy.
    #[serde(default)]
    pub is_trial: bool,
    pub runner: RunnerName,
    pub state: AttemptState,
    /// Since when it had waited for a runner.
    #[serde(default)]
    pub queued_at_ms: Option<Timestamp>,
    pub started_at_ms: Timestamp,
    pub ended_at_ms: Option<Timestamp>,
    pub signal: Option<Signal>,
    pub error: Option<String>,
    pub result: Option<String>,
    pub steps: Vec<StepView>,
    pub usage: Option<Totals>,
    pub files_changed: usize,
    /// Its agent ended with a question.
    #[serde(default)]
    pub has_asked: bool,
    /// Its agent said that its task is blocked.
    #[serde(default)]
    pub is_blocked: bool,
    /// The builds and `setup`s that came before it.
    #[serde(default)]
    pub preparations: Vec<Preparation>,
    pub notes: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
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

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct StepView {
    pub label: String,
    /// The exit code, or `signal`. Absent if the step was cut off.
    pub exit: Option<String>,
    pub failed: bool,
}

/// What `diff`, `apply` and `fetch` work from.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RunFiles {
    pub start: Option<Files>,
    pub latest: Option<Files>,
    /// The ignored paths in the project that count among them.
    #[serde(default)]
    pub keep: Vec<String>,
}

/// What only the driver knows about an unfinished run.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Driving {
    /// With the reason, if no runner is taking it.
    Driven { held_up: Option<String> },
    /// A local run whose driver is gone.
    Crashed,
}

impl Driving {
    /// A run that needs an answer needs no driver, so it has not crashed.
    fn of(&self, run: &Run) -> &Self {
        if run.needs_answer() { &Self::Driven { held_up: None } } else { self }
    }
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

fn parent_of(run: &Run) -> Option<String> {
    run.spec().lineage.as_ref().map(|lineage| lineage.parent.alias.to_string())
}

fn waiting_for(run: &Run, driving: &Driving) -> Option<String> {
    match driving {
        _ if run.disposition().is_some() => None,
        _ if run.is_paused() => Some(remedy::withheld(run).map_or("`resume`".to_owned(), |why| {
            format!("a person, since {why}. Then `resume` it")
        })),
        Driving::Crashed => Some("`resume`, since the process that drove it is gone".to_owned()),
        Driving::Driven { held_up: Some(what) } => Some(what.clone()),
        Driving::Driven { held_up: None } => match run.deferral() {
            Some(Deferral { limit, until }) => Some(format!(
                "the provider's {limit} to pass, until {until}. `resume` tries at once"
            )),
            None if run.is_at_last_look() => Some("a last look".to_owned()),
            None if run.question().is_some() => Some(format!("an answer to `{}`", run.current())),
            None => run.awaited_at_forge(),
        },
    }
}

impl RunView {
    /// `history` leaves out the first `skip` attempts, which a follower has seen.
    pub fn new(record: &Record, driving: &Driving, skip: usize, now: Timestamp) -> Self {
        let run = record.run();
        let driving = driving.of(run);
        let last = record.history().next_back();
        let question = run.question();
        let is_flying = run.open_attempt().is_some() && *driving != Driving::Crashed;
        let queued = [(run.is_pausing(), "pause"), (run.is_cancelling(), "cancel")];
        let queued = queued.into_iter().filter(|(is_queued, _)| *is_queued);
        let visits = run.plan().graph.nodes.keys().map(|id| (id.clone(), run.visits(id)));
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
            explanation: run.explanation(),
            current: run.current().clone(),
            attempts: run.attempts(),
            in_flight: if is_flying {
                last.map(|attempt| InFlight::new(attempt, now))
            } else {
                None
            },
            queued: queued.map(|(_, verb)| verb.to_owned()).collect(),
            pending_steer: run.pending_steers().to_vec(),
            last_message: run.last_message().map(str::to_owned),
            unused_steers: run.unused_steers().to_vec(),
            waiting_for_human: question.as_ref().map(|_| run.current().clone()),
            question_text: question.as_deref().map(Passage::for_people),
            question,
            waiting_for: waiting_for(run, driving),
            deferral: run.deferral(),
            usage: UsageView::new(record),
            result: record.result().map(str::to_owned),
            failed_steps: failed_steps.map(|step| step.label.clone()).collect(),
            history: record.history().skip(skip).cloned().collect(),
            roles: run.plan().roles.keys().cloned().collect(),
            place: run.spec().place.clone(),
            branch: run.spec().worktree.as_ref().map(|worktree| worktree.branch.clone()),
            visits: visits.filter(|(_, count)| *count > 0).collect(),
            has_changes: run.has_changes(),
            created_at_ms: run.created_at(),
            updated_at_ms: run.updated_at(),
            seq: record.seq(),
            metadata: run.spec().metadata.clone(),
            trace_id: crate::trace::trace_id(run.spec().root()),
            parent: parent_of(run),
            children: Vec::new(),
            asked_by: None,
            outcomes: run.outcomes(),
            findings: run.findings().to_vec(),
            closeout: run.closeout(),
            context: run.context_usage(),
            trust: run.trust().cloned(),
            rounds: run.rounds().to_vec(),
            delivered: run.delivered().cloned(),
            following: run.follow_view(),
            stories: run.stories(),
            unchanged: run.is_unchanged(),
            push_in_doubt: run.is_push_in_doubt(),
            left_out: run.left_out(),
            prefix: run.spec().prefix.clone(),
            needs_answer: run.needs_answer(),
            last_look: run.is_at_last_look(),
            retry_of: run
                .continues()
                .filter(|(relation, _)| *relation != Relation::FollowUp)
                .map(|(_, earlier)| earlier.alias.to_string()),
            retried_as: Vec::new(),
            delegated: false,
            waivers: run.plan().waivers.clone(),
            counterexamples: run
                .counterexamples()
                .iter()
                .map(|kept| kept.finding.clone())
                .collect(),
            already_done: run.disposition() == Some(Disposition::Succeeded)
                && run.already_done().is_some(),
            edited_settings: run.edited_settings().clone(),
            next: remedy::ways_on(run),
        }
    }

    /// Adds what `run`'s children are doing, and have spent.
    pub fn with_family(mut self, run: &Run, lookup: &impl RunLookup) -> Self {
        let family = run.family(lookup);
        self.children = family.members(remedy::command);
        self.usage.total = family.spend();
        self.needs_answer = family.needs_answer();
        self.push_in_doubt = family.has_push_in_doubt();
        let all = Member::flatten(&self.children);
        let first_that = |state| {
            let mut found = all.iter().filter(|(_, member)| member.state == state);
            found.find_map(|(_, member)| Some((member.run_id.clone()?, &member.detail)))
        };
        if run.open_children().next().is_none() || !self.is_live() {
            return self;
        }
        let what = if let Some((child, question)) = first_that(MemberState::Asking) {
            self.question.clone_from(question);
            self.question_text = question.as_deref().map(Passage::for_people);
            self.asked_by = Some(child.to_string());
            // A run that follows its pull request says that it waits for a repair, and that is not all.
            self.waiting_for.take_if(|_| self.following.is_some());
            format!("an answer to {child}")
        } else if !run.is_pausing()
            && let Some((child, why)) = first_that(MemberState::Paused)
        {
            let but = why.as_ref().map(|why| format!(", but {why}")).unwrap_or_default();
            format!("`resume {child}`{but}")
        } else {
            "its children".to_owned()
        };
        self.waiting_for.get_or_insert(what);
        self
    }

    /// Its `result`, unless that only says that it was delivered.
    pub fn last_words(&self) -> Option<&String> {
        let has_reached_delivery = self.delivered.is_some() || self.unchanged;
        self.last_message.as_ref().filter(|_| has_reached_delivery).or(self.result.as_ref())
    }

    /// Why it ended, for people. An older coordinator gives only `why`.
    pub fn why_in_words(&self) -> Option<&String> {
        self.explanation.as_ref().or(self.why.as_ref())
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

impl InFlight {
    fn new(attempt: &AttemptView, now: Timestamp) -> Self {
        Self {
            attempt_id: attempt.attempt_id,
            node_id: attempt.node_id.clone(),
            worker: attempt.worker.clone(),
            runner: attempt.runner.clone(),
            started_at_ms: attempt.started_at_ms,
            elapsed_ms: now.0.saturating_sub(attempt.started_at_ms.0),
        }
    }
}

impl UsageView {
    fn new(record: &Record) -> Self {
        let spend = record.run().live_spend();
        let by_node = spend.by_node.iter().map(|(node, &totals)| {
            let attempts =
                record.history().filter(|a| a.node_id == *node && a.usage.is_some()).count();
            (node.clone(), NodeUsage { totals, attempts })
        });
        Self { total: spend.total, by_node: by_node.collect(), by_model: spend.by_model }
    }
}

impl RunFiles {
    pub fn new(run: &Run) -> Self {
        let (start, latest) = run.work().map(|work| (work.start, work.end)).unzip();
        Self { start, latest, keep: run.plan().kept_paths() }
    }
}
