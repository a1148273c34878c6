//! `coordinator`.

use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use hexfleet_client::nats::NatsAddress;
use hexfleet_coordinator::{
    Coordinator, CoordinatorOptions, MIN_LEASE, NotifyOptions, PublicUrl, Tls, Webhook,
};
use hexfleet_forge::Holder;
use hexfleet_ops::Notices;
use hexfleet_ops::team::{TeamError, TeamFolder};

use super::forges::ForgeArgs;
use super::sign_on::SignOnArgs;
use super::{Patience, become_server};
use crate::board::{self, Board, BoardOptions, Door};
use crate::error::{Error, Result, refuse};
use crate::login::variable;

#[derive(clap::Args)]
pub(crate) struct CoordinatorArgs {
    /// NATS with JetStream: nats://[user:password@]host:4222, or several with commas
    #[arg(long, env = "HEXFLEET_NATS", value_name = "URL", hide_env_values = true)]
    nats: String,
    /// Where to serve the HTTP API and the board
    #[arg(long, env = "HEXFLEET_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:7420")]
    listen: SocketAddr,
    /// How many nodes of a NATS cluster keep a copy of the journal. It counts at the first start
    #[arg(long, env = "HEXFLEET_REPLICAS", value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=5))]
    replicas: u8,
    /// Serve HTTPS with this PEM certificate. It is read again each minute
    #[arg(long, env = "HEXFLEET_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, env = "HEXFLEET_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    #[command(flatten)]
    forges: ForgeArgs,
    /// Use its own token only for these repositories' URLs. `*` stands for any text. May be repeated
    #[arg(long, env = "HEXFLEET_ALLOW_REPO", value_name = "PATTERN", value_delimiter = ',')]
    allow_repo: Vec<String>,
    #[command(flatten)]
    patience: Patience,
    #[command(flatten)]
    policy: Policy,
}

/// What `up` passes on to its coordinator.
#[derive(clap::Args)]
pub(super) struct Policy {
    /// How long a runner may be silent before its attempts are repeated elsewhere
    #[arg(long, env = "HEXFLEET_LEASE", value_name = "DURATION", default_value = "15s", value_parser = parse_lease)]
    lease: Duration,
    /// Remove runs this long after they have ended [default: keep them]
    #[arg(long, env = "HEXFLEET_RETENTION", value_name = "DURATION", value_parser = humantime::parse_duration)]
    retention: Option<Duration>,
    /// Requests a second for each person, with bursts of five times that
    #[arg(long, env = "HEXFLEET_RATE_LIMIT", value_name = "N", default_value = "200")]
    rate_limit: NonZeroU32,
    /// Tell this URL when a run ends or needs a person. HEXFLEET_WEBHOOK_SECRET signs that
    #[arg(long, env = "HEXFLEET_WEBHOOK", value_name = "URL", hide_env_values = true)]
    webhook: Option<String>,
    /// Let members' channels post to these hosts, though their addresses are private
    #[arg(long, env = "HEXFLEET_NOTIFY_HOST", value_name = "HOST", value_delimiter = ',')]
    notify_host: Vec<String>,
    /// Where browsers reach the board. It may have a path, as in https://example.com/hexfleet
    #[arg(long, env = "HEXFLEET_PUBLIC_URL", value_name = "URL")]
    public_url: Option<PublicUrl>,
    /// Load the team's config.yaml, graphs/ and harness/ from this folder, if it has changed since it was last loaded
    #[arg(long, env = "HEXFLEET_TEAM_CONFIG", value_name = "FOLDER")]
    team_config: Option<PathBuf>,
    #[command(flatten)]
    board: BoardOptions,
    #[command(flatten)]
    sign_on: SignOnArgs,
}

