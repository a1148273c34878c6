//! A quantity in each of the units that a budget can bound.

use serde::{Deserialize, Serialize};

use super::{Totals, Usage};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Measure {
    MicroUsd,
    Tokens,
    OutputTokens,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Amount {
    pub micro_usd: u64,
    pub tokens: u64,
    pub output_tokens: u64,
}

impl Amount {
    pub const ZERO: Self = Self { micro_usd: 0, tokens: 0, output_tokens: 0 };

    pub fn of(totals: &Totals) -> Self {
        Self {
            micro_usd: totals.budgeted_micro_usd(),
            tokens: totals.tokens,
            output_tokens: totals.by_kind.output_tokens,
        }
    }

    pub fn used_by(usage: &[Usage]) -> Self {
        Self::of(&Totals::of(usage))
    }

    pub fn from_fn(of: impl Fn(Measure) -> u64) -> Self {
        Self {
            micro_usd: of(Measure::MicroUsd),
            tokens: of(Measure::Tokens),
            output_tokens: of(Measure::OutputTokens),
        }
    }

    pub fn get(self, unit: Measure) -> u64 {
        match unit {
            Measure::MicroUsd => self.micro_usd,
            Measure::Tokens => self.tokens,
            Measure::OutputTokens => self.output_tokens,
        }
    }

    pub fn plus(self, other: Self) -> Self {
        Self::from_fn(|unit| self.get(unit).saturating_add(other.get(unit)))
    }

    pub fn minus(self, other: Self) -> Self {
        Self::from_fn(|unit| self.get(unit).saturating_sub(other.get(unit)))
    }
}
