//! Tokens and money, as the agent CLIs report them. Prices are never estimated.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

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
        let mut totals = Self::default();
        reports.iter().for_each(|usage| totals.add(usage));
        totals
    }

    fn add(&mut self, usage: &Usage) {
        self.by_kind = self.by_kind.plus(usage.tokens);
        self.tokens = self.by_kind.sum();
        match usage.cost_micro_usd {
            Some(cost) => self.cost_micro_usd = self.cost_micro_usd.saturating_add(cost),
            None => {
                self.cost_is_partial = true;
                self.unpriced_reports += 1;
            }
        }
    }
}

/// All that a run has used.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Spend {
    pub total: Totals,
    pub by_model: BTreeMap<String, Totals>,
    pub by_node: BTreeMap<NodeId, Totals>,
}

impl Spend {
    pub(crate) fn add(&mut self, node: &NodeId, usage: &Usage) {
        self.total.add(usage);
        self.by_model.entry(usage.model.clone()).or_default().add(usage);
        self.by_node.entry(node.clone()).or_default().add(usage);
    }
}
