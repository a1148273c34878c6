//! The tool `diff`.

use hexfleet_ops::backend::Span;
use hexfleet_snapshot::{DiffStyle, FileStat};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::answers::{PAGE, SHORT, clipped};
use super::status::{bad_after, offset};
use super::{Answer, Call};
use crate::error::Error;

const MAX_FILES: usize = 50;

/// Show what a run has changed: its files with their counts of lines, and its patch, a page at a time.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Diff {
    run: String,
    /// Only the files whose path holds this text.
    path: Option<String>,
    /// Give only the files, and no patch.
    #[serde(default)]
    stat: bool,
    /// The `next` of the answer before.
    after: Option<String>,
}

pub(super) async fn diff(call: &Call<'_>, Diff { run, path, stat, after }: Diff) -> Answer {
    let (from, wanted) = (offset(after.as_deref())?, path.unwrap_or_default());
    let view = call.backend.summary(&run).await?;
    if view.following.as_ref().is_some_and(|following| following.repairs > 0) {
        call.backend
            .notices()
            .warn("this is the run's work before its repairs, which are only at origin");
    }
    let checkout = call.backend.project()?.checkout().await.ok();
    let results = call.backend.results(&view.run_id, Span::default(), checkout.as_ref()).await;
    let results = results.map_err(|error| error.doing("diff", &view.run_id))?;
    let mut files = results.stat().await.map_err(Error::from)?;
    files.retain(|file| file.path.contains(&wanted));
    let listed = |skipped| Vec::from_iter(files.iter().skip(skipped).take(MAX_FILES).map(counted));

    let mut answer = json!({ "run_id": view.run_id, "files_changed": files.len() });
    if stat {
        let end = from.saturating_add(MAX_FILES);
        answer["files"] = json!(listed(from));
        answer["next"] = json!((end < files.len()).then(|| end.to_string()));
        return Ok(answer);
    }
    let patch = results.diff(DiffStyle::Text).await.map_err(Error::from)?;
    let patch = only_files(&String::from_utf8_lossy(&patch), &wanted);
    let (page, next) = page_of(&patch, from).ok_or_else(bad_after)?;
    if from == 0 {
        answer["files"] = json!(listed(0));
    }
    answer["patch"] = json!(page);
    answer["next"] = json!(next.map(|next| next.to_string()));
    Ok(answer)
}

fn counted(FileStat { path, lines, is_new }: &FileStat) -> String {
    let lines =
        lines.map_or("binary".to_owned(), |(added, removed)| format!("+{added} -{removed}"));
    format!("{} {lines}{}", clipped(path, SHORT / 3), if *is_new { " (new)" } else { "" })
}

/// No line of a file's content can pass for a heading, since each starts with a space or a sign.
fn only_files(patch: &str, wanted: &str) -> String {
    let mut is_wanted = true;
    let lines = patch.split_inclusive('\n').filter(|line| {
        if let Some(paths) = line.strip_prefix("diff --git ") {
            is_wanted = paths.contains(wanted);
        }
        is_wanted
    });
    lines.collect()
}

/// The page that starts at the byte `from`, and where the next does. It ends with a whole line if it has one.
fn page_of(text: &str, from: usize) -> Option<(&str, Option<usize>)> {
    let rest = text.get(from..)?;
    if rest.len() <= PAGE {
        return Some((rest, None));
    }
    let page = &rest[..rest.floor_char_boundary(PAGE)];
    let end = page.rfind('\n').map_or(page.len(), |last| last + 1);
    Some((&page[..end], Some(from + end)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pages_make_up_the_whole_patch_even_if_a_line_is_longer_than_one() {
        let patch = format!("{}+{}\n+end\n", "+a line\n".repeat(5000), "é".repeat(PAGE));
        let (mut read, mut next) = (String::new(), Some(0));
        while let Some(from) = next {
            let page;
            (page, next) = page_of(&patch, from).unwrap();
            assert!((1..=PAGE).contains(&page.len()));
            read += page;
        }
        assert_eq!(read, patch);
        assert_eq!(page_of("é", 1), None);
        assert_eq!(page_of("a", 2), None);
    }

    #[test]
    fn a_path_keeps_only_its_own_files() {
        let (one, two) =
            ("diff --git a/one b/one\n+diff --git a/two b/two\n", "diff --git a/two b/two\n+x\n");
        assert_eq!(only_files(&format!("{one}{two}"), "two"), two);
        assert_eq!(only_files(&format!("{one}{two}"), "one"), one);
    }
}
