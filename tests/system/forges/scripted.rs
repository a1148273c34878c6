//! What takes a scripted forge: counting requests, outages, limits, and what only one forge has.

use std::sync::Arc;

use hexfleet_forge::{
    CheckState, Error, Forge, KINDS, Login, Merging, NewPull, Page, Poller, Repository, Verdict,
};
use hexfleet_kernel::delivery::{Delivered, PullRequest, PullState};
use hexfleet_kernel::run::PollOrder;
use hexfleet_protocol::now;
use serde_json::json;

use super::{Scene, assert_denied, assert_refused, granted, new_pull, sh};
use crate::rig::{
    Ci, Hosted, Hosting, Mock, Says, Site, assert_mentions, block_on, shared_machine,
};

pub(super) fn on_both(test: impl Fn(&Scene)) {
    let _machine = shared_machine();
    test(&Scene::on(Hosting::github(), "app"));
    test(&Scene::on(Hosting::gitlab(), "nested/group/app"));
}

#[test]
fn a_quiet_poll_costs_nothing_even_after_a_rename_and_sees_the_next_change() {
    on_both(|scene| {
        let (forge, mock) = (&scene.forge, scene.hosting.mock());
        let (pull, tip) = scene.propose("hex/a", "new");
        scene.hosted.set_status(tip.as_str(), "ci", Ci::Pending, "");
        scene.hosted.review("colleague", pull.number, Says::Approve, "Fine", &[]);
        scene.hosted.rename("heirs/app");
        let poll = || {
            let reviews = scene.ok(forge.reviews(pull.number));
            (scene.ok(forge.pull(pull.number)), scene.states_on(&tip), reviews)
        };
        let (first, before) = (poll(), mock.traffic());
        assert_eq!(poll(), first);
        let after = mock.traffic();
        assert_eq!((after.counted, after.graphql), (before.counted, 0));
        let expected = if scene.hosting.kind() == "github" { 4 } else { 6 };
        assert_eq!(after.requests - before.requests, expected);

        scene.hosted.set_status(tip.as_str(), "ci", Ci::Success, "");
        assert_eq!(poll().1, [("ci".to_owned(), CheckState::Passed)]);
    });
}

#[test]
fn a_list_that_outgrows_a_remembered_page_is_read_whole() {
    on_both(|scene| {
        let (pull, _) = scene.propose("hex/a", "new");
        let page = Page::Pull(pull.number);
        for count in 1..=101 {
            scene.ok(scene.forge.add_comment(page, &count.to_string()));
            if count >= 100 {
                let comments = scene.ok(scene.forge.comments(page));
                assert_eq!(
                    (comments.len(), &comments[count - 1].body),
                    (count, &count.to_string())
                );
            }
        }
    });
}

#[test]
fn an_outage_and_a_rate_limit_say_when_to_try_again() {
    on_both(|scene| {
        let (forge, mock) = (&scene.forge, scene.hosting.mock());
        mock.fail(2);
        assert!(matches!(scene.error(forge.branch("main")), Error::Unavailable { .. }));
        assert!(matches!(scene.error(forge.access()), Error::Unavailable { .. }));
        assert!(scene.ok(forge.branch("main")).is_some());
        assert_eq!(forge.is_low_until(), None);

        mock.limit(1, 600);
        scene.ok(forge.issues("agent"));
        let low_until = forge.is_low_until().unwrap();
        assert!((400..=600).contains(&low_until.since(now()).as_secs()));
        let limited = scene.error(forge.access());
        assert!(matches!(limited, Error::Limited { until, .. } if until == low_until), "{limited}");

        mock.limit(0, 0);
        assert_eq!(scene.ok(forge.access()), granted());
        assert_eq!(forge.is_low_until(), None);
    });
}

