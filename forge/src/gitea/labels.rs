//! Who gave an issue a label, and whether its text has changed since.
//!
//! Gitea's API has no record of a change to a body. Such a change only moves the time of the issue's
//! last change, so it shows as a time that nothing in the timeline explains. Any later comment hides it.

use std::collections::BTreeSet;

use async_trait::async_trait;
use hexfleet_kernel::Timestamp;
use serde::Deserialize;

use super::activity::Subject;
use super::replies::Post;
use super::{Client, DIALECT};
use crate::common::{Named, is_writer, writers};
use crate::http::MAX_PAGES;
use crate::labels::{Edited, Given, History, Listed, is_same_label};
use crate::time::Time;
use crate::{Page, Result};

/// The body of an entry about a label that was given. It is empty for one that was taken off.
const GIVEN: &str = "1";

#[derive(Deserialize)]
struct Entry {
    id: u64,
    #[serde(rename = "type")]
    kind: String,
    created_at: Time,
    updated_at: Time,
    label: Option<Named>,
    #[serde(flatten)]
    post: Post,
}

impl Entry {
    fn gives(&self, label: &str) -> bool {
        self.kind == "label"
            && self.post.body.as_deref() == Some(GIVEN)
            && self.label.as_ref().is_some_and(|own| is_same_label(&own.name, label))
    }
}

/// With any label or none, since Gitea's filter knows a label only in its own letter case.
pub(super) async fn changed_since(client: &Client, since: Timestamp) -> Result<Vec<Listed>> {
    let route = format!("issues?state=open&type=issues&since={since}");
    let listed = |issue: Subject| {
        let (number, updated) = (issue.number, issue.updated_at);
        let labels = issue.labels.iter().flatten().map(|label| label.name.clone()).collect();
        Listed { number, updated, labels, topic: issue.into_topic(Page::Issue(number)) }
    };
    Ok(client.api.list(&route).await?.into_iter().map(listed).collect())
}

#[async_trait]
impl History for Client {
    async fn last_given(&self, issue: &Listed, label: &str) -> Result<Option<Given>> {
        let timeline = timeline(self, issue.number).await?;
        let Some(given) = timeline.iter().rfind(|entry| entry.gives(label)) else {
            return Ok(None);
        };
        Ok(Some(Given {
            id: given.id.to_string(),
            at: given.created_at,
            by: given.post.author(),
            edited: edited(self, issue, given, &timeline).await?,
        }))
    }
}

async fn edited(
    client: &Client,
    issue: &Listed,
    given: &Entry,
    timeline: &[Entry],
) -> Result<Edited> {
    if timeline.iter().any(|it| it.kind == "change_title" && it.created_at >= given.created_at) {
        return Ok(Edited::Yes);
    } else if timeline.iter().all(|entry| entry.updated_at < issue.updated) {
        return Ok(Edited::Perhaps);
    }
    // Only writers and its author can change a body. An author who is no writer could then hide that
    // with a comment, under their own name or another.
    let later = timeline.iter().filter(|entry| entry.updated_at > given.created_at);
    let mut others: BTreeSet<_> = later.map(|entry| entry.post.author()).collect();
    others.remove(&given.post.author());
    if others.is_empty() || is_writer(client, &issue.topic.author).await? {
        return Ok(Edited::No);
    }
    let are_writers = writers(client, others).await?.into_values().all(|may_write| may_write);
    Ok(if are_writers { Edited::No } else { Edited::Perhaps })
}

/// Gitea drops what the login may not see after it has cut a page, and its total is only that page's.
/// So nothing but an empty page shows the end.
async fn timeline(client: &Client, issue: u64) -> Result<Vec<Entry>> {
    let (route, size) = (format!("issues/{issue}/timeline"), DIALECT.page_size.1);
    let mut timeline = Vec::new();
    for page in 1..=MAX_PAGES {
        let paged = format!("{route}?limit={size}&page={page}");
        match client.api.get_once::<Option<Vec<Entry>>>(&paged).await? {
            Some(entries) if !entries.is_empty() => timeline.extend(entries),
            _ => return Ok(timeline),
        }
    }
    let why = format!("it has more than {MAX_PAGES} pages");
    Err(client.api.unreadable(&format!("GET {route}"), why))
}
