//! What a process that works on a copy may inherit from this machine's environment.
//!
//! A check that finds the user's virtualenv tests the user's checkout, and so passes whatever the
//! copy holds. A git that finds `GIT_DIR` commits to the user's branch.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use hexfleet_kernel::text;
use hexfleet_snapshot::{Checkout, LOCATING_VARIABLES};
use walkdir::WalkDir;

/// A shell keeps these for itself. They are dropped like any other, but no tool is lost with them.
const UNREMARKABLE: [&str; 5] = ["PWD", "OLDPWD", "_", "INIT_CWD", "GITHUB_WORKSPACE"];

/// Keeps processes from some checkouts, and from the Python environments that have them installed.
#[derive(Clone, Default)]
pub struct Seal {
    checkouts: Vec<PathBuf>,
    environments: Vec<PathBuf>,
    inherited: Vec<(String, String)>,
}

/// The changes to the environment for one folder.
#[derive(Default)]
pub struct Sealed {
    pub removed: Vec<String>,
    pub replaced: Vec<(String, String)>,
    /// The variables and list entries that may have led to a tool.
    dropped: Vec<String>,
}

impl Seal {
    pub fn around(checkouts: Vec<PathBuf>) -> Self {
        Self::of(checkouts, inherited(), std::env::home_dir().as_deref())
    }

    /// A runner is told of no checkout, but may have been started from one. These are all that its
    /// environment leads into, each with the name of its repository.
    pub(super) async fn checkouts_in_reach() -> Vec<(String, PathBuf)> {
        let inherited = inherited();
        let mut leads: BTreeSet<_> = paths_in(&inherited).collect();
        for environment in python_environments(&inherited) {
            let records = editable_records(&environment).concat();
            let words =
                records.split(['\n', '\'', '"']).map(|word| word.trim_start_matches("file://"));
            leads.extend(words.map(PathBuf::from).filter(|path| path.is_absolute()));
        }
        let root_of = |path: &PathBuf| {
            path.ancestors().find(|up| up.join(".git").exists()).map(Path::to_owned)
        };
        let mut checkouts = Vec::new();
        for root in leads.iter().filter_map(root_of).collect::<BTreeSet<_>>() {
            if let Ok(Some(checkout)) = Checkout::discover(&root).await
                && let Ok(name) = checkout.name().await
            {
                checkouts.push((name, checkout.root().to_owned()));
            }
        }
        checkouts
    }

    fn of(
        mut checkouts: Vec<PathBuf>,
        inherited: Vec<(String, String)>,
        home: Option<&Path>,
    ) -> Self {
        // A repository of dotfiles holds all of a user's tools.
        checkouts.retain(|root| !home.is_some_and(|home| real(home).starts_with(root)));
        let has_checkout = |environment: &PathBuf| {
            let records = editable_records(environment);
            checkouts.iter().any(|root| records.iter().any(|record| mentions(record, root)))
        };
        let mut environments = Vec::new();
        if !checkouts.is_empty() {
            environments.extend(python_environments(&inherited).into_iter().filter(has_checkout));
        }
        Self { checkouts, environments, inherited }
    }

    /// `own` is the run's own folder, which may lie inside a checkout.
    pub fn for_folder(&self, own: &Path) -> Sealed {
        let forbidden = || self.checkouts.iter().chain(&self.environments);
        let leads_out = |entry: &&str| {
            let path = Path::new(entry);
            if path.is_absolute() {
                let path = real(path);
                if path.starts_with(own) {
                    return false;
                } else if forbidden().any(|root| path.starts_with(root)) {
                    return true;
                }
            }
            // Such as `--require /checkout/hook.js` or `sqlite:////checkout/test.db`.
            forbidden().any(|root| mentions(entry, root)) && !mentions(entry, own)
        };

        let mut sealed =
            Sealed { removed: LOCATING_VARIABLES.map(str::to_owned).into(), ..Sealed::default() };
        for (name, value) in &self.inherited {
            let is_list = name.ends_with("PATH") || name.ends_with("_DIRS");
            let entries = if is_list { value.split(':').collect() } else { vec![value.as_str()] };
            let (dropped, kept): (Vec<_>, Vec<_>) = entries.into_iter().partition(leads_out);
            if dropped.is_empty() || LOCATING_VARIABLES.contains(&name.as_str()) {
                continue;
            }
            if kept.is_empty() {
                sealed.removed.push(name.clone());
            } else {
                sealed.replaced.push((name.clone(), kept.join(":")));
            }
            if is_list {
                sealed.dropped.extend(dropped.iter().map(|entry| format!("{entry} in {name}")));
            } else if !UNREMARKABLE.contains(&name.as_str()) {
                sealed.dropped.push(name.clone());
            }
        }
        sealed
    }
}

