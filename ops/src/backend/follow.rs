//! Follows a run as it changes, through any outage of a fleet.

use std::time::Duration;

use hexfleet_kernel::AttemptId;
use hexfleet_protocol::api::StatusQuery;
use hexfleet_protocol::output::{Chunk, Cursor};
use hexfleet_protocol::view::RunView;

use crate::{Backend, Error, Notice, Notices, Result};

const FIRST_PATIENCE: Duration = Duration::from_secs(30);

pub struct Follower<'a> {
    backend: &'a (dyn Backend + 'static),
    run: String,
    query: StatusQuery,
    outage: Outage,
}

/// Tells the user once when a fleet stops answering, and once when it is back.
pub struct Outage {
    notices: Notices,
    is_on: bool,
}

impl<'a> Follower<'a> {
    /// Later views' histories leave out every attempt that had ended in `seen`.
    pub fn after(backend: &'a (dyn Backend + 'static), seen: &RunView) -> Self {
        let mut follower = Self {
            backend,
            run: seen.run_id.clone(),
            query: StatusQuery::default(),
            outage: Outage::new(backend.notices()),
        };
        follower.note(seen);
        follower
    }

    /// Comes when the run changes, or else after a second or so.
    pub async fn next(&mut self) -> Result<RunView> {
        loop {
            match self.backend.status(&self.run, self.query).await {
                Ok(view) => {
                    self.note(&view);
                    return Ok(view);
                }
                Err(error) => self.outage.endure(error).await?,
            }
        }
    }

    pub async fn new_output(
        &mut self,
        attempt: AttemptId,
        cursor: &mut Cursor,
    ) -> Result<Vec<Chunk>> {
        loop {
            match self.backend.new_output(&self.run, attempt, cursor).await {
                Err(error) => self.outage.endure(error).await?,
                chunks => return chunks,
            }
        }
    }

    fn note(&mut self, view: &RunView) {
        let open = view.history.last().is_some_and(|attempt| attempt.ended_at_ms.is_none());
        self.query =
            StatusQuery { after: Some(view.seq), skip: view.attempts as usize - usize::from(open) };
        self.outage.end();
    }
}

impl Outage {
    pub fn new(notices: &Notices) -> Self {
        Self { notices: notices.clone(), is_on: false }
    }

    pub fn end(&mut self) {
        if std::mem::take(&mut self.is_on) {
            self.notices.progress("the fleet answers again");
        }
    }

    pub async fn endure(&mut self, error: Error) -> Result<()> {
        if !error.is_transient() {
            return Err(error);
        }
        if !std::mem::replace(&mut self.is_on, true) {
            self.notices.tell(Notice::Warning(&format!("{error}. Trying again")));
        }
        tokio::time::sleep(hexfleet_protocol::retry::pause()).await;
        Ok(())
    }
}

/// Waits out an outage too, though not for ever: until it has answered, the address may be wrong.
pub async fn first_view(backend: &(dyn Backend + 'static), run: &str) -> Result<RunView> {
    let mut follower = Follower {
        backend,
        run: run.to_owned(),
        query: StatusQuery::default(),
        outage: Outage::new(backend.notices()),
    };
    match tokio::time::timeout(FIRST_PATIENCE, follower.next()).await {
        Ok(view) => view,
        Err(_) => backend.view(run).await,
    }
}
