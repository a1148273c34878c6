//! The one binary: the verbs, the local driver, and the fleet's processes.

mod args;
mod backend;
mod console;
mod error;
mod project;
mod render;
mod serve;
mod signals;
mod verbs;

use std::process::ExitCode;

use clap::Parser;

use error::{Error, Exit};

fn main() -> ExitCode {
    // Before any thread or signal handler exists.
    let ended = if std::env::args_os()
        .nth(1)
        .is_some_and(|first| first == hexfleet_runner::SHIM_ARGUMENT)
    {
        hexfleet_runner::supervise().map(|()| Exit::Success).map_err(Error::from)
    } else {
        run(args::Args::parse())
    };
    match ended.and_then(|exit| console::finish().map(|()| exit)) {
        Ok(exit) => exit.into(),
        Err(error) => {
            console::error(&error);
            error.exit().into()
        }
    }
}

fn run(args: args::Args) -> Result<Exit, Error> {
    console::set_color(args.color);
    let runtime = tokio::runtime::Runtime::new()?;
    let ended = runtime.block_on(verbs::dispatch(args));
    // A second Ctrl-C must not wait for a walk over a large folder.
    runtime.shutdown_background();
    ended
}
