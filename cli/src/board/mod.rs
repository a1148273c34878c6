//! The board: pages that are made here, by a client of the public API, for whoever has signed in.
//!
//! Each view is a URL, and each action a form. The script only keeps a page fresh.

mod address;
mod batch;
mod chart;
mod cookies;
mod door;
mod guard;
mod markdown;
mod overview;
mod page;
mod pool;
mod problem;
mod run;
mod session;
mod sign_in;
mod start;
mod terminal;
mod widgets;

use std::sync::Arc;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::http::header::CONTENT_TYPE;
use axum::middleware::from_fn;
use axum::routing::{get, post};
use hexfleet_kernel::plan::MAX_PROMPT_BYTES;
use parking_lot::Mutex;

pub(crate) use self::address::set_public_url;
pub(crate) use self::door::{Door, PrivateDoor};
use self::run::RecentWork;
pub(crate) use self::sign_in::CALLBACK_PATH;

const STYLE: &str = concat!(
    include_str!("assets/frame.css"),
    include_str!("assets/pieces.css"),
    include_str!("assets/views.css"),
    include_str!("assets/narrow.css")
);

#[derive(clap::Args, Clone)]
pub(crate) struct BoardOptions {
    /// Where the board links to a run's trace, with {trace_id} for its id
    #[arg(long, env = "HEXFLEET_TRACE_URL", value_name = "URL")]
    trace_url: Option<String>,
}

pub(crate) struct Board {
    door: Door,
    options: BoardOptions,
    /// The code that signs in once, and the token that it stands for.
    invitation: Mutex<Option<(String, String)>>,
    recent_work: RecentWork,
}

type State = axum::extract::State<Arc<Board>>;

impl Board {
    pub(crate) fn new(door: Door, options: BoardOptions) -> Arc<Self> {
        Arc::new(Self {
            door,
            options,
            invitation: Mutex::default(),
            recent_work: RecentWork::default(),
        })
    }

    #[rustfmt::skip]
    pub(crate) fn routes(self: &Arc<Self>) -> Router {
        let asset = |kind: &'static str, text: &'static str| get(move || async move { ([(CONTENT_TYPE, kind)], text) });
        Router::new()
            .route("/", get(overview::show))
            .route("/runs/{run}", get(run::summary::show))
            .route("/runs/{run}/changes", get(run::changes::of_run))
            .route("/runs/{run}/attempts/{attempt}", get(run::attempt::output))
            .route("/runs/{run}/attempts/{attempt}/prompt", get(run::attempt::prompt))
            .route("/runs/{run}/attempts/{attempt}/changes", get(run::changes::of_attempt))
            .route("/runs/{run}/act", post(run::actions::act))
            .route("/batches/{batch}", get(batch::show))
            .route("/batches/{batch}/act", post(batch::act))
            .route("/pool", get(pool::show))
            .route("/start", get(start::show).post(start::start))
            .route("/sign-in", get(sign_in::accept_invitation).post(sign_in::with_token))
            .route("/sign-in/begin", get(sign_in::begin_sign_on))
            .route(CALLBACK_PATH, get(sign_in::finish_sign_on))
            .route("/sign-out", post(sign_in::sign_out))
            .route("/login", get(terminal::show).post(terminal::approve))
            .route("/assets/board.css", asset("text/css", STYLE))
            .route("/assets/board.js", asset("text/javascript", include_str!("assets/board.js")))
            .route("/assets/icon.svg", asset("image/svg+xml", include_str!("assets/icon.svg")))
            // A form spells a byte in up to three.
            .layer(DefaultBodyLimit::max(3 * MAX_PROMPT_BYTES))
            .layer(from_fn(guard::guard))
            .with_state(Arc::clone(self))
    }
}
