//! `--repos`: a repository on each line, in each of which one task runs.

use std::collections::BTreeMap;

use hexfleet_kernel::delivery::Remote;
use hexfleet_ops::batch::Problems;
use hexfleet_protocol::api::batches::MAX_TASKS;
use hexfleet_protocol::api::launches::TaskRow;

use super::{Tasks, TasksError};

/// What a spreadsheet's first column may be called.
const HEADINGS: [&str; 6] = ["repo", "repos", "repository", "repositories", "url", "clone_url"];

/// `text` has `\n` for line ends. A line has a URL, and may have a ref after a space, a comma or a semicolon.
pub(crate) fn parse(file: &str, text: &str, prompt: &str) -> Result<Tasks, TasksError> {
    let (mut tasks, mut problems, mut seen) =
        (Tasks::default(), Problems::new(file), BTreeMap::new());
    for (row, line) in (1..).zip(text.lines()) {
        let words = line
            .split(|c: char| c.is_whitespace() || ",;".contains(c))
            .map(|word| word.trim_matches(['"', '\'', '`']));
        let words =
            words.filter(|word| !word.is_empty()).skip_while(|word| ["-", "*"].contains(word));
        let words: Vec<_> = words.take_while(|word| !word.starts_with('#')).collect();
        let (url, reference) = match words[..] {
            [] => continue,
            [first, ..] if seen.is_empty() && HEADINGS.contains(&first.to_lowercase().as_str()) => {
                continue;
            }
            [url] => (url, None),
            [url, reference] => (url, Some(reference)),
            _ => {
                problems.add(row, "it has more than a URL and a ref; for a prompt or a graph of its own, use --tasks");
                continue;
            }
        };
        let name = Remote::name_of(url);
        if let Some(first) = seen.insert((name.clone(), reference), row) {
            tasks
                .warnings
                .push(format!("row {row} of {file} repeats row {first}, and is left out"));
            continue;
        } else if tasks.rows.len() == MAX_TASKS {
            return Err(TasksError::TooMany(file.to_owned()));
        }
        tasks.rows.push(TaskRow {
            row,
            prompt: prompt.to_owned(),
            name: name.rsplit('/').next().map(str::to_owned),
            repo: Some(url.to_owned()),
            reference: reference.map(str::to_owned),
            ..TaskRow::default()
        });
    }
    problems.check()?;
    if tasks.rows.is_empty() {
        return Err(TasksError::NoRepositories(file.to_owned()));
    } else if prompt.len().saturating_mul(tasks.rows.len()) > super::MAX_BYTES_OF_PROMPTS {
        return Err(TasksError::TooMuchText(file.to_owned()));
    }
    Ok(tasks)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_reads_the_same_however_it_was_saved() {
        for text in [
            "https://h/t/a.git\ngit@h:t/b.git v2\n",
            "# Ours\n\n  https://h/t/a.git  # first\n- git@h:t/b.git\tv2\nhttps://H/t/a\n",
            "Repository;Ref\n\"https://h/t/a.git\";\n\"git@h:t/b.git\";\"v2\"\n;\n",
        ] {
            let rows = parse("f", text, "Go.").unwrap().rows;
            let read: Vec<_> = rows
                .iter()
                .map(|row| [&row.name, &row.repo, &row.reference].map(Option::as_deref))
                .collect();
            assert_eq!(
                read,
                [
                    [Some("a"), Some("https://h/t/a.git"), None],
                    [Some("b"), Some("git@h:t/b.git"), Some("v2")]
                ]
            );
        }
    }

    #[test]
    fn a_file_that_is_no_such_list_is_refused() {
        for (text, why) in [
            ("# None\n", "names no repository"),
            ("https://h/t/a Fix the bug\n", "row 1: it has more"),
        ] {
            assert!(parse("f", text, "Go.").err().unwrap().to_string().contains(why));
        }
    }
}
