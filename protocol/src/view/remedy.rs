//! Adds to the kernel's facts the command or flag that goes on from each. The CLI and the API share it.

use hexfleet_kernel::delivery::RemoteError;
use hexfleet_kernel::plan::PlanError;
use hexfleet_kernel::plan::Purpose;
use hexfleet_kernel::run::{Disposition, Obstacle, Place};
use hexfleet_kernel::run::{Rejection, Remedy};
use hexfleet_kernel::{Run, Signal};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The command that carries `remedy` out, in backticks.
pub fn command(remedy: Remedy<'_>) -> String {
    match remedy {
        Remedy::Apply(run) => format!("`hexfleet apply {run}`"),
        Remedy::Award { run, points } => format!("`hexfleet trust award {run} {points}`"),
        Remedy::Respond(run) => format!("`hexfleet respond {run}`"),
        Remedy::Resume(run) => format!("`hexfleet resume {run}`"),
    }
}

/// A command that goes on from a run. A word in capitals and quotes is for the user to replace.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct WayOn {
    pub command: String,
    pub purpose: String,
}

/// Empty unless `run` has ended without success.
pub fn ways_on(run: &Run) -> Vec<WayOn> {
    let spec = run.spec();
    let retry = |of, arguments: &str, purpose: &str| WayOn {
        command: format!("hexfleet retry {of} {arguments}").trim_end().to_owned(),
        purpose: purpose.to_owned(),
    };
    let id = &spec.alias;
    match (run.disposition(), run.plan().purpose(), &spec.lineage) {
        (None | Some(Disposition::Succeeded), ..) | (_, Purpose::Clone | Purpose::Baseline, _) => {
            return Vec::new();
        }
        // The run that follows its pull request asks a person how to go on.
        (_, Purpose::Repair, _) => return Vec::new(),
        (_, Purpose::Delivery, _)
            if run
                .plan()
                .delivery_spec
                .as_ref()
                .is_some_and(|spec| spec.delivery.repairs.is_some()) =>
        {
            return Vec::new();
        }
        (_, Purpose::Work | Purpose::Delivery, Some(lineage)) => {
            return vec![retry(
                &lineage.parent.alias,
                "",
                "go on with its parent, once that has ended",
            )];
        }
        _ => {}
    }
    let mut ways = match run.obstacle() {
        Some(Obstacle::Question) => vec![retry(id, "\"ANSWER\"", "answer its question, and go on")],
        Some(Obstacle::Blocker) => {
            vec![retry(id, "\"NOTE\"", "say what has changed or what to do instead, and go on")]
        }
        Some(Obstacle::Bound(bound)) => {
            vec![retry(id, &format!("--budget {bound}"), "go on, with a higher bound")]
        }
        Some(Obstacle::Rules) => vec![retry(id, "--deliver pr", "open a pull request instead")],
        Some(Obstacle::Protected(attempt)) => {
            let from = format!("--from {attempt}");
            let mend = retry(id, "", "keep its work, and have the agent put that file back");
            // To go back would leave the forbidden edit in the user's checkout.
            if spec.place == Place::Checkout {
                vec![
                    mend,
                    retry(
                        id,
                        &from,
                        "repeat that attempt on a copy; this checkout keeps its edits",
                    ),
                ]
            } else {
                vec![retry(id, &from, "repeat that attempt, from the files before it"), mend]
            }
        }
        None if run.is_following()
            && run.delivered().is_some_and(|delivered| delivered.open_pull().is_none()) =>
        {
            vec![retry(id, "", "follow its pull request again, once someone has reopened that")]
        }
        None if run.is_following() => vec![retry(id, "", "go on following its pull request")],
        None if run.has_reached_delivery() => vec![retry(id, "", "try its delivery again")],
        None => vec![retry(id, "", "go on from where it stopped")],
    };
    let waivable = run.waivable();
    let is_waivable = |id: &&String| waivable.contains(id);
    let findings =
        run.open_findings().filter_map(|(_, found)| found.id.as_ref()).filter(is_waivable);
    let flags: String = findings.take(5).map(|finding| format!("--waive {finding} ")).collect();
    if !flags.is_empty() {
        ways.push(retry(id, &format!("{flags}\"REASON\""), "overrule the review"));
    } else if let Some(review) = run
        .review_in_the_way()
        .filter(|review| review.as_str().chars().all(is_plain) && !run.is_too_vague())
    {
        ways.push(retry(id, &format!("--waive {review} \"REASON\""), "overrule the review"));
    }
    if run.has_stopped_beyond_its_agents() {
        let command = format!("hexfleet revise {id} \"NOTE\"");
        ways.push(WayOn { command, purpose: "have the agent change its work".to_owned() });
    }
    ways
}

/// How to answer a question of `run` that has these `outcomes`.
pub fn ways_to_answer(run: &str, outcomes: &[Signal]) -> Vec<WayOn> {
    let respond = |arguments: String, purpose: String| WayOn {
        command: format!("hexfleet respond {run} {arguments}"),
        purpose,
    };
    if outcomes.is_empty() {
        return vec![respond("\"ANSWER\"".to_owned(), "answer, and carry on".to_owned())];
    }
    let choose =
        |outcome: &Signal| respond(format!("--outcome {outcome}"), "you may add a text".to_owned());
    outcomes.iter().map(choose).collect()
}

/// Whether a shell takes `c` as it is.
fn is_plain(c: char) -> bool {
    c.is_alphanumeric() || "-_.".contains(c)
}

/// Why only a person can let `run` go on, and how.
pub fn withheld(run: &Run) -> Option<String> {
    Some(run.shortfall()?.explain(command))
}

pub fn rejection(rejection: &Rejection) -> String {
    match rejection {
        Rejection::NoQuestion => {
            format!("{rejection}; to guide its next agent, use `steer`")
        }
        Rejection::Finished(Disposition::Succeeded) => {
            format!("{rejection}; to have its work changed, use `revise`")
        }
        Rejection::Finished(_) => {
            format!("{rejection}; to go on with a note or an answer, use `retry`")
        }
        Rejection::NotPaused => {
            format!("{rejection}; to follow it, use `wait` or `logs --follow`")
        }
        Rejection::NoSuchOutcome(all) => format!("its question needs --outcome, with one of {all}"),
        Rejection::NoOutcomes => {
            format!("{rejection}; leave --outcome out")
        }
        Rejection::BadBound(why) => format!("in --budget, {why}"),
        Rejection::Withheld(shortfall) => shortfall.explain(command),
        Rejection::Plan(error) => plan_error(error),
        needs_no_command => needs_no_command.to_string(),
    }
}

pub fn plan_error(error: &PlanError) -> String {
    match error {
        PlanError::MissingPrompt(_) => {
            format!("{error}: add -p TEXT or -f FILE")
        }
        PlanError::UncheckedMerge { .. } => format!("{error}, or give `--deliver pr`"),
        PlanError::NothingToFollow => {
            format!("{error}; give --follow with `--deliver pr` or `--deliver merge`")
        }
        PlanError::PromptTooLarge | PlanError::DeliveryFromOutside | PlanError::Invalid(_) => {
            error.to_string()
        }
    }
}

pub fn remote_error(error: &RemoteError) -> String {
    match error {
        RemoteError::Login => {
            format!(
                "{error}; leave that out, and `hexfleet secret set GIT_CREDENTIALS` or the forge's token"
            )
        }
        RemoteError::Url(_) | RemoteError::Reference(_) => error.to_string(),
    }
}
