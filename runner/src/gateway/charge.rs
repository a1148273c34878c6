//! The charge for one reply. It is settled when it is dropped, so no way of ending a reply escapes it.

use std::sync::Arc;
use std::time::Instant;

use hexfleet_kernel::spend::{Amount, Price, Prices, Tokens, Usage};
use hexfleet_kernel::text::head_and_tail;
use tokio_util::sync::CancellationToken;

use super::Pass;
use super::reading::Reading;
use super::refusal::Refusal;
use super::request::Call;
use super::route::Api;

/// Several times what the providers' models write. It also covers reasoning that is not streamed.
const MAX_TOKENS_A_SECOND: u64 = 1000;

pub(super) struct Charge {
    pass: Arc<Pass>,
    pub(super) api: Api,
    model: String,
    other_models: Vec<String>,
    cap: Tokens,
    /// What the meter has set aside for it.
    reserved: Amount,
    pub(super) reading: Reading,
    /// Absent unless the reply is a stream.
    streaming_since: Option<Instant>,
    /// The sandbox's door closes, and so the gateway itself hangs up on the provider.
    closing: CancellationToken,
}

impl Charge {
    /// Waits until the budgets let the reply start.
    pub(super) async fn admit(
        pass: Arc<Pass>,
        api: Api,
        call: &Call,
        closing: CancellationToken,
    ) -> Result<Self, Refusal> {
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
        let other_models = call.other_models.clone();
        let streaming_since = call.wants_stream.then(Instant::now);
        Ok(Self {
            pass,
            api,
            model,
            other_models,
            cap: *cap,
            reserved,
            reading,
            streaming_since,
            closing,
        })
    }

    /// A stream that is known to have stopped cannot have written more than it had time for.
    fn most_output(&self) -> u64 {
        let has_stopped = self.reading.has_failed || self.closing.is_cancelled();
        let Some(since) = self.streaming_since.filter(|_| has_stopped) else {
            return self.cap.output_tokens;
        };
        let in_time = (since.elapsed().as_secs() + 1) * MAX_TOKENS_A_SECOND;
        self.cap.output_tokens.min(in_time.max(self.reading.streamed_bytes))
    }

    fn tokens(&self) -> Tokens {
        match self.reading {
            Reading { is_final: true, tokens, .. } => tokens.unwrap_or_default(),
            Reading { tokens: Some(so_far), .. } => {
                Tokens { output_tokens: self.most_output().max(so_far.output_tokens), ..so_far }
            }
            Reading { tokens: None, .. } => {
                Tokens { output_tokens: self.most_output(), ..self.cap }
            }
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
        // The counts of its passes are added up, so all are charged as the dearest model that may have run.
        let others = self.other_models.iter().filter(|_| self.reading.has_several_passes);
        let others = others.map(|model| price_of(model).unwrap_or_else(Price::highest).of(tokens));
        let cost = price.map(|price| others.fold(price.of(tokens), u64::max));
        meter.settle(self.reserved, Some(Usage::new(model, tokens, cost)));
    }
}
