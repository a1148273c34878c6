//! Installs a dev container's features, in a second build on top of its image. What they ask of the
//! container goes into that image's label, so a runner that has the image fetches nothing.

use std::collections::{BTreeMap, VecDeque};
use std::path::{Path, PathBuf};

use backon::{ExponentialBuilder, Retryable};
use hexfleet_kernel::attempt::End;
use hexfleet_kernel::sandbox::{DevContainer, is_variable_name};
use hexfleet_kernel::text;
use hexfleet_snapshot::Tree;
use serde_json::{Map, Value, json};
use walkdir::WalkDir;

use super::build::{Job, Workshop};
use super::devcontainer::DevContainerFile;
use super::homes::{OPEN_HOMES, as_root};
use super::registry::{self, FetchError, split_version};
use super::scripts::line_end_trouble;
use super::settings::{CREATE_COMMANDS, METADATA_LABEL, OF_THE_HOST, Settings, word_of};
use super::{MAX_FILE_BYTES, join, missing, read_text, text_of, unreadable, wrong};
use crate::attempt::trouble;
use crate::executor::Image;
use crate::shim::variables::{OF_IMAGE, name_and_default, replace};

const MANIFEST: &str = "devcontainer-feature.json";
const INSTALL: &str = "install.sh";
const MAX_FEATURES: usize = 100;
/// Where the features lie during the build.
const UNPACKED: &str = "/tmp/hexfleet-features";

#[derive(Default)]
struct Feature {
    reference: String,
    /// Its place in the build context.
    number: usize,
    /// As they were given, without its defaults.
    given: BTreeMap<String, String>,
    defaults: BTreeMap<String, String>,
    env: BTreeMap<String, String>,
    /// The names of the features that come before it, if they are installed at all.
    after: Vec<String>,
    /// Its part of the image's label.
    metadata: Map<String, Value>,
}

impl Workshop<'_> {
    /// Returns the name of `image` with the features of `file`.
    pub(super) async fn add_features(
        &mut self,
        image: &str,
        file: &DevContainerFile,
        first: &Tree,
    ) -> Result<String, End> {
        let builder = self.builder(&file.path)?;
        let base = self.host.executor.image(image).await?;
        let lock = lock_of(file, first).await?;
        let mut local = Vec::new();
        for reference in file.features.keys().filter(|reference| is_local(reference)) {
            // One local feature may depend on another.
            local.extend([
                folder_of(reference, file)?,
                Path::new(&self.intent.prefix).join(DevContainer::FOLDER),
            ]);
        }
        let mut listed = first.list(&local).await.map_err(unreadable)?;
        listed.retain(|found| found.path != file.path);
        let linked = first.behind_links(&local, &listed).await.map_err(unreadable)?;
        let versions = (Vec::from_iter(listed.iter().map(|found| &found.version)), linked);
        let users = [&file.container_user, &file.remote_user];
        // What the features depend on is checked only when they are fetched.
        let allowed = &self.host.limits.allowed_images;
        let content =
            json!([base.digest, file.features, file.install_order, users, lock, versions, allowed]);

        let (tag, turn) = self.look_for(builder, &content).await?;
        if let Some(turn) = turn {
            let root = turn.folder.path().join("context");
            let job = async {
                let features = self.collect(file, &lock, first, &root).await?;
                job_for(&in_order(features, &file.install_order)?, &base, file, root)
                    .map_err(trouble)
            };
            let job = job.await;
            self.build(builder, &tag, job, turn).await?;
        }
        Ok(tag)
    }

    /// Puts each feature, and each that one depends on, into a numbered folder of `root`.
    async fn collect(
        &self,
        file: &DevContainerFile,
        lock: &Value,
        first: &Tree,
        root: &Path,
    ) -> Result<Vec<Feature>, End> {
        fs_err::create_dir_all(root).map_err(trouble)?;
        let (mut features, mut pending) =
            (Vec::<Feature>::new(), VecDeque::from_iter(file.features.clone()));
        while let Some((written, options)) = pending.pop_front() {
            let Some(given) = options_in(options) else { continue };
            let reference = full_reference(&written);
            // A dependency that asks for nothing special is met by any install of that feature.
            let meets = |other: &Feature| {
                name_of(&other.reference) == name_of(&reference)
                    && given.iter().all(|(name, value)| other.given.get(name) == Some(value))
            };
            if features.len() >= file.features.len() && features.iter().any(meets) {
                continue;
            }
            if features.len() == MAX_FEATURES {
                return Err(wrong(format!(
                    "{} needs more than {MAX_FEATURES} features; remove some",
                    file.path.display()
                )));
            }
            let folder = root.join(features.len().to_string());
            if is_local(&reference) {
                copy_local(&folder_of(&reference, file)?, first, &folder).await?;
            } else {
                let pinned = lock["features"][&written]["resolved"].as_str();
                self.fetch(pinned.unwrap_or(&reference), &file.path, &folder).await?;
            }
            let (feature, needs) = read_manifest(reference, &folder)?;
            pending.extend(needs);
            features.push(Feature { given, number: features.len(), ..feature });
        }
        Ok(features)
    }

    async fn fetch(&self, reference: &str, named_in: &Path, to: &Path) -> Result<(), End> {
        self.allowed(reference.trim_start_matches("https://"), named_in)?;
        let fetch = || registry::fetch(reference, to);
        fetch.retry(ExponentialBuilder::new().with_max_times(2)).when(FetchError::is_transient).await.map_err(|error| {
            wrong(format!(
                "cannot get the feature {reference} of {} ({error}); correct its name, or on the runner's machine `docker login` to its registry",
                named_in.display()
            ))
        })
    }
}

