//! What a comment with a trigger's command comes to: a new run, a follow-up, or a word to the run that is at work there.

use std::time::Duration;

use hexfleet_forge::{Page, Post};
use hexfleet_kernel::run::{Passage, Rejection};
use hexfleet_kernel::{RunId, text};
use hexfleet_ops::triggers::{Item, Occasion, Request, Topic};
use hexfleet_protocol::api::Command;
use hexfleet_protocol::api::launches::LaunchId;
use hexfleet_protocol::api::triggers::{EventResult, EventState, SkipReason};
use hexfleet_protocol::view::RunView;

use super::comments::{choice_in, own_words};
use super::conversation::{cause_of, view_of};
use super::forge_events::{Source, topic_of};
use super::{Arrival, Definition, Result};
use crate::Shared;
use crate::access::Sight;
use crate::runs::RunError;

/// Of a page's latest comments and reviews, for a prompt.
const MAX_REMARKS: usize = 40;
const REMARK_BYTES: usize = 3000;
const ANSWER_PATIENCE: Duration = Duration::from_secs(60);
/// An import could name a retry that leads back to it.
const MAX_RETRIES: usize = 100;

/// What a comment is to a run that is, or was, at work on its page.
enum Addressed {
    Nobody,
    /// It cannot be said yet.
    Later,
    Settled(EventResult),
}

