//! Runs `tests/contract/tour`, and masks whatever differs between two runs of it.

use std::sync::LazyLock;

use regex::Regex;

use crate::rig::*;

#[derive(Clone, Copy)]
pub(super) enum Place {
    Local,
    Fleet,
}

#[derive(Clone, Copy)]
pub(super) enum Format {
    Text,
    Json,
}

impl Place {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Local => "local",
            Self::Fleet => "fleet",
        }
    }
}

/// Patterns and their replacements, in the order in which they apply.
type Masks = Vec<(Regex, &'static str)>;

fn masks(patterns: &[(&str, &'static str)]) -> Masks {
    patterns.iter().map(|&(pattern, mask)| (Regex::new(pattern).unwrap(), mask)).collect()
}

/// These leave JSON well-formed.
static IDS: LazyLock<Masks> = LazyLock::new(|| {
    masks(&[
        (r"\d{4}-\d\d-\d\d", "[date]"),
        (r"(127\.0\.0\.1|localhost):\d+", "[address]"),
        (r"\b[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\b", "[uuid]"),
        (r"(hexfleet_|[-=])[0-9a-f]{8,}\b", "$1[id]"),
    ])
});

static FIGURES: LazyLock<Masks> = LazyLock::new(|| {
    masks(&[
        (r"\b[0-9a-f]{7,}\b", "[id]"),
        (r"T\d\d:\d\d:\d\dZ", "T[time]"),
        (r"\b(\d+[dhm] \d+[hms]|[\d.]+s)\b", "[time]"),
        (r"\b[\d.,]+ ([KMG]iB|bytes)\b", "[size]"),
        // A column is as wide as its longest cell was before it was masked.
        (r"(\S)  +", "$1  "),
    ])
});

fn masked(mut text: String, masks: &Masks) -> String {
    for (pattern, mask) in masks {
        text = pattern.replace_all(&text, *mask).into_owned();
    }
    text
}

pub(super) fn transcript(place: Place, format: Format) -> String {
    match place {
        Place::Local => tour(&Project::new(), format),
        Place::Fleet => {
            let fleet = Fleet::start();
            let _runner = fleet.quick_runner("only", "1");
            tour(fleet.project().once_runners_number(1), format)
        }
    }
}

fn tour(project: &Project, format: Format) -> String {
    let mut command = project.command(in_repository("tests/contract/tour"));
    if let Format::Json = format {
        command.arg("--json");
    }
    let transcript = Process::start(&mut command).succeeds_in_the_end().stdout();
    let home = project.home();
    let transcript = transcript
        .replace(home.to_str().unwrap(), "~")
        .replace(home.file_name().unwrap().to_str().unwrap(), "[home]")
        .replace(env!("CARGO_PKG_VERSION"), "[version]");
    let transcript = masked(transcript, &IDS);
    match format {
        Format::Json => transcript,
        Format::Text => masked(transcript, &FIGURES),
    }
}
