//! Hard budgets. An attempt behind a gateway draws a small allowance at a time, and the gateway
//! starts a reply only within that. Allowances never add up to more than a budget has left, so a
//! budget is passed by at most one reply for each attempt.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Allowance, Amount, Tokens, Usage};

/// The model under which the allowance of a lost attempt is charged.
pub const UNREPORTED: &str = "(unreported)";

/// A lost runner forfeits its allowance, so that is small: at most this, and one part of the budget.
const LARGEST_STEP: Amount =
    Amount { micro_usd: 1_000_000, tokens: 1_000_000, output_tokens: 20_000 };
const STEPS_IN_A_BUDGET: u64 = 50;
/// Steps shrink towards a budget's end, so that the last of it is shared.
const STEPS_IN_THE_REST: u64 = 4;

/// A gateway's request for one attempt. It is repeated until a [`Grant`] answers it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Draw {
    /// Counts from 1. A later draw replaces an earlier one.
    pub number: u32,
    /// All that the attempt has used so far.
    pub usage: Vec<Usage>,
    pub want: Want,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Want {
    /// It gives back what it has not used.
    Nothing,
    /// It gives that back too, and wants to start a reply. None is in flight.
    NextReply,
    /// It wants to start a reply beside others, which may use up to this much.
    Beside(Amount),
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Grant {
    /// The number of the last draw that it takes into account.
    pub draw: u32,
    /// The attempt may start a reply while all that it has used is below this.
    pub limit: Allowance,
}

/// One budget, as one attempt finds it. That attempt's own figures are left out.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Balance {
    pub bounds: Allowance,
    pub spent: Amount,
    /// What other attempts have drawn and not used. They may yet give it back.
    pub held: Amount,
}

impl Draw {
    /// The amount that a limit must exceed for the wanted reply to start.
    fn need(&self) -> Option<Amount> {
        let used = Amount::used_by(&self.usage);
        match self.want {
            Want::Nothing => None,
            Want::NextReply => Some(used),
            Want::Beside(in_flight) => Some(used.plus(in_flight)),
        }
    }

    /// Whether one of `balances` is used up, whatever other attempts give back.
    pub fn finds_spent(&self, balances: &[Balance]) -> bool {
        let used = Amount::used_by(&self.usage);
        balances.iter().any(|balance| balance.bounds.is_reached_by(balance.spent.plus(used)))
    }

    /// The grant that follows `before`. It has more in every unit or in none, so two attempts never
    /// wait for each other.
    pub(crate) fn grant(&self, before: Grant, balances: &[Balance]) -> Grant {
        let before = before.under(Balance::tightest(balances, |balance| balance.bounds));
        if self.number < before.draw || before.answers(self) {
            return before;
        }
        let kept = match self.want {
            Want::Beside(_) => before.limit,
            // The runner may have had an earlier answer to this very draw.
            _ if self.number == before.draw => before.limit,
            Want::Nothing | Want::NextReply => before.limit.map(|_, _| 0),
        };
        let limit = match self.need().and_then(|need| self.limit_above(need, balances)) {
            Some(limit) => limit.map(|unit, limit| limit.max(kept.get(unit).unwrap_or(0))),
            None => kept,
        };
        Grant { draw: self.number, limit }
    }

    fn limit_above(&self, need: Amount, balances: &[Balance]) -> Option<Allowance> {
        let free = Balance::tightest(balances, |Balance { bounds, spent, held }| {
            bounds.minus(spent.plus(held).plus(need))
        });
        // A reply that can wait for its attempt's others must not take the last from other attempts.
        let spared = if let Want::Beside(in_flight) = self.want { in_flight } else { Amount::ZERO };
        if free.is_reached_by(spared) {
            return None;
        }
        let bounds = Balance::tightest(balances, |balance| balance.bounds);
        Some(free.map(|unit, free| {
            let part = bounds.get(unit).unwrap_or(0) / STEPS_IN_A_BUDGET;
            let step = part.min(LARGEST_STEP.get(unit)).min(free / STEPS_IN_THE_REST);
            need.get(unit).saturating_add(step.max(1))
        }))
    }
}

impl Balance {
    fn tightest(balances: &[Self], of: impl Fn(Self) -> Allowance) -> Allowance {
        balances.iter().copied().map(of).fold(Allowance::default(), Allowance::within)
    }
}

impl Grant {
    /// With a limit in exactly those units in which there are `bounds` now.
    pub fn under(self, bounds: Allowance) -> Self {
        Self { limit: bounds.map(|unit, _| self.limit.get(unit).unwrap_or(0)), ..self }
    }

    pub fn answers(&self, draw: &Draw) -> bool {
        let is_enough = draw.need().is_none_or(|need| !self.limit.is_reached_by(need));
        self.limit.is_unbounded() || (self.draw == draw.number && is_enough)
    }

    /// The part that `usage` leaves.
    pub fn unused(&self, usage: &[Usage]) -> Amount {
        let left = self.limit.minus(Amount::used_by(usage));
        Amount::from_fn(|unit| left.get(unit).unwrap_or(0))
    }

