//! The one binary: the verbs, the local driver, and the fleet's processes.

mod archive;
mod args;
mod board;
mod console;
mod error;
mod logging;
mod login;
mod mcp;
mod render;
mod replay;
mod serve;
mod signals;
mod tasks;
mod verbs;

use std::process::ExitCode;

use clap::FromArgMatches;
use clap::parser::ValueSource;
use hexfleet_runner::{CONTROL_ARGUMENT, SHIM_ARGUMENT};

use args::Args;
use error::{Error, Exit};

fn main() -> ExitCode {
    // Before any thread or signal handler exists.
    let part = |ended: std::io::Result<()>| ended.map(|()| Exit::Success).map_err(Error::from);
    let ended = match std::env::args_os().nth(1).as_ref().and_then(|first| first.to_str()) {
        Some(SHIM_ARGUMENT) => part(hexfleet_runner::run_shim(std::env::args().skip(2))),
        Some(CONTROL_ARGUMENT) => part(hexfleet_runner::run_control(std::env::args().nth(2))),
        Some(args::PUT_IN_PLACE_ARGUMENT) => return put_in_place(),
        _ => run(),
    };
    match ended.and_then(|exit| console::finish().map(|()| exit)) {
        Ok(exit) => exit.into(),
        Err(error) => {
            console::error(&error);
            Exit::from(&error).into()
        }
    }
}

/// Its stderr is read by the `apply` that started it.
fn put_in_place() -> ExitCode {
    let folder = std::env::args_os().nth(2).unwrap_or_default();
    match hexfleet_snapshot::put_in_place(folder.as_ref()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> Result<Exit, Error> {
    let matches = args::command().get_matches();
    let args = Args::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    console::set_color(args.color);
    // An empty variable means "not set". An empty flag is a script's mistake, and must not run locally.
    if matches.value_source("server") == Some(ValueSource::CommandLine)
        && args.server.as_deref() == Some("")
    {
        return error::refuse(
            "--server is empty; give a coordinator's URL, or leave it out to run locally",
        );
    }
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    if let args::Verb::Mcp(_) = args.verb {
        // Its operations run on workers, which then need the stack that a verb has on the main thread.
        runtime.thread_stack_size(8 << 20);
    }
    let runtime = runtime.enable_all().build()?;
    let ended =
        runtime.block_on(verbs::dispatch(args, matches.subcommand_name().unwrap_or_default()));
    runtime.block_on(hexfleet_telemetry::finish());
    // A second Ctrl-C must not wait for a walk over a large folder.
    runtime.shutdown_background();
    ended
}
