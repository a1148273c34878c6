//! The supervisor inside every sandbox. It starts processes for the runner, relays their output,
//! and ends all of them when the runner hangs up, dies or lets the deadline pass.
//!
//! It uses only `std`, because `build.rs` also compiles it alone (from `main.rs`), as a static
//! program that runs in any image.

pub(crate) mod frame;
pub(crate) mod modes;
pub(crate) mod network;
mod relay;
mod supervisor;
mod sys;
mod tunnel;
pub(crate) mod user;
pub(crate) mod variables;

pub use modes::run as run_shim;

/// Makes the hexfleet binary act as the shim.
pub const SHIM_ARGUMENT: &str = "__shim";
