//! Turns a working tree into a tree object.
//!
//! `git add` and `git status` run git inside nested repositories, and so obey their config. Only
//! plumbing that does not is used here.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use hexfleet_kernel::GitId;
use tempfile::NamedTempFile;

use crate::folders::{Owner, in_background};
use crate::git::{Git, failure, fields};
use crate::store::Store;
use crate::{Checkout, Error, Result, limits};

const PLACEHOLDER: &str = ".hexfleet-placeholder";
/// Undoing an edit to `.gitignore` can uncover files that the next round must remove.
pub(crate) const RESET_ROUNDS: usize = 3;
/// About 3,000 files. With fewer, nothing is worth keeping from one run to the next.
const LARGE_INDEX_BYTES: u64 = 256 * 1024;

/// The store's index is the stat cache. A path that has entered it stays tracked, ignored or not.
pub(crate) struct Scanner {
    pub(crate) store: Store,
    pub(crate) git: Git,
    pub(crate) root: PathBuf,
    purpose: Purpose,
    /// The tree that the index holds, if known.
    pub(crate) tree: Option<GitId>,
    /// The nested repositories that it has come across, each ending in `/`.
    pub(crate) nested: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// The user's files, which stay where they are. What cannot be read is passed over.
    Track,
    /// The user's files, all of which must be there in the copy.
    Send,
    /// An attempt's files. Nothing among them is trusted.
    Collect,
}

/// Ignored paths to take in all the same.
#[derive(Default)]
pub(crate) struct Forced {
    /// Files, or folders with all that is in them.
    pub(crate) kept: Vec<PathBuf>,
    pub(crate) files: Vec<PathBuf>,
}

impl Forced {
    pub(crate) fn keeping(prefix: &str, kept: &[String]) -> Self {
        let kept = kept.iter().map(|path| Path::new(prefix).join(path)).collect();
        Self { kept, files: Vec::new() }
    }
}

impl Scanner {
    pub(crate) fn new(store: Store, root: &Path, purpose: Purpose) -> Self {
        let git = store.git.in_work_tree(root).for_private_index();
        Self { git, store, root: root.to_owned(), purpose, tree: None, nested: Vec::new() }
    }

    /// Leaves the store's own index, which may be a tracker's, alone.
    pub(crate) fn with_index(store: Store, root: &Path, index: &Path) -> Self {
        let scanner = Self::new(store, root, Purpose::Track);
        Self { git: scanner.git.with_index(index), ..scanner }
    }

    pub(crate) async fn scan(&mut self, forced: &Forced) -> Result<GitId> {
        let known = self.tree.take();
        let touched = ["diff-files", "--name-only", "-z", "--ignore-submodules=all"];
        let (touched, mut untracked) =
            tokio::try_join!(self.git.call(&touched).path_list(), self.untracked(forced))?;
        let (mut present, gone): (BTreeSet<_>, BTreeSet<_>) =
            touched.into_iter().partition(|path| self.is_file(path));
        present.extend(forced.files.iter().filter(|path| self.is_file(path)).cloned());

        // Removed paths go first, or git would fail below on a folder that has become a link.
        if !gone.is_empty() {
            self.git.remove_from_index(&Vec::from_iter(&gone)).await?;
            untracked = self.untracked(forced).await?;
        }
        present.extend(self.open_nested_repositories(untracked, forced).await?);
        if self.purpose != Purpose::Track {
            limits::check_files(&self.root, present.iter())?;
        }
        if !present.is_empty() {
            let add = ["update-index", "--add", "--remove", "--replace", "-z", "--stdin"];
            let added = self.git.call(&add).paths(&present).output().await?;
            self.check_readable(&added)?;
            if !added.status.success() {
                return Err(failure("update-index", &added));
            }
        }

        let tree = match known {
            Some(same) if gone.is_empty() && present.is_empty() => same,
            _ => self.git.call(&["write-tree"]).id().await?,
        };
        Ok(self.tree.insert(tree).clone())
    }

    pub(crate) async fn give_to(&self, owner: Option<Owner>) -> Result<()> {
        if let Some(owner) = owner {
            owner.give(&self.root).await?;
            // A new owner is new stat data.
            self.git.call(&["update-index", "-q", "--refresh"]).run().await?;
        }
        Ok(())
    }

