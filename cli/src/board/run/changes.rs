//! What a run or an attempt changed, a few files to a page.

use std::collections::VecDeque;
use std::sync::Arc;

use axum::extract::Path;
use hexfleet_kernel::files::{Change, Files};
use hexfleet_kernel::{GitId, RunId};
use hexfleet_ops::backend::Span;
use hexfleet_snapshot::Results;
use maud::html;
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::sync::OnceCell;

use super::{Shown, attempt, diff};
use crate::board::problem::{Answer, Fields};
use crate::board::session::Visitor;
use crate::board::widgets::{empty, pager};
use crate::board::{Board, State};
use crate::render::count;
use crate::replay;

const FILES_SHOWN: usize = 25;
/// Of each file: its size in bytes, and the lines of its diff. One that is shown alone gets more.
const AMONG_OTHERS: (usize, usize) = (256 << 10, 300);
const ALONE: (usize, usize) = (2 << 20, 5000);
const KEPT: usize = 4;

struct Work {
    results: Results,
    changes: Vec<Change>,
}

type Key = (RunId, GitId, GitId);

/// On a fleet, a diff needs the run's snapshots, which are not fetched anew for each of its pages.
#[derive(Default)]
pub(in crate::board) struct RecentWork {
    kept: Mutex<VecDeque<(Key, Arc<OnceCell<Work>>)>>,
    /// One download at a time bounds the disk that visitors can take.
    downloading: tokio::sync::Mutex<()>,
}

impl RecentWork {
    fn place_for(&self, key: Key) -> Arc<OnceCell<Work>> {
        let mut kept = self.kept.lock();
        let known = kept.iter().position(|(other, _)| *other == key).and_then(|at| kept.remove(at));
        let place = known.map(|(_, place)| place).unwrap_or_default();
        kept.push_front((key, Arc::clone(&place)));
        kept.truncate(KEPT);
        place
    }
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
pub(in crate::board) struct Part {
    after: usize,
    /// Only the file at this place.
    file: Option<usize>,
}

pub(in crate::board) async fn of_run(
    board: State,
    visitor: Visitor,
    Path(run): Path<String>,
    Fields(part): Fields<Part>,
) -> Answer {
    let shown = Shown::load(&visitor, &run).await?;
    let ends = shown.run().work().map(|work| (work.start, work.end));
    let body = between(&board, &visitor, &shown, ends, part).await?;
    Ok(shown.page(&board, &visitor, "/changes", false, &body))
}

pub(in crate::board) async fn of_attempt(
    board: State,
    visitor: Visitor,
    Path((run, name)): Path<(String, String)>,
    Fields(part): Fields<Part>,
) -> Answer {
    let shown = Shown::load(&visitor, &run).await?;
    let attempt = attempt::find(&shown, &name)?;
    let replayed = replay::attempt(&shown.entries, attempt.attempt_id);
    let ends =
        replayed.and_then(|attempt| attempt.intent.files.zip(attempt.outcome?.files.clone()));
    let body = html! { (attempt::heading(&shown, attempt, "/changes")) (between(&board, &visitor, &shown, ends, part).await?) };
    Ok(shown.page(&board, &visitor, "/attempts", false, &body))
}

async fn between(
    board: &Board,
    visitor: &Visitor,
    shown: &Shown,
    ends: Option<(Files, Files)>,
    part: Part,
) -> Answer {
    let Some((from, to)) = ends.filter(|(from, to)| from.tree != to.tree) else {
        return Ok(empty(
            "No changes are recorded. An attempt's come when it ends, and only in a git repository.",
            "",
        ));
    };
    let (run, place) = (
        &shown.view.run_id,
        board.recent_work.place_for((shown.view.uuid, from.tree.clone(), to.tree.clone())),
    );
    let fetch = async || {
        let _turn = board.recent_work.downloading.lock().await;
        let results =
            visitor.backend().results(run, Span { from: Some(from), to: Some(to) }, None).await?;
        Answer::Ok(Work { changes: results.changes().await?, results })
    };
    let Work { results, changes } = place.get_or_try_init(fetch).await?;

    let (first, length, (bytes, lines)) =
        part.file.map_or((part.after, FILES_SHOWN, AMONG_OTHERS), |file| (file, 1, ALONE));
    let page: Vec<_> = changes.iter().skip(first).take(length).cloned().collect();
    let (texts, next) = (results.contents(&page, bytes).await?, first.saturating_add(page.len()));
    let whole = format!("hexfleet diff {run}");
    let files = tokio::task::spawn_blocking(move || {
        html! {
            @for (n, (change, sides)) in page.iter().zip(&texts).enumerate() {
                @let more = match part.file {
                    None => html! { a href=(format!("?file={}", first + n)) { "Show it alone" } },
                    Some(_) => html! { "For all of it: " code { (whole) } },
                };
                (diff::file(change, sides, lines, &more))
            }
        }
    });
    let links = pager(&[
        ("All files", part.file.map(|file| format!("?after={}", file - file % FILES_SHOWN))),
        (
            "Previous",
            (part.after > 0).then(|| format!("?after={}", part.after.saturating_sub(FILES_SHOWN))),
        ),
        ("Next", (part.file.is_none() && next < changes.len()).then(|| format!("?after={next}"))),
    ]);
    Ok(html! {
        p.facts {
            span { @if changes.len() > length { (first.saturating_add(1)) " to " (next) " of " } (count(changes.len() as u64)) @if changes.len() == 1 { " file" } @else { " files" } }
            span { "to bring the run's work home: " code { "hexfleet apply " (run) } }
        }
        (files.await.map_err(std::io::Error::from)?)
        (links)
    })
}