#[test]
fn a_merge_queue_is_joined_and_never_passed() {
    on_both(|scene| {
        scene.hosting.mock().configure(&scene.hosted, json!({ "merge_queue": true }));
        let (pull, tip) = scene.propose("hex/a", "new");
        for _ in 0..2 {
            assert_eq!(scene.ok(scene.client_of("owner").merge(&pull, &tip)), Merging::Scheduled);
        }
        assert_eq!(scene.hosted.pulls()[0].state, "open");
    });
}

#[test]
fn a_commit_that_a_merge_queue_throws_out_is_not_put_in_again() {
    on_both(|scene| {
        let (mock, hosted) = (scene.hosting.mock(), &scene.hosted);
        mock.configure(hosted, json!({ "merge_queue": true }));
        let (pull, tip) = scene.propose("hex/a", "new");
        let (number, url) = (pull.number, pull.url);
        let request =
            PullRequest { number, url, auto_merge: false, not_merged: None, notes: vec![] };
        let delivered = Delivered {
            branch: "hex/a".to_owned(),
            commit: tip.clone(),
            tip,
            target: "main".to_owned(),
            pull_request: Some(request),
            merged: false,
            state: Some(PullState::Open),
        };
        let mut order = PollOrder {
            delivered,
            replies: Vec::new(),
            known: None,
            may_merge: true,
            is_under_repair: false,
        };
        // Each poll has a new poller, as after a restart, so only the journaled status remembers.
        let mut times_queued_after_polls = || {
            for _ in 0..3 {
                let mut poller = Poller::new(scene.client_of("bot"));
                let poll = scene.runtime.block_on(poller.poll(&order, || true));
                order.known = Some(Arc::new(poll.status.unwrap()));
            }
            assert_mentions(order.known.as_ref().unwrap().refusal.as_ref().unwrap(), &["queue"]);
            mock.times_queued(hosted, number)
        };
        assert_eq!(times_queued_after_polls(), 1);
        mock.dequeue(hosted, number);
        assert_eq!(times_queued_after_polls(), 1);
        scene.push("hex/a", "new", "mended");
        assert_eq!(times_queued_after_polls(), 2);
    });
}

#[test]
fn an_admins_token_merges_at_github_only_once_it_is_known_that_there_is_no_queue() {
    let _machine = shared_machine();
    let scene = Scene::on(Hosting::github(), "app");
    let (mock, forge) = (scene.hosting.mock(), scene.client_of("owner"));
    let (pull, tip) = scene.propose("hex/a", "new");
    let error_with = |fault| {
        mock.configure(&scene.hosted, json!({ "merge_queue": true, "graphql_fault": fault }));
        scene.error(forge.merge(&pull, &tip))
    };
    assert!(matches!(error_with("limit"), Error::Limited { .. }));
    assert!(matches!(error_with("older_limit"), Error::Limited { .. }));
    assert!(matches!(error_with("crash"), Error::Unavailable { .. }));
    assert_mentions(&error_with("forbidden").to_string(), &["not accessible"]);
    assert_eq!(scene.hosted.pulls()[0].state, "open");

    mock.configure(&scene.hosted, json!({ "merge_queue": false, "graphql_fault": "old_server" }));
    assert_eq!(scene.ok(forge.merge(&pull, &tip)), Merging::Merged);
}

#[test]
fn a_merge_at_github_tries_each_method_and_again_if_its_target_has_just_moved() {
    let _machine = shared_machine();
    let scene = Scene::on(Hosting::github(), "app");
    let (pull, tip) = scene.propose("hex/a", "new");
    scene.hosted.merge_only_by(&[]);
    assert_refused(scene.ok(scene.forge.merge(&pull, &tip)), "Merge commits are not allowed");
    scene.hosted.merge_only_by(&["rebase"]);
    // The first call has five tries, and the second loses only one.
    scene.hosting.mock().configure(&scene.hosted, json!({ "lost_races": 6 }));
    assert_refused(scene.ok(scene.forge.merge(&pull, &tip)), "Base branch was modified");
    assert_eq!(scene.ok(scene.forge.merge_when_ready(&pull, &tip)), Merging::Merged);
}

