//! Triggers: work that starts by itself. Each has a subject of its own in the journal.
//!
//! One event gives one run, in two steps that are both safe to repeat. Compare-and-set on the
//! trigger's subject admits each event's id once. That id is then its launch's too.

mod admission;
mod commands;
mod comments;
mod control;
mod conversation;
mod forge_events;
pub(crate) mod hook;
mod keeper;
mod progress;
mod questions;
mod state;
mod view;

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Weak};

use hexfleet_forge::{Forge, Keyring};
use hexfleet_kernel::delivery::Remote;
use hexfleet_kernel::{Timestamp, TriggerName};
use hexfleet_ops::triggers::Item;
use hexfleet_protocol::api::audit::{AuditAction, AuditRecord};
use hexfleet_protocol::api::launches::LaunchId;
use hexfleet_protocol::blobs::BlobError;
use hexfleet_protocol::journal::{Actor, Cause, Entry};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

pub(crate) use self::admission::Arrival;
pub(crate) use self::control::Caller;
pub(crate) use self::keeper::Keeper;
use self::state::Firing;
pub(crate) use self::state::{Definition, Trigger, TriggerEvent};
use crate::Shared;
use crate::audit::Audit;
use crate::audit::records::Draft;
use crate::pool::VaultError;
use crate::runs::RunError;
use crate::store::{Purge, Store, StoreError, Subject, unavailable};

/// A trigger's subject is cut back to a snapshot once it has so many entries.
const SNAPSHOT_AFTER: u64 = 1000;
/// One trigger's comments are posted a few at a time, since forges limit how fast one may write.
const COMMENTS_AT_ONCE: usize = 2;

