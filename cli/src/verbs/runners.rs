//! `runners`, with `drain`, `undrain` and `limit`.

use std::time::Duration;

use hexfleet_client::retry_read;
use hexfleet_kernel::config::Provider;
use hexfleet_kernel::{RunnerName, text};
use hexfleet_protocol::api::pool::{Drain, RunnerList, RunnerView};
use hexfleet_protocol::limits::CredentialLimit;

use super::Context;
use crate::args::RunnersVerb;
use crate::console;
use crate::error::Result;
use crate::render::{ago, duration, plural, table};

const LOOK_EVERY: Duration = Duration::from_millis(250);

pub(super) async fn runners(context: &Context, verb: Option<RunnersVerb>) -> Result<()> {
    let client = context.fleet()?.client;
    let (list, said) = match verb {
        None => (retry_read(|| client.runners()).await?, None),
        Some(RunnersVerb::Undrain { name }) => (
            retry_read(|| client.drain(&name, None)).await?,
            Some(format!("{name} takes work again.")),
        ),
        Some(RunnersVerb::Limit { credential, limit, .. }) => {
            let limit = limit.limit().unwrap_or_default();
            let list = retry_read(|| client.limit_credential(&credential, &limit)).await?;
            let has_it =
                |runner: &RunnerView| runner.limits.credential_limit.as_ref() == Some(&limit);
            if limit != CredentialLimit::default() && !list.runners.iter().any(has_it) {
                console::warning(format!(
                    "no connected runner has the credential {credential}; its name is the one that `hexfleet credential` was given"
                ));
            }
            (list, Some(format!("Runners with the credential {credential} now get {limit}.")))
        }
        Some(RunnersVerb::Drain { name, now, wait }) => {
            let mut list = retry_read(|| client.drain(&name, Some(Drain { now }))).await?;
            while wait && busy(&list, &name) > 0 {
                tokio::time::sleep(LOOK_EVERY).await;
                list = retry_read(|| client.runners()).await?;
            }
            let holds = plural(busy(&list, &name), "attempt");
            (
                list,
                Some(format!(
                    "{name} takes no more work, and holds {holds}. To undo: hexfleet runners undrain {name}"
                )),
            )
        }
    };

    match said {
        _ if context.json => console::json(&list),
        Some(said) => console::line(said),
        None => {
            show(&list.runners);
            for (credential, limit) in &list.credential_limits {
                console::line(format!("Runners with the credential {credential} get {limit}."));
            }
        }
    }
    if list.paused && !context.json {
        console::line("The pool is paused. To undo: hexfleet pool resume");
    }
    Ok(())
}

fn busy(list: &RunnerList, name: &RunnerName) -> usize {
    list.runners.iter().filter(|runner| runner.name == *name).map(|runner| runner.busy).sum()
}

fn show(runners: &[RunnerView]) {
    if runners.is_empty() {
        return console::line("No runner is connected. Start one with `hexfleet runner`.");
    }
    let rows = runners.iter().map(|runner| {
        let labels: Vec<_> =
            runner.labels.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let state = match (runner.draining, runner.busy, &runner.trouble) {
            (true, 0, _) => "drained",
            (true, ..) => "draining",
            (false, _, Some(_)) => "in trouble",
            (false, _, None) => "ready",
        };
        [
            runner.name.to_string(),
            state.to_owned(),
            format!("{}/{}", runner.busy, runner.slots),
            text::some_of(runner.used_by.iter().map(|(person, slots)| format!("{person} {slots}"))),
            runner.executor.clone(),
            runner.image.clone().unwrap_or_default(),
            labels.join(","),
            secrets_of(runner),
        ]
    });
    table(["RUNNER", "STATE", "BUSY", "USED BY", "EXECUTOR", "IMAGE", "LABELS", "SECRETS"], rows);
    show_cache(runners);
    for runner in runners {
        runner
            .trouble
            .iter()
            .for_each(|trouble| console::line(format!("{} takes no work: {trouble}", runner.name)));
    }
}

/// A gateway stands in place of its keys, which no attempt gets.
fn secrets_of(runner: &RunnerView) -> String {
    let providers = runner.providers.iter().filter_map(|name| Provider::named(name));
    let keys: Vec<_> = providers.flat_map(Provider::key_variables).collect();
    let secrets = runner.secrets.iter().filter(|name| !keys.contains(&name.as_str())).cloned();
    let gateways = runner.providers.iter().map(|name| format!("{name} (gateway)"));
    Vec::from_iter(gateways.chain(secrets)).join(",")
}

fn show_cache(runners: &[RunnerView]) {
    let mut rows = Vec::new();
    for runner in runners {
        rows.extend(runner.cache.iter().map(|entry| {
            [
                entry.key.clone(),
                runner.name.to_string(),
                entry.repository.clone(),
                entry.owner.as_ref().map_or("everyone".to_owned(), ToString::to_string),
                text::size(entry.bytes),
                duration(Duration::from_millis(entry.cold_start_ms)),
                ago(entry.last_used_ms),
            ]
        }));
    }
    if !rows.is_empty() {
        console::line("");
        table(["CACHE ENTRY", "RUNNER", "REPOSITORY", "FOR", "SIZE", "SETUP", "USED"], rows);
    }
}
