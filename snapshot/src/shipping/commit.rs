//! Makes the commit that a delivery pushes: the run's files, on the commit that they were recorded
//! with, carried onto the target by a three-way merge.

use std::collections::BTreeSet;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use hexfleet_kernel::delivery::{Delivered, DeliveryMode, DeliverySpec, DeliveryStyle};
use hexfleet_kernel::files::{Files, LeftOut, Omission};
use hexfleet_kernel::{GitId, text};
use hexfleet_protocol::blobs::Blobs;

use super::DeliveryRepo;
use crate::clone::unattended;
use crate::git::{Git, parse_id, text_fields};
use crate::merge::{committing, merge_commits};
use crate::origin::{fetch_branch, fetch_ref, fetch_target};
use crate::{Error, Result, Secret, Target, write_inside};

pub struct Commit {
    /// The commit, and exactly its files. Absent if it would change nothing at origin.
    pub made: Option<(Delivered, Files)>,
    pub left_out: Vec<LeftOut>,
}

/// The commits around the run's work.
pub(super) struct History {
    /// The commit that the run began at.
    pub(super) base: GitId,
    /// The commit that the run's files lie on.
    pub(super) head: GitId,
    /// The target's latest commit, if there is a target.
    pub(super) latest: Option<GitId>,
    /// The commits of the deliveries that the run builds on.
    pub(super) needs: Vec<GitId>,
}

impl History {
    /// The commits that origin has, or that go along because the run began with them.
    pub(super) fn given(&self) -> impl Iterator<Item = &GitId> {
        [&self.base].into_iter().chain(&self.latest).chain(&self.needs)
    }
}

impl DeliveryRepo {
    /// Commits the run's work, and for a merge merges its target in. `signing_key` is a private ssh key.
    pub async fn commit(
        &self,
        spec: &DeliverySpec,
        prefix: &str,
        work: &Files,
        secrets: &[Secret],
        signing_key: Option<&str>,
        blobs: &Blobs,
    ) -> Result<Commit> {
        let DeliverySpec { delivery, branch, .. } = spec;
        self.check_finished()?;
        let target = fetch_target(&self.online, &self.remote, delivery.mode).await?;
        let history = self.history(spec, target.as_ref().map(|target| &target.commit)).await?;
        self.check_not_borrowed(spec, &history).await?;
        if let Some(target) = &target {
            self.check_not_rewound(spec, &history, target).await?;
        }

        let mut left_out = self.stage(spec, prefix).await?;
        let in_commits = self.paths_in_own_commits(&history).await?;
        self.check_whole(spec, &in_commits).await?;
        let merged_in = spec
            .caught_up
            .as_ref()
            .and_then(|found| Some([found.branch.clone(), found.target.clone()?]));
        // An agent's own commits are not signed, and in a repair they must not replace people's.
        let keeps_commits = signing_key.is_none()
            && merged_in.is_none()
            && (spec.caught_up.is_none() || self.has_kept_branch(&history).await?)
            && self.may_push_commits(&history, &in_commits).await?;
        let parent = if keeps_commits { &history.head } else { &history.base };
        left_out.extend(self.unstage_private(&history).await?);
        left_out.extend(self.restore_filtered(spec, &history, parent).await?);
        let tree = self.checkout.git.call(&["write-tree"]).id().await?;
        let shared = self.check_nothing_undone(&history, &tree).await?;
        if spec.caught_up.is_some() {
            self.check_branch_kept(&history, &tree).await?;
        }
        let taken_in: Vec<_> = [&history.base].into_iter().chain(&shared).collect();
        self.check_as_judged(spec, prefix, work, &taken_in, &tree).await?;

        let config = self.checkout.config().await?;
        let git =
            committing(&self.checkout.git, &config["user.name"], &config["user.email"], spec.at);
        let committer = Committer::new(git, signing_key, &self.scratch)?;
        let commit = if let Some((found, parents)) = spec.caught_up.as_ref().zip(merged_in) {
            self.check_resolved(found, &tree).await?;
            committer.commit(&tree, &parents, &spec.commit_message).await?
        } else {
            let under = [parent].into_iter().chain(&shared).chain(&history.needs);
            let commit =
                self.commit_on_independent(&committer, &tree, under, &spec.commit_message).await?;
            if self.is_empty(spec, prefix, &history, &commit).await? {
                return Ok(Commit { made: None, left_out });
            }
            commit
        };
        let tip = match (&spec.caught_up, &target) {
            (Some(found), _) => self.on_latest_branch(spec, found, &commit, &committer).await?,
            (None, Some(target)) if delivery.mode == DeliveryMode::Merge => {
                self.on_target(spec, target, &commit, &committer).await?
            }
            (None, _) => commit.clone(),
        };
        if let (Some(_), Some(target)) = (&spec.caught_up, &target) {
            self.check_work_left(&tip, &target.commit).await?;
        }
        self.check_no_secret(&history, &tip, secrets).await?;

        let known = std::slice::from_ref(work);
        let files = match self.checkout.snapshot(Some(&tip), &[], known, blobs).await {
            Err(Error::LacksCommit { root, .. }) => {
                return Err(Error::Undeliverable(format!(
                    "its target has moved the submodule {} to a commit that the run lacks, so the merge cannot be checked; `retry --deliver pr` or `--deliver branch` needs no merge",
                    root.strip_prefix(self.checkout.root()).unwrap_or(&root).display()
                )));
            }
            taken => taken?.files,
        };
        let target = target.map_or("HEAD".to_owned(), |target| target.branch);
        Ok(Commit {
            made: Some((Delivered::new(branch.clone(), commit, tip, target), files)),
            left_out,
        })
    }

