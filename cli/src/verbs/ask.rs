//! Asks a run's questions on the terminal that it was started from.

use std::io::{BufRead, IsTerminal, Read};

use hexfleet_kernel::Signal;
use hexfleet_ops::backend::Attendance;
use hexfleet_ops::{Backend, control};
use hexfleet_protocol::api::Command;
use hexfleet_protocol::view::RunView;
use rustix::termios::{self, LocalModes, OptionalActions, QueueSelector, SpecialCodeIndex};
use tokio::sync::oneshot;

use super::Context;
use super::diffstat::Diffstat;
use crate::args::Watching;
use crate::console::{self, BOLD, DIM, Text};
use crate::error::{Result, refuse};

/// A terminal drops what is typed beyond this on one line.
const LONGEST_LINE: usize = if cfg!(target_os = "linux") { 4095 } else { 1023 };

/// Whether a person will be there to answer, for a run that is watched as `watching` says.
pub(super) fn is_attended(context: &Context, watching: Watching) -> bool {
    !watching.detach
        && !context.json
        && std::io::stdin().is_terminal()
        && std::io::stderr().is_terminal()
        && is_in_foreground()
}

/// A job in the background would be stopped as soon as it read from its terminal.
fn is_in_foreground() -> bool {
    termios::tcgetpgrp(std::io::stdin()).is_ok_and(|group| group == rustix::process::getpgrp())
}

pub(super) struct Asker<'a> {
    backend: &'a (dyn Backend + 'static),
    pub(super) attendance: Attendance,
    /// The run whose question is on the screen, as it was then.
    asked: Option<RunView>,
    /// The line that is being read. It is `None` at the end of the input.
    typing: Option<oneshot::Receiver<Option<String>>>,
}

impl<'a> Asker<'a> {
    pub(super) fn new(backend: &'a (dyn Backend + 'static), attendance: Attendance) -> Self {
        Self { backend, attendance, asked: None, typing: None }
    }

    /// Prompts for the answer to the question that `view` has, unless it has done so already.
    pub(super) async fn offer(&mut self, view: &RunView) {
        if !self.attendance.is_attended() || view.question.is_none() || !view.is_live() {
            self.asked = None;
            return;
        }
        let asker = match &view.asked_by {
            Some(child) => self.backend.summary(child).await.ok(),
            None => Some(view.clone()),
        };
        let Some(asker) = asker.filter(|asker| asker.question.is_some()) else { return };
        if self.asked.as_ref().is_some_and(|asked| is_same_question(asked, &asker)) {
            return;
        }
        if asker.last_look {
            Diffstat::of(self.backend, &asker).await.lines().for_each(console::progress);
        }
        self.asked = Some(asker);
        self.prompt();
    }

    fn prompt(&mut self) {
        let Some(asked) = &self.asked else { return };
        // What was typed before the question was shown is no answer to it.
        let _ = termios::tcflush(std::io::stdin(), QueueSelector::IFlush);
        let form = if asked.outcomes.is_empty() || asked.last_look {
            "Your answer"
        } else {
            "One of those outcomes, and anything to add"
        };
        console::progress(
            Text::styled(BOLD, format!("{form}:")).and(DIM, " (Ctrl-D leaves the run waiting)"),
        );
        self.typing.get_or_insert_with(|| {
            let (sender, receiver) = oneshot::channel();
            std::thread::spawn(move || sender.send(read_answer()));
            receiver
        });
    }

    /// Comes when a line has been typed. It is safe to cancel.
    pub(super) async fn line(&mut self) -> Option<String> {
        let Some(typing) = &mut self.typing else { return std::future::pending().await };
        let line = typing.await.ok().flatten();
        self.typing = None;
        line
    }

    pub(super) async fn answer(&mut self, line: Option<String>) {
        let Some(line) = line else { return self.attendance.leave() };
        // Someone else may have answered meanwhile, and the line must not go to the next question.
        let Some(asked) = &self.asked else { return };
        let give = async {
            if line.contains('\x1b') || line.lines().any(|one| one.len() >= LONGEST_LINE) {
                return refuse(format!(
                    "that has an arrow key in it, or a line that the terminal has cut. Type it again, or use `hexfleet respond {}`",
                    asked.run_id
                ));
            }
            if is_same_question(asked, &self.backend.summary(&asked.run_id).await?) {
                control::command(self.backend, &asked.run_id, answer_in(&line, asked)).await?;
            } else {
                console::warning("that question is no longer open, so the answer was not given");
            }
            Ok(())
        };
        let given: Result<()> = give.await;
        if let Err(error) = given {
            console::error(&error);
            self.prompt();
        }
    }
}

/// A line, with all that was pasted after it. Absent at the end of the input.
fn read_answer() -> Option<String> {
    let mut terminal = std::io::stdin().lock();
    let mut answer = String::new();
    terminal.read_line(&mut answer).ok().filter(|&length| length > 0)?;
    let usual = termios::tcgetattr(&terminal).ok()?;
    // In this mode a read gives even an unfinished line, and gives nothing after a tenth of a second.
    let mut brief = usual.clone();
    brief.local_modes.remove(LocalModes::ICANON);
    brief.special_codes[SpecialCodeIndex::VMIN] = 0;
    brief.special_codes[SpecialCodeIndex::VTIME] = 1;
    termios::tcsetattr(&terminal, OptionalActions::Now, &brief).ok()?;
    let rest = terminal.read_to_string(&mut answer);
    termios::tcsetattr(&terminal, OptionalActions::Now, &usual).ok()?;
    rest.ok().map(|_| answer.trim_end().to_owned())
}

fn is_same_question(one: &RunView, other: &RunView) -> bool {
    (&one.run_id, one.attempts, &one.visits, &one.question)
        == (&other.run_id, other.attempts, &other.visits, &other.question)
}

/// At a human node, a line may start with an outcome. At a last look, a comment may start with any word.
fn answer_in(line: &str, asked: &RunView) -> Command {
    let (word, rest) = line.trim().split_once(' ').unwrap_or((line.trim(), ""));
    let is_chosen = |outcome: &&Signal| {
        outcome.as_str().eq_ignore_ascii_case(word.trim_end_matches([':', ',']))
    };
    match asked.outcomes.iter().find(is_chosen).filter(|_| !asked.last_look) {
        Some(outcome) => Command::Respond { text: rest.to_owned(), outcome: Some(outcome.clone()) },
        None => Command::Respond { text: line.to_owned(), outcome: None },
    }
}
