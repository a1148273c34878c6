//! `access`, `audit` and `delegate`.

use std::collections::BTreeSet;

use hexfleet_client::retry_read;
use hexfleet_kernel::access::deciding;
use hexfleet_protocol::api::access::{AccessRule, Principal, RuleQuery};
use hexfleet_protocol::api::audit::AuditQuery;

use super::Context;
use crate::args::{AccessVerb, AuditArgs};
use crate::console;
use crate::error::{Result, refuse};
use crate::render::table;

fn names(named: &BTreeSet<Principal>) -> String {
    named.iter().map(Principal::to_string).collect::<Vec<_>>().join(", ")
}

pub(super) async fn access(context: &Context, verb: AccessVerb) -> Result<()> {
    let client = context.fleet()?.client;
    let (list, said) = match verb {
        AccessVerb::Set { pattern, read, run } => {
            let [read, run] = [read, run].map(|names| names.into_iter().flatten().collect());
            let rule = AccessRule { pattern, read, run };
            let list = retry_read(|| client.set_access_rule(&rule)).await?;
            list.warnings.iter().for_each(console::warning);
            let AccessRule { pattern, read, run } =
                list.rules.iter().find(|set| set.pattern == rule.pattern).unwrap_or(&rule);
            let with_admins = |named: &BTreeSet<_>| match names(named) {
                none if none.is_empty() => "admins".to_owned(),
                some => format!("admins and {some}"),
            };
            let said = format!(
                "Runs on {pattern} are now seen only by their owners, {}. It is cloned or delivered to only for {}.",
                with_admins(&(read | run)),
                with_admins(run)
            );
            (list, Some(said))
        }
        AccessVerb::Remove { pattern } => {
            if !retry_read(|| client.access_rules())
                .await?
                .rules
                .iter()
                .any(|rule| rule.pattern == pattern)
            {
                return refuse(format!(
                    "no rule has the pattern {pattern}; `hexfleet access list` lists them"
                ));
            }
            let query = RuleQuery { pattern };
            let list = retry_read(|| client.remove_access_rule(&query)).await?;
            (list, Some(format!("Removed the rule for {}.", query.pattern)))
        }
        AccessVerb::List { repository } => {
            let mut list = retry_read(|| client.access_rules()).await?;
            let mut none = "There are no rules, so everyone sees every run.".to_owned();
            if let Some(repository) = repository {
                let places =
                    deciding(list.rules.iter().map(|rule| &rule.pattern), &repository.to_string());
                list.rules = places.into_iter().map(|place| list.rules[place].clone()).collect();
                none = format!("No rule matches {repository}, so everyone sees its runs.");
            }
            let said = list.rules.is_empty().then_some(none);
            (list, said)
        }
    };
    let row = |rule: &AccessRule| [rule.pattern.to_string(), names(&rule.read), names(&rule.run)];
    match said {
        _ if context.json => console::json(&list),
        Some(said) => console::line(said),
        None => table(["PATTERN", "READ", "RUN"], list.rules.iter().map(row)),
    }
    Ok(())
}

pub(super) async fn audit(context: &Context, args: AuditArgs) -> Result<()> {
    let client = context.fleet()?.client;
    let AuditArgs { since, until, person, action, mut run, repository } = args;
    if since.zip(until).is_some_and(|(since, until)| since >= until) {
        return refuse("--since is not before --until, so nothing lies between them; swap the two");
    }
    if run.as_deref() == Some("last") {
        run = Some(retry_read(|| client.status("last", Default::default())).await?.run_id);
    }
    let [since_ms, until_ms] = [since, until].map(|at| at.map(|at| at.0));
    let mut query = AuditQuery { since_ms, until_ms, person, action, run, repository, after: None };
    loop {
        let page = retry_read(|| client.audit(&query)).await?;
        page.records.iter().for_each(console::json);
        query.after = page.next;
        if query.after.is_none() || console::is_closed() {
            return Ok(());
        }
    }
}

pub(super) async fn delegate(context: &Context, run: &str, is_given: bool) -> Result<()> {
    let client = context.fleet()?.client;
    let view = retry_read(|| client.delegate(run, is_given)).await?;
    let run = &view.run_id;
    if context.json {
        console::json(&serde_json::json!({ "run_id": run, "delegated": view.delegated }));
    } else if is_given {
        console::line(format!(
            "Admins may now retry or revise {run} in your name, with your secrets and budget. To undo: hexfleet delegate {run} --revoke"
        ));
    } else {
        console::line(format!("Admins may no longer retry or revise {run} in your name."));
    }
    Ok(())
}
