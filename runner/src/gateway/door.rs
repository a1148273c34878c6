//! One sandbox's way into the gateway. It serves HTTP on the connections of that sandbox's tunnel.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::io;
use std::sync::Arc;

use hexfleet_kernel::config::Provider;
use hexfleet_kernel::spend::Usage;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use reqwest::Body;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{Semaphore, oneshot, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::charge::Charge;
use super::pass::token_variables;
use super::refusal::Refusal;
use super::relay::Relay;
use super::request::{self, Call, MAX_BODY_BYTES};
use super::route::Route;
use super::{Meter, Pass, tunnel};
use crate::session::Session;

/// In a container it is not 127.0.0.1, since `sandbox.network` may send that through the proxy.
const IN_CONTAINER: &str = "127.0.0.2";
const ON_HOST: &str = "127.0.0.1";
/// What the requests of one sandbox may take of the runner's memory. More requests wait.
const BODIES_BYTES: usize = 3 * MAX_BODY_BYTES;
/// A reply is read to its end after its client has hung up, so the limit on connections does not bound these.
const MAX_RELAYS: usize = 256;
const MAX_HEAD_BYTES: usize = 64 * 1024;

/// Dropping it ends every connection and every reply in flight.
pub(crate) struct Door {
    server: Server,
    host: &'static str,
    port: u16,
    changes: watch::Receiver<()>,
    /// The last figure that [`Self::poll_usage`] gave.
    told: Vec<Usage>,
}

#[derive(Clone)]
pub(super) struct Server {
    pass: Arc<Pass>,
    bodies: Arc<Semaphore>,
    relays: Arc<Semaphore>,
    tasks: TaskTracker,
    closing: CancellationToken,
}

impl Door {
    pub(crate) async fn open(
        pass: Arc<Pass>,
        session: &mut Session,
        is_confined: bool,
    ) -> io::Result<Self> {
        let host = if is_confined { IN_CONTAINER } else { ON_HOST };
        let port = tunnel::listen(session, host).await?;
        let (changes, told) = (pass.meter.changes(), pass.meter.usage());
        let server = Server::new(pass);
        let accepting = server.clone();
        server.spawn(tunnel::interpose(session, move |connection| accepting.serve(connection)));
        Ok(Self { server, host, port, changes, told })
    }

    /// Leads the providers' clients here, whatever `env` said, and past any proxy.
    pub(crate) fn add_variables(&self, env: &mut BTreeMap<String, String>) {
        for (provider, url) in self.urls() {
            let name = provider.url_variable();
            if env.insert(name.to_owned(), url).is_some() {
                self.meter().note(format!(
                    "its own {name} was not used, since its runner has --provider {provider}"
                ));
            }
        }
        // Outside a container, processes also inherit the runner's own variables.
        let inherited = |name: &str| std::env::var(name).ok().filter(|_| self.host == ON_HOST);
        let value = |name: &str| {
            let spellings = [name.to_owned(), name.to_ascii_uppercase()];
            spellings.iter().find_map(|name| env.get(name).cloned().or_else(|| inherited(name)))
        };
        if ["http_proxy", "https_proxy", "all_proxy"].into_iter().any(|name| value(name).is_some())
        {
            let direct = value("no_proxy")
                .map_or(self.host.to_owned(), |hosts| format!("{hosts},{}", self.host));
            env.extend(["no_proxy", "NO_PROXY"].map(|name| (name.to_owned(), direct.clone())));
        }
    }

    /// The base URL of each provider that it leads to, as that one's clients take it.
    pub(crate) fn urls(&self) -> BTreeMap<Provider, String> {
        let url = |provider| {
            let version = if provider == Provider::OpenAi { "/v1" } else { "" };
            (provider, format!("http://{}:{}/{provider}{version}", self.host, self.port))
        };
        self.server.pass.keys.keys().copied().map(url).collect()
    }

    pub(crate) fn token_variables(&self) -> impl Iterator<Item = &'static str> {
        self.server.pass.keys.keys().copied().flat_map(token_variables)
    }

    pub(crate) fn meter(&self) -> &Meter {
        &self.server.pass.meter
    }

    /// Waits until the meter may have news. Safe to cancel.
    pub(crate) async fn changed(&mut self) {
        self.changes.changed().await.expect("the door holds its meter");
    }

    /// All that the attempt has used, if that has changed.
    pub(crate) fn poll_usage(&mut self) -> Option<Vec<Usage>> {
        let usage = self.meter().usage();
        if usage == self.told {
            return None;
        }
        self.told.clone_from(&usage);
        Some(usage)
    }

    /// Also hangs up on the shim. Every reply has been charged once this returns.
    pub(crate) async fn close(&self) {
        self.server.close().await;
    }
}

impl Drop for Door {
    fn drop(&mut self) {
        self.server.closing.cancel();
    }
}

impl Server {
    pub(super) fn new(pass: Arc<Pass>) -> Self {
        let bodies = Arc::new(Semaphore::new(BODIES_BYTES));
        let relays = Arc::new(Semaphore::new(MAX_RELAYS));
        Self { pass, bodies, relays, tasks: TaskTracker::new(), closing: CancellationToken::new() }
    }

    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(self.closing.clone().run_until_cancelled_owned(task));
    }

    pub(super) async fn close(&self) {
        self.closing.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }

    pub(super) fn serve(&self, connection: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) {
        let server = self.clone();
        self.spawn(async move {
            let service = service_fn(|request| async {
                let answered = server.answer(request).await;
                Ok::<_, Infallible>(answered.unwrap_or_else(|refusal| server.refuse(&refusal)))
            });
            let mut builder = http1::Builder::new();
            builder.max_buf_size(MAX_HEAD_BYTES);
            // An error is the client's own, such as a hang-up.
            let _ = builder.serve_connection(TokioIo::new(connection), service).await;
        });
    }

    async fn answer(&self, request: Request<Incoming>) -> Result<Response<Body>, Refusal> {
        let (pass, (head, body)) = (&self.pass, request.into_parts());
        if !pass.is_shown_in(&head.headers) {
            return Err(Refusal::Token);
        }
        let route = Route::of(&head)?;
        let key = pass.keys.get(&route.provider).ok_or(Refusal::Provider(route.provider))?;
        let turn = Arc::clone(&self.relays).acquire_owned().await;
        let (mut call, mut room, mut charge) = (Call::default(), None, None);
        if route.takes_body() {
            let (bytes, permit) = request::read(&head.headers, body, &self.bodies).await?;
            call = Call::check(&route, &bytes, pass)?;
            room = Some(permit);
        }
        if let Some(api) = route.metered_as {
            charge = Some(Charge::admit(Arc::clone(pass), api, &call, self.closing.clone()).await?);
        }
        let relay = Relay::new(&pass.gateway, key.clone(), &route, &head, call, charge);
        // In a task of its own, a reply is read to its end and metered even if the client hangs up.
        let (respond, response) = oneshot::channel();
        self.spawn(async move {
            relay.run(room, respond).await;
            drop(turn);
        });
        response.await.unwrap_or(Err(Refusal::Token))
    }

    fn refuse(&self, refusal: &Refusal) -> Response<Body> {
        if refusal.is_worth_a_note() {
            self.pass.meter.note(format!("the gateway refused a request: {refusal}"));
        }
        refusal.response()
    }
}
