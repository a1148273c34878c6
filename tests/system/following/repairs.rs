//! `--follow`.

use super::*;

const THREAD: [(&str, u64, &str); 1] = [("notes.txt", 1, "Name it better")];

/// CI goes red, a colleague asks for a change and causes a conflict. `between` runs at each stage.
fn see_through(scene: &Scene, run: &str, mut between: impl FnMut()) {
    let Scene { project, hosted, .. } = scene;
    let head = scene.head_after(run, 0);
    let HostedPull { number, branch, .. } = hosted.pulls().remove(0);
    hosted.review("outsider", number, Says::Comment, "OUTSIDER", &[]);
    hosted.review("owner", number, Says::Draft, "UNSENT", &[]);
    hosted.set_status(&head, "ci", Ci::Failure, "THE-LOG");
    between();

    scene.head_after(run, 1);
    scene.colleague_pushes(&branch, "touch theirs");
    hosted.review("colleague", number, Says::Changes, "Nearly there.", &THREAD);
    project.status_when(run, |status| status["following"]["repairing"].is_string());
    between();

    scene.head_after(run, 2);
    between();
    scene.colleague_pushes("main", "echo theirs > notes.txt");
    project.status_when(run, |status| status["following"]["repairing"].is_string());
    between();

    let head = scene.head_after(run, 3);
    hosted.review("colleague", number, Says::Approve, "", &[]);
    hosted.set_status(&head, "ci", Ci::Success, "");
    between();

    let ended = project.wait(run, 0);
    assert_eq!(
        json!([ended["delivered"]["state"], ended["delivered"]["merged"]]),
        json!(["merged", true])
    );
    assert_eq!(Vec::from_iter(hosted.pulls().into_iter().map(|pull| pull.state)), ["merged"]);
    assert_eq!(
        scene.at("main", "ls; sort notes.txt"),
        "mended\nnotes.txt\nrenamed\ntheirs\nours\ntheirs\n"
    );
    let comments = hosted.all_comments(number);
    let count = |words: &str| comments.iter().filter(|comment| comment.contains(words)).count();
    assert_eq!([count("It has a better name."), count("<!-- hexfleet")], [1, 2], "{comments:#?}");
}

fn locally(hosting: Hosting) {
    let _machine = shared_machine();
    let scene = Scene::local(hosting);
    scene.hosted.protect(&["ci"]);
    see_through(&scene, &scene.follow("merge", "echo ours > notes.txt"), || ());

    let outcomes = &scene.project.json(&["usage"])["outcomes"];
    let total = &outcomes["total"];
    assert_eq!(json!([total["merged"], total["untouched"]]), json!([1, 0]), "{outcomes:#}");
}

#[test]
fn a_local_run_mends_its_pull_request_and_merges_it_on_gitea() {
    locally(Hosting::gitea());
}

#[test]
fn a_local_run_mends_its_pull_request_and_merges_it_on_github() {
    locally(Hosting::github());
}

#[test]
fn a_local_run_mends_its_pull_request_and_merges_it_on_gitlab() {
    locally(Hosting::gitlab());
}

#[test]
fn the_real_claude_mends_all_three_on_gitea_though_the_coordinator_is_killed_at_each_stage() {
    let _machine = shared_machine();
    let does = |phrase: &str, shell: &str, said: &str| json!({ "match": phrase, "steps": [{ "shell": shell }, { "text": said }] });
    let model = Model::start(&json!([
        does("has left conflicts", "printf 'ours\\ntheirs\\n' > notes.txt", "Resolved."),
        does("Name it better", "touch renamed", "Done.\nREPLY 2: It has a better name."),
        does("THE-LOG", "touch mended", "Mended."),
        does("THE-TASK", "echo ours > notes.txt", "FIRST-WORDS"),
    ]));
    let hosting = Hosting::gitea();
    let mut fleet = fleet_at(&hosting);
    let _runner = fleet.agent_runner("only", &[]);
    let scene = Scene::on(&fleet, hosting);
    scene.project.write("../.config/hex/config.yaml", model.config() + "defaults: {role: claude}");
    scene.hosted.protect(&["ci"]);

    let run = scene.follow("merge", "THE-TASK");
    scene.project.status_when(&run, |status| status["children"][0].is_object());
    let mut kill = || {
        fleet.coordinator.kill();
        fleet.restart_coordinator();
    };
    kill();
    see_through(&scene, &run, kill);

    let earlier = shown(&model.last_request("has left conflicts"), "assistant");
    assert_mentions(&earlier, &["FIRST-WORDS", "Mended.", "It has a better name."]);
    let everything = json!(model.requests()).to_string();
    for unseen in ["OUTSIDER", "UNSENT", &scene.hosting.token("bot")] {
        assert!(!everything.contains(unseen), "{unseen}");
    }
}

#[test]
fn a_check_that_is_red_on_the_target_is_not_ours_and_a_renamed_repository_keeps_its_pull_request() {
    let _machine = shared_machine();
    let scene = Scene::local(Hosting::gitea());
    let Scene { project, hosted, .. } = &scene;
    hosted.set_status(project.sh("git rev-parse main").trim(), "lint", Ci::Failure, "");
    let run = scene.follow("pr", "touch new");
    hosted.set_status(&scene.head_after(&run, 0), "lint", Ci::Failure, "THE-LOG");
    let status =
        project.status_when(&run, |status| status["following"]["checks"] == "failed_on_target");
    assert_mentions(text(&status["waiting_for"]), &["someone to merge", "lint is red on main too"]);

    hosted.rename("team/other");
    hosted.set_status(&scene.head_after(&run, 0), "ci", Ci::Failure, "THE-LOG");
    scene.head_after(&run, 1);
    hosted.merge(hosted.pulls()[0].number);
    assert_mentions(
        text(&project.wait(&run, 0)["delivered"]["pull_request"]["url"]),
        &["/team/other/"],
    );
    assert_eq!(project.json(&["usage"])["outcomes"]["total"]["untouched"], 1);
}

