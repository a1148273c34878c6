//! The real binary with real NATS, Docker, git, claude and codex. Only the model is scripted.
//!
//! `make test` fetches those parts, and names their folder in `HEXFLEET_TEST_BIN`.

mod agents;
mod api;
mod bad_input;
mod cluster;
mod conformance;
mod faults;
mod files;
mod formats;
mod local;
mod processes;
mod recorded_agents;
mod rig;
mod sandbox;
mod setup_verbs;
mod terminal;
mod worktrees;
