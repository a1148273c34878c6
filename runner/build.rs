//! Compiles the shim as a static program, to be embedded and mounted into containers.

use std::env;
use std::path::PathBuf;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=src/shim");
    let variable = |name| env::var(name).unwrap_or_else(|_| panic!("cargo sets {name}"));
    let shim = PathBuf::from(variable("OUT_DIR")).join("shim");

    // Containers are Linux. Elsewhere the Docker executor says that it is unavailable.
    if variable("CARGO_CFG_TARGET_OS") != "linux" {
        return std::fs::write(shim, []).expect("OUT_DIR is writable");
    }
    let codegen =
        ["target-feature=+crt-static", "opt-level=s", "panic=abort", "lto", "strip=symbols"];
    let mut rustc = Command::new(variable("RUSTC"));
    rustc.args(["src/shim/main.rs", "--crate-name=shim", "--edition=2024", "--cap-lints=allow"]);
    rustc.args(["--target", &variable("TARGET")]).arg("-o").arg(shim);
    rustc.args(codegen.map(|option| format!("-C{option}")));
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    let built = rustc.status().is_ok_and(|status| status.success());
    assert!(
        built,
        "cannot link a static program: install the static C library (Fedora: glibc-static)"
    );
}
