//! The attempts that speak to a forge. They run only git and HTTP, so the token meets no sandbox.

use std::path::PathBuf;
use std::time::Instant;

use hexfleet_forge::{self as forge, Forge, NewPull, text};
use hexfleet_kernel::attempt::{End, Limit};
use hexfleet_kernel::delivery::{
    Delivered, Delivery, DeliveryMode, DeliverySpec, ForgeTask, PullRequest, Remote,
};
use hexfleet_kernel::files::Files;
use hexfleet_protocol::blobs::Blobs;
use hexfleet_snapshot::{DeliveryRepo, Error, Logins, Pushed};

use super::clone::failed;
use super::{Attempt, Early};

/// What git says when the network or a busy server fails it.
const TRANSIENT_FAILURES: [&str; 11] = [
    "Could not resolve",
    "Failed to connect",
    "Connection re",
    "Empty reply",
    "timed out",
    "early EOF",
    "RPC failed; curl",
    "HTTP 5",
    "HTTP 429",
    "returned error: 5",
    "returned error: 429",
];

impl Attempt<'_> {
    pub(super) async fn at_forge(&mut self, task: &ForgeTask) -> Result<(), Early> {
        let started = Instant::now();
        let Self { stop, intent, .. } = *self;
        let work = async {
            match task {
                ForgeTask::Commit(spec) => self.commit(spec).await,
                ForgeTask::Publish(spec, committed) => self.publish(spec, committed.clone()).await,
                ForgeTask::Confirm(spec, committed) => self.confirm(spec, committed.clone()).await,
                ForgeTask::ReportBlocked { remote, issue, why, feedback } => {
                    let body = text::blocked(&self.intent.alias, *issue, why, feedback);
                    self.comment(remote, *issue, &text::marker(self.intent.run), &body).await
                }
                ForgeTask::Comment { remote, issue, marker, body } => {
                    self.comment(remote, *issue, marker, body).await
                }
            }
        };
        // A push that has begun is seen through, or the run could not say whether it was delivered.
        let may_stop = matches!(task, ForgeTask::Commit(_));
        let done = tokio::select! {
            end = stop.given(), if may_stop => Err(end),
            done = tokio::time::timeout(intent.bound, work) => done.unwrap_or(Err(End::TimedOut)),
        };
        self.outcome.ran = started.elapsed();
        done
    }

    async fn comment(&self, at: &Remote, issue: u64, mark: &str, body: &str) -> Result<(), Early> {
        let forge = forge::connect([at], |name| self.login(name)).map_err(refused)?;
        forge.comment_once(issue, mark, body).await.map_err(refused)
    }

    fn login(&self, name: &str) -> Option<String> {
        self.host.secrets.get(name).cloned()
    }

    /// The forge behind any of the names that the delivery's repository has. The inner error matters
    /// only to a step that needs the forge.
    async fn forge(
        &self,
        delivery: &Delivery,
        repo: &DeliveryRepo,
    ) -> Result<forge::Result<Box<dyn Forge>>, Early> {
        let real = repo.behind_ssh_alias().await.map_err(of_git)?;
        // The token must not reach a repository that the runner's operator has not allowed.
        let (allowed, others): (Vec<_>, Vec<_>) =
            delivery.urls().partition(|remote| self.host.limits.allows_repository(remote.url()));
        let found = forge::connect(allowed.into_iter().chain(&real), |name| self.login(name));
        if let Err(forge::Error::UnknownHost(_)) = found {
            for other in others {
                if let Some((kind, _)) = forge::locate(other) {
                    let url = other.url();
                    let reason = format!(
                        "its repository is on {kind} as {url}, and the runner has no --allow-repo for that"
                    );
                    return Err(End::Failed { reason });
                }
            }
        }
        Ok(found)
    }

    /// The file that a push keeps locked. It outlasts the attempt, because an orphaned push may too.
    fn push_lock(&self) -> PathBuf {
        self.site.root().with_file_name("push.lock")
    }

    fn snapshot(&self) -> Result<(&Files, &Blobs), Early> {
        self.intent.files.as_ref().zip(self.site.blobs()).ok_or(Error::NoSnapshot).map_err(failed)
    }

    async fn repo(&self, remote: &Remote) -> Result<DeliveryRepo, Early> {
        let logins = forge::git_logins(remote, |name| self.login(name));
        let (files, blobs) = self.snapshot()?;
        let logins = Logins { stored: logins.as_deref(), frozen: self.host.git_login.as_ref() };
        DeliveryRepo::open(files, remote, logins, blobs, self.scratch).await.map_err(of_git)
    }

    async fn commit(&mut self, spec: &DeliverySpec) -> Result<(), Early> {
        let repo = self.repo(&spec.delivery.remote).await?;
        let (work, blobs) = self.snapshot()?;
        let secrets = self.host.secrets.guarded();
        let commit =
            repo.commit(spec, &self.intent.prefix, work, secrets, blobs).await.map_err(of_git)?;
        self.outcome.left_out = commit.left_out;
        self.outcome.is_unchanged = commit.made.is_none();
        if let Some((delivered, files)) = commit.made {
            self.outcome.delivered = Some(delivered);
            self.outcome.files = Some(files);
        }
        Ok(())
    }

    /// The run is ending, so an outage is not waited out: the run then says that it cannot tell.
    async fn confirm(
        &mut self,
        spec: &DeliverySpec,
        mut delivered: Delivered,
    ) -> Result<(), Early> {
        let delivery = &spec.delivery;
        let lock = self.push_lock();
        let repo = self.repo(&delivery.remote).await?;
        let Delivered { tip, target, branch, .. } = &delivered;
        let merged = delivery.mode == DeliveryMode::Merge
            && repo.has_landed(tip, target, &lock).await.map_err(failed)?;
        if !merged && !repo.has_landed(tip, branch, &lock).await.map_err(failed)? {
            return Ok(());
        }
        delivered.merged = merged;
        if !merged
            && delivery.mode != DeliveryMode::Branch
            && let Ok(Ok(forge)) = self.forge(delivery, &repo).await
        {
            match forge.existing_pull(&delivered.branch, &delivered.tip).await {
                Ok(found) => {
                    delivered.pull_request = found.map(|pull| PullRequest {
                        number: pull.number,
                        auto_merge: pull.auto_merge,
                        url: pull.url,
                    });
                }
                Err(error) => self
                    .outcome
                    .notes
                    .push(format!("its pull request could not be looked for: {error}")),
            }
        }
        self.outcome.delivered = Some(delivered);
        Ok(())
    }

    async fn publish(
        &mut self,
        spec: &DeliverySpec,
        mut delivered: Delivered,
    ) -> Result<(), Early> {
        let mode = spec.delivery.mode;
        let repo = self.repo(&spec.delivery.remote).await?;
        let lock = self.push_lock();
        let forge = self.forge(&spec.delivery, &repo).await?;
        if mode == DeliveryMode::Merge {
            // An admin's push would get past a branch's protection, so the forge is asked first.
            let is_protected = match &forge {
                Err(forge::Error::UnknownHost(_)) => false,
                Err(error) => return Err(End::Failed { reason: error.to_string() }),
                Ok(forge) => forge.is_protected(&delivered.target).await.map_err(refused)?,
            };
            let pushed = if is_protected {
                Pushed::Protected
            } else {
                repo.push(&delivered, true, &lock).await.map_err(of_git)?
            };
            match pushed {
                Pushed::Done => delivered.merged = true,
                Pushed::Moved => {
                    self.outcome.has_target_moved = true;
                    return Ok(());
                }
                Pushed::Protected => {}
            }
        }
        if !delivered.merged {
            repo.push(&delivered, false, &lock).await.map_err(of_git)?;
            if mode != DeliveryMode::Branch {
                self.open_pull_request(&*forge.map_err(refused)?, spec, &mut delivered)
                    .await
                    .map_err(refused)?;
            }
        }
        self.outcome.delivered = Some(delivered);
        Ok(())
    }

    async fn open_pull_request(
        &mut self,
        forge: &dyn Forge,
        spec: &DeliverySpec,
        delivered: &mut Delivered,
    ) -> forge::Result<()> {
        let merges = spec.delivery.mode == DeliveryMode::Merge;
        // A pull request against the branch that it builds on shows only its own work.
        let base = match &spec.delivery.builds_on[..] {
            [need] if !merges && !need.merged => &need.branch,
            _ => &delivered.target,
        };
        let body = &text::pull_request_body(spec);
        let new = NewPull { branch: &delivered.branch, base, title: &spec.title, body };
        let pull = match forge.ensure_pull(&new, &delivered.tip).await {
            // That branch may have been merged and deleted since.
            Err(error) if error.is_conflict() && *base != delivered.target => {
                forge.ensure_pull(&NewPull { base: &delivered.target, ..new }, &delivered.tip).await
            }
            opened => opened,
        }?;
        let mut auto_merge = merges;
        if merges {
            match forge.merge_when_ready(&pull, &delivered.tip).await {
                Err(refusal @ forge::Error::Refused { .. }) => {
                    self.outcome.notes.push(format!(
                        "the pull request is open, and someone must merge it: {refusal}"
                    ));
                    auto_merge = false;
                }
                merged => delivered.merged = merged?,
            }
        }
        delivered.pull_request =
            Some(PullRequest { number: pull.number, url: pull.url, auto_merge });
        Ok(())
    }
}

