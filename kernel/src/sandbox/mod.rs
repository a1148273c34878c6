//! The `sandbox:` key, which may stand in config, a role or a node.

mod cache;
mod image;
mod network;
mod service;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::schema::Word;
use crate::source::{Problem, or_empty};

pub use cache::{CacheAccess, CacheLine, CacheRules, CacheScope, CommitSource, Fetched};
pub use image::{DevContainer, ImageSource};
pub use network::Network;
pub use service::Service;

// Unknown keys are refused in intents too: a runner must not ignore a limit that it does not know.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Sandbox {
    /// The container image. Without one, the runner's own serves.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// A Dockerfile from which the runner builds the image, with the project as its context.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dockerfile: Option<String>,
    /// Use the project's dev container: `true`, or the path of its `devcontainer.json`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub devcontainer: Option<DevContainer>,
    /// A command to run on a cold workspace, and again when a `setup_inputs` file changes.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Vec<Word>>")]
    pub setup: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub setup_inputs: Option<Vec<String>>,
    /// The runner keeps what `setup` leaves in ignored files and in HOME, for later runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cache: Option<bool>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty", deserialize_with = "or_empty")]
    #[schemars(with = "BTreeMap<String, Word>")]
    pub env: BTreeMap<String, String>,
    /// Names of variables that the runner must offer. Their values never enter the journal.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secrets: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Word>")]
    pub cpus: Option<Cpus>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Word>")]
    pub memory: Option<Memory>,
    /// Labels that the runner must have.
    #[serde(skip_serializing_if = "BTreeMap::is_empty", deserialize_with = "or_empty")]
    #[schemars(with = "BTreeMap<String, Word>")]
    pub labels: BTreeMap<String, String>,
    /// Ignored paths that travel all the same.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keep: Option<Vec<String>>,
    /// `open`, `none`, or the hosts that an attempt may reach.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub network: Option<Network>,
    /// Containers that are started beside the attempt, and reached by name. `null` removes one.
    #[serde(skip_serializing_if = "BTreeMap::is_empty", deserialize_with = "or_empty")]
    pub services: BTreeMap<String, Option<Service>>,
}

impl Sandbox {
    /// Lets each key of `nearer` win. `env`, `labels` and `services` merge by name.
    pub(crate) fn overlay(&mut self, nearer: &Self) {
        let Self {
            image: _,
            dockerfile: _,
            devcontainer: _,
            setup,
            setup_inputs,
            cache,
            env,
            secrets,
            cpus,
            memory,
            labels,
            keep,
            network,
            services,
        } = nearer.clone();
        self.overlay_image(nearer);
        self.cache = cache.or(self.cache);
        self.setup = setup.or(self.setup.take());
        self.setup_inputs = setup_inputs.or(self.setup_inputs.take());
        self.env.extend(env);
        self.secrets = secrets.or(self.secrets.take());
        self.cpus = cpus.or(self.cpus);
        self.memory = memory.or(self.memory);
        self.labels.extend(labels);
        self.keep = keep.or(self.keep.take());
        self.network = network.or(self.network.take());
        self.services.extend(services);
    }

    pub fn network(&self) -> &Network {
        self.network.as_ref().unwrap_or(&Network::Open)
    }

    pub fn services(&self) -> impl Iterator<Item = (&str, &Service)> + Clone {
        self.services.iter().filter_map(|(name, service)| Some((name.as_str(), service.as_ref()?)))
    }

    /// A key that only an executor with containers can honour, and that none may pass over.
    pub fn needs_containers(&self) -> Option<&'static str> {
        if *self.network() != Network::Open {
            return Some("sandbox.network");
        }
        self.services().next().map(|_| "sandbox.services")
    }

    /// The attempt's own, if it names one, and its services'.
    pub fn images(&self) -> impl Iterator<Item = &str> {
        self.image
            .iter()
            .chain(self.services().map(|(_, service)| &service.image))
            .map(String::as_str)
    }

    pub fn setup(&self) -> Option<&[String]> {
        self.setup.as_deref().filter(|argv| !argv.is_empty())
    }

    pub fn setup_inputs(&self) -> &[String] {
        self.setup_inputs.as_deref().unwrap_or_default()
    }

    pub fn is_cached(&self) -> bool {
        self.cache == Some(true)
    }

    /// Whether its image or its entry of the cache is made from the files that the family began with.
    pub fn reads_first_files(&self) -> bool {
        self.is_cached() || self.image_source().is_in_project()
    }

    pub fn secrets(&self) -> &[String] {
        self.secrets.as_deref().unwrap_or_default()
    }

    pub fn keep(&self) -> &[String] {
        self.keep.as_deref().unwrap_or_default()
    }

    /// `owner` is the path of the map that holds this `sandbox:` key.
    pub(crate) fn problems(&self, owner: &[&str]) -> Vec<Problem> {
        let at = |key, message| Problem::at(&[owner, &["sandbox", key]].concat(), message);
        let mut problems = image::problems(self, owner);

        let names = self.env.keys().map(|name| ("env", name));
        for (key, name) in names.chain(self.secrets().iter().map(|name| ("secrets", name))) {
            problems.extend(variable_problem(name).map(|(what, help)| at(key, what).help(help)));
        }
        for (key, paths) in [("keep", self.keep()), ("setup_inputs", self.setup_inputs())] {
            for path in paths.iter().filter(|path| !stays_inside(path)) {
                let problem = at(key, format!("{path:?} is not a path inside the project"));
                problems.push(problem.help("make it relative, with no `..` or `.git` in it"));
            }
        }
        problems.extend(service::problems(self, owner));
        problems
    }
}

