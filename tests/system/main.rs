//! The real binary with real NATS, Docker, git, claude and codex. Only the model is scripted.
//!
//! `make test` fetches those parts, and names their folder in `HEXFLEET_TEST_BIN`.

mod agents;
mod api;
mod bad_input;
mod chaos;
mod cluster;
mod conformance;
mod credentials;
mod faults;
mod files;
mod floods;
mod formats;
mod hostile;
mod keeping;
mod life_cycle;
mod local;
mod misbehaving;
mod processes;
mod providers;
mod recorded_agents;
mod repositories;
mod rig;
mod sandbox;
mod setup_verbs;
mod terminal;
mod transfer;
mod worktrees;

#[path = "../promises.rs"]
mod promises;
