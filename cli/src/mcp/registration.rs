//! Registers `hexfleet mcp` with the user's own agent CLIs. Each CLI's own command edits its config, and only once the
//! user has said so.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use hexfleet_kernel::text;
use serde::Serialize;
use serde_json::Value;

use crate::args::RegisterArgs;
use crate::console;

const SERVER: &str = "hexfleet";

#[derive(Debug, Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Agent {
    Claude,
    Codex,
}

#[derive(Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "status", rename_all = "snake_case")]
pub(crate) enum Outcome {
    Registered,
    /// The user may have given it flags, so it is left as it is.
    AlreadyRegistered,
    NotRegistered,
    Failed {
        why: String,
    },
}

#[derive(Serialize)]
pub(crate) struct Registration {
    pub(crate) agent: Agent,
    #[serde(flatten)]
    pub(crate) outcome: Outcome,
}

/// Has one result for each agent CLI that is installed. It asks only if `may_ask`, and on a terminal.
pub(crate) fn offer(flags: RegisterArgs, may_ask: bool) -> io::Result<Vec<Registration>> {
    let may_ask =
        may_ask && !flags.no_mcp && io::stdin().is_terminal() && io::stdout().is_terminal();
    let mut all = Vec::new();
    for agent in [Agent::Claude, Agent::Codex] {
        let Ok(program) = which::which(agent.name()) else { continue };
        let outcome = if agent.has_server() {
            Outcome::AlreadyRegistered
        } else if flags.mcp || (may_ask && agrees(agent)?) {
            agent
                .register(&program)
                .unwrap_or_else(|error| Outcome::Failed { why: error.to_string() })
        } else {
            Outcome::NotRegistered
        };
        all.push(Registration { agent, outcome });
    }
    Ok(all)
}

fn agrees(agent: Agent) -> io::Result<bool> {
    console::print(format!(
        "Add `hexfleet mcp` to the config of {}, so that it can start and watch runs? [y/N] ",
        agent.name()
    ));
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(answer.trim_start().starts_with(['y', 'Y']))
}

impl Agent {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Claude => "claude",
            Self::Codex => "codex",
        }
    }

    /// It reads the file, since to start the CLI would already write there.
    fn has_server(self) -> bool {
        let read = |variable: &str, default: &str, file: &str| {
            let named = std::env::var_os(variable).filter(|folder| !folder.is_empty());
            let folder =
                named.map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(default)));
            folder
                .and_then(|folder| std::fs::read_to_string(folder.join(file)).ok())
                .unwrap_or_default()
        };
        match self {
            Self::Claude => {
                let config = read("CLAUDE_CONFIG_DIR", "", ".claude.json").parse::<Value>();
                config.is_ok_and(|config| config["mcpServers"][SERVER].is_object())
            }
            Self::Codex => names_server(&read("CODEX_HOME", ".codex", "config.toml")),
        }
    }

    fn register(self, program: &Path) -> io::Result<Outcome> {
        let mut command = Command::new(program);
        command.args(["mcp", "add"]);
        if let Self::Claude = self {
            command.args(["--scope", "user"]);
        }
        command.args([SERVER, "--"]).arg(own_path()?).arg("mcp");
        let ended = command.stdin(Stdio::null()).output()?;
        if ended.status.success() {
            return Ok(Outcome::Registered);
        }
        let said = text::gist_of_all([&*String::from_utf8_lossy(&ended.stderr)]);
        Ok(Outcome::Failed { why: format!("`{} mcp add` failed: {said}", self.name()) })
    }
}

/// Whether codex's config has the server, as a table of its own or as a key. codex would replace it without a word.
fn names_server(config: &str) -> bool {
    let mut table = String::new();
    config.lines().any(|line| {
        let key =
            line.split(['=', '#']).next().unwrap_or_default().replace([' ', '\t', '"', '\''], "");
        let path = match key.strip_prefix('[') {
            Some(heading) => {
                table = format!("{}.", heading.trim_end_matches(']'));
                table.clone()
            }
            None => format!("{table}{key}."),
        };
        path.starts_with(&format!("mcp_servers.{SERVER}."))
    })
}

/// The link on PATH outlasts an upgrade, while the file that it leads to may not.
fn own_path() -> io::Result<PathBuf> {
    let own = std::env::current_exe()?;
    let is_own = |found: &PathBuf| {
        found.is_absolute() && found.canonicalize().is_ok_and(|found| found == own)
    };
    Ok(which::which(SERVER).ok().filter(is_own).unwrap_or(own))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn codexs_server_is_found_however_its_key_is_written() {
        for config in [
            "[mcp_servers.hexfleet]\ncommand = 'x'",
            "[mcp_servers.\"hexfleet\".env] # mine",
            "[mcp_servers]\nhexfleet = { command = 'x' }",
            "mcp_servers.hexfleet.command = 'x'",
        ] {
            assert!(names_server(config), "{config}");
        }
        assert!(!names_server(
            "# [mcp_servers.hexfleet]\n[mcp_servers.hexfleet2]\ncommand = 'hexfleet'"
        ));
    }
}
