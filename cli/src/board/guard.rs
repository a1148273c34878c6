//! What a browser is told of every page, and the requests from other sites that are refused.

use axum::extract::Request;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, HOST, ORIGIN, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::address::public_url;
use super::problem::Problem;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

pub(super) async fn guard(request: Request, next: Next) -> Response {
    let response = if request.method().is_safe() {
        next.run(request).await
    } else if is_same_origin(request.headers()) {
        // An action may wait for a runner, and a closed tab must not leave it half done.
        let acted = tokio::spawn(next.run(request)).await;
        acted.unwrap_or_else(|_| StatusCode::INTERNAL_SERVER_ERROR.into_response())
    } else {
        let why =
            "that request came from another site, so nothing was done; use the board's own page";
        Problem::new(StatusCode::FORBIDDEN, why).into_response()
    };
    let headers = [
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        // With `no-referrer`, our own forms would have no origin.
        (REFERRER_POLICY, "same-origin"),
        (CACHE_CONTROL, "no-store"),
    ];
    (headers, response).into_response()
}

/// SameSite alone would let in other ports and subdomains. Over plain HTTP, browsers send only `Origin`.
fn is_same_origin(headers: &HeaderMap) -> bool {
    match headers.get("sec-fetch-site") {
        Some(site) => site == "same-origin",
        None => {
            let origin = headers.get(ORIGIN).and_then(|origin| origin.to_str().ok());
            let at_host = origin.and_then(|origin| origin.split_once("://")).zip(headers.get(HOST));
            // A proxy may have replaced `Host`.
            at_host.is_some_and(|((_, origin), host)| host == origin)
                || public_url().is_some_and(|url| origin == Some(&url.origin()))
        }
    }
}
