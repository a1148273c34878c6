//! The files that `setup` is taken to read. When one of them changes, it runs again.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use hexfleet_kernel::BlobId;
use hexfleet_kernel::attempt::{End, Intent};
use hexfleet_kernel::text;
use hexfleet_protocol::blobs::Hasher;
use hexfleet_snapshot::{Tree, TreeFile};

use super::scripts::files_named_by;
use super::{Environment, MAX_FILE_BYTES, join, text_of};

/// The files in which package managers list a project's dependencies.
const MANIFESTS: &str = "Cargo.lock Cargo.toml Gemfile Gemfile.lock Package.resolved Pipfile \
    Pipfile.lock build.gradle build.gradle.kts bun.lock bun.lockb composer.json composer.lock \
    deno.json deno.lock environment.yml go.mod go.sum go.work mix.exs mix.lock npm-shrinkwrap.json \
    package-lock.json package.json packages.lock.json pdm.lock pixi.lock pnpm-lock.yaml poetry.lock \
    pom.xml pubspec.lock pyproject.toml setup.cfg setup.py uv.lock yarn.lock";
/// The files that choose a package manager's settings, or the version of a language.
const SETTINGS: &str = ".node-version .npmrc .nvmrc .pnpmfile.cjs .python-version .ruby-version \
    .tool-versions .yarnrc .yarnrc.yml mise.toml pnpm-workspace.yaml poetry.toml rust-toolchain \
    rust-toolchain.toml uv.toml";
/// With these, one of pip's lists takes in another.
const INCLUDE_OPTIONS: [&str; 4] = ["--requirement", "--constraint", "-r", "-c"];

impl Environment {
    /// Finds the inputs that its commands name in `tree`, and notes each stated one that is not there.
    pub(crate) async fn find_inputs(&mut self, tree: &Tree) -> Result<(), End> {
        let (project, stated) =
            (Path::new(&self.intent.prefix), self.intent.sandbox.setup_inputs());
        if self.needs_entry() {
            let (create, own) = self.setup.split_at(self.create_commands().len());
            let of_create = files_named_by(create, project, tree).await?;
            let of_own = files_named_by(own, project, tree).await?;
            // The stated inputs are all that `setup` reads, but a script is a part of `setup` itself.
            let own_files = if stated.is_empty() { of_own.paths } else { of_own.scripts };
            self.named_files = of_create.paths.into_iter().chain(own_files).collect();
            self.notes.extend(of_create.notes.into_iter().chain(of_own.notes));
        }
        let paths = Vec::from_iter(stated.iter().map(|path| in_project(&self.intent, path)));
        let absent = tree.absent(&paths).await.map_err(unread)?;
        self.notes.extend(text::listed(absent.iter().map(|path| path.display())).map(|paths| {
            format!("these `setup_inputs` are not among the run's files; correct them, and see that git does not ignore them: {paths}")
        }));
        Ok(())
    }

    /// A hash for each input, which changes whenever a file at or under it does.
    pub(crate) async fn inputs_in(&self, tree: &Tree) -> Result<Vec<BlobId>, End> {
        let stated = self.intent.sandbox.setup_inputs();
        let mut paths = Vec::from_iter(stated.iter().map(|path| in_project(&self.intent, path)));
        paths.extend(self.named_files.iter().cloned());
        let mut listed = list(tree, &paths).await?;
        let under = |input| hash(listed.iter().filter(|file| file.path.starts_with(input)));
        let mut hashes = Vec::from_iter(paths.iter().map(under));
        // Nobody has said what these commands read, and an entry would outlive any change to that.
        if !self.create_commands().is_empty() || (self.needs_entry() && stated.is_empty()) {
            let manifests = manifests_of(Path::new(&self.intent.prefix), tree).await?;
            hashes.push(hash(manifests.iter()));
            listed.extend(manifests);
        }
        let linked = tree.behind_links(&paths, &listed).await.map_err(unread)?;
        hashes.push(Hasher::of(String::from_iter(linked.iter().map(|id| id.as_str())).as_bytes()));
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
    tree.list(paths).await.map_err(unread)
}

fn unread(error: hexfleet_snapshot::Error) -> End {
    End::Abandoned { reason: format!("its `setup_inputs` could not be read: {error}") }
}

fn hash<'a>(files: impl Iterator<Item = &'a TreeFile>) -> BlobId {
    let mut hasher = Hasher::default();
    files.for_each(|file| hasher.update(file.version.as_bytes()));
    hasher.finish()
}

