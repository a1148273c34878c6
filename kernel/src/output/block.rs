//! Finds the JSON at the end of a message, or of a command's stdout.

use serde::de::IgnoredAny;

pub const MAX_OUTPUT_BYTES: usize = 256 * 1024;

/// The last fenced block that looks like JSON, or else the last value that starts a line. It may be
/// malformed. One that is too large is cut, to just over the limit.
pub fn closing_json(text: &str) -> Option<&str> {
    let text = text.trim_start_matches('\u{feff}');
    let json = last_fenced(text).or_else(|| last_bare(text))?;
    Some(&json[..json.ceil_char_boundary(MAX_OUTPUT_BYTES + 1)])
}

fn opens_json(text: &str) -> bool {
    text.trim_start().starts_with(['{', '['])
}

/// Each line, with where it starts.
fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    text.split_inclusive('\n')
        .scan(0, |next, line| Some((std::mem::replace(next, *next + line.len()), line)))
}

fn last_fenced<'a>(text: &'a str) -> Option<&'a str> {
    let fence = |(at, line): (usize, &'a str)| {
        Some((at, line, line.trim().strip_prefix("```")?.trim_matches(['`', ' '])))
    };
    let mut fences = lines(text).filter_map(fence).peekable();
    let mut last = None;
    while let Some((at, line, tag)) = fences.next() {
        let body = text[at + line.len()..fences.peek().map_or(text.len(), |(end, ..)| *end)].trim();
        // A fence with a tag opens a block, even if the last one was never closed.
        fences.next_if(|(.., tag)| tag.is_empty());
        if tag.eq_ignore_ascii_case("json") || (tag.is_empty() && opens_json(body)) {
            last = Some(body);
        }
    }
    last
}

/// A line of a log may start with a bracket too, so a value that parses wins over one that does not.
fn last_bare(text: &str) -> Option<&str> {
    let (mut whole, mut broken, mut taken) = (None, None, 0);
    for (at, _) in lines(text).filter(|(_, line)| line.starts_with(['{', '['])) {
        if at < taken {
            continue;
        }
        let mut values = serde_json::Deserializer::from_str(&text[at..]).into_iter::<IgnoredAny>();
        match values.next()? {
            Ok(_) => {
                taken = at + values.byte_offset();
                if text[taken..].lines().next().is_none_or(|rest| rest.trim().is_empty()) {
                    whole = Some(&text[at..taken]);
                }
            }
            Err(error) => {
                taken = at
                    + lines(&text[at..]).nth(error.line() - 1).map_or(text.len(), |(line, _)| line);
                broken = Some(&text[at..]);
            }
        }
    }
    whole.or(broken)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_that_is_left_open_does_not_swallow_the_next() {
        assert_eq!(closing_json("```json\n{\n```json\n[1]\n```"), Some("[1]"));
        assert_eq!(closing_json("```sh\nls\n```json\n[1]\n```"), Some("[1]"));
    }

    #[test]
    fn the_block_is_found_however_it_is_dressed() {
        for message in [
            "{\"a\": 1}",
            "First:\n```json\n[]\n```\nBetter:\r\n  ```JSON\r\n{\"a\": 1}\r\n  ```\r\nVERDICT: ok",
            "```\n{\"a\": 1}\n```\nRun it with\n```sh\n[ -f x ] && make\n```",
            "```json\n{\"a\": 1}",
            "[info] starting\n[1]\n{\"a\": 1}\n[2] done\n[info] bye",
        ] {
            assert_eq!(closing_json(message), Some("{\"a\": 1}"), "{message}");
        }
        assert_eq!(closing_json("no {json} here"), None);
    }

    #[test]
    fn a_broken_block_is_not_passed_over_for_a_part_of_it() {
        for json in ["[\n{\"a\": 1}\n{\"b\": 2}x\n]", "{\"a\": 1,}"] {
            assert_eq!(
                closing_json(&format!("```json\n[]\n```\n```json\n{json}\n```")),
                Some(json)
            );
            assert!(serde_json::from_str::<IgnoredAny>(closing_json(json).unwrap()).is_err());
        }
    }
}
