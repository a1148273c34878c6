//! What starts a run: labels, comments and pull requests, and the webhook that tells of them.

use hexfleet_forge::{
    Author, Error, Labelling, NewPull, Page, is_own_text, is_signed_by_forge, text,
};
use hexfleet_kernel::{GitId, Timestamp};
use hexfleet_protocol::now;

use super::{Scene, new_pull, sh};
use crate::rig::{Hosting, Says, Site, eventually, shared_machine};

impl Scene {
    /// A time that is after all that has happened.
    pub(super) fn begin(&self) -> Timestamp {
        self.hosted.next_second();
        now()
    }

    pub(super) fn labellings(&self, since: Timestamp) -> Vec<Labelling> {
        self.ok(self.forge.labellings("agent", since))
    }

    /// A commit on a new branch that is not pushed.
    fn commit_on(&self, branch: &str, message: &str) -> GitId {
        let script = format!(
            "git switch -qc {branch} main; echo text >{branch}; git add {branch}
             git commit -qm '{message}'; git rev-parse HEAD"
        );
        sh(&self.clone, &script).trim().parse().unwrap()
    }
}

pub(super) fn a_label_is_found_with_who_gave_it_and_when(scene: &Scene) {
    let Scene { forge, hosted, .. } = scene;
    let old = hosted.open_issue("colleague", "Labelled before", "", &["Agent"]);
    let late = hosted.open_issue("outsider", "Labelled later", "Do it", &[]);
    let since = scene.begin();
    assert_eq!(scene.labellings(since), []);

    hosted.comment_on("colleague", Page::Issue(old), "Any news?");
    let born = hosted.open_issue("colleague", "Born with it", "", &["other", "Agent"]);
    hosted.open_issue("colleague", "Not ours", "", &["other"]);
    let closed = hosted.open_issue("colleague", "Closed", "", &["Agent"]);
    hosted.close_issue(closed);
    let withdrawn = hosted.open_issue("colleague", "Withdrawn", "", &["Agent"]);
    hosted.unlabel("owner", withdrawn, "Agent");
    let (pull, _) = scene.propose("hex/a", "new");
    scene.ok(forge.add_labels(pull.number, &["Agent".to_owned()]));
    hosted.next_second();
    hosted.label("owner", late, "Agent");

    let found = scene.labellings(since);
    let seen: Vec<_> =
        found.iter().map(|it| (it.issue.page, &*it.by.login, it.is_edited_since)).collect();
    assert_eq!(
        seen,
        [(Page::Issue(born), "colleague", false), (Page::Issue(late), "owner", false)]
    );
    let Labelling { id, at, issue, .. } = &found[1];
    assert!(since < *at && *at <= now() && *id != found[0].id);
    assert_eq!(
        [&issue.title, &issue.body, &issue.author.login],
        ["Labelled later", "Do it", "outsider"]
    );
    assert!(issue.url.ends_with(&format!("/issues/{late}")) && issue.is_open);
    assert_eq!(scene.ok(forge.topic(issue.page)), *issue);
    assert!(!scene.ok(forge.topic(Page::Issue(closed))).is_open);
    assert!(matches!(
        scene.error(forge.topic(Page::Issue(99))),
        Error::Refused { status: 404, .. }
    ));
    assert_eq!(scene.labellings(*at), found[1..]);
    assert_eq!(scene.ok(forge.labellings("no such label", since)), []);

    hosted.rename("heirs/renamed");
    let ids = |found: &[Labelling]| Vec::from_iter(found.iter().map(|it| it.id.clone()));
    assert_eq!(ids(&scene.ok(scene.client_of("bot").labellings("AGENT", since))), ids(&found));

    hosted.unlabel("colleague", late, "Agent");
    hosted.label("colleague", late, "Agent");
    let [_, again] = &scene.labellings(since)[..] else { panic!("there should be two") };
    assert!(again.id != *id && again.by.login == "colleague");
}

