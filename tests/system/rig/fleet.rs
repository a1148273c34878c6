use std::path::Path;
use std::process::Command;

use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

use super::{
    AGENT_IMAGE, BUSYBOX, Model, Process, Project, binary, block_on, eventually, http,
    in_repository, isolated, programs, text,
};

pub(crate) const TOKEN: &str = "test-admin-token";

/// NATS and a coordinator, each a process that can be killed and started again at its address.
pub(crate) struct Fleet {
    pub(crate) coordinator: Process,
    pub(crate) nats: Process,
    pub(crate) server: String,
    /// With the coordinator's credential, if there is one.
    pub(crate) nats_url: String,
    flags: Vec<&'static str>,
    /// For the coordinator and the runners.
    env: Vec<(String, String)>,
    dir: TempDir,
}

impl Fleet {
    pub(crate) fn start() -> Self {
        Self::with("", &[])
    }

    pub(crate) fn with_lease(lease: &'static str) -> Self {
        Self::with("", &["--lease", lease])
    }

    /// `jetstream` has settings for NATS, and `flags` are the coordinator's.
    pub(crate) fn with(jetstream: &str, flags: &[&'static str]) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let config = format!("jetstream {{ store_dir: \".\"\n{jetstream} }}");
        fs_err::write(dir.path().join("nats.conf"), config).unwrap();
        Self::start_in(dir, "", flags, &[])
    }

    /// `nats` is added to its config, and hexfleet's own processes get `env`.
    pub(crate) fn with_env(nats: &str, env: &[(&str, &str)]) -> Self {
        let dir = tempfile::tempdir().unwrap();
        fs_err::write(
            dir.path().join("nats.conf"),
            format!("jetstream {{ store_dir: \".\" }}\n{nats}"),
        )
        .unwrap();
        Self::start_in(dir, "", &[], env)
    }

    /// With `deploy/nats.conf`, as `edit` leaves it. A runner then needs a [`Self::credential`].
    pub(crate) fn as_shipped(edit: fn(String) -> String) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let config = fs_err::read_to_string(in_repository("deploy/nats.conf")).unwrap();
        fs_err::write(dir.path().join("nats.conf"), edit(config).replace("/var/lib/nats", "."))
            .unwrap();
        let url = credential(dir.path(), &["coordinator", "--coordinator"]);
        Self::start_in(dir, &url["nats://".len()..=url.find('@').unwrap()], &[], &[])
    }

