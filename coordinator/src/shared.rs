//! One replica: what its tasks share, how they start, and the questions that need several parts.

use std::sync::Arc;

use hexfleet_forge::Holder;
use hexfleet_kernel::config::Provider;
use hexfleet_kernel::{BatchId, Person, Plan, Run};
use hexfleet_protocol::dispatch::Topic;
use hexfleet_protocol::record::Record;
use hexfleet_protocol::view::{Driving, RunView};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use crate::access::Sight;
use crate::audit::{self, Audit};
use crate::batches::{self, Batches};
use crate::dispatcher::Dispatcher;
use crate::http::Throttle;
use crate::launches::{self, Launches};
use crate::leader::Leadership;
use crate::outbound::notify::{Channels, Outbox, Reach};
use crate::pool::{Pool, Settings, Vault};
use crate::runs::drawn::Payer;
use crate::runs::{self, RunError, Runs};
use crate::scheduler::{BatchGate, Demand, Gates, Scheduler};
use crate::sign_on::IdentityProvider;
use crate::store::{Store, StoreError, unavailable};
use crate::tokens::Tokens;
use crate::triggers::{self, Triggers};
use crate::{CoordinatorOptions, Parts, PublicUrl, follower, intake, pulls, sweeper};

pub(crate) struct Shared {
    pub(crate) store: Store,
    pub(crate) runs: Runs,
    pub(crate) batches: Batches,
    pub(crate) launches: Launches,
    pub(crate) triggers: Triggers,
    pub(crate) pool: Pool,
    pub(crate) audit: Arc<Audit>,
    pub(crate) vault: Vault,
    pub(crate) channels: Channels,
    pub(crate) outbox: Outbox,
    pub(crate) notify_reach: Reach,
    /// Present if people may use single sign-on.
    pub(crate) identity_provider: Option<IdentityProvider>,
    /// Where browsers reach the board, with no slash at its end.
    pub(crate) public_url: Option<String>,
    pub(crate) scheduler: Mutex<Scheduler>,
    pub(crate) leadership: Leadership,
    pub(crate) tokens: Tokens,
    pub(crate) throttle: Throttle,
    /// The coordinator's own logins to forges.
    pub(crate) forges: Holder,
}

impl Shared {
    /// Reads the journal, and starts the tasks that follow it, lead, dispatch and tidy up.
    pub(crate) async fn start(
        store: Store,
        options: &CoordinatorOptions,
        signing_key: &[u8],
    ) -> Result<Parts, StoreError> {
        let (changed, changes) = mpsc::unbounded_channel();
        let passphrases = options.secrets_keys.iter().chain([&options.admin_token]);
        let audit = Audit::open(store.clone()).await?;
        let provider = options.sign_on.clone().map(IdentityProvider::new).transpose();
        let shared = Arc::new(Self {
            runs: Runs::new(store.clone(), Arc::clone(&audit), changed),
            pool: Pool::new(store.clone(), Arc::clone(&audit)),
            batches: Batches::new(store.clone(), Arc::clone(&audit)),
            triggers: Triggers::new(store.clone(), Arc::clone(&audit)),
            channels: Channels::new(store.clone(), Arc::clone(&audit)),
            outbox: Outbox::new(store.clone()),
            notify_reach: Reach::new(options.notify.clone()),
            audit,
            identity_provider: provider.map_err(unavailable)?,
            public_url: options.public_url.as_ref().map(PublicUrl::to_string),
            launches: Launches::new(store.clone()),
            vault: Vault::new(store.clone(), passphrases.map(String::as_str)),
            throttle: Throttle::new(options.rate_limit),
            scheduler: Mutex::new(Scheduler::new(options.lease)),
            leadership: Leadership::new(store.clone()),
            tokens: Tokens::new(&options.admin_token, signing_key),
            forges: options.forges.clone(),
            store,
        });

        let mut tasks = JoinSet::new();
        tasks.spawn(follower::follow(Arc::clone(&shared)));
        tasks.spawn(runs::keep_shelving(Arc::clone(&shared)));
        shared.store.recover().await?;
        tasks.spawn(shared.store.listen_for_appends().await?);

        let candidate = Arc::clone(&shared);
        tasks.spawn(async move { candidate.leadership.campaign().await });
        if let Some(provider) = shared.identity_provider.clone() {
            tokio::spawn(async move { provider.warn_if_unusable().await });
        }
        tasks.spawn(batches::keep(Arc::clone(&shared)));
        tasks.spawn(launches::keep(Arc::clone(&shared)));
        tasks.spawn(triggers::Keeper::subscribe(Arc::clone(&shared)).await?.run());
        tasks.spawn(audit::keep_flushing(Arc::clone(&shared)));
        tasks.spawn(pulls::keep(Arc::clone(&shared)));
        tasks.spawn(sweeper::keep_tidy(Arc::clone(&shared), options.retention));
        tasks.spawn(sweeper::keep_announcing(Arc::clone(&shared)));
        tasks.spawn(Dispatcher::subscribe(Arc::clone(&shared), changes).await?.run());
        for topic in [Topic::Output, Topic::Report] {
            tasks.spawn(intake::subscribe(Arc::clone(&shared), topic).await?);
        }
        Ok((shared, tasks))
    }

