//! Tells a provider's refusals apart, from the status and the words that a CLI passes on.

use hexfleet_kernel::attempt::Limit;

/// Providers give a spent quota the status of a rate limit, or of a bad request.
const QUOTA_PHRASES: [&str; 10] = [
    "quota reached",
    "hit your limit",
    "out of credits",
    "spend cap",
    "usage limit",
    "usage_limit",
    "insufficient_quota",
    "quota exceeded",
    "exceeded your current quota",
    "credit balance",
];
/// An error that comes within a stream has no status, since that was 200.
const OVERLOAD_PHRASES: [&str; 11] = [
    "empty or malformed response",
    "high demand",
    "overloaded",
    "at capacity",
    "internal server error",
    "server_error",
    "api_error",
    "service unavailable",
    "serviceunavailable",
    "error occurred while processing your request",
    "stream disconnected",
];
const RATE_PHRASES: [&str; 5] =
    ["resource_exhausted", "rate limit", "rate_limit", "throttl", "too many requests"];
const CONNECTION_PHRASES: [&str; 12] = [
    "connection error",
    "connection failed",
    "connection refused",
    "connection reset",
    "connection closed",
    "connection attempts failed",
    "error sending request",
    "unable to connect",
    "cannot connect",
    "fetch failed",
    "request timed out",
    "econnreset",
];
const LOGIN_PHRASES: [&str; 2] = ["invalid api key", "authentication required"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Refusal {
    Credentials,
    /// The provider did not answer. Unless the sandbox is to blame, that is an outage.
    Unreachable,
    Limit(Limit),
}

impl Refusal {
    pub(super) fn of(status: Option<u64>, words: &str) -> Option<Self> {
        // claude says this of a rate limit.
        let words = words.to_lowercase().replace("not your usage limit", "");
        let mentions = |phrases: &[&str]| phrases.iter().any(|phrase| words.contains(phrase));
        Some(match status {
            Some(401) => Self::Credentials,
            _ if status == Some(402) || mentions(&QUOTA_PHRASES) => Self::Limit(Limit::Quota),
            Some(429) => Self::Limit(Limit::Rate),
            Some(408 | 500 | 502..=504 | 520..=524 | 529) => Self::Limit(Limit::Overload),
            None if mentions(&LOGIN_PHRASES) => Self::Credentials,
            None if mentions(&RATE_PHRASES) => Self::Limit(Limit::Rate),
            None if mentions(&CONNECTION_PHRASES) => return Self::of_connection(&words),
            None if mentions(&OVERLOAD_PHRASES) => Self::Limit(Limit::Overload),
            _ => return None,
        })
    }

    /// No wait mends a certificate that is not trusted.
    pub(super) fn of_connection(words: &str) -> Option<Self> {
        if words.to_lowercase().contains("certificate") { None } else { Some(Self::Unreachable) }
    }

    /// For a CLI that gives only prose: `429 …`, `… error (429): …`, `… status 429 …` or `… status: 429 …`.
    pub(super) fn in_prose(words: &str) -> Option<Self> {
        let status =
            words.split("status").flat_map(|part| part.split("error (")).find_map(|part| {
                let number =
                    part.trim_start_matches([':', ' ']).split([' ', ':', ',', ')']).next()?;
                number.parse().ok().filter(|status| (400..600).contains(status))
            });
        Self::of(status, words)
    }
}

#[cfg(test)]
mod tests {
    use hexfleet_kernel::Timestamp;
    use hexfleet_kernel::config::WorkerKind;

    use super::super::testing::replay;
    use super::*;

    #[test]
    fn every_recorded_refusal_is_told_apart() {
        for &kind in WorkerKind::AGENT_CLIS {
            for (case, expected) in [
                ("auth-failure", Some(Refusal::Credentials)),
                ("rate-limit", Some(Refusal::Limit(Limit::Rate))),
                ("overloaded", Some(Refusal::Limit(Limit::Overload))),
                ("fails-midway", None),
                ("recovers", None),
            ] {
                let summary = replay(kind, case);
                assert_eq!(summary.error.and(summary.refusal), expected, "{kind} {case}");
            }
        }
    }

    #[test]
    fn a_spent_quota_comes_with_its_reset_time() {
        // codex names the minute, so its end is the first safe moment.
        for (kind, reset) in
            [(WorkerKind::Claude, 1_900_000_000), (WorkerKind::Codex, 1_900_000_020)]
        {
            let summary = replay(kind, "usage-limit");
            assert_eq!(summary.refusal, Some(Refusal::Limit(Limit::Quota)));
            assert_eq!(summary.resets_at, Some(Timestamp(reset * 1000)));
        }
    }

    #[test]
    fn a_rate_limit_that_denies_being_a_quota_is_none() {
        let said = "API Error: Server is temporarily limiting requests (not your usage limit)";
        assert_eq!(Refusal::of(Some(429), said), Some(Refusal::Limit(Limit::Rate)));
    }

    #[test]
    fn refusals_that_no_recording_has_are_known_too() {
        for (said, limit) in [
            ("OpenAI API error (503): upstream connect failure", Limit::Overload),
            ("Your workspace is out of credits. Add credits to continue.", Limit::Quota),
            ("API Error: Internal server error", Limit::Overload),
            (
                "stream disconnected before completion: An error occurred while processing your request.",
                Limit::Overload,
            ),
            ("RESOURCE_EXHAUSTED (code 429): Individual quota reached", Limit::Quota),
            ("You've hit your limit, which resets at 10pm", Limit::Quota),
            ("ThrottlingException: slow down", Limit::Rate),
            ("You hit your spend cap set in your workspace.", Limit::Quota),
        ] {
            assert_eq!(Refusal::in_prose(said), Some(Refusal::Limit(limit)), "{said}");
        }
    }

    #[test]
    fn a_failed_connection_is_an_outage_unless_a_certificate_is_to_blame() {
        for said in [
            "Connection error.",
            "Connection failed: error sending request",
            "TypeError: fetch failed",
        ] {
            assert_eq!(Refusal::in_prose(said), Some(Refusal::Unreachable), "{said}");
        }
        assert_eq!(Refusal::in_prose("Unable to connect to API: self-signed certificate"), None);
    }

    #[test]
    fn a_bad_request_is_no_refusal_whatever_it_quotes() {
        assert_eq!(
            Refusal::in_prose("unexpected status 400: the tool `rate limit` is overloaded"),
            None
        );
        assert_eq!(
            Refusal::of(Some(400), "Your credit balance is too low"),
            Some(Refusal::Limit(Limit::Quota))
        );
    }
}
