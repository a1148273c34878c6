//! Reads a batch's tasks: JSON lines, CSV as spreadsheets save it, a Markdown checklist, or one
//! prompt per line. This file picks the format. Each format hands its rows to the `Reader` one by
//! one, so a file with far too many is refused before they are in memory.

mod checklist;
mod columns;
mod json;
mod reader;
pub(crate) mod repos;
mod table;
mod template;
#[cfg(test)]
mod tests;
mod trackers;

use std::path::Path;

use hexfleet_ops::batch::Problems;
use hexfleet_protocol::api::batches::MAX_TASKS;
use hexfleet_protocol::api::launches::TaskRow;

use self::checklist::Checklist;
use self::reader::{MAX_BYTES_OF_PROMPTS, Reader};
pub(crate) use self::template::Template;
use crate::error::Error;

pub(crate) const MAX_FILE_BYTES: usize = 16 << 20;
/// Each line of these would pass for a prompt.
const OTHER_KINDS: [&str; 10] =
    ["xlsx", "xls", "ods", "numbers", "docx", "rtf", "html", "xml", "yaml", "yml"];
const USE_A_TEMPLATE: &str =
    "build prompts from the file's own columns, as in --prompt \"{{title}}: {{description}}\"";

#[derive(Clone, Copy, Default)]
pub(crate) struct Options<'a> {
    pub(crate) template: Option<&'a Template>,
    /// Leaves out the rows whose status says that they are finished.
    pub(crate) skip_done: bool,
}

#[derive(Default)]
pub(crate) struct Tasks {
    pub(crate) rows: Vec<TaskRow>,
    /// What the file may mean otherwise than it was read.
    pub(crate) warnings: Vec<String>,
    /// What was left out as it should be.
    pub(crate) notes: Vec<String>,
    is_checklist: bool,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum TasksError {
    #[error("{0} cannot hold tasks; export it as CSV in UTF-8, JSON lines or plain text")]
    OtherKind(String),
    #[error(transparent)]
    Rows(#[from] Problems),
    #[error("{0} has no tasks; give each a row with its prompt")]
    Empty(String),
    #[error("{0} names no repository; give one URL on each line")]
    NoRepositories(String),
    #[error("{0} has no tasks, since no item of its checklist is open; write each as `- [ ] TEXT`")]
    NothingOpen(String),
    #[error("every row of {0} is done or closed; leave out --skip-done to run them all the same")]
    AllDone(String),
    #[error("{0} has more than {MAX_TASKS} tasks, and a batch holds {MAX_TASKS}; split it")]
    TooMany(String),
    #[error("the prompts of {0} come to more than {limit} MiB; split it, or shorten --prompt", limit = MAX_BYTES_OF_PROMPTS >> 20)]
    TooMuchText(String),
    #[error("{0} has more than a checklist may, which is {limit} MiB with {marks} lines and punctuation marks; split it", limit = checklist::MAX_BYTES >> 20, marks = checklist::MAX_MARKS)]
    ChecklistTooLarge(String),
    #[error(
        "it has more than {} columns; export only those that the tasks need",
        columns::MAX_COLUMNS
    )]
    TooManyColumns,
    #[error(
        "it is too large for one task; look for a quote that is not closed, and move long text into a file that the prompt names"
    )]
    RowTooLarge,
    #[error(
        "a quote opens a cell, and does not end it; put all of the cell in quotes, and double those in it"
    )]
    OpenQuote,
    #[error("--prompt names `{column}`, and {file} has no such column. {help}")]
    UnknownColumn { file: String, column: String, help: String },
    #[error(
        "--prompt names no column of {file}, so every task would be the same; write one as `{{{{column}}}}`. {help}"
    )]
    SamePrompt { file: String, help: String },
}

impl From<TasksError> for Error {
    fn from(error: TasksError) -> Self {
        match error {
            TasksError::Rows(problems) => problems.into(),
            other => Self::Refused(other.to_string()),
        }
    }
}

fn extension_of(file: &Path) -> String {
    file.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase()
}

pub(crate) fn check_kind(file: &Path) -> Result<(), TasksError> {
    if OTHER_KINDS.contains(&extension_of(file).as_str()) {
        return Err(TasksError::OtherKind(file.display().to_string()));
    }
    Ok(())
}

/// `text` has `\n` for line ends.
pub(crate) fn parse(file: &str, text: &str, options: Options) -> Result<Tasks, TasksError> {
    let mut reader = Reader::new(file, options);
    let extension = extension_of(file.as_ref());
    let start: String = text.chars().filter(|c| !c.is_whitespace()).take(3).collect();
    if start.starts_with("{\"")
        || start == "[{\""
        || matches!(extension.as_str(), "json" | "jsonl" | "ndjson")
    {
        json::read(text, &mut reader);
        return reader.finish();
    }

    let is_table = matches!(extension.as_str(), "csv" | "tsv");
    let is_markdown =
        matches!(extension.as_str(), "md" | "markdown") || checklist::starts_as_markdown(text);
    let header = table::find_header(text, is_table);
    let own_header = || table::header_for(text, options.template?, is_table);
    if header.is_none()
        && !is_table
        && is_markdown
        && let Some(checklist) = Checklist::find(file, text)?
    {
        checklist.read(file, &mut reader)?;
    } else if let Some(header) = own_header().or(header) {
        table::read(text, &header, &mut reader);
    } else if is_table && !start.is_empty() {
        let why = "no header has a `prompt` column; add one above the tasks";
        reader.reject(1, format!("{why}, or {USE_A_TEMPLATE}"));
    } else {
        reader.tasks.warnings.extend(checklist::warning_for_lines(text));
        read_lines(text, &mut reader);
    }
    reader.finish()
}

fn read_lines(text: &str, reader: &mut Reader) {
    if table::is_quoted_column(text) {
        return table::read_column(text, reader);
    }
    for (row, line) in numbered_lines(text) {
        reader.add_text(row, line, &[]);
        if reader.is_full() {
            break;
        }
    }
}

fn numbered_lines(text: &str) -> impl Iterator<Item = (u32, &str)> {
    // Files that were joined each bring their byte order mark.
    let lines = text.lines().map(|line| line.trim_start_matches('\u{feff}'));
    (1..).zip(lines).filter(|(_, line)| !line.trim().is_empty())
}
