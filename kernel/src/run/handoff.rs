//! A document from which someone who knows nothing of a run can carry it on.

use super::Run;
use crate::text::{self, MESSAGE_LIMIT};
use crate::{Member, MemberState, Place};

/// What is said in a commission under these headings is repeated where it belongs.
const SETTLED: [&str; 2] = ["settled", "standing rules"];
const OPEN: [&str; 1] = ["open"];
const OUT_OF_SCOPE: [&str; 2] = ["out of scope", "non-goals"];
const MAX_FILES: usize = 100;

impl Run {
    /// In Markdown. All of it comes from the journal, and what an agent wrote is quoted.
    pub fn handoff(&self, children: &[Member]) -> String {
        let latest = children.last().map(|member| (&member.node, member.visit));
        let children: Vec<_> = children
            .iter()
            .filter(|member| Some((&member.node, member.visit)) == latest)
            .cloned()
            .collect();
        let (settled, open): (Vec<_>, Vec<_>) =
            Member::flatten(&children).into_iter().map(|(_, member)| member).partition(|member| {
                matches!(
                    member.state,
                    MemberState::Passed | MemberState::Reused | MemberState::Cancelled
                )
            });
        let state = match self.disposition() {
            Some(disposition) => format!("has ended ({disposition}) at"),
            None if self.is_paused() => "is paused at".to_owned(),
            None => "is at".to_owned(),
        };
        let why = self.why().map(|why| format!(": {why}")).unwrap_or_default();
        let (run, graph, node) = (&self.spec.alias, &self.plan.graph.name, self.current());
        let mission = self
            .plan
            .prompt
            .as_deref()
            .map(|prompt| quoted(&text::head_and_tail(prompt, MESSAGE_LIMIT)));
        let said = self.speaker.as_ref().and_then(|node| {
            Some(format!("## The last word of `{node}`\n\n{}", quoted(self.results.get(node)?)))
        });
        let sections = [
            format!("# Handoff: {run}\n\nThis run of the graph `{graph}` {state} `{node}`{why}."),
            format!(
                "## Mission\n\n{}",
                mission.unwrap_or_else(|| "It has no prompt: its graph is the mission.".to_owned())
            ),
            list(
                "Repository state",
                self.repository_state().into_iter().chain(settled.into_iter().map(unit_state)),
            ),
            list(
                "Locked decisions",
                self.commissioned(&SETTLED).chain(self.decisions.iter().map(ToString::to_string)),
            ),
            list(
                "Open gates",
                self.open_gates()
                    .into_iter()
                    .chain(open.into_iter().map(unit_state))
                    .chain(self.commissioned(&OPEN)),
            ),
            list(
                "Out of scope",
                self.commissioned(&OUT_OF_SCOPE)
                    .chain(self.owned().map(|owned| format!("Every file but {owned}."))),
            ),
            said.unwrap_or_default(),
            list(
                "Pick-up checklist",
                self.checklist().into_iter().map(|step| format!("[ ] {step}")),
            ),
        ];
        text::paragraphs(sections) + "\n"
    }

    fn repository_state(&self) -> Vec<String> {
        if self.files.is_none() {
            return vec![
                "It works outside a git repository, so its changes are not recorded.".to_owned(),
            ];
        }
        let snapshot = self.files.as_ref().and_then(|files| files.snapshot.as_ref());
        let place = match &self.spec.place {
            Place::Checkout => "in the checkout".to_owned(),
            Place::Worktree { root } => format!("in the worktree {root}"),
            Place::Copy => "on a copy".to_owned(),
        };
        let mut facts = vec![format!(
            "It works {place}, of {}.",
            self.spec.metadata.repository.as_deref().unwrap_or("its repository")
        )];
        facts.extend(self.spec.worktree.as_ref().map(|worktree| {
            format!("Its branch is {}, cut from {}.", worktree.branch, worktree.base)
        }));
        facts.extend(
            snapshot
                .and_then(|snapshot| snapshot.head.as_ref())
                .map(|head| format!("HEAD is {head}.")),
        );
        let mut changes = self
            .evidence
            .net_changes()
            .map(|change| format!("It has {} {}.", change.kind(), change.path));
        facts.extend(changes.by_ref().take(MAX_FILES));
        facts.extend(
            Some(changes.count())
                .filter(|&more| more > 0)
                .map(|more| format!("It has changed {more} more files.")),
        );
        facts.extend((!self.has_changes()).then(|| "It has changed no file.".to_owned()));
        facts.extend(self.check_results().map(|check| format!("The check {check}.")));
        facts
    }

