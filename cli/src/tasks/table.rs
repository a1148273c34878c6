//! Tasks in a table. The header says which delimiter is used, and whatever is above it is a title.

use csv::{ReaderBuilder, StringRecord};

use super::{Reader, field_of};

/// The first stands for none: in a table of one column, a comma or a semicolon is just text.
const DELIMITERS: [u8; 5] = [0x1f, b',', b';', b'\t', b'|'];
const MAX_TITLE_ROWS: usize = 50;
/// No text has a NUL, so a last record that is not this has swallowed it.
const END: &str = "\0";

pub(super) struct Header {
    delimiter: u8,
    row: u32,
}

/// Each with its row as a spreadsheet counts: empty rows too, and a cell of many lines once.
fn records(text: &str, delimiter: u8) -> impl Iterator<Item = (u32, StringRecord)> {
    let reader = ReaderBuilder::new()
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .from_reader(text.as_bytes());
    reader.into_records().map_while(Result::ok).scan(0, move |row, record| {
        let start = record.position().map_or(0, |position| position.byte() as usize);
        *row +=
            1 + text.as_bytes()[start..].iter().take_while(|&&byte| byte == b'\n').count() as u32;
        Some((*row, record))
    })
}

/// Unless the file `is_table` by its name, a prompt that has the word in a list must not pass for one.
pub(super) fn find_header(text: &str, is_table: bool) -> Option<Header> {
    let is_header = |record: &StringRecord| {
        let fields: Vec<_> = record.iter().filter_map(field_of).collect();
        let headings = record.iter().filter(|cell| !cell.trim().is_empty()).count();
        fields.contains(&"prompt") && (is_table || fields.len() > 1 || fields.len() == headings)
    };
    let found = DELIMITERS.into_iter().filter_map(|delimiter| {
        let (row, _) =
            records(text, delimiter).take(MAX_TITLE_ROWS).find(|(_, record)| is_header(record))?;
        Some(Header { delimiter, row })
    });
    found.min_by_key(|header| header.row)
}

pub(super) fn read(text: &str, header: &Header, reader: &mut Reader) {
    let text = format!("{text}\n{END}");
    let mut records = records(&text, header.delimiter).skip_while(|(row, _)| *row < header.row);
    let Some((_, headings)) = records.next() else { return };
    let fields = reader.fields(header.row, headings.iter());
    for (row, record) in records {
        let is_blank = |cell: &str| cell.trim().is_empty();
        let has_heading = |column| headings.get(column).is_some();
        let repeats_header =
            record.iter().map(|cell| cell.trim_start_matches('\u{feff}')).eq(&headings);
        if record.as_slice() == END || record.iter().all(is_blank) || repeats_header {
            continue;
        } else if record.as_slice().ends_with(END) {
            reader.problems.add(
                row,
                "a quote is opened here, and never closed; write a quote in a cell as \"\"",
            );
        } else if record
            .iter()
            .enumerate()
            .any(|(column, cell)| !is_blank(cell) && !has_heading(column))
        {
            let delimiter = char::from(header.delimiter);
            let remedy = format!("put quotes around a cell that holds {delimiter:?}");
            reader.problems.add(row, format!("it has more cells than the header; {remedy}"));
        } else {
            reader.add(
                row,
                fields.iter().zip(&record).filter_map(|(field, cell)| Some(((*field)?, cell))),
            );
        }
    }
}
