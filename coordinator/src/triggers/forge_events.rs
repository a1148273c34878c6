//! Finds a trigger's events at its forge. A poll is the only way in, and a forge's webhook just
//! brings the next one forward. So an event has one id and one judgement, however it is heard of.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use hexfleet_forge::{self as forge, Author, CheckState, Forge, Labelling, Proposal};
use hexfleet_kernel::{GitId, Timestamp, TriggerName};
use hexfleet_ops::triggers::{Item, Occasion, PullHead, Request, Topic, When, command_in};
use hexfleet_protocol::api::launches::LaunchId;
use hexfleet_protocol::api::triggers::{Overlap, SkipReason};
use hexfleet_protocol::journal::Actor;
use parking_lot::Mutex;

use super::{Arrival, Definition, Result, TriggerError, TriggerEvent};
use crate::Shared;

/// Each poll looks back at least so far, since a forge's clock and its lists may be behind.
const LOOK_BACK: Duration = Duration::from_secs(10 * 60);
/// One failure is no trouble yet.
const FAILURES_TO_TELL: u32 = 2;

/// What one poll leaves for the next.
#[derive(Clone, Copy, Default)]
pub(super) struct Polled {
    pub(super) rests_until: Option<Timestamp>,
    failures: u32,
}

pub(super) async fn poll(shared: &Shared, name: &TriggerName, last: Polled) -> Polled {
    let (rests_until, why) = match look(shared, name).await {
        Ok(rests_until) => (rests_until, None),
        Err(TriggerError::Run(error)) if error.is_transient() => return last,
        Err(error @ TriggerError::Forge(forge::Error::Limited { until, .. })) => {
            (Some(until), Some(error.to_string()))
        }
        Err(error) => (None, Some(error.to_string())),
    };
    let failures = if why.is_some() { last.failures + 1 } else { 0 };
    let note = shared.triggers.journal(name, |trigger| {
        let is_news = match why {
            Some(_) => trigger.trouble.is_none() && failures >= FAILURES_TO_TELL,
            None => trigger.trouble.is_some(),
        };
        Vec::from_iter(is_news.then(|| TriggerEvent::Troubled { why: why.clone() }))
    });
    if let (Ok(true), Some(why)) = (note.await, &why) {
        tracing::warn!("the trigger {name} cannot poll its forge: {why}");
    }
    Polled { rests_until, failures }
}

/// Returns until when the login should rest.
async fn look(shared: &Shared, name: &TriggerName) -> Result<Option<Timestamp>> {
    let state = shared
        .triggers
        .with(name, |trigger| (Arc::clone(&trigger.definition), trigger.since, trigger.passed));
    let Some((definition, since, passed)) = state else { return Ok(None) };
    if !shared.pause_unless_entitled(&definition).await? {
        return Ok(None);
    }
    let (began, forge) = (shared.store.clock.now(), shared.forge_of(&definition).await?);
    // A forge counts in whole seconds.
    let from = since.0.max(passed.0.saturating_sub(LOOK_BACK.as_millis() as u64)) / 1000 * 1000;
    let source = Source::new(shared, &definition, &*forge);
    let is_through = source.offer_all_since(Timestamp(from)).await?;
    if is_through && began.since(passed) > LOOK_BACK {
        let pass = shared.triggers.journal(name, |trigger| {
            Vec::from_iter(
                trigger
                    .definition
                    .has_source_of(&definition)
                    .then_some(TriggerEvent::Passed { until: began }),
            )
        });
        pass.await?;
    }
    Ok(forge.is_low_until())
}

/// One trigger at its forge.
pub(super) struct Source<'a> {
    pub(super) shared: &'a Shared,
    pub(super) definition: &'a Definition,
    pub(super) forge: &'a dyn Forge,
    /// One outsider's flood of comments costs one question about them.
    writers: Mutex<BTreeMap<Author, Option<SkipReason>>>,
}

impl<'a> Source<'a> {
    pub(super) fn new(
        shared: &'a Shared,
        definition: &'a Definition,
        forge: &'a dyn Forge,
    ) -> Self {
        Self { shared, definition, forge, writers: Mutex::default() }
    }

