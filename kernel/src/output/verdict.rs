//! Asking an agent for a verdict, and reading it from the reply.

use crate::Signal;

const LABEL: &str = "VERDICT";
const MAX_LEN: usize = 200;

/// The value of the last `VERDICT:` line, whether or not it is one of the node's outcomes.
pub fn read(message: &str) -> Option<&str> {
    let value = message.lines().rev().find_map(value_of)?;
    Some(&value[..value.floor_char_boundary(MAX_LEN)])
}

fn value_of(line: &str) -> Option<&str> {
    let is_mark = |c: char| matches!(c, '`' | '*' | '"' | '\'');
    let (label, rest) =
        line.trim_start().trim_start_matches(is_mark).split_at_checked(LABEL.len())?;
    if !label.eq_ignore_ascii_case(LABEL) {
        return None;
    }
    let value = rest.trim_start_matches(is_mark).strip_prefix(':')?;
    Some(value.trim_matches(|c: char| is_mark(c) || c.is_whitespace()))
}

/// No line of the request is itself a verdict, so an agent that echoes its prompt gives none.
pub(crate) fn request(outcomes: &[Signal]) -> String {
    let outcomes: Vec<_> = outcomes.iter().map(Signal::as_str).collect();
    format!(
        "Your reply decides what happens next. End it with a line of its own that holds \
         `{LABEL}:` and then exactly one of these words: {}",
        outcomes.join(", ")
    )
}

/// What to say to an agent whose reply had no usable verdict.
pub fn reminder(outcomes: &[Signal]) -> String {
    format!("Your last reply had no usable verdict. Do no more work. {}", request(outcomes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markdown_around_a_verdict_is_dropped() {
        for line in [
            "VERDICT: ok",
            "verdict:ok",
            "  **VERDICT: ok**\r\n",
            "VERDICT: **ok**",
            "\"VERDICT: ok\"",
            "**VERDICT:** ok",
            "**Verdict**: `ok`",
        ] {
            assert_eq!(read(line), Some("ok"), "{line}");
        }
    }

    #[test]
    fn a_verdict_must_start_its_line() {
        for line in
            ["so VERDICT: ok", "VERDICT : ok", "## VERDICT: ok", "* VERDICT: ok", "判定です"]
        {
            assert_eq!(read(line), None, "{line}");
        }
    }

    #[test]
    fn only_the_last_candidate_counts() {
        assert_eq!(read("VERDICT: ok\nVERDICT: ok.\nbye"), Some("ok."));
    }

    #[test]
    fn asking_is_not_answering() {
        assert_eq!(read(&reminder(&["ok".into()])), None);
    }
}