    /// Dates each scanned file after `since`, and returns whether any was not.
    pub(crate) async fn renew_times(&self, since: SystemTime) -> Result<bool> {
        let paths = self.git.call(&["ls-files", "-z"]).path_list().await?;
        let renewed = in_background(&self.root, move |root| {
            let is_old = |path: &PathBuf| {
                let found = path.symlink_metadata().ok().filter(|found| found.is_file());
                found.is_some_and(|found| found.modified().is_ok_and(|time| time <= since))
            };
            let old: Vec<_> = paths.iter().map(|path| root.join(path)).filter(is_old).collect();
            let now = SystemTime::now().max(since);
            old.iter().try_for_each(|path| fs_err::File::open(path)?.file().set_modified(now))?;
            Ok(!old.is_empty())
        });
        let has_renewed = renewed.await?;
        if has_renewed {
            self.git.call(&["update-index", "-q", "--refresh"]).run().await?;
        }
        Ok(has_renewed)
    }

    pub(crate) fn is_large(&self) -> bool {
        self.store.index().metadata().is_ok_and(|index| index.len() > LARGE_INDEX_BYTES)
    }

    /// Keeps what this has learnt of a large working tree in the file `memo`.
    pub(crate) fn remember(&self, memo: &Path) -> Result<()> {
        if self.is_large() { Ok(copy_index(&self.store.index(), memo)?) } else { Ok(()) }
    }

    /// Spares the first scan from reading the files that, by `memo`, are still as they are in `staged`.
    /// The user's own index cannot say that, since it holds what filters make of a file.
    pub(crate) async fn recall(&self, memo: &Path, staged: &GitId) {
        let recalled = async {
            copy_index(memo, &self.store.index())?;
            self.git.call(&["read-tree", "-i", "--reset", staged.as_str()]).run().await
        };
        if memo.exists() && recalled.await.is_err() {
            let _ = fs_err::remove_file(self.store.index());
        }
    }

    /// Makes the working tree hold `tree`. Files that were never scanned stay.
    pub(crate) async fn reset_to(&mut self, tree: &GitId) -> Result<()> {
        self.tree = None;
        self.git.call(&["read-tree", "-u", "--reset", tree.as_str()]).run().await?;
        self.tree = Some(tree.clone());
        Ok(())
    }

    /// Like [`Self::reset_to`], but also removes the files that have appeared since the last scan.
    pub(crate) async fn reset_exactly(&mut self, tree: &GitId) -> Result<()> {
        for _ in 0..RESET_ROUNDS {
            if self.scan(&Forced::default()).await? == *tree {
                return Ok(());
            }
            self.reset_to(tree).await?;
        }
        Err(Error::Git { verb: "read-tree".to_owned(), said: "files keep appearing".to_owned() })
    }

    /// Whether git can store what is at `path`, with no link on the way to it.
    pub(crate) fn is_file(&self, path: &Path) -> bool {
        let kind =
            |path: &Path| self.root.join(path).symlink_metadata().map(|found| found.file_type());
        kind(path).is_ok_and(|kind| kind.is_file() || kind.is_symlink())
            && path.ancestors().skip(1).all(|folder| kind(folder).is_ok_and(|kind| kind.is_dir()))
    }

    async fn untracked(&self, forced: &Forced) -> Result<BTreeSet<PathBuf>> {
        let list = self.git.call(&["ls-files", "-z", "--others", "--exclude-standard"]);
        let listed = list.succeeded().await?;
        self.check_readable(&listed)?;
        let mut paths: BTreeSet<_> = fields(&listed.stdout).map(PathBuf::from).collect();
        if !forced.kept.is_empty() {
            let kept = self.git.call(&["ls-files", "-z", "--others", "--"]).args(&forced.kept);
            paths.extend(kept.path_list().await?);
        }
        Ok(paths)
    }

