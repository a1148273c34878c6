//! The client's side of one turn: it greets the agent, opens a session, and sends the prompt.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use agent_client_protocol_schema::ProtocolVersion;
use agent_client_protocol_schema::v1::{
    self as acp, AGENT_METHOD_NAMES as AGENT, CLIENT_METHOD_NAMES as CLIENT, ErrorCode, McpServer,
    RequestPermissionOutcome, SessionId, SessionUpdate, StopReason,
};
use hexfleet_kernel::attempt::Conversation;
use hexfleet_kernel::text::paragraphs;
use hexfleet_protocol::transcript::StepKind;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::calls::Calls;
use super::meter::Meter;
use super::settings::{self, Setting, Wanted};
use super::words::Words;
use crate::gate::Gate;
use crate::{Events, Peer, Refusal, Summary, Turn, steering};

/// Some agents go on replaying a session after they have said that it is loaded. The prompt waits
/// until they have been quiet for this long, so that no old verdict is taken for the new one.
const REPLAY_PAUSE: Duration = Duration::from_millis(500);
/// An agent that was killed within a turn may never finish loading that session.
const LOAD_BOUND: Duration = Duration::from_secs(60);
/// Some agents send a turn's last words just after its result, so their stdin stays open for this long.
const LAST_WORDS_PAUSE: Duration = Duration::from_millis(250);
/// Mistral Vibe retries without end. From this many tries on, the slot is better used elsewhere.
const MAX_RETRIES: u32 = 4;

pub(super) struct Client {
    folder: PathBuf,
    servers: Vec<McpServer>,
    conversation: Option<Conversation>,
    needs_conversation: bool,
    wanted: Wanted,
    /// It is kept until the agent has shown that it has it.
    prompt: String,

    stage: Stage,
    /// The id of the request whose response is awaited.
    request: u64,
    session: Option<SessionId>,
    can_continue: bool,
    settings: VecDeque<Setting>,
    calls: Calls,
    meter: Meter,
    words: Words,
    retries: u32,
    /// The prompt has been cancelled for these.
    steers: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Greeting,
    Opening,
    /// Until this time, which each update puts off.
    Loading(Instant),
    Configuring,
    AwaitingQuiet(Instant),
    Prompting,
    /// The prompt has been cancelled, since the attempt is being stopped.
    WindingDown,
    /// The turn has its result, and its last words are awaited until this time.
    Trailing(Instant),
    Ended,
}

impl Client {
    pub(super) fn new(turn: &Turn<'_>) -> Self {
        let (work, gate) = (turn.work, Gate::of_all(turn));
        // An agent that waits for our answer can be stopped before its next reply.
        let must_ask = gate.has_rules() || !work.allowance.is_unbounded();
        Self {
            folder: turn.folder.to_owned(),
            servers: super::mcp_servers(turn),
            conversation: turn.conversation.cloned(),
            needs_conversation: work.keep_conversation && !work.may_lose_conversation,
            wanted: Wanted {
                model: work.worker.model.clone(),
                effort: work.effort.clone(),
                must_ask,
            },
            prompt: turn.guarded_prompt(),
            stage: Stage::Greeting,
            request: 0,
            session: None,
            can_continue: false,
            settings: VecDeque::new(),
            calls: Calls::new(gate),
            meter: Meter::default(),
            words: Words::default(),
            retries: 0,
            steers: Vec::new(),
        }
    }

    fn ask(&mut self, stage: Stage, method: &str, params: &impl Serialize, events: &mut Events) {
        self.stage = stage;
        self.request += 1;
        events.send(
            &json!({ "jsonrpc": "2.0", "id": self.request, "method": method, "params": params }),
        );
    }

    /// An error ends the turn.
    fn take_result(
        &mut self,
        result: &Value,
        summary: &mut Summary,
        events: &mut Events,
    ) -> Result<(), String> {
        match self.stage {
            Stage::Greeting => self.open_session(result, summary, events),
            Stage::Opening | Stage::Loading(_) => self.configure(result, summary, events),
            Stage::Configuring => {
                self.go_on(events);
                Ok(())
            }
            Stage::Prompting => {
                self.end_prompt(&parse(result)?, summary, events);
                Ok(())
            }
            Stage::WindingDown => {
                let usage =
                    parse::<acp::PromptResponse>(result).ok().and_then(|response| response.usage);
                usage.iter().for_each(|usage| self.meter.take_result(usage, summary));
                events.close_input();
                Ok(())
            }
            Stage::AwaitingQuiet(_) | Stage::Trailing(_) | Stage::Ended => Ok(()),
        }
    }