impl Sealed {
    /// The PATH that its processes get.
    pub fn path(&self) -> Option<OsString> {
        match self.replaced.iter().find(|(name, _)| name == "PATH") {
            Some((_, path)) => Some(path.into()),
            None if self.removed.iter().any(|name| name == "PATH") => None,
            None => std::env::var_os("PATH"),
        }
    }

    /// Why a tool may be missing, and what to do. Absent if nothing was dropped that could matter.
    pub fn explanation(&self) -> Option<String> {
        if self.dropped.is_empty() {
            return None;
        }
        Some(format!(
            "work outside your checkout does not get {}, since tools there would use your checkout's code. Give `sandbox.setup` a command that installs what the checks need, or with --worktree give --worktree-init",
            text::some_of(&self.dropped)
        ))
    }
}

/// A variable that is not UTF-8 is compared as well as it can be.
fn inherited() -> Vec<(String, String)> {
    let text = |text: OsString| text.to_string_lossy().into_owned();
    std::env::vars_os().map(|(name, value)| (text(name), text(value))).collect()
}

/// `path` with its links resolved, as far as it exists.
fn real(path: &Path) -> PathBuf {
    let resolve = |up: &Path| Some(up.canonicalize().ok()?.join(path.strip_prefix(up).ok()?));
    let resolved = path.ancestors().find_map(resolve).unwrap_or_else(|| path.to_owned());
    resolved.components().collect()
}

fn paths_in(variables: &[(String, String)]) -> impl Iterator<Item = PathBuf> {
    let entries = variables.iter().flat_map(|(_, value)| value.split(':')).map(Path::new);
    entries.filter(|path| path.is_absolute()).map(real)
}

/// Whether `text` has the path `root` or one under it, and not merely a longer name.
fn mentions(text: &str, root: &Path) -> bool {
    let is_in_name = |c: char| c.is_alphanumeric() || "._-".contains(c);
    let root = root.to_string_lossy();
    let is_whole = |(at, _)| !text[at + root.len()..].starts_with(is_in_name);
    text.match_indices(&*root).any(is_whole)
}

/// The virtualenvs and conda environments that a variable names, or whose `bin` it does.
fn python_environments(variables: &[(String, String)]) -> BTreeSet<PathBuf> {
    let is_environment = |folder: &PathBuf| {
        ["pyvenv.cfg", "conda-meta"].iter().any(|mark| folder.join(mark).exists())
    };
    let without_bin =
        |path: PathBuf| if path.ends_with("bin") { path.with_file_name("") } else { path };
    paths_in(variables)
        .map(without_bin)
        .filter(is_environment)
        .map(|folder| real(&folder))
        .collect()
}

