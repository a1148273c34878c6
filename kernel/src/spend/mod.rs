//! Tokens and money, as the agent CLIs report them. Prices are never estimated.

mod budget;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::budget::{Cap, CapSetting, Override, Usd};
use crate::NodeId;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Tokens {
    /// Leaves out what was read from or written to a cache.
    pub input_tokens: u64,
    /// Includes reasoning.
    pub output_tokens: u64,
    pub cache_read_tokens: u64,
    pub cache_write_tokens: u64,
    pub reasoning_tokens: u64,
}

impl Tokens {
    // The counts come from untrusted output, so no sum may overflow.
    pub fn plus(self, other: Self) -> Self {
        self.combine(other, u64::saturating_add)
    }

    pub fn minus(self, other: Self) -> Self {
        self.combine(other, u64::saturating_sub)
    }

    pub fn sum(self) -> u64 {
        [self.input_tokens, self.output_tokens, self.cache_read_tokens, self.cache_write_tokens]
            .into_iter()
            .fold(0, u64::saturating_add)
    }

    fn combine(self, other: Self, by: fn(u64, u64) -> u64) -> Self {
        Self {
            input_tokens: by(self.input_tokens, other.input_tokens),
            output_tokens: by(self.output_tokens, other.output_tokens),
            cache_read_tokens: by(self.cache_read_tokens, other.cache_read_tokens),
            cache_write_tokens: by(self.cache_write_tokens, other.cache_write_tokens),
            reasoning_tokens: by(self.reasoning_tokens, other.reasoning_tokens),
        }
    }
}

/// What one attempt used of one model.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Usage {
    pub model: String,
    #[serde(flatten)]
    pub tokens: Tokens,
    pub cost_micro_usd: Option<u64>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Totals {
    #[serde(flatten)]
    pub by_kind: Tokens,
    pub tokens: u64,
    pub cost_micro_usd: u64,
    /// Some reports had no price, so the true cost is higher.
    pub cost_is_partial: bool,
    pub unpriced_reports: u64,
}

impl Totals {
    pub fn of(reports: &[Usage]) -> Self {
        let of_one = |usage: &Usage| Self {
            by_kind: usage.tokens,
            cost_micro_usd: usage.cost_micro_usd.unwrap_or(0),
            unpriced_reports: usage.cost_micro_usd.is_none().into(),
            ..Self::default()
        };
        reports.iter().fold(Self::default(), |sum, usage| sum.plus(&of_one(usage)))
    }

    pub fn plus(self, other: &Self) -> Self {
        let by_kind = self.by_kind.plus(other.by_kind);
        let unpriced_reports = self.unpriced_reports.saturating_add(other.unpriced_reports);
        let cost_micro_usd = self.cost_micro_usd.saturating_add(other.cost_micro_usd);
        Self {
            by_kind,
            tokens: by_kind.sum(),
            cost_micro_usd,
            cost_is_partial: unpriced_reports > 0,
            unpriced_reports,
        }
    }
}

/// All that a run has used, with those of its children that have ended.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Spend {
    pub total: Totals,
    pub by_model: BTreeMap<String, Totals>,
    pub by_node: BTreeMap<NodeId, Totals>,
}

impl Spend {
    pub(crate) fn add(&mut self, node: &NodeId, model: &str, spent: &Totals) {
        let of_model = self.by_model.entry(model.to_owned()).or_default();
        let of_node = self.by_node.entry(node.clone()).or_default();
        [&mut self.total, of_model, of_node].into_iter().for_each(|sum| *sum = sum.plus(spent));
    }
}
