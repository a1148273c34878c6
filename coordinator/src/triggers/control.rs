//! What people do with triggers: set, pause, resume, remove and fire them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use hexfleet_forge::Page;
use hexfleet_kernel::{Person, TriggerName};
use hexfleet_ops::triggers::{Occasion, Request, Rules, When};
use hexfleet_protocol::api::launches::{LaunchFailure, LaunchId, LaunchState};
use hexfleet_protocol::api::triggers::{EventView, Fire, Fired, NewTrigger, event_in};
use hexfleet_protocol::journal::{Actor, Cause};

use super::forge_events::Source;
use super::state::Settings;
use super::{Arrival, Definition, Result, Trigger, TriggerError, TriggerEvent};
use crate::Shared;

/// For how long `trigger set` waits for a runner to clone its repositories.
const DRY_RUN_BOUND: Duration = Duration::from_secs(45);
const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// Whoever asks.
#[derive(Clone, Copy)]
pub(crate) struct Caller<'a> {
    pub(crate) name: &'a Person,
    pub(crate) is_admin: bool,
}

impl Caller<'_> {
    fn cause(self) -> Cause {
        Actor::User(self.name.to_string()).into()
    }

    fn check_may_change(self, definition: &Definition) -> Result<()> {
        if self.is_admin
            || (definition.settings.owner == *self.name
                && definition.settings.spec.run_as.is_none())
        {
            return Ok(());
        }
        let why = format!(
            "the trigger {} is someone else's; ask its owner or an admin, or choose another name",
            definition.name()
        );
        Err(TriggerError::Forbidden(why))
    }

    /// Whoever makes an event up chooses text for a run that has another's secrets. Not even an admin may do that to a person.
    pub(crate) fn check_may_fire(self, definition: &Definition) -> Result<()> {
        let is_for_service = definition.settings.spec.run_as.is_some();
        if definition.runs_as() == self.name || (is_for_service && self.is_admin) {
            return Ok(());
        }
        let who = if is_for_service { "an admin" } else { "its owner" };
        Err(TriggerError::Forbidden(format!(
            "its runs have the secrets of {}, so only {who} may do that",
            definition.runs_as()
        )))
    }
}

fn refuse<T>(why: impl ToString) -> Result<T> {
    Err(TriggerError::Refused(why.to_string()))
}

impl Shared {
    /// Checks a trigger against its forge and its repositories, and stores it. It returns its warnings.
    pub(crate) async fn set_trigger(
        &self,
        name: &TriggerName,
        new: NewTrigger,
        caller: Caller<'_>,
    ) -> Result<Vec<String>> {
        self.store.catch_up().await?;
        let earlier = self.triggers.definition(name);
        if let Some(earlier) = &earlier {
            caller.check_may_change(earlier)?;
            if new.request.is_some() && earlier.settings.request == new.request {
                return Ok(Vec::new());
            }
        }
        let definition = Arc::new(self.define(name, new, earlier.as_deref(), caller)?);
        let mut warnings = self.try_out(&definition).await?;
        self.store_trigger(&definition, caller).await?;

        let (rules, now) = (&definition.rules, self.store.clock.now());
        if let When::Time(schedule) = &rules.when
            && schedule
                .times_after(now, now)
                .nth(rules.max_per_day as usize)
                .is_some_and(|one_more| one_more <= now + DAY)
        {
            warnings.push(format!("it fires more often than its cap of {} runs a day; to allow more, set `max_per_day`", rules.max_per_day));
        }
        if let Some(earlier) = earlier.filter(|earlier| earlier.runs_as() != definition.runs_as()) {
            warnings.push(format!(
                "it ran as {}, and now runs as {}",
                earlier.runs_as(),
                definition.runs_as()
            ));
        }
        if let Some(end) = self.pool.settings().people.end_of_membership(definition.runs_as()) {
            let person = definition.runs_as();
            warnings.push(format!(
                "it will pause itself on {}, when the last token or login of {person} expires; for a service account, `hexfleet token create {person} --service --expires never` prevents that",
                end.day()
            ));
        }
        if self.triggers.with(name, Trigger::is_active) == Some(false) {
            warnings
                .push(format!("it is still paused; `hexfleet trigger resume {name}` turns it on"));
        }
        Ok(warnings)
    }

    pub(crate) async fn store_trigger(
        &self,
        definition: &Arc<Definition>,
        caller: Caller<'_>,
    ) -> Result<()> {
        let stored = self.triggers.decide(definition.name(), caller.cause(), |trigger| {
            let is_removed_meanwhile = trigger
                .is_some_and(|trigger| trigger.is_removed && trigger.is_same_trigger(definition));
            if is_removed_meanwhile {
                return refuse("it was removed meanwhile; set it again");
            }
            let earlier = trigger.filter(|trigger| !trigger.is_removed);
            earlier.map(|earlier| caller.check_may_change(&earlier.definition)).transpose()?;
            let request = definition.settings.request;
            if request.is_some()
                && earlier.is_some_and(|earlier| earlier.definition.settings.request == request)
            {
                return Ok(Vec::new());
            }
            Ok(Trigger::set(earlier, Arc::clone(definition)))
        });
        stored.await.map(drop)
    }

