//! The times at which a trigger fires.

use std::time::Duration;

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Seconds, Year};
use hexfleet_kernel::{Timestamp, text};
use hexfleet_protocol::api::triggers::NextTime;
use jiff::tz::TimeZone;

use super::Mistake;

const SHORTEST_INTERVAL: Duration = Duration::from_secs(10);
const LONGEST_INTERVAL: Duration = Duration::from_secs(366 * 24 * 60 * 60);

#[derive(Debug, Clone)]
pub enum Schedule {
    Cron(Box<Cron>, TimeZone),
    Every(Duration),
}

impl Schedule {
    pub(super) fn cron(pattern: &str, zone: Option<&str>) -> Result<Self, Mistake> {
        const KEY: &[&str] = &["on", "schedule"];
        // As in cron itself, a time that the clocks skip or repeat fires once, unless the pattern has a `*` or a step for it.
        let parser = CronParser::builder()
            .seconds(Seconds::Disallowed)
            .year(Year::Disallowed)
            .fixed_time_rule(FixedTimeRule::NoWildcard);
        let cron = parser.build().parse(pattern).map_err(|why| {
            let why = why.to_string();
            Mistake::at(
                KEY,
                format!(
                    "{pattern:?} is no schedule ({}); give the minute, hour, day of the month, month and day of the week, as in \"0 2 * * *\"",
                    why.trim_end_matches('.')
                ),
            )
        })?;
        let schedule = Self::Cron(Box::new(cron), zone.map_or(Ok(TimeZone::UTC), zone_called)?);
        match schedule.next(Timestamp(0), Timestamp(0)) {
            Some(_) => Ok(schedule),
            None => {
                Err(Mistake::at(KEY, format!("{pattern:?} never comes; check its day and month")))
            }
        }
    }

    pub(super) fn every(written: &str) -> Result<Self, Mistake> {
        match humantime::parse_duration(written) {
            Ok(interval) if (SHORTEST_INTERVAL..=LONGEST_INTERVAL).contains(&interval) => {
                Ok(Self::Every(interval))
            }
            Ok(_) | Err(_) => Err(Mistake::at(
                &["on", "every"],
                format!(
                    "`every` takes a time from 10s to a year, such as 10m or 6h, and not {written:?}"
                ),
            )),
        }
    }

    /// The first time that follows `after`. An interval counts from `start`, so it does not drift.
    pub fn next(&self, start: Timestamp, after: Timestamp) -> Option<Timestamp> {
        match self {
            Self::Every(interval) => {
                let interval = u64::try_from(interval.as_millis()).ok()?;
                let passed = after.0.saturating_sub(start.0) / interval;
                Some(Timestamp(start.0 + (passed + 1) * interval))
            }
            Self::Cron(cron, zone) => {
                let second =
                    jiff::Timestamp::from_second(i64::try_from(after.0 / 1000).ok()?).ok()?;
                let next = cron
                    .find_next_occurrence(&second.to_zoned_datetime(zone.clone()), false)
                    .ok()?;
                next.timestamp().as_millisecond().try_into().ok().map(Timestamp)
            }
        }
    }

    pub fn times_after(
        &self,
        start: Timestamp,
        after: Timestamp,
    ) -> impl Iterator<Item = Timestamp> {
        std::iter::successors(self.next(start, after), move |&last| self.next(start, last))
    }

    /// `at` as the schedule's own clocks show it.
    pub fn local(&self, at: Timestamp) -> NextTime {
        let zone = match self {
            Self::Cron(_, zone) => zone.clone(),
            Self::Every(_) => TimeZone::UTC,
        };
        let instant =
            i64::try_from(at.0).ok().and_then(|ms| jiff::Timestamp::from_millisecond(ms).ok());
        let local = instant.unwrap_or(jiff::Timestamp::MAX).to_zoned_datetime(zone);
        NextTime { at_ms: at, local: local.strftime("%a %Y-%m-%d %H:%M:%S %Z").to_string() }
    }
}

