//! Asks the agent CLIs on this machine about their logins and models. No model is called.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::{Output, Stdio};
use std::time::Duration;

use hexfleet_kernel::{Worker, WorkerKind, text};
use serde_json::Value;
use tokio::process::Command;

const BASE_URL: &str = "OPENAI_BASE_URL";
const BOUND: Duration = Duration::from_secs(20);

/// `None` if the CLI has no way to tell. Either text is for the user.
pub type Probe = Option<Result<String, String>>;

/// Whether a login is there. Only its provider could say whether it is good.
pub async fn login(kind: WorkerKind) -> Probe {
    // codex does not read OPENAI_API_KEY by itself.
    let mut variables = kind
        .credentials()
        .iter()
        .filter(|&&name| (kind, name) != (WorkerKind::Codex, "OPENAI_API_KEY"));
    if let Some(name) =
        variables.find(|name| std::env::var_os(name).is_some_and(|value| !value.is_empty()))
    {
        return Some(Ok(format!("{name} is set")));
    }
    let (status, remedy) = match kind {
        WorkerKind::Claude => (["auth", "status"], "claude auth login"),
        WorkerKind::Codex => (["login", "status"], "codex login"),
        WorkerKind::Command | WorkerKind::Pi | WorkerKind::Opencode => return None,
    };
    Some(match ask(Command::new(kind.name()).args(status)).await?.status.success() {
        true => Ok("logged in".to_owned()),
        false => Err(format!("not logged in; run `{remedy}`, or set {}", kind.credentials()[0])),
    })
}

/// Whether the worker's model is in the list that its CLI gives in `folder`, with `env` added.
pub async fn model(worker: &Worker, folder: &Path, env: &BTreeMap<String, String>) -> Probe {
    let (kind, model) = (worker.kind, worker.model.as_ref()?);
    let listings: &[&[&str]] = match kind {
        // Another endpoint has models of its own.
        WorkerKind::Codex if env.contains_key(BASE_URL) || std::env::var_os(BASE_URL).is_some() => {
            return None;
        }
        // The first needs no network, and usually settles it.
        WorkerKind::Codex => &[&["debug", "models", "--bundled"], &["debug", "models"]],
        WorkerKind::Opencode => &[&["models"]],
        WorkerKind::Command | WorkerKind::Claude | WorkerKind::Pi => return None,
    };
    let mut known = Vec::new();
    for args in listings {
        let listed = ask(Command::new(kind.name()).args(*args).current_dir(folder).envs(env))
            .await
            .filter(|output| output.status.success())?;
        known = names(kind, &String::from_utf8_lossy(&listed.stdout));
        if known.contains(model) {
            return Some(Ok(format!("{kind} lists it")));
        }
    }
    let help = text::suggestion(model, known.iter().map(String::as_str))?;
    Some(Err(format!("{kind} lists no model `{model}`; {help}")))
}

fn names(kind: WorkerKind, listing: &str) -> Vec<String> {
    if kind == WorkerKind::Opencode {
        return listing
            .lines()
            .map(|line| line.trim().to_owned())
            .filter(|line| line.contains('/'))
            .collect();
    }
    let catalog: Value = serde_json::from_str(listing).unwrap_or_default();
    catalog["models"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|model| super::text(&model["slug"]))
        .collect()
}

async fn ask(command: &mut Command) -> Option<Output> {
    command
        .env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1")
        .stdin(Stdio::null())
        .kill_on_drop(true);
    tokio::time::timeout(BOUND, command.output()).await.ok()?.ok()
}
