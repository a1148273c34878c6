//! Workers, and the table of what the kernel, the scheduler and the CLI know of each kind.
//!
//! How an agent CLI is started and read is in its descriptor, in `agents/src/`.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::cloud::{CLAUDES_CLOUDS, Cloud};
use crate::sandbox::{stays_inside, variable_problem};
use crate::schema::Word;
use crate::source::{Problem, or_empty};

/// A program that takes a prompt.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Worker {
    #[serde(deserialize_with = "or_empty")]
    pub kind: WorkerKind,
    /// The argv of an `acp` or a `command` worker. The latter may hold `{prompt}` and `{result}`.
    #[schemars(with = "Vec<Word>")]
    #[serde(deserialize_with = "or_empty")]
    pub command: Vec<String>,
    /// Where a `command` worker leaves its final message.
    pub result: Option<Capture>,
    #[schemars(with = "Option<Word>")]
    pub model: Option<String>,
    /// The files and folders under HOME in which an `acp` worker keeps its conversations.
    #[serde(skip_serializing_if = "Vec::is_empty", deserialize_with = "or_empty")]
    pub state: Vec<String>,
    /// The variables by which it logs in, besides those of its kind. It gets those that are on offer.
    #[serde(skip_serializing_if = "Vec::is_empty", deserialize_with = "or_empty")]
    pub credentials: Vec<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum WorkerKind {
    #[default]
    Command,
    Claude,
    Codex,
    Pi,
    Opencode,
    Acp,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Capture {
    Text,
    File,
    JsonlResult,
    JsonlLastText,
    PiJsonl,
}

impl Worker {
    /// Absent for a worker that needs a `command`, and has none.
    pub fn program(&self) -> Option<&str> {
        if self.kind.is_agent_cli() {
            return Some(self.kind.name());
        }
        self.command.first().map(String::as_str)
    }

    /// What its usage is filed under, if the CLI names no model.
    pub fn model_or_kind(&self) -> String {
        self.model.clone().unwrap_or(self.kind.to_string())
    }

    /// The cloud that it uses. `is_on` says whether a switch is.
    pub fn cloud(&self, is_on: impl Fn(&str) -> bool) -> Option<&'static Cloud> {
        self.kind.profile().clouds.iter().find(|cloud| is_on(cloud.switch))
    }

    /// The variables by which it can log in, to `cloud` or else to its usual provider.
    pub fn logins(&self, cloud: Option<&'static Cloud>) -> Vec<&str> {
        let usual = cloud.map_or(self.kind.credentials(), |cloud| cloud.credentials);
        self.credentials.iter().map(String::as_str).chain(usual.iter().copied()).collect()
    }

    /// All that [`Self::logins`] could give.
    pub fn possible_logins(&self) -> Vec<&str> {
        let of_clouds = self.kind.profile().clouds.iter().flat_map(|cloud| cloud.credentials);
        self.logins(None).into_iter().chain(of_clouds.copied()).collect()
    }

    /// `owner` is its own path in config.
    pub(crate) fn problems(&self, owner: &[&str]) -> Vec<Problem> {
        let at = |key, message| Problem::at(&[owner, &[key]].concat(), message);
        let wrong_names = self.credentials.iter().filter_map(|name| variable_problem(name));
        let mut problems =
            Vec::from_iter(wrong_names.map(|(what, help)| at("credentials", what).help(help)));
        let is_for_a_command =
            |word: &String| word.contains("{prompt}") || word.contains("{result}");
        if self.kind == WorkerKind::Acp && self.command.iter().any(is_for_a_command) {
            let what = "an ACP agent gets its prompt and gives its result through the protocol";
            problems.push(at("command", what.to_owned()).help("remove `{prompt}` and `{result}`"));
        }
        for path in &self.state {
            let inside = path.strip_prefix("~/").unwrap_or(path);
            if self.kind != WorkerKind::Acp {
                let problem = at("state", "only a worker of `kind: acp` has `state`".to_owned());
                problems.push(problem.help("remove it, or set the worker's `kind`"));
            } else if !stays_inside(inside)
                || inside.split('/').all(|part| ["", ".", "~"].contains(&part))
            {
                let problem = at("state", format!("{path:?} is not a path under HOME"));
                problems.push(problem.help("name one such as .vibe/logs/session"));
            }
        }
        problems
    }

    pub(crate) fn gives_a_message(&self) -> bool {
        self.kind.is_agent() || self.result.is_some()
    }
}

