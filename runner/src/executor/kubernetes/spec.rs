//! An attempt as a pod. It passes the restricted Pod Security level, and holds no secret.

use hexfleet_kernel::attempt::Intent;
use hexfleet_kernel::run::PREPARE_BOUND;
use hexfleet_kernel::sandbox::{Network, Service};
use hexfleet_protocol::blobs::Hasher;
use hexfleet_protocol::to_json;
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};
use uuid::Uuid;

use super::KubernetesSettings;
use crate::control::{self, CONTROL_ARGUMENT};
use crate::executor::{EGRESS, HOME, SHIM_PATH, UNPRIVILEGED, WORKSPACE, resources, tools};
use crate::shim::modes;
use crate::shim::user::{USER, USER_FILES};
use crate::shim::variables::TOOLS;

pub(super) const RUNNER_LABEL: &str = "hexfleet/runner";
pub(super) const PREPARE: &str = "prepare";
pub(super) const LOOK: &str = "look-around";
pub(super) const GATHER: &str = "gather";
pub(super) const CONTROL: &str = "control";
pub(super) const ATTEMPT: &str = "attempt";
/// Starts a service's container's name. Its position and its own name follow.
pub(super) const SERVICE: &str = "service-";
const READY_SECONDS: u32 = 120;
/// Kubernetes counts a deadline in 32 bits.
const LONGEST_SECONDS: u64 = i32::MAX as u64;

/// A label holds up to 63 characters.
pub(super) fn runner_label(settings: &KubernetesSettings) -> String {
    format!("{:.32}", Hasher::of(settings.runner.as_str().as_bytes()))
}

pub(super) fn control_command(mode: &str) -> [&str; 3] {
    ["hexfleet", CONTROL_ARGUMENT, mode]
}

pub(super) fn attempt_pod(intent: &Intent, image: &str, settings: &KubernetesSettings) -> Value {
    let (sandbox, (cpus, memory)) = (&intent.sandbox, resources(intent, &settings.limits));
    let limits =
        json!({ "cpu": format!("{}m", cpus.thousandths), "memory": memory.bytes.to_string() });
    // An agent mostly waits for its model, so only what a sandbox states is reserved.
    let modest = json!({ "cpu": format!("{}m", cpus.thousandths.min(100)), "memory": memory.bytes.min(256 << 20).to_string() });
    let pick = |is_stated: bool, key: &str| if is_stated { &limits[key] } else { &modest[key] };
    let requests = json!({ "cpu": pick(sandbox.cpus.is_some(), "cpu"), "memory": pick(sandbox.memory.is_some(), "memory") });
    let attempt = json!({ "resources": { "requests": requests, "limits": limits } });

    let is_closed = *sandbox.network() != Network::Open;
    let mut pod = pod(intent, "attempt", is_closed, supervised(image, &[], attempt), settings);
    add_to_image(&mut pod, intent, image, settings);
    let beside = json!({ "requests": modest, "limits": limits });
    let services = sandbox
        .services()
        .enumerate()
        .map(|(position, (name, service))| service_container(position, name, service, &beside));
    merge(&mut pod["spec"]["initContainers"], services.collect());
    let names: Vec<_> = sandbox.services().map(|(name, _)| name.to_ascii_lowercase()).collect();
    if !names.is_empty() {
        merge(&mut pod["spec"]["hostAliases"], json!([{ "ip": "127.0.0.1", "hostnames": names }]));
    }
    based_on(&settings.template, pod)
}