    fn open_gates(&self) -> Vec<String> {
        let mut gates: Vec<_> = self
            .evidence
            .missing(&self.plan.graph)
            .iter()
            .map(|missing| format!("{missing}."))
            .collect();
        for check in self.check_results().filter(|check| !check.passed) {
            let output = self.results.get(&check.node).map_or("", String::as_str);
            gates.push(format!(
                "The check {check}:\n{}",
                quoted(&text::head_and_tail(output, 2048))
            ));
        }
        gates.extend(
            self.findings()
                .iter()
                .filter(|finding| finding.is_blocking())
                .map(|finding| format!("A review found:\n{}", quoted(&finding.to_string()))),
        );
        gates.extend(
            self.question().map(|question| format!("A person is asked:\n{}", quoted(&question))),
        );
        gates.extend(self.withheld().map(|why| format!("It waits for a person, since {why}.")));
        gates
    }

    fn checklist(&self) -> Vec<String> {
        let (run, mut steps) = (
            &self.spec.alias,
            vec!["Read the mission and the locked decisions. Those are not open again.".to_owned()],
        );
        if self.has_changes() && self.spec.place != Place::Checkout {
            steps.push(format!(
                "Unless you work inside this run, get its files with `hexfleet apply {run}`."
            ));
        }
        steps.push(
            "Read `git status` and `git diff HEAD`, and trust those over this page.".to_owned(),
        );
        for node in self.plan.graph.nodes.values() {
            if let crate::NodeKind::Command(command) = &node.kind {
                steps.extend(
                    command.steps.iter().map(|step| format!("Run `{}`.", step.argv.join(" "))),
                );
            }
        }
        steps.push("Close the open gates, and stay in scope.".to_owned());
        if self.is_paused() {
            steps.push(format!("Or let the run do that: `hexfleet resume {run}`."));
        }
        steps
    }

    /// The points under those of the prompt's Markdown headings that are among `headings`.
    fn commissioned(&self, headings: &'static [&str]) -> impl Iterator<Item = String> {
        let (mut points, mut is_wanted) = (Vec::<String>::new(), false);
        for line in self
            .plan
            .prompt
            .iter()
            .flat_map(|prompt| prompt.lines())
            .filter(|line| !line.trim().is_empty())
        {
            match (line.starts_with('#'), points.last_mut()) {
                (true, _) => {
                    is_wanted = headings
                        .contains(&line.trim_matches(['#', ' ', ':']).to_lowercase().as_str())
                }
                _ if !is_wanted || line.starts_with("<!--") => {}
                (_, Some(point)) if line.starts_with(' ') => {
                    *point += &format!("\n{}", line.trim())
                }
                _ => points.push(line.trim_start_matches(['-', '*']).trim().to_owned()),
            }
        }
        points.into_iter()
    }
}

fn unit_state(Member { unit, state, run_id, branch, detail, .. }: &Member) -> String {
    let mut text = format!("The unit `{unit}`: {}", state.name());
    text.extend(run_id.iter().map(|run| format!(", as the run {run}")));
    text.extend(branch.iter().map(|branch| format!(", on the branch {branch}")));
    text += ".";
    let asker = run_id.iter().filter(|_| *state == MemberState::Asking);
    text.extend(asker.map(|run| format!(" Answer it with `hexfleet respond {run}`.")));
    text.extend(detail.iter().map(|detail| format!("\n{}", quoted(detail))));
    text
}

fn quoted(text: &str) -> String {
    text.trim()
        .lines()
        .map(|line| format!("> {line}").trim_end().to_owned())
        .collect::<Vec<_>>()
        .join("\n")
}

fn list(heading: &str, items: impl IntoIterator<Item = String>) -> String {
    let items: String =
        items.into_iter().map(|item| format!("\n- {}", item.replace('\n', "\n  "))).collect();
    format!("## {heading}\n{}", if items.is_empty() { "\nNone." } else { &items })
}
