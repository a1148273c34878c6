//! Going on from a run that has stopped: a new run takes over all that it had, at one of its steps.

mod children;
mod draft;
pub(crate) mod handback;
pub(crate) mod settings;

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use hexfleet_kernel::files::Carried;
use hexfleet_kernel::run::{Aim, Place};
use hexfleet_kernel::{Run, text};
use hexfleet_protocol::api::launches::{Launch, LaunchId, OwnFiles};
use hexfleet_protocol::api::retries::{RetryLaunch, RetryRequest};
use hexfleet_protocol::api::{Command, NewRun};
use hexfleet_protocol::journal::Entry;
use hexfleet_protocol::view::RunView;

pub use self::draft::{Journals, check_retryable, continuations_of_task};
pub(crate) use self::draft::{Settings, complete, draft, settle};
use self::handback::Source;
use crate::ProjectFiles;
use crate::backend::{ExecutorOptions, Placement, Span, WorktreeRequest};
use crate::project::Layer;
use crate::resolve::StartError;
use crate::{Backend, Fleet, Result, Started, control, revise};

#[derive(Debug, thiserror::Error)]
pub enum RetryError {
    #[error(
        "it is still working; `hexfleet wait {0}` waits for its end, and `hexfleet pause {0}` or `hexfleet cancel {0}` stops it"
    )]
    Working(String),
    #[error(
        "it waits for an answer; `hexfleet respond {0} ANSWER` carries it on, and --from or --files forks it"
    )]
    Asking(String),
    #[error(
        "it is only paused; `hexfleet resume {0}` carries it on, and --from or --files forks it"
    )]
    Paused(String),
    #[error(
        "it has succeeded; `hexfleet revise {0} NOTE` changes its work, and --from or --files forks it"
    )]
    Succeeded(String),
    #[error(
        "it did no work of its own; name the run that it belongs to, as in `hexfleet retry {0}`"
    )]
    NoOwnWork(String),
    #[error(
        "--waive needs a reason; give that as the note, as in `hexfleet retry RUN --waive F2 \"REASON\"`"
    )]
    NoReason,
    #[error("the note is longer than 1 MiB; put it in a file, and name that")]
    NoteTooLong,
    #[error(
        "its question is still open; answer it with `hexfleet retry {run} \"ANSWER\"`, or give --questions. It asks: {question}"
    )]
    Unanswered { run: String, question: String },
    #[error("in --role, {0}")]
    Role(String),
    #[error("in config's `graphs`, {0}")]
    Config(String),
    #[error(
        "it was started without --deliver, so there is no delivery to change; `apply` or `fetch` brings its work here"
    )]
    NoDelivery,
    #[error(
        "this folder has edits of {paths}, which that would leave out; `hexfleet retry {run} --files .` takes them. To go on without them, leave the folder first"
    )]
    EditsLeftOut { paths: String, run: String },
    #[error(
        "only one run at a time may have its story; `hexfleet cancel {0}` ends this one, and keeps its work for the retry"
    )]
    HoldsStory(String),
    #[error("its files have changed while the edits were read; try again")]
    MovedOn,
    #[error(
        "{named} is no folder in a git repository, and no branch of this checkout; `hexfleet open {run}` makes such a folder, and `hexfleet fetch {run}` a branch"
    )]
    NoSuchFiles { named: String, run: String },
    #[error(
        "that folder was opened from {other}; retry that run with it, or `hexfleet open {run}` for this one's files"
    )]
    OtherRunsFolder { other: String, run: String },
    #[error("{} is from another repository than the run; `hexfleet open {run}` gives a folder with its files, and `hexfleet fetch {run}` a branch", folder.display())]
    OtherRepository { folder: PathBuf, run: String },
    #[error("this folder is not in its project; go to the checkout that it was started from")]
    OtherProject,
    #[error(
        "the files of that step, or their history, stayed on the machine that it came from; retry it there, or name a later step"
    )]
    NoHistory,
    #[error(
        "its journal lacks the state of git, since it was imported or an earlier release stored it. So it can go on only from its last files; leave out --from"
    )]
    NoRecord,
}

pub struct RetryOrder {
    pub run: String,
    pub request: RetryRequest,
    /// The folder or the branch that has a person's edits.
    pub files: Option<String>,
    pub executor: ExecutorOptions,
}