#[derive(Debug, thiserror::Error)]
pub(crate) enum TriggerError {
    #[error("no trigger is called {0}; `hexfleet trigger list` lists them")]
    Unknown(TriggerName),
    /// The caller may not do that.
    #[error("{0}")]
    Forbidden(String),
    /// The request is wrong.
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Forge(#[from] hexfleet_forge::Error),
    #[error(transparent)]
    Run(#[from] RunError),
}

impl From<BlobError> for TriggerError {
    fn from(error: BlobError) -> Self {
        Self::Run(error.into())
    }
}

impl From<StoreError> for TriggerError {
    fn from(error: StoreError) -> Self {
        Self::Run(error.into())
    }
}

impl From<VaultError> for TriggerError {
    fn from(error: VaultError) -> Self {
        match error {
            VaultError::Store(error) => error.into(),
            locked @ VaultError::Locked(..) => Self::Refused(locked.to_string()),
        }
    }
}

type Result<T, E = TriggerError> = std::result::Result<T, E>;

/// All that a replica has under one name.
#[derive(Default)]
struct Slot {
    state: Option<Trigger>,
    /// The `seq` and the position of its last entry.
    last: Option<(u64, u64)>,
    snapshot_seq: u64,
    /// Its next time, which is worked out once for each entry, and not at each of the keeper's turns.
    next_time: Option<Option<Timestamp>>,
    local: Arc<Local>,
}

/// What a replica keeps for a trigger beside the journal.
struct Local {
    /// Writers on one replica take turns, so that a flood is no storm of lost races.
    writing: tokio::sync::Mutex<()>,
    forge: Mutex<Option<KeptForge>>,
    commenting: Semaphore,
    /// Counts the webhooks of its repository's forge.
    rings: AtomicU64,
}

/// A client, which remembers ETags, with the URL and the logins that it was made for.
type KeptForge = (Remote, Keyring, Arc<dyn Forge>);

impl Default for Local {
    fn default() -> Self {
        Self {
            writing: tokio::sync::Mutex::default(),
            forge: Mutex::default(),
            commenting: Semaphore::new(COMMENTS_AT_ONCE),
            rings: AtomicU64::default(),
        }
    }
}

pub(crate) struct Triggers {
    store: Store,
    audit: Arc<Audit>,
    slots: Mutex<BTreeMap<TriggerName, Slot>>,
    /// The pages, by their repositories, on which a run has a question open.
    floors: Mutex<Vec<(String, Item, Weak<()>)>>,
}

impl Triggers {
    pub(crate) fn new(store: Store, audit: Arc<Audit>) -> Self {
        Self { store, audit, slots: Mutex::default(), floors: Mutex::default() }
    }

    pub(crate) async fn take_entry(
        &self,
        name: TriggerName,
        position: u64,
        payload: &[u8],
    ) -> Result<(), StoreError> {
        let entry = self.store.unpack::<Vec<TriggerEvent>>(payload).await;
        let mut slots = self.slots.lock();
        let slot = slots.entry(name.clone()).or_default();
        let entry = match entry {
            Ok(entry) => entry,
            Err(error) if error.is_transient() => return Err(unavailable(error)),
            Err(error) => {
                tracing::error!("the trigger {name} is set aside, until it is set again: {error}");
                let seq = slot.last.map_or(0, |(seq, _)| seq) + 1;
                *slot = Slot { last: Some((seq, position)), ..Slot::default() };
                return Ok(());
            }
        };
        let (envelope, mut records) = (entry.with(()), Vec::new());
        for event in entry.events {
            if matches!(event, TriggerEvent::Snapshot { .. }) {
                slot.snapshot_seq = entry.seq;
            }
            records.extend(audit_record(&envelope, &event, slot.state.as_ref()));
            Trigger::fold(&mut slot.state, event, entry.at);
        }
        (slot.last, slot.next_time) = (Some((entry.seq, position)), None);
        self.audit.add(position, || records);
        Ok(())
    }

    /// `look` must not take long. It also sees a trigger that was removed.
    pub(crate) fn with<T>(
        &self,
        name: &TriggerName,
        look: impl FnOnce(&Trigger) -> T,
    ) -> Option<T> {
        self.slots.lock().get(name)?.state.as_ref().map(look)
    }

    fn with_each<T>(&self, look: impl FnMut(&Trigger) -> Option<T>) -> Vec<T> {
        self.slots.lock().values().filter_map(|slot| slot.state.as_ref()).filter_map(look).collect()
    }

    /// That of a trigger which has not been removed.
    pub(crate) fn definition(&self, name: &TriggerName) -> Option<Arc<Definition>> {
        self.with(name, |trigger| (!trigger.is_removed).then(|| Arc::clone(&trigger.definition)))?
    }

    fn firing(&self, name: &TriggerName, id: LaunchId) -> Option<Firing> {
        self.with(name, |trigger| trigger.firing(id).cloned())?
    }

    fn local(&self, name: &TriggerName) -> Arc<Local> {
        self.slots.lock().get(name).map(|slot| Arc::clone(&slot.local)).unwrap_or_default()
    }

    /// Journals the events that `decide` gives for the latest state. It returns whether there were any.
    /// A decision to do nothing may rest on a stale state, so whoever needs more first catches up.
    async fn decide(
        &self,
        name: &TriggerName,
        cause: Cause,
        decide: impl Fn(Option<&Trigger>) -> Result<Vec<TriggerEvent>>,
    ) -> Result<bool> {
        let (local, subject) = (self.local(name), Subject::Trigger(name.clone()));
        let _turn = local.writing.lock().await;
        loop {
            let (events, last) = match self.slots.lock().get(name) {
                Some(slot) => (decide(slot.state.as_ref())?, slot.last),
                None => (decide(None)?, None),
            };
            if events.is_empty() {
                return Ok(false);
            } else if self.store.append_next(&subject, last, cause.clone(), events).await? {
                return Ok(true);
            }
        }
    }

    /// The same for the coordinator's own decisions, on a trigger that exists.
    async fn journal(
        &self,
        name: &TriggerName,
        decide: impl Fn(&Trigger) -> Vec<TriggerEvent>,
    ) -> Result<bool> {
        self.decide(name, Actor::Driver.into(), |trigger| {
            Ok(trigger.map(&decide).unwrap_or_default())
        })
        .await
    }

    /// Keeps a trigger that fires all day from slowing every coordinator's start.
    async fn compact(&self, name: &TriggerName) -> Result<()> {
        let (local, subject) = (self.local(name), Subject::Trigger(name.clone()));
        let _turn = local.writing.lock().await;
        let due = self
            .slots
            .lock()
            .get(name)
            .filter(|slot| slot.wants_snapshot())
            .and_then(|slot| Some((Box::new(slot.state.clone()?), slot.last?)));
        let Some((trigger, last)) = due else { return Ok(()) };
        self.audit.flush().await?;
        let snapshot = [TriggerEvent::Snapshot { trigger }];
        if self.store.append_next(&subject, Some(last), Actor::Driver.into(), snapshot).await? {
            self.store.purge(&subject, Purge::Through(last.1)).await?;
        }
        Ok(())
    }
}

impl Slot {
    /// The entry that has paused a trigger stays for longer, since its owner may not have been told yet.
    fn wants_snapshot(&self) -> bool {
        let Some((trigger, (seq, _))) = self.state.as_ref().zip(self.last) else { return false };
        let entries =
            if trigger.why_paused.is_some() { 10 * SNAPSHOT_AFTER } else { SNAPSHOT_AFTER };
        seq >= self.snapshot_seq + entries
    }
}

impl Shared {
    /// With the logins of whomever the trigger runs as, and then the coordinator's own.
    async fn forge_of(&self, definition: &Definition) -> Result<Arc<dyn Forge>> {
        let url = definition.settings.spec.repo.as_deref().unwrap_or_default();
        let remote =
            Remote::new(url, None).map_err(|why| TriggerError::Refused(why.to_string()))?;
        self.check_may_run_on(definition.repositories(), definition.runs_as())?;
        let keyring = self.keyring(definition.runs_as(), &definition.settings.forges).await?;
        let local = self.triggers.local(definition.name());
        let mut kept = local.forge.lock();
        if let Some((of, with, forge)) = &*kept
            && (of, with) == (&remote, &keyring)
        {
            return Ok(Arc::clone(forge));
        }
        let forge = Arc::from(keyring.connect(std::slice::from_ref(&remote))?);
        *kept = Some((remote, keyring, Arc::clone(&forge)));
        Ok(forge)
    }
}

/// Absent for any other entry. Whoever pauses a trigger by hand knows of that.
pub(crate) fn why_it_paused_itself(entry: &Entry<Vec<TriggerEvent>>) -> Option<&str> {
    match (entry.events.last(), &entry.cause.actor) {
        (Some(TriggerEvent::Paused { why }), Actor::Driver) => Some(why),
        _ => None,
    }
}

fn audit_record(
    entry: &Entry<()>,
    event: &TriggerEvent,
    before: Option<&Trigger>,
) -> Option<AuditRecord> {
    let (definition, deed) = match (event, before) {
        (TriggerEvent::Set { definition, .. }, _) => {
            (definition, format!("set, to start {}", definition.rules.when))
        }
        (TriggerEvent::Removed, Some(trigger)) => (&trigger.definition, "removed".to_owned()),
        (TriggerEvent::Paused { why }, Some(trigger)) => {
            (&trigger.definition, format!("paused: {why}"))
        }
        (TriggerEvent::Resumed, Some(trigger)) => (&trigger.definition, "resumed".to_owned()),
        (TriggerEvent::Started { id }, Some(trigger)) => (
            &trigger.definition,
            format!("the launch {}, for {}", id.0, trigger.firing(*id)?.event.about),
        ),
        _ => return None,
    };
    let draft = Draft::of(entry)
        .about(Some(definition.runs_as().clone()))
        .touching(&definition.repositories());
    Some(draft.record(AuditAction::Trigger, format!("{}: {deed}", definition.name())))
}
