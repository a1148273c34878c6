//! Makes an entry of the cache, by running `setup` on a throwaway copy in a sandbox of its own.

use std::path::Path;
use std::time::SystemTime;

use futures_util::FutureExt;
use hexfleet_kernel::attempt::{End, PreparationResult};
use hexfleet_kernel::files::Files;
use hexfleet_kernel::sandbox::CacheScope;
use hexfleet_protocol::output::{Origin, Stream};
use hexfleet_snapshot::{Secret, remove_tree};
use tokio::time::Instant;
use uuid::Uuid;

use super::trial::not_copied;
use super::{Attempt, Early, setup, trouble};
use crate::cache::{Draft, Entry, Key, Manifest, Shortfall};
use crate::environment::Environment;
use crate::executor::{Folders, Layers};
use crate::spool::Spool;

/// All that an entry is made from.
pub(super) struct Order<'a> {
    pub(super) environment: &'a Environment,
    pub(super) files: &'a Files,
    pub(super) key: &'a Key,
    /// Absent if it is to be the run's own.
    pub(super) scope: Option<&'a CacheScope>,
}

impl Attempt<'_> {
    /// A `setup` need not be able to update what an earlier one has left.
    pub(super) async fn make_or_start_over(
        &mut self,
        order: &Order<'_>,
        start: Option<&Entry>,
        spool: &mut Spool,
    ) -> Result<(Entry, PreparationResult), Early> {
        if let Some(earlier) = start {
            let result = if earlier.manifest.key.has_recipe_of(order.key) {
                PreparationResult::Updated
            } else {
                PreparationResult::Miss
            };
            match self.make(order, start, spool).await {
                Err(End::Failed { .. }) => {}
                made => return made.map(|entry| (entry, result)),
            }
            let again = "`setup` failed on top of an earlier entry of the cache, and starts again from nothing\n";
            spool.write(&Origin::Setup, Stream::Stderr, again).map_err(trouble)?;
        }
        self.make(order, None, spool).await.map(|entry| (entry, PreparationResult::Miss))
    }

    async fn make(
        &mut self,
        order: &Order<'_>,
        start: Option<&Entry>,
        spool: &mut Spool,
    ) -> Result<Entry, Early> {
        let dir = self.site.entries_folder().join(Uuid::new_v4().to_string());
        let bench = dir.with_extension("draft");
        let made = self.make_on(&bench, &dir, order, start, spool).boxed().await;
        remove_tree(&bench).await.map_err(trouble).and(made)
    }

    /// Runs `setup` in the folder `bench`, and makes the entry `dir` of what it leaves.
    async fn make_on(
        &mut self,
        bench: &Path,
        dir: &Path,
        order: &Order<'_>,
        start: Option<&Entry>,
        spool: &mut Spool,
    ) -> Result<Entry, Early> {
        let (intent, host, began) = (self.intent, self.host, Instant::now());
        let Order { environment, files, key, scope } = *order;
        let (copy_dir, scratch) = (bench.join("copy"), bench.join("scratch"));
        let copy =
            async { self.site.throwaway(intent, files, &copy_dir).await.map_err(not_copied) };
        let mut copy = self.deadline("copying the files for `setup`").bound(copy).await?;
        copy.make_folder(&intent.prefix).map_err(not_copied)?;
        fs_err::create_dir_all(&scratch).map_err(trouble)?;
        let (confines, owner) = (host.executor.confines(), host.executor.owner());
        // Without a container no HOME is kept, so what `setup` puts there must go to the user's own.
        let harness = if confines { self.lay_harness(&scratch).await? } else { None };
        let is_for_commit = scope.is_none() && intent.is_on_commit;
        if is_for_commit {
            self.site.lay_kept_files(intent, &copy.root()).await?;
        }
        // An update leaves the packages that nobody asks for any more. A delivery's checks must not
        // find those, and neither must a node with another `setup`.
        let is_updated = !intent.is_on_commit
            && start.is_some_and(|start| start.manifest.key.has_recipe_of(key));
        match start {
            Some(start) if is_updated => {
                start.copy_files(&copy.root(), owner).await.map_err(trouble)?;
                start.copy_home(&scratch, owner).await.map_err(trouble)?;
            }
            Some(start) => start.copy_downloads(&scratch, owner).await.map_err(trouble)?,
            None => {}
        }

        let folders =
            Folders { workspace: &copy.root(), scratch: &scratch, under: &Layers::default() };
        let mut processes = self.open(environment, folders, harness.as_ref(), spool).await?;
        let ran = async {
            processes.await_sandbox().await?;
            setup::run(&mut processes, &environment.setup, self.prepared_by).await
        };
        let ran = ran.await;
        let closed = processes.close().await?;
        self.outcome.notes.extend(closed.notes);
        // A `setup` that passes without a part of itself may have left half an install.
        closed
            .out_of_memory
            .map_or(ran, |remark| Err(End::Failed { reason: format!("in `setup`, {remark}") }))?;

        let keep = if is_for_commit { &[] } else { intent.sandbox.keep() };
        let left = copy.leavings(&intent.prefix, keep).await.map_err(not_copied)?;
        let shortfall = Shortfall::of(&left, &copy.root(), confines).await.map_err(trouble)?;
        let loses_home = intent.sandbox.is_cached() && !intent.sandbox.secrets().is_empty();
        if confines
            && loses_home
            && harness.is_none()
            && fs_err::read_dir(&scratch).is_ok_and(|mut left| left.next().is_some())
        {
            self.outcome.notes.push("`setup` had a secret, so what it left in HOME is dropped; have it install into ignored files of the project".to_owned());
        }
        let draft = Draft {
            root: copy.root(),
            ignored: left.ignored,
            home: Some(scratch).filter(|_| confines && !loses_home),
            is_unconfined: !confines,
            owner,
        };
        let manifest = Manifest {
            key: key.clone(),
            scope: scope.cloned(),
            line: scope.map(|scope| scope.line(&intent.prefix, &intent.sandbox)),
            renewal: intent.cache.as_ref().and_then(|access| access.rules.renewal),
            image: environment.image(host.executor.as_ref()).map(str::to_owned),
            network: intent.sandbox.network().clone(),
            is_updated,
            cold_start: began
                .elapsed()
                .max(start.map(|start| start.manifest.cold_start).unwrap_or_default()),
            shortfall,
            made_at: SystemTime::now(),
            bytes: 0,
        };
        let had =
            |secret: &&Secret| scope.is_some() && intent.sandbox.secrets().contains(&secret.name);
        let secrets = host.secrets.guarded().iter().filter(had).cloned().collect();
        let (entry, leak) = Entry::make(dir, draft, manifest, secrets).await.map_err(trouble)?;
        self.outcome
            .notes
            .extend(leak.map(|leak| format!("what `setup` has left is not cached, since {leak}")));
        Ok(entry)
    }
}
