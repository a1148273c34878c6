//! The `prices:` key, as people write it.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::{Price, Prices};

/// No model comes near this many dollars for a million tokens.
const MAX_DOLLARS: f64 = 100_000.0;

#[derive(Deserialize)]
#[serde(try_from = "Value")]
pub(super) struct PricesSetting(pub(super) Prices);

/// Only describes the key, for its JSON Schema.
#[derive(JsonSchema)]
#[serde(untagged)]
#[expect(dead_code)]
pub(super) enum PricesFile {
    BuiltIn(#[schemars(extend("const" = "built-in"))] String),
    ByModel(BTreeMap<String, PriceFile>),
}

/// Dollars for a million tokens.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct PriceFile {
    input: f64,
    output: f64,
    /// The default is `input`.
    cache_read: Option<f64>,
    /// The default is `input`.
    cache_write: Option<f64>,
}

impl TryFrom<Value> for PricesSetting {
    type Error = String;

    fn try_from(written: Value) -> Result<Self, String> {
        let remedy = "give dollars for a million tokens, as in `MODEL: {input: 3, output: 15}`";
        let models = match written {
            Value::String(word) if word == "built-in" => return Ok(Self(Prices::default())),
            Value::Object(models) => models,
            other => {
                return Err(format!(
                    "`prices` takes `built-in` or models, and not {other}; {remedy}"
                ));
            }
        };
        let price = |(model, written): (String, Value)| match price_of(written) {
            Ok(price) => Ok((model, price)),
            Err(why) => Err(format!("in `prices.{model}`, {why}; {remedy}")),
        };
        Ok(Self(Prices(models.into_iter().map(price).collect::<Result<_, _>>()?)))
    }
}

fn price_of(written: Value) -> Result<Price, String> {
    let PriceFile { input, output, cache_read, cache_write } =
        serde_json::from_value(written).map_err(|error| error.to_string())?;
    let dollars = [input, output, cache_read.unwrap_or(input), cache_write.unwrap_or(input)];
    match dollars.iter().find(|dollars| !(0.0..MAX_DOLLARS).contains(dollars)) {
        Some(wrong) => Err(format!("{wrong} is no price")),
        None => Ok(Price::from_dollars(dollars)),
    }
}
