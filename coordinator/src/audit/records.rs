//! What the audit log says of each entry of a run, of a batch and of the pool.

use std::collections::BTreeSet;
use std::fmt::Display;

use hexfleet_kernel::delivery::{DeliveryMode, PullState};
use hexfleet_kernel::plan::Purpose;
use hexfleet_kernel::run::{AttemptKind, Disposition, FollowEvent, StopReason};
use hexfleet_kernel::spend::{Cap, CapSetting};
use hexfleet_kernel::{Event, Person, Run, Timestamp, text};
use hexfleet_protocol::api::audit::{AuditAction, AuditRecord};
use hexfleet_protocol::journal::{Actor, Entry};

use crate::batches::{Batch, BatchEvent};
use crate::pool::{Issued, PoolEvent, TokenKind};

/// These keep one entry's records far below what a message holds.
const DETAIL_BYTES: usize = 2000;
const MAX_REPOSITORIES: usize = 50;

/// A record that lacks only its action.
#[derive(Clone)]
pub(crate) struct Draft(AuditRecord);

impl Draft {
    pub(super) fn new(at: Timestamp, actor: Option<String>) -> Self {
        Self(AuditRecord {
            at_ms: at,
            actor,
            action: AuditAction::Unknown,
            person: None,
            run_id: None,
            root_run_id: None,
            batch_id: None,
            repositories: BTreeSet::new(),
            detail: String::new(),
        })
    }

    pub(crate) fn of<E>(entry: &Entry<E>) -> Self {
        Self::new(entry.at, Some(entry.cause.actor.to_string()))
    }

    pub(crate) fn about(self, person: Option<Person>) -> Self {
        Self(AuditRecord { person, ..self.0 })
    }

    pub(crate) fn touching<'a>(self, names: impl IntoIterator<Item = &'a String>) -> Self {
        let names = names.into_iter().take(MAX_REPOSITORIES).map(|name| text::gist(name));
        Self(AuditRecord { repositories: names.collect(), ..self.0 })
    }

    pub(crate) fn called(self, run_id: String) -> Self {
        Self(AuditRecord { run_id: Some(run_id), ..self.0 })
    }

    pub(crate) fn about_run(self, run: &Run) -> Self {
        let metadata = run.spec().metadata.completed_by(run.plan());
        let draft = self.called(run.spec().alias.to_string()).about(Some(metadata.owner()));
        draft.touching(metadata.repositories())
    }

    pub(crate) fn record(&self, action: AuditAction, detail: impl Display) -> AuditRecord {
        let detail = text::head_and_tail(&detail.to_string(), DETAIL_BYTES);
        AuditRecord { action, detail, ..self.0.clone() }
    }
}

/// The readable ids of what a run is a part of.
pub(crate) struct Within {
    pub(crate) root_run_id: Option<String>,
    pub(crate) batch_id: Option<String>,
}

/// `entry` has led from `before` to `run`.
pub(crate) fn of_run(
    entry: &Entry,
    before: Option<&Run>,
    run: &Run,
    within: impl FnOnce() -> Within,
) -> Vec<AuditRecord> {
    let is_by_person = matches!(entry.cause.actor, Actor::User(_));
    let mut facts = Vec::new();
    for event in &entry.events {
        match event {
            Event::RunCreated(_) => facts.extend(of_start(run)),
            Event::Answered { text } => {
                facts.push((AuditAction::Answer, answer(entry, before, text)))
            }
            Event::BudgetChanged { budget } => facts.push((AuditAction::Budget, budget.join(", "))),
            Event::AttemptFinished { outcome, .. } => {
                if let Some(repository) = &outcome.barred_from {
                    facts.push((AuditAction::Refusal, format!("an access rule bars {repository}")));
                }
                let kind = before.and_then(Run::attempt_kind);
                if matches!(kind, Some(AttemptKind::Publish | AttemptKind::Confirm))
                    && let Some(delivered) = &outcome.delivered
                {
                    facts.push((AuditAction::Delivery, format!("{}: {delivered}", delivered.tip)));
                }
            }
            Event::PullRequest(FollowEvent::Seen { status })
                if status.state == PullState::Merged =>
            {
                facts.push((
                    AuditAction::Delivery,
                    format!("{}: {} has merged", status.head, status.url),
                ));
            }
            _ => {}
        }
    }
    if is_by_person && facts.iter().all(|(action, _)| *action == AuditAction::Budget) {
        let control = entry.events.iter().find_map(control).filter(|_| before.is_some());
        facts.extend(control.map(|detail| (AuditAction::Control, detail)));
    }
    if facts.is_empty() {
        return Vec::new();
    }
    let Within { root_run_id, batch_id } = within();
    let draft = Draft(AuditRecord { root_run_id, batch_id, ..Draft::of(entry).about_run(run).0 });
    facts.into_iter().map(|(action, detail)| draft.record(action, detail)).collect()
}

