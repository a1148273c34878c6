//! The reasons not to make a delivery's commit, though the run was accepted.

use std::collections::BTreeSet;

use hexfleet_kernel::delivery::DeliverySpec;
use hexfleet_kernel::files::{Files, LeftOut, Omission};
use hexfleet_kernel::{GitId, text};

use super::DeliveryRepo;
use super::commit::History;
use crate::git::text_fields;
use crate::leaks::LeakCheck;
use crate::merge::merge_trees;
use crate::packs::Range;
use crate::state::Repository;
use crate::{Error, Result, Secret, Target};

const BY_HAND: &str = "`apply` its work, and commit that yourself";

fn refuse<T>(why: String) -> Result<T> {
    Err(Error::Undeliverable(why))
}

impl DeliveryRepo {
    pub(super) fn check_finished(&self) -> Result<()> {
        match self.state.unfinished() {
            Some(operation) => refuse(format!("its files are in the middle of {operation}")),
            None => Ok(()),
        }
    }

    /// A run that has switched or reset to an older branch would bring that branch's commits along.
    pub(super) async fn check_not_borrowed(
        &self,
        spec: &DeliverySpec,
        history: &History,
    ) -> Result<()> {
        if let Some(commit) = &spec.strayed_to {
            let beyond = self.checkout.git.call(&["rev-list", "--max-count=1", commit.as_str()]);
            let beyond = beyond.args(history.given().map(|given| format!("^{given}")));
            if !beyond.text().await?.is_empty() {
                return refuse(format!(
                    "it moved onto the commit {commit:.12}, which is no work of this run and is not in the target; {BY_HAND}"
                ));
            }
        }
        Ok(())
    }

    /// Whoever has forced commits off the target, as after a leak, does not want them back.
    pub(super) async fn check_not_rewound(
        &self,
        spec: &DeliverySpec,
        history: &History,
        target: &Target,
    ) -> Result<()> {
        // A runner's own clone has the target as it was among its refs.
        let cloned =
            self.state.repository.refs.get(&format!("refs/remotes/origin/{}", target.branch));
        let Some(was) = spec.delivery.published.as_ref().or(cloned) else { return Ok(()) };
        match self.checkout.merge_base(&history.base, was).await? {
            Some(shared) if !self.checkout.descends(&target.commit, &shared).await? => {
                refuse(format!(
                    "{} no longer has the commit {shared:.12}, which a push of this work would bring back; {BY_HAND}",
                    target.branch
                ))
            }
            _ => Ok(()),
        }
    }

    /// One push carries neither a submodule's commits nor LFS's objects.
    pub(super) async fn check_whole(
        &self,
        spec: &DeliverySpec,
        in_commits: &BTreeSet<String>,
    ) -> Result<()> {
        let names = async |args: &[&str]| {
            let diff = self.checkout.git.call(&["diff", "--name-only", "--no-renames", "-z"]);
            diff.args(args).run().await.map(|listed| text_fields(&listed))
        };
        let mut paths = in_commits.clone();
        paths.extend(names(&["--ignore-submodules=none"]).await?);
        paths.extend(names(&["--cached"]).await?);
        let gitlinks = &self.state.repository.gitlinks;
        let is_in_submodule = |path: &&String| {
            std::path::Path::new(path)
                .ancestors()
                .any(|up| up.to_str().is_some_and(|up| gitlinks.contains_key(up)))
        };
        let is_checked_out = |path: &&String| self.checkout.root().join(path).join(".git").exists();
        let submodule =
            paths.iter().find(is_checked_out).or(spec.changed.iter().find(is_in_submodule));

        let present = paths.iter().filter(|path| self.checkout.root().join(path).is_file());
        let filters = self.filters_of(None, present).await?;
        let in_lfs = filters.iter().find(|(_, filter)| filter == "lfs").map(|(path, _)| path);
        match submodule.or(in_lfs) {
            Some(path) => refuse(format!(
                "it changed {path}, which is a submodule or in LFS; bring the work home with `apply` or `fetch`, and push it yourself"
            )),
            None => Ok(()),
        }
    }

