//! A fleet's coordinator, token, versions and runners.

use std::collections::BTreeMap;

use hexfleet_kernel::config::{Cloud, Config};
use hexfleet_kernel::text;
use hexfleet_protocol::api::people::{Rank, SecretView};
use hexfleet_protocol::api::pool::RunnerView;

use super::{Finding, bound_roles};
use crate::error::Error;
use crate::login::Endpoint;
use crate::render::plural;

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Each step needs the one before, so the findings end at the first that fails.
pub(super) async fn probe(server: &Endpoint, config: &Config) -> Vec<Finding> {
    let reach = async {
        let client = server.anonymous()?;
        let version = client.health().await?;
        client.ready().await?;
        Ok((client.server().to_string(), version))
    };
    let (address, version) = match reach.await.map_err(|error: Error| error.to_string()) {
        Ok(reached) => reached,
        Err(why) => return vec![Finding::new("server", "coordinator", Err(why))],
    };
    let mut findings = vec![
        Finding::new("server", "coordinator", Ok(address)),
        same_version("coordinator", &version),
    ];

    let ask = async {
        let client = server.client()?;
        let me = client.me().await?;
        let own = if me.role > Rank::Viewer { client.secrets().await?.secrets } else { Vec::new() };
        Ok::<_, Error>((me, own, client.runners().await?))
    };
    let asked = ask.await;
    let accepted = asked.as_ref().map(|(me, ..)| format!("accepted, as {} ({})", me.name, me.role));
    findings.push(Finding::new("token", "HEXFLEET_TOKEN", accepted.map_err(ToString::to_string)));
    if let Ok((_, own, list)) = asked {
        findings.extend(runners(&list.runners, &own, config));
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

fn runners(runners: &[RunnerView], own: &[SecretView], config: &Config) -> Vec<Finding> {
    if runners.is_empty() {
        let why = "none is connected; start one with `hexfleet runner`".to_owned();
        return vec![Finding::new("runner", "any", Err(why))];
    }
    let mut findings = Vec::new();
    for runner in runners {
        let name = runner.name.as_str();
        let detail = format!("{} executor, {}", runner.executor, plural(runner.slots, "slot"));
        findings.push(Finding::new("runner", name, runner.trouble.clone().map_or(Ok(detail), Err)));
        if runner.version != VERSION {
            findings.push(same_version(name, &runner.version));
        }
    }

    // Only a warning, since an image or a home folder may hold a login.
    let mut logins = BTreeMap::new();
    for (_, role) in bound_roles(config) {
        let is_on =
            |switch: &str| match role.sandbox.env.get(switch).or(config.sandbox.env.get(switch)) {
                Some(value) => Cloud::is_on(value),
                None => runners.iter().any(|runner| runner.secrets.contains(switch)),
            };
        let credentials =
            role.worker.logins(role.worker.cloud(is_on)).into_iter().map(str::to_owned);
        logins.insert(
            role.worker.program().unwrap_or_default().to_owned(),
            Vec::from_iter(credentials),
        );
    }
    for (name, credentials) in &logins {
        let Some(usual) = credentials.first() else { continue };
        let offers =
            |runner: &&RunnerView| credentials.iter().any(|name| runner.secrets.contains(name));
        let offering = text::some_of(runners.iter().filter(offers).map(|runner| &runner.name));
        let found = if own
            .iter()
            .any(|secret| credentials.iter().any(|name| name == secret.name.as_str()))
        {
            Ok("you have a secret of your own".to_owned())
        } else if offering.is_empty() {
            Err(format!(
                "no runner offers a login; start one with --secret {usual}, or `hexfleet secret set {usual}`"
            ))
        } else {
            Ok(format!("offered by {offering}"))
        };
        let finding = Finding::new("auth", format!("{name} on the fleet"), found);
        findings.push(finding.of(Some(name)).advisory());
    }
    findings
}
