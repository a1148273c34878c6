use serde_json::{Value, json};

use super::{BUSYBOX, Process, Project, eventually, in_repository, text};

/// Where pods reach the tests.
pub(crate) const NODE: &str = "10.200.0.1";

/// The chart, installed in a namespace of its own on the cluster of `tests/deploy/kube`.
pub(crate) struct Release {
    namespace: String,
    /// Holds the values, and Helm's own files.
    operator: Project,
}

impl Release {
    /// The namespace enforces the restricted level.
    pub(crate) fn install(namespace: &str, values: &Value) -> Self {
        Self::install_at("restricted", namespace, values)
    }

    pub(crate) fn install_at(level: &str, namespace: &str, values: &Value) -> Self {
        let inherited = |name| std::env::var(name).expect("run `make test-kube`");
        let operator = Project::new()
            .with("KUBECONFIG", &inherited("KUBECONFIG"))
            .with("PATH", &inherited("PATH"))
            .with("HELM_NAMESPACE", namespace)
            .with("CHART", &in_repository("helm").to_string_lossy());
        let images = json!({
            "image": { "repository": "hexfleet-test-fleet", "tag": "1" },
            "nats": { "image": { "repository": "hexfleet-test-nats", "tag": "1" } },
            "runnerDefaults": { "image": BUSYBOX },
        });
        operator.write("images.json", images.to_string());
        operator.write("values.json", values.to_string());
        let release = Self { namespace: namespace.to_owned(), operator };
        release.kubectl(&format!("create namespace {namespace}"));
        release.kubectl(&format!(
            "label namespace {namespace} pod-security.kubernetes.io/enforce={level}"
        ));
        let keys = super::Model::KEYS.map(|(name, value)| format!("--from-literal {name}={value}"));
        release.kubectl(&format!("create secret generic keys {}", keys.join(" ")));
        release.helm("install hexfleet $CHART -f images.json -f values.json --wait");
        release
    }

    /// Helm bounds its own waits.
    #[track_caller]
    pub(crate) fn helm(&self, arguments: &str) -> String {
        let mut command = self.operator.command("sh");
        Process::start(command.args(["-c", &format!("helm {arguments}")]))
            .succeeds_in_the_end()
            .stdout()
    }

    /// `arguments` pass through a shell.
    #[track_caller]
    pub(crate) fn kubectl(&self, arguments: &str) -> String {
        self.operator.sh(&format!("kubectl -n {} {arguments}", self.namespace))
    }

    pub(crate) fn token(&self) -> String {
        self.kubectl("get secret hexfleet -o jsonpath={.data.admin-token} | base64 -d")
    }

    /// The admin.
    pub(crate) fn project(&self) -> Project {
        let server = format!("http://hexfleet.{}.svc.cluster.local:7420", self.namespace);
        Project::new().with("HEXFLEET_SERVER", &server).with("HEXFLEET_TOKEN", &self.token())
    }

    /// Those of `component`, such as `runner` or `attempt`.
    pub(crate) fn pods(&self, component: &str) -> Vec<Value> {
        let listed =
            self.kubectl(&format!("get pods -o json -l app.kubernetes.io/component={component}"));
        serde_json::from_str::<Value>(&listed).unwrap()["items"].as_array().unwrap().clone()
    }

    /// The pod of the attempt that `status` shows, once it has an address.
    pub(crate) fn pod_of(&self, status: &Value) -> Value {
        eventually("an attempt's pod", || {
            self.pods("attempt").into_iter().find(|pod| {
                let labels = &pod["metadata"]["labels"];
                labels["hexfleet/run"] == status["uuid"]
                    && labels["hexfleet/role"] == "attempt"
                    && pod["status"]["podIP"].is_string()
            })
        })
    }

    pub(crate) fn delete(&self, pod: &Value, flags: &str) {
        self.kubectl(&format!(
            "delete pod {} --wait=false {flags}",
            text(&pod["metadata"]["name"])
        ));
    }

    #[track_caller]
    pub(crate) fn has_no_attempts_left(&self) {
        eventually("attempts' pods to go", || self.pods("attempt").is_empty().then_some(()));
    }
}

impl Drop for Release {
    fn drop(&mut self) {
        let mut script = String::new();
        if std::thread::panicking() {
            script += "kubectl -n $0 get pods; for each in coordinator runner; do
              kubectl -n $0 logs --prefix --tail 15 -l app.kubernetes.io/component=$each; done;";
        }
        script += "kubectl delete namespace $0 --wait=false";
        let _ = self.operator.command("sh").args(["-c", &script, &self.namespace]).status();
    }
}