    fn start_in(dir: TempDir, login: &str, flags: &[&'static str], env: &[(&str, &str)]) -> Self {
        let env: Vec<_> =
            env.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect();
        let (nats, address) = start_nats(dir.path(), "-1");
        let nats_url = format!("nats://{login}{address}");
        let (coordinator, server) =
            start_coordinator(dir.path(), &nats_url, "127.0.0.1:0", flags, &env);
        Self { coordinator, nats, server, nats_url, flags: flags.to_vec(), env, dir }
    }

    pub(crate) fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub(crate) fn restart_nats(&mut self) {
        self.nats = start_nats(self.dir(), self.nats_url.rsplit(':').next().unwrap()).0;
    }

    pub(crate) fn restart_coordinator(&mut self) {
        let listen = self.server.trim_start_matches("http://");
        self.coordinator =
            start_coordinator(self.dir(), &self.nats_url, listen, &self.flags, &self.env).0;
    }

    /// Another replica, and its address.
    pub(crate) fn replica(&self) -> (Process, String) {
        start_coordinator(self.dir(), &self.nats_url, "127.0.0.1:0", &self.flags, &self.env)
    }

    /// Runs `hexfleet credential`, and has NATS heed it. Returns the URL, if one was made.
    pub(crate) fn credential(&self, args: &[&str]) -> String {
        let url = credential(self.dir(), &[args, &["--nats", &self.nats_url]].concat());
        let reloads = || self.nats.stderr().matches("Reloaded server configuration").count();
        let before = reloads();
        self.nats.signal(Signal::HUP);
        eventually("NATS to reload", || (reloads() > before).then_some(url.clone()))
    }

    /// Puts a message into JetStream, behind the coordinator's back.
    pub(crate) fn store(&self, subject: &str, payload: Vec<u8>) {
        block_on(async {
            let jetstream =
                async_nats::jetstream::new(async_nats::connect(&self.nats_url).await.unwrap());
            jetstream.publish(subject.to_owned(), payload.into()).await.unwrap().await.unwrap();
        });
    }

    /// How many entries the journal holds under `subject`.
    pub(crate) fn messages_on(&self, subject: &str) -> usize {
        block_on(async {
            let jetstream =
                async_nats::jetstream::new(async_nats::connect(&self.nats_url).await.unwrap());
            let stream = jetstream.get_stream("HEXFLEET_JOURNAL").await.unwrap();
            let mut counts = stream.info_with_subjects(subject).await.unwrap();
            futures_util::StreamExt::next(&mut counts).await.map_or(0, |count| count.unwrap().1)
        })
    }

    /// How many messages a stream holds.
    pub(crate) fn messages_in(&self, stream: &str) -> u64 {
        block_on(async {
            let jetstream =
                async_nats::jetstream::new(async_nats::connect(&self.nats_url).await.unwrap());
            jetstream.get_stream(stream).await.unwrap().cached_info().state.messages
        })
    }

    pub(crate) fn project(&self) -> Project {
        Project::new().with("HEXFLEET_SERVER", &self.server).with("HEXFLEET_TOKEN", TOKEN)
    }

    pub(crate) fn token(&self, name: &str, role: &str) -> String {
        text(&self.project().json(&["token", "create", name, "--role", role])["token"]).to_owned()
    }

    /// Someone with a token of their own, and the graph of [`Project::one_script`].
    pub(crate) fn person(&self, name: &str, role: &str) -> Project {
        let project = self.project().with("HEXFLEET_TOKEN", &self.token(name, role));
        project.one_script();
        project
    }

    /// It takes effect when the coordinator is next started.
    pub(crate) fn set(&mut self, name: &str, value: &str) {
        self.env.push((name.to_owned(), value.to_owned()));
    }

    /// Has the processes that start from now on see a time that is `offset` away, such as `+1d`.
    pub(crate) fn move_clocks(&mut self, offset: &str) {
        self.set("LD_PRELOAD", programs().join("libfaketimeMT.so.1").to_str().unwrap());
        self.set("FAKETIME", offset);
        self.set("DONT_FAKE_MONOTONIC", "1");
    }

    /// A runner without containers, whose attempts start at once.
    pub(crate) fn quick_runner(&self, name: &str, slots: &str) -> Process {
        self.runner(name, &["--executor", "process", "--slots", slots])
    }

    /// The data of the live events after `after`, with their ids, until `is_enough`.
    pub(crate) fn live_events(
        &self,
        after: &str,
        mut is_enough: impl FnMut(&Value) -> bool,
    ) -> Vec<(String, Value)> {
        block_on(async {
            let request = http().get(format!("{}/v1/events", self.server)).bearer_auth(TOKEN);
            let mut stream = request.header("last-event-id", after).send().await.unwrap();
            let (mut events, mut pending) = (Vec::new(), String::new());
            loop {
                pending += str::from_utf8(&stream.chunk().await.unwrap().unwrap()).unwrap();
                while let Some(end) = pending.find("\n\n") {
                    let event: String = pending.drain(..end + 2).collect();
                    let (id, data) =
                        event.strip_prefix("id: ").unwrap().split_once("\ndata: ").unwrap();
                    events.push((id.to_owned(), serde_json::from_str(data).unwrap()));
                    if is_enough(&events[events.len() - 1].1) {
                        return events;
                    }
                }
            }
        })
    }

    /// A Docker runner with busybox, on the host's network. Variables override that.
    pub(crate) fn runner_command(&self, name: &str) -> Command {
        let mut command = isolated(binary(), self.dir());
        command.args(["runner", "--name", name, "--dir", name]);
        command.envs([("HEXFLEET_NATS", &self.nats_url), ("HEXFLEET_SERVER", &self.server)]);
        command.envs([("HEXFLEET_IMAGE", BUSYBOX), ("HEXFLEET_NETWORK", "host")]);
        command.envs(self.env.iter().cloned());
        command
    }

    pub(crate) fn runner(&self, name: &str, args: &[&str]) -> Process {
        Self::ready(self.runner_command(name).args(args))
    }

    /// With claude and codex, and dummy keys for both.
    pub(crate) fn agent_runner(&self, name: &str, args: &[&str]) -> Process {
        let mut runner = self.runner_command(name);
        runner.args(["--image", AGENT_IMAGE, "--secret", "ANTHROPIC_API_KEY,CODEX_API_KEY"]);
        Self::ready(runner.args(args).envs(Model::KEYS))
    }

    /// With a gateway to `model` for both providers. Its attempts are on Docker's usual network.
    pub(crate) fn gateway_runner(&self, name: &str, model: &Model, args: &[&str]) -> Process {
        let providers = format!("anthropic={0},openai={0}", model.url);
        let mut runner = self.runner_command(name);
        runner.env_remove("HEXFLEET_NETWORK").args(["--provider", &providers]);
        Self::ready(runner.args(args).envs(Model::KEYS))
    }

    /// With claude, codex and Mistral Vibe, and with a login for `tests/rigs/mcp-server`.
    pub(crate) fn acp_runner(&self, name: &str, args: &[&str]) -> Process {
        let mut runner = self.runner_command(name);
        runner.args([
            "--image",
            super::ACP_IMAGE,
            "--secret",
            "ANTHROPIC_API_KEY,CODEX_API_KEY,MOCK_KEY,NOTES_TOKEN",
        ]);
        runner.envs([("MOCK_KEY", "dummy-mistral-key"), ("NOTES_TOKEN", "dummy-notes-1234")]);
        Self::ready(runner.args(args).envs(Model::KEYS))
    }

    pub(crate) fn ready(runner: &mut Command) -> Process {
        let mut runner = Process::start(runner);
        runner.wait_for("is ready");
        runner
    }
}

/// Runs `hexfleet credential` in `dir`. Returns the URL, if one was made.
pub(super) fn credential(dir: &Path, args: &[&str]) -> String {
    let mut command = isolated(binary(), dir);
    let made = Process::start(command.args(["credential", "--json"]).args(args)).exits(0).json();
    if made["nats"].is_null() { String::new() } else { text(&made["nats"]).to_owned() }
}

fn start_nats(dir: &Path, port: &str) -> (Process, String) {
    let args = ["-a", "127.0.0.1", "-p", port, "--config", "nats.conf"];
    let mut nats = Process::start(isolated("nats-server", dir).args(args));
    let address = nats.wait_for("Listening for client connections on ");
    nats.wait_for("Server is ready");
    (nats, address)
}

fn start_coordinator(
    dir: &Path,
    nats: &str,
    listen: &str,
    flags: &[&str],
    env: &[(String, String)],
) -> (Process, String) {
    let mut command = isolated(binary(), dir);
    command.args(["coordinator", "--nats", nats, "--listen", listen]).args(flags);
    let mut coordinator =
        Process::start(command.env("HEXFLEET_ADMIN_TOKEN", TOKEN).envs(env.iter().cloned()));
    let server = coordinator.wait_for("listening on ");
    (coordinator, server)
}
