//! One attempt's [`Account`], shared by its requests, its processes and the runner's polls.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use hexfleet_kernel::spend::{Allowance, Amount, Draw, Usage};
use hexfleet_kernel::text;
use hexfleet_protocol::dispatch::Terms;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, timeout_at};

use super::account::{Account, Admission};
use super::refusal::Refusal;

/// After this long without an allowance, an attempt is stopped, and waits in the queue. An agent
/// CLI would give its request up after a few minutes more.
const DRAW_BOUND: Duration = Duration::from_secs(120);
const MAX_NOTES: usize = 10;

/// Clones share one account.
#[derive(Clone, Default)]
pub(crate) struct Meter {
    state: Arc<Mutex<State>>,
    changed: watch::Sender<()>,
    /// Told of each new draw, so that a poll takes it at once.
    drawn: Arc<Notify>,
}

#[derive(Default)]
struct State {
    account: Account,
    /// A request was refused for the budget, and the attempt's processes are yet to be stopped.
    must_stop: bool,
    /// Since when the attempt has waited for nothing but a grant.
    starved_since: Option<Instant>,
    notes: BTreeSet<String>,
    /// How many replies were charged at their cap, and their tokens.
    capped: (usize, u64),
}

/// Counts a request as waiting, until it is admitted or its client has gone.
struct Waiting<'a>(&'a Meter);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.state.lock().account.waiting -= 1;
    }
}

impl Meter {
    pub(crate) fn telling(drawn: Arc<Notify>) -> Self {
        Self { drawn, ..Self::default() }
    }

    fn update<T>(&self, change: impl FnOnce(&mut Account) -> T) -> T {
        let account = &mut self.state.lock().account;
        let before = account.clone();
        let result = change(account);
        if account.draw.is_some() && account.draw != before.draw {
            self.drawn.notify_one();
        }
        if *account != before {
            self.changed.send_replace(());
        }
        result
    }

    pub(super) fn begin(&self, bound: Allowance, is_agents_way: bool) {
        self.update(|account| (account.bound, account.is_agents_way) = (bound, is_agents_way));
    }

    /// Waits until a reply that may use up to `cap` can start. [`Self::settle`] must follow.
    pub(super) async fn admit(&self, cap: Amount) -> Result<(), Refusal> {
        self.state.lock().account.waiting += 1;
        let (_waiting, mut changes) = (Waiting(self), self.changes());
        loop {
            match self.update(|account| account.admit(cap)) {
                Admission::Granted => return Ok(()),
                Admission::Refused => break,
                Admission::AfterOthers => drop(changes.changed().await),
                Admission::AfterDraw => {
                    let since = *self.state.lock().starved_since.get_or_insert_with(Instant::now);
                    if timeout_at(since + DRAW_BOUND, changes.changed()).await.is_err() {
                        self.note("it was stopped, since no coordinator granted it an allowance within two minutes".to_owned());
                        break;
                    }
                }
            }
        }
        // This comes before the client hears of it, so no failure of the client's is taken for the cause.
        self.state.lock().must_stop = true;
        self.changed.send_replace(());
        Err(Refusal::Budget)
    }

    pub(super) fn settle(&self, cap: Amount, used: Option<Usage>) {
        self.update(|account| account.settle(cap, used));
    }

    pub(super) fn bounds_dollars(&self) -> bool {
        self.state.lock().account.bounds_dollars()
    }

    pub(super) fn changes(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    pub(crate) fn handle_terms(&self, terms: Terms) {
        self.update(|account| account.handle_terms(terms));
        let mut state = self.state.lock();
        if state.account.draw.is_none() {
            state.starved_since = None;
        }
    }

    /// For the next poll.
    pub(crate) fn draw(&self) -> Option<Draw> {
        self.state.lock().account.draw.clone()
    }

    /// Takes all that the agent itself says it has used.
    pub(crate) fn handle_report(&self, usage: Vec<Usage>) {
        self.update(|account| account.reported = usage);
    }

    /// All that the attempt has used, with each reply counted once.
    pub(crate) fn usage(&self) -> Vec<Usage> {
        self.state.lock().account.usage()
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.state.lock().account.is_idle()
    }

    /// Whether a request has been refused for the budget since this was last asked.
    pub(crate) fn poll_stop(&self) -> bool {
        std::mem::take(&mut self.state.lock().must_stop)
    }

    pub(crate) fn note(&self, note: String) {
        let notes = &mut self.state.lock().notes;
        if notes.len() < MAX_NOTES {
            notes.insert(note);
        }
    }

    pub(super) fn note_capped(&self, tokens: u64) {
        let (replies, sum) = &mut self.state.lock().capped;
        *replies += 1;
        *sum = sum.saturating_add(tokens);
    }

    /// What the attempt's user should know.
    pub(crate) fn notes(&self) -> Vec<String> {
        let state = self.state.lock();
        let (replies, tokens) = (state.capped.0, text::count(state.capped.1));
        let capped = match replies {
            0 => None,
            1 => Some(format!(
                "a reply could not be metered, and was charged at its cap of {tokens} tokens"
            )),
            _ => Some(format!(
                "{replies} replies could not be metered, and were charged at their caps, {tokens} tokens in all"
            )),
        };
        capped.into_iter().chain(state.notes.iter().cloned()).collect()
    }
}
