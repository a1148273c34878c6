//! For the tests of other modules.

use hexfleet_kernel::attempt::Intent;
use serde_json::json;

/// That of a check with no steps and no files.
pub(crate) fn intent() -> Intent {
    let work =
        hexfleet_kernel::attempt::Work::Command(hexfleet_kernel::graph::Command::of(Vec::new()));
    let intent = json!({
        "run": uuid::Uuid::nil(), "alias": "run", "graph": "graph", "node": "check", "attempt": "att_1",
        "work": work, "sandbox": {}, "bound_ms": 1000, "prefix": "",
    });
    serde_json::from_value(intent).unwrap()
}