    pub(crate) fn define(
        &self,
        name: &TriggerName,
        new: NewTrigger,
        earlier: Option<&Definition>,
        caller: Caller<'_>,
    ) -> Result<Definition> {
        let NewTrigger { mut spec, own, new_secret, request } = new;
        spec.run_as.take_if(|account| account == caller.name);
        if let Some(account) = &spec.run_as {
            if !caller.is_admin {
                return Err(TriggerError::Forbidden(
                    "only an admin may give `run_as`; leave it out, and the trigger runs as you"
                        .to_owned(),
                ));
            } else if !self
                .pool
                .settings()
                .people
                .get(account)
                .is_some_and(|account| account.is_service)
            {
                return refuse(format!(
                    "`run_as` takes a service account, and {account} is none; make one with `hexfleet token create NAME --service`"
                ));
            }
        }
        // Whoever knew the secret of a trigger that ran as someone else must not start this one's runs.
        let runs_as = spec.run_as.as_ref().unwrap_or(caller.name);
        let kept =
            earlier.filter(|earlier| earlier.runs_as() == runs_as).map(|earlier| &earlier.settings);
        Rules::of(&spec).or_else(refuse)?;
        let clock = &self.store.clock;
        let forges = hexfleet_ops::triggers::forges_in(&own).or_else(refuse)?;
        let settings = Settings {
            name: name.clone(),
            seed: kept.map_or_else(|| clock.random_id(), |earlier| earlier.seed),
            secret_seed: kept
                .filter(|_| !new_secret)
                .map_or_else(|| clock.random_id(), |earlier| earlier.secret_seed),
            owner: caller.name.clone(),
            at: clock.now(),
            spec,
            own,
            forges,
            request,
        };
        let definition = Definition::try_from(settings).or_else(refuse)?;
        self.objection_to(&definition).map_or(Ok(()), refuse)?;
        self.check_may_run_on(definition.repositories(), definition.runs_as())?;
        Ok(definition)
    }

    /// Finds now what would otherwise fail at night. It returns what is left in doubt.
    async fn try_out(&self, definition: &Definition) -> Result<Vec<String>> {
        let when = &definition.rules.when;
        if when.is_at_forge() {
            let (forge, now) = (self.forge_of(definition).await?, self.store.clock.now());
            match when {
                When::Label(label) => drop(forge.labellings(label, now).await?),
                When::Comment(_) => drop(forge.posts_since(now).await?),
                When::CheckFailed(branch) => {
                    drop(Source::new(self, definition, &*forge).tip_of(branch).await?)
                }
                _ => drop(forge.proposals_since(now).await?),
            }
        }
        let unchecked = |why: &str| {
            Ok(vec![format!(
                "its repository and its graph are not checked, since {why}; `hexfleet trigger fire {}` tries them",
                definition.name()
            )])
        };
        if !self.scheduler.lock().has_runners() {
            let Settings { spec, own, .. } = &definition.settings;
            if let Some(graph) =
                spec.graph.as_ref().filter(|graph| !own.graphs.contains_key(*graph))
                && let Err(why) = self.team_layer().await?.check_has_graph(graph, &BTreeMap::new())
            {
                return refuse(format!(
                    "{why}\nIf the repository has it, connect a runner that can look there."
                ));
            }
            return unchecked("no runner is connected");
        }
        let (id, owner) = (LaunchId(self.store.clock.random_id()), definition.runs_as());
        let launch =
            definition.order(id).dry_run(&Occasion::sample(when, &definition.settings.spec));
        match self.launches.try_out(id, launch, owner.clone(), DRY_RUN_BOUND).await? {
            view if view.state == LaunchState::Failed => match view.cause {
                Some(LaunchFailure::MissingPrompt) => {
                    refuse("its graph needs a prompt; add `prompt:` to the trigger")
                }
                _ => refuse(view.error.unwrap_or_default()),
            },
            view if view.state == LaunchState::Cancelled => {
                unchecked("no runner has cloned that in time")
            }
            view => Ok(view.warnings),
        }
    }

    /// Changes a trigger that exists. `decide` gives no events if it is as it should be already.
    async fn change_trigger(
        &self,
        name: &TriggerName,
        caller: Caller<'_>,
        decide: impl Fn(&Trigger) -> Result<Vec<TriggerEvent>>,
    ) -> Result<()> {
        let changed = self.triggers.decide(name, caller.cause(), |trigger| {
            let trigger = trigger
                .filter(|trigger| !trigger.is_removed)
                .ok_or_else(|| TriggerError::Unknown(name.clone()))?;
            caller.check_may_change(&trigger.definition)?;
            decide(trigger)
        });
        changed.await.map(drop)
    }

