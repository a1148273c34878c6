//! Rate limits, as the headers of GitHub, GitLab and proxies tell them.

use std::time::Duration;

use hexfleet_kernel::Timestamp;
use reqwest::StatusCode;
use reqwest::header::HeaderMap;

/// What GitHub asks for after a secondary limit that names no time.
const DEFAULT_PAUSE: Duration = Duration::from_secs(60);
/// These bound a pause where the forge's clock and ours disagree. No forge's window is longer.
const MIN_PAUSE: Duration = Duration::from_secs(1);
const MAX_PAUSE: Duration = Duration::from_secs(3600);

/// What is left of the limit on REST requests.
pub(super) struct Budget {
    limit: u64,
    remaining: u64,
    reset: Timestamp,
}

impl Budget {
    pub(super) fn of(headers: &HeaderMap) -> Option<Self> {
        // GitHub counts GraphQL apart, and polls do not use that.
        if headers.get("x-ratelimit-resource").is_some_and(|resource| resource != "core") {
            return None;
        }
        Some(Self {
            limit: field(headers, "limit")?,
            remaining: field(headers, "remaining")?,
            reset: reset(headers)?,
        })
    }

    pub(super) fn is_low_until(&self) -> Option<Timestamp> {
        (self.remaining.saturating_mul(5) < self.limit).then_some(self.reset)
    }
}

/// When the rate limit ends, if a refusal is for one.
pub(super) fn end(
    status: StatusCode,
    headers: &HeaderMap,
    said: &str,
    now: Timestamp,
) -> Option<Timestamp> {
    let pause = if let Some(seconds) = number(headers, "retry-after") {
        Duration::from_secs(seconds)
    } else if field(headers, "remaining") == Some(0)
        && let Some(reset) = reset(headers)
    {
        reset.since(now)
    } else if status == StatusCode::TOO_MANY_REQUESTS || said.contains("rate limit") {
        DEFAULT_PAUSE
    } else {
        return None;
    };
    Some(now + pause.clamp(MIN_PAUSE, MAX_PAUSE))
}

fn reset(headers: &HeaderMap) -> Option<Timestamp> {
    field(headers, "reset").map(|seconds| Timestamp(seconds.saturating_mul(1000)))
}

/// GitHub's headers start with `x-`, and GitLab's do not.
fn field(headers: &HeaderMap, name: &str) -> Option<u64> {
    number(headers, &format!("x-ratelimit-{name}"))
        .or_else(|| number(headers, &format!("ratelimit-{name}")))
}

fn number(headers: &HeaderMap, name: &str) -> Option<u64> {
    headers.get(name)?.to_str().ok()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn headers(pairs: &[(&str, &str)]) -> HeaderMap {
        pairs.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
    }

    #[test]
    fn a_rate_limit_is_known_by_its_headers_or_its_words() {
        let now = Timestamp(1_000_000);
        let pause = |status, pairs: &[_], said| {
            let until = end(StatusCode::from_u16(status).unwrap(), &headers(pairs), said, now);
            until.map(|until| until.since(now).as_secs())
        };
        let left = |left| [("x-ratelimit-reset", "1300"), ("x-ratelimit-remaining", left)];
        assert_eq!(pause(403, &left("0"), ""), Some(300));
        assert_eq!(pause(403, &left("9"), "Resource not accessible"), None);
        assert_eq!(pause(403, &left("9"), "a secondary rate limit"), Some(60));
        assert_eq!(
            pause(429, &[("ratelimit-reset", "5"), ("ratelimit-remaining", "0")], ""),
            Some(1)
        );
        assert_eq!(pause(429, &[("retry-after", "7")], ""), Some(7));
        assert_eq!(pause(429, &[("retry-after", "99999999999")], ""), Some(3600));
        assert_eq!(pause(429, &[("retry-after", "Fri, 01 Jan 2027 00:00:00 GMT")], ""), Some(60));
    }

    #[test]
    fn a_budget_is_low_below_a_fifth() {
        let until = |remaining, resource| {
            let headers = headers(&[
                ("x-ratelimit-limit", "5000"),
                ("x-ratelimit-remaining", remaining),
                ("x-ratelimit-reset", "9"),
                ("x-ratelimit-resource", resource),
            ]);
            Budget::of(&headers)?.is_low_until()
        };
        assert_eq!(until("1000", "core"), None);
        assert_eq!(until("999", "core"), Some(Timestamp(9000)));
        assert_eq!(until("0", "graphql"), None);
    }
}
