//! A local run's way out of its folder, and another's way in.

use std::collections::BTreeMap;

use hexfleet_engine::{self as engine, Import, SystemClock};
use hexfleet_kernel::attempt::Conversation;
use hexfleet_kernel::files::Files;
use hexfleet_kernel::run::{Move, Place};
use hexfleet_kernel::{Input, NodeId, Run};
use hexfleet_ops::backend::{ExecutorOptions, copy_blobs};
use hexfleet_ops::{Notices, Result};
use hexfleet_protocol::blobs::Blobs;
use hexfleet_protocol::now;
use hexfleet_protocol::output::Chunk;
use hexfleet_protocol::transfer::{History, Manifest, TransferError};
use hexfleet_protocol::view::{RunFiles, RunView};
use hexfleet_runner::archive_conversation;
use hexfleet_snapshot::{Checkout, Results, remove_tree};

use crate::folder::RunFolder;
use crate::lines::write_lines;
use crate::workplace::{self, DockerOptions};
use crate::{Local, remove_on_error, user};

impl Local {
    pub(crate) async fn export_run(&self, folder: &RunFolder, into: &Blobs) -> Result<History> {
        let lock = folder.lock().await?.ok_or(TransferError::Live)?;
        self.journal().recover(folder, &lock).await?;
        let record = folder.record()?;

        if record.run().is_forked() {
            return Err(TransferError::Family.into());
        }
        let mut entries = folder.entries()?;
        if let Some(moved) = self.leave_checkout(folder, record.run(), into).await? {
            entries.extend(engine::next_entry(
                &SystemClock,
                &record,
                Input::Move(Box::new(moved)),
                user(),
            )?);
        }
        let history = History::new(entries)?;
        copy_blobs(&history, &folder.blobs()?, into).await.map(|()| history)
    }

    pub(crate) async fn tracked_results(
        &self,
        folder: &RunFolder,
        start: Files,
        latest: Files,
    ) -> Result<Results> {
        let checkout = Checkout::discover(&self.project.root).await.ok().flatten();
        Ok(Results::tracked_in(&folder.trees(), start, latest, checkout.as_ref()).await?)
    }

    /// Ends a paused run that `fleet` has taken over, so that it cannot go on twice.
    pub async fn hand_over(&self, run: &str, fleet: String) -> Result<()> {
        let folder = self.find(run)?;
        let mut journal = self.journal();
        // Its trace goes on at the fleet, which will end it.
        journal.is_traced = false;
        engine::decide(&journal, &folder, Input::Leave { fleet }, user()).await?;
        remove_tree(&folder.git_login()).await?;
        Ok(remove_tree(&folder.working()).await?)
    }

    /// `None` for a run that is on a copy already, or has no record of its files.
    async fn leave_checkout(
        &self,
        folder: &RunFolder,
        run: &Run,
        into: &Blobs,
    ) -> Result<Option<Move>> {
        let RunFiles { start: Some(start), latest: Some(latest), .. } = RunFiles::new(run) else {
            return Ok(None);
        };
        if run.spec().place == Place::Copy {
            return Ok(None);
        }

        let (mut current, mut changes) = (None, Vec::new());
        let (mut conversations, mut unfinished) = (BTreeMap::new(), None);
        if run.is_paused() {
            let mut site = workplace::reopen_in_place(&self.project, folder, run.spec()).await?;
            let observed = site.observe(Some(&latest)).await?;
            let checkout = workplace::checkout_of(&self.project, folder, run.spec()).await?;
            if let Some((checkout, (now, since))) = checkout.zip(observed) {
                changes = since;
                let taken = checkout
                    .snapshot_in_mid_run(&folder.trees(), &now, &run.plan().kept_paths(), into)
                    .await?;
                taken.warnings.iter().for_each(|warning| self.project.notices.warn(warning));
                checkout.note_applied(run.spec().id, &taken.files)?;
                current = Some(taken.files);
            }
            for (node, conversation) in run.conversations() {
                let packed = pack(run, node, conversation, into, &self.project.notices).await;
                conversations.extend(packed.map(|packed| (node.clone(), packed)));
            }
            if let Some(conversation) = run.unfinished_conversation() {
                unfinished =
                    pack(run, run.current(), conversation, into, &self.project.notices).await;
            }
        }
        let [start, files] =
            self.tracked_results(folder, start, latest).await?.portable(current, into).await?;
        Ok(Some(Move { start, files, changes, conversations, unfinished }))
    }

    pub(crate) async fn import_run(
        &self,
        manifest: &Manifest,
        from: &Blobs,
        options: &ExecutorOptions,
    ) -> Result<RunView> {
        let (history, docker) =
            (History::load(manifest, from).await?, DockerOptions::chosen(options)?);
        if let Some(docker) = &docker
            && history.run().is_paused()
        {
            docker.images_for(history.run().plan())?;
        }
        let save_options = |folder| docker.iter().try_for_each(|docker| docker.save(folder));
        let (journal, id) = (self.journal(), history.run().spec().id);
        let import = engine::admit_import(&journal, &history, id, None, &user()).await?;
        let folder = match &import {
            Import::Known(folder) => save_options(folder).map(|()| folder)?,
            Import::New(folder, entries) => {
                let fill = async {
                    copy_blobs(&history, from, &folder.blobs()?).await?;
                    for (&attempt, output) in &manifest.output {
                        let chunks: Vec<Chunk> = from.get_json(output).await?;
                        write_lines(&mut fs_err::File::create(folder.output(attempt))?, &chunks)?;
                    }
                    save_options(folder)?;
                    folder.create_journal(entries).map(|()| folder)
                };
                remove_on_error(folder, fill.await).await?
            }
        };
        Ok(RunView::new(&*folder.record()?, &folder.driving(), 0, now()))
    }
}

async fn pack(
    run: &Run,
    node: &NodeId,
    conversation: &Conversation,
    into: &Blobs,
    notices: &Notices,
) -> Option<Conversation> {
    let secrets = crate::machine::secrets_at_hand(run.plan());
    let warn = |error: &_| {
        notices.warn(format!(
            "`{node}` will start afresh, since its conversation cannot be read: {error}"
        ));
    };
    let worker = run.plan().role_of(node).map(|role| role.worker.clone()).unwrap_or_default();
    archive_conversation(conversation, &worker, &secrets, into).await.inspect_err(warn).ok()
}
