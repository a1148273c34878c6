//! Finds the files that `setup` and a dev container's create commands name.
//!
//! Only a shell could tell where `"$(dirname "$0")/lib.sh"` leads. So a word stands for every file
//! whose path ends as it does: one file too many costs a `setup`, and one too few a stale result.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use globset::{GlobBuilder, GlobSet, escape};
use hexfleet_kernel::attempt::End;
use hexfleet_snapshot::{Tree, TreeFile};

use super::{SetupStep, text_of, unreadable};
use crate::executor::WORKSPACE;

/// A longer file is no script that a person wrote.
const MAX_SCRIPT_BYTES: u64 = 64 << 10;

#[derive(Default)]
pub(super) struct NamedFiles {
    pub(super) paths: BTreeSet<PathBuf>,
    /// Those among them that are scripts.
    pub(super) scripts: BTreeSet<PathBuf>,
    pub(super) notes: Vec<String>,
}

/// The files that `steps` name, and those that any shell script among them names.
pub(super) async fn files_named_by(
    steps: &[SetupStep],
    project: &Path,
    tree: &Tree,
) -> Result<NamedFiles, End> {
    let mut named = NamedFiles::default();
    let mut texts = Vec::from_iter(steps.iter().flat_map(|step| &step.commands).flatten().cloned());
    if texts.is_empty() {
        return Ok(named);
    }
    let all = tree.list(&["".into()]).await.map_err(unreadable)?;
    while !texts.is_empty() {
        let script = std::mem::take(&mut texts).join("\n");
        let patterns = patterns_in(&script, project);
        let linked = in_linked_folders(&script, &all, tree).await.map_err(unreadable)?;
        let paths = all.iter().map(|file| &file.path).chain(&linked);
        for path in Vec::from_iter(paths.filter(|path| patterns.is_match(path))) {
            if named.paths.insert(path.clone())
                && let Ok(Some(bytes)) = tree.read(path, MAX_SCRIPT_BYTES).await
                && (path.extension().is_some_and(|kind| kind == "sh") || bytes.starts_with(b"#!"))
            {
                named.notes.extend(line_end_trouble(path.display(), &bytes));
                named.scripts.insert(path.clone());
                texts.push(text_of(&bytes));
            }
        }
    }
    Ok(named)
}

/// The paths by way of each link among `all` that `script` uses as a folder.
async fn in_linked_folders(
    script: &str,
    all: &[TreeFile],
    tree: &Tree,
) -> Result<Vec<PathBuf>, hexfleet_snapshot::Error> {
    let mut paths = Vec::new();
    for TreeFile { path: link, is_link, .. } in all {
        if *is_link
            && script.contains(&format!("{}/", link.file_name().unwrap_or_default().display()))
            && let Some(folder) = tree.folder(link).await?
        {
            paths.extend(folder.list(&["".into()]).await?.iter().map(|file| link.join(&file.path)));
        }
    }
    Ok(paths)
}

/// A shell says of such a script only that it is "not found".
pub(super) fn line_end_trouble(name: impl std::fmt::Display, script: &[u8]) -> Option<String> {
    let first_line = script.split(|&byte| byte == b'\n').next()?;
    first_line.ends_with(b"\r").then(|| {
        format!(
            "{name} has Windows line ends, with which Linux cannot run a script; save it with LF, and add `*.sh eol=lf` to .gitattributes"
        )
    })
}

fn patterns_in(script: &str, project: &Path) -> GlobSet {
    let bare = script.split(|c: char| c.is_whitespace() || "\"';&|<>()=`".contains(c));
    // A path with a space stands between quotes, or alone as one argument.
    let whole = script.split(['"', '\'', '\n']);
    let words = BTreeSet::from_iter(bare.chain(whole));
    let patterns = words.into_iter().filter_map(|word| pattern_for(word, project));
    let globs = patterns
        .filter_map(|pattern| GlobBuilder::new(&pattern).literal_separator(true).build().ok());
    GlobSet::new(globs).unwrap_or_default()
}

fn pattern_for(word: &str, project: &Path) -> Option<String> {
    let word = word.strip_prefix(WORKSPACE).unwrap_or(word);
    let parts = Vec::from_iter(word.split('/').filter(|part| *part != "."));
    let is_unknown = |part: &&str| matches!(*part, "" | "..") || part.contains(['$', ')']);
    let start = parts.iter().rposition(is_unknown).map_or(0, |position| position + 1);
    let tail = parts[start..].join("/");
    // A wildcard with no folder, as in `find -name '*.py'`, would make every edit a change of inputs.
    if tail.is_empty() || parts[start].contains('*') {
        return None;
    }
    // Only a path that begins with something unknown may lead out of the project.
    let root = if start == 0 { project } else { Path::new("") };
    let anywhere = Path::new(&escape(&root.to_string_lossy())).join("**");
    let tail = Vec::from_iter(tail.split('*').map(escape)).join("*");
    Some(format!("{}/{tail}", anywhere.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_names_the_files_whose_paths_end_as_it_does() {
        let script = r#"sh /workspace/app/a.sh; cd 'back' && x --list=./b ../../common/c
            . "$(dirname "$0")/lib.sh"; bash $PWD/tools/d.sh "my scripts/post é.sh"
            for f in steps/*.sh; do case $f in *) find . -name '*.py';; esac; done"#;
        let all = [
            "app/a.sh",
            "app/back/b",
            "common/c",
            "app/.devcontainer/lib.sh",
            "app/tools/d.sh",
            "app/my scripts/post é.sh",
            "app/steps/1.sh",
            "app/steps/notes.md",
            "app/main.py",
            "app/other/d.sh",
            "other/b",
        ];
        let patterns = patterns_in(script, "app/".as_ref());
        assert_eq!(
            Vec::from_iter(all.into_iter().filter(|path| patterns.is_match(path))),
            all[..7]
        );
    }
}
