//! The `Forge` trait, held to one suite on the real Gitea and on the scripted GitHub and GitLab.

mod activity;
mod findings;
mod polling;
mod scripted;
mod styles;

use hexfleet_forge::{
    Access, Author, CheckState, Error, Forge, IssueState, Login, Merging, NewPull, Page,
    Permission, Pull, Verdict,
};
use hexfleet_kernel::GitId;
use hexfleet_kernel::delivery::{Mergeability, PullState};
use tempfile::TempDir;
use tokio::runtime::Runtime;

use self::activity::{
    a_label_is_found_with_who_gave_it_and_when,
    an_edit_after_a_label_shows_and_other_activity_does_not,
    comments_are_found_by_when_they_were_written, only_writers_may_write_whatever_else_they_may_do,
    pull_requests_are_found_with_their_heads_and_forks,
};
use self::findings::{
    a_review_of_an_earlier_commit_loses_no_finding, a_review_puts_findings_on_their_lines_once,
};
use crate::rig::{
    Ci, Hosted, Hosting, Process, Says, assert_mentions, eventually, isolated, shared_machine,
};

macro_rules! on_each_forge {
    ($($test:ident),* $(,)?) => {
        on_each_forge!(@on gitea: $($test),*);
        on_each_forge!(@on github: $($test),*);
        on_each_forge!(@on gitlab: $($test),*);
    };
    (@on $forge:ident: $($test:ident),*) => {
        mod $forge {
            $(#[test]
            fn $test() {
                let _machine = super::shared_machine();
                super::$test(&super::Scene::on(super::Hosting::$forge(), "app"));
            })*
        }
    };
}

on_each_forge!(
    logins_and_issues_are_told_apart_by_what_they_may_do,
    a_pull_request_is_opened_once_and_reviewed_and_survives_a_transfer,
    a_merge_keeps_to_the_targets_rules,
    a_failed_job_has_a_log_and_an_ended_pull_request_does_not_merge,
    a_request_for_changes_outlasts_its_authors_drafts_and_comments,
    no_part_of_the_token_in_a_log_or_a_status_reaches_an_agent,
    a_label_is_found_with_who_gave_it_and_when,
    an_edit_after_a_label_shows_and_other_activity_does_not,
    comments_are_found_by_when_they_were_written,
    only_writers_may_write_whatever_else_they_may_do,
    pull_requests_are_found_with_their_heads_and_forks,
    a_review_puts_findings_on_their_lines_once,
    a_review_of_an_earlier_commit_loses_no_finding,
);

/// A repository on a forge, with a clone of it, and hexfleet's client as `bot`.
struct Scene {
    forge: Box<dyn Forge>,
    hosting: Hosting,
    hosted: Hosted,
    clone: TempDir,
    /// One for the whole test, as the connections in the clients' pool end with their runtime.
    runtime: Runtime,
}

impl Scene {
    fn on(hosting: Hosting, name: &str) -> Self {
        let clone = tempfile::tempdir().unwrap();
        sh(
            &clone,
            "git config --global user.name Sam; git config --global user.email sam@example.test
             git init -qb main; seq 3 >notes; git add notes; git commit -qm First",
        );
        let hosted = hosting.repository(name, clone.path());
        let forge = hosting.client(hosted.path(), Login::Token(hosting.token("bot")));
        Self { forge, hosting, hosted, clone, runtime: Runtime::new().unwrap() }
    }

    fn client(&self, token: &str) -> Box<dyn Forge> {
        self.hosting.client(self.hosted.path(), Login::Token(token.to_owned()))
    }

    fn client_of(&self, user: &str) -> Box<dyn Forge> {
        self.client(&self.hosting.token(user))
    }

    #[track_caller]
    fn ok<T>(&self, call: impl Future<Output = hexfleet_forge::Result<T>>) -> T {
        self.runtime.block_on(call).unwrap()
    }

    #[track_caller]
    fn error<T>(&self, call: impl Future<Output = hexfleet_forge::Result<T>>) -> Error {
        self.runtime.block_on(call).err().expect("the call should fail")
    }

