//! What a waiting visit asks of a runner.

use std::collections::BTreeMap;

use hexfleet_kernel::{Run, Timestamp};
use hexfleet_protocol::dispatch::Offer;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Demand {
    pub(super) since: Timestamp,
    pub(super) labels: BTreeMap<String, String>,
    pub(super) secrets: Vec<String>,
    pub(super) names_image: bool,
    /// The variables by which its agent CLI can log in.
    pub(super) logins: &'static [&'static str],
}

impl Demand {
    pub(super) fn of(run: &Run) -> Option<Self> {
        let since = run.wants_runner()?;
        let (plan, node) = (run.plan(), run.current());
        let sandbox = plan.sandbox_of(node);
        Some(Self {
            since,
            secrets: sandbox.secrets().to_vec(),
            names_image: sandbox.image.is_some(),
            labels: sandbox.labels,
            logins: plan.role_of(node).map_or(&[], |role| role.worker.kind.credentials()),
        })
    }

    /// The first thing that `offer` lacks, as the flag that would supply it.
    pub(super) fn lack(&self, offer: &Offer) -> Option<String> {
        if let Some((name, value)) =
            self.labels.iter().find(|&(name, value)| offer.labels.get(name) != Some(value))
        {
            Some(format!("--label {name}={value}"))
        } else if let Some(secret) =
            self.secrets.iter().find(|secret| !offer.secrets.contains(*secret))
        {
            Some(format!("--secret {secret}"))
        } else if self.names_image && !offer.confined {
            Some("--executor docker, for the run's `sandbox.image`".to_owned())
        } else if !self.names_image && offer.confined && offer.image.is_none() {
            Some("--image, since the run sets no `sandbox.image`".to_owned())
        } else {
            None
        }
    }

    /// Suitable runners of the highest rank get the work, even if that means waiting for one. No
    /// login is demanded outright, since an image or a home folder may hold one.
    pub(super) fn rank(&self, offer: &Offer) -> bool {
        self.logins.iter().any(|login| offer.secrets.contains(*login))
    }
}
