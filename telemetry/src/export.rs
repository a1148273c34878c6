//! The exporter, as the standard `OTEL_*` variables set it up. It sends from a thread of its own.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use hexfleet_client::authorities;
use opentelemetry::KeyValue;
use opentelemetry::trace::TracerProvider;
use opentelemetry_http::{Bytes, HttpClient, HttpError, Request, Response};
use opentelemetry_otlp::tonic_types::transport::{Certificate, ClientTlsConfig};
use opentelemetry_otlp::{
    Protocol, SpanExporter, WithExportConfig, WithHttpConfig, WithTonicConfig,
};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{Config, SdkTracer, SdkTracerProvider, ShouldSample, SpanData};
use tokio::runtime::Handle;
use tokio::task::spawn_blocking;
use tracing::Subscriber;
use tracing_subscriber::Layer;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::registry::LookupSpan;

use crate::ids::Generator;

/// The longest that a collector which does not answer can delay a process's exit.
const EXIT_BOUND: Duration = Duration::from_secs(1);
const DEFAULT_TIMEOUT_MS: u64 = 10_000;

static EXPORTER: OnceLock<Exporter> = OnceLock::new();
static FAILURES: AtomicU64 = AtomicU64::new(0);

pub type SetupError = Box<dyn std::error::Error + Send + Sync>;

pub(crate) struct Exporter {
    provider: SdkTracerProvider,
    pub(crate) tracer: SdkTracer,
    pub(crate) sampler: Box<dyn ShouldSample>,
    pub(crate) captures_content: bool,
}

pub(crate) fn exporter() -> Option<&'static Exporter> {
    EXPORTER.get()
}

pub fn is_exporting() -> bool {
    exporter().is_some()
}

fn is_wanted() -> bool {
    let is_named = match variable("OTEL_TRACES_EXPORTER") {
        Some(exporters) => exporters.split(',').any(|name| name.trim() == "otlp"),
        None => otlp("ENDPOINT").is_some(),
    };
    is_named && !is_one_of("OTEL_SDK_DISABLED", &["true"])
}

fn protocol() -> Option<String> {
    otlp("PROTOCOL").map(|name| name.trim().to_ascii_lowercase())
}

/// A collector that expects another protocol would drop every span, and nobody would be told.
pub fn check_protocol() -> Result<(), String> {
    match protocol()
        .filter(|name| is_wanted() && !["grpc", "http/protobuf"].contains(&name.as_str()))
    {
        Some(name) => Err(format!(
            "traces cannot be sent as {name:?}; set OTEL_EXPORTER_OTLP_TRACES_PROTOCOL to http/protobuf or grpc"
        )),
        None => Ok(()),
    }
}

/// Returns the layer that exports live spans, if the environment names a collector.
pub fn start<S>() -> Result<Option<impl Layer<S>>, SetupError>
where
    S: Subscriber + for<'span> LookupSpan<'span>,
{
    if !is_wanted() {
        return Ok(None);
    }
    let is_named = variable("OTEL_SERVICE_NAME").is_some()
        || variable("OTEL_RESOURCE_ATTRIBUTES")
            .is_some_and(|pairs| pairs.contains("service.name="));
    let resource = Resource::builder()
        .with_attributes((!is_named).then(|| KeyValue::new("service.name", "hexfleet")))
        .with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")));
    let is_grpc = protocol().as_deref() == Some("grpc");
    let provider = SdkTracerProvider::builder()
        .with_batch_exporter(Counted(if is_grpc { over_grpc()? } else { over_http()? }))
        .with_id_generator(Generator::default())
        .with_resource(resource.build())
        .build();
    let exporter = EXPORTER.get_or_init(|| Exporter {
        tracer: provider.tracer("hexfleet"),
        provider,
        sampler: Config::default().sampler,
        captures_content: is_one_of(
            "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT",
            &["true", "span_only", "span_and_event"],
        ),
    });
    let layer = tracing_opentelemetry::layer().with_tracer(exporter.tracer.clone());
    let layer = layer
        .with_location(false)
        .with_threads(false)
        .with_target(false)
        .with_tracked_inactivity(false);
    // Log lines and libraries' spans stay out, since nothing masks them.
    Ok(Some(layer.with_filter(filter_fn(|of| {
        of.is_span() && of.target().starts_with(env!("CARGO_CRATE_NAME"))
    }))))
}

