//! `doctor`: tries what a run would need, and spends no tokens.

mod fleet;
mod machine;
mod sandbox;

use hexfleet_kernel::config::{Config, Role};
use hexfleet_ops::ProjectFiles;
use serde::Serialize;
use serde_json::json;

use super::Context;
use super::init::{IMPORT, lacks_import};
use super::skill::{Skill, SkillState};
use crate::args::DoctorArgs;
use crate::console::{self, BAD, DIM, GOOD, NOTABLE, Text};
use crate::error::{Exit, Result};
use crate::render::plural;

#[derive(Serialize)]
struct Finding {
    kind: &'static str,
    name: String,
    program: Option<String>,
    ok: bool,
    /// A finding that is not required is only a warning.
    required: bool,
    detail: String,
}

impl Finding {
    fn new(kind: &'static str, name: impl Into<String>, found: Result<String, String>) -> Self {
        let ok = found.is_ok();
        let (Ok(detail) | Err(detail)) = found;
        Self { kind, name: name.into(), program: None, ok, required: true, detail }
    }

    fn of(self, program: Option<&str>) -> Self {
        Self { program: program.map(str::to_owned), ..self }
    }

    fn advisory(self) -> Self {
        Self { required: false, ..self }
    }

    fn required_if(self, required: bool) -> Self {
        Self { required, ..self }
    }

    fn is_problem(&self) -> bool {
        self.required && !self.ok
    }
}

pub(super) async fn doctor(context: &Context, args: DoctorArgs) -> Result<Exit> {
    let config = context.project.config()?;
    let mut findings = machine::probe(&context.project, &config).await;
    // Attempts elsewhere do not need what this machine has.
    if context.server.is_some() || args.sandbox {
        findings = findings.into_iter().map(Finding::advisory).collect();
    }
    if let Some(server) = &context.server {
        // The other probes start the workers' programs on this machine, so those must not be an admin's choice.
        // If the fleet is out of reach, its own probe says so.
        let with_team = context.with_team().await.unwrap_or_else(|_| context.project.clone());
        findings.extend(fleet::probe(server, &with_team.config()?).await);
        let version = with_team.team.and_then(|team| team.version);
        findings.extend(
            version.map(|version| Finding::new("config", "team", Ok(format!("version {version}")))),
        );
    }
    if args.sandbox {
        findings.extend(sandbox::probe(context, &config, args.image).await);
    }
    findings.extend(Skill::all().iter().map(skill));
    if lacks_import(&context.project.root) {
        let detail = format!(
            "no CLAUDE.md imports it, so claude does not read it; `hexfleet init --import-agents` adds `{IMPORT}`"
        );
        findings.push(Finding::new("instructions", "AGENTS.md", Err(detail)).advisory());
    }

    let problems = findings.iter().filter(|finding| finding.is_problem()).count();
    if context.json {
        console::json(&json!({ "ok": problems == 0, "findings": findings }));
    } else {
        show(&findings);
        match problems {
            0 => console::line("All that a run needs is in order."),
            _ => console::line(format!("{} found.", plural(problems, "problem"))),
        }
    }
    Ok(if problems == 0 { Exit::Success } else { Exit::Failed })
}

fn bound_roles(config: &Config) -> impl Iterator<Item = (&str, Role)> {
    config.role_names().filter_map(|name| Some((name, config.role(name)?)))
}

fn skill(skill: &Skill) -> Finding {
    let found = match skill.state() {
        SkillState::Current => Ok(env!("CARGO_PKG_VERSION").to_owned()),
        SkillState::Absent => {
            Err("not installed; `hexfleet skill install` teaches your agents hexfleet".to_owned())
        }
        SkillState::Outdated(version) => {
            Err(format!("it is from {version}; run `hexfleet skill install`"))
        }
        SkillState::Foreign(why) => Err(format!("{why}, so it is not kept up to date")),
    };
    Finding::new("skill", skill.folder, found).advisory()
}

fn show(findings: &[Finding]) {
    let width_of = |finding: &Finding| finding.kind.len() + finding.name.chars().count();
    let width = findings.iter().map(width_of).max().unwrap_or(0);
    for Finding { kind, name, ok, required, detail, .. } in findings {
        let (style, mark) = match (ok, required) {
            (true, _) => (GOOD, "ok  "),
            (false, true) => (BAD, "FAIL"),
            (false, false) => (NOTABLE, "warn"),
        };
        let rest = format!("{name:0$}  {detail}", width - kind.len());
        console::line(Text::styled(style, mark).and(DIM, format!("  {kind} ")).plain(rest));
    }
}
