//! The steps of a transcript, for a terminal.

use std::collections::BTreeMap;
use std::time::Duration;

use hexfleet_agents::describe_call;
use hexfleet_kernel::Timestamp;
use hexfleet_kernel::spend::Totals;
use hexfleet_kernel::text::gist;
use hexfleet_protocol::transcript::{Step, StepKind};

use super::{duration, plural, spend};
use crate::console::{self, BAD, BOLD, DIM, GOOD, NOTABLE, PLAIN, Text};

/// Prints one attempt's steps. Only a step's first line has a time or a mark before it, so nothing
/// that an agent has written can pass for a step of its own.
pub(crate) struct Printer {
    /// How many lines to show of a tool's output.
    tail: usize,
    began: Option<Timestamp>,
    /// Each open call in words, and the id of the one that was printed last.
    calls: BTreeMap<String, String>,
    last_call: Option<String>,
    spent: Totals,
}

impl Printer {
    pub(crate) fn new(tail: usize) -> Self {
        Self {
            tail,
            began: None,
            calls: BTreeMap::new(),
            last_call: None,
            spent: Totals::default(),
        }
    }

    pub(crate) fn print(&mut self, Step { at_ms, subagent, kind, .. }: Step) {
        self.began = self.began.or(at_ms);
        let seconds = at_ms.zip(self.began).map(|(at, began)| at.since(began).as_secs());
        let time = seconds
            .map_or("-".to_owned(), |seconds| format!("{}:{:02}", seconds / 60, seconds % 60));
        let nesting = if subagent.is_some() { "| " } else { "" };
        let more = |style, line: &str| {
            console::line(Text::styled(DIM, format!("        {nesting}  ")).and(style, line))
        };
        let say = |style, text: &str| {
            let mut lines = text.trim().split(['\n', '\r']);
            console::line(
                Text::styled(DIM, format!("{time:>6}  {nesting}"))
                    .and(style, lines.next().unwrap_or_default()),
            );
            lines.for_each(|line| more(style, line));
        };
        match kind {
            StepKind::Message { text } => say(PLAIN, &text),
            StepKind::Reasoning { text } => say(DIM, &format!("(thinks) {text}")),
            StepKind::Notice { text } => say(DIM, &format!("({text})")),
            StepKind::Steer { text } => say(NOTABLE, &format!("steered: {text}")),
            StepKind::Subagent { task, .. } => say(BOLD, &format!("a subagent begins: {task}")),
            StepKind::Denial { tool, reason } => say(BAD, &format!("{tool} was denied: {reason}")),
            StepKind::ToolCall { id, tool, input } => {
                let mut call = describe_call(&tool, &input);
                if call == tool && input.as_object().is_some_and(|arguments| !arguments.is_empty())
                {
                    call += &format!(" {}", gist(&input.to_string()));
                }
                say(BOLD, &call);
                self.calls.insert(id.clone(), gist(&call));
                self.last_call = Some(id);
            }
            StepKind::ToolResult { id, failed, output, duration_ms } => {
                let (style, mut ending) =
                    if failed { (BAD, "failed".to_owned()) } else { (DIM, "done".to_owned()) };
                ending.extend(
                    duration_ms
                        .map(|took| format!(" in {}", duration(Duration::from_millis(took)))),
                );
                let call = self.calls.remove(&id).filter(|_| self.last_call.take() != Some(id));
                ending.extend(call.map(|call| format!(": {call}")));
                say(style, &ending);
                let lines = Vec::from_iter(output.trim_end().lines());
                let skipped = lines.len().saturating_sub(self.tail);
                if skipped > 0 {
                    more(DIM, &format!("[{}; --tail shows more]", plural(skipped, "earlier line")));
                }
                lines[skipped..]
                    .iter()
                    .flat_map(|line| line.rsplit('\r').next())
                    .for_each(|line| more(DIM, line));
            }
            StepKind::Edit { path, diff, .. } => {
                say(BOLD, &format!("edited {path}"));
                for line in diff.lines() {
                    let style = match line.chars().next() {
                        Some('+') => GOOD,
                        Some('-') => BAD,
                        _ => DIM,
                    };
                    more(style, &line.replace('\r', ""));
                }
            }
            StepKind::Usage { usage } => self.spent = Totals::of(&usage),
            StepKind::Start | StepKind::Unknown => {}
        }
    }

    pub(crate) fn finish(self) {
        spend(&self.spent)
            .into_iter()
            .for_each(|spent| console::line(Text::styled(DIM, format!("used {spent}"))));
    }
}