/// Gives the attempt's user a name, and brings in those of the agents' programs that `image` lacks.
fn add_to_image(pod: &mut Value, intent: &Intent, image: &str, settings: &KubernetesSettings) {
    let programs = match intent.agent().map(|agent| agent.worker.kind) {
        Some(kind) if kind.is_agent_cli() => [&tools::BASICS[..], &[kind.name()]].concat(),
        // A `command` or an `acp` worker may call any of them.
        Some(_) => tools::all_programs(),
        None => tools::BASICS.to_vec(),
    };
    let report = mount(control::IMAGE_FOLDER, modes::IMAGE_REPORT, false);
    let look = json!({
        "command": ([&[SHIM_PATH, modes::LOOK_AROUND], &programs[..]].concat()),
        "resources": small(),
        "volumeMounts": [mount("shim", SHIM_PATH, true), report],
    });
    let mut steps = vec![container(LOOK, image, look)];
    let user_file =
        |name| mount(&format!("{}/{name}", control::IMAGE_FOLDER), &format!("/etc/{name}"), true);
    let mut mounts = USER_FILES.map(user_file).to_vec();

    if let Some(agents) = settings.agents_image.as_ref().filter(|&agents| agents != image) {
        let script =
            format!("set -- {TOOLS} $(cat {}/lacks)\n{}", modes::IMAGE_REPORT, tools::GATHER);
        let gather = json!({
            "command": ["sh", "-c", literal(&script)],
            "resources": small(),
            "volumeMounts": [report, mount(control::AGENTS_FOLDER, tools::AGENTS, false)],
        });
        steps.push(container(GATHER, agents, gather));
        mounts.push(mount(control::AGENTS_FOLDER, tools::AGENTS, true));
        mounts.push(mount(control::PROFILE_FILE, crate::shim::variables::PROFILE, true));
    }
    let env = ["USER", "LOGNAME"].map(|name| json!({ "name": name, "value": USER }));
    let attempt = json!({ "name": ATTEMPT, "env": env, "volumeMounts": mounts });
    merge(&mut pod["spec"], json!({ "initContainers": steps, "containers": [attempt] }));
}

/// `part` is a path in the volume that the pod's containers share.
fn mount(part: &str, at: &str, read_only: bool) -> Value {
    json!({ "name": "pod", "subPath": part, "mountPath": at, "readOnly": read_only })
}

/// Kubernetes would expand `$(NAME)`.
fn literal(text: impl AsRef<str>) -> String {
    text.as_ref().replace('$', "$$")
}

pub(super) fn proxy_pod(intent: &Intent, settings: &KubernetesSettings) -> Value {
    let own =
        json!({ "resources": small(), "volumeMounts": [{ "name": "tmp", "mountPath": EGRESS }] });
    let main = supervised(&settings.control_image, &[modes::RELAY], own);
    based_on(&settings.template, pod(intent, "proxy", false, main, settings))
}

fn pod(
    intent: &Intent,
    role: &str,
    is_closed: bool,
    main: Value,
    settings: &KubernetesSettings,
) -> Value {
    let owners = settings
        .owner
        .iter()
        .map(|(name, uid)| json!({ "apiVersion": "v1", "kind": "Pod", "name": name, "uid": uid, "controller": true }));
    let own = |name, mode| {
        let mounts = json!([{ "name": "pod", "mountPath": control::ROOT }]);
        let more = json!({ "command": control_command(mode), "resources": small(), "volumeMounts": mounts });
        container(name, &settings.control_image, more)
    };
    json!({
        "metadata": {
            "name": format!("hexfleet-{role}-{:.8}-{}-{:.5}", intent.run.to_string(), intent.attempt.0, Uuid::new_v4().to_string()),
            "labels": {
                "app.kubernetes.io/managed-by": "hexfleet",
                "hexfleet/role": role,
                "hexfleet/network": if is_closed { "closed" } else { "open" },
                "hexfleet/run": intent.run,
                RUNNER_LABEL: runner_label(settings),
            },
            "annotations": {
                "hexfleet/run-id": intent.alias,
                "hexfleet/attempt": intent.attempt,
                "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
            },
            "ownerReferences": Value::from_iter(owners),
        },
        "spec": {
            "restartPolicy": "Never",
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "terminationGracePeriodSeconds": 1,
            "activeDeadlineSeconds": intent.bound.saturating_add(PREPARE_BOUND * 2).as_secs().min(LONGEST_SECONDS),
            "volumes": [{ "name": "pod", "emptyDir": {} }, { "name": "tmp", "emptyDir": { "medium": "Memory" } }],
            "initContainers": [own(PREPARE, if is_closed { control::PREPARE_CLOSED } else { control::PREPARE })],
            // In this order, `control` does not use its patience up while the other's image is pulled.
            "containers": [main, own(CONTROL, control::WAIT)],
        },
    })
}

