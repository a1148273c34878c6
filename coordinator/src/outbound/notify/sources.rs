//! Finds the news in an entry of the journal. Another kind of news is an arm of [`of_entry`], and an [`Occurrence`].

use std::collections::BTreeSet;

use hexfleet_kernel::output::{Readable, Severity};
use hexfleet_kernel::plan::Purpose;
use hexfleet_kernel::run::{Disposition, Passage};
use hexfleet_kernel::{BatchId, Event, Person, Run, RunId, Timestamp, TriggerName};
use hexfleet_protocol::api::batches::BatchState;
use hexfleet_protocol::api::triggers::EventState;
use hexfleet_protocol::journal::Entry;
use hexfleet_protocol::record::Record;
use hexfleet_protocol::view::remedy;
use serde::de::IgnoredAny;
use uuid::Uuid;

use super::NEWS_LIFE;
use super::news::{BatchFacts, Need, News, Occurrence, RunFacts};
use crate::Shared;
use crate::batches::{Batch, BatchEvent};
use crate::outbound::facts;
use crate::runs::RunError;
use crate::runs::drawn::Payer;
use crate::store::{Offered, Subject};
use crate::triggers::{self, TriggerEvent};

/// What one entry has to tell.
#[derive(Default)]
pub(super) struct Found {
    pub(super) news: Vec<News>,
    /// A run of this batch needs a person, which is told together with the others that do.
    pub(super) asking: Option<Asking>,
}

#[derive(Clone, Copy)]
pub(super) struct Asking {
    pub(super) batch: BatchId,
    pub(super) entry: Uuid,
    pub(super) at: Timestamp,
}

impl From<Vec<News>> for Found {
    fn from(news: Vec<News>) -> Self {
        Self { news, asking: None }
    }
}

/// This replica has taken the entry in. A transient error has it offered again.
pub(super) async fn of_entry(shared: &Shared, offered: &Offered) -> Result<Found, RunError> {
    let (store, payload) = (&shared.store, offered.payload());
    if store.clock.now().since(Entry::<IgnoredAny>::decode(payload)?.at) > NEWS_LIFE {
        return Ok(Found::default());
    }
    Ok(match offered.subject() {
        Some(Subject::Run(run)) => of_run(shared, run, &store.unpack(payload).await?).await?,
        Some(Subject::Batch(batch)) => {
            of_batch(shared, batch, &store.unpack(payload).await?).into()
        }
        // A lower budget may hold runs that wait already.
        Some(Subject::Pool) => {
            let (people, _) = shared.scheduler.lock().claimants();
            Vec::from_iter(people.into_iter().filter_map(|person| spent_day(shared, person))).into()
        }
        Some(Subject::Trigger(name)) => {
            of_trigger(shared, &name, &store.unpack(payload).await?).into()
        }
        _ => Found::default(),
    })
}

fn of_trigger(shared: &Shared, name: &TriggerName, entry: &Entry<Vec<TriggerEvent>>) -> Vec<News> {
    let trigger = name.to_string();
    let what = match entry.events.last() {
        _ if let Some(why) = triggers::why_it_paused_itself(entry) => {
            Occurrence::TriggerPaused { trigger, why: why.to_owned() }
        }
        Some(TriggerEvent::Ended { result, .. })
            if result.state == EventState::Failed
                && result.run_id.is_none()
                && result.batch_id.is_none() =>
        {
            Occurrence::TriggerCouldNotStart {
                trigger,
                why: result.why.clone().unwrap_or_default(),
            }
        }
        _ => return Vec::new(),
    };
    // One that someone has set since is not the trigger that the entry is about.
    let definition =
        shared.triggers.definition(name).filter(|definition| definition.settings.at <= entry.at);
    Vec::from_iter(definition.map(|definition| News {
        id: entry.id,
        at: entry.at,
        owner: definition.settings.owner.clone(),
        repositories: definition.repositories().into_iter().collect(),
        what,
    }))
}

