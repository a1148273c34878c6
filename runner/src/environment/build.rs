//! Builds each image once. Its tag is a hash of all that goes into it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use hexfleet_kernel::attempt::{End, Intent, Preparation, PreparationKind, PreparationResult};
use hexfleet_kernel::sandbox::is_image_name;
use hexfleet_protocol::blobs::Hasher;
use hexfleet_protocol::output::{Origin, Stream};
use hexfleet_snapshot::Tree;
use hexfleet_telemetry::Phase;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::context::{IGNORE_FILE, Ignore, write_tar};
use super::dockerfile::{Dockerfile, Instruction, platform_args};
use super::{join, missing, read_text, unreadable, wrong};
use crate::attempt::{Host, Trace, trouble};
use crate::executor::{Build, Builder, ExecutorError};
use crate::spool::Spool;

const REPOSITORY: &str = "hexfleet-build";

/// A Dockerfile with all that it is built with. Paths start at the repository's root.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Recipe {
    pub(super) dockerfile: PathBuf,
    pub(super) context: PathBuf,
    pub(super) args: BTreeMap<String, String>,
    pub(super) target: Option<String>,
}

impl Recipe {
    pub(super) fn of(dockerfile: PathBuf, context: PathBuf) -> Self {
        Self { dockerfile, context, args: BTreeMap::new(), target: None }
    }
}

/// One build that is ready to run.
pub(super) struct Job {
    /// The context is these files of this folder.
    pub(super) root: PathBuf,
    pub(super) paths: Vec<PathBuf>,
    pub(super) dockerfile: String,
    /// Each instruction's text, and what a message calls its place.
    pub(super) places: Vec<(String, String)>,
    pub(super) args: BTreeMap<String, String>,
    pub(super) target: Option<String>,
    pub(super) labels: BTreeMap<String, String>,
}

/// What the builds of one attempt need.
pub(crate) struct Workshop<'a> {
    pub(crate) host: &'a Host,
    pub(crate) intent: &'a Intent,
    pub(crate) spool: &'a mut Spool,
    /// Contexts are put together in here.
    pub(crate) scratch: &'a Path,
    /// What its builds have come to, together.
    pub(crate) done: Option<Preparation>,
}

impl<'a> Workshop<'a> {
    /// `place` is where the project names `image`.
    pub(super) fn allowed(&self, image: &str, place: &Path) -> Result<(), End> {
        if !is_image_name(image) {
            return Err(wrong(format!(
                "{} names {image:?}, which is no image; write it as for `docker pull`",
                place.display()
            )));
        }
        match self.host.limits.refusal_of_image(image) {
            Some(refusal) if self.host.executor.default_image() != Some(image) => {
                Err(wrong(format!(
                    "{}: the runner {refusal}; use one of those, or have it added to --allow-image",
                    place.display()
                )))
            }
            Some(_) | None => Ok(()),
        }
    }

