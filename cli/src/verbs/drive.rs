//! `drive` and `backlog`. A drive is one run, which spawns a child for each story.

use std::collections::BTreeSet;
use std::sync::Arc;

use hexfleet_kernel::{Cap, Delivered, Delivery, GitId, Source, StoryState, text};
use hexfleet_protocol::api::{NewRun, StoryTaken};
use hexfleet_snapshot::{Checkout, Target};
use serde_json::json;

use super::{Context, baseline, delivery, results, run};
use crate::args::{Deliver, DriveArgs, StartArgs};
use crate::backend::{Launch, WorktreeRequest};
use crate::backlog::{Backlog, Entry, FOLDER};
use crate::console;
use crate::error::{Exit, Result, refuse};
use crate::render::stories;
use crate::{origin, plan};

/// As many as a spawn takes.
const MAX_STORIES: usize = 64;

async fn read(context: &Context, checkout: &Checkout) -> Result<Backlog> {
    let mut backlog = Backlog::default();
    backlog.add_files(&context.project)?;
    if let Some(label) = context.project.config()?.backlog.label {
        let (origin, github) = origin::with_issues(checkout).await?;
        backlog.add_issues(&github, &origin, &label).await?;
    }
    // Local runs are all this repository's, whatever its folder or its origin was called then.
    let repository = if context.server.is_some() { Some(checkout.name().await?) } else { None };
    backlog.follow_journals(&*context.backend()?, repository.as_deref(), checkout.prefix()).await?;
    Ok(backlog)
}

pub(super) async fn backlog(context: &Context) -> Result<()> {
    let backlog = read(context, &results::checkout(context).await?).await?;
    if context.json {
        let as_json = |entry: &Entry| {
            let mut object = json!(entry.standing);
            (object["title"], object["needs"]) = (json!(entry.story.title), json!(entry.needs));
            object
        };
        console::json(&json!({ "stories": backlog.0.iter().map(as_json).collect::<Vec<_>>() }));
    } else if backlog.0.is_empty() {
        console::line(format!(
            "No stories. Write one in {FOLDER}/NAME.md, or set `backlog.label` for GitHub issues."
        ));
    } else {
        stories::backlog(&backlog);
    }
    Ok(())
}

pub(super) async fn drive(context: &Context, mut args: DriveArgs) -> Result<Exit> {
    if args.start.repo.is_some() || args.start.reference.is_some() {
        return refuse(
            "`drive` reads its backlog from this checkout, so leave out --repo and --ref; --base names a commit",
        );
    }
    let checkout = results::checkout(context).await?;
    let backlog = read(context, &checkout).await?;
    if args.start.deliver.is_none() && checkout.origin().await?.is_some() {
        args.start.deliver = Some(Deliver::Branch);
    }
    let start = args.base.as_deref().map_or(delivery::Start::Target, delivery::Start::Commit);
    let delivery = delivery::asked_for(context, &args.start, start).await?;
    let base = base_of(&checkout, args.base.as_deref(), delivery.as_ref()).await?;
    let mut shift = Shift {
        checkout: &checkout,
        backlog: &backlog,
        base,
        builds_on: None,
        stories: Vec::new(),
    };
    shift.fill(&args, delivery.as_ref()).await?;
    if shift.stories.is_empty() {
        match context.json {
            true => console::json(&json!({ "run_id": null, "stories": [] })),
            false => console::line(
                "No story is planned and ready. `hexfleet backlog` says where each stands.",
            ),
        }
        return Ok(Exit::Success);
    }

    shift.check_stories_are_current().await?;
    if let Some(need) = shift.builds_on.filter(|_| args.start.deliver == Some(Deliver::Merge)) {
        return refuse(format!(
            "merging it would also merge {}, which it builds on; merge that first, or give `--deliver pr`",
            need.branch
        ));
    }

    let max =
        args.max.map_or(if context.server.is_some() { shift.stories.len() } else { 1 }, |max| {
            max.get() as usize
        });
    let (mut new, copy) = (
        shift.as_run(context, &args.start, max)?,
        WorktreeRequest::copy_of(&shift.base, Vec::new()),
    );
    let baselines = if args.no_baseline { Vec::new() } else { baseline::runs_for(&new) };
    if let Some(mut delivery) = delivery {
        delivery.builds_on.extend(shift.builds_on.cloned());
        new.plan.deliver(delivery)?;
    }
    new.plan.check()?;
    plan::warn_of_unpriced([&new.plan], Cap::default());
    console::progress(format!(
        "driving {}, from {:.12}",
        text::some_of(new.plan.stories.keys()),
        shift.base
    ));

    let (backend, launch) = (context.backend()?, |new| Launch {
        new,
        local: args.local.clone(),
        worktree: Some(copy.clone()),
    });
    for new in baselines {
        baseline::must_pass(&*backend, backend.create(launch(new)).await?, "give --no-baseline")
            .await?;
    }
    run::launch(context, launch(new), args.watching).await
}

