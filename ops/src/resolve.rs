//! From what someone has asked for to a run that is ready for its files. Every start passes through
//! here, and it reads nothing but [`ProjectFiles`].

use hexfleet_kernel::config::Config;
use hexfleet_kernel::config::Worker;
use hexfleet_kernel::delivery::Delivery;
use hexfleet_kernel::plan::Source;
use hexfleet_kernel::spend::{Cap, Prices};
use hexfleet_kernel::{Person, Plan};
use hexfleet_protocol::api::NewRun;
use hexfleet_protocol::api::launches::{Bounds, StartOptions, StartRequest};

use crate::{Notices, ProjectFiles, Result};

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("in --budget, {0}")]
    Budget(String),
    #[error("in --answer, {0}")]
    Answer(String),
    #[error("{0} is a viewer, and cannot start runs; ask an admin for a member's token")]
    Viewer(Person),
    #[error(
        "a fleet works on a copy of a git repository, and this folder is in none; run `git init` first, or give --repo"
    )]
    NoRepository,
    #[error(
        "on a fleet the runners choose the executor and network; to choose the image, set `sandbox.image`. To run here, give --local"
    )]
    ExecutorOnFleet,
    #[error("the run uses the role `{role}`, which config no longer has; {help}")]
    RoleGone { role: String, help: String },
}

/// The run that `request` asks for. `delivery` is what its options come to in its repository.
pub fn run(
    files: &dyn ProjectFiles,
    request: &StartRequest,
    delivery: Option<Delivery>,
) -> Result<NewRun> {
    let mut new = template(files, &files.graph(&request.graph)?.source()?, &request.options)?;
    new.name.clone_from(&request.name);
    new.plan.prompt.clone_from(&request.prompt);
    new.plan.title.clone_from(&request.title);
    new.plan.closes = request.closes;
    complete(&mut new, delivery, files.notices())?;
    if request.prompt.as_ref().is_some_and(|prompt| prompt.trim().is_empty()) {
        files.notices().warn("the prompt is empty");
    }
    Ok(new)
}

/// A run of `graph`, with no prompt or delivery yet.
pub(crate) fn template(
    files: &dyn ProjectFiles,
    graph: &Source,
    options: &StartOptions,
) -> Result<NewRun> {
    let config = files.config()?;
    let plan = files.plan(graph, &config)?;
    with_options(files, &config, NewRun::new(graph.name.clone(), plan), options)
}

pub(crate) fn with_options(
    files: &dyn ProjectFiles,
    config: &Config,
    mut new: NewRun,
    options: &StartOptions,
) -> Result<NewRun> {
    let budget = options.budget.as_ref().map(Bounds::settings).unwrap_or_default();
    new.plan.set_budget(&budget).map_err(StartError::Budget)?;
    new.plan.waits_for_answers |= options.questions;
    new.plan.needs_approval = options.approve;
    new.plan.forges = files.own_forges()?;
    if options.no_cache {
        renew_cache(&mut new, files.notices());
    }
    if new.plan.shows_lessons() {
        new.plan.lessons = files.lessons();
    }
    if let Some((given, remote)) = new.plan.provenance.as_mut().zip(files.cloned_from()) {
        given.clone = Some(remote.clone());
        given.has_own_config = files.read(crate::project::Layer::User, "config.yaml")?.is_some();
    }
    for (node, outcome) in &options.answers {
        new.plan.answer(node, outcome).map_err(StartError::Answer)?;
    }
    new.metadata.priority = options.priority;
    with_harness(files, config, new)
}

/// For `--no-cache`.
pub(crate) fn renew_cache(new: &mut NewRun, notices: &Notices) {
    if new.plan.sandboxes().any(|sandbox| sandbox.is_cached()) {
        new.plan.cache.renewal = Some(new.id);
    } else {
        notices.warn("--no-cache changes nothing, since `sandbox.cache` is not set");
    }
}

/// Freezes the project's harness, as it is now, into `new`.
pub fn with_harness(files: &dyn ProjectFiles, config: &Config, mut new: NewRun) -> Result<NewRun> {
    let frozen = files.harness(config.harness.as_deref())?;
    new.attachments = frozen.iter().filter_map(|frozen| frozen.archive.clone()).collect();
    new.plan.harness = frozen.map(|frozen| frozen.harness);
    Ok(new)
}

/// Adds the delivery, and checks that a run may start from the plan.
pub(crate) fn complete(
    new: &mut NewRun,
    delivery: Option<Delivery>,
    notices: &Notices,
) -> Result<()> {
    if let Some(delivery) = delivery {
        crate::delivery::add_to(&mut new.plan, delivery)?;
    }
    new.plan.check()?;
    warn_of_unpriced(&new.plan, Cap::default(), notices);
    Ok(())
}

/// `shared` is the budget that the run has together with others.
pub(crate) fn warn_of_unpriced(plan: &Plan, shared: Cap, notices: &Notices) {
    let has_only_dollars = |cap: Cap| cap.micro_usd.is_some() && cap.tokens.is_none();
    if (has_only_dollars(shared) || has_only_dollars(plan.graph.budget.spend))
        && let Some(role) = plan.used_roles().find(|role| is_uncounted(plan, &role.worker))
    {
        let agent = role.worker.kind.name();
        let remedy = match &role.worker.model {
            Some(model) if Prices::find(None, model).is_none() => {
                format!("add `{model}` to `prices` in config")
            }
            _ => "set `prices: built-in` in config to count an estimate".to_owned(),
        };
        notices.warn(format!("{agent} gives no prices, so `usd` counts its spend only behind a runner's --provider; {remedy}, or bound `tokens`"));
    }
}

/// A worker that names no model uses its CLI's default, which the built-in table should have.
fn is_uncounted(plan: &Plan, worker: &Worker) -> bool {
    let has_price = |prices| {
        worker.model.as_ref().is_none_or(|model| Prices::find(Some(prices), model).is_some())
    };
    worker.kind.profile().lacks_prices && !plan.prices.as_ref().is_some_and(has_price)
}
