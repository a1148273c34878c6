use super::*;

#[tokio::test]
async fn a_checkout_looks_the_same_on_a_runner() {
    let conflict = "git checkout -qb side; echo side > b; git commit -qam side; git checkout -q main; \
                    echo main > b; git commit -qam main; git merge side || git branch -qD side";
    let cases = [
        "echo staged >> a; git add a; echo unstaged >> a; echo new > 'odd \"é\" name'; git mv b c",
        "chmod +x a; ln -s a link; rm b; mkdir b; echo x > b/x",
        "git tag -am release v1; git checkout -q --detach",
        "echo later > c; git add -N c",
        "echo x > ignored1; git add -f ignored1; echo y > ignored2",
        "git config core.autocrlf true; rm a; git checkout a; printf 'one\\r\\ntwo\\n' > mixed",
        "git commit -q --allow-empty -m second; git clone -q --depth 1 file://$PWD ../shallow; rm -rf .git; mv ../shallow/.git .",
        "git update-index --split-index; echo x >> a; git add a",
        "git worktree add -q ../linked; cd ..; mv repo main; git -C main worktree repair; git -C main worktree move ../linked ../repo",
        conflict,
        "mkdir in out; touch in/x out/x; git add -A; git commit -qm more; git sparse-checkout set in",
        "git update-index --skip-worktree a; git update-index --assume-unchanged b; echo x | tee -a a >> b",
        "echo '* text' > .git/info/attributes; printf 'b\\r\\n' > b; git add b",
        "git config core.filemode false; chmod +x a b",
    ];
    for script in cases {
        let world = World::new(script);
        let look =
            format!("{LOOK}; cksum a; git log -1 --format=%s MERGE_HEAD 2>/dev/null || true")
                .replace("--all", "");
        let files = world.snapshot().await;
        assert_eq!(world.seen_elsewhere(&files, &look).await, sh(&world.repo(), &look), "{script}");
    }
}

#[tokio::test]
async fn a_repository_needs_no_commit_and_may_use_sha256() {
    let sha256 = "rm -rf .git; git init -q -b trunk --object-format=sha256; echo a > a; git add a";
    for script in ["", "echo a > a; git add a; echo b > b", sha256] {
        let world = World::bare(script);
        let look = "git status --short --branch";
        assert_eq!(
            world.seen_elsewhere(&world.snapshot().await, look).await,
            sh(&world.repo(), look),
            "{script}"
        );
    }
}

#[tokio::test]
async fn ignored_and_excluded_files_stay_home_unless_kept() {
    let world = World::new(
        "echo private > .git/info/exclude; touch private ignored1; mkdir ignored2; touch ignored2/x",
    );
    let files = world
        .checkout()
        .await
        .snapshot(None, &["ignored2".to_owned()], &[], &world.blobs)
        .await
        .unwrap()
        .files;
    assert_eq!(
        world.seen_elsewhere(&files, "ls . ignored2 | xargs; git status --short").await,
        ".: a b ignored2 ignored2: x\n"
    );
}

#[tokio::test]
async fn an_attempts_commits_and_edits_reach_the_next_runner() {
    let world = World::new("");
    let start = world.snapshot().await;
    let mut workspace = world.restored(&start).await;
    let script = "git checkout -qb topic; echo 1 >> a; git commit -qam one; git commit -q --amend -m two; git gc -q; \
                  echo 2 >> b; git add b; echo 3 >> b; echo x > ignored1; git add -f ignored1; echo y > new";
    sh(&workspace.root(), script);
    let captured = workspace.capture(&RULES, &world.blobs).await.unwrap();

    assert_eq!(
        captured.changes.iter().map(|change| &change.path).collect::<Vec<_>>(),
        ["a", "b", "ignored1", "new"]
    );
    assert_eq!(world.seen_elsewhere(&captured.files, LOOK).await, sh(&workspace.root(), LOOK));
}

#[tokio::test]
async fn a_warm_workspace_is_reset_exactly_but_keeps_ignored_files() {
    let world = World::new("");
    let start = world.snapshot().await;
    let mut workspace = world.restored(&start).await;
    let before = sh(&workspace.root(), LOOK);
    sh(
        &workspace.root(),
        "echo junk >> .gitignore; touch junk ignored1 stray; rm a; git commit -qam lost",
    );

    assert!(workspace.restore(&start, "", &world.blobs).await.unwrap());
    assert_eq!(sh(&workspace.root(), &format!("{LOOK}; ls | xargs")), before + "a b ignored1\n");
}

#[tokio::test]
async fn a_long_chain_of_packs_is_folded() {
    let world = World::new("echo untracked > u");
    let mut files = world.snapshot().await;
    let mut workspace = world.restored(&files).await;
    for round in 0..18 {
        workspace.restore(&files, "", &world.blobs).await.unwrap();
        sh(&workspace.root(), &format!("echo {round} > file{round}"));
        files = workspace.capture(&RULES, &world.blobs).await.unwrap().files;
    }
    assert!(files.snapshot.as_ref().unwrap().packs.len() < 8);
    assert_eq!(
        world.seen_elsewhere(&files, "cat u file0 file17; git log --format=%s").await,
        "untracked\n0\n17\nfirst\n"
    );
}

