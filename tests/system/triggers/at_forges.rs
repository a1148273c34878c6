//! Labels, comments, pull requests and red commits, on the real Gitea and on the scripted GitHub and GitLab.

use hexfleet_forge::Page;

use super::*;
use crate::following::{Scene, fleet_at};

/// It asks which colour if it is told to, mends what CI has reported, and notes each `DO:` that it is given.
const AGENT: &str = r#"told=$(cat)
case $told in
*"Repair of the pull request"*THE-LOG*) touch mended ;;
*BLUE*) echo BLUE > colour ;;
*"ASK"*) echo "There are two."; echo "**QUESTION:** Which colour, @owner?"; exit ;;
esac
case $told in *OUTSIDER*) touch misled ;; esac
for name in $(echo "$told" | sed -n "s/.*DO: //p"); do touch "$name"; done
echo THE-LAST-WORD"#;

struct Stage {
    scene: Scene,
    _runner: Process,
    fleet: Fleet,
}

impl Stage {
    fn at(hosting: Hosting) -> Self {
        let fleet = fleet_at(&hosting);
        let (runner, scene) = (fleet.quick_runner("only", "3"), Scene::on(&fleet, hosting));
        let worker = json!({ "command": ["sh", "-c", AGENT], "result": "text" });
        scene.project.write(
            "../.config/hex/config.yaml",
            format!("workers: {{sh: {worker}}}\ndefaults: {{role: sh}}"),
        );
        scene
            .project
            .sh("sed -i 's/agent: {/agent: {may_ask: true, /' ~/.config/hex/graphs/g.yaml");
        Self { scene, _runner: runner, fleet }
    }

    /// It polls each second, unless `more` says otherwise.
    #[track_caller]
    fn set(&self, name: &str, on: Value, more: Value) -> Value {
        let mut keys =
            json!({ "on": on, "repo": self.scene.hosted.url(), "graph": "g", "poll": "1s" });
        keys.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        self.scene.project.set_trigger(name, &keys)
    }

    /// What hexfleet has written on `page`, once one of those comments has `words`.
    #[track_caller]
    fn said_on(&self, page: Page, words: &str) -> Vec<String> {
        eventually(words, || {
            let comments = self.scene.hosted.comments_on(page).into_iter();
            let own = Vec::from_iter(
                comments.filter(|comment| comment.user == "bot").map(|comment| comment.body),
            );
            own.iter().any(|body| body.contains(words)).then_some(own)
        })
    }

    fn files_on(&self, branch: &str) -> String {
        self.scene
            .project
            .sh(&format!("cd ../colleague; git fetch -q; git ls-tree --name-only origin/{branch}"))
    }

    /// Returns the commit.
    fn push(&self, branch: &str, script: &str) -> String {
        let pushed = self.scene.project.sh(&format!(
            "cd ../colleague; git fetch -q; git checkout -qB work origin/main; {script}
             git add -A; git commit -qm 'By the colleague'; git push -q origin HEAD:refs/heads/{branch}; git rev-parse HEAD"
        ));
        pushed.trim().to_owned()
    }

    /// The head of the only pull request, once that is not `earlier`.
    fn new_head(&self, earlier: &str) -> String {
        eventually("a pull request's new head", || {
            let branch = self.scene.hosted.pulls().pop()?.branch;
            let head = self
                .scene
                .project
                .sh(&format!("cd ../colleague; git fetch -q; git rev-parse origin/{branch}"));
            Some(head.trim().to_owned()).filter(|head| head != earlier)
        })
    }
}