/// The container whose first process is the shim.
fn supervised(image: &str, mode: &[&str], more: Value) -> Value {
    let [workspace, home] = control::FOLDERS;
    let link = modes::CONTROL_SOCKET.rsplit_once('/').map_or("", |(folder, _)| folder);
    let mut own = json!({
        "command": ([&[SHIM_PATH, modes::JOIN], mode].concat()),
        "workingDir": WORKSPACE,
        "env": [{ "name": "HOME", "value": HOME }],
        "volumeMounts": [
            mount(workspace, WORKSPACE, false),
            mount(home, HOME, false),
            mount("shim", SHIM_PATH, true),
            mount("link", link, true),
            { "name": "tmp", "mountPath": "/tmp" },
        ],
    });
    merge(&mut own, more);
    container(ATTEMPT, image, own)
}

/// A service is a native sidecar: it is ready before the attempt starts, and ends after it.
fn service_container(position: usize, name: &str, service: &Service, resources: &Value) -> Value {
    let env =
        service.env.iter().map(|(name, value)| json!({ "name": name, "value": literal(value) }));
    let probe = json!({
        "exec": { "command": Value::from_iter(service.ready.iter().map(literal)) },
        "periodSeconds": 1,
        "timeoutSeconds": 10,
        "failureThreshold": READY_SECONDS,
    });
    let own = json!({
        "restartPolicy": "Always",
        "args": Value::from_iter(service.command.iter().map(literal)),
        "env": Value::from_iter(env),
        "startupProbe": (!service.ready.is_empty()).then_some(probe),
        "securityContext": { "runAsUser": service.user },
        "resources": resources,
    });
    let name = format!("{SERVICE}{position}-{:.50}", name.to_ascii_lowercase());
    container(name.trim_end_matches('-'), &service.image, own)
}

fn container(name: &str, image: &str, more: Value) -> Value {
    let mut container = json!({
        "name": name,
        "image": image,
        "imagePullPolicy": "IfNotPresent",
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": { "allowPrivilegeEscalation": false, "capabilities": { "drop": ["ALL"] } },
    });
    merge(&mut container, more);
    container
}

fn small() -> Value {
    json!({ "requests": { "cpu": "10m", "memory": "32Mi" }, "limits": { "cpu": "1", "memory": "1Gi" } })
}

/// The template may choose the user and the size of the disk. Of all else, what the executor relies on wins.
fn based_on(template: &Value, own: Value) -> Value {
    let security = json!({
        "runAsNonRoot": true,
        "runAsUser": UNPRIVILEGED.uid,
        "runAsGroup": UNPRIVILEGED.gid,
        "seccompProfile": { "type": "RuntimeDefault" },
    });
    let volume = json!({ "name": "pod", "emptyDir": { "sizeLimit": "50Gi" } });
    let defaults = json!({ "spec": { "securityContext": security, "volumes": [volume] } });
    // Our own containers come before the template's, since containers start in order.
    let mut pod = own.clone();
    for layer in [defaults, template.clone(), own] {
        merge(&mut pod, layer);
    }
    pod
}

/// Goes through text, as the client does. Reading a `Value` would compile a second parser for all
/// of a pod's types.
pub(super) fn parse(pod: &Value) -> Result<Pod, String> {
    serde_json::from_str(&pod.to_string()).map_err(|error| {
        // The position is in a text that the user never sees.
        error.to_string().replace(&format!(" at line 1 column {}", error.column()), "")
    })
}

/// The client would drop a key that it does not know, such as a misspelt `runtimeClassName`.
pub(super) fn check_template(template: &Value) -> Result<(), String> {
    fn lost(given: &Value, kept: &Value) -> Option<String> {
        match given {
            Value::Object(map) => {
                let mut set = map.iter().filter(|(_, value)| !value.is_null());
                set.find_map(|(key, value)| match kept.get(key) {
                    Some(kept) => lost(value, kept),
                    None => Some(key.clone()),
                })
            }
            Value::Array(items) => {
                items.iter().enumerate().find_map(|(n, item)| lost(item, &kept[n]))
            }
            _ => None,
        }
    }
    let kept = serde_json::from_slice(&to_json(&parse(template)?)).expect("it was written as JSON");
    lost(template, &kept).map_or(Ok(()), |key| Err(format!("it has the unknown key `{key}`")))
}