    /// git passes over an unreadable folder with a warning and exit code 0.
    fn check_readable(&self, output: &std::process::Output) -> Result<()> {
        let said = String::from_utf8_lossy(&output.stderr);
        let is_denial = |line: &&str| {
            line.contains("could not open directory") || line.contains("error: open(")
        };
        match said.lines().find(is_denial) {
            Some(line) if self.purpose != Purpose::Track => {
                let why =
                    format!("git says \"{line}\"; make that readable, or list it in .gitignore");
                Err(Error::Unfit { root: self.root.clone(), why })
            }
            _ => Ok(()),
        }
    }

    /// Applies the excludes of the repository at `nested`, which a scan takes for a plain folder.
    async fn heed_excludes_of(&self, nested: &Path) -> Result<()> {
        let heeded = async {
            let Some(checkout) = Checkout::discover(&self.root.join(nested)).await? else {
                return Ok(());
            };
            self.store.exclude(&rooted_at(nested, &checkout.settings().await?.excludes))
        };
        match self.purpose {
            Purpose::Track => heeded.await.or(Ok(())),
            Purpose::Send => heeded.await,
            Purpose::Collect => Ok(()),
        }
    }

    /// git lists a nested repository as one folder, unless the index has some path under it.
    async fn open_nested_repositories(
        &mut self,
        mut untracked: BTreeSet<PathBuf>,
        forced: &Forced,
    ) -> Result<BTreeSet<PathBuf>> {
        let is_folder = |path: &PathBuf| path.as_os_str().as_bytes().ends_with(b"/");
        let mut placeholders = BTreeSet::new();
        loop {
            let nested =
                untracked.iter().filter(|path| is_folder(path)).map(|path| path.join(PLACEHOLDER));
            let new: Vec<_> = nested.filter(|path| placeholders.insert(path.clone())).collect();
            if new.is_empty() {
                break;
            }
            for folder in new.iter().filter_map(|placeholder| placeholder.parent()) {
                self.heed_excludes_of(folder).await?;
                self.nested.push(format!("{}/", folder.display()));
            }
            let empty = self.git.call(&["hash-object", "--stdin"]).id().await?;
            let entries = new.iter().map(|path| {
                let mut entry = std::ffi::OsString::from(format!("100644 {empty}\t"));
                entry.push(path);
                entry
            });
            self.git.add_to_index(&Vec::from_iter(entries)).await?;
            untracked = self.untracked(forced).await?;
        }
        if !placeholders.is_empty() {
            self.git.remove_from_index(&Vec::from_iter(placeholders)).await?;
        }
        untracked.retain(|path| !is_folder(path));
        Ok(untracked)
    }
}

/// Keeps the file's modification time, by which git knows the entries that are too new to trust.
fn copy_index(from: &Path, to: &Path) -> std::io::Result<()> {
    let folder = to.parent().unwrap_or(to);
    fs_err::create_dir_all(folder)?;
    let (mut index, mut copy) = (std::fs::File::open(from)?, NamedTempFile::new_in(folder)?);
    std::io::copy(&mut index, copy.as_file_mut())?;
    copy.as_file().set_modified(index.metadata()?.modified()?)?;
    Ok(copy.persist(to).map(drop)?)
}

/// A pattern of an ignore file that matches this one path.
pub(crate) fn exact_pattern(path: &Path) -> String {
    let escape = |c| match c {
        '\\' | '*' | '?' | '[' | ' ' => format!("\\{c}"),
        '\n' | char::REPLACEMENT_CHARACTER => "*".to_owned(),
        _ => c.to_string(),
    };
    format!("/{}", path.to_string_lossy().chars().map(escape).collect::<String>())
}

/// The ignore file of the folder at `path`, as it would be written at the root.
fn rooted_at(path: &Path, patterns: &str) -> String {
    let folder = exact_pattern(path);
    let patterns =
        patterns.lines().filter(|line| !line.trim().is_empty() && !line.starts_with('#'));
    let rooted = patterns.map(|line| {
        let (negation, pattern) = line.split_at(usize::from(line.starts_with('!')));
        let any_depth =
            if pattern.trim_end().trim_end_matches('/').contains('/') { "" } else { "**/" };
        format!("{negation}{folder}/{any_depth}{}\n", pattern.trim_start_matches('/'))
    });
    rooted.collect()
}
