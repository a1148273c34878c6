//! Triggers, for a terminal.

use hexfleet_kernel::{TriggerName, text};
use hexfleet_protocol::api::triggers::{EventState, EventView, Fired, TriggerView};
use serde_json::Value;

use super::{ago, indented, plural, table};
use crate::console::line;

/// `--json` has them all.
const EVENTS_SHOWN: usize = 20;

fn state(view: &TriggerView) -> &'static str {
    match view {
        TriggerView { paused: true, .. } => "paused",
        TriggerView { trouble: Some(_), .. } => "cannot poll",
        _ if view.runs_today >= view.max_per_day => "at its cap",
        _ => "on",
    }
}

fn work_of(event: &EventView) -> &str {
    event.result.run_id.as_deref().or(event.result.batch_id.as_deref()).unwrap_or_default()
}

pub(crate) fn list(views: &[TriggerView]) {
    if views.is_empty() {
        return line("There are no triggers. Store one with `hexfleet trigger set NAME -f FILE`.");
    }
    let row = |view: &TriggerView| {
        let next = view.next.first().map(|next| next.local.clone());
        let last =
            view.events.first().map(|event| format!("{} {}", event.result.state, ago(event.at_ms)));
        let or_dash = |cell: Option<String>| cell.unwrap_or_else(|| "-".to_owned());
        [
            view.name.to_string(),
            state(view).to_owned(),
            view.runs_as.to_string(),
            view.when.clone(),
            or_dash(next),
            or_dash(last),
        ]
    };
    table(["NAME", "STATE", "RUNS AS", "STARTS", "NEXT", "LAST"], views.iter().map(row));
}

fn next_times(view: &TriggerView) {
    if !view.next.is_empty() {
        line("Its next times are:");
        view.next.iter().for_each(|next| line(format!("  {}", next.local)));
    }
}

fn webhook(view: &TriggerView, shows_forges_secret: bool) {
    let Some(url) = &view.webhook_url else { return };
    let is_own = view.spec.on.webhook;
    line(if is_own {
        format!("Send its webhooks to {url}")
    } else {
        format!("It polls the forge. To hear sooner, give the repository a webhook to {url}")
    });
    match &view.webhook_secret {
        Some(secret) if is_own || shows_forges_secret => {
            line(format!("Sign them with this secret: {secret}"))
        }
        Some(_) | None => line(format!(
            "`hexfleet trigger show {} --secret` prints the secret that signs them.",
            view.name
        )),
    }
}

pub(crate) fn stored(view: &TriggerView) {
    line(format!("Stored {}. It starts work {}, as {}.", view.name, view.when, view.runs_as));
    next_times(view);
    webhook(view, false);
}

pub(crate) fn paused(view: &TriggerView) {
    line(format!(
        "{} is paused. Its runs go on, and `hexfleet trigger resume {0}` turns it on again.",
        view.name
    ));
}

pub(crate) fn resumed(view: &TriggerView) {
    line(format!("{} is on.", view.name));
    next_times(view);
}

pub(crate) fn removed(view: &TriggerView) {
    line(format!("Removed {}.", view.name));
    let going = view.events.iter().filter(|event| event.result.state == EventState::Started);
    if let Some(going) = text::listed(going.map(work_of).filter(|id| !id.is_empty())) {
        line(format!("What it has started goes on: {going}"));
    }
}

