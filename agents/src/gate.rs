//! Which of an agent's tool calls may go ahead. It guards against slips, and is no sandbox.

use std::path::{Component, Path, PathBuf};
use std::sync::LazyLock;

use hexfleet_kernel::files::Glob;
use hexfleet_kernel::run::Trust;
use regex::Regex;

use crate::Turn;

pub(crate) const ONLY_FILES: &str =
    "At this level of trust you may read and edit files, and run no commands.";

/// What no agent is allowed to run outside a container.
pub(crate) const UNSAFE_COMMANDS: [&str; 9] = [
    "sudo",
    "su",
    "rm -rf /",
    "rm -rf ~",
    "git push",
    "cargo publish",
    "npm publish",
    "curl",
    "wget",
];

/// Commands that need a level of trust.
pub(crate) struct CommandRule {
    pub(crate) level: u8,
    /// It means the same to `grep -E`, which a hook uses.
    pub(crate) pattern: Regex,
    pub(crate) reason: &'static str,
}

pub(crate) static COMMAND_RULES: LazyLock<[CommandRule; 2]> = LazyLock::new(|| {
    let push = "git( +(-[Cc] +[^ ]+|-[^ ]+))* +push";
    let forge = "(gh|glab|tea)( +(-R|--repo) +[^ ]+)? +(pr|mr|pulls?) +";
    let rule = |level, commands: String, reason| CommandRule {
        level,
        pattern: Regex::new(&format!("(^|[^A-Za-z0-9_.-])({commands})([^A-Za-z0-9_/-]|$)"))
            .expect("it is valid"),
        reason,
    };
    [
        rule(
            Trust::PUSHES,
            format!("{push}|{forge}create"),
            "At this level of trust you may not push, or open a pull request.",
        ),
        rule(
            Trust::MERGES,
            format!("{push}[^;&|]*[ :+](refs/heads/)?(main|master)|{forge}merge"),
            "At this level of trust you may not merge, or push to the main branch.",
        ),
    ]
});

/// What a tool call would do.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Action<'a> {
    Read,
    Edit(&'a [PathBuf]),
    /// The command is empty if the agent has not said what it is.
    Run(&'a str),
    Other,
}

#[derive(Default)]
pub(crate) struct Gate {
    trust: Option<u8>,
    is_read_only: bool,
    protect: Vec<Glob>,
    to_put_back: Vec<String>,
    folder: PathBuf,
    is_unconfined: bool,
}

impl Gate {
    /// For an agent that has permissions of its own.
    pub(crate) fn of_trust(turn: &Turn<'_>) -> Self {
        Self { trust: turn.work.trust, ..Self::default() }
    }

    /// For an agent that leaves every decision to us.
    pub(crate) fn of_all(turn: &Turn<'_>) -> Self {
        Self {
            trust: turn.work.trust,
            is_read_only: turn.work.read_only,
            protect: turn.work.protect.clone(),
            to_put_back: turn.work.to_put_back.clone(),
            folder: turn.folder.to_owned(),
            is_unconfined: !turn.confined,
        }
    }

    pub(crate) fn withholds(&self, level: u8) -> bool {
        self.trust.is_some_and(|own| own < level)
    }

    /// Whether the run itself forbids anything.
    pub(crate) fn has_rules(&self) -> bool {
        self.withholds(Trust::MERGES) || self.is_read_only || !self.protect.is_empty()
    }

    /// Why `action` may not go ahead, in words for the agent.
    pub(crate) fn refusal(&self, action: Action<'_>) -> Option<String> {
        match action {
            Action::Read => None,
            Action::Edit(_) if self.is_read_only => {
                Some("You may read files here, and edit none.".to_owned())
            }
            Action::Edit(paths) => {
                let path = paths.iter().filter_map(|path| self.in_project(path)).find(|path| {
                    self.protect.iter().any(|glob| glob.matches(path))
                        && !self.to_put_back.contains(path)
                })?;
                Some(format!("{path} is protected, and may not be changed."))
            }
            Action::Run(_) | Action::Other if self.withholds(Trust::RUNS) => {
                Some(ONLY_FILES.to_owned())
            }
            Action::Run(command) => self.refusal_of_command(&command.replace('\t', " ")),
            Action::Other => None,
        }
    }

    fn refusal_of_command(&self, command: &str) -> Option<String> {
        let mut rules = COMMAND_RULES.iter().filter(|rule| self.withholds(rule.level));
        if let Some(rule) = rules.find(|rule| rule.pattern.is_match(command)) {
            return Some(rule.reason.to_owned());
        }
        let runs = |start: &&str| {
            let mut rests = command
                .split([';', '&', '|', '(', '\n'])
                .filter_map(|part| part.trim().strip_prefix(start));
            rests.any(|rest| rest.is_empty() || rest.starts_with(' '))
        };
        let start = UNSAFE_COMMANDS.into_iter().find(runs).filter(|_| self.is_unconfined)?;
        Some(format!("`{start}` may not be run outside a container."))
    }

    /// `path` from the project's folder, if it is in that.
    fn in_project(&self, path: &Path) -> Option<String> {
        let mut plain = PathBuf::new();
        for part in self.folder.join(path).components() {
            if part == Component::ParentDir {
                plain.pop();
            } else {
                plain.push(part);
            }
        }
        Some(plain.strip_prefix(&self.folder).ok()?.to_string_lossy().into_owned())
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    /// Each command, with the lowest level that may run it.
    pub(crate) const COMMANDS: [(&str, u8); 12] = [
        ("cargo test", 2),
        ("git stash push -m x", 2),
        ("git log --grep push", 2),
        ("./digit push", 2),
        ("git push", 3),
        ("make &&\ngit -C sub --no-pager push -u origin fix/main-menu", 3),
        ("sh -c \"/usr/bin/git\tpush origin main-menu\"", 3),
        ("gh pr create --fill", 3),
        ("git push origin fix; git checkout main", 3),
        ("git push origin HEAD:main", 4),
        ("git push -f origin master && echo", 4),
        ("gh -R a/b pr merge 1", 4),
    ];

    #[test]
    fn each_command_needs_its_level() {
        for (command, needs) in COMMANDS {
            for level in 1..=4 {
                let gate = Gate { trust: Some(level), ..Gate::default() };
                assert_eq!(
                    gate.refusal(Action::Run(command)).is_none(),
                    level >= needs,
                    "{command} at {level}"
                );
            }
            assert_eq!(Gate::default().refusal(Action::Run(command)), None);
        }
    }

    #[test]
    fn a_protected_file_may_be_edited_only_to_put_it_back() {
        let gate = Gate {
            protect: vec![Glob::try_from("tests/**".to_owned()).unwrap()],
            to_put_back: vec!["tests/changed".to_owned()],
            folder: "/w/app".into(),
            ..Gate::default()
        };
        for (path, is_refused) in [
            ("tests/a", true),
            ("/w/app/src/.././tests/a", true),
            ("../app/tests/a", true),
            ("tests/changed", false),
            ("/w/tests/a", false),
        ] {
            assert_eq!(gate.refusal(Action::Edit(&[path.into()])).is_some(), is_refused, "{path}");
        }
    }

    #[test]
    fn outside_a_container_the_unsafe_commands_are_refused() {
        let gate = Gate { is_unconfined: true, ..Gate::default() };
        let refused = ["make && sudo make install", "rm -rf /", "sum a", "rm -rf /tmp/x"]
            .map(|command| gate.refusal(Action::Run(command)).is_some());
        assert_eq!(refused, [true, true, false, false]);
    }
}
