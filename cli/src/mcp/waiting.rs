//! The tool `wait`, and the name that stands for a run while the fleet still clones its repository.

use std::time::Duration;

use futures_util::future::join_all;
use hexfleet_client::retry_read;
use hexfleet_ops::backend::Follower;
use hexfleet_ops::{Backend, Fleet};
use hexfleet_protocol::api::launches::{LaunchId, LaunchState, LaunchView};
use hexfleet_protocol::view::RunView;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::answers::{SHORT, brief, clipped, needs_person};
use super::{Answer, Call, ToolError};
use crate::error::Result;

const MAX_RUNS: usize = 25;
/// Below the minute after which some clients give up on a call.
const DEFAULT_SECONDS: u64 = 45;
const MAX_SECONDS: u64 = 600;
const LAUNCH_PREFIX: &str = "launch:";
const ASK_LAUNCH_EVERY: Duration = Duration::from_millis(500);

/// Wait until runs have ended, and say how each stands. It returns early if one needs a person or an answer, so leave
/// out a run that is known to. If it returns `time_up`, call it again.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Wait {
    /// Up to 25 ids.
    runs: Vec<String>,
    /// Return as soon as any one has ended.
    #[serde(default)]
    any: bool,
    /// The longest to wait: 45 by default, and at most 600.
    seconds: Option<u64>,
}

/// One of the runs that are waited for.
struct Watched {
    name: String,
    /// Its own, since a local backend follows one run at a time.
    backend: Box<dyn Backend>,
    /// Absent until the run exists.
    seen: Option<RunView>,
    latest: Value,
    stage: Stage,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Going,
    NeedsPerson,
    Ended,
}

pub(super) fn launch_named(name: &str) -> Option<LaunchId> {
    name.strip_prefix(LAUNCH_PREFIX)?.parse().ok().map(LaunchId)
}

/// What stands for a run that a launch has not started, or never will.
pub(super) fn launching(launch: &LaunchView) -> Value {
    let (state, note) = match launch.state {
        LaunchState::Failed => ("failed", None),
        LaunchState::Cancelled => ("cancelled", None),
        _ => (
            "launching",
            Some("Do not start it again. Give this id to `wait`, which then names the run."),
        ),
    };
    json!({
        "run_id": format!("{LAUNCH_PREFIX}{}", launch.launch_id.0),
        "state": state,
        "waiting_for": launch.waiting_for,
        "explanation": launch.error.as_ref().map(|why| clipped(why, SHORT)),
        "note": note,
    })
}

pub(super) async fn launch_status(fleet: &Fleet, id: LaunchId) -> Result<LaunchView> {
    Ok(retry_read(|| fleet.client.launch_status(id)).await?)
}

pub(super) async fn wait(call: &Call<'_>, Wait { runs, any, seconds }: Wait) -> Answer {
    if !(1..=MAX_RUNS).contains(&runs.len()) {
        return Err(ToolError::Arguments(format!("`runs` takes 1 to {MAX_RUNS} ids")));
    }
    let bound = Duration::from_secs(seconds.unwrap_or(DEFAULT_SECONDS).min(MAX_SECONDS));
    let mut all = Vec::new();
    for name in runs {
        let backend = (call.server.connect)()?;
        all.push(Watched { name, backend, seen: None, latest: Value::Null, stage: Stage::Going });
    }
    // Every run gets one look, however short the bound is and however soon another ends the wait.
    join_all(all.iter_mut().map(Watched::look)).await.into_iter().collect::<Result<()>>()?;

    let enough = CancellationToken::new();
    let followed = all.iter_mut().map(|watched| async {
        let followed = enough.run_until_cancelled(watched.follow()).await.unwrap_or(Ok(()));
        if any || watched.stage != Stage::Ended {
            enough.cancel();
        }
        followed
    });
    if let Ok(followed) = timeout(bound, join_all(followed)).await {
        followed.into_iter().collect::<Result<()>>()?;
    }

    let count = |stage| all.iter().filter(|watched| watched.stage == stage).count();
    let outcome = match (count(Stage::NeedsPerson), count(Stage::Going), count(Stage::Ended)) {
        (1.., _, _) => "needs_person",
        (_, 0, _) => "all_ended",
        (_, _, 1..) if any => "one_ended",
        _ => "time_up",
    };
    Ok(
        json!({ "outcome": outcome, "runs": Vec::from_iter(all.into_iter().map(|watched| watched.latest)) }),
    )
}

impl Watched {
    async fn look(&mut self) -> Result<()> {
        if let Some(id) = launch_named(&self.name) {
            let launch = launch_status(self.backend.fleet()?, id).await?;
            let Some(run) = launch.run_id else {
                let goes_on = matches!(launch.state, LaunchState::Cloning | LaunchState::Checking);
                self.stage = if goes_on { Stage::Going } else { Stage::Ended };
                self.latest = launching(&launch);
                return Ok(());
            };
            self.name = run;
        }
        let view = self.backend.summary(&self.name).await?;
        (self.latest, self.stage) = (brief(&view), Stage::of(&view));
        self.seen = Some(view);
        Ok(())
    }

    /// Returns once the run has ended or needs a person. It waits out an outage of the fleet.
    async fn follow(&mut self) -> Result<()> {
        while self.stage == Stage::Going && launch_named(&self.name).is_some() {
            sleep(ASK_LAUNCH_EVERY).await;
            self.look().await?;
        }
        let Some(seen) = self.seen.take() else { return Ok(()) };
        let mut follower = Follower::after(&*self.backend, &seen);
        while self.stage == Stage::Going {
            let view = follower.next().await?;
            (self.latest, self.stage) = (brief(&view), Stage::of(&view));
        }
        Ok(())
    }
}

impl Stage {
    fn of(view: &RunView) -> Self {
        match view.disposition {
            Some(_) => Self::Ended,
            None if needs_person(view) => Self::NeedsPerson,
            None => Self::Going,
        }
    }
}
