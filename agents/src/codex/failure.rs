//! What codex means when it says that a turn has failed, or that it tries again.

use chrono::{Local, NaiveDateTime, NaiveTime, TimeZone, Utc};
use hexfleet_kernel::Timestamp;
use hexfleet_kernel::attempt::Limit;
use serde_json::Value;

use crate::{Refusal, Summary, Zone, text};

pub(super) fn end_turn(error: &Value, zone: Zone, summary: &mut Summary) {
    let said = text(&error["message"]).unwrap_or("its turn failed".to_owned());
    summary.refusal = refusal(error, &said);
    summary.resets_at = match zone {
        Zone::Utc => reset_time(&said, Utc),
        Zone::OfThisMachine => reset_time(&said, Local),
        Zone::Unknown => None,
    };
    summary.error = Some(said);
}

/// Returns what codex has said.
pub(super) fn retry(error: &Value, summary: &mut Summary) -> String {
    let parts =
        [&error["message"], &error["additionalDetails"]].into_iter().filter_map(Value::as_str);
    let said = Vec::from_iter(parts).join(": ");
    // codex would wait for a network without end, and hold its slot.
    let is_slow =
        said.contains("waiting for network") && summary.refusal == Some(Refusal::Unreachable);
    summary.retry(refusal(error, &said), said.clone(), is_slow);
    said
}

fn refusal(error: &Value, said: &str) -> Option<Refusal> {
    match error["codexErrorInfo"].as_str() {
        Some("usageLimitExceeded") => Some(Refusal::Limit(Limit::Quota)),
        Some("rateLimitExceeded") => Some(Refusal::Limit(Limit::Rate)),
        Some("serverOverloaded" | "internalServerError" | "flexUnavailable") => {
            Some(Refusal::Limit(Limit::Overload))
        }
        Some("unauthorized") => Some(Refusal::Credentials),
        _ => Refusal::in_prose(said),
    }
}

/// Reads "try again at Mar 17th, 2030 5:46 PM", which for today has no date.
fn reset_time(said: &str, zone: impl TimeZone) -> Option<Timestamp> {
    let (_, when) = said.split_once("ry again at ")?;
    let when = ["st,", "nd,", "rd,", "th,"]
        .iter()
        .fold(when.to_owned(), |when, suffix| when.replace(suffix, ","));
    let when = match NaiveTime::parse_and_remainder(&when, "%I:%M %p") {
        Ok((time, _)) => Utc::now().with_timezone(&zone).date_naive().and_time(time),
        Err(_) => NaiveDateTime::parse_and_remainder(&when, "%b %d, %Y %I:%M %p").ok()?.0,
    };
    let end_of_minute = zone.from_local_datetime(&when).latest()?.timestamp_millis() + 60_000;
    end_of_minute.try_into().ok().map(Timestamp)
}
