//! A history as layers of packs, so that a new commit costs only its own upload.

use std::collections::BTreeSet;

use hexfleet_kernel::files::Files;
use hexfleet_kernel::{BlobId, GitId};
use hexfleet_protocol::blobs::Blobs;

use crate::git::parse_id;
use crate::packs::Range;
use crate::state::{State, snapshot_of};
use crate::store::Store;
use crate::{Checkout, Result};

/// A longer chain starts over from its first layer.
const MAX_LAYERS: usize = 8;

/// A pack that, with those before it, holds all that these commits reach.
pub(crate) struct Layer {
    pub(crate) pack: BlobId,
    pub(crate) commits: BTreeSet<GitId>,
}

/// Stores the history of `state`, on top of whichever of the `known` snapshots leaves least to send.
pub(crate) async fn store_history(
    store: &Store,
    state: &State,
    known: &[Files],
    blobs: &Blobs,
) -> Result<Vec<Layer>> {
    let wanted = state.commits();
    let (mut layers, mut had, mut fewest) = (Vec::new(), BTreeSet::new(), usize::MAX);
    for files in known {
        // A snapshot that cannot be read is skipped, which only makes the upload larger.
        let Ok(mut usable) = usable_layers(files, state, blobs).await else { continue };
        let here = present(store, usable.iter().flat_map(|layer| &layer.commits)).await?;
        // A layer with a commit that this repository lacks would carry that into the run.
        let own = usable.iter().take_while(|layer| layer.commits.is_subset(&here)).count();
        usable.truncate(own);
        let shared: BTreeSet<_> = usable.iter().flat_map(|layer| layer.commits.clone()).collect();
        let lacking = Range::new(&wanted, &shared, None).count_commits(store).await?;
        if !shared.is_empty() && lacking < fewest {
            layers = usable;
            had = shared;
            fewest = lacking;
        }
        if fewest == 0 {
            break;
        }
    }
    if layers.len() >= MAX_LAYERS && fewest > 0 {
        layers.truncate(1);
        had.retain(|commit| layers[0].commits.contains(commit));
    }
    if let Some(pack) = Range::new(&wanted, &had, None).upload(store, blobs).await? {
        layers.push(Layer { pack, commits: wanted });
    }
    Ok(layers)
}

async fn usable_layers(files: &Files, ours: &State, blobs: &Blobs) -> Result<Vec<Layer>> {
    let theirs = State::load(files, blobs).await?;
    // A commit in a shallow clone does not stand for its ancestors.
    let cuts = |state: &State| {
        let family = state.family().into_iter();
        Vec::from_iter(family.filter_map(|(_, state)| state.repository.settings.shallow.clone()))
    };
    let mut layers = Vec::new();
    if cuts(&theirs) == cuts(ours) {
        let settings = theirs.repository.settings;
        let commits = [settings.history].into_iter().chain(settings.layers);
        for (pack, commits) in snapshot_of(files)?.packs.iter().zip(commits) {
            if commits.is_empty() || !blobs.contains(pack).await? {
                break;
            }
            layers.push(Layer { pack: pack.clone(), commits });
        }
    }
    Ok(layers)
}

impl Checkout {
    /// Cuts each of other people's snapshots down to the layers whose commits are pushed, or lie under
    /// this checkout's HEAD. So a run that builds on one carries no commit that only they have made.
    pub async fn shared_parts(&self, others: Vec<Files>, blobs: &Blobs) -> Result<Vec<Files>> {
        let mut shared = Vec::new();
        for mut files in others {
            let Ok(theirs) = State::load(&files, blobs).await else { continue };
            let (settings, mut layers) = (theirs.repository.settings, 0);
            for commits in [settings.history].into_iter().chain(settings.layers) {
                let beyond = self
                    .git
                    .call(&["rev-list", "--max-count=1"])
                    .args(commits.iter().map(GitId::as_str));
                // git fails on a commit that it does not have.
                let beyond = beyond.args(["--not", "HEAD", "--remotes", "--"]).optional().await?;
                if beyond.is_none_or(|commit| !commit.is_empty()) {
                    break;
                }
                layers += 1;
            }
            if let Some(snapshot) = files.snapshot.as_mut().filter(|_| layers > 0) {
                snapshot.packs.truncate(layers);
                shared.push(files);
            }
        }
        Ok(shared)
    }
}

/// Those of `ids` that `store` can read.
pub(crate) async fn present<'a>(
    store: &Store,
    ids: impl Iterator<Item = &'a GitId>,
) -> Result<BTreeSet<GitId>> {
    let found = store.git.describe("%(objectname)", Vec::from_iter(ids)).await?;
    found.lines().filter(|line| !line.ends_with("missing")).map(parse_id).collect()
}