impl Policy {
    /// Absent if there is nothing to load. Compose mounts the folder whether or not anybody has filled it.
    pub(super) fn team_folder(&self) -> Result<Option<TeamFolder>> {
        let Some(folder) = &self.team_config else { return Ok(None) };
        let notices = Notices::default();
        let checked = TeamFolder::checked(folder, &notices);
        notices.warnings().iter().for_each(crate::console::warning);
        match checked {
            Ok(folder) => Ok(Some(folder)),
            Err(hexfleet_ops::Error::Team(TeamError::Empty(_))) => Ok(None),
            Err(mistake) => refuse(format!("in --team-config, {mistake}")),
        }
    }

    pub(super) fn add_board(&self, coordinator: Coordinator) -> Result<(Coordinator, Arc<Board>)> {
        self.public_url.iter().for_each(board::set_public_url);
        let board = Board::new(Door::Shared(coordinator.client()?), self.board.clone());
        Ok((coordinator.with_pages(board.routes()), board))
    }

    /// For one replica, without TLS.
    pub(super) fn options(
        &self,
        nats: NatsAddress,
        listen: SocketAddr,
        admin_token: String,
        forges: Holder,
        ca: Option<&Path>,
    ) -> Result<CoordinatorOptions> {
        let webhook = self.webhook.as_ref().filter(|url| !url.is_empty()).map(|url| {
            let lacking = "--webhook needs HEXFLEET_WEBHOOK_SECRET; set it, to `whsec_` and the output of `openssl rand -base64 32` for one";
            Webhook::new(url, &variable("HEXFLEET_WEBHOOK_SECRET").ok_or(lacking)?, ca)
        });
        let keys = variable("HEXFLEET_SECRETS_KEY").unwrap_or_default();
        Ok(CoordinatorOptions {
            nats,
            listen,
            admin_token,
            forges,
            lease: self.lease,
            retention: self.retention,
            replicas: 1,
            tls: None,
            secrets_keys: keys
                .split(',')
                .filter(|key| !key.trim().is_empty())
                .map(str::to_owned)
                .collect(),
            rate_limit: self.rate_limit,
            public_url: self.public_url.clone(),
            sign_on: self.sign_on.options(self.public_url.as_ref(), ca)?,
            webhook: webhook.transpose().map_err(Error::Refused)?,
            notify: NotifyOptions {
                private_hosts: self.notify_host.clone(),
                authority: ca.map(Path::to_owned),
            },
        })
    }
}

fn parse_lease(text: &str) -> Result<Duration, String> {
    let lease = humantime::parse_duration(text).ok().filter(|&lease| lease >= MIN_LEASE);
    lease.ok_or_else(|| {
        format!("give a duration of {} or more, such as 15s", humantime::format_duration(MIN_LEASE))
    })
}

pub(crate) async fn coordinator(args: CoordinatorArgs, ca: Option<&Path>) -> Result<()> {
    let Some(admin_token) = variable("HEXFLEET_ADMIN_TOKEN") else {
        return refuse(
            "the coordinator needs an admin token; set HEXFLEET_ADMIN_TOKEN, to the output of `openssl rand -hex 32` for one",
        );
    };
    let nats = args.nats.parse::<NatsAddress>()?.trusting(ca);
    let options = CoordinatorOptions {
        replicas: args.replicas.into(),
        tls: args.tls_cert.zip(args.tls_key).map(|(certificate, key)| Tls { certificate, key }),
        ..args.policy.options(
            nats,
            args.listen,
            admin_token,
            Holder::from_env(args.forges.named()).only_for(args.allow_repo.clone()),
            ca,
        )?
    };
    let team = args.policy.team_folder()?;
    let shutdown = become_server()?;
    let start = async {
        let start = async || Ok(Coordinator::start(options.clone()).await.map_err(Error::other)?);
        let coordinator = args.patience.wait(start).await?;
        if let Some(folder) = &team {
            coordinator.load_team_config(folder).await?;
        }
        Ok::<_, Error>(coordinator)
    };
    let Some(started) = shutdown.run_until_cancelled(start).await else {
        return Ok(());
    };
    let (coordinator, _) = args.policy.add_board(started?)?;
    tracing::info!("listening on {}", coordinator.url()?);
    coordinator.serve(shutdown).await.map_err(Error::other)
}
