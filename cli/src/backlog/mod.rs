//! A project's stories: what people have written, and what the journals say has become of it.

mod file;

use std::collections::BTreeSet;

use hexfleet_forge::github::{GitHub, is_trusted, words};
use hexfleet_kernel::{Home, MAX_SOURCE_BYTES, Remote, Story, StoryRow, StoryState, UnitId, text};
use hexfleet_protocol::api::PageQuery;

use self::file::Written;
use crate::backend::Backend;
use crate::error::{Error, Result, refuse};
use crate::project::{Project, shown};
use crate::user_file::UserFile;

pub(crate) const FOLDER: &str = Story::FOLDER;

pub(crate) struct Entry {
    pub(crate) story: Story,
    pub(crate) needs: Vec<UnitId>,
    pub(crate) graph: Option<String>,
    priority: i64,
    /// Its file says so, or its issue is closed.
    pub(crate) says_done: bool,
    pub(crate) standing: StoryRow,
}

/// In the order in which they are driven.
#[derive(Default)]
pub(crate) struct Backlog(pub(crate) Vec<Entry>);

impl Entry {
    fn new(id: UnitId, written: Written, home: Home) -> Self {
        let (state, why) = match written.status.as_str() {
            "done" | "closed" | "complete" | "completed" => (StoryState::Done, None),
            _ if written.title.is_none() => (StoryState::Blocked, Some("it is empty".to_owned())),
            "" | "planned" | "open" | "ready" | "todo" | "to do" => (StoryState::Planned, None),
            other => (StoryState::Blocked, Some(format!("its status is `{other}`, not `planned`"))),
        };
        let title = written.title.unwrap_or_else(|| id.to_string());
        let has_title = written.body.lines().next().is_some_and(|line| line.contains(&title));
        let text = if has_title {
            written.body
        } else {
            text::paragraphs([format!("# {title}"), written.body])
        };
        let standing = StoryRow {
            id: id.clone(),
            state,
            run_id: None,
            why,
            feedback: None,
            delivered: None,
            project: None,
        };
        Self {
            story: Story { id, title, text, home },
            needs: written.needs,
            graph: written.graph,
            priority: written.priority,
            says_done: state == StoryState::Done,
            standing,
        }
    }
}

impl Backlog {
    pub(crate) fn add_files(&mut self, project: &Project) -> Result<()> {
        let entries = std::fs::read_dir(project.root.join(FOLDER)).into_iter().flatten().flatten();
        let mut names: Vec<_> = entries
            .filter(|entry| entry.path().is_file())
            .map(|entry| entry.file_name().to_string_lossy().into_owned())
            .collect();
        names.retain(|name| {
            name.to_lowercase().ends_with(".md")
                && !name.starts_with(['.', '_'])
                && !name.eq_ignore_ascii_case("README.md")
        });
        names.sort();
        for name in names {
            let (path, id) = (format!("{FOLDER}/{name}"), file::id_of(&name));
            let whole = shown(&project.root.join(&path));
            let read = UserFile::open(whole.as_ref(), MAX_SOURCE_BYTES)?;
            let text = read.text()?;
            let written =
                file::parse(&text).map_err(|why| Error::Refused(format!("{whole}: {why}")))?;
            let line_end =
                if read.bytes.windows(2).any(|pair| pair == b"\r\n") { "\r\n" } else { "\n" };
            self.add(Entry::new(
                id,
                written,
                Home::File { path, done: file::as_done(&text).replace('\n', line_end) },
            ))?;
        }
        Ok(())
    }

