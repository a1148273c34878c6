//! The files that `setup` is taken to read. When one of them changes, it runs again.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use hexfleet_kernel::BlobId;
use hexfleet_kernel::attempt::{End, Intent};
use hexfleet_protocol::blobs::Hasher;
use hexfleet_snapshot::{Tree, TreeFile};

use super::{Environment, SetupStep, text_of, unreadable};
use crate::executor::WORKSPACE;

/// The files in which package managers list a project's dependencies.
const MANIFESTS: &str = "Cargo.lock Cargo.toml Gemfile Gemfile.lock Package.resolved Pipfile \
    Pipfile.lock build.gradle build.gradle.kts bun.lock composer.json composer.lock deno.lock \
    environment.yml go.mod go.sum mix.exs mix.lock package-lock.json package.json \
    packages.lock.json pdm.lock pixi.lock pnpm-lock.yaml poetry.lock pom.xml pubspec.lock \
    pyproject.toml setup.cfg setup.py uv.lock yarn.lock";
/// A longer file is no script that a person wrote.
const MAX_SCRIPT_BYTES: u64 = 64 << 10;

impl Environment {
    /// A hash for each input, which changes whenever a file at or under it does.
    pub(crate) async fn inputs_in(&self, tree: &Tree) -> Result<Vec<BlobId>, End> {
        let stated = self.intent.sandbox.setup_inputs();
        let mut paths = Vec::from_iter(stated.iter().map(|path| in_project(&self.intent, path)));
        paths.extend(self.named_files.iter().cloned());
        let listed = list(tree, &paths).await?;
        let under = |input| hash(listed.iter().filter(|file| file.path.starts_with(input)));
        let mut hashes = Vec::from_iter(paths.iter().map(under));
        // Nobody has said what these commands read, and an entry would outlive any change to that.
        if !self.create_commands().is_empty() || (self.needs_entry() && stated.is_empty()) {
            let (all, project) = (list(tree, &["".into()]).await?, Path::new(&self.intent.prefix));
            hashes.push(hash(all.iter().filter(|file| is_manifest_of(project, &file.path))));
        }
        Ok(hashes)
    }

    /// A hash of the kept files, such as `.env`, which `setup` sees too. A run's saved documents
    /// are kept as well, and are no concern of its.
    pub(crate) async fn kept_in(&self, tree: &Tree) -> Result<BlobId, End> {
        let (kept, own) =
            (list(tree, &kept_paths(&self.intent)).await?, in_project(&self.intent, ".hex"));
        Ok(hash(kept.iter().filter(|file| !file.path.starts_with(&own))))
    }
}

/// `sandbox.keep`, from the repository's root.
pub(crate) fn kept_paths(intent: &Intent) -> Vec<PathBuf> {
    intent.sandbox.keep().iter().map(|path| in_project(intent, path)).collect()
}

fn in_project(intent: &Intent, path: &str) -> PathBuf {
    let whole = Path::new(&intent.prefix).join(path);
    whole.components().filter(|part| part.as_os_str() != ".").collect()
}

async fn list(tree: &Tree, paths: &[PathBuf]) -> Result<Vec<TreeFile>, End> {
    tree.list(paths).await.map_err(|error| End::Abandoned {
        reason: format!("its `setup_inputs` could not be read: {error}"),
    })
}

fn hash<'a>(files: impl Iterator<Item = &'a TreeFile>) -> BlobId {
    let mut hasher = Hasher::default();
    files.for_each(|file| hasher.update(file.version.as_bytes()));
    hasher.finish()
}

/// It may lie anywhere in the project, or above that, as a monorepo's lock file does.
fn is_manifest_of(project: &Path, path: &Path) -> bool {
    let Some((folder, name)) = path.parent().zip(path.file_name()) else { return false };
    let name = name.to_string_lossy();
    let is_for_pip = name.ends_with(".txt")
        && (name.contains("requirements")
            || name.starts_with("constraints")
            || folder.ends_with("requirements"));
    (is_for_pip || MANIFESTS.split(' ').any(|manifest| manifest == name))
        && (path.starts_with(project) || project.starts_with(folder))
}

/// The files of `project` that `steps` name, and those that any shell script among them names.
pub(super) async fn files_named_by(
    steps: &[SetupStep],
    project: &Path,
    tree: &Tree,
) -> Result<Vec<PathBuf>, End> {
    let mut texts =
        Vec::from_iter(steps.iter().flat_map(|step| &step.commands).map(|argv| argv.join(" ")));
    if texts.is_empty() {
        return Ok(Vec::new());
    }
    let all = tree.list(&[project.to_owned()]).await.map_err(unreadable)?;
    let all = BTreeSet::from_iter(all.into_iter().map(|file| file.path));
    let mut named = BTreeSet::new();
    while let Some(text) = texts.pop() {
        for path in paths_in(&text, project) {
            if all.contains(&path)
                && named.insert(path.clone())
                && let Ok(Some(bytes)) = tree.read(&path, MAX_SCRIPT_BYTES).await
                && (path.extension().is_some_and(|kind| kind == "sh") || bytes.starts_with(b"#!"))
            {
                texts.push(text_of(&bytes));
            }
        }
    }
    Ok(named.into_iter().collect())
}

/// Each word of `script` as a path, from `project` and from the folder of the last `cd`.
fn paths_in(script: &str, project: &Path) -> Vec<PathBuf> {
    let words = script.split(|c: char| c.is_whitespace() || "\"';&|<>()=".contains(c));
    let (mut paths, mut folder, mut last) = (Vec::new(), project.to_owned(), "");
    for word in words.filter(|word| !word.is_empty()) {
        let path_from = |folder: &Path| match Path::new(word).strip_prefix(WORKSPACE) {
            Ok(whole) => Some(whole.to_owned()),
            Err(_) => super::join(folder, word).ok(),
        };
        if std::mem::replace(&mut last, word) == "cd" {
            folder = path_from(&folder).unwrap_or(folder);
        } else {
            paths.extend([project, &folder].into_iter().filter_map(path_from));
        }
    }
    paths
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_manifest_counts_in_the_project_and_straight_above_it() {
        let all = [
            "yarn.lock",
            "apps/web/api/Gemfile.lock",
            "apps/web/requirements/base.txt",
            "apps/web/notes.txt",
            "apps/other/package.json",
        ];
        let counts = |path: &&str| is_manifest_of("apps/web/".as_ref(), path.as_ref());
        assert_eq!(Vec::from_iter(all.into_iter().filter(counts)), all[..3]);
    }

    #[test]
    fn a_word_is_a_path_from_the_project_or_from_the_last_cd() {
        let paths = paths_in(
            "sh /workspace/app/a.sh; cd 'back' && x --list=./b ../../../c",
            "app".as_ref(),
        );
        for path in ["app/a.sh", "app/b", "app/back/b"] {
            assert!(paths.contains(&path.into()), "{paths:?}");
        }
        assert!(paths.iter().all(|path| !path.ends_with("c")), "{paths:?}");
    }
}
