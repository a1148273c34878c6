//! A person's shell in an attempt's sandbox, on a folder of their own.

use std::path::Path;
use std::process::ExitStatus;

use hexfleet_kernel::attempt::{End, Intent};
use tokio::time::Instant;

use super::processes::Processes;
use super::{Early, PREPARE_BOUND, Stop, set_up, trouble};
use crate::Secrets;
use crate::executor::{Executor, Folders};
use crate::spool::Spool;

const SHELL: &str = "command -v bash >/dev/null && exec bash; exec sh";

/// Opens the sandbox of `intent` on `folder`, with its services and its `setup` done, and gives this
/// process's terminal to a shell there. No secret goes in. An error says why there was no shell.
pub async fn open_shell(
    intent: &Intent,
    executor: &dyn Executor,
    folder: &Path,
    scratch: &Path,
    is_terminal: bool,
) -> Result<ExitStatus, String> {
    let (secrets, stop) = (Secrets::from_env([""; 0]), Stop::default());
    let attended = async {
        executor.prepare(intent).await?;
        let home = scratch.join("home");
        fs_err::create_dir_all(&home).map_err(trouble)?;
        if let Some(owner) = executor.owner() {
            owner.give(&home).await.and(owner.give(folder).await).map_err(trouble)?;
        }
        let spool = Spool::create(&scratch.join("output")).map_err(trouble)?;
        let opened = executor.open(intent, Folders { workspace: folder, scratch: &home }).await?;
        let container = opened.sandbox.container().map(str::to_owned);
        let env = intent.sandbox.env.clone();
        let mut processes = Processes::new(opened, &intent.prefix, env, spool, &secrets, &stop);
        let ended = async {
            set_up(&mut processes, intent.sandbox.setup(), Instant::now() + PREPARE_BOUND).await?;
            processes.limit(intent.bound).await?;
            exec(&processes, &container.unwrap_or_default(), is_terminal).await
        };
        let ended = ended.await;
        processes.close().await.and(ended)
    };
    attended.await.map_err(|end| match end {
        End::Failed { reason } | End::CouldNotStart { reason } | End::Abandoned { reason } => {
            reason
        }
        _ => "its sandbox ended early".to_owned(),
    })
}

/// Docker's own client knows how to hand a terminal over, and to pass its size on.
async fn exec(
    processes: &Processes<'_>,
    container: &str,
    is_terminal: bool,
) -> Result<ExitStatus, Early> {
    let mut docker = tokio::process::Command::new("docker");
    docker.args(["exec", if is_terminal { "-it" } else { "-i" }, "--workdir"]).arg(&processes.cwd);
    docker.args(processes.env.iter().map(|(name, value)| format!("--env={name}={value}")));
    docker.args([container, "sh", "-c", SHELL]).status().await.map_err(|error| End::CouldNotStart {
        reason: format!("cannot run `docker`: {error}; install Docker's command line"),
    })
}
