//! What the tests are built from. Everything is private to one test, and ends with it.

mod browser;
mod cluster;
mod collector;
mod fleet;
mod forges;
mod gate;
mod github;
mod hook;
mod images;
mod impostor;
mod mcp;
mod model;
mod nodes;
mod page;
mod process;
mod project;
mod release;
mod site;
mod terminal;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use hexfleet_client::Client;
use parking_lot::{RwLock, RwLockReadGuard, RwLockWriteGuard};
use serde_json::Value;

pub(crate) use browser::Browser;
pub(crate) use cluster::{Cluster, Fault, Node};
pub(crate) use collector::Collector;
pub(crate) use fleet::{Fleet, TOKEN};
pub(crate) use forges::{Ci, Gitea, Hosted, HostedPull, Hosting, Mock, Says};
pub(crate) use gate::Gate;
pub(crate) use github::{GitHub, Hub};
pub(crate) use hook::Hook;
pub(crate) use images::{Images, registry};
pub(crate) use impostor::{Impostor, SILENCE};
pub(crate) use mcp::Mcp;
pub(crate) use model::{Model, shown};
pub(crate) use nodes::Nodes;
pub(crate) use page::Page;
pub(crate) use process::{Process, peak_memory, processes_with};
pub(crate) use project::Project;
pub(crate) use release::{NODE, Release};
pub(crate) use site::Site;
pub(crate) use terminal::Terminal;

pub(crate) const HEXFLEET: &str = env!("CARGO_BIN_EXE_hexfleet");
pub(crate) const BUSYBOX: &str = "hexfleet-test-busybox:1";
pub(crate) const BASE_IMAGE: &str = "hexfleet-test-base:1";
pub(crate) const AGENT_IMAGE: &str = "hexfleet-test-agent:1";
pub(crate) const ACP_IMAGE: &str = "hexfleet-test-acp:1";

/// Fewer seconds make a test that is being written fail sooner.
pub(crate) static PATIENCE: LazyLock<Duration> = LazyLock::new(|| {
    Duration::from_secs(
        std::env::var("HEXFLEET_TEST_PATIENCE").map_or(120, |seconds| seconds.parse().unwrap()),
    )
});

const MILLISECOND: Duration = Duration::from_millis(1);

static MACHINE: RwLock<()> = RwLock::new(());

/// Every test holds this or [`whole_machine`].
pub(crate) fn shared_machine() -> RwLockReadGuard<'static, ()> {
    MACHINE.read()
}

/// For a test that measures time, or that would starve others' heartbeats. It stops every other
/// test, so none that `make test` runs may take it.
pub(crate) fn whole_machine() -> RwLockWriteGuard<'static, ()> {
    MACHINE.write()
}

pub(crate) fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(path)
}

pub(crate) fn folders_in(folder: &Path) -> Vec<PathBuf> {
    let entries = fs_err::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries.filter(|path| path.is_dir()).collect()
}

/// The binary that projects and fleets run. `make freeze` names a release's in place of this build's.
fn binary() -> PathBuf {
    std::env::var_os("HEXFLEET_RELEASE_BINARY").map_or(HEXFLEET.into(), PathBuf::from)
}

pub(crate) fn programs() -> PathBuf {
    std::env::var_os("HEXFLEET_TEST_BIN")
        .expect("run `make test`, or set HEXFLEET_TEST_BIN=$(tests/rigs/setup)")
        .into()
}

/// With none of this machine's keys, logins or settings.
pub(crate) fn isolated(program: impl AsRef<Path>, home: &Path) -> Command {
    let mut command = Command::new(program.as_ref());
    let path = format!("{}:/usr/local/bin:/usr/bin:/bin", programs().display());
    command.env_clear().env("PATH", path).env("HOME", home).env("GIT_CONFIG_NOSYSTEM", "1");
    command
        .envs(std::env::vars().filter(|(name, _)| name.starts_with("DOCKER_")))
        .current_dir(home);
    command
}

#[track_caller]
pub(crate) fn eventually<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        let looking = Instant::now();
        if let Some(found) = look() {
            return found;
        }
        assert!(start.elapsed() < *PATIENCE, "gave up waiting for {what}");
        // Most waits are over in a few milliseconds. In a long one, a look that starts a process
        // must leave the processors to what it waits for.
        let longest = (looking.elapsed() * 5).clamp(MILLISECOND * 25, MILLISECOND * 250);
        std::thread::sleep((start.elapsed() / 8).clamp(MILLISECOND * 2, longest));
    }
}

pub(crate) fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Runtime::new().unwrap().block_on(work)
}

#[track_caller]
pub(crate) fn docker(args: &[&str]) -> String {
    let output = Command::new("docker").args(args).output().unwrap();
    assert!(
        output.status.success(),
        "docker {args:?}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8_lossy(&output.stdout).trim().to_owned()
}

/// The ids of a run's containers, in any state.
pub(crate) fn containers_of(status: &Value) -> String {
    docker(&[
        "ps",
        "--all",
        "--quiet",
        "--filter",
        &format!("label=hexfleet.run={}", text(&status["uuid"])),
    ])
}

#[track_caller]
pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}

/// One field of every attempt in a run's status.
pub(crate) fn column(status: &Value, field: &str) -> Value {
    each(&status["history"], field)
}

/// One field of every unit that a run has handed out.
pub(crate) fn of_children(status: &Value, field: &str) -> Value {
    each(&status["children"], field)
}

#[track_caller]
pub(crate) fn assert_mentions(said: &str, parts: &[&str]) {
    for part in parts {
        assert!(said.contains(part), "{part:?} is not in:\n{said}");
    }
}

/// An address on loopback that nothing listens on.
pub(crate) fn closed_port() -> String {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string()
}

pub(crate) fn docker_socket() -> String {
    docker(&["context", "inspect", "--format", "{{.Endpoints.docker.Host}}"]).replace("unix://", "")
}

pub(crate) fn client(server: &str) -> Client {
    Client::new(server.parse().unwrap()).unwrap().with_token(TOKEN).unwrap()
}

/// The status and the body, if an answer comes. No token is sent.
pub(crate) fn get(url: &str) -> Option<(u16, String)> {
    block_on(async {
        let response = http().get(url).timeout(Duration::from_secs(10)).send().await.ok()?;
        Some((response.status().as_u16(), response.text().await.ok()?))
    })
}

pub(crate) fn http() -> reqwest::Client {
    let http = reqwest::Client::builder().no_proxy().tls_built_in_root_certs(false);
    http.read_timeout(*PATIENCE).build().unwrap()
}

/// One field of every item of a list.
pub(crate) fn each(list: &Value, field: &str) -> Value {
    list.as_array()
        .unwrap()
        .iter()
        .map(|item| item.pointer(&format!("/{field}")).cloned())
        .collect()
}
