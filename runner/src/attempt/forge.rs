//! The attempts that speak to a forge. They run only git and HTTP, so the token meets no sandbox.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use hexfleet_forge::{self as forge, Forge, GitRoute, Page, text};
use hexfleet_kernel::attempt::{End, Limit};
use hexfleet_kernel::delivery::{
    Delivery, DeliveryMode, DeliverySpec, DeliveryStyle, ForgeTask, Remote,
};
use hexfleet_kernel::files::Files;
use hexfleet_protocol::blobs::Blobs;
use hexfleet_snapshot::{DeliveryRepo, Error, Logins};

use super::clone::failed;
use super::{Attempt, Early, trouble};

/// A forge that is slow must not hold up work which may take an hour to need it.
const ACCESS_BOUND: Duration = Duration::from_secs(90);

/// What git says when the network or a busy server fails it, or passes on from a forge.
const TRANSIENT_FAILURES: &[&str] = &[
    "Internal Server Error",
    "Bad Gateway",
    "Service Unavailable",
    "Gateway Timeout",
    "temporarily unavailable",
    "fatal error in commit_refs",
    "rate limit",
    "Too Many Requests",
    "unexpected disconnect",
    "Connection closed",
    "Recv failure",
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
            self.check_cleared(task).await?;
            match task {
                ForgeTask::CheckAccess { delivery, secrets } => {
                    self.check_access(delivery, secrets).await
                }
                ForgeTask::CatchUp { delivery, merges_target } => {
                    self.catch_up(delivery, *merges_target).await
                }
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
        let may_stop = matches!(
            task,
            ForgeTask::CheckAccess { .. } | ForgeTask::CatchUp { .. } | ForgeTask::Commit(_)
        );
        let is_check = matches!(task, ForgeTask::CheckAccess { .. });
        let bound = if is_check { ACCESS_BOUND } else { intent.bound };
        let done = tokio::select! {
            end = stop.given(), if may_stop => Err(end),
            done = tokio::time::timeout(bound, work) => done.unwrap_or(Err(End::TimedOut)),
        };
        match done {
            Err(End::TimedOut | End::Limited { .. }) if is_check => {
                self.outcome.notes.push(
                    "its logins could not be checked, since the forge does not answer".to_owned(),
                );
                Ok(())
            }
            done => {
                self.outcome.ran = if is_check { Duration::ZERO } else { started.elapsed() };
                done
            }
        }
    }

    /// A rule may have been set since the run began. A look at an earlier push is still taken, since
    /// the run must know whether that landed.
    async fn check_cleared(&mut self, task: &ForgeTask) -> Result<(), Early> {
        let urls = match task {
            ForgeTask::Confirm(..) => Vec::new(),
            ForgeTask::Commit(spec) | ForgeTask::Publish(spec, _) => spec.delivery.urls(),
            ForgeTask::CheckAccess { delivery, .. } | ForgeTask::CatchUp { delivery, .. } => {
                delivery.urls()
            }
            ForgeTask::ReportBlocked { remote, .. } | ForgeTask::Comment { remote, .. } => {
                vec![remote.clone()]
            }
        };
        let logins = Logins { clearance: self.intent.clearance.clone(), ..Logins::default() };
        for url in urls {
            let checked = logins.check_cleared(&url, self.scratch).await;
            checked.map_err(|error| self.failed_at_origin(error))?;
        }
        Ok(())
    }

    fn logins<'a>(&'a self, route: &'a GitRoute) -> Logins<'a> {
        Logins {
            stored: route.logins.as_deref(),
            frozen: self.host.git_login.as_ref(),
            clearance: self.intent.clearance.clone(),
        }
    }

    async fn comment(&self, at: &Remote, issue: u64, mark: &str, body: &str) -> Result<(), Early> {
        let forge = self.host.keyring.connect(std::slice::from_ref(at)).map_err(refused)?;
        forge.comment_once(Page::Issue(issue), mark, body).await.map_err(refused)
    }

    /// `secrets` are the names of those that the run's attempts get.
    async fn check_access(&mut self, delivery: &Delivery, secrets: &[String]) -> Result<(), Early> {
        let fail = |reason| End::Failed { reason };
        let (keyring, urls) = (&self.host.keyring, self.urls_of(delivery));
        // Only here is it known which kind of forge the operator has named this host as.
        if let Some(token) =
            keyring.guarded_for(delivery).iter().find(|name| secrets.iter().any(|own| own == *name))
        {
            return Err(fail(format!(
                "its agents or checks would get {token}, which is the forge's token; give them one that only reads, under another name"
            )));
        }
        fs_err::create_dir_all(self.scratch).map_err(trouble)?;
        let route = self.git_route(&urls).await?;
        let logins = self.logins(&route);
        let pushing = hexfleet_snapshot::try_push(&route.remote, &logins, self.scratch)
            .await
            .map_err(failed)?;
        let mut urls = urls;
        urls.extend(logins.behind_ssh_alias(&delivery.remote, self.scratch).await.map_err(failed)?);
        self.refuse_unless_allowed(delivery, &urls)?;
        self.outcome.notes =
            keyring.check_access(delivery, &urls, &route, &pushing).await.map_err(fail)?;
        Ok(())
    }

    async fn catch_up(&mut self, delivery: &Delivery, merges_target: bool) -> Result<(), Early> {
        let repo = self.repo(delivery).await?;
        let (known, blobs) = self.snapshot()?;
        let (found, files) =
            repo.catch_up(delivery, merges_target, known, blobs).await.map_err(of_git)?;
        self.outcome.caught_up = Some(found);
        self.outcome.files = Some(files);
        Ok(())
    }

    /// The names of the delivery's repository that a token may go to: those that the operator allows.
    fn urls_of(&self, delivery: &Delivery) -> Vec<Remote> {
        let mut urls = delivery.urls();
        urls.retain(|url| *url == delivery.remote || self.host.limits.allows_repository(url.url()));
        urls
    }

    /// Fails if the repository is on a forge only by a name that is not among `urls`.
    fn refuse_unless_allowed(&self, delivery: &Delivery, urls: &[Remote]) -> Result<(), Early> {
        let keyring = &self.host.keyring;
        if delivery.mode == DeliveryMode::Branch || keyring.kind_at(urls).is_some() {
            return Ok(());
        }
        for other in &delivery.known_as {
            if let Some(kind) = keyring.kind_at(std::slice::from_ref(other)) {
                let url = other.url();
                let reason = format!(
                    "its repository is on {kind} as {url}, and the runner has no --allow-repo for that"
                );
                return Err(End::Failed { reason });
            }
        }
        Ok(())
    }

    /// The forge behind any of the names that the delivery's repository has. The inner error matters
    /// only to a step that needs the forge.
    pub(super) async fn forge(
        &self,
        delivery: &Delivery,
        repo: &DeliveryRepo,
    ) -> Result<forge::Result<Box<dyn Forge>>, Early> {
        let mut urls = self.urls_of(delivery);
        urls.extend(repo.behind_ssh_alias().await.map_err(of_git)?);
        self.refuse_unless_allowed(delivery, &urls)?;
        Ok(self.host.keyring.connect(&urls))
    }

    /// A local run keeps its user's way to origin. A runner may have no ssh, and no key.
    pub(super) async fn git_route(&self, urls: &[Remote]) -> Result<GitRoute, Early> {
        self.host.keyring.git_route(urls, self.host.git_login.is_none()).await.map_err(refused)
    }

    /// The file that a push keeps locked. It outlasts the attempt, because an orphaned push may too.
    pub(super) fn push_lock(&self) -> PathBuf {
        self.site.root().with_file_name("push.lock")
    }

    fn snapshot(&self) -> Result<(&Files, &Blobs), Early> {
        self.intent.files.as_ref().zip(self.site.blobs()).ok_or(Error::NoSnapshot).map_err(failed)
    }

    pub(super) async fn repo(&self, delivery: &Delivery) -> Result<DeliveryRepo, Early> {
        let route = self.git_route(&self.urls_of(delivery)).await?;
        let (files, blobs) = self.snapshot()?;
        let logins = self.logins(&route);
        DeliveryRepo::open(files, &route.remote, logins, blobs, self.scratch).await.map_err(of_git)
    }

    async fn commit(&mut self, spec: &DeliverySpec) -> Result<(), Early> {
        let repo = self.repo(&spec.delivery).await?;
        let (work, blobs) = self.snapshot()?;
        let secrets = self.host.secrets.guarded();
        let key = self
            .host
            .keyring
            .secret(DeliveryStyle::SIGNING_KEY)
            .filter(|_| spec.delivery.style.signs());
        if key.is_none() && spec.delivery.style.signs() {
            let reason = format!("`delivery.sign` needs the secret {}", DeliveryStyle::SIGNING_KEY);
            return Err(End::Failed { reason });
        }
        let commit = repo
            .commit(spec, &self.intent.prefix, work, secrets, key.map(String::as_str), blobs)
            .await
            .map_err(of_git)?;
        self.outcome.left_out = commit.left_out;
        self.outcome.is_unchanged = commit.made.is_none();
        if let Some((delivered, files)) = commit.made {
            self.outcome.delivered = Some(delivered);
            self.outcome.files = Some(files);
        }
        Ok(())
    }
}

