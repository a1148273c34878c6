//! What is kept from one run to the next when a repository has many files.

use super::*;

/// Their long names make a large index of few files.
const MANY: &str = "mkdir many; for n in $(seq 1000); do echo $n > many/$(printf %0240d $n); done
    printf 'one\\r\\n' > crlf; echo 'crlf text' > .gitattributes; git add -A; git commit -qm many";

#[tokio::test]
async fn a_snapshot_is_the_same_with_a_memo_of_the_last_scan_as_without() {
    let world = World::new(&format!("{MANY}; echo x > ignored-later; echo y > loose"));
    let memo = world.repo().join(".git/hexfleet/last-scan");
    world.snapshot().await;
    for change in [
        "echo c > b; chmod +x a; rm many/*7",
        "echo loose >> .gitignore; git add -f ignored-later",
        "git rm -q --cached ignored-later; rm b; mkdir b; echo d > b/d",
        "echo damaged > .git/hexfleet/last-scan",
    ] {
        sh(&world.repo(), change);
        let with_memo = world.snapshot().await;
        fs_err::remove_file(&memo).unwrap();
        assert_eq!(with_memo, world.snapshot().await, "{change}");
    }
}

#[tokio::test]
async fn a_spare_becomes_the_next_runs_files_and_has_nothing_of_the_last() {
    let world = World::new(&format!("{MANY}; echo private > first-only"));
    let runner = world.dir.path().join("runner");
    let (cache, spare) = (PackCache::open(&runner.join("packs")).unwrap(), runner.join("runs"));
    let spare = Spare::among(spare);
    let restore = async |name: &str| {
        let workspace = Workspace::new(runner.join("runs").join(name), cache.clone(), None);
        let mut workspace = workspace.with_spare(spare.clone());
        workspace.restore(&world.snapshot().await, "", &world.blobs).await.unwrap();
        workspace.root()
    };
    sh(&restore("first").await, "echo planted > ignored; echo spoilt > a");
    let stocked = sh(&runner, "stat -c %i runs/spare-*/work");

    sh(&world.repo(), "rm first-only many/*7; echo edited > b; echo new > c; git add c");
    let second = restore("second").await;
    assert_eq!(sh(&second, "stat -c %i ."), stocked);
    let look = format!("{LOOK}; ls -A; cat a b crlf");
    assert_eq!(sh(&second, &look), sh(&world.repo(), &look));
}
