//! Tokens and money. A cost is what an agent reports, and an estimate is kept apart from that.

mod allowance;
mod amount;
mod budget;
mod draw;
mod prices;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::allowance::Allowance;
pub use self::amount::{Amount, Measure};
pub use self::budget::{Cap, CapSetting, Override, Usd};
pub use self::draw::{Balance, Draw, Grant, UNREPORTED, Want};
pub use self::prices::{Estimate, Price, Prices};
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
    /// As its agent has reported it, or as the gateway has reckoned it.
    pub cost_micro_usd: Option<u64>,
    /// In place of a cost, if the model's prices are known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub estimate: Option<Estimate>,
}

impl Usage {
    pub fn new(model: impl Into<String>, tokens: Tokens, cost_micro_usd: Option<u64>) -> Self {
        Self { model: model.into(), tokens, cost_micro_usd, estimate: None }
    }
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
    /// How many of those have an estimate.
    #[serde(default)]
    pub estimated_reports: u64,
    #[serde(flatten)]
    pub estimated: Estimated,
}

/// The sum of estimates. It is no part of the cost.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Estimated {
    /// For the tokens whose agent reported no cost, by the prices of their model.
    pub estimated_cost_micro_usd: u64,
    /// The part of that which counts against budgets, since config has `prices`.
    pub budgeted_estimate_micro_usd: u64,
}

impl Estimated {
    pub fn of(usage: &Usage) -> Self {
        usage.estimate.map_or_else(Self::default, |Estimate { micro_usd, is_budgeted }| Self {
            estimated_cost_micro_usd: micro_usd,
            budgeted_estimate_micro_usd: if is_budgeted { micro_usd } else { 0 },
        })
    }

    pub fn plus(self, other: Self) -> Self {
        Self {
            estimated_cost_micro_usd: self
                .estimated_cost_micro_usd
                .saturating_add(other.estimated_cost_micro_usd),
            budgeted_estimate_micro_usd: self
                .budgeted_estimate_micro_usd
                .saturating_add(other.budgeted_estimate_micro_usd),
        }
    }
}

impl Totals {
    /// What counts against a bound on dollars.
    pub fn budgeted_micro_usd(&self) -> u64 {
        self.cost_micro_usd.saturating_add(self.estimated.budgeted_estimate_micro_usd)
    }

    /// Whether some tokens have neither a cost nor an estimate.
    pub fn has_unknown_cost(&self) -> bool {
        self.unpriced_reports > self.estimated_reports
    }

    pub fn of(reports: &[Usage]) -> Self {
        let of_one = |usage: &Usage| Self {
            by_kind: usage.tokens,
            cost_micro_usd: usage.cost_micro_usd.unwrap_or(0),
            unpriced_reports: usage.cost_micro_usd.is_none().into(),
            estimated_reports: usage.estimate.is_some().into(),
            estimated: Estimated::of(usage),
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
            estimated_reports: self.estimated_reports.saturating_add(other.estimated_reports),
            estimated: self.estimated.plus(other.estimated),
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
    pub(crate) fn add_usage(&mut self, node: &NodeId, usage: &[Usage]) {
        for used in usage {
            self.add(node, &used.model, &Totals::of(std::slice::from_ref(used)));
        }
    }

    pub(crate) fn add(&mut self, node: &NodeId, model: &str, spent: &Totals) {
        let of_model = self.by_model.entry(model.to_owned()).or_default();
        let of_node = self.by_node.entry(node.clone()).or_default();
        [&mut self.total, of_model, of_node].into_iter().for_each(|sum| *sum = sum.plus(spent));
    }
}
