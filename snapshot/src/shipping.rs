//! The git side of delivery, in a checkout that was just restored and that no attempt has had.

use std::path::Path;

use hexfleet_kernel::{Delivered, DeliveryMode, Files, GitId, Remote, Shipment};
use hexfleet_protocol::blobs::Blobs;

use crate::clone::towards;
use crate::git::{Git, failure, parse_id, text_fields};
use crate::merge::committing;
use crate::{Checkout, Error, PackCache, Result, Workspace, write_inside};

pub struct Dock {
    checkout: Checkout,
    /// With the logins for the remote.
    git: Git,
    remote: Remote,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Pushed {
    Done,
    /// The target has commits that were not merged and checked.
    Moved,
    Protected,
}

impl Dock {
    pub async fn open(
        files: &Files,
        remote: &Remote,
        logins: Option<&str>,
        blobs: &Blobs,
        scratch: &Path,
    ) -> Result<Self> {
        let mut workspace =
            Workspace::new(scratch.join("dock"), PackCache::open(&scratch.join("packs"))?, None);
        workspace.restore(files, "", blobs).await?;
        let checkout = Checkout::discover(&workspace.root()).await?.ok_or(Error::NoSnapshot)?;
        Ok(Self {
            git: towards(remote, logins, checkout.root(), scratch)?,
            checkout,
            remote: remote.clone(),
        })
    }

    /// Commits the run's work, and for a merge merges its target in. Also returns the files of exactly that.
    pub async fn commit(
        &self,
        shipment: &Shipment,
        prefix: &str,
        work: &Files,
        blobs: &Blobs,
    ) -> Result<(Delivered, Files)> {
        let (Shipment { delivery, branch, .. }, config, root) =
            (shipment, self.checkout.config().await?, self.checkout.root());
        let git = committing(&self.git, &config["user.name"], &config["user.email"], shipment.at);
        for (path, text) in &delivery.files {
            write_inside(root, &Path::new(prefix).join(path), text, None)?;
        }
        git.call(&["add", "--all"]).run().await?;
        git.call(&["update-index", "--force-remove", "-z", "--stdin"])
            .paths(&shipment.left_out)
            .run()
            .await?;
        let (tree, head) =
            (git.call(&["write-tree"]).id().await?, self.checkout.commit("HEAD").await?);
        self.check_whole().await?;

        let target = self.target().await?;
        let latest = self.fetch(&target).await?;
        for need in delivery.builds_on.iter().filter(|need| !need.merged) {
            match (self.fetch(&need.branch).await, &need.pull_request) {
                // GitHub keeps a pull request's commits when its branch is deleted.
                (Err(_), Some(pull)) => {
                    fetch_ref(
                        &self.git,
                        self.remote.url(),
                        &format!("refs/pull/{}/head", pull.number),
                    )
                    .await
                }
                (fetched, _) => fetched,
            }?;
        }
        let bases = [&head].into_iter().chain(delivery.builds_on.iter().map(|need| &need.commit));
        let parents = git
            .call(&["merge-base", "--independent"])
            .args(bases.map(GitId::as_str))
            .text()
            .await?;
        let parents = parents.lines().map(parse_id).collect::<Result<Vec<_>>>()?;
        let is_committed = parents == [head.clone()]
            && tree == git.call(&["rev-parse", "HEAD^{tree}"]).id().await?;
        let commit = if is_committed {
            head
        } else {
            commit_on(&git, &tree, &parents, &shipment.commit_message).await?
        };

        let tip = if delivery.mode != DeliveryMode::Merge
            || self.checkout.descends(&commit, &latest).await?
        {
            commit.clone()
        } else {
            let merge = git
                .call(&[
                    "merge-tree",
                    "--write-tree",
                    "-z",
                    "--name-only",
                    "--no-messages",
                    latest.as_str(),
                    commit.as_str(),
                ])
                .output()
                .await?;
            match (merge.status.code(), text_fields(&merge.stdout).split_first()) {
                (Some(0), Some((tree, _))) => {
                    commit_on(
                        &git,
                        &parse_id(tree)?,
                        &[latest, commit.clone()],
                        &format!("Merge {branch}"),
                    )
                    .await?
                }
                (Some(1), Some((_, paths))) => {
                    return Err(Error::Undeliverable(format!(
                        "it conflicts with {target} in {}",
                        paths.join(", ")
                    )));
                }
                _ => return Err(failure("merge-tree", &merge)),
            }
        };
        let files =
            self.checkout.snapshot(Some(&tip), &[], std::slice::from_ref(work), blobs).await?.files;
        Ok((
            Delivered {
                branch: branch.clone(),
                commit,
                tip,
                target,
                pull_request: None,
                merged: false,
            },
            files,
        ))
    }

