//! Times as forges write them.

use std::time::{Duration, UNIX_EPOCH};

use hexfleet_kernel::Timestamp;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

/// A time in RFC 3339. Gitea and GitLab give it in their server's zone.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Time(pub(crate) Timestamp);

impl Time {
    /// Whether it is after `other`, or within the same second.
    pub(crate) fn is_since(self, other: Timestamp) -> bool {
        self.0.0 / 1000 >= other.0 / 1000
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let text = String::deserialize(from)?;
        parse(&text).map(Self).ok_or_else(|| D::Error::custom(format!("{text:?} is no time")))
    }
}

/// For a query. Forges differ on whether the time itself counts, so ask for a little more than is needed.
pub(crate) fn earlier(time: Timestamp, by: Duration) -> Timestamp {
    Timestamp(time.0.saturating_sub(by.as_secs() * 1000))
}

fn parse(text: &str) -> Option<Timestamp> {
    let (local, zone) = text.split_at(text.rfind(['Z', '+', '-'])?);
    let local = humantime::parse_rfc3339(&format!("{local}Z")).ok()?;
    let local = Timestamp(0) + local.duration_since(UNIX_EPOCH).ok()?;
    if zone == "Z" {
        return Some(local);
    }
    let (hours, minutes) = zone[1..].split_once(':')?;
    let (hours, minutes): (u8, u8) = (hours.parse().ok()?, minutes.parse().ok()?);
    let offset = Duration::from_mins(u64::from(hours) * 60 + u64::from(minutes));
    Some(if zone.starts_with('+') { earlier(local, offset) } else { local + offset })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_read_in_any_zone() {
        for text in
            ["1970-01-02T00:00:01Z", "1970-01-02T05:30:01+05:30", "1970-01-01T16:00:01.000-08:00"]
        {
            assert_eq!(parse(text), Some(Timestamp(86_401_000)), "{text}");
        }
        assert_eq!(parse("1970-01-01T00:00:01.250Z"), Some(Timestamp(1250)));
        for text in ["", "1970-01-02", "1970-01-02T00:00:01", "1970-01-02T00:00:01+5"] {
            assert_eq!(parse(text), None, "{text}");
        }
    }
}
