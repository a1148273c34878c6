//! `up`: NATS as a child, and a coordinator and runners in this process.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures_util::future::try_join_all;
use hexfleet_client::Client;
use hexfleet_coordinator::Coordinator;
use hexfleet_kernel::RunnerName;
use hexfleet_ops::project::{state_folder, write_private};
use hexfleet_runner::{Host, Runner};
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use super::coordinator::Policy;
use super::nats::Nats;
use super::runner::Abilities;
use super::{OwnFolder, become_server, random_token};
use crate::console;
use crate::error::{Error, Result};
use crate::render::plural;

#[derive(clap::Args)]
pub(crate) struct UpArgs {
    /// Where to keep the journal and workspaces [default: ~/.local/state/hexfleet/fleet]
    #[arg(long, env = "HEXFLEET_DIR")]
    dir: Option<PathBuf>,
    /// How many runners to start
    #[arg(long, env = "HEXFLEET_RUNNERS", value_name = "N", default_value_t = 2)]
    runners: u8,
    #[command(flatten)]
    abilities: Abilities,
    /// Where to serve the HTTP API [default: loopback, on the same port as last time if that is free]
    #[arg(long, env = "HEXFLEET_LISTEN", value_name = "ADDR")]
    listen: Option<SocketAddr>,
    #[command(flatten)]
    policy: Policy,
    /// The nats-server program
    #[arg(long, env = "HEXFLEET_NATS_SERVER", value_name = "PATH", default_value = "nats-server")]
    nats_server: PathBuf,
    /// The global flag's, for the webhook.
    #[arg(from_global)]
    ca: Option<PathBuf>,
}

/// Kept between starts, so that a shell which has read `env` stays right.
#[derive(Serialize, Deserialize)]
struct Identity {
    token: String,
    port: u16,
}

struct RunnerLogin {
    name: RunnerName,
    folder: OwnFolder,
    host: Host,
}

pub(crate) async fn up(mut args: UpArgs, json: bool) -> Result<()> {
    args.abilities.allow_builds();
    let shutdown = become_server()?;
    args.abilities.check()?;
    let dir = OwnFolder::claim(
        &args.dir.clone().map_or_else(|| state_folder().map(|state| state.join("fleet")), Ok)?,
    )?;
    // Its presence means that the fleet is ready.
    let env_file = dir.path.join("env");
    let _ = fs_err::remove_file(&env_file);

    let prepare = async {
        let seats = seats(&args, &dir.path).await?;
        let names: Vec<_> = seats.iter().map(|seat| &seat.name).collect();
        let nats = Nats::start(&args.nats_server, &dir.path, &names).await?;
        Ok::<_, Error>((seats, nats))
    };
    let Some((seats, mut nats)) = shutdown.run_until_cancelled(prepare).await.transpose()? else {
        return Ok(());
    };
    let served = serve(&args, &dir.path, seats, &mut nats, &shutdown, json).await;
    let _ = fs_err::remove_file(&env_file);
    served.and(nats.stop().await)
}

async fn seats(args: &UpArgs, dir: &Path) -> Result<Vec<RunnerLogin>> {
    let mut seats = Vec::new();
    for number in 1..=args.runners {
        let name: RunnerName = format!("runner-{number}").parse().expect("a valid name");
        let folder = OwnFolder::claim(&dir.join(name.as_str()))?;
        seats.push(RunnerLogin {
            host: args.abilities.host(&name, &folder.path).await?,
            name,
            folder,
        });
    }
    Ok(seats)
}

async fn serve(
    args: &UpArgs,
    dir: &Path,
    seats: Vec<RunnerLogin>,
    nats: &mut Nats,
    shutdown: &CancellationToken,
    json: bool,
) -> Result<()> {
    let team = args.policy.team_folder()?;
    let (coordinator, token) = start_coordinator(args, dir, nats).await?;
    if let Some(folder) = &team {
        coordinator.load_team_config(folder).await?;
    }
    let server = coordinator.url()?;
    let api = Client::new(server.parse()?)?;
    let (coordinator, board) = args.policy.add_board(coordinator)?;
    let link = board.invite(&server, &token);

    let (mut runners, mut folders) = (Vec::new(), Vec::new());
    for (RunnerLogin { name, folder, host }, address) in seats.into_iter().zip(&nats.for_runners) {
        let options =
            args.abilities.options(name, folder.path.clone(), host, address.clone(), api.clone());
        runners.push(tokio::spawn(
            Runner::connect(options).await.map_err(Error::other)?.serve(shutdown.clone()),
        ));
        folders.push(folder);
    }

    // The coordinator outlasts the runners, which hand their attempts back to it.
    let runners_gone = CancellationToken::new();
    let run_runners = async {
        let ended = try_join_all(runners).await.map_err(io::Error::from)?;
        ended.into_iter().collect::<Result<(), _>>().map_err(Error::other)?;
        shutdown.cancelled().await;
        runners_gone.cancel();
        Ok(())
    };
    let run_coordinator =
        async { coordinator.serve(runners_gone.clone()).await.map_err(Error::other) };
    let announce = async {
        let ready = announce(
            &api.with_token(&token)?,
            args.runners.into(),
            &dir.join("env"),
            &token,
            &link,
            json,
        )
        .await;
        ready.or_else(|error| if shutdown.is_cancelled() { Ok(()) } else { Err(error) })
    };
    tokio::select! {
        ended = async { tokio::try_join!(run_runners, run_coordinator, announce) } => ended.map(drop),
        error = nats.failure() => Err(error),
    }
}

async fn start_coordinator(
    args: &UpArgs,
    dir: &Path,
    nats: &Nats,
) -> Result<(Coordinator, String)> {
    let path = dir.join("identity.json");
    let earlier = fs_err::read(&path).ok().and_then(|json| serde_json::from_slice(&json).ok());
    let Identity { token, port } =
        earlier.unwrap_or_else(|| Identity { token: random_token(), port: 0 });
    let port = if TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok() { port } else { 0 };

    let listen = args.listen.unwrap_or((Ipv4Addr::LOCALHOST, port).into());
    let options = args.policy.options(
        nats.for_coordinator.clone(),
        listen,
        token.clone(),
        args.abilities.forge_logins().only_for(args.abilities.allow_repo.clone()),
        args.ca.as_deref(),
    )?;
    let coordinator = Coordinator::start(options).await.map_err(Error::other)?;
    let identity = Identity { token, port: coordinator.address()?.port() };
    write_private(&path, &serde_json::json!(identity).to_string())?;
    Ok((coordinator, identity.token))
}

async fn announce(
    api: &Client,
    runners: usize,
    env_file: &Path,
    token: &str,
    link: &str,
    json: bool,
) -> Result<()> {
    while api.runners().await?.runners.len() < runners {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    let server = api.server();
    write_private(
        env_file,
        &format!("export HEXFLEET_SERVER='{server}'\nexport HEXFLEET_TOKEN={token}\n"),
    )?;
    if json {
        console::json(
            &serde_json::json!({ "server": server.to_string(), "env": env_file.to_string_lossy(), "link": link }),
        );
        return Ok(());
    }
    let quoted = env_file.display().to_string().replace('\'', r"'\''");
    console::line(format!(
        "A fleet with {} is ready at {server}. This link signs in to its board, once:\n  {link}\nTo use it, in another terminal:\n  . '{quoted}'",
        plural(runners, "runner")
    ));
    Ok(())
}