    /// Commits `file` on `branch`, which starts from `main` if it is new, and pushes to `url`.
    fn push_to(&self, url: &str, branch: &str, file: &str, text: &str) -> GitId {
        let script = format!(
            "git switch -q '{branch}' || git switch -qc '{branch}' main
             mkdir -p $(dirname {file}); cat >{file} <<'END'\n{text}\nEND
             git add {file}; git commit -qm Change; git push -q {url} HEAD; git rev-parse HEAD"
        );
        sh(&self.clone, &script).trim().parse().unwrap()
    }

    fn push(&self, branch: &str, file: &str, text: &str) -> GitId {
        self.push_to(&self.hosted.url_as("colleague"), branch, file, text)
    }

    /// A new branch that writes three lines to `file`, and its pull request.
    fn propose(&self, branch: &str, file: &str) -> (Pull, GitId) {
        let tip = self.push(branch, file, "one\ntwo\nthree");
        (self.ok(self.forge.open_pull(&new_pull(branch))), tip)
    }

    /// The URL with the login that `forge` gives for git.
    fn url_by(&self, forge: &dyn Forge) -> String {
        let (user, password) = self.ok(forge.git_login());
        self.hosted.url().replacen("://", &format!("://{user}:{password}@"), 1)
    }

    #[track_caller]
    fn pull_when(&self, pull: &Pull, holds: impl Fn(&Pull) -> bool) -> Pull {
        eventually("the pull request to change", || {
            Some(self.ok(self.forge.pull(pull.number))).filter(&holds)
        })
    }

    fn states_on(&self, commit: &GitId) -> Vec<(String, CheckState)> {
        let checks = self.ok(self.forge.checks(commit));
        let mut states: Vec<_> = checks.into_iter().map(|it| (it.name, it.state)).collect();
        states.sort_by(|left, right| left.0.cmp(&right.0));
        states
    }
}

fn sh(dir: &TempDir, script: &str) -> String {
    Process::start(isolated("sh", dir.path()).args(["-ec", script])).exits(0).stdout()
}

fn new_pull(branch: &str) -> NewPull<'_> {
    NewPull { branch, base: "main", title: "A title", body: "A body", is_draft: false }
}

fn granted() -> Access {
    Access { push: Permission::Granted, open_pull: Permission::Granted }
}

#[track_caller]
fn assert_denied(permission: &Permission, words: &str) {
    let Permission::Denied(why) = permission else { panic!("{permission:?} is not denied") };
    assert_mentions(&why.to_lowercase(), &[words]);
}

#[track_caller]
fn assert_refused(merging: Merging, words: &str) {
    let Merging::Refused(why) = merging else { panic!("{merging:?} is not refused") };
    assert_mentions(&why, &[words]);
}

