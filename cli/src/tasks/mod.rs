//! Reads a batch's tasks: JSON lines, CSV as spreadsheets save it, or one prompt per line.

mod table;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::path::Path;

use hexfleet_kernel::plan::MAX_PROMPT_BYTES;
use hexfleet_kernel::text;
use hexfleet_ops::batch::Problems;
use hexfleet_protocol::api::batches::MAX_TASKS;
use hexfleet_protocol::api::launches::TaskRow;
use serde_json::Value;

use crate::error::{Error, Result};

pub(crate) const MAX_FILE_BYTES: usize = 16 << 20;
const FIELDS: [&str; 6] = ["prompt", "name", "repo", "ref", "graph", "priority"];
/// A heading with one of these words in it, if left out, would send a task to the wrong place.
const TELLING_WORDS: [(&str, &str); 6] = [
    ("repo", "repo"),
    ("repository", "repo"),
    ("ref", "ref"),
    ("branch", "ref"),
    ("graph", "graph"),
    ("priority", "priority"),
];
/// So would these, but they are common in other headings.
const TELLING_HEADINGS: [(&str, &str); 3] = [("url", "repo"), ("commit", "ref"), ("tag", "ref")];
/// Each line of these would pass for a prompt.
const OTHER_KINDS: [&str; 10] =
    ["xlsx", "xls", "ods", "numbers", "docx", "rtf", "html", "xml", "yaml", "yml"];

struct Reader {
    rows: Vec<TaskRow>,
    problems: Problems,
    /// Fields that are the user's own, such as notes.
    ignored: BTreeSet<String>,
}

fn extension_of(file: &Path) -> String {
    file.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase()
}

pub(crate) fn check_kind(file: &Path) -> Result<()> {
    if !OTHER_KINDS.contains(&extension_of(file).as_str()) {
        return Ok(());
    }
    Err(Error::Refused(format!(
        "{} cannot hold tasks; export it as CSV in UTF-8, JSON lines or plain text",
        file.display()
    )))
}

/// Also returns the names of the fields that were left out. `text` has `\n` for line ends.
pub(crate) fn parse(file: &str, text: &str) -> Result<(Vec<TaskRow>, BTreeSet<String>)> {
    let mut reader =
        Reader { rows: Vec::new(), problems: Problems::new(file), ignored: BTreeSet::new() };
    let extension = extension_of(file.as_ref());
    let is_table = matches!(extension.as_str(), "csv" | "tsv");
    let start: String = text.chars().filter(|c| !c.is_whitespace()).take(3).collect();
    if start.starts_with("{\"")
        || start == "[{\""
        || matches!(extension.as_str(), "json" | "jsonl" | "ndjson")
    {
        reader.read_json(text);
    } else if let Some(header) = table::find_header(text, is_table) {
        table::read(text, &header, &mut reader);
    } else if is_table && !start.is_empty() {
        reader.problems.add(1, "no header has a `prompt` column; add one above the tasks");
    } else if let Some(prompts) = table::quoted_column(text) {
        prompts.iter().for_each(|(row, prompt)| reader.add(*row, [("prompt", prompt.as_str())]));
    } else {
        numbered_lines(text).for_each(|(row, line)| reader.add(row, [("prompt", line)]));
    }
    reader.problems.check()?;
    match reader.rows.len() {
        0 => Err(Error::Refused(format!("{file} has no tasks; give each a row with its prompt"))),
        1..=MAX_TASKS => Ok((reader.rows, reader.ignored)),
        count => Err(Error::Refused(format!(
            "{file} has {count} tasks, and a batch holds {MAX_TASKS}; split it"
        ))),
    }
}

fn numbered_lines(text: &str) -> impl Iterator<Item = (u32, &str)> {
    // Files that were joined each bring their byte order mark.
    let lines = text.lines().map(|line| line.trim_start_matches('\u{feff}'));
    (1..).zip(lines).filter(|(_, line)| !line.trim().is_empty())
}

/// The field that a heading or a key names, in any case.
fn field_of(heading: &str) -> Option<&'static str> {
    FIELDS.into_iter().find(|field| heading.trim().eq_ignore_ascii_case(field))
}

fn likely_field(heading: &str) -> Option<&'static str> {
    let has_word = |word: &str| {
        heading.split(|c: char| !c.is_alphanumeric()).any(|own| own.eq_ignore_ascii_case(word))
    };
    let whole = TELLING_HEADINGS.iter().find(|(name, _)| heading.eq_ignore_ascii_case(name));
    let told = whole.or_else(|| TELLING_WORDS.iter().find(|(word, _)| has_word(word)));
    told.map(|(_, field)| *field).or_else(|| text::near_miss(heading, FIELDS))
}