/// The texts in which pip, uv, poetry and setuptools name the source of an editable install.
fn editable_records(environment: &Path) -> Vec<String> {
    let is_record = |name: &str| {
        name.ends_with(".pth")
            || name.ends_with(".egg-link")
            || (name.trim_start_matches('_').starts_with("editable") && name.ends_with(".py"))
    };
    // lib/pythonX.Y/site-packages/NAME
    let entries =
        WalkDir::new(environment.join("lib")).min_depth(3).max_depth(3).into_iter().flatten();
    let mut records = Vec::new();
    for entry in entries {
        let name = entry.file_name().to_string_lossy();
        if is_record(&name) {
            let record = std::fs::read_to_string(entry.path()).unwrap_or_default();
            // A path may reach the checkout through a link.
            let lines = record.lines().map(Path::new).filter(|line| line.is_absolute());
            records.extend(lines.map(|line| format!("{}\n", real(line).display())));
            records.push(record + "\n");
        } else if name.ends_with(".dist-info") {
            let origin = std::fs::read_to_string(entry.path().join("direct_url.json"));
            records.extend(origin.ok().filter(|origin| origin.contains("\"editable\"")));
        }
    }
    records
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Seals `TOP/app` off from `variables`, in which `@` stands for a temporary folder.
    fn sealed(files: &[(&str, &str)], variables: &[(&str, &str)]) -> (Vec<String>, Vec<String>) {
        let top = tempfile::tempdir().unwrap();
        let top = top.path().canonicalize().unwrap();
        let name = top.to_str().unwrap();
        fs_err::create_dir(top.join("app")).unwrap();
        std::os::unix::fs::symlink("app", top.join("link")).unwrap();
        for (path, content) in files {
            fs_err::create_dir_all(top.join(path).parent().unwrap()).unwrap();
            fs_err::write(top.join(path), content.replace('@', name)).unwrap();
        }
        let variables =
            variables.iter().map(|(key, value)| ((*key).to_owned(), value.replace('@', name)));
        let seal = Seal::of(vec![top.join("app")], variables.collect(), Some(&top));
        let Sealed { mut removed, replaced, .. } =
            seal.for_folder(&top.join("app/.hex/worktrees/0"));
        assert!(removed.contains(&"GIT_DIR".to_owned()));
        removed.retain(|name| !LOCATING_VARIABLES.contains(&name.as_str()));
        let replaced =
            replaced.iter().map(|(key, value)| format!("{key}={}", value.replace(name, "@")));
        (removed, replaced.collect())
    }

    #[test]
    fn nothing_leads_into_the_checkout_but_the_runs_own_folder() {
        let variables = [
            ("PATH", "@/app/.venv/bin:/bin:@/link/tools:@/app2/bin:bin:@/app/.hex/worktrees/0/bin"),
            ("VIRTUAL_ENV", "@/app/.venv"),
            ("PYTHONPATH", "@/app/src"),
            ("NODE_OPTIONS", "--require @/app/hook.js"),
            ("DATABASE_URL", "sqlite:///@/app/test.db"),
            ("NEIGHBOUR", "@/app-old"),
            ("HOME", "@"),
        ];
        let (removed, replaced) = sealed(&[], &variables);
        assert_eq!(removed, ["VIRTUAL_ENV", "PYTHONPATH", "NODE_OPTIONS", "DATABASE_URL"]);
        assert_eq!(replaced, ["PATH=/bin:@/app2/bin:bin:@/app/.hex/worktrees/0/bin"]);
    }

    #[test]
    fn an_environment_elsewhere_goes_only_if_it_has_the_checkout_installed_as_editable() {
        let variables = [("PATH", "@/env/bin:/bin"), ("VIRTUAL_ENV", "@/env")];
        for (record, content, goes) in [
            ("app.pth", "@/app/src\n", true),
            ("app.pth", "@/link/src\n", true),
            ("app.egg-link", "@/app\n.", true),
            ("__editable___app_finder.py", "MAPPING = {'app': '@/app/app'}", true),
            (
                "a.dist-info/direct_url.json",
                r#"{"dir_info": {"editable": true}, "url": "file://@/app"}"#,
                true,
            ),
            ("a.dist-info/direct_url.json", r#"{"dir_info": {}, "url": "file://@/app"}"#, false),
            ("other.pth", "@/application/src\n", false),
        ] {
            let record = format!("env/lib/python3.11/site-packages/{record}");
            let (removed, replaced) =
                sealed(&[("env/pyvenv.cfg", ""), (&record, content)], &variables);
            let expected: (&[_], &[_]) =
                if goes { (&["VIRTUAL_ENV"], &["PATH=/bin"]) } else { (&[], &[]) };
            assert!(
                removed == expected.0 && replaced == expected.1,
                "{content}: {removed:?} {replaced:?}"
            );
        }
    }
}
