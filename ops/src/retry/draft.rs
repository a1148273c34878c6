//! From a run's journal to a new run that continues it. Local runs, launches and batches share this,
//! and it touches no file.

use std::sync::Arc;

use async_trait::async_trait;
use hexfleet_kernel::config::Config;
use hexfleet_kernel::delivery::DeliveryMode;
use hexfleet_kernel::plan::{Harness, Purpose};
use hexfleet_kernel::run::{Aim, Checkpoint, Disposition, RunMetadata, Waiver, rewind};
use hexfleet_kernel::{Plan, Run, text};
use hexfleet_protocol::api::NewRun;
use hexfleet_protocol::api::launches::Bounds;
use hexfleet_protocol::api::retries::RetryRequest;
use hexfleet_protocol::journal::Entry;

use super::RetryError;
use super::children::continue_children;
use crate::resolve::{StartError, renew_cache};
use crate::{Notices, Result};

const MAX_NOTE_BYTES: usize = 1 << 20;

/// Reads the runs that a retry starts from.
#[async_trait]
pub trait Journals: Send + Sync {
    async fn run_called(&self, name: &str) -> Result<Run>;

    async fn entries_of(&self, name: &str) -> Result<Vec<Entry>>;
    /// The names of the runs that retry it, oldest first.
    async fn retries_of(&self, name: &str) -> Result<Vec<String>>;
}

/// What a project's config says now.
pub(crate) struct Settings {
    pub(crate) config: Config,
    pub(crate) harness: Option<Harness>,
    /// The blobs that `harness` names, unless they are stored.
    pub(crate) attachments: Vec<Arc<[u8]>>,
}

/// Refuses a run that cannot be continued as `request` asks, whatever its steps were. `is_edited` is as for [`draft`].
pub fn check_retryable(
    earlier: &Run,
    request: &RetryRequest,
    is_edited: bool,
) -> Result<(), RetryError> {
    let run = earlier.spec().alias.to_string();
    let is_fork = request.from.is_some() || request.files.is_some() || is_edited;
    let goes_elsewhere = is_fork || !request.waive.is_empty();
    let has_note = request.note.as_ref().is_some_and(|note| !note.trim().is_empty());
    match (earlier.plan().purpose(), earlier.disposition()) {
        (Purpose::Delivery | Purpose::Repair | Purpose::Clone, _) => {
            let parent =
                earlier.spec().lineage.as_ref().map(|lineage| lineage.parent.alias.to_string());
            Err(RetryError::NoOwnWork(parent.unwrap_or("RUN".to_owned())))
        }
        (_, None) if earlier.needs_answer() && !goes_elsewhere => Err(RetryError::Asking(run)),
        (_, None) if !earlier.is_paused() && !earlier.needs_answer() => {
            Err(RetryError::Working(run))
        }
        (_, None) if !goes_elsewhere => Err(RetryError::Paused(run)),
        (Purpose::Story, None) => Err(RetryError::HoldsStory(run)),
        (_, Some(Disposition::Succeeded)) if !is_fork => Err(RetryError::Succeeded(run)),
        _ if !request.waive.is_empty() && !has_note => Err(RetryError::NoReason),
        _ if request.note.as_ref().is_some_and(|note| note.len() > MAX_NOTE_BYTES) => {
            Err(RetryError::NoteTooLong)
        }
        _ => Ok(()),
    }
}

