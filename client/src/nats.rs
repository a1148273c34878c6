//! Connecting to NATS, for coordinators and runners alike.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_nats::{Client, ClientError, ConnectErrorKind, ConnectOptions, Event};
use hexfleet_protocol::root_cause;
use percent_encoding::percent_decode_str;
use url::Url;

use crate::is_distrust;

/// One or more `nats://[user:password@]host[:port]`, with commas between them.
#[derive(Clone)]
pub struct NatsAddress {
    /// Without credentials, and so safe to show.
    servers: Vec<String>,
    user: Option<String>,
    password: Option<String>,
    /// Trusted for TLS in place of the system's authorities.
    authority: Option<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
pub enum NatsError {
    // The text is left out, since it may hold a password.
    #[error("the NATS address must look like nats://[user:password@]host:4222; check --nats")]
    BadAddress,
    #[error("NATS at {0} refused the credentials; check the user and password in --nats")]
    Refused(String),
    #[error(
        "cannot reach NATS at {0}: {1}. Start nats-server with JetStream (-js), or correct --nats"
    )]
    Unreachable(String, String),
    #[error(
        "NATS at {0} has a certificate that is not trusted ({1}); give its authority's with --ca, and use a host name that it covers"
    )]
    Untrusted(String, String),
}

impl FromStr for NatsAddress {
    type Err = NatsError;

    fn from_str(text: &str) -> Result<Self, NatsError> {
        let mut address = Self { servers: Vec::new(), user: None, password: None, authority: None };
        for server in text.split(',').map(str::trim) {
            let scheme = if server.contains("://") { "" } else { "nats://" };
            let url =
                Url::parse(&format!("{scheme}{server}")).map_err(|_| NatsError::BadAddress)?;
            let (scheme @ ("nats" | "tls"), Some(host)) = (url.scheme(), url.host_str()) else {
                return Err(NatsError::BadAddress);
            };
            address.servers.push(format!("{scheme}://{host}:{}", url.port().unwrap_or(4222)));

            let decode = |part| percent_decode_str(part).decode_utf8_lossy().into_owned();
            if !url.username().is_empty() {
                address.user = Some(decode(url.username()));
                address.password = url.password().map(decode);
            }
        }
        Ok(address)
    }
}

impl fmt::Display for NatsAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.servers.join(","))
    }
}

impl NatsAddress {
    /// `authority` is a file of PEM certificates.
    pub fn trusting(self, authority: Option<&Path>) -> Self {
        Self { authority: authority.map(Path::to_owned), ..self }
    }

    /// The token that stands for this credential in subjects.
    pub fn credential(&self) -> String {
        let (Some(user), Some(_)) = (&self.user, &self.password) else { return "anonymous".into() };
        let is_safe = |c: char| c.is_ascii_alphanumeric() || c == '-';
        user.replace(|c| !is_safe(c), "_")
    }

    /// Fails if NATS cannot be reached now. Once connected, the client reconnects for ever.
    pub async fn connect(
        &self,
        name: &str,
        inbox_prefix: Option<String>,
    ) -> Result<Client, NatsError> {
        let mut options = match (self.user.clone(), self.password.clone()) {
            (Some(user), Some(password)) => ConnectOptions::with_user_and_password(user, password),
            (Some(token), None) => ConnectOptions::with_token(token),
            _ => ConnectOptions::new(),
        };
        if let Some(prefix) = inbox_prefix {
            options = options.custom_inbox_prefix(prefix);
        }
        if let Some(authority) = &self.authority {
            // The authority may be meant for the coordinator alone. A tls:// address still insists on TLS.
            options = options.add_root_certificates(authority.clone()).tls_optional();
        }
        let has_said_why = AtomicBool::new(false);
        let options = options
            .name(name)
            // The defaults take minutes to notice a vanished server, and seconds to find it again.
            .ping_interval(Duration::from_secs(2))
            .reconnect_delay_callback(|tries| Duration::from_millis(50 * tries.min(10) as u64))
            .event_callback(move |event| {
                log(event, &has_said_why);
                std::future::ready(())
            });

        let client = options.connect(&self.servers).await.map_err(|error| match error.kind() {
            ConnectErrorKind::Authentication | ConnectErrorKind::AuthorizationViolation => {
                NatsError::Refused(self.to_string())
            }
            _ if is_distrust(&error) => NatsError::Untrusted(self.to_string(), root_cause(&error)),
            _ => NatsError::Unreachable(self.to_string(), root_cause(&error)),
        })?;
        if !client.server_info().auth_required {
            tracing::warn!(
                "NATS at {self} asks for no credentials: whoever reaches it controls the fleet"
            );
        }
        Ok(client)
    }
}

/// Reconnecting is tried twice a second, so a refusal is logged only once in each outage.
fn log(event: Event, has_said_why: &AtomicBool) {
    match event {
        Event::Connected => has_said_why.store(false, Ordering::Relaxed),
        Event::Disconnected => tracing::warn!("lost NATS; reconnecting"),
        Event::ServerError(error) => tracing::warn!("NATS says: {error}"),
        Event::ClientError(ClientError::Other(why))
            if why == ConnectErrorKind::AuthorizationViolation.to_string()
                && !has_said_why.swap(true, Ordering::Relaxed) =>
        {
            tracing::error!(
                "NATS no longer takes the credential in --nats; it may have been revoked"
            );
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_kept_out_of_what_is_shown() {
        let address: NatsAddress = "nats://ci.eu:p%40ss@one, two:5222".parse().unwrap();
        assert_eq!(address.to_string(), "nats://one:4222,nats://two:5222");
        assert_eq!(
            (address.credential().as_str(), address.password.as_deref()),
            ("ci_eu", Some("p@ss"))
        );

        let token: NatsAddress = "nats://s3cret@one".parse().unwrap();
        assert_eq!(token.credential(), "anonymous");
        assert!("http://one".parse::<NatsAddress>().is_err());
    }
}
