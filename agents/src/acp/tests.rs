//! The client, against agents that differ from the recorded one.

use hexfleet_kernel::attempt::{AgentWork, Conversation};
use hexfleet_kernel::config::{McpServer, Worker, WorkerKind};
use hexfleet_kernel::spend::Totals;
use hexfleet_protocol::transcript::StepKind;
use serde_json::{Value, json};

use crate::testing::{sent, speaking, turn};
use crate::{Session, Turn};

struct Agent {
    session: Session,
    /// The last message that it was sent.
    asked: Value,
}

impl Agent {
    fn greeted(work: AgentWork, conversation: Option<&Conversation>, abilities: &Value) -> Self {
        let work =
            AgentWork { worker: Worker { kind: WorkerKind::Acp, ..work.worker.clone() }, ..work };
        let mut session =
            speaking(&Turn { conversation, ..turn(&work, "TASK", &Default::default()) });
        let mut agent = Self { asked: sent(&mut session).remove(0), session };
        agent.answer(&json!({ "protocolVersion": 1, "agentCapabilities": abilities }));
        agent
    }

    fn prompted(work: AgentWork) -> Self {
        let mut agent = Self::greeted(work, None, &json!({}));
        agent.answer(&json!({ "sessionId": "s" }));
        agent
    }

    fn print(&mut self, line: &Value) -> &mut Self {
        self.session.handle_output(format!("{line}\n").as_bytes());
        self.listen()
    }

    fn listen(&mut self) -> &mut Self {
        self.asked = sent(&mut self.session).pop().unwrap_or(self.asked.take());
        self
    }

    fn answer(&mut self, result: &Value) -> &mut Self {
        self.print(&json!({ "id": self.asked["id"], "result": result }))
    }

    fn update(&mut self, update: &Value) -> &mut Self {
        self.print(&json!({ "method": "session/update", "params": { "sessionId": "s", "update": update } }))
    }

    fn say(&mut self, text: &str) -> &mut Self {
        self.update(&json!({ "sessionUpdate": "agent_message_chunk", "content": { "type": "text", "text": text } }))
    }
}

#[test]
fn what_is_replayed_before_or_after_a_load_is_never_taken_for_the_new_reply() {
    let earlier = Conversation::new(WorkerKind::Acp, "s".to_owned());
    let mut agent =
        Agent::greeted(AgentWork::default(), Some(&earlier), &json!({ "loadSession": true }));
    agent.say("VERDICT: early").answer(&Value::Null).say("VERDICT: late");
    assert_eq!(agent.asked["method"], "session/load");

    agent.session.wake();
    let usage = json!({ "totalTokens": 130, "inputTokens": 110, "outputTokens": 20 });
    agent.listen().answer(&json!({ "stopReason": "end_turn", "usage": usage }));
    let (summary, events) = agent.session.finish();
    assert_eq!((&summary.message, summary.ended, events), (&None, true, Vec::new()));
    assert_eq!(Totals::of(&summary.spent()).tokens, 130);
}

#[test]
fn a_load_that_never_ends_is_given_up_without_a_conversation() {
    let earlier = Conversation::new(WorkerKind::Acp, "s".to_owned());
    let mut agent =
        Agent::greeted(AgentWork::default(), Some(&earlier), &json!({ "loadSession": true }));
    agent.session.wake();
    let summary = agent.session.summary();
    assert_eq!((summary.is_futile, &summary.conversation), (true, &None));
}

#[test]
fn an_agent_that_cannot_load_has_no_conversation_in_which_to_be_reminded() {
    let mut agent = Agent::prompted(AgentWork::default());
    agent.say("One ").say("message.").answer(&json!({ "stopReason": "end_turn" }));
    let summary = agent.session.finish().0;
    assert_eq!((summary.message.as_deref(), summary.conversation), (Some("One message."), None));
}

#[test]
fn only_the_end_of_a_turn_is_a_result() {
    for reason in ["max_tokens", "max_turn_requests", "refusal", "cancelled", "tired"] {
        let mut agent = Agent::prompted(AgentWork::default());
        agent.say("VERDICT: pass").answer(&json!({ "stopReason": reason }));
        assert!(
            agent.session.summary().error.as_ref().is_some_and(|error| error.contains(reason)),
            "{reason}"
        );
    }
}

#[test]
fn an_agent_that_is_wound_down_gives_its_usage_and_no_result() {
    let mut agent = Agent::prompted(AgentWork::default());
    let prompt = agent.asked["id"].clone();
    assert!(agent.session.wind_down());
    assert_eq!(agent.listen().asked["method"], "session/cancel");
    let usage = json!({ "totalTokens": 3, "inputTokens": 2, "outputTokens": 1 });
    agent.print(&json!({ "id": prompt, "result": { "stopReason": "end_turn", "usage": usage } }));
    let summary = agent.session.finish().0;
    assert_eq!((summary.ended, Totals::of(&summary.spent()).tokens), (false, 3));
}

