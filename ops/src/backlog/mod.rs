//! A project's stories: what people have written, and what the journals say has become of it.

mod backlog_md;
mod file;
mod folder;
mod front_matter;
mod keys;
mod names;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::OnceLock;

use hexfleet_forge::{Issue, IssueState};
use hexfleet_kernel::delivery::{Home, Remote, Story, StoryRow, StoryState};
use hexfleet_kernel::{UnitId, text};
use hexfleet_protocol::api::PageQuery;
use hexfleet_protocol::view::RunRow;
use hexfleet_snapshot::settings_path;

use self::backlog_md::TaskId;
pub use self::file::Malformed;
use self::file::Written;
use self::folder::Folder;
use self::keys::Lookalikes;
pub use self::keys::meant_key;
use self::names::{Aliases, id_of};
use crate::project::{Layer, ProjectFiles};
use crate::{Backend, Notices, Result, delivery};

const FOLDER: &str = Story::FOLDER;

#[derive(Debug, thiserror::Error)]
pub enum BacklogError {
    #[error("{file}: {why}")]
    Malformed { file: String, why: Malformed },
    #[error("the story {title:?} has no id of its own: `{id}`; rename its file")]
    NoOwnId { title: String, id: UnitId },
    #[error("no story is called `{id}`; {help}")]
    Unknown { id: UnitId, help: String },
    #[error("`{name}` is the `id` of several stories: {stories}; name one of those")]
    Ambiguous { name: UnitId, stories: String },
}

/// The project's stories, with what its runs have made of each.
pub async fn read(backend: &dyn Backend) -> Result<Backlog> {
    let project = &backend.settings().await?;
    let checkout = project.checkout().await?;
    let mut backlog = Backlog::of_files(project)?;
    if let Some(label) = project.config()?.backlog.label {
        let (origin, issues) = delivery::issues_of_origin(backend, &checkout, &label).await?;
        backlog.add_issues(issues, &origin, backend.notices())?;
    }
    backend.learn_outcomes(None).await;
    let mut rows = Vec::new();
    let mut query = PageQuery { after: None, everyone: true, stories: true };
    loop {
        let page = backend.runs(&query).await?;
        rows.extend(page.runs);
        query.after = page.next;
        if query.after.is_none() {
            break;
        }
    }
    // Local runs are all this repository's, whatever its folder or its origin was called then.
    if backend.fleet().is_ok() {
        let repository = Some(checkout.name().await?);
        rows.retain(|row| row.repository == repository);
    }
    backlog.follow_runs(rows, checkout.prefix());
    Ok(backlog)
}

/// Whether the file of `story` says that it is done, as `files` have it.
pub(crate) fn says_done(files: &dyn ProjectFiles, story: &Story) -> Result<bool> {
    let Home::File { path, .. } = &story.home else { return Ok(false) };
    let Some(read) = files.read(Layer::Project, &settings_path(path))? else {
        return Ok(false);
    };
    let as_entry = |written| Entry::new(story.id.clone(), written, story.home.clone());
    Ok(file::parse(&read.text()?).is_ok_and(|written| as_entry(written).says_done))
}

pub struct Entry {
    pub story: Story,
    /// The `id` in its front matter, which is another name for it.
    pub alias: Option<UnitId>,
    /// The ids of the stories that it needs. A name that is no story's stays as it is.
    pub needs: Vec<UnitId>,
    /// Its needs by the names that it gives them.
    written_needs: Vec<UnitId>,
    pub graph: Option<String>,
    priority: i64,
    /// Its file says so, or its issue is closed.
    pub says_done: bool,
    pub progress: StoryRow,
}

/// In the order in which they are driven.
#[derive(Default)]
pub struct Backlog {
    pub entries: Vec<Entry>,
    places: OnceLock<BTreeMap<UnitId, usize>>,
    aliases: Aliases,
    /// The tasks that Backlog.md has put away as done, and that are no stories any more.
    completed: BTreeSet<TaskId>,
}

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
        let progress = StoryRow {
            id: id.clone(),
            state,
            run_id: None,
            why,
            feedback: None,
            explanation: None,
            delivered: None,
            project: None,
        };
        Self {
            story: Story { id, title, text, home },
            alias: written.alias,
            needs: Vec::new(),
            written_needs: written.needs,
            graph: written.graph,
            priority: written.priority,
            says_done: state == StoryState::Done,
            progress,
        }
    }
}

impl Backlog {
    pub(crate) fn of_files(files: &dyn ProjectFiles) -> Result<Self> {
        let folder = Folder::of(files)?;
        let mut backlog = Self { completed: folder.completed, ..Self::default() };
        let mut lookalikes = Lookalikes::default();
        for name in folder.names {
            let path = format!("{}/{name}", folder.path);
            let Some(read) = files.read(Layer::Project, &settings_path(&path))? else { continue };
            let text = read.text()?;
            let written = file::parse(&text)
                .map_err(|why| BacklogError::Malformed { file: read.name.clone(), why })?;
            let line_end =
                if read.bytes.windows(2).any(|pair| pair == b"\r\n") { "\r\n" } else { "\n" };
            let done = file::as_done(&text).replace('\n', line_end);
            lookalikes.note(&written, &read.name);
            backlog.add(Entry::new(id_of(&name), written, Home::File { path, done }))?;
        }
        lookalikes.warn(files.notices());
        backlog.warn_of_shared_names(files.notices());
        backlog.resolve_needs();
        Ok(backlog)
    }

