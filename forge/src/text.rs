//! The Markdown of a pull request, of replies to its reviews, and of the comment on a blocked story's issue.

use hexfleet_kernel::delivery::{DeliverySpec, Proof, ReviewReply, WorkSummary};
use hexfleet_kernel::output::Finding;
use hexfleet_kernel::run::Round;
use hexfleet_kernel::spend::Usd;
use hexfleet_kernel::{Alias, RunId, text};
use hexfleet_protocol::blobs::Hasher;

const MARKER_START: &str = "<!-- hexfleet ";
/// The headings of a repository's template under which a summary belongs.
const SUMMARY_HEADINGS: [&str; 5] = ["summary", "description", "what", "change", "overview"];
/// GitHub takes 65,536 characters.
const MAX_BODY_BYTES: usize = 60_000;

/// The body of a delivery's pull request. `template` is the repository's own, if it has one.
pub fn pull_request_body(spec: &DeliverySpec, template: Option<&str>) -> String {
    let Some(work) = &spec.summary else { return spec.body.clone() };
    let mut parts = Vec::from_iter(work.closes.map(|issue| format!("Closes #{issue}")));
    let mut summary = work.summary.as_deref().map(verbatim);
    parts.extend(template.map(|template| fill_in(template, &mut summary)));
    parts.extend(summary.map(|summary| format!("## Summary\n\n{summary}")));
    parts.extend(sections(work));
    // A cut within a part could leave an agent's words outside their code block.
    let mut room = MAX_BODY_BYTES;
    parts.retain(|part| room.checked_sub(part.len()).map(|left| room = left).is_some());
    text::paragraphs(parts)
}

/// Puts `summary` under the first heading that asks for one, and takes it if there is one. The
/// template's boxes stay unticked, since only a person can vouch for those.
fn fill_in(template: &str, summary: &mut Option<String>) -> String {
    let template = template.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    // Gitea's templates begin with front matter.
    let after_front =
        template.strip_prefix("---\n").and_then(|rest| Some(rest.split_once("\n---\n")?.1));
    let (mut filled, mut is_in_comment, mut is_in_code) = (String::new(), false, false);
    for line in after_front.unwrap_or(&template).lines() {
        filled += &format!("{line}\n");
        is_in_code ^= line.trim_start().starts_with("```");
        is_in_comment = (is_in_comment || line.contains("<!--")) && !line.contains("-->");
        let heading = line.to_lowercase();
        let asks = line.starts_with('#')
            && SUMMARY_HEADINGS.iter().any(|word| heading.contains(word))
            && !heading.contains("type");
        if asks
            && !is_in_comment
            && !is_in_code
            && let Some(summary) = summary.take()
        {
            filled += &format!("\n{summary}\n");
        }
    }
    // What is left open would swallow the start of a code block, and set an agent's words free.
    filled += if is_in_code { "```" } else { "" };
    filled += if is_in_comment { "-->" } else { "" };
    filled.trim().to_owned()
}

fn sections(work: &WorkSummary) -> Vec<String> {
    let mut parts = Vec::new();
    for (node, result) in &work.results {
        parts.push(format!("## {}\n\n{}", heading(node.as_str()), verbatim(result)));
    }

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
    parts
}

pub(crate) fn reply(reply @ ReviewReply { commit, text, .. }: &ReviewReply) -> String {
    let done = match commit {
        Some(_) if reply.declines() => "The agent has not done this.".to_owned(),
        Some(commit) => format!("The agent has worked on this review, and pushed {commit}."),
        None => "The agent has read this review, and changed nothing.".to_owned(),
    };
    if text.trim().is_empty() { done } else { format!("{done}\n\n{}", verbatim(text)) }
}

/// The same for any run, so that a retry does not reply a second time.
pub(crate) fn reply_marker(ReviewReply { review, thread, .. }: &ReviewReply) -> String {
    let point = Hasher::of(format!("{review:?} {thread:?}").as_bytes());
    format!("{MARKER_START}reply {} -->", &point.as_str()[..16])
}

/// Whether a run has written `comment`. Whoever quotes one of those goes on with words of their own.
pub(crate) fn is_ours(comment: &str) -> bool {
    comment.trim_end().lines().next_back().is_some_and(|line| line.starts_with(MARKER_START))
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
    format!("{MARKER_START}{run} -->")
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
        pull_request_body(&serde_json::from_value(spec).unwrap(), None)
    }

    #[test]
    fn a_body_that_was_stored_is_used_as_it_is() {
        assert_eq!(body("## Stored", &Value::Null), "## Stored");
    }

    #[test]
    fn a_summary_goes_under_the_heading_of_the_template_that_asks_for_it() {
        for (template, filled, is_taken) in [
            (
                "\u{feff}## Type of change\r\n## Description\r\n- [ ] Docs\r\n",
                "## Type of change\n## Description\n\nS\n- [ ] Docs",
                true,
            ),
            ("---\nname: x\n---\n## Checklist", "## Checklist", false),
            ("<!--\n# What to write", "<!--\n# What to write\n-->", false),
        ] {
            let mut summary = Some("S".to_owned());
            assert_eq!((&*fill_in(template, &mut summary), summary.is_none()), (filled, is_taken));
        }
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
