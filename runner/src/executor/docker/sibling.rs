//! Finds a folder as the Docker daemon sees it, for a runner that is itself a container.

use std::path::{Path, PathBuf};

use bollard::Docker;
use bollard::models::MountPoint;

use crate::executor::ExecutorError;

/// The mounts of the container that this process runs in, if the daemon knows that one.
pub(super) struct Paths(Option<Vec<MountPoint>>);

impl Paths {
    /// Refuses a `dir` that the daemon cannot reach.
    pub(super) async fn around(docker: &Docker, dir: &Path) -> Result<Self, ExecutorError> {
        let mount_table = std::fs::read_to_string("/proc/self/mountinfo").unwrap_or_default();
        let Some(id) = own_container(&mount_table) else { return Ok(Self(None)) };
        // A daemon that does not know this container runs inside it, and so shares its paths.
        let Ok(container) = docker.inspect_container(id, None).await else { return Ok(Self(None)) };

        let mounts = container.mounts.unwrap_or_default();
        if through_mounts(dir, &mounts).is_none() {
            let dir = dir.display();
            return Err(ExecutorError::Refused(format!(
                "this runner is a container, and Docker cannot share {dir} with its siblings; \
                 put the folder on a volume, as with `docker run -v hexfleet:{dir}`"
            )));
        }
        Ok(Self(Some(mounts)))
    }

    pub(super) fn are_in_container(&self) -> bool {
        self.0.is_some()
    }

    pub(super) fn for_daemon(&self, path: &Path) -> PathBuf {
        self.0.as_ref().and_then(|mounts| through_mounts(path, mounts)).unwrap_or(path.to_owned())
    }
}

/// Docker mounts /etc/hostname from a folder that is named for the container.
fn own_container(mount_table: &str) -> Option<&str> {
    let source =
        mount_table.lines().find_map(|line| match line.split(' ').collect::<Vec<_>>()[..] {
            [_, _, _, source, "/etc/hostname", ..] => Some(source),
            _ => None,
        })?;
    source.split('/').find(|part| part.len() == 64 && part.bytes().all(|b| b.is_ascii_hexdigit()))
}

fn through_mounts(dir: &Path, mounts: &[MountPoint]) -> Option<PathBuf> {
    let holding = mounts.iter().filter_map(|mount| {
        Some((mount.source.as_ref()?, dir.strip_prefix(mount.destination.as_ref()?).ok()?))
    });
    let (source, rest) = holding.min_by_key(|(_, rest)| rest.components().count())?;
    (!source.is_empty()).then(|| Path::new(source).join(rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_that_merely_has_containers_is_not_one() {
        let id = "ab".repeat(32);
        let inside = format!(
            "9 8 8:1 /var/lib/docker/containers/{id}/hostname /etc/hostname rw - ext4 /dev/sda1 rw"
        );
        let host =
            format!("9 8 0:5 / /var/lib/docker/containers/{id}/mounts/shm rw - tmpfs shm rw");
        assert_eq!((own_container(&inside), own_container(&host)), (Some(id.as_str()), None));
    }

    #[test]
    fn the_innermost_mount_decides() {
        let mount = |source: &str, destination: &str| MountPoint {
            source: Some(source.to_owned()),
            destination: Some(destination.to_owned()),
            ..MountPoint::default()
        };
        let mounts =
            [mount("/outer", "/var"), mount("/inner", "/var/lib"), mount("/other", "/var/li")];
        assert_eq!(through_mounts("/var/lib/x".as_ref(), &mounts), Some("/inner/x".into()));
        assert_eq!(through_mounts("/srv".as_ref(), &mounts), None);
    }
}
