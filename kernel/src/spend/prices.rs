//! Models' prices, from which a cost is estimated where an agent reports none.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Tokens, Usage};

/// List prices in December 2026, as LiteLLM 1.115.1 has gathered them. The two Claude 5.6 rows are
/// those of their predecessors, which fit the costs that claude 2.1.358 reports for them. Each row has
/// dollars for a million tokens of input, output, cache reads and cache writes.
const BUILT_IN: &[(&str, [f64; 4])] = &[
    ("claude-fable-5", [10.0, 50.0, 1.0, 12.5]),
    ("claude-fable-5-1", [10.0, 50.0, 0.25, 12.5]),
    ("claude-fable-5-2", [8.0, 40.0, 0.2, 10.0]),
    ("claude-haiku-4-5", [1.0, 5.0, 0.1, 1.25]),
    ("claude-haiku-5-5", [0.1, 0.5, 0.01, 0.125]),
    ("claude-opus-4-5", [5.0, 25.0, 0.5, 6.25]),
    ("claude-opus-4-6", [5.0, 25.0, 0.5, 6.25]),
    ("claude-opus-4-7", [5.0, 25.0, 0.5, 6.25]),
    ("claude-opus-4-8", [5.0, 25.0, 0.5, 6.25]),
    ("claude-opus-5", [5.0, 25.0, 0.5, 6.25]),
    ("claude-opus-5-5", [4.0, 20.0, 0.2, 5.0]),
    ("claude-opus-5-6", [4.0, 20.0, 0.2, 5.0]),
    ("claude-sonnet-4-5", [3.0, 15.0, 0.3, 3.75]),
    ("claude-sonnet-4-6", [3.0, 15.0, 0.3, 3.75]),
    ("claude-sonnet-5", [2.0, 10.0, 0.2, 2.5]),
    ("claude-sonnet-5-5", [2.0, 10.0, 0.1, 2.5]),
    ("claude-sonnet-5-6", [2.0, 10.0, 0.1, 2.5]),
    ("gpt-5", [1.25, 10.0, 0.125, 1.25]),
    ("gpt-5-codex", [1.25, 10.0, 0.125, 1.25]),
    ("gpt-5-mini", [0.25, 2.0, 0.025, 0.25]),
    ("gpt-5.1", [1.25, 10.0, 0.125, 1.25]),
    ("gpt-5.1-codex", [1.25, 10.0, 0.125, 1.25]),
    ("gpt-5.1-codex-max", [1.25, 10.0, 0.125, 1.25]),
    ("gpt-5.1-codex-mini", [0.25, 2.0, 0.025, 0.25]),
    ("gpt-5.2", [1.75, 14.0, 0.175, 1.75]),
    ("gpt-5.2-codex", [1.75, 14.0, 0.175, 1.75]),
    ("gpt-5.3-codex", [1.75, 14.0, 0.175, 1.75]),
    ("gpt-5.4", [2.5, 15.0, 0.25, 2.5]),
    ("gpt-5.4-mini", [0.75, 4.5, 0.075, 0.75]),
    ("gpt-5.5", [5.0, 30.0, 0.5, 5.0]),
    ("gpt-5.6-luna", [0.2, 1.2, 0.02, 0.25]),
    ("gpt-5.6-sol", [5.0, 30.0, 0.5, 6.25]),
    ("gpt-5.6-terra", [2.0, 12.0, 0.2, 2.5]),
    ("gpt-6-astra", [10.0, 50.0, 1.0, 12.5]),
    ("gpt-6-luna", [0.1, 0.5, 0.01, 0.125]),
    ("gpt-6-sol", [2.0, 10.0, 0.2, 2.5]),
    ("gpt-6.1-sol", [2.0, 10.0, 0.1, 2.5]),
    ("gpt-6.1-terra", [1.0, 5.0, 0.05, 1.25]),
    ("gpt-6.2-astra", [8.0, 40.0, 0.4, 10.0]),
    ("gpt-6.2-sol", [2.0, 10.0, 0.1, 2.5]),
    ("gpt-6.3-astra", [8.0, 40.0, 0.4, 10.0]),
    ("mistral-medium-3.5", [1.5, 7.5, 0.15, 1.5]),
];

/// Config's `prices`, by model. The built-in table lies under them.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Prices(pub(crate) BTreeMap<String, Price>);

/// Millionths of a dollar for a million tokens.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Price {
    input: u64,
    output: u64,
    cache_read: u64,
    cache_write: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Estimate {
    pub micro_usd: u64,
    /// It counts against budgets, since config has `prices`.
    pub is_budgeted: bool,
}

impl Price {
    /// From dollars for a million tokens, in the order of the built-in table.
    pub(crate) fn from_dollars(dollars: [f64; 4]) -> Self {
        let [input, output, cache_read, cache_write] =
            dollars.map(|dollars| (dollars * 1e6).round() as u64);
        Self { input, output, cache_read, cache_write }
    }

