//! What programs and people can rely on: `tests/contract/README.md` describes it.

mod flags;
mod outputs;
mod schemas;
mod tour;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::rig::*;
use tour::{Format, Place};

/// Each way in which today's build breaks a release's contract, in words.
type Breaks = BTreeSet<String>;

const SCHEMAS: [&str; 2] = ["graph", "config"];

fn releases() -> PathBuf {
    in_repository("tests/contract/releases")
}

/// Fails unless `compare` finds no break against the `file` of any release.
#[track_caller]
fn assert_kept<T: DeserializeOwned>(file: &str, compare: impl Fn(&T) -> Breaks) {
    let releases = folders_in(&releases());
    assert!(!releases.is_empty());
    for release in releases {
        let released = fs_err::read(release.join(file)).unwrap();
        let breaks = Vec::from_iter(compare(&serde_json::from_slice(&released).unwrap()));
        assert!(breaks.is_empty(), "this breaks {}:\n{}", release.display(), breaks.join("\n"));
    }
}

fn assert_reviewed(name: &str, text: &str) {
    let mut settings = insta::Settings::new();
    settings.set_snapshot_path(in_repository("tests/contract/text"));
    settings.set_prepend_module_to_snapshot(false);
    settings.set_omit_expression(true);
    settings.bind(|| insta::assert_snapshot!(name, text));
}

/// The `--help` of the program, and of each verb and subverb.
fn help_pages() -> BTreeMap<String, String> {
    let project = Project::new();
    let mut pages = BTreeMap::new();
    let mut unread = vec!["hexfleet".to_owned()];
    while let Some(command) = unread.pop() {
        let arguments: Vec<_> = command.split(' ').skip(1).chain(["--help"]).collect();
        let page = project.hexfleet(&arguments).exits(0).stdout();
        unread.extend(flags::subverbs(&page).map(|verb| format!("{command} {verb}")));
        pages.insert(command, page);
    }
    pages
}

fn openapi() -> Value {
    let fleet = Fleet::start();
    serde_json::from_str(&get(&format!("{}/v1/openapi.json", fleet.server)).unwrap().1).unwrap()
}

fn schema(of: &str) -> Value {
    Project::new().json(&["schema", of])
}

#[test]
fn frozen_flags() {
    let _machine = shared_machine();
    let today = flags::read(&help_pages());
    assert_kept("flags.json", |released| flags::breaks(released, &today));
}

#[test]
fn frozen_routes() {
    let _machine = shared_machine();
    let today = openapi();
    assert_kept("openapi.json", |released| schemas::breaks_of_api(released, &today));
}

#[test]
fn frozen_schemas() {
    let _machine = shared_machine();
    for of in SCHEMAS {
        let today = schema(of);
        assert_kept(&format!("{of}.json"), |released| schemas::breaks_of_file(released, &today));
    }
}

fn assert_json_is_kept(place: Place) {
    let _machine = shared_machine();
    let today = outputs::read(&tour::transcript(place, Format::Json));
    assert_kept(&format!("{}.json", place.name()), |released| outputs::breaks(released, &today));
}

#[test]
fn frozen_json_of_local_verbs() {
    assert_json_is_kept(Place::Local);
}

#[test]
fn frozen_json_of_fleet_verbs() {
    assert_json_is_kept(Place::Fleet);
}

#[test]
fn reviewed_help() {
    let _machine = shared_machine();
    let mut text = String::new();
    for (command, page) in help_pages() {
        text += &format!("$ {command} --help\n");
        for section in page.trim_end().split("\n\n") {
            // The first page shows these, and `frozen_flags` checks that every verb has them.
            if command == "hexfleet" || !section.starts_with("Options for every verb:") {
                text += &format!("{section}\n\n");
            }
        }
    }
    assert_reviewed("help", &text);
}

#[test]
fn reviewed_text_of_local_verbs() {
    let _machine = shared_machine();
    assert_reviewed("local", &tour::transcript(Place::Local, Format::Text));
}

#[test]
fn reviewed_text_of_fleet_verbs() {
    let _machine = shared_machine();
    assert_reviewed("fleet", &tour::transcript(Place::Fleet, Format::Text));
}

#[test]
#[ignore = "`make freeze` runs it"]
fn record_a_release() {
    fn pretty(value: &impl Serialize) -> String {
        serde_json::to_string_pretty(value).unwrap() + "\n"
    }
    let _machine = shared_machine();
    let mut files = vec![
        ("flags", pretty(&flags::read(&help_pages()))),
        ("openapi", pretty(&schemas::without_prose(openapi()))),
    ];
    for of in SCHEMAS {
        files.push((of, pretty(&schemas::without_prose(schema(of)))));
    }
    for place in [Place::Local, Place::Fleet] {
        files.push((place.name(), pretty(&outputs::read(&tour::transcript(place, Format::Json)))));
    }

    let folder = releases().join(std::env::var("HEXFLEET_RELEASE").expect("run `make freeze`"));
    // This fails if the release is already there, so that its contract is never replaced.
    fs_err::create_dir(&folder).unwrap();
    for (name, content) in files {
        fs_err::write(folder.join(format!("{name}.json")), content).unwrap();
    }
}
