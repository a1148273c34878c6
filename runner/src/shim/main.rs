//! The shim as a program of its own. Only `build.rs` compiles this file.

mod frame;
mod relay;
mod supervisor;
mod sys;

fn main() -> std::io::Result<()> {
    supervisor::supervise()
}
