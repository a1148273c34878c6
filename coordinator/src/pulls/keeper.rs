//! Has the leader poll every open pull request: often while something happens there, and seldom once
//! it is quiet. A new leader starts over, and every step is safe to repeat.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use hexfleet_forge::{Keyring, Poller, host_of, pause_after};
use hexfleet_kernel::delivery::{Forges, Remote};
use hexfleet_kernel::run::Poll;
use hexfleet_kernel::{Input, Person, Run, RunId, Timestamp};
use hexfleet_protocol::journal::Actor;
use hexfleet_protocol::outcomes::OpenPull;
use tokio::task::JoinSet;

use crate::Shared;
use crate::pool::VaultError;

/// Each host gets one poll at each turn, which is four requests at GitHub. That allows 900 a minute.
const TURN: Duration = Duration::from_millis(400);
/// A host that hangs holds up no other.
const AT_ONCE_FOR_A_HOST: usize = 4;
/// Nothing waits on a pull request that nobody follows, other than a campaign.
const LONGEST_PAUSE_UNFOLLOWED: Duration = Duration::from_secs(30 * 60);

/// What is kept of one run's pull request between polls.
struct Watch {
    host: String,
    owner: Person,
    watched_since: Timestamp,
    polled_at: Option<Timestamp>,
    is_being_polled: bool,
    /// With the logins that it was made from. A poll takes it away.
    poller: Option<(Keyring, Poller)>,
}

impl Watch {
    /// How long it has waited, in thousandths of its `pause`. Absent unless a poll is due.
    fn overdue(&self, pause: Duration, now: Timestamp) -> Option<u128> {
        // A first poll is due at once, and grows more overdue as any other does.
        let waited = match self.polled_at {
            Some(at) => now.since(at),
            None => pause + now.since(self.watched_since),
        };
        (waited >= pause && !self.is_being_polled)
            .then(|| waited.as_millis() * 1000 / pause.as_millis())
    }
}

#[derive(Default)]
struct Keeper {
    watches: BTreeMap<RunId, Watch>,
    /// Until when a person's polls of a host wait, because of its rate limit.
    resting: BTreeMap<(String, Person), Timestamp>,
    polls: JoinSet<(RunId, Option<(Keyring, Poller)>)>,
}

pub(crate) async fn keep(shared: Arc<Shared>) {
    let mut keeper = Keeper::default();
    loop {
        tokio::time::sleep(TURN).await;
        if shared.leadership.is_held() {
            keeper.take_turn(&shared);
        } else {
            keeper = Keeper::default();
        }
    }
}

impl Keeper {
    fn take_turn(&mut self, shared: &Arc<Shared>) {
        let now = shared.store.clock.now();
        while let Some(polled) = self.polls.try_join_next() {
            let (run, poller) = polled.expect("polling does not panic");
            let Some(watch) = self.watches.get_mut(&run) else { continue };
            if let Some(until) = poller.as_ref().and_then(|(_, poller)| poller.rests_until()) {
                self.resting.insert((watch.host.clone(), watch.owner.clone()), until);
            }
            (watch.polled_at, watch.is_being_polled, watch.poller) = (Some(now), false, poller);
        }
        self.resting.retain(|_, until| *until > now);
        let pauses = self.refresh(shared, now);

        // By host: how many polls are under way, and the run that is most overdue for its pause.
        let mut hosts = BTreeMap::<&str, (usize, Option<(u128, RunId)>)>::new();
        for (run, pause) in pauses {
            let watch = &self.watches[&run];
            let (busy, foremost) = hosts.entry(&watch.host).or_default();
            *busy += usize::from(watch.is_being_polled);
            let is_resting = !self.resting.is_empty()
                && self.resting.contains_key(&(watch.host.clone(), watch.owner.clone()));
            if !is_resting {
                let overdue = watch.overdue(pause, now).map(|overdue| (overdue, run));
                *foremost = (*foremost).max(overdue);
            }
        }
        let due = hosts
            .into_values()
            .filter(|(busy, _)| *busy < AT_ONCE_FOR_A_HOST)
            .filter_map(|(_, foremost)| foremost);
        for (_, run) in Vec::from_iter(due) {
            let Some(watch) = self.watches.get_mut(&run) else { continue };
            watch.is_being_polled = true;
            let (shared, owner, mut poller) =
                (Arc::clone(shared), watch.owner.clone(), watch.poller.take());
            self.polls.spawn(async move {
                poll(&shared, run, &owner, &mut poller).await;
                (run, poller)
            });
        }
    }

