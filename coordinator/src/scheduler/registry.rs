//! The runners that have been heard, sorted so that finding a free one takes no look at the rest.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use hexfleet_kernel::{Credential, Incarnation, RunId};
use hexfleet_protocol::dispatch::{Offer, POLL_HOLD, PROTOCOL, Poll};

use super::Demand;
use super::demand::Rank;
use super::warmth::{Warm, WarmIndex, cold_start};
use crate::pool::Settings;

/// A runner that has been silent for this long gets no new work.
const PRESENCE: Duration = POLL_HOLD.saturating_mul(2).saturating_add(Duration::from_millis(500));

#[derive(Default)]
pub(super) struct RunnerRegistry {
    /// Stands still while the coordinator cannot hear runners.
    clock: Duration,
    settings: Arc<Settings>,
    seen: BTreeMap<Incarnation, Seen>,
    /// The slots in use, also on runners that have not been heard.
    busy: BTreeMap<Incarnation, usize>,
    /// Of those that take work. None is empty.
    kinds: Vec<Kind>,
    warm: WarmIndex,
}

/// A free runner for a run.
#[derive(Clone, Copy)]
pub(super) struct Pick {
    pub(super) runner: Incarnation,
    /// If that one is cold: a busy one that is warm, and how long a cold start has been taking.
    pub(super) warm_but_busy: Option<(Duration, Incarnation)>,
}

pub(super) struct Seen {
    pub(super) poll: Poll,
    pub(super) credential: Credential,
    at: Duration,
}

impl Seen {
    /// A runner has no say in what its credential is limited to.
    fn heed_limits(&mut self, settings: &Settings) {
        let limit = settings.credential_limits.get(&self.credential);
        self.poll.offer.limits.credential_limit = limit.cloned();
    }
}

/// Runners that can do the same things.
#[derive(Default)]
struct Kind {
    members: BTreeSet<Incarnation>,
    free: BTreeSet<Ease>,
}

/// Greatest for the least busy runner, and among those for the one that was heard last.
type Ease = (Reverse<usize>, Duration, Incarnation);

impl RunnerRegistry {
    pub(super) fn clock(&self) -> Duration {
        self.clock
    }

    pub(super) fn settings(&self) -> &Arc<Settings> {
        &self.settings
    }

