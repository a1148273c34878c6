//! Guesses a project's sandbox and its `test` check from the files at its root.

use std::path::Path;

use hexfleet_kernel::sandbox::DevContainer;
use regex::Regex;
use serde_json::json;

/// A file, a text in it, and the command that they suggest. The project's own entry points come first.
const TEST_COMMANDS: &[(&str, &str, &str)] = &[
    ("Makefile", "\ntest:", "make, test"),
    ("justfile", "\ntest:", "just, test"),
    ("Cargo.toml", "", "cargo, test"),
    ("go.mod", "", "go, test, ./..."),
    ("pytest.ini", "", "pytest"),
    ("pyproject.toml", "pytest", "pytest"),
    ("tox.ini", "pytest", "pytest"),
    ("setup.cfg", "[tool:pytest]", "pytest"),
    ("gradlew", "", "./gradlew, test"),
    ("pom.xml", "", "mvn, test"),
    ("mix.exs", "", "mix, test"),
    (".rspec", "", "bundle, exec, rspec"),
];
const REQUIREMENTS: [&str; 8] = [
    "requirements.txt",
    "requirements-dev.txt",
    "requirements_dev.txt",
    "dev-requirements.txt",
    "requirements-test.txt",
    "test-requirements.txt",
    "requirements/dev.txt",
    "requirements/test.txt",
];
/// The names of the extra or group that has a Python project's tools for testing, best first.
const TEST_EXTRAS: [&str; 4] = ["test", "tests", "testing", "dev"];
const CREATE_COMMANDS: &str = r#"(?m)^[^/\n]*"(onCreate|updateContent|postCreate)Command"\s*:"#;

/// Each argv is written as the inside of a YAML list.
#[derive(Default)]
pub(super) struct Guess {
    /// What the sandbox is for, such as "Python with uv".
    pub(super) kind: Option<String>,
    pub(super) caveat: Option<&'static str>,
    /// What `setup` makes, for `.gitignore`.
    pub(super) ignored: &'static [&'static str],
    pub(super) test: Option<String>,
    image: Option<String>,
    devcontainer: Option<String>,
    setup: Option<String>,
    inputs: Vec<String>,
    env: Option<&'static str>,
}

struct Files<'a>(&'a Path);

impl Guess {
    pub(super) fn of(root: &Path) -> Self {
        let files = Files(root);
        let own =
            files.rust().or_else(|| files.go()).or_else(|| files.python()).or_else(|| files.node());
        let mut guess = own.unwrap_or_default();
        guess.inputs.retain(|input| files.has(input));
        guess.inputs = files.with_included(guess.inputs);
        guess.test = guess.test.or_else(|| files.test_command());
        let Some(path) = hexfleet_runner::find_devcontainer(root) else { return guess };

        let path = path.to_string_lossy();
        let definition = files.text(&path);
        if definition.contains("\"dockerComposeFile\"") {
            return Self {
                devcontainer: Some("false # It needs Compose, which is not supported.".to_owned()),
                ..guess
            };
        }
        if capture(CREATE_COMMANDS, &definition).is_some() {
            // Those commands install what the project needs, wherever they like.
            guess.setup = None;
            guess.caveat = Some(
                "Its create commands are cached. If they build the project's own code, have the check do that too.",
            );
        }
        let devcontainer = if DevContainer::FILES.contains(&&*path) {
            "true".to_owned()
        } else {
            json!(path).to_string()
        };
        Self {
            kind: Some("the dev container".to_owned()),
            image: None,
            devcontainer: Some(devcontainer),
            ..guess
        }
    }

    /// Its part of a config.
    pub(super) fn yaml(&self) -> String {
        let listed = |items: &str| format!("[{items}]");
        let keys = [
            ("image", self.image.clone()),
            ("devcontainer", self.devcontainer.clone()),
            ("setup", self.setup.as_deref().map(listed)),
            (
                "setup_inputs",
                Some(listed(&self.inputs.join(", "))).filter(|_| !self.inputs.is_empty()),
            ),
            ("env", self.env.map(|variable| format!("{{ {variable} }}"))),
            ("cache", self.kind.as_ref().map(|_| "true".to_owned())),
        ];
        let lines: String = keys
            .into_iter()
            .filter_map(|(key, value)| Some(format!("  {key}: {}\n", value?)))
            .collect();
        let sandbox = if lines.is_empty() { lines } else { format!("sandbox:\n{lines}") };
        match &self.test {
            Some(argv) => format!("checks:\n  test: [{argv}]\n{sandbox}"),
            None => format!("# checks:\n#   test: [make, test]\n{sandbox}"),
        }
    }
}

