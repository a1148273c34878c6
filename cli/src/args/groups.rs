//! The verbs, grouped by what people want to do. `--help` and the manual's page of verbs follow this order.

use std::fmt::Write;

use clap::Command;

pub(super) struct Group {
    pub(super) heading: &'static str,
    verbs: &'static [&'static str],
}

/// The everyday verbs come first.
pub(super) const GROUPS: &[Group] = &[
    Group {
        heading: "Everyday verbs",
        verbs: &["init", "doctor", "list", "run", "status", "logs", "diff", "apply", "board"],
    },
    Group {
        heading: "Follow and guide a run",
        verbs: &["runs", "wait", "respond", "steer", "pause", "resume", "cancel", "trust"],
    },
    Group {
        heading: "Go on from a run that has stopped",
        verbs: &["retry", "revise", "open", "fetch", "handoff"],
    },
    Group { heading: "Take on larger work", verbs: &["drive", "backlog", "batch", "commission"] },
    Group { heading: "Write your own graphs", verbs: &["graph", "validate", "schema"] },
    Group {
        heading: "Examine, move and remove runs",
        verbs: &["events", "capsule", "export", "import", "prune"],
    },
    Group {
        heading: "Use a team's fleet",
        verbs: &["login", "logout", "secret", "trigger", "notify", "delegate", "queue", "usage"],
    },
    Group {
        heading: "Operate a fleet",
        verbs: &[
            "up",
            "coordinator",
            "runner",
            "runners",
            "pool",
            "token",
            "access",
            "team",
            "audit",
            "credential",
        ],
    },
    Group { heading: "Other verbs", verbs: &["skill", "mcp", "completions", "stats", "feedback"] },
];

impl Group {
    pub(super) fn verbs_of<'a>(&self, program: &'a Command) -> impl Iterator<Item = &'a Command> {
        self.verbs.iter().filter_map(|name| program.find_subcommand(name))
    }
}

/// The layout of the program's own `--help`. clap can list subcommands under only one heading.
pub(super) fn help_template(program: &Command) -> String {
    let styles = program.get_styles();
    let (header, literal) = (styles.get_header(), styles.get_literal());
    let names = GROUPS.iter().flat_map(|group| group.verbs);
    let width = names.map(|name| name.len()).max().unwrap_or(0);

    let mut template = "{about-with-newline}\n{usage-heading} {usage}\n".to_owned();
    for group in GROUPS {
        let _ = writeln!(template, "\n{header}{}:{header:#}", group.heading);
        for verb in group.verbs_of(program) {
            let (name, about) = (verb.get_name(), verb.get_about().cloned().unwrap_or_default());
            let aliases: String =
                verb.get_visible_aliases().map(|alias| format!(" [alias: {alias}]")).collect();
            let _ = writeln!(template, "  {literal}{name:width$}{literal:#}  {about}{aliases}");
        }
    }
    let heading = super::GLOBAL;
    template + &format!("\n{header}{heading}:{header:#}\n{{options}}{{after-help}}")
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;
    use crate::args::Args;

    #[test]
    fn every_verb_is_in_exactly_one_group() {
        let program = Args::command();
        let shown = program.get_subcommands().filter(|verb| !verb.is_hide_set());
        let mut verbs: Vec<_> = shown.map(Command::get_name).collect();
        let mut grouped: Vec<_> = GROUPS.iter().flat_map(|group| group.verbs).copied().collect();
        verbs.sort_unstable();
        grouped.sort_unstable();
        assert_eq!(grouped, verbs, "name each verb once in GROUPS, or `--help` leaves it out");
    }
}