    /// Absent for someone who may write.
    pub(super) async fn objection_to(&self, author: &Author) -> Result<Option<SkipReason>> {
        if let Some(known) = self.writers.lock().get(author) {
            return Ok(*known);
        }
        let objection = match self.forge.is_writer(author).await? {
            Some(true) => None,
            Some(false) => Some(SkipReason::NotAWriter),
            None => Some(SkipReason::UnknownRights),
        };
        self.writers.lock().insert(author.clone(), objection);
        Ok(objection)
    }

    pub(super) async fn on_pull(
        &self,
        proposal: &Proposal,
        request: Option<Request>,
    ) -> Result<Occasion> {
        // Whoever may read a repository may open a pull request between two of its branches.
        let is_from_outside =
            proposal.is_from_fork || self.objection_to(&proposal.topic.author).await?.is_some();
        let mut topic = topic_of(&proposal.topic);
        // Its commits are the team's, so its run has secrets, and an outsider's words stay out of that.
        if is_from_outside && !proposal.is_from_fork {
            (topic.title, topic.body) =
                (format!("The changes of {}", proposal.branch), String::new());
        }
        let Proposal { base, branch, head_ref, .. } = proposal.clone();
        // A tag may have the branch's name.
        let reference = if is_from_outside { head_ref } else { format!("refs/heads/{branch}") };
        Ok(Occasion::Pull { topic, head: PullHead { base, reference, is_from_outside }, request })
    }

    /// Returns false if an event was left for a later poll.
    async fn offer_all_since(&self, since: Timestamp) -> Result<bool> {
        let mut outcomes = Vec::new();
        match &self.definition.rules.when {
            When::Label(label) => {
                for labelling in self.forge.labellings(label, since).await? {
                    let id = self.definition.id_of(&format!("label {}", labelling.id));
                    outcomes.push(self.offer(id, self.judge_label(id, &labelling)).await);
                }
            }
            When::Comment(command) => {
                for post in self.forge.posts_since(since).await? {
                    if let Some(text) =
                        command_in(&post.body, command).filter(|_| !forge::is_own_text(&post.body))
                    {
                        let id = self.definition.id_of(&format!("comment {}", post.id));
                        outcomes.push(self.offer(id, self.judge_comment(id, &post, text)).await);
                    }
                }
            }
            When::PullOpened => {
                for proposal in self.forge.proposals_since(since).await? {
                    let id = self.definition.id_of(&format!("pull {}", proposal.number));
                    outcomes.push(self.offer(id, self.judge_pull(id, &proposal)).await);
                }
            }
            When::CheckFailed(branch) => {
                // No red commit waits its turn. Once the earlier run has ended, only the latest commit matters.
                let is_busy =
                    self.shared.triggers.with(self.definition.name(), super::Trigger::is_busy);
                if is_busy == Some(false) || self.definition.rules.overlap != Overlap::Wait {
                    let tip = self.tip_of(branch).await?;
                    let id = self.definition.id_of(&format!("commit {tip}"));
                    self.offer(id, self.judge_commit(id, branch, &tip)).await?;
                }
            }
            When::Time(_) | When::Webhook => {}
        }
        // One event that cannot be read has held up no other.
        outcomes.into_iter().try_fold(true, |is_through, outcome| Ok(outcome? && is_through))
    }

    /// `judgement` is awaited only for an event that is new. If it gives nothing, the next poll asks again.
    async fn offer(
        &self,
        id: LaunchId,
        judgement: impl Future<Output = Result<Option<Arrival>>>,
    ) -> Result<bool> {
        if self.shared.triggers.with(self.definition.name(), |trigger| trigger.has_seen(id))
            != Some(false)
        {
            return Ok(true);
        }
        let arrival = match judgement.await {
            Ok(Some(arrival)) => arrival,
            Ok(None) => return Ok(false),
            // Its issue has been deleted meanwhile.
            Err(TriggerError::Forge(forge::Error::Refused { status: 404 | 410, .. })) => {
                return Ok(true);
            }
            Err(error) => return Err(error),
        };
        self.shared.offer(self.definition, arrival, Actor::Driver.into()).await.map(|_| true)
    }

    async fn judge_label(&self, id: LaunchId, labelling: &Labelling) -> Result<Option<Arrival>> {
        let objection = self.objection_to(&labelling.by).await?;
        let reason = objection.or(labelling.is_edited_since.then_some(SkipReason::Edited));
        let topic = match reason {
            Some(_) => topic_of(&labelling.issue),
            None => self.discussed(&labelling.issue, None).await?,
        };
        let occasion = Occasion::Issue { topic, request: None };
        Ok(Some(Arrival::new(id, occasion).skipped_for(reason)))
    }