    /// A commit of `tree` on those of `under` that no other has. The first of them serves if it is
    /// the only one, and has that tree.
    async fn commit_on_independent(
        &self,
        committer: &Committer,
        tree: &GitId,
        under: impl Iterator<Item = &GitId>,
        message: &str,
    ) -> Result<GitId> {
        let under: Vec<_> = under.collect();
        let parents = committer
            .git
            .call(&["merge-base", "--independent"])
            .args(under.iter().map(|id| id.as_str()));
        let parents = parents.text().await?.lines().map(parse_id).collect::<Result<Vec<_>>>()?;
        match &parents[..] {
            [only] if only == under[0] && self.paths_between(only, tree).await?.is_empty() => {
                Ok(only.clone())
            }
            _ => committer.commit(tree, &parents, message).await,
        }
    }

    /// `commit`, merged with the target.
    async fn on_target(
        &self,
        spec: &DeliverySpec,
        target: &Target,
        commit: &GitId,
        committer: &Committer,
    ) -> Result<GitId> {
        if self.checkout.descends(commit, &target.commit).await? {
            return Ok(commit.clone());
        } else if self.checkout.merge_base(commit, &target.commit).await?.is_none() {
            return Err(Error::Undeliverable(format!(
                "its history has nothing in common with {}, as far as this clone has that; `apply` its work, and merge that yourself",
                target.branch
            )));
        }
        match merge_commits(&committer.git, &target.commit, commit).await?.clean() {
            Ok(tree) => {
                let parents = [target.commit.clone(), commit.clone()];
                committer.commit(&tree, &parents, &format!("Merge {}", spec.branch)).await
            }
            // The pull request shows the conflict, and a repair resolves it.
            Err(_) if spec.delivery.follows => Ok(commit.clone()),
            Err(paths) => {
                let paths = text::some_of(paths);
                Err(Error::Undeliverable(format!("it conflicts with {} in {paths}", target.branch)))
            }
        }
    }

