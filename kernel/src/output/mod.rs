//! A node's `output`: asking for it, and checking what comes.

mod block;
mod closeout;
mod findings;
pub mod likeness;
mod location;
pub mod question;
mod readable;
pub mod verdict;
pub mod way_out;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::block::{MAX_OUTPUT_BYTES, closing_json};
pub use self::closeout::{Account, CheckResult, Closeout, TestClaim};
pub(crate) use self::findings::withdrawn;
pub use self::findings::{Confirmation, Finding, Severity};
pub use self::location::Location;
pub use self::readable::Readable;
use crate::{Unit, text};

const CLOSE_WITH: &str =
    "A program reads the end of your reply. Close it with one fenced ```json block";

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Output {
    Units,
    Findings,
    Closeout,
    /// A JSON Schema.
    Schema(Value),
}

/// Output that has been checked.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "Product")]
pub enum StructuredOutput {
    Units(Vec<Unit>),
    Findings(Vec<Finding>),
    Closeout(Account),
    Json(Value),
}

impl Output {
    /// From how a graph writes it.
    pub(crate) fn parse(written: Value) -> Result<Self, String> {
        const KINDS: [&str; 3] = ["units", "findings", "closeout"];
        match written.as_str() {
            Some(name) => serde_json::from_value(name.into()).map_err(|_| {
                format!(
                    "`{name}` is no kind of output, and no JSON Schema; {}",
                    text::suggestion(name, KINDS).unwrap_or_default()
                )
            }),
            None => compile(&written).map(|_| Self::Schema(written)),
        }
    }

    /// `json` is the closing block, if there was one. An error is for whoever wrote it.
    pub(crate) fn read(&self, json: Option<&str>) -> Result<StructuredOutput, String> {
        let json = json.ok_or("it has no closing JSON block")?;
        if json.len() > MAX_OUTPUT_BYTES {
            return Err(format!("its JSON is larger than {}", text::size(MAX_OUTPUT_BYTES as u64)));
        }
        let value: Value = serde_json::from_str(json)
            .map_err(|error| format!("its JSON does not parse: {error}"))?;
        match self {
            Self::Units => list(value, "units").map(StructuredOutput::Units),
            Self::Findings => list(findings::tidied(value), "findings")
                .and_then(findings::checked)
                .map(StructuredOutput::Findings),
            Self::Closeout => serde_json::from_value(value)
                .map(StructuredOutput::Closeout)
                .map_err(|error| error.to_string()),
            Self::Schema(schema) => {
                let (schemas, index) = compile(schema)?;
                schemas
                    .validate(&value, index)
                    .map_err(|error| format!("it does not fit the schema: {error}"))?;
                Ok(StructuredOutput::Json(value))
            }
        }
    }

    /// No line of a request starts a block, so an agent that echoes its prompt gives none.
    pub(crate) fn request(&self) -> String {
        let shape = match self {
            Self::Units => {
                r#"of the form {"units": [{"id": "api", "prompt": "...", "owns": ["src/api/**"], "needs": []}]}.
Each unit goes to an agent who knows only its `prompt`, so that must say what to do, why, and how to tell that it is done.
`owns` lists, as globs, every file that the unit may add, change or delete. Work on any other is refused.
`needs` names the units whose finished work it starts from. All others run at the same time, so they may not own the same file."#
            }
            Self::Findings => findings::SHAPE,
            Self::Closeout => closeout::SHAPE,
            Self::Schema(schema) => &format!("that fits this JSON Schema: {schema}"),
        };
        format!("{CLOSE_WITH} {shape}")
    }
}

/// The list itself, or an object that has it as `key`.
fn list<T: DeserializeOwned>(mut value: Value, key: &str) -> Result<Vec<T>, String> {
    let Value::Array(items) = value.get_mut(key).map(Value::take).unwrap_or(value) else {
        return Err(format!("its JSON needs a list called `{key}`"));
    };
    let read = |(n, item)| {
        serde_json::from_value(item).map_err(|error| format!("in item {n} of `{key}`: {error}"))
    };
    (1..).zip(items).map(read).collect()
}

fn compile(schema: &Value) -> Result<(boon::Schemas, boon::SchemaIndex), String> {
    const NAME: &str = "graph:///output";
    let mut schemas = boon::Schemas::new();
    let mut compiler = boon::Compiler::new();
    // Its own loader would follow a `$ref` into a file.
    compiler.use_loader(Box::new(boon::SchemeUrlLoader::new()));
    let wrong = |error| format!("`output` is not a JSON Schema that stands alone: {error:#}");
    compiler.add_resource(NAME, schema.clone()).map_err(wrong)?;
    let index = compiler.compile(NAME, &mut schemas).map_err(wrong)?;
    Ok((schemas, index))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_error_says_what_is_wrong_and_where() {
        let schema =
            Output::parse(json!({ "properties": { "n": { "type": "integer" } } })).unwrap();
        assert_eq!(schema.read(Some(r#"{"n": 1}"#)), Ok(StructuredOutput::Json(json!({ "n": 1 }))));
        for (output, json, says) in [
            (&schema, r#"{"n": "1"}"#, "'/n': want integer"),
            (
                &Output::Units,
                r#"[{"id": "a"}, {"id": "b", "own": []}]"#,
                "item 2 of `units`: unknown field `own`",
            ),
            (&Output::Units, r#"{"tasks": []}"#, "a list called `units`"),
            (&Output::Units, "[1,]", "does not parse"),
            (
                &Output::Findings,
                r#"[{"severity": "blocking", "summary": "x", "place": "a.rs", "reproduce": " "}]"#,
                "`reproduce`",
            ),
        ] {
            let error = output.read(Some(json)).unwrap_err();
            assert!(error.contains(says), "{error}");
        }
    }

    #[test]
    fn a_schema_reads_no_file() {
        let manifest = format!("file://{}/Cargo.toml", env!("CARGO_MANIFEST_DIR"));
        assert!(
            Output::parse(json!({ "$ref": manifest })).unwrap_err().contains("unsupported scheme")
        );
        assert!(Output::parse(json!({ "type": "numbr" })).is_err());
    }

    #[test]
    fn asking_is_not_answering() {
        for output in [Output::Units, Output::Findings, Output::Closeout, Output::Schema(json!({}))]
        {
            assert_eq!(closing_json(&output.request()), None);
        }
    }
}
