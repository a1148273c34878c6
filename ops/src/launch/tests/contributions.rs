//! Launches on pull requests, from the repository itself and from outside.

use hexfleet_kernel::GitId;
use hexfleet_kernel::files::Files;
use hexfleet_kernel::plan::Comparison;
use hexfleet_kernel::sandbox::CommitSource;
use hexfleet_protocol::blobs::Hasher;

use super::*;

const FORK: &str = "refs/pull/7/head";

fn id_of(reference: &str) -> GitId {
    Hasher::of(reference.as_bytes()).as_str()[..40].parse().unwrap()
}

impl FakeHost {
    /// Each ref's check `test` is its own name.
    fn with_pull_requests() -> Self {
        let mut host = Self::with(&[("backlog/a.md", "# A")]);
        for (name, config) in [
            ("main", "{checks: {test: [main]}, backlog: {graph: g}, sandbox: {secrets: [KEY]}}"),
            ("next", "{checks: {test: [next]}}"),
            (FORK, "{checks: {test: [fork]}}"),
        ] {
            let mut hex = host.refs["HEAD"].clone();
            hex.insert("config.yaml", config);
            host.refs.insert(name, hex);
        }
        Self { outside: vec![FORK], ..host }
    }

    pub(super) fn describe_clone(
        &self,
        remote: &Remote,
        target: Option<&str>,
        outcome: &mut Outcome,
    ) {
        let (head, is_outside) =
            (id_of(remote.reference()), self.outside.contains(&remote.reference()));
        outcome.files = Some(Files::of_tree(head.clone()));
        if self.is_old {
            return;
        }
        outcome.commit_source =
            Some(if is_outside { CommitSource::Outside } else { CommitSource::Team });
        if is_outside || target.is_some() {
            let (target, merge_base) = (target.unwrap_or("main").to_owned(), id_of("base"));
            outcome.comparison =
                Some(Box::new(Comparison { target, head, merge_base, diff: String::new() }));
        }
    }
}

#[tokio::test]
async fn a_commit_from_outside_has_its_own_files_and_its_targets_settings() {
    let host = FakeHost::with_pull_requests();
    for (target, branch) in [(None, "main"), (Some("refs/heads/next"), "next")] {
        let NewRun { plan, files, metadata, .. } =
            host.run("run", json!({ "ref": FORK, "target": target })).await;
        assert_eq!(plan.checks()["test"], [branch]);
        assert_eq!(
            (files.unwrap().tree, metadata.reference.unwrap()),
            (id_of(FORK), FORK.to_owned())
        );
        assert_eq!(plan.target_files().unwrap().tree, id_of(branch));
        assert!(plan.required_secrets().is_empty());
    }
}

#[tokio::test]
async fn a_batchs_tasks_and_a_drive_with_its_baseline_are_guarded_too() {
    let host = FakeHost::with_pull_requests();
    let tasks =
        json!({ "tasks": [{ "prompt": "a", "ref": FORK }, { "prompt": "b", "ref": "next" }] });
    let Work::Batch(batch) = host.launch("batch", tasks).await.unwrap() else { panic!() };
    assert_eq!(Vec::from_iter(batch.work.plans().map(|plan| plan.is_outside())), [true, false]);

    let drive = host.run("drive", json!({ "ref": FORK, "deliver": "none" })).await;
    assert!(drive.plan.is_outside() && host.made.lock().last().unwrap().plan.is_outside());
}

#[tokio::test]
async fn work_on_a_commit_from_outside_is_not_delivered() {
    let host = FakeHost::with_pull_requests();
    for (kind, request) in [
        ("run", json!({ "ref": FORK, "deliver": "pr" })),
        ("run", json!({ "ref": FORK, "deliver": "merge", "target": "main" })),
        ("drive", json!({ "ref": FORK })),
    ] {
        let error = host.launch(kind, request).await.unwrap_err();
        assert!(error.contains("cannot deliver. Give `--deliver none`"), "{error}");
    }
}

#[tokio::test]
async fn a_review_with_a_target_needs_no_prompt_and_gives_findings() {
    let host = FakeHost::with_pull_requests();
    let request = json!({ "graph": "review", "prompt": null, "ref": "next", "target": "main" });
    let plan = host.run("run", request).await.plan;
    assert!(!plan.is_outside() && plan.delivery.is_none());
    assert_eq!(plan.prompt.unwrap(), "The changes of next against main");
    assert!(plan.graph.nodes["review"].output().is_some());
    assert_eq!(host.made.lock().len(), 1);

    let plain = host.run("run", json!({ "graph": "review", "ref": "next" })).await.plan;
    assert!(plain.contribution.is_none() && plain.graph.nodes["review"].output().is_none());
}

#[tokio::test]
async fn an_older_runner_clones_a_branch_and_no_pull_request() {
    let host = FakeHost { is_old: true, ..FakeHost::with_pull_requests() };
    assert_eq!(host.run("run", json!({ "ref": "next" })).await.plan.checks()["test"], ["next"]);
    for request in [json!({ "ref": FORK }), json!({ "ref": "next", "target": "main" })] {
        assert!(host.launch("run", request).await.unwrap_err().contains("is too old"));
    }
}
