//! Caps on spend, and the `KEY=VALUE` settings that override a graph's bounds.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::graph::syntax::Span;
use crate::{Graph, NodeId, text};

const KEYS: [&str; 10] = [
    "usd",
    "tokens",
    "output_tokens",
    "elapsed",
    "attempt",
    "idle",
    "visits",
    "rounds",
    "repairs",
    "follow",
];

/// The most that a run, a batch or a person's day may spend.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Cap {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub micro_usd: Option<u64>,
    /// Of every kind, cached ones included.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tokens: Option<u64>,
}

impl Cap {
    /// Says which bound is used up, if one is.
    pub fn reached(self, micro_usd: u64, tokens: u64) -> Option<String> {
        if let Some(bound) = self.micro_usd.filter(|&bound| micro_usd >= bound) {
            return Some(format!("{} was spent, and `usd` is {}", Usd(micro_usd), Usd(bound)));
        }
        let bound = self.tokens.filter(|&bound| tokens >= bound)?;
        Some(format!("{tokens} tokens were used, and `tokens` is {bound}"))
    }

    pub fn with(self, settings: &[CapSetting]) -> Self {
        settings.iter().fold(self, |cap, setting| match *setting {
            CapSetting::Usd(micro_usd) => Self { micro_usd, ..cap },
            CapSetting::Tokens(tokens) => Self { tokens, ..cap },
        })
    }
}

/// Empty if there is no cap.
impl fmt::Display for Cap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dollars = self.micro_usd.map(|bound| Usd(bound).to_string());
        let tokens = self.tokens.map(|bound| format!("{} tokens", text::count(bound)));
        f.pad(&text::some_of(dollars.into_iter().chain(tokens)))
    }
}

/// Millionths of a dollar, written as dollars.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Usd(pub u64);

impl TryFrom<String> for Usd {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match text.trim_start_matches('$').parse::<f64>() {
            Ok(dollars) if (1e-6..1e9).contains(&dollars) => {
                Ok(Self((dollars * 1e6).round() as u64))
            }
            _ => Err(format!("{text:?} is not an amount of dollars above 0, such as 5 or 0.25")),
        }
    }
}

impl fmt::Display for Usd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let decimals = match self.0 {
            1..100 => 6,
            100..100_000 => 4,
            _ => 2,
        };
        write!(f, "${:.decimals$}", self.0 as f64 / 1e6)
    }
}

/// One bound of a [`Cap`]. `None` lifts it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum CapSetting {
    #[serde(rename = "micro_usd")]
    Usd(Option<u64>),
    #[serde(rename = "tokens")]
    Tokens(Option<u64>),
}

/// A bound that replaces a graph's own. `None` lifts it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Override {
    Spend(CapSetting),
    OutputTokens(Option<u64>),
    Elapsed(Option<Duration>),
    Attempt(Duration),
    Idle(Duration),
    /// Of each node that counts them.
    Rounds(u32),
    /// Of one node, or of all.
    Visits(Option<NodeId>, u32),
    /// Of a followed pull request, before a person is asked.
    Repairs(u32),
    /// How long a pull request is followed.
    Follow(Duration),
}

impl Override {
    pub(crate) fn parse(key: &str, value: &str) -> Result<Self, String> {
        let given = Some(value).filter(|value| *value != "none");
        let span = |text: &str| Span::try_from(text.to_owned()).map(|span| span.0);
        let dollars = |text: &str| Usd::try_from(text.to_owned()).map(|usd| usd.0);
        let visits = || count(value).map(|visits| visits.try_into().unwrap_or(u32::MAX));
        Ok(match (key, key.strip_suffix(".visits")) {
            ("usd", _) => Self::Spend(CapSetting::Usd(given.map(dollars).transpose()?)),
            ("tokens", _) => Self::Spend(CapSetting::Tokens(given.map(count).transpose()?)),
            ("output_tokens", _) => Self::OutputTokens(given.map(count).transpose()?),
            ("elapsed", _) => Self::Elapsed(given.map(span).transpose()?),
            ("attempt", _) => Self::Attempt(span(value)?),
            ("idle", _) => Self::Idle(given.map(span).transpose()?.unwrap_or_default()),
            ("rounds", _) => Self::Rounds(visits()?),
            ("repairs", _) => Self::Repairs(if value == "0" { 0 } else { visits()? }),
            ("follow", _) => Self::Follow(span(value)?),
            ("visits", _) => Self::Visits(None, visits()?),
            (_, Some(node)) => Self::Visits(Some(node.into()), visits()?),
            _ => {
                let help = text::suggestion(key, KEYS.into_iter().chain(["NODE.visits"]));
                return Err(format!("`{key}` is not a bound; {}", help.unwrap_or_default()));
            }
        })
    }

    /// Other bounds are about one node, or about the whole family.
    pub(crate) fn holds_in_every_graph(&self) -> bool {
        matches!(
            self,
            Self::Attempt(_)
                | Self::Idle(_)
                | Self::Rounds(_)
                | Self::Visits(None, _)
                | Self::Repairs(_)
                | Self::Follow(_)
        )
    }

    /// The node that it is about, if only one.
    pub(crate) fn node(&self) -> Option<&NodeId> {
        if let Self::Visits(node, _) = self { node.as_ref() } else { None }
    }
}