/// No CLI runs between the trigger's setting and the merge. The forge's webhook is all that wakes the trigger.
#[test]
fn a_labelled_issue_is_asked_about_answered_repaired_and_merged_on_gitea() {
    let _machine = shared_machine();
    let stage = Stage::at(Hosting::gitea());
    let Scene { project, hosted, .. } = &stage.scene;
    hosted.protect(&["ci"]);
    let keys = json!({ "deliver": "merge", "follow": true, "questions": true, "poll": "1h" });
    let trigger = stage.set("issues", json!({ "label": "agent" }), keys);
    hosted.add_webhook(text(&trigger["webhook_url"]), text(&trigger["webhook_secret"]));

    let number = hosted.open_issue("outsider", "Paint it, fixes #99", "ASK which.", &[]);
    let issue = Page::Issue(number);
    let early = hosted.comment_on("outsider", issue, "Hello");
    hosted.comment_on("owner", issue, "This is no answer.");
    hosted.next_second();
    hosted.label("colleague", number, "agent");
    let question = stage
        .said_on(issue, "```text\nThere are two.\n**QUESTION:** Which colour, @owner?")
        .remove(1);
    hosted.edit_comment("outsider", issue, early, &question);
    hosted.comment_on("outsider", issue, "OUTSIDER says BLUE");
    hosted.comment_on("owner", issue, "@colleague Do you know? OUTSIDER");
    hosted.comment_on("colleague", issue, "> Which colour, OUTSIDER?\n\nBLUE");

    let head = stage.new_head("");
    stage.said_on(issue, "Its pull request: ");
    hosted.set_status(&head, "ci", Ci::Failure, "THE-LOG");
    hosted.set_status(&stage.new_head(&head), "ci", Ci::Success, "");
    let said = stage.said_on(issue, "has succeeded");
    assert_eq!(said.len(), 2, "one status and one question: {said:#?}");
    assert_mentions(&said[0], &["Its pull request is merged"]);
    assert_mentions(&said[1], &["**Answered** by the comment of `colleague`"]);
    assert_eq!(stage.files_on("main"), "colour\nmended\nnotes.txt\n");

    let run = project.events_when("issues", &["succeeded"]).remove(0);
    let run = text(&run["run_id"]);
    let commits = project.sh("git -C ../colleague log --format=%B origin/main");
    assert_mentions(&commits, &["Paint it, fixes 99", &format!("Closes #{number}")]);
    assert_mentions(
        &project.hexfleet(&["audit", "--run", run]).exits(0).stdout(),
        &["forge:colleague"],
    );
}

/// A label, the comments on its pull request, and a label that must start nothing.
fn labels_and_comments(hosting: Hosting) {
    let _machine = shared_machine();
    let stage = Stage::at(hosting);
    let Scene { project, hosted, .. } = &stage.scene;
    stage.set("issues", json!({ "label": "agent" }), json!({ "deliver": "pr" }));
    stage.set("asks", json!({ "comment": "/hexfleet" }), json!({ "deliver": "pr" }));
    stage.set("reviews", json!({ "pull_request": "opened" }), json!({}));

    let number = hosted.open_issue("colleague", "First", "DO: first", &["agent"]);
    stage.said_on(Page::Issue(number), "has succeeded");
    let HostedPull { number: pull, branch, .. } = hosted.pulls().remove(0);
    hosted.comment_on("outsider", Page::Pull(pull), "/hexfleet DO: outsiders");
    hosted.comment_on("colleague", Page::Pull(pull), "> /hexfleet DO: quoted\n\nNo.");
    hosted.comment_on("colleague", Page::Pull(pull), "/hexfleet DO: second");
    assert_eq!(stage.said_on(Page::Pull(pull), "has succeeded").len(), 1);
    assert_eq!(
        (stage.files_on(&branch).as_str(), hosted.pulls().len()),
        ("first\nnotes.txt\nsecond\n", 1)
    );
    assert_eq!(
        project.events_when("asks", &["skipped", "succeeded"])[0]["skipped"],
        "not_a_writer"
    );
    assert_eq!(project.events_when("reviews", &["skipped"])[0]["skipped"], "own");

    // The edit comes before the trigger next looks.
    let number = hosted.open_issue("outsider", "Second", "Harmless", &[]);
    stage.scene.project.json(&["trigger", "remove", "issues"]);
    let trigger = stage.set("slow", json!({ "label": "later" }), json!({ "poll": "1h" }));
    hosted.next_second();
    hosted.next_second();
    hosted.label("colleague", number, "later");
    hosted.edit_body("outsider", number, "DO: harm");
    let hook = Hook::of(&trigger);
    hook.send(text(&trigger["webhook_url"]).trim_end_matches(&hook.path), "ring", &json!({}));
    stage.said_on(Page::Issue(number), "was edited after it was labelled");
    project.events_when("slow", &["skipped"]);
}