    async fn history(&self, spec: &DeliverySpec, latest: Option<&GitId>) -> Result<History> {
        let needs = &spec.delivery.builds_on;
        for need in needs.iter().filter(|need| !need.merged || need.pull_request.is_some()) {
            match (fetch_branch(&self.online, &self.remote, &need.branch).await, &need.pull_request)
            {
                // Forges keep a pull request's commits when it is squashed, and its branch is deleted.
                (Err(Error::NoSuchBranch { .. }), Some(pull)) => {
                    for folder in ["pull", "merge-requests"] {
                        let name = format!("refs/{folder}/{}/head", pull.number);
                        fetch_ref(&self.online, &self.remote, &name).await?;
                    }
                }
                (fetched, _) => drop(fetched?),
            }
        }
        let head = self.checkout.commit("HEAD").await?;
        Ok(History {
            base: spec.base.clone().unwrap_or_else(|| head.clone()),
            head,
            latest: latest.cloned(),
            needs: needs.iter().map(|need| need.commit.clone()).collect(),
        })
    }

    /// Stages the files. Returns the run's own changes that git passes over.
    async fn stage(&self, spec: &DeliverySpec, prefix: &str) -> Result<Vec<LeftOut>> {
        let git = &self.checkout.git;
        for (path, text) in &spec.delivery.files {
            write_inside(self.checkout.root(), &Path::new(prefix).join(path), text, None)?;
        }
        git.call(&["add", "--all", "--sparse"]).run().await?;
        let remove = git.call(&["update-index", "--force-remove", "-z", "--stdin"]);
        remove.paths(&spec.left_out).run().await?;

        let changed: BTreeSet<_> = spec.changed.iter().collect();
        let list = ["ls-files", "-z", "--others", "--ignored", "--exclude-standard"];
        let ignored = text_fields(&git.call(&list).run().await?);
        let flagged = &self.state.repository;
        let unwatched = flagged.skip_worktree.iter().chain(&flagged.assume_unchanged);
        let passed_over = (ignored.iter().map(|path| Omission::Ignored.of(path)))
            .chain(unwatched.map(|path| Omission::Unwatched.of(path)));
        Ok(passed_over.filter(|left| changed.contains(&left.name)).collect())
    }

    /// Takes out of the index what was there before the run, and was no part of the repository.
    async fn unstage_private(&self, history: &History) -> Result<Vec<LeftOut>> {
        if self.state.repository.settings.private.is_empty() {
            return Ok(Vec::new());
        }
        let git = &self.checkout.git;
        let added = async |to: &GitId| {
            let diff =
                ["diff-index", "--cached", "-z", "--name-only", "--diff-filter=A", to.as_str()];
            git.call(&diff).run().await.map(|listed| BTreeSet::from_iter(text_fields(&listed)))
        };
        let mut paths = added(&history.base).await?;
        if let Some(latest) = &history.latest {
            paths = &paths & &added(latest).await?;
        }
        paths.retain(|path| self.private_entry(path).is_some());
        git.call(&["update-index", "--force-remove", "-z", "--stdin"]).paths(&paths).run().await?;
        let entries: BTreeSet<_> =
            paths.iter().filter_map(|path| self.private_entry(path)).collect();
        Ok(entries.into_iter().map(|entry| Omission::Private.of(entry)).collect())
    }

    fn private_entry(&self, path: &str) -> Option<&String> {
        let covers =
            |entry: &&String| *entry == path || (entry.ends_with('/') && path.starts_with(*entry));
        self.state.repository.settings.private.iter().find(covers)
    }

    /// Whether the commits made during the run go along. If not, one commit has all their work.
    async fn may_push_commits(
        &self,
        history: &History,
        touched: &BTreeSet<String>,
    ) -> Result<bool> {
        // They may hold the user's private file, or plain text that no filter has seen.
        if touched.iter().any(|path| self.private_entry(path).is_some())
            || !self.filtered(history, touched.iter()).await?.is_empty()
        {
            return Ok(false);
        }
        // An amended commit that the target has would appear there twice.
        let Some(latest) = &history.latest else { return Ok(true) };
        match self.checkout.merge_base(&history.base, latest).await? {
            Some(pushed) => self.checkout.descends(&history.head, &pushed).await,
            None => Ok(true),
        }
    }

