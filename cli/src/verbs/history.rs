//! `stats` and `feedback`. Both use hex's own files in `~/.hex`, which never leave this machine.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Write};
use std::path::PathBuf;

use hexfleet_protocol::view::RunView;
use hexfleet_protocol::{now, to_json};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Context;
use crate::console::{self, BOLD, Text};
use crate::error::{Result, refuse};

const STATS: &str = "stats.jsonl";

fn path(name: &str) -> io::Result<PathBuf> {
    std::env::home_dir()
        .map(|home| home.join(".hex").join(name))
        .ok_or_else(|| io::Error::other("HOME is not set"))
}

/// One write, so that lines from several processes do not mix.
fn append(name: &str, mut line: Value) -> io::Result<PathBuf> {
    line["ts_ms"] = now().0.into();
    line["hexfleet_version"] = env!("CARGO_PKG_VERSION").into();
    let path = path(name)?;
    fs_err::create_dir_all(path.parent().unwrap_or(&path))?;
    let mut file = fs_err::OpenOptions::new().append(true).create(true).open(&path)?;
    file.write_all(&[to_json(&line).as_slice(), b"\n"].concat()).map(|()| path)
}

/// The same from any of its subfolders.
fn project_name(Context { project, .. }: &Context) -> String {
    project
        .identity
        .components()
        .chain(project.scope.components())
        .collect::<PathBuf>()
        .display()
        .to_string()
}

// Counting is never worth failing a verb for.
pub(super) fn note_verb(context: &Context, verb: &str) {
    let _ = append(STATS, json!({ "kind": "cli", "verb": verb, "repo": project_name(context) }));
}

pub(super) fn note_run(context: &Context, view: &RunView) {
    let line = json!({
        "kind": "run",
        "repo": project_name(context),
        "graph": view.graph,
        "origin": view.origin,
        "disposition": view.disposition,
        "attempts": view.attempts,
        "visits": view.visits,
        "branch": view.branch,
        "isolation": if view.branch.is_some() { "worktree" } else { "shared" },
    });
    let _ = append(STATS, line);
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Line {
    verb: Option<String>,
    repo: Option<String>,
    graph: Option<String>,
    origin: Option<String>,
    disposition: Option<String>,
    isolation: Option<String>,
    visits: BTreeMap<String, u32>,
}

type Counts = BTreeMap<String, u64>;

#[derive(Serialize, Default)]
struct Stats {
    path: String,
    lines: u64,
    verbs: Counts,
    graphs: BTreeMap<String, GraphCounts>,
    repos: Counts,
    dispositions: Counts,
    nodes: Counts,
    worktree_runs: u64,
    shared_runs: u64,
}

#[derive(Serialize, Default)]
struct GraphCounts {
    runs: u64,
    /// Those that were not of a preset.
    custom: u64,
}

impl Stats {
    fn add(&mut self, line: Line) {
        self.lines += 1;
        for (counts, name) in [
            (&mut self.verbs, line.verb),
            (&mut self.repos, line.repo),
            (&mut self.dispositions, line.disposition),
        ] {
            name.into_iter().for_each(|name| *counts.entry(name).or_default() += 1);
        }
        let Some(graph) = line.graph else { return };
        let counts = self.graphs.entry(graph).or_default();
        counts.runs += 1;
        counts.custom +=
            u64::from(!line.origin.is_some_and(|origin| origin.starts_with("built-in")));
        *if line.isolation.as_deref() == Some("worktree") {
            &mut self.worktree_runs
        } else {
            &mut self.shared_runs
        } += 1;
        for (node, visits) in line.visits {
            *self.nodes.entry(node).or_default() += u64::from(visits);
        }
    }
}

pub(super) fn stats(context: &Context) -> Result<()> {
    let path = path(STATS)?;
    let mut stats = Stats { path: path.display().to_string(), ..Stats::default() };
    if path.exists() {
        for line in BufReader::new(fs_err::File::open(path)?).split(b'\n') {
            serde_json::from_slice(&line?).into_iter().for_each(|line| stats.add(line));
        }
    }
    if context.json {
        console::json(&stats);
        return Ok(());
    }

    console::line(format!(
        "{} runs, {} of them in a worktree ({})",
        stats.worktree_runs + stats.shared_runs,
        stats.worktree_runs,
        stats.path
    ));
    let graphs = stats.graphs.iter().map(|(name, counts)| (name.clone(), counts.runs)).collect();
    let sections = [
        ("Graphs", graphs),
        ("Endings", stats.dispositions),
        ("Nodes", stats.nodes),
        ("Verbs", stats.verbs),
        ("Projects", stats.repos),
    ];
    for (title, counts) in sections.into_iter().filter(|(_, counts)| !counts.is_empty()) {
        let mut counts = Vec::from_iter(counts);
        counts.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
        console::line(Text::styled(BOLD, format!("\n{title}")));
        counts
            .iter()
            .take(10)
            .for_each(|(name, count)| console::line(format!("{count:>7}  {name}")));
    }
    Ok(())
}

/// An agent may call this from within an attempt, whose variables then say which.
pub(super) fn feedback(context: &Context, message: &str, kind: Option<String>) -> Result<()> {
    if message.trim().is_empty() {
        return refuse("the feedback is empty; say what happened, or what you missed");
    }
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let location = variable("HEX_PROJECT_ROOT").map_or(context.project.root.clone(), PathBuf::from);
    let line = json!({
        "message": message,
        "kind": kind,
        "run_id": variable("HEX_RUN_ID"),
        "graph": variable("HEX_GRAPH"),
        "node": variable("HEX_NODE_ID"),
        "agent": variable("HEX_AGENT"),
        "branch": variable("HEX_WORKTREE_BRANCH"),
        "project": location.file_name().map(|name| name.to_string_lossy()),
        "location": location.to_string_lossy(),
        "workdir": std::env::current_dir()?.to_string_lossy(),
    });
    console::progress(format!("Recorded in {}", append("feedback.jsonl", line)?.display()));
    Ok(())
}