/// A child or a clone is a part of the start that led to it.
fn of_start(run: &Run) -> Vec<(AuditAction, String)> {
    let (spec, plan) = (run.spec(), run.plan());
    if spec.lineage.is_some() || plan.purpose() == Purpose::Clone {
        return Vec::new();
    }
    let mut words = vec![plan.graph.name.clone()];
    words.extend(run.continues().map(|(_, earlier)| format!("going on from {}", earlier.alias)));
    words.extend(plan.delivery.as_ref().map(|delivery| {
        let mode = match delivery.mode {
            DeliveryMode::Branch => "to push a branch",
            DeliveryMode::Pr => "to open a pull request",
            DeliveryMode::Merge => "to merge",
        };
        mode.to_owned()
    }));
    words.extend(plan.title());
    words.extend(run.pending_steers().iter().map(|note| format!("with the note: {note}")));
    let mut facts = vec![(AuditAction::Start, words.join(" · "))];
    if !plan.waivers.is_empty() {
        let waivers: Vec<_> = plan.waivers.iter().map(ToString::to_string).collect();
        facts.push((AuditAction::Waiver, waivers.join("\n")));
    }
    facts
}

fn answer(entry: &Entry, before: Option<&Run>, said: &str) -> String {
    let choice = entry.events.iter().find_map(|event| match event {
        Event::Approved => Some("approved".to_owned()),
        Event::Signalled { signal } => Some(signal.to_string()),
        _ => None,
    });
    let place = before.map(|run| format!("at `{}`", run.current()));
    let said = Some(said.to_owned()).filter(|said| !said.is_empty());
    Vec::from_iter(place.into_iter().chain(choice).chain(said)).join(": ")
}

fn control(event: &Event) -> Option<String> {
    Some(match event {
        Event::Steered { text, .. } => format!("steered: {text}"),
        Event::TrustAwarded { points, .. } => format!("awarded {points} points of trust"),
        Event::Resumed { .. } | Event::Woken => "resumed".to_owned(),
        Event::StopOrdered { reason: StopReason::Cancel, .. }
        | Event::Recalled { reason: StopReason::Cancel }
        | Event::RunFinished { disposition: Disposition::Cancelled, .. } => "cancelled".to_owned(),
        Event::PauseRequested | Event::Paused | Event::StopOrdered { .. } => "paused".to_owned(),
        _ => return None,
    })
}

/// `batch` has taken `entry` in.
pub(crate) fn of_batch(entry: &Entry<Vec<BatchEvent>>, batch: &Batch) -> Vec<AuditRecord> {
    let mut draft =
        Draft::of(entry).about(Some(batch.owner.clone())).touching(&*batch.repositories);
    draft.0.batch_id = Some(batch.alias.to_string());
    let record = |event: &BatchEvent| {
        let (action, detail) = match event {
            BatchEvent::Created { batch, .. } => {
                (AuditAction::Start, format!("a batch of {} tasks", batch.work.tasks.len()))
            }
            BatchEvent::Retried { tasks, .. } | BatchEvent::Continued { tasks, .. } => {
                (AuditAction::Start, format!("{} of its tasks again", tasks.len()))
            }
            BatchEvent::Limited { budget, .. } if !budget.is_empty() => {
                (AuditAction::Budget, caps(budget))
            }
            BatchEvent::Limited { .. } => (AuditAction::Control, "changed its limits".to_owned()),
            BatchEvent::Paused { why: None } => (AuditAction::Control, "paused".to_owned()),
            BatchEvent::Resumed { .. } => (AuditAction::Control, "resumed".to_owned()),
            BatchEvent::CanaryLifted => (AuditAction::Control, "lifted its canary".to_owned()),
            BatchEvent::Cancelled => (AuditAction::Control, "cancelled".to_owned()),
            BatchEvent::Paused { why: Some(_) }
            | BatchEvent::BudgetSpent { .. }
            | BatchEvent::Followed { .. }
            | BatchEvent::Removed => return None,
        };
        Some(draft.record(action, detail))
    };
    entry.events.iter().filter_map(record).collect()
}

fn caps(settings: &[CapSetting]) -> String {
    let words =
        settings.iter().map(|setting| match Cap::default().with(std::slice::from_ref(setting)) {
            cap if cap == Cap::default() => "a bound is lifted".to_owned(),
            cap => cap.to_string(),
        });
    Vec::from_iter(words).join(", ")
}

