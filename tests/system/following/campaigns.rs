//! One task in many repositories.

use super::*;

const REPOSITORIES: usize = 30;
const UNCHANGED: [usize; 3] = [5, 12, 27];
/// The script leaves these broken, so their agent is called.
const NEEDS_AN_AGENT: [usize; 2] = [1, 8];
const REJECTED: usize = 10;

#[test]
fn thirty_repositories_end_merged_unchanged_or_blocked_behind_a_canary_and_a_cap() {
    let _machine = shared_machine();
    let hosting = Hosting::gitea();
    let fleet = fleet_at(&hosting);
    let _runner = fleet.quick_runner("only", "4");
    let project = fleet.project();
    let config = "workers: {sh: {command: [sh, -c, 'rm broken; touch by-agent; echo Mended.'], result: text}}
defaults: {role: sh}
roles: {implementer: {worker: sh}}
checks: {codemod: [sh, -c, 'sed -i s/start/moved/ notes.txt; if [ -e fragile ]; then touch broken; fi'], test: [test, '!', -e, broken]}
";
    project.write("../.config/hex/config.yaml", config);
    let host = |number: usize| {
        let source = Project::new();
        if UNCHANGED.contains(&number) {
            source.sh("echo moved > notes.txt; git commit -qam Moved");
        } else if NEEDS_AN_AGENT.contains(&number) {
            source.sh("touch fragile; git add -A; git commit -qm Fragile");
        }
        hosting.repository(&format!("app-{number}"), &source.root())
    };
    let hosted: Vec<_> = (0..REPOSITORIES - 1).map(host).collect();
    let mut urls: Vec<_> = hosted.iter().map(Hosted::url).collect();
    urls.push(format!("http://{}/team/missing.git", hosting.host()));
    project.write("../repos.txt", urls.join("\n"));

    let batch = project.json(&[
        "batch",
        "codemod",
        "--repos",
        "../repos.txt",
        "-p",
        "Move on",
        "--deliver",
        "pr",
        "--follow",
        "--canary",
        "3",
        "--max-open",
        "10",
        "--detach",
    ]);
    let batch = text(&batch["batch_id"]);
    let status = || project.json(&["batch", "status", batch]);
    let open = || {
        let is_open =
            |place: &usize| hosted[*place].pulls().iter().any(|pull| pull.state == "open");
        Vec::from_iter((0..hosted.len()).filter(is_open))
    };

    eventually("the canaries", || (status()["counts"]["following"] == 3).then_some(()));
    assert_eq!(open(), [0, 1, 2]);
    assert_mentions(text(&status()["waiting_for"]), &["canar"]);
    hosted[..3].iter().for_each(|canary| canary.merge(1));

    let mut most_open = 0;
    for left in [23, 13, 3] {
        let expected = left.min(10);
        eventually("the cap to fill", || {
            let counts = &status()["counts"];
            assert!(counts["open"].as_u64() <= Some(10), "{counts}");
            (counts["following"] == expected && counts["running"] == 0 && open().len() == expected)
                .then_some(())
        });
        let places = open();
        most_open = most_open.max(places.len());
        for place in places {
            if place == REJECTED { hosted[place].close(1) } else { hosted[place].merge(1) }
        }
    }
    assert_eq!(most_open, 10);

    let counts = &project.wait_batch(batch, 1)["counts"];
    assert_eq!(json!([counts["merged"], counts["unchanged"], counts["failed"]]), json!([25, 3, 2]));
    let table = project.sh(&format!("$HEXFLEET batch status {batch} --format csv || true"));
    let rows: Vec<_> = table.lines().skip(1).collect();
    assert_eq!(rows.len(), REPOSITORIES);
    assert_mentions(rows[0], &["team/app-0", "/pulls/1", "merged"]);
    assert_mentions(rows[UNCHANGED[0]], &["unchanged"]);
    assert_mentions(rows[REJECTED], &["closed without being merged"]);
    assert_mentions(rows[REPOSITORIES - 1], &["team/missing", "clone"]);
    let files = |place: usize| {
        project.sh(&format!(
            "git clone -q {} ../{place}; ls ../{place}",
            hosted[place].url_as("owner")
        ))
    };
    assert_eq!([files(0), files(1)], ["notes.txt\n", "by-agent\nfragile\nnotes.txt\n"]);
}

#[test]
fn a_codemod_that_its_agent_undoes_is_a_failure_and_not_unchanged() {
    let _machine = shared_machine();
    let project = Project::new();
    let config = "workers: {sh: {command: [sh, -c, 'git checkout .; echo Mended.'], result: text}}
roles: {implementer: {worker: sh}}
checks: {codemod: [sed, -i, s/start/moved/, notes.txt], test: [grep, start, notes.txt]}
";
    project.write("../.config/hex/config.yaml", config);
    let run = ["run", "codemod", "-p", "Move on", "--deliver", "branch", "--json"];
    let ended = project.with_origin().hexfleet(&run).exits(1).json();
    assert_mentions(text(&ended["why"]), &["an agent has undone all of it"]);
}
