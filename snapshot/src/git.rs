//! Starts git with a chosen folder, environment and config, and reads what it prints.

use std::ffi::{OsStr, OsString};
use std::fmt::Display;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Output, Stdio};
use std::sync::LazyLock;
use std::time::Duration;

use hexfleet_kernel::{GitId, text};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};

use crate::{Error, Result};

/// A FIFO named `.gitignore` makes git wait for ever.
const BOUND: Duration = Duration::from_secs(10 * 60);

/// Given a bare name and another environment, `Command` would fork this whole process to search.
static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| which::which("git").unwrap_or("git".into()));

/// These variables would point git at another repository, as when hexfleet is started from a git hook.
pub const LOCATING_VARIABLES: [&str; 13] = [
    "GIT_CONFIG",
    "GIT_GRAFT_FILE",
    "GIT_IMPLICIT_WORK_TREE",
    "GIT_NAMESPACE",
    "GIT_PREFIX",
    "GIT_QUARANTINE_PATH",
    "GIT_SHALLOW_FILE",
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "GIT_OBJECT_DIRECTORY",
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
];

/// Where git runs, and whose config it obeys.
#[derive(Clone)]
pub(crate) struct Git {
    folder: PathBuf,
    as_user: bool,
    env: Vec<(&'static str, OsString)>,
    config: Vec<String>,
}

impl Git {
    /// With the user's own config.
    pub(crate) fn as_user(folder: &Path) -> Self {
        Self { folder: folder.to_owned(), as_user: true, env: Vec::new(), config: Vec::new() }
    }

    /// With no config but that in `git_dir`, which must be ours.
    pub(crate) fn isolated(git_dir: &Path) -> Self {
        Self { folder: git_dir.to_owned(), as_user: false, env: Vec::new(), config: Vec::new() }
            .env("PATH", std::env::var_os("PATH").unwrap_or_default())
            .env("GIT_DIR", git_dir)
            .env("GIT_CONFIG_NOSYSTEM", "1")
            .env("GIT_ATTR_NOSYSTEM", "1")
    }

    pub(crate) fn env(mut self, name: &'static str, value: impl Into<OsString>) -> Self {
        self.env.push((name, value.into()));
        self
    }

    /// With the file `config` in place of the machine's and the user's own.
    pub(crate) fn only_obeying(self, config: &Path) -> Self {
        self.env("GIT_CONFIG_GLOBAL", config)
            .env("GIT_CONFIG_NOSYSTEM", "1")
            .env("GIT_CONFIG_COUNT", "0")
            .env("GIT_CONFIG_PARAMETERS", "")
    }

    /// Overrides a setting.
    pub(crate) fn config(mut self, key: &str, value: &str) -> Self {
        self.config.extend(["-c".to_owned(), format!("{key}={value}")]);
        self
    }

    pub(crate) fn without_hooks(self) -> Self {
        self.config("core.hooksPath", "/dev/null")
    }

    /// Skips the index's checksum, which halves the time to write a large one. Some other programs
    /// cannot read such an index, so this is only for our own.
    pub(crate) fn for_private_index(self) -> Self {
        self.config("index.skipHash", "true")
    }

    pub(crate) fn inside(&self, folder: &Path) -> Self {
        Self { folder: folder.to_owned(), ..self.clone() }
    }

    pub(crate) fn in_work_tree(&self, root: &Path) -> Self {
        self.inside(root).env("GIT_WORK_TREE", root)
    }

    pub(crate) fn with_index(&self, index: &Path) -> Self {
        self.clone().env("GIT_INDEX_FILE", index)
    }

    pub(crate) fn call(&self, args: &[&str]) -> Call {
        let mut command = Command::new(&*PROGRAM);
        if self.as_user {
            LOCATING_VARIABLES.iter().fold(&mut command, Command::env_remove);
        } else {
            command.env_clear();
        }
        command
            .current_dir(&self.folder)
            .envs(self.env.iter().cloned())
            .envs([
                ("LC_ALL", "C"),
                ("GIT_LITERAL_PATHSPECS", "1"),
                ("GIT_NO_REPLACE_OBJECTS", "1"),
            ])
            .args(&self.config)
            .args(args)
            // Ctrl-C is for hexfleet, which still needs git to record where the attempt got to.
            .process_group(0)
            .kill_on_drop(true)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        Call { verb: args[0].to_owned(), command, input: Vec::new() }
    }
}

/// The process group of a git that has not ended. Its helpers, such as `git-remote-http`, would
/// outlive git itself, and keep their connections.
struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(group) = self.0 {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}

pub(crate) struct Call {
    verb: String,
    command: Command,
    input: Vec<u8>,
}

impl Call {
    pub(crate) fn arg(self, arg: impl AsRef<OsStr>) -> Self {
        self.args([arg])
    }

