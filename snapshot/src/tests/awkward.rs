//! Repositories that need more than a tree and a history.

use hexfleet_kernel::Timestamp;

use super::*;
use crate::*;

/// `lib` has a history, and a submodule of its own. `absent` is not checked out.
const SUBMODULES: &str = "
    git() { command git -c protocol.file.allow=always -c user.name=T -c user.email=t@example.invalid \"$@\"; }
    for name in inner lib; do
      git init -q -b main ../$name; echo $name > ../$name/file; touch ../$name/ignored.but.tracked
      (cd ../$name; git add -A; git commit -qm \"first of $name\")
    done
    (cd ../lib; git submodule -q add ../inner; git commit -qm 'second of lib')
    git submodule -q add ../lib; git submodule -q add ../inner absent; git submodule -q update --init --recursive
    git commit -qm submodules; git submodule -q deinit absent";
const LOOK_INSIDE: &str = "git status --short; git submodule status --recursive | cut -c1-48; git diff --submodule=diff
    for name in lib lib/inner; do git -C $name status --short; git -C $name log --format='%H %s'; done";

async fn refusal(script: &str) -> String {
    let world = World::new(script);
    let refused =
        world.checkout().await.snapshot(None, &[], &[], &world.blobs).await.err().unwrap();
    assert_eq!(sh(world.dir.path(), "ls blobs"), "", "nothing may be uploaded");
    refused.to_string()
}

#[tokio::test]
async fn submodules_keep_their_history_and_edits_from_runner_to_runner() {
    let world = World::new(&format!(
        "{SUBMODULES}; echo staged >> lib/file; git -C lib add file; echo edit >> lib/inner/file"
    ));
    let start = world.snapshot().await;
    assert_eq!(world.seen_elsewhere(&start, LOOK_INSIDE).await, sh(&world.repo(), LOOK_INSIDE));

    let mut workspace = world.restored(&start).await;
    sh(
        &workspace.root(),
        "git -C lib commit -qm 'by the agent'; echo new > lib/new; git submodule -q absorbgitdirs",
    );
    let latest = workspace.capture(&RULES, &world.blobs).await.unwrap().files;
    assert_eq!(
        world.seen_elsewhere(&latest, LOOK_INSIDE).await,
        sh(&workspace.root(), LOOK_INSIDE)
    );

    let checkout = world.checkout().await;
    let results = Results::download(start, latest, Some(&checkout), &world.blobs).await.unwrap();
    results.fetch(&checkout, "hex/r", "r", Timestamp(0)).await.unwrap();
    let fetched =
        "git diff --name-only main hex/r; git -C lib log -2 --format=%s $(git rev-parse hex/r:lib)
        git -C lib/inner show $(git -C lib rev-parse hex/r:inner):file";
    assert_eq!(sh(&world.repo(), fetched), "lib\nWork of r\nby the agent\ninner\nedit\n");
    results
        .apply(&checkout, "00000000-0000-4000-8000-000000000000".parse().unwrap(), None)
        .await
        .unwrap();
    assert_eq!(sh(&world.repo(), "git -C lib status --short"), "M  file\n m inner\n?? new\n");
}

#[tokio::test]
async fn a_run_from_a_commit_has_its_submodules_without_their_edits() {
    let world = World::new(&format!("{SUBMODULES}; echo edit >> lib/inner/file"));
    let checkout = world.checkout().await;
    let base = checkout.commit("HEAD").await.unwrap();
    let files = checkout.snapshot(Some(&base), &[], &[], &world.blobs).await.unwrap().files;
    assert_eq!(
        world.seen_elsewhere(&files, "git status --short; cat lib/inner/file").await,
        "inner\n"
    );
}

#[tokio::test]
async fn what_a_nested_repository_or_submodule_excludes_stays_home() {
    let world = World::new(&format!(
        "{SUBMODULES}; git init -q 'odd [name]'
         for name in lib 'odd [name]'; do (
           cd \"$name\"; printf '*.key\\n!public.key\\n/top\\n' > $(git rev-parse --git-path info/exclude)
           mkdir deep; touch deep/private.key deep/public.key top deep/top
         ) done"
    ));
    let found = "find . -name top -o -name '*.key' | cut -d/ -f3- | sort | xargs";
    assert_eq!(
        world.seen_elsewhere(&world.snapshot().await, found).await,
        "deep/public.key deep/public.key deep/top deep/top\n"
    );
}

const PARTIAL: &str = "mkdir out; echo x > out/x; echo newer > b; git add -A; git commit -qm second
    git config uploadpack.allowFilter true; mv ../repo ../origin; cd ..";

#[tokio::test]
async fn a_partial_clone_travels_as_a_shallow_one_and_says_so() {
    let world =
        World::new(&format!("{PARTIAL}; git clone -q --filter=blob:none file://$PWD/origin repo"));
    let taken = world.checkout().await.snapshot(None, &[], &[], &world.blobs).await.unwrap();
    assert!(taken.warnings[0].contains("only the latest commit"));
    let look = "git status --short; git log --format=%s; git diff origin/main; cat b";
    assert_eq!(world.seen_elsewhere(&taken.files, look).await, "second\nnewer\n");
}

#[tokio::test]
async fn what_cannot_look_the_same_is_refused_with_the_reason() {
    let sparse =
        format!("{PARTIAL}; git clone -q --sparse --filter=blob:none file://$PWD/origin repo");
    let random = "head -c 3000000 /dev/urandom";
    let removed = format!(
        "{random} > one; {random} > two; git add -A; git commit -qm x; git rm -q one two; git commit -qm y"
    );
    for (script, reason) in [
        (sparse.as_str(), "it is a partial clone, and lacks files"),
        (
            "git commit -q --allow-empty -m x; git rebase -q -x false HEAD~ || true",
            "in the middle of a rebase",
        ),
        (
            "truncate -s 3M big; truncate -s 4M bigger; truncate -s 9M ignored1",
            "come to 7.0 MiB, and the limit is 4.0 MiB. The largest: bigger (4.0 MiB), big (3.0 MiB), a (",
        ),
        (&removed, "the history comes to 5.7 MiB"),
    ] {
        let said = refusal(script).await;
        assert!(said.contains(reason), "{said}");
    }
}

#[tokio::test]
async fn a_sparse_checkouts_branch_keeps_the_files_that_it_left_out() {
    let world = World::new(
        "mkdir in out; touch in/x out/x; git add -A; git commit -qm more; git sparse-checkout set in",
    );
    let (start, checkout) = (world.snapshot().await, world.checkout().await);
    let latest = world
        .attempt(&start, "echo edit > in/x; git commit -qam edit; touch in/y", &RULES)
        .await
        .unwrap()
        .files;
    let results = Results::download(start, latest, Some(&checkout), &world.blobs).await.unwrap();
    results.fetch(&checkout, "hex/r", "r", Timestamp(0)).await.unwrap();
    assert_eq!(sh(&world.repo(), "git diff --name-status main hex/r"), "M\tin/x\nA\tin/y\n");
}

#[tokio::test]
async fn a_submodule_that_becomes_a_link_leads_nobody_out_of_the_workspace() {
    let world = World::new(SUBMODULES);
    let (start, victim) = (world.snapshot().await, world.dir.path().join("lib"));
    let mut workspace = world.restored(&start).await;
    let before = sh(&victim, "find . -type f -exec cksum {} + | sort");
    sh(&workspace.root(), &format!("rm -rf lib; ln -s {} lib", victim.display()));

    // Read-only leaves the earlier state, with its submodule, in force.
    for rules in [Rules { read_only: true, keep: &[], ..RULES }, RULES] {
        let files = workspace.capture(&rules, &world.blobs).await.unwrap().files;
        workspace.restore(&files, "", &world.blobs).await.unwrap();
        sh(&workspace.root(), &format!("rm -rf lib; ln -s {} lib", victim.display()));
    }
    assert_eq!(sh(&victim, "find . -type f -exec cksum {} + | sort"), before);
}
