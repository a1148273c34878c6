//! A batch and its tasks, as people are shown them.

use hexfleet_kernel::RunId;
use hexfleet_kernel::delivery::PullState;
use hexfleet_kernel::run::Disposition;
use hexfleet_protocol::api::NewRun;
use hexfleet_protocol::api::batches::{
    BatchState, BatchView, BrokenTask, Counts, Rollout, TaskState, TaskView,
};
use hexfleet_protocol::view::OverviewQuery;

use super::Batch;
use crate::runs::index::Index;
use crate::runs::spend::Activity;
use crate::scheduler::BatchGate;

impl Batch {
    pub(crate) fn counts(&self, index: &Index) -> Counts {
        if let Some(counts) = self.final_counts.get() {
            return *counts;
        }
        let broken = self.work.left_out.len();
        let mut counts = Counts {
            total: self.runs.len() + broken,
            failed: broken,
            left_out: broken,
            ..Counts::default()
        };
        for run in self.runs() {
            if let Some(summary) = index.spend.summary(run) {
                let change = summary.account.change.as_ref();
                let state =
                    change.and_then(|change| change.delivered_now(&index.spend.endings)?.state);
                counts.need_an_answer += usize::from(summary.activity == Activity::NeedsAnswer);
                counts.following += usize::from(summary.activity == Activity::Following);
                counts.unchanged += usize::from(summary.is_unchanged);
                counts.merged += usize::from(state == Some(PullState::Merged));
                counts.open += usize::from(state == Some(PullState::Open));
            }
            *match self.standing(run, index) {
                (TaskState::Waiting, _) => &mut counts.waiting,
                (TaskState::Running, _) => &mut counts.running,
                (TaskState::NeedsAPerson, _) => &mut counts.need_a_person,
                (_, Some(Disposition::Succeeded)) => &mut counts.succeeded,
                (_, Some(Disposition::Cancelled)) => &mut counts.cancelled,
                (TaskState::Finished, _) => &mut counts.failed,
            } += 1;
        }
        // A run that is being made as its batch is cancelled looks ended, and is not.
        let has_ended =
            |run| index.spend.summary(run).is_some_and(|summary| summary.disposition.is_some());
        if counts.open == 0 && self.runs().all(has_ended) {
            self.final_counts.get_or_init(|| counts);
        }
        counts
    }

    pub(crate) fn view(&self, index: &Index) -> BatchView {
        let (counts, BatchGate { closed, spent, .. }) = (self.counts(index), self.gate(index));
        let (state, why) = match (closed, spent) {
            _ if self.cancelled_by.is_some() => (BatchState::Cancelled, None),
            _ if counts.ended() == counts.total => (BatchState::Finished, None),
            (Some(why), _) => (BatchState::Paused, Some(why)),
            (_, Some(why)) if counts.waiting > counts.following => {
                (BatchState::OutOfBudget, Some(why))
            }
            _ => (BatchState::Running, None),
        };
        let gate = self.rollout_gate(index);
        let holds_tasks = state == BatchState::Running
            && gate.room == 0
            && self.runs().any(|run| index.spend.summary(run).is_none());
        BatchView {
            batch_id: self.alias.to_string(),
            uuid: self.id,
            owner: self.owner.clone(),
            state,
            why,
            waiting_for: gate.waits_for.filter(|_| holds_tasks),
            rollout: Rollout {
                canary: self.rollout.canary.filter(|_| gate.is_canary_on),
                ..self.rollout
            },
            counts,
            max: self.max,
            budget: self.budget,
            spent: index.spend.spent_by(self.id),
            digest: self.digest.clone(),
            created_at_ms: self.created_at,
            actions: self.actions.clone(),
            bases: self.bases.clone(),
        }
    }

    pub(crate) fn is_among(&self, query: &OverviewQuery) -> bool {
        let is_there = |plan: &NewRun| plan.metadata.repository == query.repository;
        query.person.as_ref().is_none_or(|person| *person == self.owner)
            && (query.repository.is_none() || self.work.templates.iter().any(is_there))
            && query.finds([self.alias.as_str()])
    }

    pub(crate) fn first_waiting(&self, index: &Index) -> Option<RunId> {
        self.runs().find(|&run| self.standing(run, index).0 == TaskState::Waiting)
    }

    /// Those that were left out come last.
    pub(crate) fn tasks(&self, index: &Index) -> impl Iterator<Item = TaskView> {
        let started = self.work.tasks.iter().zip(&self.runs).map(|(task, &(run, retries))| {
            let ((state, disposition), summary) =
                (self.standing(run, index), index.spend.summary(run));
            let change = summary.and_then(|summary| summary.account.change.as_ref());
            TaskView {
                repository: self.work.templates[task.template].metadata.repository.clone(),
                delivered: change.and_then(|change| change.delivered_now(&index.spend.endings)),
                checks: change.and_then(|change| change.checks),
                unchanged: summary.is_some_and(|summary| summary.is_unchanged),
                row: task.row,
                name: task.name.clone(),
                run_id: index.row(run).map(|row| row.run_id.clone()),
                state,
                disposition,
                why: summary.and_then(|summary| summary.why.clone()),
                explanation: summary.and_then(|summary| summary.explanation.clone()),
                retries,
                spent: summary.map(|summary| summary.account.total()).unwrap_or_default(),
            }
        });
        started.chain(self.work.left_out.iter().map(view_of_broken))
    }
}

fn view_of_broken(BrokenTask { row, name, repository, why }: &BrokenTask) -> TaskView {
    TaskView {
        row: *row,
        name: name.clone(),
        run_id: None,
        state: TaskState::Finished,
        disposition: Some(Disposition::Failed),
        why: Some(why.clone()),
        explanation: Some(format!("It was left out: {why}")),
        retries: 0,
        spent: Default::default(),
        repository: Some(repository.clone()),
        delivered: None,
        checks: None,
        unchanged: false,
    }
}