/// A review of someone's pull request, and a run for each red commit that is not hexfleet's own.
fn pulls_and_red_commits(hosting: Hosting) {
    let _machine = shared_machine();
    let stage = Stage::at(hosting);
    let Scene { project, hosted, .. } = &stage.scene;
    let findings = json!({ "findings": [
        { "severity": "blocking", "summary": "It divides by zero, @owner", "place": "sum.txt:2", "reproduce": "Run it" },
        { "severity": "observation", "summary": "Far away", "place": "other.txt:9" },
    ] });
    let verdict = format!(
        "grep -q 'pull request #' && printf '%s\\n' '```json' '{findings}' '```' 'VERDICT: changes_requested'"
    );
    let reviewer = json!({ "command": ["sh", "-c", verdict], "result": "text" });
    let worker = json!({ "command": ["sh", "-c", AGENT], "result": "text" });
    let config = format!(
        "workers: {{sh: {worker}, judge: {reviewer}}}\nroles: {{reviewer: {{worker: judge}}}}\ndefaults: {{role: sh}}"
    );
    project.write("../.config/hex/config.yaml", config);
    stage.set("reviews", json!({ "pull_request": "opened" }), json!({ "graph": null }));
    stage.set("red", json!({ "check_failed": "main" }), json!({ "deliver": "pr" }));

    stage.push("feature", "printf 'one\\ntwo\\n' > sum.txt");
    let pull = hosted.open_pull("colleague", "feature", "Add a sum", "");
    project.events_when("reviews", &["failed"]);
    let review = eventually("a review", || {
        hosted.reviews(pull).pop().filter(|review| review.body.contains("Far away"))
    });
    let [(path, 2, comment)] = &review.lines[..] else { panic!("{:#?}", review.lines) };
    assert_eq!((path.as_str(), hosted.reviews(pull).len()), ("sum.txt", 1));
    assert_mentions(comment, &["It divides by zero"]);
    assert_eq!(project.json(&["trigger", "show", "reviews"])["failures_in_a_row"], 0);
    hosted.close(pull);

    let red = stage.push("main", "touch bug");
    hosted.set_status(&red, "ci", Ci::Failure, "DO: fix");
    hosted.set_status(&red, "lint", Ci::Failure, "DO: fix");
    project.events_when("red", &["succeeded"]);
    let fix = hosted.pulls().into_iter().find(|pull| pull.state == "open").unwrap();
    hosted.merge(fix.number);
    assert_eq!(stage.files_on("main"), "bug\nfix\nnotes.txt\n");
    hosted.set_status(
        project.sh("git -C ../colleague rev-parse origin/main").trim(),
        "ci",
        Ci::Failure,
        "DO: again",
    );
    assert_eq!(project.events_when("red", &["succeeded", "skipped"])[1]["skipped"], "own");
    hosted.set_status(&stage.push("main", "touch worse"), "ci", Ci::Failure, "DO: more");
    project.events_when("red", &["succeeded", "skipped", "succeeded"]);
}

