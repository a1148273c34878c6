//! `init`. It makes what is missing, and overwrites nothing that the user wrote.

mod roles;
mod sandbox;

use std::io::{self, IsTerminal, Write};
use std::path::Path;

use hexfleet_ops::project::{RUNS, WORKTREES, append_line, user_folder};
use hexfleet_ops::{Project, ProjectFiles};
use serde_json::json;

use self::roles::Roles;
use self::sandbox::Guess;
use super::Context;
use crate::console::{self, DIM, Text};
use crate::error::Result;

const STARTER: &str = include_str!("../../../../presets/starter-config.yaml");
const USER_CONFIG: &str = "~/.config/hex/config.yaml";
pub(super) const IMPORT: &str = "@AGENTS.md";

pub(super) fn init(context: &Context, import_agents: bool) -> Result<()> {
    // As in hex, the current folder becomes the project, even inside another.
    let project = Project { root: std::env::current_dir()?, ..context.project.clone() };
    if project.root != context.project.root {
        console::warning(format!(
            "this makes a project inside {}, whose config and graphs will not apply here",
            context.project.root.display()
        ));
    }
    let root = &project.root;
    let guess = Guess::of(root);

    // Each thing's name, and whether it had to be created.
    let mut made = Vec::new();
    for folder in [".hex/", ".hex/graphs/"] {
        made.push((folder.to_owned(), make_folder(&root.join(folder))?));
    }
    let is_new = make_file(&root.join(".hex/config.yaml"), &format!("{STARTER}{}", guess.yaml()))?;
    made.push((".hex/config.yaml".to_owned(), is_new));
    let made_by_setup = if is_new { guess.ignored } else { &[] };
    for pattern in [RUNS, WORKTREES].iter().chain(made_by_setup) {
        made.push((format!(".gitignore:{pattern}"), project.ignore(pattern)?));
    }
    if let Some(folder) = user_folder() {
        let is_new = make_file(&folder.join("config.yaml"), STARTER)?;
        made.push((USER_CONFIG.to_owned(), is_new));
    }
    let roles = Roles::bind(&project, context.server.is_some());
    if lacks_import(root) && (import_agents || (!context.json && agrees_to_import()?)) {
        append_line(&root.join("CLAUDE.md"), IMPORT)?;
        made.push((format!("CLAUDE.md:{IMPORT}"), true));
    }

    let mut suggestions = roles.suggestions.clone();
    if is_new && let Some(argv) = &guess.test {
        suggestions.push(format!(
            "The check `test` is [{argv}]. If that is wrong, edit .hex/config.yaml."
        ));
    }
    if is_new && let Some(kind) = &guess.kind {
        suggestions
            .push(format!("The sandbox is for {kind}. `hexfleet doctor --sandbox` tries it."));
        suggestions.extend(guess.caveat.map(str::to_owned));
    }
    if !project.config().is_ok_and(|config| config.checks.contains_key("test")) {
        let argv = guess.test.as_deref().unwrap_or("make, test");
        suggestions.push(format!(
            "For graphs that run tests, add `checks: {{ test: [{argv}] }}` to .hex/config.yaml."
        ));
    }
    if lacks_import(root) {
        suggestions.push(format!("claude does not read AGENTS.md. `hexfleet init --import-agents` adds `{IMPORT}` to CLAUDE.md."));
    }

    if context.json {
        let named = |created| {
            made.iter().filter(move |(_, is_new)| *is_new == created).map(|(name, _)| name)
        };
        let (created, existed) = (Vec::from_iter(named(true)), Vec::from_iter(named(false)));
        console::json(&json!({
            "root": root.to_string_lossy(),
            "created": created,
            "existed": existed,
            "suggestions": suggestions,
            "agent_clis": roles.installed,
            "roles": roles.workers,
            "roles_changed": roles.were_bound,
        }));
    } else {
        for (name, is_new) in &made {
            let state = if *is_new { "created  " } else { "existed  " };
            console::line(Text::styled(DIM, state).plain(name));
        }
        if roles.were_bound {
            console::line(Text::styled(DIM, "updated  ").plain(format!("{USER_CONFIG}:roles")));
        }
        roles.show();
        suggestions.iter().for_each(console::line);
        console::line("Next: hexfleet doctor, and then hexfleet list");
    }
    Ok(())
}

/// Whether claude would miss the instructions that the other agents read.
pub(super) fn lacks_import(root: &Path) -> bool {
    let Ok(agents) = std::fs::read(root.join("AGENTS.md")) else { return false };
    // A link or a copy does as well as an import.
    let names_agents = |path: &str| path.trim_start_matches(['.', '/']).starts_with("AGENTS.md");
    let imports = |claude: Vec<u8>| {
        claude == agents || String::from_utf8_lossy(&claude).split('@').skip(1).any(names_agents)
    };
    let mut files = ["CLAUDE.md", ".claude/CLAUDE.md"].into_iter();
    !files.any(|name| std::fs::read(root.join(name)).is_ok_and(imports))
}

fn agrees_to_import() -> io::Result<bool> {
    if !(io::stdin().is_terminal() && io::stdout().is_terminal()) {
        return Ok(false);
    }
    console::print(format!(
        "claude does not read AGENTS.md. Add the line `{IMPORT}` to CLAUDE.md? [y/N] "
    ));
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(answer.trim_start().starts_with(['y', 'Y']))
}

fn make_folder(path: &Path) -> io::Result<bool> {
    let is_missing = !path.is_dir();
    fs_err::create_dir_all(path).map(|()| is_missing)
}

fn make_file(path: &Path, content: &str) -> io::Result<bool> {
    fs_err::create_dir_all(path.parent().unwrap_or(path))?;
    match fs_err::File::create_new(path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
        created => created?.write_all(content.as_bytes()).map(|()| true),
    }
}