    /// Stages each file under a content filter as `parent` has it, since the working tree may hold
    /// what the filter would encrypt. If the run itself has changed one, it cannot be delivered.
    pub(super) async fn restore_filtered(
        &self,
        spec: &DeliverySpec,
        history: &History,
        parent: &GitId,
    ) -> Result<Vec<LeftOut>> {
        let changed = text::some_of(self.filtered(history, spec.changed.iter()).await?);
        if !changed.is_empty() {
            return refuse(format!(
                "it changed {changed}, which is under a git filter that hexfleet does not run; {BY_HAND}"
            ));
        }
        let git = &self.checkout.git;
        let diff = ["diff-index", "--cached", "-z", "--name-only", parent.as_str()];
        let staged = text_fields(&git.call(&diff).run().await?);
        let filtered = self.filtered(history, staged.iter()).await?;
        if !filtered.is_empty() {
            let reset = git.call(&["reset", "--quiet", parent.as_str(), "--pathspec-from-file=-"]);
            reset.arg("--pathspec-file-nul").paths(&filtered).run().await?;
        }
        // A name that is not UTF-8 has not survived as text, so git has not reset that file.
        if let Some(path) = filtered.iter().find(|path| path.contains(char::REPLACEMENT_CHARACTER))
        {
            return refuse(format!(
                "{path} is under a git filter that hexfleet does not run; {BY_HAND}"
            ));
        }
        Ok(filtered.into_iter().map(|path| Omission::Filtered.of(path)).collect())
    }

    /// Those of `paths` that are under a filter other than LFS, now, when the run began or
    /// in the target. To delete a line from `.gitattributes` does not make a secret fit to push.
    pub(super) async fn filtered(
        &self,
        history: &History,
        paths: impl Iterator<Item = &String> + Clone,
    ) -> Result<BTreeSet<String>> {
        let mut filters = self.filters_of(None, paths.clone()).await?;
        for commit in BTreeSet::from_iter(history.given()) {
            filters.extend(self.filters_of(Some(commit), paths.clone()).await?);
        }
        filters.retain(|(_, filter)| filter != "lfs");
        Ok(filters.into_iter().map(|(path, _)| path).collect())
    }

    /// Those of `paths` that have a filter, with its name: by the attributes of `commit`, or else
    /// of the working tree.
    async fn filters_of(
        &self,
        commit: Option<&GitId>,
        paths: impl Iterator<Item = &String>,
    ) -> Result<Vec<(String, String)>> {
        let paths: Vec<_> = paths.collect();
        if paths.is_empty() {
            return Ok(Vec::new());
        }
        let ask = match commit {
            Some(commit) => {
                let git = self.checkout.git.with_index(&self.scratch.join("attributes-index"));
                git.call(&["read-tree", commit.as_str()]).run().await?;
                git.call(&["check-attr", "--cached"])
            }
            None => self.checkout.git.call(&["check-attr"]),
        };
        let answers = ask.args(["-z", "--stdin", "filter"]).paths(paths).run().await?;
        let answers: Vec<_> =
            answers.split(|&byte| byte == 0).map(String::from_utf8_lossy).collect();
        let named = answers.as_chunks().0.iter().filter_map(|[path, _, filter]| {
            let has_none = matches!(&**filter, "unspecified" | "unset" | "set" | "");
            if has_none { None } else { Some((path.to_string(), filter.to_string())) }
        });
        Ok(named.collect())
    }

