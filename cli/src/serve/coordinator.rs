//! `coordinator`.

use std::net::SocketAddr;
use std::time::Duration;

use hexfleet_coordinator::{Coordinator, CoordinatorOptions, MIN_LEASE};

use super::become_server;
use crate::error::{Result, refuse};

#[derive(clap::Args)]
pub(crate) struct CoordinatorArgs {
    /// NATS with JetStream: nats://[user:password@]host:4222, or several with commas
    #[arg(long, env = "HEXFLEET_NATS", value_name = "URL", hide_env_values = true)]
    nats: String,
    /// Where to serve the HTTP API
    #[arg(long, env = "HEXFLEET_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:7420")]
    listen: SocketAddr,
    /// How many nodes of a NATS cluster keep a copy of the journal. It counts at the first start
    #[arg(long, env = "HEXFLEET_REPLICAS", value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=5))]
    replicas: u8,
    #[command(flatten)]
    policy: Policy,
}

/// What `up` passes on to its coordinator.
#[derive(clap::Args)]
pub(super) struct Policy {
    /// How long a runner may be silent before its attempts are repeated elsewhere
    #[arg(long, env = "HEXFLEET_LEASE", value_name = "DURATION", default_value = "15s", value_parser = parse_lease)]
    pub(super) lease: Duration,
    /// Remove runs this long after they have ended [default: keep them]
    #[arg(long, env = "HEXFLEET_RETENTION", value_name = "DURATION", value_parser = humantime::parse_duration)]
    pub(super) retention: Option<Duration>,
}

fn parse_lease(text: &str) -> Result<Duration, String> {
    let lease = humantime::parse_duration(text).ok().filter(|&lease| lease >= MIN_LEASE);
    lease.ok_or_else(|| {
        format!("give a duration of {} or more, such as 15s", humantime::format_duration(MIN_LEASE))
    })
}

pub(crate) async fn coordinator(args: CoordinatorArgs) -> Result<()> {
    let Some(admin_token) =
        std::env::var("HEXFLEET_ADMIN_TOKEN").ok().filter(|token| !token.trim().is_empty())
    else {
        return refuse(
            "the coordinator needs an admin token; set HEXFLEET_ADMIN_TOKEN, to the output of `openssl rand -hex 32` for one",
        );
    };
    let options = CoordinatorOptions {
        nats: args.nats.parse()?,
        listen: args.listen,
        admin_token,
        lease: args.policy.lease,
        retention: args.policy.retention,
        replicas: args.replicas.into(),
    };
    let shutdown = become_server()?;
    let Some(started) = shutdown.run_until_cancelled(Coordinator::start(options)).await else {
        return Ok(());
    };
    let coordinator = started?;
    tracing::info!("listening on http://{}", coordinator.address()?);
    Ok(coordinator.serve(shutdown).await?)
}
