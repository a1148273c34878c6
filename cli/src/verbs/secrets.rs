//! `secret`.

use std::io::{self, IsTerminal};

use hexfleet_client::{retry_read, retry_write};
use hexfleet_kernel::config::WorkerKind;
use hexfleet_kernel::delivery::Remote;
use hexfleet_kernel::{SecretName, text};
use hexfleet_ops::project::UserFile;
use hexfleet_protocol::api::people::{MAX_SECRET_BYTES, NewSecret};

use super::Context;
use crate::args::SecretVerb;
use crate::console;
use crate::error::{Error, Result, refuse};
use crate::login::variable;
use crate::render::{ago, table};

/// Reads from stdin or a variable. It never takes an argument, which `ps` and the shell's history would show.
pub(super) fn given_secret(what: &str, variable_name: &str) -> Result<Option<String>> {
    let piped = if io::stdin().is_terminal() {
        String::new()
    } else {
        UserFile::read(io::stdin(), "stdin", 16 * MAX_SECRET_BYTES)?.text()?
    };
    let value = match variable(variable_name) {
        _ if !piped.trim().is_empty() => piped,
        Some(value) => {
            console::progress(format!("Taking {what} from the variable {variable_name}."));
            value
        }
        None => return Ok(None),
    };
    // A file of several lines, such as a key, may need its last line end.
    Ok(Some(if value.trim().contains('\n') { value } else { value.trim().to_owned() }))
}

/// For a secret that [`given_secret`] has not found.
pub(super) fn ask_for_secret(what: &str, variable_name: &str) -> Result<String> {
    if !io::stdin().is_terminal() {
        return refuse(format!("{what} is missing; pipe it in, or set {variable_name}"));
    }
    Ok(rpassword::prompt_password(format!("Paste {what}: "))?.trim().to_owned())
}

pub(super) async fn secret(context: &Context, verb: SecretVerb) -> Result<()> {
    let client = context.fleet()?.client;
    let (list, said) = match verb {
        SecretVerb::List => (retry_read(|| client.secrets()).await?, None),
        SecretVerb::Set { name } => {
            if name.contains('=') {
                return refuse(
                    "give the name alone, and the value on stdin; the shell's history now holds that value",
                );
            }
            let name: SecretName = name.parse().or_else(|error| refuse(format!("{error}")))?;
            let value = match given_secret("the value", name.as_str())? {
                Some(value) => value,
                None => ask_for_secret("the value", name.as_str())?,
            };
            let new = NewSecret { value };
            let list = retry_write(|| client.set_secret(&name, &new))
                .await
                .map_err(|error| Error::from(error).doing("store", name.as_str()))?;
            let mut open = retry_read(|| client.runners()).await?.runners;
            open.retain(|runner| runner.executor == "process");
            if !open.is_empty() {
                let names = text::some_of(open.iter().map(|runner| &runner.name));
                console::warning(format!(
                    "attempts on {names} are not confined, so there others' can read what yours are given"
                ));
            }
            (list, Some(format!("Stored {name}. {}", who_gets(name.as_str()))))
        }
        SecretVerb::Remove { name } => {
            let own = retry_read(|| client.secrets()).await?.secrets;
            if !own.iter().any(|secret| secret.name == name) {
                return refuse(format!(
                    "you have no secret {name}; `hexfleet secret list` lists yours"
                ));
            }
            (retry_write(|| client.remove_secret(&name)).await?, Some(format!("Removed {name}.")))
        }
    };
    match said {
        _ if context.json => console::json(&list),
        Some(said) => console::line(said),
        None if list.secrets.is_empty() => {
            console::line("You have no secrets here. Store one with `hexfleet secret set NAME`.")
        }
        None => table(
            ["NAME", "SET"],
            list.secrets.iter().map(|secret| [secret.name.to_string(), ago(secret.set_at_ms)]),
        ),
    }
    Ok(())
}

fn who_gets(name: &str) -> String {
    let takes_it = |kind: &&WorkerKind| kind.credentials().contains(&name);
    let agents = text::some_of(WorkerKind::AGENT_CLIS.iter().filter(takes_it));
    if name == Remote::CREDENTIALS {
        "Your clones log in with it.".to_owned()
    } else if let Some(cloud) =
        WorkerKind::Claude.profile().clouds.iter().find(|cloud| cloud.credentials.contains(&name))
    {
        format!(
            "Your attempts with claude log in with it where {} is on, and others get it by name.",
            cloud.switch
        )
    } else if agents.is_empty() {
        "Your attempts get it where `secrets` or `credentials` names it.".to_owned()
    } else {
        format!("Your attempts with {agents} log in with it, and not with a runner's.")
    }
}
