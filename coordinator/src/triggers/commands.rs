//! What a comment with a trigger's command comes to: a new run, a follow-up, or a word to the run that is at work there.

use hexfleet_forge::{Page, Post};
use hexfleet_kernel::RunId;
use hexfleet_kernel::run::{Passage, Rejection};
use hexfleet_ops::triggers::{Item, Occasion, Request, Topic};
use hexfleet_protocol::api::Command;
use hexfleet_protocol::api::launches::LaunchId;
use hexfleet_protocol::api::triggers::{EventResult, EventState, SkipReason};

use super::conversation::{cause_of, view_of};
use super::forge_events::{Source, topic_of};
use super::{Arrival, Definition, Result};
use crate::Shared;
use crate::runs::RunError;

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
                Page::Pull(_) => Occasion::FollowUp { topic, request },
            };
            return Ok(Some(Arrival::new(id, occasion).skipped_for(Some(reason))));
        }
        let arrival = Arrival::new(id, self.asked_on(post.page, request.clone()).await?);
        Ok(match self.pass_to_run(post, &request).await? {
            Addressed::Nobody => Some(arrival),
            Addressed::Later => None,
            Addressed::Settled(result) => Some(Arrival { settled: Some(result), ..arrival }),
        })
    }

    pub(super) async fn asked_on(&self, page: Page, request: Request) -> Result<Occasion> {
        let Page::Pull(number) = page else {
            return Ok(Occasion::Issue {
                topic: topic_of(&self.forge.topic(page).await?),
                request: Some(request),
            });
        };
        let proposal = self.forge.proposal(number).await?;
        Ok(match self.shared.run_to_follow_up(self.definition, number) {
            Some(_) => Occasion::FollowUp { topic: topic_of(&proposal.topic), request },
            None => self.on_pull(&proposal, Some(request)).await?,
        })
    }

    /// A comment steers the run that is at work on its page, unless it is the answer to that run's question.
    async fn pass_to_run(&self, post: &Post, request: &Request) -> Result<Addressed> {
        let Shared { runs, .. } = self.shared;
        let (item, cause) = (Item::of(post.page), cause_of(self.definition, post));
        let triggered = match self.shared.latest_asked_at(self.definition, item) {
            Some(EventResult { state: EventState::Started, run_id: None, .. }) => {
                return Ok(Addressed::Later);
            }
            result => result.and_then(|result| runs.index().id_of(&result.run_id?)),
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
            } else if triggered == Some(run) && view_of(self.shared, &record).question.is_some() {
                return Ok(Addressed::Later);
            } else if request.text.is_empty() {
                return Ok(steered(Some(
                    "It is at work already. To guide it, write more after the command.",
                )));
            }
            let nonce = self.shared.store.clock.random_id().as_fields().0;
            let nature =
                format!("what {}, who may write to the repository, asks for on {item}", request.by);
            let steer = Command::Steer {
                text: Passage::quote("comment", nonce, &nature, &request.text),
                now: false,
            };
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

    /// Whether `post` has steered or answered `root`, or one of its descendants.
    async fn family_has_served(&self, root: RunId, post: &Post) -> Result<bool> {
        let (cause, mut runs) = (cause_of(self.definition, post), vec![root]);
        while let Some(run) = runs.pop() {
            if self.shared.runs.record(run).await?.has_served(&cause) {
                return Ok(true);
            }
            runs.extend(self.shared.runs.index().children_of(run));
        }
        Ok(false)
    }
}

impl Shared {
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
