//! The attempts that speak to a forge. They run only git and HTTP, so the token meets no sandbox.

use std::time::Instant;

use hexfleet_kernel::{
    Delivered, DeliveryMode, End, FORGE_TOKENS, Files, ForgeTask, Limit, PullRequest, Remote,
    Shipment, Signal,
};
use hexfleet_protocol::blobs::Blobs;
use hexfleet_protocol::github::{GitHub, GitHubError, words};
use hexfleet_snapshot::{Dock, Error, Pushed};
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
                ForgeTask::Commit(shipment) => self.commit(shipment).await,
                ForgeTask::Publish(shipment, committed) => {
                    self.publish(shipment, committed.clone()).await
                }
                ForgeTask::Comment { remote, issue, marker, body } => self
                    .github(remote)
                    .map_err(refused)?
                    .comment_once(*issue, marker, body)
                    .await
                    .map_err(refused),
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

    fn github(&self, remote: &Remote) -> Result<GitHub, GitHubError> {
        GitHub::of(remote, |name| self.login(name))
    }

    fn snapshot(&self) -> Result<(&Files, &Blobs), Early> {
        self.intent.files.as_ref().zip(self.site.blobs()).ok_or(Error::NoSnapshot).map_err(failed)
    }

    async fn dock(&self, remote: &Remote) -> Result<Dock, Early> {
        let token = FORGE_TOKENS
            .into_iter()
            .find_map(|name| self.login(name))
            .filter(|_| remote.url().starts_with("https://github.com/"));
        let logins = self
            .login(Remote::CREDENTIALS)
            .or(token.map(|token| format!("https://x-access-token:{}@github.com", token.trim())));
        let (files, blobs) = self.snapshot()?;
        Dock::open(files, remote, logins.as_deref(), blobs, self.scratch).await.map_err(of_git)
    }

    async fn commit(&mut self, shipment: &Shipment) -> Result<(), Early> {
        let dock = self.dock(&shipment.delivery.remote).await?;
        let (work, blobs) = self.snapshot()?;
        let (committed, files) =
            dock.commit(shipment, &self.intent.prefix, work, blobs).await.map_err(of_git)?;
        (self.outcome.delivered, self.outcome.files) = (Some(committed), Some(files));
        Ok(())
    }

    async fn publish(
        &mut self,
        shipment: &Shipment,
        mut delivered: Delivered,
    ) -> Result<(), Early> {
        let (remote, mode) = (&shipment.delivery.remote, shipment.delivery.mode);
        let (dock, github) = (self.dock(remote).await?, self.github(remote));
        if mode == DeliveryMode::Merge {
            // An admin's push would get past the protection, so it is asked for first.
            let is_protected = match &github {
                Err(GitHubError::Elsewhere(_)) => false,
                _ => self
                    .github(remote)
                    .map_err(refused)?
                    .is_protected(&delivered.target)
                    .await
                    .map_err(refused)?,
            };
            match if is_protected {
                Pushed::Protected
            } else {
                dock.push(&delivered, true).await.map_err(of_git)?
            } {
                Pushed::Done => delivered.merged = true,
                Pushed::Moved => self.outcome.verdict = Some(Signal::MOVED.to_owned()),
                Pushed::Protected => {}
            }
        }
        if !delivered.merged && self.outcome.verdict.is_none() {
            dock.push(&delivered, false).await.map_err(of_git)?;
            if mode != DeliveryMode::Branch {
                self.open_pull_request(&github.map_err(refused)?, shipment, &mut delivered)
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
        shipment: &Shipment,
        delivered: &mut Delivered,
    ) -> Result<(), GitHubError> {
        let merges = shipment.delivery.mode == DeliveryMode::Merge;
        // On the branch that it builds on, it shows only its own work.
        let base = match &shipment.delivery.builds_on[..] {
            [need] if !merges && !need.merged => &need.branch,
            _ => &delivered.target,
        };
        let open = |base: &str| {
            let fields = json!({ "base": base, "title": shipment.title, "body": shipment.body });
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
        let (number, url) =
            (pull["number"].as_u64().unwrap_or_default(), words(&pull["html_url"]).to_owned());
        delivered.pull_request = Some(PullRequest { number, url, auto_merge });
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
