use std::ops::Range;
use std::process::Command;

use tempfile::TempDir;

use super::fleet::credential;
use super::{
    BASE_IMAGE, BUSYBOX, HEXFLEET, Project, TOKEN, docker, docker_socket, eventually,
    in_repository, programs,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fault {
    Kill,
    Pause,
    Partition,
    /// With SIGTERM.
    Restart,
}

/// A container, by the last number of its address.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Node(pub(crate) u8);

/// A fleet as it is deployed, with `deploy/nats-cluster.conf`. Each process has a container, on a
/// network of their own. Attempts run in busybox, on the host's network.
pub(crate) struct Cluster {
    name: String,
    subnet: String,
    config: TempDir,
}

impl Cluster {
    pub(crate) const NATS: Range<u8> = 10..13;
    pub(crate) const COORDINATORS: Range<u8> = 13..15;
    pub(crate) const RUNNERS: Range<u8> = 15..18;

    pub(crate) fn start(lease: &str) -> Self {
        Self::with(lease, |config| config)
    }

    /// With `deploy/nats.conf` as `edit` leaves it.
    pub(crate) fn with(lease: &str, edit: fn(String) -> String) -> Self {
        let name = format!("hexfleet-test-{:08x}", fastrand::u32(..));
        let subnet = eventually("a free subnet", || {
            let subnet = format!("10.213.{}", fastrand::u8(..));
            let create = ["network", "create", "--subnet", &format!("{subnet}.0/24"), &name];
            Command::new("docker").args(create).output().unwrap().status.success().then_some(subnet)
        });
        let cluster = Self { name, subnet, config: tempfile::tempdir().unwrap() };

        let nats = cluster.addresses("nats", Self::NATS, 4222);
        let login =
            |args: &[&str]| credential(cluster.config.path(), &[args, &["--nats", &nats]].concat());
        let for_coordinators = login(&["coordinator", "--coordinator"]);
        let for_runners: Vec<_> = Self::RUNNERS.map(|n| login(&[&format!("runner-{n}")])).collect();
        for file in ["nats.conf", "nats-cluster.conf"] {
            let config = fs_err::read_to_string(in_repository("deploy").join(file)).unwrap();
            fs_err::write(cluster.config.path().join(file), edit(config)).unwrap();
        }

        let routes: Vec<_> = Self::NATS
            .map(|n| format!(r#""nats://route:1pw@{}:6222""#, cluster.address(Node(n))))
            .collect();
        let variables = format!(r#"NATS_ROUTE_PASSWORD="1pw" NATS_ROUTES=[{}]"#, routes.join(","));
        for n in Self::NATS {
            cluster.run(
                n,
                &format!(
                    "env GOMAXPROCS=1 NATS_NAME=n{n} {variables} /nats-server --config /config/nats-cluster.conf"
                ),
            );
        }
        for n in Self::COORDINATORS {
            cluster.run(n, &format!(
                "/hexfleet coordinator --nats {for_coordinators} --listen 0.0.0.0:7420 --replicas 3 --lease {lease}"
            ));
        }
        for (n, nats) in Self::RUNNERS.zip(for_runners) {
            let server = cluster.server();
            cluster.run(n, &format!(
                "/hexfleet runner --nats {nats} --server {server} --name runner-{n} --dir /data \
                 --image {BUSYBOX} --network host --label node={n}"
            ));
        }
        cluster.await_health();
        cluster
    }

    fn run(&self, n: u8, command: &str) {
        let (container, address) = (self.container(Node(n)), self.address(Node(n)));
        let nats_server = programs().join("nats-server").canonicalize().unwrap();
        let volumes = [
            format!("--volume={HEXFLEET}:/hexfleet:ro"),
            format!("--volume={}:/nats-server:ro", nats_server.display()),
            format!("--volume={}:/config:ro", self.config.path().display()),
            format!("--volume={}:/var/run/docker.sock", docker_socket()),
        ];
        // The client's config may hold a proxy, which knows nothing of this network.
        let options = format!(
            "--detach --init --restart on-failure --name {container} --network {} --ip {address} \
             --volume /data --volume /var/lib/nats --env HEXFLEET_ADMIN_TOKEN={TOKEN} --env NO_PROXY=* --env no_proxy=* {BASE_IMAGE} {command}",
            self.name
        );
        let args = volumes.iter().map(String::as_str).chain(options.split(' '));
        docker(&["run"].into_iter().chain(args).collect::<Vec<_>>());
    }

    /// Removes a runner's credential, and has every NATS node heed that.
    pub(crate) fn revoke(&self, Node(n): Node) {
        credential(self.config.path(), &[&format!("runner-{n}"), "--revoke"]);
        for n in Self::NATS {
            docker(&["kill", "--signal", "HUP", &self.container(Node(n))]);
        }
    }

    pub(crate) fn container(&self, Node(n): Node) -> String {
        format!("{}-{n}", self.name)
    }

    fn address(&self, Node(n): Node) -> String {
        format!("{}.{n}", self.subnet)
    }

    fn addresses(&self, scheme: &str, nodes: Range<u8>, port: u16) -> String {
        let urls = nodes.map(|n| format!("{scheme}://{}:{port}", self.address(Node(n))));
        urls.collect::<Vec<_>>().join(",")
    }

    /// Of both coordinators.
    pub(crate) fn server(&self) -> String {
        self.addresses("http", Self::COORDINATORS, 7420)
    }

    pub(crate) fn project(&self) -> Project {
        Project::new().with("HEXFLEET_SERVER", &self.server()).with("HEXFLEET_TOKEN", TOKEN)
    }

    /// Waits until each coordinator has the journal and hears every runner. Returns the leader.
    pub(crate) fn await_health(&self) -> Node {
        let leads = |n: u8| {
            let server = self.addresses("http", n..n + 1, 7420);
            let metrics = super::get(&format!("{server}/metrics"))?.1;
            let (status, _) = super::get(&format!("{server}/readyz"))?;
            (status == 200 && metrics.contains("hexfleet_runners 3\n"))
                .then(|| metrics.contains("hexfleet_leader 1\n"))
        };
        eventually("the cluster to be in good health", || {
            let leading: Vec<_> = Self::COORDINATORS.map(leads).collect::<Option<_>>()?;
            Self::COORDINATORS.zip(leading).find(|(_, leads)| *leads).map(|(n, _)| Node(n))
        })
    }

    /// The NATS node that leads the journal's stream.
    pub(crate) fn journal_leader(&self) -> Node {
        let said = Self::NATS.flat_map(|n| {
            let log = self.log(Node(n));
            let won = log
                .lines()
                .rfind(|line| line.contains("new stream leader for 'hexfleet > HEXFLEET_JOURNAL'"));
            won.map(|line| (line.split_once("] ").unwrap().1.to_owned(), n))
        });
        Node(said.max().unwrap().1)
    }

    pub(crate) fn log(&self, node: Node) -> String {
        let output = Command::new("docker").args(["logs", &self.container(node)]).output().unwrap();
        String::from_utf8_lossy(&output.stderr).into_owned()
    }

    pub(crate) fn strike(&self, node: Node, fault: Fault) {
        let container = &self.container(node);
        match fault {
            Fault::Kill => insist(&["kill", container]),
            Fault::Pause => insist(&["pause", container]),
            Fault::Partition => insist(&["network", "disconnect", &self.name, container]),
            Fault::Restart => insist(&["stop", container]),
        }
    }

    pub(crate) fn heal(&self, node: Node, fault: Fault) {
        let (container, address) = (&self.container(node), &self.address(node));
        match fault {
            Fault::Kill | Fault::Restart => insist(&["start", container]),
            Fault::Pause => insist(&["unpause", container]),
            Fault::Partition => {
                insist(&["network", "connect", "--ip", address, &self.name, container])
            }
        }
    }
}

/// A process that finds no NATS at its start exits, and Docker refuses much while it restarts one.
fn insist(args: &[&str]) {
    eventually(&format!("docker {args:?}"), || {
        Command::new("docker").args(args).output().unwrap().status.success().then_some(())
    });
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let nodes = (Self::NATS.start..Self::RUNNERS.end).map(Node);
        for node in nodes.clone().filter(|_| std::thread::panicking()) {
            eprintln!(
                "--- {node:?}\n{}",
                hexfleet_kernel::text::head_and_tail(&self.log(node), 6000)
            );
        }
        let containers = nodes.map(|node| self.container(node));
        let _ =
            Command::new("docker").args(["rm", "--force", "--volumes"]).args(containers).output();
        let _ = Command::new("docker").args(["network", "rm", &self.name]).output();
    }
}
