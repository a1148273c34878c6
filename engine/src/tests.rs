//! The engine's rules, over journals in memory that can be stale, contested or broken.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use hexfleet_kernel::config::Config;
use hexfleet_kernel::delivery::{Home, Story};
use hexfleet_kernel::family::{ChildAction, Found, Relative, RunLookup};
use hexfleet_kernel::files::Files;
use hexfleet_kernel::plan::Source;
use hexfleet_kernel::run::{Disposition, Place, Rejection, RunSpec};
use hexfleet_kernel::{Alias, Event, Input, Plan, RunId};
use hexfleet_protocol::api::{Command, NewRun};
use hexfleet_protocol::journal::{Actor, Cause, Entry};
use hexfleet_protocol::record::Record;
use hexfleet_protocol::to_json;
use hexfleet_protocol::transfer::{History, TransferError};
use hexfleet_protocol::view::{Driving, RunRow};
use parking_lot::Mutex;
use uuid::Uuid;

use crate::*;

const ONE_AGENT: &str = "{name: g, entry: a, nodes: {a: {agent: {prompt: p}, on: {done: end}}, end: {terminal: succeeded}}}";
const FORK: &str = "{name: f, entry: a, nodes: {a: {spawn: {graph: g, each: [x, y]}, on: {passed: end, failed: bad}}, end: {terminal: succeeded}, bad: {terminal: failed}}}";

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Rejected(#[from] Rejection),
    #[error(transparent)]
    Transfer(#[from] TransferError),
    #[error("an outage")]
    Outage,
    #[error("a broken disk")]
    Broken,
}

#[derive(Default)]
struct Memory {
    runs: Mutex<BTreeMap<RunId, Vec<Entry>>>,
    aliases: Mutex<BTreeMap<Alias, RunId>>,
    /// How many of a run's last entries `head` leaves out, until a catch-up or a lost append.
    lag: Mutex<usize>,
    /// What the next `prepare_child` fails with.
    trouble: Mutex<Option<Error>>,
    /// A run that another process journals while this one waits for the stories' lock.
    rival: Mutex<Option<RunSpec>>,
    erased: Mutex<Vec<RunId>>,
}

impl Memory {
    fn record(&self, run: RunId) -> Record {
        Record::replay(&self.runs.lock()[&run]).unwrap()
    }

    fn records(&self) -> Vec<Record> {
        self.runs.lock().values().map(|entries| Record::replay(entries).unwrap()).collect()
    }

    fn steers(&self, run: RunId) -> usize {
        let is_steer = |entry: &&Entry| entry.cause.request.is_some();
        self.runs.lock()[&run].iter().filter(is_steer).count()
    }

    async fn start(&self, graph: &str) -> RunId {
        let made = create(self, spec_of(new_run(graph), "run"), driver()).await.unwrap();
        made.run().spec().id
    }

    fn actions(&self, parent: RunId) -> Vec<ChildAction> {
        self.record(parent).run().family(self).child_actions()
    }

    async fn tend(&self, parent: RunId) {
        while let Some(action) = self.actions(parent).into_iter().next() {
            carry_out(self, &parent, action).await.unwrap();
        }
    }

    /// A parent and its two children.
    async fn family(&self) -> (RunId, Vec<RunId>) {
        let parent = self.start(FORK).await;
        self.tend(parent).await;
        (parent, self.record(parent).run().open_children().map(|child| child.id).collect())
    }
}

impl RunLookup for Memory {
    type Held = Head;

    fn find(&self, run: &Relative) -> Found<Head> {
        self.runs.lock().get(&run.id).map_or(Found::Absent, |entries| Found::Run(head_of(entries)))
    }
}

#[async_trait]
impl Journal for Memory {
    type Key = RunId;
    type Error = Error;
    type StoryLock = ();

    fn refuse(refusal: Refusal) -> Error {
        refusal.into()
    }

    fn is_transient(error: &Error) -> bool {
        matches!(error, Error::Outage)
    }

    fn clock(&self) -> &dyn Clock {
        &SystemClock
    }

    fn key_of(&self, run: &Relative) -> RunId {
        run.id
    }

    async fn head(&self, run: &RunId) -> Result<Head, Error> {
        let entries = &self.runs.lock()[run];
        Ok(head_of(&entries[..entries.len() - *self.lag.lock()]))
    }

    async fn catch_up(&self) -> Result<(), Error> {
        *self.lag.lock() = 0;
        Ok(())
    }

    async fn entries(&self, run: &RunId) -> Result<Vec<Entry>, Error> {
        Ok(self.runs.lock()[run].clone())
    }

    fn story_rows(&self, _: &NewRun) -> Result<Vec<RunRow>, Error> {
        let row = |record: &Record| RunRow::new(record.run(), &Driving::Crashed);
        Ok(self.records().iter().map(row).collect())
    }

    fn copy_of(&self, run: &Relative) -> Result<Option<RunId>, Error> {
        Ok(self.runs.lock().get(&run.id).map(|_| run.id))
    }

    async fn outline(&self, run: &RunId) -> Result<Outline<RunId>, Error> {
        let (record, all) = (self.record(*run), self.records());
        let specs = all.iter().map(|record| record.run().spec());
        Ok(Outline {
            can_go_on: record.run().disposition().is_none(),
            parent: record.run().spec().lineage.as_ref().map(|of| of.parent.alias.to_string()),
            children: specs
                .filter(|spec| spec.parent() == Some(*run))
                .map(|spec| spec.id)
                .collect(),
        })
    }

    async fn append(
        &self,
        run: &RunId,
        after: u64,
        entry: &Entry,
    ) -> Result<Option<Arc<Record>>, Error> {
        *self.lag.lock() = 0;
        let mut runs = self.runs.lock();
        let entries = runs.entry(*run).or_default();
        if entries.len() as u64 != after {
            return Ok(None);
        }
        entries.push(entry.clone());
        Ok(Some(head_of(entries).record))
    }

    async fn claim_alias(&self, alias: &Alias, claim: &Claim<'_>) -> Result<bool, Error> {
        Ok(*self.aliases.lock().entry(alias.clone()).or_insert(claim.run) == claim.run)
    }

    async fn lock_stories(&self, _: &NewRun, _: &Cause) -> Result<(), Error> {
        let Some(rival) = self.rival.lock().take() else { return Ok(()) };
        create(self, rival, driver()).await.map(drop)
    }

    async fn prepare_child(&self, _: &RunId, _: &mut RunSpec) -> Result<(), Error> {
        self.trouble.lock().take().map_or(Ok(()), Err)
    }

    async fn erase(&self, run: &RunId, _: &Cause) -> Result<u64, Error> {
        self.runs.lock().remove(run);
        self.erased.lock().push(*run);
        Ok(1)
    }
}

fn head_of(entries: &[Entry]) -> Head {
    Head { record: Arc::new(Record::replay(entries).unwrap()), position: entries.len() as u64 }
}

fn new_run(graph: &str) -> NewRun {
    let config = "{workers: {w: {command: [w], result: text}}, defaults: {role: w}}";
    let config = Config::merge([&Source::new("config", config)]).unwrap();
    let child = |name: &str| Ok(Source::new(name, ONE_AGENT));
    let plan = Plan::resolve_family(&Source::new("graph", graph), &config, child).unwrap();
    let files = Some(Files::of_tree("0".repeat(40).parse().unwrap()));
    NewRun { files, ..NewRun::new(String::new(), plan) }
}

fn spec_of(new: NewRun, alias: &str) -> RunSpec {
    new.into_spec(alias.parse().unwrap(), Place::Copy)
}

fn driver() -> Cause {
    Actor::Driver.into()
}

fn request() -> Cause {
    Cause { actor: Actor::User("ann".to_owned()), request: Some(Uuid::new_v4()) }
}

fn steer() -> Command {
    Command::Steer { text: "left".to_owned(), now: false }
}

#[tokio::test]
async fn an_append_with_no_clear_answer_is_judged_by_what_is_stored() {
    let clock: &dyn Clock = &SystemClock;
    let [ours, theirs] = [(); 2].map(|()| clock.entry(1, driver(), ()));
    for (stored, expected, expected_writes) in [
        (Some(&ours), Ok(Appended::Won(7)), 1),
        (Some(&theirs), Ok(Appended::Lost(7, to_json(&theirs))), 1),
        (None, Err("timed out"), 3),
    ] {
        let writes = Cell::new(0);
        let write = || async {
            writes.set(writes.get() + 1);
            Err("timed out")
        };
        let read_back = || async { Ok(stored.map(|entry| (7, to_json(entry)))) };
        assert_eq!(append_once(ours.id, write, read_back).await, expected);
        assert_eq!(writes.get(), expected_writes);
    }
}

#[tokio::test]
async fn a_run_that_is_created_twice_has_one_first_entry() {
    let (journal, spec) = (Memory::default(), spec_of(new_run(ONE_AGENT), "run"));
    for _ in 0..2 {
        assert_eq!(create(&journal, spec.clone(), driver()).await.unwrap().seq(), 1);
    }
}

#[tokio::test]
async fn a_decision_that_loses_a_race_is_made_again_on_the_winners_state() {
    let journal = Memory::default();
    let run = journal.start(ONE_AGENT).await;
    decide(&journal, &run, Input::Cancel, driver()).await.unwrap();
    *journal.lag.lock() = 1;
    let late = command(&journal, &run, steer(), request()).await;
    assert!(matches!(late, Err(Error::Rejected(Rejection::Finished(Disposition::Cancelled)))));
}

#[tokio::test]
async fn an_answer_that_appends_nothing_is_not_given_from_a_stale_head() {
    let journal = Memory::default();
    let run = journal.start(ONE_AGENT).await;
    decide(&journal, &run, Input::Pause, driver()).await.unwrap();
    *journal.lag.lock() = 1;
    decide(&journal, &run, Input::Resume { roles: None, budget: Vec::new() }, driver())
        .await
        .unwrap();
    assert!(!journal.record(run).run().is_paused());
}

#[tokio::test]
async fn a_repeated_steer_reaches_only_the_descendants_that_it_had_missed() {
    let (journal, cause) = (Memory::default(), request());
    let (parent, children) = journal.family().await;
    for reached in [parent, children[0]] {
        decide(&journal, &reached, steer().into(), cause.clone()).await.unwrap();
    }
    command(&journal, &parent, steer(), cause).await.unwrap();
    assert_eq!([parent, children[0], children[1]].map(|run| journal.steers(run)), [1; 3]);
}

#[tokio::test]
async fn a_child_is_given_up_on_only_for_an_error_that_will_last() {
    let journal = Memory::default();
    let parent = journal.start(FORK).await;
    let create_first = || carry_out(&journal, &parent, journal.actions(parent).remove(0));

    *journal.trouble.lock() = Some(Error::Outage);
    assert!(matches!(create_first().await, Err(Error::Outage)));
    assert_eq!(journal.record(parent).seq(), 1);

    *journal.trouble.lock() = Some(Error::Broken);
    create_first().await.unwrap();
    let told = journal.runs.lock()[&parent][1].events[0].clone();
    assert!(matches!(told, Event::ChildEnded { .. }));
    assert!(
        String::from_utf8(to_json(&told)).unwrap().contains("could not be made: a broken disk")
    );
}

#[tokio::test]
async fn an_order_to_a_child_that_has_just_ended_is_no_error() {
    let journal = Memory::default();
    let (parent, children) = journal.family().await;
    decide(&journal, &parent, Input::Pause, driver()).await.unwrap();
    let orders = journal.actions(parent);
    assert_eq!(orders.len(), 2);
    decide(&journal, &children[0], Input::Cancel, driver()).await.unwrap();
    for order in orders {
        carry_out(&journal, &parent, order).await.unwrap();
    }
    assert!(journal.record(children[1]).run().is_paused());
}

#[tokio::test]
async fn a_family_is_removed_whole_once_it_has_ended_and_children_go_first() {
    let (journal, cause) = (Memory::default(), driver());
    let (parent, children) = journal.family().await;
    let refusal = async |run| remove(&journal, run, &cause).await.unwrap_err().to_string();
    assert_eq!(refusal(parent).await, "it can still go on; cancel it first");

    decide(&journal, &parent, Input::Cancel, driver()).await.unwrap();
    journal.tend(parent).await;
    assert_eq!(refusal(children[0]).await, "it goes with its parent; remove run");
    assert_eq!(remove(&journal, parent, &cause).await.unwrap(), 3);
    assert_eq!(journal.erased.lock().last(), Some(&parent));
}

#[tokio::test]
async fn a_taken_alias_gets_a_number_and_a_retry_gets_the_same_one() {
    let (journal, cause) = (Memory::default(), driver());
    let [first, second] = [(); 2].map(|()| RunId(Uuid::new_v4()));
    for (run, expected) in [(first, "fix"), (second, "fix-2"), (second, "fix-2")] {
        let claim = Claim { run, cause: &cause, is_import: false, needs_branch: false };
        let alias = claim_alias(&journal, &"fix".parse().unwrap(), &claim).await.unwrap();
        assert_eq!(alias.as_str(), expected);
    }
}

#[tokio::test]
async fn a_story_is_refused_while_another_run_has_it_even_one_that_won_the_lock_just_now() {
    let of_story = || {
        let mut new = new_run(ONE_AGENT);
        let home = Home::File { path: "login.md".to_owned(), done: String::new() };
        let (id, title) = (serde_json::from_str("\"login\"").unwrap(), "Log in".to_owned());
        new.plan.story = Some(Arc::new(Story { id, text: title.clone(), title, home }));
        new
    };
    let (journal, rival) = (Memory::default(), spec_of(of_story(), "rival"));
    *journal.rival.lock() = Some(rival.clone());
    let refused = claim_stories(&journal, &of_story(), &driver()).await.unwrap_err();
    assert!(refused.to_string().contains("is being driven by rival"), "{refused}");

    decide(&journal, &rival.id, Input::Cancel, driver()).await.unwrap();
    assert!(claim_stories(&journal, &of_story(), &driver()).await.unwrap().is_some());
}

#[tokio::test]
async fn an_import_is_renamed_once_and_refused_where_another_copy_has_gone_its_own_way() {
    let (there, here, cause) = (Memory::default(), Memory::default(), driver());
    let run = there.start(ONE_AGENT).await;
    decide(&there, &run, Input::Cancel, driver()).await.unwrap();
    let history = History::new(there.entries(&run).await.unwrap()).unwrap();
    let admit = || admit_import(&here, &history, run, None, &cause);

    here.aliases.lock().insert("run".parse().unwrap(), RunId(Uuid::new_v4()));
    let Ok(Import::New(_, entries)) = admit().await else { panic!("it is new here") };
    here.runs.lock().insert(run, entries);
    assert_eq!(here.record(run).run().spec().alias.as_str(), "run-2");
    assert!(matches!(admit().await, Ok(Import::Known(_))));

    here.runs.lock().get_mut(&run).unwrap().pop();
    decide(&here, &run, Input::Pause, driver()).await.unwrap();
    assert!(matches!(admit().await, Err(Error::Transfer(TransferError::OtherCopy(_)))));
}