#[test]
fn one_reply_answers_one_question_and_closing_the_issue_ends_the_run_that_still_asks() {
    let _machine = shared_machine();
    let stage = Stage::at(Hosting::gitea());
    let Scene { project, hosted, .. } = &stage.scene;
    project.graph("a: {human: {prompt: 'Go on?', outcomes: [approved]}, on: {approved: end}}");
    let names = ["one", "two"];
    names.iter().for_each(|name| drop(stage.set(name, json!({ "label": "agent" }), json!({}))));
    let number = hosted.open_issue("colleague", "Both", "", &["agent"]);
    let issue = Page::Issue(number);
    let runs =
        names.map(|name| text(&project.events_when(name, &["started"])[0]["run_id"]).to_owned());
    runs.iter()
        .for_each(|run| drop(project.status_when(run, |status| status["question"].is_string())));
    let questions =
        |words| stage.said_on(issue, words).iter().filter(|said| said.contains("Go on?")).count();
    assert_eq!(questions("Go on?"), 1);

    hosted.comment_on("colleague", issue, "approved");
    eventually("the other question", || (questions("has ended") == 2).then_some(()));
    hosted.close_issue(number);
    hosted.comment_on("colleague", issue, "approved");
    stage.said_on(issue, "was cancelled");
    let mut ends = runs.map(|run| project.status(&run)["disposition"].to_string());
    ends.sort();
    assert_eq!(ends, [r#""cancelled""#, r#""succeeded""#]);
}

#[test]
fn comments_on_an_issue_make_one_line_of_work_and_nothing_is_dropped_in_silence() {
    let _machine = shared_machine();
    let (stage, gate) = (Stage::at(Hosting::gitea()), Gate::new());
    let Scene { project, hosted, .. } = &stage.scene;
    project.write(
        "../wait",
        format!("[ ! -e slow ] || [ -e $0.done ] || {{ touch $0.done; {}; }}", gate.in_bash()),
    );
    crate::delivery::checked_by(project, &format!("sh {}/wait", project.home().display()));
    stage.set("asks", json!({ "comment": "/hexfleet" }), json!({ "deliver": "pr" }));
    let issue = Page::Issue(hosted.open_issue("colleague", "Talk", "", &[]));
    let ask = |words: &str| hosted.comment_on("colleague", issue, &format!("/hexfleet {words}"));

    ask("How does it work?");
    assert_mentions(&stage.said_on(issue, "has changed nothing")[0], &["THE-LAST-WORD"]);

    hosted.comment_on("owner", issue, "DO: slow");
    hosted.comment_on("outsider", issue, "OUTSIDER");
    ask("As discussed");
    let checking = gate.arrival();
    ask("DO: late");
    stage.said_on(issue, "has passed that comment on");
    drop(checking);
    assert_mentions(&stage.said_on(issue, "came too late")[1], &["has succeeded", "DO: late"]);
    let branch = hosted.pulls().remove(0).branch;
    assert_eq!(stage.files_on(&branch), "notes.txt\nslow\n");

    ask("DO: late");
    project.events_when("asks", &["succeeded", "succeeded", "steered", "succeeded"]);
    assert_eq!(
        (stage.files_on(&branch).as_str(), hosted.pulls().len()),
        ("late\nnotes.txt\nslow\n", 1)
    );

    stage.push("feature", "touch theirs");
    let pull = hosted.open_pull("colleague", "feature", "Theirs", "");
    hosted.merge(pull);
    hosted.comment_on("colleague", Page::Pull(pull), "/hexfleet DO: more");
    stage.said_on(
        Page::Pull(pull),
        "has started nothing, since its issue or pull request was closed",
    );
}

#[test]
fn a_repairs_question_is_asked_and_answered_on_the_pull_request() {
    let _machine = shared_machine();
    let stage = Stage::at(Hosting::gitea());
    let hosted = &stage.scene.hosted;
    stage.set(
        "asks",
        json!({ "comment": "/hexfleet" }),
        json!({ "deliver": "pr", "follow": true, "questions": true }),
    );
    let issue = Page::Issue(hosted.open_issue("colleague", "Paint", "DO: first", &[]));
    hosted.comment_on("colleague", issue, "/hexfleet");
    let head = stage.new_head("");
    stage.said_on(issue, "follows its pull request");
    let HostedPull { number, branch, .. } = hosted.pulls().remove(0);
    hosted.comment_on("colleague", Page::Pull(number), "/hexfleet ASK");
    stage.said_on(Page::Pull(number), "Which colour");
    hosted.comment_on("colleague", Page::Pull(number), "/hexfleet BLUE");
    stage.new_head(&head);
    assert_eq!(stage.files_on(&branch), "colour\nfirst\nnotes.txt\n");
}

#[test]
fn a_forks_pull_request_is_reviewed_only_in_a_container_and_with_no_secret() {
    let _machine = shared_machine();
    let (stage, model) = (Stage::at(Hosting::gitea()), Model::start(&json!([])));
    let Scene { project, hosted, .. } = &stage.scene;
    project.sh("echo dummy-own-secret | $HEXFLEET secret set OF_OWNER");
    let findings = r#"{\"findings\": [{\"severity\": \"observation\", \"summary\": \"secret=[$OF_OWNER]\", \"place\": \"sum.txt:1\"}]}"#;
    let script = format!(
        r#"cat > /dev/null; printf '%s\n' '```json' "{findings}" '```' 'VERDICT: approved'"#
    );
    let judge =
        json!({ "command": ["sh", "-c", script], "result": "text", "credentials": ["OF_OWNER"] });
    project.write(
        "../.config/hex/config.yaml",
        format!("workers: {{judge: {judge}}}\nroles: {{reviewer: {{worker: judge}}}}"),
    );
    stage.set("reviews", json!({ "pull_request": "opened" }), json!({ "graph": null }));

    project.sh("git checkout -qb sum; echo one > sum.txt; git add -A; git commit -qm Sum");
    let pull = hosted.open_pull_from_fork("outsider", &project.root(), "sum", "Add a sum", "");
    let refused = project.events_when("reviews", &["failed"]).remove(0);
    assert_mentions(text(&refused["why"]), &["lacks --executor docker"]);

    let _guarded = stage.fleet.gateway_runner("guarded", &model, &[]);
    project.once_runners_number(2).json(&[
        "trigger",
        "fire",
        "reviews",
        "--pull",
        &pull.to_string(),
    ]);
    let review = eventually("a review", || {
        hosted.reviews(pull).pop().filter(|review| !review.lines.is_empty())
    });
    assert_mentions(&review.lines[0].2, &["secret=[]"]);
}

#[test]
fn labels_and_comments_start_runs_on_gitea() {
    labels_and_comments(Hosting::gitea());
}

#[test]
fn labels_and_comments_start_runs_on_github() {
    labels_and_comments(Hosting::github());
}

#[test]
fn labels_and_comments_start_runs_on_gitlab() {
    labels_and_comments(Hosting::gitlab());
}

#[test]
fn pull_requests_and_red_commits_start_runs_on_gitea() {
    pulls_and_red_commits(Hosting::gitea());
}

#[test]
fn pull_requests_and_red_commits_start_runs_on_github() {
    pulls_and_red_commits(Hosting::github());
}

#[test]
fn pull_requests_and_red_commits_start_runs_on_gitlab() {
    pulls_and_red_commits(Hosting::gitlab());
}
