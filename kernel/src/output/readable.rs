//! Sets an agent's message out for a person, without the parts that are meant for a program.

use serde_json::Value;

use super::{Output, StructuredOutput, closing_json, verdict};
use crate::{Unit, text};

/// How much of a unit's prompt fits into the table of a plan.
const CELL_CHARS: usize = 60;

/// A message, or a node's output, with any plan taken out of its JSON.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Readable {
    /// In Markdown. Findings and a closeout are written out here.
    pub prose: String,
    pub plan: Vec<Unit>,
}

impl Readable {
    /// What `message` says before its closing JSON.
    pub(crate) fn before_output(message: &str) -> String {
        split_closing(message).map_or_else(|| message.trim().to_owned(), |(before, _)| before)
    }

    pub fn of(message: &str) -> Self {
        let mut prose = verdict::without(message);
        if prose.is_empty() {
            message.trim().clone_into(&mut prose);
        }
        let Some((before, json)) = split_closing(&prose) else {
            return Self { prose, plan: Vec::new() };
        };

        // The first kind that fits counts. Any other JSON is the user's own, and stays as it is.
        let is_about = |key: &str| {
            serde_json::from_str::<Value>(json)
                .is_ok_and(|value| value.is_array() || value.get(key).is_some())
        };
        let kinds = [
            (Output::Findings, "findings"),
            (Output::Units, "units"),
            (Output::Closeout, "summary"),
        ];
        let mut fitting = kinds
            .iter()
            .filter(|(_, key)| is_about(key))
            .filter_map(|(kind, _)| kind.read(Some(json)).ok());
        let told = match fitting.next() {
            Some(StructuredOutput::Units(plan)) => return Self { prose: before, plan },
            Some(StructuredOutput::Findings(_)) if json.trim() == "[]" && before.is_empty() => {
                json.to_owned()
            }
            Some(StructuredOutput::Findings(findings)) if findings.is_empty() => {
                "No findings.".to_owned()
            }
            Some(StructuredOutput::Findings(findings)) => {
                findings.iter().map(|found| format!("- {found}\n")).collect()
            }
            Some(StructuredOutput::Closeout(account)) if is_closeout(json) => {
                let blockers = super::way_out::among(&account.blockers);
                text::paragraphs(
                    [account.summary]
                        .into_iter()
                        .chain(blockers.map(|named| format!("It is blocked by: {named}"))),
                )
            }
            Some(StructuredOutput::Closeout(_) | StructuredOutput::Json(_)) | None => {
                return Self { prose, plan: Vec::new() };
            }
        };
        Self { prose: text::paragraphs([before, told]).trim_end().to_owned(), plan: Vec::new() }
    }

    /// For a `message` that is followed by its node's checked `output`. That takes the place of the
    /// message's own JSON, which a cut may have broken.
    pub(crate) fn with_output(message: &str, output: &str) -> Self {
        let message = verdict::without(message);
        let before = split_closing(&message).map_or(message.clone(), |(before, _)| before);
        let Self { prose, plan } = Self::of(output);
        Self { prose: text::paragraphs([before, prose]), plan }
    }

    /// The prose, the plan as a Markdown table, and then each prompt that the table had to cut.
    pub fn to_text(&self) -> String {
        let is_cut = |unit: &&Unit| cell(&unit.prompt) != unit.prompt.trim();
        let whole = self
            .plan
            .iter()
            .filter(is_cut)
            .map(|unit| format!("{}: {}", unit.id, unit.prompt.trim()));
        text::paragraphs([self.prose.clone(), table(&self.plan)].into_iter().chain(whole))
    }
}

/// A user's own schema may have a `summary` too, beside fields that must not be lost.
fn is_closeout(json: &str) -> bool {
    const FIELDS: [&str; 6] = ["summary", "files", "commits", "tests", "blockers", "next_owner"];
    let fields = serde_json::from_str::<serde_json::Map<String, Value>>(json);
    fields.is_ok_and(|fields| fields.keys().all(|field| FIELDS.contains(&field.as_str())))
}

