//! The pool of worktrees in `.hex/worktrees/`. A slot is its run's until that run has ended, so a
//! paused run keeps its work.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use hexfleet_kernel::Run;
use hexfleet_kernel::run::{Place, RunSpec, Worktree};
use hexfleet_ops::project::{Project, WORKTREES};
use hexfleet_ops::{Error, Result, refuse};
use hexfleet_protocol::view::Driving;
use hexfleet_runner::Seal;
use hexfleet_snapshot::{Checkout, Tracking};
use serde::{Deserialize, Serialize};

use crate::folder::RunFolder;

/// Kept in the worktree's own git folder. A slot without one is hex's or the user's, and left alone.
#[derive(Serialize, Deserialize)]
struct Claim {
    run: PathBuf,
    /// Whether `--worktree-init` has nothing left to do.
    is_ready: bool,
}

impl Claim {
    fn path(slot: &Checkout) -> PathBuf {
        slot.git_dir().join("hexfleet-claim.json")
    }

    fn read(slot: &Checkout) -> Option<Self> {
        serde_json::from_slice(&fs_err::read(Self::path(slot)).ok()?).ok()
    }

    fn write(slot: &Checkout, run: &RunFolder, is_ready: bool) -> io::Result<()> {
        fs_err::write(Self::path(slot), serde_json::to_vec(&Self { run: run.0.clone(), is_ready })?)
    }

    /// Whether `slot` may be given to another run.
    async fn has_lapsed(&self, slot: &Checkout) -> bool {
        let folder = RunFolder(self.run.clone());
        if !folder.0.exists() || folder.driving() != Driving::Crashed {
            return false;
        }
        match folder.record() {
            Ok(record) => {
                record.run().disposition().is_some()
                    && is_as_left(slot, &folder, record.run()).await
            }
            // The run was cut short before it began.
            Err(_) => !folder.journal().exists(),
        }
    }
}

/// Whether the slot holds nothing but what `run` recorded. The user may have gone on working there.
async fn is_as_left(slot: &Checkout, folder: &RunFolder, run: &Run) -> bool {
    let compare = async {
        let keep = run.plan().kept_paths();
        let tracking = Tracking { prefix: &run.spec().prefix, keep: &keep, ..Tracking::default() };
        let mut tracker = slot.tracker(&folder.trees(), tracking).await?;
        let (files, _) = tracker.observe(None).await?;
        let branch = run.spec().worktree.as_ref().map_or("", |worktree| &worktree.branch);
        Ok::<_, Error>(
            run.files().is_some_and(|left| left.tree == files.tree)
                && slot.rests_on(branch).await?
                && !slot.has_own_submodule_commits().await?,
        )
    };
    compare.await.unwrap_or(false)
}

/// Removes the worktree of a run that is being removed, unless the user has taken it over.
pub(crate) async fn release(project: &Project, folder: &RunFolder, run: &Run) -> Result<()> {
    let Some(slot) = held_by(project, folder, run.spec()).await else { return Ok(()) };
    let root = slot.root().display();
    if is_as_left(&slot, folder, run).await {
        return Ok(slot.remove_worktree(slot.root()).await?);
    }
    project.notices.warn(format!(
        "{root} has changed since its run ended, or has the only copy of commits in a submodule. It is left to you, and `git worktree remove --force` removes it"
    ));
    Ok(fs_err::remove_file(Claim::path(&slot))?)
}

/// The worktree of `main` at exactly `path`, and not some repository around it.
async fn open(main: &Checkout, path: &Path) -> Option<Checkout> {
    if !path.join(".git").is_file() {
        return None;
    }
    let slot = match Checkout::discover(path).await {
        Ok(Some(slot)) => slot,
        // git links the two by absolute paths, which a rename of the project breaks.
        _ => {
            main.repair_worktree(path).await.ok()?;
            Checkout::discover(path).await.ok()??
        }
    };
    if slot.shares_repository_with(main) { Some(slot) } else { None }
}

/// Where the run works now. Its slot is in the project, which may have been renamed since.
pub(crate) fn place_now(project: &Project, spec: &RunSpec) -> Place {
    match &spec.place {
        Place::Worktree { root }
            if spec.lineage.is_none() && !Path::new(root).starts_with(&project.identity) =>
        {
            let number = Path::new(root).file_name().unwrap_or_default();
            let moved = project.identity.join(&spec.prefix).join(WORKTREES).join(number);
            let root = moved
                .canonicalize()
                .map_or(root.clone(), |moved| moved.to_string_lossy().into_owned());
            Place::Worktree { root }
        }
        other => other.clone(),
    }
}

