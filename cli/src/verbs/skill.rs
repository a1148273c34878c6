//! `skill install`, with its offer to register `hexfleet mcp`, and keeping an installed skill in step with this binary.
//!
//! The file's last line holds a digest of the rest, which tells our text from one that was edited.

use std::io;
use std::path::PathBuf;

use hexfleet_protocol::blobs::Hasher;
use serde_json::json;

use super::Context;
use crate::args::RegisterArgs;
use crate::console;
use crate::error::{Result, refuse};
use crate::mcp::registration::{self, Outcome, Registration};

const SKILL: &str = include_str!("../../../presets/SKILL.md");
const VERSION: &str = env!("CARGO_PKG_VERSION");
const STAMP: &str = "\n<!-- hexfleet ";

pub(super) struct Skill {
    /// As users are shown it, beginning with `~/`.
    pub(super) folder: &'static str,
    file: PathBuf,
}

pub(super) enum SkillState {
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

    pub(super) fn state(&self) -> SkillState {
        let text = match std::fs::read_to_string(&self.file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return SkillState::Absent,
            read => read.unwrap_or_default(),
        };
        let Some((body, stamp)) = text.rsplit_once(STAMP) else {
            return SkillState::Foreign("hexfleet did not install it");
        };
        let version = stamp.split(' ').next().unwrap_or_default();
        if text != stamped(body, version) {
            SkillState::Foreign("it has been edited")
        } else if text == stamped(SKILL, VERSION) {
            SkillState::Current
        } else {
            SkillState::Outdated(version.to_owned())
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

/// Updates the skills that are installed and unedited. A failure is not worth stopping a run for.
pub(super) fn refresh() {
    for skill in Skill::all() {
        if let SkillState::Outdated(_) = skill.state() {
            let _ = skill.write();
        }
    }
}

pub(super) fn install(context: &Context, force: bool, register: RegisterArgs) -> Result<()> {
    let skills = Skill::all();
    if skills.is_empty() {
        return refuse("there is no home folder to install the skill in; set HOME");
    }
    let mut rows = Vec::new();
    for skill in skills {
        let installed = json!({ "status": "installed", "version": VERSION });
        let (mut row, words) = match skill.state() {
            SkillState::Current => {
                (json!({ "status": "up_to_date", "version": VERSION }), "up to date".to_owned())
            }
            SkillState::Foreign(why) if !force => {
                let why = format!("{why}; --force replaces it, and keeps a copy");
                (json!({ "status": "skipped", "why": why }), format!("skipped, since {why}"))
            }
            SkillState::Outdated(from) => {
                skill.write()?;
                let words = format!("updated from {from}");
                (json!({ "status": "updated", "from": from, "to": VERSION }), words)
            }
            SkillState::Foreign(_) => {
                let copy = skill.back_up()?;
                skill.write()?;
                (installed, format!("installed; the old one is {copy}"))
            }
            SkillState::Absent => {
                skill.write()?;
                (installed, "installed".to_owned())
            }
        };
        row["path"] = skill.folder.into();
        rows.push(row);
        if !context.json {
            console::line(format!("{}: {words}", skill.folder));
        }
    }
    let registrations = registration::offer(register, !context.json)?;
    if context.json {
        console::json(&json!({ "skills": rows, "mcp": registrations }));
    } else if !register.no_mcp {
        tell_of(&registrations);
    }
    if register.mcp { check_registered(&registrations) } else { Ok(()) }
}

/// It goes to stderr, so that a script which reads the skills' lines finds no others.
fn tell_of(registrations: &[Registration]) {
    for Registration { agent, outcome } in registrations {
        let words = match outcome {
            Outcome::Registered => "is registered".to_owned(),
            Outcome::AlreadyRegistered => "was registered already".to_owned(),
            Outcome::NotRegistered => {
                "is not registered; `hexfleet skill install --mcp` does that".to_owned()
            }
            Outcome::Failed { why } => format!("is not registered, since {why}"),
        };
        console::progress(format!("{}: `hexfleet mcp` {words}", agent.name()));
    }
}

/// A script that has asked for the server must learn that it has none.
fn check_registered(registrations: &[Registration]) -> Result<()> {
    let by_hand = "add the command `hexfleet mcp` to your agent's MCP servers by hand";
    if registrations.is_empty() {
        refuse(format!("neither claude nor codex is on PATH; {by_hand}"))
    } else if registrations.iter().any(|one| matches!(one.outcome, Outcome::Failed { .. })) {
        refuse(format!(
            "the skill is installed, but not every agent has taken the server; {by_hand}"
        ))
    } else {
        Ok(())
    }
}
