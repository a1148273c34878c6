//! `delivery` in config.

use super::*;

const STYLE: &str = "delivery:
  branch: 'bots/{{slug}}-{{run}}'
  title: 'chore: {{title}}'
  commit_message: 'chore({{graph}}): {{title}}'
  draft: true
  labels: [bug]
  reviewers: [nobody, colleague]
  sign: true
";

#[test]
fn a_pull_request_keeps_to_the_teams_rules() {
    let _machine = shared_machine();
    for hosting in [Hosting::gitea(), Hosting::github(), Hosting::gitlab()] {
        let mut scene = Scene::local(hosting);
        scene.hosted.open_issue("owner", "It makes the label", "", &["bug"]);
        let key = scene.project.sh(
            "ssh-keygen -qt ed25519 -N '' -f ~/key; echo \"* $(cat ~/key.pub)\" > ~/signers; cat ~/key",
        );
        scene.project.write(".hex/config.yaml", STYLE);
        scene.project.write(".github/pull_request_template.md", "## THE-CHECKLIST\n");
        scene.project.sh(&format!(
            "git add -A; git commit -qm Rules; git push -q {} main",
            scene.hosted.url_as("owner")
        ));
        let unsigned = scene.project.refusal(&["run", "g", "--deliver", "pr", "-p", "touch new"]);
        assert_mentions(&unsigned, &["GIT_SIGNING_KEY"]);

        scene.project = scene.project.with("GIT_SIGNING_KEY", &key);
        let ended = scene.deliver("pr", "touch new", 0);
        let pull = scene.hosted.pulls().remove(0);
        assert_eq!(pull.branch, format!("bots/touch-new-{}", text(&ended["run_id"])));
        assert_eq!(
            json!([pull.title, pull.is_draft, pull.labels, pull.reviewers]),
            json!(["chore: touch new", true, ["bug"], ["colleague"]])
        );
        assert_mentions(&ended["delivered"]["pull_request"]["notes"].to_string(), &["nobody"]);
        assert_mentions(&pull.body, &["## THE-CHECKLIST"]);
        let log = "git -c gpg.ssh.allowedSignersFile=$HOME/signers log -1 --format='%G? %s'";
        assert_eq!(scene.at(&pull.branch, log), "G chore(g): touch new\n");
    }
}
