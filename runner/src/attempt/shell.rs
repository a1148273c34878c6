//! A person's shell in an attempt's sandbox, on a folder of their own.

use std::path::Path;
use std::process::ExitStatus;

use hexfleet_kernel::attempt::{End, Intent};
use hexfleet_protocol::blobs::Blobs;
use hexfleet_snapshot::{PackCache, Workspace};

use super::processes::Processes;
use super::{Attempt, Controls, Early, Host, Site, setup, trouble};
use crate::environment::Environment;
use crate::executor::{Folders, Layers, SHIM_PATH};
use crate::shim::modes;
use crate::spool::Spool;

const SHELL: &str = "command -v bash >/dev/null && exec bash; exec sh";

/// Opens the sandbox of `intent` on `folder`, with its services and its `setup` done, and gives this
/// process's terminal to a shell there. An image is built from the intent's files, which `blobs`
/// have. `folder` must belong to the executor's user. An error says why there was no shell.
pub async fn open_shell(
    intent: &Intent,
    host: &Host,
    blobs: Blobs,
    folder: &Path,
    scratch: &Path,
    is_terminal: bool,
) -> Result<ExitStatus, String> {
    let (controls, home) = (Controls::default(), scratch.join("home"));
    let attended = async {
        let packs = PackCache::open(&scratch.join("packs")).map_err(trouble)?;
        let mut site = Site::copy(Workspace::new(scratch.join("first"), packs, None), blobs);
        let mut attempt = Attempt::new(intent, host, &mut site, &home, &controls);
        let mut spool = Spool::create(&scratch.join("output")).map_err(trouble)?;
        let environment = if intent.sandbox.image_source().is_in_project() {
            attempt.get_environment(&mut spool).await?
        } else {
            host.executor.prepare(intent).await?;
            Environment::plain(intent)
        };
        fs_err::create_dir_all(&home).map_err(trouble)?;

        let folders = Folders { workspace: folder, scratch: &home, under: &Layers::default() };
        let mut processes = attempt.open(&environment, folders, None, &mut spool).await?;
        let ended = async {
            processes.await_sandbox().await?;
            setup::run(&mut processes, &environment.setup, attempt.prepared_by).await?;
            processes.limit(intent.bound).await?;
            exec(&processes, is_terminal).await
        };
        let ended = ended.await;
        processes.close().await.and(ended)
    };
    Box::pin(attended).await.map_err(|end| match end {
        End::Failed { reason } | End::CouldNotStart { reason } | End::Abandoned { reason } => {
            reason
        }
        _ => "its sandbox ended early".to_owned(),
    })
}

/// Docker's own client knows how to hand a terminal over, and to pass its size on.
async fn exec(processes: &Processes<'_>, is_terminal: bool) -> Result<ExitStatus, Early> {
    let mut docker = tokio::process::Command::new("docker");
    docker.args(["exec", if is_terminal { "-it" } else { "-i" }, "--workdir"]).arg(&processes.cwd);
    docker.args(processes.env.iter().map(|(name, value)| format!("--env={name}={value}")));
    // The shim works out the variables that depend on the image.
    let mut templates = processes.templates.clone();
    templates.retain(|name, _| !processes.env.contains_key(name));
    docker.args([processes.container().unwrap_or_default(), SHIM_PATH, modes::EXEC]);
    docker.args(templates.iter().map(|(name, value)| format!("{name}={value}")));
    docker.args(["sh", "-c", SHELL]).status().await.map_err(|error| End::CouldNotStart {
        reason: format!("cannot run `docker`: {error}; install Docker's command line"),
    })
}
