//! What the kernel is told of a repository: where HEAD is, and what an attempt has left half done
//! or lying elsewhere. It is the same for a copy, a worktree and the user's checkout.

use std::collections::BTreeSet;

use hexfleet_kernel::{GitId, GitState};

use crate::Result;
use crate::git::parse_id;
use crate::state::State;
use crate::store::Store;

pub(crate) const STASH: &str = "refs/stash";
pub(crate) const BRANCHES: &str = "refs/heads/";

/// In the order in which they are told apart: a rebase may leave the markers of a pick too.
const OPERATIONS: [(&str, &str); 6] = [
    ("rebase-apply/applying", "`git am`"),
    ("rebase-", "a rebase"),
    ("MERGE_HEAD", "a merge"),
    ("CHERRY_PICK_HEAD", "a cherry-pick"),
    ("REVERT_HEAD", "a revert"),
    ("sequencer/todo", "a series of cherry-picks or reverts"),
];

impl State {
    pub(crate) fn unfinished(&self) -> Option<String> {
        let markers = &self.repository.markers;
        let is_marked = |start: &str| markers.keys().any(|name| name.starts_with(start));
        if let Some((_, operation)) = OPERATIONS.iter().find(|(start, _)| is_marked(start)) {
            return Some((*operation).to_owned());
        }
        // `git stash pop` leaves its conflicts with no marker.
        let (_, path) = self.repository.unmerged.first()?.split_once('\t')?;
        Some(format!("a conflict in {path}"))
    }

    /// For a run's first files, beside which nothing can be set aside yet.
    pub(crate) fn at_start(&self) -> GitState {
        GitState {
            head: self.head.clone(),
            branch: self.branch.clone(),
            unfinished: self.unfinished(),
            ..GitState::default()
        }
    }

    /// `known` are the tips of the history that there was when the run began.
    pub(crate) async fn since(&self, known: &BTreeSet<GitId>, store: &Store) -> Result<GitState> {
        let mut git = self.at_start();
        let older: String = known.iter().map(|id| format!("^{id}\n")).collect();
        let list = |how: &str, revisions: String| {
            let call = store.git.call(&["rev-list", how, "--ignore-missing", "--stdin"]);
            call.input(revisions + &older).text()
        };
        for (name, tip) in &self.repository.refs {
            let place = match name.strip_prefix(BRANCHES) {
                Some(branch) => format!("the branch {branch}"),
                None if name == STASH => "the stash".to_owned(),
                None => continue,
            };
            if known.contains(tip) || self.head.as_ref() == Some(tip) {
                continue;
            }
            let head = self.head.as_ref().map(|head| format!("^{head}\n")).unwrap_or_default();
            if !list("--max-count=1", format!("{tip}\n{head}")).await?.is_empty() {
                git.set_aside.push(place);
            }
        }
        if let Some(head) = &self.head {
            let new = if known.contains(head) {
                String::new()
            } else {
                list("--boundary", format!("{head}\n")).await?
            };
            git.rests_on = if new.is_empty() {
                vec![head.clone()]
            } else {
                let boundary = new.lines().filter_map(|line| line.strip_prefix('-'));
                boundary.map(parse_id).collect::<Result<_>>()?
            };
        }
        Ok(git)
    }
}
