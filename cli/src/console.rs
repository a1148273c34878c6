//! All that the verbs print goes through here, so no text from a run can drive the terminal.
//!
//! Results go to stdout, and progress and errors to stderr.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use anstyle::{AnsiColor, Style};
use serde::Serialize;

use crate::error::{Error, Result};

pub(crate) const PLAIN: Style = Style::new();
pub(crate) const BOLD: Style = Style::new().bold();
pub(crate) const DIM: Style = Style::new().dimmed();
pub(crate) const GOOD: Style = AnsiColor::Green.on_default().bold();
pub(crate) const BAD: Style = AnsiColor::Red.on_default().bold();
pub(crate) const NOTABLE: Style = AnsiColor::Yellow.on_default().bold();

static DRAWN_LINES: AtomicUsize = AtomicUsize::new(0);
static STDOUT_FAILURE: OnceLock<io::Error> = OnceLock::new();

/// Text that is safe to show, with styles of our own.
#[derive(Default, Clone)]
pub(crate) struct Text(String);

impl Text {
    pub(crate) fn styled(style: Style, text: impl Display) -> Self {
        Self::default().and(style, text)
    }

    pub(crate) fn and(mut self, style: Style, text: impl Display) -> Self {
        self.0 += &format!("{style}{}{style:#}", printable(&text.to_string()));
        self
    }

    pub(crate) fn plain(self, text: impl Display) -> Self {
        self.and(PLAIN, text)
    }
}

impl<T: Display> From<T> for Text {
    fn from(text: T) -> Self {
        Self::styled(PLAIN, text)
    }
}

/// Drops escape sequences, and every control character but newline and tab.
pub(crate) fn printable(text: &str) -> String {
    // Line by line, so that a sequence that is never closed hides no more than its own line.
    let lines = text.split('\n').map(|line| {
        let stripped = anstream::adapter::strip_str(line).flat_map(str::chars);
        stripped.filter(|&c| c == '\t' || !c.is_control()).collect::<String>()
    });
    lines.collect::<Vec<_>>().join("\n")
}

pub(crate) fn set_color(choice: clap::ColorChoice) {
    match choice {
        clap::ColorChoice::Auto => anstream::ColorChoice::Auto,
        clap::ColorChoice::Always => anstream::ColorChoice::Always,
        clap::ColorChoice::Never => anstream::ColorChoice::Never,
    }
    .write_global();
}

pub(crate) fn line(text: impl Into<Text>) {
    print(text.into().plain('\n'));
}

pub(crate) fn print(text: impl Into<Text>) {
    write_out(anstream::stdout(), text.into().0.as_bytes());
}

pub(crate) fn json(value: &impl Serialize) {
    raw(json_line(value).as_bytes());
}

/// JSON itself escapes only the first 32 control characters, and a terminal obeys the others too.
fn json_line(value: &impl Serialize) -> String {
    let mut line = String::new();
    for c in String::from_utf8_lossy(&hexfleet_protocol::to_json(value)).chars() {
        if c.is_control() { line += &format!("\\u{:04x}", u32::from(c)) } else { line.push(c) }
    }
    line + "\n"
}

/// Prints bytes for a program to read. They are not made safe for a terminal.
pub(crate) fn raw(bytes: &[u8]) {
    write_out(io::stdout(), bytes);
}

fn write_out(mut stdout: impl Write, bytes: &[u8]) {
    if let Err(error) = stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        let _ = STDOUT_FAILURE.set(error);
    }
}

pub(crate) fn progress(text: impl Into<Text>) {
    redraw([]);
    // A run goes on whether or not anyone reads this.
    let _ = anstream::stderr().write_all(text.into().plain('\n').0.as_bytes());
}

pub(crate) fn can_redraw() -> bool {
    io::stderr().is_terminal() && std::env::var_os("TERM").is_none_or(|terminal| terminal != "dumb")
}

/// Replaces the lines that the last call drew under the progress. Each must be a single line.
pub(crate) fn redraw(lines: impl IntoIterator<Item = Text>) {
    if !can_redraw() {
        return;
    }
    let lines: Vec<_> = lines.into_iter().map(|line| line.plain('\n').0).collect();
    let earlier = DRAWN_LINES.swap(lines.len(), Ordering::Relaxed);
    if earlier + lines.len() == 0 {
        return;
    }
    let mut text =
        anstream::AutoStream::new(Vec::new(), anstream::AutoStream::choice(&io::stderr()));
    let _ = text.write_all(lines.concat().as_bytes());
    // With wrapping off, a line takes one row however wide it is.
    let (wrap_off, wrap_on) = (b"\x1b[?7l", b"\x1b[?7h");
    let up_and_erase = "\x1b[A".repeat(earlier) + "\r\x1b[J";
    let _ = io::stderr()
        .write_all(&[up_and_erase.as_bytes(), wrap_off, &text.into_inner(), wrap_on].concat());
}

pub(crate) fn warning(text: impl Display) {
    progress(Text::styled(NOTABLE, "warning: ").plain(text));
}

pub(crate) fn error(error: &Error) {
    progress(Text::styled(BAD, "error: ").plain(error));
}

pub(crate) fn is_closed() -> bool {
    STDOUT_FAILURE.get().is_some()
}

/// Fails if a write to stdout did, as on a full disk. A reader that closes the pipe is no failure.
pub(crate) fn finish() -> Result<()> {
    match STDOUT_FAILURE.get().filter(|error| error.kind() != io::ErrorKind::BrokenPipe) {
        Some(error) => Err(Error::Refused(format!("cannot write the output: {error}"))),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_control_sequence_gets_through() {
        let hostile = "\x1b[31mred\x1b[0m\r\x07\u{9b}2J\té\n\x1b]0;never closed\nnext\n";
        assert_eq!(printable(hostile), "red2J\té\n\nnext\n");
        assert_eq!(json_line(&"\x1b\u{9b}é"), "\"\\u001b\\u009bé\"\n");
    }
}