    /// The scheduler, once it knows the latest settings, pauses and spend.
    pub(crate) fn briefed_scheduler(&self) -> MutexGuard<'_, Scheduler> {
        self.scheduler_briefed_on(None)
    }

    /// The same, also for a `run` that may be so new that the scheduler has not heard of it.
    pub(crate) fn scheduler_briefed_on(&self, run: Option<&Run>) -> MutexGuard<'_, Scheduler> {
        // Held throughout, so that no older briefing can overtake this one.
        let mut scheduler = self.scheduler.lock();
        let (settings, today) = (self.pool.settings(), self.store.clock.now().day());
        let (mut people, mut batches) = scheduler.claimants();
        people.extend(run.map(|run| run.spec().metadata.owner()));
        batches.extend(run.and_then(|run| Some(run.spec().metadata.batch?.id)));
        let people = people.into_iter().filter_map(|person| {
            let (spend, cap) = (&self.runs.index().spend, settings.daily_budget_of(&person));
            let ended = spend.spent_on(&person, &today);
            spend
                .drawn
                .reaches(&Payer::Person(person.clone()), cap, &ended)
                .map(|why| (person, why))
        });
        let batches = batches.into_iter().filter_map(|id| Some((id, self.gate_of(id, &settings)?)));
        scheduler.handle_gates(Gates { people: people.collect(), batches: batches.collect() });
        scheduler.handle_settings(settings);
        scheduler
    }

    /// Each of a batch's runs repeats why that is paused, and the reason may quote a run that is hidden.
    fn gate_of(&self, id: BatchId, settings: &Settings) -> Option<BatchGate> {
        let mut gate = self.batches.gate(id, &self.runs)?;
        if !settings.rules.is_empty() && self.batches.get(id)?.repositories.len() > 1 {
            gate.closed = gate.closed.map(|_| "`batch status` says why".to_owned());
        }
        Some(gate)
    }

    /// `skip` is how many attempts to leave out of the view's history.
    pub(crate) fn view(&self, record: &Record, skip: usize, sight: &Sight) -> RunView {
        let held_up = if self.store.broker.check_connected().is_err() {
            Some("NATS, which the coordinator cannot reach".to_owned())
        } else if self.store.is_full() {
            Some(format!("room: {}", StoreError::Full))
        } else if self.leadership.is_vacant() {
            Some(
                "JetStream, which takes no writes; see whether its nodes are down or full"
                    .to_owned(),
            )
        } else if record
            .run()
            .poll_order(self.store.clock.now())
            .is_some_and(|order| order.may_merge)
        {
            self.hold_on_merge(record.run())
        } else {
            self.scheduler_briefed_on(Some(record.run())).held_up(record.run())
        };
        let view = RunView::new(record, &Driving::Driven { held_up }, skip, self.store.clock.now());
        let delegated = self.is_delegated(view.uuid);
        let index = self.runs.index();
        let mut view = RunView {
            delegated,
            retried_as: index.retries_of(view.uuid, sight),
            ..view.with_family(record.run(), &*index)
        };
        index.spend.endings.update_view(&mut view);
        view
    }

    /// A run that an access rule bars, or that no connected runner would ever take, is better refused
    /// than left to fail or to wait.
    pub(crate) fn check_takeable<'a>(
        &self,
        plans: impl IntoIterator<Item = &'a Plan>,
        owner: &Person,
    ) -> Result<(), RunError> {
        let plans: Vec<_> = plans.into_iter().collect();
        self.check_may_run_on(plans.iter().flat_map(|plan| plan.repositories()), owner)?;
        plans.iter().try_for_each(|plan| self.check_followable(plan, owner))?;
        let scheduler = self.briefed_scheduler();
        for plan in plans.into_iter().flat_map(Plan::family) {
            if let Some(why) = scheduler.forbidden_model(&plan) {
                return Err(RunError::ForbiddenModel(why));
            } else if let Some(why) = scheduler.refusal(&plan, owner) {
                return Err(RunError::Refused(why));
            }
        }
        Ok(())
    }

    /// The names of those of its owner's secrets that the run's current node uses, on a runner with these `gateways`.
    pub(crate) fn personal_secrets(&self, run: &Run, gateways: &[Provider]) -> Vec<String> {
        let (demand, settings) = (Demand::now(run), self.pool.settings());
        let keys =
            gateways.iter().flat_map(|&provider| demand.personal_keys_at(provider, &settings));
        demand.personal_secrets(&settings).chain(keys).map(str::to_owned).collect()
    }
}
