//! A review that only comments: which findings go on their lines, and the Markdown of each part.

use hexfleet_kernel::GitId;

use crate::LineComment;
use crate::diff::{Diff, Place};
use crate::text::{self, MAX_BODY_BYTES};

/// Each is a notification, and at GitLab a request too. The body has the rest.
const MAX_ON_LINES: usize = 50;
/// The bounds of what one finding gets of the body, which all share.
const FINDING_BYTES: (usize, usize) = (300, 8 * 1024);
/// For the marker, and the words between the agents'.
const RESERVED_BYTES: usize = 1000;

pub struct NewReview<'a> {
    pub commit: &'a GitId,
    /// It ends the body, and nothing else of the review has it.
    pub marker: &'a str,
    pub summary: &'a str,
    pub findings: &'a [LineComment],
}

/// A finding that goes on its line.
pub(crate) struct Placed {
    /// Among the review's findings.
    index: usize,
    pub(crate) place: Place,
    /// By which a repeat finds it, if the review was left half done.
    pub(crate) marker: String,
    pub(crate) body: String,
}

impl NewReview<'_> {
    /// Whether the diff is needed at all.
    pub(crate) fn has_lines(&self) -> bool {
        self.findings.iter().any(|finding| finding.path.is_some() && finding.line.is_some())
    }

    pub(crate) fn placed_in(&self, diff: &Diff) -> Vec<Placed> {
        let placed = |(index, finding): (usize, &LineComment)| {
            let place = diff.place(finding.path.as_deref()?, finding.line?)?;
            let marker = text::marker_for(&format!("{} finding {index}", self.marker));
            let body = text::marked(&text::block(&finding.text), &marker);
            Some(Placed { index, place, marker, body })
        };
        self.findings.iter().enumerate().filter_map(placed).take(MAX_ON_LINES).collect()
    }

    /// The summary, and each finding that is not among `placed`.
    pub(crate) fn body(&self, placed: &[Placed]) -> String {
        let mut parts = vec![format!("This is a review of {}.", self.commit)];
        if !self.summary.trim().is_empty() {
            parts.push(text::block(self.summary));
        }
        let mut room = MAX_BODY_BYTES - RESERVED_BYTES - parts.concat().len();
        let is_left = |index: &usize| placed.iter().all(|placed| placed.index != *index);
        let left: Vec<_> = (0..self.findings.len()).filter(is_left).collect();
        // A part of each share is for the path and the fences.
        let share = (room / left.len().max(1) * 3 / 4).clamp(FINDING_BYTES.0, FINDING_BYTES.1);

        let mut dropped = 0;
        for index in left {
            let part = in_body(&self.findings[index], share);
            match room.checked_sub(part.len() + "\n\n".len()) {
                Some(rest) => {
                    room = rest;
                    parts.push(part);
                }
                None => dropped += 1,
            }
        }
        if dropped > 0 {
            parts.push(format!("Findings for which there is no room here: {dropped}."));
        }
        text::marked(&parts.join("\n\n"), self.marker)
    }
}

fn in_body(LineComment { path, line, text }: &LineComment, limit: usize) -> String {
    let heading = match (path, line) {
        (Some(path), Some(line)) => format!("At {}:", text::inline(&format!("{path}:{line}"))),
        (Some(path), None) => format!("In {}:", text::inline(path)),
        (None, _) => "A finding:".to_owned(),
    };
    format!("{heading}\n\n{}", text::block_within(text, limit))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_findings_fits_and_the_body_says_what_is_left_out() {
        let finding =
            LineComment { path: Some("a".to_owned()), line: Some(1), text: "é`".repeat(40_000) };
        let (commit, marker) = ("1".repeat(40).parse().unwrap(), text::marker_for("review"));
        let mut diff = Diff::default();
        diff.add("a", "a", "@@ -0,0 +1 @@\n+one");
        for (count, is_whole) in [(1, true), (120, true), (300, false)] {
            let (summary, findings) = (&"`".repeat(100_000), &vec![finding.clone(); count]);
            let review = NewReview { commit: &commit, marker: &marker, summary, findings };
            let placed = review.placed_in(&diff);
            assert_eq!(placed.len(), count.min(MAX_ON_LINES));
            let body = review.body(&placed);
            assert!(body.len() <= MAX_BODY_BYTES && body.ends_with(&marker));
            assert_eq!(body.contains("no room"), !is_whole, "{count}");
            assert!(
                placed
                    .iter()
                    .all(|it| it.body.len() <= MAX_BODY_BYTES && !it.body.contains(&marker))
            );
        }
    }
}