    pub(crate) async fn pause_trigger(&self, name: &TriggerName, caller: Caller<'_>) -> Result<()> {
        let pause =
            |trigger: &Trigger| {
                Ok(Vec::from_iter(trigger.is_active().then(|| TriggerEvent::Paused {
                    why: format!("{} has paused it", caller.name),
                })))
            };
        self.change_trigger(name, caller, pause).await
    }

    pub(crate) async fn resume_trigger(
        &self,
        name: &TriggerName,
        caller: Caller<'_>,
    ) -> Result<()> {
        let resume = |trigger: &Trigger| {
            self.objection_to(&trigger.definition)
                .map_or(Ok(()), |why| refuse(format!("{why}; make one with `hexfleet token create`, or set the trigger again as someone else")))?;
            Ok(Vec::from_iter((!trigger.is_active()).then_some(TriggerEvent::Resumed)))
        };
        self.change_trigger(name, caller, resume).await
    }

    pub(crate) async fn remove_trigger(
        &self,
        name: &TriggerName,
        caller: Caller<'_>,
    ) -> Result<()> {
        self.change_trigger(name, caller, |trigger| Ok(trigger.remove())).await
    }

    pub(crate) async fn fire_trigger(
        &self,
        definition: &Definition,
        fire: Fire,
        caller: Caller<'_>,
    ) -> Result<Fired> {
        caller.check_may_fire(definition)?;
        let key = fire.id.clone().unwrap_or_else(|| self.store.clock.random_id().to_string());
        let id = definition.id_of(&format!("fired {key}"));
        let arrival = Arrival { is_by_hand: true, ..self.made_up(id, definition, &fire).await? };
        let earlier = match &*arrival.occasion {
            Occasion::FollowUp { topic, .. } => self.run_to_follow_up(definition, topic.number),
            _ => None,
        };
        let mut order = definition.order(id);
        order.own = Default::default();
        let (launch, warnings) = order.launch(&arrival.occasion, earlier);
        if !fire.dry_run {
            let (event, repeated) = self.offer(definition, arrival, caller.cause()).await?;
            return Ok(Fired { event, repeated, launch: None, warnings });
        }
        let now = self.store.clock.now();
        let judged = self.triggers.with(definition.name(), |trigger| {
            (trigger.verdict(&arrival, now), trigger.has_seen(id))
        });
        let (result, repeated) =
            judged.ok_or_else(|| TriggerError::Unknown(definition.name().clone()))?;
        let event = EventView { id, at_ms: now, about: arrival.occasion.about(), result };
        Ok(Fired { event, repeated, launch: Some(launch.on_the_wire().1), warnings })
    }

    /// The event that `fire` describes.
    async fn made_up(&self, id: LaunchId, definition: &Definition, fire: &Fire) -> Result<Arrival> {
        let when = &definition.rules.when;
        let page = fire.issue.map(Page::Issue).or(fire.pull.map(Page::Pull));
        let (takes, fits) = match when {
            When::Time(_) | When::CheckFailed(_) => ("nothing more", page.is_none()),
            When::Webhook => ("--event FILE", page.is_none()),
            When::Label(_) => ("--issue NUMBER", fire.pull.is_none()),
            When::PullOpened => ("--pull NUMBER", fire.issue.is_none()),
            When::Comment(_) => (
                "--issue NUMBER or --pull NUMBER, and --text",
                fire.issue.is_none() || fire.pull.is_none(),
            ),
        };
        let has_surplus = (fire.event.is_some() && !matches!(when, When::Webhook))
            || (fire.text.is_some() && !matches!(when, When::Comment(_)));
        let wrong = || refuse(format!("this trigger starts {when}, so `fire` takes {takes}"));
        let sample = || Occasion::sample(when, &definition.settings.spec);
        if !fits || has_surplus {
            return wrong();
        } else if !when.is_at_forge() {
            let given = fire
                .event
                .as_ref()
                .map(|body| Occasion::Webhook { body: event_in(&body.to_string()) });
            return Ok(Arrival::new(id, given.unwrap_or_else(sample)));
        }
        let forge = self.forge_of(definition).await?;
        let source = Source::new(self, definition, &*forge);
        let occasion = match (when, page) {
            (When::CheckFailed(branch), _) => {
                match source.red_commit(branch, &source.tip_of(branch).await?).await? {
                    Some(occasion) => occasion,
                    None if fire.dry_run => sample(),
                    None => {
                        return refuse(format!(
                            "no check has failed on the latest commit of {branch}, so there is nothing to mend"
                        ));
                    }
                }
            }
            (_, None) if fire.dry_run => sample(),
            (_, None) => return wrong(),
            (When::Comment(_), Some(page)) => {
                let (by, text) =
                    (definition.runs_as().to_string(), fire.text.clone().unwrap_or_default());
                return source.asked_on(id, page, Request { by, text }, None).await;
            }
            (_, Some(Page::Pull(number))) => {
                source.on_pull(&forge.proposal(number).await?, None).await?
            }
            (_, Some(page)) => Occasion::Issue {
                topic: source.discussed(&forge.topic(page).await?, None).await?,
                request: None,
            },
        };
        Ok(Arrival::new(id, occasion))
    }
}
