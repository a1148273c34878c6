//! The coordinator at the forges: whose login it asks with, and how the pull requests that nobody
//! followed have ended. `keeper.rs` has the leader poll.

mod keeper;

use std::collections::BTreeMap;

use hexfleet_forge::{Holder, Keyring};
use hexfleet_kernel::delivery::Forges;
use hexfleet_kernel::{Person, Plan, Run, RunId};
use hexfleet_protocol::api::NewRun;
use hexfleet_protocol::blobs::BlobError;
use hexfleet_protocol::journal::{Actor, Entry};
use hexfleet_protocol::outcomes::PullEnding;

pub(crate) use self::keeper::keep;
use crate::Shared;
use crate::pool::VaultError;
use crate::runs::RunError;
use crate::scheduler::Hold;
use crate::store::Subject;

impl Shared {
    /// The logins of `owner` for the hosts in `forges`, and then the coordinator's own.
    pub(crate) async fn keyring(
        &self,
        owner: &Person,
        forges: &Forges,
    ) -> Result<Keyring, VaultError> {
        let (settings, mut secrets) = (self.pool.settings(), BTreeMap::new());
        for &name in hexfleet_forge::logins().iter().filter(|name| settings.has_secret(owner, name))
        {
            secrets.insert(name, self.vault.get(owner, name).await?);
        }
        Ok(Keyring(vec![
            Holder::new(forges.clone(), |name| secrets.get(name).cloned()),
            self.forges.clone(),
        ]))
    }

    /// A run that could never see its pull request is better refused than left to wait.
    pub(crate) fn check_followable(&self, plan: &Plan, owner: &Person) -> Result<(), RunError> {
        let Some(delivery) = plan.delivery.as_ref().filter(|delivery| delivery.follows) else {
            return Ok(());
        };
        let settings = self.pool.settings();
        // It only matters which secrets there are.
        let own = Holder::new(plan.forges.clone(), |name| {
            settings.has_secret(owner, name).then(|| name.to_owned())
        });
        Keyring(vec![own, self.forges.clone()]).check_login(&delivery.urls()).map_err(|why| {
            RunError::Refused(format!("--follow has the coordinator poll the forge, with your secret or a token of its own: {why}"))
        })
    }

    /// Has a runner try the delivery's logins before any agent works. During an upgrade, the only
    /// runner that has those may be too old for that.
    pub(crate) fn ask_for_access_check(&self, new: &mut NewRun) {
        new.plan.checks_access =
            new.plan.delivery.is_some() && self.scheduler.lock().can_check_access();
    }

    /// What has to happen before `run` may merge its pull request. Whoever pauses a batch or the
    /// pool expects that nothing more merges.
    pub(crate) fn hold_on_merge(&self, run: &Run) -> Option<String> {
        if let Some(by) = &self.pool.settings().paused_by {
            return Some(Hold::Pool { by }.to_string());
        }
        if let Err(refusal) = self.check_may_run(run.plan(), &run.spec().metadata.owner()) {
            return Some(format!("access: {refusal}"));
        }
        let batch = self.batches.get(run.spec().metadata.batch?.id)?;
        batch.is_stopped().then(|| Hold::BatchClosed(&batch.alias, "it is paused").to_string())
    }

    /// `run` is any that has delivered to that pull request. The latest entry for that counts.
    async fn journal_ending(&self, run: RunId, ending: PullEnding) -> Result<(), BlobError> {
        let subject = Subject::Outcome(run);
        // Each entry stands alone, so they are not numbered.
        let last = (0, self.store.last_position(&subject).await?);
        self.store.append_next(&subject, Some(last), Actor::Driver.into(), [ending]).await.map(drop)
    }

    pub(crate) async fn take_ending(&self, payload: &[u8]) {
        match self.store.unpack::<[PullEnding; 1]>(payload).await {
            Ok(Entry { events: [ending], .. }) => self.runs.index().spend.endings.add(ending),
            Err(error) => tracing::warn!("the end of a pull request cannot be read: {error}"),
        }
    }
}
