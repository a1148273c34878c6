//! Folders that are checked, used as a layer and pulled into, with no fleet.

use std::collections::BTreeMap;
use std::path::PathBuf;

use hexfleet_kernel::Timestamp;
use hexfleet_protocol::api::launches::OwnFiles;
use hexfleet_protocol::api::team::TeamVersion;
use tempfile::TempDir;

use super::*;
use crate::project::{ClonedProject, Layer};
use crate::{Notices, ProjectFiles};

const GRAPH: &str = "{name: g, entry: a, nodes: {a: {command: {check: lint}, on: {passed: end}}, end: {terminal: succeeded}}}";

fn folder_of(files: &[(&str, &str)]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (path, text) in files {
        let path = folder.path().join(path);
        fs_err::create_dir_all(path.parent().unwrap()).unwrap();
        fs_err::write(path, text).unwrap();
    }
    folder
}

fn read(files: &[(&str, &str)]) -> TeamFolder {
    TeamFolder::checked(folder_of(files).path(), &Notices::default()).unwrap()
}

fn layer(files: &[(&str, &str)]) -> TeamLayer {
    TeamConfig { version: Some(3), files: read(files).files }.into()
}

#[test]
fn a_mistake_is_refused_with_its_file_and_its_remedy() {
    let spawning = "{name: g, entry: a, nodes: {a: {spawn: {graph: gone, each: [{id: x}]}, on: {passed: end}}, end: {terminal: succeeded}}}";
    let key = format!("sk-ant-{}", "a".repeat(40));
    for (file, text, said) in [
        ("config.yaml", "chekcs: {}", "config.yaml:1:1: unknown key `chekcs`"),
        (
            "config.yaml",
            "forges: {git.example.com: {kind: gitea}}",
            "config.yaml: `forges` says where",
        ),
        ("config.yaml", "unconfined_checks: true", "config.yaml: `unconfined_checks` counts only"),
        ("config.yaml", "harness: ~/.claude", "config.yaml: `harness` names ~/.claude"),
        ("config.yaml", "harness: harness", "put the files there"),
        ("config.yaml", "roles: {reviewer: {worker: claud}}", "did you mean `claude`?"),
        ("config.yml", "", "config.yml would not be read"),
        (
            "graphs/g.yaml",
            "{name: g, entry: b, nodes: {a: {terminal: succeeded}}}",
            "graphs/g.yaml:1:",
        ),
        ("graphs/g.yaml", spawning, "no graph is called `gone`"),
        ("graphs/g.yaml.yaml", GRAPH, "cannot be a graph's name"),
        ("harness/notes", &key, "harness/notes in the harness holds a key"),
        ("README.md", "", "has no config.yaml, graphs/ or harness/"),
    ] {
        let checked = TeamFolder::checked(folder_of(&[(file, text)]).path(), &Notices::default());
        let error = checked.err().unwrap_or_else(|| panic!("{text} has passed")).to_string();
        assert!(error.contains(said), "{error}");
    }
}

#[test]
fn what_is_left_out_or_left_to_projects_is_named() {
    let warnings_of = |files: &[(&str, &str)]| {
        let notices = Notices::default();
        TeamFolder::checked(folder_of(files).path(), &notices).unwrap();
        notices.warnings().join("\n")
    };
    assert_eq!(warnings_of(&[("config.yaml", ""), ("graphs/._g.yaml", "\0")]), "");
    let said = warnings_of(&[("graphs/g.yml", GRAPH), ("g.yaml", GRAPH), ("graphs/g.txt", "")]);
    for part in ["declares these checks: lint", "a graph belongs in graphs/", "g.txt is left out"] {
        assert!(said.contains(part), "{said}");
    }
    assert!(
        warnings_of(&[(
            "config.yaml",
            "defaults: {role: nobody}\ngraphs: {tdd: {answers: {x: y}}}"
        )])
        .contains("these presets cannot run")
    );
}

