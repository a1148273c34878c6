use serde_json::json;
use tempfile::TempDir;

use super::fleet::credential;
use super::{HEXFLEET, Process, TOKEN, closed_port, in_repository, isolated};

/// Room for the NATS nodes 1 to 3 of `deploy/nats-cluster.conf`, which a test starts one by one. Each
/// has an address of its own on loopback, so it finds its port free whenever it starts.
pub(crate) struct Nodes {
    subnet: String,
    route_port: String,
    login: String,
    dir: TempDir,
}

impl Nodes {
    pub(crate) fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let url = credential(dir.path(), &["coordinator", "--coordinator"]);
        Self {
            subnet: format!("127.{}.{}", fastrand::u8(1..255), fastrand::u8(..)),
            route_port: closed_port().rsplit(':').next().unwrap().to_owned(),
            login: url[..=url.find('@').unwrap()].to_owned(),
            dir,
        }
    }

    /// `cluster` is added to that section of its config, and `threads` is its GOMAXPROCS.
    pub(crate) fn start(&self, n: u8, cluster: &str, threads: &str) -> Process {
        let route = |n: u8| format!("{}.{n}:{}", self.subnet, self.route_port);
        let shipped = |file| fs_err::read_to_string(in_repository("deploy").join(file)).unwrap();
        let own = shipped("nats.conf").replace("/var/lib/nats", &format!("n{n}"));
        let config = shipped("nats-cluster.conf")
            .replace("include nats.conf", &format!("{own}listen: \"{}.{n}:-1\"", self.subnet))
            .replace("\"0.0.0.0:6222\"", &format!("\"{}\"\n{cluster}", route(n)));
        let file = format!("n{n}.conf");
        fs_err::write(self.dir.path().join(&file), config).unwrap();

        let routes = [1, 2, 3].map(|n| format!("nats://route:pw@{}", route(n)));
        let mut command = isolated("nats-server", self.dir.path());
        command.args(["--config", &file]).env("GOMAXPROCS", threads);
        command.env("NATS_NAME", format!("n{n}")).env("NATS_ROUTE_PASSWORD", "pw");
        let mut node = Process::start(command.env("NATS_ROUTES", json!(routes).to_string()));
        node.wait_for("Server is ready");
        node
    }

    /// With `--replicas 3`, and connected to `node`.
    pub(crate) fn coordinator(&self, node: &mut Process) -> Process {
        let address = node.wait_for("Listening for client connections on ");
        let mut command = isolated(HEXFLEET, self.dir.path());
        command.args(["coordinator", "--nats", &format!("{}{address}", self.login)]);
        command.args(["--listen", "127.0.0.1:0", "--replicas", "3", "--patience", "10m"]);
        Process::start(command.env("HEXFLEET_ADMIN_TOKEN", TOKEN))
    }
}
