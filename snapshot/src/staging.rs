//! Changes many of the user's files at once: all of them, or none.
//!
//! The new files are first written in full to a folder of ours, which is where a disk fills up.
//! Renames then put them in place, and are taken back if one fails. Each file is at every moment
//! either its old self or its new one, so after a power cut the same merge can simply be repeated.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use hexfleet_kernel::GitId;
use hexfleet_kernel::files::Change;
use hexfleet_protocol::to_json;
use serde::{Deserialize, Serialize};
use tokio::process::Command;
use walkdir::WalkDir;

use crate::folders::{in_background, lock};
use crate::git::fields;
use crate::scan::Scanner;
use crate::state::GITLINK;
use crate::{Checkout, Error, Result, remove_tree};

const PLAN: &str = "plan.json";
const NEW: &str = "new";
const OLD: &str = "old";

/// The renames to make. Paths are bytes, which need not be UTF-8.
#[derive(Default, Serialize, Deserialize)]
struct Plan {
    root: OsString,
    written: Vec<OsString>,
    removed: Vec<OsString>,
}

impl Scanner {
    /// Turns the files of `checkout`, which were just scanned as `from`, into `to`.
    ///
    /// `finisher` is a program that calls [`put_in_place`] with its last argument. It gets through
    /// the renames even if this process is killed.
    pub(crate) async fn move_between(
        &mut self,
        checkout: &Checkout,
        from: &GitId,
        to: &GitId,
        finisher: Option<Command>,
    ) -> Result<Vec<Change>> {
        let changes = self.store.changes(from, to).await?;
        if changes.is_empty() {
            return Ok(changes);
        }
        let turn = lock(&checkout.git_dir.join("hexfleet/staging.lock")).await?;
        // A rename cannot cross file systems, and a linked worktree's git folder may be on another.
        let folder = if checkout.git_dir.starts_with(&self.root) {
            checkout.git_dir.join("hexfleet/staging")
        } else {
            self.root.join(".hexfleet-staging")
        };
        remove_tree(&folder).await?;
        if let Err(error) = self.stage(&folder, from, to).await {
            remove_tree(&folder).await?;
            return Err(Error::NotWritten(Box::new(error)));
        }

        self.tree = None;
        match finisher {
            Some(mut finisher) => {
                finisher.arg(&folder).stdin(turn).process_group(0);
                let ended = finisher.output().await?;
                if !ended.status.success() {
                    let said = String::from_utf8_lossy(&ended.stderr).trim().to_owned();
                    let unsaid = format!("it was cut short ({}); repeat it", ended.status);
                    return Err(
                        io::Error::other(if said.is_empty() { unsaid } else { said }).into()
                    );
                }
            }
            None => in_background(&folder, put_in_place).await?,
        }
        Ok(changes)
    }

    async fn stage(&self, folder: &Path, from: &GitId, to: &GitId) -> Result<()> {
        fs_err::create_dir_all(folder.join(OLD))?;
        fs_err::write(folder.join(".gitignore"), "*\n")?;
        let mut plan = Plan { root: self.root.clone().into(), ..Plan::default() };
        let mut same_mode = Vec::new();
        let diff = ["diff-tree", "-r", "-z", "--no-renames", from.as_str(), to.as_str()];
        let raw = self.store.git.call(&diff).run().await?;
        for [header, path] in fields(&raw).collect::<Vec<_>>().as_chunks().0 {
            // ":OLD-MODE NEW-MODE OLD-ID NEW-ID STATUS"
            let (old, new) = (&header.as_bytes()[1..7], &header.as_bytes()[8..14]);
            if new == b"000000" {
                plan.removed.push(path.into());
            } else if new != GITLINK.as_bytes() {
                plan.written.push(path.into());
            }
            if old == new {
                same_mode.push(*path);
            }
        }

        let git = self.git.with_index(&folder.join("index"));
        git.read_tree(to).await?;
        let mut prefix = OsString::from("--prefix=");
        prefix.push(folder.join(NEW).join(""));
        let write = git.call(&["checkout-index", "-z", "--stdin"]).arg(prefix);
        write.paths(&plan.written).run().await?;
        // git would make a private file readable by all.
        for path in same_mode {
            let found = fs_err::symlink_metadata(self.root.join(path))?;
            if found.is_file() {
                fs_err::set_permissions(folder.join(NEW).join(path), found.permissions())?;
            }
        }
        fs_err::write(folder.join(PLAN), to_json(&plan))?;
        // This dry run fails if the user has touched one of the files since the scan.
        self.git.call(&["read-tree", "-n", "-u", "-m", from.as_str(), to.as_str()]).run().await?;
        Ok(())
    }
}

