//! Shows a sandbox an entry of the cache under its own files, with no copy. The daemon mounts the
//! overlay, as a volume that goes with its container, so the runner needs no privilege for it.

use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use bollard::models::{
    ContainerCreateBody, Mount, MountType, MountVolumeOptions, MountVolumeOptionsDriverConfig,
};
use hexfleet_kernel::attempt::Intent;
use uuid::Uuid;

use super::DockerExecutor;
use super::container::Container;
use crate::executor::{ExecutorError, WORKSPACE};
use crate::shim::modes;

const WORK_FOLDERS: &str = "overlays";
/// With these, each file that the sandbox has changed or moved is whole in the upper folder, where
/// the runner reads it. The price is that `mv` has to copy a folder that the entry has files in.
const OPTIONS: &str = "redirect_dir=off,metacopy=off,index=off";

/// The folder that the kernel needs for one overlay.
pub(super) struct WorkFolder(PathBuf);

impl Drop for WorkFolder {
    fn drop(&mut self) {
        // The kernel's own folder in it is empty, but only root may look into it.
        let _ = std::fs::remove_dir(self.0.join("work"));
        let _ = std::fs::remove_dir_all(&self.0);
    }
}

impl DockerExecutor {
    pub(super) fn remove_old_overlays(&self) {
        let old = std::fs::read_dir(self.dir.join(WORK_FOLDERS)).into_iter().flatten().flatten();
        old.for_each(|folder| drop(WorkFolder(folder.path())));
    }

    /// Mounts `upper` at `target`, on top of the folders `under`, of which the first is uppermost.
    pub(super) fn mount_over(
        &self,
        body: &mut ContainerCreateBody,
        upper: &Path,
        under: &[PathBuf],
        target: &str,
    ) -> Result<Option<WorkFolder>, ExecutorError> {
        if under.is_empty() {
            self.mount(body, upper, target, false);
            return Ok(None);
        }
        let work = WorkFolder(self.dir.join(WORK_FOLDERS).join(Uuid::new_v4().to_string()));
        fs_err::create_dir_all(&work.0).map_err(ExecutorError::trouble)?;
        let named = |path: &Path| self.paths.for_daemon(path).to_string_lossy().into_owned();
        let lower = Vec::from_iter(under.iter().map(|path| named(path))).join(":");
        let folders =
            format!("lowerdir={lower},upperdir={},workdir={}", named(upper), named(&work.0));
        let options =
            [("type", "overlay"), ("device", "overlay"), ("o", &format!("{folders},{OPTIONS}"))];
        let driver = MountVolumeOptionsDriverConfig {
            name: Some("local".to_owned()),
            options: Some(options.map(|(key, value)| (key.to_owned(), value.to_owned())).into()),
        };
        body.host_config.get_or_insert_default().mounts.get_or_insert_default().push(Mount {
            typ: Some(MountType::VOLUME),
            target: Some(target.to_owned()),
            volume_options: Some(MountVolumeOptions {
                no_copy: Some(true),
                driver_config: Some(driver),
                ..Default::default()
            }),
            ..Default::default()
        });
        Ok(Some(work))
    }

    /// An overlay needs a daemon that is root, and a file system that is no overlay itself. Some
    /// daemons pass over what they do not know, so a container has to show that it sees the files.
    pub(super) async fn try_overlay(
        &self,
        intent: &Intent,
        image: &str,
    ) -> Result<(), ExecutorError> {
        let make = || {
            let folder = tempfile::tempdir_in(&self.dir)?;
            let [upper, lower] = ["upper", "lower"].map(|name| folder.path().join(name));
            fs_err::create_dir(&upper).and(fs_err::create_dir(&lower))?;
            fs_err::hard_link(self.dir.join("shim"), lower.join("shim"))?;
            fs_err::set_permissions(&upper, PermissionsExt::from_mode(0o755))?;
            Ok((folder, upper, lower))
        };
        let (_folder, upper, lower) =
            make().map_err(|error: io::Error| ExecutorError::trouble(error))?;
        let mut body = self.offline_body(intent, image);
        let _work = self.mount_over(&mut body, &upper, &[lower], WORKSPACE)?;
        let program = format!("{WORKSPACE}/shim");
        Container::run_once(&self.docker, body, vec![program, modes::EXIT.to_owned()]).await
    }
}
