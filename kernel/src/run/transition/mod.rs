//! One file for each way in which a run moves on. Its methods on `Decision` choose the events, and
//! its `record_*` methods on `Run` are what the fold does with them.

mod answer;
mod assign;
mod cancel;
mod complete;
mod create;
mod epilogue;
pub(super) mod finish;
mod join;
mod loss;
pub(super) mod pause;
mod relocate;
mod report;
mod restore;
pub(super) mod route;
mod scan;
mod spawn;
mod spend;
pub(super) mod steer;
pub(super) mod trial;
mod wait;
