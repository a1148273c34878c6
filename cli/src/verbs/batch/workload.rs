//! From a file of tasks to the work of a batch. Each graph is resolved once, each repository is
//! cloned once, and the checkout is uploaded once.

use std::collections::BTreeMap;
use std::path::Path;

use futures_util::{StreamExt, stream};
use hexfleet_kernel::{BlobId, Remote, text};
use hexfleet_protocol::api::NewRun;
use hexfleet_protocol::api::batches::{Task, Workload};
use hexfleet_protocol::blobs::Hasher;
use hexfleet_protocol::to_json;

use crate::args::StartArgs;
use crate::backend::{Cloned, Fleet, WorktreeRequest};
use crate::console;
use crate::error::Result;
use crate::plan;
use crate::project::Project;
use crate::render::plural;
use crate::tasks::{self, MAX_FILE_BYTES, Problems, Row};
use crate::user_file::UserFile;
use crate::verbs::{Context, delivery};

const CLONES_AT_ONCE: usize = 16;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
enum Source {
    /// As it is, or else at this commit.
    Checkout(Option<String>),
    Remote(Remote),
}

/// What some tasks have in common.
struct Group {
    source: Source,
    graph: String,
    /// The first of their rows, which is blamed for what is wrong with all.
    row: u32,
    /// A clone's is known only once it is cloned.
    template: Option<NewRun>,
}

/// A file whose tasks are in order, as far as can be told without a fleet.
pub(super) struct Checked<'a> {
    pub(super) rows: Vec<Row>,
    tasks: Vec<Task>,
    groups: Vec<Group>,
    problems: Problems,
    args: &'a StartArgs,
}

impl<'a> Checked<'a> {
    pub(super) fn read(
        project: &Project,
        path: &Path,
        graph: Option<&str>,
        args: &'a StartArgs,
    ) -> Result<Self> {
        tasks::check_kind(path)?;
        let (file, name) = match path.to_str() {
            Some("-") => {
                (UserFile::read(std::io::stdin(), "stdin", MAX_FILE_BYTES)?, "stdin".to_owned())
            }
            _ => (UserFile::open(path, MAX_FILE_BYTES)?, path.display().to_string()),
        };
        let (rows, ignored) = tasks::parse(&name, &file.text()?)?;
        if !ignored.is_empty() {
            console::warning(format!(
                "these are no fields of a task, and are left out: {}",
                text::some_of(ignored)
            ));
        }
        let mut checked = Self {
            rows: Vec::new(),
            tasks: Vec::new(),
            groups: Vec::new(),
            problems: Problems::new(&name),
            args,
        };
        let mut known = BTreeMap::new();
        for row in &rows {
            let Some(key) = checked.group_of(row, graph) else { continue };
            let template = *known.entry(key).or_insert_with_key(|(source, graph)| {
                checked.groups.push(Group {
                    source: source.clone(),
                    graph: graph.clone(),
                    row: row.row,
                    template: None,
                });
                checked.groups.len() - 1
            });
            let priority = row.priority.unwrap_or(args.priority);
            checked.tasks.push(Task {
                template,
                row: row.row,
                prompt: row.prompt.clone(),
                name: row.name.clone(),
                priority,
            });
        }
        checked.resolve(|source| matches!(source, Source::Checkout(_)).then_some(project))?;
        Ok(Self { rows, ..checked })
    }

    fn group_of(&mut self, row: &Row, graph: Option<&str>) -> Option<(Source, String)> {
        let reference = row.reference.as_ref().or(self.args.reference.as_ref());
        let source = match row.repo.as_ref().or(self.args.repo.as_ref()) {
            Some(url) => plan::remote(url, reference.map(String::as_str)).map(Source::Remote),
            None => Ok(Source::Checkout(reference.cloned())),
        };
        match (source, row.graph.as_deref().or(graph)) {
            (Ok(source), Some(graph)) => return Some((source, graph.to_owned())),
            (Err(error), _) => self.problems.add(row.row, error),
            (_, None) => self.problems.add(
                row.row,
                "it has no `graph`; give it one, or name one for all as `batch GRAPH`",
            ),
        }
        None
    }

