//! Tasks in a table. The header says which delimiter is used, and whatever is above it is a title.

use std::cmp::Reverse;
use std::io::{self, Read};

use csv::{ReaderBuilder, StringRecord};

use hexfleet_protocol::api::batches::MAX_TASKS;

use super::columns::field_of;
use super::reader::{Cell, Reader, Value};
use super::template::Template;
use super::{TasksError, trackers};

/// In a table of one column, a comma or a semicolon is just text.
const NO_DELIMITER: u8 = 0x1f;
const DELIMITERS: [u8; 5] = [NO_DELIMITER, b',', b';', b'\t', b'|'];
const MAX_TITLE_ROWS: usize = 50;
/// The CSV reader keeps a word of memory for each cell of a row. This bound counts the delimiters
/// in quoted text too, so it is far above the bound on columns.
const MAX_DELIMITERS_IN_A_ROW: usize = 500_000;
/// There is room for the largest prompt, and for other cells beside it.
const MAX_ROW_BYTES: usize = 7 << 20;

pub(super) struct Header {
    delimiter: u8,
    row: u32,
}

struct Record {
    /// As a spreadsheet counts: empty rows too, and a cell of many lines once.
    row: u32,
    cells: StringRecord,
    /// A reader of CSV makes something of any quotes, even if that swallows the next rows.
    is_well_quoted: bool,
    /// It was too large to read. It has no cells, and is the last record.
    is_too_large: bool,
}

/// The text of a table, which fails to be read once one row is too large.
struct Bounded<'a> {
    rest: &'a [u8],
    delimiter: u8,
    /// These two count from the start of the row.
    delimiters: usize,
    bytes: usize,
}

impl Read for Bounded<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.delimiters > MAX_DELIMITERS_IN_A_ROW || self.bytes > MAX_ROW_BYTES {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let length = self.rest.read(buffer)?;
        self.delimiters += buffer[..length].iter().filter(|byte| **byte == self.delimiter).count();
        self.bytes += length;
        Ok(length)
    }
}

impl Record {
    fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !is_blank(cell)).count()
    }

    /// Empty, the line under a Markdown header, or the end of a code fence around the table.
    fn is_rule(&self) -> bool {
        self.cells.iter().all(|cell| is_blank(cell.trim().trim_matches(['-', ':', '`'])))
    }

    fn fault(&self) -> Option<TasksError> {
        if self.is_too_large {
            Some(TasksError::RowTooLarge)
        } else if !self.is_well_quoted {
            Some(TasksError::OpenQuote)
        } else {
            None
        }
    }
}

fn records(text: &str, delimiter: u8) -> impl Iterator<Item = Record> {
    let mut reader = ReaderBuilder::new()
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .from_reader(Bounded { rest: text.as_bytes(), delimiter, delimiters: 0, bytes: 0 });
    let mut row = 0;
    std::iter::from_fn(move || {
        let (start, mut cells) = (reader.position().byte() as usize, StringRecord::new());
        let bounded = reader.get_mut();
        (bounded.delimiters, bounded.bytes) = (0, 0);
        // After an error, the reader has no more records.
        let is_too_large = match reader.read_record(&mut cells) {
            Ok(true) => false,
            Ok(false) => return None,
            Err(_) => {
                cells.clear();
                true
            }
        };
        let written = &text[start..text.floor_char_boundary(reader.position().byte() as usize)];
        row += 1 + written.bytes().take_while(|&byte| byte == b'\n').count() as u32;
        Some(Record {
            row,
            is_well_quoted: spells(written.trim_start_matches('\n'), &cells),
            is_too_large,
            cells,
        })
    })
}

/// Whether `written` is `cells`, each either bare or wholly in quotes.
fn spells(written: &str, cells: &StringRecord) -> bool {
    let mut rest = written;
    cells.iter().all(|cell| {
        let after = match rest.strip_prefix('"') {
            // Each part of the cell is followed by a quote, and those within it are doubled.
            Some(_) => cell.split('"').try_fold(rest, |rest, part| {
                rest.strip_prefix('"')?.strip_prefix(part)?.strip_prefix('"')
            }),
            None => rest.strip_prefix(cell),
        };
        // Past the delimiter, or the line's end.
        rest = after.and_then(|after| after.get(1..)).unwrap_or_default();
        after.is_some()
    })
}

fn is_blank(cell: &str) -> bool {
    cell.trim().is_empty()
}

/// Each way to read one of the first rows as the header, and its place among those rows.
fn candidates(text: &str) -> impl Iterator<Item = (Header, usize, Record)> {
    DELIMITERS.into_iter().flat_map(|delimiter| {
        let first = records(text, delimiter).take(MAX_TITLE_ROWS).enumerate();
        first.map(move |(position, record)| {
            (Header { delimiter, row: record.row }, position, record)
        })
    })
}

