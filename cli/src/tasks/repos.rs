//! `--repos`: the repositories in each of which one task runs, as a list or as a table.

use std::collections::BTreeMap;

use csv::StringRecord;
use hexfleet_kernel::delivery::Remote;
use hexfleet_kernel::text;
use hexfleet_ops::batch::Problems;
use hexfleet_protocol::api::batches::MAX_TASKS;
use hexfleet_protocol::api::launches::TaskRow;

use super::{Tasks, TasksError, table};

/// What the column of URLs may be called. Beside a `url`, a `repo` is only a name, so the order counts.
const URL_HEADINGS: [&str; 10] = [
    "cloneurl",
    "giturl",
    "repourl",
    "repositoryurl",
    "url",
    "sshurl",
    "repo",
    "repos",
    "repository",
    "repositories",
];
const REF_HEADINGS: [&str; 5] = ["ref", "branch", "tag", "commit", "revision"];

/// `text` has `\n` for line ends.
pub(crate) fn parse(file: &str, text: &str, prompt: &str) -> Result<Tasks, TasksError> {
    let mut repos = Repos {
        file,
        prompt,
        tasks: Tasks::default(),
        problems: Problems::new(file),
        seen: BTreeMap::new(),
    };
    match table::from_header(text, |cells| column(cells, &URL_HEADINGS).is_some()) {
        Some(rows) => repos.read_table(rows)?,
        None => repos.read_list(text)?,
    }
    repos.problems.check()?;
    if repos.tasks.rows.is_empty() {
        return Err(TasksError::NoRepositories(file.to_owned()));
    }
    Ok(repos.tasks)
}

/// Whether `cell` is `heading`, in any case and however its words are joined.
fn is_called(cell: &str, heading: &str) -> bool {
    cell.replace([' ', '\t', '_', '-'], "").eq_ignore_ascii_case(heading)
}

fn column(cells: &StringRecord, headings: &[&str]) -> Option<usize> {
    headings.iter().find_map(|heading| cells.iter().position(|cell| is_called(cell, heading)))
}

fn unquoted(word: &str) -> &str {
    word.trim().trim_matches(['"', '\'', '`'])
}

struct Repos<'a> {
    file: &'a str,
    prompt: &'a str,
    tasks: Tasks,
    problems: Problems,
    /// The row of each repository and ref so far.
    seen: BTreeMap<(String, Option<String>), u32>,
}

impl Repos<'_> {
    /// A line has a URL, and may have a ref after a space, a comma or a semicolon.
    fn read_list(&mut self, text: &str) -> Result<(), TasksError> {
        let is_heading = |word: &str| URL_HEADINGS.iter().any(|heading| is_called(word, heading));
        for (row, line) in (1..).zip(text.lines()) {
            let words = line.split(|c: char| c.is_whitespace() || ",;".contains(c)).map(unquoted);
            let words =
                words.filter(|word| !word.is_empty()).skip_while(|word| ["-", "*"].contains(word));
            let words: Vec<_> = words.take_while(|word| !word.starts_with('#')).collect();
            match words[..] {
                [] => {}
                [first, ..] if is_heading(first) || is_heading(line) => {}
                [url] => self.add(row, url, None)?,
                [url, reference] => self.add(row, url, Some(reference))?,
                _ => self.problems.add(
                    row,
                    "it has more than a URL and a ref; start a title with `#`, and give a table a `repo` heading. \
                     For a prompt or a graph of its own, use --tasks",
                ),
            }
        }
        Ok(())
    }

    fn read_table(
        &mut self,
        mut rows: impl Iterator<Item = (u32, Result<StringRecord, TasksError>)>,
    ) -> Result<(), TasksError> {
        let Some((header_row, headings)) = rows.next() else { return Ok(()) };
        let headings = headings?;
        let [of_url, of_ref] = [&URL_HEADINGS[..], &REF_HEADINGS].map(|all| column(&headings, all));
        let unread = headings.iter().enumerate().filter(|&(place, heading)| {
            ![of_url, of_ref].contains(&Some(place)) && !heading.trim().is_empty()
        });
        if let Some(unread) = text::listed(unread.map(|(_, name)| format!("`{}`", name.trim()))) {
            self.tasks.warnings.push(format!(
                "--repos takes only a URL and a ref from {}, and leaves out {unread}",
                self.file
            ));
        }
        if header_row > 1 {
            self.tasks
                .notes
                .push(format!("{} is read from its header in row {header_row}", self.file));
        }
        for (row, cells) in rows {
            match cells {
                Ok(cells) if cells == headings || cells[0].trim_start().starts_with('#') => {}
                Ok(cells) => {
                    let cell = |place: Option<usize>| {
                        cells.get(place?).map(unquoted).filter(|cell| !cell.is_empty())
                    };
                    match cell(of_url) {
                        Some(url) => self.add(row, url, cell(of_ref))?,
                        None => {
                            self.problems.add(row, "it has no URL; fill that in, or remove the row")
                        }
                    }
                }
                Err(fault) => self.problems.add(row, fault),
            }
        }
        Ok(())
    }

    fn add(&mut self, row: u32, url: &str, reference: Option<&str>) -> Result<(), TasksError> {
        let (file, name, reference) =
            (self.file, Remote::name_of(url), reference.map(str::to_owned));
        let Tasks { rows, warnings, .. } = &mut self.tasks;
        let first = *self.seen.entry((name.clone(), reference.clone())).or_insert(row);
        if first != row {
            warnings.push(format!("row {row} of {file} repeats row {first}, and is left out"));
        } else if rows.len() == MAX_TASKS {
            return Err(TasksError::TooMany(file.to_owned()));
        } else if self.prompt.len() * (rows.len() + 1) > super::MAX_BYTES_OF_PROMPTS {
            return Err(TasksError::TooMuchText(file.to_owned()));
        } else {
            rows.push(TaskRow {
                row,
                prompt: self.prompt.to_owned(),
                name: name.rsplit('/').next().map(str::to_owned),
                repo: Some(url.to_owned()),
                reference,
                ..TaskRow::default()
            });
        }
        Ok(())
    }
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
            "Our services, 2026\n\nTeam,Repo,Clone URL,Branch\n\"Web, apps\",a,https://h/t/a.git,\nOps,b,git@h:t/b.git,v2\n",
            "| Repository | Owner | Tag |\n|---|---|---|\n| `https://h/t/a.git` | Ann Lee | |\n| git@h:t/b.git | | v2 |\n",
            "Clone URL\nhttps://h/t/a.git\nrepo\ngit@h:t/b.git v2\n",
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
    fn a_column_that_is_not_read_is_named() {
        let tasks = parse("f", "repo,version\nhttps://h/t/a,v2\n", "Go.").unwrap();
        assert_eq!(tasks.rows[0].reference, None);
        assert!(tasks.warnings[0].ends_with("leaves out `version`"), "{:?}", tasks.warnings);
    }

    #[test]
    fn a_file_that_is_no_such_list_is_refused() {
        for (text, why) in [
            ("# None\n", "names no repository"),
            ("https://h/t/a Fix the bug\n", "row 1: it has more"),
            ("repo,team\nhttps://h/t/a,Web\n,Ops\n", "row 3: it has no URL"),
            ("repo,team\nhttps://h/t/a,\"Web\nhttps://h/t/b,Ops\n", "row 2: a quote opens"),
        ] {
            assert!(parse("f", text, "Go.").err().unwrap().to_string().contains(why));
        }
    }
}
