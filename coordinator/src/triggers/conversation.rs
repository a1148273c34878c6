//! A run on the issue or the pull request that started it: one comment that is kept up to date, and at
//! the end its review. `questions.rs` has what it asks. The forge's own page says what has been
//! posted, by markers, so a new leader needs nothing of the last one.

use std::sync::Arc;
use std::time::Duration;

use hexfleet_forge::{self as forge, Forge, Post};
use hexfleet_kernel::{RunId, Timestamp, TriggerName};
use hexfleet_ops::triggers::Item;
use hexfleet_protocol::api::launches::LaunchId;
use hexfleet_protocol::journal::{Actor, Cause};
use hexfleet_protocol::record::Record;
use hexfleet_protocol::view::{Driving, RunRow, RunView};
use uuid::Uuid;

use super::progress::has_verdict;
use super::questions::Asked;
use super::state::Firing;
use super::{Definition, Result, TriggerError, TriggerEvent, comments};
use crate::Shared;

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
pub(super) struct Memory {
    /// The status comment's id, once that is known.
    post: Option<u64>,
    /// What that says, and since when.
    said: Option<(String, Timestamp)>,
    /// A run that is not in memory, with the row that it had when it was read.
    pub(super) shelved: Option<(RunRow, Arc<Record>)>,
    /// One for each page on which its open question stands.
    pub(super) asked: Vec<Asked>,
}

pub(super) struct Conversation<'a> {
    pub(super) shared: &'a Shared,
    pub(super) firing: &'a Firing,
    pub(super) item: Item,
    pub(super) memory: &'a mut Memory,
}

impl Conversation<'_> {
    /// Returns whether all has been said.
    async fn take_turn(mut self) -> Result<bool> {
        let (shared, firing) = (self.shared, self.firing);
        // Its secrets are no longer to be used.
        if let Some(why) = shared.objection_to(&firing.definition) {
            return Err(TriggerError::Refused(why));
        }
        let local = shared.triggers.local(firing.definition.name());
        let _turn = local.commenting.acquire().await;
        let event = shared.with_its_run(firing.event.clone());
        let alias = event.result.run_id.as_deref().filter(|_| firing.occasion.is_some());
        let record = match alias.and_then(|alias| shared.runs.index().id_of(alias)) {
            Some(run) => Some(self.record_of(run).await?),
            None => None,
        };
        let mut view = record.as_ref().map(|record| view_of(shared, record));
        if let Some(view) = view.as_mut().filter(|_| firing.has_ended()) {
            for descendant in shared.family_of(view.uuid).into_iter().skip(1) {
                view.unused_steers
                    .extend_from_slice(shared.runs.record(descendant).await?.run().unused_steers());
            }
        }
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
        if let Some(view) = &view {
            self.keep_asking(view).await?;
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

    pub(super) fn marker(&self, what: &str) -> String {
        // Launches' ids are shown, but the trigger's seed is not, so nobody can post a marker first.
        forge::text::marker_for(&format!(
            "{} {} {what}",
            self.firing.definition.settings.seed,
            self.firing.id().0
        ))
    }

    pub(super) async fn forge(&self) -> Result<Arc<dyn Forge>> {
        self.shared.forge_of(&self.firing.definition).await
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

    /// The id of hexfleet's own post with `marker`. Once a marker is posted anyone can copy it, even into
    /// an older comment of theirs, after which old comments would pass for answers.
    pub(super) async fn own_post(
        &self,
        posts: &[Post],
        marker: &str,
        edits_it: bool,
    ) -> Result<Option<u64>> {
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
}
