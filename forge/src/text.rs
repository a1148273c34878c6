//! The Markdown of a pull request, of replies to its reviews, and of the comment on a blocked story's issue.
//! It also keeps agents' words plain in any comment, and marks all that hexfleet posts.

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
pub(crate) const MAX_BODY_BYTES: usize = 60_000;
/// Three blocks and their surroundings fit into one comment.
const BLOCK_BYTES: usize = 16 * 1024;
const INLINE_BYTES: usize = 1000;
/// Markdown's parsers count a fence only up to some length, so no fence could hold a very long run.
const MAX_BACKTICKS: usize = 32;
const WORD_JOINER: char = '\u{2060}';
/// For a text that nothing has to find again.
const PLAIN_MARKER: &str = "<!-- hexfleet wrote this -->";
const RUN_TRAILER: &str = "Hexfleet-Run: ";

/// The body of a delivery's pull request. `template` is the repository's own, if it has one.
pub fn pull_request_body(spec: &DeliverySpec, template: Option<&str>) -> String {
    let Some(work) = &spec.summary else { return marked(&spec.body, PLAIN_MARKER) };
    let mut parts = Vec::from_iter(work.closes.map(|issue| format!("Closes #{issue}")));
    let mut summary = work.summary.as_deref().map(verbatim);
    parts.extend(template.map(|template| fill_in(template, &mut summary)));
    parts.extend(summary.map(|summary| format!("## Summary\n\n{summary}")));
    parts.extend(sections(work));
    // A cut within a part could leave an agent's words outside their code block.
    let mut room = MAX_BODY_BYTES;
    parts.retain(|part| room.checked_sub(part.len()).map(|left| room = left).is_some());
    marked(&text::paragraphs(parts), PLAIN_MARKER)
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

/// Whether hexfleet has posted `body`, which then ends with a marker. Whoever quotes such a text puts
/// `>` before it, or goes on with words of their own. Anyone can write a marker, so it proves nothing.
pub fn is_own_text(body: &str) -> bool {
    body.trim_end().lines().next_back().is_some_and(|line| line.starts_with(MARKER_START))
}

/// A marker that readers do not see. It is the same for the same `key`, which may be any text.
pub fn marker_for(key: &str) -> String {
    format!("{MARKER_START}{} -->", &Hasher::of(key.as_bytes()).as_str()[..32])
}

/// `body` with `marker` at its end, so that [`is_own_text`] holds for it.
pub fn marked(body: &str, marker: &str) -> String {
    let body = format!("{body}\n\n{marker}");
    if is_own_text(&body) { body } else { format!("{body}\n\n{PLAIN_MARKER}") }
}

/// The run that has delivered a commit, by the trailer that ends its message. A squash that a forge has
/// made may end with it too, and anyone who may push can write one.
pub fn run_of_commit(message: &str) -> Option<&str> {
    message.trim_end().lines().next_back()?.strip_prefix(RUN_TRAILER)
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
    let (text, longest) = fit_for_code(text.trim());
    let fence = "`".repeat(longest.max(2) + 1);
    format!("{fence}text\n{text}\n{fence}")
}

/// An agent's words as a code block, cut in the middle to 16 KiB. It must begin a line of its own,
/// outside any list or quote.
pub fn block(words: &str) -> String {
    block_within(words, BLOCK_BYTES)
}

pub(crate) fn block_within(words: &str, limit: usize) -> String {
    verbatim(&text::head_and_tail(words.trim(), limit))
}

/// An agent's words as code within a sentence, on one line and cut to 1,000 bytes. It is not for a
/// table, where a `|` would end it.
pub fn inline(words: &str) -> String {
    let words = text::head_and_tail(words.trim(), INLINE_BYTES);
    let (words, longest) = fit_for_code(&Vec::from_iter(words.split_whitespace()).join(" "));
    let fence = "`".repeat(longest + 1);
    // The spaces part the words' own backticks from the fence, and Markdown drops them.
    let pad = if longest > 0 || words.is_empty() { " " } else { "" };
    format!("{fence}{pad}{words}{pad}{fence}")
}

/// `words` as a fence can hold them and a forge can store them, and their longest run of backticks.
fn fit_for_code(words: &str) -> (String, usize) {
    let (mut fit, mut run, mut longest) = (String::new(), 0, 0);
    // GitLab drops carriage returns, which could join two short runs into a fence.
    for c in words.replace("\r\n", "\n").replace('\r', "\n").chars().filter(|c| *c != '\0') {
        if c == '`' && run == MAX_BACKTICKS {
            fit.push(WORD_JOINER);
            run = 0;
        }
        run = if c == '`' { run + 1 } else { 0 };
        longest = longest.max(run);
        fit.push(c);
    }
    (fit, longest)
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
    fn a_body_that_was_stored_gains_only_a_marker() {
        assert_eq!(body("## Stored", &Value::Null), format!("## Stored\n\n{PLAIN_MARKER}"));
    }

    #[test]
    fn a_quote_of_our_text_is_not_ours() {
        for marker in [&*marker_for("a --> b"), "any other"] {
            let ours = marked("Which one?", marker);
            assert!(is_own_text(&format!("{ours}\r\n")) && ours.contains(marker));
            let quote: String = ours.lines().map(|line| format!("> {line}\n")).collect();
            for reply in [format!("{quote}\nThe first"), format!("The first\n\n{quote}")] {
                assert!(!is_own_text(&reply), "{reply}");
            }
        }
    }

    #[test]
    fn no_words_end_their_own_code() {
        assert_eq!(inline("@all\n\n/close <b>"), "`@all /close <b>`");
        assert_eq!(inline("`a` b"), "`` `a` b ``");
        assert_eq!(block("``\r`\0`"), "```text\n``\n``\n```");
        let fence = "`".repeat(MAX_BACKTICKS + 1);
        assert_eq!(block(&"`".repeat(300)).matches(&fence).count(), 2);
    }

    #[test]
    fn only_a_last_line_names_the_run_of_a_commit() {
        assert_eq!(run_of_commit("Mend\n\nHexfleet-Run: calm-owl\n"), Some("calm-owl"));
        assert_eq!(run_of_commit("Revert\n\nHexfleet-Run: calm-owl\n\nIt broke."), None);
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
             ## Spend\n\n0 tokens and $0.00, in 3 attempts of the run `r`.\n\n<!-- hexfleet wrote this -->"
        );
    }
}
