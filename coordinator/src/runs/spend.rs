//! What every run has spent and how far it got. Unlike the rest of the index, this outlasts `prune`.

use std::collections::{BTreeSet, HashMap};

use hexfleet_kernel::delivery::Delivered;
use hexfleet_kernel::run::{Disposition, Passage, RunMetadata};
use hexfleet_kernel::{BatchId, Day, Person, Run, RunId, Timestamp};
use hexfleet_protocol::journal::Entry;
use hexfleet_protocol::outcomes::{Change, Endings, OpenPull};
use hexfleet_protocol::usage::{Account, Line, Spent};
use serde::{Deserialize, Serialize};

use super::drawn::Drawn;

#[derive(Default)]
pub(crate) struct SpendTracker {
    runs: HashMap<RunId, Summary>,
    sums: Sums,
    pub(crate) drawn: Drawn,
    /// Those that were not cancelled, in the order of their ends.
    ended: HashMap<BatchId, BTreeSet<(Timestamp, RunId)>>,
    /// How the pull requests that nobody followed have ended.
    pub(crate) endings: Endings,
    /// The runs whose pull request may be open.
    open_pulls: BTreeSet<RunId>,
}

#[derive(Default)]
struct Sums {
    days: HashMap<(Person, Day), Spent>,
    batches: HashMap<BatchId, Spent>,
}

/// It is journaled with the run's removal, so it is a stored format.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Summary {
    pub(crate) account: Account,
    pub(crate) disposition: Option<Disposition>,
    ended_at: Option<Timestamp>,
    /// Its work has reached origin, or may have, so a batch does not retry its task.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) may_have_pushed: bool,
    /// It has succeeded with no work to show for it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_unchanged: bool,
    #[serde(skip)]
    pub(crate) why: Option<String>,
    #[serde(skip)]
    pub(crate) explanation: Option<String>,
    #[serde(skip)]
    pub(crate) activity: Activity,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Activity {
    #[default]
    Waiting,
    /// It has begun, and its next attempt spends nothing.
    BeforeCheck,
    Attempting,
    /// It waits for its children.
    Forked,
    NeedsAPerson,
    /// At an agent's question or a last look.
    NeedsAnswer,
    /// For its pull request, with no repair under way.
    Following,
    /// A child repairs its pull request.
    Repairing,
}

impl SpendTracker {
    /// `run` has taken `entry` in. What a run spent before it was imported was not the pool's.
    pub(super) fn note(&mut self, run: &Run, entry: Option<&Entry>) {
        let (id, metadata) = (run.spec().id, &run.spec().metadata);
        let summary = self.runs.entry(id).or_insert_with(|| Summary {
            account: Account::new(RunMetadata {
                owner: Some(metadata.owner()),
                ..metadata.completed_by(run.plan())
            }),
            ..Summary::default()
        });
        let added = entry.map(|entry| summary.account.note(entry)).unwrap_or_default();
        self.sums.add(metadata, &added);
        self.drawn.note(run);
        summary.disposition = run.disposition();
        summary.why = run.why().map(str::to_owned).or_else(|| run.question());
        summary.explanation = run
            .explanation()
            .or_else(|| Some(Passage::for_people(&run.question()?)))
            .or_else(|| Some(format!("It waits for {}", run.awaited_at_forge()?)));
        summary.may_have_pushed = run.may_have_pushed();
        summary.is_unchanged = run.is_unchanged();
        summary.account.change = Change::of(run).map(Box::new);
        summary.activity = match run.open_attempt() {
            Some(_) => Activity::Attempting,
            None if run.needs_answer() => Activity::NeedsAnswer,
            None if run.only_waits_for_forge() => Activity::Following,
            None if run.wants_poll() => Activity::Repairing,
            None if run.is_forked() && !run.is_paused() => Activity::Forked,
            None if run.is_paused()
                || (run.deferral().is_none() && run.wants_runner().is_none()) =>
            {
                Activity::NeedsAPerson
            }
            None if run.attempts() > 0 && !run.is_about_to_spend() => Activity::BeforeCheck,
            None => Activity::Waiting,
        };
        // A child spends for its batch, but its end is not that of a task.
        // One that follows its pull request has shown that not every task fails.
        if (run.disposition().is_some() || run.is_following()) && run.spec().lineage.is_none() {
            summary.ended_at.get_or_insert(run.updated_at());
        }
        self.note_ending(id);
    }

