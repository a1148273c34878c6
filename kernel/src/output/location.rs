//! Reads a file and a line from the `place` of a finding, which a model has written freely.

use super::Finding;

/// Where the files lie in a container.
const WORKSPACE: &str = "/workspace/";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Location<'a> {
    /// From the project's folder. Nothing has checked that the file exists.
    pub path: &'a str,
    /// Counts from 1. Of a range, it is the first line.
    pub line: u32,
}

impl Finding {
    /// The first line that its `place` names, if it names any.
    pub fn location(&self) -> Option<Location<'_>> {
        location_in(&self.place)
    }
}

fn location_in(place: &str) -> Option<Location<'_>> {
    let marks = [":", ":L", "#L", " line ", " lines "].into_iter();
    let numbered = marks.flat_map(|mark| place.match_indices(mark)).filter_map(|(at, mark)| {
        let digits = place[at + mark.len()..].split(|c: char| !c.is_ascii_digit()).next()?;
        Some((at, digits.parse().ok().filter(|&line| line > 0)?))
    });
    let (at, line) = numbered.min()?;
    let path = place[..at].trim_matches([' ', '`', ',']);
    let path = path.strip_prefix(WORKSPACE).unwrap_or(path).trim_start_matches("./");
    (!path.is_empty()).then_some(Location { path, line })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_ways_to_name_a_line_are_read() {
        for place in [
            "src/my file.rs:12",
            "./src/my file.rs:12:5",
            "`src/my file.rs:12-15`",
            "/workspace/src/my file.rs:12 (in `parse`), b.rs:3",
            "src/my file.rs#L12",
            "`src/my file.rs`, lines 12 to 14",
        ] {
            assert_eq!(location_in(place), Some(Location { path: "src/my file.rs", line: 12 }));
        }
        for place in ["", "src/a.rs", "src/a.rs:0", "Parser::new", ":12"] {
            assert_eq!(location_in(place), None, "{place}");
        }
    }
}
