//! Launches against a host whose clones and checks end at once.

mod contributions;

use std::collections::BTreeSet;

use hexfleet_kernel::Timestamp;
use hexfleet_kernel::config::WorkerKind;
use hexfleet_kernel::delivery::{Delivered, StoryState};
use hexfleet_kernel::run::{Disposition, Place};
use hexfleet_protocol::blobs::{Content, FolderStore};
use hexfleet_protocol::journal::{Actor, Entry};
use hexfleet_protocol::record::Record;
use hexfleet_protocol::view::Driving;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::*;

const REPO: &str = "https://git.example.com/team/app.git";
const GRAPH: &str = "{name: g, entry: a, accept: {require: [test.passed]}, nodes: {
    a: {agent: {prompt: '{{prompt}}'}, on: {done: test}},
    test: {command: {check: test}, on: {passed: end}}, end: {terminal: succeeded}}}";
const CONFIG: &str = "{checks: {test: [make]}, backlog: {graph: g}}";

struct FakeHost {
    store: tempfile::TempDir,
    /// The `.hex/` of each ref.
    refs: BTreeMap<&'static str, BTreeMap<&'static str, &'static str>>,
    /// The refs whose commits no branch has.
    outside: Vec<&'static str>,
    /// Its runner says nothing of where a commit comes from.
    is_old: bool,
    team: TeamLayer,
    is_red: bool,
    rows: Vec<RunRow>,
    made: Mutex<Vec<NewRun>>,
}

impl FakeHost {
    fn with(files: &[(&'static str, &'static str)]) -> Self {
        let mut hex = BTreeMap::from([
            ("config.yaml", CONFIG),
            ("graphs/g.yaml", GRAPH),
            (hexfleet_snapshot::BRANCH_LIST, "main\nnext"),
            (hexfleet_snapshot::BACKLOG_MARK, ""),
        ]);
        hex.extend(files.iter().copied());
        let store = tempfile::tempdir().unwrap();
        let refs = [("HEAD", hex)].into();
        Self {
            store,
            refs,
            outside: Vec::new(),
            is_old: false,
            team: TeamLayer::default(),
            is_red: false,
            rows: Vec::new(),
            made: Mutex::default(),
        }
    }

    /// `kind` is the launch's name in the journal. The request has `repo` and `graph` unless it says otherwise.
    async fn launch(&self, kind: &str, request: Value) -> Result<Work, String> {
        let mut whole = json!({ "repo": REPO, "graph": "g", "prompt": "Do it" });
        whole.as_object_mut().unwrap().extend(request.as_object().unwrap().clone());
        let launch = serde_json::from_value(json!({ kind: whole })).unwrap();
        check(&launch).map_err(|error| error.to_string())?;
        let id = LaunchId(uuid::Uuid::nil());
        resolve(self, id, &launch, &Notices::default()).await.map_err(|error| error.to_string())
    }

    async fn run(&self, kind: &str, request: Value) -> NewRun {
        match self.launch(kind, request).await.unwrap() {
            Work::Run(new) => *new,
            other => panic!("{other:?}"),
        }
    }
}

fn record_of(new: &NewRun) -> Record {
    let spec = new.clone().into_spec(new.alias(Timestamp(0)).unwrap(), Place::Copy);
    let events = Run::create(spec, Timestamp(0), 0).unwrap();
    let entry: Entry = serde_json::from_value(json!({
        "format": 1, "seq": 1, "id": new.id, "at_ms": 0, "actor": Actor::Driver, "events": events,
    }))
    .unwrap();
    Record::replay(&[entry]).unwrap()
}

#[async_trait]
impl crate::retry::Journals for FakeHost {
    async fn run_called(&self, name: &str) -> Result<Run> {
        refuse(format!("no run is called {name}"))
    }

    async fn entries_of(&self, name: &str) -> Result<Vec<hexfleet_protocol::journal::Entry>> {
        refuse(format!("no run is called {name}"))
    }

    async fn retries_of(&self, name: &str) -> Result<Vec<String>> {
        refuse(format!("no run is called {name}"))
    }
}

#[async_trait]
impl Host for FakeHost {
    fn owner(&self) -> Person {
        Person::admin()
    }

    fn blobs(&self) -> Blobs {
        Blobs::new(FolderStore(self.store.path().to_owned()), std::time::Duration::ZERO)
    }

    async fn team_layer(&self) -> Result<Arc<TeamLayer>> {
        Ok(Arc::new(self.team.clone()))
    }

