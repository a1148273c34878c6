//! Reads a `devcontainer.json`, as the Dev Container specification describes it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use hexfleet_kernel::attempt::{End, Intent};
use hexfleet_kernel::sandbox::{DevContainer, is_variable_name};
use hexfleet_kernel::text;
use hexfleet_protocol::blobs::Hasher;
use hexfleet_snapshot::Tree;
use serde_json::{Map, Value};

use super::build::Recipe;
use super::settings::{CREATE_COMMANDS, OF_THE_HOST, Settings};
use super::{Environment, join, missing, quoted, read_text, unreadable, wrong};
use crate::executor::WORKSPACE;
use crate::shim::variables::{OF_IMAGE, name_and_default, replace};
use hexfleet_agents::home_variables;

const FILE: &str = "devcontainer.json";
/// Where editors put the project.
const USUAL_FOLDER: &str = "/workspaces/${localWorkspaceFolderBasename}";
/// These are for an editor, and change nothing in the container.
const OF_NO_CONSEQUENCE: [&str; 5] =
    ["$schema", "name", "customizations", "extensions", "settings"];
/// Of a feature or an image, only these are worth a note, beside those that would reach the host.
const NEVER_RUN: [&str; 2] = ["entrypoint", "postStartCommand"];

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Base {
    Image(String),
    Dockerfile(Recipe),
}

pub(super) struct DevContainerFile {
    /// From the repository's root.
    pub(super) path: PathBuf,
    pub(super) base: Base,
    /// The options of each, by its reference.
    pub(super) features: Map<String, Value>,
    pub(super) install_order: Vec<String>,
    /// Features install some tools for these users.
    pub(super) container_user: Option<String>,
    pub(super) remote_user: Option<String>,
    variables: Variables,
    settings: Settings,
}

/// The values of the specification's variables. The runner's machine stays out of sight: its
/// folders are those of the container, and its environment is empty.
struct Variables {
    folder: String,
    name: String,
    id: String,
    /// The variables of the host that were asked for, and have no default.
    unset: BTreeSet<String>,
}

impl Variables {
    fn of(intent: &Intent) -> Self {
        let folder = format!("{WORKSPACE}/{}", intent.prefix).trim_end_matches('/').to_owned();
        let project =
            format!("{}/{}", intent.repository.as_deref().unwrap_or_default(), intent.prefix);
        let name = project.trim_end_matches('/').rsplit('/').next().unwrap_or_default().to_owned();
        Self {
            folder,
            name,
            id: format!("{:.52}", Hasher::of(project.as_bytes())),
            unset: BTreeSet::new(),
        }
    }

    fn fill_in(&mut self, settings: &mut Settings) {
        settings.rewrite(&mut |text| {
            let text = text.replace(USUAL_FOLDER, "${containerWorkspaceFolder}");
            replace(&text, |variable| self.value_of(variable))
        });
    }

    fn note_of_unset(&self, file: &Path) -> Option<String> {
        (!self.unset.is_empty()).then(|| {
            format!(
                "{}: `localEnv` gives nothing for {}; give a default, or use `sandbox.env` or `sandbox.secrets`",
                file.display(),
                quoted(&self.unset)
            )
        })
    }

    fn value_of(&mut self, variable: &str) -> Option<String> {
        if let Some(of_host) = variable.strip_prefix("localEnv:").or(variable.strip_prefix("env:"))
        {
            if !of_host.contains(':') {
                self.unset.insert(of_host.to_owned());
            }
            return Some(name_and_default(of_host).1.to_owned());
        }
        match variable {
            "localWorkspaceFolder" | "containerWorkspaceFolder" => Some(self.folder.clone()),
            "localWorkspaceFolderBasename" => Some(self.name.clone()),
            "containerWorkspaceFolderBasename" => self.folder.rsplit('/').next().map(str::to_owned),
            "devcontainerId" => Some(self.id.clone()),
            _ => None,
        }
    }
}

/// The dev container in one of the usual places of the folder `project`, if there is any.
pub fn find_in_folder(project: &Path) -> Option<PathBuf> {
    let folders =
        std::fs::read_dir(project.join(DevContainer::FOLDER)).into_iter().flatten().flatten();
    let deeper: BTreeSet<_> = folders
        .map(|folder| Path::new(DevContainer::FOLDER).join(folder.file_name()).join(FILE))
        .collect();
    let mut places = DevContainer::FILES.map(PathBuf::from).into_iter().chain(deeper);
    places.find(|place| project.join(place).symlink_metadata().is_ok())
}

