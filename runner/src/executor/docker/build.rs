//! Builds images with Docker's classic builder, which is all that the Engine API offers without a
//! BuildKit client.

use std::collections::HashMap;

use async_trait::async_trait;
use bollard::errors::Error as DockerError;
use bollard::query_parameters::{BuildImageOptions, TagImageOptions};
use futures_util::TryStreamExt;
use tokio_util::io::ReaderStream;

use super::images::is_disk_full;
use super::{DockerExecutor, blame, status_of, unreachable};
use crate::executor::{Build, Builder, ExecutorError, Image, proxy, resources};

/// `docker image prune --all --filter label=hexfleet.built` removes the images that have this.
const BUILT_LABEL: &str = "hexfleet.built";

#[async_trait]
impl Builder for DockerExecutor {
    async fn find(&self, tag: &str) -> Result<Option<Image>, ExecutorError> {
        let found = match self.docker.inspect_image(tag).await {
            Err(error) if status_of(&error) == Some(404) => return Ok(None),
            found => found.map_err(unreachable)?,
        };
        let config = found.config.unwrap_or_default();
        Ok(Some(Image {
            digest: found.id.unwrap_or_default(),
            user: config.user.unwrap_or_default(),
            env: config.env.unwrap_or_default(),
            has_triggers: config.on_build.is_some_and(|triggers| !triggers.is_empty()),
            labels: config.labels.into_iter().flatten().collect(),
            volumes: config.volumes.unwrap_or_default(),
        }))
    }

    async fn build(
        &self,
        build: Build<'_>,
        log: &mut (dyn for<'t> FnMut(&'t str) + Send),
    ) -> Result<(), ExecutorError> {
        let Build { intent, tag, context, args, target, labels } = build;
        let proxy = proxy::unlisted_variables(self.settings.proxy.as_ref(), &Default::default());
        let (cpus, _) = resources(intent, &self.settings.limits);
        let options = BuildImageOptions {
            dockerfile: Build::DOCKERFILE.to_owned(),
            target: target.unwrap_or_default(),
            // Docker keeps the proxy's arguments out of the image's history.
            buildargs: Some(args.into_iter().chain(proxy).collect()),
            labels: Some(HashMap::from_iter(
                labels.into_iter().chain([(BUILT_LABEL.to_owned(), String::new())]),
            )),
            networkmode: self.settings.network.clone(),
            cpuperiod: Some(100_000).filter(|_| self.enforces_limits),
            cpuquota: i32::try_from(cpus.thousandths * 100).ok().filter(|_| self.enforces_limits),
            rm: true,
            forcerm: true,
            ..Default::default()
        };
        let tar = tokio::fs::File::open(context).await.map_err(ExecutorError::trouble)?;
        let body = bollard::body_try_stream(ReaderStream::with_capacity(tar, 1 << 16));
        let mut progress = std::pin::pin!(self.docker.build_image(options, None, Some(body)));
        let mut built = None;
        while let Some(news) = progress.try_next().await.map_err(judge)? {
            news.stream.iter().for_each(|text| log(text));
            built = news.aux.and_then(|image| image.id).or(built);
        }
        let built = built.ok_or_else(|| ExecutorError::trouble("the build ended with no image"))?;
        // Another runner on this Docker may have built the same meanwhile. Its image stays, since
        // entries of the cache may be keyed by that one's digest.
        if self.find(tag).await?.is_some() {
            return Ok(());
        }
        let (repo, tag) =
            tag.split_once(':').map(|(repo, tag)| (repo.to_owned(), tag.to_owned())).unzip();
        self.docker
            .tag_image(&built, Some(TagImageOptions { repo, tag }))
            .await
            .map_err(unreachable)
    }
}

fn judge(error: DockerError) -> ExecutorError {
    if is_disk_full(&error) { ExecutorError::trouble(error) } else { blame(error, |said| said) }
}