    async fn run_to_end(&self, runs: Vec<NewRun>) -> Result<Vec<Result<Ended>>> {
        let mut all = Vec::new();
        for new in runs {
            let record = record_of(&new);
            let mut view = RunView::new(&record, &Driving::Crashed, 0, Timestamp(0));
            let mut outcome = Outcome::default();
            let mut has_passed = !self.is_red;
            if let hexfleet_kernel::graph::NodeKind::Clone(remote) = &record.run().node().kind {
                let hex = self.refs.get(remote.reference());
                has_passed = hex.is_some();
                self.describe_clone(remote, new.plan.compared_with.as_deref(), &mut outcome);
                for (path, text) in hex.into_iter().flatten() {
                    let blob = self.blobs().put(Content::Bytes(text.as_bytes().into())).await?;
                    outcome.settings.insert((*path).to_owned(), blob);
                }
            }
            view.disposition =
                Some(if has_passed { Disposition::Succeeded } else { Disposition::Failed });
            view.why = Some("it went wrong".to_owned());
            self.made.lock().push(new);
            all.push(Ok(Ended { view, outcome }));
        }
        Ok(all)
    }

    async fn work_of_batch(&self, name: &str) -> Result<(String, Workload)> {
        refuse(format!("no batch is called {name}"))
    }

    fn story_runs(&self, _repository: &str) -> Vec<RunRow> {
        self.rows.clone()
    }

    async fn keyring(&self, _: &Forges) -> Result<Keyring> {
        Ok(Keyring::default())
    }
}

#[tokio::test]
async fn resolving_again_gives_the_same_ids() {
    let host = FakeHost::with(&[("backlog/a.md", "# A")]);
    let first = host.run("drive", json!({})).await;
    assert_eq!(host.run("drive", json!({})).await, first);
    let made: Vec<_> = host.made.lock().iter().map(|run| run.id).collect();
    assert_eq!(made[..2], made[2..]);
    assert_eq!(BTreeSet::from([made[0], made[1], first.id]).len(), 3);
}

#[tokio::test]
async fn the_repositorys_settings_lie_on_top_of_the_callers() {
    let own = json!({
        "config": "{checks: {test: [mine]}, roles: {implementer: {worker: codex}}}",
        "graphs": { "g": "broken", "./g.yaml": GRAPH.replace("name: g", "name: by-path") },
    });
    let host = FakeHost::with(&[]);
    let new = host.run("run", own.clone()).await;
    assert_eq!(new.origin, "git.example.com/team/app@HEAD:.hex/graphs/g.yaml");
    assert_eq!(new.plan.roles["implementer"].worker.kind, WorkerKind::Codex);
    let plan = json!(new.plan).to_string();
    assert!(plan.contains("make") && !plan.contains("mine"), "{plan}");

    let by_path = json!({ "graph": "./g.yaml", "graphs": own["graphs"] });
    assert_eq!(host.run("run", by_path).await.plan.graph.name, "by-path");
}

#[tokio::test]
async fn a_launch_that_brings_no_files_has_the_teams() {
    let mut host = FakeHost::with(&[]);
    host.team.files.config = Some("{checks: {test: [team]}, budget: {usd: 3}}".to_owned());
    host.team.files.graphs.insert("nightly".to_owned(), GRAPH.to_owned());
    host.team.files.harness = "a".repeat(64).parse().ok();
    let plan = host.run("run", json!({ "graph": "nightly" })).await.plan;
    assert_eq!(plan.checks()["test"], ["make"]);
    assert_eq!(plan.graph.budget.spend.micro_usd, Some(3_000_000));
    assert_eq!(plan.harness.map(|harness| harness.archive), host.team.files.harness);
}

#[tokio::test]
async fn options_reach_the_run() {
    let host = FakeHost::with(&[]);
    for budget in [
        json!({ "usd": 5, "a.visits": "7" }),
        json!(["usd=5", "a.visits=7"]),
        json!("usd=5 a.visits=7"),
    ] {
        let request = json!({ "budget": budget, "deliver": "pr", "target": "refs/heads/next", "priority": 3, "name": "n" });
        let NewRun { plan, metadata, name, .. } = host.run("run", request).await;
        assert_eq!(plan.graph.budget.spend.micro_usd, Some(5_000_000));
        assert_eq!(plan.graph.nodes["a"].visits, 7);
        assert_eq!(plan.delivery.unwrap().remote, Remote::new(REPO, Some("next")).unwrap());
        assert_eq!((metadata.priority, name.as_deref()), (3, Some("n")));
    }
    assert_eq!(host.made.lock()[0].metadata.priority, 4, "the clone goes before the caller's runs");
}

