//! Runs on this machine.

mod local;

pub(crate) use hexfleet_ops::backend::*;
pub(crate) use local::Local;
