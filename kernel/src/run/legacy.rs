//! Reads entries that were stored without a decision that the journal now records.
//!
//! This file is frozen. It shares no rule with the policies, because a change here would change
//! what stored journals mean.

use crate::{Breach, Deduction, Finding, NodeId, Round};

/// For a deduction without `settles_claim`.
pub(super) fn settles_claim(deduction: &Deduction) -> bool {
    let admission = deduction.evidence.split_once(" reported ");
    deduction.breach != Breach::SelfReported
        || admission.is_some_and(|(_, said)| said.to_lowercase().contains("test"))
}

/// For findings without a `round`.
pub(super) fn round(node: &NodeId, before: &[Finding], now: &[Finding]) -> Round {
    Round::count(node, before, now, |a, b| {
        let file = |found: &Finding| found.place.split([':', '#', ' ']).next().map(str::to_owned);
        let digits = |found: &Finding| found.summary.replace(|c: char| !c.is_ascii_digit(), "");
        let likeness = strsim::sorensen_dice(&a.summary.to_lowercase(), &b.summary.to_lowercase());
        file(a) == file(b) && digits(a) == digits(b) && likeness >= 0.8
    })
}
