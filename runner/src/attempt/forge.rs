//! The attempts that speak to a forge. They run only git and HTTP, so the token meets no sandbox.

use std::path::PathBuf;
use std::time::Instant;

use hexfleet_forge::github::{GitHub, GitHubError};
use hexfleet_kernel::{
    Delivered, Delivery, DeliveryMode, DeliverySpec, End, FORGE_TOKENS, Files, ForgeTask, Limit,
    PullRequest, Remote, Signal,
};
use hexfleet_protocol::blobs::Blobs;
use hexfleet_snapshot::{DeliveryRepo, Error, Logins, Pushed};
use serde_json::json;

use super::clone::failed;
use super::{Attempt, Early};

/// What git says when the network or a busy server fails it.
const PASSING: [&str; 11] = [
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
        let (started, stop, bound) = (Instant::now(), self.stop, self.intent.bound);
        let work = async {
            match task {
                ForgeTask::Commit(delivery_spec) => self.commit(delivery_spec).await,
                ForgeTask::Publish(delivery_spec, committed) => {
                    self.publish(delivery_spec, committed.clone()).await
                }
                ForgeTask::Confirm(delivery_spec, committed) => {
                    self.confirm(delivery_spec, committed.clone()).await
                }
                ForgeTask::Comment { remote, issue, marker, body } => {
                    GitHub::of([remote], |name| self.login(name))
                        .map_err(refused)?
                        .comment_once(*issue, marker, body)
                        .await
                        .map_err(refused)
                }
            }
        };
        // A push that has begun is seen through, or the run could not say whether it was delivered.
        let may_stop = matches!(task, ForgeTask::Commit(_));
        let done = tokio::select! {
            end = stop.given(), if may_stop => Err(end),
            done = tokio::time::timeout(bound, work) => done.unwrap_or(Err(End::TimedOut)),
        };
        self.outcome.ran = started.elapsed();
        done
    }

    fn login(&self, name: &str) -> Option<String> {
        self.host.secrets.get(name).cloned()
    }

    /// The forge behind any of the names that the delivery's repository has.
    async fn github(
        &self,
        delivery: &Delivery,
        repo: &DeliveryRepo,
    ) -> Result<Result<GitHub, GitHubError>, Early> {
        let real = repo.behind_ssh_alias().await.map_err(of_git)?;
        let find =
            |urls: Vec<&Remote>| GitHub::of(urls.into_iter().chain(&real), |name| self.login(name));
        // The token must not reach a repository that the runner's operator has not allowed.
        let (allowed, others): (Vec<_>, Vec<_>) =
            delivery.urls().partition(|remote| self.host.limits.allows_repository(remote.url()));
        let found = find(allowed);
        let is_elsewhere = |found: &Result<_, _>| matches!(found, Err(GitHubError::Elsewhere(_)));
        if let Some(other) = others.first().map(|remote| remote.url())
            && is_elsewhere(&found)
            && !is_elsewhere(&find(others.clone()))
        {
            return Err(End::Failed {
                reason: format!(
                    "its repository is on GitHub as {other}, and the runner has no --allow-repo for that"
                ),
            });
        }
        Ok(found)
    }

    /// The file that a push keeps locked. It outlasts the attempt, as a push may that was orphaned.
    fn push_lock(&self) -> PathBuf {
        self.site.root().with_file_name("push.lock")
    }

    fn snapshot(&self) -> Result<(&Files, &Blobs), Early> {
        self.intent.files.as_ref().zip(self.site.blobs()).ok_or(Error::NoSnapshot).map_err(failed)
    }

    async fn repo(&self, remote: &Remote) -> Result<DeliveryRepo, Early> {
        let token = FORGE_TOKENS
            .into_iter()
            .find_map(|name| self.login(name))
            .filter(|_| remote.url().starts_with("https://github.com/"));
        let logins = self
            .login(Remote::CREDENTIALS)
            .or(token.map(|token| format!("https://x-access-token:{}@github.com", token.trim())));
        let (files, blobs) = self.snapshot()?;
        let logins = Logins { stored: logins.as_deref(), frozen: self.host.git_login.as_ref() };
        DeliveryRepo::open(files, remote, logins, blobs, self.scratch).await.map_err(of_git)
    }

    async fn commit(&mut self, delivery_spec: &DeliverySpec) -> Result<(), Early> {
        let repo = self.repo(&delivery_spec.delivery.remote).await?;
        let (work, blobs) = self.snapshot()?;
        let secrets = self.host.secrets.guarded();
        let commit = repo
            .commit(delivery_spec, &self.intent.prefix, work, secrets, blobs)
            .await
            .map_err(of_git)?;
        self.outcome.left_out = commit.left_out;
        self.outcome.is_unchanged = commit.made.is_none();
        (self.outcome.delivered, self.outcome.files) = commit.made.unzip();
        Ok(())
    }

    /// The run is ending, so an outage is not waited out: the run then says that it cannot tell.
    async fn confirm(
        &mut self,
        delivery_spec: &DeliverySpec,
        mut delivered: Delivered,
    ) -> Result<(), Early> {
        let (delivery, turn) = (&delivery_spec.delivery, self.push_lock());
        let repo = self.repo(&delivery.remote).await?;
        let Delivered { tip, target, branch, .. } = &delivered;
        let merged = delivery.mode == DeliveryMode::Merge
            && repo.has_landed(tip, target, &turn).await.map_err(failed)?;
        if !merged && !repo.has_landed(tip, branch, &turn).await.map_err(failed)? {
            return Ok(());
        }
        delivered.merged = merged;
        if !merged
            && delivery.mode != DeliveryMode::Branch
            && let Ok(Ok(github)) = self.github(delivery, &repo).await
        {
            match github.existing_pull_request(&delivered.branch, &delivered.tip).await {
                Ok(found) => {
                    delivered.pull_request = found.map(|pull| PullRequest {
                        number: pull.number,
                        auto_merge: pull.auto_merge.is_some(),
                        url: pull.html_url,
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
        delivery_spec: &DeliverySpec,
        mut delivered: Delivered,
    ) -> Result<(), Early> {
        let (remote, mode) = (&delivery_spec.delivery.remote, delivery_spec.delivery.mode);
        let (repo, turn) = (self.repo(remote).await?, self.push_lock());
        let github = self.github(&delivery_spec.delivery, &repo).await?;
        if mode == DeliveryMode::Merge {
            // An admin's push would get past the protection, so it is asked for first.
            let is_protected = match &github {
                Err(GitHubError::Elsewhere(_)) => false,
                Err(error) => return Err(End::Failed { reason: error.to_string() }),
                Ok(github) => github.is_protected(&delivered.target).await.map_err(refused)?,
            };
            match if is_protected {
                Pushed::Protected
            } else {
                repo.push(&delivered, true, &turn).await.map_err(of_git)?
            } {
                Pushed::Done => delivered.merged = true,
                Pushed::Moved => self.outcome.verdict = Some(Signal::MOVED.to_owned()),
                Pushed::Protected => {}
            }
        }
        if !delivered.merged && self.outcome.verdict.is_none() {
            repo.push(&delivered, false, &turn).await.map_err(of_git)?;
            if mode != DeliveryMode::Branch {
                self.open_pull_request(&github.map_err(refused)?, delivery_spec, &mut delivered)
                    .await
                    .map_err(refused)?;
            }
        }
        self.outcome.delivered = Some(delivered);
        Ok(())
    }

    async fn open_pull_request(
        &mut self,
        github: &GitHub,
        delivery_spec: &DeliverySpec,
        delivered: &mut Delivered,
    ) -> Result<(), GitHubError> {
        let merges = delivery_spec.delivery.mode == DeliveryMode::Merge;
        // On the branch that it builds on, it shows only its own work.
        let base = match &delivery_spec.delivery.builds_on[..] {
            [need] if !merges && !need.merged => &need.branch,
            _ => &delivered.target,
        };
        let open = |base: &str| {
            let fields =
                json!({ "base": base, "title": delivery_spec.title, "body": delivery_spec.body });
            github.pull_request(&delivered.branch, &delivered.tip, fields)
        };
        let pull = match open(base).await {
            // That branch may have been merged and deleted since.
            Err(GitHubError::Refused { status: 422, .. }) if *base != delivered.target => {
                open(&delivered.target).await
            }
            opened => opened,
        }?;
        let mut auto_merge = merges;
        if merges {
            match github.merge_when_ready(&pull, &delivered.tip).await {
                Err(refusal @ GitHubError::Refused { .. }) => {
                    self.outcome.notes.push(format!(
                        "the pull request is open, and someone must merge it: {refusal}"
                    ));
                    auto_merge = false;
                }
                merged => delivered.merged = merged?,
            }
        }
        delivered.pull_request =
            Some(PullRequest { number: pull.number, url: pull.html_url, auto_merge });
        Ok(())
    }
}

/// An outage is waited out as a provider's is.
fn refused(error: GitHubError) -> End {
    let reason = error.to_string();
    match error {
        GitHubError::Limited(until) => {
            End::Limited { limit: Limit::Rate, resets_at: Some(until), reason }
        }
        GitHubError::Unavailable(_) => {
            End::Limited { limit: Limit::Overload, resets_at: None, reason }
        }
        _ => End::Failed { reason },
    }
}

fn of_git(error: Error) -> End {
    match &error {
        Error::Git { said, .. } if PASSING.iter().any(|words| said.contains(words)) => {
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
        for (said, is_passing) in [
            ("Failed to connect to git.example.com port 443: Couldn't connect to server", true),
            ("Empty reply from server", true),
            ("The requested URL returned error: 429", true),
            ("RPC failed; curl 56 Recv failure", true),
            ("RPC failed; HTTP 502 curl 22 The requested URL returned error: 502", true),
            ("RPC failed; HTTP 413 curl 22 The requested URL returned error: 413", false),
            ("RPC failed; HTTP 403 curl 22 The requested URL returned error: 403", false),
        ] {
            let end = of_git(Error::Git { verb: "push".to_owned(), said: said.to_owned() });
            assert_eq!(matches!(end, End::Limited { .. }), is_passing, "{said}");
        }
    }
}
