use hexfleet_kernel::{RunId, Timestamp};

use super::*;

fn run() -> RunId {
    "00000000-0000-4000-8000-000000000000".parse().unwrap()
}

impl World {
    async fn results_of(&self, script: &str) -> Results {
        let start = self.snapshot().await;
        let latest = self.attempt(&start, script, &RULES).await.unwrap().files;
        Results::download(start, latest, Some(&self.checkout().await), &self.blobs).await.unwrap()
    }
}

#[tokio::test]
async fn apply_merges_with_later_edits_and_stages_nothing() {
    let world = World::new("echo staged >> b; git add b");
    let results = world
        .results_of("sed -i 's/^1$/theirs/' a; echo new > new; chmod +x new; git commit -qam x")
        .await;
    sh(&world.repo(), "sed -i 's/^20$/ours/' a; echo mine > mine");

    assert_eq!(results.apply(&world.checkout().await, run(), None).await.unwrap().len(), 2);
    let look = "head -1 a; tail -1 a; test -x new; git status --short; git log --format=%s";
    assert_eq!(sh(&world.repo(), look), "theirs\nours\n M a\nM  b\n?? mine\n?? new\nfirst\n");
    assert_eq!(results.apply(&world.checkout().await, run(), None).await.unwrap(), []);
}

#[tokio::test]
async fn a_conflict_changes_nothing_even_if_the_users_file_is_ignored() {
    for (by_run, by_user, conflict) in [
        ("echo theirs > b", "echo ours > b", "b"),
        ("echo theirs > b", "rm b", "b"),
        ("echo theirs > ignored1; git add -f ignored1", "echo ours > ignored1", "ignored1"),
        (
            "echo theirs > ignored1; git add -f ignored1",
            "mkdir ignored1; echo ours > ignored1/x",
            "ignored1",
        ),
    ] {
        let world = World::new("");
        let results = world.results_of(&format!("{by_run}; echo harmless > c")).await;
        let look = "find . -name .git -prune -o -type f -exec cksum {} + | sort";
        let before = sh(&world.repo(), &format!("{by_user}; {look}"));

        let applied = results.apply(&world.checkout().await, run(), None).await;
        assert!(
            matches!(&applied, Err(Error::Conflicts(paths)) if paths == &[conflict]),
            "{by_user}: {applied:?}"
        );
        assert_eq!(sh(&world.repo(), look), before);
    }
}

#[tokio::test]
async fn another_repository_is_refused() {
    let (world, other) = (World::new(""), World::bare("git commit -q --allow-empty -m other"));
    let applied =
        world.results_of("echo new > new").await.apply(&other.checkout().await, run(), None).await;
    assert!(matches!(applied, Err(Error::OtherRepository { .. })));
}

#[tokio::test]
async fn a_diff_needs_no_checkout_and_suits_git_apply() {
    let world = World::new("echo mine >> a");
    let start = world.snapshot().await;
    let latest = world
        .attempt(&start, "printf '\\0\\1' > binary; echo more >> a", &RULES)
        .await
        .unwrap()
        .files;
    let results = Results::download(start, latest, None, &world.blobs).await.unwrap();

    fs_err::write(world.dir.path().join("patch"), results.diff(DiffStyle::Binary).await.unwrap())
        .unwrap();
    assert_eq!(
        sh(&world.repo(), "git apply ../patch; tail -2 a; wc -c < binary"),
        "mine\nmore\n2\n"
    );
}

#[tokio::test]
async fn fetch_keeps_commits_and_line_ends_and_never_drops_the_users_own() {
    let world = World::new("git config core.autocrlf true; rm a; git checkout a");
    let results = world
        .results_of("echo 1 >> b; git commit -qam 'by the agent'; printf 'x\\r\\n' > new")
        .await;
    let checkout = world.checkout().await;
    let fetch = || results.fetch(&checkout, "hex/r", "r", Timestamp(0));

    assert_eq!(fetch().await.unwrap(), fetch().await.unwrap());
    let look = "git log --format=%s hex/r; git diff --name-only main hex/r; git show hex/r:new; git status --short";
    assert_eq!(sh(&world.repo(), look), "Work of r\nby the agent\nfirst\nb\nnew\nx\n");

    sh(&world.repo(), "git branch -f hex/r $(git commit-tree -m mine -p hex/r hex/r^{tree})");
    assert!(matches!(fetch().await, Err(Error::BranchTaken(_))));
}

#[tokio::test]
async fn a_run_that_went_on_can_be_applied_again_and_private_files_stay_private() {
    let world = World::new("chmod 600 b");
    let (start, checkout) = (world.snapshot().await, world.checkout().await);
    let mut latest = start.clone();
    for round in ["one", "two"] {
        latest = world
            .attempt(&latest, &format!("echo {round} > b; rm -f *.tmp; touch {round}.tmp"), &RULES)
            .await
            .unwrap()
            .files;
        let results =
            Results::download(start.clone(), latest.clone(), Some(&checkout), &world.blobs)
                .await
                .unwrap();
        results.apply(&checkout, run(), None).await.unwrap();
        assert_eq!(
            sh(&world.repo(), "cat b; stat -c %a b; ls *.tmp"),
            format!("{round}\n600\n{round}.tmp\n")
        );
    }
}