/// Gives `run` the lowest free slot, on its own new branch. After an error it has none.
pub(crate) async fn take(
    project: &Project,
    main: &Checkout,
    run: &RunFolder,
    worktree: &Worktree,
    keep: &[String],
    init: Option<&str>,
) -> Result<Checkout> {
    let (slot, is_ready) = claim(project, main, run, worktree).await?;
    project.ignore(WORKTREES)?;
    main.copy_kept_files(keep, &slot).await?;
    if !is_ready
        && let Some(init) = init
        && let Err(error) = initialise(main, &slot, init).await
    {
        main.remove_worktree(slot.root()).await?;
        main.remove_unused_branch(worktree).await?;
        return Err(error);
    }
    Claim::write(&slot, run, true)?;
    warn_of_what_lies_above(project, main, &slot);
    Ok(slot)
}

/// A slot lies inside the checkout, as hex's do, so a tool that searches upward finds the checkout's.
fn warn_of_what_lies_above(project: &Project, main: &Checkout, slot: &Checkout) {
    for name in ["node_modules", ".venv"] {
        let mut above = Path::new(main.prefix()).ancestors().map(|folder| folder.join(name));
        if let Some(found) =
            above.find(|path| main.root().join(path).is_dir() && !slot.root().join(path).exists())
        {
            project.notices.warn(format!(
                "the worktree has no {}, so tools that search upward use your checkout's, and checks may then test your files and not the run's; install its own with --worktree-init",
                found.display()
            ));
        }
    }
}

async fn claim(
    project: &Project,
    main: &Checkout,
    run: &RunFolder,
    worktree: &Worktree,
) -> Result<(Checkout, bool)> {
    let pool = project.root.join(WORKTREES);
    fs_err::create_dir_all(&pool)?;
    let lock = fs_err::File::create(pool.join("hexfleet.lock"))?.into_file();
    let _choosing = tokio::task::spawn_blocking(move || lock.lock().map(|()| lock))
        .await
        .map_err(io::Error::from)??;

    for path in (0u32..).map(|number| pool.join(number.to_string())) {
        let (slot, is_ready) = if path.exists() {
            let Some(slot) = open(main, &path).await else { continue };
            let Some(earlier) = Claim::read(&slot) else { continue };
            if !earlier.has_lapsed(&slot).await {
                continue;
            }
            let was_cleaned = slot.reuse_as(worktree).await?;
            (slot, earlier.is_ready && !was_cleaned)
        } else {
            main.add_worktree(&path, worktree).await?;
            (
                open(main, &path).await.ok_or_else(|| {
                    Error::Refused(format!("git made no worktree at {}", path.display()))
                })?,
                false,
            )
        };
        Claim::write(&slot, run, false)?;
        return Ok((slot, is_ready));
    }
    refuse("every worktree is taken")
}

async fn initialise(main: &Checkout, slot: &Checkout, command: &str) -> Result<()> {
    let mut arguments = command.split_whitespace();
    let program = arguments.next().unwrap_or_default();
    let mut child = tokio::process::Command::new(program);
    // An installer that found the user's virtualenv would point that at the slot.
    let sealed = Seal::around(main.roots()).for_folder(slot.root());
    for name in &sealed.removed {
        child.env_remove(name);
    }
    let folder = slot.root().join(main.prefix());
    child.envs(sealed.replaced.clone()).env("PWD", &folder);
    // Our stdout may be JSON.
    child
        .args(arguments)
        .current_dir(folder)
        .stdin(Stdio::null())
        .stdout(io::stderr())
        .kill_on_drop(true);
    match child.status().await {
        Ok(status) if status.success() => Ok(()),
        Ok(status) => {
            refuse(format!("--worktree-init `{command}` failed ({status}), so no run was started"))
        }
        Err(error) => {
            let dropped =
                sealed.explanation().map(|why| format!(". Note that {why}")).unwrap_or_default();
            refuse(format!(
                "--worktree-init cannot run `{program}`: {error}. The command is split on spaces, with no shell{dropped}"
            ))
        }
    }
}

/// The slot that `run` was given, if it still has that.
pub(crate) async fn held_by(
    project: &Project,
    run: &RunFolder,
    spec: &RunSpec,
) -> Option<Checkout> {
    let Place::Worktree { root } = place_now(project, spec) else { return None };
    let main = Checkout::discover(&project.root).await.ok()??;
    let is_own = |claim: Claim| claim.run.canonicalize().ok() == run.0.canonicalize().ok();
    open(&main, root.as_ref()).await.filter(|slot| Claim::read(slot).is_some_and(is_own))
}
