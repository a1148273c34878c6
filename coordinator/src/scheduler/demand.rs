//! What a waiting visit asks of a runner.

use std::collections::BTreeMap;

use hexfleet_kernel::{Run, RunnerName, Timestamp};
use hexfleet_protocol::dispatch::Offer;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Demand {
    pub(super) since: Timestamp,
    pub(super) labels: BTreeMap<String, String>,
    pub(super) secrets: Vec<String>,
    pub(super) names_image: bool,
    /// The variables by which its agent CLI can log in.
    pub(super) logins: &'static [&'static str],
    pub(super) lost_on: Vec<RunnerName>,
}

impl Demand {
    pub(super) fn of(run: &Run) -> Option<Self> {
        let since = run.wants_runner()?;
        let (plan, node) = (run.plan(), run.current());
        let sandbox = plan.sandbox_of(node);
        Some(Self {
            since,
            lost_on: run.lost_on().to_vec(),
            secrets: sandbox.secrets().to_vec(),
            names_image: sandbox.image.is_some(),
            labels: sandbox.labels,
            logins: plan.role_of(node).map_or(&[], |role| role.worker.kind.credentials()),
        })
    }

    /// All that `offer` lacks, as the flags that would supply it.
    pub(super) fn lack(&self, offer: &Offer) -> Option<String> {
        let labels =
            self.labels.iter().filter(|&(name, value)| offer.labels.get(name) != Some(value));
        let secrets = self.secrets.iter().filter(|secret| !offer.secrets.contains(*secret));
        let image = match (self.names_image, offer.confined, &offer.image) {
            (true, false, _) => Some("--executor docker (for the run's `sandbox.image`)"),
            (false, true, None) => Some("--image (the run sets no `sandbox.image`)"),
            _ => None,
        };
        (labels.map(|(name, value)| format!("--label {name}={value}")))
            .chain(secrets.map(|secret| format!("--secret {secret}")))
            .chain(image.map(str::to_owned))
            .reduce(|so_far, next| format!("{so_far} {next}"))
    }

    /// Suitable runners of the highest rank get the work, even if that means waiting for one. No
    /// login is demanded outright, since an image or a home folder may hold one.
    pub(super) fn rank(&self, offer: &Offer) -> impl Ord + use<> {
        let has_login = self.logins.iter().any(|login| offer.secrets.contains(*login));
        (has_login, !self.lost_on.contains(&offer.name))
    }
}