    async fn judge_pull(&self, id: LaunchId, proposal: &Proposal) -> Result<Option<Arrival>> {
        // Whoever opens one from a fork must not get past its review with a copied marker.
        let is_own = !proposal.is_from_fork
            && (forge::is_own_text(&proposal.topic.body)
                || self.shared.run_of_pull(self.definition, proposal.number).is_some());
        Ok(Some(
            Arrival::new(id, self.on_pull(proposal, None).await?)
                .skipped_for(is_own.then_some(SkipReason::Own)),
        ))
    }

    async fn judge_commit(
        &self,
        id: LaunchId,
        branch: &str,
        commit: &GitId,
    ) -> Result<Option<Arrival>> {
        let Some(occasion) = self.red_commit(branch, commit).await? else { return Ok(None) };
        let is_own = self.is_own_commit(commit).await?;
        Ok(Some(Arrival::new(id, occasion).skipped_for(is_own.then_some(SkipReason::Own))))
    }

    pub(super) async fn tip_of(&self, branch: &str) -> Result<GitId> {
        let missing = || {
            TriggerError::Refused(format!(
                "the repository has no branch {branch}; correct `check_failed`"
            ))
        };
        Ok(self.forge.branch(branch).await?.ok_or_else(missing)?.tip)
    }

    /// Absent unless a check of `commit` has failed.
    pub(super) async fn red_commit(
        &self,
        branch: &str,
        commit: &GitId,
    ) -> Result<Option<Occasion>> {
        let checks = self.forge.checks(commit).await?;
        let failed =
            Vec::from_iter(checks.iter().filter(|check| check.state == CheckState::Failed));
        if failed.is_empty() {
            return Ok(None);
        }
        let checks = self.forge.with_logs(&failed, &[]).await?;
        Ok(Some(Occasion::RedCommit {
            branch: branch.to_owned(),
            commit: commit.to_string(),
            checks,
        }))
    }

    /// Whether a run has pushed `commit`, or the forge has made it from a run's pull request. Otherwise
    /// a fix that leaves the branch red would start the next.
    async fn is_own_commit(&self, commit: &GitId) -> Result<bool> {
        let message = self.forge.commit_message(commit).await?;
        let (merged, repository) =
            (merged_pull(&message), self.definition.repository().unwrap_or_default());
        let index = self.shared.runs.index();
        let is_delivered = index.spend.deliveries_in(&repository).any(|(_, delivered)| {
            delivered.tip == *commit
                || delivered.pull_request.as_ref().is_some_and(|pull| Some(pull.number) == merged)
        });
        Ok(is_delivered || forge::text::run_of_commit(&message).is_some())
    }
}

pub(super) fn topic_of(topic: &forge::Topic) -> Topic {
    Topic {
        number: Item::of(topic.page).number(),
        url: topic.url.clone(),
        title: topic.title.clone(),
        body: topic.body.clone(),
        author: topic.author.login.clone(),
        discussion: Vec::new(),
    }
}

/// The number of the pull request from which a forge has made a commit with `message`.
fn merged_pull(message: &str) -> Option<u64> {
    let leading_number =
        |text: &str| text.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok();
    let subject = message.lines().next()?;
    if let Some(line) = message.lines().find(|line| line.starts_with("See merge request ")) {
        leading_number(line.rsplit_once('!')?.1)
    } else if let Some(rest) = subject.strip_prefix("Merge pull request #") {
        leading_number(rest)
    } else if subject.starts_with("Merge pull request ") || subject.ends_with(')') {
        leading_number(subject.rsplit_once("(#")?.1)
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_forges_merge_names_its_pull_request_and_a_mere_mention_does_not() {
        for (message, number) in [
            ("Merge pull request #12 from team/hex/run\n\nFix (#3)", Some(12)),
            ("Merge pull request 'Fix (#3)' (#12) from hex/run into main", Some(12)),
            ("Fix the parser (#12)\n\n* One", Some(12)),
            ("Merge branch 'hex/run' into 'main'\n\nSee merge request team/app!12", Some(12)),
            ("Revert \"Fix the parser (#12)\"", None),
            ("Follow #12 up", None),
        ] {
            assert_eq!(merged_pull(message), number, "{message}");
        }
    }
}
