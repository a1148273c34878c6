//! The address at which browsers reach a coordinator, which may have a path.

use std::fmt;
use std::str::FromStr;

use axum::Router;
use axum::extract::Request;
use reqwest::Url;
use tower::ServiceExt;

#[derive(Debug, Clone)]
pub struct PublicUrl(Url);

impl FromStr for PublicUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, &'static str> {
        let is_plain = |url: &Url| {
            matches!(url.scheme(), "http" | "https")
                && url.as_str() == url.origin().ascii_serialization() + url.path()
                && !url.path().contains("//")
                && url.path().chars().all(|c| c.is_ascii_alphanumeric() || "/._~-".contains(c))
        };
        let url = Url::parse(text.trim()).ok().filter(is_plain);
        url.map(Self).ok_or(
            "give an address such as https://fleet.example.com or https://example.com/hexfleet",
        )
    }
}

impl fmt::Display for PublicUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.as_str().trim_end_matches('/'))
    }
}

impl PublicUrl {
    pub fn origin(&self) -> String {
        self.0.origin().ascii_serialization()
    }

    /// Empty, or a path with no slash at its end.
    pub fn prefix(&self) -> &str {
        self.0.path().trim_end_matches('/')
    }

    /// Serves `routes` both with the prefix and without, since some proxies take it off and others do not.
    pub(crate) fn serve_under_prefix(&self, routes: Router) -> Router {
        let prefix = self.prefix().to_owned();
        let strip = move |mut request: Request| {
            let whole = request.uri().path_and_query().map_or("", |whole| whole.as_str());
            if let Some(rest) = whole.strip_prefix(&prefix)
                && (rest.is_empty() || rest.starts_with(['/', '?']))
                && let Ok(uri) = format!("/{}", rest.strip_prefix('/').unwrap_or(rest)).parse()
            {
                *request.uri_mut() = uri;
            }
            request
        };
        Router::new().fallback_service(routes.map_request(strip))
    }
}
