//! Gathers the questions of a batch's runs into one message.
//!
//! The entry of the first question stays in the feed, and is offered again until the message is due. The entries of
//! later ones are let go at once, since that message tells of all that are open. So a new leader loses no question.

use std::collections::HashMap;
use std::time::Duration;

use hexfleet_kernel::{BatchId, text};

use super::news::{News, Occurrence};
use super::sources::{self, Asking};
use crate::Shared;

/// The first question waits no longer than this for others.
const LONGEST_WAIT: Duration = Duration::from_secs(10 * 60);

/// What one leader remembers.
#[derive(Default)]
pub(super) struct BatchQuestions {
    /// The entries that stand for their batches' questions, by position.
    held: HashMap<u64, Asking>,
    /// For each batch, the position up to which its questions have been told.
    told: HashMap<BatchId, u64>,
}

pub(super) enum Gathered {
    NotYet,
    /// The news is absent if all questions have been answered meanwhile. It covers the journal up to `through`.
    Due {
        news: Option<Box<News>>,
        through: u64,
    },
}

impl BatchQuestions {
    pub(super) fn held_at(&self, position: u64) -> Option<Asking> {
        self.held.get(&position).copied()
    }

    /// Has the entry at `position` stand for its batch's questions, unless another does or has done.
    pub(super) fn offer(&mut self, position: u64, asking: Asking) {
        // An entry whose run is pruned meanwhile is never offered again.
        self.held.retain(|_, held| asking.at.since(held.at) < 2 * LONGEST_WAIT);
        let is_told = self.told.get(&asking.batch).is_some_and(|&through| position <= through);
        if !is_told && self.held.values().all(|held| held.batch != asking.batch) {
            self.held.insert(position, asking);
        }
    }

    pub(super) fn note_told(&mut self, position: u64, through: u64) {
        if let Some(asking) = self.held.remove(&position) {
            self.told.insert(asking.batch, through);
        }
    }
}

pub(super) fn gather(shared: &Shared, asking: Asking) -> Gathered {
    // Read first, so that it covers no more than the index then shows.
    let through = shared.store.followed();
    let Some(batch) = shared.batches.get(asking.batch) else {
        return Gathered::Due { news: None, through };
    };
    let index = shared.runs.index();
    let counts = batch.counts(&index);
    let may_ask_more = counts.running > 0 || counts.waiting > counts.following;
    if may_ask_more && shared.store.clock.now().since(asking.at) < LONGEST_WAIT {
        return Gathered::NotYet;
    }

    let (mut questions, mut repositories) = (Vec::new(), Vec::new());
    let mut pending = Vec::from_iter(batch.runs());
    pending.reverse();
    while let Some(id) = pending.pop() {
        let Some(head) = index.head(id) else { continue };
        let run = head.record.run();
        if let Some((_, asks)) = sources::need_of(run) {
            questions.push((run.spec().alias.clone(), text::gist_of_all([asks.as_str()])));
            repositories.extend(sources::repositories_of(run));
        }
        pending.extend(index.children_of(id));
    }
    if questions.is_empty() {
        return Gathered::Due { news: None, through };
    }
    let what = Occurrence::BatchAsks { batch: sources::batch_facts(&batch), questions };
    let mut news = sources::about_batch(asking.entry, asking.at, &batch, what);
    news.repositories.extend(repositories);
    Gathered::Due { news: Some(Box::new(news)), through }
}

#[cfg(test)]
mod tests {
    use hexfleet_kernel::Timestamp;
    use uuid::Uuid;

    use super::*;

    #[test]
    fn one_entry_stands_for_a_batchs_questions_until_those_are_told() {
        let mut questions = BatchQuestions::default();
        let is_held = |questions: &mut BatchQuestions, position, batch| {
            let batch = BatchId(Uuid::from_u128(batch));
            questions.offer(position, Asking { batch, entry: Uuid::nil(), at: Timestamp(0) });
            questions.held_at(position).is_some()
        };
        assert!(is_held(&mut questions, 10, 1));
        assert!(!is_held(&mut questions, 11, 1));
        assert!(is_held(&mut questions, 12, 2));
        questions.note_told(10, 20);
        assert!(!is_held(&mut questions, 20, 1));
        assert!(is_held(&mut questions, 21, 1));
    }
}
