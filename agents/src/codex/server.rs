//! Our side of `codex app-server`, which takes requests in JSON-RPC. Unlike `codex exec`, it counts
//! each reply of each subagent as that comes, and takes a steer within a turn.

use std::collections::{BTreeMap, VecDeque};

use hexfleet_kernel::spend::{Tokens, Usage};
use hexfleet_protocol::transcript::StepKind;
use serde_json::{Map, Value, json};

use super::{failure, guard, items};
use crate::events::{MAX_NAME_BYTES, MAX_OPEN_CALLS};
use crate::{Events, Peer, Refusal, Summary, Zone, count, steering, text};

/// Each is said again, whole, once its item is complete.
const UNWANTED: [&str; 8] = [
    "account/rateLimits/updated",
    "item/agentMessage/delta",
    "item/commandExecution/outputDelta",
    "item/plan/delta",
    "item/reasoning/summaryPartAdded",
    "item/reasoning/summaryTextDelta",
    "item/reasoning/textDelta",
    "turn/diff/updated",
];

/// What the turn is started with.
pub(super) struct Opening {
    pub(super) api_key: Option<String>,
    /// The command of our own hook.
    pub(super) hook: Option<String>,
    /// For `thread/start`, or with a `threadId` for `thread/resume`.
    pub(super) thread: Value,
    pub(super) prompt: String,
    pub(super) zone: Zone,
}

pub(super) struct Server {
    opening: Opening,
    thread: Option<String>,
    turn: Option<String>,
    has_asked_for_turn: bool,
    model: String,
    /// The main thread and those of its subagents, by their ids.
    threads: BTreeMap<String, Thread>,
    /// Those that were sent and have not reached the model.
    steers: VecDeque<String>,
}

#[derive(Default)]
struct Thread {
    model: Option<String>,
    total: Option<Tokens>,
    is_working: bool,
}

impl Server {
    pub(super) fn new(opening: Opening) -> Self {
        Self {
            opening,
            thread: None,
            turn: None,
            has_asked_for_turn: false,
            model: "codex".to_owned(),
            threads: BTreeMap::new(),
            steers: VecDeque::new(),
        }
    }

    /// A request's id is its method, since no two of a kind are open whose answers matter.
    fn take_response(
        &mut self,
        method: &str,
        line: &Value,
        summary: &mut Summary,
        events: &mut Events,
    ) {
        let result = &line["result"];
        match method {
            // If the turn has just ended, the steer gets a turn of its own.
            "turn/steer" => {}
            _ if !line["error"].is_null() => {
                let said =
                    text(&line["error"]["message"]).unwrap_or_else(|| line["error"].to_string());
                // An MCP server's failure may sound like the provider's.
                let refusal = Refusal::in_prose(&said).filter(|_| !said.contains("MCP"));
                summary.give_up(said, refusal);
            }
            "initialize" => {
                events.send(&json!({ "method": "initialized" }));
                self.prepare(events);
            }
            "account/login/start" => self.prepare(events),
            "hooks/list" => match self.trust_own_hook(result) {
                Some(()) => self.prepare(events),
                None => summary.give_up(
                    "it has not taken the hook that enforces trust; allow hooks in its config"
                        .to_owned(),
                    None,
                ),
            },
            "thread/start" | "thread/resume" => {
                self.thread = text(&result["thread"]["id"]);
                self.model = text(&result["model"]).unwrap_or(std::mem::take(&mut self.model));
                summary.conversation.clone_from(&self.thread);
                summary.cli_version = text(&result["thread"]["cliVersion"]);
                let input = input(&std::mem::take(&mut self.opening.prompt));
                request("turn/start", &json!({ "threadId": self.thread, "input": input }), events);
                self.has_asked_for_turn = true;
            }
            "turn/start" => self.turn = text(&result["turn"]["id"]),
            _ => {}
        }
    }

    /// Sends the next request that the thread needs before it, or else the one for the thread.
    fn prepare(&mut self, events: &mut Events) {
        let Opening { api_key, hook, thread, .. } = &mut self.opening;
        if let Some(key) = api_key.take() {
            request("account/login/start", &json!({ "type": "apiKey", "apiKey": key }), events);
        } else if hook.is_some() {
            request("hooks/list", &json!({}), events);
        } else {
            let method =
                if thread["threadId"].is_null() { "thread/start" } else { "thread/resume" };
            request(method, thread, events);
        }
    }

    /// codex runs only hooks whose hash has been approved. To bypass that would run a project's hooks too.
    fn trust_own_hook(&mut self, listed: &Value) -> Option<()> {
        let command = self.opening.hook.take()?;
        let mut hooks = crate::items(&listed["data"][0]["hooks"]).iter();
        let own =
            hooks.find(|hook| hook["source"] == "sessionFlags" && hook["command"] == command)?;
        let state = json!({ "enabled": true, "trusted_hash": own["currentHash"] });
        self.opening.thread["config"]["hooks.state"] =
            Map::from_iter([(text(&own["key"])?, state)]).into();
        Some(())
    }

