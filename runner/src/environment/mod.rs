//! Works out an attempt's image, variables and set-up commands, from its sandbox and from the
//! Dockerfile or dev container in the files that its family began with.

mod build;
mod context;
mod devcontainer;
mod dockerfile;
mod features;
mod homes;
pub(crate) mod inputs;
mod registry;
mod scripts;
mod settings;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};

use hexfleet_kernel::attempt::{End, Intent};
use hexfleet_kernel::sandbox::ImageSource;
use hexfleet_kernel::text;
use hexfleet_snapshot::Tree;

use self::build::Recipe;
pub(crate) use self::build::Workshop;
pub use self::devcontainer::find_in_folder as find_devcontainer;
use self::devcontainer::{Base, DevContainerFile};
use crate::executor::Executor;

/// No Dockerfile or JSON file of a dev container comes near this.
const MAX_FILE_BYTES: u64 = 1 << 20;

pub(crate) struct Environment {
    /// The attempt's, with the name of the image that it is to run in.
    pub(crate) intent: Intent,
    /// A dev container's variables. A value may name those of the image, as `${containerEnv:PATH}`.
    pub(crate) variables: BTreeMap<String, String>,
    /// A dev container's create commands, and then `setup`.
    pub(crate) setup: Vec<SetupStep>,
    /// The files that those commands name, such as a script. They count among the `setup_inputs`.
    named_files: BTreeSet<PathBuf>,
    /// The Dockerfile and the `devcontainer.json` that it comes from, and what the first copies by name.
    definition: Vec<PathBuf>,
    /// What of a dev container is left out, and what else looks wrong.
    pub(crate) notes: Vec<String>,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct SetupStep {
    /// For messages, such as "`setup`".
    pub(crate) called: String,
    /// These run side by side.
    pub(crate) commands: Vec<Vec<String>>,
}

impl Environment {
    /// That of a sandbox whose image, if it has any, needs none of the project's files.
    pub(crate) fn plain(intent: &Intent) -> Self {
        let step = |argv: &[String]| SetupStep {
            called: "`setup`".to_owned(),
            commands: vec![argv.to_vec()],
        };
        Self {
            intent: intent.clone(),
            variables: BTreeMap::new(),
            setup: intent.sandbox.setup().map(step).into_iter().collect(),
            named_files: BTreeSet::new(),
            definition: Vec::new(),
            notes: Vec::new(),
        }
    }

    /// Builds the image, if need be. `first` has the files that the family began with.
    pub(crate) async fn of_project(
        intent: &Intent,
        first: &Tree,
        workshop: &mut Workshop<'_>,
    ) -> Result<Self, End> {
        let (mut environment, project) = (Self::plain(intent), Path::new(&intent.prefix));
        match intent.sandbox.image_source() {
            ImageSource::Default | ImageSource::Named(_) => {}
            ImageSource::Dockerfile(path) => {
                let recipe = Recipe::of(join(project, path)?, project.components().collect());
                let (image, sources) = workshop.image_from(&recipe, first).await?;
                let image = workshop.open_homes(image, intent.sandbox.env.values()).await?;
                environment.definition = sources;
                environment.intent.sandbox.set_image(image);
            }
            ImageSource::DevContainer(path) => {
                let file = DevContainerFile::read(first, intent, path).await?;
                let built = workshop.image_of(&file, first).await;
                let (mut image, sources) = built.map_err(|end| file.explain(end))?;
                environment.definition = [sources, vec![file.path.clone()]].concat();
                // The build that adds features has opened the homes already.
                let has_closed_homes =
                    matches!(file.base, Base::Dockerfile(_)) && file.features.is_empty();
                file.apply(&workshop.host.executor.image(&image).await?.labels, &mut environment)?;
                if has_closed_homes {
                    let values = environment.variables.values().chain(intent.sandbox.env.values());
                    image = workshop.open_homes(image, values).await?;
                }
                environment.intent.sandbox.set_image(image);
            }
        }
        Ok(environment)
    }

