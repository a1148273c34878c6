//! The process of an agent's turn: its command, its variables and its logins.

use std::collections::BTreeMap;
use std::path::Path;

use hexfleet_agents::{Session, Turn, descriptor, variables_of};
use hexfleet_kernel::attempt::{AgentWork, Conversation, End, Intent, Setting};
use hexfleet_kernel::config::{Capture, Cloud};
use hexfleet_kernel::sandbox::Network;
use hexfleet_protocol::output::Origin;

use super::processes::{Job, Processes};
use super::{Early, Host, trouble};
use crate::Secrets;
use crate::gateway::Door;

pub(super) const RESULT_FILE: &str = ".hexfleet-result";
const GOOGLE_KEY_FILE: &str = ".hexfleet-google-key.json";
pub(super) const CAPTURE_BYTES: usize = 8 << 20;
/// Of each stream, for the message of an agent that left none.
pub(super) const LAST_OUTPUT_BYTES: usize = 7 * 1024;

#[derive(Clone, Copy)]
pub(super) struct AgentJob<'a> {
    pub(super) intent: &'a Intent,
    pub(super) work: &'a AgentWork,
    pub(super) host: &'a Host,
}

/// The cloud that the intent's agent uses. What the graph sets wins over what the runner offers.
pub(super) fn cloud_of(intent: &Intent, secrets: &Secrets) -> Option<&'static Cloud> {
    let value = |switch: &str| intent.sandbox.env.get(switch).or(secrets.get(switch));
    intent.agent()?.worker.cloud(|switch| value(switch).is_some_and(|value| Cloud::is_on(value)))
}

