//! How this replica is doing.

use axum::Json;
use hexfleet_protocol::view::RunState;
use serde_json::{Value, json};

use super::{Answer, State};

pub(super) async fn alive() -> Json<Value> {
    Json(json!({ "hexfleet": env!("CARGO_PKG_VERSION") }))
}

pub(super) async fn ready(shared: State) -> Answer<Json<Value>> {
    shared.store.catch_up().await?;
    Ok(Json(json!({ "leader": shared.leadership.is_held() })))
}

/// In Prometheus's text format. It needs no token, so it holds counts and no names.
pub(super) async fn metrics(shared: State) -> String {
    let (runners, waiting) = {
        let scheduler = shared.scheduler.lock();
        (scheduler.connected(), scheduler.waiting())
    };
    let gauges = [
        ("leader", "Whether this replica leads.", usize::from(shared.leadership.is_held())),
        ("runners", "Runners that are polling.", runners.len()),
        (
            "slots",
            "Attempts that those runners can hold.",
            runners.iter().map(|runner| runner.slots).fold(0, usize::saturating_add),
        ),
        (
            "slots_busy",
            "Attempts that those runners hold.",
            runners.iter().map(|runner| runner.busy).sum(),
        ),
        ("runs_waiting", "Runs that wait for a runner.", waiting),
    ];
    let heading =
        |name, help| format!("# HELP hexfleet_{name} {help}\n# TYPE hexfleet_{name} gauge\n");
    let mut text: String = gauges
        .map(|(name, help, value)| format!("{}hexfleet_{name} {value}\n", heading(name, help)))
        .concat();

    text += &heading("runs", "Runs in the journal.");
    for state in [RunState::Live, RunState::Interrupted, RunState::Finished, RunState::Error] {
        text += &format!("hexfleet_runs{{state={}}} {}\n", json!(state), shared.runs.count(state));
    }
    text
}
