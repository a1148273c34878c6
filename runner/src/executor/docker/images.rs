//! Getting images, with the logins that `docker login` has left on this machine.

use std::time::Duration;

use bollard::auth::DockerCredentials;
use bollard::errors::Error as DockerError;
use bollard::query_parameters::CreateImageOptions;
use docker_credential::{CredentialRetrievalError, DockerCredential};
use futures_util::TryStreamExt;

use super::{DockerExecutor, blame};
use crate::executor::ExecutorError;

/// A registry may fail for a moment.
const PULL_PAUSES: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(5)];
/// What Docker's config calls Docker Hub.
const DEFAULT_REGISTRY: &str = "https://index.docker.io/v1/";

impl DockerExecutor {
    /// Pulls `image` unless the daemon has it.
    pub async fn ensure_image(&self, image: &str) -> Result<(), ExecutorError> {
        let wrong = |said| {
            format!(
                "cannot get the image {image} ({said}); correct its name, or on the runner's machine build it or `docker login` to its registry"
            )
        };
        match self.docker.inspect_image(image).await {
            Err(DockerError::DockerResponseServerError { status_code: 404, .. }) => {}
            found => return found.map(drop).map_err(|error| blame(error, wrong)),
        }
        tracing::info!("pulling {image}");
        // With no tag at all, Docker would pull every tag.
        let has_version = image.rsplit('/').next().is_some_and(|name| name.contains([':', '@']));
        let tag = (!has_version).then(|| "latest".to_owned());
        let options =
            CreateImageOptions { from_image: Some(image.to_owned()), tag, ..Default::default() };
        let login = login_for(image).await;
        let mut pauses = PULL_PAUSES.into_iter();
        loop {
            let progress = self.docker.create_image(Some(options.clone()), None, login.clone());
            let Err(error) = progress.try_for_each(|_| async { Ok(()) }).await else {
                return Ok(());
            };
            let is_unknown = matches!(
                error,
                DockerError::DockerResponseServerError { status_code: 400..500, .. }
            );
            match (blame(error, wrong), pauses.next()) {
                (ExecutorError::Refused(why), _) if why.contains("no space left") => {
                    return Err(ExecutorError::Trouble(why));
                }
                (ExecutorError::Refused(_), Some(pause)) if !is_unknown => {
                    tokio::time::sleep(pause).await
                }
                (error, _) => return Err(error),
            }
        }
    }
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
async fn login_for(image: &str) -> Option<DockerCredentials> {
    let registry = registry_of(image).to_owned();
    let of_registry =
        DockerCredentials { serveraddress: Some(registry.clone()), ..Default::default() };
    match tokio::task::spawn_blocking(move || docker_credential::get_credential(&registry))
        .await
        .ok()?
    {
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