#[test]
fn of_check_runs_with_one_name_the_latest_of_each_workflow_event_and_app_counts() {
    let _machine = shared_machine();
    let scene = Scene::on(Hosting::github(), "app");
    let tip = scene.push("hex/a", "new", "text");
    let fine_grained = scene.client(Mock::FINE_GRAINED);
    let passed_and_failed = |forge: &dyn Forge| {
        let checks = scene.ok(forge.checks(&tip));
        [CheckState::Passed, CheckState::Failed]
            .map(|state| checks.iter().filter(|check| check.state == state).count())
    };
    for (mut run, state, expected, of_actions) in [
        (json!({}), Ci::Failure, [0, 1], [0, 1]),
        (json!({}), Ci::Success, [1, 0], [1, 0]),
        (json!({}), Ci::Failure, [0, 1], [0, 1]),
        (json!({ "workflow": 2 }), Ci::Success, [1, 1], [1, 1]),
        (json!({ "event": "pull_request" }), Ci::Success, [2, 1], [2, 1]),
        (json!({ "app": "other-ci" }), Ci::Failure, [2, 2], [2, 1]),
        (json!({ "app": "third-ci" }), Ci::Success, [3, 2], [2, 1]),
        (json!({ "app": "other-ci" }), Ci::Success, [4, 1], [2, 1]),
    ] {
        (run["name"], run["state"]) = (json!("test"), json!(state));
        scene.hosting.mock().add_check_run(&scene.hosted, tip.as_str(), run.clone());
        assert_eq!(passed_and_failed(&*scene.forge), expected, "{run}");
        assert_eq!(passed_and_failed(&*fine_grained), of_actions, "{run}");
    }
}

#[test]
fn at_gitlab_someone_who_is_no_reviewer_can_ask_for_changes_until_they_approve() {
    let _machine = shared_machine();
    let scene = Scene::on(Hosting::gitlab(), "app");
    scene.hosting.mock().configure(&scene.hosted, json!({ "adds_reviewers": false }));
    let (pull, _) = scene.propose("hex/a", "new");
    scene.hosted.review("colleague", pull.number, Says::Changes, "Mend it", &[]);
    let reviews = scene.ok(scene.forge.reviews(pull.number));
    let seen: Vec<_> =
        reviews.iter().map(|it| (&*it.author.login, it.verdict, &*it.body)).collect();
    assert_eq!(seen, [("colleague", Verdict::AsksForChanges, "Mend it")]);
    scene.hosted.review("colleague", pull.number, Says::Approve, "", &[]);
    assert_eq!(scene.ok(scene.forge.reviews(pull.number)), []);
}

#[test]
fn at_gitlab_a_group_is_asked_for_a_review_as_its_members() {
    let _machine = shared_machine();
    let scene = Scene::on(Hosting::gitlab(), "app");
    let (pull, _) = scene.propose("hex/a", "new");
    let reviewers = ["owner", "team/peers"].map(str::to_owned);
    scene.ok(scene.forge.request_reviews(pull.number, &reviewers));
    assert_eq!(scene.hosted.pulls()[0].reviewers, ["colleague", "owner"]);
}

#[test]
fn without_auto_merge_only_a_ready_pull_request_merges() {
    on_both(|scene| {
        let settings = json!({ "auto_merge": false, "ruleset": true, "methods": ["squash"] });
        scene.hosting.mock().configure(&scene.hosted, settings);
        scene.hosted.protect(&["ci"]);
        assert!(scene.ok(scene.forge.is_protected("main")));
        let (pull, tip) = scene.propose("hex/a", "new");
        assert_refused(scene.ok(scene.forge.merge_when_ready(&pull, &tip)), "refuses auto-merge");
        scene.hosted.set_status(tip.as_str(), "ci", Ci::Success, "");
        assert_eq!(scene.ok(scene.forge.merge_when_ready(&pull, &tip)), Merging::Merged);
    });
}

