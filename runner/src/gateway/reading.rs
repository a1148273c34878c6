//! What a reply says of its own usage, in each API's convention.

use hexfleet_kernel::spend::Tokens;
use serde_json::Value;

use super::reach::items;
use super::route::Api;

/// Ends a chat's stream.
const DONE: &str = "[DONE]";

#[derive(Debug, Default)]
pub(super) struct Reading {
    pub(super) model: Option<String>,
    /// The latest count. It may still grow, unless the reading `is_final`.
    pub(super) tokens: Option<Tokens>,
    pub(super) is_final: bool,
    /// A compaction, an advisor or a fallback has had a part in it.
    pub(super) has_several_passes: bool,
    /// The provider has said that it gave the reply up.
    pub(super) has_failed: bool,
    /// How much of a stream has come.
    pub(super) streamed_bytes: u64,
    has_output: bool,
    /// A chat has said why it ended.
    has_finished: bool,
}

impl Reading {
    /// For a request that the provider has turned down, or has never had.
    pub(super) fn free() -> Self {
        Self { is_final: true, ..Self::default() }
    }

    /// Takes the body of a reply that is no stream.
    pub(super) fn take_whole(&mut self, api: Api, body: &str) {
        let reply: Value = serde_json::from_str(body).unwrap_or_default();
        self.count(api, &reply);
        // Some proxies send a provider's error with the status 200.
        self.is_final = self.tokens.is_some() || reply["error"].is_object();
    }

    /// Takes the data of one event of a stream. Returns whether that is a chat's chunk with only its usage.
    pub(super) fn take_event(&mut self, api: Api, data: &str) -> bool {
        self.streamed_bytes += data.len() as u64;
        if data == DONE {
            self.is_final |= self.tokens.is_some();
            return false;
        }
        // Most events are pieces of text, which are not worth parsing.
        let signs = ["\"usage\"", "\"error\"", "message_stop"];
        if self.has_output && !signs.iter().any(|sign| data.contains(sign)) {
            return false;
        }
        let event: Value = serde_json::from_str(data).unwrap_or_default();
        let kind = event["type"].as_str().unwrap_or_default();
        let holder = event.get("message").or(event.get("response")).unwrap_or(&event);
        let has_usage = self.count(api, holder);
        let is_usage_chunk = api == Api::Chat && has_usage && items(&event["choices"]).is_empty();
        let is_last = match kind {
            // A message may have several deltas, each with its count so far.
            "message_delta" => has_usage && event["delta"]["stop_reason"].is_string(),
            "message_stop" => self.tokens.is_some(),
            "response.completed" | "response.incomplete" | "response.failed" => has_usage,
            _ => is_usage_chunk,
        };
        let is_error = kind == "response.failed" || kind == "error" || event["error"].is_object();
        // An error before any output has cost no more than was counted.
        self.is_final |= is_last || (is_error && !self.has_output);
        self.has_failed |= is_error;
        self.has_output |= !is_error && is_output(api, &event);
        self.has_finished = has_usage
            && items(&event["choices"]).iter().any(|choice| choice["finish_reason"].is_string());
        is_usage_chunk
    }

    /// The provider has closed its stream in good order. Some leave out a chat's `[DONE]`.
    pub(super) fn take_end(&mut self) {
        self.is_final |= self.has_finished;
    }

    /// Returns whether `holder` has a count.
    fn count(&mut self, api: Api, holder: &Value) -> bool {
        if let Some(model) = holder["model"].as_str() {
            self.model = Some(model.to_owned());
        }
        // No reply is free, so zeros only stand in for a count.
        let counted = tokens_of(api, &holder["usage"]).filter(|tokens| tokens.sum() > 0);
        let Some(tokens) = counted else { return false };
        self.has_several_passes |= items(&holder["usage"]["iterations"]).len() > 1;
        // Counts are running totals, and a later one may leave out what has not changed.
        self.tokens = Some(match (api, self.tokens) {
            (Api::Messages, Some(earlier)) => larger(earlier, tokens),
            _ => tokens,
        });
        true
    }
}

/// Whether the model has written something, unlike in the events that open a reply or keep it alive.
fn is_output(api: Api, event: &Value) -> bool {
    let kind = event["type"].as_str().unwrap_or_default();
    match api {
        _ if !event.is_object() => true,
        Api::Messages => kind.starts_with("content_block"),
        Api::Responses => kind.ends_with(".delta") || kind.ends_with(".done"),
        Api::Chat => {
            let deltas = items(&event["choices"]).iter().filter_map(|one| one["delta"].as_object());
            deltas.flatten().any(|(key, value)| key != "role" && !value.is_null() && value != "")
        }
    }
}

fn larger(one: Tokens, other: Tokens) -> Tokens {
    one.plus(other.minus(one))
}

fn tokens_of(api: Api, usage: &Value) -> Option<Tokens> {
    let count = |value: &Value| value.as_u64().unwrap_or(0);
    let (input, output) = match api {
        Api::Messages => {
            let own = Tokens {
                input_tokens: count(&usage["input_tokens"]),
                output_tokens: usage["output_tokens"].as_u64()?,
                cache_read_tokens: count(&usage["cache_read_input_tokens"]),
                cache_write_tokens: count(&usage["cache_creation_input_tokens"]),
                reasoning_tokens: count(&usage["output_tokens_details"]["thinking_tokens"]),
            };
            // A compaction, an advisor or a fallback is counted only among the iterations.
            let iterations =
                items(&usage["iterations"]).iter().filter_map(|one| tokens_of(api, one));
            return Some(larger(own, iterations.fold(Tokens::default(), Tokens::plus)));
        }
        Api::Responses => ("input_tokens", "output_tokens"),
        Api::Chat => ("prompt_tokens", "completion_tokens"),
    };
    // OpenAI counts what was cached among the input.
    let cached = &usage[format!("{input}_details")];
    let (read, written) = (count(&cached["cached_tokens"]), count(&cached["cache_write_tokens"]));
    Some(Tokens {
        input_tokens: usage[input].as_u64()?.saturating_sub(read).saturating_sub(written),
        output_tokens: usage[output].as_u64()?,
        cache_read_tokens: read,
        cache_write_tokens: written,
        reasoning_tokens: count(&usage[format!("{output}_details")]["reasoning_tokens"]),
    })
}
