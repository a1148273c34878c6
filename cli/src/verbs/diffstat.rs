//! How much a run has changed, for its ending and its last look.

use std::time::Duration;

use hexfleet_ops::Backend;
use hexfleet_ops::backend::Span;
use hexfleet_protocol::view::RunView;
use hexfleet_snapshot::FileStat;
use serde_json::{Value, json};

use crate::console::{BAD, DIM, GOOD, Text};
use crate::render::plural;

/// A fleet's run may have to be downloaded with its history, and an ending does not wait long for that.
const BOUND: Duration = Duration::from_secs(10);
const MAX_FILES_SHOWN: usize = 15;

/// `None` if the run's files could not be read in time.
pub(crate) struct Diffstat(Option<Vec<FileStat>>);

impl Diffstat {
    pub(super) async fn of(backend: &(dyn Backend + 'static), view: &RunView) -> Self {
        if !view.has_changes && !view.origin.starts_with("revise:") {
            return Self(Some(Vec::new()));
        }
        let counted = async {
            let checkout = match backend.project() {
                Ok(project) => project.checkout().await.ok(),
                Err(_) => None,
            };
            let results =
                backend.results(&view.run_id, Span::default(), checkout.as_ref()).await.ok()?;
            results.stat().await.ok()
        };
        Self(tokio::time::timeout(BOUND, counted).await.ok().flatten())
    }

    fn totals(files: &[FileStat]) -> (u64, u64) {
        let lines = files.iter().filter_map(|file| file.lines);
        lines.fold((0, 0), |(added, removed), (more, fewer)| (added + more, removed + fewer))
    }

    pub(crate) fn json(&self) -> Value {
        json!(self.0.as_deref().map(|files| {
            let (insertions, deletions) = Self::totals(files);
            json!({ "files": files.len(), "insertions": insertions, "deletions": deletions })
        }))
    }

    pub(crate) fn lines(&self) -> impl Iterator<Item = Text> {
        let Some(files) = &self.0 else {
            return vec![Text::styled(
                DIM,
                " its changes could not be counted here; `diff --stat` has them",
            )]
            .into_iter();
        };
        let shown = &files[..files.len().min(MAX_FILES_SHOWN)];
        let width = shown.iter().map(|file| file.path.chars().count()).max().unwrap_or(0).min(60);
        let line = |FileStat { path, lines, is_new }: &FileStat| {
            let start = Text::from(format!(" {:width$} | ", path.replace(['\n', '\t'], " ")));
            let counted = match lines {
                Some((added, removed)) => {
                    start.and(GOOD, format!("+{added}")).and(BAD, format!(" -{removed}"))
                }
                None => start.plain("binary"),
            };
            counted.and(DIM, if *is_new { " (new)" } else { "" })
        };
        let mut lines: Vec<_> = shown.iter().map(line).collect();
        if !files.is_empty() {
            let (added, removed) = Self::totals(files);
            let [added, removed] = [(added, "insertion"), (removed, "deletion")]
                .map(|(n, what)| plural(n as usize, what));
            lines.push(
                format!(" {} changed, {added}(+), {removed}(-)", plural(files.len(), "file"))
                    .into(),
            );
        }
        lines.into_iter()
    }
}