fn is_local(reference: &str) -> bool {
    reference.starts_with("./") || reference.starts_with("../")
}

/// A bare name, as in older files, stands for the official feature.
fn full_reference(written: &str) -> String {
    if is_local(written) || written.starts_with("https://") {
        written.to_owned()
    } else if written.contains('/') {
        written.to_ascii_lowercase()
    } else {
        format!("ghcr.io/devcontainers/features/{}:1", written.to_ascii_lowercase())
    }
}

/// What `installsAfter` and `overrideFeatureInstallOrder` call a feature.
fn name_of(reference: &str) -> String {
    split_version(&full_reference(reference)).0.trim_end_matches('/').to_owned()
}

fn folder_of(reference: &str, file: &DevContainerFile) -> Result<PathBuf, End> {
    join(file.path.parent().unwrap_or(&file.path), reference)
}

/// Absent for a feature that is turned off. A bare string is its version.
fn options_in(value: Value) -> Option<BTreeMap<String, String>> {
    match value {
        Value::Bool(false) | Value::Null => None,
        Value::Object(options) => Some(
            options.into_iter().filter_map(|(name, value)| Some((name, word_of(value)?))).collect(),
        ),
        Value::String(version) => Some([("version".to_owned(), version)].into()),
        _ => Some(BTreeMap::new()),
    }
}

/// The `devcontainer-lock.json` beside `file`, which pins its features.
async fn lock_of(file: &DevContainerFile, first: &Tree) -> Result<Value, End> {
    let is_hidden =
        file.path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    let path = file.path.with_file_name(if is_hidden {
        ".devcontainer-lock.json"
    } else {
        "devcontainer-lock.json"
    });
    // An empty one only asks the official tool to fill it.
    let Some(text) = read_text(first, &path).await?.filter(|text| !text.trim().is_empty()) else {
        return Ok(Value::Null);
    };
    Ok(Settings::parse(path.display().to_string(), text)?.keys.into())
}

async fn copy_local(folder: &Path, first: &Tree, to: &Path) -> Result<(), End> {
    let files = first.folder(folder).await.map_err(unreadable)?;
    let files = files.ok_or_else(|| missing(&folder.join(MANIFEST), "a feature"))?;
    let listed = files.list(&["".into()]).await.map_err(unreadable)?;
    let paths = Vec::from_iter(listed.into_iter().map(|found| found.path));
    let script = files.read(INSTALL.as_ref(), MAX_FILE_BYTES).await.ok().flatten();
    let name = folder.join(INSTALL);
    if let Some(why) = script.and_then(|script| line_end_trouble(name.display(), &script)) {
        return Err(wrong(why));
    }
    files.write_out(&paths, to).await.map_err(unreadable)
}

