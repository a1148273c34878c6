//! Finds labellings. A list of the issues that changed lately says which have a label, and only an
//! issue's own history says who gave it and when. This remembers what each history has said, so that a
//! quiet poll reads nothing but the list.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use hexfleet_kernel::Timestamp;
use parking_lot::Mutex;

use crate::time::Time;
use crate::{Author, Labelling, Result, Topic};

/// Two changes within one second leave an issue with the same time of its last change.
const SAME_SECOND: Duration = Duration::from_millis(1100);
/// GitLab moves that time at most once a minute for some changes, and a history may lag behind its list.
pub(crate) const LAG: Duration = Duration::from_secs(61);
const KEPT: Duration = Duration::from_hours(1);

/// An open issue, as a list has it.
pub(crate) struct Listed {
    pub(crate) number: u64,
    pub(crate) updated: Time,
    pub(crate) labels: Vec<String>,
    pub(crate) topic: Topic,
}

/// The last time that an issue was given a label.
#[derive(Clone)]
pub(crate) struct Given {
    pub(crate) id: String,
    pub(crate) at: Time,
    pub(crate) by: Author,
    pub(crate) edited: Edited,
}

/// Whether an issue's text has changed since it was given a label.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Edited {
    No,
    Yes,
    /// The history leaves room for it. That counts as yes, unless the text was seen before.
    Perhaps,
}

#[async_trait]
pub(crate) trait History: Sync {
    /// `None` if the history does not show the label.
    async fn last_given(&self, issue: &Listed, label: &str) -> Result<Option<Given>>;
}

#[derive(Default)]
pub(crate) struct Labels {
    /// By the label in lower case, and the issue's number.
    known: Mutex<BTreeMap<(String, u64), Known>>,
    hasher: RandomState,
}

#[derive(Clone)]
struct Known {
    updated: Time,
    /// A hash of its title and body.
    text: u64,
    /// When a list first showed it with that time and text, and when one last did.
    first_seen: Instant,
    last_seen: Instant,
    /// How long after `first_seen` its history was last read.
    read_after: Duration,
    given: Option<Given>,
}

impl Labels {
    /// The labellings of `issues` at or after `since`, oldest first.
    pub(crate) async fn among(
        &self,
        mut issues: Vec<Listed>,
        label: &str,
        since: Timestamp,
        history: &dyn History,
    ) -> Result<Vec<Labelling>> {
        issues.retain(|issue| issue.labels.iter().any(|own| is_same_label(own, label)));
        issues.sort_by_key(|issue| issue.number);
        // An issue that is opened between two pages pushes another onto both.
        issues.dedup_by_key(|issue| issue.number);

        let mut labellings = Vec::new();
        for issue in issues {
            let given = self.last_given(&issue, label, history, Instant::now()).await?;
            if let Some(Given { id, at, by, edited }) = given
                && at.is_since(since)
            {
                let is_edited_since = edited != Edited::No;
                labellings.push(Labelling {
                    id,
                    at: at.0,
                    by,
                    issue: issue.topic,
                    is_edited_since,
                });
            }
        }
        self.known.lock().retain(|_, known| known.last_seen.elapsed() < KEPT);
        labellings.sort_by_key(|labelling| labelling.at);
        Ok(labellings)
    }

    async fn last_given(
        &self,
        issue: &Listed,
        label: &str,
        history: &dyn History,
        now: Instant,
    ) -> Result<Option<Given>> {
        let key = (label.to_lowercase(), issue.number);
        let text = self.hasher.hash_one((&issue.topic.title, &issue.topic.body));
        let before = self.known.lock().get(&key).cloned();
        let unchanged = before.clone().filter(|it| it.updated == issue.updated && it.text == text);
        let first_seen = unchanged.as_ref().map_or(now, |known| known.first_seen);
        let known = match unchanged {
            Some(known) if !known.is_due(now) => Known { last_seen: now, ..known },
            _ => {
                let mut given = history.last_given(issue, label).await?;
                if let (Some(given), Some(before)) = (&mut given, &before) {
                    given.edited = before.judge(given, text);
                }
                let (updated, read_after) = (issue.updated, now.duration_since(first_seen));
                Known { updated, text, first_seen, last_seen: now, read_after, given }
            }
        };
        let given = known.given.clone();
        self.known.lock().insert(key, known);
        Ok(given)
    }
}

impl Known {
    /// Whether its history may have changed, although the list shows no change.
    fn is_due(&self, now: Instant) -> bool {
        let is_last_look_due = now.duration_since(self.first_seen) >= LAG;
        self.read_after < SAME_SECOND
            || (self.read_after < LAG && (self.given.is_none() || is_last_look_due))
    }

    /// To have seen the text under the same labelling tells more than a history can.
    fn judge(&self, given: &Given, text: u64) -> Edited {
        let Some(before) = self.given.as_ref().filter(|before| before.id == given.id) else {
            return given.edited;
        };
        if self.text != text || given.edited == Edited::Yes { Edited::Yes } else { before.edited }
    }
}

pub(crate) fn is_same_label(left: &str, right: &str) -> bool {
    left.to_lowercase() == right.to_lowercase()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Page;

    struct Script {
        says: Mutex<(&'static str, Edited)>,
        reads: Mutex<u32>,
    }

    #[async_trait]
    impl History for Script {
        async fn last_given(&self, _: &Listed, _: &str) -> Result<Option<Given>> {
            *self.reads.lock() += 1;
            let (id, edited) = *self.says.lock();
            Ok(Some(Given {
                id: id.to_owned(),
                at: Time(Timestamp(0)),
                by: Author::default(),
                edited,
            }))
        }
    }

    fn script() -> Script {
        Script { says: Mutex::new(("1", Edited::No)), reads: Mutex::default() }
    }

    fn issue(updated: u64, body: &str) -> Listed {
        let topic = Topic {
            page: Page::Issue(1),
            url: String::new(),
            title: String::new(),
            body: body.to_owned(),
            author: Author::default(),
            is_open: true,
        };
        Listed { number: 1, updated: Time(Timestamp(updated)), labels: Vec::new(), topic }
    }

    #[tokio::test]
    async fn a_history_is_read_until_its_second_has_passed_and_once_more_after_a_minute() {
        let (labels, script, start) = (Labels::default(), script(), Instant::now());
        for (second, reads) in [(0, 1), (2, 2), (4, 2), (60, 2), (62, 3), (64, 3), (900, 3)] {
            let now = start + Duration::from_secs(second);
            labels.last_given(&issue(0, ""), "a", &script, now).await.unwrap();
            assert_eq!(*script.reads.lock(), reads, "at {second}");
        }
    }

    #[tokio::test]
    async fn a_text_that_was_seen_settles_what_a_history_leaves_open() {
        let (labels, script) = (Labels::default(), script());
        let steps = [
            ("1", Edited::No, "first", Edited::No),
            ("1", Edited::Perhaps, "first", Edited::No),
            ("1", Edited::No, "second", Edited::Yes),
            ("1", Edited::No, "second", Edited::Yes),
            ("2", Edited::No, "second", Edited::No),
            ("3", Edited::Perhaps, "second", Edited::Perhaps),
            ("3", Edited::No, "second", Edited::Perhaps),
        ];
        for (step, (id, said, body, judged)) in (0..).zip(steps) {
            *script.says.lock() = (id, said);
            let given = labels.last_given(&issue(step, body), "a", &script, Instant::now()).await;
            assert_eq!(given.unwrap().unwrap().edited, judged, "at {step}");
        }
    }
}
