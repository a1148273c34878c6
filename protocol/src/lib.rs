//! What hexfleet's processes store and say to each other.
//!
//! [`journal`], [`output`] and [`transfer`] are stored formats, [`api`] and [`view`] are the HTTP API, and
//! [`dispatch`] passes between coordinator and runner. All of them only ever gain fields.

pub mod api;
pub mod blobs;
pub mod dispatch;
pub mod journal;
pub mod json;
pub mod limits;
pub mod models;
pub mod outcomes;
pub mod output;
pub mod record;
pub mod retry;
pub mod trace;
pub mod transcript;
pub mod transfer;
pub mod usage;
pub mod view;

use std::error::Error;
use std::time::{SystemTime, UNIX_EPOCH};

use hexfleet_kernel::Timestamp;
use uuid::Uuid;

pub use self::json::{from_json, to_json, to_raw_json};

/// Each process of an attempt finds in this variable the id of its family's first run.
pub const ATTEMPT_VARIABLE: &str = "HEXFLEET_ATTEMPT_OF";

/// The wall clock, as the kernel takes it.
pub fn now() -> Timestamp {
    Timestamp(0) + SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
}

/// A number that no agent can foresee.
pub fn nonce() -> u32 {
    Uuid::new_v4().as_fields().0
}

/// The innermost cause of `error`, which is where network libraries say what went wrong.
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |&error| error.source());
    causes.last().unwrap_or(error).to_string()
}
