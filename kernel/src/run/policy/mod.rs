//! One file for each set of rules that transitions consult, with the state that those rules keep.

pub(super) mod approval;
pub(super) mod bounds;
pub(super) mod context;
pub(super) mod counterexamples;
mod delivery;
pub(super) mod evidence;
mod handover;
mod kept_tests;
pub(super) mod ownership;
pub(super) mod protect;
pub(super) mod push;
pub(super) mod questions;
pub(super) mod rounds;
pub(super) mod stall;
mod stories;
mod threads;
pub(super) mod trust;
pub(super) mod waivers;
pub(super) mod ways_out;
mod wording;
