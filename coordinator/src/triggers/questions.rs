//! A run's questions on its issue and on its pull request, and the replies that answer them.
//!
//! A reply does not say which question it is for. So one page has one open question at a time, and a
//! reply counts only for the question that stands last before it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use hexfleet_forge::{self as forge, Post, pause_after};
use hexfleet_kernel::output::Readable;
use hexfleet_kernel::run::Passage;
use hexfleet_kernel::{RunId, Signal, Timestamp};
use hexfleet_ops::triggers::{Item, When, command_in};
use hexfleet_protocol::api::Command;
use hexfleet_protocol::journal::Actor;
use hexfleet_protocol::view::RunView;

use super::conversation::{Conversation, cause_of};
use super::{Result, Triggers, comments};
use crate::runs::RunError;

/// Every question has it, whichever run asks.
const QUESTION_TAG: &str = "<!-- hexfleet asks -->";

/// A question on one page.
pub(super) struct Asked {
    item: Item,
    key: String,
    /// While it is held, no other run asks on that page.
    _floor: Arc<()>,
    since: Timestamp,
    looked_at: Timestamp,
    rings: u64,
    /// The replies that are no answer.
    passed_over: BTreeSet<u64>,
}

struct Question {
    run: RunId,
    /// It differs for each time that anything is asked.
    key: String,
    text: String,
    outcomes: Vec<Signal>,
}

impl Triggers {
    /// Absent while another run's question is open on that page.
    fn take_floor(&self, repository: String, item: Item) -> Option<Arc<()>> {
        let mut floors = self.floors.lock();
        floors.retain(|(_, _, holder)| holder.strong_count() > 0);
        if floors.iter().any(|(there, on, _)| (there, *on) == (&repository, item)) {
            return None;
        }
        let floor = Arc::new(());
        floors.push((repository, item, Arc::downgrade(&floor)));
        Some(floor)
    }
}

