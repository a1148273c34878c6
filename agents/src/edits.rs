//! An agent's edits of files, as unified diffs.

use std::time::Duration;

use hexfleet_kernel::text::{MESSAGE_LIMIT, head_and_tail};
use serde_json::Value;
use similar::TextDiff;

use crate::items;

/// After this long, a diff is coarser than it could be.
const DIFF_BOUND: Duration = Duration::from_millis(100);
/// Of one call.
const MAX_EDITS: usize = 100;
const MAX_BYTES: usize = 128 * 1024;
/// A diff keeps at least this much of a large change. That is far more than is shown, so a secret
/// which this cut has torn, and which masking would then miss, is never among what is shown.
const DIFF_BYTES: usize = 4 * MESSAGE_LIMIT;

/// The keys under which agents' tools take a file's path.
pub(crate) const PATH_KEYS: [&str; 4] = ["file_path", "filePath", "path", "notebook_path"];

pub(crate) struct Edit {
    pub(crate) path: String,
    pub(crate) diff: String,
}

impl Edit {
    pub(crate) fn between(path: &str, old: &str, new: &str) -> Self {
        let lines = TextDiff::configure().timeout(DIFF_BOUND).diff_lines(old, new);
        let diff = lines.unified_diff().missing_newline_hint(false).to_string();
        Self { path: path.to_owned(), diff }
    }
}

/// What a call would change, going by its input. Lines are then counted from the replaced text.
pub(crate) fn proposed_in(tool: &str, input: &Value) -> Vec<Edit> {
    let first = |of: &'_ Value, keys: &[&str]| {
        keys.iter().find_map(|key| Some(of[key].as_str()?.to_owned()))
    };
    let is_editor =
        ["edit", "multiedit", "write", "write_file"].contains(&tool.to_lowercase().as_str());
    let Some(path) = first(input, &PATH_KEYS).filter(|_| is_editor) else { return Vec::new() };
    let edit = |change: &Value| {
        let old = first(change, &["old_string", "oldString", "oldText"]).unwrap_or_default();
        let new = first(change, &["new_string", "newString", "newText", "content"])?;
        Some(Edit::between(&path, &old, &new))
    };
    bounded([input].into_iter().chain(items(&input["edits"])).filter_map(edit))
}

/// They are held until their call ends.
pub(crate) fn bounded(edits: impl IntoIterator<Item = Edit>) -> Vec<Edit> {
    let mut bytes = 0;
    let shorten = |Edit { path, diff }| {
        let diff = if bytes < MAX_BYTES { head_and_tail(&diff, DIFF_BYTES) } else { String::new() };
        bytes += diff.len();
        Edit { path: head_and_tail(&path, 1024), diff }
    };
    edits.into_iter().take(MAX_EDITS).map(shorten).collect()
}
