//! Splits a stream into lines of JSON, and skips the lines that are not.

use serde_json::Value;

/// A longer line is skipped, so that a flood cannot fill the runner's memory.
const MAX_LINE_BYTES: usize = 16 << 20;

#[derive(Default)]
pub(crate) struct JsonLines {
    line: Vec<u8>,
    overlong: bool,
}

impl JsonLines {
    pub(crate) fn push(&mut self, bytes: &[u8], mut take: impl FnMut(&Value)) {
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.overlong |= self.line.len() + piece.len() > MAX_LINE_BYTES;
            if !self.overlong {
                self.line.extend_from_slice(piece);
            }
            if piece.ends_with(b"\n") {
                if !self.overlong
                    && self.line.trim_ascii_start().starts_with(b"{")
                    && let Ok(value) = serde_json::from_str(&String::from_utf8_lossy(&self.line))
                {
                    take(&value);
                }
                self.line.clear();
                self.overlong = false;
            }
        }
    }

    /// Takes a last line that has no newline.
    pub(crate) fn finish(mut self, take: impl FnMut(&Value)) {
        self.push(b"\n", take);
    }
}
