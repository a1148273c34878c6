use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Process, in_repository, text};

/// `tests/rigs/mock-model`, which says how rules are written.
pub(crate) struct Model {
    _server: Process,
    pub(crate) url: String,
    dir: TempDir,
}

impl Model {
    pub(crate) const KEYS: [(&str, &str); 2] =
        [("ANTHROPIC_API_KEY", "dummy-anthropic-key"), ("CODEX_API_KEY", "dummy-openai-key")];

    pub(crate) fn start(rules: &Value) -> Self {
        Self::at("127.0.0.1", rules)
    }

    pub(crate) fn at(host: &str, rules: &Value) -> Self {
        let dir = tempfile::tempdir().unwrap();
        fs_err::write(dir.path().join("script.json"), json!({ "rules": rules }).to_string())
            .unwrap();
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

    /// The last request that the rule for `phrase` answered.
    #[track_caller]
    pub(crate) fn last_request(&self, phrase: &str) -> Value {
        let log = fs_err::read_to_string(self.dir.path().join("log.jsonl")).unwrap();
        let mut requests = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        requests
            .rfind(|request| request["rule"] == phrase)
            .unwrap_or_else(|| panic!("no request matched {phrase:?}"))
    }
}

/// All that the model was shown of one kind, such as `tool_result`.
pub(crate) fn shown(request: &Value, kind: &str) -> String {
    let items = request["history"].as_array().unwrap().iter().filter(|item| item["kind"] == kind);
    items.map(|item| text(&item["text"])).collect::<Vec<_>>().join("\n")
}
