//! Shows a run on stderr until it ends or pauses. If a person attends it, they are asked its
//! questions. If not, it is shown only until it needs an answer.

use std::pin::pin;
use std::time::{Duration, Instant};

use hexfleet_ops::backend::Attendance;
use hexfleet_ops::backend::{Backend, Follower};
use hexfleet_protocol::view::RunView;
use tokio::time::timeout;

use super::ask::Asker;
use crate::error::Result;
use crate::render::live::Live;
use crate::render::progress::{self, Progress};

/// New output does not change a run's status, so it has to be asked for.
pub(super) const OUTPUT_EVERY: Duration = Duration::from_millis(250);

/// `preview` also shows what attempts print.
pub(super) async fn watch(
    backend: &(dyn Backend + 'static),
    mut view: RunView,
    preview: bool,
    attendance: Attendance,
) -> Result<RunView> {
    let mut asker = Asker::new(backend, attendance);
    let (mut follower, mut progress) = (Follower::after(backend, &view), Progress::default());
    let (run, mut live) = (view.run_id.clone(), None::<Live>);
    // Output is only a preview, so a read that fails or is slow is skipped.
    let read_on = async |live: &mut Live| {
        if preview && live.wants_output() {
            let read = backend.new_output(&run, live.attempt.attempt_id, &mut live.cursor);
            let read = timeout(4 * OUTPUT_EVERY, read).await;
            live.take(read.ok().and_then(Result::ok).unwrap_or_default());
        }
    };

    view.history.retain(|attempt| attempt.ended_at_ms.is_none());
    loop {
        for attempt in &view.history {
            let mut current = live.take().unwrap_or_else(|| {
                progress::started(attempt);
                Live::new(attempt)
            });
            if attempt.ended_at_ms.is_none() {
                live = Some(current);
            } else {
                read_on(&mut current).await;
                drop(current);
                progress::ended(attempt);
            }
        }
        if view.needs_answer && !asker.attendance.is_attended() {
            return Ok(view);
        }
        progress.waiting(&view, asker.attendance.is_attended());
        asker.offer(&view).await;
        if !view.is_live() {
            return Ok(view);
        }

        let (fetched, mut next) = (Instant::now(), pin!(follower.next()));
        view = loop {
            live.iter().for_each(|live| live.draw(&view, fetched.elapsed()));
            let fetched = tokio::select! {
                fetched = timeout(OUTPUT_EVERY, &mut next) => fetched,
                line = asker.line() => {
                    asker.answer(line).await;
                    continue;
                }
            };
            match (fetched, &mut live) {
                (Ok(view), _) => break view?,
                (Err(_), Some(live)) => read_on(live).await,
                (Err(_), None) => {}
            }
        };
    }
}