/// The run that `request` asks for, with the earlier one's settings. `by` is whoever asks. With
/// `is_edited`, a person has changed the files where the run will find them.
pub(crate) async fn draft(
    journals: &dyn Journals,
    earlier: &Run,
    request: &RetryRequest,
    is_edited: bool,
    by: &str,
    notices: &Notices,
) -> Result<NewRun> {
    let note = request.note.as_deref().filter(|note| !note.trim().is_empty());
    let (aim, rewound) = match (&request.from, is_edited || request.files.is_some()) {
        (None, false) => (Aim::Stop, None),
        (None, true) => (Aim::Checks, None),
        (Some(node), true) => (Aim::Node(node.as_str().into()), None),
        (Some(step), false) => {
            let entries = journals.entries_of(earlier.spec().alias.as_str()).await?;
            let events =
                entries.iter().flat_map(|entry| entry.events.iter().map(|event| (entry.at, event)));
            (Aim::Stop, Some(rewind(&Vec::from_iter(events), step)?))
        }
    };
    // A waiver is of what the person has seen, even if the run goes back to before that was found.
    let waiver = |name: &String| earlier.waiver(name, note.unwrap_or_default(), by);
    let waivers: Vec<_> = request.waive.iter().map(waiver).collect::<Result<_, _>>()?;
    let mut checkpoint = rewound.as_ref().unwrap_or(earlier).checkpoint(&aim, &waivers)?;
    continue_children(journals, &mut checkpoint, notices).await?;
    if let Some(rewound) = &rewound {
        checkpoint.go_back_from(earlier);
        if rewound.files().is_none() {
            notices.warn("it ran outside a git repository, so its files stay as they are now");
        }
        let lost = text::some_of(checkpoint.drop_unarchived_conversations());
        if !lost.is_empty() {
            notices.warn(format!(
                "the conversation of {lost} was not recorded at that step, so it starts afresh"
            ));
        }
    }
    if let Some(edits) = &request.files {
        if earlier.files().is_none_or(|latest| latest.tree != edits.from) {
            Err(RetryError::MovedOn)?;
        }
        checkpoint.add_edits(edits.files.clone(), edits.changes.clone());
    }
    if let Some(note) = note.filter(|_| waivers.is_empty()) {
        if checkpoint.only_delivers() {
            notices.warn(
                "only its delivery is left, so no agent gets the note; `revise` changes the work",
            );
        } else if request.from.is_none()
            && aim == Aim::Stop
            && earlier.has_stopped_beyond_its_agents()
        {
            notices.warn(
                "no agent comes after this step, so none gets the note; `revise` changes the work",
            );
        } else if let Some(question) = checkpoint.open_question() {
            notices.progress(format!("your note answers: {question}"));
        }
        checkpoint.add_note(note);
    }
    let is_repaired = earlier.follow_view().is_some_and(|following| following.repairs > 0);
    if is_repaired && (aim != Aim::Stop || rewound.is_some()) {
        notices.warn("it starts from the run's work before its repairs, which are only at origin");
    }
    if aim != Aim::Stop {
        warn_of_skipped_work(earlier, &checkpoint, notices);
    }
    if waivers.iter().any(|waiver| waiver.finding.is_none()) && earlier.may_edit(&checkpoint.node) {
        notices.warn(format!(
            "the waiver is of the work as it is, and lapses if `{}` changes that",
            checkpoint.node
        ));
    }
    let delivery = earlier.plan().delivery.as_ref();
    if request.deliver.zip(delivery).is_some_and(|(mode, before)| mode != before.mode) {
        checkpoint.change_delivery();
    }
    if let Some(lineage) = &earlier.spec().lineage
        && earlier.plan().purpose() != Purpose::Story
    {
        let parent = &lineage.parent.alias;
        notices.warn(format!(
            "this child goes on alone; once it has succeeded, `hexfleet retry {parent}` joins its work"
        ));
    }
    Ok(new_run(earlier, checkpoint, waivers))
}

/// For a hand-back, which may start further on than the run had got.
fn warn_of_skipped_work(earlier: &Run, checkpoint: &Checkpoint, notices: &Notices) {
    let node = &checkpoint.node;
    if let Some(nodes) = text::listed(earlier.passed_over_by(node)) {
        notices.warn(format!(
            "it starts at `{node}`, so {nodes} never works; --from names another start"
        ));
    }
    if let Some(children) = text::listed(earlier.unjoined_children()) {
        notices.warn(format!("the work of {children} has passed, and is in the result only once its spawn has joined it"));
    }
}

fn new_run(earlier: &Run, checkpoint: Checkpoint, waivers: Vec<Waiver>) -> NewRun {
    let spec = earlier.spec();
    let mut plan = earlier.plan_afresh();
    plan.waivers.extend(waivers);
    plan.cache = earlier.cache_rules();
    plan.is_kept_from_forge |= spec.lineage.as_ref().is_some_and(|lineage| lineage.uses_forge);
    // A follow-up's branch has moved on by that very push, so other work needs a branch of its own.
    if earlier.may_have_pushed() && !checkpoint.only_delivers() {
        plan.delivery.iter_mut().for_each(|delivery| delivery.branch = None);
    }
    NewRun {
        files: spec.files.clone(),
        prefix: spec.prefix.clone(),
        base: spec.worktree.as_ref().map(|worktree| worktree.base.clone()),
        metadata: RunMetadata { batch: None, ..spec.metadata.clone() },
        checkpoint: Some(Arc::new(checkpoint)),
        ..NewRun::new(format!("retry:{}", spec.alias), plan)
    }
}

