//! Gets the entry that an attempt starts from, and lays it into the attempt's folders.
//!
//! An entry is made in a sandbox and a copy of its own, and then laid like any other, so a cold
//! start ends exactly as a warm one does. It is made on the files that the family began with, if
//! those have the same inputs. Otherwise an agent has had a hand in it, and it stays the run's own.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::FutureExt;
use hexfleet_kernel::attempt::PreparationResult;
use hexfleet_kernel::run::PREPARE_BOUND;
use hexfleet_protocol::output::{Origin, Stream};
use hexfleet_snapshot::Tree;
use tokio::time::Instant;

use super::new_entry::Order;
use super::setup::{Setup, Timer};
use super::trial::not_copied;
use super::{Attempt, Early, trouble};
use crate::cache::{Entry, Key, Wanted};
use crate::environment::{Environment, inputs};
use crate::executor::Layers;
use crate::spool::Spool;

impl Attempt<'_> {
    /// Gives the workspace the entry for `setup`, unless it has that, and gives HOME its part.
    pub(super) async fn warm_up(
        &mut self,
        environment: &Environment,
        setup: &Setup,
        spool: &mut Spool,
    ) -> Result<(Arc<Entry>, Layers), Early> {
        let (executor, root) = (&self.host.executor, self.site.root());
        let can_layer = self.can_layer(environment, &root).await;
        let entry = match self.site.setups.entry_for(setup) {
            Some(entry) => {
                entry
                    .put_back_removed(&root, can_layer, executor.owner())
                    .await
                    .map_err(trouble)?;
                entry
            }
            None => {
                let timer = Timer::start(self.intent);
                let found = self.entry_for(environment, setup, spool).boxed().await;
                let (entry, result) = timer.stop_if_failed(found, &mut self.outcome)?;
                self.lay(setup, &entry, can_layer).await?;
                timer.stop(result, &mut self.outcome);
                entry
            }
        };
        if !can_layer {
            entry.copy_home(self.scratch, executor.owner()).await.map_err(trouble)?;
            return Ok((entry, Layers::default()));
        }
        let layers = Layers { home: entry.home(), ..Layers::default() };
        Ok((entry, layers))
    }

    /// Puts `entry` in the place of all that the workspace has where the entry has files.
    async fn lay(
        &mut self,
        setup: &Setup,
        entry: &Arc<Entry>,
        can_layer: bool,
    ) -> Result<(), Early> {
        let (root, owner) = (self.site.root(), self.host.executor.owner());
        let had_overlay = can_layer && self.site.setups.entries().next().is_some();
        let displaced = self.site.setups.make_room_for(setup, entry);
        let files = self.site.tree(self.files()?).await?;
        let files = files.list(&["".into()]).await.map_err(not_copied)?;
        let kept = inputs::kept_paths(self.intent);
        let paths = files.iter().map(|file| &file.path).chain(&kept).map(PathBuf::as_path);
        let recorded: HashSet<_> = paths.flat_map(Path::ancestors).collect();
        for laid in displaced.iter().chain([entry]) {
            laid.clear_from(&root, &recorded).await.map_err(trouble)?;
        }
        if !can_layer {
            entry.copy_files(&root, owner).await.map_err(trouble)?;
        } else if had_overlay {
            entry.let_show_through(&root, owner).await.map_err(trouble)?;
        }
        self.site.renew_times(entry.manifest.made_at).await?;
        self.site.note_entry(setup, Arc::clone(entry));
        Ok(())
    }

    /// Absent if the attempt has no use for them, or they have been left behind.
    async fn first_tree(&self) -> Result<Option<Tree>, Early> {
        match &self.intent.first_files {
            Some(first) => self.site.tree_if_there(first).await,
            None => Ok(None),
        }
    }

    /// The first files, or failing those the attempt's own.
    pub(super) async fn earliest_tree(&self) -> Result<Tree, Early> {
        match self.first_tree().await? {
            Some(first) => Ok(first),
            None => self.site.tree(self.files()?).await,
        }
    }

    /// Whether the run's own work has changed what `setup` reads.
    pub(super) async fn has_changed_inputs(
        &self,
        environment: &Environment,
        setup: &Setup,
    ) -> Result<bool, Early> {
        let Some(first) = self.first_tree().await? else { return Ok(false) };
        Ok(environment.inputs_in(&first).await? != setup.inputs)
    }

    /// What lies under the workspace, uppermost first.
    pub(super) async fn layers(&self, environment: &Environment) -> Vec<PathBuf> {
        let layers = Vec::from_iter(self.site.setups.entries().map(Entry::files));
        if layers.is_empty() || !self.can_layer(environment, &self.site.root()).await {
            return Vec::new();
        }
        layers
    }

    /// Lays `entry` into a fresh copy `root`, and into its `home`.
    pub(super) async fn lay_fresh(
        &self,
        environment: &Environment,
        entry: &Entry,
        root: &Path,
        home: &Path,
    ) -> Result<Layers, Early> {
        if self.can_layer(environment, root).await {
            return Ok(Layers { workspace: vec![entry.files()], home: entry.home() });
        }
        let owner = self.host.executor.owner();
        entry.copy_files(root, owner).await.map_err(trouble)?;
        entry.copy_home(home, owner).await.map_err(trouble)?;
        Ok(Layers::default())
    }

    async fn can_layer(&self, environment: &Environment, root: &Path) -> bool {
        // An overlay's options give these a meaning of their own.
        !root.to_string_lossy().contains([':', ',', '\\'])
            && self.host.executor.can_layer(&environment.intent).await
    }

    /// Finds the entry, waits for whoever is making it, or makes it.
    pub(super) async fn entry_for(
        &mut self,
        environment: &Environment,
        setup: &Setup,
        spool: &mut Spool,
    ) -> Result<(Arc<Entry>, PreparationResult), Early> {
        let Self { intent, host, .. } = *self;
        let digest = match environment.image(host.executor.as_ref()) {
            Some(image) => Some(host.executor.image(image).await?.digest),
            None => None,
        };
        let kept = environment.kept_in(&self.earliest_tree().await?).await?;
        let key = &Key::new(environment, host, digest.as_deref(), setup.inputs.clone(), kept);
        if let Some(own) = self.site.setups.private.iter().find(|own| own.manifest.key == *key) {
            return Ok((Arc::clone(own), PreparationResult::Hit));
        }

        let is_personal =
            intent.sandbox.secrets().iter().any(|name| host.secrets.is_personal(name));
        let access = intent.cache.as_ref();
        let scopes = access.map(|access| access.reads(is_personal)).unwrap_or_default();
        let wanted = Wanted {
            key,
            scopes,
            renewal: access.and_then(|access| access.rules.renewal),
            network: intent.sandbox.network(),
            takes_updated: !intent.is_on_commit,
        };
        let mut order = Order { environment, files: self.files()?, key, scope: None };
        if let Some(scope) = access.and_then(|access| access.writes(is_personal))
            && let Some((files, tree)) = intent.first_files.as_ref().zip(self.first_tree().await?)
            && key.has_inputs(&environment.inputs_in(&tree).await?)
        {
            order = Order { files, scope: Some(scope), ..order };
        }

        let mut found = host.cache.find(&wanted).await.map_err(trouble)?;
        let mut _turn = None;
        if found.is_none()
            && let Some(scope) = wanted.scopes.first()
        {
            let (name, waiting) = (key.with(scope), "waiting for another run's `setup`\n");
            let turn =
                host.cache.turn(&name, || _ = spool.write(&Origin::Setup, Stream::Stderr, waiting));
            let turn = self
                .deadline("waiting for another run's `setup`")
                .bound(async { turn.await.map_err(trouble) })
                .await?;
            self.prepared_by = Instant::now() + PREPARE_BOUND;
            // Nobody has to wait for an entry that will be this run's alone.
            _turn = order.scope.map(|_| turn);
            found = host.cache.find(&wanted).await.map_err(trouble)?;
        }
        if let Some(entry) = found {
            return Ok((Arc::new(entry), PreparationResult::Hit));
        }

        let own = self.site.setups.private.iter().rfind(|own| own.manifest.key.has_recipe_of(key));
        let start = match own.filter(|_| order.scope.is_none()) {
            Some(own) => Some(Arc::clone(own)),
            None => host.cache.nearest(&wanted).await.map_err(trouble)?.map(Arc::new),
        };
        let (entry, result) = self.make_or_start_over(&order, start.as_deref(), spool).await?;
        Ok((
            self.keep(entry).await?,
            if access.is_some() { result } else { PreparationResult::Ran },
        ))
    }

    async fn keep(&mut self, entry: Entry) -> Result<Arc<Entry>, Early> {
        if entry.manifest.scope.is_some() {
            return self.host.cache.add(entry).await.map(Arc::new).map_err(trouble);
        }
        let entry = Arc::new(entry);
        self.site.setups.private.push(Arc::clone(&entry));
        Ok(entry)
    }
}