    /// `usage`, and the rest of the grant as if that had been used too.
    pub fn forfeit(&self, mut usage: Vec<Usage>) -> Vec<Usage> {
        let unused = self.unused(&usage);
        if unused != Amount::ZERO {
            let tokens = Tokens {
                input_tokens: unused.tokens.saturating_sub(unused.output_tokens),
                output_tokens: unused.output_tokens,
                ..Tokens::default()
            };
            usage.push(Usage::new(UNREPORTED, tokens, Some(unused.micro_usd)));
        }
        usage
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn tokens(count: u64) -> Amount {
        Amount { tokens: count, ..Amount::ZERO }
    }

    fn balance(bound: u64, spent: u64, held: u64) -> Balance {
        let bounds = Allowance { tokens: Some(bound), ..Allowance::default() };
        Balance { bounds, spent: tokens(spent), held: tokens(held) }
    }

    fn draw(number: u32, used: u64, want: Want) -> Draw {
        let used = Tokens { input_tokens: used, ..Tokens::default() };
        Draw { number, usage: vec![Usage::new("m", used, None)], want }
    }

    #[test]
    fn a_step_is_small_and_comes_from_the_tightest_budget() {
        let limit = |balances: &[Balance]| {
            draw(1, 100, Want::NextReply).grant(Grant::default(), balances).limit.tokens
        };
        assert_eq!(limit(&[]), None);
        assert_eq!(limit(&[balance(50_000, 0, 0)]), Some(1100));
        assert_eq!(limit(&[balance(u64::MAX, 0, 0)]), Some(1_000_100));
        assert_eq!(limit(&[balance(50_000, 0, 0), balance(90_000, 89_000, 500)]), Some(200));
        assert_eq!(limit(&[balance(50_000, 49_899, 0)]), Some(101));
    }

    #[test]
    fn what_others_hold_makes_a_draw_wait_and_only_what_is_spent_refuses_it() {
        let draw = draw(1, 100, Want::NextReply);
        let (held, spent) = ([balance(1000, 500, 400)], [balance(1000, 900, 0)]);
        let waiting = draw.grant(Grant::default(), &held);
        assert!(!waiting.answers(&draw) && !draw.finds_spent(&held));
        assert!(draw.grant(waiting, &[balance(1000, 500, 0)]).answers(&draw));
        assert!(!draw.grant(waiting, &spent).answers(&draw) && draw.finds_spent(&spent));
    }

    #[test]
    fn a_draw_that_comes_twice_or_late_changes_nothing_and_a_return_frees_the_rest() {
        let balances = [balance(50_000, 0, 0)];
        let granted = draw(2, 100, Want::NextReply).grant(Grant::default(), &balances);
        for again in [draw(2, 100, Want::NextReply), draw(1, 0, Want::Nothing)] {
            assert_eq!(again.grant(granted, &[balance(50_000, 49_000, 0)]), granted);
        }
        let returned = draw(3, 300, Want::Nothing);
        assert_eq!(granted.unused(&returned.usage), tokens(800));
        assert_eq!(returned.grant(granted, &balances).unused(&returned.usage), Amount::ZERO);
    }

    #[test]
    fn replies_side_by_side_need_room_for_the_caps_of_those_in_flight() {
        let balances = [balance(50_000, 0, 0)];
        let granted = draw(1, 0, Want::NextReply).grant(Grant::default(), &balances);
        let beside = |cap| draw(2, 0, Want::Beside(tokens(cap))).grant(granted, &balances);
        assert_eq!(beside(20_000).limit.tokens, Some(21_000));
        assert_eq!(beside(30_000).limit, granted.limit);
    }

    #[test]
    fn an_attempt_that_lacks_one_unit_holds_none_of_another() {
        let dollars = Allowance { micro_usd: Some(1_000_000), ..Allowance::default() };
        let balances = [Balance { bounds: dollars, ..Balance::default() }, balance(1000, 0, 1000)];
        let draw = draw(1, 0, Want::NextReply);
        assert_eq!(draw.grant(Grant::default(), &balances).unused(&draw.usage), Amount::ZERO);
    }

    proptest! {
        /// Each turn, one of five attempts draws if it must, and then has a reply or is lost.
        #[test]
        fn a_budget_is_passed_by_at_most_one_reply_for_each_attempt(
            bound in 1..20_000_u64,
            turns in prop::collection::vec((0..5_usize, 1..=300_u64, 0..40_u8), 0..400),
        ) {
            // For each open attempt: its last draw, its grant, and what it has really used.
            let fresh = || (draw(0, 0, Want::Nothing), Grant::default(), 0);
            let mut open = [(); 5].map(|()| fresh());
            let (mut charged, mut served, mut attempts) = (0, 0, 5);
            for (index, reply, fate) in turns {
                let mut found = balance(bound, charged, 0);
                for (_, (known, grant, _)) in open.iter().enumerate().filter(|(n, _)| *n != index) {
                    found.spent = found.spent.plus(Amount::used_by(&known.usage));
                    found.held = found.held.plus(grant.unused(&known.usage));
                }
                let (last, grant, used) = &mut open[index];
                if grant.under(found.bounds).limit.is_reached_by(tokens(*used)) {
                    *last = draw(last.number + 1, *used, Want::NextReply);
                    *grant = last.grant(*grant, &[found]);
                }
                if !grant.limit.is_reached_by(tokens(*used)) {
                    *used += reply;
                    served += reply;
                }
                if fate == 0 {
                    charged += Amount::used_by(&grant.forfeit(last.usage.clone())).tokens;
                    open[index] = fresh();
                    attempts += 1;
                }
            }
            prop_assert!(served <= bound + attempts * 300);
        }
    }
}
