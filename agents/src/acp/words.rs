//! Puts an ACP agent's chunks together into messages and thoughts, and finds its final message.

use agent_client_protocol_schema::v1::{ContentChunk, MessageId};
use hexfleet_kernel::output::verdict;
use hexfleet_kernel::text::head_and_tail;

use super::calls::text_of;
use crate::{Events, Summary};

/// Of one message. A longer one keeps its head and tail.
const MESSAGE_BYTES: usize = 4 << 20;

#[derive(Default)]
pub(super) struct Words {
    /// The message or thought that is coming in.
    text: String,
    id: Option<MessageId>,
    is_thought: bool,
    has_called_since_message: bool,
}

impl Words {
    pub(super) fn add(
        &mut self,
        chunk: &ContentChunk,
        is_thought: bool,
        summary: &mut Summary,
        events: &mut Events,
    ) {
        if (is_thought, &chunk.message_id) != (self.is_thought, &self.id) {
            self.end(summary, events);
            (self.is_thought, self.id) = (is_thought, chunk.message_id.clone());
        }
        self.text += text_of(&chunk.content).unwrap_or_default();
        bound(&mut self.text);
    }

    pub(super) fn end_for_call(&mut self, summary: &mut Summary, events: &mut Events) {
        self.end(summary, events);
        self.has_called_since_message = true;
    }

    /// The protocol marks no message as the final one, so that is all that was said since the last
    /// tool call. A bare verdict also keeps what came before the call, which has its reasons.
    pub(super) fn end(&mut self, summary: &mut Summary, events: &mut Events) {
        let text = std::mem::take(&mut self.text);
        if self.is_thought {
            return events.reasoned(Some(&text));
        } else if text.trim().is_empty() {
            return;
        }
        events.said(Some(&text));
        let is_bare_verdict = !text.trim().contains('\n') && verdict::read(&text).is_some();
        let goes_on = !std::mem::take(&mut self.has_called_since_message) || is_bare_verdict;
        match &mut summary.message {
            Some(message) if goes_on => {
                message.push_str("\n\n");
                message.push_str(&text);
                bound(message);
            }
            message => *message = Some(text),
        }
    }
}

fn bound(text: &mut String) {
    if text.len() > 2 * MESSAGE_BYTES {
        *text = head_and_tail(text, MESSAGE_BYTES);
    }
}
