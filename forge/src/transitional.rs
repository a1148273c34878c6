//! TRANSITIONAL: callers should use `connect`, `Forge` and `Error`. Then delete this file and the
//! `pub use` of it in `github.rs`, and make that module private.

use hexfleet_kernel::{GitId, PullRequest, Remote};
use serde_json::{Value, json};

use crate::{Error, Forge, IssueState};

#[derive(Debug, thiserror::Error)]
pub enum GitHubError {
    #[error("{}", Error::NoToken(&crate::github::KIND))]
    NoToken,
    #[error(transparent)]
    Elsewhere(Error),
    #[error(transparent)]
    Other(#[from] Error),
}

pub struct GitHub(Box<dyn Forge>);

impl GitHub {
    pub fn of<'a>(
        urls: impl IntoIterator<Item = &'a Remote>,
        secret: impl Fn(&str) -> Option<String>,
    ) -> Result<Self, GitHubError> {
        crate::connect(urls, secret).map(Self).map_err(|error| match error {
            Error::NoToken(_) => GitHubError::NoToken,
            Error::UnknownHost(_) => GitHubError::Elsewhere(error),
            _ => GitHubError::Other(error),
        })
    }

    pub async fn issues(&self, label: &str) -> Result<Vec<Value>, GitHubError> {
        let issues = self.0.issues(label).await?.into_iter().map(|issue| {
            let state = match issue.state {
                IssueState::Open => "open",
                IssueState::Closed => "closed",
                IssueState::NotPlanned => "not planned",
            };
            json!({ "number": issue.number, "title": issue.title, "body": issue.body, "state": state, "is_trusted": issue.is_trusted })
        });
        Ok(issues.collect())
    }

    pub async fn has_merged(&self, pull: &PullRequest) -> Result<bool, GitHubError> {
        Ok(self.0.pull(pull.number).await?.is_merged)
    }

    pub async fn feedback(
        &self,
        pull: Option<&PullRequest>,
        tip: &GitId,
    ) -> Result<Vec<String>, GitHubError> {
        Ok(self.0.feedback(pull, tip).await?)
    }
}

pub fn is_trusted(issue: &Value) -> bool {
    issue["is_trusted"] == true
}

pub fn words(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
