//! `skill install`, and keeping an installed skill in step with this binary.
//!
//! The file's last line holds a digest of the rest, which tells our text from one that was edited.

use std::io;
use std::path::PathBuf;

use hexfleet_protocol::blobs::Hasher;
use serde_json::json;

use super::Context;
use crate::console;
use crate::error::{Result, refuse};

const SKILL: &str = include_str!("../../../presets/SKILL.md");
const VERSION: &str = env!("CARGO_PKG_VERSION");
const STAMP: &str = "\n<!-- hexfleet ";

pub(super) struct Skill {
    /// As it is shown.
    pub(super) folder: &'static str,
    file: PathBuf,
}

pub(super) enum Standing {
    Absent,
    Current,
    /// Untouched, and from this other version.
    Outdated(String),
    /// With the reason why it is not ours to replace.
    Foreign(&'static str),
}

impl Skill {
    pub(super) fn all() -> Vec<Self> {
        let Some(home) = std::env::home_dir() else { return Vec::new() };
        let at = |folder: &'static str| Self {
            folder,
            file: home.join(&folder["~/".len()..]).join("SKILL.md"),
        };
        ["~/.claude/skills/hex", "~/.agents/skills/hex"].map(at).into()
    }

    pub(super) fn standing(&self) -> Standing {
        let text = match std::fs::read_to_string(&self.file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Standing::Absent,
            read => read.unwrap_or_default(),
        };
        let Some((body, stamp)) = text.rsplit_once(STAMP) else {
            return Standing::Foreign("hexfleet did not install it");
        };
        let version = stamp.split(' ').next().unwrap_or_default();
        if text != stamped(body, version) {
            Standing::Foreign("it has been edited")
        } else if text == stamped(SKILL, VERSION) {
            Standing::Current
        } else {
            Standing::Outdated(version.to_owned())
        }
    }

    fn write(&self) -> io::Result<()> {
        fs_err::create_dir_all(self.file.parent().unwrap_or(&self.file))?;
        fs_err::write(&self.file, stamped(SKILL, VERSION))
    }

    /// Returns the name of the copy.
    fn back_up(&self) -> io::Result<String> {
        let mut names = (1u32..).map(|number| format!("SKILL.md.{number}.bak"));
        let name = names.find(|name| !self.file.with_file_name(name).exists()).unwrap_or_default();
        fs_err::rename(&self.file, self.file.with_file_name(&name)).map(|()| name)
    }
}

fn stamped(body: &str, version: &str) -> String {
    format!("{body}{STAMP}{version} {:.16} -->\n", Hasher::of(body.as_bytes()))
}

/// Installs nothing new, and a failure is not worth stopping a run for.
pub(super) fn refresh() {
    for skill in
        Skill::all().iter().filter(|skill| matches!(skill.standing(), Standing::Outdated(_)))
    {
        let _ = skill.write();
    }
}

pub(super) fn install(context: &Context, force: bool) -> Result<()> {
    let skills = Skill::all();
    if skills.is_empty() {
        return refuse("there is no home folder to install the skill in; set HOME");
    }
    let mut rows = Vec::new();
    for skill in skills {
        let (mut row, words) = match skill.standing() {
            Standing::Current => {
                (json!({ "status": "up_to_date", "version": VERSION }), "up to date".to_owned())
            }
            Standing::Foreign(why) if !force => {
                let why = format!("{why}; --force replaces it, and keeps a copy");
                (json!({ "status": "skipped", "why": why }), format!("skipped, since {why}"))
            }
            Standing::Outdated(from) => {
                skill.write()?;
                (
                    json!({ "status": "updated", "from": from, "to": VERSION }),
                    format!("updated from {from}"),
                )
            }
            standing @ (Standing::Absent | Standing::Foreign(_)) => {
                let copy = matches!(standing, Standing::Foreign(_))
                    .then(|| skill.back_up())
                    .transpose()?;
                skill.write()?;
                let words = copy.map_or("installed".to_owned(), |copy| {
                    format!("installed; the old one is {copy}")
                });
                (json!({ "status": "installed", "version": VERSION }), words)
            }
        };
        row["path"] = skill.folder.into();
        rows.push(row);
        if !context.json {
            console::line(format!("{}: {words}", skill.folder));
        }
    }
    if context.json {
        console::json(&json!({ "skills": rows }));
    }
    Ok(())
}
