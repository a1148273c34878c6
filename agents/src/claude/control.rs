//! Our side of claude's control protocol, which its makers' SDKs speak too. claude asks before each
//! tool call, says on request what it has spent, and takes further messages within a turn.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use hexfleet_kernel::spend::Usage;
use hexfleet_protocol::transcript::StepKind;
use serde_json::{Value, json};
use uuid::Uuid;

use super::stream;
use crate::events::MAX_NAME_BYTES;
use crate::gate::{Action, Gate};
use crate::{Events, Peer, Summary, Turn, add_usage, items, steering};

const GREETING: &str = "greeting";
const FILE_TOOLS: [&str; 7] =
    ["Read", "Grep", "Glob", "Edit", "Write", "NotebookEdit", "TodoWrite"];
/// With a subscription's login, each question about usage makes claude ask its provider for the plan's limits.
const SUBSCRIBERS_PAUSE: Duration = Duration::from_secs(15);

/// After a result, a steer that claude has queued begins at once.
const STEER_BOUND: Duration = Duration::from_secs(10);

pub(super) struct Control {
    /// They go to stdin, since the arguments are journaled, and a rule may quote a password.
    allow_rules: Vec<Value>,
    prompt: String,
    gate: Gate,
    servers: Vec<String>,
    has_allowance: bool,
    /// What the conversation had used before this process. Absent until claude has said so.
    before: Option<Vec<Usage>>,
    /// The numbers of the last question about usage, and of the last that was answered.
    asked: u64,
    answered: u64,
    pause: Option<Duration>,
    asked_at: Instant,
    /// Answers about tool calls, each of which waits for the usage with that number. The runner can
    /// then stop an agent that is over its budget before the tool runs.
    held: VecDeque<(u64, Value)>,
    /// Those that were sent and have not reached the model, by their ids.
    steers: VecDeque<(String, String)>,
    /// A result has come before them, and another turn has until then to begin.
    next_turn_by: Option<Instant>,
    /// That result's message, and how many tool calls had been made by then.
    before_steer: Option<(String, usize)>,
}

impl Control {
    pub(super) fn new(turn: &Turn<'_>) -> Self {
        Self {
            allow_rules: if turn.confined { Vec::new() } else { super::projects_allow_rules(turn) },
            next_turn_by: None,
            before_steer: None,
            prompt: turn.guarded_prompt(),
            gate: Gate::of_trust(turn),
            servers: turn.work.mcp.keys().cloned().collect(),
            has_allowance: !turn.work.allowance.is_unbounded(),
            before: None,
            asked: 0,
            answered: 0,
            pause: None,
            asked_at: Instant::now(),
            held: VecDeque::new(),
            steers: VecDeque::new(),
        }
    }

    /// Only claude's own count has its subagents' last replies, all output tokens, and the cost.
    fn ask_for_usage(&mut self, events: &mut Events) {
        self.asked += 1;
        self.asked_at = Instant::now();
        events.send(&request(
            &self.asked.to_string(),
            &json!({ "subtype": "get_usage", "skip_behaviors": true }),
        ));
    }

    /// Returns whether it has asked. An older claude has no answer.
    fn ask_if_due(&mut self, events: &mut Events) -> bool {
        let is_due = self.before.is_some()
            && self.pause.is_none_or(|pause| self.asked_at.elapsed() >= pause);
        if is_due {
            self.ask_for_usage(events);
        }
        is_due
    }

    fn take_response(&mut self, response: &Value, summary: &mut Summary, events: &mut Events) {
        let Some(id) = response["request_id"].as_str() else { return };
        if id == GREETING && response["subtype"] == "error" && self.gate.has_rules() {
            return summary.give_up(
                format!("it takes no hook to enforce trust: {}", response["error"]),
                None,
            );
        }
        // claude also echoes our own responses.
        let Some(number) =
            id.parse().ok().filter(|number| (self.answered + 1..=self.asked).contains(number))
        else {
            return;
        };
        self.answered = number;
        let totals = &response["response"]["session"]["model_usage"];
        if number == 1 && totals.is_object() {
            self.before = Some(by_model(totals));
        } else {
            self.settle(totals, summary);
        }
        if response["response"]["rate_limits_available"] == true {
            self.pause = Some(SUBSCRIBERS_PAUSE);
        }
        while let Some((_, answer)) = self.held.pop_front_if(|(awaited, _)| *awaited <= number) {
            events.send(&answer);
        }
    }

    /// `totals` run on over the whole conversation.
    fn settle(&self, totals: &Value, summary: &mut Summary) {
        let Some(before) = self.before.as_ref().filter(|_| totals.is_object()) else { return };
        summary.usage.clear();
        summary.unsettled.clear();
        for mut used in by_model(totals) {
            if let Some(earlier) = before.iter().find(|earlier| earlier.model == used.model) {
                used.tokens = used.tokens.minus(earlier.tokens);
                let paid = earlier.cost_micro_usd.unwrap_or(0);
                used.cost_micro_usd = used.cost_micro_usd.map(|cost| cost.saturating_sub(paid));
            }
            summary.spend(used);
        }
    }

