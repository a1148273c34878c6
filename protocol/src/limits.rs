//! What an operator lets runs ask of one runner.

use std::collections::BTreeMap;
use std::fmt;

use hexfleet_kernel::access::RepositoryPattern;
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
    /// What an admin has limited its credential to. A coordinator fills this in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub credential_limit: Option<CredentialLimit>,
}

/// The only work that the runners with one credential get. An empty list limits nothing. The pool's
/// journal holds it, so it is a stored format.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct CredentialLimit {
    /// An attempt must ask for some of these, and for no others.
    pub labels: BTreeMap<String, String>,
    /// Each repository of the run must match one of these.
    pub repositories: Vec<RepositoryPattern>,
}

impl fmt::Display for CredentialLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let labels: Vec<_> =
            self.labels.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let repositories: Vec<_> = self.repositories.iter().map(ToString::to_string).collect();
        f.write_str(if *self == Self::default() { "any work" } else { "only work" })?;
        if !labels.is_empty() {
            write!(f, " that asks for {}", labels.join(" or "))?;
        }
        if !repositories.is_empty() {
            write!(f, " on {}", repositories.join(" or "))?;
        }
        Ok(())
    }
}

impl CredentialLimit {
    /// Why it rules out an attempt that asks for `labels`, in words that follow the runner's name.
    pub fn refusal(
        &self,
        labels: &BTreeMap<String, String>,
        repositories: &[String],
    ) -> Option<String> {
        let has_labels = !labels.is_empty()
            && labels.iter().all(|(name, value)| self.labels.get(name) == Some(value));
        if !self.labels.is_empty() && !has_labels {
            let own = self.labels.iter().map(|(name, value)| format!("{name}={value}"));
            return Some(format!("has a credential only for the labels {}", text::some_of(own)));
        }
        if self.repositories.is_empty() {
            return None;
        }
        let is_other = |name: &&String| !self.repositories.iter().any(|own| own.matches(name));
        match repositories.iter().find(is_other) {
            Some(other) => Some(format!("has a credential that does not cover {other}")),
            None if repositories.is_empty() => {
                Some("has a credential only for certain repositories".to_owned())
            }
            None => None,
        }
    }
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
