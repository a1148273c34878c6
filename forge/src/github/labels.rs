//! Who gave an issue a label, and whether its text has changed since. Only GraphQL tells of a change to a body.

use async_trait::async_trait;
use hexfleet_kernel::Timestamp;
use serde::Deserialize;
use serde_json::json;

use super::Client;
use super::activity::{Account, Subject, author, since_query};
use crate::common::Named;
use crate::labels::{Edited, Given, History, Listed, is_same_label};
use crate::time::Time;
use crate::{Page, Result};

/// Titles are asked for apart, so that an issue's author cannot push a labelling out of the last 100.
const HISTORY: &str = "query($owner: String!, $name: String!, $number: Int!) { repository(owner: $owner, name: $name) { issue(number: $number) { lastEditedAt \
    titles: timelineItems(itemTypes: [RENAMED_TITLE_EVENT], last: 1) { nodes { ... on RenamedTitleEvent { createdAt } } } \
    labellings: timelineItems(itemTypes: [LABELED_EVENT], last: 100) { nodes { ... on LabeledEvent { id createdAt label { name } \
    actor { __typename login ... on User { databaseId } ... on Bot { databaseId } } } } } } } }";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Past {
    /// Of its body. Null until that is changed, but never absent.
    #[serde(deserialize_with = "Option::deserialize")]
    last_edited_at: Option<Time>,
    titles: Nodes<Renamed>,
    labellings: Nodes<Labeled>,
}

#[derive(Deserialize)]
struct Nodes<T> {
    nodes: Vec<T>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Renamed {
    created_at: Time,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Labeled {
    id: String,
    created_at: Time,
    label: Named,
    actor: Option<Actor>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Actor {
    #[serde(rename = "__typename")]
    kind: String,
    login: String,
    database_id: Option<u64>,
}

impl From<Actor> for Account {
    fn from(Actor { kind, login, database_id }: Actor) -> Self {
        // GraphQL gives a bot's bare name, which a person's account may have too.
        let is_bare = kind == "Bot" && !login.ends_with("[bot]");
        Self { login: if is_bare { format!("{login}[bot]") } else { login }, id: database_id, kind }
    }
}

/// With any label or none, so that the triggers of all labels share one list and its ETag.
pub(super) async fn changed_since(client: &Client, since: Timestamp) -> Result<Vec<Listed>> {
    let route = format!("issues?state=open&{}", since_query(since));
    let mut issues: Vec<Subject> = client.api.list(&route).await?;
    issues.retain(|issue| issue.pull_request.is_none());
    let listed = |issue: Subject| {
        let (number, updated) = (issue.number, issue.updated_at);
        let labels = issue.labels.iter().map(|label| label.name.clone()).collect();
        Listed { number, updated, labels, topic: issue.into_topic(Page::Issue(number)) }
    };
    Ok(issues.into_iter().map(listed).collect())
}

#[async_trait]
impl History for Client {
    async fn last_given(&self, issue: &Listed, label: &str) -> Result<Option<Given>> {
        let unreadable = |why: String| self.api.unreadable("POST /graphql", why);
        // The repository may have moved, and the issue's address says where it is now.
        let [_, _, name, owner, ..] = Vec::from_iter(issue.topic.url.rsplit('/'))[..] else {
            return Err(unreadable(format!("{} names no repository", issue.topic.url)));
        };
        let variables = json!({ "owner": owner, "name": name, "number": issue.number });
        let data = self.graphql(HISTORY, variables).await?;
        let past = Past::deserialize(&data["repository"]["issue"]);
        let Past { last_edited_at, titles, labellings } =
            past.map_err(|error| unreadable(error.to_string()))?;

        let is_it = |event: &Labeled| is_same_label(&event.label.name, label);
        let Some(event) = labellings.nodes.into_iter().rfind(is_it) else { return Ok(None) };
        let mut edits = titles.nodes.iter().map(|title| title.created_at).chain(last_edited_at);
        let is_edited = edits.any(|edit| edit.is_since(event.created_at.0));
        Ok(Some(Given {
            id: event.id,
            at: event.created_at,
            by: author(event.actor.map(Account::from)),
            edited: if is_edited { Edited::Yes } else { Edited::No },
        }))
    }
}