    fn answer(&mut self, line: &Value, events: &mut Events) {
        let (id, asked) =
            (line["request_id"].as_str().filter(|id| id.len() <= MAX_NAME_BYTES), &line["request"]);
        if asked["subtype"] != "hook_callback" {
            let response = json!({ "subtype": "error", "request_id": id, "error": "nobody is there to answer" });
            return events.send(&json!({ "type": "control_response", "response": response }));
        }
        let decision = self.refusal(&asked["input"]).map_or(json!({}), |reason| {
            json!({ "hookSpecificOutput": {
                "hookEventName": "PreToolUse", "permissionDecision": "deny", "permissionDecisionReason": reason,
            } })
        });
        let response = json!({ "subtype": "success", "request_id": id, "response": decision });
        let answer = json!({ "type": "control_response", "response": response });
        if self.ask_if_due(events) && self.has_allowance {
            self.held.push_back((self.asked, answer));
        } else {
            events.send(&answer);
        }
    }

    fn refusal(&self, call: &Value) -> Option<String> {
        let (tool, input) = (call["tool_name"].as_str().unwrap_or_default(), &call["tool_input"]);
        if matches!(tool, "Agent" | "Task") && input["isolation"].is_string() {
            return Some("Only this folder's files are kept, so a subagent has to work here. Leave `isolation` out.".to_owned());
        }
        self.gate.refusal(match input["command"].as_str() {
            _ if FILE_TOOLS.contains(&tool) => Action::Read,
            Some(command) => Action::Run(command),
            None => Action::Other,
        })
    }

    /// Without its tools the agent would guess, and might still claim success.
    fn check_servers(&self, init: &Value, summary: &mut Summary) {
        let is_down = |server: &&Value| {
            self.servers.iter().any(|name| server["name"] == **name)
                && !matches!(server["status"].as_str(), Some("connected" | "pending"))
        };
        if let Some(server) = items(&init["mcp_servers"]).iter().find(is_down) {
            let (name, status) = (&server["name"], &server["status"]);
            summary.give_up(format!("the MCP server {name} did not start ({status}); check its `command` or `url`, and its `secrets`"), None);
        }
    }
}

impl Peer for Control {
    fn open(&mut self, events: &mut Events) {
        let hooks = json!({ "PreToolUse": [{ "hookCallbackIds": ["gate"] }] });
        events.send(&request(GREETING, &json!({ "subtype": "initialize", "hooks": hooks })));
        if !self.allow_rules.is_empty() {
            let settings = json!({ "permissions": { "allow": self.allow_rules } });
            events.send(&request(
                "rules",
                &json!({ "subtype": "apply_flag_settings", "settings": settings }),
            ));
        }
        self.ask_for_usage(events);
        events.send(&message(&std::mem::take(&mut self.prompt)));
    }

    fn read(&mut self, line: &Value, summary: &mut Summary, events: &mut Events) {
        match line["type"].as_str() {
            Some("control_response") => self.take_response(&line["response"], summary, events),
            Some("control_request") => self.answer(line, events),
            Some("system") if line["subtype"] == "init" => self.check_servers(line, summary),
            // A reply's own line has too few output tokens and no cost, and the true count is a moment away.
            Some("assistant") if self.before.is_some() && self.pause.is_none() => {
                summary.unsettled.clear()
            }
            Some("user") if !summary.ended => drop(self.ask_if_due(events)),
            Some("command_lifecycle") if line["state"] == "started" => {
                if let Some((_, text)) =
                    self.steers.pop_front_if(|(id, _)| line["command_uuid"] == **id)
                {
                    events.push(StepKind::Steer { text });
                    // A real answer to the steer replaces the earlier result, and with it any verdict.
                    if self.next_turn_by.take().is_some() {
                        self.before_steer = summary.message.take().zip(Some(summary.tool_calls));
                        summary.results -= 1;
                    }
                }
            }
            Some("result") => {
                self.settle(&line["modelUsage"], summary);
                if let Some((reply, calls)) = self.before_steer.take()
                    && calls == summary.tool_calls
                {
                    summary.keep_unless_answered(reply);
                }
                if self.steers.is_empty() || summary.error.is_some() {
                    events.close_input();
                } else {
                    // The steer came too late for that turn, so claude begins another with it.
                    summary.ended = false;
                    self.next_turn_by = Some(Instant::now() + STEER_BOUND);
                }
            }
            _ => {}
        }
    }

    fn steer(&mut self, text: &str, events: &mut Events) -> bool {
        let (id, mut message) = (Uuid::new_v4().to_string(), message(&steering(text)));
        message["uuid"] = id.as_str().into();
        events.send(&message);
        self.steers.push_back((id, text.to_owned()));
        true
    }

    fn wakes_at(&self) -> Option<Instant> {
        self.next_turn_by
    }

    fn wake(&mut self, summary: &mut Summary, events: &mut Events) {
        self.next_turn_by = None;
        summary.ended = true;
        events.close_input();
    }
}

fn request(id: &str, request: &Value) -> Value {
    json!({ "type": "control_request", "request_id": id, "request": request })
}

fn message(text: &str) -> Value {
    json!({ "type": "user", "message": { "role": "user", "content": text } })
}

fn by_model(totals: &Value) -> Vec<Usage> {
    let mut all = Vec::new();
    for (model, used) in totals.as_object().into_iter().flatten() {
        add_usage(&mut all, stream::usage(model, used));
    }
    all
}
