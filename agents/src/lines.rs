//! Splits a stream into lines of JSON, and skips the lines that are not.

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

    fn opens_object(&self) -> bool {
        !self.overlong && self.line.trim_ascii_start().starts_with(b"{")
    }

    fn value(&self) -> Option<Value> {
        let is_swarm = || self.line.len() >= MAX_VALUES && count_values(&self.line) > MAX_VALUES;
        if !self.opens_object() || is_swarm() {
            return None;
        }
        serde_json::from_str(&String::from_utf8_lossy(&self.line)).ok()
    }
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
    fn long_text_is_read_but_a_swarm_of_values_is_not() {
        let swarm = "{},".repeat(MAX_VALUES);
        let stream = format!("{{\"text\":\"\\\"{swarm}\"}}\n{{\"swarm\":[{swarm}0]}}\n{{\"half\":");
        let (mut lines, mut keys) = (JsonLines::default(), Vec::new());
        lines
            .push(stream.as_bytes(), |line| keys.extend(line.as_object().unwrap().keys().cloned()));
        assert_eq!((keys, lines.finish(|_| ())), (vec!["text".to_owned()], true));
    }
}
