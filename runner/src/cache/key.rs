//! The key of an entry, in parts, so that the nearest entry can be found too.

use hexfleet_kernel::BlobId;
use hexfleet_protocol::blobs::Hasher;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::attempt::Host;
use crate::environment::Environment;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Key {
    /// What `setup` starts on and may know: the project, the image, the harness and the secrets' names.
    pub(super) ground: BlobId,
    /// That, with the commands, their variables and their services.
    pub(super) recipe: BlobId,
    /// A hash for each of the `setup_inputs`.
    pub(super) inputs: Vec<BlobId>,
    /// A hash of the kept files, as the run began with them.
    pub(super) kept: BlobId,
}

impl Key {
    /// `digest` is that of the image. Without one, `setup` runs on this machine.
    pub(crate) fn new(
        environment: &Environment,
        host: &Host,
        digest: Option<&str>,
        inputs: Vec<BlobId>,
        kept: BlobId,
    ) -> Self {
        let (intent, sandbox) = (&environment.intent, &environment.intent.sandbox);
        let user = host.executor.owner().map(|owner| owner.uid);
        let ground = hash(&json!([
            intent.prefix,
            host.executor.name(),
            digest,
            user,
            intent.harness,
            sandbox.secrets()
        ]));
        let secrets = Vec::from_iter(sandbox.secrets().iter().map(|name| host.secrets.get(name)));
        let variables = json!([environment.variables, sandbox.env, secrets]);
        let services = Vec::from_iter(sandbox.services());
        let recipe = json!([
            ground,
            environment.setup_commands(),
            variables,
            services,
            sandbox.setup_inputs()
        ]);
        Self { ground, recipe: hash(&recipe), inputs, kept }
    }

    pub(crate) fn has_inputs(&self, inputs: &[BlobId]) -> bool {
        self.inputs == inputs
    }

    pub(crate) fn has_recipe_of(&self, other: &Self) -> bool {
        self.recipe == other.recipe
    }

    /// One hash of all of it, with whatever else tells entries apart.
    pub(crate) fn with(&self, more: impl Serialize) -> BlobId {
        hash(&json!([self, more]))
    }

    /// Greater for a key that is nearer to `other`.
    pub(super) fn likeness(&self, other: &Self) -> (bool, usize) {
        (
            self.has_recipe_of(other),
            self.inputs.iter().filter(|input| other.inputs.contains(input)).count(),
        )
    }
}

fn hash(parts: &Value) -> BlobId {
    Hasher::of(parts.to_string().as_bytes())
}
