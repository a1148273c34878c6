//! The README and the docs: their commands, their YAML and their links.

use std::path::{Path, PathBuf};

use crate::presets::scripted;
use crate::rig::*;

fn commands_in(block: &str) -> String {
    let joined = block.replace("\\\n", "");
    joined.split_inclusive('\n').filter(|line| line.starts_with("hexfleet ")).collect()
}

#[test]
fn every_link_leads_somewhere() {
    let mut broken = Vec::new();
    for page in Page::all() {
        for link in page.local_links() {
            let (file, anchor) = link.split_once('#').unwrap_or((&link, ""));
            let path =
                if file.is_empty() { page.path.clone() } else { page.path.with_file_name(file) };
            let has_anchor = |path| Page::at(path).anchors().iter().any(|found| found == anchor);
            if !(path.exists() && (anchor.is_empty() || has_anchor(path))) {
                broken.push(format!("{}: {link}", page.path.display()));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}

#[test]
fn the_index_leads_to_every_page() {
    let index = Page::at(in_repository("docs/README.md"));
    let linked: Vec<_> = index.local_links().map(|link| index.path.with_file_name(link)).collect();
    let pages = Page::all().map(|page| page.path);
    let in_manual = pages.filter(|path| path.starts_with(in_repository("docs")));
    let left_out = in_manual.filter(|path| *path != index.path && !linked.contains(path));
    assert_eq!(Vec::from_iter(left_out), Vec::<PathBuf>::new());
}

#[test]
fn every_command_has_a_verb_and_flags_that_exist() {
    let _machine = shared_machine();
    let blocks = Page::all().flat_map(|page| page.blocks("sh"));
    let commands: String = blocks.map(|block| commands_in(&block)).collect();
    // A mistake before `--help` is still refused.
    let only_parse = r#"hexfleet() { "$HEXFLEET" "$@" --help >> ~/help; }"#;
    let said = Project::new().sh(&format!("{only_parse}\n{commands}grep -c ^Usage: ~/help"));
    assert_eq!(said.trim(), commands.lines().count().to_string());
}

#[test]
fn every_graph_and_config_loads() {
    let _machine = shared_machine();
    let parts_of_nodes = ["on:", "agent:", "approve:", "green:", "prompt:"];
    // The chart's values have tests of their own.
    for page in Page::all().filter(|page| !page.path.ends_with(Path::new("kubernetes.md"))) {
        for yaml in page.blocks("yaml") {
            let project = Project::new();
            project.write(".hex/config.yaml", "checks: {test: ['true']}");
            if yaml.starts_with("name:") {
                project.write("graph.yaml", &yaml);
                project.json(&["validate", "graph.yaml"]);
            } else if yaml.contains("\nrepo: ") {
                hexfleet_ops::triggers::read(&hexfleet_kernel::plan::Source::new("trigger", &yaml))
                    .unwrap();
            } else if !parts_of_nodes.iter().any(|key| yaml.starts_with(key)) {
                project.write(".hex/config.yaml", &yaml);
                project.json(&["validate", "critique-loop"]);
            }
        }
    }
}

#[test]
fn the_readmes_first_runs_work_as_written() {
    let _machine = shared_machine();
    let blocks = Page::at(in_repository("README.md")).blocks("sh");
    let follow = |project: Project, words| {
        let block = blocks.iter().find(|block| block.contains(words)).unwrap();
        let commands = commands_in(block);
        project.sh(&format!("hexfleet() {{ \"$HEXFLEET\" \"$@\"; }}\n{commands}"));
        assert_eq!(project.sh("cat flag"), "dry\n");
    };
    let project = || {
        scripted(
            "implement) echo dry > flag; echo VERDICT: ready_for_review;;
             review) echo VERDICT: approved;;",
        )
    };
    follow(project(), "hexfleet run critique-loop");

    let fleet = Fleet::start();
    let _runner = fleet.quick_runner("one", "1");
    let member = project().with("HEXFLEET_SERVER", &fleet.server).with("HEXFLEET_TOKEN", TOKEN);
    follow(member, "hexfleet apply last");
}
