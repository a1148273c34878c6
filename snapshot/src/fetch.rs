//! Makes a branch of a run's work, in the user's repository and in each submodule that it changed.

use std::collections::BTreeSet;
use std::path::Path;

use hexfleet_kernel::{GitId, Timestamp};

use crate::folders::real_folder;
use crate::folders::{read_optional, write_file};
use crate::git::Git;
use crate::git_state::branch_for_set_aside;
use crate::merge::{commit, committing};
use crate::packs::Range;
use crate::scan::{Purpose, Scanner};
use crate::state::{GITLINK, State};
use crate::{Checkout, Error, Result, Results};

const TRAILER: &str = "Hexfleet-Run:";

struct Fetch<'a> {
    results: &'a Results,
    branch: &'a str,
    run: &'a str,
    at: Timestamp,
}

impl Results {
    /// Points `branch` at the run's commits, with one more for whatever it left uncommitted.
    pub async fn fetch(
        &self,
        checkout: &Checkout,
        branch: &str,
        run: &str,
        at: Timestamp,
    ) -> Result<GitId> {
        let tip = self.commit_in(checkout, branch, run, at).await?;
        move_branch(checkout, branch, run, &tip).await?;
        write_file(&checkout.fetched_memo(run), &format!("{tip} {branch}"))?;
        Ok(tip)
    }

    /// The commit that [`Self::fetch`] points `branch` at.
    pub async fn commit_in(
        &self,
        checkout: &Checkout,
        branch: &str,
        run: &str,
        at: Timestamp,
    ) -> Result<GitId> {
        self.check_same_repository(checkout).await?;
        let (start, latest) = self.states.as_ref().ok_or(Error::NoSnapshot)?;
        let work_tree = tempfile::tempdir_in(&self.scratch)?;
        Scanner::new(self.store.clone(), work_tree.path(), Purpose::Collect)
            .reset_to(&self.latest.tree)
            .await?;

        Fetch { results: self, branch, run, at }
            .commit(checkout, work_tree.path(), start, latest)
            .await
    }

    /// Makes a branch, named after `branch`, of each stash or branch that the run has set aside.
    /// Returns their names. One that exists already stays as it is.
    pub async fn fetch_set_aside(&self, checkout: &Checkout, branch: &str) -> Result<Vec<String>> {
        let (start, latest) = self.states.as_ref().ok_or(Error::NoSnapshot)?;
        let mut made = Vec::new();
        for name in self.latest.set_aside() {
            let Some(tip) = latest.repository.refs.get(name) else { continue };
            self.send(checkout, [tip.clone()].into(), start).await?;
            let own = branch_for_set_aside(branch, name);
            if checkout.commit(&format!("refs/heads/{own}")).await.is_err() {
                checkout.add_branch(&own, tip).await?;
            }
            made.push(own);
        }
        Ok(made)
    }

    /// Gives `checkout` all that `wanted` reach. It usually has the HEAD of `start`.
    async fn send(
        &self,
        checkout: &Checkout,
        wanted: BTreeSet<GitId>,
        start: &State,
    ) -> Result<()> {
        let mut had = BTreeSet::new();
        if let Some(head) = &start.head
            && checkout.commit(head.as_str()).await.is_ok()
        {
            had.insert(head.clone());
        }
        if let Some(pack) = Range::new(&wanted, &had, &had).pack(&self.store).await? {
            let index = checkout.git.call(&["index-pack", "--stdin", "--strict"]);
            index.read_from(&pack.path())?.run().await?;
        }
        Ok(())
    }
}

impl Checkout {
    /// The branch that `run` was last fetched to, and the commit that this was then given.
    pub fn fetched(&self, run: &str) -> Result<Option<(String, GitId)>> {
        let memo = read_optional(&self.fetched_memo(run))?.unwrap_or_default();
        Ok(memo
            .split_once(' ')
            .and_then(|(tip, branch)| Some((branch.to_owned(), tip.parse().ok()?))))
    }

    /// The commit that `fetch` has made of any run, and that a person has worked on to reach `tip`.
    /// Those that `start` has already do not count.
    pub async fn fetched_under(&self, tip: &GitId, start: Option<&GitId>) -> Result<Option<GitId>> {
        let memos = std::fs::read_dir(self.fetched_memo("")).into_iter().flatten().flatten();
        let all: Vec<_> =
            memos.filter_map(|memo| self.fetched(memo.file_name().to_str()?).ok()?).collect();
        let history =
            self.git.call(&["rev-list", "--ignore-missing", "--max-count=1000", tip.as_str()]);
        let history = history.args(start.map(|start| format!("^{start}"))).text().await?;
        let nearest = history
            .lines()
            .find_map(|commit| all.iter().find(|(_, fetched)| fetched.as_str() == commit));
        // A branch that was amended no longer has that commit.
        let names = ["branch", "--format=%(refname:short)", "--points-at", tip.as_str()];
        let names = self.git.call(&names).text().await?;
        let by_name = all.iter().find(|(branch, _)| names.lines().any(|name| name == branch));
        Ok(nearest.or(by_name).map(|(_, fetched)| fetched.clone()))
    }

