//! Whose token goes where, and what is found out about it before any agent works.

use hexfleet_forge::Login;

use super::*;

#[test]
fn a_token_that_may_not_write_is_refused_before_any_agent_works() {
    let _machine = shared_machine();
    for hosting in [Hosting::gitea(), Hosting::github(), Hosting::gitlab()] {
        let mut scene = Scene::local(hosting.clone());
        scene.project = scene.project.with(hosting.token_name(), &hosting.token("outsider"));
        let said = scene.project.refusal(&["run", "g", "--deliver", "pr", "-p", "touch worked"]);
        assert_mentions(&said, &["push"]);
        assert!(!scene.project.root().join("worked").exists());
    }
}

#[test]
fn a_fleet_uses_its_owners_secret_over_https_whatever_form_origin_has() {
    let _machine = shared_machine();
    let (fleet, hosting) = (Fleet::start(), Hosting::gitea());
    let _runner = fleet.quick_runner("only", "2");
    let scene = Scene::on(&fleet, hosting);
    let Scene { project, hosting, hosted } = &scene;
    with_agent(project, &own_forges(hosting));
    let set_token = |user| {
        project.sh(&format!("echo {} | $HEXFLEET secret set GITEA_TOKEN", hosting.token(user)))
    };
    project.sh(
        "git config core.sshCommand false; git remote set-url origin git@127.0.0.1:team/app.git",
    );

    set_token("outsider");
    let refused = project.status(text(&scene.deliver("pr", "touch new", 1)["run_id"]));
    assert_mentions(text(&refused["why"]), &["none was begun", "push"]);
    assert_eq!(refused["attempts"], 0);

    set_token("bot");
    assert_eq!(scene.deliver("pr", "touch new", 0)["delivered"]["state"], "open");
    project.sh(&format!("git remote set-url origin {}", hosted.url().replace("://", "://sam@")));
    assert_eq!(scene.deliver("pr", "touch other", 0)["delivered"]["state"], "open");

    hosted.open_issue("colleague", "THE-STORY", "Do it.", &["hexfleet"]);
    project.write(".hex/config.yaml", "backlog: {label: hexfleet}");
    assert_mentions(&project.sh("$HEXFLEET backlog"), &["THE-STORY"]);
}

#[test]
fn a_repositorys_config_cannot_send_a_token_anywhere() {
    let _machine = shared_machine();
    let scene = Scene::local(Hosting::github());
    with_agent(&scene.project, "");
    scene.project.write(".hex/config.yaml", own_forges(&scene.hosting));
    let said = scene.project.refusal(&["run", "g", "--deliver", "pr", "-p", "touch new"]);
    assert_mentions(&said, &["forges", "config.yaml"]);
    assert_eq!(scene.hosting.mock().traffic().requests, 0);
}

#[test]
fn an_imported_run_cannot_send_a_token_to_the_api_that_another_has_named() {
    let _machine = shared_machine();
    let scene = Scene::local(Hosting::github());
    let Scene { project, hosting, hosted } = &scene;
    let run = scene.deliver("pr", "touch new", 0);
    let (run, file) = (text(&run["run_id"]), project.home().join("run.hexrun"));
    project.json(&["export", run, "--output", file.to_str().unwrap()]);
    hosted.merge(1);

    let colleague = Project::new().with(hosting.token_name(), &hosting.token("colleague"));
    let before = hosting.mock().traffic().requests;
    colleague.json(&["import", file.to_str().unwrap()]);
    assert_eq!(colleague.status(run)["delivered"]["state"], "open");
    assert_eq!(hosting.mock().traffic().requests, before);
    assert_eq!(project.status(run)["delivered"]["state"], "merged");
}

#[test]
fn a_github_app_delivers_and_follows_with_tokens_that_it_makes() {
    let _machine = shared_machine();
    let hosting = Hosting::github();
    let Login::App { id, private_key } = hosting.mock().install_app("write", 3600) else {
        panic!("an App has a key");
    };
    let forge = named(&hosting);
    let env = [
        ("HEXFLEET_FORGE", &*forge),
        ("GITHUB_APP_ID", &id),
        ("GITHUB_APP_PRIVATE_KEY", &private_key),
    ];
    let fleet = Fleet::with_env("", &env);
    let _runner = fleet.quick_runner("only", "2");
    let scene = Scene::on(&fleet, hosting);
    let run = scene.follow("pr", "env | grep -c GITHUB_APP > seen");
    scene.head_after(&run, 0);
    scene.hosting.mock().revoke_app_tokens();
    scene.hosted.merge(scene.hosted.pulls()[0].number);
    scene.project.wait(&run, 0);
    assert_eq!(scene.at("main", "cat seen"), "0\n");
}