    /// `cause` is the file that asks for a build.
    pub(super) fn builder(&self, cause: &Path) -> Result<&'a dyn Builder, End> {
        let instead = "build the image elsewhere, push it, and name it as the dev container's `image` or in `sandbox.image`";
        let cause = cause.display();
        match self.host.executor.builder() {
            None => Err(wrong(format!(
                "{cause} needs a build, which pods cannot do; {instead}, or use a runner with --executor docker and --allow-build"
            ))),
            Some(_) if !self.host.limits.allow_build => Err(wrong(format!(
                "{cause} needs a build, and the runner has no --allow-build; give it that, or {instead}"
            ))),
            Some(builder) => Ok(builder),
        }
    }

    /// Returns the image's name, and the paths of the Dockerfile and of what that copies by name.
    pub(super) async fn image_from(
        &mut self,
        recipe: &Recipe,
        first: &Tree,
    ) -> Result<(String, Vec<PathBuf>), End> {
        let Recipe { dockerfile: path, context, args, target } = recipe;
        let builder = self.builder(path)?;
        let place = |line: usize| format!("{}, line {line}", path.display());
        let text = read_text(first, path).await?;
        let text = text.ok_or_else(|| missing(path, self.intent.sandbox.image_source()))?;
        let file = Dockerfile::parse(&text, args, target.as_deref())
            .map_err(|(line, why)| wrong(format!("{}: {why}", place(line))))?;

        for (line, image) in &file.images {
            self.allowed(image, place(*line).as_ref())?;
        }
        let (mut digests, mut uses_context) = (Vec::new(), !file.copied.is_empty());
        for (line, image) in &file.images {
            let found = self.host.executor.image(image).await.map_err(|error| match error {
                ExecutorError::Refused(why) => wrong(format!("{}: {why}", place(*line))),
                trouble => trouble.into(),
            })?;
            uses_context |= found.has_triggers;
            digests.push(found.digest);
        }
        let (mut paths, mut versions) = (Vec::new(), Hasher::default());
        let files = first.folder(context).await.map_err(unreadable)?;
        if let Some(files) = files.as_ref().filter(|_| uses_context) {
            let ignore = ignore_for(recipe, first).await?;
            for found in files.list(&["".into()]).await.map_err(unreadable)? {
                if !ignore.excludes(&found.path) {
                    versions.update(found.version.as_bytes());
                    paths.push(found.path);
                }
            }
        }

        let content = json!([file.text(), args, target, digests, context, versions.finish()]);
        let job = async |folder: &Path| {
            if let Some(files) = &files {
                files.write_out(&paths, folder).await.map_err(unreadable)?;
            }
            let mut all_args = platform_args();
            all_args.retain(|name, _| text.contains(name));
            all_args.extend(args.clone());
            let placed = |Instruction { line, text }: &Instruction| (text.clone(), place(*line));
            Ok(Job {
                root: folder.to_owned(),
                paths,
                dockerfile: file.text(),
                places: file.instructions.iter().map(placed).collect(),
                args: all_args,
                target: target.clone(),
                labels: BTreeMap::new(),
            })
        };
        let (tag, turn) = self.look_for(builder, &content).await?;
        if let Some(turn) = turn {
            let job = job(turn.folder.path()).await;
            self.build(builder, &tag, job, turn).await?;
        }
        let copied = file.copied.iter().filter_map(|source| join(context, source).ok());
        let sources = copied.filter(|source| source != context).chain([path.clone()]);
        Ok((tag, sources.collect()))
    }

    /// The tag for `content`. If there is no such image, the caller gets the turn to build it.
    pub(super) async fn look_for(
        &mut self,
        builder: &dyn Builder,
        content: &Value,
    ) -> Result<(String, Option<Turn>), End> {
        let hash = Hasher::of(content.to_string().as_bytes());
        let (tag, began) = (format!("{REPOSITORY}:{hash}"), Instant::now());
        if builder.find(&tag).await?.is_none() {
            let waiting = "waiting for another run's build of the same image\n";
            let lock = self
                .host
                .cache
                .turn(&hash, || _ = self.spool.write(&Origin::Setup, Stream::Stderr, waiting));
            let _lock = lock.await.map_err(trouble)?;
            if builder.find(&tag).await?.is_none() {
                let folder = tempfile::tempdir_in(self.scratch).map_err(trouble)?;
                return Ok((tag, Some(Turn { folder, began, _lock })));
            }
        }
        self.note(PreparationResult::Hit, began);
        Ok((tag, None))
    }

    pub(super) async fn build(
        &mut self,
        builder: &dyn Builder,
        tag: &str,
        job: Result<Job, End>,
        turn: Turn,
    ) -> Result<(), End> {
        let span = Phase::Build.begin(self.intent);
        let built = async { self.run(builder, tag, job?).await }.await;
        let result =
            if built.is_ok() { PreparationResult::Miss } else { PreparationResult::Failed };
        hexfleet_telemetry::conclude(&span, result);
        self.note(result, turn.began);
        built
    }

    async fn run(&mut self, builder: &dyn Builder, tag: &str, job: Job) -> Result<(), End> {
        let Job { root, paths, dockerfile, places, args, target, labels } = job;
        let tar = tempfile::NamedTempFile::new_in(self.scratch).map_err(trouble)?;
        let to = tar.path().to_owned();
        let written =
            tokio::task::spawn_blocking(move || write_tar(&root, &paths, &dockerfile, &to));
        written.await.map_err(Into::into).flatten().map_err(trouble)?;

        let (secrets, spool) = (&self.host.secrets, &mut *self.spool);
        let (mut trace, mut reached) = (Trace::new(Origin::Setup, 0), 0);
        let mut log = |text: &str| {
            let begins = |(instruction, _): &(String, String)| step_in(text) == Some(instruction);
            reached += places[reached..].iter().position(begins).map_or(0, |passed| passed + 1);
            let _ = trace.push(Stream::Stdout, text.as_bytes(), secrets, spool);
        };
        let build = Build { intent: self.intent, tag, context: tar.path(), args, target, labels };
        let built = builder.build(build, &mut log).await;
        trace.finish(secrets, spool).map_err(trouble)?;
        built.map_err(|error| match error {
            ExecutorError::Refused(said) => {
                let at = places[..reached]
                    .last()
                    .map(|(text, place)| format!(" at {place}: {text:.300}"));
                let (at, output) = (at.unwrap_or_default(), of_last_step(&trace.last_output()));
                End::Failed {
                    reason: format!("the image's build failed{at}\n{output}\n{said:.500}"),
                }
            }
            trouble => trouble.into(),
        })
    }

    fn note(&mut self, result: PreparationResult, began: Instant) {
        let done = self.done.get_or_insert(Preparation {
            kind: PreparationKind::Build,
            result,
            took: Default::default(),
        });
        done.took += began.elapsed();
        if result != PreparationResult::Hit {
            done.result = result;
        }
    }
}

/// The right to build one image, with a folder for its context.
pub(super) struct Turn {
    pub(super) folder: tempfile::TempDir,
    began: Instant,
    _lock: crate::cache::Turn,
}

/// The instruction in Docker's `Step 2/5 : RUN make`, or in Podman's `[1/2] STEP 2/5: RUN make`.
fn step_in(output: &str) -> Option<&str> {
    let (counter, instruction) = output.split_once(": ")?;
    (counter.starts_with("Step ") || counter.contains("STEP ")).then_some(instruction.trim())
}

/// What the step that failed has printed, without the builder's own lines.
fn of_last_step(output: &str) -> String {
    let mut lines = Vec::from_iter(output.lines().rev().take_while(|line| step_in(line).is_none()));
    lines.retain(|line| {
        !line.starts_with(" ---> ") && !line.starts_with("Removing intermediate container")
    });
    lines.reverse();
    lines.join("\n")
}

/// A Dockerfile's own list comes before its context's.
async fn ignore_for(recipe: &Recipe, first: &Tree) -> Result<Ignore, End> {
    let mut own = recipe.dockerfile.clone();
    own.as_mut_os_string().push(IGNORE_FILE);
    let path = if read_text(first, &own).await?.is_some() {
        own
    } else {
        recipe.context.join(IGNORE_FILE)
    };
    Ignore::parse(&read_text(first, &path).await?.unwrap_or_default())
        .map_err(|(line, why)| wrong(format!("{}, line {line}: {why}", path.display())))
}
