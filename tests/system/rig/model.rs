use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Process, Project, eventually, in_repository, text};

/// `tests/rigs/mock-model`, which says how rules are written.
pub(crate) struct Model {
    _server: Process,
    pub(crate) url: String,
    dir: TempDir,
}

impl Model {
    pub(crate) const KEYS: [(&str, &str); 2] =
        [("ANTHROPIC_API_KEY", "dummy-anthropic-key"), ("CODEX_API_KEY", "dummy-openai-key")];

    /// A shell function that asks the gateway for one reply, of 170 tokens, to the prompt `ASK`. It needs only busybox.
    pub(crate) const ASK: &str = r#"ask() { wget -qO- --header "x-api-key: ${1:-$ANTHROPIC_API_KEY}" --post-data '{"model": "claude-sonnet-5", "max_tokens": 99, "messages": [{"role": "user", "content": "ASK"}]}' "${2:-$ANTHROPIC_BASE_URL}/v1/messages" 2>&1; }"#;

    /// The three real agents, each with the tokens that a reply of its API counts.
    pub(crate) const AGENTS: [(&str, u64); 3] = [("claude", 170), ("codex", 150), ("vibe", 150)];

    pub(crate) fn start(rules: &Value) -> Self {
        Self::at("127.0.0.1", rules)
    }

    pub(crate) fn at(host: &str, rules: &Value) -> Self {
        let dir = tempfile::tempdir().unwrap();
        fs_err::write(dir.path().join("script.json"), json!({ "rules": rules }).to_string())
            .unwrap();
        fs_err::write(dir.path().join("log.jsonl"), "").unwrap();
        let mut command = std::process::Command::new(in_repository("tests/rigs/mock-model"));
        let mut server = Process::start(command.current_dir(&dir).args([
            "script.json",
            "--log",
            "log.jsonl",
            "--bind",
            host,
        ]));
        Self { url: format!("http://{}", server.wait_for("http://")), _server: server, dir }
    }

    /// Config that sends the agent CLIs here, and nowhere else.
    pub(crate) fn config(&self) -> String {
        let env = json!({
            "ANTHROPIC_BASE_URL": self.url,
            "OPENAI_BASE_URL": format!("{}/v1", self.url),
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "CLAUDE_CODE_MAX_RETRIES": "0",
        });
        format!("sandbox: {{ env: {env} }}\n")
    }

    /// Gives `project` the worker `vibe`, sends all agents here, and adds `more` to its config.
    pub(crate) fn serve_all_agents(&self, project: &Project, more: &str) {
        let vibe = format!(
            "active_model = 'mock'
             enable_telemetry = false
             enable_update_checks = false
             session_logging.generate_titles = false
             providers = [{{ name = 'mock', api_base = '{}/v1', api_key_env_var = 'MOCK_KEY' }}]
             models = [{{ name = 'mock', provider = 'mock', alias = 'mock', input_price = 3.0, output_price = 15.0 }}]",
            self.url
        );
        project.write(".hex/harness/.vibe/config.toml", vibe);
        let worker = "{kind: acp, command: [vibe-acp], state: [.vibe/logs/session], credentials: [MOCK_KEY]}";
        project.write(
            ".hex/config.yaml",
            format!("{}harness: .hex/harness\nworkers: {{vibe: {worker}}}\n{more}", self.config()),
        );
    }

    /// How many replies it has given.
    pub(crate) fn served(&self) -> u64 {
        self.requests()
            .iter()
            .filter(|request| request["status"] == 200 && request["rule"].is_string())
            .count() as u64
    }

    /// Has `project`'s user come here with CLIs that they have set up, and that trust `~/FOLDER`.
    pub(crate) fn used_by(&self, project: Project, folder: &str) -> Project {
        let folder = project.home().join(folder).display().to_string();
        let key = Self::KEYS[0].1;
        let claude = json!({
            "hasCompletedOnboarding": true,
            "customApiKeyResponses": { "approved": [key] },
            "projects": { &folder: { "hasTrustDialogAccepted": true } },
        });
        project.write("../.claude.json", claude.to_string());
        let codex = format!(
            "model_provider = 'mock'
         check_for_update_on_startup = false
         model_providers.mock = {{ name = 'mock', base_url = '{}/own/v1', env_key = 'CODEX_API_KEY' }}
         projects.'{folder}'.trust_level = 'trusted'",
            self.url
        );
        project.write("../.codex/config.toml", codex);
        project
            .with("OPENAI_BASE_URL", &format!("{}/v1", self.url))
            .with("ANTHROPIC_BASE_URL", &self.url)
            .with("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1")
    }

    pub(crate) fn requests(&self) -> Vec<Value> {
        let log = fs_err::read_to_string(self.dir.path().join("log.jsonl")).unwrap();
        // The server may be in the middle of writing a line.
        let whole = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        whole.map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// The phrase of the rule that answered each request, in order.
    pub(crate) fn calls(&self) -> Vec<String> {
        let requests = self.requests();
        requests.iter().filter_map(|request| Some(request["rule"].as_str()?.to_owned())).collect()
    }

    /// The last request that the rule for `phrase` answered.
    #[track_caller]
    pub(crate) fn last_request(&self, phrase: &str) -> Value {
        let last = self.requests().into_iter().rfind(|request| request["rule"] == phrase);
        last.unwrap_or_else(|| panic!("no request matched {phrase:?}"))
    }

    /// The last request in which a person has said exactly `words`. In a terminal, a CLI also quotes
    /// those in requests of its own, such as one for a title, which may come at any time.
    #[track_caller]
    pub(crate) fn request_after_typing(&self, words: &str) -> Value {
        let typed = json!({ "kind": "user", "text": words });
        let has_typed = |request: &Value| {
            request["history"].as_array().is_some_and(|history| history.contains(&typed))
        };
        eventually(words, || self.requests().into_iter().rfind(has_typed))
    }
}

/// All that the model was shown of one kind, such as `tool_result`.
pub(crate) fn shown(request: &Value, kind: &str) -> String {
    let items = request["history"].as_array().unwrap().iter().filter(|item| item["kind"] == kind);
    items.map(|item| text(&item["text"])).collect::<Vec<_>>().join("\n")
}
