//! `capsule`: all that went into one attempt, in a file that can be replayed and compared.

use std::path::{Path, PathBuf};

use hexfleet_kernel::attempt::Work;
use hexfleet_kernel::config::WorkerKind;
use hexfleet_kernel::{AttemptId, BlobId, GitId, NodeId, Plan};
use hexfleet_ops::backend::{Backend, Placement, Span, WorktreeRequest};
use hexfleet_ops::project::UserFile;
use hexfleet_ops::{ProjectFiles, resolve, revise};
use hexfleet_protocol::api::NewRun;
use hexfleet_protocol::blobs::Hasher;
use hexfleet_runner::with_diff;
use hexfleet_snapshot::{Checkout, DiffStyle};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Context, run};
use crate::args::{CapsuleArgs, CapsuleVerb, LocalArgs};
use crate::console::{self, printable};
use crate::error::{Error, Exit, Result, refuse};
use crate::render::table;
use crate::replay::Attempt;

const FORMAT: u32 = 1;
const MAX_BYTES: usize = 256 << 20;
const COMPARED: [&str; 10] = [
    "commit",
    "diff",
    "image",
    "cli",
    "cli_version",
    "model",
    "provider",
    "invocation",
    "prompt",
    "output_hash",
];

#[derive(Serialize, Deserialize)]
struct Capsule {
    capsule_format: u32,
    run_id: String,
    attempt_id: AttemptId,
    node_id: NodeId,
    commit: GitId,
    /// From `commit` to the files that the attempt began with.
    diff: Patch,
    image: Option<String>,
    cli: Option<WorkerKind>,
    cli_version: Option<String>,
    model: Option<String>,
    /// The address that the CLI was given for its model. Absent if it used its maker's.
    provider: Option<String>,
    /// Each process's argv.
    invocation: Vec<Vec<String>>,
    prompt: Option<String>,
    /// It carried on a conversation, which a replay lacks.
    continued: bool,
    output_hash: BlobId,
    /// What a replay runs.
    plan: Plan,
}

/// A patch of text in another encoding is no JSON string.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Patch {
    Text(String),
    Bytes(Vec<u8>),
}

pub(super) async fn capsule(context: &Context, args: CapsuleArgs) -> Result<Exit> {
    match (args.verb, args.run.zip(args.attempt)) {
        (Some(CapsuleVerb::Diff { first, second }), _) => {
            Ok(compare(context, &read(&first)?, &read(&second)?, None))
        }
        (Some(CapsuleVerb::Replay { file, local }), _) => {
            replay(context, read(&file)?, local, args.output).await
        }
        (None, None) => refuse("give a run and an attempt, as in `hexfleet capsule last att_2`"),
        (None, Some((run, attempt))) => {
            let (backend, checkout) = (context.backend()?, context.project.checkout().await?);
            let id = backend.view(&run).await?.run_id;
            let capsule = seal(&*backend, &checkout, &id, attempt)
                .await
                .map_err(|error| error.doing("make a capsule of", &id))?;
            let path = write(&capsule, args.output)?;
            if context.json {
                console::json(&json!({ "run_id": id, "attempt_id": attempt, "file": path }));
            } else {
                console::line(format!("{} has {attempt} of {id}.", path.display()));
            }
            Ok(Exit::Success)
        }
    }
}

fn write(capsule: &Capsule, path: Option<PathBuf>) -> Result<PathBuf> {
    let path = path.unwrap_or_else(|| {
        format!("{}.{}.capsule.json", capsule.run_id, capsule.attempt_id).into()
    });
    fs_err::write(&path, format!("{:#}\n", json!(capsule)))?;
    Ok(path)
}

fn read(path: &Path) -> Result<Capsule> {
    let wrong = |why: String| {
        Error::Refused(format!(
            "{} is no capsule that this version can read: {why}; `hexfleet capsule RUN ATTEMPT` writes one",
            path.display()
        ))
    };
    let capsule: Capsule = serde_json::from_str(&UserFile::open(path, MAX_BYTES)?.text()?)
        .map_err(|error| wrong(error.to_string()))?;
    if capsule.capsule_format > FORMAT {
        Err(wrong(format!("its format is {}", capsule.capsule_format)))
    } else {
        Ok(capsule)
    }
}