async fn base_of(
    checkout: &Checkout,
    named: Option<&str>,
    delivery: Option<&Delivery>,
) -> Result<GitId> {
    let target = match delivery {
        Some(Delivery { remote, mode, .. }) if named.is_none() => {
            checkout.fetch_target(remote, *mode).await?
        }
        _ => None,
    };
    let Some(Target { commit: latest, .. }) = target else {
        return Ok(checkout.commit(named.unwrap_or("HEAD")).await?);
    };
    let head = checkout.commit("HEAD").await?;
    if !checkout.descends(&latest, &head).await? {
        console::warning(
            "the stories start from origin, which lacks commits of this checkout; to have those too, give --base HEAD",
        );
    }
    Ok(latest)
}

/// The stories of one drive. They share a base.
struct Shift<'a> {
    checkout: &'a Checkout,
    backlog: &'a Backlog,
    base: GitId,
    /// The earlier delivery whose branch the base is, if it is not the target.
    builds_on: Option<&'a Delivered>,
    stories: Vec<&'a Entry>,
}

impl<'a> Shift<'a> {
    async fn fill(&mut self, args: &DriveArgs, delivery: Option<&Delivery>) -> Result<()> {
        let backlog = self.backlog;
        let planned =
            || backlog.0.iter().filter(|entry| entry.standing.state == StoryState::Planned);
        if args.all {
            let mut candidates = Vec::new();
            for entry in planned() {
                candidates.extend(self.outside_base(entry).await?.is_empty().then_some(entry));
            }
            while let Some(next) = candidates.iter().position(|entry| {
                backlog
                    .unmet(entry)
                    .all(|need| self.stories.iter().any(|taken| taken.story.id == *need))
            }) {
                self.stories.push(candidates.remove(next));
            }
            self.stories.truncate(MAX_STORIES);
        }
        let one = match &args.story {
            Some(name) => Some(self.named(name)?),
            None => planned().find(|entry| backlog.unmet(entry).next().is_none()),
        };
        if let Some(entry) = one.filter(|_| self.stories.is_empty()) {
            self.build_on_needs(entry, delivery).await?;
            self.stories.push(entry);
        }
        let left = text::some_of(
            planned()
                .map(|entry| &entry.story.id)
                .filter(|id| self.stories.iter().all(|taken| taken.story.id != **id)),
        );
        if args.all && !left.is_empty() {
            let dead_ends: BTreeSet<_> =
                planned().filter_map(|entry| backlog.dead_end(entry)).collect();
            dead_ends.into_iter().for_each(console::warning);
            console::warning(format!(
                "left for a later drive, since they wait for other stories or build on other branches: {left}"
            ));
        }
        Ok(())
    }

    /// A delivery has the checkout's version of its story, which must not undo another's edit.
    async fn check_stories_are_current(&self) -> Result<()> {
        let changed = self.checkout.changed_by(&self.base, FOLDER).await?;
        let files = self.stories.iter().filter_map(|entry| Some(entry.story.done_file()?.0));
        match text::some_of(files.filter(|path| changed.contains(path))).as_str() {
            "" => Ok(()),
            stale => {
                refuse(format!("the base has a newer {stale} than this checkout; `git pull` first"))
            }
        }
    }

