//! The scripts in `tests/deploy` that need no cluster and no release build.

use crate::rig::*;

fn passes(script: &str, arguments: &[&str]) {
    let _machine = shared_machine();
    let project = Project::new();
    let mut command = project.command(in_repository("tests/deploy").join(script));
    Process::start(command.args(arguments)).succeeds_in_the_end();
}

#[test]
fn the_chart_lints_and_renders() {
    passes("chart", &[]);
}

#[test]
fn a_loop_runs_through_compose() {
    passes("compose", &[HEXFLEET]);
}

#[test]
fn the_workflows_pass_actionlint() {
    passes("workflows", &[]);
}