/// Also returns the features that it depends on, with their options.
fn read_manifest(reference: String, folder: &Path) -> Result<(Feature, Map<String, Value>), End> {
    let path = folder.join(MANIFEST);
    // A link could lead to any file of the runner's.
    if !path.symlink_metadata().is_ok_and(|found| found.is_file() && found.len() <= MAX_FILE_BYTES)
    {
        return Err(wrong(format!(
            "{reference} is no feature, since it has no {MANIFEST}; correct its name"
        )));
    }
    let text = text_of(&fs_err::read(path).map_err(trouble)?);
    let mut settings = Settings::parse(format!("{MANIFEST} of {reference}"), text)?;
    let needs: Map<String, Value> = settings.take("dependsOn")?;
    let soft: Vec<String> = settings.take("installsAfter")?;
    let options: BTreeMap<String, Value> = settings.take("options")?;
    let default_of =
        |(name, option): (String, Value)| Some((name, word_of(option.get("default")?.clone())?));
    let env = settings
        .take_words("containerEnv")?
        .into_iter()
        .filter_map(|(name, value)| Some((name, value?)));
    let env = env.filter(|(name, _)| is_variable_name(name)).collect();
    let matters = |key: &str| {
        CREATE_COMMANDS.contains(&key)
            || OF_THE_HOST.contains(&key)
            || ["entrypoint", "postStartCommand"].contains(&key)
    };
    settings.keys.retain(|key, _| matters(key));
    settings.keys.insert("id".to_owned(), reference.clone().into());
    let feature = Feature {
        reference,
        defaults: options.into_iter().filter_map(default_of).collect(),
        env,
        after: needs.keys().chain(&soft).map(|other| name_of(other)).collect(),
        metadata: settings.keys,
        ..Feature::default()
    };
    Ok((feature, needs))
}

/// The specification's rounds: of the features that wait for no other, those that come first in
/// `preferred` go next, by name.
fn in_order(mut waiting: Vec<Feature>, preferred: &[String]) -> Result<Vec<Feature>, End> {
    waiting.sort_by_key(|feature| (name_of(&feature.reference), feature.reference.clone()));
    let mut ordered = Vec::new();
    while !waiting.is_empty() {
        let names = Vec::from_iter(waiting.iter().map(|feature| name_of(&feature.reference)));
        let rank_if_ready = |feature: &Feature| {
            let own = name_of(&feature.reference);
            let is_ready =
                !feature.after.iter().any(|other| *other != own && names.contains(other));
            is_ready.then(|| {
                preferred.iter().position(|other| name_of(other) == own).unwrap_or(usize::MAX)
            })
        };
        let Some(best) = waiting.iter().filter_map(rank_if_ready).min() else {
            return Err(wrong(format!(
                "these features wait for each other: {}; remove one",
                text::some_of(&names)
            )));
        };
        ordered.extend(waiting.extract_if(.., |feature| rank_if_ready(feature) == Some(best)));
    }
    Ok(ordered)
}

fn job_for(
    features: &[Feature],
    base: &Image,
    file: &DevContainerFile,
    root: PathBuf,
) -> std::io::Result<Job> {
    let mut metadata =
        Vec::from_iter(Settings::in_labels(&base.labels).into_iter().map(|settings| settings.keys));
    let of_image = |key: &str| {
        metadata.iter().rev().find_map(|keys| Some(keys.get(key)?.as_str()?.to_owned()))
    };
    let own_user = Some(base.user.split(':').next().unwrap_or_default().to_owned())
        .filter(|user| !user.is_empty());
    let container_user = file
        .container_user
        .clone()
        .or(of_image("containerUser"))
        .or(own_user)
        .unwrap_or("root".to_owned());
    let remote_user =
        file.remote_user.clone().or(of_image("remoteUser")).unwrap_or(container_user.clone());

    let (mut lines, mut places) = (Vec::new(), Vec::new());
    for feature in features {
        let (number, script) = (feature.number, format!("{}.sh", feature.number));
        fs_err::write(root.join(&script), install_script(feature, &container_user, &remote_user))?;
        lines.push(format!("COPY {number} {UNPACKED}/{number}"));
        lines.push(format!("COPY {script} {UNPACKED}/"));
        // Docker replaces `${PATH}` in these, as features expect.
        let of_image = |variable: &str| {
            Some(format!("${{{}}}", name_and_default(variable.strip_prefix(OF_IMAGE)?).0))
        };
        let set = |(name, value): (&String, &String)| {
            format!("ENV {name}={}", json!(replace(value, of_image)))
        };
        let run = format!("RUN [\"/bin/sh\", \"{UNPACKED}/{script}\"]");
        for line in feature.env.iter().map(set).chain([run]) {
            places.push((line.clone(), format!("the feature {}", feature.reference)));
            lines.push(line);
        }
        metadata.push(feature.metadata.clone());
    }
    lines.push(OPEN_HOMES.to_owned());

    let found = WalkDir::new(&root).min_depth(1).into_iter().flatten();
    let paths =
        found.filter_map(|entry| Some(entry.path().strip_prefix(&root).ok()?.to_owned())).collect();
    let labels = [(METADATA_LABEL.to_owned(), json!(metadata).to_string())].into();
    Ok(Job {
        root,
        paths,
        dockerfile: as_root(&base.digest, &base.user, lines),
        places,
        args: BTreeMap::new(),
        target: None,
        labels,
    })
}