/// On a fleet, the retry is launched as `id`.
pub async fn retry(
    backend: &(dyn Backend + 'static),
    id: LaunchId,
    order: RetryOrder,
) -> Result<Started> {
    let mut view = backend.summary(&order.run).await?;
    let run = view.run_id.clone();
    let start = async {
        if !order.request.waive.is_empty() {
            control::check_is_person("waive a review")?;
        }
        if view.is_crashed() {
            // This records the edits of the attempt that was lost.
            view = backend.command(&run, Command::Pause).await?;
        }
        let mut source = match &order.files {
            Some(_) if view.is_live() && !view.needs_answer => {
                Err(RetryError::Working(run.clone()))?
            }
            Some(named) => Some(Source::find(backend, named, &run).await?),
            None => None,
        };
        let mut request = order.request;
        if source.is_none() && request.from.is_none() {
            handback::mind_edits_left_out(backend, &view).await?;
        }
        let is_in_place = match &source {
            Some(Source::Checkout(checkout)) if view.place == Place::Checkout => {
                checkout.root() == backend.project()?.identity
                    && order.executor == ExecutorOptions::default()
            }
            _ => false,
        };
        if let Some(source) = source.as_mut().filter(|_| !is_in_place) {
            let edits = request.files.insert(source.edits(backend, &view).await?);
            backend.notices().progress(
                match text::some_of(edits.changes.iter().map(|change| &change.path)) {
                    none if none.is_empty() => "the files are as the run left them".to_owned(),
                    paths => format!("taking your edits of {paths}"),
                },
            );
        }
        let started = match backend.fleet() {
            Ok(_) if order.executor != ExecutorOptions::default() => {
                Err(StartError::ExecutorOnFleet)?
            }
            Ok(fleet) => launch(backend, fleet, id, &view, &request).await?,
            Err(_) => start_here(backend, &view, &request, is_in_place, order.executor).await?,
        };
        if let Some((source, edits)) = source.zip(request.files.as_ref()) {
            source.note_handed(&started.view.run_id, edits)?;
        }
        if view.disposition.is_none() {
            backend
                .notices()
                .warn(format!("{run} can still go on too; `hexfleet cancel {run}` ends it"));
        } else if let Some(others) = text::listed(&view.retried_as) {
            backend.notices().warn(format!("{run} has been retried before, as {others}"));
        }
        Ok(started)
    };
    start.await.map_err(|error: crate::Error| error.doing("retry", &run))
}

async fn launch(
    backend: &(dyn Backend + 'static),
    fleet: &Fleet,
    id: LaunchId,
    earlier: &RunView,
    request: &RetryRequest,
) -> Result<Started> {
    let (mut checkout, mut own) = (None, OwnFiles::default());
    if fleet.acts_for_owner_of(earlier).await? {
        let owner = earlier.metadata.owner();
        backend.notices().progress(format!("by leave of {owner}, the retry is theirs"));
    } else if earlier.metadata.reference.is_some() {
        own = fleet.own_files(&[]).await?;
    } else if let Some(there) =
        backend.in_project_at(earlier.metadata.repository.as_ref(), &earlier.prefix).await?
        && settings::are_users_own(&*there, earlier, request.files.as_ref()).await?
    {
        let (settings, users) = settings::to_send(&there.settings().await?, fleet).await?;
        (checkout, own) = (Some(settings), users);
    } else if let Ok(project) = fleet.project() {
        // It says where the caller's own tokens go.
        own.config =
            project.read(Layer::User, "config.yaml")?.map(|file| file.text()).transpose()?;
    }
    let launch = RetryLaunch { run: earlier.run_id.clone(), retry: request.clone(), checkout, own };
    fleet.started_by(fleet.launch(id, Launch::Retry(Box::new(launch))).await?).await
}

/// With `is_in_place`, the run worked in the checkout, and the user hands that back as it is.
async fn start_here(
    backend: &(dyn Backend + 'static),
    view: &RunView,
    request: &RetryRequest,
    is_in_place: bool,
    mut executor: ExecutorOptions,
) -> Result<Started> {
    let record = backend.record(&view.run_id).await?;
    let earlier = record.run();
    check_retryable(earlier, request, is_in_place)?;
    let backend = backend.in_project_of(earlier).await?.ok_or(RetryError::OtherProject)?;
    let (project, notices) = (backend.project()?, backend.notices());
    let drafted =
        draft(&Stored(&*backend), earlier, request, is_in_place, &crate::local_user(), notices)
            .await?;
    let is_users_own = settings::are_users_own(&*backend, view, request.files.as_ref()).await?;
    let settings = if is_users_own { Some(settings::read(project)?) } else { None };
    let new = complete(drafted, settings, request, notices)?;

    if executor == ExecutorOptions::default()
        && let Some(started) = backend.continue_in_place(earlier, &new, is_in_place).await?
    {
        return Ok(started);
    }
    // What an agent wrote in a container is not run outside one, unless the user says so.
    if executor.executor.is_none() {
        executor = backend.options_of(&earlier.spec().alias)?;
    }
    let work = earlier.work().ok_or(hexfleet_snapshot::Error::NoSnapshot)?;
    if work.can_be_continued() {
        return backend.continue_from(earlier, new, executor).await;
    } else if request.from.is_some() {
        Err(RetryError::NoRecord)?;
    }

    // Only its files are known, so a three-way merge carries its work onto a commit.
    let checkout = project.checkout().await?;
    let base = revise::base_of(earlier, &checkout).await?;
    let results = backend.results(&view.run_id, Span::default(), Some(&checkout)).await?;
    let copy = WorktreeRequest::copy_of(&base, results.patch_for(&checkout, &base).await?);
    notices.warn(format!(
        "its journal lacks the state of git, since it was imported or an earlier release stored it. So its work is laid onto {base:.12}, and its checks run again"
    ));
    let mut new = NewRun { files: None, base: None, ..new };
    new.plan.carried = Some(Arc::new(Carried { start: None, ..work.carried(base) }));
    if let Some(checkpoint) = new.checkpoint.as_mut().map(Arc::make_mut) {
        checkpoint.leave_files(&new.plan);
        if !earlier.may_edit(&checkpoint.node) && earlier.editing_step().is_some() {
            checkpoint.start_as(earlier.checkpoint(&Aim::Checks, &[])?);
        }
    }
    backend.create(new, Placement { executor, worktree: Some(copy) }).await
}

/// The runs that a backend has.
struct Stored<'a>(&'a (dyn Backend + 'static));

#[async_trait]
impl Journals for Stored<'_> {
    async fn run_called(&self, name: &str) -> Result<Run> {
        Ok(self.0.record(name).await?.run().clone())
    }

    async fn entries_of(&self, name: &str) -> Result<Vec<Entry>> {
        self.0.events(name).await
    }

    async fn retries_of(&self, name: &str) -> Result<Vec<String>> {
        Ok(self.0.summary(name).await?.retried_as)
    }
}