fn logins_and_issues_are_told_apart_by_what_they_may_do(scene: &Scene) {
    let Scene { forge, hosting, hosted, .. } = scene;
    assert_eq!(forge.kind().tokens[0], format!("{}_TOKEN", hosting.kind().to_uppercase()));
    assert_eq!(scene.ok(forge.access()), granted());
    let reader = scene.ok(scene.client_of("outsider").access());
    assert_denied(&reader.push, "account lacks");
    let read_only = scene.ok(scene.client_of("read-only").access());
    assert_denied(&read_only.push, "lacks the scope");
    assert_denied(&read_only.open_pull, "lacks the scope");
    assert_denied(&scene.ok(scene.client("wrong").access()).push, "does not accept");
    let refusal = scene.error(scene.client("wrong").pull(1)).to_string();
    assert_mentions(&refusal, &["401", hosting.token_name()]);
    assert_eq!(hosted.pulls(), []);

    // A repository that is out of sight is not one without branches or writers.
    let nowhere = hosting.client("team/other", Login::Token(hosting.token("bot")));
    assert_denied(&scene.ok(nowhere.access()).open_pull, "no such repository");
    assert!(matches!(scene.error(nowhere.branch("main")), Error::Refused { status: 404, .. }));

    let tip = scene.push_to(&scene.url_by(&**forge), "hex/a#1", "new", "text");
    assert_eq!(scene.ok(forge.branch("hex/a#1")).unwrap().tip, tip);
    assert_eq!(scene.ok(forge.branch("hex/none")), None);

    let first = hosted.open_issue("colleague", "First", "Do it", &["agent"]);
    hosted.open_issue("colleague", "Not ours", "", &["other"]);
    hosted.open_issue("outsider", "Second", "", &["agent", "other"]);
    let issues = scene.ok(forge.issues("agent"));
    let seen: Vec<_> = issues.iter().map(|it| (&*it.title, &*it.body, it.state)).collect();
    assert_eq!(seen, [("First", "Do it", IssueState::Open), ("Second", "", IssueState::Open)]);
    // GitHub goes by an author's association, which is the same for a reader as for a writer.
    assert_eq!((issues[0].is_trusted, issues[1].is_trusted), (true, hosting.kind() == "github"));
    assert_eq!(scene.ok(forge.issues("no such label")), []);

    scene.ok(forge.add_comment(Page::Issue(first), "Blocked"));
    let comments = scene.ok(forge.comments(Page::Issue(first)));
    let seen: Vec<_> = comments.iter().map(|it| (&*it.author.login, &*it.body)).collect();
    assert_eq!(seen, [("bot", "Blocked")]);

    for asker in ["bot", "owner"] {
        let may_write = |login: &str| {
            let author = Author { login: login.to_owned(), ..Author::default() };
            scene.ok(scene.client_of(asker).may_write(&author))
        };
        let answers = ["owner", "colleague", "outsider", "nobody", ""].map(may_write);
        assert_eq!(answers, [true, true, false, false, false], "{asker}");
    }

    // Gitea shows no team's rights, and lists a team of readers among those who can be assigned.
    hosted.grant_through_teams();
    assert_eq!(scene.ok(forge.issues("agent"))[1].is_trusted, hosting.kind() == "github");
    let pull = scene.ok(forge.open_pull(&new_pull("hex/a#1"))).number;
    for user in ["colleague", "outsider"] {
        hosted.review(user, pull, Says::Changes, "Mend it", &[("new", 1, "Here")]);
    }
    let (reviews, threads) = (scene.ok(forge.reviews(pull)), scene.ok(forge.threads(pull)));
    let comments = threads.iter().flat_map(|thread| &thread.comments);
    let authors = reviews.iter().map(|it| &it.author).chain(comments.map(|it| &it.author));
    let answers: Vec<_> = authors.map(|author| scene.ok(forge.may_write(author))).collect();
    assert_eq!(answers, [true, false, true, false]);

    hosted.archive();
    assert_denied(&scene.ok(forge.access()).push, "archived");
}

