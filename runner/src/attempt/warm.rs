//! Gets the entry that an attempt starts from, and lays it into the attempt's folders.
//!
//! An entry is made in a sandbox and a copy of its own, and then laid like any other, so a cold
//! start ends exactly as a warm one does. It is made on the files that the family began with, if
//! those have the same inputs. Otherwise an agent has had a hand in it, and it stays the run's own.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use futures_util::FutureExt;
use hexfleet_kernel::attempt::{End, PreparationResult};
use hexfleet_kernel::files::Files;
use hexfleet_kernel::run::PREPARE_BOUND;
use hexfleet_kernel::sandbox::CacheScope;
use hexfleet_kernel::text;
use hexfleet_protocol::output::{Origin, Stream};
use hexfleet_snapshot::{Leavings, Secret, in_background, remove_tree};
use walkdir::{DirEntry, WalkDir};

use tokio::time::Instant;
use uuid::Uuid;

use super::setup::{self, Setup, Timer, inputs_in};
use super::trial::not_copied;
use super::{Attempt, Early, trouble};
use crate::cache::{Draft, Entry, Key, Manifest, Wanted};
use crate::environment::Environment;
use crate::executor::{Folders, Layers};
use crate::spool::Spool;

/// All that an entry is made from.
struct Order<'a> {
    environment: &'a Environment,
    files: &'a Files,
    key: &'a Key,
    /// Absent if it is to be the run's own.
    scope: Option<&'a CacheScope>,
}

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
        let earlier = self.site.setups.entry_for(setup);
        let entry = match earlier {
            Some(entry) if entry.manifest.key.has_inputs(&setup.inputs) => entry,
            _ => {
                let timer = Timer::start(self.intent);
                let found = self.entry_for(environment, setup, spool).boxed().await;
                let (entry, result) = timer.stop_if_failed(found, &mut self.outcome)?;
                self.site.setups.forget_entry(setup);
                let files = self
                    .site
                    .tree(self.files()?)
                    .await?
                    .list(&["".into()])
                    .await
                    .map_err(not_copied)?;
                let recorded: HashSet<_> =
                    files.iter().flat_map(|file| file.path.ancestors()).collect();
                for laid in earlier.iter().chain([&entry]) {
                    laid.clear_from(&root, &recorded).await.map_err(trouble)?;
                }
                if !can_layer {
                    entry.copy_files(&root, executor.owner()).await.map_err(trouble)?;
                }
                self.site.renew_times(entry.manifest.made_at).await?;
                self.site.setups.note_entry(setup, Arc::clone(&entry));
                timer.stop(result, &mut self.outcome);
                entry
            }
        };
        if !can_layer {
            entry.copy_home(self.scratch, executor.owner()).await.map_err(trouble)?;
            return Ok((entry, Layers::default()));
        }
        let layers = Layers {
            workspace: self.site.setups.entries().map(Entry::files).collect(),
            home: entry.home(),
        };
        Ok((entry, layers))
    }

    /// What lies under the workspace for an attempt that has no entry of its own.
    pub(super) async fn layers_so_far(&self, environment: &Environment) -> Layers {
        let workspace = Vec::from_iter(self.site.setups.entries().map(Entry::files));
        if workspace.is_empty() || !self.can_layer(environment, &self.site.root()).await {
            return Layers::default();
        }
        Layers { workspace, home: None }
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
        let key = &Key::new(environment, host, digest.as_deref(), setup.inputs.clone());
        if let Some(own) = self.site.setups.private.iter().find(|own| own.manifest.key == *key) {
            return Ok((Arc::clone(own), PreparationResult::Hit));
        }

        let is_personal =
            intent.sandbox.secrets().iter().any(|name| host.secrets.is_personal(name));
        let access = intent.cache.as_ref();
        let scopes = access.map(|access| access.reads(is_personal)).unwrap_or_default();
        let wanted =
            Wanted { key, scopes, renewal: access.and_then(|access| access.rules.renewal) };
        let mut order = Order { environment, files: self.files()?, key, scope: None };
        if let Some(scope) = access.and_then(|access| access.writes(is_personal))
            && let Some(first) = &intent.first_files
            && let Some(tree) = self.site.tree_if_there(first).await?
            && key.has_inputs(&inputs_in(&tree, environment).await?)
        {
            order = Order { files: first, scope: Some(scope), ..order };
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

    /// A `setup` need not be able to update what an earlier one has left.
    async fn make_or_start_over(
        &mut self,
        order: &Order<'_>,
        start: Option<&Entry>,
        spool: &mut Spool,
    ) -> Result<(Entry, PreparationResult), Early> {
        if start.is_some() {
            match self.make(order, start, spool).await {
                Err(End::Failed { .. }) => {}
                made => return made.map(|entry| (entry, PreparationResult::Updated)),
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
        let harness = self.lay_harness(&scratch).await?;
        if let Some(start) = start {
            // An update may leave a dependency that the commit has dropped, and its checks must not
            // find that. HOME still spares it the downloads.
            if scope.is_some() || !intent.is_on_commit {
                start.copy_files(&copy.root(), host.executor.owner()).await.map_err(trouble)?;
            }
            start.copy_home(&scratch, host.executor.owner()).await.map_err(trouble)?;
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

        let left =
            copy.leavings(&intent.prefix, intent.sandbox.keep()).await.map_err(not_copied)?;
        let confines = host.executor.confines();
        let shortfall = shortfall_of(&left, &copy.root()).await;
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
            home: harness.map_or(scratch, |laid| laid.home),
            keeps_home: confines && !loses_home,
            is_unconfined: !confines,
            owner: host.executor.owner(),
        };
        let manifest = Manifest {
            key: key.clone(),
            scope: scope.cloned(),
            line: scope.map(|scope| scope.line(&intent.prefix, &intent.sandbox)),
            renewal: intent.cache.as_ref().and_then(|access| access.rules.renewal),
            image: environment.image(host.executor.as_ref()).map(str::to_owned),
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

/// Why an entry of `left` cannot stand in for `setup`, with the remedy.
async fn shortfall_of(left: &Leavings, root: &Path) -> Option<String> {
    if let Some(edits) = text::listed(&left.edits) {
        return Some(format!(
            "it changes files that git does not ignore; ignore or commit them: {edits}"
        ));
    }
    // pip and uv note the source of a package in .venv/lib/pythonX.Y/site-packages/NAME.dist-info.
    let is_copy_of_folder = |found: &DirEntry| {
        let is_note = found.file_name() == "direct_url.json"
            && found.file_type().is_file()
            && found.metadata().is_ok_and(|note| note.len() < 4096);
        let json = is_note
            .then(|| {
                serde_json::from_slice::<serde_json::Value>(&std::fs::read(found.path()).ok()?).ok()
            })
            .flatten();
        json.is_some_and(|json| {
            json["dir_info"].is_object() && json["dir_info"]["editable"] != true
        })
    };
    let tops = Vec::from_iter(left.ignored.iter().map(|top| root.join(top)));
    let found = in_background(root, move |_| {
        let environments =
            tops.iter().filter(|top| top.join("pyvenv.cfg").symlink_metadata().is_ok());
        let mut files = environments
            .flat_map(|top| WalkDir::new(top).follow_root_links(false).max_depth(5))
            .flatten();
        Ok(files.any(|found| is_copy_of_folder(&found)))
    });
    matches!(found.await, Ok(true)).then(|| "it installs a copy of the project's own code, which would go stale; install that with `-e`".to_owned())
}