impl Source<'_> {
    pub(super) async fn judge_comment(
        &self,
        id: LaunchId,
        post: &Post,
        text: String,
    ) -> Result<Option<Arrival>> {
        let request = Request { by: post.author.login.clone(), text };
        // An outsider's comment costs no more than the question of who they are.
        if let Some(reason) = self.objection_to(&post.author).await? {
            let topic = Topic { number: Item::of(post.page).number(), ..Topic::default() };
            let occasion = match post.page {
                Page::Issue(_) => Occasion::Issue { topic, request: Some(request) },
                Page::Pull(_) => Occasion::FollowUp { topic, request, issue: None },
            };
            return Ok(Some(Arrival::new(id, occasion).skipped_for(Some(reason))));
        }
        let addressed = self.pass_to_run(post, &request).await?;
        if matches!(addressed, Addressed::Later) {
            return Ok(None);
        }
        let mut arrival = self.asked_on(id, post.page, request, Some(post.id)).await?;
        if let Addressed::Settled(result) = addressed {
            arrival.settled = Some(result);
        }
        Ok(Some(arrival))
    }

    /// `post` is the comment that has the request, if one has.
    pub(super) async fn asked_on(
        &self,
        id: LaunchId,
        page: Page,
        request: Request,
        post: Option<u64>,
    ) -> Result<Arrival> {
        let (number, issue) = match page {
            Page::Pull(number) => (number, None),
            Page::Issue(issue) => match self.open_pull_for(issue) {
                Some(number) => (number, Some(issue)),
                None => {
                    let topic = self.discussed(&self.forge.topic(page).await?, post).await?;
                    return Ok(Arrival::new(id, Occasion::Issue { topic, request: Some(request) }));
                }
            },
        };
        let proposal = self.forge.proposal(number).await?;
        if self.shared.run_to_follow_up(self.definition, number).is_some() {
            return Ok(Arrival::new(
                id,
                Occasion::FollowUp { topic: topic_of(&proposal.topic), request, issue },
            ));
        }
        let mut occasion = self.on_pull(&proposal, Some(request)).await?;
        if let Occasion::Pull { topic, .. } = &mut occasion {
            topic.discussion = self.discussed(&proposal.topic, post).await?.discussion;
        }
        // Work that went to its branch would never reach its target.
        Ok(Arrival::new(id, occasion)
            .skipped_for((!proposal.topic.is_open).then_some(SkipReason::Closed)))
    }

    /// The pull request that the issue's last run has left open. A second one would be its rival.
    fn open_pull_for(&self, issue: u64) -> Option<u64> {
        let run = self.shared.run_asked_at(self.definition, Item::Issue(issue))??;
        let now = self.shared.store.clock.now();
        let number = self.shared.runs.index().spend.open_pull(run, now)?.number;
        self.shared.run_to_follow_up(self.definition, number).map(|_| number)
    }

    /// `topic`, with what those who may write have said there, hexfleet among them. It leaves out the comment `except`.
    pub(super) async fn discussed(
        &self,
        topic: &hexfleet_forge::Topic,
        except: Option<u64>,
    ) -> Result<Topic> {
        let mut said = Vec::new();
        if let Page::Pull(pull) = topic.page {
            said.extend(
                self.forge
                    .reviews(pull)
                    .await?
                    .into_iter()
                    .map(|review| (review.author, review.body)),
            );
            for thread in
                self.forge.threads(pull).await?.into_iter().filter(|thread| !thread.is_resolved)
            {
                let line = thread.line.map(|line| format!(":{line}")).unwrap_or_default();
                let place = format!("On {}{line}\n", thread.path.unwrap_or_default());
                said.extend(
                    thread
                        .comments
                        .into_iter()
                        .map(|comment| (comment.author, place.clone() + &comment.body)),
                );
            }
        }
        let posts =
            self.forge.posts(topic.page).await?.into_iter().filter(|post| Some(post.id) != except);
        said.extend(posts.map(|post| (post.author, post.body)));
        let mut discussion = Vec::new();
        for (author, body) in said.iter().rev().take(MAX_REMARKS) {
            let words =
                Vec::from_iter(body.lines().filter(|line| !line.starts_with("<!-- hexfleet")))
                    .join("\n");
            let is_own_bot = author.is_bot && hexfleet_forge::is_own_text(body);
            if !words.trim().is_empty()
                && (is_own_bot || self.objection_to(author).await?.is_none())
            {
                discussion.insert(
                    0,
                    format!(
                        "{}: {}",
                        author.login,
                        text::head_and_tail(words.trim(), REMARK_BYTES)
                    ),
                );
            }
        }
        Ok(Topic { discussion, ..topic_of(topic) })
    }

    /// A comment steers the run that is at work on its page, unless it is the answer to that run's question.
    async fn pass_to_run(&self, post: &Post, request: &Request) -> Result<Addressed> {
        let Shared { runs, .. } = self.shared;
        let (item, cause) = (Item::of(post.page), cause_of(self.definition, post));
        let triggered = match self.shared.run_asked_at(self.definition, item) {
            Some(None) => return Ok(Addressed::Later),
            run => run.flatten(),
        };
        let delivered = match item {
            Item::Pull(number) => self.shared.run_of_pull(self.definition, number),
            Item::Issue(_) => None,
        };
        for run in triggered.into_iter().chain(delivered) {
            let record = runs.record(run).await?;
            let spec = record.run().spec();
            let steered = |why: Option<&str>| {
                let (run_id, why) = (Some(spec.alias.to_string()), why.map(str::to_owned));
                Addressed::Settled(EventResult {
                    run_id,
                    why,
                    ..EventResult::of(EventState::Steered)
                })
            };
            if self.family_has_served(run, post).await? {
                return Ok(steered(None));
            } else if record.run().disposition().is_some() {
                continue;
            }
            // A member names their own forge's API, so its word must not move another's run.
            let is_admins =
                self.shared.pool.settings().people.is_admin(&self.definition.settings.owner);
            if spec.metadata.owner() != *self.definition.runs_as() && !is_admins {
                return Ok(Addressed::Settled(EventResult::skipped(SkipReason::OthersRun)));
            } else if self.is_answer(&view_of(self.shared, &record), post, request) {
                self.shared.ring(self.definition.repository().unwrap_or_default()).await;
                return Ok(Addressed::Later);
            } else if request.text.is_empty() {
                return Ok(steered(Some(
                    "It is at work already. To guide it, write more after the command.",
                )));
            }
            let nonce = self.shared.store.clock.random_id().as_fields().0;
            let nature =
                format!("what {}, who may write to the repository, asks for on {item}", request.by);
            let text = Passage::quote("comment", nonce, &nature, &request.text);
            let steer = Command::Steer { now: text.len() <= text::MESSAGE_LIMIT, text };
            return match hexfleet_engine::command(runs, &run, steer, cause).await {
                Ok(_) => Ok(steered(None)),
                // It has just ended, and the next poll follows it up.
                Err(RunError::Rejected(Rejection::Finished(_))) => Ok(Addressed::Later),
                Err(error @ RunError::Rejected(_)) => Ok(Addressed::Settled(EventResult {
                    why: Some(error.to_string()),
                    ..EventResult::of(EventState::Failed)
                })),
                Err(error) => Err(error.into()),
            };
        }
        Ok(Addressed::Nobody)
    }

    /// Whether the run's conversation is about to take `post` as the answer to its question.
    fn is_answer(&self, run: &RunView, post: &Post, request: &Request) -> bool {
        let index = self.shared.runs.index();
        let asker = index
            .id_of(run.asked_by.as_ref().unwrap_or(&run.run_id))
            .and_then(|asker| index.row(asker));
        let asked_at = asker.and_then(|row| row.updated_at_ms).unwrap_or(run.updated_at_ms);
        drop(index);
        let fits = run.outcomes.is_empty()
            || run.last_look
            || choice_in(&own_words(&request.text), &run.outcomes).0.is_some();
        // One that nothing has taken in this time has gone to no question, and steers the run.
        let is_recent = self.shared.store.clock.now().since(post.at)
            < ANSWER_PATIENCE + self.definition.rules.poll;
        run.question.is_some()
            && post.at.0 / 1000 >= asked_at.0 / 1000
            && fits
            && is_recent
            && !request.text.is_empty()
    }

    /// Whether `post` has steered or answered `root`, or one of its descendants.
    async fn family_has_served(&self, root: RunId, post: &Post) -> Result<bool> {
        let cause = cause_of(self.definition, post);
        for run in self.shared.family_of(root) {
            if self.shared.runs.record(run).await?.has_served(&cause) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

impl Shared {
    /// The latest run for `item`, or the latest retry of that. The inner one is absent while its launch goes on.
    fn run_asked_at(&self, definition: &Definition, item: Item) -> Option<Option<RunId>> {
        let Some(alias) = self.latest_asked_at(definition, item)?.run_id else { return Some(None) };
        let index = self.runs.index();
        let retry = |run: &RunId| index.id_of(&index.retries_of(*run, &Sight::ALL).pop()?);
        std::iter::successors(index.id_of(&alias), retry).take(MAX_RETRIES).last().map(Some)
    }

    /// Of any trigger's events on `item` of the same repository: the one that is under way, or else the latest with a run.
    fn latest_asked_at(&self, definition: &Definition, item: Item) -> Option<EventResult> {
        let repository = definition.repository();
        let events = self.triggers.with_each(|trigger| {
            let open = trigger.open.iter().filter(|firing| {
                // A review that nobody has asked for is not whom a comment is meant for.
                let is_asked =
                    firing.occasion.as_ref().is_some_and(|occasion| !occasion.is_unasked());
                firing.item == Some(item)
                    && is_asked
                    && firing.definition.repository() == repository
            });
            let past = trigger
                .past
                .iter()
                .filter(|past| past.item == Some(item) && past.repository == repository);
            let events = open.map(|firing| &firing.event).chain(past.map(|past| &past.event));
            Some(Vec::from_iter(events.cloned()))
        });
        let has_run = |result: &EventResult| match result.state {
            EventState::Started => true,
            EventState::Steered => false,
            _ => result.run_id.is_some(),
        };
        let events = events.into_iter().flatten().filter(|event| has_run(&event.result));
        let latest =
            events.max_by_key(|event| (event.result.state == EventState::Started, event.at_ms))?;
        Some(self.with_its_run(latest).result)
    }
}
