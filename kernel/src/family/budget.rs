//! The budgets that a run shares with its ancestors and their other descendants.

use super::actions::{Family, Found, RunLookup};
use crate::{Allowance, Amount, Balance, Input, OpenAttempt, Totals};

impl<L: RunLookup> Family<'_, L> {
    /// `input`, with what the ancestors' caps on spend mean for an agent that it would start.
    pub fn within_budget(&self, input: Input) -> Input {
        match input {
            Input::Assign { runner, assignee } if self.run.is_about_to_spend() => match self
                .ancestor_spent_out()
            {
                Some(why) => Input::FamilySpent(why),
                None => {
                    Input::AssignWithin { runner, assignee, allowance: self.left_by_ancestors() }
                }
            },
            other => other,
        }
    }

    /// Whether the agent at work has to be stopped, since others have used up what it began with.
    /// Its runner sees to its own allowance, and lets a last reply end. So does a gateway that draws.
    pub fn is_overtaken(&self) -> bool {
        self.run.open_attempt().is_some_and(|open| {
            open.grant.is_none()
                && !self.run.allowance_of(open).is_used_up_by(&Totals::of(&open.usage))
                && self.ancestor_spent_out().is_some()
        })
    }

    fn parent(&self) -> Option<L::Held> {
        let lineage = self.run.spec().lineage.as_ref()?;
        let Found::Run(parent) = self.lookup.find(&lineage.parent) else { return None };
        // An imported run could name any other as its parent.
        if parent.as_ref().spec().depth() < lineage.depth { Some(parent) } else { None }
    }

    fn left_by_ancestors(&self) -> Allowance {
        let Some(found) = self.parent() else { return Allowance::default() };
        let parent = self.of(&found);
        let left = parent.left_by_ancestors();
        if parent.run.has_spend_cap() {
            return parent.run.allowance_after(&parent.spend()).within(left);
        }
        left
    }

    fn ancestor_spent_out(&self) -> Option<String> {
        let found = self.parent()?;
        let parent = self.of(&found);
        if parent.run.has_spend_cap()
            && let Some(why) = parent.run.spent_out(&parent.spend())
        {
            return Some(format!("in the family of {}, {why}", parent.run.spec().alias));
        }
        parent.ancestor_spent_out()
    }

    /// What the run and all its descendants have spent so far.
    pub fn spend(&self) -> Totals {
        self.children().fold(self.run.live_total(), |sum, child| sum.plus(&self.of(&child).spend()))
    }

    /// The tightest bounds of the run and its ancestors, whatever has been spent.
    pub fn bounds(&self) -> Allowance {
        let inherited = self.parent().map(|parent| self.of(&parent).bounds());
        self.run.spend_bounds().within(inherited.unwrap_or_default())
    }

    /// The budgets of the run and its ancestors, as its open attempt finds them.
    pub fn balances(&self) -> Vec<Balance> {
        let Some(open) = self.run.open_attempt() else { return Vec::new() };
        let mut balances = self.whole_balances();
        for balance in &mut balances {
            balance.spent = balance.spent.minus(Amount::used_by(&open.usage));
            balance.held = balance.held.minus(open.held());
        }
        balances
    }

    fn whole_balances(&self) -> Vec<Balance> {
        let inherited = self.parent().map(|parent| self.of(&parent).whole_balances());
        let mut balances = inherited.unwrap_or_default();
        if self.run.has_spend_cap() {
            let (bounds, spent) = (self.run.spend_bounds(), Amount::of(&self.spend()));
            balances.push(Balance { bounds, spent, held: self.held() });
        }
        balances
    }

    /// What the run and all its descendants have drawn and not used.
    fn held(&self) -> Amount {
        let own = self.run.open_attempt().map_or(Amount::ZERO, OpenAttempt::held);
        self.children().fold(own, |sum, child| sum.plus(self.of(&child).held()))
    }
}
