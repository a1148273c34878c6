//! The programs that a runner brings into a sandbox, from `--agents-image`.

use hexfleet_kernel::config::WorkerKind;

use crate::shim::variables::KEPT_PATH;

/// The folder that holds [`TOOLS`](crate::shim::variables::TOOLS).
pub(super) const AGENTS: &str = "/hexfleet/agents";
pub(super) const GATHER: &str = include_str!("gather.sh");

/// The agent CLIs run their commands with bash.
pub(super) const BASICS: [&str; 2] = ["git", "bash"];

pub(super) fn all_programs() -> Vec<&'static str> {
    BASICS.into_iter().chain(WorkerKind::AGENT_CLIS.iter().map(|kind| kind.name())).collect()
}

/// The content of [`PROFILE`](crate::shim::variables::PROFILE). codex runs each command in a login shell, whose /etc/profile drops
/// both the image's PATH and ours.
pub(crate) fn profile() -> String {
    format!("PATH=${{{KEPT_PATH}:+${KEPT_PATH}:}}$PATH\n")
}
