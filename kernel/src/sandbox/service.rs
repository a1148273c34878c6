//! `sandbox.services`.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::network::is_label;
use super::{Sandbox, is_image_name, is_variable_name};
use crate::schema::Word;
use crate::source::{Problem, or_empty};

const MAX_SERVICES: usize = 8;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Service {
    pub image: String,
    #[serde(default, deserialize_with = "or_empty")]
    #[schemars(with = "BTreeMap<String, Word>")]
    pub env: BTreeMap<String, String>,
    /// Replaces the image's own command, as the arguments of `docker run IMAGE` do.
    #[serde(default, deserialize_with = "or_empty")]
    #[schemars(with = "Vec<Word>")]
    pub command: Vec<String>,
    /// A uid, in place of the image's own user. Kubernetes runs no service as root.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<u32>,
    /// Run in the service's container until it passes. Only then does the attempt begin.
    #[serde(default, deserialize_with = "or_empty")]
    #[schemars(with = "Vec<Word>")]
    pub ready: Vec<String>,
}

pub(super) fn problems(sandbox: &Sandbox, owner: &[&str]) -> Vec<Problem> {
    let wrong = |(position, (name, service)): (usize, (&str, &Service))| {
        let (what, help) = if position >= MAX_SERVICES {
            (format!("is more than the {MAX_SERVICES} that a sandbox may have"), "remove some")
        } else if !is_label(name) {
            ("has no host name".to_owned(), "use letters, digits and `-`")
        } else if !is_image_name(&service.image) {
            ("has no image name".to_owned(), "write it as for `docker pull`, such as `postgres:17`")
        } else if !service.env.keys().all(|name| is_variable_name(name)) {
            ("has a key in `env` that is not a variable's name".to_owned(), "write NAME: value")
        } else {
            return None;
        };
        let path = [owner, &["sandbox", "services", name]].concat();
        Some(Problem::at(&path, format!("the service `{name}` {what}")).help(help))
    };
    sandbox.services().enumerate().filter_map(wrong).collect()
}
