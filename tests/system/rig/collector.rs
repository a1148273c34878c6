use std::collections::BTreeMap;

use serde_json::Value;
use tempfile::TempDir;

use super::{Process, eventually, in_repository, isolated, text};

/// `tests/rigs/otlp-receiver`.
pub(crate) struct Collector {
    _server: Process,
    pub(crate) http: String,
    pub(crate) grpc: String,
    dir: TempDir,
}

impl Collector {
    pub(crate) fn start() -> Self {
        Self::on_port("0")
    }

    pub(crate) fn on_port(port: &str) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let mut command = isolated("test-python", dir.path());
        let mut server = Process::start(
            command.arg(in_repository("tests/rigs/otlp-receiver")).args(["spans", port]),
        );
        Self {
            http: server.wait_for("http="),
            grpc: server.wait_for("grpc="),
            _server: server,
            dir,
        }
    }

    pub(crate) fn received(&self) -> String {
        fs_err::read_to_string(self.dir.path().join("spans")).unwrap_or_default()
    }

    /// The spans of a run's trace, by their paths from the root, once there are `count`. A span whose
    /// parent has not come has a path that starts with `?`.
    #[track_caller]
    pub(crate) fn tree(&self, status: &Value, count: usize) -> Vec<(String, Value)> {
        let spans = eventually("spans", || {
            let all: Vec<Value> = self
                .received()
                .lines()
                .filter_map(|line| serde_json::from_str(line).ok())
                .collect();
            let own = all.into_iter().filter(|span| span["trace"] == status["trace_id"]);
            Some(own.map(|span| (text(&span["id"]).to_owned(), span)).collect::<BTreeMap<_, _>>())
                .filter(|spans| spans.len() >= count)
        });
        let mut tree: Vec<_> =
            spans.values().map(|span| (path(span, &spans), span.clone())).collect();
        tree.sort_by(|a, b| a.0.cmp(&b.0));
        tree
    }
}

fn path(span: &Value, spans: &BTreeMap<String, Value>) -> String {
    let above = match text(&span["parent"]) {
        "" => String::new(),
        parent => spans.get(parent).map_or("?".to_owned(), |parent| path(parent, spans)) + " > ",
    };
    above + text(&span["name"])
}
