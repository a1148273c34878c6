//! The shim as a program of its own. Only `build.rs` compiles this file.

mod frame;
mod modes;
mod network;
mod relay;
mod supervisor;
mod sys;
mod tunnel;
mod user;
mod variables;

fn main() -> std::io::Result<()> {
    modes::run(std::env::args().skip(1))
}
