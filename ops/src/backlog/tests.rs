//! Which files are stories, and which stories their needs name.

use hexfleet_protocol::api::launches::OwnFiles;

use super::*;
use crate::project::ClonedProject;

/// The backlog of a project with these files and this front matter in each, and its warnings.
fn backlog(files: &[(&str, &str)]) -> (Backlog, Vec<String>) {
    let file = |(path, matter): &(&str, &str)| {
        let text = if path.ends_with(".md") {
            format!("---\n{matter}\n---\nDo it.")
        } else {
            (*matter).to_owned()
        };
        (settings_path(path), text.into_bytes())
    };
    let (own, notices) = (OwnFiles::default(), Notices::default());
    let files = files.iter().map(file).collect();
    let project = ClonedProject::new("app".to_owned(), files, &own, &notices);
    (Backlog::of_files(&project).unwrap(), notices.warnings())
}

/// Each story as `id: needs`.
fn needs(backlog: &Backlog) -> Vec<String> {
    let describe = |entry: &Entry| format!("{}: {}", entry.story.id, text::some_of(&entry.needs));
    backlog.entries.iter().map(describe).collect()
}

#[test]
fn an_id_is_another_name_for_its_story() {
    let (backlog, warnings) = backlog(&[
        (
            ".hex/backlog/task-1 - Button.md",
            "id: TASK-1\ndependencies: [Task-002, task-2-route, 2.10]",
        ),
        (".hex/backlog/task-2 - Route.md", "id: TASK-2"),
        (".hex/backlog/task-2.1 - Header.md", "id: task-2.1\nneeds: task-9"),
        (".hex/backlog/task-2.10 - Footer.md", "id: task-2.10"),
    ]);
    assert_eq!(
        needs(&backlog),
        [
            "task-1-button: task-2-route, task-2.10-footer",
            "task-2-route: ",
            "task-2.1-header: task-9",
            "task-2.10-footer: "
        ]
    );
    assert_eq!(warnings, [""; 0]);
    for name in ["TASK-2", "task-02", "task-2-route", ".hex/backlog/task-2 - Route.md"] {
        assert_eq!(backlog.find(name).unwrap().story.id.as_str(), "task-2-route");
    }
    let header = backlog.find("TASK-2.1").unwrap();
    assert!(backlog.dead_end(header).unwrap().contains("`task-9`, which is no story"));
}

#[test]
fn a_need_keeps_its_digits() {
    let (backlog, _) = backlog(&[
        (".hex/backlog/007.md", ""),
        (".hex/backlog/1.1.md", "id: 7"),
        (".hex/backlog/a.md", "id: 1.10"),
        (".hex/backlog/b.md", "needs:\n  - 1.10\n  - 007\n  - 07"),
    ]);
    assert_eq!(needs(&backlog)[3], "b: a, 007, 07");
}

#[test]
fn a_name_that_two_stories_share_is_never_guessed() {
    let (backlog, warnings) = backlog(&[
        (".hex/backlog/a.md", "id: TASK-1"),
        (".hex/backlog/b.md", "id: task-1"),
        (".hex/backlog/c.md", "id: a\nneeds: task-1"),
        (".hex/backlog/d.md", "needs: a"),
    ]);
    assert_eq!(needs(&backlog)[2..], ["c: a, b", "d: a"]);
    assert!(backlog.find("task-1").err().unwrap().to_string().contains("a, b"));
    assert!(warnings[0].contains("`task-1`") && warnings[0].contains("a, b"), "{warnings:?}");
    assert!(warnings[1].contains("`c` has the `id` `a`"), "{warnings:?}");
}

#[test]
fn a_key_that_looks_like_ours_is_told_once_with_its_files() {
    let (_, warnings) = backlog(&[
        (".hex/backlog/a.md", "staus: draft\nowner: ada"),
        (".hex/backlog/b.md", "staus: draft\nblocked_by: a"),
    ]);
    assert_eq!(
        warnings,
        [
            "the key `blocked_by` is ignored in app:.hex/backlog/b.md; did you mean `needs`?",
            "the key `staus` is ignored in app:.hex/backlog/a.md, app:.hex/backlog/b.md; did you mean `status`?"
        ]
    );
}

#[test]
fn backlog_mds_folder_is_read_where_a_project_has_no_other_stories() {
    let mut files = vec![
        ("backlog/tasks/app-10 - C.md", "id: APP-10\ndependencies: [task-9, APP-1, app-2]"),
        ("backlog/tasks/app-9 - B.md", "id: APP-9"),
        ("backlog/tasks/readme.md", ""),
        ("backlog/completed/app-1 - A.md", ""),
        ("backlog/drafts/draft-1 - D.md", "id: DRAFT-1"),
    ];
    let (read, _) = backlog(&files);
    assert_eq!(needs(&read), ["app-9-b: ", "app-10-c: app-9-b, app-2"]);
    assert_eq!(read.entries[0].story.done_file().unwrap().0, "backlog/tasks/app-9 - B.md");

    files.push((".hex/config.yaml", "backlog: {label: hexfleet}"));
    assert_eq!(needs(&backlog(&files).0), [""; 0]);
    files.pop();
    files.push((".hex/backlog/own.md", ""));
    assert_eq!(needs(&backlog(&files).0), ["own: "]);
}
