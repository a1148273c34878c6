//! `open`.

use std::io::IsTerminal;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use hexfleet_kernel::attempt::{Intent, Work};
use hexfleet_kernel::graph::{Command, NodeKind};
use hexfleet_kernel::sandbox::ImageSource;
use hexfleet_kernel::{AttemptId, Event, Run, text};
use hexfleet_ops::Backend;
use hexfleet_ops::backend::Snapshots;
use hexfleet_ops::open::{self, OpenedRun};
use hexfleet_runner::{
    Cache, DockerExecutor, DockerSettings, Host, Secrets, open_shell, take_over_conversation,
};
use hexfleet_snapshot::Owner;
use serde_json::json;

use super::Context;
use crate::args::OpenArgs;
use crate::console;
use crate::error::{Error, Result, refuse};
use crate::signals::Signals;

/// A sandbox always has a bound, and this one is only for a shell that someone has forgotten.
const SHELL_BOUND: Duration = Duration::from_secs(24 * 60 * 60);

pub(super) async fn open(context: &Context, args: OpenArgs) -> Result<()> {
    let backend = context.backend()?;
    let mut opened = open::open(&*backend, &args.run.name, args.into.clone()).await?;
    let (run, folder) = (opened.record.run().spec().alias.clone(), opened.folder.clone());
    if context.json {
        let held_back: Vec<_> = opened.note.held_back.iter().map(|change| &change.path).collect();
        console::json(
            &json!({ "run_id": run, "folder": folder, "held_back": held_back, "reused": opened.is_reused }),
        );
    } else {
        console::line(folder.display());
    }
    if opened.is_reused {
        console::progress("this folder was opened before, and is as you left it");
    }
    let attended = if args.agent {
        take_over(&mut opened)
            .await
            .map_err(|error| error.doing("take over the agent of", run.as_str()))
    } else if args.shell {
        shell(&*backend, &opened, args)
            .await
            .map_err(|error| error.doing("start a shell for", run.as_str()))
    } else {
        Ok(())
    };
    let quoted = shlex::try_quote(&folder.to_string_lossy()).unwrap_or_default().into_owned();
    console::progress(format!("To hand your edits back: hexfleet retry {run} --files {quoted}"));
    attended
}

async fn take_over(OpenedRun { folder, note, record, blobs, .. }: &mut OpenedRun) -> Result<()> {
    let others = "Start your own agent in the folder, and give it the page that `hexfleet handoff` writes; or use --shell";
    let Some((node, conversation)) = record.run().conversation_for_person() else {
        return refuse(format!("it has kept no conversation of claude or codex. {others}"));
    };
    let project = folder.join(&record.run().spec().prefix).canonicalize()?;
    let taken =
        take_over_conversation(conversation, note.conversation.clone(), &project, blobs).await;
    let (argv, id) = taken.or_else(|why| {
        refuse(format!("the conversation of `{node}` cannot be resumed, since {why}. {others}"))
    })?;
    note.conversation = Some(id);
    note.save(folder)?;
    console::progress(format!(
        "carrying on the conversation of `{node}`, with your own {}",
        argv[0]
    ));
    // Ctrl-C is the agent's from here on.
    let _signals = Signals::catch()?;
    match tokio::process::Command::new(&argv[0])
        .args(&argv[1..])
        .current_dir(project)
        .status()
        .await
    {
        Ok(status) if status.success() || status.code().is_none_or(|code| code == 130) => Ok(()),
        Ok(status) => refuse(format!("{} ended with {status}. {others}", argv[0])),
        Err(error) => refuse(format!("cannot run `{}`: {error}; install it. {others}", argv[0])),
    }
}

