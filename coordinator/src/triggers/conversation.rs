//! A run on the issue or the pull request that started it: one comment that is kept up to date, its
//! questions and their answers, and at the end its review. The forge's own page says what has been
//! posted, by markers, so a new leader needs nothing of the last one.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use hexfleet_forge::{self as forge, Forge, Post, pause_after};
use hexfleet_kernel::run::Passage;
use hexfleet_kernel::{RunId, Signal, Timestamp, TriggerName};
use hexfleet_ops::triggers::{Item, When, command_in};
use hexfleet_protocol::api::Command;
use hexfleet_protocol::api::launches::LaunchId;
use hexfleet_protocol::journal::{Actor, Cause};
use hexfleet_protocol::record::Record;
use hexfleet_protocol::view::{Driving, RunRow, RunView};
use uuid::Uuid;

use super::progress::has_verdict;
use super::state::Firing;
use super::{Definition, Result, TriggerError, TriggerEvent, comments};
use crate::Shared;
use crate::runs::RunError;

const TURN: Duration = Duration::from_millis(500);
/// A run may pass several nodes in a second.
const BETWEEN_EDITS: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(5 * 60);
/// For how long the last comment is tried, if the forge refuses it, and if the forge is away.
const PATIENCE_IF_REFUSED: Duration = Duration::from_secs(10 * 60);
const PATIENCE_IF_AWAY: Duration = Duration::from_secs(24 * 60 * 60);

/// Whoever has written `post`, with an id by which a run takes it only once.
pub(super) fn cause_of(definition: &Definition, post: &Post) -> Cause {
    let place = format!("{} comment {}", definition.repository().unwrap_or_default(), post.id);
    // No person's name has a colon.
    let actor = Actor::User(format!("forge:{}", post.author.login));
    Cause { actor, request: Some(Uuid::new_v5(&Uuid::NAMESPACE_URL, place.as_bytes())) }
}

/// It leaves out what a run waits for, which would take the scheduler's lock at each turn.
pub(super) fn view_of(shared: &Shared, record: &Record) -> RunView {
    let view = RunView::new(
        record,
        &Driving::Driven { held_up: None },
        usize::MAX,
        shared.store.clock.now(),
    );
    view.with_family(record.run(), &*shared.runs.index())
}

/// Returns once there is no more to say of the event `id`.
pub(super) async fn keep_up(shared: &Shared, name: &TriggerName, id: Uuid) {
    let (id, mut memory, mut failing_since) = (LaunchId(id), Memory::default(), None);
    while let Some(firing) = shared.triggers.firing(name, id) {
        let Some(item) = firing.item else { return };
        let conversation = Conversation { shared, firing: &firing, item, memory: &mut memory };
        let (turn, now) = (conversation.take_turn().await, shared.store.clock.now());
        let error =
            turn.as_ref().err().map(|error| format!("It could not write on {item}: {error}"));
        let (is_over, pause) = match turn {
            Ok(is_over) => {
                failing_since = None;
                (is_over, TURN)
            }
            Err(error) => {
                if failing_since.is_none() {
                    tracing::warn!(
                        "the trigger {name} cannot write on {item}, and will try again: {error}"
                    );
                }
                let failing = now.since(*failing_since.get_or_insert(now));
                let (patience, pause) = match &error {
                    TriggerError::Forge(forge::Error::Limited { until, .. }) => {
                        (PATIENCE_IF_AWAY, until.since(now))
                    }
                    TriggerError::Forge(forge::Error::Unavailable { .. }) => {
                        (PATIENCE_IF_AWAY, failing / 2)
                    }
                    TriggerError::Run(error) if error.is_transient() => (Duration::MAX, TURN),
                    _ => (PATIENCE_IF_REFUSED, failing / 2),
                };
                (
                    firing.has_ended() && failing > patience,
                    pause.clamp(BETWEEN_EDITS, LONGEST_PAUSE),
                )
            }
        };
        let told = |trigger: &super::Trigger| {
            Vec::from_iter(
                trigger.firing(id).map(|_| TriggerEvent::Told { id, error: error.clone() }),
            )
        };
        if !is_over || shared.triggers.journal(name, told).await.is_err() {
            tokio::time::sleep(pause).await;
        }
    }
}

/// It only saves requests.
#[derive(Default)]
struct Memory {
    /// The status comment's id, once that is known.
    post: Option<u64>,
    /// What that says, and since when.
    said: Option<(String, Timestamp)>,
    /// A run that is not in memory, with the row that it had when it was read.
    shelved: Option<(RunRow, Arc<Record>)>,
    asked: Option<Asked>,
}

struct Asked {
    marker: String,
    since: Timestamp,
    looked_at: Timestamp,
    rings: u64,
    /// The replies that are no answer.
    passed_over: BTreeSet<u64>,
}

struct Question {
    run: RunId,
    marker: String,
    text: String,
    outcomes: Vec<Signal>,
}

