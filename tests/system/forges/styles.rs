//! Repositories on Gitea that allow no merge commits.

use hexfleet_forge::{KINDS, Login, Merging, Pull, Repository};
use hexfleet_kernel::GitId;
use hexfleet_kernel::delivery::Mergeability;
use serde_json::json;

use super::{Scene, assert_refused, sh};
use crate::rig::{Hosting, Site, block_on, shared_machine};

/// Merges `main` into `hex/a` as a repair does, and settles a conflict for the branch.
fn catch_up(scene: &Scene, pull: &Pull) -> GitId {
    let url = scene.hosted.url_as("colleague");
    let script = format!(
        "git switch -q hex/a; git merge -q -X ours -m Merge main >&2
         git push -q {url} HEAD; git rev-parse HEAD"
    );
    let tip = sh(&scene.clone, &script).trim().parse().unwrap();
    scene.pull_when(pull, |pull| {
        pull.head.as_ref() == Some(&tip) && pull.mergeability == Mergeability::Ready
    });
    tip
}

/// Runs `script` with the forge's `main` as `FETCH_HEAD`.
fn on_main(scene: &Scene, script: &str) -> String {
    sh(&scene.clone, &format!("git fetch -q {} main; {script}", scene.hosted.url_as("bot")))
}

#[test]
fn where_only_a_fast_forward_is_allowed_a_branch_must_first_catch_up() {
    let _machine = shared_machine();
    let scene = Scene::on(Hosting::gitea(), "app");
    scene.hosted.merge_only_by(&["fast-forward-only"]);
    let (pull, tip) = scene.propose("hex/a", "new");
    scene.push("main", "other", "text");
    assert_eq!(scene.ok(scene.forge.merge(&pull, &tip)), Merging::Behind);

    let tip = catch_up(&scene, &pull);
    assert_eq!(scene.ok(scene.forge.merge(&pull, &tip)), Merging::Merged);
    assert_eq!(on_main(&scene, "git rev-parse FETCH_HEAD").trim(), tip.as_str());
}

/// The real Gitea is in this state too briefly for a test to count on it.
#[test]
fn a_branch_that_has_caught_up_is_not_behind_while_its_merge_base_is_stale() {
    let _machine = shared_machine();
    let [head, base, stale] = ["a", "b", "c"].map(|digit| digit.repeat(40));
    let lacking = format!("/commits?sha={base}&not={head}&");
    let pull = json!({
        "number": 1, "html_url": "url", "state": "open", "merged": false, "mergeable": true,
        "head": { "sha": head }, "base": { "sha": base }, "merge_base": stale,
    });
    let site = Site::with_headers(move |asked| {
        let body = match &asked.line {
            line if line.starts_with("POST") => json!(null),
            line if line.contains("/pulls/1") => pull.clone(),
            line if line.contains(&lacking) => json!([]),
            _ => json!({ "default_branch": "main", "default_merge_style": "fast-forward-only" }),
        };
        (200, String::new(), body.to_string().into())
    });
    let gitea = KINDS.iter().find(|kind| kind.name == "Gitea").unwrap();
    let repository = Repository { api: format!("{}/api", site.url()), path: "team/app".to_owned() };
    let forge = gitea.client(repository, Login::Token("dummy".into())).unwrap();
    let merging =
        block_on(async { forge.merge(&forge.pull(1).await?, &head.parse().unwrap()).await });
    assert_eq!(merging.unwrap(), Merging::Merged);
}

#[test]
fn where_only_a_rebase_is_allowed_the_target_stays_linear() {
    let _machine = shared_machine();
    let scene = Scene::on(Hosting::gitea(), "app");
    scene.hosted.merge_only_by(&["rebase"]);
    let (pull, tip) = scene.propose("hex/a", "new");
    scene.push("main", "other", "text");
    assert_eq!(scene.ok(scene.forge.merge(&pull, &tip)), Merging::Merged);
    let script = "git log --format=%s FETCH_HEAD; git ls-tree --name-only FETCH_HEAD";
    assert_eq!(on_main(&scene, script), "Change\nChange\nFirst\nnew\nnotes\nother\n");
}

#[test]
fn a_conflict_that_a_merge_commit_has_resolved_takes_another_style_than_a_rebase() {
    let _machine = shared_machine();
    let scene = Scene::on(Hosting::gitea(), "app");
    scene.hosted.merge_only_by(&["rebase"]);
    let (pull, _) = scene.propose("hex/a", "notes");
    scene.push("main", "notes", "another text");
    let tip = catch_up(&scene, &pull);
    assert_refused(scene.ok(scene.forge.merge(&pull, &tip)), "onflict");

    scene.hosted.merge_only_by(&["rebase", "squash"]);
    assert_eq!(scene.ok(scene.forge.merge(&pull, &tip)), Merging::Merged);
    let script = "git rev-list --count --merges FETCH_HEAD; git show FETCH_HEAD:notes";
    assert_eq!(on_main(&scene, script), "0\none\ntwo\nthree\n");
}
