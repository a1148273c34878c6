//! What a turn asks of an agent, and the command that a descriptor makes of that.

use std::collections::BTreeMap;

use hexfleet_kernel::attempt::AgentWork;

use crate::shim::frame::Input;

/// One prompt, and so one process.
pub(crate) struct Turn<'a> {
    pub(crate) work: &'a AgentWork,
    pub(crate) prompt: &'a str,
    /// The conversation to carry on.
    pub(crate) resume: Option<&'a str>,
    /// A container confines the agent, so its own sandbox and approvals are bypassed.
    pub(crate) confined: bool,
    /// What the process will find in its environment, of the variables that descriptors care about.
    pub(crate) env: &'a BTreeMap<String, String>,
    pub(crate) result_file: &'a str,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Invocation {
    pub(crate) argv: Vec<String>,
    pub(crate) env: Vec<(String, String)>,
    /// What the session writes first. With none, the process has no stdin.
    pub(crate) input: Vec<Input>,
}

impl Invocation {
    /// For a program that reads `text` to the end of its stdin before it begins.
    pub(super) fn reading(text: String) -> Self {
        let input = if text.is_empty() { Vec::new() } else { vec![Input::Text(text), Input::End] };
        Self { input, ..Self::default() }
    }

    /// Agent CLIs run a prompt that starts with a slash as one of their own commands.
    pub(super) fn prompting(turn: &Turn<'_>) -> Self {
        let guard =
            if turn.prompt.trim_start().starts_with('/') { "Your instructions:\n\n" } else { "" };
        Self::reading(format!("{guard}{}", turn.prompt))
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