    fn open_session(
        &mut self,
        greeting: &Value,
        summary: &mut Summary,
        events: &mut Events,
    ) -> Result<(), String> {
        let version = &greeting["protocolVersion"];
        if *version != json!(ProtocolVersion::V1) {
            return Err(format!(
                "it speaks version {version} of the Agent Client Protocol, and hexfleet speaks version 1; use a release of it that does"
            ));
        }
        let greeting: acp::InitializeResponse = parse(greeting)?;
        let able = greeting.agent_capabilities;
        summary.cli_version = greeting.agent_info.map(|agent| agent.version);
        if !able.mcp_capabilities.http
            && self.servers.iter().any(|server| matches!(server, McpServer::Http(_)))
        {
            return Err("it takes no MCP server by `url`; give the server a `command`".to_owned());
        }
        let resumes = able.session_capabilities.resume.is_some();
        self.can_continue = resumes || able.load_session;
        if self.needs_conversation && !self.can_continue {
            summary
                .note("it cannot load a session, so each of its attempts starts afresh".to_owned());
        }

        let (folder, servers) = (self.folder.clone(), std::mem::take(&mut self.servers));
        let Some(conversation) = self.conversation.take() else {
            let request = acp::NewSessionRequest::new(folder).mcp_servers(servers);
            self.ask(Stage::Opening, AGENT.session_new, &request, events);
            return Ok(());
        };
        let id = self.session.insert(SessionId::new(conversation.id.as_str())).clone();
        self.meter.continue_from(&conversation);
        self.conversation = Some(conversation);
        let loading = Stage::Loading(Instant::now() + LOAD_BOUND);
        if resumes {
            let request = acp::ResumeSessionRequest::new(id, folder).mcp_servers(servers);
            self.ask(loading, AGENT.session_resume, &request, events);
        } else if able.load_session {
            let request = acp::LoadSessionRequest::new(id, folder).mcp_servers(servers);
            self.ask(loading, AGENT.session_load, &request, events);
        } else {
            return Err("it cannot load a session".to_owned());
        }
        Ok(())
    }

    fn configure(
        &mut self,
        opened: &Value,
        summary: &mut Summary,
        events: &mut Events,
    ) -> Result<(), String> {
        if self.session.is_none() {
            self.session = Some(parse::<acp::NewSessionResponse>(opened)?.session_id);
        }
        // Every way of opening a session answers with these fields, or with nothing.
        let offered = parse::<Option<acp::LoadSessionResponse>>(opened)?.unwrap_or_default();
        summary.conversation =
            self.session.as_ref().filter(|_| self.can_continue).map(SessionId::to_string);
        let options = offered.config_options.unwrap_or_default();
        let (settings, model) = settings::choose(&self.wanted, &options, offered.modes.as_ref())?;
        self.settings = settings.into();
        self.meter.model = model.unwrap_or("acp".to_owned());
        self.go_on(events);
        Ok(())
    }

    /// Sends the next setting, or else the prompt.
    fn go_on(&mut self, events: &mut Events) {
        let Some(session) = self.session.clone() else { return };
        match self.settings.pop_front() {
            Some(Setting::Option(id, value)) => {
                let request = acp::SetSessionConfigOptionRequest::new(session, id, value.as_str());
                self.ask(Stage::Configuring, AGENT.session_set_config_option, &request, events);
            }
            Some(Setting::Mode(mode)) => {
                let request = acp::SetSessionModeRequest::new(session, mode);
                self.ask(Stage::Configuring, AGENT.session_set_mode, &request, events);
            }
            None if self.conversation.take().is_some() => {
                self.stage = Stage::AwaitingQuiet(Instant::now() + REPLAY_PAUSE);
            }
            None => {
                let request = acp::PromptRequest::new(session, vec![self.prompt.as_str().into()]);
                self.ask(Stage::Prompting, AGENT.session_prompt, &request, events);
            }
        }
    }

    fn end_prompt(
        &mut self,
        response: &acp::PromptResponse,
        summary: &mut Summary,
        events: &mut Events,
    ) {
        response.usage.iter().for_each(|usage| self.meter.take_result(usage, summary));
        if !self.steers.is_empty() {
            return self.prompt_with_steers(summary, events);
        }
        summary.refusal = None;
        summary.error = match response.stop_reason {
            StopReason::EndTurn => None,
            StopReason::Refusal => Some("its model would not go on (refusal)".to_owned()),
            other => Some(format!(
                "its turn was cut off ({})",
                json!(other).as_str().unwrap_or_default()
            )),
        };
        summary.ended = true;
        self.stage = Stage::Trailing(Instant::now() + LAST_WORDS_PAUSE);
    }

