//! What open attempts have drawn on batches' and people's budgets, and what they have used of that.

use std::collections::{BTreeMap, HashMap};

use hexfleet_kernel::run::RunMetadata;
use hexfleet_kernel::spend::{Amount, Balance, Cap};
use hexfleet_kernel::{BatchId, Person, Run, RunId};
use hexfleet_protocol::usage::Spent;

/// Whose budget an attempt draws on, besides its family's.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum Payer {
    Person(Person),
    Batch(BatchId),
}

impl Payer {
    pub(crate) fn all_of(metadata: &RunMetadata) -> impl Iterator<Item = Self> + use<> {
        let batch = metadata.batch.map(|position| Self::Batch(position.id));
        batch.into_iter().chain([Self::Person(metadata.owner())])
    }
}

/// An attempt that has not drawn is not here. It counts once it has ended.
#[derive(Default)]
pub(crate) struct Drawn(HashMap<Payer, BTreeMap<RunId, Figures>>);

struct Figures {
    used: Amount,
    held: Amount,
}

impl Drawn {
    pub(super) fn note(&mut self, run: &Run) {
        let (id, metadata) = (run.spec().id, &run.spec().metadata);
        let Some(open) = run.open_attempt().filter(|open| open.grant.is_some()) else {
            return self.forget(id, metadata);
        };
        for payer in Payer::all_of(metadata) {
            let figures = Figures { used: Amount::used_by(&open.usage), held: open.held() };
            self.0.entry(payer).or_default().insert(id, figures);
        }
    }

    pub(super) fn forget(&mut self, run: RunId, metadata: &RunMetadata) {
        if self.0.is_empty() {
            return;
        }
        for payer in Payer::all_of(metadata) {
            if let Some(open) = self.0.get_mut(&payer) {
                open.remove(&run);
                if open.is_empty() {
                    self.0.remove(&payer);
                }
            }
        }
    }

    /// `ended` is what the payer's closed attempts have spent. The run `except` is left out.
    pub(crate) fn balance(
        &self,
        payer: &Payer,
        cap: Cap,
        ended: &Spent,
        except: Option<RunId>,
    ) -> Balance {
        let mut balance = Balance { bounds: cap.into(), spent: ended.amount(), held: Amount::ZERO };
        for (run, Figures { used, held }) in self.0.get(payer).into_iter().flatten() {
            if Some(*run) != except {
                balance.spent = balance.spent.plus(*used);
                balance.held = balance.held.plus(*held);
            }
        }
        balance
    }

    /// Says which bound of `cap` is used up, if any. It counts what a draw is refused for, so an
    /// attempt that was stopped is not started again at once.
    pub(crate) fn reaches(&self, payer: &Payer, cap: Cap, ended: &Spent) -> Option<String> {
        let Amount { micro_usd, tokens, .. } = self.balance(payer, cap, ended, None).spent;
        cap.reached(micro_usd, tokens)
    }
}