#[test]
fn the_layer_lies_between_the_built_in_one_and_a_persons() {
    let team = layer(&[
        ("config.yaml", "{checks: {lint: [team], test: [team]}, harness: .hex/harness}"),
        ("graphs/tdd.yaml", GRAPH),
        ("graphs/g.yaml", GRAPH),
        ("harness/.claude/CLAUDE.md", "Be brief."),
    ]);
    let notices = Notices::default();
    let mut own =
        OwnFiles { config: Some("checks: {test: [mine]}".to_owned()), ..OwnFiles::default() };
    own.graphs.insert("g".to_owned(), GRAPH.to_owned());
    let harness_with = |own: &OwnFiles| {
        let project = ClonedProject::new(String::new(), BTreeMap::new(), own, &notices);
        let project = ClonedProject { team: Some(&team), ..project };
        let (config, graphs) = (project.config().unwrap(), project.graphs());
        assert_eq!(config.checks["lint"], ["team"]);
        assert_eq!([graphs["tdd"].layer, graphs["g"].layer], [Layer::Team, Layer::User]);
        assert_eq!(project.graph("tdd").unwrap().name, "team@3:graphs/tdd.yaml");
        let harness = project.harness(config.harness.as_deref()).unwrap();
        (config.checks["test"].concat(), harness.map(|frozen| frozen.harness.archive))
    };
    assert_eq!(harness_with(&own), ("mine".to_owned(), team.files.harness.clone()));
    own.config = Some("harness: ''".to_owned());
    assert_eq!(harness_with(&own), ("team".to_owned(), None));
    (own.config, own.harness) = (None, "a".repeat(64).parse().ok());
    assert_eq!(harness_with(&own).1, own.harness);
}

#[test]
fn a_graph_is_looked_for_among_the_presets_the_teams_and_a_clones() {
    let team = layer(&[("graphs/nightly.yaml", GRAPH)]);
    let hex = BTreeMap::from([("graphs/own.yaml".to_owned(), GRAPH.into())]);
    assert!(["tdd", "nightly", "own"].iter().all(|name| team.check_has_graph(name, &hex).is_ok()));
    let error = team.check_has_graph("nigthly", &BTreeMap::new()).unwrap_err().to_string();
    assert!(error.contains("did you mean `nightly`?"), "{error}");
}

#[test]
fn line_ends_and_hidden_files_make_no_other_version() {
    let plain = read(&[("config.yaml", "questions: true\n"), ("graphs/g.yaml", GRAPH)]);
    let saved = read(&[
        ("config.yaml", "\u{feff}questions: true\r\n"),
        ("graphs/g.yml", GRAPH),
        ("harness/.DS_Store", ""),
    ]);
    assert_eq!(plain.files.digest(), saved.files.digest());
    let next = read(&[("config.yaml", ""), ("harness/a", "")]);
    assert_eq!(
        changes(&plain.files, &next.files),
        "added harness/; changed config.yaml; removed graphs/g.yaml"
    );
}

#[test]
fn a_pull_replaces_a_stored_version_and_stops_at_an_edit() {
    let first = [("config.yaml", "# one"), ("graphs/g.yml", GRAPH), ("harness/bin/tool", "one")];
    let second = read(&[("config.yaml", "# two"), ("harness/bin", "#!/bin/sh")]);
    let history = [TeamVersion {
        version: 1,
        at_ms: Timestamp(0),
        pushed_by: None,
        digest: read(&first).files.digest(),
        changes: String::new(),
    }];
    let pull_into =
        |folder: &TempDir, force| pull::write(&second, 2, folder.path(), &history, force);
    let is_second = |folder: &TempDir| {
        TeamFolder::read(folder.path(), &Notices::default()).unwrap().files == second.files
    };

    let untouched =
        folder_of(&[&first[..], &[("README.md", "mine"), ("harness/.env", "mine")]].concat());
    let removed = pull_into(&untouched, false).unwrap().removed;
    assert_eq!(removed, ["graphs/g.yaml", "harness/bin/tool"].map(PathBuf::from));
    assert!(is_second(&untouched));
    assert!(["README.md", "harness/.env"].iter().all(|path| untouched.path().join(path).exists()));
    assert_eq!(pull_into(&untouched, false).unwrap().written, Vec::<PathBuf>::new());

    let edited = folder_of(&[("config.yaml", "# mine")]);
    let error = pull_into(&edited, false).unwrap_err().to_string();
    assert!(error.contains("overwrite or remove config.yaml"), "{error}");
    assert!(!edited.path().join("harness").exists());
    pull_into(&edited, true).unwrap();
    assert!(is_second(&edited));
}