impl Files<'_> {
    fn has(&self, file: &str) -> bool {
        self.0.join(file).exists()
    }

    /// It is empty for a file that is absent.
    fn text(&self, file: &str) -> String {
        let bytes = std::fs::read(self.0.join(file)).unwrap_or_default();
        encoding_rs::UTF_8.decode(&bytes).0.into_owned()
    }

    /// `inputs`, and the files that pip's lists among them take in with `-r` or `-c`.
    fn with_included(&self, mut inputs: Vec<String>) -> Vec<String> {
        let mut pending =
            Vec::from_iter(inputs.iter().filter(|file| file.ends_with(".txt")).cloned());
        while let Some(list) = pending.pop() {
            let folder = self.0.join(&list).with_file_name("");
            for name in hexfleet_runner::included_by_pip_list(&self.text(&list)) {
                if let Some(path) = self.name_of(&folder.join(name))
                    && !inputs.contains(&path)
                {
                    inputs.push(path.clone());
                    pending.push(path);
                }
            }
        }
        inputs
    }

    /// The path of `file` from the root, if it lies under that.
    fn name_of(&self, file: &Path) -> Option<String> {
        let (file, root) = (file.canonicalize().ok()?, self.0.canonicalize().ok()?);
        Some(file.strip_prefix(root).ok()?.to_str()?.to_owned())
    }

    fn rust(&self) -> Option<Guess> {
        let toolchain = self.text("rust-toolchain.toml") + &self.text("rust-toolchain");
        let version = capture(r#"(?m)^\s*(?:channel\s*=\s*")?(1\.\d+(?:\.\d+)?)"#, &toolchain);
        self.has("Cargo.toml").then(|| Guess {
            kind: Some("Rust".to_owned()),
            image: Some(format!("rust:{}", version.unwrap_or("1"))),
            // Code that does not compile is for the check to report, so that an agent hears of it.
            setup: Some(in_shell("cargo fetch && { cargo test --no-run || true; }")),
            inputs: owned(&["Cargo.toml", "Cargo.lock", "rust-toolchain.toml", "rust-toolchain"]),
            env: Some("CARGO_HOME: ~/.cargo"),
            ignored: &["target/"],
            ..Guess::default()
        })
    }

    fn go(&self) -> Option<Guess> {
        let module = self.text("go.mod");
        self.has("go.mod").then(|| Guess {
            kind: Some("Go".to_owned()),
            image: Some(format!(
                "golang:{}",
                capture(r"(?m)^go\s+(1\.\d+)", &module).unwrap_or("1")
            )),
            setup: Some("go, mod, download".to_owned()),
            inputs: owned(&["go.mod", "go.sum"]),
            env: Some("GOMODCACHE: ~/go/pkg/mod"),
            ..Guess::default()
        })
    }

    fn python(&self) -> Option<Guess> {
        let (project, pinned) = (self.text("pyproject.toml"), self.text(".python-version"));
        let is_package = self.has("setup.py")
            || ["[project]", "[build-system]"].iter().any(|table| project.contains(table));
        let requirements = Vec::from_iter(REQUIREMENTS.into_iter().filter(|file| self.has(file)));
        if !is_package && requirements.is_empty() && !self.has("uv.lock") {
            return None;
        }
        let least = capture(r#"requires-python\s*=\s*["']>=\s*(3\.(?:1[3-9]|[2-9]\d))"#, &project);
        let version = capture(r"(?m)^(3\.\d+)", &pinned).or(least).unwrap_or("3.12");
        let test = self.test_command().or_else(|| {
            ["tests", "test"]
                .into_iter()
                .any(|folder| self.has(folder))
                .then(|| "pytest".to_owned())
        });
        let extra = test_extra_in(&project, "project.optional-dependencies");
        let group = test_extra_in(&project, "dependency-groups");
        let inputs = owned(
            &[
                &["pyproject.toml", "uv.lock", "setup.py", "setup.cfg", ".python-version"][..],
                &requirements,
            ]
            .concat(),
        );
        let ignored = &[".venv/", "*.egg-info/", "__pycache__/"];

        if self.has("uv.lock") {
            let flags = [
                extra.map(|name| format!(", --extra, {name}")),
                group.map(|name| format!(", --group, {name}")),
            ];
            return Some(Guess {
                kind: Some("Python with uv".to_owned()),
                image: Some(format!("ghcr.io/astral-sh/uv:python{version}-trixie")),
                setup: Some(format!("uv, sync{}", String::from_iter(flags.into_iter().flatten()))),
                test: test
                    .map(|argv| if argv == "pytest" { "uv, run, pytest".to_owned() } else { argv }),
                inputs,
                ignored,
                ..Guess::default()
            });
        }
        let mut wanted = Vec::from_iter(requirements.iter().map(|file| format!("-r {file}")));
        if is_package {
            wanted.push(extra.map_or("-e .".to_owned(), |name| format!("-e '.[{name}]'")));
        }
        wanted.extend(group.map(|name| format!("--group {name}")));
        wanted.extend(test.clone().filter(|argv| argv == "pytest"));
        // Only a recent pip knows groups.
        let upgrade = if group.is_some() { " --upgrade-deps" } else { "" };
        Some(Guess {
            kind: Some("Python with pip".to_owned()),
            image: Some(format!("python:{version}")),
            setup: Some(in_shell(&format!(
                "python3 -m venv{upgrade} .venv && .venv/bin/pip install {}",
                wanted.join(" ")
            ))),
            // In a checkout that has no `.venv`, this finds the user's own tools.
            test: test.map(|argv| {
                in_shell(&format!(r#"PATH="$PWD/.venv/bin:$PATH" {}"#, argv.replace(',', "")))
            }),
            inputs,
            ignored,
            ..Guess::default()
        })
    }

    fn node(&self) -> Option<Guess> {
        let pinned = self.text(".nvmrc") + &self.text(".node-version");
        let (tool, setup, ignored): (_, _, &[_]) = match self.package_manager()? {
            "pnpm" => {
                let get_pnpm = "command -v pnpm || npm install --global --prefix ~/.local pnpm";
                (
                    "pnpm",
                    in_shell(&format!("{get_pnpm} && CI=true pnpm install --no-frozen-lockfile")),
                    &["node_modules/", ".pnpm-store/"],
                )
            }
            // Unlike `npm ci`, this updates what an earlier entry has left, and takes an agent's new dependency.
            "npm" if self.has("package-lock.json") => {
                ("npm", "npm, install, --no-save".to_owned(), &["node_modules/"])
            }
            "npm" => ("npm", "npm, install, --no-package-lock".to_owned(), &["node_modules/"]),
            _ => return None,
        };
        Some(Guess {
            kind: Some(format!("Node with {tool}")),
            image: Some(format!("node:{}", capture(r"(?m)^v?(\d+)", &pinned).unwrap_or("lts"))),
            setup: Some(setup),
            inputs: owned(&[
                "package.json",
                "package-lock.json",
                "pnpm-lock.yaml",
                "pnpm-workspace.yaml",
                ".npmrc",
                "patches",
            ]),
            ignored,
            ..Guess::default()
        })
    }

    fn package_manager(&self) -> Option<&'static str> {
        let locks = [("pnpm-lock.yaml", "pnpm"), ("yarn.lock", "yarn"), ("bun.lock", "bun")];
        let lock = locks.into_iter().find(|(lock, _)| self.has(lock));
        self.has("package.json").then(|| lock.map_or("npm", |(_, tool)| tool))
    }

    fn test_command(&self) -> Option<String> {
        let holds = |file: &str, text: &str| {
            self.has(file) && format!("\n{}", self.text(file)).contains(text)
        };
        if let Some((_, _, argv)) = TEST_COMMANDS.iter().find(|(file, text, _)| holds(file, text)) {
            return Some((*argv).to_owned());
        }
        let package: serde_json::Value = serde_json::from_str(&self.text("package.json")).ok()?;
        // `npm init` writes a script that only fails.
        if package["scripts"]["test"].as_str()?.contains("no test specified") {
            return None;
        }
        // An install runs these too, and what they build would stay in the cache as it was then.
        let builds = |name: &&str| {
            package["scripts"][name].as_str().is_some_and(|script| !script.starts_with("husky"))
        };
        let (tool, first) =
            (self.package_manager()?, ["postinstall", "prepare"].into_iter().filter(builds));
        let first = String::from_iter(first.map(|name| format!("{tool} run {name} && ")));
        if first.is_empty() {
            return Some(format!("{tool}, run, test"));
        }
        Some(in_shell(&format!("{first}{tool} run test")))
    }
}

/// Which of [`TEST_EXTRAS`] is a key in the TOML's `table`.
fn test_extra_in(toml: &str, table: &str) -> Option<&'static str> {
    let (_, rest) = toml.split_once(&format!("[{table}]"))?;
    let lines = rest.lines().take_while(|line| !line.starts_with('['));
    let keys = Vec::from_iter(lines.filter_map(|line| Some(line.split_once('=')?.0.trim())));
    TEST_EXTRAS.into_iter().find(|name| keys.contains(name))
}

/// The first group of `pattern`'s first match.
fn capture<'t>(pattern: &str, text: &'t str) -> Option<&'t str> {
    Some(Regex::new(pattern).expect("the pattern is valid").captures(text)?.get(1)?.as_str())
}

