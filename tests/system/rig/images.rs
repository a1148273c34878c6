use std::process::Command;

use super::{Process, Project, closed_port, docker};

/// Makes a test's images differ from any that Docker has, and removes them with the test.
pub(crate) struct Images(String);

impl Images {
    pub(crate) fn new() -> Self {
        Self(uuid::Uuid::new_v4().simple().to_string())
    }

    /// The first lines of a Dockerfile.
    pub(crate) fn based_on(&self, base: &str) -> String {
        format!("FROM {base}\nLABEL hexfleet.test={}\n", self.0)
    }

    /// Builds `base` with `instructions`, and returns the image's name.
    pub(crate) fn build(&self, name: &str, base: &str, instructions: &str) -> String {
        let (tag, folder) =
            (format!("hexfleet-test-{name}:{}", self.0), tempfile::tempdir().unwrap());
        fs_err::write(folder.path().join("Dockerfile"), self.based_on(base) + instructions)
            .unwrap();
        docker(&[
            "build",
            "--force-rm",
            "--network",
            "host",
            "--tag",
            &tag,
            folder.path().to_str().unwrap(),
        ]);
        tag
    }
}

impl Drop for Images {
    fn drop(&mut self) {
        let remove = format!(
            "docker images --quiet --filter label=hexfleet.test={} | xargs -r docker rmi --force",
            self.0
        );
        let _ = Command::new("sh").args(["-c", &remove]).output();
    }
}

/// Docker's own registry, with its address.
pub(crate) fn registry(project: &Project) -> (Process, String) {
    let address = closed_port();
    project.write(
        "../registry.yml",
        format!("version: 0.1\nstorage: {{inmemory: {{}}}}\nhttp: {{addr: '{address}'}}"),
    );
    let mut registry =
        Process::start(project.command("docker-registry").args(["serve", "../registry.yml"]));
    registry.wait_for("listening on");
    (registry, address)
}
