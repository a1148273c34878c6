//! Takes a snapshot of the user's checkout, or refuses one that would not look the same elsewhere.

use std::collections::{BTreeSet, VecDeque};
use std::path::{Path, PathBuf};

use hexfleet_kernel::files::{Files, Snapshot};
use hexfleet_kernel::{GitId, text};
use hexfleet_protocol::blobs::Blobs;

use crate::folders::read_optional;
use crate::git::text_fields;
use crate::history::{present, store_history};
use crate::packs::Range;
use crate::scan::{Forced, Purpose, Scanner};
use crate::state::{IndexCopy, Repository, SPARSE_PATTERNS, Settings, State, USER_ATTRIBUTES};
use crate::store::Store;
use crate::{Checkout, Error, Result, limits};

const SCAN_MEMO: &str = "hexfleet/last-scan";

pub struct Taken {
    pub files: Files,
    /// How the copy differs from the checkout.
    pub warnings: Vec<String>,
}

/// A walk over a repository and its submodules.
struct Taking {
    store: Store,
    /// Where a commit's files are written out, if its tree will not do. Absent if the files are
    /// those that a tracker has recorded.
    export: Option<PathBuf>,
    /// These paths start at the top repository's root.
    tracked_but_ignored: Vec<PathBuf>,
    uses_lfs: bool,
    has_gitlinks: bool,
    warnings: Vec<String>,
}

impl Checkout {
    /// Stores HEAD, the index and the working tree. With `base`, it stores that commit instead. The
    /// ignored files in `keep` go along either way.
    ///
    /// `known` are earlier snapshots in `blobs`. The history that one of them holds is not sent again.
    pub async fn snapshot(
        &self,
        base: Option<&GitId>,
        keep: &[String],
        known: &[Files],
        blobs: &Blobs,
    ) -> Result<Taken> {
        let folder = tempfile::tempdir()?;
        let export = folder.path().join("export");
        let mut taking = Taking::new(self, folder.path(), Some(export.clone())).await?;
        let mut state = taking.read(self, Path::new(""), base).await?;
        let Taking { store, tracked_but_ignored, uses_lfs, has_gitlinks, warnings, .. } = taking;
        check_history(&store, &state).await?;
        let mut tree = if base.is_some() && !export.exists() {
            state.index.clone()
        } else {
            let root = if base.is_some() { &export } else { &self.root };
            let forced =
                Forced { files: tracked_but_ignored, ..Forced::keeping(self.prefix(), keep) };
            let mut scanner = Scanner::new(store.clone(), root, Purpose::Send);
            // In our index, a submodule is a plain folder.
            let uses_memo = base.is_none() && !has_gitlinks;
            let memo = self.git_dir.join(SCAN_MEMO);
            if uses_memo {
                scanner.recall(&memo, &state.index).await;
            }
            let tree = scanner.scan(&forced).await?;
            if uses_memo {
                // The memo only saves time, so a git folder that cannot be written does no harm.
                let _ = scanner.remember(&memo);
            }
            if base.is_none() {
                let mut private = scanner.nested;
                let kept = self.kept_files(keep).await?;
                private.extend(kept.iter().map(|path| path.to_string_lossy().into_owned()));
                state.repository.settings.private = private;
            }
            tree
        };
        if base.is_some() {
            (tree, state.repository.settings.private) =
                self.add_kept_files(&store, tree, keep).await?;
        }
        state.repository.settings.lfs_tree = uses_lfs.then(|| tree.clone());
        let git = Some(Box::new(state.at_start()));
        let snapshot = Some(upload(&store, state, &[&tree], known, blobs).await?);
        Ok(Taken { files: Files { tree, snapshot, git }, warnings })
    }

