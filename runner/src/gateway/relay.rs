//! Sends one request to its provider with the real key, and passes the reply back as it comes.

use std::io::{self, Write};
use std::pin::pin;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use hexfleet_kernel::config::Provider;
use hexfleet_protocol::root_cause;
use hyper::header::{ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_TYPE, HeaderName};
use hyper::http::request::Parts;
use hyper::{HeaderMap, Response, StatusCode};
use reqwest::{Body, RequestBuilder};
use serde_json::json;
use sse_stream::SseByteStream;
use tokio::sync::{OwnedSemaphorePermit, mpsc, oneshot};

use super::Gateway;
use super::charge::Charge;
use super::reading::Reading;
use super::refusal::Refusal;
use super::request::{Call, MAX_BODY_BYTES};
use super::route::{Route, known_query};
use super::upstream::Key;

/// Only these headers pass. Any other might name another host, account or project. `-` ends a prefix.
const REQUEST_HEADERS: [&str; 17] = [
    "accept",
    "anthropic-beta",
    "anthropic-version",
    "openai-beta",
    "originator",
    "session-id",
    "session_id",
    "thread-id",
    "traceparent",
    "user-agent",
    "version",
    "x-app",
    "x-claude-code-",
    "x-client-request-id",
    "x-codex-",
    "x-openai-",
    "x-stainless-",
];
const RESPONSE_HEADERS: [&str; 12] = [
    "anthropic-ratelimit-",
    "content-type",
    "openai-model",
    "request-id",
    "retry-after",
    "retry-after-ms",
    "x-codex-",
    "x-models-etag",
    "x-ratelimit-",
    "x-reasoning-included",
    "x-request-id",
    "x-should-retry",
];
const QUEUED_EVENTS: usize = 16;

type Respond = oneshot::Sender<Result<Response<Body>, Refusal>>;

pub(super) struct Relay {
    request: RequestBuilder,
    reply: ReplyHandler,
}

struct ReplyHandler {
    provider: Provider,
    key: Key,
    wants_stream: bool,
    hides_usage: bool,
    /// Absent on a route that costs nothing, and once the reply is charged.
    charge: Option<Charge>,
}

fn is_among(names: &[&str], name: &HeaderName) -> bool {
    let name = name.as_str();
    names.iter().any(|known| name == *known || (known.ends_with('-') && name.starts_with(known)))
}

impl Relay {
    pub(super) fn new(
        gateway: &Gateway,
        key: Key,
        route: &Route,
        head: &Parts,
        call: Call,
        charge: Option<Charge>,
    ) -> Self {
        let (upstream, _) = &gateway.providers[&route.provider];
        let url = upstream.url(route.path, known_query(head).as_deref());
        let mut request = gateway.http.request(route.method.clone(), url);
        for (name, value) in
            head.headers.iter().filter(|(name, _)| is_among(&REQUEST_HEADERS, name))
        {
            request = request.header(name, value);
        }
        let (name, value) = key.header();
        request = request.header(name, value).header(ACCEPT_ENCODING, "identity");
        let Call { body, wants_stream, hides_usage, .. } = call;
        if route.takes_body() {
            request = request.header(CONTENT_TYPE, "application/json").body(body);
        }
        let provider = route.provider;
        Self { request, reply: ReplyHandler { provider, key, wants_stream, hides_usage, charge } }
    }

    /// `room` is given back once the request's body is no longer held.
    pub(super) async fn run(self, room: Option<OwnedSemaphorePermit>, respond: Respond) {
        let Self { request, mut reply } = self;
        let sent = request.send().await;
        drop(room);
        let answer = match sent {
            Ok(upstream) if reply.is_stream(&upstream) => {
                return reply.stream(upstream, respond).await;
            }
            Ok(upstream) => reply.whole(upstream).await,
            Err(error) => {
                // A stream's head comes before any output, so without one nothing was served.
                if error.is_connect() || (reply.wants_stream && !error.is_timeout()) {
                    reply.waive_charge();
                }
                Err(reply.refusal(&root_cause(&error)))
            }
        };
        // The charge is settled before the client can ask again.
        drop(reply);
        let _ = respond.send(answer);
    }
}

impl ReplyHandler {
    fn is_stream(&self, upstream: &reqwest::Response) -> bool {
        let kind = upstream.headers().get(CONTENT_TYPE);
        upstream.status().is_success()
            && kind
                .map_or(self.wants_stream, |kind| kind.as_bytes().starts_with(b"text/event-stream"))
    }

    fn waive_charge(&mut self) {
        if let Some(charge) = &mut self.charge {
            charge.reading = Reading::free();
        }
    }

    fn refusal(&self, why: &str) -> Refusal {
        Refusal::Upstream { provider: self.provider, why: self.key.mask(why) }
    }