/// Unless the file `is_table` by its name, no prompt may pass for a header.
pub(super) fn find_header(text: &str, is_table: bool) -> Option<Header> {
    let with_prompt = candidates(text).filter_map(|(header, position, record)| {
        let fields = || record.cells.iter().filter_map(field_of);
        let count = fields().count();
        let is_plain = (count == record.filled() || header.delimiter == b'\t')
            && (position == 0 || record.cells.len() > 1);
        (fields().any(|field| field == "prompt") && (is_table || is_plain))
            .then_some((count, header))
    });
    // A title may be the word itself.
    with_prompt
        .min_by_key(|(fields, header)| (Reverse(*fields), header.row))
        .map(|(_, header)| header)
}

/// The row that has the most of the columns of `template` and of a task's fields. If no row has any,
/// it is the first with several cells, so that an error can say which columns there are.
pub(super) fn header_for(text: &str, template: &Template, is_table: bool) -> Option<Header> {
    // Plain lines have that one column, and none of them may pass for a header.
    if !is_table && template.columns.len() == 1 && template.uses("prompt") {
        return None;
    }
    let ranked = candidates(text).filter_map(|(header, _, record)| {
        let named =
            record.cells.iter().filter(|cell| template.uses(cell) || field_of(cell).is_some());
        let (named, filled) = (named.count(), record.filled());
        let may_be_header = match filled {
            _ if named > 0 => true,
            0 => false,
            1 => is_table,
            _ => is_table || !template.columns.is_empty(),
        };
        // A title has one cell, and may be the name of a column.
        let rank = (Reverse(named), filled == 1, header.row, Reverse(filled));
        may_be_header.then_some((rank, header))
    });
    ranked.min_by_key(|(rank, _)| *rank).map(|(_, header)| header)
}

/// The first row of several cells that `is_header` takes, and then the rows below it, each with its number.
pub(super) fn from_header(
    text: &str,
    is_header: impl Fn(&StringRecord) -> bool,
) -> Option<impl Iterator<Item = (u32, Result<StringRecord, TasksError>)>> {
    let fits =
        candidates(text).filter(|(.., record)| record.filled() > 1 && is_header(&record.cells));
    let (header, ..) =
        fits.min_by_key(|(header, _, record)| (header.row, Reverse(record.filled())))?;
    let rows = records(text, header.delimiter).skip_while(move |record| record.row < header.row);
    Some(rows.filter(|record| record.is_too_large || !record.is_rule()).map(|record| {
        let (row, fault) = (record.row, record.fault());
        (row, fault.map_or(Ok(record.cells), Err))
    }))
}

fn filled_records(text: &str) -> impl Iterator<Item = Record> {
    records(text, NO_DELIMITER).filter(|record| record.is_too_large || record.filled() > 0)
}

/// Whether a spreadsheet has put some prompts of a file with no header in quotes.
pub(super) fn is_quoted_column(text: &str) -> bool {
    (text.starts_with('"') || text.contains("\n\""))
        && filled_records(text)
            .take(MAX_TASKS + 1)
            .all(|record| record.is_well_quoted && !record.is_too_large)
}

pub(super) fn read_column(text: &str, reader: &mut Reader) {
    for record in filled_records(text) {
        reader.add_text(record.row, record.cells.as_slice(), &[]);
        if reader.is_full() {
            break;
        }
    }
}

pub(super) fn read(text: &str, header: &Header, reader: &mut Reader) {
    let mut records = records(text, header.delimiter).skip_while(|record| record.row < header.row);
    let Some(Record { cells: headings, .. }) = records.next() else { return };
    let Some(roles) = reader.roles(header.row, headings.iter()) else { return };
    let is_linear =
        reader.template().is_some() && headings.iter().any(trackers::is_heading_of_linear);
    let width =
        headings.len() - headings.iter().rev().take_while(|heading| is_blank(heading)).count();
    for record in records {
        let is_rule = record.is_rule();
        let Record { row, cells, is_well_quoted, is_too_large } = record;
        if reader.is_full() {
            break;
        } else if is_too_large {
            reader.reject(row, TasksError::RowTooLarge);
        } else if is_rule
            || cells.iter().map(|cell| cell.trim_start_matches('\u{feff}')).eq(&headings)
        {
            continue;
        } else if !is_well_quoted {
            reader.reject(row, TasksError::OpenQuote);
        } else if !cells.iter().skip(width).all(is_blank) {
            let delimiter = char::from(header.delimiter);
            let remedy = format!(
                "put quotes around a cell that holds {delimiter:?}, with no space before them"
            );
            reader.reject(row, format!("it has more cells than the header; {remedy}"));
        } else {
            let cells = headings.iter().zip(&roles).zip(&cells).map(|((heading, &role), cell)| {
                let cell = if is_linear { trackers::cell_in_linear(cell) } else { cell };
                Cell { heading, role, value: Value::Text(cell) }
            });
            reader.add(row, &cells.collect::<Vec<_>>());
        }
    }
}
