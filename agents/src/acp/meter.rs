//! What an ACP agent has used in one process.
//!
//! Its updates have totals of the whole session, also after a load. The tokens in a prompt's result
//! are those of that turn, except from an agent whose updates have totals of tokens too.

use agent_client_protocol_schema::v1 as acp;
use hexfleet_kernel::attempt::Conversation;
use hexfleet_kernel::spend::{Tokens, Usage};
use serde_json::Value;

use crate::{Summary, micro_usd};

#[derive(Default)]
pub(super) struct Meter {
    pub(super) model: String,
    /// The session's totals before the prompt.
    earlier_tokens: Tokens,
    earlier_cost: u64,
    /// The sum of the results of an agent that counts by the turn.
    of_turns: Tokens,
}

impl Meter {
    /// An agent need not repeat its totals when it loads a session, so those of the last turn stand in.
    pub(super) fn continue_from(&mut self, conversation: &Conversation) {
        self.earlier_tokens = conversation.tokens;
        self.earlier_cost = conversation.cost_micro_usd.unwrap_or(0);
    }

    /// `is_old` if the prompt has not been sent yet.
    pub(super) fn take_update(
        &mut self,
        update: &acp::UsageUpdate,
        is_old: bool,
        summary: &mut Summary,
    ) {
        summary.context_used = Some(update.used);
        summary.context_limit = Some(update.size);
        let dollars = update.cost.as_ref().filter(|cost| cost.currency == "USD");
        // A total that has fallen is that of an agent which counts afresh in each process.
        if let Some(cost) = dollars.and_then(|cost| micro_usd(&cost.amount.into())) {
            if is_old {
                self.earlier_cost = cost;
            } else if cost < self.earlier_cost {
                self.earlier_cost = 0;
            }
            summary.running_cost = Some(cost);
        }
        // The protocol has tokens only at a turn's end. Mistral Vibe adds them here, so they outlive a kill.
        let extra = |key: &str| update.meta.as_ref()?.get(key).and_then(Value::as_u64);
        if let Some((input, output)) = extra("promptTokens").zip(extra("completionTokens")) {
            let usage = acp::Usage::new(input.saturating_add(output), input, output);
            let total = tokens(&usage.cached_read_tokens(extra("cachedTokens")));
            if is_old {
                self.earlier_tokens = total;
            }
            summary.running_total = Some(total);
        }
        self.count(summary);
    }

    pub(super) fn take_result(&mut self, usage: &acp::Usage, summary: &mut Summary) {
        match &mut summary.running_total {
            Some(total) => *total = tokens(usage),
            None => self.of_turns = self.of_turns.plus(tokens(usage)),
        }
        self.count(summary);
    }

    fn count(&self, summary: &mut Summary) {
        let tokens =
            summary.running_total.map_or(self.of_turns, |total| total.minus(self.earlier_tokens));
        let cost = summary.running_cost.map(|total| total.saturating_sub(self.earlier_cost));
        summary.usage.clear();
        // An agent gives 0 for a model whose price it does not know.
        summary.spend(Usage::new(&self.model, tokens, cost.filter(|&cost| cost > 0)));
    }
}

/// Some agents count what was cached among their input, and thought among their output. The total tells.
fn tokens(usage: &acp::Usage) -> Tokens {
    let [read, written, thought] =
        [usage.cached_read_tokens, usage.cached_write_tokens, usage.thought_tokens]
            .map(|count| count.unwrap_or(0));
    let cached = read.saturating_add(written);
    let beyond =
        usage.total_tokens.saturating_sub(usage.input_tokens.saturating_add(usage.output_tokens));
    let (input_tokens, beyond) = match beyond.checked_sub(cached) {
        Some(beyond) => (usage.input_tokens, beyond),
        None => (usage.input_tokens.saturating_sub(cached), beyond),
    };
    Tokens {
        input_tokens,
        output_tokens: usage.output_tokens.saturating_add(beyond.min(thought)),
        cache_read_tokens: read,
        cache_write_tokens: written,
        reasoning_tokens: thought,
    }
}
