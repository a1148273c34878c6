//! Which fleet to use, and with what token: from flags and variables, or else from `login`.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use hexfleet_client::{Client, Server};
use hexfleet_ops::project::{UserFile, user_folder, write_private};
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result, refuse};

const MAX_BYTES: usize = 1 << 20;

/// A stored format.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Logins {
    /// The fleet that verbs use when none is named.
    pub(crate) default: Option<String>,
    pub(crate) fleets: BTreeMap<String, Login>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Login {
    pub(crate) token: String,
    pub(crate) ca: Option<PathBuf>,
    /// `login` has made the token up, and its person has approved it in a browser.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_approved: bool,
}

impl Logins {
    pub(crate) fn path() -> Option<PathBuf> {
        user_folder().map(|folder| folder.join("logins.json"))
    }

    pub(crate) fn read() -> Result<Self> {
        let Some(path) = Self::path().filter(|path| path.exists()) else {
            return Ok(Self::default());
        };
        serde_json::from_str(&UserFile::open(&path, MAX_BYTES)?.text()?).map_err(|error| {
            // serde's own words may quote a token.
            Error::Refused(format!(
                "{}:{}: this is not as `login` wrote it; remove it, and log in again",
                path.display(),
                error.line()
            ))
        })
    }

    pub(crate) fn write(&self) -> io::Result<PathBuf> {
        let path = Self::path().ok_or_else(|| io::Error::other("HOME is not set"))?;
        fs_err::create_dir_all(path.parent().unwrap_or(&path))?;
        write_private(&path, &format!("{:#}\n", serde_json::json!(self))).map(|()| path)
    }
}

/// A fleet, as the command line names it.
#[derive(Clone)]
pub(crate) struct Endpoint {
    pub(crate) server: String,
    pub(crate) ca: Option<PathBuf>,
}

impl Endpoint {
    /// With no token. A stored one is only ever sent to the address that it was stored for.
    fn open(&self) -> Result<(Client, Option<String>)> {
        let server: Server = self.server.parse()?;
        let (token, ca) = Logins::read()?
            .fleets
            .remove(&server.to_string())
            .map(|login| (login.token, login.ca))
            .unzip();
        let ca: Option<&Path> = self.ca.as_deref().or(ca.as_ref().and_then(Option::as_deref));
        Ok((Client::trusting(server, ca)?, token))
    }

    pub(crate) fn anonymous(&self) -> Result<Client> {
        self.open().map(|(client, _)| client)
    }

    pub(crate) fn client(&self) -> Result<Client> {
        let (client, stored) = self.open()?;
        match variable("HEXFLEET_TOKEN").or(stored) {
            Some(token) => Ok(client.with_token(&token)?),
            None => refuse(format!(
                "the fleet at {0} needs a token; set HEXFLEET_TOKEN, or `hexfleet login {0}`. To run locally, unset HEXFLEET_SERVER",
                client.server()
            )),
        }
    }
}

/// An empty one counts as not set.
pub(crate) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}