/// `named` may be the file, or its folder.
async fn locate(
    first: &Tree,
    project: &Path,
    named: Option<&str>,
) -> Result<(PathBuf, String), End> {
    let mut places = match named {
        Some(path) => vec![join(project, path)?, join(project, path)?.join(FILE)],
        None => DevContainer::FILES.map(|path| project.join(path)).to_vec(),
    };
    let usual = places.len();
    if named.is_none() {
        let folder = project.join(DevContainer::FOLDER);
        let all = first.list(std::slice::from_ref(&folder)).await.map_err(unreadable)?;
        let is_deeper =
            |path: &PathBuf| path.ends_with(FILE) && path.ancestors().nth(2) == Some(&folder);
        places.extend(all.into_iter().map(|file| file.path).filter(is_deeper));
    }
    for (position, path) in places.iter().enumerate() {
        if position == usual && places.len() > usual + 1 {
            let all = text::some_of(places[usual..].iter().map(|path| path.display()));
            return Err(wrong(format!(
                "the project has several dev containers ({all}); give `sandbox.devcontainer` the path of one"
            )));
        }
        if let Some(text) = read_text(first, path).await? {
            return Ok((path.clone(), text));
        }
    }
    Err(missing(&places[0], "`sandbox.devcontainer`"))
}

impl DevContainerFile {
    pub(super) async fn read(
        first: &Tree,
        intent: &Intent,
        named: Option<&str>,
    ) -> Result<Self, End> {
        let (path, text) = locate(first, intent.prefix.as_ref(), named).await?;
        Self::parse(path, text, Variables::of(intent))
    }

    fn parse(path: PathBuf, text: String, mut variables: Variables) -> Result<Self, End> {
        let mut settings = Settings::parse(path.display().to_string(), text)?;
        let build: Map<String, Value> = settings.take("build")?;
        settings.keys.extend(build.into_iter().map(|(key, value)| (format!("build.{key}"), value)));
        // A variable in a key that is left out anyway is not worth a note.
        let is_left_out =
            |key: &str| OF_THE_HOST.contains(&key) || OF_NO_CONSEQUENCE.contains(&key);
        let (left_out, used) =
            std::mem::take(&mut settings.keys).into_iter().partition(|(key, _)| is_left_out(key));
        settings.keys = used;
        variables.fill_in(&mut settings);
        settings.keys.extend::<Map<_, _>>(left_out);

        let user = |key: &str| Some(settings.keys.get(key)?.as_str()?.to_owned());
        Ok(Self {
            container_user: user("containerUser"),
            remote_user: user("remoteUser"),
            base: base_of(&mut settings, path.parent().unwrap_or(&path), &variables)?,
            features: settings.take("features")?,
            install_order: settings.take("overrideFeatureInstallOrder")?,
            path,
            variables,
            settings,
        })
    }

    /// A build may have failed for a variable that came to nothing.
    pub(super) fn explain(&self, end: End) -> End {
        match (end, self.variables.note_of_unset(&self.path)) {
            (End::Failed { reason }, Some(note)) => {
                End::Failed { reason: format!("{reason}\n{note}") }
            }
            (end, _) => end,
        }
    }