    /// The highest of each price in the built-in table.
    pub fn highest() -> Self {
        let all = BUILT_IN.iter().map(|&(_, dollars)| Self::from_dollars(dollars));
        all.fold(Self::from_dollars([0.0; 4]), Self::at_least)
    }

    fn at_least(self, other: Self) -> Self {
        Self {
            input: self.input.max(other.input),
            output: self.output.max(other.output),
            cache_read: self.cache_read.max(other.cache_read),
            cache_write: self.cache_write.max(other.cache_write),
        }
    }

    /// In millionths of a dollar.
    pub fn of(self, tokens: Tokens) -> u64 {
        let parts = [
            (tokens.input_tokens, self.input),
            (tokens.output_tokens, self.output),
            (tokens.cache_read_tokens, self.cache_read),
            (tokens.cache_write_tokens, self.cache_write),
        ];
        let sum: f64 = parts.iter().map(|&(count, price)| count as f64 * price as f64).sum();
        (sum / 1e6).round() as u64
    }
}

impl Prices {
    /// Gives an estimate to each of `usage` that has no cost. `configured` is absent unless config has `prices`.
    pub fn estimate(configured: Option<&Self>, usage: &mut [Usage]) {
        for used in usage {
            let price =
                Self::find(configured, &used.model).filter(|_| used.cost_micro_usd.is_none());
            used.estimate = price.map(|price| Estimate {
                micro_usd: price.of(used.tokens),
                is_budgeted: configured.is_some(),
            });
        }
    }

    /// The price for hard budgets. A run's owner writes its config, so that cannot lower a list price.
    pub fn at_least_listed(configured: Option<&Self>, model: &str) -> Option<Price> {
        let prices = [Self::find(configured, model), Self::find(None, model)];
        prices.into_iter().flatten().reduce(Price::at_least)
    }

    /// A gateway's prefix and a date at the end do not change what a model costs.
    pub fn find(configured: Option<&Self>, model: &str) -> Option<Price> {
        static DECORATION: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"^.*/|^(\w+\.)?anthropic\.|[-@]20\d\d-?\d\d-?\d\d.*$").expect("it is valid")
        });
        let plain = DECORATION.replace_all(model, "");
        let own = configured.and_then(|prices| prices.0.get(model).or(prices.0.get(&*plain)));
        let built_in = BUILT_IN.iter().find(|(name, _)| *name == plain);
        own.copied().or(built_in.map(|&(_, dollars)| Price::from_dollars(dollars)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Config, Source, Totals};

    fn totals(config: &str, model: &str, cost: Option<u64>) -> Totals {
        let prices = Config::merge([&Source::new("c", config)]).unwrap().prices;
        let tokens = Tokens {
            input_tokens: 100,
            cache_read_tokens: 40,
            output_tokens: 10,
            ..Tokens::default()
        };
        let mut usage = [Usage::new(model, tokens, cost)];
        Prices::estimate(prices.as_ref(), &mut usage);
        Totals::of(&usage)
    }

    #[test]
    fn an_estimate_counts_against_a_budget_only_once_config_has_prices() {
        let own = "prices: {gpt-6.1-sol: {input: 10, output: 100}, local: {input: 0, output: 0}}";
        for (config, model, estimated, budgeted) in [
            ("", "gpt-6.1-sol", 304, 0),
            ("prices: built-in", "gpt-6.1-sol", 304, 304),
            ("prices: built-in", "azure/gpt-6.1-sol-2026-11-02", 304, 304),
            ("prices: built-in", "us.anthropic.claude-haiku-4-5-20251001-v1:0", 154, 154),
            (own, "gpt-6.1-sol", 2400, 2400),
            (own, "gpt-6-sol", 308, 308),
            (own, "local", 0, 0),
        ] {
            let totals = totals(config, model, None);
            let found = (totals.estimated.estimated_cost_micro_usd, totals.budgeted_micro_usd());
            assert_eq!(found, (estimated, budgeted), "{config} {model}");
            assert_eq!((totals.cost_micro_usd, totals.has_unknown_cost()), (0, false));
        }
    }

    #[test]
    fn config_cannot_lower_a_list_price_for_hard_budgets() {
        let config = "prices: {gpt-6-sol: {input: 0, output: 100}, own: {input: 1, output: 1}}";
        let prices = Config::merge([&Source::new("c", config)]).unwrap().prices;
        let tokens = Tokens { input_tokens: 100, output_tokens: 10, ..Tokens::default() };
        let cost = |model| Some(Prices::at_least_listed(prices.as_ref(), model)?.of(tokens));
        assert_eq!(["gpt-6-sol", "own", "other"].map(cost), [Some(1200), Some(110), None]);
    }

    #[test]
    fn a_reported_cost_and_an_unknown_model_get_no_estimate() {
        let reported = totals("prices: built-in", "gpt-6.1-sol", Some(7));
        assert_eq!((reported.estimated_reports, reported.budgeted_micro_usd()), (0, 7));
        assert!(totals("prices: built-in", "gpt-6.1-solar", None).has_unknown_cost());
    }
}