    /// One snapshot for a run's first tree `start`, its latest files `end` and the trees `others`,
    /// which a tracker has recorded in `dir`. HEAD and the index are as they were with `end`, whatever
    /// this checkout has now.
    pub async fn snapshot_tracked(
        &self,
        dir: &Path,
        start: &GitId,
        end: &Files,
        others: &[&GitId],
        blobs: &Blobs,
    ) -> Result<Snapshot> {
        let tracked = Store::open(dir, self.format, None)?;
        let recorded = tracked.recorded_state(end).await?;
        let folder = tempfile::tempdir()?;
        let mut taking = Taking::new(self, folder.path(), None).await?;
        taking.store.borrow(&tracked.objects())?;
        let mut state = taking.read(self, Path::new(""), recorded.head.as_ref()).await?;

        let Repository { settings, refs, symbolic_refs, mut submodules, .. } = state.repository;
        let absent = tracked.absent_from(&end.tree, submodules.keys().cloned().collect()).await?;
        submodules.retain(|path, _| !absent.contains(path));
        let settings = Settings { lfs_tree: taking.uses_lfs.then(|| start.clone()), ..settings };
        state = recorded;
        state.repository =
            Repository { settings, refs, symbolic_refs, submodules, ..state.repository };
        carry_on(&mut state, &tracked, end, &self.root).await?;
        check_history(&taking.store, &state).await?;
        upload(&taking.store, state, &[&[start, &end.tree], others].concat(), &[], blobs).await
    }

    /// A snapshot of the checkout as it is, for the run whose tracker has just recorded `now` in `dir`.
    pub async fn snapshot_in_mid_run(
        &self,
        dir: &Path,
        now: &Files,
        keep: &[String],
        blobs: &Blobs,
    ) -> Result<Taken> {
        let mut taken = self.snapshot(None, keep, &[], blobs).await?;
        let mut state = State::load(&taken.files, blobs).await?;
        carry_on(&mut state, &Store::open(dir, self.format, None)?, now, &self.root).await?;
        let snapshot = taken.files.snapshot.as_mut().ok_or(Error::NoSnapshot)?;
        snapshot.repository = blobs.put_json(&state.repository).await?;
        taken.files.git = now.git.clone().or(taken.files.git);
        Ok(taken)
    }

    /// Makes the working tree of `files`, which are a snapshot of `base`, that commit's with `patch`.
    pub async fn patch(
        &self,
        files: &mut Files,
        base: &GitId,
        patch: &[u8],
        blobs: &Blobs,
    ) -> Result<()> {
        let folder = tempfile::tempdir()?;
        let store = self.store(&folder.path().join("git"))?;
        store.git.read_tree(base).await?;
        let apply = store.git.call(&["apply", "--cached", "--allow-empty", "--whitespace=nowarn"]);
        apply.input(patch).run().await?;
        files.tree = store.git.call(&["write-tree"]).id().await?;
        let range = Range::new(&[files.tree.clone()].into(), &[].into(), [base]);
        if let Some(pack) = range.upload(&store, blobs).await? {
            files.snapshot.as_mut().ok_or(Error::NoSnapshot)?.packs.push(pack);
        }
        Ok(())
    }

    fn unfit(&self, why: &str) -> Error {
        Error::Unfit { root: self.root.clone(), why: why.to_owned() }
    }

    /// All that an attempt's git needs to read the files as the user's does.
    pub(crate) async fn travelling_settings(&self, is_as_found: bool) -> Result<Settings> {
        let mut settings = Settings { config: self.config().await?, ..self.settings().await? };
        let texts = [
            ("info/attributes", Some(self.common_dir.join("info/attributes"))),
            (USER_ATTRIBUTES, self.user_file("core.attributesFile", "attributes").await?),
            (SPARSE_PATTERNS, is_as_found.then(|| self.git_dir.join(SPARSE_PATTERNS))),
        ];
        for (name, path) in texts {
            let text = path.map(|path| read_optional(&path)).transpose()?.flatten();
            settings.texts.extend(text.map(|text| (name.to_owned(), text)));
        }
        settings.config.retain(|key, _| is_as_found || !key.starts_with("core.sparse"));

        let log = read_optional(&self.git_dir.join("logs/HEAD"))?.unwrap_or_default();
        let last_move = log.lines().rfind(|line| line.contains("\tcheckout: moving from "));
        settings.detached_at =
            last_move.and_then(|line| line.rsplit(' ').next()).map(str::to_owned);
        Ok(settings)
    }

    fn is_partial(&self) -> bool {
        let packs =
            std::fs::read_dir(self.common_dir.join("objects/pack")).into_iter().flatten().flatten();
        packs.into_iter().any(|pack| pack.path().extension().is_some_and(|end| end == "promisor"))
    }
}

/// Gives `state` what a tracker knows of its run's beginning, so that a copy can carry the run on.
async fn carry_on(state: &mut State, tracked: &Store, now: &Files, root: &Path) -> Result<()> {
    if let Some(git) = &now.git {
        state.note_older_tips(git);
    }
    state.repository.settings.private = tracked.private_paths(&now.tree, root).await?;
    Ok(())
}

