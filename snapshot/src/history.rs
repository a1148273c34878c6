//! A history as layers of packs, so that a new commit costs only its own upload.

use std::collections::BTreeSet;

use hexfleet_kernel::files::Files;
use hexfleet_kernel::{BlobId, GitId};
use hexfleet_protocol::blobs::Blobs;

use crate::Result;
use crate::git::parse_id;
use crate::packs::Range;
use crate::state::{State, snapshot_of};
use crate::store::Store;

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
        let shared = present(store, usable.iter().flat_map(|layer| &layer.commits)).await?;
        // What only someone else has committed should not travel on with this run.
        while let [earlier @ .., _] = &usable[..]
            && shared
                .iter()
                .all(|commit| earlier.iter().any(|layer| layer.commits.contains(commit)))
        {
            usable.pop();
        }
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

/// Those of `ids` that `store` can read.
pub(crate) async fn present<'a>(
    store: &Store,
    ids: impl Iterator<Item = &'a GitId>,
) -> Result<BTreeSet<GitId>> {
    let found = store.git.describe("%(objectname)", Vec::from_iter(ids)).await?;
    found.lines().filter(|line| !line.ends_with("missing")).map(parse_id).collect()
}