async fn shell(
    backend: &(dyn Backend + 'static),
    opened: &OpenedRun,
    args: OpenArgs,
) -> Result<()> {
    let OpenedRun { folder, record, .. } = opened;
    let run = record.run();
    let local = backend.options_of(&run.spec().alias)?;
    let mut intent = intent_for(run);
    let image = match (args.image, intent.sandbox.image_source()) {
        (None, ImageSource::Default) if local.image.is_none() => last_image(backend, run).await?,
        (None, ImageSource::Default) => local.image,
        (given, _) => given,
    };
    image.into_iter().for_each(|image| intent.sandbox.set_image(image));
    if intent.sandbox.image_source() == ImageSource::Default {
        return refuse("it ran in no image; give --image, or use your own shell in the folder");
    }
    let Snapshots { start, blobs, .. } = backend.snapshots(run.spec().alias.as_str()).await?;
    intent.files = Some(run.plan().target_files().cloned().unwrap_or(start));
    if !intent.sandbox.secrets().is_empty() {
        console::warning(format!(
            "the shell gets none of the run's secrets: {}",
            text::some_of(intent.sandbox.secrets())
        ));
    }
    intent.sandbox.secrets = None;
    // `setup` runs the run's own files, and the user's git must not come to obey what those write.
    let git_folders = walkdir::WalkDir::new(folder).into_iter().filter_entry(|entry| {
        entry
            .path()
            .parent()
            .is_none_or(|parent| !parent.ends_with(".git") && !parent.ends_with("node_modules"))
    });
    let git_folders = git_folders
        .flatten()
        .filter(|entry| entry.file_name() == ".git" && entry.file_type().is_dir());
    let read_only = git_folders
        .filter_map(|entry| Some(entry.path().strip_prefix(folder).ok()?.to_str()?.to_owned()));
    let settings = DockerSettings {
        network: args.network.or(local.network),
        read_only: read_only.collect(),
        agents_image: local.agents_image,
        ..DockerSettings::default()
    };
    let scratch = tempfile::tempdir_in(hexfleet_ops::project::state_folder().and_then(made)?)?;
    let executor = DockerExecutor::connect(&scratch.path().canonicalize()?, settings)
        .await
        .map_err(Error::other)?;

    let cache = Cache::new(scratch.path().join("cache"), 0);
    let mut host = Host::new(Arc::new(executor), Secrets::from_env([""; 0]), cache);
    host.limits.allow_build = true;
    // A change of owner would look like a write.
    if let Some(owner) = host.executor.owner() {
        owner.give(folder).await?;
    }
    let before = obeyed_files(folder)?;
    let _signals = Signals::catch()?;
    console::progress(format!(
        "starting {}; .git is read-only in there",
        intent.sandbox.image.as_deref().unwrap_or("the project's own image")
    ));
    let ended =
        open_shell(&intent, &host, blobs, folder, scratch.path(), std::io::stdin().is_terminal())
            .await;
    let after = obeyed_files(folder);
    if host.executor.owner().is_some() {
        let (uid, gid) = (rustix::process::getuid().as_raw(), rustix::process::getgid().as_raw());
        Owner { uid, gid }.give(folder).await?;
    }
    let written = after?.into_iter().filter(|file| !before.contains(file)).map(|(path, _)| path);
    let written = text::some_of(written);
    if !written.is_empty() {
        console::warning(format!(
            "the container has written {written}; read that before you start git, an agent or an editor there"
        ));
    }
    ended.map(drop).or_else(refuse)
}

fn made(folder: std::path::PathBuf) -> Result<std::path::PathBuf> {
    fs_err::create_dir_all(&folder)?;
    Ok(folder)
}

/// Each file in `folder` that the user's tools obey, with the time of its last change. A program
/// can set a file's `modified` at will, but not this.
fn obeyed_files(folder: &Path) -> Result<Vec<(String, (i64, i64))>> {
    let obeyed = hexfleet_snapshot::obeyed_in(folder)?.into_iter();
    let entries = obeyed.flat_map(|path| walkdir::WalkDir::new(folder.join(path))).flatten();
    let file = |entry: walkdir::DirEntry| {
        let found = entry.metadata().ok().filter(|found| !found.is_dir())?;
        let path = entry.path().strip_prefix(folder).ok()?.display().to_string();
        Some((path, (found.ctime(), found.ctime_nsec())))
    };
    Ok(entries.filter_map(file).collect())
}

/// With the sandbox of the run's check, since that has what the tests need.
fn intent_for(run: &Run) -> Intent {
    let (spec, graph) = (run.spec(), &run.plan().graph);
    let is_check = |node: &&_| matches!(graph.nodes[*node].kind, NodeKind::Command(_));
    let node = [run.current()].into_iter().chain(graph.in_order()).find(is_check);
    let node = node.or(run.editing_step()).unwrap_or(run.current());
    Intent {
        run: spec.id,
        alias: spec.alias.clone(),
        graph: graph.name.clone(),
        node: node.clone(),
        attempt: AttemptId(0),
        work: Work::Command(Command::of(Vec::new())),
        sandbox: run.plan().sandbox_of(node),
        bound: SHELL_BOUND,
        files: None,
        prefix: spec.prefix.clone(),
        branch: None,
        root: None,
        harness: None,
        is_kept_from_forge: true,
        document: None,
        repository: spec.metadata.repository.clone(),
        first_files: None,
        cache: None,
        is_on_commit: false,
        forges: Default::default(),
        clearance: Default::default(),
        is_outside: run.plan().is_outside(),
        compared_with: None,
    }
}

/// The image that a runner chose for the run's last attempt in a container.
async fn last_image(backend: &dyn Backend, run: &Run) -> Result<Option<String>> {
    let entries = backend.events(run.spec().alias.as_str()).await?;
    Ok(entries.into_iter().flat_map(|entry| entry.events).rev().find_map(|event| match event {
        Event::AttemptFinished { outcome, .. } => outcome.setting?.image,
        _ => None,
    }))
}
