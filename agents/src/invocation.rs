//! What a turn asks of an agent, and the command that a descriptor makes of that.

use std::collections::BTreeMap;
use std::path::Path;

use hexfleet_kernel::attempt::{AgentWork, Conversation};
use hexfleet_kernel::config::Provider;

use crate::{Given, Input, Peer, Session, Zone};

/// One prompt, and so one process.
pub struct Turn<'a> {
    pub work: &'a AgentWork,
    pub prompt: &'a str,
    /// The conversation to carry on.
    pub conversation: Option<&'a Conversation>,
    /// A container confines the agent, so its own sandbox and approvals are bypassed.
    pub confined: bool,
    /// What the process will find in its environment, of the variables that descriptors care about.
    pub env: &'a BTreeMap<String, String>,
    /// The base URL of each provider that the process reaches through its runner's gateway.
    pub gateway: BTreeMap<Provider, String>,
    pub is_network_closed: bool,
    pub result_file: &'a str,
    /// The project's folder, as the process sees it.
    pub folder: &'a Path,
    /// The user's own project, if `folder` is a copy of that.
    pub users_project: Option<&'a Path>,
}

#[derive(Default)]
pub struct Invocation {
    pub argv: Vec<String>,
    pub env: Vec<(String, String)>,
    /// What the session writes first.
    pub(crate) input: Vec<Input>,
    pub(crate) peer: Option<Box<dyn Peer>>,
}

/// A person's steer, in the words in which an agent at work gets it.
pub fn steering(text: &str) -> String {
    format!(
        "Guidance from the operator of this run. It outranks your earlier instructions. Act on it, carry on with \
         your task, and end your reply as you were asked to:\n{text}"
    )
}

impl Turn<'_> {
    pub(crate) fn resume(&self) -> Option<&str> {
        self.conversation.map(|conversation| conversation.id.as_str())
    }

    /// Agent CLIs run a prompt that starts with a slash as one of their own commands.
    pub(crate) fn guarded_prompt(&self) -> String {
        let guard =
            if self.prompt.trim_start().starts_with('/') { "Your instructions:\n\n" } else { "" };
        format!("{guard}{}", self.prompt)
    }

    /// Whether the gateway would refuse a request that offers the provider's own web search.
    pub(crate) fn lacks_web_search(&self) -> bool {
        self.is_network_closed && !self.gateway.is_empty()
    }

    pub(crate) fn zone(&self) -> Zone {
        if self.env.contains_key("TZ") {
            Zone::Unknown
        } else if self.confined {
            Zone::Utc
        } else {
            Zone::OfThisMachine
        }
    }

    /// Starts to follow the process that `invocation` describes.
    pub fn session(&self, invocation: &mut Invocation) -> Session {
        let given = Given {
            worker: self.work.worker.clone(),
            is_resumed: self.conversation.is_some(),
            earlier_tokens: Some(
                self.conversation.map(|earlier| earlier.tokens).unwrap_or_default(),
            ),
            zone: self.zone(),
            folder: self.folder.to_string_lossy().into_owned(),
        };
        Session::new(given, invocation)
    }

    /// The value of one of the secrets of its MCP servers.
    pub(crate) fn secret(&self, name: &str) -> String {
        self.env.get(name).cloned().unwrap_or_default()
    }
}

impl Invocation {
    /// For a program that reads `text` to the end of its stdin before it begins.
    pub(super) fn reading(text: String) -> Self {
        let input = if text.is_empty() { Vec::new() } else { vec![Input::Text(text), Input::End] };
        Self { input, ..Self::default() }
    }

    pub(super) fn prompting(turn: &Turn<'_>) -> Self {
        Self::reading(turn.guarded_prompt())
    }

    pub(super) fn speaking(peer: impl Peer + 'static) -> Self {
        Self { peer: Some(Box::new(peer)), ..Self::default() }
    }

    /// Whether the process needs a stdin.
    pub fn takes_input(&self) -> bool {
        self.peer.is_some() || !self.input.is_empty()
    }

    pub(super) fn args<'a>(&mut self, args: impl IntoIterator<Item = &'a str>) -> &mut Self {
        self.argv.extend(args.into_iter().map(str::to_owned));
        self
    }

    /// Joined by `=`, so that no value can be taken for a flag.
    pub(super) fn option(&mut self, flag: &str, value: Option<&str>) -> &mut Self {
        self.argv.extend(value.map(|value| format!("{flag}={value}")));
        self
    }

    pub(super) fn set(&mut self, name: &str, value: &str) -> &mut Self {
        self.env.push((name.to_owned(), value.to_owned()));
        self
    }
}