#[test]
fn a_thread_shows_when_it_is_resolved_or_outdated() {
    on_both(|scene| {
        let (pull, _) = scene.propose("hex/a", "new");
        scene.hosted.review("colleague", pull.number, Says::Changes, "", &[("new", 2, "Why?")]);
        scene.hosting.mock().resolve_threads(&scene.hosted, pull.number);
        scene.push("hex/a", "new", "other");
        let thread = scene.ok(scene.forge.threads(pull.number)).remove(0);
        assert_eq!((thread.is_resolved, thread.is_outdated, thread.line), (true, true, Some(2)));
    });
}

#[test]
fn a_fine_grained_token_is_probed_and_reads_jobs_in_the_place_of_check_runs() {
    let _machine = shared_machine();
    let scene = Scene::on(Hosting::github(), "app");
    let read_only = scene.ok(scene.client(Mock::FINE_GRAINED_READ_ONLY).access());
    assert_denied(&read_only.push, "`contents: write`");
    assert_denied(&read_only.open_pull, "`pull requests: write`");
    let forge = scene.client(Mock::FINE_GRAINED);
    assert_eq!(scene.ok(forge.access()), granted());

    let tip = scene.push("hex/a", "new", "text");
    scene.hosted.finish_job(tip.as_str(), Ci::Failure, "It broke");
    let checks = scene.ok(forge.checks(&tip));
    assert_eq!(checks, scene.ok(scene.forge.checks(&tip)));
    assert_eq!(scene.ok(forge.log_tail(&checks[0])).unwrap(), "It broke");
    let counted = scene.hosting.mock().traffic().counted;
    scene.ok(forge.checks(&tip));
    assert_eq!(scene.hosting.mock().traffic().counted, counted);
}

#[test]
fn an_apps_token_is_shared_and_made_anew_when_it_is_due_or_refused() {
    let _machine = shared_machine();
    let scene = Scene::on(Hosting::github(), "app");
    let (hosting, mock) = (&scene.hosting, scene.hosting.mock());
    hosting.repository("second", scene.clone.path());
    let login = mock.install_app("write", 3600);
    let forge = hosting.client("team/app", login.clone());
    assert_eq!(scene.ok(forge.access()), granted());
    scene.push_to(&scene.url_by(&*forge), "hex/a", "new", "text");
    scene.ok(forge.open_pull(&new_pull("hex/a")));
    scene.ok(hosting.client("team/second", login.clone()).branch("main"));
    assert_eq!(mock.traffic().app_tokens, 1);

    mock.revoke_app_tokens();
    assert_eq!(scene.ok(forge.pull(1)).state, PullState::Open);
    assert_eq!(mock.traffic().app_tokens, 2);
    let elsewhere = hosting.client("strangers/app", login.clone());
    assert_denied(&scene.ok(elsewhere.access()).push, "not installed");

    let as_app =
        |private_key| hosting.client("team/app", Login::App { id: "42".into(), private_key });
    let escaped = mock.app_key_in_pkcs8().replace('\n', "\\n");
    assert_eq!(scene.ok(as_app(escaped).access()), granted());

    // The same App with another key gets none of the tokens that the first key has bought.
    let brief = hosting.client("team/app", mock.install_app("read", 60));
    assert_ne!(scene.url_by(&*brief), scene.url_by(&*brief));
    assert_denied(&scene.ok(brief.access()).push, "`contents: write`");
    assert_denied(&scene.ok(hosting.client("team/third", login).access()).push, "does not accept");
}