/// Tracks whether the collector gets the spans that end from now on.
pub struct Delivery {
    failures: u64,
}

impl Delivery {
    pub fn begin() -> Self {
        Self { failures: FAILURES.load(Ordering::SeqCst) }
    }

    /// Succeeds once the collector has them all.
    pub async fn confirm(self) -> Result<(), String> {
        let Some(exporter) = exporter() else { return Ok(()) };
        let flushed = spawn_blocking(|| exporter.provider.force_flush()).await;
        flushed.map_err(|error| error.to_string())?.map_err(|error| error.to_string())?;
        let is_whole = FAILURES.load(Ordering::SeqCst) == self.failures;
        if is_whole { Ok(()) } else { Err("an export failed".to_owned()) }
    }
}

/// Counts failed exports, since the SDK reports only those that a flush has asked for.
#[derive(Debug)]
struct Counted(SpanExporter);

impl opentelemetry_sdk::trace::SpanExporter for Counted {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        self.0.export(batch).await.inspect_err(|_| _ = FAILURES.fetch_add(1, Ordering::SeqCst))
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.0.set_resource(resource);
    }
}

/// Call this before the process exits.
pub async fn finish() {
    if let Some(exporter) = exporter() {
        let _ = spawn_blocking(|| exporter.provider.shutdown_with_timeout(EXIT_BOUND)).await;
    }
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}

fn is_one_of(name: &str, values: &[&str]) -> bool {
    variable(name).is_some_and(|value| values.contains(&value.trim().to_ascii_lowercase().as_str()))
}

fn otlp(setting: &str) -> Option<String> {
    variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{setting}"))
        .or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{setting}")))
}

/// Reading the system's certificates is slow, so it is done only when they are needed.
fn uses_tls() -> bool {
    otlp("ENDPOINT").is_some_and(|endpoint| endpoint.starts_with("https://"))
}

fn over_grpc() -> Result<SpanExporter, SetupError> {
    let mut builder = SpanExporter::builder().with_tonic().with_protocol(Protocol::Grpc);
    if uses_tls() {
        let authority =
            otlp("CERTIFICATE").map(std::fs::read).transpose()?.map(Certificate::from_pem);
        builder = builder.with_tls_config(
            ClientTlsConfig::new().with_enabled_roots().ca_certificates(authority),
        );
    }
    Ok(builder.build()?)
}

fn over_http() -> Result<SpanExporter, SetupError> {
    let timeout =
        otlp("TIMEOUT").and_then(|millis| millis.parse().ok()).unwrap_or(DEFAULT_TIMEOUT_MS);
    let http = reqwest::Client::builder()
        .timeout(Duration::from_millis(timeout))
        .tls_built_in_root_certs(uses_tls());
    let trusted = authorities(otlp("CERTIFICATE").as_deref().map(AsRef::as_ref))?;
    let http =
        trusted.into_iter().fold(http, reqwest::ClientBuilder::add_root_certificate).build()?;
    let builder = SpanExporter::builder().with_http().with_protocol(Protocol::HttpBinary);
    Ok(builder.with_http_client(OnRuntime { http, runtime: Handle::current() }).build()?)
}

/// Sends the exporter's requests on our runtime, since its own thread has none. The client that
/// opentelemetry-http offers would bring in a second version of reqwest.
#[derive(Debug)]
struct OnRuntime {
    http: reqwest::Client,
    runtime: Handle,
}

#[async_trait]
impl HttpClient for OnRuntime {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let http = self.http.clone();
        let send = async move {
            let answer = http.execute(request.try_into()?).await?;
            let mut response = Response::new(Bytes::new());
            *response.status_mut() = answer.status();
            *response.headers_mut() = answer.headers().clone();
            *response.body_mut() = answer.bytes().await?;
            Ok(response)
        };
        self.runtime.spawn(send).await?
    }
}
