//! The gateway over real HTTP, before a provider that answers as each test says.

mod metering;
mod rules;

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream;
use hexfleet_kernel::attempt::{AgentWork, Intent, Work};
use hexfleet_kernel::spend::{Allowance, Grant, Tokens, Totals};
use hexfleet_protocol::dispatch::Terms;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::http::request::Parts;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use reqwest::{Body, RequestBuilder};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

use super::door::Server;
use super::*;

const KEY: &str = "dummy-real-key-1234";
const MESSAGES: &str = "anthropic/v1/messages";
const RESPONSES: &str = "openai/v1/responses";
const CHAT: &str = "openai/v1/chat/completions";

/// A request as the provider has got it.
struct Asked {
    head: Parts,
    body: Value,
    respond: oneshot::Sender<Response<Body>>,
}

/// The rest of a reply. Dropping it ends that.
struct Streaming(mpsc::UnboundedSender<io::Result<Bytes>>);

struct Scene {
    pass: Arc<Pass>,
    server: Server,
    address: String,
    asked: mpsc::UnboundedReceiver<Asked>,
    _listening: JoinSet<()>,
}

fn gateway(url: &str, offered: &Secrets) -> Result<Gateway, GatewayError> {
    let upstreams = Provider::ALL.map(|provider| format!("{provider}={url}").parse().unwrap());
    let gateway = Gateway::new(&upstreams, |_| Some(KEY.to_owned()), offered, None)?;
    Ok(Gateway { http: client(None).unwrap().no_proxy().build().unwrap(), ..gateway })
}

fn secrets(values: &[(&str, &str)]) -> Secrets {
    let mut secrets = Secrets::from_env([""; 0]);
    values.iter().for_each(|(name, value)| secrets.stand_in(name, value));
    secrets
}

fn intent_of(work: AgentWork) -> Intent {
    Intent { work: Work::Agent(Box::new(work)), ..crate::attempt::testing::intent() }
}

impl Scene {
    async fn new() -> Self {
        Self::of(&intent_of(AgentWork::default()), secrets(&[])).await
    }

    async fn of(intent: &Intent, mut own: Secrets) -> Self {
        let (provider, door) = (listener().await, listener().await);
        let gateway = gateway(&format!("http://{}", provider.local_addr().unwrap()), &secrets(&[]));
        let pass = Arc::new(gateway.unwrap()).issue(intent, None, &mut own, &Meter::default());
        let pass = pass.unwrap().unwrap();
        let (server, address) =
            (Server::new(Arc::clone(&pass)), door.local_addr().unwrap().to_string());
        let ((tell, asked), mut listening) = (mpsc::unbounded_channel(), JoinSet::new());
        listening.spawn(be_provider(provider, tell));
        let accepting = server.clone();
        listening.spawn(async move {
            while let Ok((connection, _)) = door.accept().await {
                accepting.serve(connection);
            }
        });
        Self { pass, server, address, asked, _listening: listening }
    }

    fn post(&self, path: &str) -> RequestBuilder {
        let http = client(None).unwrap().no_proxy().tls_built_in_root_certs(false).build().unwrap();
        http.post(format!("http://{}/{path}", self.address)).bearer_auth(&self.pass.token)
    }

    /// Sends `request`, and returns once the provider has it.
    async fn send(
        &mut self,
        request: RequestBuilder,
    ) -> (Asked, impl Future<Output = reqwest::Response> + use<>) {
        let sent = tokio::spawn(request.send());
        (self.asked.recv().await.unwrap(), async { sent.await.unwrap().unwrap() })
    }

    async fn ask(
        &mut self,
        path: &str,
        body: &Value,
    ) -> (Asked, impl Future<Output = reqwest::Response> + use<>) {
        self.send(self.post(path).json(body)).await
    }

    /// The status and the text of an answer that the provider had no part in.
    async fn refusal(&mut self, request: RequestBuilder) -> (u16, String) {
        let response = tokio::select! {
            response = request.send() => response.unwrap(),
            _ = self.asked.recv() => panic!("it was passed on"),
        };
        (response.status().as_u16(), response.text().await.unwrap())
    }

    /// The status line that answers `head`, which no client tidies up on its way.
    async fn raw(&self, line: &str, headers: &str) -> String {
        let mut connection = TcpStream::connect(&self.address).await.unwrap();
        let token = &self.pass.token;
        let head = format!("{line} HTTP/1.1\r\nhost: x\r\nx-api-key: {token}\r\n{headers}\r\n");
        connection.write_all(head.as_bytes()).await.unwrap();
        let mut status = [0; 12];
        connection.read_exact(&mut status).await.unwrap();
        String::from_utf8_lossy(&status[9..]).into_owned()
    }

    fn grant(&self, draw: u32, limit: Allowance) {
        self.pass.meter.handle_terms(Terms { grant: Grant { draw, limit }, ..Terms::default() });
    }

    async fn until(&self, holds: impl Fn(&Meter) -> bool) {
        let mut changes = self.pass.meter.changes();
        while !holds(&self.pass.meter) {
            changes.changed().await.unwrap();
        }
    }

    /// Once no reply is in flight.
    async fn totals(&self) -> Totals {
        self.until(Meter::is_idle).await;
        Totals::of(&self.pass.meter.usage())
    }
}

impl Asked {
    fn answer(self, status: u16, headers: &[(&str, &str)], body: impl Into<Body>) {
        let response = headers
            .iter()
            .fold(Response::builder(), |so_far, &(name, value)| so_far.header(name, value));
        let _ = self.respond.send(response.status(status).body(body.into()).unwrap());
    }

    fn stream(self, events: &[Value]) -> Streaming {
        let (sender, mut pieces) = mpsc::unbounded_channel();
        let body = Body::wrap_stream(stream::poll_fn(move |context| pieces.poll_recv(context)));
        self.answer(200, &[("content-type", "text/event-stream")], body);
        let streaming = Streaming(sender);
        streaming.send(events);
        streaming
    }
}

impl Streaming {
    /// Each event goes in two pieces, as a network may split it.
    fn send(&self, events: &[Value]) {
        for event in events {
            let mut text = Bytes::from(format!("data: {event}\n\n"));
            let _ = self.0.send(Ok(text.split_to(text.len() / 2)));
            let _ = self.0.send(Ok(text));
        }
    }
}

async fn listener() -> TcpListener {
    TcpListener::bind("127.0.0.1:0").await.unwrap()
}

async fn be_provider(listener: TcpListener, tell: mpsc::UnboundedSender<Asked>) {
    let mut connections = JoinSet::new();
    while let Ok((connection, _)) = listener.accept().await {
        let tell = tell.clone();
        let service = hyper::service::service_fn(move |request: Request<Incoming>| {
            let tell = tell.clone();
            async move {
                let ((head, body), (respond, response)) =
                    (request.into_parts(), oneshot::channel());
                let body = serde_json::from_slice(&body.collect().await.unwrap().to_bytes());
                let _ = tell.send(Asked { head, body: body.unwrap_or_default(), respond });
                // With no answer, the connection is closed.
                response.await
            }
        });
        let http = hyper::server::conn::http1::Builder::new();
        connections.spawn(http.serve_connection(TokioIo::new(connection), service));
    }
}

fn request() -> Value {
    json!({ "model": "claude-sonnet-5", "max_tokens": 1000, "stream": true })
}
