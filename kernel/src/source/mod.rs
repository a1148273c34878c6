//! The YAML files that users write: reading them, and pointing at their mistakes.

mod outline;
mod words;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use serde::de::{Deserialize, DeserializeOwned, Deserializer, IgnoredAny};
use serde_saphyr::{Error as YamlError, Location, MessageFormatter, UserMessageFormatter};

use crate::text;
use outline::Outline;
pub(crate) use words::Words;

pub const MAX_SOURCE_BYTES: usize = 1024 * 1024;
const MAX_DEPTH: usize = 32;
const MAX_BARE_DASHES: usize = 100;
const MAX_PROBLEMS_SHOWN: usize = 20;
const SNIPPET_WIDTH: usize = 120;
const LINE_NUMBER_WIDTH: usize = 5;

/// A graph or config text, and what to call it in messages.
#[derive(Debug, Clone)]
pub struct Source {
    pub name: String,
    pub text: String,
}

/// Everything found wrong with one source, ready to show.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct SourceError(String);

/// One mistake, and the keys that lead to it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Problem {
    pub(crate) path: Vec<String>,
    pub(crate) message: String,
    pub(crate) help: Option<String>,
}

impl Problem {
    fn new(message: impl Into<String>) -> Self {
        Self::at(&[], message)
    }

    pub(crate) fn at(path: &[&str], message: impl Into<String>) -> Self {
        let path = path.iter().map(|&key| key.to_owned()).collect();
        Self { path, message: message.into(), help: None }
    }

    pub(crate) fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    pub(crate) fn suggest<'a>(self, wrong: &str, names: impl IntoIterator<Item = &'a str>) -> Self {
        Self { help: text::suggestion(wrong, names).or(self.help), ..self }
    }
}

/// Reads a key whose entries are all commented out, which YAML makes null, as empty.
pub(crate) fn or_empty<'de, D, T>(from: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    Option::deserialize(from).map(Option::unwrap_or_default)
}

impl Source {
    pub fn new(name: impl Into<String>, text: impl Into<String>) -> Self {
        Self { name: name.into(), text: text.into() }
    }

    /// `None` if the text holds nothing but comments and blank lines.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<Option<T>, SourceError> {
        if self.text.len() > MAX_SOURCE_BYTES {
            let problem = Problem::new("the file is larger than 1 MiB")
                .help("move long texts into files that the prompt names");
            return Err(SourceError(self.describe(&problem, None)));
        }
        read(&self.text).map_err(|error| self.yaml_error(&error))
    }

    /// YAML 1.2 forbids the bare dash in `[cat, -]`, but hex takes it, and argvs often end in one.
    pub(crate) fn with_dashes_quoted(&self) -> Self {
        let mut text = self.text.clone();
        for _ in 0..MAX_BARE_DASHES {
            let Some(at) = bare_dash_in(&text) else { break };
            text.replace_range(at..=at, "'-'");
        }
        Self { text, name: self.name.clone() }
    }

    /// One mistake, shown at the key that `path` leads to.
    pub fn error_at(&self, path: &[&str], message: impl Into<String>) -> SourceError {
        self.error(&[Problem::at(path, message)])
    }

    pub(crate) fn error(&self, problems: &[Problem]) -> SourceError {
        let outline = self.parse::<Outline>().ok().flatten();
        let mut parts: Vec<_> = (problems.iter().take(MAX_PROBLEMS_SHOWN))
            .map(|p| self.describe(p, outline.as_ref().and_then(|o| o.locate(&p.path))))
            .collect();
        if problems.len() > MAX_PROBLEMS_SHOWN {
            parts.push(format!("and {} more", problems.len() - MAX_PROBLEMS_SHOWN));
        }
        SourceError(parts.join("\n"))
    }

    fn yaml_error(&self, error: &YamlError) -> SourceError {
        let problem = match error.original_error() {
            YamlError::SerdeUnknownField { field, expected, .. } => {
                Problem::new(format!("unknown key `{field}`"))
                    .suggest(field, expected.iter().copied())
            }
            YamlError::SerdeUnknownVariant { variant, expected, .. } => {
                Problem::new(format!("`{variant}` is not a choice here"))
                    .suggest(variant, expected.iter().copied())
            }
            YamlError::InvalidScalar { ty, .. } if ty.starts_with('u') => {
                Problem::new("expected a whole number here")
                    .help("write it with digits only, and no quotes")
            }
            YamlError::InvalidScalar { ty: "f64", .. } => Problem::new("expected a number here")
                .help("write it as in 2.5, with no unit and no quotes"),
            YamlError::InvalidScalar { ty: "boolean", .. }
            | YamlError::InvalidBooleanStrict { .. } => {
                Problem::new("expected `true` or `false` here")
            }
            YamlError::Budget { .. } => Problem::new(format!(
                "the file nests deeper than {MAX_DEPTH} levels, or expands to too many values"
            )),
            YamlError::Unexpected { expected: "mapping start", .. } => {
                Problem::new("expected keys and values here")
            }
            YamlError::Unexpected { expected: "sequence start", .. } => {
                Problem::new("expected a list here").help("write it as [first, second]")
            }
            YamlError::Unexpected { expected: "string scalar", .. } => {
                Problem::new("expected text here")
                    .help("quote text that starts with `{` or `[`, or holds `: `")
            }
            other => Problem::new(UserMessageFormatter.format_message(other)),
        };
        let slip = error.location().and_then(|at| self.line(at)).and_then(slip_in);
        let problem = Problem { help: slip.map(str::to_owned).or(problem.help), ..problem };
        SourceError(self.describe(&problem, error.location()))
    }

    fn line(&self, at: Location) -> Option<&str> {
        self.text.lines().nth(usize::try_from(at.line()).ok()?.checked_sub(1)?)
    }

    fn describe(&self, problem: &Problem, location: Option<Location>) -> String {
        let mut out = match location {
            Some(at) => format!("{}:{}:{}: ", self.name, at.line(), at.column()),
            None => format!("{}: ", self.name),
        };
        out += &problem.message;
        if let Some(snippet) = location.and_then(|at| self.snippet(at)) {
            out += &snippet;
        }
        if let Some(help) = &problem.help {
            out += &format!("\n  help: {help}");
        }
        out
    }

    /// The line at `at`, cut short if it is long, and a caret under the column.
    fn snippet(&self, at: Location) -> Option<String> {
        let (line, number) = (self.line(at)?, usize::try_from(at.line()).ok()?);
        let column = usize::try_from(at.column()).ok()?.saturating_sub(1);
        let caret = line.char_indices().nth(column).map_or(line.len(), |(offset, _)| offset);
        let mark = AnnotationKind::Primary.span(caret..caret);
        let snippet = Snippet::source(line).line_start(number).annotation(mark);
        let report = [Group::with_level(Level::ERROR).element(snippet)];
        let drawn = Renderer::plain().term_width(SNIPPET_WIDTH).render(&report);
        // The first row is an empty margin. The indent lines up the snippets of several problems.
        let indent = " ".repeat(LINE_NUMBER_WIDTH.saturating_sub(number.to_string().len()));
        Some(drawn.lines().skip(1).map(|row| format!("\n{indent}{row}")).collect())
    }
}