/// Maps merge by key, and lists of maps by whatever identifies their items.
fn merge(under: &mut Value, over: Value) {
    match (under, over) {
        (Value::Object(under), Value::Object(over)) => {
            for (key, value) in over {
                merge(under.entry(key).or_insert(Value::Null), value);
            }
        }
        (Value::Array(under), Value::Array(over)) if over.iter().all(Value::is_object) => {
            let identity = |item: &Value| {
                ["mountPath", "name"].iter().find_map(|key| item.get(key)).unwrap_or(item).clone()
            };
            for item in over {
                match under.iter_mut().find(|known| identity(known) == identity(&item)) {
                    Some(known) => merge(known, item),
                    None => under.push(item),
                }
            }
        }
        (under, over) => *under = over,
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_sandbox_and_a_template_make_one_pod() {
        let intent = json!({
            "run": Uuid::nil(), "alias": "run", "graph": "g", "node": "a", "attempt": "att_1", "bound_ms": u64::MAX, "prefix": "",
            "work": { "command": { "steps": [], "mode": "ordered" } },
            "sandbox": {
                "memory": "1g", "network": "none", "env": { "PLAIN": "not-in-the-pod" },
                "services": { "DB": { "image": "db", "user": 999, "env": { "A": "$(B)" } } },
            },
        });
        let template = json!({ "spec": {
            "automountServiceAccountToken": true,
            "nodeSelector": { "pool": "agents" },
            "securityContext": { "runAsUser": 1234 },
            "containers": [{ "name": "attempt", "env": [{ "name": "SSL_CERT_FILE", "value": "/ca" }] }],
        } });
        assert_eq!(check_template(&template), Ok(()));
        assert!(
            check_template(&json!({ "spec": { "runtimeClass": "gvisor" } }))
                .unwrap_err()
                .contains("`runtimeClass`")
        );
        let mistyped = check_template(&json!({ "spec": { "hostname": 1 } })).unwrap_err();
        assert_eq!(mistyped, "invalid type: integer `1`, expected a string");
        let settings = KubernetesSettings {
            runner: "runner".parse().unwrap(),
            image: None,
            agents_image: None,
            control_image: "hexfleet".to_owned(),
            template,
            owner: None,
            schedule_timeout: Duration::ZERO,
            proxy: None,
            limits: Default::default(),
        };
        let pod = attempt_pod(&serde_json::from_value(intent).unwrap(), "tools", &settings);
        parse(&pod).unwrap();

        let (spec, attempt, service) =
            (&pod["spec"], &pod["spec"]["containers"][0], &pod["spec"]["initContainers"][2]);
        assert_eq!(spec["initContainers"][1]["name"], LOOK);
        assert_eq!(pod["metadata"]["labels"]["hexfleet/network"], "closed");
        assert_eq!(
            json!([
                spec["automountServiceAccountToken"],
                spec["nodeSelector"]["pool"],
                spec["securityContext"]["runAsUser"]
            ]),
            json!([false, "agents", 1234])
        );
        assert_eq!(
            attempt["resources"]["requests"],
            json!({ "cpu": "100m", "memory": "1073741824" })
        );
        let names = [0, 1, 2, 3].map(|place| &attempt["env"][place]["name"]);
        assert_eq!(
            json!([attempt["image"], names]),
            json!(["tools", ["HOME", "USER", "LOGNAME", "SSL_CERT_FILE"]])
        );
        assert_eq!(
            json!([
                service["name"],
                service["env"][0]["value"],
                spec["hostAliases"][0]["hostnames"]
            ]),
            json!(["service-0-db", "$$(B)", ["db"]])
        );
        assert!(!pod.to_string().contains("not-in-the-pod"));
    }
}
