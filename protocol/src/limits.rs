//! What an operator lets runs ask of one runner.

use hexfleet_kernel::sandbox::{Cpus, Memory, Sandbox};
use hexfleet_kernel::text;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

/// An empty list allows everything. In a pattern, `*` stands for any text.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Limits {
    pub max_cpus: Option<Cpus>,
    pub max_memory: Option<Memory>,
    pub allowed_images: Vec<String>,
    pub allowed_repositories: Vec<String>,
    /// It runs reviewers' checks even though it has no containers.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub unconfined_checks: bool,
    /// It builds images from projects' Dockerfiles and dev containers.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub allow_build: bool,
}

impl Limits {
    /// What of `sandbox` goes too far. `own_image` is always allowed.
    pub fn refusal(&self, sandbox: &Sandbox, own_image: Option<&str>) -> Option<String> {
        if let Some(max) = self.max_cpus.filter(|&max| sandbox.cpus > Some(max)) {
            return Some(format!("allows `sandbox.cpus` up to {}", String::from(max)));
        }
        if let Some(max) = self.max_memory.filter(|&max| sandbox.memory > Some(max)) {
            return Some(format!("allows `sandbox.memory` up to {}", text::size(max.bytes)));
        }
        sandbox
            .images()
            .filter(|&image| Some(image) != own_image)
            .find_map(|image| self.refusal_of_image(image))
    }

    pub fn refusal_of_image(&self, image: &str) -> Option<String> {
        if allows(&self.allowed_images, image) {
            return None;
        }
        Some(format!(
            "does not allow the image {image}, only {}",
            text::some_of(&self.allowed_images)
        ))
    }

    pub fn allows_repository(&self, url: &str) -> bool {
        allows(&self.allowed_repositories, url)
    }
}

/// No patterns allow everything.
pub fn allows(patterns: &[String], name: &str) -> bool {
    patterns.is_empty() || patterns.iter().any(|pattern| WildMatch::new(pattern).matches(name))
}