    /// One push carries neither a submodule's commits nor LFS's objects.
    async fn check_whole(&self) -> Result<()> {
        let names = |args: &[&str]| {
            self.git
                .call(&[&["--no-literal-pathspecs", "diff", "--name-only", "-z"], args].concat())
                .run()
        };
        let (edited, staged) = (
            text_fields(&names(&["--ignore-submodules=none"]).await?),
            text_fields(&names(&["--cached"]).await?),
        );
        let is_submodule = |path: &&String| self.checkout.root().join(path).join(".git").exists();
        let in_lfs = text_fields(
            &names(&["--cached", "--diff-filter=d", "--", ":(attr:filter=lfs)"]).await?,
        );
        match edited.iter().chain(&staged).filter(is_submodule).chain(&in_lfs).next() {
            Some(path) => Err(Error::Undeliverable(format!(
                "it changed {path}, which is a submodule or in LFS; `fetch` the run, and push that yourself"
            ))),
            None => Ok(()),
        }
    }

    async fn target(&self) -> Result<String> {
        if self.remote.reference() != "HEAD" {
            return Ok(self.remote.reference().to_owned());
        }
        let listed = self
            .git
            .call(&["ls-remote", "--symref", "--", self.remote.url(), "HEAD"])
            .text()
            .await?;
        let named =
            listed.strip_prefix("ref: refs/heads/").and_then(|rest| rest.split('\t').next());
        named.map(str::to_owned).ok_or_else(|| {
            Error::Undeliverable(format!(
                "{} has no default branch; give --target",
                self.remote.url()
            ))
        })
    }

    async fn fetch(&self, branch: &str) -> Result<GitId> {
        fetch(&self.git, self.remote.url(), branch).await
    }

    /// Pushes the branch, and with `merges` the target too, both or neither. Nothing is ever forced.
    pub async fn push(
        &self,
        Delivered { branch, tip, target, .. }: &Delivered,
        merges: bool,
    ) -> Result<Pushed> {
        let refs = [branch]
            .into_iter()
            .chain(merges.then_some(target))
            .map(|name| format!("{tip}:refs/heads/{name}"));
        let pushed = self
            .git
            .call(&["push", "--atomic", "--no-verify", "--", self.remote.url()])
            .args(refs)
            .output()
            .await?;
        let said = String::from_utf8_lossy(&pushed.stderr).to_lowercase();
        if pushed.status.success() {
            return Ok(Pushed::Done);
        } else if merges {
            let latest = self.fetch(target).await?;
            // An earlier try may have got through, and others since.
            if self.checkout.descends(&latest, tip).await? {
                return Ok(Pushed::Done);
            } else if !self.checkout.descends(tip, &latest).await? {
                return Ok(Pushed::Moved);
            } else if said.contains("protected branch") || said.contains("rule violations") {
                return Ok(Pushed::Protected);
            }
        }
        Err(failure("push", &pushed))
    }
}

/// It changes no ref.
pub(crate) async fn fetch(git: &Git, url: &str, branch: &str) -> Result<GitId> {
    let name = if branch == "HEAD" { branch.to_owned() } else { format!("refs/heads/{branch}") };
    fetch_ref(git, url, &name).await
}

async fn fetch_ref(git: &Git, url: &str, name: &str) -> Result<GitId> {
    git.call(&["fetch", "--quiet", "--no-tags", "--no-recurse-submodules", "--", url, name])
        .run()
        .await?;
    git.call(&["rev-parse", "FETCH_HEAD"]).id().await
}

async fn commit_on(git: &Git, tree: &GitId, parents: &[GitId], message: &str) -> Result<GitId> {
    let parents = parents.iter().flat_map(|parent| ["-p", parent.as_str()]);
    git.call(&["commit-tree", "--no-gpg-sign", tree.as_str()])
        .args(parents)
        .input(format!("{message}\n"))
        .id()
        .await
}

impl Checkout {
    /// The URL of `origin`. A folder's is absolute.
    pub async fn origin(&self) -> Result<Option<String>> {
        let Some(url) = self.git.call(&["config", "remote.origin.url"]).optional().await? else {
            return Ok(None);
        };
        let folder = self
            .root
            .join(&url)
            .canonicalize()
            .ok()
            .map(|path| path.to_string_lossy().into_owned());
        Ok(Some(folder.unwrap_or(url)))
    }

    pub async fn has_uncommitted(&self) -> Result<bool> {
        Ok(!self
            .git
            .call(&["--no-optional-locks", "status", "--porcelain"])
            .run()
            .await?
            .is_empty())
    }

    /// The latest commit of `branch` there, whose objects are then here.
    pub async fn fetch_branch(&self, remote: &Remote, branch: &str) -> Result<GitId> {
        fetch(&self.git, remote.url(), branch).await
    }

    /// The files in the project's `folder` that `commit` has changed since it parted from HEAD.
    pub async fn changed_by(&self, commit: &GitId, folder: &str) -> Result<Vec<String>> {
        let (range, relative) =
            (format!("HEAD...{commit}"), format!("--relative={}", self.prefix()));
        let folder = format!("{}{folder}", self.prefix());
        Ok(text_fields(
            &self
                .git
                .call(&["diff", "--name-only", "-z", &relative, &range, "--", &folder])
                .run()
                .await?,
        ))
    }

    /// Whether `commit` descends from `ancestor`, which may be unknown here.
    pub async fn descends(&self, commit: &GitId, ancestor: &GitId) -> Result<bool> {
        Ok(self
            .git
            .call(&["merge-base", "--is-ancestor", ancestor.as_str(), commit.as_str()])
            .optional()
            .await?
            .is_some())
    }
}