/// Gives `plan` today's `settings`, if there are any, and then what `request` changes.
pub(crate) fn settle(
    plan: &mut Plan,
    settings: Option<&Settings>,
    request: &RetryRequest,
    notices: &Notices,
) -> Result<()> {
    // A delivery's graph has copies of the required checks, so it is made anew.
    let mut delivery = plan.take_delivery();
    let config = settings.map(|settings| &settings.config);
    for (role, choice) in &request.roles {
        plan.set_role(role, choice, config).map_err(RetryError::Role)?;
    }
    if let Some(Settings { config, harness, .. }) = settings {
        if plan.provenance.is_none() {
            notices.warn(
                "its journal lacks the names of its checks, so it keeps those and its bounds",
            );
        }
        let gone =
            |role: String| StartError::RoleGone { help: config.unknown_role_help(&role), role };
        plan.roles = plan.roles_in(config).map_err(gone)?;
        // A plan without provenance does not remember them.
        for (role, choice) in &request.roles {
            plan.set_role(role, choice, Some(config)).map_err(RetryError::Role)?;
        }
        let before = plan.checks();
        plan.reconfigure(config).map_err(RetryError::Config)?;
        for (name, argv) in
            plan.checks().into_iter().filter(|(name, argv)| before.get(name) != Some(argv))
        {
            notices.warn(format!(
                "config has changed the check `{name}`, which now runs: {}",
                argv.join(" ")
            ));
        }
        plan.harness.clone_from(harness);
        delivery.iter_mut().for_each(|delivery| delivery.style.clone_from(&config.delivery));
    }
    let budget = request.budget.as_ref().map(Bounds::settings).unwrap_or_default();
    plan.set_budget(&budget).map_err(StartError::Budget)?;
    if let Some(mode) = request.deliver {
        let delivery = delivery.as_mut().ok_or(RetryError::NoDelivery)?;
        delivery.mode = mode;
        delivery.follows &= mode != DeliveryMode::Branch;
    }
    if let Some(delivery) = delivery {
        crate::delivery::add_to(plan, delivery)?;
    }
    Ok(plan.check()?)
}

/// Completes a draft, and refuses one that could only fail at once.
pub(crate) fn complete(
    mut new: NewRun,
    settings: Option<Settings>,
    request: &RetryRequest,
    notices: &Notices,
) -> Result<NewRun> {
    settle(&mut new.plan, settings.as_ref(), request, notices)?;
    if request.no_cache {
        renew_cache(&mut new, notices);
    }
    new.plan.waits_for_answers =
        request.questions || settings.as_ref().is_some_and(|own| own.config.questions);
    new.attachments = settings.map(|settings| settings.attachments).unwrap_or_default();
    if let Some(checkpoint) = &new.checkpoint {
        checkpoint.check_edits(&new.plan, &new.prefix)?;
        // A note answers one question. A child that has another stops again, and costs nothing.
        let is_futile = !new.plan.waits_for_answers
            && request.note.as_ref().is_none_or(|note| note.trim().is_empty());
        if let Some(question) = checkpoint.open_question().filter(|_| is_futile) {
            Err(RetryError::Unanswered {
                run: checkpoint.earlier.alias.to_string(),
                question: question.to_owned(),
            })?;
        }
    }
    Ok(new)
}

/// The runs that could carry a batch's task on from its run `earlier`, best first. `fresh` is the one
/// that would start the task over. Its plan has today's settings, but may have another graph.
pub async fn continuations_of_task(
    journals: &dyn Journals,
    earlier: &str,
    fresh: &NewRun,
) -> Result<Vec<NewRun>> {
    let earlier = journals.run_called(earlier).await?;
    let request = RetryRequest::default();
    check_retryable(&earlier, &request, false)?;
    let drafted = draft(journals, &earlier, &request, false, "", &Notices::default()).await?;
    let frozen = NewRun {
        id: fresh.id,
        name: fresh.name.clone(),
        metadata: fresh.metadata.clone(),
        ..drafted
    };
    // Today's settings may be the very ones that this run wrote, if the user has applied its work.
    if !earlier.edited_settings().is_empty() {
        return Ok(vec![frozen]);
    }
    let (waivers, cache) = (frozen.plan.waivers.clone(), frozen.plan.cache.clone());
    // It goes on with its own files, whatever its ref has come to hold.
    let contribution = frozen.plan.contribution.clone();
    let mut plan = Plan { waivers, cache, contribution, ..fresh.plan.clone() };
    // What the target had goes with the commit that the task began at.
    if let Some((delivery, before)) = plan.delivery.as_mut().zip(frozen.plan.delivery.as_ref()) {
        delivery.published.clone_from(&before.published);
    }
    Ok(vec![NewRun { plan, ..frozen.clone() }, frozen])
}
