//! Getting images, with the logins that `docker login` has left on this machine.

use backon::{ExponentialBuilder, Retryable};
use bollard::auth::DockerCredentials;
use bollard::errors::Error as DockerError;
use bollard::query_parameters::CreateImageOptions;
use docker_credential::{CredentialRetrievalError, DockerCredential};
use futures_util::TryStreamExt;

use super::{DockerExecutor, blame, daemon_said, status_of};
use crate::executor::ExecutorError;

/// A registry may fail for a moment, so a pull is tried again after at least 1 s, and then 5 s.
const PULL_BACKOFF: ExponentialBuilder =
    ExponentialBuilder::new().with_factor(5.0).with_max_times(2).with_jitter();
/// What Docker's config calls Docker Hub.
const DEFAULT_REGISTRY: &str = "https://index.docker.io/v1/";

impl DockerExecutor {
    pub(super) async fn pull_if_absent(&self, image: &str) -> Result<(), ExecutorError> {
        let wrong = |said| {
            format!(
                "cannot get the image {image} ({said}); correct its name, or on the runner's machine build it or `docker login` to its registry"
            )
        };
        match self.docker.inspect_image(image).await {
            Err(error) if status_of(&error) == Some(404) => {}
            found => return found.map(drop).map_err(|error| blame(error, wrong)),
        }
        tracing::info!("pulling {image}");
        // With no tag at all, Docker would pull every tag.
        let has_version = image.rsplit('/').next().is_some_and(|name| name.contains([':', '@']));
        let tag = if has_version { None } else { Some("latest".to_owned()) };
        let options =
            CreateImageOptions { from_image: Some(image.to_owned()), tag, ..Default::default() };
        let login = login_for(image).await;
        let pull = || {
            let progress = self.docker.create_image(Some(options.clone()), None, login.clone());
            progress.try_for_each(|_| async { Ok(()) })
        };
        match pull.retry(PULL_BACKOFF).when(is_registry_down).await {
            Ok(()) => Ok(()),
            Err(error) if is_disk_full(&error) => Err(ExecutorError::trouble(blame(error, wrong))),
            Err(error) => Err(blame(error, wrong)),
        }
    }
}

pub(super) fn is_disk_full(error: &DockerError) -> bool {
    daemon_said(error).is_some_and(|said| said.contains("no space left"))
}

/// Whether the daemon answered that the pull failed, for a reason other than the name or the disk.
fn is_registry_down(error: &DockerError) -> bool {
    let is_unknown = matches!(status_of(error), Some(400..500));
    daemon_said(error).is_some() && !is_unknown && !is_disk_full(error)
}

/// As Docker reads a name: the first part is a registry only if it looks like a host.
fn registry_of(image: &str) -> &str {
    let first = image.split_once('/').map_or("", |(first, _)| first);
    let is_host = first.contains(['.', ':']) || first == "localhost";
    if is_host && !matches!(first, "docker.io" | "index.docker.io") {
        first
    } else {
        DEFAULT_REGISTRY
    }
}

/// The daemon does not read the client's config, so each pull must bring its login.
pub(crate) async fn login_for(image: &str) -> Option<DockerCredentials> {
    let registry = registry_of(image).to_owned();
    let of_registry =
        DockerCredentials { serveraddress: Some(registry.clone()), ..Default::default() };
    let read = tokio::task::spawn_blocking(move || docker_credential::get_credential(&registry));
    match read.await.ok()? {
        Ok(DockerCredential::IdentityToken(token)) => {
            Some(DockerCredentials { identitytoken: Some(token), ..of_registry })
        }
        Ok(DockerCredential::UsernamePassword(user, password)) => Some(DockerCredentials {
            username: Some(user),
            password: Some(password),
            ..of_registry
        }),
        Err(CredentialRetrievalError::HelperFailure { helper, .. }) => {
            tracing::info!("{helper} gives no login for {image}");
            None
        }
        Err(_none) => None,
    }
}
