//! The git side of delivery, in a checkout that was just restored and that no attempt has had.
//! This file talks to origin. `commit.rs` makes the commit, and `doubts.rs` says when it must not.

mod access;
mod commit;
mod doubts;
mod repair;
mod template;

use std::path::{Path, PathBuf};

use hexfleet_kernel::GitId;
use hexfleet_kernel::access::Clearance;
use hexfleet_kernel::delivery::{Delivered, Remote};
use hexfleet_kernel::files::Files;
use hexfleet_protocol::blobs::Blobs;

pub use self::access::try_push;
pub use self::commit::Commit;
use crate::clone::towards;
use crate::folders::lock;
use crate::git::{Git, failure};
use crate::origin::{behind_ssh_alias, fetch_branch, fetch_ref};
use crate::reach::{cleared_names, within};
use crate::state::State;
use crate::{Checkout, Error, FrozenLogin, PackCache, Result, Workspace};

pub struct DeliveryRepo {
    /// Its git obeys only the config that came with the files.
    checkout: Checkout,
    state: State,
    remote: Remote,
    /// With the logins for the remote.
    online: Git,
    /// Where `online` runs.
    folder: PathBuf,
    scratch: PathBuf,
}

#[derive(Default)]
pub struct Logins<'a> {
    /// Lines of `git credential-store`, which replace any credential helper.
    pub stored: Option<&'a str>,
    /// Absent where this machine's own git config applies, as on a runner.
    pub frozen: Option<&'a FrozenLogin>,
    /// Where access rules let them be used.
    pub clearance: Clearance,
}

impl Logins<'_> {
    /// Fails if an access rule bars the repository that git would reach for `remote`.
    pub async fn check_cleared(&self, remote: &Remote, scratch: &Path) -> Result<()> {
        if !self.clearance.is_unlimited() {
            fs_err::create_dir_all(scratch)?;
            let git = self.git(remote, scratch, scratch)?;
            cleared_names(&git, scratch, remote.url(), &self.clearance).await?;
        }
        Ok(())
    }

    /// As [`DeliveryRepo::behind_ssh_alias`], with no files at hand.
    pub async fn behind_ssh_alias(
        &self,
        remote: &Remote,
        scratch: &Path,
    ) -> Result<Option<Remote>> {
        let folder = self.frozen.map_or(scratch, |frozen| &frozen.folder);
        behind_ssh_alias(&self.git(remote, folder, scratch)?, folder, remote).await
    }

    /// git for talking to `remote`. Without a frozen login, it runs in `folder`.
    fn git(&self, remote: &Remote, folder: &Path, scratch: &Path) -> Result<Git> {
        let Some(frozen) = self.frozen else {
            return Ok(within(towards(remote, self.stored, folder, scratch)?, &self.clearance));
        };
        Ok(towards(remote, self.stored, &frozen.folder, scratch)?.only_obeying(&frozen.config))
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Pushed {
    Done,
    /// The target, or a repair's branch, has commits that were not merged and checked.
    Moved,
    Protected,
}

impl DeliveryRepo {
    pub async fn open(
        files: &Files,
        remote: &Remote,
        logins: Logins<'_>,
        blobs: &Blobs,
        scratch: &Path,
    ) -> Result<Self> {
        let mut workspace =
            Workspace::new(scratch.join("repo"), PackCache::open(&scratch.join("packs"))?, None);
        workspace.restore(files, "", blobs).await?;
        let mut checkout = Checkout::discover(&workspace.root()).await?.ok_or(Error::NoSnapshot)?;
        checkout.git = checkout.git.only_obeying("/dev/null".as_ref());

        let folder = logins.frozen.map_or(checkout.root(), |frozen| &frozen.folder).to_owned();
        let mut online = logins.git(remote, &folder, scratch)?;
        if logins.frozen.is_some() {
            online = online.env("GIT_DIR", &checkout.git_dir);
        }
        Ok(Self {
            checkout,
            state: State::load(files, blobs).await?,
            remote: remote.clone(),
            online,
            folder,
            scratch: scratch.to_owned(),
        })
    }

    /// The remote under its host's real name, if the ssh that will push knows it by an alias.
    pub async fn behind_ssh_alias(&self) -> Result<Option<Remote>> {
        behind_ssh_alias(&self.online, &self.folder, &self.remote).await
    }

    /// Pushes the branch, and with `merges` the target too, both or neither. Nothing is ever forced.
    ///
    /// git holds a lock on the file `turn` until it ends, even if this process is killed first.
    pub async fn push(&self, delivered: &Delivered, merges: bool, turn: &Path) -> Result<Pushed> {
        let Delivered { branch, tip, target, .. } = delivered;
        let names = if merges { vec![branch, target] } else { vec![branch] };
        let push = self.online.call(&["push", "--atomic", "--no-verify", "--no-follow-tags"]);
        let pushed = push
            .args(["--no-recurse-submodules", "--", self.remote.url()])
            .args(names.iter().map(|name| format!("{tip}:refs/heads/{name}")))
            .holding(lock(turn).await?)
            .output()
            .await?;
        if pushed.status.success() {
            return Ok(Pushed::Done);
        }
        if merges {
            let latest = fetch_branch(&self.online, &self.remote, target).await?;
            let said = String::from_utf8_lossy(&pushed.stderr).to_lowercase();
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

    /// As [`Self::push`], for a branch that people push to as well. It never makes that anew.
    pub async fn push_repair(&self, delivered: &Delivered, turn: &Path) -> Result<Pushed> {
        let Delivered { branch, tip, .. } = delivered;
        let standing = async || {
            let latest = fetch_branch(&self.online, &self.remote, branch).await?;
            Ok::<_, Error>(if self.checkout.descends(&latest, tip).await? {
                Some(Pushed::Done)
            } else if self.checkout.descends(tip, &latest).await? {
                None
            } else {
                Some(Pushed::Moved)
            })
        };
        if let Some(pushed) = standing().await? {
            return Ok(pushed);
        }
        match self.push(delivered, false, turn).await {
            Err(error) => standing().await?.ok_or(error),
            pushed => pushed,
        }
    }

    /// Whether `branch` at origin has `commit`, once no push holds the file `turn`.
    pub async fn has_landed(&self, commit: &GitId, branch: &str, turn: &Path) -> Result<bool> {
        let _no_push = lock(turn).await?;
        match fetch_ref(&self.online, &self.remote, &format!("refs/heads/{branch}")).await? {
            Some(latest) => self.checkout.descends(&latest, commit).await,
            None => Ok(false),
        }
    }
}