#[test]
fn a_call_is_allowed_only_once_and_one_that_never_asked_is_noted() {
    let mut agent = Agent::prompted(AgentWork { read_only: true, ..AgentWork::default() });
    let option = |kind: &str| json!({ "optionId": kind, "name": kind, "kind": kind });
    for (kind, options, chosen) in [
        ("execute", ["allow_always", "allow_once"], json!("allow_once")),
        ("execute", ["allow_always", "reject_once"], json!("reject_once")),
        ("edit", ["allow_once", "reject_once"], json!("reject_once")),
        ("delete", ["allow_once", "reject_always"], Value::Null),
    ] {
        let params = json!({ "sessionId": "s", "toolCall": { "toolCallId": kind, "kind": kind }, "options": options.map(option) });
        agent.print(&json!({ "id": 0, "method": "session/request_permission", "params": params }));
        assert_eq!(agent.asked["result"]["outcome"]["optionId"], chosen, "{kind} {options:?}");
    }
    agent.print(&json!({ "id": "x", "method": "fs/write_text_file", "params": {} }));
    assert_eq!(agent.asked["error"]["code"], -32601);

    agent.update(&json!({ "sessionUpdate": "tool_call", "toolCallId": "1", "title": "t", "kind": "move", "status": "completed" }));
    assert!(
        agent.session.summary().notes.first().unwrap().starts_with("it used move without asking")
    );
}

#[test]
fn a_model_is_chosen_among_those_on_offer() {
    let choices =
        json!([{ "value": "small", "name": "Small" }, { "value": "large", "name": "Large" }]);
    let option = json!({ "id": "m", "name": "Model", "category": "model", "type": "select", "currentValue": "small", "options": choices });
    let open = |model: &str| {
        let worker = Worker { model: Some(model.to_owned()), ..Worker::default() };
        let mut agent =
            Agent::greeted(AgentWork { worker, ..AgentWork::default() }, None, &json!({}));
        agent.answer(&json!({ "sessionId": "s", "configOptions": [option] }));
        agent
    };
    assert_eq!(open("small").asked["method"], "session/prompt");
    assert_eq!(
        open("large").asked["params"],
        json!({ "sessionId": "s", "configId": "m", "value": "large" })
    );
    assert!(
        open("larg").session.summary().error.as_ref().unwrap().contains("did you mean `large`")
    );
}

#[test]
fn a_server_by_url_goes_only_to_an_agent_that_takes_one() {
    let server = McpServer { url: Some("https://notes/mcp".to_owned()), ..McpServer::default() };
    let work = AgentWork { mcp: [("notes".to_owned(), server)].into(), ..AgentWork::default() };
    let able = Agent::greeted(work.clone(), None, &json!({ "mcpCapabilities": { "http": true } }));
    assert_eq!(able.asked["params"]["mcpServers"][0]["url"], "https://notes/mcp");
    assert!(Agent::greeted(work, None, &json!({})).session.summary().is_futile);
}

#[test]
fn a_steer_before_any_reply_comes_with_the_task_and_both_turns_count() {
    let mut agent = Agent::prompted(AgentWork::default());
    let usage = json!({ "totalTokens": 3, "inputTokens": 2, "outputTokens": 1 });
    for (steer, has_task) in [("LEFT", true), ("RIGHT", false)] {
        let prompt = agent.asked["id"].clone();
        assert!(agent.session.steer(steer));
        agent.print(
            &json!({ "id": prompt, "result": { "stopReason": "cancelled", "usage": usage } }),
        );
        let sent = agent.asked["params"]["prompt"].to_string();
        assert_eq!((sent.contains(steer), sent.contains("TASK")), (true, has_task));
        agent.say("At work.");
    }
    assert_eq!(Totals::of(&agent.session.summary().spent()).tokens, 6);
}

#[test]
fn the_final_message_is_whole_across_a_thought_a_last_call_and_the_result() {
    let thought = json!({ "sessionUpdate": "agent_thought_chunk", "content": { "type": "text", "text": "Hm." } });
    let call = json!({ "sessionUpdate": "tool_call", "toolCallId": "1", "title": "t", "status": "completed" });
    let mut agent = Agent::prompted(AgentWork::default());
    agent.say("I will look.").update(&call).say("One fault.").update(&thought).say("Another.");
    agent.update(&call).say("VERDICT: f").answer(&json!({ "stopReason": "end_turn" })).say("ail");
    let message = agent.session.finish().0.message;
    assert_eq!(message.as_deref(), Some("One fault.\n\nAnother.\n\nVERDICT: fail"));
}

#[test]
fn a_call_is_shown_with_the_input_that_comes_later() {
    let mut agent = Agent::prompted(AgentWork::default());
    let input = json!({ "command": "ls" });
    agent.update(&json!({ "sessionUpdate": "tool_call", "toolCallId": "1", "title": "t", "kind": "execute", "rawInput": {} }));
    agent.update(
        &json!({ "sessionUpdate": "tool_call_update", "toolCallId": "1", "rawInput": input }),
    );
    let steps = Vec::from_iter(agent.session.poll_events().into_iter().map(|event| event.kind));
    assert_eq!(steps, [StepKind::ToolCall { id: "1".into(), tool: "execute".into(), input }]);
}

#[test]
fn a_request_that_names_no_call_is_judged_by_those_that_wait() {
    let mut agent = Agent::prompted(AgentWork { read_only: true, ..AgentWork::default() });
    let options = ["allow_once", "reject_once"]
        .map(|kind| json!({ "optionId": kind, "name": kind, "kind": kind }));
    let params = json!({ "sessionId": "s", "toolCall": { "toolCallId": "confirm", "kind": "other" }, "options": options });
    for (kind, chosen) in [("read", "allow_once"), ("edit", "reject_once")] {
        agent.update(&json!({ "sessionUpdate": "tool_call", "toolCallId": kind, "title": "t", "kind": kind }));
        agent.print(&json!({ "id": 0, "method": "session/request_permission", "params": params }));
        assert_eq!(agent.asked["result"]["outcome"]["optionId"], chosen, "{kind}");
    }
}