fn read<T: DeserializeOwned>(text: &str) -> Result<T, Box<YamlError>> {
    let options = serde_saphyr::options! {
        strict_booleans: true,
        with_snippet: false,
        non_finite_float_policy: serde_saphyr::NonFiniteFloatPolicy::PassThrough,
        budget: serde_saphyr::budget! { max_depth: MAX_DEPTH, enforce_alias_anchor_ratio: false },
    };
    serde_saphyr::from_str_with_options(text, options).map_err(Box::new)
}

/// The offset at which the parser stops, if that is at a bare dash in a list.
fn bare_dash_in(text: &str) -> Option<usize> {
    if text.len() > MAX_SOURCE_BYTES || !(text.contains("-]") || text.contains("-,")) {
        return None;
    }
    let stop = read::<Option<IgnoredAny>>(text).err()?.location()?;
    let (at, _) = text.char_indices().nth(usize::try_from(stop.span().offset()).ok()?)?;
    (text[at..].starts_with("-]") || text[at..].starts_with("-,")).then_some(at)
}

/// Advice for a line with a mistake that is hard to see, as copying from a page or a chat leaves.
fn slip_in(line: &str) -> Option<&'static str> {
    let indent = &line[..line.len() - line.trim_start().len()];
    if line.starts_with("```") {
        Some("remove the Markdown fence around the file")
    } else if indent.contains('\t') {
        Some("indent with spaces, and not with tabs")
    } else if line.contains(['\u{a0}', '\u{202f}', '\u{3000}']) {
        Some("this line has a no-break or wide space; type a plain one instead")
    } else if line.contains(['“', '”']) {
        Some("this line has curly quotes, which YAML takes for text; type straight ones instead")
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn error_in(text: &str) -> Option<String> {
        let parsed = Source::new("f", text).parse::<BTreeMap<String, u8>>();
        parsed.err().map(|error| error.to_string())
    }

    #[test]
    fn the_caret_stands_under_the_mistake_after_wide_characters() {
        let error = error_in("登录: x").unwrap();
        assert!(error.contains("\n    1 | 登录: x\n      |       ^\n"), "{error}");
    }

    #[test]
    fn a_long_line_is_cut_around_the_mistake() {
        let error = error_in(&format!("{}: x # {}", "k".repeat(500), "c".repeat(500))).unwrap();
        let rows: Vec<_> = error.lines().collect();
        assert!(rows[1].len() <= SNIPPET_WIDTH + LINE_NUMBER_WIDTH, "{error}");
        assert_eq!(rows[1].find('x'), rows[2].find('^'), "{error}");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_line_can_be_shown(
            runs in prop::collection::vec(("[ \t\r\u{1b}\u{301}\u{200d}\u{3000}a登🚀:{\"]", 1..80usize), 0..8)
        ) {
            let line: String = runs.iter().map(|(character, times)| character.repeat(*times)).collect();
            let error = error_in(&format!("{line}: x")).unwrap_or_default();
            let shown = error.lines().find(|row| row.starts_with("    1 |"));
            prop_assert!(!shown.is_some_and(|row| row.contains(['\t', '\u{1b}'])), "{error}");
        }
    }
}
