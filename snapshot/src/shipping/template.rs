//! Finds a repository's own template for pull requests.

use hexfleet_kernel::GitId;

use super::DeliveryRepo;
use crate::Result;

/// Where the forges look, in lower case.
const PLACES: [&str; 6] = [
    ".github/pull_request_template.md",
    ".gitea/pull_request_template.md",
    ".forgejo/pull_request_template.md",
    ".gitlab/merge_request_templates/default.md",
    "pull_request_template.md",
    "docs/pull_request_template.md",
];
const MAX_BYTES: u64 = 16 * 1024;

impl DeliveryRepo {
    /// As `commit` has it. Give the one that the run began at, so that no agent has a hand in it.
    pub async fn pull_request_template(&self, commit: &GitId) -> Result<Option<String>> {
        let list = self.checkout.git.call(&["ls-tree", "-z", "--long", commit.as_str(), "--"]);
        let folders =
            [".", ".github/", ".gitea/", ".forgejo/", ".gitlab/merge_request_templates/", "docs/"];
        let entries = list.args(folders).text_list().await?;
        let files: Vec<_> = entries.iter().filter_map(|entry| entry.split_once('\t')).collect();
        for place in PLACES {
            let Some((facts, _)) = files.iter().find(|(_, path)| path.eq_ignore_ascii_case(place))
            else {
                continue;
            };
            if let ["100644" | "100755", _, id, size] = Vec::from_iter(facts.split_whitespace())[..]
                && size.parse().is_ok_and(|bytes: u64| bytes <= MAX_BYTES)
            {
                return self.checkout.git.call(&["cat-file", "blob", id]).text().await.map(Some);
            }
        }
        Ok(None)
    }
}