impl AgentJob<'_> {
    fn cloud(&self) -> Option<&'static Cloud> {
        cloud_of(self.intent, &self.host.secrets)
    }

    /// The key for Vertex, if a secret has the content of its file and not a path.
    fn google_key(&self) -> Option<&String> {
        self.cloud().filter(|cloud| cloud.credentials.contains(&Cloud::GOOGLE_KEY))?;
        self.host.secrets.get(Cloud::GOOGLE_KEY).filter(|key| key.trim_start().starts_with('{'))
    }

    /// Call this before the sandbox is opened.
    pub(super) fn prepare(&self, scratch: &Path) -> Result<(), Early> {
        for (server, config) in &self.work.mcp {
            if let Some(name) =
                config.secrets.iter().find(|name| self.host.secrets.get(name).is_none())
            {
                let reason = format!(
                    "the MCP server `{server}` needs the secret {name}, which is not set where the attempt runs"
                );
                return Err(End::CouldNotStart { reason });
            }
        }
        let Some(key) = self.google_key() else { return Ok(()) };
        let mut options = std::fs::OpenOptions::new();
        std::os::unix::fs::OpenOptionsExt::mode(options.write(true).create(true), 0o600);
        let file = options.open(scratch.join(GOOGLE_KEY_FILE));
        file.and_then(|mut file| std::io::Write::write_all(&mut file, key.as_bytes()))
            .map_err(trouble)
    }

    /// An error says why the turn cannot start.
    pub(super) fn for_turn(
        &self,
        processes: &Processes<'_>,
        prompt: &str,
        conversation: Option<&Conversation>,
    ) -> Result<(Job, Session), String> {
        let Self { work, host, .. } = *self;
        let of_servers = work.mcp.values().flat_map(|server| &server.secrets).map(String::as_str);
        let mut names = variables_of(&work.worker, self.cloud());
        names.extend(of_servers);
        for name in processes.door.iter().flat_map(Door::token_variables) {
            names.push(name);
        }
        let offered = names
            .into_iter()
            .filter_map(|name| Some((name.to_owned(), host.secrets.get(name)?.clone())));
        // Outside a container the agent inherits its endpoint, which codex has to be told of.
        let inherited = descriptor(work.worker.kind)
            .endpoint_variable
            .filter(|_| !host.executor.confines())
            .and_then(|name| Some((name.to_owned(), std::env::var(name).ok()?)));
        let mut env: BTreeMap<_, _> =
            inherited.into_iter().chain(offered).chain(processes.env.clone()).collect();
        if self.google_key().is_some() {
            env.insert(Cloud::GOOGLE_KEY.to_owned(), processes.in_scratch(GOOGLE_KEY_FILE));
        }

        let turn = Turn {
            work,
            prompt,
            conversation,
            confined: host.executor.confines(),
            env: &env,
            gateway: processes.door.as_ref().map(Door::urls).unwrap_or_default(),
            is_network_closed: *self.intent.sandbox.network() != Network::Open,
            result_file: &processes.in_scratch(RESULT_FILE),
            folder: &processes.cwd,
            users_project: host.project_root.as_deref(),
        };
        let mut call = (descriptor(work.worker.kind).invocation)(&turn)?;
        let (takes_input, session) = (call.takes_input(), turn.session(&mut call));

        let stdout_bytes = if work.worker.result == Some(Capture::Text) {
            CAPTURE_BYTES
        } else {
            LAST_OUTPUT_BYTES
        };
        let env = call.env.into_iter().chain(env).chain(self.identity(processes)).collect();
        Ok((
            Job { origin: Origin::Agent, argv: call.argv, env, takes_input, stdout_bytes },
            session,
        ))
    }

    /// The variables that tell the agent, and its `stop_check`, where they are.
    pub(super) fn identity(&self, processes: &Processes<'_>) -> Vec<(String, String)> {
        let Self { intent, work, host } = *self;
        let root = host.project_root.as_ref().unwrap_or(&processes.cwd);
        let identity = [
            ("HEX_RUN_ID", intent.alias.to_string()),
            ("HEX_NODE_ID", intent.node.to_string()),
            ("HEX_ATTEMPT_ID", intent.attempt.to_string()),
            ("HEX_GRAPH", intent.graph.clone()),
            ("HEX_AGENT", work.worker.program().unwrap_or_default().to_owned()),
            ("HEX_PROJECT_ROOT", root.to_string_lossy().into_owned()),
            ("HEX_WORKTREE_BRANCH", intent.branch.clone().unwrap_or_default()),
            ("HEX_RESULT_FILE", processes.in_scratch(RESULT_FILE)),
        ];
        let trust = work.trust.map(|level| ("HEX_TRUST_LEVEL", level.to_string()));
        identity.into_iter().chain(trust).map(|(name, value)| (name.to_owned(), value)).collect()
    }

    /// A turn's command for the journal, with placeholders for what differs between attempts.
    pub(super) fn setting(&self, job: &Job, prompt: &str, result_file: &str) -> Setting {
        let secrets = &self.host.secrets;
        let plain = |word: &String| {
            let word =
                if prompt.is_empty() { word.clone() } else { word.replace(prompt, "{prompt}") };
            secrets.mask(&word.replace(result_file, "{result}"))
        };
        let variable = descriptor(self.work.worker.kind).endpoint_variable;
        let endpoint = job.env.iter().rfind(|(name, _)| Some(name.as_str()) == variable);
        Setting {
            argv: job.argv.iter().map(plain).collect(),
            endpoint: endpoint.map(|(_, url)| secrets.mask(url)),
            provider: self.cloud().map(|cloud| cloud.provider.to_owned()),
            ..Setting::default()
        }
    }

    /// What to put right if the provider does not let the agent in.
    pub(super) fn login(&self, processes: &Processes<'_>) -> String {
        let names = self.work.worker.logins(self.cloud());
        let is_given = |name: &&str| {
            self.host.secrets.get(name).is_some() || processes.env.contains_key(*name)
        };
        let given: Vec<_> = names.iter().copied().filter(is_given).collect();
        if names.is_empty() {
            return "its login; log in with the agent itself, or name its key's variable in the worker's `credentials`".to_owned();
        } else if given.is_empty() {
            let names = names.join(" or ");
            return format!(
                "its login, and the attempt had no secret; log in again, or give it {names}"
            );
        }
        let given = given.join(" or ");
        format!(
            "the secret {given}; replace it with `hexfleet secret set` if it is yours, or else where the attempt ran"
        )
    }
}
