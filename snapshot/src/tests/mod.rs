//! Real git, a folder for a blob store, and `sh` for an attempt.

mod awkward;
mod contributions;
mod homecoming;
mod large;
mod travel;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use hexfleet_kernel::files::Files;
use hexfleet_protocol::blobs::{Blobs, FolderStore};
use tempfile::TempDir;

use crate::*;

/// What a reviewer would look at.
const LOOK: &str = "git status; git status --short --branch -uall; git log --all --format='%H %s %d'; git diff; git diff --cached";

struct World {
    dir: TempDir,
    blobs: Blobs,
}

fn sh(folder: &Path, script: &str) -> String {
    let mut command = Command::new("sh");
    command
        .env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap())
        .env("GIT_CONFIG_NOSYSTEM", "1");
    let output = command.args(["-ec", script]).current_dir(folder).output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}

const RULES: Rules<'static> =
    Rules { prefix: "", keep: &[], read_only: false, secrets: &[], under: &[] };

impl World {
    /// A repository with the committed files `a`, `b` and `.gitignore`, after `script`.
    fn new(script: &str) -> Self {
        Self::bare(&format!(
            "seq 20 > a; echo b > b; echo 'ignored*' > .gitignore; git add -A; git commit -qm first\n{script}"
        ))
    }

    fn bare(script: &str) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let init =
            "git init -q -b main; git config user.name T; git config user.email t@example.invalid";
        sh(dir.path(), &format!("mkdir blobs repo; cd repo; {init}\n{script}"));
        Self { blobs: Blobs::new(FolderStore(dir.path().join("blobs")), Duration::ZERO), dir }
    }

    fn repo(&self) -> PathBuf {
        self.dir.path().join("repo")
    }

    async fn checkout(&self) -> Checkout {
        Checkout::discover(&self.repo()).await.unwrap().unwrap()
    }

    async fn snapshot(&self) -> Files {
        self.checkout().await.snapshot(None, &[], &[], &self.blobs).await.unwrap().files
    }

    /// On a runner of its own.
    async fn restored(&self, files: &Files) -> Workspace {
        let runner = tempfile::tempdir_in(&self.dir).unwrap().keep();
        let mut workspace = Workspace::new(
            runner.join("run"),
            PackCache::open(&runner.join("packs")).unwrap(),
            None,
        );
        assert!(!workspace.restore(files, "", &self.blobs).await.unwrap());
        workspace
    }

    async fn attempt(&self, files: &Files, script: &str, rules: &Rules<'_>) -> Result<Captured> {
        let mut workspace = self.restored(files).await;
        sh(&workspace.root(), script);
        workspace.capture(rules, &self.blobs).await
    }

    async fn seen_elsewhere(&self, files: &Files, script: &str) -> String {
        sh(&self.restored(files).await.root(), script)
    }
}
