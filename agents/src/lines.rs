//! Splits a stream into lines of JSON, and skips the lines that are not.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::Value;

/// A longer line is skipped, so that a flood cannot fill the runner's memory.
const MAX_LINE_BYTES: usize = 16 << 20;
/// So is one with more values, each of which takes far more memory than text.
const MAX_VALUES: usize = 50_000;

#[derive(Default)]
pub(super) struct JsonLines {
    line: Vec<u8>,
    overlong: bool,
}

impl JsonLines {
    pub(super) fn push(&mut self, mut bytes: &[u8], mut take: impl FnMut(&Value)) {
        while let Some(end) = memchr::memchr(b'\n', bytes) {
            self.extend(&bytes[..end]);
            self.value().inspect(&mut take);
            self.line.clear();
            self.overlong = false;
            bytes = &bytes[end + 1..];
        }
        self.extend(bytes);
    }

    /// Takes a last line that has no newline. Returns whether that stops in the middle of a value.
    pub(super) fn finish(self, take: impl FnOnce(&Value)) -> bool {
        self.value().inspect(take).is_none() && self.opens_object()
    }

    fn extend(&mut self, piece: &[u8]) {
        self.overlong |= self.line.len() + piece.len() > MAX_LINE_BYTES;
        if !self.overlong {
            self.line.extend_from_slice(piece);
        }
    }

    /// The line, without any escape for a terminal that stands before it, such as one that sets a title.
    fn json(&self) -> &[u8] {
        let line = self.line.trim_ascii_start();
        let start = memchr::memmem::find(line, b"{\"").filter(|_| line.starts_with(b"\x1b"));
        &line[start.unwrap_or(0)..]
    }

    fn opens_object(&self) -> bool {
        !self.overlong && self.json().starts_with(b"{")
    }

    fn value(&self) -> Option<Value> {
        let is_swarm = || self.line.len() >= MAX_VALUES && count_values(self.json()) > MAX_VALUES;
        if !self.opens_object() || is_swarm() {
            return None;
        }
        let json = String::from_utf8_lossy(self.json());
        serde_json::from_str(&json)
            .or_else(|_| serde_json::from_str(&without_lone_surrogates(&json)))
            .ok()
    }
}

/// JavaScript writes such an escape when it has cut an emoji in half, and no Rust string can hold it.
fn without_lone_surrogates(json: &str) -> String {
    static ESCAPE: LazyLock<Regex> = LazyLock::new(|| {
        let pattern =
            r"(?i-u)\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(?<lone>\\ud[89a-f][0-9a-f]{2})";
        Regex::new(pattern).expect("the pattern is valid")
    });
    let mend = |escape: &Captures<'_>| match escape.name("lone") {
        Some(_) => char::REPLACEMENT_CHARACTER.to_string(),
        None => escape[0].to_owned(),
    };
    ESCAPE.replace_all(json, mend).into_owned()
}

/// Counts what separates values, outside strings.
fn count_values(json: &[u8]) -> usize {
    let (mut count, mut in_string, mut bytes) = (0, false, json.iter());
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => drop(bytes.next()),
            b'"' => in_string = !in_string,
            b',' | b'[' | b'{' if !in_string => count += 1,
            _ => {}
        }
    }
    count
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neither_half_an_emoji_nor_a_terminals_escape_costs_the_line() {
        let line = r#"{"text":"\ud83d \ud83d\ude00 \uDE00 \\ud83d"}"#;
        let mut texts = Vec::new();
        JsonLines::default().push(format!("\x1b]0;ready\x07{line}\n").as_bytes(), |line| {
            texts.push(line["text"].clone());
        });
        assert_eq!(texts, ["\u{fffd} \u{1f600} \u{fffd} \\ud83d"]);
    }

    #[test]
    fn long_text_is_read_but_a_swarm_of_values_is_not() {
        let swarm = "{},".repeat(MAX_VALUES);
        let stream = format!("{{\"text\":\"\\\"{swarm}\"}}\n{{\"swarm\":[{swarm}0]}}\n{{\"half\":");
        let (mut lines, mut keys) = (JsonLines::default(), Vec::new());
        lines
            .push(stream.as_bytes(), |line| keys.extend(line.as_object().unwrap().keys().cloned()));
        assert_eq!((keys, lines.finish(|_| ())), (vec!["text".to_owned()], true));
    }
}