pub(super) fn an_edit_after_a_label_shows_and_other_activity_does_not(scene: &Scene) {
    let Scene { hosting, hosted, .. } = scene;
    let since = scene.begin();
    let [before, busy, title, body, hidden] = ["before", "busy", "title", "body", "hidden"]
        .map(|name| hosted.open_issue("outsider", name, "Harmless", &[]));
    hosted.edit_body("outsider", before, "Clearer");
    hosted.edit_title("outsider", before, "Clearer");
    hosted.next_second();
    for issue in [before, busy, title, body, hidden] {
        hosted.label("colleague", issue, "agent");
    }
    let edited = |mut found: Vec<Labelling>| {
        assert_eq!(found.len(), 5);
        found.retain(|it| it.is_edited_since);
        Vec::from_iter(found.iter().map(|it| it.issue.page))
    };
    assert_eq!(edited(scene.labellings(since)), []);

    hosted.edit_title("outsider", title, "Harmful");
    hosted.edit_body("outsider", body, "Harmful");
    hosted.edit_body("outsider", hidden, "Harmful");
    hosted.comment_on("outsider", Page::Issue(hidden), "Thanks");
    hosted.comment_on("owner", Page::Issue(busy), "changed the description");
    hosted.label("owner", busy, "other");
    let expected = [title, body, hidden].map(Page::Issue);
    let at_first_sight = || edited(scene.ok(scene.client_of("bot").labellings("agent", since)));
    assert_eq!(edited(scene.labellings(since)), expected);
    assert_eq!(at_first_sight(), expected);

    // At Gitea, this might hide an edit from a client that has not seen the text.
    hosted.comment_on("outsider", Page::Issue(busy), "Thanks");
    assert_eq!(edited(scene.labellings(since)), expected);
    assert_eq!(at_first_sight().contains(&Page::Issue(busy)), hosting.kind() == "gitea");

    hosted.next_second();
    hosted.unlabel("colleague", body, "agent");
    hosted.label("colleague", body, "agent");
    assert_eq!(edited(scene.labellings(since)), [title, hidden].map(Page::Issue));
}

pub(super) fn comments_are_found_by_when_they_were_written(scene: &Scene) {
    let Scene { forge, hosted, .. } = scene;
    let number = hosted.open_issue("colleague", "An issue", "", &[]);
    let pull_number = scene.propose("hex/a", "new").0.number;
    let (issue, pull) = (Page::Issue(number), Page::Pull(pull_number));
    let old = hosted.comment_on("colleague", issue, "Old");
    let since = scene.begin();
    assert_eq!(scene.ok(forge.posts_since(since)), []);

    let first = hosted.comment_on("outsider", pull, "/hexfleet go");
    hosted.edit_title("colleague", number, "Renamed");
    hosted.review("colleague", pull_number, Says::Comment, "", &[("new", 1, "On a line")]);
    let marker = text::marker_for("status");
    for _ in 0..2 {
        scene.ok(forge.comment_once(issue, &marker, "Working"));
    }
    hosted.edit_comment("colleague", issue, old, "Old, and edited");

    let posts = scene.ok(forge.posts_since(since));
    let seen: Vec<_> = posts
        .iter()
        .map(|it| (it.page, &*it.author.login, it.is_edited, is_own_text(&it.body)))
        .collect();
    assert_eq!(seen, [(pull, "outsider", false, false), (issue, "bot", false, true)]);
    assert_eq!((posts[0].id, &*posts[0].body), (first, "/hexfleet go"));
    let page_url = scene.ok(forge.topic(pull)).url;
    assert!(posts[0].url.starts_with(&page_url) && posts[0].url.ends_with(&first.to_string()));
    assert_eq!(scene.ok(forge.posts(pull)), posts[..1]);
    assert_eq!(scene.ok(forge.own_account()), posts[1].author);

    let done = text::marked(&format!("Done.\n\n{}", text::block("/close")), &marker);
    scene.ok(forge.edit_post(issue, posts[1].id, &done));
    let after = scene.ok(forge.posts(issue));
    let seen: Vec<_> = after.iter().map(|it| (it.id, it.is_edited)).collect();
    assert_eq!(seen, [(old, true), (posts[1].id, true)]);
    let shown = hosted.comments_on(issue).remove(1);
    assert_eq!((shown.id, &*shown.user), (posts[1].id, "bot"));
    assert_eq!(shown.body.replace('\u{2060}', ""), done);
    assert!(scene.ok(forge.topic(issue)).is_open);
    let gone = scene.error(forge.edit_post(issue, 999_999, &done));
    assert!(matches!(gone, Error::Refused { status: 404, .. }), "{gone}");

    let flood: Vec<_> = (0..105).map(|_| hosted.comment_on("outsider", issue, "More")).collect();
    let posts = scene.ok(forge.posts_since(since));
    assert_eq!(Vec::from_iter(posts[2..].iter().map(|post| post.id)), flood);
}

