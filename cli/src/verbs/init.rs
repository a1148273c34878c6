//! `init`. It makes what is missing, and overwrites nothing.

use std::io::{self, IsTerminal, Write};
use std::path::Path;

use serde_json::json;

use super::Context;
use crate::console::{self, DIM, Text};
use crate::error::Result;
use crate::project::{RUNS, WORKTREES, append_line, user_folder};

const STARTER: &str = include_str!("../../../presets/starter-config.yaml");
pub(super) const IMPORT: &str = "@AGENTS.md";

/// A file, a text in it, and the command that they suggest. The project's own entry points come first.
const TEST_COMMANDS: &[(&str, &str, &str)] = &[
    ("Makefile", "\ntest:", "make, test"),
    ("justfile", "\ntest:", "just, test"),
    ("Cargo.toml", "", "cargo, test"),
    ("go.mod", "", "go, test, ./..."),
    ("pytest.ini", "", "pytest"),
    ("pyproject.toml", "pytest", "pytest"),
    ("gradlew", "", "./gradlew, test"),
    ("pom.xml", "", "mvn, test"),
    ("mix.exs", "", "mix, test"),
    (".rspec", "", "bundle, exec, rspec"),
];

pub(super) fn init(context: &Context, import_agents: bool) -> Result<()> {
    // As in hex, it is the current folder that becomes a project.
    let project = context.project.at(std::env::current_dir()?, None);
    if project.root != context.project.root {
        console::warning(format!(
            "this makes a project inside {}, whose config and graphs will not apply here",
            context.project.root.display()
        ));
    }
    let root = &project.root;
    let test = test_command(root);
    let checks = match &test {
        Some(argv) => format!("checks:\n  test: [{argv}]\n"),
        None => "# checks:\n#   test: [make, test]\n".to_owned(),
    };

    let mut made = vec![
        (".hex/".to_owned(), make_folder(&root.join(".hex"))?),
        (".hex/graphs/".to_owned(), make_folder(&root.join(".hex/graphs"))?),
        (
            ".hex/config.yaml".to_owned(),
            make_file(&root.join(".hex/config.yaml"), &format!("{STARTER}{checks}"))?,
        ),
    ];
    let is_new = made[2].1;
    for pattern in [RUNS, WORKTREES] {
        made.push((format!(".gitignore:{pattern}"), project.ignore(pattern)?));
    }
    if let Some(folder) = user_folder() {
        made.push((
            "~/.config/hex/config.yaml".to_owned(),
            make_file(&folder.join("config.yaml"), STARTER)?,
        ));
    }
    if lacks_import(root) && (import_agents || (!context.json && agrees_to_import()?)) {
        append_line(&root.join("CLAUDE.md"), IMPORT)?;
        made.push((format!("CLAUDE.md:{IMPORT}"), true));
    }

    let declared = project.config().is_ok_and(|config| config.checks.contains_key("test"));
    let suggestions: Vec<_> = [
        test.as_ref().filter(|_| is_new).map(|argv| format!("The check `test` is [{argv}]. If that is wrong, edit .hex/config.yaml.")),
        (!declared).then(|| format!("For graphs that run tests, add `checks: {{ test: [{}] }}` to .hex/config.yaml.", test.as_deref().unwrap_or("make, test"))),
        lacks_import(root).then(|| format!("claude does not read AGENTS.md. `hexfleet init --import-agents` adds `{IMPORT}` to CLAUDE.md.")),
    ].into_iter().flatten().collect();

    let named = |created| {
        made.iter().filter(move |(_, is)| *is == created).map(|(name, _)| name).collect::<Vec<_>>()
    };
    if context.json {
        console::json(
            &json!({ "root": root.to_string_lossy(), "created": named(true), "existed": named(false), "suggestions": suggestions }),
        );
    } else {
        made.iter().for_each(|(name, is)| {
            console::line(
                Text::styled(DIM, if *is { "created  " } else { "existed  " }).plain(name),
            )
        });
        suggestions.iter().for_each(console::line);
        console::line("Next: hexfleet doctor, and then hexfleet list");
    }
    Ok(())
}

/// Whether claude would miss the instructions that the other agents read.
pub(super) fn lacks_import(root: &Path) -> bool {
    let Ok(agents) = std::fs::read(root.join("AGENTS.md")) else { return false };
    // A link or a copy does as well as an import.
    let imports = |claude: Vec<u8>| {
        claude == agents
            || String::from_utf8_lossy(&claude)
                .split(['@'])
                .skip(1)
                .any(|path| path.trim_start_matches(['.', '/']).starts_with("AGENTS.md"))
    };
    !["CLAUDE.md", ".claude/CLAUDE.md"]
        .iter()
        .any(|name| std::fs::read(root.join(name)).is_ok_and(imports))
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

fn test_command(root: &Path) -> Option<String> {
    let read = |name: &str| {
        std::fs::read(root.join(name))
            .ok()
            .map(|bytes| format!("\n{}", String::from_utf8_lossy(&bytes)))
    };
    let by_table = TEST_COMMANDS
        .iter()
        .find(|(file, text, _)| read(file).is_some_and(|content| content.contains(text)));
    let by_script = || {
        let package: serde_json::Value = serde_json::from_str(&read("package.json")?).ok()?;
        // `npm init` writes a script that only fails.
        package["scripts"]["test"]
            .as_str()
            .filter(|script| !script.contains("no test specified"))?;
        let locks = [("pnpm-lock.yaml", "pnpm"), ("yarn.lock", "yarn"), ("bun.lock", "bun")];
        Some(format!(
            "{}, run, test",
            locks.iter().find(|(lock, _)| root.join(lock).exists()).map_or("npm", |(_, tool)| tool)
        ))
    };
    match by_table {
        Some((_, _, "pytest")) if root.join("uv.lock").exists() => {
            Some("uv, run, pytest".to_owned())
        }
        Some((_, _, argv)) => Some((*argv).to_owned()),
        None => by_script(),
    }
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
