//! The charge for one reply. It is settled when it is dropped, so no way of ending a reply escapes it.

use std::sync::Arc;

use hexfleet_kernel::spend::{Amount, Price, Prices, Tokens, Usage};
use hexfleet_kernel::text::head_and_tail;

use super::Pass;
use super::reading::Reading;
use super::refusal::Refusal;
use super::request::Call;
use super::route::Api;

pub(super) struct Charge {
    pass: Arc<Pass>,
    pub(super) api: Api,
    model: String,
    cap: Tokens,
    /// What the meter has set aside for it.
    reserved: Amount,
    pub(super) reading: Reading,
}

impl Charge {
    /// Waits until the budgets let the reply start.
    pub(super) async fn admit(pass: Arc<Pass>, api: Api, call: &Call) -> Result<Self, Refusal> {
        let Call { model, cap, .. } = call;
        let reserved = if call.is_open_ended {
            Amount::from_fn(|_| u64::MAX)
        } else {
            let price = Prices::at_least_listed(pass.prices.as_ref(), model);
            let price = price.unwrap_or_else(Price::highest);
            let all_written =
                Tokens { input_tokens: 0, cache_write_tokens: cap.input_tokens, ..*cap };
            let micro_usd = price.of(*cap).max(price.of(all_written));
            Amount { micro_usd, tokens: cap.sum(), output_tokens: cap.output_tokens }
        };
        pass.meter.admit(reserved).await?;
        let (model, reading) = (model.clone(), Reading::default());
        Ok(Self { pass, api, model, cap: *cap, reserved, reading })
    }

    fn tokens(&self) -> Tokens {
        match self.reading {
            Reading { is_final: true, tokens, .. } => tokens.unwrap_or_default(),
            Reading { tokens: Some(so_far), .. } => {
                Tokens { output_tokens: self.cap.output_tokens.max(so_far.output_tokens), ..so_far }
            }
            Reading { tokens: None, .. } => self.cap,
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        let (meter, tokens) = (&self.pass.meter, self.tokens());
        if tokens.sum() == 0 {
            return meter.settle(self.reserved, None);
        }
        let model = head_and_tail(self.reading.model.as_ref().unwrap_or(&self.model), 200);
        let price_of = |model| Prices::at_least_listed(self.pass.prices.as_ref(), model);
        let mut price = price_of(&model).or_else(|| price_of(&self.model));
        if price.is_none() && meter.bounds_dollars() {
            price = Some(Price::highest());
            meter.note(format!(
                "the model {model:?} has no known price, so it was charged at the highest; add it to `prices` in config"
            ));
        }
        if !self.reading.is_final {
            meter.note_capped(tokens.sum());
        }
        let cost = price.map(|price| price.of(tokens));
        meter.settle(self.reserved, Some(Usage::new(model, tokens, cost)));
    }
}
