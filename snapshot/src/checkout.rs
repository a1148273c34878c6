//! Reading the user's own checkout. Nothing here changes it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use hexfleet_kernel::{Change, Conflict, Files, GitId, Part, Remote};

use crate::folders::read_optional;
use crate::git::{Git, failure, parse_id, text_fields};
use crate::merge::in_the_way;
use crate::scan::{Forced, Purpose, Scanner, exact_pattern};
use crate::state::{Reading, Settings};
use crate::store::{Format, Store};
use crate::{DiffStyle, Error, Result};

/// Where hex keeps its own runs.
const ALWAYS_EXCLUDED: &str = "**/.hex/runs/\n**/.hex/worktrees/\n";

/// No key here can name a program, and none holds a URL, which may hold a password.
const CARRIED_CONFIG: &str = r"^(user\.(name|email)|core\.(autocrlf|eol|filemode|symlinks|sparsecheckout(cone)?)|remote\..*\.fetch|branch\..*\.(remote|merge))$";

#[derive(Clone)]
pub struct Checkout {
    pub(crate) root: PathBuf,
    pub(crate) git_dir: PathBuf,
    pub(crate) common_dir: PathBuf,
    pub(crate) format: Format,
    pub(crate) git: Git,
    prefix: String,
}

/// Follows a checkout that attempts edit in place. It records trees, and makes no snapshots.
pub struct Tracker {
    scanner: Scanner,
    forced: Forced,
}

impl Checkout {
    /// `None` if `project` is in no git repository.
    pub async fn discover(project: &Path) -> Result<Option<Self>> {
        let facts = [
            "--show-toplevel",
            "--git-dir",
            "--git-common-dir",
            "--show-object-format",
            "--show-prefix",
        ];
        let ask = Git::as_user(project).call(&["rev-parse", "--path-format=absolute"]);
        let output = ask.args(facts).output().await?;
        if String::from_utf8_lossy(&output.stderr).contains("not a git repository") {
            return Ok(None);
        }
        match String::from_utf8_lossy(&output.stdout).lines().collect::<Vec<_>>()[..] {
            [root, git_dir, common_dir, format, prefix] if output.status.success() => {
                Ok(Some(Self {
                    root: root.into(),
                    git_dir: git_dir.into(),
                    common_dir: common_dir.into(),
                    format: if format == "sha256" { Format::Sha256 } else { Format::Sha1 },
                    git: Git::as_user(root.as_ref()),
                    prefix: prefix.to_owned(),
                }))
            }
            _ => Err(failure("rev-parse", &output)),
        }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The project's folder in the repository: empty, or ending in `/`.
    pub fn prefix(&self) -> &str {
        &self.prefix
    }

    /// Its `origin`, as [`Remote::name_of`] writes that, or else its folder's name.
    pub async fn name(&self) -> Result<String> {
        let origin = self.git.call(&["config", "remote.origin.url"]).optional().await?;
        let main = self.common_dir.parent().filter(|_| self.common_dir.ends_with(".git"));
        let folder = || {
            main.unwrap_or(&self.root)
                .file_name()
                .unwrap_or_default()
                .to_string_lossy()
                .into_owned()
        };
        Ok(origin.map_or_else(folder, |url| Remote::name_of(&url)))
    }

    /// `dir` holds the tracker's objects and stat cache, and is reused if it exists.
    ///
    /// The files `logs` count as ignored from now on, unless the user tracks them.
    pub async fn tracker(
        &self,
        dir: &Path,
        prefix: &str,
        keep: &[String],
        logs: &[PathBuf],
    ) -> Result<Tracker> {
        let store = self.store(dir)?;
        store.configure(&self.settings().await?)?;
        let inside = logs.iter().filter_map(|log| log.strip_prefix(&self.root).ok());
        store.exclude(&inside.map(|log| exact_pattern(log) + "\n").collect::<String>())?;
        // A driver that was killed in mid-scan leaves this.
        let _ = fs_err::remove_file(store.dir.join("index.lock"));
        let files = self.reading(&store).copy_index()?.tracked_but_ignored().await?;
        let forced = Forced { files, ..Forced::keeping(prefix, keep) };
        Ok(Tracker { scanner: Scanner::new(store, &self.root, Purpose::Track), forced })
    }

    /// The submodule at `path`, if it is checked out.
    pub(crate) async fn submodule(&self, path: &str) -> Result<Option<Self>> {
        let folder = self.root.join(path);
        if folder.join(".git").exists() { Self::discover(&folder).await } else { Ok(None) }
    }

    /// The commit that `name` means.
    pub async fn commit(&self, name: &str) -> Result<GitId> {
        let ask = self.git.call(&["rev-parse", "-q", "--verify", "--end-of-options"]);
        let found = ask.arg(format!("{name}^{{commit}}")).optional().await?;
        parse_id(&found.ok_or_else(|| Error::NoSuchCommit(name.to_owned()))?)
    }

    pub(crate) fn store(&self, dir: &Path) -> Result<Store> {
        Store::open(dir, self.format, Some(&self.common_dir.join("objects")))
    }

    pub(crate) fn reading<'a>(&'a self, store: &'a Store) -> Reading<'a> {
        Reading { git: &self.git, git_dir: &self.git_dir, work_tree: &self.root, store }
    }

    /// The file that config names by `key`, or else git's default, which is `name` among the user's.
    pub(crate) async fn user_file(&self, key: &str, name: &str) -> Result<Option<PathBuf>> {
        let named = self.git.call(&["config", "--path", key]).optional().await?;
        let config_home =
            std::env::var_os("XDG_CONFIG_HOME").filter(|dir| !dir.is_empty()).map(PathBuf::from);
        let config_home = config_home.or_else(|| Some(std::env::home_dir()?.join(".config")));
        Ok(named
            .map(|path| self.root.join(path))
            .or(config_home.map(|dir| dir.join("git").join(name))))
    }

    /// Those that a scan needs.
    pub(crate) async fn settings(&self) -> Result<Settings> {
        // In rising order of precedence, as git reads them.
        let mut excludes = ALWAYS_EXCLUDED.to_owned();
        let global = self.user_file("core.excludesFile", "ignore").await?;
        for file in global.into_iter().chain([self.common_dir.join("info/exclude")]) {
            let patterns = read_optional(&file)?.unwrap_or_default();
            excludes += &format!("{}\n", patterns.trim_start_matches('\u{feff}'));
        }
        let shallow = read_optional(&self.common_dir.join("shallow"))?;
        Ok(Settings { excludes, shallow, ..Settings::default() })
    }

    /// With an identity even if the user has none, so that agents can commit.
    pub(crate) async fn config(&self) -> Result<BTreeMap<String, String>> {
        let listed =
            self.git.call(&["config", "-z", "--get-regexp", CARRIED_CONFIG]).output().await?;
        let branch = self.git.call(&["symbolic-ref", "-q", "--short", "HEAD"]).optional().await?;
        let own_branch = format!("branch.{}.", branch.unwrap_or_default());

        let fields = text_fields(&listed.stdout);
        let carried =
            fields.iter().filter_map(|field| field.split_once('\n')).filter(|(key, value)| {
                let is_url = key.ends_with(".remote") && value.contains([':', '/']);
                !is_url && (!key.starts_with("branch.") || key.starts_with(&own_branch))
            });
        let defaults = [("user.name", "hexfleet"), ("user.email", "hexfleet@localhost")];
        Ok(defaults
            .into_iter()
            .chain(carried)
            .map(|(key, value)| (key.to_owned(), value.to_owned()))
            .collect())
    }

    /// The current and default branches with their upstreams, and the tags that HEAD descends from.
    pub(crate) async fn ref_queries(&self) -> Result<Vec<Vec<String>>> {
        let mut branches: Vec<String> =
            ["refs/heads/main", "refs/heads/master"].map(str::to_owned).into();
        let mut queries = Vec::new();
        for name in ["HEAD", "@{upstream}", "refs/remotes/origin/HEAD"] {
            let ask = self.git.call(&["rev-parse", "-q", "--verify", "--symbolic-full-name", name]);
            let Some(full_name) = ask.optional().await? else { continue };
            if name == "HEAD" {
                queries.push(["--merged=HEAD", "refs/tags"].map(str::to_owned).into());
            } else if let Some(default) = full_name.strip_prefix("refs/remotes/origin/") {
                branches.extend([name.to_owned(), format!("refs/heads/{default}")]);
            }
            branches.push(full_name);
        }
        branches.retain(|name| name.starts_with("refs/"));
        queries.push(branches);
        Ok(queries)
    }
}

impl Tracker {
    /// The checkout's files now, and how they differ from `earlier`.
    pub async fn observe(&mut self, earlier: Option<&Files>) -> Result<(Files, Vec<Change>)> {
        let tree = self.scanner.scan(&self.forced).await?;
        // The index tracks them from here on.
        self.forced.files.clear();
        let changes = match earlier {
            Some(earlier) => self.scanner.store.changes(&earlier.tree, &tree).await?,
            None => Vec::new(),
        };
        Ok((Files { tree, snapshot: None }, changes))
    }