    fn named(&self, name: &str) -> Result<&'a Entry> {
        let entry = self.backlog.find(name)?;
        let (id, unmet) = (&entry.story.id, text::some_of(self.backlog.unmet(entry)));
        let run = entry
            .standing
            .run_id
            .as_ref()
            .map_or("a run that has yet to start it".to_owned(), ToString::to_string);
        match entry.standing.state {
            StoryState::Doing => refuse(StoryTaken { story: id.clone(), run }.to_string()),
            StoryState::Done => {
                refuse(format!("`{id}` is done; to change its work, `hexfleet revise` its run"))
            }
            _ if let Some(why) = self.backlog.dead_end(entry) => {
                refuse(format!("{why}; correct its `needs`"))
            }
            _ if !unmet.is_empty() => {
                refuse(format!("`{id}` needs {unmet}; drive that first, or give --all"))
            }
            _ => Ok(entry),
        }
    }

    /// The deliveries of its needs that the base lacks. A squashed one shows by its story's own word.
    async fn outside_base(&self, entry: &Entry) -> Result<Vec<&'a Delivered>> {
        let mut outside = Vec::new();
        for need in entry
            .needs
            .iter()
            .filter_map(|need| self.backlog.get(need))
            .filter(|need| !need.says_done)
        {
            if let Some(delivered) =
                need.standing.delivered.as_ref().filter(|delivered| !delivered.merged)
                && !self.checkout.descends(&self.base, &delivered.commit).await?
            {
                outside.push(delivered);
            }
        }
        Ok(outside)
    }

    async fn build_on_needs(&mut self, entry: &Entry, delivery: Option<&Delivery>) -> Result<()> {
        let outside = self.outside_base(entry).await?;
        if outside.is_empty() {
            return Ok(());
        }
        let origin = match delivery {
            Some(delivery) => Some(delivery.remote.clone()),
            None => origin::destination(self.checkout, None).await?.map(|(remote, _)| remote),
        };
        let Some(remote) = &origin else { return Ok(()) };
        for &need in &outside {
            let fetched = self.checkout.fetch_branch(remote, &need.branch).await.or_else(|error| {
                refuse(format!(
                    "`{}` builds on {}: {error}. If that has been merged, `git pull` first",
                    entry.story.id, need.branch
                ))
            });
            (self.base, self.builds_on) = (fetched?, Some(need));
            if self.outside_base(entry).await?.is_empty() {
                return Ok(());
            }
        }
        let branches = text::some_of(outside.iter().map(|need| &need.branch));
        refuse(format!(
            "`{}` needs the work on {branches}, and no one branch has all of it; merge those first",
            entry.story.id
        ))
    }

    fn as_run(&self, context: &Context, args: &StartArgs, max: usize) -> Result<NewRun> {
        let graph = context.project.config()?.backlog.graph.unwrap_or_else(|| "story".to_owned());
        for Entry { story, graph, .. } in &self.stories {
            if let Some(Err(error)) = graph.as_ref().map(|name| context.project.graph(name)) {
                return refuse(format!("in the story `{}`, {error}", story.id));
            }
        }
        let unit = |entry: &&Entry| json!({ "id": entry.story.id, "needs": self.backlog.unmet(entry).collect::<Vec<_>>(), "graph": entry.graph.as_ref().unwrap_or(&graph) });
        let each: Vec<_> = self.stories.iter().map(unit).collect();
        let spawn = json!({ "graph": each[0]["graph"], "each": each, "merge": false, "max": max });
        let nodes = json!({
            "stories": { "spawn": spawn, "on": { "passed": "done", "failed": "blocked" }, "budget": { "visits": 1 } },
            "done": { "terminal": "succeeded" },
            "blocked": { "terminal": "failed" },
        });
        let source = Source::new(
            "drive",
            format!("{:#}", json!({ "name": "drive", "entry": "stories", "nodes": nodes })),
        );
        let mut new = plan::resolve_source(&context.project, source, args)?;
        new.plan.stories = self
            .stories
            .iter()
            .map(|entry| (entry.story.id.clone(), Arc::new(entry.story.clone())))
            .collect();
        new.metadata.priority = args.priority;
        Ok(new)
    }
}