    fn fetched_memo(&self, run: &str) -> std::path::PathBuf {
        self.common_dir.join("hexfleet/fetched").join(run)
    }
}

impl Fetch<'_> {
    /// Returns a commit in `checkout` that holds the files at `work_tree`.
    async fn commit(
        &self,
        checkout: &Checkout,
        work_tree: &Path,
        start: &State,
        latest: &State,
    ) -> Result<GitId> {
        let wanted = latest.head.iter().chain([&latest.index]).cloned().collect();
        self.results.send(checkout, wanted, start).await?;

        // The run's files are raw bytes. The user's own `git add` gives them the repository's line
        // ends and filters.
        let index = tempfile::tempdir_in(&self.results.scratch)?;
        let git = among_untrusted_files(checkout, work_tree)
            .await?
            .with_index(&index.path().join("index"));
        git.read_tree(&latest.index).await?;
        latest.repository.flag_paths(&git).await?;
        git.call(&["add", "--all"]).run().await?;
        for (path, recorded) in &latest.repository.gitlinks {
            let tip = self.commit_submodule(checkout, work_tree, path, start, latest).await?;
            let entry = format!("{GITLINK} {}\t{path}", tip.as_ref().unwrap_or(recorded));
            git.add_to_index(&[entry]).await?;
        }
        let tree = git.call(&["write-tree"]).id().await?;

        if let Some(head) = &latest.head
            && checkout.git.call(&["rev-parse", &format!("{head}^{{tree}}")]).id().await? == tree
        {
            return Ok(head.clone());
        }
        let config = checkout.config().await?;
        let git = committing(&checkout.git, &config["user.name"], &config["user.email"], self.at);
        let message = format!("Work of {run}\n\n{TRAILER} {run}", run = self.run);
        commit(&git, &tree, latest.head.as_ref(), &message).await
    }

    /// Commits the submodule at `path`. `None` if the run has not had it checked out.
    async fn commit_submodule(
        &self,
        parent: &Checkout,
        work_tree: &Path,
        path: &str,
        start: &State,
        latest: &State,
    ) -> Result<Option<GitId>> {
        let states =
            start.repository.submodules.get(path).zip(latest.repository.submodules.get(path));
        let (Some((start, latest)), Some(work_tree)) =
            (states, real_folder(work_tree, path.as_ref()))
        else {
            return Ok(None);
        };
        let checkout =
            parent.submodule(path).await?.ok_or_else(|| Error::NoSubmodule(path.to_owned()))?;
        let tip = Box::pin(self.commit(&checkout, &work_tree, start, latest)).await?;
        if start.head.as_ref() != Some(&tip) {
            move_branch(&checkout, self.branch, self.run, &tip).await?;
        }
        Ok(Some(tip))
    }
}

/// The user's git, in a work tree that an attempt wrote. A hook or a filter that config names by a
/// relative path would be the attempt's own program, so hooks are off and filters run at home.
async fn among_untrusted_files(checkout: &Checkout, work_tree: &Path) -> Result<Git> {
    let git = checkout.git.in_work_tree(work_tree).env("GIT_DIR", &checkout.git_dir);
    let git = git.without_hooks().config("core.fsmonitor", "false");
    // The index's flags already say which files are absent, and sparse patterns would refuse new ones.
    let git = git.config("core.sparseCheckout", "false");

    let filters = checkout.filters_at_home().await?;
    Ok(filters.iter().fold(git, |git, (key, command)| git.config(key, command)))
}

/// Points `branch` at `tip`. An existing branch moves only if an earlier fetch made it, and only if
/// that loses no commit of the user's.
async fn move_branch(checkout: &Checkout, branch: &str, run: &str, tip: &GitId) -> Result<()> {
    let name = format!("refs/heads/{branch}");
    if let Ok(old) = checkout.commit(&name).await {
        if old == *tip {
            return Ok(());
        }
        let place = ["for-each-ref", "--format=%(worktreepath)", &name];
        let worktree = checkout.git.call(&place).text().await?;
        if !worktree.is_empty() {
            return Err(Error::BranchInUse { branch: branch.to_owned(), worktree });
        }
        let others = ["rev-list", "--invert-grep", "--grep", TRAILER, &format!("{tip}..{old}")];
        let message = checkout.git.call(&["log", "-1", "--format=%B", old.as_str()]).text().await?;
        let is_ours =
            branch == format!("hex/{run}") || message.ends_with(&format!("{TRAILER} {run}"));
        if !is_ours || !checkout.git.call(&others).text().await?.is_empty() {
            return Err(Error::BranchTaken(branch.to_owned()));
        }
    }
    checkout.git.call(&["branch", "--force", branch, tip.as_str()]).run().await.map(drop)
}
