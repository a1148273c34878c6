//! The scheduler's state, as users are told it.

use hexfleet_kernel::{Run, text};
use hexfleet_protocol::api::RunnerView;
use hexfleet_protocol::dispatch::{AttemptRef, Poll, Stage};

use super::{Demand, Need, PRESENCE, Scheduler};

impl Scheduler {
    /// What a waiting run waits for, in words.
    pub(crate) fn held_up(&self, run: &Run) -> Option<String> {
        let Some(demand) = Demand::of(run) else { return self.obstacle(run) };
        let mut suitable = self.suitable(&demand).peekable();
        Some(if self.heard().next().is_none() {
            "a runner: none is connected. Start one with `hexfleet runner`".to_owned()
        } else if suitable.peek().is_none() {
            let obstacles = self.heard().map(|Poll { offer, trouble, .. }| {
                match (demand.lack(offer), trouble) {
                    (Some(lack), _) => format!("{} lacks {lack}", offer.name),
                    (None, Some(trouble)) => format!("{} takes no work ({trouble})", offer.name),
                    (None, None) => format!("{} is draining", offer.name),
                }
            });
            format!("a runner that can take `{}`: {}", run.current(), text::some_of(obstacles))
        } else {
            format!("a free slot on {}", text::some_of(suitable.map(|poll| &poll.offer.name)))
        })
    }

    fn obstacle(&self, run: &Run) -> Option<String> {
        let id = AttemptRef { run: run.spec().id, attempt: run.open_attempt()?.id };
        let holder = self.runners.get(&self.runs.get(&id.run)?.holder?)?;
        match &holder.poll.held.iter().find(|held| held.id == id)?.stage {
            Stage::Reporting { obstacle: Some(why) } => {
                Some(format!("its result to be stored: {why}"))
            }
            _ => None,
        }
    }

    pub(crate) fn waiting(&self) -> usize {
        self.runs.values().filter(|tracked| matches!(tracked.need, Need::Runner(_))).count()
    }

    pub(crate) fn connected(&self) -> Vec<RunnerView> {
        self.heard().map(|poll| self.view(poll)).collect()
    }

    /// Also lists one that has fallen silent, for as long as it holds attempts.
    pub(crate) fn runners(&self) -> Vec<RunnerView> {
        let mut views = self.connected();
        for (&id, seen) in &self.runners {
            let silence = self.clock - seen.at;
            if silence > PRESENCE && self.busy(id) > 0 {
                let trouble = Some(format!("it has been silent for {} s", silence.as_secs()));
                views.push(RunnerView { trouble, ..self.view(&seen.poll) });
            }
        }
        views.sort_by(|a, b| a.name.cmp(&b.name));
        views
    }

    fn view(&self, poll @ Poll { offer, trouble, .. }: &Poll) -> RunnerView {
        RunnerView {
            name: offer.name.clone(),
            version: offer.version.clone(),
            executor: offer.executor.clone(),
            image: offer.image.clone(),
            labels: offer.labels.clone(),
            secrets: offer.secrets.clone(),
            slots: offer.slots,
            busy: self.busy(offer.incarnation),
            draining: self.is_draining(poll),
            trouble: trouble.clone(),
        }
    }
}
