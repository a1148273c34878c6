//! What a poll for triggers costs, and what only GitHub has.

use std::time::Duration;

use hexfleet_forge::{Error, Page};
use hexfleet_protocol::now;
use serde_json::json;

use super::Scene;
use super::scripted::on_both;
use crate::rig::{Hosting, shared_machine};

#[test]
fn a_quiet_poll_is_one_conditional_request_for_each_list_however_much_is_old() {
    on_both(|scene| {
        let (forge, hosted, mock) = (&scene.forge, &scene.hosted, scene.hosting.mock());
        scene.push("old", "old", "text");
        for _ in 0..110 {
            let issue = hosted.open_issue("colleague", "Old", "", &["agent"]);
            hosted.comment_on("colleague", Page::Issue(issue), "Old");
            hosted.open_pull("colleague", "old", "Old", "");
        }
        mock.age(3600);
        let since = now();
        for _ in 0..25 {
            let issue = hosted.open_issue("colleague", "New", "", &["agent"]);
            hosted.label("owner", issue, "other");
        }
        hosted.comment_on("colleague", Page::Issue(1), "New");
        hosted.open_pull("colleague", "old", "New", "");
        let poll = || {
            let before = mock.traffic();
            let found = [
                scene.labellings(since).len(),
                scene.ok(forge.posts_since(since)).len(),
                scene.ok(forge.proposals_since(since)).len(),
            ];
            let after = mock.traffic();
            (found, after.requests - before.requests, after.counted - before.counted)
        };
        let (found, requests, _) = poll();
        assert!(found == [25, 1, 1] && requests <= 3 + 2 * 26 + 1, "{found:?} {requests}");
        // A second change in the same second would not show in the list, so each history is read again.
        std::thread::sleep(Duration::from_millis(1200));
        poll();
        assert_eq!(poll(), ([25, 1, 1], 3, 0));

        for _ in 0..30 {
            hosted.open_pull("colleague", "old", "New", "");
        }
        assert_eq!(poll().0, [25, 1, 31]);
    });
}

#[test]
fn a_github_app_knows_its_bot_and_a_bots_label_is_no_writers() {
    let _machine = shared_machine();
    let scene = Scene::on(Hosting::github(), "app");
    let (hosted, mock, since) = (&scene.hosted, scene.hosting.mock(), now());
    let app = scene.hosting.client(hosted.path(), mock.install_app("write", 3600));
    let own = scene.ok(app.own_account());
    assert_eq!((&*own.login, own.is_bot), ("app[bot]", true));

    let issue = hosted.open_issue("outsider", "An issue", "", &[]);
    hosted.label("app[bot]", issue, "agent");
    scene.ok(app.add_comment(Page::Issue(issue), "Hello"));
    assert_eq!(scene.labellings(since)[0].by, own);
    assert_eq!(scene.ok(app.posts_since(since))[0].author, own);
    for asker in ["bot", "outsider"] {
        assert!(!scene.ok(scene.client_of(asker).may_write(&own)));
    }

    // Without the history, an issue must not pass for one that nobody has edited.
    mock.configure(hosted, json!({ "graphql_fault": "forbidden" }));
    assert!(matches!(scene.error(app.labellings("agent", since)), Error::Refused { .. }));
}