    fn response(&self, status: StatusCode, headers: &HeaderMap, body: Body) -> Response<Body> {
        let mut response = Response::new(body);
        *response.status_mut() = status;
        for (name, value) in headers.iter().filter(|(name, _)| is_among(&RESPONSE_HEADERS, name)) {
            if value.to_str().is_ok_and(|text| !text.contains(self.key.value())) {
                response.headers_mut().append(name, value.clone());
            }
        }
        response
    }

    async fn whole(&mut self, upstream: reqwest::Response) -> Result<Response<Body>, Refusal> {
        let (status, headers) = (upstream.status(), upstream.headers().clone());
        if !status.is_success() {
            self.waive_charge();
        }
        if status.is_redirection() {
            return Err(self.refusal(
                "it redirects, and a key goes only to the URL of --provider; correct that",
            ));
        } else if status == StatusCode::UNAUTHORIZED {
            // A provider may quote a part of the key that it refuses, which no mask would find.
            let message = format!("{} refused the key {}", self.provider, self.key.variable);
            let error = json!({ "type": "error", "error": { "type": "authentication_error", "message": message } });
            return Ok(self.response(status, &headers, error.to_string().into()));
        }
        let (mut pieces, mut body) = (pin!(decoded(upstream)), Vec::new());
        while let Some(piece) = pieces.next().await {
            body.extend_from_slice(&piece.map_err(|error| self.refusal(&root_cause(&error)))?);
            if body.len() > MAX_BODY_BYTES {
                return Err(self.refusal("its reply is too large"));
            }
        }
        let text = String::from_utf8_lossy(&body);
        let text =
            if status.is_success() { self.key.mask_in_output(&text) } else { self.key.mask(&text) };
        if let Some(charge) = self.charge.as_mut().filter(|_| status.is_success()) {
            charge.reading.take_whole(charge.api, &text);
        }
        Ok(self.response(status, &headers, text.into()))
    }

    /// Each event is masked and read before the client gets it. A client that has gone changes nothing.
    async fn stream(mut self, upstream: reqwest::Response, respond: Respond) {
        let (to_client, mut queued) = mpsc::channel::<io::Result<Bytes>>(QUEUED_EVENTS);
        let body = Body::wrap_stream(stream::poll_fn(move |context| queued.poll_recv(context)));
        let _ = respond.send(Ok(self.response(upstream.status(), upstream.headers(), body)));

        // The parser drops comments, and a client that gets none takes a slow reply for dead.
        let pieces = decoded(upstream).inspect_ok(|piece| {
            if piece.starts_with(b":") && !piece.contains(&b'"') {
                let _ = to_client.try_send(Ok(Bytes::from_static(b":\n\n")));
            }
        });
        // Some providers leave out the empty line that ends their last event.
        let pieces = pieces.chain(stream::iter([Ok(Bytes::from_static(b"\n"))]));
        let mut events = pin!(SseByteStream::new(pieces));
        while let Some(event) = events.next().await {
            let Ok(mut event) = event else {
                self.charge = None;
                // This breaks the client's connection, so that it does not take the reply for whole.
                let _ = to_client.send(Err(io::ErrorKind::UnexpectedEof.into())).await;
                return;
            };
            for text in [&mut event.event, &mut event.data, &mut event.id].into_iter().flatten() {
                *text = self.key.mask_in_output(text);
            }
            let is_only_usage = match (&mut self.charge, &event.data) {
                (Some(charge), Some(data)) => charge.reading.take_event(charge.api, data),
                _ => false,
            };
            self.charge.take_if(|charge| charge.reading.is_final);
            if !(is_only_usage && self.hides_usage) {
                let _ = to_client.send(event.encode().map_err(io::Error::other)).await;
            }
        }
        if let Some(mut charge) = self.charge.take() {
            charge.reading.take_end();
        }
    }
}

/// The reply's body. A proxy before the provider may compress it, though it was asked not to.
fn decoded(upstream: reqwest::Response) -> impl Stream<Item = io::Result<Bytes>> {
    let encoding =
        upstream.headers().get(CONTENT_ENCODING).filter(|name| *name != "identity").cloned();
    let mut gzip = None;
    upstream.bytes_stream().map(move |piece| {
        let piece = piece.map_err(io::Error::other)?;
        match &encoding {
            None => Ok(piece),
            Some(name) if name == "gzip" => {
                let gzip =
                    gzip.get_or_insert_with(|| flate2::write::MultiGzDecoder::new(Vec::new()));
                gzip.write_all(&piece)?;
                gzip.flush()?;
                Ok(std::mem::take(gzip.get_mut()).into())
            }
            Some(_) => Err(io::Error::other("its reply is compressed, and not with gzip")),
        }
    })
}