/// Such as `2000000`, `2_000_000` or `2m`.
fn count(text: &str) -> Result<u64, String> {
    let plain = text.replace('_', "").to_ascii_lowercase();
    let scaled = [("k", 1e3), ("m", 1e6)].into_iter().find_map(|(unit, factor)| {
        Some((plain.strip_suffix(unit)?.parse::<f64>().ok()? * factor).round() as u64)
    });
    let number = scaled.or_else(|| plain.parse().ok()).filter(|&number| number > 0);
    number.ok_or_else(|| format!("{text:?} is not a whole number above 0, such as 3 or 500k"))
}

impl FromStr for Override {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (key, value) = text.rsplit_once('=').ok_or("write it as KEY=VALUE, such as usd=5")?;
        Self::parse(key.trim(), value.trim())
    }
}

impl FromStr for CapSetting {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_spend = matches!(text.split('=').next().map(str::trim), Some("usd" | "tokens"));
        if is_spend && let Override::Spend(setting) = text.parse()? {
            return Ok(setting);
        }
        Err("write usd=DOLLARS or tokens=COUNT; the value `none` lifts either".to_owned())
    }
}

impl Graph {
    /// A node's own `visits` wins over that of all nodes, whichever comes first.
    pub fn override_bounds(&mut self, overrides: &[Override]) -> Result<(), String> {
        let (of_nodes, of_all): (Vec<_>, Vec<_>) =
            overrides.iter().partition(|one| one.node().is_some());
        for one in of_all.into_iter().chain(of_nodes) {
            let budget = &mut self.budget;
            match one {
                Override::Spend(setting) => budget.spend = budget.spend.with(&[*setting]),
                Override::OutputTokens(bound) => budget.output_tokens = *bound,
                Override::Elapsed(bound) => budget.elapsed = *bound,
                Override::Attempt(bound) => budget.attempt = *bound,
                Override::Idle(bound) => budget.idle = Some(*bound),
                Override::Repairs(bound) => budget.repairs = Some(*bound),
                Override::Follow(bound) => budget.follow = Some(*bound),
                Override::Rounds(rounds) => {
                    for node in self.nodes.values_mut().filter(|node| node.rounds.is_some()) {
                        node.rounds = Some(*rounds);
                        node.visits = node.visits.max(*rounds);
                    }
                }
                Override::Visits(None, visits) => {
                    self.nodes.values_mut().for_each(|node| node.visits = *visits)
                }
                Override::Visits(Some(id), visits) => {
                    let Some(node) = self.nodes.get_mut(id) else {
                        let help =
                            text::suggestion(id.as_str(), self.nodes.keys().map(NodeId::as_str));
                        let help = help.unwrap_or_default();
                        return Err(format!(
                            "`{id}.visits` names no node of {}; {help}",
                            self.name
                        ));
                    };
                    node.visits = *visits;
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Config, Plan, Source};

    const GRAPH: &str = "{name: g, entry: a, defaults: {budget: {usd: 2.5, elapsed: 1h}}, nodes: {
        a: {command: {run: [x]}, on: {passed: b}}, b: {command: {run: [x]}, on: {passed: end}},
        end: {terminal: succeeded}}}";

    fn graph(config: &str) -> Result<Graph, String> {
        let config =
            Config::merge([&Source::new("c", config)]).map_err(|error| error.to_string())?;
        Plan::resolve(&Source::new("g", GRAPH), &config)
            .map(|plan| plan.graph)
            .map_err(|error| error.to_string())
    }

    #[test]
    fn the_nearest_bound_wins() {
        let config = "budget: {usd: 9, visits: 7, tokens: 1.5m, elsewhere.visits: 1}\n\
                      graphs: {g: {budget: {usd: 4, a.visits: 2}}, other: {budget: {usd: 1}}}";
        assert_eq!(graph("").unwrap().budget.spend.micro_usd, Some(2_500_000));
        let mut graph = graph(config).unwrap();
        assert_eq!(graph.budget.spend.to_string(), "$4.00, 1,500,000 tokens");
        assert_eq!((graph.nodes["a"].visits, graph.nodes["b"].visits), (2, 7));

        let flags = ["b.visits=9", "visits=3", "usd=none", "elapsed=none"];
        graph.override_bounds(&flags.map(|flag| flag.parse().unwrap())).unwrap();
        assert_eq!((graph.nodes["a"].visits, graph.nodes["b"].visits), (3, 9));
        assert_eq!((graph.budget.spend.micro_usd, graph.budget.elapsed), (None, None));
    }

    #[test]
    fn a_wrong_bound_is_refused_with_the_remedy() {
        for (flag, said) in [
            ("usd", "KEY=VALUE"),
            ("usd=0", "above 0"),
            ("usd=NaN", "above 0"),
            ("tokens=-1k", "above 0"),
            ("visits=none", "whole number"),
            ("attempt=5", "with a unit"),
            ("token=5", "did you mean `tokens`"),
        ] {
            assert!(flag.parse::<Override>().unwrap_err().contains(said), "{flag}");
        }
        assert!("visits=3".parse::<CapSetting>().is_err());
        assert!(graph("budget:\n  usd: lots").unwrap_err().starts_with("c:2:3"));
        assert!(
            graph("graphs: {g: {budget: {c.visits: 1}}}").unwrap_err().contains("names no node")
        );
    }
}
