//! A provider's refusal to work just now. It is not the agent's failure, so the run waits it out.

use std::fmt;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Timestamp;

/// How long one visit may wait in all.
pub(crate) const LONGEST_WAIT: Duration = Duration::from_secs(7 * 24 * 60 * 60);
const FIRST_BACK_OFF: Duration = Duration::from_secs(5);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(15 * 60);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Limit {
    Rate,
    Quota,
    Overload,
}

/// A wait for a limit to pass.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Deferral {
    pub limit: Limit,
    #[serde(rename = "until_ms")]
    pub until: Timestamp,
}

/// The limits that one visit has met.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Patience {
    pub(crate) deferrals: u32,
    pub(crate) waited: Duration,
}

impl Patience {
    /// `None` once it has run out. The back-off is a floor, since a reset time may be wrong.
    pub(crate) fn wake_time(
        self,
        now: Timestamp,
        resets_at: Option<Timestamp>,
    ) -> Option<Timestamp> {
        let back_off = FIRST_BACK_OFF.saturating_mul(2_u32.saturating_pow(self.deferrals));
        let until_reset = resets_at.map_or(Duration::ZERO, |reset| reset.since(now));
        let left = LONGEST_WAIT.saturating_sub(self.waited);
        let wait = until_reset.max(back_off.min(LONGEST_BACK_OFF)).min(left);
        if left.is_zero() { None } else { Some(now + wait) }
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Rate => "rate limit",
            Self::Quota => "spent quota",
            Self::Overload => "overload",
        })
    }
}