#[test]
fn gitlab_carries_out_no_text_and_its_merged_results_count_for_their_own_head() {
    let _machine = shared_machine();
    let scene = Scene::on(Hosting::gitlab(), "app");
    let (forge, body) = (&scene.forge, "```\n/close\n```");
    let tip = scene.push("hex/a", "new", "text");
    let pull = scene.ok(forge.open_pull(&NewPull { body, ..new_pull("hex/a") }));
    scene.ok(forge.add_comment(Page::Pull(pull.number), body));
    scene.hosted.review("colleague", pull.number, Says::Changes, "", &[("new", 1, "Why?")]);
    scene.ok(forge.reply(pull.number, &scene.ok(forge.threads(pull.number))[0], body));
    assert_eq!(scene.hosted.pulls()[0].state, "open");

    let result = scene.hosting.mock().merged_result(&scene.hosted, pull.number);
    scene.hosted.finish_job(&result, Ci::Failure, "It broke");
    assert_eq!(scene.states_on(&tip), [(Hosted::JOB.to_owned(), CheckState::Failed)]);
    assert_eq!(scene.states_on(&scene.push("hex/a", "new", "mended")), []);
}

#[test]
fn the_scripted_forges_keep_a_plain_writer_off_a_protected_branch() {
    on_both(|scene| {
        scene.hosted.protect(&[]);
        let url = scene.hosted.url_as("bot");
        let push = format!("git commit -q --allow-empty -m More; ! git push {url} main 2>&1");
        assert_mentions(&sh(&scene.clone, &push), &["Protected branch"]);
        let tip = scene.push("main", "new", "text");
        assert_eq!(scene.ok(scene.forge.branch("main")).unwrap().tip, tip);
    });
}

fn clients_at(site: &Site) -> impl Iterator<Item = Box<dyn Forge>> {
    let repository = Repository { api: format!("{}/api", site.url()), path: "team/app".to_owned() };
    KINDS
        .iter()
        .map(move |kind| kind.client(repository.clone(), Login::Token("dummy".into())).unwrap())
}

#[test]
fn an_answer_that_is_not_the_forges_is_never_a_no_nor_a_success() {
    let _machine = shared_machine();
    let commit = "a".repeat(40).parse().unwrap();
    for answer in ["<html>Sign in</html>", "", "{}", "[{}]"] {
        let site = Site::saying(200, answer);
        for forge in clients_at(&site) {
            let mut errors = block_on(async {
                vec![
                    forge.is_protected("main").await.err(),
                    forge.branch("main").await.err(),
                    forge.pulls_from("hex/a").await.err(),
                    forge.open_pull(&new_pull("hex/a")).await.err(),
                    forge.reviews(1).await.err(),
                    forge.checks(&commit).await.err(),
                ]
            });
            if answer != "{}" {
                errors.push(block_on(forge.add_comment(Page::Pull(1), "text")).err());
            }
            for error in errors {
                let kind = forge.kind();
                assert!(
                    matches!(error, Some(Error::Unreadable { .. })),
                    "{kind}, {answer}: {error:?}"
                );
            }
        }
    }
}

#[test]
fn no_redirect_or_link_takes_the_token_to_another_origin() {
    let _machine = shared_machine();
    let other = Site::saying(200, "[]");
    let elsewhere = format!("{}/api/next", other.url());
    let site = Site::with_headers(move |asked| {
        if asked.line.starts_with("POST") {
            (307, format!("location: {elsewhere}\r\n"), Vec::new())
        } else if asked.line.ends_with("&page=1") {
            (200, format!("link: <{elsewhere}>; rel=\"next\"\r\n"), b"[]".into())
        } else {
            (200, String::new(), b"[]".into())
        }
    });
    for forge in clients_at(&site) {
        let error = block_on(forge.add_comment(Page::Issue(1), "text")).unwrap_err();
        assert_mentions(&error.to_string(), &["redirects to", &other.url()]);
        assert_eq!(block_on(forge.issues("agent")).unwrap(), []);
        assert!(site.asked().last().unwrap().line.ends_with("&page=2"));
    }
    assert!(other.asked().is_empty());
}
