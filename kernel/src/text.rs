//! Shortening and listing text.

use std::fmt::Display;

/// The most that the journal keeps of one message, or of one attempt's check output.
pub const MESSAGE_LIMIT: usize = 16 * 1024;

const CUT_MARK: &str = "\n[… cut …]\n";

/// Fits `text` into `limit` bytes by cutting its middle, since conclusions stand at the end.
pub fn head_and_tail(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        return text.to_owned();
    }
    let room = limit.saturating_sub(CUT_MARK.len());
    let head = &text[..text.floor_char_boundary(room / 3)];
    let tail = &text[text.ceil_char_boundary(text.len() - (room - head.len()))..];
    format!("{head}{CUT_MARK}{tail}")
}

/// The start of `text`, for a list: its first line with words in it, and not too much of that.
pub fn gist(text: &str) -> String {
    const CHARS: usize = 200;
    let line =
        text.lines().map(|line| line.trim_matches(['#', ' ', '\t'])).find(|line| !line.is_empty());
    let mut chars = line.unwrap_or_default().chars().filter(|c| !c.is_control());
    let gist: String = chars.by_ref().take(CHARS).collect();
    if chars.next().is_some() { gist + "…" } else { gist }
}

/// The same for several texts, with all their lines run together.
pub fn gist_of_all<'a>(texts: impl IntoIterator<Item = &'a str>) -> String {
    let words = |text: &'a str| text.split_whitespace().take(100).collect::<Vec<_>>().join(" ");
    let texts: Vec<_> = texts.into_iter().map(words).filter(|text| !text.is_empty()).collect();
    gist(&texts.join(" · "))
}

/// An issue's title, made fit for a commit. There it could close other issues, mention people or skip CI.
pub fn inert_title(title: &str) -> String {
    title.replace(['#', '@'], "").replace('[', "(").replace(']', ")")
}

/// `text` without the escape codes that colour it on a terminal.
pub fn without_colours(text: &str) -> String {
    if !text.contains('\x1b') {
        return text.to_owned();
    }
    // Line by line, so that a code which a cut has left open swallows no more than its line.
    let lines = text.split('\n').map(|line| anstream::adapter::strip_str(line).to_string());
    lines.collect::<Vec<_>>().join("\n")
}

/// `text` with a capital at its start, and a full stop at its end if it is one line.
pub fn sentence(text: &str) -> String {
    let text = text.trim();
    let (first, rest) = text.split_at(text.ceil_char_boundary(1));
    let is_closed = text.is_empty() || text.contains('\n') || text.ends_with(['.', '?', '!']);
    format!("{}{rest}{}", first.to_uppercase(), if is_closed { "" } else { "." })
}

/// A number of bytes, for people.
pub fn size(bytes: u64) -> String {
    let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")];
    match units.into_iter().find(|(power, _)| bytes >> power > 0) {
        Some((power, unit)) => format!("{:.1} {unit}", bytes as f64 / f64::from(1 << power)),
        None => format!("{bytes} bytes"),
    }
}

/// With commas between the thousands.
pub fn count(number: u64) -> String {
    let digits = number.to_string();
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    groups.collect::<Vec<_>>().join(",")
}

/// Lists the first few of `items`, and counts the rest.
pub fn some_of<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    let mut items = items.into_iter();
    let shown: Vec<_> = items.by_ref().take(10).map(|item| item.to_string()).collect();
    match items.count() {
        0 => shown.join(", "),
        rest => format!("{} and {rest} more", shown.join(", ")),
    }
}

/// As [`some_of`], or nothing if there are no `items`.
pub fn listed<T: Display>(items: impl IntoIterator<Item = T>) -> Option<String> {
    let mut items = items.into_iter().peekable();
    items.peek()?;
    Some(some_of(items))
}

/// Those of `parts` that are not empty, with a blank line between them.
pub fn paragraphs(parts: impl IntoIterator<Item = String>) -> String {
    let parts = parts.into_iter().filter(|part| !part.is_empty());
    parts.reduce(|so_far, next| format!("{}\n\n{next}", so_far.trim_end())).unwrap_or_default()
}

const MAX_SLIP_BYTES: usize = 64;
const MAX_SLIP_CANDIDATES: usize = 100;

/// The one of `names` that is only a slip away from `wrong`.
pub fn near_miss<'a>(wrong: &str, names: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    // A file may have as many slips as names, so the work for each slip is bounded.
    let is_short = |name: &&str| name.len() <= MAX_SLIP_BYTES;
    let lower = Some(wrong).filter(is_short)?.to_lowercase();
    let distance = |name: &str| strsim::damerau_levenshtein(&lower, &name.to_lowercase());
    let names = names.into_iter().take(MAX_SLIP_CANDIDATES).filter(is_short);
    let (distance, name) = names.map(|name| (distance(name), name)).min()?;
    if distance <= wrong.len().max(3) / 3 { Some(name) } else { None }
}

/// The name that was probably meant, or else the choices.
pub fn suggestion<'a>(wrong: &str, names: impl IntoIterator<Item = &'a str>) -> Option<String> {
    let names: Vec<_> = names.into_iter().collect();
    match near_miss(wrong, names.iter().copied()) {
        Some(name) => Some(format!("did you mean `{name}`?")),
        None if names.is_empty() => None,
        None => {
            Some(format!("choose from {}", some_of(names.iter().map(|name| format!("`{name}`")))))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cut_keeps_both_ends_and_whole_characters() {
        let text = format!("start {} end", "é".repeat(1000));
        for limit in 60..70 {
            let cut = head_and_tail(&text, limit);
            assert!(
                cut.len() <= limit && cut.starts_with("start") && cut.ends_with("end"),
                "{cut}"
            );
        }
        assert_eq!(head_and_tail(&text, text.len()), text);
    }

    #[test]
    fn only_a_near_name_is_suggested() {
        assert_eq!(suggestion("reveiw", ["done", "review"]).unwrap(), "did you mean `review`?");
        assert_eq!(suggestion("x", ["done", "review"]).unwrap(), "choose from `done`, `review`");
        assert_eq!(suggestion("x", []), None);
    }
}
