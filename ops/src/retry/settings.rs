//! Reads a checkout's config afresh for a retry, unless a run has had its hands on that.

use hexfleet_kernel::files::Change;
use hexfleet_kernel::run::EditedSetting;
use hexfleet_protocol::api::launches::OwnFiles;
use hexfleet_protocol::api::retries::{CheckoutSettings, HandEdits};
use hexfleet_protocol::blobs::Content;
use hexfleet_protocol::view::RunView;
use hexfleet_snapshot::Opened;

use super::draft::Settings;
use crate::Backend;
use crate::project::Layer;
use crate::{Fleet, Project, ProjectFiles, Result};

/// So many of a run's latest retries are asked what they have written. Each costs a request.
const MAX_OTHER_RETRIES: usize = 5;

/// Whether the settings in the project of `backend` are the user's own. If not, it warns, and the run keeps those
/// that it has. An agent could otherwise weaken the check that its retry must pass.
pub(super) async fn are_users_own(
    backend: &(dyn Backend + 'static),
    earlier: &RunView,
    edits: Option<&HandEdits>,
) -> Result<bool> {
    let project = backend.project()?;
    if Opened::read(&project.identity).is_some() {
        project.notices.warn("this folder has a run's files, so its config is not read");
        return Ok(false);
    }
    let is_setting = |change: &&Change| {
        let inside = change.path.strip_prefix(&earlier.prefix);
        inside.is_some_and(|path| path == ".hex/config.yaml" || path.starts_with(".hex/harness/"))
    };
    let by_hand = edits.into_iter().flat_map(|edits| &edits.changes).filter(is_setting);
    let by_hand = by_hand.map(|change| (change.path.clone(), EditedSetting::of(change)));
    let mut suspects: Vec<_> = earlier.edited_settings.clone().into_iter().chain(by_hand).collect();
    for other in earlier.retried_as.iter().rev().take(MAX_OTHER_RETRIES) {
        suspects
            .extend(backend.summary(other).await.into_iter().flat_map(|view| view.edited_settings));
    }
    for (path, edited) in suspects {
        let checkout = project.checkout().await.ok();
        let here = match &checkout {
            Some(checkout) => checkout.version_of(&path).await?,
            None => None,
        };
        if edited.taints(&here, |run| {
            checkout.as_ref().is_some_and(|checkout| checkout.has_applied(run))
        }) {
            project.notices.warn(format!(
"{path} has changes that came with a run's files, so config is not read afresh; --budget and --role still apply, and a new run reads it"
));
            return Ok(false);
        }
    }
    Ok(true)
}

pub(crate) fn read(project: &dyn ProjectFiles) -> Result<Settings> {
    let config = project.config()?;
    let frozen = project.harness(config.harness.as_deref())?;
    let attachments = frozen.iter().filter_map(|frozen| frozen.archive.clone()).collect();
    Ok(Settings { config, harness: frozen.map(|frozen| frozen.harness), attachments })
}

/// The same for a launch, with the user's own layer. The harness is stored.
pub(crate) async fn to_send(
    project: &Project,
    fleet: &Fleet,
) -> Result<(CheckoutSettings, OwnFiles)> {
    let Settings { harness, attachments, .. } = read(project)?;
    for archive in attachments {
        fleet.blobs().put(Content::Bytes(archive)).await?;
    }
    let text_of = |layer| project.read(layer, "config.yaml")?.map(|file| file.text()).transpose();
    let checkout = project.checkout().await?;
    let settings = CheckoutSettings {
        repository: checkout.name().await?,
        prefix: checkout.prefix().to_owned(),
        config: text_of(Layer::Project)?,
        harness,
    };
    Ok((settings, OwnFiles { config: text_of(Layer::User)?, ..OwnFiles::default() }))
}