impl Conversation<'_> {
    /// A question is a comment of its own, since a forge tells nobody of an edit.
    pub(super) async fn keep_asking(&mut self, view: &RunView) -> Result<()> {
        let child = view.asked_by.as_ref().and_then(|child| self.shared.runs.index().id_of(child));
        let question = match view.question {
            Some(_) => self.question_of(child.unwrap_or(view.uuid)).await?,
            None => None,
        };
        self.memory
            .asked
            .retain(|asked| question.as_ref().is_some_and(|open| open.key == asked.key));
        let Some(question) = question else { return Ok(()) };

        // Once there is a pull request, that is where people look.
        let pull = view.delivered.as_ref().and_then(|delivered| delivered.open_pull());
        let pull = pull.map(|pull| Item::Pull(pull.number)).filter(|pull| *pull != self.item);
        for item in pull.into_iter().chain([self.item]) {
            let Some(mut asked) = self.take_turn_on(item, &question) else { continue };
            let looked = self.look_if_due(view, &question, &mut asked).await;
            self.memory.asked.push(asked);
            looked?;
        }
        Ok(())
    }

    fn take_turn_on(&mut self, item: Item, question: &Question) -> Option<Asked> {
        if let Some(place) = self.memory.asked.iter().position(|asked| asked.item == item) {
            return Some(self.memory.asked.remove(place));
        }
        Some(Asked {
            _floor: self.shared.triggers.take_floor(self.firing.definition.repository()?, item)?,
            item,
            key: question.key.clone(),
            since: self.shared.store.clock.now(),
            looked_at: Timestamp(0),
            rings: 0,
            passed_over: BTreeSet::new(),
        })
    }

    async fn question_of(&self, id: RunId) -> Result<Option<Question>> {
        let record = match &self.memory.shelved {
            Some((_, record)) if record.run().spec().id == id => Arc::clone(record),
            Some(_) | None => self.shared.runs.record(id).await?,
        };
        let run = record.run();
        Ok(run.question().map(|question| {
            let (asked, node) = (Passage::for_people(&question), run.current());
            let key = format!("{id} {} {node} {} {asked}", run.attempts(), run.visits(node));
            // An agent's question may lean on what it has said before it, as on "the two options above".
            let whole = run.last_message().map(|said| Readable::of(said).to_text());
            let text = whole.filter(|whole| whole.contains(asked.trim())).unwrap_or(asked);
            Question { run: id, key, text, outcomes: run.outcomes() }
        }))
    }

    async fn look_if_due(
        &mut self,
        view: &RunView,
        question: &Question,
        asked: &mut Asked,
    ) -> Result<()> {
        let (now, definition) = (self.shared.store.clock.now(), &self.firing.definition);
        let rings = self.shared.triggers.local(definition.name()).rings.load(SeqCst);
        let pause = pause_after(now.since(asked.since)).min(definition.rules.poll);
        if rings == asked.rings && now.since(asked.looked_at) < pause {
            return Ok(());
        }
        (asked.rings, asked.looked_at) = (rings, now);
        let (forge, page) = (self.forge().await?, asked.item.page());
        if self.shared.is_closed(definition, asked.item).await {
            // Nobody wants the work any more, and a parting remark is no answer.
            if view.delivered.is_none() {
                hexfleet_engine::command(
                    &self.shared.runs,
                    &view.uuid,
                    Command::Cancel,
                    Actor::Driver.into(),
                )
                .await?;
            }
            return Ok(());
        }

        let (posts, mut after) = (forge.posts(page).await?, 0);
        loop {
            let marker = self.marker(&format!("{} after {after}", question.key));
            let Some(own) = self.own_post(&posts, &marker, false).await? else {
                let body = comments::question(&view.run_id, &question.text, &question.outcomes);
                return Ok(forge
                    .add_comment(
                        page,
                        &forge::text::marked(&format!("{body}\n\n{QUESTION_TAG}"), &marker),
                    )
                    .await?);
            };
            let mut later = posts.iter().skip_while(|post| post.id != own);
            let Some(own) = later.next() else { return Ok(()) };
            let is_question = |post: &&Post| {
                post.author == own.author
                    && forge::is_own_text(&post.body)
                    && post.body.contains(QUESTION_TAG)
            };
            for reply in later.clone().take_while(|post| !is_question(post)) {
                if !asked.passed_over.contains(&reply.id)
                    && self.take_as_answer(own, reply, question).await?
                {
                    return Ok(());
                }
                asked.passed_over.insert(reply.id);
            }
            // Another run has asked since, as after a failover, so this one asks again below that.
            let Some(next) = later.find(is_question) else { return Ok(()) };
            after = next.id;
        }
    }

    /// Returns whether the question is no longer open. `own` is the post that asks it.
    async fn take_as_answer(
        &mut self,
        own: &Post,
        reply: &Post,
        question: &Question,
    ) -> Result<bool> {
        let (forge, cause) = (self.forge().await?, cause_of(&self.firing.definition, reply));
        let words = comments::own_words(&self.without_command(&reply.body));
        let is_for_someone_else =
            words.starts_with('@') && !words.starts_with(&format!("@{}", own.author.login));
        if forge::is_own_text(&reply.body)
            || reply.author.is_bot
            || words.is_empty()
            || is_for_someone_else
            || forge.is_writer(&reply.author).await? != Some(true)
        {
            return Ok(false);
        }
        // Someone may have answered elsewhere meanwhile, and the run may have asked something else.
        self.memory.shelved = None;
        if self.question_of(question.run).await?.is_none_or(|open| open.key != question.key) {
            return Ok(true);
        } else if self.shared.runs.record(question.run).await?.has_served(&cause) {
            return Ok(false);
        }
        let (outcome, text) = comments::choice_in(&words, &question.outcomes);
        match hexfleet_engine::command(
            &self.shared.runs,
            &question.run,
            Command::Respond { text, outcome },
            cause,
        )
        .await
        {
            Ok(_) => {
                let body = format!("{}\n\n{}", comments::answered(&reply.author.login), own.body);
                forge.edit_post(own.page, own.id, &body).await?;
                Ok(true)
            }
            Err(RunError::Rejected(why)) => {
                // People may go on talking there, and are told only once.
                let marker = self.marker(&format!("no answer to {}", own.id));
                forge
                    .comment_once(
                        own.page,
                        &marker,
                        &comments::not_an_answer(&why.to_string(), &question.outcomes),
                    )
                    .await?;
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