async fn seal(
    backend: &dyn Backend,
    checkout: &Checkout,
    id: &str,
    attempt: AttemptId,
) -> Result<Capsule> {
    let entries = backend.events(id).await?;
    let Some(Attempt { run, intent, outcome: Some(outcome) }) =
        crate::replay::attempt(&entries, attempt)
    else {
        return refuse(format!(
            "it has no {attempt} that has reported; `status` lists its attempts"
        ));
    };
    if run.plan().is_outside() {
        return refuse(
            "its commit comes from outside, and a replay would run that as your own files, with your secrets; `hexfleet retry RUN --from ATTEMPT` repeats a step without them",
        );
    }
    let Some(mut plan) = run.plan().replaying(&intent) else {
        return refuse(format!(
            "{attempt} is a merge or a delivery; name an attempt of an agent or a check"
        ));
    };
    let (commit, files) = (
        revise::base_of(&run, checkout).await?,
        backend.results(id, Span { from: None, to: intent.files.clone() }, Some(checkout)).await?,
    );
    let diff = String::from_utf8(files.diff_from(&commit, DiffStyle::Binary).await?);
    let (agent, setting, so_far) = (
        intent.agent(),
        outcome.setting.clone().unwrap_or_default(),
        files.diff(DiffStyle::Text).await?,
    );
    let prompt = agent.map(|agent| match agent.diff_from {
        Some(_) => with_diff(&agent.prompt, &String::from_utf8_lossy(&so_far)),
        None => agent.prompt.clone(),
    });
    let (invocation, output) = match &intent.work {
        Work::Command(command) => {
            let results: Vec<_> =
                outcome.steps.iter().map(|step| (step.exit, &step.digest)).collect();
            (
                command.steps.iter().map(|step| step.argv.clone()).collect(),
                json!(results).to_string(),
            )
        }
        _ => (vec![setting.argv], outcome.message.clone().unwrap_or_default()),
    };
    // An image that a runner has built is on no other machine, so a replay builds it again.
    if !plan.sandbox.image_source().is_in_project() {
        plan.sandbox.image.clone_from(&setting.image);
    }
    Ok(Capsule {
        capsule_format: FORMAT,
        run_id: id.to_owned(),
        attempt_id: attempt,
        node_id: intent.node.clone(),
        commit,
        diff: diff.map_or_else(|error| Patch::Bytes(error.into_bytes()), Patch::Text),
        image: setting.image,
        cli: agent.map(|agent| agent.worker.kind),
        cli_version: setting.cli_version,
        model: outcome
            .usage
            .first()
            .map(|usage| usage.model.clone())
            .or_else(|| agent?.worker.model.clone()),
        provider: setting.endpoint,
        invocation,
        prompt,
        continued: agent.is_some_and(|agent| agent.conversation.is_some()),
        output_hash: Hasher::of(output.as_bytes()),
        plan,
    })
}

async fn replay(
    context: &Context,
    first: Capsule,
    local: LocalArgs,
    output: Option<PathBuf>,
) -> Result<Exit> {
    if first.continued {
        console::warning(
            "that attempt carried on a conversation, and the replay starts a fresh one",
        );
    }
    let (backend, checkout) = (context.backend()?, context.project.checkout().await?);
    let patch = match &first.diff {
        Patch::Text(text) => text.clone().into_bytes(),
        Patch::Bytes(bytes) => bytes.clone(),
    };
    let plan = Plan { prompt: first.prompt.clone(), ..first.plan.clone() };
    let new = NewRun::new(format!("replay:{}", first.run_id), plan);
    let project = backend.settings().await?;
    let new = resolve::with_harness(&project, &project.config()?, new)?;
    let worktree = Some(WorktreeRequest::copy_of(&first.commit, patch));
    let started = backend.create(new, Placement { executor: local.into(), worktree }).await?;
    let view = run::to_end(&*backend, started, true, Default::default()).await?;
    let again = seal(&*backend, &checkout, &view.run_id, AttemptId(view.attempts)).await?;
    Ok(compare(context, &first, &again, Some(write(&again, output)?)))
}

/// `written` is the second's file, if that is new.
fn compare(context: &Context, first: &Capsule, second: &Capsule, written: Option<PathBuf>) -> Exit {
    let (first, second) = (json!(first), json!(second));
    let differs: Vec<_> = COMPARED.into_iter().filter(|part| first[part] != second[part]).collect();
    if context.json {
        console::json(&json!({ "differs": differs, "file": written }));
    } else {
        let brief =
            |value: &Value| match value.as_str().map_or_else(|| value.to_string(), printable) {
                long if long.len() > 64 => format!("({} bytes)", long.len()),
                short => short,
            };
        let row = |part: &str| {
            if differs.contains(&part) {
                [part.to_owned(), "differs".to_owned(), brief(&first[part]), brief(&second[part])]
            } else {
                [part.to_owned(), "same".to_owned(), String::new(), String::new()]
            }
        };
        table(["PART", "", "FIRST", "SECOND"], COMPARED.map(row));
        written
            .iter()
            .for_each(|path| console::line(format!("{} has the replay.", path.display())));
    }
    if differs.is_empty() { Exit::Success } else { Exit::Failed }
}