    fn note_ending(&mut self, run: RunId) {
        let Summary { account, disposition, ended_at, .. } = &self.runs[&run];
        if account.change.as_ref().is_some_and(|change| !change.urls.is_empty()) {
            self.open_pulls.insert(run);
        }
        if let Some((position, at)) = account.metadata.batch.zip(*ended_at)
            && *disposition != Some(Disposition::Cancelled)
        {
            self.ended.entry(position.id).or_default().insert((at, run));
        }
    }

    /// Takes the word of a run's removal, since its own entries may have gone unseen.
    pub(super) fn settle(&mut self, run: RunId, mut summary: Summary) {
        self.drawn.forget(run, &summary.account.metadata);
        let known = self.runs.remove(&run);
        match &known {
            None => self.sums.add(&summary.account.metadata, &summary.account.lines),
            Some(known) if known.account.lines == summary.account.lines => {}
            Some(_) => {
                self.sums = Sums::default();
                let accounts = self.runs.values().chain([&summary]).map(|summary| &summary.account);
                accounts.for_each(|account| self.sums.add(&account.metadata, &account.lines));
            }
        }
        summary.disposition.get_or_insert(Disposition::Failed);
        self.runs.insert(run, summary);
        self.note_ending(run);
    }

    pub(crate) fn summary(&self, run: RunId) -> Option<&Summary> {
        self.runs.get(&run)
    }

    /// Also forgets the runs whose pull request has ended.
    pub(crate) fn with_open_pulls(
        &mut self,
        now: Timestamp,
    ) -> impl Iterator<Item = (RunId, &Account)> {
        let Self { runs, endings, open_pulls, .. } = self;
        open_pulls.retain(|run| {
            runs[run].account.change.as_ref().is_some_and(|change| change.is_open(endings, now))
        });
        open_pulls.iter().map(|run| (*run, &runs[run].account))
    }

    pub(crate) fn open_pull(&self, run: RunId, now: Timestamp) -> Option<OpenPull> {
        self.runs.get(&run)?.account.change.as_ref()?.open_pull(&self.endings, now)
    }

    /// Each run that has delivered to `repository`, whether it is kept or not.
    pub(crate) fn deliveries_in<'a>(
        &'a self,
        repository: &str,
    ) -> impl Iterator<Item = (RunId, &'a Delivered)> + use<'a> {
        let repository = Some(repository.to_owned());
        let there = self
            .runs
            .iter()
            .filter(move |(_, summary)| summary.account.metadata.repository == repository);
        there.filter_map(|(run, summary)| {
            Some((*run, summary.account.change.as_ref()?.delivered.as_ref()?))
        })
    }

    pub(crate) fn accounts(&self) -> impl Iterator<Item = &Account> {
        self.runs.values().map(|summary| &summary.account)
    }

    pub(crate) fn spent_on(&self, person: &Person, day: &Day) -> Spent {
        self.sums.days.get(&(person.clone(), day.clone())).copied().unwrap_or_default()
    }

    pub(crate) fn spent_by(&self, batch: BatchId) -> Spent {
        self.sums.batches.get(&batch).copied().unwrap_or_default()
    }

    pub(crate) fn endings(
        &self,
        batch: BatchId,
        since: Timestamp,
    ) -> impl Iterator<Item = &Summary> {
        let endings = self.ended.get(&batch).into_iter().flatten();
        endings.filter(move |(at, _)| *at >= since).filter_map(|(_, run)| self.runs.get(run))
    }
}

impl Sums {
    fn add(&mut self, metadata: &RunMetadata, lines: &[Line]) {
        for Line { day, spent, .. } in lines {
            self.days.entry((metadata.owner(), day.clone())).or_default().add(spent);
            if let Some(position) = metadata.batch {
                self.batches.entry(position.id).or_default().add(spent);
            }
        }
    }
}
