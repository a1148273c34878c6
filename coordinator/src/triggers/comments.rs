//! The Markdown of a trigger's comments, and the reading of replies. What agents and runs have said
//! stands in blocks of code, where it mentions nobody and closes nothing.

use std::collections::BTreeSet;

use hexfleet_forge::LineComment;
use hexfleet_forge::text::{block, inline};
use hexfleet_kernel::delivery::PullState;
use hexfleet_kernel::output::{Finding, Readable, Severity};
use hexfleet_kernel::run::{Disposition, Passage};
use hexfleet_kernel::{Signal, TriggerName, text};
use hexfleet_protocol::api::triggers::{EventState, EventView, SkipReason};
use hexfleet_protocol::view::RunView;

fn quoted(said: &str) -> String {
    if said.trim().is_empty() { String::new() } else { block(said) }
}

fn named(run: &str, board: Option<&str>) -> String {
    match board {
        Some(board) => format!("[`{run}`]({board}/runs/{run})"),
        None => format!("`{run}`"),
    }
}

/// It has no times or figures that change while a run works, since each change is an edit.
pub(super) fn status(
    trigger: &TriggerName,
    event: &EventView,
    run: Option<&RunView>,
    board: Option<&str>,
    has_review: bool,
) -> String {
    let result = &event.result;
    let why = result.why.as_deref().unwrap_or_default();
    let parts = match (run, result.state) {
        (Some(run), _) => of_run(run, board, has_review),
        (None, EventState::Waiting) => {
            vec![format!(
                "**hexfleet** will start on this once the earlier runs of the trigger `{trigger}` have ended."
            )]
        }
        (None, EventState::Started) => vec!["**hexfleet** is starting a run for this.".to_owned()],
        (None, EventState::Steered) => {
            let run = named(result.run_id.as_deref().unwrap_or_default(), board);
            vec![
                format!("**hexfleet** has passed that comment on to the run {run}. {why}")
                    .trim_end()
                    .to_owned(),
            ]
        }
        (None, EventState::Skipped) => {
            let remedy = match result.skipped {
                Some(SkipReason::Edited) => {
                    "Read it as it is now, then remove the label and add it again."
                }
                Some(SkipReason::OthersRun) => {
                    "Ask again once that has ended, or request changes in a review."
                }
                Some(SkipReason::SameIssue) => "",
                Some(SkipReason::Closed) => "Reopen it, or ask on a new issue.",
                _ => "Ask again later, with the label or the comment.",
            };
            vec![
                format!("**hexfleet** has started nothing, since {why}. {remedy}")
                    .trim_end()
                    .to_owned(),
            ]
        }
        (None, EventState::NothingToDo) => {
            vec!["**hexfleet** has found no story here that is ready.".to_owned()]
        }
        (None, EventState::Failed) if result.run_id.is_none() => {
            vec!["**hexfleet** could not start on this.".to_owned(), quoted(why)]
        }
        // Its run has been removed.
        (None, EventState::Succeeded | EventState::Cancelled | EventState::Failed) => {
            let run = result
                .run_id
                .as_ref()
                .map_or("its run".to_owned(), |run| format!("the run `{run}`"));
            let has = if result.state == EventState::Cancelled { "was" } else { "has" };
            vec![format!("**hexfleet**: {run} {has} {}.", result.state), quoted(why)]
        }
    };
    text::paragraphs(parts)
}

fn of_run(run: &RunView, board: Option<&str>, has_review: bool) -> Vec<String> {
    let state = match run.disposition {
        None if run.question.is_some() => "waits for an answer to its question below".to_owned(),
        None if run.is_paused() => "is paused".to_owned(),
        None => match &run.following {
            Some(following) if following.repairing.is_some() => {
                "is repairing its pull request".to_owned()
            }
            Some(_) => "follows its pull request".to_owned(),
            None => format!("is at work, at the step {}", inline(run.current.as_str())),
        },
        Some(_) if has_review => "has posted its review".to_owned(),
        Some(Disposition::Succeeded) if run.unchanged => {
            "has ended, and has changed nothing".to_owned()
        }
        Some(Disposition::Succeeded) => "has succeeded".to_owned(),
        Some(Disposition::Cancelled) => "was cancelled".to_owned(),
        Some(Disposition::Failed) => "has failed".to_owned(),
        Some(Disposition::TimedOut) => "has run out of time".to_owned(),
        Some(Disposition::BudgetExhausted) => "has used up its budget".to_owned(),
    };
    let mut parts = vec![format!("**hexfleet**: the run {} {state}.", named(&run.run_id, board))];
    parts.extend(run.delivered.as_ref().map(|delivered| {
        match (&delivered.pull_request, delivered.state) {
            (Some(pull), Some(PullState::Merged)) => {
                format!("Its pull request is merged: {}", pull.url)
            }
            (Some(pull), Some(PullState::Closed)) => {
                format!("Its pull request was closed: {}", pull.url)
            }
            (Some(pull), _) => format!("Its pull request: {}", pull.url),
            (None, _) if delivered.merged => format!("Its work is merged, as {}.", delivered.tip),
            (None, _) => format!("Its work is on the branch {}.", inline(&delivered.branch)),
        }
    }));
    match run.disposition {
        None | Some(Disposition::Cancelled) => {}
        Some(_) if has_review => {}
        // A pull request has its own summary.
        Some(Disposition::Succeeded) if run.delivered.is_some() && !run.unchanged => {}
        Some(Disposition::Succeeded) => parts.push(quoted(&last_words(run))),
        Some(_) => {
            parts.push(quoted(run.why_in_words().map_or("", String::as_str)));
            let ways = run.next.iter().map(|way| format!("{}   # {}", way.command, way.purpose));
            let ways = quoted(&Vec::from_iter(ways).join("\n"));
            parts.extend((!ways.is_empty()).then(|| format!("To go on:\n\n{ways}")));
        }
    }
    let unheard =
        BTreeSet::from_iter(run.unused_steers.iter().map(|steer| Passage::unfenced(steer)));
    if !unheard.is_empty() {
        parts.push(
            "**This came too late for any agent, and has not been done.** Ask for it again."
                .to_owned(),
        );
        parts.push(quoted(&text::paragraphs(unheard)));
    }
    parts
}

