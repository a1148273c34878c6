use std::io::Write;
use std::process::{ChildStdin, Stdio};

use serde_json::{Value, json};

use super::{HEXFLEET, Process, Project, eventually, text};

/// `hexfleet mcp`, with the test as its client. Each line that it prints must be a message.
pub(crate) struct Mcp {
    server: Process,
    input: ChildStdin,
    requests: u64,
}

impl Mcp {
    pub(crate) fn start(project: &Project, flags: &[&str]) -> Self {
        let mut command = project.command(HEXFLEET);
        let (server, input) = Process::with_input(command.arg("mcp").args(flags), Stdio::piped());
        let mut client = Self { server, input: input.unwrap(), requests: 0 };
        let about = json!({ "name": "test", "version": "1" });
        let hello =
            json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": about });
        let id = client.request("initialize", hello);
        client.reply_to(id);
        client
            .send(&json!({ "jsonrpc": "2.0", "method": "notifications/initialized" }).to_string());
        client
    }

    pub(crate) fn send(&mut self, line: &str) {
        writeln!(self.input, "{line}").unwrap();
    }

    /// Returns the request's id, and does not wait for its reply.
    pub(crate) fn request(&mut self, method: &str, params: Value) -> u64 {
        self.requests += 1;
        let id = self.requests;
        self.send(
            &json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params }).to_string(),
        );
        id
    }

    pub(crate) fn begin(&mut self, tool: &str, arguments: Value) -> u64 {
        self.request("tools/call", json!({ "name": tool, "arguments": arguments }))
    }

    #[track_caller]
    pub(crate) fn reply_to(&self, id: u64) -> Value {
        eventually("a reply", || {
            assert_eq!(self.server.stderr(), "");
            let printed = self.server.stdout();
            let whole = printed.split_inclusive('\n').filter(|line| line.ends_with('\n'));
            whole.map(|line| line.parse::<Value>().unwrap()).find(|message| message["id"] == id)
        })
    }

    #[track_caller]
    pub(crate) fn answer_to(&self, id: u64) -> Value {
        let reply = self.reply_to(id);
        assert_eq!(reply["result"]["isError"], false, "{reply}");
        text(&reply["result"]["content"][0]["text"]).parse().unwrap()
    }

    #[track_caller]
    pub(crate) fn call(&mut self, tool: &str, arguments: Value) -> Value {
        let id = self.begin(tool, arguments);
        self.answer_to(id)
    }

    /// What a tool says that must fail.
    #[track_caller]
    pub(crate) fn refusal(&mut self, tool: &str, arguments: Value) -> String {
        let id = self.begin(tool, arguments);
        let reply = self.reply_to(id);
        assert_eq!(reply["result"]["isError"], true, "{reply}");
        text(&reply["result"]["content"][0]["text"]).to_owned()
    }

    /// Calls a tool that starts a run, and returns the run's id.
    #[track_caller]
    pub(crate) fn run(&mut self, tool: &str, arguments: Value) -> String {
        text(&self.call(tool, arguments)["run_id"]).to_owned()
    }

    /// Waits for `run`, which must come to `state`, and returns how it stands.
    #[track_caller]
    pub(crate) fn once(&mut self, run: &str, state: &str) -> Value {
        let standing =
            self.call("wait", json!({ "runs": [run], "seconds": 600 }))["runs"][0].take();
        assert_eq!(standing["state"], state, "{standing}");
        standing
    }

    /// Closes its stdin, as a client does that leaves.
    #[track_caller]
    pub(crate) fn leave(self) {
        drop(self.input);
        self.server.exits(0);
    }
}
