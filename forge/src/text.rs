//! The Markdown of a pull request, and of the comment on a blocked story's issue.

use hexfleet_kernel::delivery::{DeliverySpec, Proof, WorkSummary};
use hexfleet_kernel::output::Finding;
use hexfleet_kernel::run::Round;
use hexfleet_kernel::spend::Usd;
use hexfleet_kernel::{Alias, RunId, text};

/// The body of a delivery's pull request.
pub fn pull_request_body(spec: &DeliverySpec) -> String {
    spec.summary.as_ref().map_or_else(|| spec.body.clone(), describe)
}

fn describe(work: &WorkSummary) -> String {
    let mut parts = Vec::from_iter(work.closes.map(|issue| format!("Closes #{issue}")));
    for (node, result) in &work.results {
        parts.push(format!("## {}\n\n{}", heading(node.as_str()), verbatim(result)));
    }
    parts.extend(work.summary.iter().map(|summary| format!("## Summary\n\n{}", verbatim(summary))));

    let line = |Proof { requirement, is_rechecked }: &Proof| {
        let again = if *is_rechecked { ", and again on a clean copy of this commit" } else { "" };
        let is_waived = work.waivers.iter().any(|waiver| waiver.node == requirement.node);
        let waived = if is_waived { ", with a waiver" } else { "" };
        format!("- `{requirement}`{again}{waived}\n")
    };
    let evidence: String = work.evidence.iter().map(line).collect();
    let evidence = if evidence.is_empty() { "Its graph requires none." } else { &evidence };
    parts.push(format!("## Evidence\n\n{evidence}"));

    if !work.counterexamples.is_empty() {
        let told = |found: &Finding| {
            format!("{}\n  $ {}", found.summary, found.check.as_deref().unwrap_or_default())
        };
        let checks = text::paragraphs(work.counterexamples.iter().map(told));
        parts.push(format!(
            "## Faults found and fixed\n\nEach of these checks failed during review, and passes on this commit.\n\n{}",
            verbatim(&checks)
        ));
    }
    if !work.waivers.is_empty() {
        let waivers: Vec<_> = work.waivers.iter().map(ToString::to_string).collect();
        parts.push(format!(
            "## Waived\n\nA person has overruled these.\n\n{}",
            verbatim(&waivers.join("\n"))
        ));
    }
    if !work.reviews.is_empty() {
        parts.push("## Review".to_owned());
        if !work.rounds.is_empty() {
            parts.push(format!("Round by round: {}.", Round::trend(&work.rounds)));
        }
        parts.push(verbatim(&work.reviews));
    }

    let WorkSummary { spend, attempts, run, .. } = work;
    let mut unpriced = String::new();
    if spend.estimated_reports > 0 {
        unpriced +=
            &format!(", an estimated {} more", Usd(spend.estimated.estimated_cost_micro_usd));
    }
    if spend.has_unknown_cost() {
        unpriced += ", and some that is unpriced";
    }
    parts.push(format!(
        "## Spend\n\n{} tokens and {}{unpriced}, in {attempts} attempts of the run `{run}`.",
        text::count(spend.tokens),
        Usd(spend.cost_micro_usd)
    ));
    text::paragraphs(parts)
}

/// The comment that tells `issue` why its story is blocked.
pub fn blocked(run: &Alias, issue: u64, why: &str, feedback: &str) -> String {
    format!(
        "This story is blocked.\n\n{}\n\n## Feedback\n\n{}\n\nTo go on from where it stopped, run `hexfleet retry {run} \"NOTE\"`. Otherwise edit this issue and run `hexfleet drive {issue}`, \
         or keep the work so far with `hexfleet revise {run} \"WHAT TO CHANGE\"`.",
        verbatim(why),
        verbatim(feedback)
    )
}

/// Tells a run's comment from an issue's others, so that a repeat posts no second one.
pub fn marker(run: RunId) -> String {
    format!("<!-- hexfleet {run} -->")
}

/// A node's name, such as `design_notes`, as words with a capital.
fn heading(node: &str) -> String {
    let (first, rest) = node.split_at(node.ceil_char_boundary(1));
    (first.to_uppercase() + rest).replace(['_', '-'], " ")
}

/// In a code block, an agent's words mention nobody, close no issue and load no image.
fn verbatim(text: &str) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    format!("{fence}text\n{}\n{fence}", text.trim())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn body(stored: &str, summary: &Value) -> String {
        let delivery = json!({ "mode": "pr", "remote": { "url": "/origin", "ref": "main" } });
        let spec = json!({
            "delivery": delivery, "branch": "b", "title": "t", "commit_message": "m", "left_out": [], "at": 0,
            "body": stored, "summary": summary,
        });
        pull_request_body(&serde_json::from_value(spec).unwrap())
    }

    #[test]
    fn a_body_that_was_stored_is_used_as_it_is() {
        assert_eq!(body("## Stored", &Value::Null), "## Stored");
    }

    #[test]
    fn agents_words_cannot_leave_their_code_blocks() {
        let summary = json!({
            "run": "r", "closes": 7, "results": [["design_notes", "```\n@all"]], "reviews": "Fine.",
            "evidence": [
                { "requirement": "test.passed", "is_rechecked": true },
                { "requirement": "review.passed", "is_rechecked": false },
            ],
            "rounds": [{ "node": "review", "blocking": 0, "repeated": 0, "fixed": 0, "observations": 1 }],
            "spend": hexfleet_kernel::spend::Totals::default(), "attempts": 3,
        });
        assert_eq!(
            body("", &summary),
            "Closes #7\n\n## Design notes\n\n````text\n```\n@all\n````\n\n\
             ## Evidence\n\n- `test.passed`, and again on a clean copy of this commit\n- `review.passed`\n\n\
             ## Review\n\nRound by round: 0 blocking.\n\n```text\nFine.\n```\n\n\
             ## Spend\n\n0 tokens and $0.00, in 3 attempts of the run `r`."
        );
    }
}