struct Conversation<'a> {
    shared: &'a Shared,
    firing: &'a Firing,
    item: Item,
    memory: &'a mut Memory,
}

impl Conversation<'_> {
    /// Returns whether all has been said.
    async fn take_turn(mut self) -> Result<bool> {
        let (shared, firing) = (self.shared, self.firing);
        // Its secrets are no longer to be used.
        if shared.objection_to(&firing.definition).is_some() {
            return Ok(firing.has_ended());
        }
        let local = shared.triggers.local(firing.definition.name());
        let _turn = local.commenting.acquire().await;
        let event = shared.with_its_run(firing.event.clone());
        let alias = event.result.run_id.as_deref().filter(|_| firing.occasion.is_some());
        let record = match alias.and_then(|alias| shared.runs.index().id_of(alias)) {
            Some(run) => Some(self.record_of(run).await?),
            None => None,
        };
        let view = record.as_ref().map(|record| view_of(shared, record));
        let reviewed = record.as_ref().zip(view.as_ref()).filter(|(record, view)| {
            firing.has_ended()
                && matches!(self.item, Item::Pull(_))
                && has_verdict(record)
                && view.delivered.is_none()
        });
        let is_unasked = firing.occasion.as_ref().is_some_and(|occasion| occasion.is_unasked());
        // A step that fails holds up no other.
        let review = match reviewed.filter(|(_, view)| is_unasked || !view.findings.is_empty()) {
            Some((record, view)) => self.post_review(record, view).await.map(|()| true),
            None => Ok(false),
        };
        let (name, board) = (firing.definition.name(), shared.public_url.as_deref());
        let status =
            comments::status(name, &event, view.as_ref(), board, matches!(review, Ok(true)));
        let shown = if is_unasked { Ok(()) } else { self.show(status).await };
        if let Some(view) = &view
            && let Some(question) = self.question_in(view).await?
        {
            self.ask(view, question).await?;
        }
        review.and(shown).map(|()| firing.has_ended())
    }

    /// A run that only waits for its pull request is read again only when its row has changed.
    async fn record_of(&mut self, run: RunId) -> Result<Arc<Record>> {
        let runs = &self.shared.runs;
        if let Some(record) = runs.current(run) {
            self.memory.shelved = None;
            return Ok(record);
        }
        let row = runs.index().row(run).cloned().unwrap_or_default();
        match &self.memory.shelved {
            Some((known, record)) if *known == row => Ok(Arc::clone(record)),
            Some(_) | None => {
                Ok(Arc::clone(&self.memory.shelved.insert((row, runs.record(run).await?)).1))
            }
        }
    }

    fn marker(&self, what: &str) -> String {
        // Launches' ids are shown, but the trigger's seed is not, so nobody can post a marker first.
        forge::text::marker_for(&format!(
            "{} {} {what}",
            self.firing.definition.settings.seed,
            self.firing.id().0
        ))
    }

    async fn forge(&self) -> Result<Arc<dyn Forge>> {
        self.shared.forge_of(&self.firing.definition).await
    }

    async fn comment_once(&self, marker: &str, body: &str) -> Result<()> {
        Ok(self.forge().await?.comment_once(self.item.page(), marker, body).await?)
    }

    async fn show(&mut self, status: String) -> Result<()> {
        let now = self.shared.store.clock.now();
        if let Some((said, at)) = &self.memory.said
            && (*said == status || (now.since(*at) < BETWEEN_EDITS && !self.firing.has_ended()))
        {
            return Ok(());
        }
        // After a failure it is looked for again, since someone may have deleted it.
        let (marker, known) = (self.marker("status"), self.memory.post.take());
        let body = forge::text::marked(&status, &marker);
        let (forge, page) = (self.forge().await?, self.item.page());
        let post = match known {
            Some(post) => Some(post),
            None => self.own_post(&forge.posts(page).await?, &marker, true).await?,
        };
        match post {
            Some(post) => forge.edit_post(page, post, &body).await?,
            None => forge.add_comment(page, &body).await?,
        }
        self.memory.post = post;
        self.memory.said = Some((status, now));
        Ok(())
    }

    async fn post_review(&self, record: &Record, view: &RunView) -> Result<()> {
        let Some(commit) = record.run().work().and_then(|work| work.base) else { return Ok(()) };
        let (summary, findings) =
            comments::review(view, record.run().reviewed().map(|reviewed| reviewed.summary));
        let (pull, marker) = (self.item.number(), self.marker("review"));
        Ok(self.forge().await?.review_once(pull, &commit, &marker, &summary, &findings).await?)
    }

    /// That of the run itself, or of the descendant whose question it shows.
    async fn question_in(&self, view: &RunView) -> Result<Option<Question>> {
        let child = view.asked_by.as_ref().and_then(|child| self.shared.runs.index().id_of(child));
        match view.question {
            Some(_) => self.question_of(child.unwrap_or(view.uuid)).await,
            None => Ok(None),
        }
    }

    async fn question_of(&self, id: RunId) -> Result<Option<Question>> {
        let record = match &self.memory.shelved {
            Some((_, record)) if record.run().spec().id == id => Arc::clone(record),
            Some(_) | None => self.shared.runs.record(id).await?,
        };
        let run = record.run();
        Ok(run.question().map(|question| {
            let (text, node) = (Passage::for_people(&question), run.current());
            let marker =
                self.marker(&format!("{id} {} {node} {} {text}", run.attempts(), run.visits(node)));
            Question { run: id, marker, text, outcomes: run.outcomes() }
        }))
    }

    /// A question is a comment of its own, since a forge tells nobody of an edit.
    async fn ask(&mut self, view: &RunView, question: Question) -> Result<()> {
        let (now, definition) = (self.shared.store.clock.now(), &self.firing.definition);
        let rings = self.shared.triggers.local(definition.name()).rings.load(SeqCst);
        let known = self.memory.asked.take().filter(|asked| asked.marker == question.marker);
        let mut asked = known.unwrap_or_else(|| Asked {
            marker: question.marker.clone(),
            since: now,
            looked_at: Timestamp(0),
            rings,
            passed_over: BTreeSet::new(),
        });
        let pause = pause_after(now.since(asked.since)).min(definition.rules.poll);
        if rings > asked.rings || now.since(asked.looked_at) >= pause {
            (asked.rings, asked.looked_at) = (rings, now);
            let (forge, page) = (self.forge().await?, self.item.page());
            let posts = forge.posts(page).await?;
            let own = self.own_post(&posts, &question.marker, false).await?;
            if own.is_none() {
                let body = comments::question(&view.run_id, &question.text, &question.outcomes);
                forge.add_comment(page, &forge::text::marked(&body, &question.marker)).await?;
            }
            for reply in posts.iter().skip_while(|post| Some(post.id) != own).skip(1) {
                if asked.passed_over.insert(reply.id)
                    && self.take_as_answer(reply, &question).await?
                {
                    return Ok(());
                }
            }
        }
        self.memory.asked = Some(asked);
        Ok(())
    }

    /// The id of hexfleet's own post with `marker`. Once a marker is posted anyone can copy it, even into
    /// an older comment of theirs, after which old comments would pass for answers.
    async fn own_post(&self, posts: &[Post], marker: &str, edits_it: bool) -> Result<Option<u64>> {
        let marked = Vec::from_iter(posts.iter().filter(|post| post.body.contains(marker)));
        match marked[..] {
            [] => Ok(None),
            [only] if edits_it || !only.is_edited => Ok(Some(only.id)),
            _ => {
                let account = self.forge().await?.own_account().await?;
                Ok(marked
                    .iter()
                    .find(|post| post.author.login == account.login)
                    .map(|post| post.id))
            }
        }
    }

    /// Returns whether the question is no longer open.
    async fn take_as_answer(&mut self, reply: &Post, question: &Question) -> Result<bool> {
        let definition = &self.firing.definition;
        let words = comments::own_words(&self.without_command(&reply.body));
        if forge::text::is_own_text(&reply.body)
            || reply.author.is_bot
            || words.is_empty()
            || self.forge().await?.is_writer(&reply.author).await? != Some(true)
        {
            return Ok(false);
        }
        // Someone may have answered elsewhere meanwhile, and the run may have asked something else.
        self.memory.shelved = None;
        if self.question_of(question.run).await?.is_none_or(|open| open.marker != question.marker) {
            return Ok(true);
        }
        if self.shared.runs.record(question.run).await?.has_served(&cause_of(definition, reply)) {
            return Ok(false);
        }
        let (outcome, text) = comments::choice_in(&words, &question.outcomes);
        let answer = Command::Respond { text, outcome };
        match hexfleet_engine::command(
            &self.shared.runs,
            &question.run,
            answer,
            cause_of(definition, reply),
        )
        .await
        {
            Ok(_) => Ok(true),
            Err(RunError::Rejected(why)) => {
                let marker = self.marker(&format!("reply {}", reply.id));
                let body = comments::not_an_answer(&why.to_string(), &question.outcomes);
                self.comment_once(&marker, &body).await?;
                Ok(false)
            }
            Err(error) => Err(error.into()),
        }
    }

    /// People who are used to a trigger's command begin their answers with it too.
    fn without_command(&self, body: &str) -> String {
        let own = &self.firing.definition;
        let mut rests = self.shared.triggers.with_each(|trigger| {
            let When::Comment(command) = &trigger.definition.rules.when else { return None };
            // With a command such as `not`, someone else could turn an answer round.
            let is_alike = trigger.definition.runs_as() == own.runs_as()
                && trigger.definition.repository() == own.repository();
            command_in(body, command).filter(|_| is_alike && !trigger.is_removed)
        });
        rests.pop().unwrap_or_else(|| body.to_owned())
    }
}