#[tokio::test]
async fn what_is_wrong_is_said_and_needs_no_clone_if_it_can_be_known_without() {
    for (request, said, clones) in [
        (json!({ "repo": "nowhere" }), "is not a repository's URL", 0),
        (json!({ "repo": "https://me:secret@host/app" }), "holds a login", 0),
        (json!({ "ref": "a b" }), "is not a branch, a tag or a commit", 0),
        (json!({ "budget": { "us": 5 } }), "`us` is not a bound", 0),
        (json!({ "target": "a b" }), "is not a branch, a tag or a commit", 0),
        (json!({ "target": "mian" }), "no branch \"mian\" to compare with", 1),
        (json!({ "repo": "https://host/app.git?private_token=x" }), "holds a login", 0),
        (json!({ "harness": "a".repeat(64) }), "is not stored; send it", 0),
        (json!({ "config": "harness: ~/mine" }), "none came with the request", 1),
        (json!({ "deliver": "merge", "target": "mian" }), "no branch \"mian\" to deliver to", 1),
        (json!({ "ref": "gone" }), "it went wrong", 1),
        (json!({ "graph": "tddd" }), "no graph is called `tddd`", 1),
        (json!({ "graph": "/etc/hostname" }), "there is no graph file /etc/hostname", 1),
        (json!({ "prompt": null }), "none was given", 1),
        (json!({ "answers": { "a": "yes" } }), "in --answer", 1),
        (json!({ "config": "checks: 3" }), "request/config.yaml", 0),
    ] {
        let host = FakeHost::with(&[]);
        let error = host.launch("run", request).await.unwrap_err();
        assert!(error.contains(said), "{error}");
        assert_eq!(host.made.lock().len(), clones, "{error}");
    }
}

#[tokio::test]
async fn a_repository_cannot_name_a_harness_outside_itself() {
    let paths_in_harness = async |host: FakeHost, sent: &[u8]| -> Result<Vec<String>, String> {
        let sent = host.blobs().put(Content::Bytes(sent.into())).await.unwrap();
        let request = json!({ "harness": sent, "config": "harness: ~/mine" });
        let Work::Run(new) = host.launch("run", request).await? else { panic!() };
        let tar = host.blobs().get(&new.plan.harness.unwrap().archive).await.unwrap();
        let mut archive = tar::Archive::new(&tar[..]);
        Ok(archive
            .entries()
            .unwrap()
            .map(|file| file.unwrap().path().unwrap().display().to_string())
            .collect())
    };
    // As `tar cf - -C FOLDER .` writes it.
    let mut sent = tar::Builder::new(Vec::new());
    for name in ["./.env", "./mine.md"] {
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_size(0);
        header.set_cksum();
        sent.append(&header, &[][..]).unwrap();
    }
    let sent = sent.into_inner().unwrap();
    assert_eq!(paths_in_harness(FakeHost::with(&[]), &sent).await.unwrap(), ["mine.md"]);
    let error = paths_in_harness(FakeHost::with(&[]), b"\x1f\x8b gzip").await.unwrap_err();
    assert!(error.contains("not a plain tar"), "{error}");

    let foreign = FakeHost::with(&[("config.yaml", "{checks: {test: [make]}, harness: /root}")]);
    assert!(paths_in_harness(foreign, &sent).await.unwrap_err().contains("must be .hex/harness"));

    let own = FakeHost::with(&[
        ("config.yaml", "{checks: {test: [make]}, harness: .hex/harness}"),
        ("harness/.claude/CLAUDE.md", "Be brief."),
        ("harness/.ssh/id", "private"),
    ]);
    assert_eq!(paths_in_harness(own, &sent).await.unwrap(), [".claude/CLAUDE.md"]);
}

#[tokio::test]
async fn a_batch_clones_each_ref_once_and_names_every_wrong_row() {
    let mut host = FakeHost::with(&[]);
    host.refs.insert("next", host.refs["HEAD"].clone());
    let tasks = json!([{ "prompt": "1" }, { "prompt": "2", "ref": "next" }, { "prompt": "3", "priority": "urgent" }]);
    let Work::Batch(batch) = host.launch("batch", json!({ "tasks": tasks })).await.unwrap() else {
        panic!()
    };
    let tasks: Vec<_> =
        batch.work.tasks.iter().map(|task| (task.row, task.template, task.priority)).collect();
    assert_eq!(tasks, [(1, 0, 0), (2, 1, 0), (3, 0, 2)]);
    assert_eq!(batch.work.templates[1].metadata.reference.as_deref(), Some("next"));
    assert_eq!(host.made.lock().len(), 2);

    let tasks = json!([{ "prompt": "1", "ref": "gone" }, { "prompt": "2" }, { "prompt": "3", "graph": "h" }]);
    let error = host.launch("batch", json!({ "tasks": tasks })).await.unwrap_err();
    assert!(
        error.starts_with(
            "nothing was started, because of its tasks:\n  row 1: it went wrong\n  row 3: no graph"
        ),
        "{error}"
    );
    let error = host
        .launch("batch", json!({ "tasks": [{ "prompt": "1" }], "repo": null }))
        .await
        .unwrap_err();
    assert!(error.contains("row 1: it has no `repo`"), "{error}");
}