/// A forge's rate limit or outage is waited out, as a model provider's is.
pub(super) fn refused(error: forge::Error) -> End {
    let reason = error.to_string();
    match error {
        forge::Error::Limited { until, .. } => {
            End::Limited { limit: Limit::Rate, resets_at: Some(until), reason }
        }
        forge::Error::Unavailable { .. } => {
            End::Limited { limit: Limit::Overload, resets_at: None, reason }
        }
        _ => End::Failed { reason },
    }
}

fn is_transient(said: &str) -> bool {
    let said = said.to_lowercase();
    // git says this too when a server has refused the push for good, and then hangs up.
    let is_refusal =
        said.contains("http 4") && !said.contains("http 429") && !said.contains("rate limit");
    !is_refusal && TRANSIENT_FAILURES.iter().any(|words| said.contains(&words.to_lowercase()))
}

pub(super) fn of_git(error: Error) -> End {
    match &error {
        Error::Git { said, .. } if is_transient(said) => {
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
            (
                "remote: Internal Server Error\n ! [remote rejected] (pre-receive hook declined)",
                true,
            ),
            ("! [remote rejected] main (pre-receive hook declined)", false),
            (
                "RPC failed; HTTP 413\nsend-pack: unexpected disconnect while reading sideband packet",
                false,
            ),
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