fn last_words(run: &RunView) -> String {
    Readable::of(run.last_words().map_or("", String::as_str)).to_text()
}

fn choices(outcomes: &[Signal]) -> String {
    text::some_of(outcomes.iter().map(|outcome| inline(outcome.as_str())))
}

pub(super) fn question(run: &str, question: &str, outcomes: &[Signal]) -> String {
    let mut how =
        "The next comment here from someone who may write to this repository is the answer, unless it begins by naming someone else."
            .to_owned();
    if !outcomes.is_empty() {
        how += &format!(" Begin it with one of {}.", choices(outcomes));
    }
    text::paragraphs([format!("**hexfleet**: the run `{run}` asks this."), quoted(question), how])
}

/// It goes above the question.
pub(super) fn answered(by: &str) -> String {
    format!("**Answered** by the comment of {}. The run does not read later ones.", inline(by))
}

pub(super) fn not_an_answer(why: &str, outcomes: &[Signal]) -> String {
    let lead = "**hexfleet** cannot take that comment as the answer.".to_owned();
    match outcomes {
        [] => text::paragraphs([lead, quoted(why)]),
        outcomes => format!("{lead} Begin a new one with one of {}.", choices(outcomes)),
    }
}

/// A reply without what it quotes, as a forge's "quote reply" or a mail program adds.
pub(super) fn own_words(reply: &str) -> String {
    let mut is_in_code = false;
    let own = reply.lines().filter(|line| {
        is_in_code ^= line.trim_start().starts_with("```");
        is_in_code || !line.trim_start().starts_with('>')
    });
    Vec::from_iter(own).join("\n").trim().to_owned()
}

/// The outcome that `words` begin with, and the rest of them. It must stand alone, or be set off by a mark,
/// so that "approved would be too strong" approves nothing.
pub(super) fn choice_in(words: &str, outcomes: &[Signal]) -> (Option<Signal>, String) {
    let end = words.find([':', ',', '.', '!', '\n']).unwrap_or(words.len());
    let first = words[..end].trim().trim_matches(['`', '*']);
    match outcomes.iter().find(|outcome| outcome.as_str().eq_ignore_ascii_case(first)) {
        Some(outcome) => {
            (Some(outcome.clone()), words.get(end + 1..).unwrap_or_default().trim().to_owned())
        }
        None => (None, words.to_owned()),
    }
}

/// Its summary, and its findings. Both are plain text.
pub(super) fn review(run: &RunView, summary: Option<String>) -> (String, Vec<LineComment>) {
    let standing = Vec::from_iter(run.findings.iter().filter(|finding| !finding.is_waived));
    let blocking = standing.iter().filter(|finding| finding.severity == Severity::Blocking).count();
    let verdict = match (run.disposition, blocking) {
        (Some(Disposition::Succeeded), 0) => "has found nothing that blocks this".to_owned(),
        (_, 0) => "has not passed this".to_owned(),
        (_, 1) => "has one finding that blocks this".to_owned(),
        (_, several) => format!("has {several} findings that block this"),
    };
    let why = run.why_in_words().filter(|_| run.result.is_none()).cloned().unwrap_or_default();
    let summary = text::paragraphs([
        format!("The run {} {verdict}.", run.run_id),
        summary.unwrap_or_else(|| last_words(run)),
        why,
    ]);
    (summary, standing.into_iter().map(|finding| on_its_line(finding, &run.prefix)).collect())
}

fn on_its_line(finding: &Finding, prefix: &str) -> LineComment {
    let location = finding.location();
    let severity = match finding.severity {
        Severity::Blocking => "Blocking",
        Severity::Observation => "Observation",
    };
    let shown_by = finding.check.as_ref().unwrap_or(&finding.reproduce);
    let shown_by =
        if shown_by.is_empty() { String::new() } else { format!("To see it: {shown_by}") };
    LineComment {
        path: match &location {
            Some(location) => Some(format!("{prefix}{}", location.path)),
            None => Some(finding.place.clone()).filter(|place| !place.is_empty()),
        },
        line: location.map(|location| location.line.into()),
        text: text::paragraphs([format!("{severity}: {}", finding.summary), shown_by]),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_chooses_only_with_an_outcome_that_stands_apart() {
        let outcomes = ["approved", "revise"].map(Signal::from);
        for (reply, outcome, text) in [
            ("> Ship it?\r\n\r\n`Approved`!", Some("approved"), ""),
            ("revise: split it\nin two", Some("revise"), "split it\nin two"),
            ("approved would be too strong", None, "approved would be too strong"),
            ("Run\n```\n> out\n```", None, "Run\n```\n> out\n```"),
        ] {
            assert_eq!(
                choice_in(&own_words(reply), &outcomes),
                (outcome.map(Signal::from), text.to_owned())
            );
        }
    }

    #[test]
    fn a_question_stays_in_its_block() {
        let asked = question("r", "```\n@all /close", &[]);
        assert!(asked.contains("````text\n```\n@all /close\n````"), "{asked}");
    }
}
