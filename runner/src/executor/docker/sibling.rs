//! Finds a folder as the Docker daemon sees it, for a runner that is itself a container.

use std::path::{Path, PathBuf};

use bollard::Docker;
use bollard::models::MountPoint;

use crate::executor::ExecutorError;

pub(super) async fn path_for_daemon(docker: &Docker, dir: &Path) -> Result<PathBuf, ExecutorError> {
    let mount_table = std::fs::read_to_string("/proc/self/mountinfo").unwrap_or_default();
    let Some(id) = own_container(&mount_table) else { return Ok(dir.to_owned()) };
    // A daemon that does not know this container runs inside it, and so shares its paths.
    let Ok(container) = docker.inspect_container(id, None).await else { return Ok(dir.to_owned()) };

    through_mounts(dir, &container.mounts.unwrap_or_default()).ok_or_else(|| {
        let dir = dir.display();
        ExecutorError::Refused(format!(
            "this runner is a container, and Docker cannot share {dir} with its siblings; \
             put the folder on a volume, as with `docker run -v hexfleet:{dir}`"
        ))
    })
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