    fn prompt_with_steers(&mut self, summary: &mut Summary, events: &mut Events) {
        self.words.end(summary, events);
        self.prompt =
            paragraphs([std::mem::take(&mut self.prompt), steering(&self.steers.join("\n\n"))]);
        self.steers.drain(..).for_each(|text| events.push(StepKind::Steer { text }));
        summary.message = None;
        self.go_on(events);
    }

    /// Cancels the prompt, unless that has been done. Returns whether one is under way.
    fn cancel(&self, events: &mut Events) -> bool {
        let Some(session) = self.session.clone().filter(|_| self.stage == Stage::Prompting) else {
            return false;
        };
        if self.steers.is_empty() {
            let cancel = acp::CancelNotification::new(session);
            events.send(
                &json!({ "jsonrpc": "2.0", "method": AGENT.session_cancel, "params": cancel }),
            );
        }
        true
    }

    fn end(&mut self, summary: &mut Summary, events: &mut Events) {
        self.stage = Stage::Ended;
        summary.ended = true;
        events.close_input();
    }

    fn take_error(&mut self, error: &Value, summary: &mut Summary, events: &mut Events) {
        self.words.end(summary, events);
        // Some agents answer a prompt that was cancelled with an error.
        if self.stage == Stage::WindingDown {
            return events.close_input();
        } else if self.stage == Stage::Prompting && !self.steers.is_empty() {
            return self.prompt_with_steers(summary, events);
        }
        let (said, code) = match acp::Error::deserialize(error) {
            Ok(acp::Error { message, data: None | Some(Value::Null), code, .. }) => {
                (message, Some(code))
            }
            Ok(acp::Error { message, data: Some(data), code, .. }) => {
                (format!("{message}: {data}"), Some(code))
            }
            Err(_) => (error.to_string(), None),
        };
        summary.refusal = match code {
            Some(ErrorCode::AuthRequired) => Some(Refusal::Credentials),
            _ => Refusal::in_prose(&said).filter(|refusal| {
                self.stage == Stage::Prompting || *refusal == Refusal::Credentials
            }),
        };
        summary.error = Some(said);
        self.end(summary, events);
    }

    fn take_update(&mut self, params: &Value, summary: &mut Summary, events: &mut Events) {
        match &mut self.stage {
            Stage::AwaitingQuiet(until) => *until = Instant::now() + REPLAY_PAUSE,
            Stage::Loading(until) => *until = Instant::now() + LOAD_BOUND,
            _ => {}
        }
        let Ok(acp::SessionNotification { session_id, update, .. }) = parse(params) else { return };
        if self.session.as_ref().is_some_and(|own| *own != session_id) {
            return;
        }
        match update {
            SessionUpdate::UsageUpdate(usage) => {
                let is_old = !matches!(
                    self.stage,
                    Stage::Prompting | Stage::WindingDown | Stage::Trailing(_) | Stage::Ended
                );
                self.meter.take_update(&usage, is_old, summary);
            }
            SessionUpdate::AgentMessageChunk(chunk) if matches!(self.stage, Stage::Trailing(_)) => {
                self.words.add(&chunk, false, summary, events)
            }
            _ if self.stage != Stage::Prompting => {}
            SessionUpdate::AgentMessageChunk(chunk) => {
                self.note_reply();
                self.words.add(&chunk, false, summary, events)
            }
            SessionUpdate::AgentThoughtChunk(chunk) => {
                self.note_reply();
                self.words.add(&chunk, true, summary, events)
            }
            SessionUpdate::ToolCall(call) => {
                self.words.end_for_call(summary, events);
                self.note_reply();
                self.calls.update(&call.into(), summary, events);
            }
            SessionUpdate::Plan(plan) => {
                let steps = Vec::from_iter(plan.entries.iter().map(|entry| entry.content.as_str()));
                events.notice(Some(&format!("its plan: {}", steps.join("; "))));
            }
            SessionUpdate::ToolCallUpdate(update) => self.calls.update(&update, summary, events),
            _ => {}
        }
    }

    /// The model has answered.
    fn note_reply(&mut self) {
        self.retries = 0;
        self.prompt.clear();
    }