async fn of_run(shared: &Shared, id: RunId, entry: &Entry) -> Result<Found, RunError> {
    let mut found = Found::default();
    let may_meet_budget = |event: &Event| {
        matches!(
            event,
            Event::RunCreated(_) | Event::AttemptFinished { .. } | Event::AttemptLost { .. }
        )
    };
    if entry.events.iter().any(may_meet_budget) {
        let owner = shared.runs.index().row(id).map(|row| row.owner.clone());
        let owner = owner.map(|owner| owner.unwrap_or_else(Person::admin));
        found.news.extend(owner.and_then(|owner| spent_day(shared, owner)));
    }
    let has_ended = matches!(entry.events.last(), Some(Event::RunFinished { .. }));
    let is_child = shared.runs.index().row(id).is_some_and(|row| row.parent.is_some());
    if !facts::is_news(entry) || (has_ended && is_child) {
        return Ok(found);
    }

    let record = shared.runs.record(id).await?;
    let (run, spec) = (record.run(), record.run().spec());
    // Those are steps of a launch, and nobody has started them as such.
    if matches!(run.plan().purpose(), Purpose::Clone | Purpose::Baseline) {
        return Ok(found);
    }
    match (spec.metadata.batch, has_ended) {
        (Some(position), true) => {
            let batch = shared.batches.get(position.id);
            found.news.extend(batch.and_then(|batch| batch_ending(shared, &batch, entry.at)));
        }
        (Some(position), false) if need_of(run).is_some() => {
            found.asking = Some(Asking { batch: position.id, entry: entry.id, at: entry.at });
        }
        (Some(_), false) => {}
        (None, true) => {
            found.news.extend(run_ending(entry, &record));
            // The retry of a task of a paused batch is no part of that, and may still be its last run to end.
            if run.continues().is_some() {
                let batches = shared.batches.list(Some(&spec.metadata.owner()));
                let batch = batches.iter().find(|batch| batch.has_run(id));
                found.news.extend(batch.and_then(|batch| batch_ending(shared, batch, entry.at)));
            }
        }
        (None, false) => found.news.extend(run_need(shared, entry, &record)),
    }
    Ok(found)
}

/// Why `run` itself waits for a person now, with its words to them.
pub(super) fn need_of(run: &Run) -> Option<(Need, String)> {
    match run.question() {
        Some(asked) if run.is_at_last_look() => Some((Need::LastLook, Passage::for_people(&asked))),
        Some(asked) => Some((Need::Answer, Passage::for_people(&asked))),
        None if run.is_paused() => Some((Need::Trust, remedy::withheld(run)?)),
        None => None,
    }
}

pub(super) fn repositories_of(run: &Run) -> BTreeSet<String> {
    run.spec().metadata.completed_by(run.plan()).repositories().cloned().collect()
}

fn run_facts(entry: &Entry, record: &Record) -> Option<RunFacts> {
    let (run, (_, data)) = (record.run(), facts::of_run(entry, record)?);
    let alias = run.spec().alias.clone();
    let next = match run.question() {
        Some(_) => remedy::ways_to_answer(alias.as_str(), &run.outcomes()),
        None => remedy::ways_on(run),
    };
    Some(RunFacts {
        alias,
        title: run.plan().title(),
        delivered: run.delivered().cloned(),
        next,
        data,
    })
}

fn about_run(id: Uuid, at: Timestamp, run: &Run, what: Occurrence) -> News {
    News { id, at, owner: run.spec().metadata.owner(), repositories: repositories_of(run), what }
}

fn run_ending(entry: &Entry, record: &Record) -> Option<News> {
    let run = record.run();
    let why = run.explanation().or_else(|| run.why().map(str::to_owned));
    let blocking = run.reviewed().map(|reviewed| {
        reviewed.findings.iter().filter(|finding| finding.severity == Severity::Blocking).count()
    });
    let (upshot, why) = match (run.disposition()?, blocking) {
        // Otherwise "has succeeded" would read as if the task were done.
        (Disposition::Succeeded, None) if run.is_unchanged() && run.plan().delivery.is_some() => {
            let said = run.last_message().map(|said| Readable::of(said).to_text());
            (Some("has ended, and has changed nothing"), why.or(said))
        }
        (Disposition::Failed, Some(1..)) => {
            (Some("has reviewed the changes, and has found fault"), why)
        }
        _ => (None, why),
    };
    let what = Occurrence::RunEnded {
        run: run_facts(entry, record)?,
        disposition: run.disposition()?,
        upshot,
        why,
    };
    Some(about_run(entry.id, entry.at, run, what))
}

