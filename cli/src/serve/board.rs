//! `board`: the board on loopback, for this user alone.

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::Arc;

use axum::http::StatusCode;
use hexfleet_ops::Backend;
use hexfleet_ops::project::{state_folder, write_private};
use tokio::net::TcpListener;

use super::random_token;
use crate::board::{Board, BoardOptions, Door, PrivateDoor};
use crate::console;
use crate::error::{Error, Result};
use crate::signals::Signals;

const USUAL_PORT: u16 = 7421;

#[derive(clap::Args)]
pub(crate) struct BoardArgs {
    /// The port on 127.0.0.1 [default: 7421, or any if that is taken]
    #[arg(long, value_name = "N")]
    port: Option<u16>,
    #[command(flatten)]
    options: BoardOptions,
}

pub(crate) async fn board(args: BoardArgs, backend: Arc<dyn Backend>, json: bool) -> Result<()> {
    if let Ok(fleet) = backend.fleet() {
        fleet.name().await?;
    }
    let bind = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
    let listener = match (bind(args.port.unwrap_or(USUAL_PORT)).await, args.port) {
        (Err(_), None) => bind(0).await?,
        (bound, _) => bound.map_err(|error| {
            Error::Refused(format!("cannot listen on that port: {error}; choose another --port"))
        })?,
    };
    let ((token, file), shutdown) = (lasting_token()?, Signals::catch()?.into_shutdown());
    let board = Board::new(
        Door::Private(PrivateDoor { token: token.clone(), file, backend }),
        args.options,
    );
    let address = Board::private_address(&format!("http://{}", listener.local_addr()?), &token);
    let link = board.invite(&address, &token);
    if json {
        console::json(&serde_json::json!({ "url": address, "link": link }));
    } else {
        console::line(format!(
            "The board is at {address}, until Ctrl-C. This link signs in once:\n  {link}"
        ));
    }
    let routes = board
        .routes()
        .fallback((StatusCode::NOT_FOUND, "There is no such page. The overview is at /"));
    Ok(shutdown
        .run_until_cancelled(axum::serve(listener, routes).into_future())
        .await
        .unwrap_or(Ok(()))?)
}

/// With its file. It is kept, so that an open page outlasts a restart.
fn lasting_token() -> Result<(String, PathBuf)> {
    let folder = state_folder()?;
    let path = folder.join("board-token");
    let kept = fs_err::read_to_string(&path).unwrap_or_default().trim().to_owned();
    let token = if kept.is_empty() { random_token() } else { kept };
    fs_err::create_dir_all(folder)?;
    write_private(&path, &format!("{token}\n"))?;
    Ok((token, path))
}