#[tokio::test]
async fn fetch_runs_the_users_programs_and_never_the_runs() {
    let world = World::new(
        "echo 'tr a-z A-Z' > clean.sh; echo '*.loud filter=loud' > .gitattributes; git add -A; git commit -qm filter
         git config filter.loud.clean 'sh clean.sh'; git config core.hooksPath hooks; git branch mine",
    );
    let trap = world.dir.path().join("sprung");
    let script = format!(
        "printf '#!/bin/sh\\ntouch {}\\n' > clean.sh; chmod +x clean.sh; mkdir hooks; cp clean.sh hooks/post-index-change; echo hi > x.loud",
        trap.display()
    );
    let (results, checkout) = (world.results_of(&script).await, world.checkout().await);
    results.fetch(&checkout, "hex/r", "r", Timestamp(0)).await.unwrap();
    assert_eq!(
        (sh(&world.repo(), "git show hex/r:x.loud").as_str(), trap.exists()),
        ("HI\n", false)
    );
    assert!(matches!(
        results.fetch(&checkout, "mine", "r", Timestamp(0)).await,
        Err(Error::BranchTaken(_))
    ));
}

const EVERY_FILE: &str =
    "find . -name .git -prune -o -printf '%p %y %m %l\\n' -type f -exec cksum {} ';' | sort";

#[tokio::test]
async fn apply_turns_files_folders_and_links_into_each_other() {
    let world = World::new(
        "mkdir -p d/e gone/deep; echo x > d/e/f; echo x > gone/deep/g; ln -s a l; chmod 600 a",
    );
    let script = "rm -r b d gone l; mkdir b l; echo y > b/in; echo y > l/in; echo y > d; echo y >> a; ln -s d k; echo y > \"$(printf 'odd\\377')\"";
    world.results_of(script).await.apply(&world.checkout().await, run(), None).await.unwrap();
    let look = "cat b/in l/in d k odd*; stat -c %a a; ls -A | wc -l; ls .git/hexfleet";
    assert_eq!(sh(&world.repo(), look), "y\ny\ny\ny\ny\n600\n8\napplied\nstaging.lock\n");
}

#[tokio::test]
async fn an_apply_that_fails_at_its_last_file_takes_back_all_the_others() {
    let world = World::new("mkdir d; echo x > d/f");
    let results = world
        .results_of("echo y >> a; rm -r d; echo y > d; mkdir -p n/m; echo y > n/m/o; echo y > z")
        .await;
    sh(&world.repo(), "echo mine > b");
    let before = sh(&world.repo(), EVERY_FILE);

    // It stands in for the process that would do the renames, and keeps what was staged.
    let mut finisher = tokio::process::Command::new("sh");
    finisher.args(["-c", r#"rm "$0/new/z"; exit 1"#]);
    assert!(results.apply(&world.checkout().await, run(), Some(finisher)).await.is_err());
    let failure = put_in_place(&world.repo().join(".git/hexfleet/staging")).unwrap_err();
    assert!(failure.to_string().starts_with("no file was changed"), "{failure}");
    assert_eq!(sh(&world.repo(), EVERY_FILE), before);
}

#[tokio::test]
async fn apply_keeps_the_line_ends_of_a_checkout_that_converts_them() {
    let world = World::new("");
    let results = world.results_of("sed -i 's/^1$/theirs/' a; rm b; echo new > new").await;
    sh(&world.repo(), r"sed -i 's/^20$/ours/; s/$/\r/' a b; printf 'new\r\n' > new");
    results.apply(&world.checkout().await, run(), None).await.unwrap();
    assert_eq!(
        sh(&world.repo(), "sed -n '1p; 2p; $p' a; cat new; ls"),
        "theirs\r\n2\r\nours\r\nnew\r\na\nnew\n"
    );
}

#[tokio::test]
async fn apply_finds_an_edit_that_is_here_already_though_the_run_gave_its_line_another_end() {
    let world = World::new(r"sed -i 's/$/\r/' a");
    let results = world.results_of("sed -i '1s/.*/same/' a").await;
    sh(&world.repo(), "sed -i '1s/1/same/' a");
    assert_eq!(results.apply(&world.checkout().await, run(), None).await.unwrap(), []);
}

#[tokio::test]
async fn work_comes_home_to_a_checkout_that_has_dropped_the_commit_that_it_began_from() {
    let world = World::new("echo c > c; git add c; git commit -qm second");
    let start = world.snapshot().await;
    let latest = world.attempt(&start, "echo new > new", &RULES).await.unwrap().files;
    sh(
        &world.repo(),
        "git reset -q --hard HEAD~; git reflog expire --expire=now --all; git gc -q --prune=now",
    );
    let checkout = world.checkout().await;
    let results = Results::download(start, latest, Some(&checkout), &world.blobs).await.unwrap();
    results.apply(&checkout, run(), None).await.unwrap();
    results.fetch(&checkout, "theirs", "run", Timestamp(0)).await.unwrap();
    assert_eq!(sh(&world.repo(), "ls; git log --format=%s theirs~"), "a\nb\nnew\nsecond\nfirst\n");
}
