//! What one attempt may still spend.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Cap, Totals};

/// An absent bound does not apply.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Allowance {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub micro_usd: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tokens: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_tokens: Option<u64>,
}

impl Allowance {
    /// What `spent` leaves of these bounds.
    pub(crate) fn left_of(cap: Cap, output_tokens: Option<u64>, spent: &Totals) -> Self {
        let left = |bound: Option<u64>, used: u64| bound.map(|bound| bound.saturating_sub(used));
        Self {
            micro_usd: left(cap.micro_usd, spent.budgeted_micro_usd()),
            tokens: left(cap.tokens, spent.tokens),
            output_tokens: left(output_tokens, spent.by_kind.output_tokens),
        }
    }

    /// The tighter of each bound.
    pub(crate) fn within(self, other: Self) -> Self {
        let least = |own: Option<u64>, other| own.into_iter().chain(other).min();
        Self {
            micro_usd: least(self.micro_usd, other.micro_usd),
            tokens: least(self.tokens, other.tokens),
            output_tokens: least(self.output_tokens, other.output_tokens),
        }
    }

    /// What is used up once `spent` has grown by one of so many `steps` of each bound.
    pub(crate) fn next_step_from(self, spent: &Totals, steps: u64) -> Self {
        let next = |bound: Option<u64>, used: u64| {
            bound.map(|bound| used.saturating_add(bound.div_ceil(steps)))
        };
        Self {
            micro_usd: next(self.micro_usd, spent.budgeted_micro_usd()),
            tokens: next(self.tokens, spent.tokens),
            output_tokens: next(self.output_tokens, spent.by_kind.output_tokens),
        }
    }

    pub fn is_unbounded(&self) -> bool {
        *self == Self::default()
    }

    pub fn is_used_up_by(&self, spent: &Totals) -> bool {
        let reaches = |bound: Option<u64>, used: u64| bound.is_some_and(|bound| used >= bound);
        reaches(self.micro_usd, spent.budgeted_micro_usd())
            || reaches(self.tokens, spent.tokens)
            || reaches(self.output_tokens, spent.by_kind.output_tokens)
    }
}