/// The files of well-known package managers, with those that pip's lists take in.
async fn manifests_of(project: &Path, tree: &Tree) -> Result<Vec<TreeFile>, End> {
    let mut all = list(tree, &["".into()]).await?;
    let paths = all.iter().map(|file| &file.path);
    let mut found =
        BTreeSet::from_iter(paths.filter(|path| is_manifest_of(project, path)).cloned());
    let mut lists = Vec::from_iter(found.iter().filter(|path| is_pip_list(path)).cloned());
    while let Some(path) = lists.pop() {
        let Ok(Some(bytes)) = tree.read(&path, MAX_FILE_BYTES).await else { continue };
        for name in included_by_pip_list(&text_of(&bytes)) {
            if let Ok(included) = join(&path.with_file_name(""), name)
                && found.insert(included.clone())
            {
                lists.push(included);
            }
        }
    }
    all.retain(|file| found.contains(&file.path));
    Ok(all)
}

/// The paths that a list of pip's names with `-r` or `-c`, from its own folder.
pub fn included_by_pip_list(text: &str) -> impl Iterator<Item = &str> {
    text.lines().filter_map(|line| {
        let rest = INCLUDE_OPTIONS.iter().find_map(|option| line.trim().strip_prefix(option))?;
        rest.trim_start_matches('=').split_whitespace().next()
    })
}

fn is_pip_list(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.ends_with(".txt")
        && (name.contains("requirements")
            || name.starts_with("constraints")
            || path.with_file_name("").ends_with("requirements"))
}

/// It may lie anywhere in the project, or above that, as a monorepo's lock file does.
fn is_manifest_of(project: &Path, path: &Path) -> bool {
    let Some((mut folder, name)) = path.parent().zip(path.file_name()) else { return false };
    // patch-package, pnpm and Yarn apply these to what they have installed.
    let is_patch = folder.ends_with("patches") && path.extension().is_some_and(|it| it == "patch");
    while is_patch && (folder.ends_with("patches") || folder.ends_with(".yarn")) {
        folder = folder.parent().unwrap_or(folder);
    }
    let mut known = MANIFESTS.split(' ').chain(SETTINGS.split(' '));
    (is_patch || is_pip_list(path) || known.any(|known| known == name))
        && (path.starts_with(project) || project.starts_with(folder))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_manifest_counts_in_the_project_and_straight_above_it() {
        let all = [
            "yarn.lock",
            ".npmrc",
            ".yarn/patches/left-pad.patch",
            "apps/web/patches/left-pad.patch",
            "apps/web/api/Gemfile.lock",
            "apps/web/requirements/base.txt",
            "apps/web/notes.txt",
            "apps/web/docs/example.patch",
            "apps/other/package.json",
            "apps/other/patches/left-pad.patch",
        ];
        let counts = |path: &&str| is_manifest_of("apps/web/".as_ref(), path.as_ref());
        assert_eq!(Vec::from_iter(all.into_iter().filter(counts)), all[..6]);
    }

    #[test]
    fn a_list_of_pips_takes_in_others_by_any_spelling() {
        let list = "flask\r\n-r a.txt # why\r\n -c../b.txt\n--requirement=c/d.in\n# -r e.txt\n--require-hashes\n";
        assert_eq!(Vec::from_iter(included_by_pip_list(list)), ["a.txt", "../b.txt", "c/d.in"]);
    }
}