/// One row of the table in [`WorkerKind::profile`].
pub struct Profile {
    /// In config, and of the CLI's program.
    pub name: &'static str,
    /// Whose models it runs, as traces name that. Absent if it runs those of several providers.
    pub provider: Option<&'static str>,
    /// The variables by which it can log in. Its attempts get those that the runner offers.
    pub credentials: &'static [&'static str],
    pub clouds: &'static [Cloud],
    /// The names of the files in which it keeps a login. No harness may hold one.
    pub login_files: &'static [&'static str],
    /// The paths in a project from which it takes its rules and hooks. A folder ends in a slash.
    pub rule_paths: &'static [&'static str],
    /// Whether it counts tokens, and gives no cost for them.
    pub lacks_prices: bool,
    /// Whether it runs at a level of trust that forbids commands. A CLI needs a hook for that.
    pub heeds_trust: bool,
    /// Whether it can be given MCP servers.
    pub takes_mcp: bool,
}

const PLAIN: Profile = Profile {
    name: "",
    provider: None,
    credentials: &[],
    clouds: &[],
    login_files: &[],
    rule_paths: &[],
    lacks_prices: false,
    heeds_trust: false,
    takes_mcp: false,
};

impl WorkerKind {
    /// The kinds that name their own program, in the order in which `init` prefers them.
    pub const AGENT_CLIS: &[Self] = &[Self::Claude, Self::Codex, Self::Pi, Self::Opencode];

    pub fn profile(self) -> Profile {
        match self {
            // The user's own program is given its level of trust, and is left to heed it.
            Self::Command => Profile { name: "command", heeds_trust: true, ..PLAIN },
            Self::Claude => Profile {
                name: "claude",
                provider: Some("anthropic"),
                credentials: &[
                    "ANTHROPIC_API_KEY",
                    "ANTHROPIC_AUTH_TOKEN",
                    "CLAUDE_CODE_OAUTH_TOKEN",
                ],
                login_files: &[".credentials.json", ".claude.json"],
                rule_paths: &[
                    ".claude/settings.json",
                    ".claude/settings.local.json",
                    ".claude/hooks/",
                ],
                clouds: CLAUDES_CLOUDS,
                heeds_trust: true,
                takes_mcp: true,
                ..PLAIN
            },
            Self::Codex => Profile {
                name: "codex",
                provider: Some("openai"),
                credentials: &["CODEX_API_KEY", "CODEX_ACCESS_TOKEN", "OPENAI_API_KEY"],
                login_files: &["auth.json"],
                rule_paths: &[".codex/"],
                lacks_prices: true,
                heeds_trust: true,
                takes_mcp: true,
                ..PLAIN
            },
            Self::Acp => Profile { name: "acp", heeds_trust: true, takes_mcp: true, ..PLAIN },
            Self::Pi => Profile {
                name: "pi",
                credentials: &["ANTHROPIC_API_KEY", "ANTHROPIC_OAUTH_TOKEN", "OPENAI_API_KEY"],
                login_files: &["auth.json"],
                ..PLAIN
            },
            Self::Opencode => Profile {
                name: "opencode",
                credentials: &["ANTHROPIC_API_KEY", "OPENAI_API_KEY"],
                login_files: &["auth.json"],
                ..PLAIN
            },
        }
    }

    pub fn name(self) -> &'static str {
        self.profile().name
    }

    pub fn credentials(self) -> &'static [&'static str] {
        self.profile().credentials
    }

    /// An agent streams events, ends with a result and holds conversations. A command need not.
    pub fn is_agent(self) -> bool {
        self != Self::Command
    }

    /// Whether it is an agent whose program has the kind's name.
    pub fn is_agent_cli(self) -> bool {
        Self::AGENT_CLIS.contains(&self)
    }

    /// The provider that a credential logs in to. Its name begins with the provider's or a CLI's.
    pub fn provider_of(credential: &str) -> String {
        let start = credential.split('_').next().unwrap_or_default().to_lowercase();
        let cli = Self::AGENT_CLIS.iter().find(|kind| kind.name() == start);
        cli.and_then(|kind| kind.profile().provider).map_or(start, str::to_owned)
    }
}

impl fmt::Display for WorkerKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_table_has_every_kind_by_its_name_in_config() {
        let kinds =
            [WorkerKind::Command].iter().chain(WorkerKind::AGENT_CLIS).chain(&[WorkerKind::Acp]);
        let names: Vec<_> = kinds.map(|kind| kind.name()).collect();
        assert_eq!(schemars::schema_for!(WorkerKind).get("enum"), Some(&json!(names)));
    }

    #[test]
    fn a_clis_credentials_are_all_for_its_provider() {
        for kind in WorkerKind::AGENT_CLIS {
            let Some(provider) = kind.profile().provider else { continue };
            for credential in kind.credentials() {
                assert_eq!(WorkerKind::provider_of(credential), provider, "{credential}");
            }
        }
    }
}
