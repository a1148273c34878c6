//! Clones of pull requests.

use hexfleet_kernel::delivery::Remote;
use hexfleet_kernel::sandbox::CommitSource;

use super::*;

/// Leaves what `script` does to `main` only at `refs/pull/1/head`.
fn as_fork(script: &str) -> String {
    format!(
        "git checkout -q --detach; {script}; git commit -qm fork; git update-ref refs/pull/1/head HEAD; git checkout -qf main"
    )
}

async fn clone_of(world: &World, reference: &str) -> Checkout {
    let remote = Remote::new(world.repo().to_str().unwrap(), Some(reference)).unwrap();
    let rules =
        CloneRules { limits: &Default::default(), clearance: &Default::default(), target: "HEAD" };
    let scratch = tempfile::tempdir_in(&world.dir).unwrap().keep();
    Checkout::clone_from(&remote, None, &[], rules, &scratch).await.unwrap().0
}

#[tokio::test]
async fn a_comparison_starts_at_the_merge_base_and_no_attribute_hides_a_change() {
    let fork = as_fork("echo mine >> b; echo '* -diff' > .gitattributes; git add -A");
    let world = World::new(&format!("{fork}; echo later > c; git add c; git commit -qm later"));
    let clone = clone_of(&world, "refs/pull/1/head").await;
    assert_eq!(clone.commit_source().await.unwrap(), CommitSource::Outside);

    let comparison = clone.compare_with("HEAD").await.unwrap().unwrap();
    let commits = format!("{}\n{}\n", comparison.head, comparison.merge_base);
    assert_eq!(commits, sh(&world.repo(), "git rev-parse refs/pull/1/head main~"));
    assert_eq!(comparison.target, "main");
    assert!(
        comparison.diff.contains("+mine") && !comparison.diff.contains("later"),
        "{}",
        comparison.diff
    );
    assert_eq!(clone.compare_with("gone").await.unwrap(), None);
}

#[tokio::test]
async fn a_commit_from_outside_gets_only_the_submodules_that_its_target_has() {
    let add = |name| format!("git -c protocol.file.allow=always submodule -q add ../{name} {name}");
    let world = World::new(&format!(
        "git clone -q . ../shared; git clone -q . ../private; {}; git commit -qm shared; {}",
        add("shared"),
        as_fork(&add("private"))
    ));
    let clone = clone_of(&world, "refs/pull/1/head").await;
    assert!(clone.root().join("shared/b").exists() && !clone.root().join("private/b").exists());
    clone.snapshot(None, &[], &[], &world.blobs).await.unwrap();

    sh(&world.repo(), "git branch read refs/pull/1/head");
    assert!(clone_of(&world, "refs/pull/1/head").await.root().join("private/b").exists());
}
