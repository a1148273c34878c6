//! The review that hexfleet posts. Its login has opened each of these pull requests itself.

use hexfleet_forge::{LineComment, Page, is_own_text, text};
use hexfleet_kernel::GitId;

use super::{Scene, new_pull, sh};
use crate::rig::{Says, assert_mentions};

fn finding(path: Option<&str>, line: Option<u64>, text: &str) -> LineComment {
    LineComment { path: path.map(str::to_owned), line, text: text.to_owned() }
}

/// The numbers from 1 to 40, with `twenty` in place of that line.
fn long(twenty: &str) -> String {
    Vec::from_iter((1..=40).map(|line| line.to_string())).join("\n").replace("20", twenty)
}

impl Scene {
    /// It puts two lines in place of line 20 of `long`, and adds `a new file`.
    fn propose_change(&self, branch: &str) -> (u64, GitId) {
        self.push(branch, "long", &long("x\ny"));
        let script = format!(
            "seq 3 >'a new file'; git add 'a new file'; git commit -qm More
             git push -q {} HEAD; git rev-parse HEAD",
            self.hosted.url_as("colleague")
        );
        let tip = sh(&self.clone, &script).trim().parse().unwrap();
        (self.ok(self.forge.open_pull(&new_pull(branch))).number, tip)
    }
}

pub(super) fn a_review_puts_findings_on_their_lines_once(scene: &Scene) {
    let Scene { forge, hosting, hosted, .. } = scene;
    scene.push("main", "long", &long("20"));
    let (pull, tip) = scene.propose_change("hex/a");
    let findings = [
        finding(Some("long"), Some(21), "ADDED\n```\n/close\n@owner <img src=x>"),
        finding(Some("long"), Some(23), "BESIDE"),
        finding(Some("a new file"), Some(3), &"LARGE ".repeat(20_000)),
        finding(Some("long"), Some(2), "FAR"),
        finding(Some("notes"), Some(1), "UNTOUCHED"),
        finding(Some("nowhere"), Some(0), "MISSING"),
        finding(Some("long"), None, "WHOLE"),
        finding(None, None, "GENERAL\n/close"),
    ];
    let marker = text::marker_for("review");
    for asker in ["bot", "bot", "owner"] {
        scene.ok(scene.client_of(asker).review_once(pull, &tip, &marker, "SUMMARY", &findings));
    }
    let [review] = &hosted.reviews(pull)[..] else { panic!("there should be one") };
    let places: Vec<_> = review.lines.iter().map(|(path, line, _)| (&**path, *line)).collect();
    assert_eq!(places, [("long", 21), ("long", 23), ("a new file", 3)]);
    assert!(review.lines[0].2.starts_with("````text\nADDED\n"));
    assert!(review.lines.iter().all(|(.., body)| is_own_text(body)));
    assert_mentions(
        &review.body,
        &["SUMMARY", "`long:2`", "FAR", "UNTOUCHED", "MISSING", "WHOLE", "GENERAL"],
    );
    assert!(review.user == "bot" && is_own_text(&review.body) && !review.body.contains("BESIDE"));
    assert!(scene.ok(forge.topic(Page::Pull(pull))).is_open);
    assert!(!scene.ok(forge.is_discussed(pull)));

    scene.ok(forge.review_once(pull, &tip, &text::marker_for("another"), "", &[]));
    assert_eq!(hosted.reviews(pull).len(), 2);

    // A failure leaves a draft at Gitea, a thread at GitLab, and nothing at GitHub.
    let (again, tip) = scene.propose_change("hex/b");
    let left = [("long", 21, &*review.lines[0].2)];
    match hosting.kind() {
        "gitea" => _ = hosted.review("bot", again, Says::Draft, "Unsent", &left),
        "gitlab" => _ = hosted.review("bot", again, Says::Comment, "", &left),
        _ => {}
    }
    scene.ok(forge.review_once(again, &tip, &marker, "SUMMARY", &findings));
    let comments = hosted.all_comments(again);
    let count = |word| comments.iter().filter(|body| body.contains(word)).count();
    assert_eq!(["ADDED", "BESIDE"].map(count), [1, 1]);
    assert_mentions(&hosted.reviews(again).pop().unwrap().body, &["SUMMARY"]);
}

pub(super) fn a_review_of_an_earlier_commit_loses_no_finding(scene: &Scene) {
    let Scene { forge, hosting, hosted, .. } = scene;
    scene.push("main", "long", &long("20"));
    let (pull, tip) = scene.propose_change("hex/a");
    let findings =
        [finding(Some("long"), Some(20), "MOVED"), finding(Some("a new file"), Some(1), "STAYED")];
    let reviewed_at = |head: GitId| {
        scene.pull_when(&scene.ok(forge.pull(pull)), |pull| pull.head.as_ref() == Some(&head));
        scene.ok(forge.review_once(pull, &tip, &text::marker_for(head.as_str()), "", &findings));
        hosted.reviews(pull).pop().unwrap()
    };

    let review = reviewed_at(scene.push("hex/a", "long", &format!("0\n{}", long("x\ny"))));
    let places: Vec<_> = review.lines.iter().map(|(path, line, _)| (&**path, *line)).collect();
    if hosting.kind() == "gitea" {
        assert_eq!(places, [("a new file", 1)]);
        assert_mentions(&review.body, &["`long:20`", "MOVED", tip.as_str()]);
    } else {
        assert_eq!(places, [("long", 20), ("a new file", 1)]);
    }

    let script = format!(
        "git reset -q --hard main; echo other >other; git add other; git commit -qm Anew
         git push -qf {} HEAD; git rev-parse HEAD",
        hosted.url_as("colleague")
    );
    let review = reviewed_at(sh(&scene.clone, &script).trim().parse().unwrap());
    assert_eq!(review.lines, []);
    assert_mentions(&review.body, &["MOVED", "STAYED"]);
}
