//! What an executor knows of an image, and how it builds one.

use std::collections::BTreeMap;
use std::path::Path;

use async_trait::async_trait;
use hexfleet_kernel::attempt::Intent;

use super::ExecutorError;

#[derive(Default)]
pub struct Image {
    /// Changes with its content. An executor that cannot see that gives the name.
    pub(crate) digest: String,
    pub(crate) user: String,
    /// Each as `NAME=value`.
    pub(crate) env: Vec<String>,
    /// It has `ONBUILD` instructions, which may copy from the context of a build on top of it.
    pub(crate) has_triggers: bool,
    pub(crate) labels: BTreeMap<String, String>,
    /// The paths of its `VOLUME` instructions.
    pub(crate) volumes: Vec<String>,
}

pub struct Build<'a> {
    /// The attempt that needs it.
    pub(crate) intent: &'a Intent,
    pub(crate) tag: &'a str,
    /// A tar, which has the Dockerfile as [`Self::DOCKERFILE`].
    pub(crate) context: &'a Path,
    pub(crate) args: BTreeMap<String, String>,
    pub(crate) target: Option<String>,
    pub(crate) labels: BTreeMap<String, String>,
}

impl Build<'_> {
    pub(crate) const DOCKERFILE: &'static str = ".hexfleet.Dockerfile";
}

#[async_trait]
pub trait Builder: Send + Sync {
    /// An image that is here already.
    async fn find(&self, tag: &str) -> Result<Option<Image>, ExecutorError>;

    /// `log` gets the output as it comes. A step that fails is [`ExecutorError::Refused`], with
    /// the builder's own words. Dropping the future stops the build.
    async fn build(
        &self,
        build: Build<'_>,
        log: &mut (dyn for<'t> FnMut(&'t str) + Send),
    ) -> Result<(), ExecutorError>;
}
