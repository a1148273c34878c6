//! Patterns of paths. No library says whether two of them can match the same file.

use std::collections::BTreeSet;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::sandbox::stays_inside;

const MAX_BYTES: usize = 300;
const MAX_WILDCARDS: usize = 8;

/// Relative to the project. `*` and `?` stay within a name, `**` spans folders, and one `{a,b}`
/// gives a choice. A folder stands for all that is in it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct Glob {
    text: String,
    choices: Vec<Vec<Name>>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
enum Piece<T> {
    /// Any number of whatever, or none.
    Any,
    One(T),
}

/// `None` is any one character.
type Letter = Piece<Option<char>>;
type Name = Piece<Vec<Letter>>;

impl Glob {
    /// `path` is relative to the project too.
    pub fn matches(&self, path: &str) -> bool {
        let literal = |name: &str| Piece::One(name.chars().map(|c| Piece::One(Some(c))).collect());
        let path: Vec<_> = path.split('/').map(literal).collect();
        self.choices.iter().any(|choice| paths_meet(choice, &path))
    }

    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        self.choices.iter().any(|a| other.choices.iter().any(|b| paths_meet(a, b)))
    }
}

fn paths_meet(a: &[Name], b: &[Name]) -> bool {
    meet(a, b, |a, b| meet(a, b, |a, b| a.is_none() || b.is_none() || a == b))
}

/// Whether some sequence fits both patterns.
fn meet<T>(a: &[Piece<T>], b: &[Piece<T>], agree: impl Fn(&T, &T) -> bool) -> bool {
    let mut pending = vec![(0, 0)];
    let mut seen = BTreeSet::new();
    while let Some((i, j)) = pending.pop() {
        match (a.get(i), b.get(j)) {
            (None, None) => return true,
            (Some(Piece::One(x)), Some(Piece::One(y))) if agree(x, y) => {
                pending.push((i + 1, j + 1))
            }
            (Some(Piece::One(_)) | None, Some(Piece::One(_)) | None) => {}
            _ if !seen.insert((i, j)) => {}
            (x, y) => {
                pending.extend(x.map(|_| (i + 1, j)).into_iter().chain(y.map(|_| (i, j + 1))))
            }
        }
    }
    false
}

fn names(pattern: &str) -> Vec<Name> {
    let letter = |c| match c {
        '*' => Piece::Any,
        c => Piece::One(Some(c).filter(|&c| c != '?')),
    };
    let parts: Vec<_> = pattern.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    let is_file =
        |last: &&str| last.contains(['*', '?']) || last.trim_start_matches('.').contains('.');
    let is_folder = pattern.ends_with('/') || !parts.last().is_some_and(is_file);
    let name = |part: &str| {
        if part == "**" { Piece::Any } else { Piece::One(part.chars().map(letter).collect()) }
    };
    let contents = if is_folder { Some(Piece::Any) } else { None };
    parts.into_iter().map(name).chain(contents).collect()
}

impl TryFrom<String> for Glob {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if text.len() > MAX_BYTES || text.matches(['*', '?', ',']).count() > MAX_WILDCARDS {
            return Err(format!(
                "a glob holds up to {MAX_BYTES} bytes and {MAX_WILDCARDS} wildcards; give several"
            ));
        }
        if !stays_inside(&text) || text.starts_with('!') || text.matches('{').count() > 1 {
            return Err(format!(
                "{text:?} is not a glob inside the project, such as src/api/** or docs/*.{{md,txt}}"
            ));
        }
        let braces =
            text.split_once('{').and_then(|(start, rest)| Some((start, rest.split_once('}')?)));
        let choices = match braces {
            Some((start, (inner, end))) => {
                inner.split(',').map(|one| names(&format!("{start}{one}{end}"))).collect()
            }
            None => vec![names(&text)],
        };
        Ok(Self { text, choices })
    }
}

impl From<Glob> for String {
    fn from(glob: Glob) -> Self {
        glob.text
    }
}

impl fmt::Display for Glob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn glob(text: &str) -> Glob {
        text.to_owned().try_into().unwrap()
    }

    #[test]
    fn a_glob_matches_what_people_mean_by_it() {
        for (pattern, yes, no) in [
            ("src/*.rs", "src/a.rs", "src/deep/a.rs"),
            ("./src/api", "src/api/deep/a.rs", "src/apis"),
            ("v1.2/", "v1.2/a", "v1.20/a"),
            ("**/test_?.py", "test_a.py", "x/test_ab.py"),
            ("app/[id].tsx", "app/[id].tsx", "app/i.tsx"),
            ("docs/*.{md,txt}", "docs/a.txt", "docs/a.rs"),
            ("a.rs", "a.rs", "*.rs"),
        ] {
            assert!(glob(pattern).matches(yes) && !glob(pattern).matches(no), "{pattern}");
        }
        for wrong in ["", "/etc", "../x", "!src", ".git/hooks", "{a,b}/{c,d}"] {
            assert!(Glob::try_from(wrong.to_owned()).is_err(), "{wrong}");
        }
    }

    #[test]
    fn globs_overlap_only_if_some_path_fits_both() {
        for (a, b, overlap) in [
            ("src/**", "src/a.rs", true),
            ("src/a*", "src/*b", true),
            ("**/*.md", "docs", true),
            (".", "anything.txt", true),
            ("**/*.md", "src/*.rs", false),
            ("**/*.md", "src/main.rs", false),
            ("src/a*", "src/b*", false),
            ("src/a/**", "src/ab/**", false),
        ] {
            assert_eq!(
                (glob(a).overlaps(&glob(b)), glob(b).overlaps(&glob(a))),
                (overlap, overlap),
                "{a} {b}"
            );
        }
    }
}