#[tokio::test]
async fn nothing_that_an_attempt_plants_is_run_or_carried() {
    let world = World::new("");
    let trap = world.dir.path().join("sprung");
    let plant = format!("git config core.fsmonitor 'touch {}'", trap.display());
    let script = format!(
        "git init -q nested; (cd nested; echo x > x; git add x; git -c user.name=T -c user.email=t@t commit -qm x); \
         git add nested 2>/dev/null; (cd nested; {plant}); {plant}; touch .git/hooks/pre-commit"
    );
    let captured = world.attempt(&world.snapshot().await, &script, &RULES).await.unwrap();
    let look = "ls -A nested; git status >/dev/null; test ! -e .git/hooks/pre-commit";
    assert_eq!(world.seen_elsewhere(&captured.files, look).await, "x\n");
    assert!(!trap.exists());
}

#[tokio::test]
async fn a_broken_or_forged_git_folder_costs_only_the_commits() {
    let forge = "git commit -qam edit; path() { echo .git/objects/$(echo $1 | sed 's,..,&/,'); }; \
                 other=$(git commit-tree -m other HEAD^{tree}); cp -f $(path $other) $(path $(git rev-parse HEAD))";
    for damage in [
        "rm -rf .git",
        "echo junk > .git/index",
        "rm -rf .git; ln -s ../../../repo/.git .git",
        forge,
    ] {
        let world = World::new("");
        let captured = world
            .attempt(&world.snapshot().await, &format!("echo edit >> b; {damage}"), &RULES)
            .await
            .unwrap();
        assert!(captured.notes[0].contains(".git is unusable"), "{damage}");
        assert_eq!(
            world.seen_elsewhere(&captured.files, "git log --format=%s; git status --short").await,
            "first\n M b\n"
        );
    }
}

#[tokio::test]
async fn a_read_only_attempt_keeps_only_its_notes() {
    let world = World::new("");
    let script = "echo x >> a; git commit -qam x; mkdir .hex; echo note > .hex/notes";
    let captured = world
        .attempt(&world.snapshot().await, script, &Rules { read_only: true, ..RULES })
        .await
        .unwrap();
    assert_eq!(captured.notes, ["it is read-only, so its edits were undone: a"]);
    assert_eq!(
        world.seen_elsewhere(&captured.files, "git log --format=%s; git status --short").await,
        "first\n?? .hex/\n"
    );
}

#[tokio::test]
async fn a_secret_never_leaves_unless_the_file_held_it_before() {
    let world = World::new("echo hunter22 > fixture");
    let start = world.snapshot().await;
    let secrets = [Secret { name: "KEY".to_owned(), value: "hunter22".to_owned() }];
    let rules = Rules { secrets: &secrets, ..RULES };
    let stored = || fs_err::read_dir(world.dir.path().join("blobs")).unwrap().count();
    let before = stored();

    for (script, expected) in [
        ("head -c 1048572 /dev/zero > big; echo hunter22 >> big", "big"),
        (
            "echo k=hunter22 > env; git add env; git commit -qm x; git rm -q env; git commit -qm y",
            "env",
        ),
        ("git commit -q --allow-empty -m hunter22", "a commit message or a file's name"),
        ("git branch hunter22", "a ref's name or a merge message"),
    ] {
        let result = world.attempt(&start, script, &rules).await;
        assert!(
            matches!(&result, Err(Error::Leak { secret, place }) if secret == "KEY" && place == expected),
            "{script}"
        );
    }
    assert_eq!(stored(), before);
    world.attempt(&start, "echo more >> fixture; echo hunter22 > ignored1", &rules).await.unwrap();
}

#[tokio::test]
async fn what_an_attempt_leaves_half_done_or_set_aside_is_known_and_can_be_finished_elsewhere() {
    let world = World::new("");
    let start = world.snapshot().await;
    let diverge = "git switch -qc side; echo 1 > b; git commit -qam one; echo c > c; git add c; git commit -qm two; git switch -q main; echo 2 > b; git commit -qam other";
    for (script, unfinished, set_aside) in [
        (
            "echo 1 > b; git commit -qam one; git branch same; git branch older HEAD~".to_owned(),
            None,
            "",
        ),
        ("echo 1 > b; git stash -q".to_owned(), None, "refs/stash"),
        (diverge.to_owned(), None, "refs/heads/side"),
        (format!("{diverge}; ! git merge side"), Some("a merge"), "refs/heads/side"),
        (format!("{diverge}; ! git cherry-pick side~"), Some("a cherry-pick"), "refs/heads/side"),
        (
            "echo 1 > b; git stash -q; echo 2 > b; git commit -qam x; ! git stash pop".to_owned(),
            Some("a conflict in b"),
            "refs/stash",
        ),
    ] {
        let git = world.attempt(&start, &script, &RULES).await.unwrap().files.git.unwrap();
        assert_eq!(
            (git.unfinished.as_deref(), &*git.set_aside.join(", ")),
            (unfinished, set_aside),
            "{script}"
        );
    }

    let script = format!("{diverge}; ! git rebase main side; echo 3 > b; git add b");
    let stopped = world.attempt(&start, &script, &RULES).await.unwrap().files;
    assert_eq!(stopped.git.as_ref().unwrap().unfinished.as_deref(), Some("a rebase"));
    let ended = world
        .attempt(&stopped, "GIT_EDITOR=true git rebase --continue", &RULES)
        .await
        .unwrap()
        .files;
    assert_eq!(ended.git.as_ref().unwrap().unfinished, None);
    assert_eq!(
        world.seen_elsewhere(&ended, "git log --format=%s").await,
        "two\none\nother\nfirst\n"
    );
}