/// Each key of a request that says something, with its prompt last.
fn keys(request: &Value) {
    let is_said = |value: &Value| match value {
        Value::Null | Value::Bool(false) => false,
        Value::Array(items) => !items.is_empty(),
        Value::Object(keys) => !keys.is_empty(),
        other => *other != 0,
    };
    let fields = request.as_object().into_iter().flatten().filter(|(_, value)| is_said(value));
    let (prompts, others): (Vec<_>, Vec<_>) =
        fields.partition(|(key, _)| matches!(key.as_str(), "prompt" | "note" | "tasks"));
    for (key, value) in others {
        line(format!(
            "  {key}: {}",
            value.as_str().map_or_else(|| value.to_string(), str::to_owned)
        ));
    }
    for (key, value) in prompts {
        let tasks = value.as_array().map(Vec::as_slice).unwrap_or_default();
        if !tasks.is_empty() {
            line(format!(
                "  repos: {}",
                text::some_of(tasks.iter().filter_map(|task| task["repo"].as_str()))
            ));
        }
        let said = value.as_str().or(value[0]["prompt"].as_str()).unwrap_or_default();
        line(format!("  {}:", if key == "note" { "note" } else { "prompt" }));
        line(indented(&indented(said)));
    }
}

pub(crate) fn whole(view: &TriggerView) {
    let TriggerView { name, owner, runs_as, when, .. } = view;
    line(format!(
        "{name} is {}. It starts work {when}, as {runs_as}. {owner} set it {}.",
        state(view).replace("cannot poll", "on"),
        ago(view.set_at_ms)
    ));
    if let Some(why) = &view.why_paused {
        line(format!("Why it is paused: {why}"));
        line(format!("`hexfleet trigger resume {name}` turns it on again."));
    }
    if let Some(why) = &view.trouble {
        line(format!("It cannot poll its forge, and will catch up once it can: {why}"));
    }
    keys(&serde_json::json!(view.spec));
    next_times(view);
    webhook(view, true);
    line(format!(
        "It has started {} today, of at most {}.",
        plural(view.runs_today as usize, "run"),
        view.max_per_day
    ));
    for (reason, count) in &view.skipped {
        line(format!("It has skipped {} because {reason}.", plural(*count as usize, "event")));
    }
    // A flood of skipped events must not push the runs off the screen.
    let (skipped, others): (Vec<_>, Vec<_>) =
        view.events.iter().partition(|event| event.result.skipped.is_some());
    let mut shown = Vec::from_iter(
        others.into_iter().take(EVENTS_SHOWN).chain(skipped.into_iter().take(EVENTS_SHOWN / 2)),
    );
    shown.sort_by_key(|event| std::cmp::Reverse(event.at_ms));
    if !shown.is_empty() {
        line("");
        let row = |event: &EventView| {
            let about: String = event.about.chars().take(60).collect();
            let why = text::gist_of_all(event.result.why.as_deref());
            [
                ago(event.at_ms),
                about,
                event.result.state.to_string(),
                text::gist_of_all([work_of(event), &why]),
            ]
        };
        table(["WHEN", "EVENT", "STATE", "RUN, OR WHY"], shown.into_iter().map(row));
    }
}

pub(crate) fn fired(name: &TriggerName, fired: &Fired) {
    let result = &fired.event.result;
    let why = result.why.as_deref().unwrap_or_default();
    let Some(launch) = &fired.launch else {
        let again = if fired.repeated { "The same event has come before. " } else { "" };
        return line(match (result.state, &result.batch_id) {
            (EventState::Waiting, _) => {
                format!("{again}It waits for the earlier runs of {name} to end.")
            }
            (EventState::NothingToDo, _) => format!("{again}No story is planned and ready."),
            (_, Some(batch)) => {
                format!("{again}Started {batch}. `hexfleet batch status {batch}` shows it.")
            }
            (_, None) => format!(
                "{again}Started {0}. `hexfleet status {0}` shows it.",
                work_of(&fired.event)
            ),
        });
    };
    line(match result.state {
        _ if fired.repeated => "The same event has come before, so it would start nothing. Otherwise it would start this:".to_owned(),
        EventState::Started => "It would start this:".to_owned(),
        EventState::Waiting => "It would start this, once its earlier runs have ended:".to_owned(),
        _ => format!("It would start nothing now, since {why}. Otherwise it would start this:"),
    });
    keys(launch);
}
