//! A runner's flags for `--executor kubernetes`.

use std::path::PathBuf;
use std::time::Duration;

use hexfleet_kernel::RunnerName;
use hexfleet_kernel::plan::MAX_SOURCE_BYTES;
use hexfleet_ops::project::UserFile;
use hexfleet_protocol::limits::Limits;
use hexfleet_runner::{KubernetesSettings, Proxy};
use serde_json::{Map, Value};

use crate::error::{Result, refuse};

#[derive(clap::Args)]
#[command(next_help_heading = "Options for --executor kubernetes")]
pub(super) struct PodArgs {
    /// An image with this very hexfleet, which moves files in and out of each pod
    #[arg(long, env = "HEXFLEET_CONTROL_IMAGE", value_name = "IMAGE")]
    control_image: Option<String>,
    /// A part of a pod, in JSON, on which every attempt's is based
    #[arg(long, env = "HEXFLEET_POD_TEMPLATE", value_name = "FILE")]
    pod_template: Option<PathBuf>,
    /// The runner's own pod. Attempts' pods are deleted with it
    #[arg(long, env = "HEXFLEET_OWNER_POD", value_name = "NAME:UID", value_parser = parse_owner)]
    owner_pod: Option<(String, String)>,
    /// How long a pod may wait for a node, or for room in a quota
    #[arg(long, env = "HEXFLEET_SCHEDULE_TIMEOUT", value_name = "DURATION", default_value = "5m", value_parser = humantime::parse_duration)]
    schedule_timeout: Duration,
}

fn parse_owner(text: &str) -> Result<(String, String), &'static str> {
    text.split_once(':')
        .map(|(name, uid)| (name.to_owned(), uid.to_owned()))
        .ok_or("write it as NAME:UID")
}

impl PodArgs {
    pub(super) fn settings(
        &self,
        runner: RunnerName,
        image: Option<String>,
        agents_image: Option<String>,
        proxy: Option<Proxy>,
        limits: Limits,
    ) -> Result<KubernetesSettings> {
        let Some(control_image) = self.control_image.clone() else {
            return refuse(
                "--executor kubernetes needs --control-image; give the image that has this hexfleet",
            );
        };
        let template: Map<_, _> = match &self.pod_template {
            Some(path) => serde_json::from_str(&UserFile::open(path, MAX_SOURCE_BYTES)?.text()?)
                .or_else(|error| {
                    refuse(format!(
                        "{} must be JSON, such as {{\"spec\": {{}}}}: {error}",
                        path.display()
                    ))
                })?,
            None => Map::new(),
        };
        let (template, owner, schedule_timeout) =
            (Value::Object(template), self.owner_pod.clone(), self.schedule_timeout);
        Ok(KubernetesSettings {
            runner,
            image,
            agents_image,
            control_image,
            template,
            owner,
            schedule_timeout,
            proxy,
            limits,
        })
    }
}