    pub(crate) fn add_issues(
        &mut self,
        issues: Vec<Issue>,
        remote: &Remote,
        notices: &Notices,
    ) -> Result<()> {
        let mut lookalikes = Lookalikes::default();
        for issue in issues {
            let body = issue.body.replace("\r\n", "\n");
            // An issue may well begin with a rule, and its author is not here to ask.
            let mut written =
                file::parse(&body).unwrap_or_else(|_| Written { body, ..Written::default() });
            lookalikes.note(&written, &format!("issue #{}", issue.number));
            // Whoever writes an issue must not take over the needs that name another story.
            written.alias = None;
            if !issue.is_trusted {
                written.graph = None;
            }
            written.title = Some(text::inert_title(&issue.title));
            written.status = match issue.state {
                IssueState::Open => "open",
                IssueState::Closed => "closed",
                IssueState::NotPlanned => "not planned",
            }
            .to_owned();
            let home = Home::Issue { remote: remote.clone(), number: issue.number };
            self.add(Entry::new(issue.number.to_string().as_str().into(), written, home))?;
        }
        lookalikes.warn(notices);
        self.resolve_needs();
        Ok(())
    }

    fn add(&mut self, entry: Entry) -> Result<()> {
        let is_taken = self.entries.iter().any(|other| other.story.id == entry.story.id);
        if is_taken || entry.story.id.as_str().is_empty() {
            return Err(BacklogError::NoOwnId { title: entry.story.title, id: entry.story.id })?;
        }
        if let Some(alias) = &entry.alias {
            self.aliases.add(alias, entry.story.id.clone());
        }
        self.entries.insert(
            self.entries.partition_point(|earlier| earlier.priority >= entry.priority),
            entry,
        );
        self.places.take();
        Ok(())
    }

    fn warn_of_shared_names(&self, notices: &Notices) {
        for (alias, stories) in self.aliases.shared() {
            notices.warn(format!(
                "`{alias}` is the `id` of several stories, and whatever needs it waits for them all: {}; give each its own",
                text::some_of(stories)
            ));
        }
        for Entry { story: Story { id, .. }, alias, .. } in &self.entries {
            if let Some(alias) =
                alias.as_ref().filter(|alias| *alias != id && self.get(alias).is_some())
            {
                notices.warn(format!(
                    "`{id}` has the `id` `{alias}`, but that name goes to the story whose file has it; change one of them"
                ));
            }
        }
    }

    fn resolve_needs(&mut self) {
        for place in 0..self.entries.len() {
            let entry = &self.entries[place];
            let mut seen = BTreeSet::new();
            let needs = entry.written_needs.iter().flat_map(|need| self.needed_as(need, entry));
            self.entries[place].needs = needs.filter(|id| seen.insert(id.clone())).collect();
        }
    }

    /// The ids that `entry` waits for because it names `need`. A completed task leaves none.
    fn needed_as(&self, need: &UnitId, entry: &Entry) -> Vec<UnitId> {
        let own = entry.alias.as_ref().and_then(|alias| TaskId::parse(alias.as_str()));
        let sibling = own.and_then(|own| own.sibling(need));
        for name in [need].into_iter().chain(&sibling) {
            let stories = self.called(name);
            let is_completed =
                TaskId::parse(name.as_str()).is_some_and(|task| self.completed.contains(&task));
            if !stories.is_empty() || is_completed {
                return stories.to_vec();
            }
        }
        vec![need.clone()]
    }

    /// The ids of the stories that go by `name`. A story's own id comes before another's alias.
    fn called(&self, name: &UnitId) -> &[UnitId] {
        match self.get(name) {
            Some(entry) => std::slice::from_ref(&entry.story.id),
            None => self.aliases.stories(name),
        }
    }

    /// The latest run of a story has the last word, but none that fails undoes what is done.
    /// `rows` are the runs of the repository, and `prefix` is the project's folder in it.
    pub(crate) fn follow_runs(&mut self, mut rows: Vec<RunRow>, prefix: &str) {
        rows.sort_by_key(|row| row.created_at_ms);
        for entry in &mut self.entries {
            let mut told = rows
                .iter()
                .flat_map(|row| &row.stories)
                .filter(|row| row.is_about(&entry.story, prefix));
            let is_done =
                entry.says_done || told.clone().any(|story| story.state == StoryState::Done);
            let delivered = told.clone().filter_map(|story| story.delivered.as_ref()).next_back();
            if let Some(latest) = told.rfind(|story| !is_done || story.state != StoryState::Blocked)
            {
                entry.progress = latest.clone();
                // A follow-up that changes nothing delivers nothing, and the work is still where it was.
                if latest.state == StoryState::Done {
                    entry.progress.delivered = delivered.cloned();
                }
            }
        }
    }

    pub fn get(&self, id: &UnitId) -> Option<&Entry> {
        let ids = || self.entries.iter().map(|entry| entry.story.id.clone());
        Some(&self.entries[*self.places.get_or_init(|| ids().zip(0..).collect()).get(id)?])
    }

    /// By its id, its alias, its file's name or path, or its issue's number.
    pub(crate) fn find(&self, name: &str) -> Result<&Entry> {
        let id = id_of(name.rsplit('/').next().unwrap_or(name));
        let stories = self.called(&id);
        if stories.len() > 1 {
            return Err(BacklogError::Ambiguous { name: id, stories: text::some_of(stories) })?;
        }
        stories.first().and_then(|story| self.get(story)).ok_or_else(|| {
            let ids = self.entries.iter().map(|entry| entry.story.id.as_str());
            let help = text::suggestion(id.as_str(), ids);
            let help = help.unwrap_or_else(|| format!("put some in {FOLDER}/"));
            BacklogError::Unknown { id, help }.into()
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
    pub fn unmet<'a>(&'a self, entry: &'a Entry) -> impl Iterator<Item = &'a UnitId> {
        entry.needs.iter().filter(|need| {
            self.get(need).is_none_or(|need| need.progress.state != StoryState::Done)
        })
    }
}