async fn check_history(store: &Store, state: &State) -> Result<()> {
    state.configure(store)?;
    limits::check_history(store, &Range::new(&state.commits(), &BTreeSet::new(), None)).await
}

/// Stores `state` and all that it and `trees` reach.
async fn upload(
    store: &Store,
    mut state: State,
    trees: &[&GitId],
    known: &[Files],
    blobs: &Blobs,
) -> Result<Snapshot> {
    // The history has packs of its own, since many runs share it.
    let layers = store_history(store, &state, known, blobs).await?;
    let (mut packs, mut commits): (Vec<_>, VecDeque<_>) =
        layers.into_iter().map(|layer| (layer.pack, layer.commits)).unzip();
    let settings = &mut state.repository.settings;
    settings.excludes += &store.added_excludes()?;
    settings.history = commits.pop_front().unwrap_or_default();
    settings.layers = commits.into();
    let roots = trees.iter().flat_map(|tree| state.roots(tree)).collect();
    packs.extend(Range::new(&roots, &state.commits(), state.heads()).upload(store, blobs).await?);
    let repository = blobs.put_json(&state.repository).await?;
    let State { index, head, branch, .. } = state;
    Ok(Snapshot { index, head, branch, packs, repository })
}

impl Taking {
    async fn new(top: &Checkout, scratch: &Path, export: Option<PathBuf>) -> Result<Self> {
        let store = top.store(&scratch.join("git"))?;
        store.configure(&top.settings().await?)?;
        Ok(Self {
            store,
            export,
            tracked_but_ignored: Vec::new(),
            uses_lfs: false,
            has_gitlinks: false,
            warnings: Vec::new(),
        })
    }

    /// `path` is that of `checkout` in the top repository.
    async fn read(
        &mut self,
        checkout: &Checkout,
        path: &Path,
        base: Option<&GitId>,
    ) -> Result<State> {
        let store = self.store.clone();
        self.check_fit(checkout, base).await?;
        let reading = checkout.reading(&store);
        let index = reading.copy_index()?;
        if let Some(base) = base {
            index.git.call(&["read-tree", "--empty"]).run().await?;
            index.git.read_tree(base).await?;
        }
        let settings = checkout.travelling_settings(base.is_none()).await?;
        let mut state = reading.state(&index, &checkout.ref_queries().await?, settings).await?;
        self.has_gitlinks |= !state.repository.gitlinks.is_empty();
        match base {
            Some(base) => {
                state.head = Some(base.clone());
                state.branch = None;
                state.repository.markers.clear();
            }
            None => state.repository.forget_absent_gitlinks(&checkout.root),
        }
        if checkout.is_partial() {
            self.cut_to_what_is_here(checkout, &mut state).await?;
        }
        self.note_filters(checkout, &index).await?;

        let is_top = path.as_os_str().is_empty();
        let is_exported =
            base.is_some() && (!is_top || self.uses_lfs || !state.repository.gitlinks.is_empty());
        if is_exported && let Some(export) = &self.export {
            let folder = export.join(path);
            fs_err::create_dir_all(&folder)?;
            let git = checkout.git.in_work_tree(&folder).env("GIT_DIR", &checkout.git_dir);
            let git = git.with_index(&index.path()).config("core.sparseCheckout", "false");
            git.call(&["checkout-index", "--all"]).run().await?;
        }
        // A submodule's files are scanned under the rules of all that is around it.
        let forced = if is_top && !is_exported {
            index.tracked_but_ignored().await?
        } else {
            index.tracked().await?
        };
        self.tracked_but_ignored.extend(forced.into_iter().map(|file| path.join(file)));

        let Repository { gitlinks, submodules, .. } = &mut state.repository;
        for (name, commit) in &*gitlinks {
            if let Some(submodule) = checkout.submodule(name).await? {
                store.borrow(&submodule.common_dir.join("objects"))?;
                let (path, base) = (path.join(name), base.map(|_| commit));
                submodules
                    .insert(name.clone(), Box::pin(self.read(&submodule, &path, base)).await?);
            }
        }
        Ok(state)
    }

