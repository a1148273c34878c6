//! A story's text, with or without front matter.

use std::collections::BTreeMap;

use hexfleet_kernel::{UnitId, text};
use serde_json::Value;

/// What its front matter says. Other keys are left to other tools.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Written {
    pub(super) title: Option<String>,
    pub(super) status: String,
    pub(super) needs: Vec<UnitId>,
    pub(super) graph: Option<String>,
    pub(super) priority: i64,
    pub(super) body: String,
}

/// Its front matter, and the rest.
fn split(text: &str) -> Option<(&str, &str)> {
    let text = text.trim_start();
    let mut lines = text
        .split_inclusive('\n')
        .scan(0, |next, line| Some((std::mem::replace(next, *next + line.len()), line)));
    let opening = lines.next().filter(|(_, line)| line.trim_end() == "---")?.1;
    let (at, closing) = lines.find(|(_, line)| matches!(line.trim_end(), "---" | "..."))?;
    Some((&text[opening.len()..at], &text[at + closing.len()..]))
}

fn words(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.trim().to_owned(),
        Value::Array(items) => items.iter().map(words).collect::<Vec<_>>().join(","),
        other => other.to_string(),
    }
}

/// People write `title: Fix: the parser` and `needs: #12`, where YAML wants quotes.
fn with_quotes(line: &str) -> String {
    match line.split_once(':').map(|(key, value)| (key, value.trim())) {
        Some((key, value))
            if ["title", "needs"].contains(&key.trim_end().to_lowercase().as_str())
                && !value.is_empty()
                && !value.starts_with(['"', '\'', '>', '|']) =>
        {
            format!("{key}: {}\n", Value::from(value))
        }
        _ => format!("{}\n", line.replace('\t', " ")),
    }
}

pub(super) fn id_of(name: &str) -> UnitId {
    let name = name.trim_matches([' ', '#', '[', ']', '"', '\'']).to_lowercase();
    let words = name
        .trim_end_matches(".md")
        .split(|c: char| !c.is_alphanumeric() && !"._".contains(c))
        .filter(|word| !word.is_empty());
    let id = words.collect::<Vec<_>>().join("-");
    id[..id.floor_char_boundary(64)].into()
}

pub(super) fn parse(text: &str) -> Result<Written, String> {
    let (matter, body) = match (split(text), text.trim_start().lines().next().map(str::trim_end)) {
        (Some(parts), _) => parts,
        // Its status would be lost, and a draft would be driven.
        (None, Some("---" | "+++")) => {
            return Err("its front matter needs a line `---` before it, and one after".to_owned());
        }
        (None, _) => ("", text),
    };
    let fields: Option<BTreeMap<String, Value>> = serde_saphyr::from_str(
        &matter.lines().map(with_quotes).collect::<String>(),
    )
    .map_err(|error| {
        format!(
            "its front matter is not `key: value` lines: {}",
            text::head_and_tail(&error.to_string(), 500)
        )
    })?;
    let fields: BTreeMap<_, _> = fields
        .iter()
        .flatten()
        .map(|(key, value)| (key.to_lowercase().replace(['-', ' '], "_"), words(value)))
        .collect();
    let field = |names: &[&str]| {
        names.iter().find_map(|name| fields.get(*name)).filter(|value| !value.is_empty()).cloned()
    };
    let priority = match field(&["priority"]).unwrap_or_default().to_lowercase().as_str() {
        "high" => 1,
        "" | "medium" | "normal" => 0,
        "low" => -1,
        number => number.parse().map_err(|_| {
            format!("its `priority` is {number:?}; give a whole number, or high, medium or low")
        })?,
    };
    let heading = body
        .lines()
        .find(|line| !line.trim().is_empty())
        .map(|line| line.trim_matches(['#', ' ']).to_owned());
    Ok(Written {
        title: field(&["title"]).or(heading),
        status: field(&["status", "state"]).unwrap_or_default().to_lowercase(),
        needs: field(&["needs", "depends_on"])
            .iter()
            .flat_map(|needs| needs.split(','))
            .map(id_of)
            .filter(|id| !id.as_str().is_empty())
            .collect(),
        graph: field(&["graph"]),
        priority,
        body: body.trim().to_owned(),
    })
}

/// `text` as it is once the story is done. Nothing else in it changes.
pub(super) fn as_done(text: &str) -> String {
    let (matter, body) = split(text).unwrap_or(("", text));
    let is_status = |line: &&str| {
        line.split_once(':').is_some_and(|(key, _)| {
            ["status", "state"].contains(&key.trim_end().to_lowercase().as_str())
        })
    };
    let others: String = matter.split_inclusive('\n').filter(|line| !is_status(line)).collect();
    format!("---\n{others}status: done\n---\n{body}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loose_story_reads_like_a_tidy_one() {
        let tidy = parse("---\ntitle: 'Fix: it'\nstatus: planned\nneeds:\n  - a-b\n  - 12\npriority: 1\n---\nDo it.\n").unwrap();
        assert_eq!(
            (tidy.title.as_deref(), &tidy.needs[..]),
            (Some("Fix: it"), &["a-b".into(), "12".into()][..])
        );
        for loose in [
            "\n--- \nTitle: Fix: it\nSTATUS:\tPlanned\nDepends-On: A b.md, 12\nPriority: High\nowner: me\n---\n\nDo it.",
            "---\ntitle: Fix: it\nstate: planned\nneeds: [a-b, #12]\npriority: '1'\n...\nDo it.",
        ] {
            assert_eq!(parse(loose).unwrap(), tidy);
            assert_eq!(
                parse(&as_done(loose)).unwrap(),
                Written { status: "done".into(), ..parse(loose).unwrap() }
            );
        }
        assert_eq!(parse("# Plain\n\nDo it.").unwrap().title.unwrap(), "Plain");
        for unclosed in ["---\nstatus: draft\n# Open", "+++\nstatus = 'draft'\n+++\nOpen"] {
            assert!(parse(unclosed).unwrap_err().contains("a line `---`"));
        }
        assert_eq!(as_done("# Plain\n"), "---\nstatus: done\n---\n# Plain\n");
    }
}
