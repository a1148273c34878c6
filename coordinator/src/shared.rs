//! What the parts of one replica share, and the questions that need several of them.

use hexfleet_kernel::Run;
use hexfleet_protocol::now;
use parking_lot::{Mutex, MutexGuard};

use crate::batches::Batches;
use crate::http::Throttle;
use crate::leader::Leadership;
use crate::pool::{Pool, Vault};
use crate::runs::Runs;
use crate::scheduler::{Demand, Gates, Scheduler};
use crate::store::Store;
use crate::tokens::Tokens;

pub(crate) struct Shared {
    pub(crate) store: Store,
    pub(crate) runs: Runs,
    pub(crate) batches: Batches,
    pub(crate) pool: Pool,
    pub(crate) vault: Vault,
    pub(crate) scheduler: Mutex<Scheduler>,
    pub(crate) leadership: Leadership,
    pub(crate) tokens: Tokens,
    pub(crate) throttle: Throttle,
}

impl Shared {
    /// The scheduler, once it knows the latest settings, pauses and spend.
    pub(crate) fn briefed_scheduler(&self) -> MutexGuard<'_, Scheduler> {
        self.scheduler_briefed_on(None)
    }

    /// The same, also for a `run` that may be so new that the scheduler has not heard of it.
    pub(crate) fn scheduler_briefed_on(&self, run: Option<&Run>) -> MutexGuard<'_, Scheduler> {
        // Held throughout, so that no older briefing can overtake this one.
        let mut scheduler = self.scheduler.lock();
        let (settings, today, (mut people, mut batches)) =
            (self.pool.settings(), now().day(), scheduler.claimants());
        people.extend(run.map(|run| run.spec().metadata.owner()));
        batches.extend(run.and_then(|run| Some(run.spec().metadata.batch?.id)));
        let people = people.into_iter().filter_map(|person| {
            let spent = self.runs.index().spend.spent_on(&person, &today);
            spent.reaches(settings.daily_budget_of(&person)).map(|why| (person, why))
        });
        let batches =
            batches.into_iter().filter_map(|id| Some((id, self.batches.gate(id, &self.runs)?)));
        scheduler.handle_gates(Gates { people: people.collect(), batches: batches.collect() });
        scheduler.handle_settings(settings);
        scheduler
    }

    /// The names of those of its owner's secrets that the run's current node uses.
    pub(crate) fn personal_secrets(&self, run: &Run) -> Vec<String> {
        let demand = Demand::now(run);
        demand.personal_secrets(&self.pool.settings()).map(str::to_owned).collect()
    }
}