#[test]
fn an_outage_is_waited_out_and_a_closed_pull_request_or_a_deleted_branch_ends_the_run() {
    let _machine = shared_machine();
    let hosting = Hosting::github();
    let fleet = fleet_at(&hosting);
    let _runner = fleet.quick_runner("only", "2");
    let scene = Scene::on(&fleet, hosting);
    let Scene { project, hosted, hosting } = &scene;

    // The first requests after the agent's work are git's.
    let outage =
        format!("touch new; curl -s -d '{{\"times\": 2}}' http://{}/-/fail", hosting.host());
    let closed = scene.follow("pr", &outage);
    scene.head_after(&closed, 0);
    hosting.mock().fail(1000);
    project.status_when(&closed, |status| status["waiting_for"].to_string().contains("503"));
    hosting.mock().fail(0);
    hosted.close(hosted.pulls()[0].number);
    let ended = project.wait(&closed, 1);
    assert_mentions(text(&ended["why"]), &["closed without being merged"]);
    assert_eq!(ended["delivered"]["state"], "closed");

    let deleted = scene.follow("pr", "touch other");
    scene.head_after(&deleted, 0);
    hosted.delete_branch(&hosted.pulls()[1].branch);
    assert_mentions(text(&project.wait(&deleted, 1)["why"]), &["was deleted"]);
}

#[test]
fn the_end_of_a_pull_request_that_nobody_follows_is_known() {
    let _machine = shared_machine();
    let hosting = Hosting::gitlab();
    let fleet = fleet_at(&hosting);
    let _runner = fleet.quick_runner("only", "2");
    for scene in [Scene::on(&fleet, hosting), Scene::local(Hosting::gitlab())] {
        let Scene { project, hosted, .. } = &scene;
        let runs = ["touch one", "touch two"].map(|script| scene.deliver("pr", script, 0));
        assert_eq!(runs[0]["delivered"]["state"], "open");
        let pulls = hosted.pulls();
        hosted.merge(pulls[0].number);
        hosted.close(pulls[1].number);
        for (run, state) in runs.iter().zip(["merged", "closed"]) {
            project
                .status_when(text(&run["run_id"]), |status| status["delivered"]["state"] == state);
        }
        let outcomes = &project.json(&["usage"])["outcomes"];
        assert_eq!(outcomes["total"]["merged_share"], 0.5, "{outcomes:#}");
    }
}

#[test]
fn a_repair_that_takes_work_away_is_not_pushed() {
    let _machine = shared_machine();
    let scene = Scene::local(Hosting::github());
    let Scene { project, hosted, .. } = &scene;
    for (script, why) in [
        ("git reset -q --hard HEAD^; touch other", "would undo what the branch has in theirs"),
        ("git rm -q new theirs", "no change to its target"),
    ] {
        let run = scene.follow("pr", "touch new");
        let first = scene.head_after(&run, 0);
        scene.colleague_pushes(&hosted.pulls().pop().unwrap().branch, "touch theirs");
        let head = eventually("their commit", || {
            hosted.pulls().pop().map(|pull| pull.head).filter(|head| *head != first)
        });
        hosted.set_status(&head, "ci", Ci::Failure, &format!("SCRIPT: {script}"));
        let status = project.status_when(&run, |status| status["question"].is_string());
        assert_mentions(text(&status["question"]), &[why]);
        assert_eq!(hosted.pulls().pop().unwrap().head, head);
        project.hexfleet(&["cancel", &run]).exits(0);
    }
}

#[test]
fn a_story_starts_from_its_needs_as_they_were_merged() {
    let _machine = shared_machine();
    let scene = Scene::local(Hosting::github());
    let Scene { project, hosted, .. } = &scene;
    project.write(".hex/backlog/one.md", "---\ngraph: g\n---\ntouch one unwanted\n");
    project.write(".hex/backlog/two.md", "---\ngraph: g\nneeds: [one]\n---\nls > two\n");
    let drive = project.json(&[
        "drive",
        "--all",
        "--deliver",
        "pr",
        "--follow",
        "--no-baseline",
        "--detach",
    ]);
    let first = eventually("the first pull request", || hosted.pulls().pop());
    hosted.set_status(&first.head, "ci", Ci::Failure, "SCRIPT: rm unwanted");
    eventually("its repair", || (hosted.pulls()[0].head != first.head).then_some(()));
    hosted.merge(first.number);
    let second = eventually("the second", || hosted.pulls().into_iter().nth(1));
    assert_eq!(
        (&*second.base, scene.at(&second.branch, "cat two")),
        ("main", "notes.txt\none\ntwo\n".to_owned())
    );
    hosted.merge(second.number);
    let stories = &project.wait(text(&drive["run_id"]), 0)["stories"];
    assert_eq!(each(&each(stories, "delivered"), "state"), json!(["merged", "merged"]));
}