/// A forge's rate limit or outage is waited out, as a model provider's is.
fn refused(error: forge::Error) -> End {
    let reason = error.to_string();
    match error {
        forge::Error::Limited { until, .. } => {
            End::Limited { limit: Limit::Rate, resets_at: Some(until), reason }
        }
        forge::Error::Unavailable { .. } => {
            End::Limited { limit: Limit::Overload, resets_at: None, reason }
        }
        forge::Error::NoToken(_)
        | forge::Error::UnknownHost(_)
        | forge::Error::Refused { .. }
        | forge::Error::Unreadable { .. } => End::Failed { reason },
    }
}

fn of_git(error: Error) -> End {
    match &error {
        Error::Git { said, .. } if TRANSIENT_FAILURES.iter().any(|words| said.contains(words)) => {
            End::Limited { limit: Limit::Overload, resets_at: None, reason: error.to_string() }
        }
        _ => failed(error),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_outage_is_waited_out_and_a_refusal_is_not() {
        for (said, is_transient) in [
            ("Failed to connect to git.example.com port 443: Couldn't connect to server", true),
            ("Empty reply from server", true),
            ("The requested URL returned error: 429", true),
            ("RPC failed; curl 56 Recv failure", true),
            ("RPC failed; HTTP 502 curl 22 The requested URL returned error: 502", true),
            ("RPC failed; HTTP 413 curl 22 The requested URL returned error: 413", false),
            ("RPC failed; HTTP 403 curl 22 The requested URL returned error: 403", false),
        ] {
            let end = of_git(Error::Git { verb: "push".to_owned(), said: said.to_owned() });
            assert_eq!(matches!(end, End::Limited { .. }), is_transient, "{said}");
        }
    }
}