/// The message without its closing JSON and the fence around that, and then the JSON.
fn split_closing(message: &str) -> Option<(String, &str)> {
    let json = closing_json(message).filter(|json| !json.is_empty())?;
    let (before, after) = message.rsplit_once(json)?;
    let before = before.trim_end();
    let (before, after) = match before.rsplit_once('\n').unwrap_or(("", before)) {
        (prose, fence) if fence.trim_start().starts_with("```") => {
            (prose, after.trim_start().trim_start_matches('`'))
        }
        _ => (before, after),
    };
    Some((text::paragraphs([before, after].map(|part| part.trim().to_owned())), json))
}

fn cell(text: &str) -> String {
    let line = text::gist(text).replace('|', "\\|");
    if line.chars().count() <= CELL_CHARS {
        line
    } else {
        line.chars().take(CELL_CHARS - 1).chain(['…']).collect()
    }
}

fn table(plan: &[Unit]) -> String {
    if plan.is_empty() {
        return String::new();
    }
    let joined =
        |names: Vec<String>| names.join(", ").replace('|', "\\|").replace(char::is_control, " ");
    let row = |unit: &Unit| {
        let owns = match &unit.owns {
            Some(globs) if globs.is_empty() => "nothing".to_owned(),
            Some(globs) => joined(globs.iter().map(ToString::to_string).collect()),
            None => "anything".to_owned(),
        };
        let needs = joined(unit.needs.iter().map(ToString::to_string).collect());
        let with = joined(unit.graph.iter().chain(&unit.role).cloned().collect());
        [cell(unit.id.as_str()), cell(&unit.prompt), owns, needs, with]
    };
    let mut rows = vec![["Unit", "Does", "May change", "Needs", "With"].map(str::to_owned)];
    rows.extend(plan.iter().map(row));

    let is_used = |column: &usize| rows[1..].iter().any(|row| !row[*column].is_empty());
    let width = |column: usize| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(CELL_CHARS)
    };
    let columns: Vec<_> = (0..5).filter(is_used).map(|column| (column, width(column))).collect();
    let line = |cell: &dyn Fn(usize, usize) -> String| {
        let cells: Vec<_> = columns.iter().map(|&(column, width)| cell(column, width)).collect();
        format!("| {} |", cells.join(" | "))
    };
    let mut lines: Vec<_> =
        rows.iter().map(|row| line(&|column, width| format!("{:width$}", row[column]))).collect();
    lines.insert(1, line(&|_, width| "-".repeat(width)));
    lines.join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(message: &str) -> String {
        Readable::of(message).to_text()
    }

    #[test]
    fn a_plan_is_a_table_under_its_explanation_and_no_prompt_is_lost() {
        let plan = r#"{"units": [{"id": "api", "prompt": "Add it", "owns": ["src/**"]},
            {"id": "cli", "prompt": "Call it\nand test a|b", "needs": ["api"]}]}"#;
        assert_eq!(
            shown(&format!("Two steps.\n```json\n{plan}\n```\nVERDICT: ready")),
            "Two steps.\n\n\
             | Unit | Does    | May change | Needs |\n\
             | ---- | ------- | ---------- | ----- |\n\
             | api  | Add it  | src/**     |       |\n\
             | cli  | Call it | anything   | api   |\n\n\
             cli: Call it\nand test a|b"
        );
    }

    #[test]
    fn findings_and_closeouts_are_written_out_and_other_json_stays() {
        assert_eq!(shown("Fine.\n```json\n{\"findings\": []}\n```"), "Fine.\n\nNo findings.");
        assert_eq!(
            shown(r#"[{"severity": "observation", "summary": "Slow"}]"#),
            "- observation: Slow"
        );
        assert_eq!(
            shown(r#"{"summary": "Half.", "blockers": ["no key"]}"#),
            "Half.\n\nIt is blocked by: no key"
        );
        for own in [r#"{"summary": "s", "score": 3}"#, "[1, 2]", "[]", "VERDICT: approved"] {
            assert_eq!(shown(own), own);
        }
    }
}