    pub(super) fn get(&self, runner: Incarnation) -> Option<&Seen> {
        self.seen.get(&runner)
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Seen> {
        self.seen.values()
    }

    pub(super) fn heard(&self) -> impl Iterator<Item = &Poll> {
        self.all().filter(|seen| self.silence_of(seen).is_none()).map(|seen| &seen.poll)
    }

    /// Only if that is too long.
    pub(super) fn silence_of(&self, seen: &Seen) -> Option<Duration> {
        Some(self.clock - seen.at).filter(|silence| *silence > PRESENCE)
    }

    pub(super) fn busy(&self, runner: Incarnation) -> usize {
        self.busy.get(&runner).copied().unwrap_or(0)
    }

    pub(super) fn is_draining(&self, poll: &Poll) -> bool {
        poll.draining || self.settings.drained.contains_key(&poll.offer.name)
    }

    pub(super) fn warm_for(&self, run: RunId) -> impl Iterator<Item = Incarnation> {
        self.warm.with_workspace(run)
    }

    pub(super) fn has_free_slot(&self) -> bool {
        self.kinds.iter().any(|kind| !kind.free.is_empty())
    }

    pub(super) fn handle_settings(&mut self, settings: Arc<Settings>) {
        self.settings = settings;
        self.kinds.clear();
        self.seen.values_mut().for_each(|seen| seen.heed_limits(&self.settings));
        for runner in Vec::from_iter(self.seen.keys().copied()) {
            self.enlist(runner);
        }
    }

    /// Returns whether that may let some run start.
    pub(super) fn handle_poll(&mut self, poll: Poll, credential: Credential) -> bool {
        let runner = poll.offer.incarnation;
        let earlier = self.strike(runner).filter(|earlier| self.takes_work(earlier));
        let mut seen = Seen { poll, credential, at: self.clock };
        seen.heed_limits(&self.settings);
        let is_as_before = earlier.is_some_and(|earlier| {
            earlier.poll.offer == seen.poll.offer
                && earlier.poll.warmth.entries == seen.poll.warmth.entries
        }) && self.takes_work(&seen);
        self.seen.insert(runner, seen);
        self.enlist(runner);
        !is_as_before
    }

    /// Forgets those that have been silent for `lease`. Returns whether any has just fallen silent.
    pub(super) fn handle_time(&mut self, span: Duration, lease: Duration) -> bool {
        let before = self.heard().count();
        self.clock += span;
        let silences =
            self.seen.iter().filter_map(|(&id, seen)| Some((id, self.silence_of(seen)?)));
        for (runner, silence) in Vec::from_iter(silences) {
            if silence > lease { drop(self.strike(runner)) } else { self.delist(runner) }
        }
        self.heard().count() != before
    }

    pub(super) fn handle_busy(&mut self, runner: Incarnation, by: isize) {
        self.delist(runner);
        match self.busy(runner).saturating_add_signed(by) {
            0 => self.busy.remove(&runner),
            slots => self.busy.insert(runner, slots),
        };
        self.list(runner);
    }

    /// Those that may have `demand`, be they free or not.
    pub(super) fn suitable<'a>(&'a self, demand: &'a Demand) -> impl Iterator<Item = &'a Poll> {
        self.best_kinds(demand).into_iter().flat_map(move |(kind, best)| {
            self.polls_of(kind).filter(move |poll| demand.rank(&poll.offer, &self.settings) == best)
        })
    }

    /// A free runner that has the run's workspace, or else its entry of the cache, or else is
    /// confined, or else least busy.
    pub(super) fn pick(&self, run: RunId, demand: &Demand) -> Option<Pick> {
        let poll = |runner| &self.seen[&runner].poll;
        let (mut free, mut busy) = (None, None);
        for (kind, best) in self.best_kinds(demand) {
            let is_best = |runner| demand.rank(&poll(runner).offer, &self.settings) == best;
            let easiest = kind.free.iter().rfind(|(.., runner)| is_best(*runner));
            free = free.max(easiest.map(|&ease| (Warm::Not, poll(ease.2).offer.confined, ease)));
            for (warm, runner) in self.warm.warm_for(run, &demand.cache_lines) {
                if !kind.members.contains(&runner) || !is_best(runner) {
                    continue;
                }
                let ease = self.ease(runner);
                if kind.free.contains(&ease) {
                    free = free.max(Some((warm, poll(runner).offer.confined, ease)));
                } else {
                    busy = busy
                        .max(Some((cold_start(poll(runner), run, &demand.cache_lines), runner)));
                }
            }
        }
        let (warm, _, (.., runner)) = free?;
        Some(Pick {
            runner,
            warm_but_busy: busy.filter(|(took, _)| warm == Warm::Not && !took.is_zero()),
        })
    }

    /// Those that are able, and have a runner of the highest rank, with that rank.
    fn best_kinds(&self, demand: &Demand) -> Vec<(&Kind, Rank)> {
        let ranked = self.kinds.iter().filter_map(|kind| {
            let unspoilt = self.polls_of(kind).find(|poll| !demand.was_lost_on(&poll.offer));
            let offer = &unspoilt.or(self.polls_of(kind).next())?.offer;
            let is_able = demand.obstacle(offer, &self.settings).is_none();
            if is_able { Some((kind, demand.rank(offer, &self.settings))) } else { None }
        });
        let mut ranked: Vec<_> = ranked.collect();
        let best = ranked.iter().map(|(_, rank)| *rank).max();
        ranked.retain(|(_, rank)| Some(*rank) == best);
        ranked
    }

    fn polls_of<'a>(&'a self, kind: &'a Kind) -> impl Iterator<Item = &'a Poll> {
        kind.members.iter().map(|runner| &self.seen[runner].poll)
    }

    fn takes_work(&self, seen: &Seen) -> bool {
        self.silence_of(seen).is_none()
            && !self.is_draining(&seen.poll)
            && trouble_of(&seen.poll).is_none()
    }

    fn ease(&self, runner: Incarnation) -> Ease {
        (Reverse(self.busy(runner)), self.seen[&runner].at, runner)
    }

    fn enlist(&mut self, runner: Incarnation) {
        self.warm.add(&self.seen[&runner].poll);
        self.list(runner);
    }

    /// Forgets all but its slots in use.
    fn strike(&mut self, runner: Incarnation) -> Option<Seen> {
        self.delist(runner);
        let seen = self.seen.remove(&runner)?;
        self.warm.remove(&seen.poll);
        Some(seen)
    }

    /// Among its kind, if it takes work.
    fn list(&mut self, runner: Incarnation) {
        let Some(seen) = self.get(runner).filter(|seen| self.takes_work(seen)) else { return };
        let offer = &seen.poll.offer;
        let is_alike = |kind| {
            self.polls_of(kind).next().is_some_and(|any| abilities(&any.offer) == abilities(offer))
        };
        let at = self.kinds.iter().position(is_alike).unwrap_or(self.kinds.len());
        let ease = if self.busy(runner) < offer.slots { Some(self.ease(runner)) } else { None };
        self.kinds.resize_with(self.kinds.len().max(at + 1), Kind::default);
        self.kinds[at].members.insert(runner);
        self.kinds[at].free.extend(ease);
    }

    fn delist(&mut self, runner: Incarnation) {
        let Some(at) = self.kinds.iter().position(|kind| kind.members.contains(&runner)) else {
            return;
        };
        let ease = self.ease(runner);
        self.kinds[at].free.remove(&ease);
        self.kinds[at].members.remove(&runner);
        if self.kinds[at].members.is_empty() {
            self.kinds.swap_remove(at);
        }
    }
}

/// All that a [`Demand`] asks about, but the name.
fn abilities(offer: &Offer) -> impl PartialEq {
    let Offer {
        name: _,
        incarnation: _,
        version: _,
        slots: _,
        executor,
        confined,
        image,
        labels,
        secrets,
        protocol,
        limits,
        forges,
        providers,
        knows_outside,
    } = offer;
    (executor, confined, image, labels, secrets, protocol, limits, forges, providers, knows_outside)
}

/// Why a runner takes no work for now.
pub(super) fn trouble_of(Poll { offer, trouble, .. }: &Poll) -> Option<String> {
    if offer.protocol <= PROTOCOL {
        return trouble.clone();
    }
    let version = &offer.version;
    Some(format!(
        "it is version {version}, and newer than this coordinator; upgrade coordinators first"
    ))
}
