//! Who gave an issue a label, and whether its text has changed since, which only GitLab's own notes tell.

use async_trait::async_trait;
use hexfleet_kernel::Timestamp;
use serde::Deserialize;

use super::activity::{NoteReply, Subject};
use super::replies::User;
use super::{Client, notes_route};
use crate::common::Named;
use crate::labels::{Edited, Given, History, LAG, Listed, is_same_label};
use crate::time::{Time, earlier};
use crate::{Author, Page, Result};

/// How the notes about a change of text begin. A change that ticks a box gets only the note about
/// that, whatever else it changes.
const EDITS: [&str; 5] = [
    "changed the description",
    "changed title from",
    "<p>changed title from",
    "marked the checklist item",
    "marked the task",
];

#[derive(Clone, Deserialize)]
struct LabelEvent {
    id: u64,
    action: String,
    created_at: Time,
    user: Option<User>,
    /// Null once the label is deleted.
    label: Option<Named>,
}

/// With any label or none, since GitLab's filter knows a label only in its own letter case.
pub(super) async fn changed_since(client: &Client, since: Timestamp) -> Result<Vec<Listed>> {
    let route = format!("issues?state=opened&updated_after={}", earlier(since, LAG));
    let listed = |issue: Subject| {
        let (number, updated, labels) = (issue.iid, issue.updated_at, issue.labels.clone());
        Listed { number, updated, labels, topic: issue.into_topic(Page::Issue(number)) }
    };
    Ok(client.api.list(&route).await?.into_iter().map(listed).collect())
}

#[async_trait]
impl History for Client {
    async fn last_given(&self, issue: &Listed, label: &str) -> Result<Option<Given>> {
        let route = format!("issues/{}/resource_label_events", issue.number);
        let events: Vec<LabelEvent> = self.api.list_once(&route, |_| true).await?;
        let gives = |event: &LabelEvent| {
            event.action == "add"
                && event.label.as_ref().is_some_and(|own| is_same_label(&own.name, label))
        };
        let Some(event) = events.into_iter().filter(gives).max_by_key(|event| event.id) else {
            return Ok(None);
        };

        let route = format!("{}?order_by=created_at&sort=desc", notes_route(issue.topic.page));
        let is_later = |note: &NoteReply| note.created_at.is_since(event.created_at.0);
        let notes = self.api.list_once(&route, |notes| notes.last().is_none_or(is_later)).await?;
        let is_edited = notes.iter().any(|note| is_later(note) && is_about_edit(note));
        Ok(Some(Given {
            id: event.id.to_string(),
            at: event.created_at,
            by: event.user.map(Author::from).unwrap_or_default(),
            edited: if is_edited { Edited::Yes } else { Edited::No },
        }))
    }
}

fn is_about_edit(note: &NoteReply) -> bool {
    let said = note.body.as_deref().unwrap_or_default();
    note.system && EDITS.iter().any(|words| said.starts_with(words))
}
