//! Where a sandbox's image comes from: a name, a Dockerfile or a dev container.

use std::fmt;
use std::path::Path;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Sandbox, is_image_name, stays_inside};
use crate::source::Problem;

/// `sandbox.devcontainer`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "`devcontainer` must be true, false or the path of its file")]
pub enum DevContainer {
    /// Whether to use the one in the usual place.
    Used(bool),
    At(String),
}

impl DevContainer {
    /// The usual places in a project, in the specification's order. One folder deeper comes last.
    pub const FILES: [&str; 2] = [".devcontainer/devcontainer.json", ".devcontainer.json"];
    pub const FOLDER: &str = ".devcontainer";
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub enum ImageSource<'a> {
    /// The runner's own `--image`.
    Default,
    Named(&'a str),
    Dockerfile(&'a str),
    /// With its path, unless it is in the usual place.
    DevContainer(Option<&'a str>),
}

impl ImageSource<'_> {
    /// Whether the project's own files say what the image is.
    pub fn is_in_project(self) -> bool {
        matches!(self, Self::Dockerfile(_) | Self::DevContainer(_))
    }

    /// Whether `path`, from the project's folder, is its Dockerfile or belongs to its dev container.
    pub(crate) fn is_defined_by(self, path: &str) -> bool {
        let is_at = |place: &str| Path::new(path).starts_with(place.trim_start_matches("./"));
        match self {
            Self::Default | Self::Named(_) => false,
            Self::Dockerfile(file) => is_at(file),
            Self::DevContainer(named) => {
                let beside = named.and_then(|file| file.strip_suffix("/devcontainer.json"));
                let usual = DevContainer::FILES.into_iter().chain([DevContainer::FOLDER]);
                usual.chain(named).chain(beside).any(is_at)
            }
        }
    }
}

/// The key that chose it.
impl fmt::Display for ImageSource<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Default | Self::Named(_) => "`sandbox.image`",
            Self::Dockerfile(_) => "`sandbox.dockerfile`",
            Self::DevContainer(_) => "`sandbox.devcontainer`",
        })
    }
}

impl Sandbox {
    pub fn image_source(&self) -> ImageSource<'_> {
        match (&self.image, &self.dockerfile, &self.devcontainer) {
            (Some(image), _, _) => ImageSource::Named(image),
            (_, Some(path), _) => ImageSource::Dockerfile(path),
            (_, _, Some(DevContainer::At(path))) => ImageSource::DevContainer(Some(path)),
            (_, _, Some(DevContainer::Used(true))) => ImageSource::DevContainer(None),
            (None, None, Some(DevContainer::Used(false)) | None) => ImageSource::Default,
        }
    }

    /// Replaces whichever source the image had.
    pub fn set_image(&mut self, image: String) {
        self.overlay_image(&Self { image: Some(image), ..Self::default() });
    }

    /// The three keys are one choice, so a nearer one replaces all of them.
    pub(super) fn overlay_image(&mut self, nearer: &Self) {
        if nearer.image_source() != ImageSource::Default {
            self.image.clone_from(&nearer.image);
            self.dockerfile.clone_from(&nearer.dockerfile);
            // Whoever replaces a dev container knows of it, and needs no note that it is unused.
            self.devcontainer = self.devcontainer.as_ref().map(|_| DevContainer::Used(false));
        }
        self.devcontainer = nearer.devcontainer.clone().or(self.devcontainer.take());
    }
}

pub(super) fn problems(sandbox: &Sandbox, owner: &[&str]) -> Vec<Problem> {
    let at = |key, message| Problem::at(&[owner, &["sandbox", key]].concat(), message);
    let mut problems = Vec::new();
    if let Some(image) = sandbox.image.as_ref().filter(|image| !is_image_name(image)) {
        let problem = at("image", format!("{image:?} is not an image name"));
        problems.push(problem.help("write it as for `docker pull`, such as `debian:13`"));
    }
    let (uses_devcontainer, devcontainer) = match &sandbox.devcontainer {
        Some(DevContainer::At(path)) => (true, Some(path)),
        Some(DevContainer::Used(is_used)) => (*is_used, None),
        None => (false, None),
    };
    for (key, path) in [("dockerfile", sandbox.dockerfile.as_ref()), ("devcontainer", devcontainer)]
    {
        if let Some(path) = path.filter(|path| !stays_inside(path)) {
            let problem = at(key, format!("{path:?} is not a path inside the project"));
            problems.push(problem.help("make it relative, with no `..` or `.git` in it"));
        }
    }
    let mut given = vec![
        ("image", sandbox.image.is_some()),
        ("dockerfile", sandbox.dockerfile.is_some()),
        ("devcontainer", uses_devcontainer),
    ];
    given.retain(|(_, is_given)| *is_given);
    if let [(first, _), (second, _), ..] = given[..] {
        let problem = at(second, format!("`{first}` and `{second}` both say what the image is"));
        problems.push(problem.help("remove one of them"));
    }
    problems
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sandbox(json: &str) -> Sandbox {
        serde_json::from_str(json).unwrap()
    }

    #[test]
    fn a_nearer_source_replaces_any_other() {
        let mut merged = sandbox(r#"{"image": "debian"}"#);
        merged.overlay(&sandbox(r#"{"devcontainer": true}"#));
        assert_eq!(merged.image_source(), ImageSource::DevContainer(None));
        merged.overlay(&sandbox(r#"{"setup": ["make"]}"#));
        assert_eq!(merged.image_source(), ImageSource::DevContainer(None));
        merged.overlay(&sandbox(r#"{"dockerfile": "ci/Dockerfile"}"#));
        assert_eq!(merged.image_source(), ImageSource::Dockerfile("ci/Dockerfile"));
        assert_eq!(merged.devcontainer, Some(DevContainer::Used(false)));
        merged.overlay(&sandbox(r#"{"devcontainer": false}"#));
        assert_eq!(merged.image_source(), ImageSource::Dockerfile("ci/Dockerfile"));
        assert!(merged.problems(&[]).is_empty());
    }

    #[test]
    fn one_map_names_one_source_inside_the_project() {
        let said = |json| sandbox(json).problems(&[]).pop().map(|problem| problem.message);
        assert_eq!(
            said(r#"{"image": "debian", "devcontainer": true}"#).unwrap(),
            "`image` and `devcontainer` both say what the image is"
        );
        assert_eq!(said(r#"{"image": "debian", "devcontainer": false}"#), None);
        assert!(said(r#"{"dockerfile": "../Dockerfile"}"#).unwrap().contains("inside the project"));
    }
}