fn a_pull_request_is_opened_once_and_reviewed_and_survives_a_transfer(scene: &Scene) {
    let Scene { forge, hosted, .. } = scene;
    let (pull, tip) = scene.propose("hex/a", "new");
    let number = pull.number;
    assert_eq!((pull.head.as_ref(), pull.base.as_deref()), (Some(&tip), Some("main")));
    assert!(scene.error(forge.open_pull(&new_pull("hex/a"))).is_conflict());
    let into_nothing = NewPull { base: "gone", ..new_pull("hex/a") };
    assert!(scene.error(forge.open_pull(&into_nothing)).is_conflict());

    for (label, reviewer) in [("agent", "colleague"), ("agent", "colleague"), ("bug", "owner")] {
        scene.ok(forge.add_labels(number, &[label.to_owned()]));
        scene.ok(forge.request_reviews(number, &[reviewer.to_owned()]));
    }
    let [shown] = &hosted.pulls()[..] else { panic!("there should be one") };
    assert_eq!([&shown.title, &shown.body, &shown.base], ["A title", "A body", "main"]);
    assert_eq!([&shown.branch, &shown.head], ["hex/a", tip.as_str()]);
    assert_eq!(shown.labels, ["agent", "bug"]);
    assert_eq!(shown.reviewers, ["colleague", "owner"]);
    assert_eq!(scene.ok(forge.issues("agent")), []);
    assert_eq!(scene.ok(forge.reviews(number)), []);

    let withdrawn = hosted.review("owner", number, Says::Changes, "Withdrawn", &[]);
    hosted.dismiss(number, withdrawn);
    let lines = [("new", 1, "Why one?"), ("new", 3, "Why three?")];
    hosted.review("colleague", number, Says::Changes, "Please mend", &lines);
    hosted.review("outsider", number, Says::Comment, "I wonder", &[]);
    hosted.review("owner", number, Says::Draft, "Unsent", &[("new", 2, "Unsent")]);
    // Only its author is shown a draft.
    let as_owner = scene.client_of("owner");
    let reviews = scene.ok(as_owner.reviews(number));
    let seen: Vec<_> =
        reviews.iter().map(|it| (&*it.author.login, it.verdict, &*it.body)).collect();
    assert_eq!(
        seen,
        [
            ("colleague", Verdict::AsksForChanges, "Please mend"),
            ("outsider", Verdict::Comments, "I wonder")
        ]
    );
    assert!(scene.ok(forge.may_write(&reviews[0].author)));
    assert!(!scene.ok(forge.may_write(&reviews[1].author)));
    let threads = scene.ok(as_owner.threads(number));
    let seen: Vec<_> = threads
        .iter()
        .map(|it| (it.path.as_deref().unwrap(), it.line.unwrap(), &*it.comments[0].body))
        .collect();
    assert_eq!(seen, lines);
    assert!(threads.iter().all(|it| !it.is_resolved && !it.is_outdated));
    assert_eq!(threads[0].comments[0].review.as_ref(), Some(&reviews[0].id));

    // Each client starts with the old name. The first thing that one does is to write.
    hosted.rename("heirs/renamed");
    let mended = scene.push_to(&scene.url_by(&**forge), "hex/a", "new", "1");
    scene.pull_when(&pull, |pull| pull.head.as_ref() == Some(&mended));
    scene.ok(scene.client_of("bot").reply(number, &threads[1], "Mended"));
    let found = scene.ok(scene.client_of("bot").pulls_from("hex/a"));
    assert_eq!(found.iter().map(|pull| pull.number).collect::<Vec<_>>(), [number]);
    assert_eq!(scene.ok(forge.pulls_from("hex")), []);

    let after = scene.ok(forge.threads(number));
    let seen: Vec<_> = after.iter().map(|it| (&it.id, it.comments.len())).collect();
    assert_eq!(seen, [(&threads[0].id, 1), (&threads[1].id, 2)]);
    assert_eq!([&after[1].comments[1].author.login, &after[1].comments[1].body], ["bot", "Mended"]);

    let latest_demand = || {
        let reviews = scene.ok(forge.reviews(number));
        reviews.into_iter().rfind(|review| review.verdict == Verdict::AsksForChanges).unwrap().id
    };
    assert_eq!(latest_demand(), reviews[0].id);
    hosted.review("colleague", number, Says::Changes, "Once more", &[]);
    assert_ne!(latest_demand(), reviews[0].id);
    hosted.review("colleague", number, Says::Approve, "", &[]);
    assert_eq!(scene.ok(forge.reviews(number)).last().unwrap().verdict, Verdict::Approves);

    hosted.comment("outsider", number, "Hello");
    scene.ok(forge.add_comment(Page::Pull(number), "Done"));
    let bodies: Vec<_> =
        scene.ok(forge.comments(Page::Pull(number))).into_iter().map(|it| it.body).collect();
    assert_eq!(bodies[bodies.len() - 2..], ["Hello", "Done"]);
    assert!(!bodies.iter().any(|body| body == "Mended" || body == "requested changes"));
    assert_eq!(hosted.all_comments(number)[3..], ["Mended", "Hello", "Done"]);
}