/// What has been done so far, so that it can be taken back.
enum Step {
    MadeFolder(PathBuf),
    Added(PathBuf),
    SetAside { from: PathBuf, to: PathBuf },
}

struct Placing<'a> {
    root: &'a Path,
    folder: &'a Path,
    done: Vec<Step>,
}

/// Moves what is staged in `folder` into the checkout, and removes the folder.
pub fn put_in_place(folder: &Path) -> io::Result<()> {
    let plan: Plan = serde_json::from_slice(&fs_err::read(folder.join(PLAN))?)?;
    let mut placing = Placing { root: plan.root.as_ref(), folder, done: Vec::new() };
    let placed = placing.carry_out(&plan);
    if let Err(error) = &placed
        && let Err(stuck) = placing.take_back()
    {
        // The next apply clears the folder, so what is in it must move out of that one's way.
        let kept = folder.with_extension(hexfleet_protocol::nonce().to_string());
        let kept = if std::fs::rename(folder, &kept).is_ok() { &kept } else { folder };
        let why =
            format!("{error}, and then {stuck}. Your files are in {}", kept.join(OLD).display());
        return Err(io::Error::other(why));
    }
    // If this fails, the next apply clears the folder.
    let _ = fs_err::remove_dir_all(folder);
    placed.map_err(|error| io::Error::new(error.kind(), format!("no file was changed: {error}")))
}

impl Placing<'_> {
    fn carry_out(&mut self, plan: &Plan) -> io::Result<()> {
        // A file that was renamed may hold the user's edits, so its old self goes last if it can.
        let written: BTreeSet<_> = plan.written.iter().map(Path::new).collect();
        let folders: BTreeSet<_> = written.iter().flat_map(|path| path.ancestors()).collect();
        let (in_the_way, others): (Vec<_>, Vec<_>) =
            plan.removed.iter().map(Path::new).partition(|path| {
                folders.contains(path) || path.ancestors().any(|above| written.contains(above))
            });
        in_the_way.into_iter().try_for_each(|path| self.set_aside(path))?;
        written.into_iter().try_for_each(|path| self.write(path))?;
        others.iter().try_for_each(|path| self.set_aside(path))?;

        let here = std::env::current_dir().unwrap_or_default();
        for path in others {
            let emptied = path.ancestors().skip(1).map(|folder| self.root.join(folder));
            for folder in emptied.take_while(|folder| *folder != here && folder != self.root) {
                if std::fs::remove_dir(folder).is_err() {
                    break;
                }
            }
        }
        Ok(())
    }

    fn write(&mut self, path: &Path) -> io::Result<()> {
        let mut missing: Vec<_> = path.ancestors().skip(1).map(|up| self.root.join(up)).collect();
        missing.retain(|folder| !folder.is_dir());
        for folder in missing.into_iter().rev() {
            fs_err::create_dir(&folder)?;
            self.done.push(Step::MadeFolder(folder));
        }

        let (target, backup) = (self.root.join(path), self.next_backup());
        let is_replaced = match target.symlink_metadata() {
            Err(_) => false,
            Ok(found) if found.is_dir() => {
                let mut inside = WalkDir::new(&target).into_iter();
                if !inside.all(|entry| entry.is_ok_and(|entry| entry.file_type().is_dir())) {
                    let why = format!("the folder {} is in the way", path.display());
                    return Err(io::Error::other(why));
                }
                self.set_aside(path)?;
                false
            }
            // With a link as its backup, the file never goes missing.
            Ok(_) if std::fs::hard_link(&target, &backup).is_ok() => true,
            Ok(_) => {
                self.set_aside(path)?;
                false
            }
        };
        fs_err::rename(self.folder.join(NEW).join(path), &target)?;
        self.done.push(if is_replaced {
            Step::SetAside { from: target, to: backup }
        } else {
            Step::Added(target)
        });
        Ok(())
    }

    fn next_backup(&self) -> PathBuf {
        self.folder.join(OLD).join(self.done.len().to_string())
    }

    fn set_aside(&mut self, path: &Path) -> io::Result<()> {
        let (from, to) = (self.root.join(path), self.next_backup());
        fs_err::rename(&from, &to)?;
        self.done.push(Step::SetAside { from, to });
        Ok(())
    }

    fn take_back(&mut self) -> io::Result<()> {
        while let Some(step) = self.done.pop() {
            match step {
                Step::MadeFolder(folder) => fs_err::remove_dir(folder)?,
                Step::Added(file) => fs_err::remove_file(file)?,
                Step::SetAside { from, to } => fs_err::rename(to, from)?,
            }
        }
        Ok(())
    }
}
