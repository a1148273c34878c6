//! The answers that the gateway gives in place of a provider's.

use hexfleet_kernel::config::Provider;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::{Response, StatusCode};
use reqwest::Body;
use serde_json::json;

use super::request::MAX_BODY_BYTES;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(super) enum Refusal {
    #[error(
        "the token is not this attempt's; a token is good only in its own attempt, while that lasts"
    )]
    Token,
    #[error("WebSockets are not passed on; use HTTP")]
    Upgrade,
    #[error("{method} {path:?} is not one of the routes to a model")]
    Route { method: hyper::Method, path: String },
    #[error("this attempt has no way to {0}; name {key} in `sandbox.secrets`", key = .0.key_variables()[0])]
    Provider(Provider),
    #[error("the request is larger than {} MiB, or has over a million values; send less", MAX_BODY_BYTES >> 20)]
    TooLarge,
    #[error("the request cannot be read: {0}")]
    Unreadable(String),
    #[error("a background response cannot be metered; leave `background` out")]
    Background,
    #[error("{0}")]
    Model(String),
    #[error(
        "{0} would reach past the closed `sandbox.network`; leave that out, or open the network"
    )]
    Reach(String),
    #[error("no allowance is left of the budget, so the attempt is stopped")]
    Budget,
    #[error("{provider} gave no usable answer: {why}")]
    Upstream { provider: Provider, why: String },
}

impl Refusal {
    /// The agent CLIs probe for routes as a matter of course, and an attempt's end tells of its budget.
    pub(super) fn is_worth_a_note(&self) -> bool {
        match self {
            Self::Token | Self::Upgrade | Self::Budget | Self::Upstream { .. } => false,
            Self::Route { method, .. } => !method.is_safe(),
            _ => true,
        }
    }

    /// The clients of both providers read an error of this shape.
    pub(super) fn response(&self) -> Response<Body> {
        let (status, kind) = match self {
            Self::Token => (StatusCode::UNAUTHORIZED, "authentication_error"),
            // With this status, codex goes on over HTTP at once.
            Self::Upgrade => (StatusCode::UPGRADE_REQUIRED, "invalid_request_error"),
            Self::Route { .. } => (StatusCode::NOT_FOUND, "not_found_error"),
            Self::TooLarge => (StatusCode::PAYLOAD_TOO_LARGE, "request_too_large"),
            Self::Unreadable(_) => (StatusCode::BAD_REQUEST, "invalid_request_error"),
            Self::Provider(_) | Self::Background | Self::Model(_) | Self::Reach(_) => {
                (StatusCode::FORBIDDEN, "permission_error")
            }
            Self::Budget => (StatusCode::PAYMENT_REQUIRED, "billing_error"),
            Self::Upstream { .. } => (StatusCode::BAD_GATEWAY, "api_error"),
        };
        let error = json!({ "type": kind, "message": format!("hexfleet's gateway: {self}") });
        let mut response =
            Response::new(json!({ "type": "error", "error": error }).to_string().into());
        *response.status_mut() = status;
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        response
    }
}