fn owned(paths: &[&str]) -> Vec<String> {
    paths.iter().map(|&path| path.to_owned()).collect()
}

fn in_shell(line: &str) -> String {
    let quoted = if line.contains('\'') { json!(line).to_string() } else { format!("'{line}'") };
    format!("sh, -c, {quoted}")
}

#[cfg(test)]
mod tests {
    use hexfleet_kernel::config::Config;
    use hexfleet_kernel::plan::Source;

    use super::*;

    /// Each part of the guess is a valid config.
    fn guessed(files: &[(&str, &str)]) -> String {
        let folder = tempfile::tempdir().unwrap();
        for (path, text) in files {
            let path = folder.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        let yaml = Guess::of(folder.path()).yaml();
        Config::merge([&Source::new("config", &yaml)]).unwrap();
        yaml
    }

    #[test]
    fn each_kind_of_project_gets_its_sandbox() {
        let pip = "\u{feff}[project]\r\nrequires-python = \">=3.13\"\r\n[project.optional-dependencies]\r\ndocs = []\r\ntests = [\"pytest\"]\r\n";
        let uv = "[project]\n[dependency-groups]\ndev = [\n  \"pytest>=8\",\n]\n";
        let package = r#"{"scripts": {"test": "vitest"}}"#;
        let created = "{\"image\": \"a\",\n  \"postCreateCommand\": \"npm ci\"}";
        let projects: [(&str, &[(&str, &str)]); 13] = [
            (
                "lists that take others in",
                &[
                    ("requirements.txt", "-r requirements/base.txt\r\n-r absent.txt"),
                    ("requirements/base.txt", "-c ../pins.txt\n-r base.txt"),
                    ("pins.txt", ""),
                ],
            ),
            (
                "an install that builds",
                &[("package.json", r#"{"scripts": {"test": "jest", "prepare": "tsc"}}"#)],
            ),
            ("pip", &[("pyproject.toml", pip), ("requirements.txt", "")]),
            ("scripts", &[("requirements.txt", ""), ("Makefile", "test:\n")]),
            ("uv", &[("pyproject.toml", uv), ("uv.lock", ""), (".python-version", "3.11.4\n")]),
            ("npm", &[("package.json", package), ("package-lock.json", ""), (".nvmrc", "v22.1\n")]),
            ("pnpm", &[("package.json", package), ("pnpm-lock.yaml", "")]),
            (
                "rust",
                &[
                    ("Cargo.toml", ""),
                    ("Cargo.lock", ""),
                    ("rust-toolchain.toml", "[toolchain]\nchannel = \"1.90\""),
                ],
            ),
            ("go", &[("go.mod", "module x\n\ngo 1.24.2\n"), ("go.sum", "")]),
            (
                "dev container",
                &[(".devcontainer/devcontainer.json", created), ("package.json", package)],
            ),
            (
                "deeper, with no commands",
                &[
                    (".devcontainer/go/devcontainer.json", "{\n// \"postCreateCommand\": \"\"\n}"),
                    ("go.mod", ""),
                ],
            ),
            ("compose", &[(".devcontainer.json", "{\"dockerComposeFile\": \"a\"}")]),
            ("unknown", &[("pom.xml", "")]),
        ];
        let all = projects.map(|(name, files)| format!("## {name}\n{}", guessed(files)));
        insta::assert_snapshot!(all.concat());
    }
}