    /// The paths that the commits made during the run have touched.
    async fn paths_in_own_commits(&self, history: &History) -> Result<BTreeSet<String>> {
        let log = ["log", "-z", "-c", "--format=", "--name-only", "--no-renames", "--root"];
        let log = self.checkout.git.call(&log).arg(history.head.as_str());
        let listed = log.args(history.given().map(|commit| format!("^{commit}"))).run().await?;
        Ok(text_fields(&listed).into_iter().collect())
    }

    /// Whether origin would gain nothing by `commit`, other than a story's word that it is done.
    async fn is_empty(
        &self,
        spec: &DeliverySpec,
        prefix: &str,
        history: &History,
        commit: &GitId,
    ) -> Result<bool> {
        let delivery = &spec.delivery;
        let is_empty_between = async |from: &GitId, to: &GitId| {
            let is_done_mark = |path: &String| {
                path.strip_prefix(prefix).is_some_and(|path| delivery.files.contains_key(path))
            };
            Ok::<_, Error>(self.paths_between(from, to).await?.iter().all(is_done_mark))
        };
        // A follow-up began from the branch that it pushes to.
        if delivery.branch.is_some() {
            return is_empty_between(&history.base, commit).await;
        }
        let Some(latest) = &history.latest else { return Ok(false) };
        if self.checkout.merge_base(latest, commit).await?.is_none() {
            return Ok(false);
        }
        match merge_commits(&self.checkout.git, latest, commit).await?.clean() {
            Ok(merged) => is_empty_between(latest, &merged).await,
            Err(_conflicts) => Ok(false),
        }
    }

    /// The paths that differ between two commits or trees.
    pub(super) async fn paths_between(&self, from: &GitId, to: &GitId) -> Result<Vec<String>> {
        let diff = ["diff-tree", "-r", "-z", "--name-only", from.as_str(), to.as_str()];
        Ok(text_fields(&self.checkout.git.call(&diff).run().await?))
    }
}

/// git with an author and a time, and perhaps a key to sign with.
pub(super) struct Committer {
    pub(super) git: Git,
    signs: bool,
}

impl Committer {
    pub(super) fn unsigned(git: Git) -> Self {
        Self { git, signs: false }
    }

    /// git signs with `ssh-keygen`, which reads the key from a file in `scratch`.
    fn new(git: Git, signing_key: Option<&str>, scratch: &Path) -> Result<Self> {
        let Some(key) = signing_key else { return Ok(Self::unsigned(git)) };
        let path = scratch.join("signing-key");
        let mut file = std::fs::OpenOptions::new()
            .write(true)
            .create(true)
            .truncate(true)
            .mode(0o600)
            .open(&path)?;
        writeln!(file, "{}", key.trim().replace("\r\n", "\n"))?;
        let git =
            unattended(git).config("gpg.format", "ssh").config("gpg.ssh.program", "ssh-keygen");
        Ok(Self { git: git.config("user.signingKey", &path.to_string_lossy()), signs: true })
    }

    pub(super) async fn commit(
        &self,
        tree: &GitId,
        parents: &[GitId],
        message: &str,
    ) -> Result<GitId> {
        let parents = parents.iter().flat_map(|parent| ["-p", parent.as_str()]);
        let signing = if self.signs { "--gpg-sign" } else { "--no-gpg-sign" };
        let commit = self.git.call(&["commit-tree", signing, tree.as_str()]).args(parents);
        match commit.input(format!("{message}\n")).id().await {
            Err(Error::Git { said, .. }) if self.signs => Err(Error::Undeliverable(format!(
                "its commit could not be signed; {} must hold a private ssh key with no passphrase, and ssh-keygen must be installed: {said}",
                DeliveryStyle::SIGNING_KEY
            ))),
            made => made,
        }
    }
}
