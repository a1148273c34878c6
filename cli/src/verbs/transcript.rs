//! `logs --transcript`.

use std::pin::pin;

use hexfleet_agents::Pager;
use hexfleet_kernel::AttemptId;
use hexfleet_ops::backend::{Backend, Follower, first_view};
use hexfleet_protocol::transcript::{Bookmark, Step, TranscriptQuery};
use hexfleet_protocol::view::AttemptView;
use serde_json::json;

use super::Context;
use super::logs::{chosen, print_children, print_ending, print_heading};
use super::watch::OUTPUT_EVERY;
use crate::args::LogsArgs;
use crate::console;
use crate::error::{Result, refuse};
use crate::render::transcript::Printer;

/// An attempt whose steps are being read.
struct Reading {
    attempt: AttemptView,
    after: Option<Bookmark>,
}

impl Reading {
    fn new(attempt: &AttemptView) -> Self {
        Self { attempt: attempt.clone(), after: None }
    }

    /// Gives `take` each step that is stored and new. The pages are made here, so an older coordinator serves too.
    async fn read_on(
        &mut self,
        backend: &dyn Backend,
        run: &str,
        mut take: impl FnMut(Step),
    ) -> Result<()> {
        let Some(kind) = self.attempt.worker_kind else { return Ok(()) };
        loop {
            let mut pager = Pager::new(
                kind,
                TranscriptQuery { after: self.after, limit: Some(std::num::NonZeroU32::MAX) },
            );
            while let Some(from) = pager.wants() {
                pager.take(backend.output(run, self.attempt.attempt_id, from).await?);
            }
            let page = pager.finish(false);
            self.after = page.next;
            if page.steps.is_empty() || console::is_closed() {
                return Ok(());
            }
            page.steps.into_iter().for_each(&mut take);
        }
    }
}

pub(super) async fn logs(context: &Context, args: &LogsArgs) -> Result<()> {
    if args.follow && context.json {
        return refuse("--follow does not go with --json; for a stream of JSON, use `events`");
    }
    let (backend, name) = (context.backend()?, &args.run.name);
    let mut view =
        if args.follow { first_view(&*backend, name).await? } else { backend.view(name).await? };
    let run = view.run_id.clone();
    if context.json {
        let mut attempts = Vec::new();
        for attempt in chosen(&view, args) {
            let (mut object, mut steps) = (json!(attempt), Vec::new());
            Reading::new(attempt).read_on(&*backend, &run, |step| steps.push(step)).await?;
            object["transcript"] = json!(steps);
            attempts.push(object);
        }
        console::json(&json!({ "run_id": run, "attempts": attempts }));
        return Ok(());
    }

    let mut follower = Follower::after(&*backend, &view);
    let mut open: Option<(Reading, Printer)> = None;
    loop {
        for attempt in chosen(&view, args) {
            let is_it = |id: AttemptId| id == attempt.attempt_id;
            let (mut reading, mut printer) = open
                .take()
                .filter(|(open, _)| is_it(open.attempt.attempt_id))
                .unwrap_or_else(|| {
                    print_heading(attempt);
                    (Reading::new(attempt), Printer::new(args.tail))
                });
            reading.read_on(&*backend, &run, |step| printer.print(step)).await?;
            if attempt.ended_at_ms.is_some() {
                printer.finish();
                print_ending(attempt);
            } else {
                open = Some((reading, printer));
            }
        }
        if !args.follow || !view.is_live() || console::is_closed() {
            break;
        }
        let mut next = pin!(follower.next());
        view = loop {
            match (tokio::time::timeout(OUTPUT_EVERY, &mut next).await, &mut open) {
                (Ok(view), _) => break view?,
                // The follower sees to an outage, and the next read goes on where this one failed.
                (Err(_), Some((reading, printer))) => {
                    drop(reading.read_on(&*backend, &run, |step| printer.print(step)).await)
                }
                (Err(_), None) => {}
            }
        };
    }
    open.into_iter().for_each(|(_, printer)| printer.finish());
    print_children(view, args);
    Ok(())
}