pub(super) fn only_writers_may_write_whatever_else_they_may_do(scene: &Scene) {
    let Scene { forge, hosting, hosted, .. } = scene;
    let since = scene.begin();
    let issue = hosted.open_issue("colleague", "By a writer", "", &["agent"]);
    let triaged = hosted.open_issue("colleague", "By a reader", "", &[]);
    hosted.comment_on("outsider", Page::Issue(issue), "Hello");
    let commenter = || scene.ok(forge.posts_since(since)).remove(0).author;
    let reader = commenter();
    assert!(scene.ok(forge.may_write(&scene.labellings(since)[0].by)));
    assert!(!scene.ok(forge.may_write(&reader)));

    hosted.let_outsider_label();
    hosted.label("outsider", triaged, "agent");
    let triager = scene.labellings(since).remove(1).by;
    assert_eq!(triager, reader);
    for asker in ["bot", "owner", "outsider"] {
        let answer = scene.runtime.block_on(scene.client_of(asker).may_write(&triager));
        // Gitea does not tell who is in which team, and GitHub tells a reader nothing.
        let is_withheld = matches!((hosting.kind(), asker), ("gitea", _) | ("github", "outsider"));
        match answer {
            Ok(may_write) => assert!(!may_write, "{asker}"),
            Err(error) => assert!(is_withheld, "{asker}: {error}"),
        }
    }

    hosted.delete_account("outsider");
    let labeller = scene.ok(scene.client_of("bot").labellings("agent", since)).remove(1).by;
    assert_eq!(labeller, Author::default());
    for author in [labeller, commenter(), reader] {
        assert!(!scene.ok(forge.may_write(&author)), "{author:?}");
    }
}

pub(super) fn pull_requests_are_found_with_their_heads_and_forks(scene: &Scene) {
    let Scene { forge, hosted, clone, .. } = scene;
    scene.propose("old", "old");
    let since = scene.begin();
    assert_eq!(scene.ok(forge.proposals_since(since)), []);

    let own_tip = scene.push("own", "own", "text");
    let own = hosted.open_pull("colleague", "own", "Ours", "A body");
    hosted.close(scene.propose("closed", "closed").0.number);
    let fork_tip = scene.commit_on("theirs", "Mend it\n\nHexfleet-Run: calm-owl");
    let forked = hosted.open_pull_from_fork("outsider", clone.path(), "theirs", "Theirs", "");
    let draft_tip = scene.push("draft", "draft", "text");
    let draft = scene.ok(forge.open_pull(&NewPull { is_draft: true, ..new_pull("draft") })).number;

    let found = scene.ok(forge.proposals_since(since));
    let seen: Vec<_> = found
        .iter()
        .map(|it| (it.number, &*it.branch, &it.head, it.is_from_fork, it.is_draft))
        .collect();
    assert_eq!(
        seen,
        [
            (own, "own", &own_tip, false, false),
            (forked, "theirs", &fork_tip, true, false),
            (draft, "draft", &draft_tip, false, true)
        ]
    );
    let topic = &found[0].topic;
    assert_eq!([&topic.title, &topic.body, &topic.author.login], ["Ours", "A body", "colleague"]);
    for proposal in &found {
        assert_eq!((&*proposal.base, proposal.topic.page), ("main", Page::Pull(proposal.number)));
        assert_eq!(scene.ok(forge.proposal(proposal.number)), *proposal);
        assert_eq!(scene.ok(forge.topic(proposal.topic.page)), proposal.topic);
        let listed = format!("git ls-remote {} {}", hosted.url_as("bot"), proposal.head_ref);
        assert!(sh(clone, &listed).starts_with(proposal.head.as_str()));
    }

    let message = scene.ok(forge.commit_message(&fork_tip));
    assert_eq!(message, "Mend it\n\nHexfleet-Run: calm-owl");
    assert_eq!(text::run_of_commit(&message), Some("calm-owl"));
    let unknown = scene.error(forge.commit_message(&"1".repeat(40).parse().unwrap()));
    assert!(matches!(unknown, Error::Refused { status: 404, .. }), "{unknown}");

    hosted.delete_account("outsider");
    assert!(scene.ok(forge.proposal(forked)).is_from_fork);
}

#[test]
fn gitea_signs_its_webhooks_and_a_pull_request_with_no_branch_is_from_outside() {
    let _machine = shared_machine();
    let scene = Scene::on(Hosting::gitea(), "app");
    let (since, receiver) = (scene.begin(), Site::saying(200, ""));
    scene.hosted.add_webhook(&receiver.url(), "dummy-secret");
    let tip = scene.commit_on("topic", "By a reader");
    let url = scene.hosted.url_as("outsider");
    sh(&scene.clone, &format!("git push -q {url} HEAD:refs/for/main/main"));
    let [found] = &scene.ok(scene.forge.proposals_since(since))[..] else { panic!("one is there") };
    assert_eq!((&found.head, found.is_from_fork), (&tip, true));

    let hook = eventually("a webhook", || receiver.asked().pop());
    for only in ["x-gitea-signature", "x-hub-signature-256", "x-"] {
        let header =
            |name: &str| hook.headers.get(name).filter(|_| name.starts_with(only)).cloned();
        let check = |secret| is_signed_by_forge(header, hook.body.as_bytes(), secret);
        assert_eq!([check("dummy-secret"), check("another")], [Some(true), Some(false)], "{only}");
    }
}