pub fn is_image_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && !name.contains("..")
        && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"._-/:@".contains(&b))
}

pub fn is_variable_name(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit())
        && name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_')
}

/// What is wrong with `name` for a variable of an attempt, and the remedy.
pub(crate) fn variable_problem(name: &str) -> Option<(String, &'static str)> {
    if !is_variable_name(name) {
        // A whole NAME=value may have been pasted, and the value may be secret.
        let shown = name.split('=').next().unwrap_or_default();
        let help = "use letters, digits and `_`, and give no value";
        Some((format!("`{shown}…` is not a variable's name"), help))
    } else if name.starts_with("HEXFLEET_") {
        Some((format!("`{name}` is reserved"), "rename the variable"))
    } else {
        None
    }
}

pub(crate) fn stays_inside(path: &str) -> bool {
    !path.is_empty()
        && !path.starts_with('/')
        && !path.contains('\0')
        && path.split('/').all(|part| part != ".." && part != ".git")
}

/// A share of CPU time, written as a number of CPUs.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(try_from = "String", into = "String")]
pub struct Cpus {
    pub thousandths: u32,
}

impl TryFrom<String> for Cpus {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match text.parse::<f64>() {
            Ok(cpus) if (0.01..=4096.0).contains(&cpus) => {
                Ok(Self { thousandths: (cpus * 1000.0).round() as u32 })
            }
            _ => Err(format!("{text:?} is not a number of CPUs, such as 2 or 0.5")),
        }
    }
}

impl From<Cpus> for String {
    fn from(cpus: Cpus) -> Self {
        (f64::from(cpus.thousandths) / 1000.0).to_string()
    }
}

/// An amount of memory, written as for Docker: `512m` or `4g`, in powers of 1024.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(try_from = "String", into = "String")]
pub struct Memory {
    pub bytes: u64,
}

impl Memory {
    /// Docker refuses less.
    const LEAST: f64 = 6.0 * 1024.0 * 1024.0;
}

impl TryFrom<String> for Memory {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let lower = text.to_ascii_lowercase();
        let (number, unit) = lower.split_at(lower.find(char::is_alphabetic).unwrap_or(lower.len()));
        let unit = unit.trim_end_matches('b').trim_end_matches('i');
        let power = ["", "k", "m", "g", "t"].iter().zip(0..).find(|(name, _)| **name == unit);
        let bytes = number.trim().parse::<f64>().ok().zip(power);
        match bytes.map(|(number, (_, power))| number * 1024_f64.powi(power)) {
            Some(bytes) if (Self::LEAST..1e15).contains(&bytes) => Ok(Self { bytes: bytes as u64 }),
            _ => Err(format!("{text:?} is not a memory size of 6m or more, such as 512m or 4g")),
        }
    }
}

impl From<Memory> for String {
    fn from(memory: Memory) -> Self {
        memory.bytes.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Source;

    fn sandbox(yaml: &str) -> Sandbox {
        Source::new("test", yaml).parse().unwrap().unwrap()
    }

    #[test]
    fn the_nearest_key_wins_and_maps_merge() {
        let mut merged = sandbox("{image: a, cpus: 2, env: {A: 1, B: 1}, secrets: [X]}");
        merged.overlay(&sandbox("{image: b, env: {B: 3.10}, secrets: []}"));
        assert_eq!(merged, sandbox("{image: b, cpus: 2, env: {A: '1', B: '3.10'}, secrets: []}"));
    }

    #[test]
    fn sizes_are_read_as_docker_reads_them() {
        let bytes = |text: &str| Memory::try_from(text.to_owned()).map(|memory| memory.bytes).ok();
        for spelling in ["1.5g", "1536m", "1536MB", "1.5 GiB", "1536Mi", "1610612736"] {
            assert_eq!(bytes(spelling), Some(1536 << 20), "{spelling}");
        }
        for wrong in ["4", "lots", "-1g", "4gigs", "", "inf"] {
            assert_eq!(bytes(wrong), None, "{wrong}");
        }
    }

    #[test]
    fn limits_survive_the_journal() {
        let original = sandbox("{cpus: 0.25, memory: 64m}");
        let json = serde_json::to_string(&original).unwrap();
        assert_eq!(serde_json::from_str::<Sandbox>(&json).unwrap(), original);
    }

    #[test]
    fn names_and_paths_are_checked() {
        let wrong = "{image: 'a b', secrets: [K=v, HEXFLEET_TOKEN], keep: [../x, /x, .git/config]}";
        assert_eq!(sandbox(wrong).problems(&[]).len(), 6);
    }
}
