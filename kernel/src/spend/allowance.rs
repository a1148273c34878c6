//! What one attempt may still spend.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Amount, Cap, Measure, Totals};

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

impl From<Cap> for Allowance {
    fn from(Cap { micro_usd, tokens }: Cap) -> Self {
        Self { micro_usd, tokens, output_tokens: None }
    }
}

impl Allowance {
    pub fn get(self, unit: Measure) -> Option<u64> {
        match unit {
            Measure::MicroUsd => self.micro_usd,
            Measure::Tokens => self.tokens,
            Measure::OutputTokens => self.output_tokens,
        }
    }

    /// Changes each bound that it has.
    pub fn map(self, change: impl Fn(Measure, u64) -> u64) -> Self {
        let changed = |unit| self.get(unit).map(|bound| change(unit, bound));
        Self {
            micro_usd: changed(Measure::MicroUsd),
            tokens: changed(Measure::Tokens),
            output_tokens: changed(Measure::OutputTokens),
        }
    }

    /// What `spent` leaves of these bounds.
    pub(crate) fn minus(self, spent: Amount) -> Self {
        self.map(|unit, bound| bound.saturating_sub(spent.get(unit)))
    }

    /// The tighter of each bound.
    pub fn within(self, other: Self) -> Self {
        let least = |own: Option<u64>, other| own.into_iter().chain(other).min();
        Self {
            micro_usd: least(self.micro_usd, other.micro_usd),
            tokens: least(self.tokens, other.tokens),
            output_tokens: least(self.output_tokens, other.output_tokens),
        }
    }

    /// What is used up once `spent` has grown by one of so many `steps` of each bound.
    pub(crate) fn next_step_from(self, spent: &Totals, steps: u64) -> Self {
        self.map(|unit, bound| Amount::of(spent).get(unit).saturating_add(bound.div_ceil(steps)))
    }

    pub fn is_unbounded(&self) -> bool {
        *self == Self::default()
    }

    pub fn is_used_up_by(&self, spent: &Totals) -> bool {
        self.is_reached_by(Amount::of(spent))
    }

    pub fn is_reached_by(&self, spent: Amount) -> bool {
        let left = self.minus(spent);
        [left.micro_usd, left.tokens, left.output_tokens].contains(&Some(0))
    }
}
