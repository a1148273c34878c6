//! The attempt that clones a repository. It runs only git, so it needs no sandbox.

use std::time::Instant;

use hexfleet_forge::GitRoute;
use hexfleet_kernel::attempt::End;
use hexfleet_kernel::delivery::Remote;
use hexfleet_kernel::sandbox::CommitSource;
use hexfleet_snapshot::{Checkout, CloneRules, Error};

use super::shown_diff::fitted;
use super::{Attempt, Early, trouble};

impl Attempt<'_> {
    pub(super) async fn clone_repository(&mut self, remote: &Remote) -> Result<(), Early> {
        let started = Instant::now();
        let host = self.host;
        let blobs = self.site.blobs().ok_or(Error::NoSnapshot).map_err(failed)?;
        let GitRoute { remote, logins, rewrites, .. } =
            self.git_route(std::slice::from_ref(remote)).await?;
        let named = self.intent.compared_with.as_deref();
        let target = named.unwrap_or("HEAD");
        let rules = CloneRules { limits: &host.limits, clearance: &self.intent.clearance, target };
        let clone = async {
            let (checkout, repositories) =
                Checkout::clone_from(&remote, logins.as_deref(), &rewrites, rules, self.scratch)
                    .await?;
            let source = checkout.commit_source().await?;
            let is_contribution =
                named.is_some() || source == CommitSource::Outside || remote.names_pull_request();
            Ok((
                repositories,
                checkout.snapshot(None, &[], &[], blobs).await?,
                checkout.store_settings(blobs).await?,
                source,
                if is_contribution { checkout.compare_with(target).await? } else { None },
            ))
        };
        let cloned = tokio::select! {
            end = self.stop.given() => Err(end),
            cloned = tokio::time::timeout(self.intent.bound, clone) => cloned.or(Err(End::TimedOut)),
        };
        self.outcome.ran = started.elapsed();
        let (repositories, taken, settings, source, comparison) =
            cloned?.map_err(|error| self.failed_at_origin(error))?;
        self.outcome.repositories = repositories.into_iter().collect();
        self.outcome.commit_source = Some(source);
        self.outcome.comparison = comparison.map(|mut comparison| {
            comparison.diff = fitted(comparison.diff);
            Box::new(comparison)
        });
        self.outcome.files = Some(taken.files);
        self.outcome.notes = taken.warnings;
        self.outcome.settings = settings;
        Ok(())
    }

    /// As [`failed`], and it says what access rules have to do with it.
    pub(super) fn failed_at_origin(&mut self, error: Error) -> End {
        if let Error::Barred(repository) = &error {
            self.outcome.barred_from = Some(repository.clone());
        }
        match failed(error) {
            End::Failed { reason }
                if !self.intent.clearance.is_unlimited()
                    && reason.contains("returned error: 30") =>
            {
                let why = "That is a redirect, which is not followed under access rules; give the URL that it leads to, with its `.git`";
                End::Failed { reason: format!("{reason}. {why}") }
            }
            end => end,
        }
    }
}

pub(super) fn failed(error: Error) -> End {
    match error {
        Error::Io(error) | Error::NoGit(error) => trouble(error),
        other => End::Failed { reason: other.to_string() },
    }
}
