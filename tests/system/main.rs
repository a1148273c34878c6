//! The real binary with real NATS, Docker, git, claude and codex. Only the model is scripted.
//!
//! `make test` fetches those parts, and names their folder in `HEXFLEET_TEST_BIN`. A test whose name
//! starts with `long_` is ignored there, and `make test-long` runs it.

mod access;
mod agents;
mod api;
mod bad_input;
mod batches;
mod bench;
mod board;
mod board_safety;
mod board_views;
mod budgets;
mod capsules;
mod chaos;
mod clones;
mod cluster;
mod conformance;
mod contract;
mod conversations;
mod credentials;
mod delivery;
mod deployments;
mod doubts;
mod endings;
mod fair_share;
mod families;
mod family_faults;
mod faults;
mod files;
mod first_start;
mod floods;
mod formats;
mod gates;
mod harness;
mod histories;
mod hostile;
mod isolation;
mod journals;
mod keeping;
mod kubernetes;
mod launches;
mod life_cycle;
mod local;
mod manual;
mod metrics;
mod misbehaving;
mod nothing_lost;
mod output;
mod own_work;
mod pods;
mod presets;
mod processes;
mod providers;
mod questions;
mod recorded_agents;
mod repositories;
mod retries;
mod rig;
mod sandbox;
mod sealing;
mod secrets;
mod setup_verbs;
mod stories;
mod takeover;
mod terminal;
mod tls;
mod traces;
mod transfer;
mod trust;
mod webhooks;
mod worktrees;

#[path = "../promises.rs"]
mod promises;