    /// Brings `watches` into line with the journal. Returns each run with the pause between its polls.
    fn refresh(&mut self, shared: &Shared, now: Timestamp) -> BTreeMap<RunId, Duration> {
        let mut index = shared.runs.index();
        let mut pauses = BTreeMap::new();
        for (run, account) in index.spend.with_open_pulls(now) {
            let Some(change) = &account.change else { continue };
            let quiet = now.since(change.at_ms);
            let pause = if change.is_followed {
                pause_after(quiet)
            } else {
                pause_after(quiet).max(LONGEST_PAUSE_UNFOLLOWED.min(quiet / 20))
            };
            pauses.insert(run, pause);
            self.watches.entry(run).or_insert_with(|| Watch {
                host: change.urls.last().and_then(host_of).unwrap_or_default(),
                owner: account.metadata.owner(),
                watched_since: now,
                polled_at: None,
                is_being_polled: false,
                poller: None,
            });
        }
        self.watches.retain(|run, _| pauses.contains_key(run));
        pauses
    }
}

async fn poll(shared: &Shared, run: RunId, owner: &Person, poller: &mut Option<(Keyring, Poller)>) {
    let Ok(_in_memory) = shared.runs.watch(run).await else { return };
    match shared.runs.current(run).filter(|record| record.run().wants_poll()) {
        Some(record) => poll_followed(shared, record.run(), owner, poller).await,
        None => {
            let open = shared.runs.index().spend.open_pull(run, shared.store.clock.now());
            let Some(open) = open else { return };
            if let Err(why) = look_for_ending(shared, run, &open, owner, poller).await {
                tracing::debug!("{}: {why}", open.url);
            }
        }
    }
}

async fn poll_followed(
    shared: &Shared,
    run: &Run,
    owner: &Person,
    poller: &mut Option<(Keyring, Poller)>,
) {
    let Some((order, delivery)) =
        run.poll_order(shared.store.clock.now()).zip(run.plan().delivery.as_ref())
    else {
        return;
    };
    let id = run.spec().id;
    let poll = match connect(shared, owner, &run.plan().forges, &delivery.urls(), poller).await {
        Ok(Some(poller)) => poller.poll(&order, || may_merge(shared, id)).await,
        Ok(None) => return,
        Err(why) => Poll { replied: Vec::new(), status: Err(why) },
    };
    let reopening = shared.runs.index().spend.endings.reopening(run, &poll);
    if let Some(reopening) = reopening
        && let Err(error) = shared.journal_ending(id, reopening).await
    {
        tracing::debug!("the reopened pull request of {id}: {error}");
    }
    if let Err(error) = hexfleet_engine::decide(
        &shared.runs,
        &id,
        Input::Polled(Box::new(poll)),
        Actor::Driver.into(),
    )
    .await
    {
        tracing::debug!("the pull request of {id}: {error}");
    }
}

fn may_merge(shared: &Shared, run: RunId) -> bool {
    let Some(record) = shared.runs.current(run) else { return false };
    let (run, now) = (record.run(), shared.store.clock.now());
    run.poll_order(now).is_some_and(|order| order.may_merge)
        && shared.hold_on_merge(run).is_none()
        && shared.leadership.is_held()
}

async fn look_for_ending(
    shared: &Shared,
    run: RunId,
    open: &OpenPull,
    owner: &Person,
    poller: &mut Option<(Keyring, Poller)>,
) -> Result<(), String> {
    if let Some(poller) = connect(shared, owner, &open.forges, &open.urls, poller).await?
        && let Some(ending) = poller.ending_of(open).await?
    {
        shared.journal_ending(run, ending).await.map_err(|error| error.to_string())?;
    }
    Ok(())
}

/// Makes the poller anew if a login has changed. It is absent while the store of secrets is away.
async fn connect<'a>(
    shared: &Shared,
    owner: &Person,
    forges: &Forges,
    urls: &[Remote],
    kept: &'a mut Option<(Keyring, Poller)>,
) -> Result<Option<&'a mut Poller>, String> {
    let keyring = match shared.keyring(owner, forges).await {
        Ok(keyring) => keyring,
        Err(VaultError::Store(_)) => return Ok(None),
        Err(locked @ VaultError::Locked(..)) => return Err(locked.to_string()),
    };
    if kept.as_ref().is_none_or(|(known, _)| *known != keyring) {
        *kept = None;
        let poller = Poller::new(keyring.connect(urls).map_err(|error| error.to_string())?);
        *kept = Some((keyring, poller));
    }
    Ok(kept.as_mut().map(|(_, poller)| poller))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_pull_request_is_polled_twice_while_another_awaits_its_first_poll() {
        let (start, pause) = (Timestamp(0), Duration::from_secs(2));
        let watch = |_| Watch {
            host: String::new(),
            owner: Person::admin(),
            watched_since: start,
            polled_at: None,
            is_being_polled: false,
            poller: None,
        };
        let mut watches = Vec::from_iter((0..100).map(watch));
        for turn in 0..100 {
            let now = start + TURN * turn;
            let foremost = watches.iter_mut().max_by_key(|watch| watch.overdue(pause, now));
            assert_eq!(foremost.unwrap().polled_at.replace(now), None, "at turn {turn}");
        }
    }
}
