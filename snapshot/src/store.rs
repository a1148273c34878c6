//! A git folder of our own, which holds the objects of a run's files and compares its trees.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::Write;
use std::iter::zip;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use hexfleet_kernel::GitId;
use hexfleet_kernel::files::{Change, FileVersion};

use crate::folders::read_optional;
use crate::git::{Git, fields, parse_id};
use crate::state::Settings;
use crate::{DiffStyle, Result};

/// Files are stored byte for byte, and no filter that a repository names is ever run.
const RAW_ATTRIBUTES: &str = "* -text -eol -filter -ident -working-tree-encoding\n";

const ALTERNATES: &str = "objects/info/alternates";
/// Excludes of our own, which outlast [`Store::configure`].
const ADDED_EXCLUDES: &str = "info/added";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Format {
    Sha1,
    Sha256,
}

impl Format {
    pub(crate) fn of(id: &GitId) -> Self {
        if id.as_str().len() == 64 { Self::Sha256 } else { Self::Sha1 }
    }

    /// What `git init` makes, without the cost of a process or the user's templates.
    pub(crate) fn init(self, git_dir: &Path) -> Result<()> {
        for folder in ["objects/pack", "objects/info", "refs/heads", "refs/tags", "info", "hooks"] {
            fs_err::create_dir_all(git_dir.join(folder))?;
        }
        let format = match self {
            Self::Sha1 => "[core]\nrepositoryformatversion = 0\n",
            Self::Sha256 => {
                "[extensions]\nobjectformat = sha256\n[core]\nrepositoryformatversion = 1\n"
            }
        };
        fs_err::write(git_dir.join("config"), format!("{format}bare = false\n[gc]\nauto = 0\n"))?;
        Ok(fs_err::write(git_dir.join("HEAD"), "ref: refs/heads/main\n")?)
    }
}

#[derive(Clone)]
pub(crate) struct Store {
    pub(crate) dir: PathBuf,
    pub(crate) format: Format,
    pub(crate) git: Git,
}

impl Store {
    /// Opens the store at `dir`, or makes it. It can also read the objects in `borrowed`.
    pub(crate) fn open(dir: &Path, format: Format, borrowed: Option<&Path>) -> Result<Self> {
        let dir = std::path::absolute(dir)?;
        // Written last, so it marks a whole store.
        let attributes = dir.join("info/attributes");
        if !attributes.exists() {
            format.init(&dir)?;
            // A child's store shares its parent's objects, and so this file.
            if let Some(objects) = borrowed
                && !dir.join(ALTERNATES).exists()
            {
                borrow_objects(&dir, objects)?;
            }
            fs_err::write(attributes, RAW_ATTRIBUTES)?;
        }
        Ok(Self { git: Git::isolated(&dir), format, dir })
    }

    /// Makes the store see files and history as the repository with these `settings` does.
    pub(crate) fn configure(&self, settings: &Settings) -> Result<()> {
        let excludes = settings.excludes.clone() + &self.added_excludes()?;
        fs_err::write(self.dir.join("info/exclude"), excludes)?;
        if let Some(shallow) = &settings.shallow {
            fs_err::write(self.dir.join("shallow"), shallow)?;
        }
        Ok(())
    }

    pub(crate) fn exclude(&self, patterns: &str) -> Result<()> {
        append(&self.dir.join(ADDED_EXCLUDES), patterns.as_bytes())?;
        append(&self.dir.join("info/exclude"), patterns.as_bytes())
    }

    pub(crate) fn added_excludes(&self) -> Result<String> {
        Ok(read_optional(&self.dir.join(ADDED_EXCLUDES))?.unwrap_or_default())
    }

    /// Adds to the commits at which history ends.
    pub(crate) fn cut_history(&self, settings: &Settings) -> Result<()> {
        let Some(commits) = &settings.shallow else { return Ok(()) };
        append(&self.dir.join("shallow"), commits.as_bytes())
    }

    pub(crate) fn borrow(&self, objects: &Path) -> Result<()> {
        borrow_objects(&self.dir, objects)
    }

    pub(crate) fn borrowed(&self) -> Result<Vec<PathBuf>> {
        let listed = read_optional(&self.dir.join(ALTERNATES))?.unwrap_or_default();
        Ok(listed.lines().map(PathBuf::from).collect())
    }

    pub(crate) fn index(&self) -> PathBuf {
        self.dir.join("index")
    }

    pub(crate) fn objects(&self) -> PathBuf {
        self.dir.join("objects")
    }

