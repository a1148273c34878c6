use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use super::{BUSYBOX, HEXFLEET, Process, Project, block_on, isolated};

pub(crate) const TOKEN: &str = "test-admin-token";

/// NATS and a coordinator, each a process that can be killed and started again at its address.
pub(crate) struct Fleet {
    pub(crate) coordinator: Process,
    pub(crate) nats: Process,
    pub(crate) server: String,
    pub(crate) nats_url: String,
    lease: &'static str,
    dir: TempDir,
}

impl Fleet {
    pub(crate) fn start() -> Self {
        Self::with_lease("15s")
    }

    pub(crate) fn with_lease(lease: &'static str) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let (nats, nats_url) = start_nats(dir.path(), "-1");
        let (coordinator, server) = start_coordinator(dir.path(), &nats_url, "127.0.0.1:0", lease);
        Self { coordinator, nats, server, nats_url, lease, dir }
    }

    pub(crate) fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub(crate) fn restart_nats(&mut self) {
        self.nats = start_nats(self.dir(), self.nats_url.rsplit(':').next().unwrap()).0;
    }

    pub(crate) fn restart_coordinator(&mut self) {
        self.coordinator = start_coordinator(
            self.dir(),
            &self.nats_url,
            self.server.trim_start_matches("http://"),
            self.lease,
        )
        .0;
    }

    /// Another replica, and its address.
    pub(crate) fn replica(&self) -> (Process, String) {
        start_coordinator(self.dir(), &self.nats_url, "127.0.0.1:0", self.lease)
    }

    /// Puts a message into JetStream, behind the coordinator's back.
    pub(crate) fn store(&self, subject: &str, payload: Vec<u8>) {
        block_on(async {
            let jetstream =
                async_nats::jetstream::new(async_nats::connect(&self.nats_url).await.unwrap());
            jetstream.publish(subject.to_owned(), payload.into()).await.unwrap().await.unwrap();
        });
    }

    pub(crate) fn project(&self) -> Project {
        Project::new().with("HEXFLEET_SERVER", &self.server).with("HEXFLEET_TOKEN", TOKEN)
    }

    /// A Docker runner with busybox, on the host's network. Variables override that.
    pub(crate) fn runner_command(&self, name: &str) -> Command {
        let mut command = isolated(HEXFLEET, self.dir());
        command.args(["runner", "--name", name, "--dir", name]);
        command.envs([("HEXFLEET_NATS", &self.nats_url), ("HEXFLEET_SERVER", &self.server)]);
        command.envs([("HEXFLEET_IMAGE", BUSYBOX), ("HEXFLEET_NETWORK", "host")]);
        command
    }

    pub(crate) fn runner(&self, name: &str, args: &[&str]) -> Process {
        Self::ready(self.runner_command(name).args(args))
    }

    pub(crate) fn ready(runner: &mut Command) -> Process {
        let mut runner = Process::start(runner);
        runner.wait_for("is ready");
        runner
    }
}

fn start_nats(dir: &Path, port: &str) -> (Process, String) {
    let mut nats = Process::start(isolated("nats-server", dir).args([
        "-a",
        "127.0.0.1",
        "-p",
        port,
        "-js",
        "-sd",
        ".",
    ]));
    let address = nats.wait_for("Listening for client connections on ");
    nats.wait_for("Server is ready");
    (nats, format!("nats://{address}"))
}

fn start_coordinator(dir: &Path, nats: &str, listen: &str, lease: &str) -> (Process, String) {
    let mut command = isolated(HEXFLEET, dir);
    command
        .args(["coordinator", "--nats", nats, "--listen", listen, "--lease", lease])
        .env("HEXFLEET_ADMIN_TOKEN", TOKEN);
    let mut coordinator = Process::start(&mut command);
    let server = coordinator.wait_for("listening on ");
    (coordinator, server)
}