    fn take_notification(
        &mut self,
        method: &str,
        about: &Value,
        summary: &mut Summary,
        events: &mut Events,
    ) {
        let is_main = about["threadId"].as_str() == self.thread.as_deref();
        events.subagent = text(&about["threadId"]).filter(|_| !is_main);
        match method {
            "item/started" => items::read(&about["item"], false, events),
            "item/completed" => {
                items::read(&about["item"], true, events);
                self.take_item(&about["item"], is_main, summary, events);
            }
            "thread/tokenUsage/updated" => self.count(about, is_main, summary),
            "hook/completed"
                if about["run"]["status"] == "blocked"
                    && about["run"]["eventName"] == "preToolUse" =>
            {
                let said =
                    about["run"]["entries"][0]["text"].as_str().unwrap_or("a hook has refused it");
                let (tool, reason) = guard::read_refusal(said).unwrap_or(("a tool", said));
                events.denied(about["run"]["id"].as_str(), Some(tool), reason);
            }
            "error" if about["willRetry"] == true => {
                events.notice(Some(&failure::retry(&about["error"], summary)))
            }
            "turn/started" | "turn/completed" if !is_main => {
                if let Some(thread) =
                    about["threadId"].as_str().and_then(|id| self.thread_called(id))
                {
                    thread.is_working = method == "turn/started";
                }
            }
            "turn/completed" if !summary.ended => {
                summary.ended = true;
                if self.threads.values().any(|thread| thread.is_working) {
                    summary.note(
                        "it ended its turn while a subagent was at work, which was stopped"
                            .to_owned(),
                    );
                }
                if about["turn"]["status"] != "completed" {
                    failure::end_turn(&about["turn"]["error"], self.opening.zone, summary);
                }
                events.close_input();
            }
            _ => {}
        }
    }

    fn take_item(
        &mut self,
        item: &Value,
        is_main: bool,
        summary: &mut Summary,
        events: &mut Events,
    ) {
        match item["type"].as_str() {
            Some("agentMessage") if is_main => summary.message = text(&item["text"]),
            Some("userMessage") if is_main => {
                let is_it = |steer: &mut String| item["content"][0]["text"] == steering(steer);
                self.steers
                    .pop_front_if(is_it)
                    .into_iter()
                    .for_each(|text| events.push(StepKind::Steer { text }));
            }
            Some("subAgentActivity" | "collabAgentToolCall") if item["model"].is_string() => {
                let id = item["agentThreadId"].as_str().or(item["receiverThreadIds"][0].as_str());
                if let Some(thread) = id.and_then(|id| self.thread_called(id)) {
                    thread.model = text(&item["model"])
                        .filter(|model| (1..MAX_NAME_BYTES).contains(&model.len()));
                }
            }
            _ => {}
        }
    }

    fn thread_called(&mut self, id: &str) -> Option<&mut Thread> {
        let has_room = self.threads.len() < MAX_OPEN_CALLS && id.len() <= MAX_NAME_BYTES;
        if has_room {
            Some(self.threads.entry(id.to_owned()).or_default())
        } else {
            self.threads.get_mut(id)
        }
    }

    /// A thread's total runs on over resumes and forks, and codex may repeat it.
    fn count(&mut self, about: &Value, is_main: bool, summary: &mut Summary) {
        let usage = &about["tokenUsage"];
        let (total, last) = (tokens(&usage["total"]), tokens(&usage["last"]));
        if is_main {
            summary.running_total = Some(total);
            summary.context_used = usage["last"]["totalTokens"].as_u64();
            summary.context_limit = usage["modelContextWindow"].as_u64();
        }
        // A resumed thread first repeats the count of its last turn.
        let is_old = !self.has_asked_for_turn
            || (is_main && about["turnId"].as_str() != self.turn.as_deref());
        let thread = about["threadId"].as_str().and_then(|id| self.thread_called(id));
        let (before, model) = thread
            .map_or((None, None), |thread| (thread.total.replace(total), thread.model.clone()));
        let new = before.map_or(last, |before| total.minus(before));
        if !is_old && new.sum() > 0 {
            summary.spend(Usage::new(model.unwrap_or_else(|| self.model.clone()), new, None));
            // A reply shows that whatever was retried has passed.
            summary.refusal = summary.refusal.filter(|_| summary.error.is_some());
        }
    }
}

impl Peer for Server {
    fn open(&mut self, events: &mut Events) {
        let client = json!({ "name": "hexfleet", "version": env!("CARGO_PKG_VERSION") });
        let capabilities = json!({ "optOutNotificationMethods": UNWANTED });
        request(
            "initialize",
            &json!({ "clientInfo": client, "capabilities": capabilities }),
            events,
        );
    }

    fn read(&mut self, line: &Value, summary: &mut Summary, events: &mut Events) {
        match (line["method"].as_str(), &line["id"]) {
            (None, Value::String(method)) => self.take_response(method, line, summary, events),
            (None, _) => {}
            (Some(method), Value::Null) => {
                self.take_notification(method, &line["params"], summary, events)
            }
            (Some(method), id) => {
                let reason = "nobody is there to answer its request";
                events.denied(Some(&format!("request {id}")), Some(method), reason);
                events.send(&json!({ "id": id, "error": { "code": -32601, "message": reason } }));
            }
        }
    }

    fn steer(&mut self, text: &str, events: &mut Events) -> bool {
        let Some(turn) = &self.turn else { return false };
        let steer = json!({ "threadId": self.thread, "expectedTurnId": turn, "input": input(&steering(text)) });
        request("turn/steer", &steer, events);
        self.steers.push_back(text.to_owned());
        true
    }
}

fn request(method: &str, params: &Value, events: &mut Events) {
    events.send(&json!({ "id": method, "method": method, "params": params }));
}

fn input(text: &str) -> Value {
    json!([{ "type": "text", "text": text }])
}

fn tokens(usage: &Value) -> Tokens {
    let keys = [
        "inputTokens",
        "outputTokens",
        "cachedInputTokens",
        "cacheWriteInputTokens",
        "reasoningOutputTokens",
    ];
    super::tokens(keys.map(|key| count(&usage[key])))
}
