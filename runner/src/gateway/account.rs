//! What one attempt has used and may still use. It is pure, and [`super::Meter`] does the waiting.
//!
//! A reply starts only if all that is used, with the caps of the replies in flight, is below the
//! limit. So only the last reply to start can pass the limit, however many run side by side.

use hexfleet_kernel::spend::{Allowance, Amount, Draw, Totals, Usage, Want};
use hexfleet_protocol::dispatch::Terms;

/// Any further models are added up under one name.
const MAX_MODELS: usize = 30;
const OTHER_MODELS: &str = "(other models)";

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Account {
    /// What has passed through the gateway.
    metered: Vec<Usage>,
    /// What the agent itself has reported.
    pub(super) reported: Vec<Usage>,
    /// The agent's own calls go through the gateway, so its report is of the same replies.
    pub(super) is_agents_way: bool,
    /// What the run's and its family's budgets had left when the attempt began. It holds also under a
    /// coordinator that is too old to grant anything.
    pub(super) bound: Allowance,
    limit: Allowance,
    is_spent: bool,
    /// What is set aside for each reply in flight.
    in_flight: Vec<Amount>,
    /// How many requests wait to be admitted.
    pub(super) waiting: usize,
    /// The draw that has no answer yet, and how many there have been.
    pub(super) draw: Option<Draw>,
    draws: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Admission {
    Granted,
    /// Until one of the attempt's own replies ends, or the coordinator grants more.
    AfterOthers,
    /// Only the coordinator can end this wait.
    AfterDraw,
    Refused,
}

impl Account {
    /// An agent can print what it likes, so its report may add to what was metered, and never replaces that.
    pub(super) fn usage(&self) -> Vec<Usage> {
        if !self.is_agents_way || self.metered.is_empty() {
            return [&self.metered[..], &self.reported].concat();
        }
        let mut usage = self.metered.clone();
        // A CLI often knows the price of a new model before our table does.
        for used in usage.iter_mut().filter(|used| used.cost_micro_usd.is_none()) {
            let same = self.reported.iter().find(|other| other.model.starts_with(&used.model));
            used.cost_micro_usd = same.and_then(|reported| reported.cost_micro_usd);
        }
        // An agent that reports more has been sent to another provider by its own config.
        let (metered, reported) = (Totals::of(&usage), Totals::of(&self.reported));
        if let Some(first) = self.reported.first().filter(|_| reported.tokens > metered.tokens) {
            let cost = reported.cost_micro_usd.saturating_sub(metered.cost_micro_usd);
            let tokens = reported.by_kind.minus(metered.by_kind);
            usage.push(Usage::new(&first.model, tokens, first.cost_micro_usd.and(Some(cost))));
        }
        usage
    }

    pub(super) fn is_idle(&self) -> bool {
        self.in_flight.is_empty()
    }

    pub(super) fn bounds_dollars(&self) -> bool {
        self.limit.within(self.bound).micro_usd.is_some()
    }

    /// Asks for a reply that may use up to `cap`.
    pub(super) fn admit(&mut self, cap: Amount) -> Admission {
        let in_flight = self.in_flight.iter().copied().fold(Amount::ZERO, Amount::plus);
        let at_worst = Amount::used_by(&self.usage()).plus(in_flight);
        if self.is_spent || self.bound.is_reached_by(at_worst) {
            return if self.is_idle() { Admission::Refused } else { Admission::AfterOthers };
        }
        if !self.limit.is_reached_by(at_worst) {
            self.draw = None;
            self.in_flight.push(cap);
            Admission::Granted
        } else if self.is_idle() {
            self.ask_for(Want::NextReply);
            Admission::AfterDraw
        } else {
            self.ask_for(Want::Beside(in_flight));
            Admission::AfterOthers
        }
    }

    /// A reply that was admitted with `cap` has ended.
    pub(super) fn settle(&mut self, cap: Amount, used: Option<Usage>) {
        if let Some(place) = self.in_flight.iter().position(|other| *other == cap) {
            self.in_flight.swap_remove(place);
        }
        let Some(mut used) = used else { return };
        if self.metered.len() >= MAX_MODELS
            && self.metered.iter().all(|known| known.model != used.model)
        {
            used.model = OTHER_MODELS.to_owned();
        }
        let is_same = |known: &&mut Usage| {
            known.model == used.model
                && known.cost_micro_usd.is_some() == used.cost_micro_usd.is_some()
        };
        match self.metered.iter_mut().find(is_same) {
            Some(known) => {
                known.tokens = known.tokens.plus(used.tokens);
                known.cost_micro_usd =
                    known.cost_micro_usd.zip(used.cost_micro_usd).map(|(a, b)| a.saturating_add(b));
            }
            None => self.metered.push(used),
        }
    }

    pub(super) fn handle_terms(&mut self, terms: Terms) {
        // An earlier grant may have been given back since.
        let is_current = terms.grant.draw == self.draws;
        self.limit = terms.grant.limit.map(|measure, granted| {
            self.limit.get(measure).unwrap_or(0).max(if is_current { granted } else { 0 })
        });
        self.is_spent |= terms.is_spent;
        self.draw.take_if(|draw| terms.answer(draw));

        let used = Amount::used_by(&self.usage());
        let holds_some =
            self.limit.map(|measure, limit| limit.min(used.get(measure))) != self.limit;
        if terms.is_recalled && holds_some && self.is_idle() && self.waiting == 0 {
            self.ask_for(Want::Nothing);
        }
    }

    fn ask_for(&mut self, want: Want) {
        if self.draw.as_ref().is_some_and(|draw| draw.want == want) {
            return;
        }
        if !matches!(want, Want::Beside(_)) {
            self.limit = self.limit.map(|_, _| 0);
        }
        self.draws += 1;
        self.draw = Some(Draw { number: self.draws, usage: self.usage(), want });
    }
}

#[cfg(test)]
mod tests {
    use hexfleet_kernel::spend::{Grant, Tokens};

    use super::*;

    const CAP: Amount = Amount { micro_usd: 0, tokens: 500, output_tokens: 0 };

    fn used(tokens: u64) -> Usage {
        Usage::new("m", Tokens { input_tokens: tokens, ..Tokens::default() }, None)
    }

    fn terms(draw: u32, tokens: u64) -> Terms {
        let limit = Allowance { tokens: Some(tokens), ..Allowance::default() };
        Terms { grant: Grant { draw, limit }, ..Terms::default() }
    }

    fn with_limit(tokens: u64) -> Account {
        let mut account = Account::default();
        account.handle_terms(terms(0, 0));
        assert_eq!(account.admit(CAP), Admission::AfterDraw);
        account.handle_terms(terms(1, tokens));
        assert_eq!(account.draw, None);
        account
    }

    #[test]
    fn under_no_budget_nothing_waits_until_one_is_set() {
        let mut account = Account::default();
        assert!((0..100).all(|_| account.admit(CAP) == Admission::Granted));
        account.handle_terms(terms(0, 0));
        assert_eq!(account.admit(CAP), Admission::AfterOthers);
        account.handle_terms(Terms::default());
        assert_eq!((account.admit(CAP), account.draw), (Admission::Granted, None));
    }

    #[test]
    fn only_the_last_reply_to_start_can_pass_the_limit() {
        let mut account = with_limit(600);
        let admitted = [(); 3].map(|()| account.admit(CAP));
        assert_eq!(admitted, [Admission::Granted, Admission::Granted, Admission::AfterOthers]);
        assert_eq!(account.draw.as_ref().unwrap().want, Want::Beside(CAP.plus(CAP)));

        account.settle(CAP, Some(used(50)));
        assert_eq!(account.admit(CAP), Admission::Granted);
        (0..2).for_each(|_| account.settle(CAP, Some(used(400))));
        assert_eq!(account.admit(CAP), Admission::AfterDraw);
        assert_eq!(account.draw.as_ref().unwrap().usage, [used(850)]);
        account.handle_terms(Terms { is_spent: true, ..terms(3, 0) });
        assert_eq!(account.admit(CAP), Admission::Refused);
    }

    #[test]
    fn what_was_given_back_is_not_used_on_the_word_of_a_late_answer() {
        let mut account = with_limit(600);
        account.admit(CAP);
        let recall = Terms { is_recalled: true, ..terms(1, 600) };
        account.handle_terms(recall);
        assert_eq!(account.draw, None);

        account.settle(CAP, Some(used(50)));
        account.handle_terms(recall);
        assert_eq!(account.draw.as_ref().unwrap().want, Want::Nothing);
        account.handle_terms(recall);
        assert_eq!(account.admit(CAP), Admission::AfterDraw);
    }

    #[test]
    fn the_runs_own_bound_holds_without_any_terms() {
        let mut account = Account { bound: terms(0, 100).grant.limit, ..Account::default() };
        assert_eq!(
            [(); 2].map(|()| account.admit(CAP)),
            [Admission::Granted, Admission::AfterOthers]
        );
        account.settle(CAP, Some(used(100)));
        assert_eq!((account.admit(CAP), account.draw), (Admission::Refused, None));
    }

    #[test]
    fn an_agents_own_report_counts_only_if_it_is_of_other_replies() {
        let total = |is_agents_way, reported| {
            let mut account =
                Account { is_agents_way, reported: vec![used(reported)], ..Account::default() };
            account.settle(CAP, Some(used(100)));
            Amount::used_by(&account.usage()).tokens
        };
        assert_eq!([total(true, 70), total(true, 300), total(false, 70)], [100, 300, 170]);
    }

    #[test]
    fn no_report_of_an_agents_lowers_what_was_metered() {
        let mut account =
            Account { is_agents_way: true, reported: vec![used(9000)], ..Account::default() };
        account.settle(CAP, Some(Usage { cost_micro_usd: Some(77), ..used(100) }));
        assert_eq!(Amount::used_by(&account.usage()).micro_usd, 77);
    }

    #[test]
    fn an_agents_cost_counts_once_for_a_model_with_no_price() {
        for tokens in [100, 150] {
            let reported = vec![Usage { cost_micro_usd: Some(5), ..used(tokens) }];
            let mut account = Account { is_agents_way: true, reported, ..Account::default() };
            account.settle(CAP, Some(used(100)));
            assert_eq!(
                Amount::used_by(&account.usage()),
                Amount { micro_usd: 5, tokens, output_tokens: 0 }
            );
        }
    }

    #[test]
    fn no_number_of_models_hides_a_reply() {
        let mut account = Account::default();
        (0..100).for_each(|n| account.settle(CAP, Some(Usage { model: n.to_string(), ..used(1) })));
        assert_eq!((account.usage().len(), Amount::used_by(&account.usage()).tokens), (31, 100));
    }
}
