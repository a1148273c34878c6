//! `credential`, and the list of NATS users that it keeps for `deploy/nats.conf`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use fs_err::os::unix::fs::OpenOptionsExt;
use hexfleet_client::nats::NatsAddress;
use hexfleet_client::retry_read;
use hexfleet_kernel::Credential;
use hexfleet_ops::Fleet;
use hexfleet_protocol::dispatch::{Topic, inbox_prefix};
use serde_json::{Value, json};

use super::random_token;
use crate::args::LimitArgs;
use crate::console;
use crate::error::{Error, Result, refuse};

#[derive(clap::Args)]
pub(crate) struct CredentialArgs {
    /// The NATS user's name. Runners that share one trust each other
    name: Credential,
    /// The list of users that NATS's config includes. It is made if it is missing
    #[arg(long, value_name = "FILE", default_value = "users.conf")]
    users: PathBuf,
    /// NATS's address, for the URL that is printed
    #[arg(long, value_name = "URL", default_value = "nats://localhost:4222")]
    nats: String,
    /// Make a coordinator's credential, which has every right
    #[arg(long, conflicts_with = "revoke")]
    coordinator: bool,
    /// Remove the credential instead
    #[arg(long)]
    revoke: bool,
    #[command(flatten)]
    limit: LimitArgs,
}

/// In NATS's config language, of which JSON is a part.
#[derive(Default)]
pub(super) struct Users(Vec<Value>);

impl Users {
    const KEY: &str = "users:";

    fn read(path: &Path) -> Result<Self> {
        let bytes = match fs_err::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            read => read?,
        };
        let text = encoding_rs::UTF_8.decode(&bytes).0;
        let list =
            text.trim().strip_prefix(Self::KEY).and_then(|json| serde_json::from_str(json).ok());
        list.or(text.trim().is_empty().then(Vec::new)).map(Self).ok_or_else(|| {
            Error::Refused(format!("{} is not `users:` and a JSON list; give --users a file that only this verb writes", path.display()))
        })
    }

    /// In place, so that the file keeps an owner and a mode that let NATS read it.
    pub(super) fn write(&self, path: &Path) -> io::Result<()> {
        let mut file = fs_err::OpenOptions::new()
            .write(true)
            .create(true)
            .truncate(true)
            .mode(0o600)
            .open(path)?;
        file.write_all(format!("{} {:#}\n", Self::KEY, json!(self.0)).as_bytes())
    }

    /// Returns the password.
    pub(super) fn add_coordinator(&mut self, name: &str) -> String {
        let password = random_token();
        self.0.push(json!({ "user": name, "password": password }));
        password
    }

    /// It may send requests in its own name and read its own inbox. JetStream is closed to it.
    pub(super) fn add_runner(&mut self, name: &str) -> String {
        let password = random_token();
        let requests = [Topic::Poll, Topic::Output, Topic::Report].map(|topic| topic.subject(name));
        let permissions = json!({ "publish": requests,
            "subscribe": format!("{}.>", inbox_prefix(name)),
        });
        self.0.push(json!({ "user": name, "password": password, "permissions": permissions }));
        password
    }
}

/// `fleet` is asked for only if the credential is to be limited.
pub(crate) async fn credential(
    args: &CredentialArgs,
    fleet: impl FnOnce() -> Result<Fleet>,
    json: bool,
) -> Result<()> {
    let limit = args.limit.limit();
    if limit.is_some() && (args.coordinator || args.revoke) {
        return refuse("--label and --repo are only for a runner's new credential");
    }
    let (name, file) = (args.name.as_str(), args.users.display());
    let (nats, mut users) = (args.nats.parse::<NatsAddress>()?, Users::read(&args.users)?);
    let known = users.0.iter().position(|user| user["user"] == name);
    let password = match (known, args.revoke) {
        (Some(_), false) => {
            return refuse(format!(
                "{file} has `{name}` already; choose another name, or --revoke it first"
            ));
        }
        (None, true) => {
            return refuse(format!("{file} has no `{name}`; check the name and --users"));
        }
        (Some(_), true) if users.0.len() == 1 => {
            return refuse(
                "NATS lets everyone in if it has no users; make another credential first",
            );
        }
        (Some(index), true) => {
            users.0.remove(index);
            None
        }
        (None, false) if args.coordinator => Some(users.add_coordinator(name)),
        (None, false) => Some(users.add_runner(name)),
    };
    // The limit comes first, so that the credential never works without it.
    if let Some(limit) = limit {
        let client = fleet()?.client;
        retry_read(|| client.limit_credential(&args.name, &limit)).await?;
        console::progress(format!("The fleet gives its runners {limit}."));
    }
    users.write(&args.users)?;

    let url = password
        .map(|password| nats.to_string().replacen("://", &format!("://{name}:{password}@"), 1));
    if json {
        console::json(&json!({ "name": name, "nats": url }));
    } else {
        url.iter().for_each(|url| console::line(format!("HEXFLEET_NATS={url}")));
    }
    console::progress(format!(
        "Wrote {file}. It counts once every NATS node has that file, and gets SIGHUP."
    ));
    Ok(())
}
