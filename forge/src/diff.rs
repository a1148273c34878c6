//! Which lines a pull request's diff shows. A forge takes a comment only on those.

use std::collections::BTreeMap;

/// By each file's path in the new commit.
#[derive(Default)]
pub(crate) struct Diff(BTreeMap<String, File>);

struct File {
    old_path: String,
    /// From each line of the new file that is shown, to its number in the old one if it is unchanged.
    lines: BTreeMap<u64, Option<u64>>,
}

/// A line that a diff shows.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Place {
    pub(crate) path: String,
    pub(crate) line: u64,
    pub(crate) old_path: String,
    /// `None` for a line that was added.
    pub(crate) old_line: Option<u64>,
}

impl Diff {
    /// From all that `git diff` prints. A file whose name git has to quote is left out.
    pub(crate) fn of_git(text: &str) -> Self {
        let mut diff = Self::default();
        // Each line of a hunk has a sign before it, so none can pass for the start of a file.
        for file in text.split("\ndiff --git ") {
            let mut header = file.lines().take_while(|line| !line.starts_with("@@"));
            if let Some(path) = header.find_map(|line| line.strip_prefix("+++ b/")) {
                // git puts a tab after a name that has a space.
                let path = path.trim_end_matches('\t');
                diff.add(path, path, file);
            }
        }
        diff
    }

    /// `patch` has one file's hunks. Whatever stands before the first is skipped.
    pub(crate) fn add(&mut self, path: &str, old_path: &str, patch: &str) {
        let (mut lines, mut next) = (BTreeMap::new(), None);
        for line in patch.lines() {
            next = match (line.bytes().next(), next) {
                (Some(b'@'), _) => starts_of(line),
                (Some(b'+'), Some((old, new))) => {
                    lines.insert(new, None);
                    Some((old, new + 1))
                }
                (Some(b' '), Some((old, new))) => {
                    lines.insert(new, Some(old));
                    Some((old + 1, new + 1))
                }
                (Some(b'-'), Some((old, new))) => Some((old + 1, new)),
                _ => next,
            };
        }
        self.0.insert(path.to_owned(), File { old_path: old_path.to_owned(), lines });
    }

    pub(crate) fn place(&self, path: &str, line: u64) -> Option<Place> {
        let (path, file) = self.0.get_key_value(path.trim_start_matches("./"))?;
        let old_line = *file.lines.get(&line)?;
        Some(Place { path: path.clone(), line, old_path: file.old_path.clone(), old_line })
    }
}

/// The first lines of a hunk in the old file and the new, from a header such as `@@ -3,7 +3,8 @@`.
fn starts_of(header: &str) -> Option<(u64, u64)> {
    let mut ranges = header.strip_prefix("@@ ")?.split(' ');
    let mut start = |sign| {
        let start: u32 = ranges.next()?.strip_prefix(sign)?.split(',').next()?.parse().ok()?;
        Some(u64::from(start))
    };
    Some((start('-')?, start('+')?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_has_a_place_only_within_a_hunk() {
        let diff = Diff::of_git(
            "diff --git a/a b b/a b\n--- a/a b\t\n+++ b/a b\t\n\
             @@ -4,3 +4,4 @@ fn main\n four\n-five\n+++ b/other\n+diff --git a/x b/x\n six\n\
             @@ -20 +21 @@\n-old\n\\ No newline at end of file\n+new\n\
             diff --git a/gone b/gone\n--- a/gone\n+++ /dev/null\n@@ -1 +0,0 @@\n-all\n",
        );
        let shown: Vec<_> = (0..30).filter_map(|line| diff.place("./a b", line)).collect();
        let shown: Vec<_> = shown.iter().map(|place| (place.line, place.old_line)).collect();
        assert_eq!(shown, [(4, Some(4)), (5, None), (6, None), (7, Some(6)), (21, None)]);
        assert_eq!(Vec::from_iter(diff.0.keys()), ["a b"]);
    }
}
