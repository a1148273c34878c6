//! A driver with a virtual clock and virtual files, for the tests beside this file.

mod evidence;
mod forks;
mod limits;
mod properties;
mod pushes;
mod rules;
mod work;

use std::collections::BTreeMap;
use std::time::Duration;

use uuid::Uuid;

use crate::*;

const CONFIG: &str = "{workers: {w: {command: [cat], result: text}}, defaults: {role: w}}";
const SECOND: Duration = Duration::from_secs(1);

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Clone)]
struct Harness {
    run: Run,
    now: Timestamp,
    journal: Vec<(Timestamp, Vec<Event>)>,
    /// Each path's version. `src` exists from the start.
    files: BTreeMap<String, u8>,
}

fn resolve(graph: &str) -> Result<Plan, SourceError> {
    let child = "{name: c, entry: a, nodes: {a: {agent: {prompt: '{{prompt}}'}, on: {done: end}}, end: {terminal: succeeded}}}";
    let find = |name: &str| {
        if name == "child" { Ok(Source::new(name, child)) } else { Err(format!("no `{name}`")) }
    };
    Plan::resolve_family(
        &Source::new("g", graph),
        &Config::merge([&Source::new("c", CONFIG)]).unwrap(),
        find,
    )
}

fn version(number: u8) -> FileVersion {
    FileVersion { mode: "100644".to_owned(), id: format!("{number:040x}").parse().unwrap() }
}

/// The kernel compares changes, and never trees.
fn some_files() -> Files {
    Files::of_tree(version(0).id)
}

fn said(message: &str) -> Outcome {
    let verdict = verdict::read(message).map(str::to_owned);
    Outcome { message: Some(message.to_owned()), verdict, ..Outcome::default() }
}

fn limited(resets_at: Option<Timestamp>) -> Outcome {
    let end = End::Limited { limit: Limit::Quota, resets_at, reason: "no more".to_owned() };
    Outcome { ran: SECOND, ..Outcome::ended(end) }
}

fn exited(code: i32, output: &str) -> Outcome {
    let digest = BlobId::from_digest(&[output.len() as u8; 32]);
    let step = StepResult {
        label: "1-t".to_owned(),
        exit: Some(Exit::Code(code)),
        excerpt: output.to_owned(),
        digest,
    };
    Outcome { steps: vec![step], ..Outcome::default() }
}

impl Harness {
    /// The graph enters at `a`, and has the success terminal `end`.
    fn new(nodes: &str, rest: &str) -> Self {
        Self::at(Place::Copy, nodes, rest)
    }

    fn at(place: Place, nodes: &str, rest: &str) -> Self {
        let graph = format!(
            "{{name: g, entry: a, nodes: {{end: {{terminal: succeeded}}, {nodes}}}, {rest}}}"
        );
        Self::of(resolve(&graph).unwrap(), place)
    }

    fn of(plan: Plan, place: Place) -> Self {
        let (id, alias) = (RunId(Uuid::nil()), "run".parse().unwrap());
        let spec = RunSpec {
            id,
            alias,
            origin: String::new(),
            plan,
            place,
            files: Some(some_files()),
            prefix: String::new(),
            worktree: None,
            lineage: None,
            metadata: Default::default(),
        };
        Self::begin(spec)
    }

    fn begin(spec: RunSpec) -> Self {
        let now = Timestamp(0);
        let events = Run::create(spec, now, 0).unwrap();
        let run = Run::from_events(&events, now).unwrap();
        Self { run, now, journal: vec![(now, events)], files: [("src".to_owned(), 0)].into() }
    }

    fn try_feed(&mut self, input: Input) -> Result<(), Rejection> {
        let events = self.run.handle(input, self.now, self.journal.len() as u32)?;
        events.iter().for_each(|event| self.run.apply(event, self.now).unwrap());
        self.journal.extend((!events.is_empty()).then_some((self.now, events)));
        Ok(())
    }

    fn feed(&mut self, input: Input) -> &mut Self {
        self.try_feed(input).unwrap();
        self
    }

    fn pass(&mut self, time: Duration) -> &mut Self {
        self.now = self.now + time;
        self.feed(Input::Tick)
    }

    fn assign(&mut self) -> Intent {
        self.feed(Input::Assign { runner: RunnerName::local(), assignee: None })
            .run
            .intent()
            .unwrap()
    }

    fn prompt(&mut self) -> String {
        self.assign().agent().unwrap().prompt.clone()
    }

    fn edit(&mut self, edits: &[(&str, Option<u8>)]) -> Vec<Change> {
        let changes = edits.iter().filter_map(|&(path, new)| {
            let old = match new {
                Some(new) => self.files.insert(path.to_owned(), new),
                None => self.files.remove(path),
            };
            (old != new).then(|| Change {
                path: path.to_owned(),
                old: old.map(version),
                new: new.map(version),
            })
        });
        changes.collect()
    }

    /// Ends the open attempt, or else a new one.
    fn report(&mut self, outcome: Outcome, edits: &[(&str, Option<u8>)]) -> &mut Self {
        let attempt = self.run.intent().unwrap_or_else(|| self.assign()).attempt;
        let changes = self.edit(edits);
        let same = self.run.files().filter(|_| changes.is_empty()).cloned();
        let git = self.run.files().and_then(|files| files.git.clone());
        let fresh = || Files { git, ..Files::of_tree(version(attempt.0 as u8).id) };
        let outcome =
            Box::new(Outcome { files: Some(same.unwrap_or_else(fresh)), changes, ..outcome });
        self.feed(Input::Report { attempt, runner: RunnerName::local(), outcome })
    }

    fn lose(&mut self) -> &mut Self {
        let attempt = self.run.intent().unwrap_or_else(|| self.assign()).attempt;
        self.feed(Input::Lost { attempt, cause: Loss::LeaseLapsed })
    }

    /// The first of its open children, as that begins.
    fn child(&self) -> Self {
        Self::begin(self.run.child_spec(self.run.open_children().next().unwrap().id).unwrap())
    }

    fn hear_of(&mut self, child: &Self) -> &mut Self {
        self.feed(Input::child_ended(child.run.spec().id, child.run.report().unwrap()))
    }

    fn ending(&self) -> String {
        let disposition = self.run.disposition().map_or("unfinished", Disposition::name);
        self.run.why().map_or(disposition.to_owned(), |why| format!("{disposition}: {why}"))
    }
}
