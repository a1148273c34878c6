//! A build context: which files it has, and the tar that Docker gets of them.

use std::collections::BTreeSet;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use tar::{Builder, Header, HeaderMode};

use crate::executor::Build;

pub(super) const IGNORE_FILE: &str = ".dockerignore";

/// The patterns of a `.dockerignore`. Docker leaves it to its client to apply them.
pub(super) struct Ignore {
    patterns: GlobSet,
    /// For each pattern: whether it brings files back in.
    is_exception: Vec<bool>,
}

impl Ignore {
    /// An error has a line and what is wrong with it.
    pub(super) fn parse(text: &str) -> Result<Self, (usize, String)> {
        let (mut patterns, mut is_exception) = (GlobSetBuilder::new(), Vec::new());
        for (number, line) in (1..).zip(text.lines()).filter(|(_, line)| !line.starts_with('#')) {
            let pattern = line.trim().trim_start_matches('!').trim_start();
            let mut names = Vec::new();
            for name in pattern.split('/').filter(|name| !matches!(*name, "" | ".")) {
                match name.strip_prefix("**") {
                    // To Docker, `**.pem` is any such file in any folder.
                    Some(rest) if !rest.is_empty() => names.extend(["**", &name[1..]]),
                    _ if name == ".." && names.pop().is_some() => {}
                    _ => names.push(name),
                }
            }
            if names.is_empty() {
                continue;
            }
            // Docker's patterns have no choices in braces.
            let pattern = names.join("/").replace('{', "\\{").replace('}', "\\}");
            let glob = GlobBuilder::new(&pattern).literal_separator(true).build();
            patterns.add(glob.map_err(|error| (number, error.to_string()))?);
            is_exception.push(line.trim().starts_with('!'));
        }
        Ok(Self {
            patterns: patterns.build().map_err(|error| (1, error.to_string()))?,
            is_exception,
        })
    }

    /// The last pattern that matches the file, or a folder above it, decides.
    pub(super) fn excludes(&self, path: &Path) -> bool {
        let folders = path.ancestors().filter(|path| !path.as_os_str().is_empty());
        let last = folders.flat_map(|path| self.patterns.matches(path)).max();
        last.is_some_and(|position| !self.is_exception[position])
    }
}

/// Writes the files `paths` of the folder `root` to the tar `to`. A link stays a link.
pub(super) fn write_tar(
    root: &Path,
    paths: &[PathBuf],
    dockerfile: &str,
    to: &Path,
) -> io::Result<()> {
    let mut tar = Builder::new(BufWriter::new(fs_err::File::create(to)?));
    tar.follow_symlinks(false);
    tar.mode(HeaderMode::Deterministic);
    let with_folders: BTreeSet<_> = paths.iter().flat_map(|path| path.ancestors()).collect();
    let own = [Path::new(""), Path::new(IGNORE_FILE), Path::new(Build::DOCKERFILE)];
    for path in with_folders.into_iter().filter(|path| !own.contains(path)) {
        tar.append_path_with_name(root.join(path), path)?;
    }
    // The daemon keeps these two from `COPY` if they are listed so.
    let ignored = format!("{IGNORE_FILE}\n{}\n", Build::DOCKERFILE);
    for (name, text) in [(Build::DOCKERFILE, dockerfile), (IGNORE_FILE, &ignored)] {
        let mut header = Header::new_gnu();
        header.set_size(text.len() as u64);
        header.set_mode(0o644);
        tar.append_data(&mut header, name, text.as_bytes())?;
    }
    tar.into_inner()?.flush()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_start_at_the_root_and_the_last_one_decides() {
        let ignore = Ignore::parse("# docs\r\n*.md\r\n!README.md\r\n/build/\r\n**/*.log\r\n./secrets\r\n! secrets/public\r\n{a}\r\n").unwrap();
        let all = [
            "a.md",
            "README.md",
            "docs/a.md",
            "build/x/y",
            "src/build/x",
            "x/y.log",
            "secrets/key",
            "secrets/public/key",
            "a",
        ];
        let kept: Vec<_> = all.into_iter().filter(|path| !ignore.excludes(path.as_ref())).collect();
        assert_eq!(kept, ["README.md", "docs/a.md", "src/build/x", "secrets/public/key", "a"]);
        let odd = Ignore::parse("**.pem\nsub/../sub/x").unwrap();
        assert!(["a.pem", "d/e/a.pem", "sub/x/y"].iter().all(|path| odd.excludes(path.as_ref())));
        let only = Ignore::parse("*\n!src/lib").unwrap();
        assert!(only.excludes("src/main.rs".as_ref()) && !only.excludes("src/lib/a.rs".as_ref()));
    }
}
