//! The attempt that clones a repository. It runs only git, so it needs no sandbox.

use std::time::Instant;

use hexfleet_forge::GitRoute;
use hexfleet_kernel::attempt::End;
use hexfleet_kernel::delivery::Remote;
use hexfleet_snapshot::{Checkout, Error};

use super::{Attempt, Early, trouble};

impl Attempt<'_> {
    pub(super) async fn clone_repository(&mut self, remote: &Remote) -> Result<(), Early> {
        let started = Instant::now();
        let host = self.host;
        let blobs = self.site.blobs().ok_or(Error::NoSnapshot).map_err(failed)?;
        let GitRoute { remote, logins, rewrites, .. } =
            self.git_route(std::slice::from_ref(remote)).await?;
        let clone = async {
            let checkout = Checkout::clone_from(
                &remote,
                logins.as_deref(),
                &rewrites,
                &host.limits,
                self.scratch,
            )
            .await?;
            Ok((
                checkout.snapshot(None, &[], &[], blobs).await?,
                checkout.store_settings(blobs).await?,
                checkout.commit_source().await?,
            ))
        };
        let cloned = tokio::select! {
            end = self.stop.given() => Err(end),
            cloned = tokio::time::timeout(self.intent.bound, clone) => {
                cloned.map_or(Err(End::TimedOut), |cloned| cloned.map_err(failed))
            }
        };
        self.outcome.ran = started.elapsed();
        let (taken, settings, source) = cloned?;
        self.outcome.commit_source = Some(source);
        self.outcome.files = Some(taken.files);
        self.outcome.notes = taken.warnings;
        self.outcome.settings = settings;
        Ok(())
    }
}

pub(super) fn failed(error: Error) -> End {
    match error {
        Error::Io(error) | Error::NoGit(error) => trouble(error),
        other => End::Failed { reason: other.to_string() },
    }
}