fn all<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    let words: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    if words.is_empty() { "none".to_owned() } else { words.join(", ") }
}

pub(crate) fn of_pool(entry: &Entry<()>, event: &PoolEvent) -> AuditRecord {
    use AuditAction as Action;
    let mut draft = Draft::of(entry);
    let (action, person, detail) = match event {
        PoolEvent::Drained { runner, .. } => (Action::Pool, None, format!("drained {runner}")),
        PoolEvent::Undrained { runner } => (Action::Pool, None, format!("undrained {runner}")),
        PoolEvent::ModelsLimited { models } => {
            (Action::Budget, None, format!("allowed these models: {}", serde_json::json!(models)))
        }
        PoolEvent::TeamConfigSet(set) => {
            let verb = if set.is_loaded { "loaded" } else { "pushed" };
            let changes = if set.changes.is_empty() { "no change" } else { &set.changes };
            (
                Action::Pool,
                None,
                format!("{verb} version {} of the team's config: {changes}", set.version),
            )
        }
        PoolEvent::Paused => (Action::Pool, None, "paused the pool".to_owned()),
        PoolEvent::Resumed => (Action::Pool, None, "resumed the pool".to_owned()),
        PoolEvent::ShareSet { person, reset, weight, daily_budget } => {
            let changes = [
                reset.then(|| "reset".to_owned()),
                weight.map(|weight| format!("weight {weight}")),
                (!daily_budget.is_empty()).then(|| format!("daily budget: {}", caps(daily_budget))),
            ];
            (Action::Budget, person.as_ref(), all(changes.into_iter().flatten()))
        }
        PoolEvent::TokenCreated { identity, .. } => (
            Action::Token,
            Some(&identity.name),
            format!("made the token default ({})", identity.role),
        ),
        PoolEvent::TokenIssued { issued, groups, is_service } => {
            let action =
                if issued.kind == TokenKind::Token { Action::Token } else { Action::SignIn };
            let groups =
                groups.as_ref().map(|groups| format!(", and set the groups: {}", all(groups)));
            let whose = if *is_service { " of a service account" } else { "" };
            (
                action,
                Some(&issued.identity.name),
                issuing(issued) + whose + &groups.unwrap_or_default(),
            )
        }
        PoolEvent::SignedOn { person, sign_on, session, .. } => {
            let groups = all(&sign_on.groups);
            let detail = match session {
                Some(issued) => {
                    format!("{} by single sign-on, with the groups: {groups}", issuing(issued))
                }
                None => format!("lost their role, and now has the groups: {groups}"),
            };
            (if session.is_some() { Action::SignIn } else { Action::Token }, Some(person), detail)
        }
        PoolEvent::TokenRevoked { person } => {
            (Action::Token, Some(person), "revoked all their tokens and sessions".to_owned())
        }
        PoolEvent::OneTokenRevoked { person, token_name } => {
            (Action::Token, Some(person), format!("revoked {token_name}"))
        }
        PoolEvent::SignedOut { person, token_name } => {
            (Action::SignOut, Some(person), format!("ended {token_name}"))
        }
        PoolEvent::Unlinked { person } => {
            (Action::Token, Some(person), "opened the name to the next single sign-on".to_owned())
        }
        PoolEvent::SecretSet { person, name } => {
            (Action::Secret, Some(person), format!("set {name}"))
        }
        PoolEvent::SecretRemoved { person, name } => {
            (Action::Secret, Some(person), format!("removed {name}"))
        }
        PoolEvent::AccessSet { rule } => {
            draft = draft.touching([&rule.pattern.to_string()]);
            let (read, run) = (all(&rule.read), all(&rule.run));
            (Action::Access, None, format!("set {} to read: {read}; run: {run}", rule.pattern))
        }
        PoolEvent::AccessRemoved { pattern } => {
            draft = draft.touching([&pattern.to_string()]);
            (Action::Access, None, format!("removed the rule for {pattern}"))
        }
        PoolEvent::CredentialLimited { credential, limit } => {
            (Action::Access, None, format!("the credential {credential} gets {limit}"))
        }
        PoolEvent::Delegated { alias, owner, is_given, .. } => {
            draft = draft.called(alias.clone());
            let verb = if *is_given { "gave" } else { "took back" };
            (Action::Access, Some(owner), format!("{verb} leave for admins to retry or revise it"))
        }
    };
    draft.about(person.cloned()).record(action, detail)
}

fn issuing(Issued { identity, token_name, kind, .. }: &Issued) -> String {
    let what = match kind {
        TokenKind::Token => "made the token",
        TokenKind::Login => "approved the login",
        TokenKind::Session => "opened",
    };
    format!("{what} {token_name} ({})", identity.role)
}