fn a_request_for_changes_outlasts_its_authors_drafts_and_comments(scene: &Scene) {
    let Scene { forge, hosted, .. } = scene;
    let (pull, _) = scene.propose("hex/a", "new");
    let requests = || {
        let mut reviews = scene.ok(forge.reviews(pull.number));
        reviews.retain(|review| review.verdict == Verdict::AsksForChanges);
        reviews
    };
    hosted.review("colleague", pull.number, Says::Changes, "Mend it", &[("new", 1, "Here")]);
    let first = requests();
    assert_eq!(Vec::from_iter(first.iter().map(|review| &*review.body)), ["Mend it"]);
    for says in [Says::Comment, Says::Draft] {
        hosted.review("colleague", pull.number, says, "One more thought", &[]);
        assert_eq!(requests(), first, "{says:?}");
        let thread = scene.ok(forge.threads(pull.number)).remove(0);
        assert_eq!(thread.comments[0].review.as_ref(), Some(&first[0].id));
    }
}

fn no_part_of_the_token_in_a_log_or_a_status_reaches_an_agent(scene: &Scene) {
    let Scene { hosting, hosted, .. } = scene;
    // Gitea gives a log only to an owner.
    let (forge, token) = (scene.client_of("owner"), hosting.token("owner"));
    let tip = scene.push("hex/a", Hosted::WORKFLOW.0, Hosted::WORKFLOW.1);
    // An agent gets the last 6 KiB, and this puts that cut within one of the tokens.
    let log = format!("{}\nLog in: {token}", format!("{token} ").repeat(500).trim_end());
    hosted.finish_job(tip.as_str(), Ci::Failure, &log);
    hosted.set_status(tip.as_str(), "deploy", Ci::Failure, &format!("{token} is refused"));
    let told = scene.ok(forge.feedback(None, &tip)).join("\n");
    assert_mentions(&told, &["Log in: [the forge's token]", "[the forge's token] is refused"]);
    let words = told.replace("[the forge's token]", "");
    let is_part = |word: &&str| word.len() > 5 && token.contains(word);
    assert_eq!(words.split_whitespace().find(is_part), None);
}

fn a_merge_keeps_to_the_targets_rules(scene: &Scene) {
    let Scene { forge, hosted, .. } = scene;
    assert!(!scene.ok(forge.is_protected("main")));
    hosted.protect_strictly(&["ci"]);
    assert!(scene.ok(forge.is_protected("main")));
    let (first, tip) = scene.propose("hex/first", "notes");
    let (rival, rivals_tip_before) = scene.propose("hex/rival", "other");
    let rivals_tip = scene.push("hex/rival", "notes", "another text");
    let (late, late_tip) = scene.propose("hex/late", "late");

    assert_eq!(scene.states_on(&tip), []);
    for (state, seen) in [(Ci::Pending, CheckState::Pending), (Ci::Failure, CheckState::Failed)] {
        hosted.set_status(tip.as_str(), "ci", state, "Two tests");
        assert_eq!(scene.states_on(&tip), [("ci".to_owned(), seen)]);
    }
    let check = scene.ok(forge.checks(&tip)).remove(0);
    assert_eq!([&check.summary, &check.url], ["Two tests", "https://ci.example.test/ci"]);
    assert_eq!(scene.ok(forge.log_tail(&check)), None);
    let by_admin = scene.ok(scene.client_of("owner").merge(&first, &tip));
    assert!(matches!(by_admin, Merging::Refused(_)), "{by_admin:?}");
    assert_eq!(scene.ok(forge.merge(&first, &tip)), by_admin);

    hosted.set_status(rivals_tip.as_str(), "ci", Ci::Success, "");
    assert_refused(scene.ok(forge.merge(&rival, &rivals_tip_before)), "moved");

    for _ in 0..2 {
        assert_eq!(scene.ok(forge.merge_when_ready(&first, &tip)), Merging::Scheduled);
    }
    assert_eq!(hosted.pulls()[0].state, "open");
    hosted.set_status(tip.as_str(), "ci", Ci::Success, "");
    scene.pull_when(&first, |pull| pull.state == PullState::Merged);
    assert_eq!(scene.ok(forge.merge(&first, &tip)), Merging::Merged);
    assert_eq!(scene.ok(forge.merge_when_ready(&first, &tip)), Merging::Merged);

    scene.pull_when(&rival, |pull| pull.mergeability == Mergeability::Conflicts);
    assert_refused(scene.ok(forge.merge(&rival, &rivals_tip)), "conflicts");
    hosted.set_status(late_tip.as_str(), "ci", Ci::Success, "");
    assert_eq!(scene.ok(forge.merge(&late, &late_tip)), Merging::Behind);

    hosted.protect(&["ci"]);
    assert_eq!(scene.ok(forge.merge(&late, &late_tip)), Merging::Merged);
    let files =
        format!("git fetch -q {} main; git ls-tree --name-only FETCH_HEAD", hosted.url_as("bot"));
    assert_eq!(sh(&scene.clone, &files), "late\nnotes\n");
}