    /// Makes a new worktree hold `files`.
    pub async fn reset_to(&mut self, files: &Files) -> Result<()> {
        self.observe(None).await?;
        self.scanner.reset_to(&files.tree).await
    }

    /// Merges `parts`, whose objects it must have, into the checkout. After a conflict nothing has changed.
    pub async fn merge(&mut self, parts: &[Part]) -> Result<Option<Conflict>> {
        for Part { start, end, .. } in parts {
            let changes = self.scanner.store.changes(&start.tree, &end.tree).await?;
            self.forced.files.extend(in_the_way(&changes, &self.scanner.root).files);
        }
        let ours = self.observe(None).await?.0.tree;
        match self.scanner.store.merge_parts(&ours, parts).await? {
            Ok(merged) => self.scanner.move_between(&ours, &merged).await.map(|_| None),
            // After a crash, the merge may be there already.
            Err(conflict) => {
                Ok((!self.scanner.store.holds(&ours, parts).await?).then_some(conflict))
            }
        }
    }

    pub async fn absent_from(&self, tree: &GitId, paths: Vec<String>) -> Result<Vec<String>> {
        self.scanner.store.absent_from(tree, paths).await
    }

    pub async fn diff(&self, from: &Files, to: &Files) -> Result<Vec<u8>> {
        self.scanner.store.diff(&from.tree, &to.tree, DiffStyle::Text).await
    }

    pub async fn unknown_commits(&self, claimed: &[String]) -> Result<Vec<String>> {
        self.scanner.store.unknown_commits(claimed).await
    }
}