    /// Adds a note if the definition is otherwise `now` than in the `first` files.
    pub(crate) async fn note_edits(&mut self, first: &Tree, now: &Tree) -> Result<(), End> {
        let (before, now) =
            tokio::try_join!(first.list(&self.definition), now.list(&self.definition))
                .map_err(unreadable)?;
        let edited = before.iter().filter(|old| now.iter().all(|new| new.version != old.version));
        let edited = text::listed(edited.map(|file| file.path.display()));
        self.notes.extend(edited.map(|files| format!("its image comes from the run's first files, so the changes to {files} are not tried")));
        Ok(())
    }

    fn create_commands(&self) -> &[SetupStep] {
        &self.setup[..self.setup.len() - usize::from(self.intent.sandbox.setup().is_some())]
    }

    pub(crate) fn image<'a>(&'a self, executor: &'a dyn Executor) -> Option<&'a str> {
        let named = self.intent.sandbox.image.as_deref();
        named.or(executor.default_image()).filter(|_| executor.confines())
    }

    /// What `setup` runs, without its names, which have line numbers.
    pub(crate) fn setup_commands(&self) -> Vec<&Vec<Vec<String>>> {
        self.setup.iter().map(|step| &step.commands).collect()
    }

    /// Whether `setup` runs in a sandbox of its own, and leaves an entry. A dev container's commands
    /// do so even without a cache, since they expect their HOME to last.
    pub(crate) fn needs_entry(&self) -> bool {
        !self.create_commands().is_empty()
            || (self.intent.sandbox.is_cached() && !self.setup.is_empty())
    }
}

impl Workshop<'_> {
    /// As [`Self::image_from`], with the features of `file`.
    async fn image_of(
        &mut self,
        file: &DevContainerFile,
        first: &Tree,
    ) -> Result<(String, Vec<PathBuf>), End> {
        let (mut image, sources) = match &file.base {
            Base::Image(name) => {
                self.allowed(name, &file.path).map(|()| (name.clone(), Vec::new()))?
            }
            Base::Dockerfile(recipe) => self.image_from(recipe, first).await?,
        };
        if !file.features.is_empty() {
            image = self.add_features(&image, file, first).await?;
        }
        Ok((image, sources))
    }
}

/// `path`, as seen from `folder`. Both `folder` and the result start at the repository's root.
fn join(folder: &Path, path: &str) -> Result<PathBuf, End> {
    let mut joined = PathBuf::new();
    for part in folder.join(path).components() {
        match part {
            Component::Normal(name) => joined.push(name),
            Component::CurDir => {}
            Component::ParentDir if joined.pop() => {}
            _ => {
                return Err(wrong(format!(
                    "the path {path:?} leads out of the repository; make it relative"
                )));
            }
        }
    }
    Ok(joined)
}

async fn read_text(tree: &Tree, path: &Path) -> Result<Option<String>, End> {
    let bytes = tree.read(path, MAX_FILE_BYTES).await.map_err(unreadable)?;
    Ok(bytes.map(|bytes| text_of(&bytes)))
}

fn text_of(bytes: &[u8]) -> String {
    encoding_rs::UTF_8.decode(bytes).0.into_owned()
}

fn missing(path: &Path, key: impl std::fmt::Display) -> End {
    wrong(format!(
        "{key} needs {}, which the run's first files lack; correct the path, and see that git does not ignore the file",
        path.display()
    ))
}

/// The project's own definition is at fault, so no other runner would do better.
fn wrong(reason: String) -> End {
    End::CouldNotStart { reason }
}

fn unreadable(error: hexfleet_snapshot::Error) -> End {
    match error {
        hexfleet_snapshot::Error::FileTooLarge { .. } => wrong(error.to_string()),
        other => {
            End::Abandoned { reason: format!("the run's first files could not be read: {other}") }
        }
    }
}

/// All of `names`, each in backticks.
fn quoted<T: AsRef<str>>(names: impl IntoIterator<Item = T>) -> String {
    let all = Vec::from_iter(names.into_iter().map(|name| format!("`{}`", name.as_ref())));
    text::head_and_tail(&all.join(", "), 1000)
}
