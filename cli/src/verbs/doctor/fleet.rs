//! A fleet's coordinator, token, versions and runners.

use std::collections::BTreeMap;

use hexfleet_kernel::{Config, text};
use hexfleet_protocol::api::RunnerView;
use hexfleet_protocol::client::{Client, ClientError};

use super::{Context, Finding, bound_roles};
use crate::backend::Fleet;
use crate::error::Result;
use crate::render::plural;

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Each step needs the one before, so it ends at the first that fails.
pub(super) async fn probe(context: &Context, server: &str, config: &Config) -> Vec<Finding> {
    let reach = async {
        let client = Client::new(server.parse()?)?;
        let version = client.health().await?;
        client.ready().await.map(|()| (client.server().to_string(), version))
    };
    let (address, version) = match reach.await.map_err(|error: ClientError| error.to_string()) {
        Ok(reached) => reached,
        Err(why) => return vec![Finding::new("server", "coordinator", Err(why))],
    };
    let mut findings = vec![
        Finding::new("server", "coordinator", Ok(address)),
        same_version("coordinator", &version),
    ];

    let list: Result<_> =
        async { Ok(Fleet::new(server, context.project.clone())?.client.runners().await?) }.await;
    findings.push(Finding::new(
        "token",
        "HEXFLEET_TOKEN",
        list.as_ref().map(|_| "accepted".to_owned()).map_err(ToString::to_string),
    ));
    if let Ok(list) = list {
        findings.extend(runners(&list.runners, config));
    }
    findings
}

fn same_version(name: &str, version: &str) -> Finding {
    let found = if version == VERSION {
        Ok(version.to_owned())
    } else {
        Err(format!("it is {version}, and this is {VERSION}; upgrade the older one"))
    };
    Finding::new("version", name, found).advisory()
}

fn runners(runners: &[RunnerView], config: &Config) -> Vec<Finding> {
    if runners.is_empty() {
        return vec![Finding::new(
            "runner",
            "any",
            Err("none is connected; start one with `hexfleet runner`".to_owned()),
        )];
    }
    let mut findings = Vec::new();
    for runner in runners {
        let detail = format!("{} executor, {}", runner.executor, plural(runner.slots, "slot"));
        findings.push(Finding::new(
            "runner",
            runner.name.as_str(),
            runner.trouble.clone().map_or(Ok(detail), Err),
        ));
        findings.extend(
            Some(same_version(runner.name.as_str(), &runner.version)).filter(|finding| !finding.ok),
        );
    }

    // Only a warning, since an image or a home folder may hold a login.
    let kinds: BTreeMap<_, _> =
        bound_roles(config).map(|(_, role)| (role.worker.kind.name(), role.worker.kind)).collect();
    for (name, credentials) in kinds.into_iter().map(|(name, kind)| (name, kind.credentials())) {
        let Some(usual) = credentials.first() else { continue };
        let offering = runners
            .iter()
            .filter(|runner| credentials.iter().any(|name| runner.secrets.contains(*name)));
        let found = match text::some_of(offering.map(|runner| &runner.name)) {
            names if names.is_empty() => {
                Err(format!("no runner offers a login; start one with --secret {usual}"))
            }
            names => Ok(format!("offered by {names}")),
        };
        findings.push(
            Finding::new("auth", format!("{name} on the fleet"), found).of(Some(name)).advisory(),
        );
    }
    findings
}
