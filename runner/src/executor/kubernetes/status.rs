//! What a pod's status says, in words for the user.

use k8s_openapi::api::core::v1::{
    ContainerState, ContainerStateTerminated, ContainerStatus, Pod, PodCondition,
};

use super::spec::{ATTEMPT, CONTROL, PREPARE, SERVICE};
use crate::executor::ExecutorError;

/// These do not pass by themselves.
const HOPELESS: [&str; 4] =
    ["InvalidImageName", "ErrImageNeverPull", "CreateContainerConfigError", "CreateContainerError"];

/// Why a pod has not started, which may yet pass.
pub(super) enum Delay {
    Unscheduled(String),
    Unpulled { why: String, is_control_image: bool },
}

fn containers(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    pod.status
        .iter()
        .flat_map(|status| [&status.init_container_statuses, &status.container_statuses])
        .flatten()
        .flatten()
}

fn state<'a>(pod: &'a Pod, name: &str) -> Option<&'a ContainerState> {
    containers(pod).find(|container| container.name == name)?.state.as_ref()
}

fn condition<'a>(pod: &'a Pod, kind: &str, status: &str) -> Option<&'a PodCondition> {
    pod.status
        .as_ref()?
        .conditions
        .iter()
        .flatten()
        .find(|found| found.type_ == kind && found.status == status)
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
        let waiting = container
            .state
            .as_ref()?
            .waiting
            .as_ref()
            .filter(|waiting| HOPELESS.contains(&words(&waiting.reason)))?;
        Some(format!(
            "Kubernetes cannot start a container from {}: {}",
            container.image,
            words(&waiting.message)
        ))
    });
    let ended = [PREPARE, ATTEMPT].into_iter().find_map(|name| {
        let end = state(pod, name)?.terminated.as_ref().filter(|end| end.exit_code != 0)?;
        Some(format!(
            "its pod failed to start: {}",
            words(&end.message).trim_start_matches("error: ")
        ))
    });
    hopeless.or(ended).or(ended_services(pod).next()).map(ExecutorError::Refused)
}

pub(super) fn delay(pod: &Pod) -> Option<Delay> {
    if let Some(unscheduled) = condition(pod, "PodScheduled", "False") {
        return Some(Delay::Unscheduled(words(&unscheduled.message).to_owned()));
    }
    containers(pod).find_map(|container| {
        let waiting = container.state.as_ref()?.waiting.as_ref()?;
        matches!(words(&waiting.reason), "ErrImagePull" | "ImagePullBackOff").then(|| {
            Delay::Unpulled {
                why: format!(
                    "cannot get the image {} ({})",
                    container.image,
                    words(&waiting.message)
                ),
                is_control_image: matches!(container.name.as_str(), PREPARE | CONTROL),
            }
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
