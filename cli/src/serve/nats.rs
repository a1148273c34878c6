//! The nats-server that `up` runs, on loopback, with passwords made for this start.

use std::path::Path;
use std::time::Duration;

use hexfleet_client::nats::NatsAddress;
use hexfleet_kernel::RunnerName;
use hexfleet_ops::project::write_private;
use hexfleet_runner::Daemon;

use super::credential::Users;
use crate::error::{Error, Result, refuse};

const CONFIG: &str = include_str!("../../../deploy/nats.conf");
const STORE_DIR: &str = r#""/var/lib/nats""#;
/// One node recovers from NATS's own limit, which follows the disk's size.
const LIMITS: [(&str, &str); 2] = [("max_file_store: 30GB", ""), ("{ max_file: 20GB }", "enabled")];
const START_BOUND: Duration = Duration::from_secs(120);
const LOG_BYTES: usize = 4096;

pub(super) struct Nats {
    daemon: Daemon,
    /// The end of its log.
    said: String,
    pub(super) for_coordinator: NatsAddress,
    /// In the order of their names.
    pub(super) for_runners: Vec<NatsAddress>,
}

impl Nats {
    pub(super) async fn start(program: &Path, dir: &Path, runners: &[&RunnerName]) -> Result<Self> {
        let Ok(program) = which::which(program) else {
            return refuse(format!(
                "cannot find {}; install nats-server 2.10.27 or later (https://nats.io/download), or give its path with --nats-server",
                program.display()
            ));
        };
        let (config, mut users) = (dir.join("nats.conf"), Users::default());
        let coordinator = format!("coordinator:{}", users.add_coordinator("coordinator"));
        let runners: Vec<_> = runners
            .iter()
            .map(|name| format!("{name}:{}", users.add_runner(name.as_str())))
            .collect();
        users.write(&dir.join("users.conf"))?;
        let settings =
            CONFIG.replace(STORE_DIR, &serde_json::json!(dir.to_string_lossy()).to_string());
        let settings =
            LIMITS.iter().fold(settings, |text, (limit, none)| text.replace(limit, none));
        write_private(&config, &format!("host: 127.0.0.1\nport: -1\n{settings}"))?;
        let argv = [program.as_path(), "--config".as_ref(), &config];
        let mut daemon =
            Daemon::start(argv.map(|word| word.to_string_lossy().into_owned()).into()).await?;

        let mut said = String::new();
        let ready = async {
            while !said.contains("Server is ready") {
                said += &daemon.output().await?;
            }
            Some(
                said.split_once("Listening for client connections on ")?
                    .1
                    .lines()
                    .next()?
                    .to_owned(),
            )
        };
        let Ok(Some(address)) = tokio::time::timeout(START_BOUND, ready).await else {
            return refuse(format!(
                "{} did not start; is it version 2.10.27 or later? It said:\n{}",
                program.display(),
                said.trim()
            ));
        };
        let url = |login: &String| format!("nats://{login}@{address}").parse();
        Ok(Self {
            daemon,
            said: String::new(),
            for_coordinator: url(&coordinator)?,
            for_runners: runners.iter().map(url).collect::<Result<_, _>>()?,
        })
    }

    /// Returns only if it ends by itself. Safe to cancel.
    pub(super) async fn failure(&mut self) -> Error {
        while let Some(output) = self.daemon.output().await {
            self.said += &output;
            self.said
                .drain(..self.said.floor_char_boundary(self.said.len().saturating_sub(LOG_BYTES)));
        }
        Error::Refused(format!(
            "nats-server has stopped. Start `hexfleet up` again, and runs carry on\n{}",
            self.said.trim()
        ))
    }

    pub(super) async fn stop(self) -> Result<()> {
        Ok(self.daemon.stop().await?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shipped_config_has_all_that_is_replaced() {
        for text in [STORE_DIR, LIMITS[0].0, LIMITS[1].0] {
            assert!(CONFIG.contains(text), "{text}");
        }
    }
}