    pub(crate) async fn changes(&self, old: &GitId, new: &GitId) -> Result<Vec<Change>> {
        if old == new {
            return Ok(Vec::new());
        }
        let diff = ["diff-tree", "-r", "-z", "--no-renames", old.as_str(), new.as_str()];
        let raw = self.git.call(&diff).run().await?;
        let fields: Vec<_> = fields(&raw).map(as_text).collect();

        let change = |[header, path]: &[String; 2]| {
            // ":OLD-MODE NEW-MODE OLD-ID NEW-ID STATUS"
            let words: Vec<_> = header.trim_start_matches(':').split(' ').collect();
            let version = |side: usize| match words[side] {
                "000000" => Ok(None),
                mode => parse_id(words[side + 2])
                    .map(|id| Some(FileVersion { mode: mode.to_owned(), id })),
            };
            Ok(Change { path: path.clone(), old: version(0)?, new: version(1)? })
        };
        fields.as_chunks().0.iter().map(change).collect()
    }

    pub(crate) async fn diff(&self, old: &GitId, new: &GitId, style: DiffStyle) -> Result<Vec<u8>> {
        let style = match style {
            DiffStyle::Text => "--patch",
            DiffStyle::Binary => "--binary",
            DiffStyle::Stat => "--stat",
        };
        let git = self.git.clone().config("core.quotePath", "false");
        let diff = ["diff-tree", "-r", "--find-renames", style, old.as_str(), new.as_str()];
        git.call(&diff).run().await
    }

    /// Those of `ids` that are blobs of at most `limit` bytes.
    pub(crate) async fn small_blobs<'a>(
        &self,
        ids: Vec<&'a GitId>,
        limit: usize,
    ) -> Result<BTreeMap<&'a GitId, Vec<u8>>> {
        let answers = self.git.describe("%(objecttype) %(objectsize)", &ids).await?;
        let size = |answer: &str| {
            answer.strip_prefix("blob ")?.parse().ok().filter(|&size: &usize| size <= limit)
        };
        let small = zip(ids, answers.lines()).filter_map(|(id, answer)| Some((id, size(answer)?)));
        let (ids, sizes): (Vec<_>, Vec<_>) = small.unzip();
        // With an empty format, each blob has only a line end before it and one after.
        let all = self.git.call(&["cat-file", "--batch="]).lines(&ids).run().await?;
        let blobs = sizes
            .into_iter()
            .scan(&all[..], |rest, size| Some(rest.split_off(..size + 2)?[1..=size].to_vec()));
        Ok(ids.into_iter().zip(blobs).collect())
    }

    /// Those of `claimed` that name no commit. Each starts with an id, which may be shortened.
    pub(crate) async fn unknown_commits(&self, claimed: &[String]) -> Result<Vec<String>> {
        let question = |claim: &String| {
            let id: String =
                claim.trim().chars().take_while(char::is_ascii_hexdigit).take(64).collect();
            format!("{id:0<4}^{{commit}}")
        };
        let kinds = self.git.describe("%(objecttype)", claimed.iter().map(question)).await?;
        let unknown = claimed.iter().zip(kinds.lines()).filter(|(_, kind)| *kind != "commit");
        Ok(unknown.map(|(claim, _)| claim.clone()).collect())
    }

    /// Those of `paths` that `tree` lacks.
    pub(crate) async fn absent_from(
        &self,
        tree: &GitId,
        mut paths: Vec<String>,
    ) -> Result<Vec<String>> {
        paths.retain(|path| !path.contains('\n'));
        let objects = paths.iter().map(|path| format!("{tree}:{path}"));
        let kinds = self.git.describe("%(objecttype)", objects).await?;
        let absent = zip(paths, kinds.lines()).filter(|(_, kind)| kind.ends_with(" missing"));
        Ok(absent.map(|(path, _)| path).collect())
    }

    /// The tree that `base` becomes with `changes`.
    pub(crate) async fn amend(&self, base: &GitId, changes: &[Change]) -> Result<GitId> {
        if changes.is_empty() {
            return Ok(base.clone());
        }
        let scratch = tempfile::tempdir_in(&self.dir)?;
        let git = self.git.with_index(&scratch.path().join("index"));
        let lines = changes.iter().map(|Change { path, new, .. }| match new {
            Some(FileVersion { mode, id }) => format!("{mode} {id}\t{path}"),
            None => format!("0 {base}\t{path}"),
        });
        git.read_tree(base).await?;
        git.call(&["update-index", "--replace", "-z", "--index-info"]).paths(lines).run().await?;
        git.call(&["write-tree"]).id().await
    }
}

/// Lets the git folder `git_dir` read the objects in the folder `objects`.
pub(crate) fn borrow_objects(git_dir: &Path, objects: &Path) -> Result<()> {
    append(&git_dir.join(ALTERNATES), &[objects.as_os_str().as_bytes(), b"\n"].concat())
}

fn append(file: &Path, bytes: &[u8]) -> Result<()> {
    Ok(fs_err::OpenOptions::new().append(true).create(true).open(file)?.write_all(bytes)?)
}

/// Quotes a path that is not UTF-8, as [`Change::path`] describes.
pub(crate) fn as_text(path: &OsStr) -> String {
    let plain = path.to_str().filter(|text| !text.starts_with('"'));
    plain.map_or_else(|| format!("\"{}\"", path.as_bytes().escape_ascii()), str::to_owned)
}