fn install_script(feature: &Feature, container_user: &str, remote_user: &str) -> String {
    let quoted = |text: &str| format!("'{}'", text.replace('\'', r"'\''"));
    let mut script = format!("set -e\ncd {UNPACKED}/{}\n", feature.number);
    for (name, user) in [("_CONTAINER_USER", container_user), ("_REMOTE_USER", remote_user)] {
        script += &format!("export {name}={}\n", quoted(user));
        // An image may give its user by number.
        script += &format!(
            "line=$(grep -s -m 1 -e \"^${name}:\" -e \"^[^:]*:[^:]*:${name}:\" /etc/passwd || echo \"${name}:\")\n\
             export {name}=\"${{line%%:*}}\" {name}_HOME=\"$(echo \"$line\" | cut -d: -f6)\"\n"
        );
    }
    for (name, value) in feature.defaults.iter().chain(&feature.given) {
        script += &format!("export {}={}\n", variable_for(name), quoted(value));
    }
    script + "chmod +x install.sh\n./install.sh\n"
}

/// The specification's rule for an option's variable.
fn variable_for(option: &str) -> String {
    let plain = option.replace(|c: char| !c.is_ascii_alphanumeric(), "_").to_ascii_uppercase();
    let rest = plain.trim_start_matches(|c: char| c.is_ascii_digit() || c == '_');
    if rest.len() < plain.len() || rest.is_empty() { format!("_{rest}") } else { plain }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn order(features: &[(&str, &[&str])], preferred: &[&str]) -> Result<Vec<String>, End> {
        let feature = |(reference, after): &(&str, &[&str])| Feature {
            reference: (*reference).to_owned(),
            after: after.iter().map(|other| name_of(other)).collect(),
            ..Feature::default()
        };
        let preferred = Vec::from_iter(preferred.iter().map(|name| (*name).to_owned()));
        let ordered = in_order(features.iter().map(feature).collect(), &preferred)?;
        Ok(ordered.into_iter().map(|feature| feature.reference).collect())
    }

    #[test]
    fn needs_come_first_then_the_users_wishes_then_names() {
        let features = [
            ("r.io/a:1", &["r.io/Z", "r.io/absent"][..]),
            ("r.io/z:2", &[]),
            ("./m", &[]),
            ("r.io/b", &[]),
        ];
        assert_eq!(order(&features, &[]).unwrap(), ["./m", "r.io/b", "r.io/z:2", "r.io/a:1"]);
        assert_eq!(
            order(&features, &["r.io/a", "r.io/z"]).unwrap(),
            ["r.io/z:2", "r.io/a:1", "./m", "r.io/b"]
        );
        assert!(order(&[("r.io/a", &["r.io/b"]), ("r.io/b", &["r.io/a"])], &[]).is_err());
    }

    #[test]
    fn references_and_options_are_read_as_the_specification_says() {
        assert_eq!(split_version("localhost:5000/x/go"), ("localhost:5000/x/go", "latest"));
        assert_eq!(split_version("r.io/go:1@sha256:ab"), ("r.io/go", "sha256:ab"));
        assert_eq!(name_of("Node"), "ghcr.io/devcontainers/features/node");
        assert_eq!(
            ["installZsh", "a-b.c", "1st", "_x"].map(variable_for),
            ["INSTALLZSH", "A_B_C", "_ST", "_X"]
        );
        assert_eq!(options_in(json!("1.18")), options_in(json!({"version": 1.18})));
    }
}