    async fn check_fit(&self, checkout: &Checkout, base: Option<&GitId>) -> Result<()> {
        if checkout.format != self.store.format {
            return Err(checkout.unfit(
                "it uses another hash than the repository around it; `git submodule deinit` it",
            ));
        }
        let has = |name: &str| checkout.git_dir.join(name).exists();
        if base.is_none() && (has("rebase-merge") || has("rebase-apply")) {
            return Err(checkout.unfit("it is in the middle of a rebase or `git am`; finish or abort that, or use --worktree"));
        }
        let commit = match base {
            Some(base) if present(&self.store, [base].into_iter()).await?.is_empty() => {
                return Err(Error::LacksCommit {
                    root: checkout.root.clone(),
                    commit: base.clone(),
                });
            }
            Some(base) => Some(base.clone()),
            None => checkout.commit("HEAD").await.ok(),
        };
        match commit {
            Some(commit) if checkout.is_partial() && self.lacks_objects(&[commit.as_str(), "--no-walk"]).await? => Err(checkout.unfit(
                "it is a partial clone, and lacks files of the commit to start from; check all of that commit out once",
            )),
            _ => Ok(()),
        }
    }

    /// Our own git knows no remote, so it fetches nothing.
    async fn lacks_objects(&self, revisions: &[&str]) -> Result<bool> {
        let list = self.store.git.call(&["rev-list", "--objects", "--quiet", "--missing=print"]);
        Ok(list.args(revisions).optional().await?.is_none_or(|missing| !missing.is_empty()))
    }

    /// A partial clone lacks old files, so it travels as a shallow one.
    async fn cut_to_what_is_here(&mut self, checkout: &Checkout, state: &mut State) -> Result<()> {
        self.store.cut_history(&state.repository.settings)?;
        let commits = state.commits();
        if !self.lacks_objects(&commits.iter().map(GitId::as_str).collect::<Vec<_>>()).await? {
            return Ok(());
        }
        for (name, tip) in std::mem::take(&mut state.repository.refs) {
            if !name.starts_with("refs/tags/")
                && !self.lacks_objects(&[tip.as_str(), "--no-walk"]).await?
            {
                state.repository.refs.insert(name, tip);
            }
        }
        let mut cuts = state.commits();
        if let Some(head) = &state.head
            && let Some(pushed) = self.under_unpushed(checkout, head).await?
        {
            cuts.remove(head);
            cuts.extend(pushed);
        }
        state.repository.settings.shallow = Some(cuts.iter().map(|id| format!("{id}\n")).collect());
        self.warnings.push(format!(
            "{} is a partial clone, so attempts see only the latest commit of each branch",
            checkout.root.display()
        ));
        Ok(())
    }

    /// The commits that the unpushed ones under `head` lie on, if all their files are here. Cut off
    /// from those, the history could not be merged with origin's.
    async fn under_unpushed(
        &self,
        checkout: &Checkout,
        head: &GitId,
    ) -> Result<Option<Vec<GitId>>> {
        let list =
            checkout.git.call(&["rev-list", "--boundary", head.as_str(), "--not", "--remotes"]);
        let listed = list.optional().await?.unwrap_or_default();
        let mut revisions: Vec<_> =
            listed.lines().map(|line| line.trim_start_matches('-')).collect();
        revisions.push("--no-walk");
        let pushed: Vec<_> =
            listed.lines().filter_map(|line| line.strip_prefix('-')?.parse().ok()).collect();
        Ok((!pushed.is_empty() && !self.lacks_objects(&revisions).await?).then_some(pushed))
    }

    /// A filter is a program on the user's machine. Only LFS's has a stand-in.
    async fn note_filters(&mut self, checkout: &Checkout, index: &IndexCopy) -> Result<()> {
        let filters = checkout.git.settings(r"^filter\..*\.(clean|process)$").await?;
        let names: BTreeSet<_> = filters
            .iter()
            .filter_map(|(key, _)| Some(key.strip_prefix("filter.")?.rsplit_once('.')?.0))
            .collect();
        let git = checkout.git.with_index(&index.path());
        for name in names {
            let list =
                ["--no-literal-pathspecs", "ls-files", "-z", &format!(":(attr:filter={name})")];
            let paths = text_fields(&git.call(&list).output().await?.stdout);
            if paths.is_empty() {
                continue;
            }
            if name == "lfs" {
                self.uses_lfs = true;
            } else {
                self.warnings.push(format!(
                    "attempts lack the git filter `{name}`, so they may see these as modified, and commit them unfiltered: {}",
                    text::some_of(paths)
                ));
            }
        }
        Ok(())
    }
}