    pub(crate) fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(args);
        self
    }

    pub(crate) fn input(mut self, input: impl Into<Vec<u8>>) -> Self {
        self.command.stdin(Stdio::piped());
        Self { input: input.into(), ..self }
    }

    /// Gives `lines` on stdin, each ended by a newline.
    pub(crate) fn lines(self, lines: impl IntoIterator<Item = impl Display>) -> Self {
        self.input(lines.into_iter().map(|line| format!("{line}\n")).collect::<String>())
    }

    /// Gives `paths` on stdin, each ended by a NUL.
    pub(crate) fn paths(self, paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Self {
        let ended =
            paths.into_iter().flat_map(|p| [p.as_ref().as_os_str().as_bytes(), b"\0"].concat());
        self.input(ended.collect::<Vec<_>>())
    }

    pub(crate) fn read_from(mut self, path: &Path) -> Result<Self> {
        self.command.stdin(fs_err::File::open(path)?.into_file());
        Ok(self)
    }

    /// Gives git a locked file as its stdin, so that the lock lasts for as long as git does.
    pub(crate) fn holding(mut self, lock: std::fs::File) -> Self {
        self.command.stdin(lock);
        self
    }

    pub(crate) fn write_to(mut self, path: &Path) -> Result<Self> {
        self.command.stdout(fs_err::File::create(path)?.into_file());
        Ok(self)
    }

    pub(crate) fn spawn(&mut self) -> Result<Child> {
        self.command.spawn().map_err(Error::NoGit)
    }

    /// Waits for git to end. A failing exit code is not an error here.
    pub(crate) async fn output(mut self) -> Result<Output> {
        let mut child = self.spawn()?;
        let mut group = Group(child.id().and_then(|id| Pid::from_raw(id as i32)));
        let stdin = child.stdin.take();
        let feed = async {
            if let Some(mut stdin) = stdin {
                // If git stops reading, its exit code says why.
                let _ = stdin.write_all(&self.input).await;
            }
        };
        let finish = async { tokio::join!(feed, child.wait_with_output()).1 };
        match tokio::time::timeout(BOUND, finish).await {
            Ok(output) => {
                group.0 = None;
                Ok(output?)
            }
            Err(_) => {
                Err(Error::Git { verb: self.verb, said: "no answer in ten minutes".to_owned() })
            }
        }
    }

    pub(crate) async fn succeeded(self) -> Result<Output> {
        let verb = self.verb.clone();
        let output = self.output().await?;
        if output.status.success() { Ok(output) } else { Err(failure(&verb, &output)) }
    }

    pub(crate) async fn run(self) -> Result<Vec<u8>> {
        self.succeeded().await.map(|output| output.stdout)
    }

    pub(crate) async fn text(self) -> Result<String> {
        self.run().await.map(|stdout| line(&stdout))
    }

    /// `None` if git fails, which is how its queries say "there is none".
    pub(crate) async fn optional(self) -> Result<Option<String>> {
        let output = self.output().await?;
        Ok(if output.status.success() { Some(line(&output.stdout)) } else { None })
    }

    pub(crate) async fn optional_id(self) -> Result<Option<GitId>> {
        self.optional().await?.as_deref().map(parse_id).transpose()
    }

    /// The output of a command that was given `-z`, as text.
    pub(crate) async fn text_list(self) -> Result<Vec<String>> {
        Ok(text_fields(&self.run().await?))
    }

    /// The output of a command that was given `-z`, as paths, which need not be UTF-8.
    pub(crate) async fn path_list(self) -> Result<Vec<PathBuf>> {
        Ok(fields(&self.run().await?).map(PathBuf::from).collect())
    }

    pub(crate) async fn id(self) -> Result<GitId> {
        parse_id(&self.text().await?)
    }
}

pub(crate) fn failure(verb: &str, output: &Output) -> Error {
    let said = text::head_and_tail(String::from_utf8_lossy(&output.stderr).trim(), 2000);
    Error::Git { verb: verb.to_owned(), said }
}

pub(crate) fn parse_id(text: &str) -> Result<GitId> {
    text.parse().map_err(|error| Error::Git { verb: "output".to_owned(), said: format!("{error}") })
}

fn line(stdout: &[u8]) -> String {
    String::from_utf8_lossy(stdout).trim_end_matches('\n').to_owned()
}

/// Splits the output of a command that was given `-z`.
pub(crate) fn fields(stdout: &[u8]) -> impl Iterator<Item = &OsStr> {
    stdout.split(|&byte| byte == 0).filter(|field| !field.is_empty()).map(OsStr::from_bytes)
}

pub(crate) fn text_fields(stdout: &[u8]) -> Vec<String> {
    fields(stdout).map(|field| field.to_string_lossy().into_owned()).collect()
}