fn zone_called(name: &str) -> Result<TimeZone, Mistake> {
    TimeZone::get(name).ok().filter(|zone| !zone.is_unknown()).ok_or_else(|| {
        let known: Vec<_> = jiff::tz::db().available().map(|zone| zone.to_string()).collect();
        let city = |zone: &str| zone.rsplit('/').next().unwrap_or(zone).replace(' ', "_");
        let meant = known.iter().find(|zone| city(zone).eq_ignore_ascii_case(&city(name)));
        let meant = meant.or_else(|| {
            known.iter().find(|zone| text::near_miss(&city(name), [&*city(zone)]).is_some())
        });
        let example = meant.map_or("Europe/Berlin", String::as_str);
        Mistake::at(
            &["on", "timezone"],
            format!("no time zone is called {name:?}; give an IANA name, such as {example}"),
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(utc: &str) -> Timestamp {
        Timestamp(utc.parse::<jiff::Timestamp>().unwrap().as_millisecond().try_into().unwrap())
    }

    fn in_berlin(pattern: &str, after: &str, count: usize) -> Vec<String> {
        let schedule = Schedule::cron(pattern, Some("Europe/Berlin")).unwrap();
        let times = schedule.times_after(Timestamp(0), at(after));
        times.take(count).map(|time| schedule.local(time).local).collect()
    }

    #[test]
    fn a_time_that_the_clocks_skip_or_repeat_fires_once() {
        assert_eq!(
            in_berlin("30 2 * * *", "2027-03-26T12:00:00Z", 3),
            [
                "Sat 2027-03-27 02:30:00 CET",
                "Sun 2027-03-28 03:00:00 CEST",
                "Mon 2027-03-29 02:30:00 CEST"
            ]
        );
        assert_eq!(
            in_berlin("0 2,14 * * *", "2027-10-30T20:00:00Z", 3),
            [
                "Sun 2027-10-31 02:00:00 CEST",
                "Sun 2027-10-31 14:00:00 CET",
                "Mon 2027-11-01 02:00:00 CET"
            ]
        );
    }

    #[test]
    fn a_repeated_time_does_not_fire_again_whenever_it_is_asked_for() {
        // The clocks go back at 01:00 UTC, and the time has fired at 00:30.
        for after in ["00:30:00.250", "00:59:59", "01:00:00", "01:29:59", "01:30:00"] {
            let next = in_berlin("30 2 * * *", &format!("2027-10-31T{after}Z"), 1);
            assert_eq!(next, ["Mon 2027-11-01 02:30:00 CET"], "{after}");
        }
    }

    #[test]
    fn an_hourly_schedule_keeps_to_real_hours() {
        assert_eq!(
            in_berlin("0 * * * *", "2027-10-30T23:30:00Z", 3),
            [
                "Sun 2027-10-31 02:00:00 CEST",
                "Sun 2027-10-31 02:00:00 CET",
                "Sun 2027-10-31 03:00:00 CET"
            ]
        );
    }

    #[test]
    fn an_interval_does_not_drift_when_it_fires_late() {
        let schedule = Schedule::every("10m").unwrap();
        let next = |after| schedule.next(Timestamp(7), Timestamp(after)).unwrap().0;
        assert_eq!([next(0), next(600_007), next(1_900_000)], [600_007, 1_200_007, 2_400_007]);
    }

    #[test]
    fn what_is_no_schedule_is_refused_with_a_remedy() {
        for (pattern, zone, says) in [
            ("0 2 * *", None, "as in \"0 2 * * *\""),
            ("* * * * * *", None, "is no schedule"),
            ("0 25 * * *", None, "is no schedule"),
            ("0 0 30 2 *", None, "never comes"),
            ("@daily", Some("New York"), "such as America/New_York"),
            ("@daily", Some("Europe/Lissbon"), "such as Europe/Lisbon"),
        ] {
            let why = Schedule::cron(pattern, zone).unwrap_err().why;
            assert!(why.contains(says), "{why}");
        }
        assert!(Schedule::every("9s").is_err() && Schedule::every("10").is_err());
    }
}
