//! What a pod's status says, in words for the user.

use k8s_openapi::api::core::v1::{
    ContainerState, ContainerStateTerminated, ContainerStatus, Pod, PodCondition,
};

use super::spec::{ATTEMPT, CONTROL, GATHER, LOOK, PREPARE, SERVICE};
use crate::executor::ExecutorError;

/// Reasons for a container to wait that do not pass by themselves.
const HOPELESS: [&str; 3] = ["InvalidImageName", "ErrImageNeverPull", "CreateContainerConfigError"];
/// What registries say of an image that is not there, or not for us.
const DENIALS: [&str; 4] = ["not found", "unauthorized", "denied", "manifest unknown"];

/// Why a pod has not started, which may yet pass.
pub(super) struct Delay {
    pub(super) why: String,
    /// The container that it is about, if one.
    pub(super) container: String,
    /// Waiting is unlikely to help.
    pub(super) is_denied: bool,
    /// The pool's set-up is at fault and not the run, so another runner may fare better.
    is_pools_fault: bool,
    remedy: &'static str,
}

impl Delay {
    pub(super) fn give_up(self) -> ExecutorError {
        let why = format!("{}; {}", self.why, self.remedy);
        if self.is_pools_fault { ExecutorError::Trouble(why) } else { ExecutorError::Refused(why) }
    }
}

fn containers(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    let statuses = pod.status.iter();
    let lists = statuses.flat_map(|all| [&all.init_container_statuses, &all.container_statuses]);
    lists.flatten().flatten()
}

fn state<'a>(pod: &'a Pod, name: &str) -> Option<&'a ContainerState> {
    containers(pod).find(|container| container.name == name)?.state.as_ref()
}

fn condition<'a>(pod: &'a Pod, kind: &str, status: &str) -> Option<&'a PodCondition> {
    let conditions = pod.status.as_ref()?.conditions.as_ref()?;
    conditions.iter().find(|found| found.type_ == kind && found.status == status)
}

fn words(text: &Option<String>) -> &str {
    text.as_deref().unwrap_or_default().trim()
}

pub(super) fn control_is_running(pod: &Pod) -> bool {
    state(pod, CONTROL).is_some_and(|state| state.running.is_some())
}

pub(super) fn attempt_end(pod: &Pod) -> Option<&ContainerStateTerminated> {
    state(pod, ATTEMPT)?.terminated.as_ref()
}

pub(super) fn ran_out_of_memory(pod: &Pod) -> bool {
    attempt_end(pod).is_some_and(|end| words(&end.reason) == "OOMKilled")
}

/// Why the cluster has taken the pod away, if it has. Another attempt may fare better.
pub(super) fn disruption(pod: &Pod) -> Option<ExecutorError> {
    let status = pod.status.as_ref()?;
    let why = match (condition(pod, "DisruptionTarget", "True"), words(&status.reason)) {
        (_, "Evicted") => format!("was evicted: {}", words(&status.message)),
        (Some(found), _) => {
            format!("was evicted ({}): {}", words(&found.reason), words(&found.message))
        }
        _ if pod.metadata.deletion_timestamp.is_some() => "was deleted".to_owned(),
        (None, reason) if words(&status.phase) == "Failed" && !reason.is_empty() => {
            format!("was ended by its node ({reason}): {}", words(&status.message))
        }
        _ => return None,
    };
    Some(ExecutorError::Trouble(format!("its pod {why}")))
}

/// Why the pod will never be ready.
pub(super) fn failure_to_start(pod: &Pod) -> Option<ExecutorError> {
    let hopeless = containers(pod).find_map(|container| {
        let waiting = container.state.as_ref()?.waiting.as_ref()?;
        let (image, said) = (&container.image, words(&waiting.message));
        let why = format!("Kubernetes cannot start a container from {image}: {said}");
        HOPELESS.contains(&words(&waiting.reason)).then_some(why)
    });
    let ended = [PREPARE, LOOK, GATHER, ATTEMPT].into_iter().find_map(|name| {
        let end = state(pod, name)?.terminated.as_ref().filter(|end| end.exit_code != 0)?;
        let said = words(&end.message).trim_start_matches("error: ");
        Some(format!("its pod failed to start: {said}"))
    });
    if let Some(why) = hopeless.or(ended).or(ended_services(pod).next()) {
        return Some(ExecutorError::Refused(why));
    }
    let gave_up = state(pod, CONTROL)?.terminated.is_some();
    gave_up.then(|| ExecutorError::trouble("its pod gave up waiting for the runner"))
}

pub(super) fn delay(pod: &Pod) -> Option<Delay> {
    if let Some(unscheduled) = condition(pod, "PodScheduled", "False") {
        let said = words(&unscheduled.message);
        let is_too_large = said.contains("Insufficient");
        return Some(Delay {
            why: format!("no node takes its pod ({said})"),
            container: String::new(),
            is_denied: false,
            is_pools_fault: !is_too_large,
            remedy: if is_too_large {
                "lower `sandbox.cpus` or `sandbox.memory`, or if the cluster is full, add a node or lower the pool's slots"
            } else {
                "correct the pool's node selector, affinity or tolerations"
            },
        });
    }
    containers(pod).find_map(|container| {
        let waiting = container.state.as_ref()?.waiting.as_ref()?;
        let (image, said) = (&container.image, words(&waiting.message));
        let (why, remedy) = match words(&waiting.reason) {
            "ErrImagePull" | "ImagePullBackOff" => (
                format!("cannot get the image {image} ({said})"),
                "correct its name, or give the pool an image pull secret",
            ),
            "CreateContainerError" => {
                (format!("cannot start a container from {image} ({said})"), "see the pod's events")
            }
            _ => return None,
        };
        let is_denied = DENIALS.iter().any(|denial| said.to_lowercase().contains(denial));
        Some(Delay {
            why,
            container: container.name.clone(),
            is_denied,
            is_pools_fault: matches!(container.name.as_str(), PREPARE | CONTROL),
            remedy,
        })
    })
}

/// The services that have ended, and how. Kubernetes starts them again.
pub(super) fn ended_services(pod: &Pod) -> impl Iterator<Item = String> {
    containers(pod).filter_map(|container| {
        let (_, name) = container.name.strip_prefix(SERVICE)?.split_once('-')?;
        let end = container.last_state.as_ref()?.terminated.as_ref()?;
        let how = format!("{}, with code {}", words(&end.reason), end.exit_code);
        Some(format!(
            "the service `{name}` ended, or was not ready in time ({how}). It said: {}",
            words(&end.message)
        ))
    })
}