    /// If HEAD has moved along the target's history and the files have not moved with it, as after
    /// `git reset --soft`, a commit of them would revert other people's work.
    ///
    /// Returns the commits of the target that the files do include, which the commit must lie on.
    pub(super) async fn check_nothing_undone(
        &self,
        history: &History,
        tree: &GitId,
    ) -> Result<Vec<GitId>> {
        let Some(latest) = &history.latest else { return Ok(Vec::new()) };
        let then = self.checkout.merge_base(&history.base, latest).await?;
        let now = self.checkout.merge_base(&history.head, latest).await?;
        let Some((then, now)) = then.zip(now) else { return Ok(Vec::new()) };
        let fork = if then == now { None } else { self.checkout.merge_base(&then, &now).await? };
        let shared = vec![then, now];
        let Some(fork) = fork else { return Ok(shared) };
        for newer in shared.iter().filter(|commit| **commit != fork) {
            let undone = self.undone_in(tree, &fork, newer).await?;
            if !undone.is_empty() {
                return refuse(format!(
                    "its HEAD was moved, and its files would undo what the target has in {}; {BY_HAND}",
                    text::some_of(undone)
                ));
            }
        }
        Ok(shared)
    }

    /// The paths in which `tree` lacks what was done from `fork` to `newer`.
    pub(super) async fn undone_in(
        &self,
        tree: &GitId,
        fork: &GitId,
        newer: &GitId,
    ) -> Result<Vec<String>> {
        // Where both have changed the same lines, the run may have resolved that. The file's other lines still count.
        let git = self.checkout.git.clone().config("merge.default", "run-first");
        let git = git.config("merge.run-first.driver", "git merge-file --ours %A %O %B");
        let merged = merge_trees(&git, fork, tree, newer).await?;
        let mut undone = self.paths_between(tree, &merged.tree).await?;
        undone.retain(|path| !merged.conflicts.contains(path));
        Ok(undone)
    }

    /// The gates have judged the run's files. Through git's index, `tree` can differ from those:
    /// by a file that git is told not to look at, or by one that is there and no longer tracked.
    /// `taken_in` are the commits whose content needs no judging.
    pub(super) async fn check_as_judged(
        &self,
        spec: &DeliverySpec,
        prefix: &str,
        files: &Files,
        taken_in: &[&GitId],
        tree: &GitId,
    ) -> Result<()> {
        let mut unseen = BTreeSet::from_iter(self.paths_between(&files.tree, tree).await?);
        for commit in taken_in {
            unseen = &unseen & &BTreeSet::from_iter(self.paths_between(commit, tree).await?);
        }
        let Repository { skip_worktree, assume_unchanged, .. } = &self.state.repository;
        let flagged: BTreeSet<_> = skip_worktree.iter().chain(assume_unchanged).collect();
        let tracked = text_fields(&self.checkout.git.call(&["ls-files", "-z"]).run().await?);
        let tracked: BTreeSet<_> = tracked.iter().collect();
        let is_guarded = |path: &str| {
            let inside = path.strip_prefix(prefix).unwrap_or_default();
            inside.starts_with(".hex/") || spec.protect.iter().any(|glob| glob.matches(inside))
        };
        unseen
            .retain(|path| flagged.contains(path) || (!tracked.contains(path) && is_guarded(path)));
        if unseen.is_empty() {
            return Ok(());
        }
        refuse(format!(
            "git's index changes {}, and the files that were judged do not; {BY_HAND}",
            text::some_of(unseen)
        ))
    }

    /// Searches all that the push would send. Files that were edited in a checkout or a worktree
    /// have not been searched before.
    pub(super) async fn check_no_secret(
        &self,
        history: &History,
        tip: &GitId,
        secrets: &[Secret],
    ) -> Result<()> {
        if secrets.is_empty() {
            return Ok(());
        }
        let store = self.checkout.store(&self.scratch.join("search"))?;
        self.state.configure(&store)?;
        let public = history.latest.as_ref().unwrap_or(&history.base);
        let had = history.needs.iter().chain([public]).cloned().collect();
        let sent = Range::new(&[tip.clone()].into(), &had, [public]).list(&store).await?;
        match LeakCheck::new(secrets)?.objects(&store, &sent, public).await {
            Err(Error::Leak { secret, place }) => {
                refuse(format!("the value of the secret {secret} is in {place}"))
            }
            other => other,
        }
    }
}