#[tokio::test]
async fn a_batchs_budget_is_written_as_a_runs_is() {
    let host = FakeHost::with(&[]);
    let with = |budget| json!({ "tasks": [{ "prompt": "1" }], "batch_budget": budget });
    for budget in [json!({ "usd": 2.5, "tokens": 9 }), json!(["usd=2.5", "tokens=9"])] {
        let Work::Batch(batch) = host.launch("batch", with(budget)).await.unwrap() else {
            panic!()
        };
        assert_eq!((batch.budget.micro_usd, batch.budget.tokens), (Some(2_500_000), Some(9)));
    }
    let host = FakeHost::with(&[]);
    let error = host.launch("batch", with(json!({ "elapsed": "1h" }))).await.unwrap_err();
    assert!(error.starts_with("in `batch_budget`, write usd=DOLLARS"), "{error}");
    assert!(host.made.lock().is_empty());
}

#[tokio::test]
async fn a_drive_needs_a_green_base_and_a_backlog_that_is_known_to_be_whole() {
    let mut host =
        FakeHost::with(&[("backlog/a.md", "# A"), ("backlog/b.md", "---\nneeds: a\n---\n# B")]);
    host.is_red = true;
    let error = host.launch("drive", json!({})).await.unwrap_err();
    assert!(error.starts_with("`test` does not pass on the untouched base"), "{error}");
    let stories = async |request| host.run("drive", request).await.plan.stories.len();
    assert_eq!(stories(json!({ "no_baseline": true })).await, 1);
    assert_eq!(stories(json!({ "no_baseline": true, "all": true })).await, 2);
    assert!(
        host.launch("drive", json!({ "story": "b" })).await.unwrap_err().contains("`b` needs a")
    );

    let mut host = FakeHost::with(&[]);
    assert_eq!(host.launch("drive", json!({})).await, Ok(Work::Nothing));
    host.refs.get_mut("HEAD").unwrap().remove(hexfleet_snapshot::BACKLOG_MARK);
    assert!(host.launch("drive", json!({})).await.unwrap_err().contains("without the backlog"));
}

#[tokio::test]
async fn a_story_starts_from_the_branch_of_a_need_that_has_not_merged() {
    let mut host =
        FakeHost::with(&[("backlog/a.md", "# A"), ("backlog/b.md", "---\nneeds: a\n---\n# B")]);
    let mut row =
        RunRow::new(record_of(&host.run("drive", json!({})).await).run(), &Driving::Crashed);
    let commit = "1".repeat(40);
    let delivered: Delivered = serde_json::from_value(
        json!({ "branch": "hex/a", "target": "main", "commit": commit, "tip": commit, "merged": false }),
    )
    .unwrap();
    row.stories = serde_json::from_value(
        json!([{ "id": "a", "state": StoryState::Done, "delivered": delivered }]),
    )
    .unwrap();
    let mut idle_follow_up = row.clone();
    idle_follow_up.stories[0].delivered = None;
    host.rows.extend([row, idle_follow_up]);
    assert!(host.launch("drive", json!({})).await.unwrap_err().starts_with("`b` builds on hex/a"));

    host.refs.insert("hex/a", BTreeMap::new());
    let new = host.run("drive", json!({})).await;
    assert_eq!(new.metadata.reference.as_deref(), Some("hex/a"));
    let delivery = new.plan.delivery.unwrap();
    assert_eq!((delivery.remote.reference(), delivery.builds_on), ("HEAD", vec![delivered]));
    assert!(
        host.launch("drive", json!({ "deliver": "merge" }))
            .await
            .unwrap_err()
            .contains("would also merge")
    );

    host.refs.get_mut("HEAD").unwrap().insert("backlog/a.md", "---\nstatus: done\n---\n# A");
    assert_eq!(host.run("drive", json!({})).await.metadata.reference.as_deref(), Some("HEAD"));
}
