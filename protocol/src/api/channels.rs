//! Channels: the webhooks at which a person or the whole team hears of endings, questions and budget holds.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use hexfleet_kernel::{Group, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Tells one person's channels apart, or the team's.
#[derive(
    Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(try_from = "String")]
pub struct ChannelName(String);

/// It does not quote the text, which may be a URL that was given in the wrong place.
#[derive(Debug, thiserror::Error)]
#[error(
    "that is not a channel's name: use up to 100 letters, digits, '.', '_' and '-', and start with a letter or a digit"
)]
pub struct BadChannelName;

/// Whose channels a call is about.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Whose {
    Own,
    Team,
}

/// A stored format.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "ChannelFormat")]
pub enum Format {
    /// `{"text"}`, as Slack's incoming webhooks take it.
    #[default]
    Slack,
    /// `{"type", "timestamp", "text", "links", "data"}`, for a program.
    Plain,
}

/// A stored format.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "ChannelTopic")]
pub enum Topic {
    /// A run or a batch has ended.
    Ending,
    /// Something waits for a person.
    Question,
    /// A budget has stopped a run, or holds work back.
    Budget,
}

/// It has no `Debug`, since its URL is a secret.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct NewChannel {
    /// Where messages are posted. It is stored encrypted, and no route gives it back.
    pub url: String,
    #[serde(default)]
    pub format: Format,
    /// By default it hears of all topics.
    #[serde(default)]
    pub on: BTreeSet<Topic>,
    /// For a team's channel: it also hears of the runs that access rules let these groups read.
    #[serde(default)]
    pub groups: BTreeSet<Group>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ChannelView {
    pub name: ChannelName,
    pub format: Format,
    pub on: BTreeSet<Topic>,
    pub groups: BTreeSet<Group>,
    pub set_at_ms: Timestamp,
    pub set_by: String,
    /// How many messages have yet to be sent.
    pub waiting: usize,
    pub last_sent_at_ms: Option<Timestamp>,
    /// Why a message was not taken, unless one has been taken since.
    pub failure: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ChannelList {
    pub channels: Vec<ChannelView>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct StoredChannel {
    #[serde(flatten)]
    pub channel: ChannelView,
    /// For the plain format: the key of its messages' signatures. It is given only this once.
    pub signing_secret: Option<String>,
    /// Whether its messages can link to the board, which needs the coordinator's `--public-url`.
    pub links_to_board: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ChannelTest {
    pub delivered: bool,
    /// Why the receiver did not take the message.
    pub failure: Option<String>,
}

impl ChannelName {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for ChannelName {
    type Error = BadChannelName;

    fn try_from(text: String) -> Result<Self, BadChannelName> {
        let is_name = text.len() <= 100
            && text.starts_with(|c: char| c.is_ascii_alphanumeric())
            && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
        if is_name { Ok(Self(text)) } else { Err(BadChannelName) }
    }
}

impl FromStr for ChannelName {
    type Err = BadChannelName;

    fn from_str(text: &str) -> Result<Self, BadChannelName> {
        text.to_owned().try_into()
    }
}

impl fmt::Display for ChannelName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl Topic {
    pub const ALL: [Self; 3] = [Self::Ending, Self::Question, Self::Budget];
}

impl fmt::Display for Topic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
