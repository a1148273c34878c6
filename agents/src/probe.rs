//! Asks the agent CLIs on this machine about their logins and models. No model is called.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::{Output, Stdio};
use std::time::Duration;

use hexfleet_kernel::config::{Cloud, Worker, WorkerKind};
use hexfleet_kernel::text;
use tokio::process::Command;

use crate::codex::home::own_provider;
use crate::descriptor;

const BOUND: Duration = Duration::from_secs(20);

/// `None` if the CLI has no way to tell. Either text is for the user.
pub type Probe = Option<Result<String, String>>;

/// How to ask a CLI whether it is logged in.
pub(super) struct LoginCheck {
    /// The arguments with which it exits 0 if it is.
    pub(super) status: &'static [&'static str],
    pub(super) env: &'static [(&'static str, &'static str)],
    /// The command that logs in.
    pub(super) remedy: &'static str,
    /// A credential that the CLI does not read by itself.
    pub(super) ignored_credential: Option<&'static str>,
}

/// How to ask a CLI for its models.
pub(super) struct ModelList {
    /// Its arguments, which are tried in order until a list has the model.
    pub(super) commands: &'static [&'static [&'static str]],
    pub(super) names: fn(&str) -> Vec<String>,
}

/// Whether a login is there, with `added` to this process's variables. Only its provider could say whether it is good.
pub async fn login(worker: &Worker, added: &BTreeMap<String, String>) -> Probe {
    let kind = worker.kind;
    let value = |name: &str| {
        added.get(name).cloned().or(std::env::var(name).ok()).filter(|value| !value.is_empty())
    };
    let cloud = worker.cloud(|switch| value(switch).is_some_and(|value| Cloud::is_on(&value)));
    if kind == WorkerKind::Codex
        && let Some(provider) =
            own_provider(added).filter(|provider| !provider.requires_openai_auth)
    {
        return Some(match provider.env_key {
            Some(name) if value(&name).is_some() => {
                Ok(format!("{name} is set, for its provider `{}`", provider.id))
            }
            Some(name) => Err(format!("its provider `{}` needs {name}; export it", provider.id)),
            None => Ok(format!("its provider `{}` needs no key", provider.id)),
        });
    }
    let check = descriptor(kind).login_check.as_ref();
    let ignored = check.and_then(|check| check.ignored_credential);
    let logins = worker.logins(cloud);
    if let Some(name) = logins.iter().find(|&&name| Some(name) != ignored && value(name).is_some())
    {
        return Some(Ok(format!(
            "{name} is set{}",
            cloud.map(|cloud| format!(", for {}", cloud.name)).unwrap_or_default()
        )));
    } else if let Some(cloud) = cloud {
        return Some(Ok(format!(
            "it uses {}, and is left to find that cloud's own login",
            cloud.name
        )));
    }
    if check.is_none() && !worker.credentials.is_empty() {
        return Some(Err(format!("it has no key; export {}", worker.credentials.join(" or "))));
    }
    let LoginCheck { status, env, remedy, .. } = check?;
    let answer =
        ask(Command::new(kind.name()).args(*status).envs(added).envs(env.iter().copied())).await?;
    if answer.status.success() {
        return Some(Ok("logged in".to_owned()));
    }
    let or_set = kind.credentials().first().map(|name| format!(", or set {name}"));
    Some(Err(format!("not logged in; run `{remedy}`{}", or_set.unwrap_or_default())))
}

/// Whether the worker's model is in the list that its CLI gives in `folder`, with `env` added.
pub async fn model(worker: &Worker, folder: &Path, env: &BTreeMap<String, String>) -> Probe {
    let (kind, model) = (worker.kind, worker.model.as_ref()?);
    let list = descriptor(kind).model_list.as_ref()?;
    // Another endpoint has models of its own.
    let is_set = |name| env.contains_key(name) || std::env::var_os(name).is_some();
    let has_own_provider = kind == WorkerKind::Codex
        && own_provider(env).is_some_and(|provider| provider.id != "openai");
    if has_own_provider || descriptor(kind).endpoint_variable.is_some_and(is_set) {
        return None;
    }
    let mut known = Vec::new();
    for args in list.commands {
        let listed = ask(Command::new(kind.name()).args(*args).current_dir(folder).envs(env)).await;
        let listed = listed.filter(|output| output.status.success())?;
        known = (list.names)(&String::from_utf8_lossy(&listed.stdout));
        if known.contains(model) {
            return Some(Ok(format!("{kind} lists it")));
        }
    }
    let help = text::suggestion(model, known.iter().map(String::as_str))?;
    Some(Err(format!("{kind} lists no model `{model}`; {help}")))
}

async fn ask(command: &mut Command) -> Option<Output> {
    let output = command.stdin(Stdio::null()).kill_on_drop(true).output();
    tokio::time::timeout(BOUND, output).await.ok()?.ok()
}