    /// Those groups for which `project_of` has a project.
    fn resolve<'p>(&mut self, project_of: impl Fn(&Source) -> Option<&'p Project>) -> Result<()> {
        for group in &mut self.groups {
            match project_of(&group.source)
                .map(|project| plan::resolve(project, &group.graph, self.args))
            {
                Some(Ok(template)) => group.template = Some(template),
                Some(Err(error)) => self.problems.add(group.row, error),
                None => {}
            }
        }
        self.problems.check()
    }

    /// Of what each task is and where it works, in order. Its graph and priority may be corrected.
    pub(super) fn digest(&self) -> BlobId {
        let tasks = self
            .tasks
            .iter()
            .map(|task| (&task.name, &task.prompt, &self.groups[task.template].source));
        Hasher::of(&to_json(&tasks.collect::<Vec<_>>()))
    }

    /// `clones` gets the clones that were made, which the caller must release in the end.
    pub(super) async fn furnish(
        mut self,
        context: &Context,
        fleet: &Fleet,
        clones: &mut BTreeMap<Remote, Cloned>,
    ) -> Result<Workload> {
        self.clone_repositories(fleet, clones).await;
        self.resolve(|source| {
            if let Source::Remote(remote) = source {
                clones.get(remote).map(|cloned| &cloned.project)
            } else {
                None
            }
        })?;

        let (mut templates, mut uploaded) = (Vec::<NewRun>::new(), BTreeMap::<_, usize>::new());
        for Group { source, row, template, .. } in self.groups {
            let mut new = template.expect("every group is resolved by now");
            let start = match &source {
                Source::Remote(remote) => delivery::Start::Clone(remote),
                Source::Checkout(Some(base)) => delivery::Start::Commit(base.as_str()),
                Source::Checkout(None) => delivery::Start::Files,
            };
            let delivery = delivery::asked_for(context, self.args, start).await?;
            delivery.map(|delivery| new.plan.deliver(delivery)).transpose()?;
            new.store_attachments(&fleet.blobs()).await?;
            match source {
                Source::Remote(remote) => clones[&remote].give_files_to(&mut new),
                Source::Checkout(base) => match *uploaded
                    .entry((base.clone(), new.plan.kept_paths()))
                    .or_insert(templates.len())
                {
                    first if first < templates.len() => {
                        new = NewRun {
                            origin: new.origin,
                            plan: new.plan,
                            ..templates[first].clone()
                        }
                    }
                    _ => {
                        let worktree =
                            base.map(|base| WorktreeRequest { base, ..WorktreeRequest::default() });
                        let upload = async {
                            fleet
                                .upload(&fleet.checkout().await?, &mut new, worktree.as_ref())
                                .await
                        };
                        upload.await.unwrap_or_else(|error| self.problems.add(row, error));
                    }
                },
            }
            templates.push(new);
        }
        self.problems.check().map(|()| Workload { templates, tasks: self.tasks })
    }

    async fn clone_repositories(&mut self, fleet: &Fleet, clones: &mut BTreeMap<Remote, Cloned>) {
        let remotes = self.groups.iter().rev().filter_map(|group| match &group.source {
            Source::Remote(remote) => Some((remote.clone(), group.row)),
            Source::Checkout(_) => None,
        });
        let (remotes, priority) = (remotes.collect::<BTreeMap<_, _>>(), self.args.priority);
        if !remotes.is_empty() {
            console::progress(format!(
                "waiting for {}, so that every task is checked first",
                plural(remotes.len(), "clone")
            ));
        }
        let clone = async |(remote, row): (Remote, u32)| {
            (fleet.clone_repository(remote.clone(), priority).await, remote, row)
        };
        let mut cloning = stream::iter(remotes).map(clone).buffer_unordered(CLONES_AT_ONCE);
        while let Some((cloned, remote, row)) = cloning.next().await {
            match cloned {
                Ok(cloned) => drop(clones.insert(remote, cloned)),
                Err(error) => self.problems.add(row, error),
            }
        }
    }
}
