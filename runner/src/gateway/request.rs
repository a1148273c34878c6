//! Reads a request to a model, checks it against the attempt's rules, and works out its cap.

use std::io::Read;
use std::sync::Arc;

use bytes::Bytes;
use hexfleet_kernel::spend::Tokens;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::HeaderMap;
use hyper::body::{Body, Incoming};
use hyper::header::CONTENT_ENCODING;
use serde_json::Value;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::Pass;
use super::reach::{self, items};
use super::refusal::Refusal;
use super::route::{Api, Route};

/// Anthropic takes no more than this.
pub(super) const MAX_BODY_BYTES: usize = 32 << 20;
/// A parsed value takes far more memory than its text. No model's context holds this many commas and brackets.
const MAX_VALUES: usize = 1 << 20;
/// The most that one reply reads, and the most that it writes if its request sets no bound.
const LARGEST_CONTEXT: u64 = 1_050_000;
const LARGEST_OUTPUT: u64 = 128_000;
const MAX_MODEL_BYTES: usize = 200;

/// A request that may go on to its provider.
#[derive(Default)]
pub(super) struct Call {
    /// Written anew from what was checked, so that no other parser can find something else in it.
    pub(super) body: Vec<u8>,
    pub(super) model: String,
    /// Those that the provider may fall back on, or may run as a tool.
    pub(super) other_models: Vec<String>,
    pub(super) wants_stream: bool,
    /// The most that the reply can use, unless it `is_open_ended`.
    pub(super) cap: Tokens,
    /// The provider may run tools or other models for it, so its cap does not hold.
    pub(super) is_open_ended: bool,
    /// The client has not asked for the chunk with a chat's usage, and may not expect one.
    pub(super) hides_usage: bool,
}

/// The body, decompressed, and the share of `room` that it takes.
pub(super) async fn read(
    headers: &HeaderMap,
    body: Incoming,
    room: &Arc<Semaphore>,
) -> Result<(Bytes, OwnedSemaphorePermit), Refusal> {
    let encoding = headers.get(CONTENT_ENCODING).filter(|name| *name != "identity");
    let most = match body.size_hint().exact() {
        Some(length) if length > MAX_BODY_BYTES as u64 => return Err(Refusal::TooLarge),
        Some(length) if encoding.is_none() => length as u32,
        _ => MAX_BODY_BYTES as u32,
    };
    let mut permit = Arc::clone(room).acquire_many_owned(most).await.expect("it is never closed");
    let mut bytes = match Limited::new(body, MAX_BODY_BYTES).collect().await {
        Ok(collected) => collected.to_bytes(),
        Err(error) if error.is::<LengthLimitError>() => return Err(Refusal::TooLarge),
        Err(error) => return Err(unreadable(error)),
    };
    if let Some(encoding) = encoding.cloned() {
        let decoded = tokio::task::spawn_blocking(move || decompress(encoding.as_bytes(), &bytes));
        bytes = decoded.await.map_err(unreadable)??.into();
    }
    drop(permit.split(most as usize - bytes.len()));
    Ok((bytes, permit))
}

fn decompress(encoding: &[u8], bytes: &[u8]) -> Result<Vec<u8>, Refusal> {
    let decoder: Box<dyn Read> = match encoding {
        b"gzip" => Box::new(flate2::read::MultiGzDecoder::new(bytes)),
        b"deflate" => Box::new(flate2::read::ZlibDecoder::new(bytes)),
        b"zstd" => Box::new(
            ruzstd::decoding::StreamingDecoder::new_with_max_window_size(
                bytes,
                MAX_BODY_BYTES as u64,
            )
            .map_err(unreadable)?,
        ),
        _ => return Err(unreadable("its Content-Encoding is none of gzip, deflate and zstd")),
    };
    let mut plain = Vec::new();
    decoder.take(MAX_BODY_BYTES as u64 + 1).read_to_end(&mut plain).map_err(unreadable)?;
    if plain.len() > MAX_BODY_BYTES { Err(Refusal::TooLarge) } else { Ok(plain) }
}

fn unreadable(why: impl ToString) -> Refusal {
    Refusal::Unreadable(why.to_string())
}

impl Call {
    pub(super) fn check(route: &Route, bytes: &[u8], pass: &Pass) -> Result<Self, Refusal> {
        if memchr::memchr3_iter(b',', b'[', b'{', bytes).nth(MAX_VALUES).is_some() {
            return Err(Refusal::TooLarge);
        }
        let mut json: Value = serde_json::from_slice(bytes).map_err(unreadable)?;
        let model = json["model"].as_str().filter(|model| model.len() <= MAX_MODEL_BYTES);
        let model = model.ok_or_else(|| unreadable("it names no `model`"))?.to_owned();
        let other_models = other_models(&json);
        let allowed = pass.gateway.models.lock().clone();
        if let Some(model) = other_models.iter().chain([&model]).find(|name| !allowed.allows(name))
        {
            return Err(Refusal::Model(allowed.refusal(model)));
        }
        if is_on(&json["background"]) {
            return Err(Refusal::Background);
        }
        let reach = reach::of(&json);
        if let Some(what) = reach.as_ref().filter(|_| pass.is_network_closed) {
            return Err(Refusal::Reach(what.clone()));
        }

        let wants_stream = route.metered_as.is_some() && is_on(&json["stream"]);
        let hides_usage = route.metered_as == Some(Api::Chat)
            && wants_stream
            && json["stream_options"]["include_usage"] != true;
        if hides_usage {
            if !json["stream_options"].is_object() {
                json["stream_options"] = Value::Null;
            }
            json["stream_options"]["include_usage"] = true.into();
        }
        Ok(Self {
            body: hexfleet_protocol::to_json(&json),
            model,
            wants_stream,
            cap: cap_of(&json, bytes.len()),
            is_open_ended: reach.is_some() || !other_models.is_empty(),
            other_models,
            hides_usage,
        })
    }
}

/// A provider may take `1` or `"true"` for true.
fn is_on(value: &Value) -> bool {
    !matches!(value, Value::Null | Value::Bool(false))
}

/// The models that the provider may fall back on, or may run as a tool.
fn other_models(json: &Value) -> Vec<String> {
    let name = |value: &Value| value.as_str().map(str::to_owned);
    let of_tools = reach::tools(json).into_iter().filter_map(|tool| name(&tool["model"]));
    let fallbacks =
        items(&json["fallbacks"]).iter().map(|fallback| fallback.get("model").unwrap_or(fallback));
    // A word in place of the list leaves the choice to the provider, and so matches no pattern.
    of_tools.chain(fallbacks.chain([&json["fallbacks"]]).filter_map(name)).collect()
}

fn cap_of(json: &Value, bytes: usize) -> Tokens {
    let bounds = ["max_tokens", "max_output_tokens", "max_completion_tokens"];
    let bound = bounds.iter().filter_map(|key| json[key].as_u64()).max();
    let choices = json["n"].as_u64().unwrap_or(1).clamp(1, 128);
    // A token of text takes at least a byte.
    let input = if reach::has_unseen_input(json) { LARGEST_CONTEXT } else { bytes as u64 };
    Tokens {
        input_tokens: input.min(LARGEST_CONTEXT),
        output_tokens: bound.unwrap_or(LARGEST_OUTPUT).min(LARGEST_CONTEXT) * choices,
        ..Tokens::default()
    }
}
