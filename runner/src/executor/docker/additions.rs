//! What a container gets that its image lacks: a name for its user, and the agents' programs.

use std::io::{self, Read};
use std::path::PathBuf;

use bollard::models::{
    ContainerCreateBody, Mount, MountType, MountVolumeOptions, VolumeCreateRequest,
};
use bollard::query_parameters::DownloadFromContainerOptions;
use futures_util::TryStreamExt;
use hexfleet_kernel::attempt::Intent;
use hexfleet_protocol::blobs::Hasher;

use super::container::Container;
use super::{DockerExecutor, status_of, unreachable};
use crate::executor::tools::{AGENTS, GATHER, all_programs};
use crate::executor::{Builder, Executor, ExecutorError};
use crate::shim::user::{USER_FILES, groups_of_people, with_user};
use crate::shim::variables::{PROFILE, TOOLS};

/// What `make images` calls the image with the agent CLIs.
const USUAL_AGENTS_IMAGE: &str = "hexfleet-agent";
/// No real /etc/passwd comes near this.
const MAX_USER_FILE_BYTES: usize = 4 << 20;

/// A volume that holds the agents' programs, as it was when they were last seen there.
#[derive(PartialEq, Eq)]
pub(super) struct Gathered {
    volume: String,
    created_at: Option<String>,
}

impl DockerExecutor {
    /// Readies what [`Self::add_to`] mounts.
    pub(super) async fn prepare_additions(
        &self,
        intent: &Intent,
        digest: &str,
    ) -> Result<(), ExecutorError> {
        if !self.users_folder(digest).exists() {
            self.write_users(intent, digest).await?;
        }
        match self.gather_tools(intent, digest).await {
            // Nobody has said that this image has any agents.
            Err(error) if self.settings.agents_image.is_none() => {
                tracing::warn!("sandboxes get no programs but those of their own image: {error}");
                Ok(())
            }
            gathered => gathered.map_err(ExecutorError::trouble),
        }
    }

    pub(super) async fn add_to(
        &self,
        body: &mut ContainerCreateBody,
        image: &str,
    ) -> Result<(), ExecutorError> {
        let digest = self.image(image).await?.digest;
        for name in USER_FILES {
            self.mount(body, &self.users_folder(&digest).join(name), &format!("/etc/{name}"), true);
        }
        let read = |name| fs_err::read_to_string(self.users_folder(&digest).join(name));
        let [passwd, group] = USER_FILES.map(|name| read(name).map_err(ExecutorError::trouble));
        let groups = groups_of_people(&passwd?, &group?).into_iter().map(|gid| gid.to_string());
        body.host_config.get_or_insert_default().group_add = Some(groups.collect());
        self.mount(body, &self.dir.join("profile"), PROFILE, true);
        if let Some(Gathered { volume, .. }) = &*self.gathered.lock().await {
            mount_volume(body, volume, true);
        }
        Ok(())
    }

    fn users_folder(&self, digest: &str) -> PathBuf {
        let user = self.containers_user();
        self.dir.join("users").join(Hasher::of(format!("{digest} {user:?}").as_bytes()).as_str())
    }

    /// Reads the image's own files from a container that never starts.
    async fn write_users(&self, intent: &Intent, digest: &str) -> Result<(), ExecutorError> {
        let container = Container::create(&self.docker, self.offline_body(intent, digest)).await?;
        let own = futures_util::future::try_join_all(
            USER_FILES.map(|name| self.file_in(&container, name)),
        )
        .await;
        container.remove().await.map_err(unreachable)?;
        let (own, user, folder) = (own?, self.containers_user(), self.users_folder(digest));
        let write = || {
            fs_err::create_dir_all(self.dir.join("users"))?;
            let new = tempfile::tempdir_in(self.dir.join("users"))?;
            for (name, own) in USER_FILES.into_iter().zip(own) {
                super::write_readable(
                    &new.path().join(name),
                    with_user(name, &own, user.uid, user.gid).as_bytes(),
                )?;
            }
            // Another attempt may have been quicker.
            fs_err::rename(new.path(), &folder)
                .or_else(|error| if folder.exists() { Ok(()) } else { Err(error) })
        };
        write().map_err(|error: io::Error| ExecutorError::trouble(error))
    }

    /// The text of /etc/`name`, which is empty if there is no such file.
    async fn file_in(&self, container: &Container, name: &str) -> Result<String, ExecutorError> {
        let options = DownloadFromContainerOptions { path: format!("/etc/{name}") };
        let mut pieces =
            std::pin::pin!(self.docker.download_from_container(&container.id, Some(options)));
        let mut tar = Vec::new();
        while tar.len() < MAX_USER_FILE_BYTES {
            match pieces.try_next().await {
                Ok(Some(piece)) => tar.extend(piece),
                Ok(None) => break,
                Err(error) if status_of(&error) == Some(404) => break,
                Err(error) => return Err(unreachable(error)),
            }
        }
        let mut text = Vec::new();
        if let Some(mut file) =
            tar::Archive::new(&tar[..]).entries().into_iter().flatten().flatten().next()
        {
            file.read_to_end(&mut text).map_err(ExecutorError::trouble)?;
        }
        Ok(String::from_utf8_lossy(&text).into_owned())
    }

    /// Fills a volume, once for each agents' image on one Docker. `own` is the sandbox's image.
    async fn gather_tools(&self, intent: &Intent, own: &str) -> Result<(), ExecutorError> {
        let named = self.settings.agents_image.as_ref().or(self.settings.image.as_ref());
        let source = match named {
            Some(image) => Some(self.image(image).await?),
            None => self.find(USUAL_AGENTS_IMAGE).await?,
        };
        let Some(source) = source.filter(|source| source.digest != own) else { return Ok(()) };
        let recipe = format!("{} {GATHER} {:?}", source.digest, all_programs());
        let volume = format!("hexfleet-agents-{:.16}", Hasher::of(recipe.as_bytes()));

        let mut gathered = self.gathered.lock().await;
        // This only finds a volume that exists. Its date shows whether it has been pruned since.
        let request = VolumeCreateRequest { name: Some(volume.clone()), ..Default::default() };
        let created_at = self.docker.create_volume(request).await.map_err(unreachable)?.created_at;
        let found = Gathered { volume, created_at };
        if gathered.as_ref() == Some(&found) {
            return Ok(());
        }
        *gathered = None;
        let mut body = self.offline_body(intent, &source.digest);
        mount_volume(&mut body, &found.volume, false);
        let argv = ["sh", "-c", GATHER, "gather", TOOLS].into_iter().chain(all_programs());
        Container::run_once(&self.docker, body, argv.map(str::to_owned).collect()).await.map_err(|error| {
            let image = named.map_or(USUAL_AGENTS_IMAGE, String::as_str);
            ExecutorError::Trouble(format!("cannot take the agents' programs from {image} ({error}); correct --agents-image"))
        })?;
        // Docker 20 gives the time of the last change.
        let created_at =
            self.docker.inspect_volume(&found.volume).await.map_err(unreachable)?.created_at;
        *gathered = Some(Gathered { created_at, ..found });
        Ok(())
    }
}

fn mount_volume(body: &mut ContainerCreateBody, volume: &str, read_only: bool) {
    body.host_config.get_or_insert_default().mounts.get_or_insert_default().push(Mount {
        typ: Some(MountType::VOLUME),
        source: Some(volume.to_owned()),
        target: Some(AGENTS.to_owned()),
        read_only: Some(read_only),
        volume_options: Some(MountVolumeOptions { no_copy: Some(true), ..Default::default() }),
        ..Default::default()
    });
}
