//! The routes that the gateway passes on. A request only picks a row, and none of its text makes the path.

use hexfleet_kernel::config::Provider;
use hexfleet_kernel::text::head_and_tail;
use hyper::Method;
use hyper::header::UPGRADE;
use hyper::http::request::Parts;

use super::refusal::Refusal;

/// The form of a request, and of its reply.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Api {
    Messages,
    Responses,
    Chat,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Route {
    pub(super) provider: Provider,
    pub(super) method: Method,
    /// After `/v1/`.
    pub(super) path: &'static str,
    /// Absent if the route costs nothing.
    pub(super) metered_as: Option<Api>,
}

const ROUTES: [(Provider, Method, &str, Option<Api>); 8] = [
    (Provider::Anthropic, Method::POST, "messages", Some(Api::Messages)),
    (Provider::Anthropic, Method::POST, "messages/count_tokens", None),
    (Provider::Anthropic, Method::GET, "models", None),
    (Provider::OpenAi, Method::POST, "responses", Some(Api::Responses)),
    (Provider::OpenAi, Method::POST, "responses/compact", Some(Api::Responses)),
    (Provider::OpenAi, Method::POST, "responses/input_tokens", None),
    (Provider::OpenAi, Method::POST, "chat/completions", Some(Api::Chat)),
    (Provider::OpenAi, Method::GET, "models", None),
];

const QUERY_KEYS: [&str; 5] = ["beta", "limit", "after_id", "before_id", "client_version"];

impl Route {
    pub(super) fn of(head: &Parts) -> Result<Self, Refusal> {
        let asks_for_websocket = |value: &_| value != "h2c";
        if head.headers.get(UPGRADE).is_some_and(asks_for_websocket) {
            return Err(Refusal::Upgrade);
        }
        let asked = head.uri.path().strip_prefix('/').and_then(|path| path.split_once("/v1/"));
        let found = ROUTES.into_iter().find(|(provider, method, path, _)| {
            *method == head.method && asked == Some((provider.name(), path))
        });
        match found {
            // A URL with a host is meant for a proxy, which this is not.
            Some((provider, method, path, metered_as)) if head.uri.authority().is_none() => {
                Ok(Self { provider, method, path, metered_as })
            }
            _ => Err(Refusal::Route {
                method: head.method.clone(),
                path: head_and_tail(&head.uri.to_string(), 100),
            }),
        }
    }

    pub(super) fn takes_body(&self) -> bool {
        self.method == Method::POST
    }
}

/// The known parts of a request's query. A proxy at the provider's address might obey others.
pub(super) fn known_query(head: &Parts) -> Option<String> {
    let mut pairs = url::form_urlencoded::parse(head.uri.query()?.as_bytes())
        .filter(|(key, _)| QUERY_KEYS.contains(&&**key))
        .peekable();
    pairs.peek()?;
    Some(url::form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish())
}
