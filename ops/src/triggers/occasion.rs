//! One event, with all that its run needs of it. It is journaled, so it is a stored format, and an
//! issue's text stays as it was when the event was seen.

use std::fmt;

use hexfleet_forge::Page;
use hexfleet_kernel::delivery::FailedCheck;
use hexfleet_kernel::{Timestamp, text};
use hexfleet_protocol::api::triggers::TriggerSpec;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::When;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Occasion {
    Time {
        due: Timestamp,
    },
    Webhook {
        body: Value,
    },
    /// It was labelled, or a comment on it asks for work.
    Issue {
        topic: Topic,
        request: Option<Request>,
    },
    /// It was opened, or a comment on it asks for work.
    Pull {
        topic: Topic,
        head: PullHead,
        request: Option<Request>,
    },
    /// A comment on the pull request of a run.
    FollowUp {
        topic: Topic,
        request: Request,
        /// Present if the comment is on the issue that the pull request is for.
        issue: Option<u64>,
    },
    RedCommit {
        branch: String,
        commit: String,
        checks: Vec<FailedCheck>,
    },
}

/// An issue or a pull request.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Topic {
    pub number: u64,
    pub url: String,
    pub title: String,
    pub body: String,
    pub author: String,
    /// What those who may write have said there, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub discussion: Vec<String>,
}

/// What someone who may write has asked for in a comment.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Request {
    pub by: String,
    pub text: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PullHead {
    /// The branch that it merges into.
    pub base: String,
    /// Its own branch, or else the forge's ref of its head if it is from outside.
    pub reference: String,
    /// It is from a fork, or its author may not write to the repository.
    pub is_from_outside: bool,
}

/// The issue or the pull request on which a run's comments go.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Item {
    Issue(u64),
    Pull(u64),
}

impl Occasion {
    /// Stands for any event of its kind, in a check or a dry run.
    pub fn sample(when: &When, spec: &TriggerSpec) -> Self {
        let topic = Topic {
            number: 1,
            title: "TITLE".to_owned(),
            body: "TEXT".to_owned(),
            author: "AUTHOR".to_owned(),
            url: "URL".to_owned(),
            discussion: Vec::new(),
        };
        match when {
            When::Time(_) => Self::Time { due: hexfleet_protocol::now() },
            When::Webhook => Self::Webhook { body: json!({}) },
            When::Label(_) => Self::Issue { topic, request: None },
            When::Comment(_) => {
                let request = Request { by: "WRITER".to_owned(), text: "REQUEST".to_owned() };
                Self::Issue { topic, request: Some(request) }
            }
            When::PullOpened => {
                let own = spec.reference.clone().unwrap_or_else(|| "HEAD".to_owned());
                let head = PullHead { base: own.clone(), reference: own, is_from_outside: false };
                Self::Pull { topic, head, request: None }
            }
            When::CheckFailed(branch) => Self::RedCommit {
                branch: branch.clone(),
                commit: "COMMIT".to_owned(),
                checks: Vec::new(),
            },
        }
    }

    pub fn item(&self) -> Option<Item> {
        match self {
            Self::Issue { topic, .. } => Some(Item::Issue(topic.number)),
            Self::FollowUp { issue: Some(issue), .. } => Some(Item::Issue(*issue)),
            Self::Pull { topic, .. } | Self::FollowUp { topic, .. } => {
                Some(Item::Pull(topic.number))
            }
            Self::Time { .. } | Self::Webhook { .. } | Self::RedCommit { .. } => None,
        }
    }

    pub fn request(&self) -> Option<&Request> {
        match self {
            Self::Issue { request, .. } | Self::Pull { request, .. } => request.as_ref(),
            Self::FollowUp { request, .. } => Some(request),
            Self::Time { .. } | Self::Webhook { .. } | Self::RedCommit { .. } => None,
        }
    }

    pub fn is_from_outside(&self) -> bool {
        matches!(self, Self::Pull { head, .. } if head.is_from_outside)
    }

    /// Nobody has asked for its run, which therefore keeps quiet until it has something to say.
    pub fn is_unasked(&self) -> bool {
        matches!(self, Self::Pull { request: None, .. })
    }

    /// The event, in a line.
    pub fn about(&self) -> String {
        let about = match self {
            Self::Time { due } => due.to_string(),
            Self::Webhook { body } => format!("webhook {body}"),
            Self::RedCommit { branch, commit, checks } => {
                let names = text::some_of(checks.iter().map(|check| &check.name));
                format!("{commit:.10} on {branch} fails {names}")
            }
            Self::Issue { topic, .. } | Self::Pull { topic, .. } | Self::FollowUp { topic, .. } => {
                let by = self.request().map(|request| format!("{}'s comment on ", request.by));
                let item = self.item().map(|item| item.to_string());
                format!("{}{}: {}", by.unwrap_or_default(), item.unwrap_or_default(), topic.title)
            }
        };
        text::gist(&about)
    }

    /// What `{{event.FIELD}}` reads.
    pub(super) fn fields(&self) -> Value {
        let mut fields = match self {
            Self::Time { due } => json!({ "time": due.to_string(), "date": due.day() }),
            Self::Webhook { body } => body.clone(),
            Self::Issue { topic, .. } | Self::Pull { topic, .. } | Self::FollowUp { topic, .. } => {
                json!(topic)
            }
            Self::RedCommit { branch, commit, checks } => {
                let names = text::some_of(checks.iter().map(|check| &check.name));
                json!({ "branch": branch, "commit": commit, "checks": names })
            }
        };
        if let Some(Request { by, text }) = self.request() {
            (fields["commenter"], fields["comment"]) = (json!(by), json!(text));
        }
        fields
    }
}

impl Item {
    pub fn page(self) -> Page {
        match self {
            Self::Issue(number) => Page::Issue(number),
            Self::Pull(number) => Page::Pull(number),
        }
    }

    pub fn of(page: Page) -> Self {
        match page {
            Page::Issue(number) => Self::Issue(number),
            Page::Pull(number) => Self::Pull(number),
        }
    }

    pub fn number(self) -> u64 {
        let (Self::Issue(number) | Self::Pull(number)) = self;
        number
    }
}

impl fmt::Display for Item {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Issue(number) => write!(f, "issue #{number}"),
            Self::Pull(number) => write!(f, "pull request #{number}"),
        }
    }
}