impl Reader {
    fn read_json(&mut self, text: &str) {
        match serde_json::from_str(text) {
            Ok(Value::Array(tasks)) => {
                (1..).zip(tasks).for_each(|(row, task)| self.add_json(row, task))
            }
            Ok(task @ Value::Object(_)) => self.add_json(1, task),
            Err(error) if text.trim_start().starts_with('[') => {
                self.problems.add(error.line() as u32, format!("this is not JSON: {error}"))
            }
            _ => {
                for (row, line) in numbered_lines(text) {
                    match serde_json::from_str(line.trim().trim_end_matches(',')) {
                        Ok(task) => self.add_json(row, task),
                        Err(error) => {
                            let why = format!(
                                "this is not JSON, from column {}; write each task on one line, as {{\"prompt\": \"...\"}}",
                                error.column()
                            );
                            self.problems.add(row, why);
                        }
                    }
                }
            }
        }
    }

    fn add_json(&mut self, row: u32, task: Value) {
        let Value::Object(task) = task else {
            return self.problems.add(row, "a task is an object, such as {\"prompt\": \"...\"}");
        };
        let mut cells = Vec::new();
        for (field, value) in
            self.fields(row, task.keys().map(String::as_str)).into_iter().zip(task.values())
        {
            match (field, value) {
                (None, _) | (_, Value::Null) => {}
                (Some(field), Value::String(text)) => cells.push((field, text.clone())),
                (Some(field), Value::Number(number)) => cells.push((field, number.to_string())),
                (Some(field), _) => {
                    return self.problems.add(row, format!("`{field}` must be text or a number"));
                }
            }
        }
        self.add(row, cells.iter().map(|(field, text)| (*field, text.as_str())));
    }

    /// For each of `headings`, the field that it names.
    fn fields<'a>(
        &mut self,
        row: u32,
        headings: impl Iterator<Item = &'a str>,
    ) -> Vec<Option<&'static str>> {
        let headings: Vec<_> = headings.map(str::trim).collect();
        let fields: Vec<_> = headings.iter().map(|heading| field_of(heading)).collect();
        for (position, (heading, field)) in headings.into_iter().zip(&fields).enumerate() {
            let meant = likely_field(heading).filter(|meant| !fields.contains(&Some(meant)));
            match (field, meant) {
                (Some(field), _) if fields[..position].contains(&Some(field)) => {
                    self.problems.add(row, format!("`{field}` is there twice; keep one"))
                }
                (None, Some(meant)) => self.problems.add(
                    row,
                    format!(
                        "`{heading}` is not a field; call it `{meant}`, or something less like that"
                    ),
                ),
                (None, None) if !heading.is_empty() => _ = self.ignored.insert(heading.to_owned()),
                _ => {}
            }
        }
        fields
    }

    fn add<'a>(&mut self, number: u32, cells: impl IntoIterator<Item = (&'static str, &'a str)>) {
        let mut row = TaskRow { row: number, ..TaskRow::default() };
        for (field, text) in cells
            .into_iter()
            .map(|(field, text)| (field, text.trim()))
            .filter(|(_, text)| !text.is_empty())
        {
            let given = Some(text.to_owned());
            match field {
                "name" => row.name = given,
                "repo" => row.repo = given,
                "ref" => row.reference = given,
                "graph" => row.graph = given,
                "priority" => match whole_number(text) {
                    None => self.problems.add(
                        number,
                        format!(
                            "the priority {text:?} is not a whole number; higher ones go first"
                        ),
                    ),
                    priority => row.priority = priority,
                },
                _ => text.clone_into(&mut row.prompt),
            }
        }
        match row.prompt.len() {
            0 => self.problems.add(number, "it has no `prompt`; give it one, or remove it"),
            1..=MAX_PROMPT_BYTES => self.rows.push(row),
            _ => self.problems.add(number, hexfleet_kernel::plan::PlanError::PromptTooLarge),
        }
    }
}

/// A spreadsheet may write -2 as `-2.0`, `−2,00` or `-2E+00`. `2,000` could be either of two numbers.
fn whole_number(text: &str) -> Option<i32> {
    let plain = text.replace('−', "-").replace(',', ".");
    let number: f64 = plain.parse().ok().filter(|_| !plain.ends_with(".000"))?;
    Some(number as i32).filter(|&whole| f64::from(whole) == number)
}