fn run_need(shared: &Shared, entry: &Entry, record: &Record) -> Option<News> {
    let (run, spec) = (record.run(), record.run().spec());
    let (need, question) = need_of(run)?;
    let root = spec
        .lineage
        .as_ref()
        .and_then(|lineage| shared.runs.index().row(lineage.root).map(|root| root.run_id.clone()));
    // A run that is resumed asks the same again, and an earlier entry may be read once a later question is open.
    let repairs = run.follow_view().map_or(0, |following| following.repairs);
    let (node, attempts) = (run.current(), run.attempts());
    let occasion = format!("{node} {} {attempts} {repairs} {question}", run.visits(node));
    let what = Occurrence::RunNeedsPerson { run: run_facts(entry, record)?, root, need, question };
    Some(about_run(Uuid::new_v5(&spec.id.0, occasion.as_bytes()), entry.at, run, what))
}

pub(super) fn about_batch(id: Uuid, at: Timestamp, batch: &Batch, what: Occurrence) -> News {
    News { id, at, owner: batch.owner.clone(), repositories: (*batch.repositories).clone(), what }
}

pub(super) fn batch_facts(batch: &Batch) -> BatchFacts {
    BatchFacts { alias: batch.alias.clone(), data: facts::of_batch(batch) }
}

fn of_batch(shared: &Shared, id: BatchId, entry: &Entry<Vec<BatchEvent>>) -> Vec<News> {
    let Some(batch) = shared.batches.get(id) else { return Vec::new() };
    let held =
        |why: &str| BatchFacts { data: facts::of_held_batch(&batch, why).1, ..batch_facts(&batch) };
    let news = |event: &BatchEvent| {
        let what = match event {
            BatchEvent::Paused { why: Some(why) } => {
                Occurrence::BatchPaused { batch: held(why), why: why.clone() }
            }
            BatchEvent::BudgetSpent { why } => {
                Occurrence::BatchSpent { batch: held(why), why: why.clone() }
            }
            // After either, no run may be left whose own end would tell.
            BatchEvent::Cancelled | BatchEvent::Followed { .. } => {
                return batch_ending(shared, &batch, entry.at);
            }
            _ => return None,
        };
        Some(about_batch(entry.id, entry.at, &batch, what))
    };
    entry.events.iter().filter_map(news).collect()
}

/// Absent while any of its tasks is unfinished.
fn batch_ending(shared: &Shared, batch: &Batch, at: Timestamp) -> Option<News> {
    let index = shared.runs.index();
    if !batch.has_ended(&index) {
        return None;
    }
    let view = batch.view(&index);
    let delivered = batch.tasks(&index).filter_map(|task| task.delivered);
    let what = Occurrence::BatchEnded {
        batch: batch_facts(batch),
        counts: view.counts,
        is_cancelled: view.state == BatchState::Cancelled,
        pulls: delivered.filter(|one| one.pull_request.is_some()).take(5).collect(),
    };
    let id = Uuid::new_v5(&batch.id.0, format!("ending {}", batch.restarts()).as_bytes());
    Some(about_batch(id, at, batch, what))
}

/// Absent unless `person` has used up today's budget.
fn spent_day(shared: &Shared, person: Person) -> Option<News> {
    let (cap, at) = (shared.pool.settings().daily_budget_of(&person), shared.store.clock.now());
    let (day, index) = (at.day(), shared.runs.index());
    let ended = index.spend.spent_on(&person, &day);
    let why = index.spend.drawn.reaches(&Payer::Person(person.clone()), cap, &ended)?;
    // A budget that is raised, and then spent again, is news again.
    let occasion = format!("{person} {day} {:?} {:?}", cap.micro_usd, cap.tokens);
    let id = Uuid::new_v5(&Uuid::NAMESPACE_OID, occasion.as_bytes());
    let what = Occurrence::DaySpent { day, why };
    Some(News { id, at, owner: person, repositories: BTreeSet::new(), what })
}