    /// We offer no files and no terminal, so an agent has only this to ask.
    fn answer(
        &mut self,
        method: &str,
        params: &Value,
        summary: &mut Summary,
        events: &mut Events,
    ) -> Result<Value, acp::Error> {
        if method != CLIENT.session_request_permission {
            return Err(acp::Error::method_not_found());
        }
        let request = parse(params).map_err(|why| acp::Error::invalid_params().data(why))?;
        self.words.end(summary, events);
        let outcome = if self.stage == Stage::Prompting && self.steers.is_empty() {
            self.calls.decide(&request, events)
        } else {
            RequestPermissionOutcome::Cancelled
        };
        Ok(json!(acp::RequestPermissionResponse::new(outcome)))
    }

    fn take_retry(&mut self, params: &Value, summary: &mut Summary, events: &mut Events) {
        let [category, detail] =
            ["category", "detail"].map(|key| params[key].as_str().unwrap_or_default());
        let said = format!("{category} ({detail})");
        events.notice(Some(&format!("retrying after an error: {said}")));
        self.retries += 1;
        let status = detail.strip_prefix("HTTP ").and_then(|status| status.parse().ok());
        let refusal = Refusal::of(status, &said).or(Refusal::of_connection(&said));
        summary.retry(refusal, said, self.retries >= MAX_RETRIES);
    }
}

impl Peer for Client {
    fn open(&mut self, events: &mut Events) {
        let client = acp::Implementation::new("hexfleet", env!("CARGO_PKG_VERSION"));
        let request = acp::InitializeRequest::new(ProtocolVersion::V1).client_info(client);
        self.ask(Stage::Greeting, AGENT.initialize, &request, events);
    }

    fn read(&mut self, line: &Value, summary: &mut Summary, events: &mut Events) {
        let params = &line["params"];
        match (line["method"].as_str(), &line["id"]) {
            (Some(method), Value::Null) if method == CLIENT.session_update => {
                self.take_update(params, summary, events)
            }
            (Some("_session/retrying"), Value::Null) => self.take_retry(params, summary, events),
            (Some(_), Value::Null) => {}
            (Some(method), id) => {
                let answer = match self.answer(method, params, summary, events) {
                    Ok(result) => json!({ "jsonrpc": "2.0", "id": id, "result": result }),
                    Err(error) => json!({ "jsonrpc": "2.0", "id": id, "error": error }),
                };
                events.send(&answer);
            }
            (None, id) if *id != self.request || summary.ended || self.stage == Stage::Ended => {}
            (None, _) if !line["error"].is_null() => {
                self.take_error(&line["error"], summary, events)
            }
            (None, _) => {
                if let Err(why) = self.take_result(&line["result"], summary, events) {
                    self.stage = Stage::Ended;
                    summary.give_up(why, None);
                }
            }
        }
    }

    /// Version 1 has no way to steer, so the prompt is cancelled, and another follows.
    fn steer(&mut self, text: &str, events: &mut Events) -> bool {
        let is_prompting = self.cancel(events);
        if is_prompting {
            self.steers.push(text.to_owned());
        }
        is_prompting
    }

    fn wakes_at(&self) -> Option<Instant> {
        if let Stage::AwaitingQuiet(until) | Stage::Loading(until) | Stage::Trailing(until) =
            self.stage
        {
            Some(until)
        } else {
            None
        }
    }

    fn wake(&mut self, summary: &mut Summary, events: &mut Events) {
        if let Stage::AwaitingQuiet(_) = self.stage {
            self.go_on(events);
        } else if let Stage::Trailing(_) = self.stage {
            self.words.end(summary, events);
            self.end(summary, events);
        } else if let Stage::Loading(_) = self.stage {
            self.stage = Stage::Ended;
            summary.give_up(
                format!("it did not load its session within {} s", LOAD_BOUND.as_secs()),
                None,
            );
        }
    }

    /// An agent that is killed within a turn may leave a session that it cannot load.
    fn wind_down(&mut self, events: &mut Events) -> bool {
        let is_prompting = self.cancel(events);
        if is_prompting {
            self.stage = Stage::WindingDown;
        }
        is_prompting
    }

    fn close(&mut self, summary: &mut Summary, events: &mut Events) {
        self.words.end(summary, events);
        if self.stage == Stage::Greeting {
            summary.note("it never answered `initialize`; check that its `command` starts it as an ACP agent".to_owned());
        }
    }
}

fn parse<'a, T: Deserialize<'a>>(value: &'a Value) -> Result<T, String> {
    T::deserialize(value)
        .map_err(|error| format!("its message is not one of the Agent Client Protocol: {error}"))
}
