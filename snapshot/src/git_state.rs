//! What the kernel is told of a repository: where HEAD is, and what an attempt has left half done
//! or lying elsewhere. It is the same for a copy, a worktree and the user's checkout.

use std::collections::BTreeSet;

use hexfleet_kernel::GitId;
use hexfleet_kernel::files::GitState;

use crate::Result;
use crate::git::parse_id;
use crate::state::{Settings, State};
use crate::store::Store;

pub(crate) const STASH: &str = "refs/stash";
pub(crate) const BRANCHES: &str = "refs/heads/";

/// Each operation's marker file and name. The order matters: a rebase may leave a pick's marker too.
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

    /// The state of git with a run's first files. Nothing has been set aside yet.
    pub(crate) fn at_start(&self) -> GitState {
        GitState {
            head: self.head.clone(),
            branch: self.branch.clone(),
            unfinished: self.unfinished(),
            began_at: self.head.clone(),
            ..GitState::default()
        }
    }

    /// For a copy: the tips of the history that there was when its run began.
    pub(crate) fn older_tips(&self) -> BTreeSet<GitId> {
        let Settings { older_tips, history, layers, .. } = &self.repository.settings;
        if older_tips.is_empty() {
            history.iter().chain(layers.iter().flatten()).cloned().collect()
        } else {
            older_tips.clone()
        }
    }

    /// Records which commits predate the run. A snapshot taken in the middle of a run needs this,
    /// because its history has the run's commits too. `git` is the state that a tracker has recorded.
    pub(crate) fn note_older_tips(&mut self, git: &GitState) {
        let others =
            self.repository.refs.iter().filter(|(name, _)| Some(*name) != self.branch.as_ref());
        self.repository.settings.older_tips =
            others.map(|(_, tip)| tip).chain(&git.rests_on).cloned().collect();
    }

    /// `known` are the tips of the history that there was when the run began at `began_at`.
    pub(crate) async fn since(
        &self,
        began_at: Option<&GitId>,
        known: &BTreeSet<GitId>,
        store: &Store,
    ) -> Result<GitState> {
        let mut git = GitState { began_at: began_at.cloned(), ..self.at_start() };
        let older: String = known.iter().map(|id| format!("^{id}\n")).collect();
        let list = |how: &[&str], revisions: String| {
            let call = store.git.call(&["rev-list", "--ignore-missing", "--stdin"]).args(how);
            call.input(revisions + &older).text()
        };
        for (name, tip) in &self.repository.refs {
            let may_hold_work = name == STASH || name.starts_with(BRANCHES);
            if !may_hold_work || known.contains(tip) || self.head.as_ref() == Some(tip) {
                continue;
            }
            let head = self.head.as_ref().map(|head| format!("^{head}\n")).unwrap_or_default();
            if !list(&["--max-count=1"], format!("{tip}\n{head}")).await?.is_empty() {
                git.set_aside.push(name.clone());
            }
        }
        if let Some(head) = &self.head {
            let new = if known.contains(head) {
                String::new()
            } else {
                list(&["--first-parent", "--topo-order", "--parents"], format!("{head}\n")).await?
            };
            git.rests_on = match new.lines().last() {
                // "COMMIT FIRST-PARENT OTHERS"
                Some(oldest) => oldest.split(' ').nth(1).map(parse_id).transpose()?,
                None => Some(head.clone()),
            };
        }
        if let Some((older, first)) = git.rests_on.as_ref().zip(began_at)
            && older != first
        {
            git.has_strayed = !store.git.descends(first, older).await?;
        }
        Ok(git)
    }
}

/// The user's branch for what a run has set aside in the ref `name`, beside the run's own `branch`.
pub(crate) fn branch_for_set_aside(branch: &str, name: &str) -> String {
    format!("{branch}-{}", name.strip_prefix(BRANCHES).unwrap_or("stash").replace('/', "-"))
}
