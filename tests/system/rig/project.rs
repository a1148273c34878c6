use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use super::{Process, binary, eventually, in_repository, isolated, text};

/// The worker `sh` runs its prompt as a script.
const CONFIG: &str = "workers: { sh: { command: [sh], result: text } }\ndefaults: { role: sh }\n";

/// A user: a home folder, and a repository with one commit.
pub(crate) struct Project {
    home: TempDir,
    env: Vec<(String, String)>,
}

impl Project {
    pub(crate) fn new() -> Self {
        let project = Self { home: tempfile::tempdir().unwrap(), env: Vec::new() };
        project.write("../.gitconfig", "[user]\nname = Test\nemail = test@example.invalid\n");
        project.write("../.config/hex/config.yaml", CONFIG);
        project.write("notes.txt", "start\n");
        project.sh("git init -q -b main; git add -A; git commit -qm first");
        project
    }

    pub(crate) fn with(mut self, name: &str, value: &str) -> Self {
        self.env.push((name.to_owned(), value.to_owned()));
        self
    }

    pub(crate) fn home(&self) -> &Path {
        self.home.path()
    }

    pub(crate) fn root(&self) -> PathBuf {
        self.home().join("project")
    }

    pub(crate) fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        let path = self.root().join(path);
        fs_err::create_dir_all(path.parent().unwrap()).unwrap();
        fs_err::write(path, content).unwrap();
    }

    /// Makes `nodes` the graph `g`, which enters at `a` and has the success terminal `end`. It is
    /// kept outside the repository.
    pub(crate) fn graph(&self, nodes: &str) -> &Self {
        self.graph_called("g", nodes)
    }

    pub(crate) fn graph_called(&self, name: &str, nodes: &str) -> &Self {
        let nodes: String = nodes.lines().map(|line| format!("  {}\n", line.trim())).collect();
        self.write(
            &format!("../.config/hex/graphs/{name}.yaml"),
            format!("name: {name}\nentry: a\nnodes:\n  end: {{terminal: succeeded}}\n{nodes}"),
        );
        self
    }

    /// Makes `g` one agent, with one visit, that runs the prompt as a script.
    pub(crate) fn one_script(&self) -> &Self {
        self.graph("a: {agent: {prompt: '{{prompt}}'}, on: {done: end}, budget: {visits: 1}}")
    }

    /// Makes `g` a spawn of `units`, each of which runs its prompt as a script.
    pub(crate) fn spawning(&self, units: &Value, settings: &str) -> &Self {
        let mut units = units.clone();
        for unit in units.as_array_mut().unwrap() {
            unit["prompt"] = format!("{}; exit", text(&unit["prompt"])).into();
        }
        self.graph_called("child", "a: {agent: {prompt: '{{prompt}}'}, on: {done: end}}");
        self.graph(&format!(
            "a: {{spawn: {{graph: child, each: {units}, {settings}}}, on: {{passed: end}}}}"
        ))
    }

    /// Makes `g` one visit of `role`, with `more` keys for its agent.
    pub(crate) fn one_agent(&self, role: &str, more: &str) -> &Self {
        self.graph(&format!("a: {{agent: {{role: {role}, prompt: '{{{{prompt}}}}', {more}}}, on: {{done: end}}, budget: {{visits: 1}}}}"))
    }

    /// Those steps of the first attempt of `run` that have the type `kind`.
    #[track_caller]
    pub(crate) fn steps(&self, run: &str, kind: &str) -> Vec<Value> {
        let logs = self.json(&["logs", run, "--transcript"]);
        logs["attempts"][0]["transcript"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|step| step["type"] == kind)
            .cloned()
            .collect()
    }

    /// Gives `g` the default budget `bounds`, such as `idle: 2s`.
    pub(crate) fn budget(&self, bounds: &str) -> &Self {
        self.sh(&format!(
            "echo 'defaults: {{budget: {{{bounds}}}}}' >> ~/.config/hex/graphs/g.yaml"
        ));
        self
    }

    /// Has `script` stand in for the agent CLI `name`, in busybox.
    pub(crate) fn stand_in(&self, name: &str, script: &str) -> &Self {
        self.write(&format!("bin/{name}"), format!("#!/bin/sh\n{script}"));
        self.write(
            "../.config/hex/config.yaml",
            format!("{CONFIG}sandbox: {{env: {{PATH: '/workspace/bin:/bin'}}}}"),
        );
        self.sh(&format!(
            "chmod +x bin/*; cp -r '{}' .",
            in_repository("tests/transcripts").join(name).display()
        ));
        self
    }

    /// Commits all that is there, and pushes it to a new bare origin, which is `~/team/app.git`.
    pub(crate) fn with_origin(&self) -> &Self {
        self.sh("git add -A; git commit -qm files --allow-empty; git clone -q --bare . ~/team/app.git; git remote add origin ~/team/app.git");
        self
    }

    /// Runs git in origin.
    #[track_caller]
    pub(crate) fn at_origin(&self, git: &str) -> String {
        self.sh(&format!("git -C ~/team/app.git {git}"))
    }

    /// Brings the work of `run` home, and then runs `script`.
    #[track_caller]
    pub(crate) fn after_apply(&self, run: &str, script: &str) -> String {
        self.sh(&format!("$HEXFLEET apply {run} > /dev/null; {script}"))
    }

    /// The entry of `runners` for `name`, once it satisfies `holds`.
    #[track_caller]
    pub(crate) fn runner_when(&self, name: &str, holds: impl Fn(&Value) -> bool) -> Value {
        eventually("a runner's state", || {
            let list = self.json(&["runners"]);
            list["runners"]
                .as_array()?
                .iter()
                .find(|runner| runner["name"] == name && holds(runner))
                .cloned()
        })
    }

    pub(crate) fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = isolated(program, self.home());
        command.envs(self.env.iter().cloned()).env("HEXFLEET", binary()).current_dir(self.root());
        command
    }

    /// The script can call `$HEXFLEET`.
    #[track_caller]
    pub(crate) fn sh(&self, script: &str) -> String {
        Process::start(self.command("sh").args(["-ec", script])).exits(0).stdout()
    }

    pub(crate) fn hexfleet(&self, args: &[&str]) -> Process {
        Process::start(self.command(binary()).args(args))
    }

    #[track_caller]
    pub(crate) fn json(&self, args: &[&str]) -> Value {
        self.hexfleet(&[&["--json"], args].concat()).exits(0).json()
    }

    /// What a verb says that must be refused.
    #[track_caller]
    pub(crate) fn refusal(&self, args: &[&str]) -> String {
        self.hexfleet(args).exits(2).stderr()
    }

    /// Runs a verb that prints a line of JSON for each item.
    #[track_caller]
    pub(crate) fn lines(&self, args: &[&str]) -> Value {
        let printed = self.hexfleet(args).exits(0).stdout();
        printed.lines().map(|line| line.parse::<Value>().unwrap()).collect()
    }

    /// Starts `g` for each of `prompts`, and returns the batch's id.
    #[track_caller]
    pub(crate) fn detach_batch(&self, prompts: &[impl AsRef<str>], flags: &[&str]) -> String {
        self.write(
            "../tasks.txt",
            prompts.iter().map(|prompt| format!("{}\n", prompt.as_ref())).collect::<String>(),
        );
        text(&self.json(&[&["batch", "g", "--tasks", "../tasks.txt", "--detach"], flags].concat())["batch_id"]).to_owned()
    }

    /// Waits for `batch` to come to rest with `code`, and returns its status.
    #[track_caller]
    pub(crate) fn wait_batch(&self, batch: &str, code: i32) -> Value {
        self.hexfleet(&["batch", "wait", batch, "--json"]).exits(code).json()
    }

    /// Starts `g`, and returns the run's id.
    #[track_caller]
    pub(crate) fn detach(&self, prompt: &str) -> String {
        text(&self.json(&["run", "g", "--detach", "-p", prompt])["run_id"]).to_owned()
    }

    /// Runs `g`, which must end with `code`, and returns its status.
    #[track_caller]
    pub(crate) fn run(&self, prompt: &str, code: i32) -> Value {
        self.status(text(
            &self.hexfleet(&["run", "g", "--json", "-p", prompt]).exits(code).json()["run_id"],
        ))
    }

    #[track_caller]
    pub(crate) fn status(&self, run: &str) -> Value {
        self.json(&["status", run])
    }

    #[track_caller]
    pub(crate) fn status_when(&self, run: &str, holds: impl Fn(&Value) -> bool) -> Value {
        eventually("a run's status", || Some(self.status(run)).filter(&holds))
    }

    /// Waits until the coordinator has `count` runners to choose from.
    #[track_caller]
    pub(crate) fn once_runners_number(&self, count: usize) -> &Self {
        eventually("runners", || {
            let list = self.json(&["runners"]);
            (list["runners"]
                .as_array()?
                .iter()
                .filter(|runner| runner["draining"] == false)
                .count()
                == count)
                .then_some(self)
        })
    }

    /// Waits for `run` to end with `code`, and returns its status.
    #[track_caller]
    pub(crate) fn wait(&self, run: &str, code: i32) -> Value {
        self.hexfleet(&["wait", run]).exits(code);
        self.status(run)
    }
}