    /// Adds its variables, commands and notes, on top of those in its image's `labels`.
    pub(super) fn apply(
        mut self,
        labels: &BTreeMap<String, String>,
        environment: &mut Environment,
    ) -> Result<(), End> {
        let mut layers = Settings::in_labels(labels);
        layers.iter_mut().for_each(|layer| self.variables.fill_in(layer));
        layers.push(self.settings);

        let mut env = merged_variables(&mut layers)?;
        let is_reserved = |name: &String| {
            name == "HOME"
                || name.starts_with("HEXFLEET_")
                || home_variables().any(|own| own == name)
                || !is_variable_name(name)
        };
        let reserved: Vec<_> =
            env.extract_if(.., |name, _| is_reserved(name)).map(|(name, _)| name).collect();
        environment.variables = env;

        let mut steps = Vec::new();
        for key in CREATE_COMMANDS {
            for layer in &mut layers {
                steps.extend(layer.take_command(key)?);
            }
        }
        for argv in steps.iter_mut().flat_map(|step| &mut step.commands) {
            if let [shell, _, line] = &mut argv[..]
                && shell == "/bin/sh"
            {
                *line = replace(line, |variable| {
                    let (name, default) = name_and_default(variable.strip_prefix(OF_IMAGE)?);
                    Some(format!("${{{name}-{default}}}"))
                });
            }
        }
        environment.setup.splice(..0, steps);

        let (notes, file) = (&mut environment.notes, self.path.display());
        let own = layers.len() - 1;
        for (position, layer) in layers.iter().enumerate() {
            let (of_host, mut others): (Vec<_>, Vec<_>) =
                layer.unused().partition(|key| OF_THE_HOST.contains(key));
            others.retain(|key| {
                if position == own {
                    !OF_NO_CONSEQUENCE.contains(key)
                } else {
                    NEVER_RUN.contains(key)
                }
            });
            if !of_host.is_empty() {
                notes.push(format!(
                    "{}: left out, since that would reach the runner's machine: {}",
                    layer.name,
                    quoted(of_host)
                ));
            }
            if !others.is_empty() {
                notes.push(format!(
                    "{}: not supported, and left out: {}",
                    layer.name,
                    quoted(others)
                ));
            }
        }
        if !reserved.is_empty() {
            notes.push(format!(
                "{file}: these variables cannot be set in a sandbox, and are left out: {}",
                quoted(reserved)
            ));
        }
        notes.extend(self.variables.note_of_unset(&self.path));
        Ok(())
    }
}

fn base_of(settings: &mut Settings, folder: &Path, variables: &Variables) -> Result<Base, End> {
    if settings.keys.contains_key("dockerComposeFile") {
        return Err(wrong(format!(
            "{}: `dockerComposeFile` is not supported; in place of `sandbox.devcontainer`, give `sandbox.dockerfile` or `sandbox.image`, and `sandbox.services` for the other containers",
            settings.place_of("dockerComposeFile")
        )));
    }
    // The second name of each is the specification's older one.
    let mut either = |keys: [&str; 2]| {
        Ok::<_, End>(settings.take::<Option<String>>(keys[0])?.or(settings.take(keys[1])?))
    };
    let (dockerfile, context) =
        (either(["build.dockerfile", "dockerFile"])?, either(["build.context", "context"])?);
    let Some(dockerfile) = dockerfile else {
        let image = settings.take::<Option<String>>("image")?;
        let neither = || {
            wrong(format!(
                "{} has neither `image` nor `build.dockerfile`; give it one",
                settings.name
            ))
        };
        return image.map(Base::Image).ok_or_else(neither);
    };
    // A path that began with `${localWorkspaceFolder}` is whole by now.
    let find = |path: &str| match Path::new(path).strip_prefix(WORKSPACE) {
        Ok(inside) if path.starts_with(&variables.folder) => {
            join("".as_ref(), &inside.to_string_lossy())
        }
        _ => join(folder, path),
    };
    let args = settings
        .take_words("build.args")?
        .into_iter()
        .filter_map(|(name, value)| Some((name, value?)));
    Ok(Base::Dockerfile(Recipe {
        args: args.collect(),
        target: settings
            .take::<Option<String>>("build.target")?
            .filter(|target| !target.is_empty()),
        ..Recipe::of(find(&dockerfile)?, find(context.as_deref().unwrap_or("."))?)
    }))
}

/// `remoteEnv` lies on top of `containerEnv`, and may name its variables. The last layer wins.
fn merged_variables(layers: &mut [Settings]) -> Result<BTreeMap<String, String>, End> {
    let (mut of_container, mut remote) = (BTreeMap::new(), BTreeMap::new());
    for layer in layers {
        of_container.extend(layer.take_words("containerEnv")?);
        remote.extend(layer.take_words("remoteEnv")?);
    }
    let set = |(name, value): (String, Option<String>)| Some((name, value?));
    // People write `${PATH}` here, as in a Dockerfile's `ENV`.
    let of_image =
        |variable: &str| is_variable_name(variable).then(|| format!("${{{OF_IMAGE}{variable}}}"));
    let of_container: BTreeMap<_, _> = of_container
        .into_iter()
        .filter_map(set)
        .map(|(name, value)| (name, replace(&value, of_image)))
        .collect();
    let known = |variable: &str| {
        of_container.get(name_and_default(variable.strip_prefix(OF_IMAGE)?).0).cloned()
    };
    let remote: Vec<_> = remote
        .into_iter()
        .filter_map(set)
        .map(|(name, value)| (name, replace(&value, known)))
        .collect();
    Ok(of_container.into_iter().chain(remote).collect())
}

#[cfg(test)]
mod tests;
