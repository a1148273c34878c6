//! Tasks in a table. The header says which delimiter is used, and whatever is above it is a title.

use std::cmp::Reverse;

use csv::{ReaderBuilder, StringRecord};

use super::{Reader, field_of};

/// In a table of one column, a comma or a semicolon is just text.
const NO_DELIMITER: u8 = 0x1f;
const DELIMITERS: [u8; 5] = [NO_DELIMITER, b',', b';', b'\t', b'|'];
const MAX_TITLE_ROWS: usize = 50;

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
}

fn records(text: &str, delimiter: u8) -> impl Iterator<Item = Record> {
    let mut reader = ReaderBuilder::new()
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .from_reader(text.as_bytes());
    let mut row = 0;
    std::iter::from_fn(move || {
        let (start, mut cells) = (reader.position().byte() as usize, StringRecord::new());
        reader.read_record(&mut cells).ok().filter(|&found| found)?;
        let written = &text[start..reader.position().byte() as usize];
        row += 1 + written.bytes().take_while(|&byte| byte == b'\n').count() as u32;
        Some(Record {
            row,
            is_well_quoted: spells(written.trim_start_matches('\n'), &cells),
            cells,
        })
    })
}

/// Whether `written` is `cells`, each either bare or wholly in quotes.
fn spells(written: &str, cells: &StringRecord) -> bool {
    let mut rest = written;
    cells.iter().all(|cell| {
        let quoted = rest.starts_with('"').then(|| format!("\"{}\"", cell.replace('"', "\"\"")));
        let after = rest.strip_prefix(quoted.as_deref().unwrap_or(cell));
        // Past the delimiter, or the line's end.
        rest = after.and_then(|after| after.get(1..)).unwrap_or_default();
        after.is_some()
    })
}

fn is_blank(cell: &str) -> bool {
    cell.trim().is_empty()
}

/// Unless the file `is_table` by its name, no prompt may pass for a header.
pub(super) fn find_header(text: &str, is_table: bool) -> Option<Header> {
    let candidates = DELIMITERS.into_iter().flat_map(|delimiter| {
        records(text, delimiter).take(MAX_TITLE_ROWS).enumerate().filter_map(
            move |(position, record)| {
                let fields: Vec<_> = record.cells.iter().filter_map(field_of).collect();
                let has_only_fields =
                    fields.len() == record.cells.iter().filter(|cell| !is_blank(cell)).count();
                let is_plain = (has_only_fields || delimiter == b'\t')
                    && (position == 0 || record.cells.len() > 1);
                (fields.contains(&"prompt") && (is_table || is_plain))
                    .then_some((fields.len(), Header { delimiter, row: record.row }))
            },
        )
    });
    // A title may be the word itself.
    candidates
        .min_by_key(|(fields, header)| (Reverse(*fields), header.row))
        .map(|(_, header)| header)
}

/// The prompts of a file with no header, if a spreadsheet has put some of them in quotes.
pub(super) fn quoted_column(text: &str) -> Option<Vec<(u32, String)>> {
    text.lines().find(|line| line.starts_with('"'))?;
    let filled = records(text, NO_DELIMITER).filter(|record| !is_blank(record.cells.as_slice()));
    filled
        .map(|record| {
            record.is_well_quoted.then(|| (record.row, record.cells.as_slice().to_owned()))
        })
        .collect()
}

pub(super) fn read(text: &str, header: &Header, reader: &mut Reader) {
    let mut records = records(text, header.delimiter).skip_while(|record| record.row < header.row);
    let Some(Record { cells: headings, .. }) = records.next() else { return };
    let fields = reader.fields(header.row, headings.iter());
    let width =
        headings.len() - headings.iter().rev().take_while(|heading| is_blank(heading)).count();
    for Record { row, cells, is_well_quoted } in records {
        // Empty, or the line under a Markdown header.
        let is_rule = cells.iter().all(|cell| is_blank(cell.trim().trim_matches(['-', ':'])));
        if is_rule || cells.iter().map(|cell| cell.trim_start_matches('\u{feff}')).eq(&headings) {
            continue;
        } else if !is_well_quoted {
            let why = "a quote opens a cell, and does not end it; put all of the cell in quotes, and double those in it";
            reader.problems.add(row, why);
        } else if !cells.iter().skip(width).all(is_blank) {
            let delimiter = char::from(header.delimiter);
            let remedy = format!(
                "put quotes around a cell that holds {delimiter:?}, with no space before them"
            );
            reader.problems.add(row, format!("it has more cells than the header; {remedy}"));
        } else {
            reader.add(
                row,
                fields.iter().zip(&cells).filter_map(|(field, cell)| Some(((*field)?, cell))),
            );
        }
    }
}