    pub(crate) async fn add_issues(
        &mut self,
        github: &GitHub,
        remote: &Remote,
        label: &str,
    ) -> Result<()> {
        for issue in github.issues(label).await? {
            let (number, body) = (
                issue["number"].as_u64().unwrap_or_default(),
                words(&issue["body"]).replace("\r\n", "\n"),
            );
            // An issue may well begin with a rule, and its author is not here to ask.
            let mut written =
                file::parse(&body).unwrap_or_else(|_| Written { body, ..Written::default() });
            written.graph.take_if(|_| !is_trusted(&issue));
            // In a commit, these would close other issues, mention people or skip CI.
            written.title = Some(
                words(&issue["title"]).replace(['#', '@'], "").replace('[', "(").replace(']', ")"),
            );
            written.status = match words(&issue["state_reason"]) {
                "not_planned" | "duplicate" => "not planned",
                _ => words(&issue["state"]),
            }
            .to_owned();
            self.add(Entry::new(
                number.to_string().as_str().into(),
                written,
                Home::Issue { remote: remote.clone(), number },
            ))?;
        }
        Ok(())
    }

    fn add(&mut self, entry: Entry) -> Result<()> {
        if self.get(&entry.story.id).is_some() || entry.story.id.as_str().is_empty() {
            return refuse(format!(
                "the story {:?} has no id of its own: `{}`; rename its file",
                entry.story.title, entry.story.id
            ));
        }
        self.0.insert(self.0.partition_point(|earlier| earlier.priority >= entry.priority), entry);
        Ok(())
    }

    /// The latest run of a story has the last word, but none that fails undoes what is done.
    /// `prefix` is the project's folder in `repository`.
    pub(crate) async fn follow_journals(
        &mut self,
        backend: &dyn Backend,
        repository: Option<&str>,
        prefix: &str,
    ) -> Result<()> {
        let (mut rows, mut after) = (Vec::new(), None);
        loop {
            let page = backend.runs(&PageQuery { after, everyone: true, stories: true }).await?;
            rows.extend(
                page.runs
                    .into_iter()
                    .filter(|row| repository.is_none() || row.repository.as_deref() == repository),
            );
            after = page.next;
            if after.is_none() {
                break;
            }
        }
        rows.sort_by_key(|row| row.created_at_ms);
        for entry in &mut self.0 {
            let mut told = rows
                .iter()
                .flat_map(|row| &row.stories)
                .filter(|row| row.is_about(&entry.story, prefix));
            let is_done =
                entry.says_done || told.clone().any(|story| story.state == StoryState::Done);
            if let Some(latest) = told.rfind(|story| !is_done || story.state != StoryState::Blocked)
            {
                entry.standing = latest.clone();
            }
        }
        Ok(())
    }

    pub(crate) fn get(&self, id: &UnitId) -> Option<&Entry> {
        self.0.iter().find(|entry| entry.story.id == *id)
    }

    /// By its id, its file's name or path, or its issue's number.
    pub(crate) fn find(&self, name: &str) -> Result<&Entry> {
        let id = file::id_of(name.rsplit('/').next().unwrap_or(name));
        self.get(&id).ok_or_else(|| {
            let help =
                text::suggestion(id.as_str(), self.0.iter().map(|entry| entry.story.id.as_str()));
            Error::Refused(format!(
                "no story is called `{id}`; {}",
                help.unwrap_or_else(|| format!("put some in {FOLDER}/"))
            ))
        })
    }

    /// Why no drive could ever reach `entry`, if its needs are at fault.
    pub(crate) fn dead_end(&self, entry: &Entry) -> Option<String> {
        let (mut seen, mut pending) = (BTreeSet::new(), vec![entry]);
        while let Some(next) = pending.pop() {
            let id = &next.story.id;
            for need in self.unmet(next).filter(|need| seen.insert(*need)) {
                match self.get(need) {
                    None => return Some(format!("`{id}` needs `{need}`, which is no story")),
                    Some(_) if *need == entry.story.id => {
                        return Some(format!("`{need}` and `{id}` need each other"));
                    }
                    Some(need) => pending.push(need),
                }
            }
        }
        None
    }

    /// The needs of `entry` that are not done.
    pub(crate) fn unmet<'a>(&'a self, entry: &'a Entry) -> impl Iterator<Item = &'a UnitId> {
        entry.needs.iter().filter(|need| {
            self.get(need).is_none_or(|need| need.standing.state != StoryState::Done)
        })
    }
}