fn a_failed_job_has_a_log_and_an_ended_pull_request_does_not_merge(scene: &Scene) {
    let Scene { forge, hosted, .. } = scene;
    let tip = scene.push("hex/draft", Hosted::WORKFLOW.0, Hosted::WORKFLOW.1);
    let draft = scene.ok(forge.open_pull(&NewPull { is_draft: true, ..new_pull("hex/draft") }));
    assert!(draft.is_draft && hosted.pulls()[0].is_draft);
    assert_eq!(scene.ok(forge.pull(draft.number)).mergeability, Mergeability::Blocked);
    assert_refused(scene.ok(forge.merge_when_ready(&draft, &tip)), "draft");

    let filler = format!("{}\n", "é".repeat(500)).repeat(100);
    hosted.finish_job(tip.as_str(), Ci::Failure, &format!("FIRST\n{filler}\x1b[31mLAST\x1b[0m\n"));
    // Gitea shows only a repository's owners which job a status is for.
    let as_owner = scene.client_of("owner");
    let [job] = &scene.ok(as_owner.checks(&tip))[..] else { panic!("there should be one") };
    assert_eq!((job.name.as_str(), job.state), (Hosted::JOB, CheckState::Failed));
    assert!(job.url.starts_with(hosted.url().trim_end_matches(".git")), "{}", job.url);
    let log = scene.ok(forge.log_tail(job)).unwrap();
    assert!(log.trim_end().ends_with("LAST") && !log.contains(['\u{fffd}', '\x1b']));
    assert!(!log.contains("section_") && !log.contains(" 01O "));
    assert!((60_000..=65_536).contains(&log.len()), "{}", log.len());

    hosted.close(draft.number);
    assert_refused(scene.ok(forge.merge(&draft, &tip)), "closed");

    let (orphan, _) = scene.propose("hex/orphan", "orphan");
    hosted.delete_branch("hex/orphan");
    scene.pull_when(&orphan, |pull| pull.state == PullState::Closed);
    assert_eq!(scene.ok(forge.branch("hex/orphan")), None);

    let (merged, tip) = scene.propose("hex/merged", "merged");
    hosted.merge(merged.number);
    hosted.delete_branch("hex/merged");
    let [found] = &scene.ok(forge.pulls_from("hex/merged"))[..] else { panic!("one is there") };
    assert_eq!((found.state, found.head.as_ref()), (PullState::Merged, Some(&tip)));

    let (clean, tip) = scene.propose("hex/clean", "clean");
    assert_eq!(scene.ok(forge.merge_when_ready(&clean, &tip)), Merging::Merged);
    let states: Vec<_> = hosted.pulls().into_iter().map(|pull| pull.state).collect();
    assert_eq!(states, ["closed", "closed", "merged", "merged"]);
}
