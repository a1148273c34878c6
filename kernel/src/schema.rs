//! JSON Schemas of the files that users write, made from the types that read them.

use std::borrow::Cow;

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

use crate::config::Layer;
use crate::graph::syntax::GraphFile;

pub fn graph() -> Schema {
    of::<GraphFile>()
}

pub fn config() -> Schema {
    of::<Layer>()
}

/// Draft 7 is the newest that every editor's YAML support knows.
fn of<T: JsonSchema>() -> Schema {
    SchemaSettings::draft07().into_generator().into_root_schema_for::<T>()
}

/// Text that need not be quoted, even if it looks like a number.
pub(crate) struct Word;

impl JsonSchema for Word {
    fn schema_name() -> Cow<'static, str> {
        "Word".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": ["string", "number", "boolean"] })
    }
}

pub(crate) struct OneOrList;

impl JsonSchema for OneOrList {
    fn schema_name() -> Cow<'static, str> {
        "WordOrWords".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({ "anyOf": [generator.subschema_for::<Word>(), generator.subschema_for::<Vec<Word>>()] })
    }
}

pub(crate) struct OutputFile;

impl JsonSchema for OutputFile {
    fn schema_name() -> Cow<'static, str> {
        "Output".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "anyOf": [{ "enum": ["units", "findings", "closeout"] }, { "type": "object" }] })
    }
}

pub(crate) struct EachFile;

impl JsonSchema for EachFile {
    fn schema_name() -> Cow<'static, str> {
        "Each".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let item = json_schema!({ "anyOf": [{ "type": "string" }, generator.subschema_for::<crate::Unit>()] });
        json_schema!({ "type": ["string", "array"], "items": item })
    }
}

/// `true`, `false`, or a `T`.
pub(crate) struct SwitchOr<T>(std::marker::PhantomData<T>);

impl<T: JsonSchema> JsonSchema for SwitchOr<T> {
    fn schema_name() -> Cow<'static, str> {
        format!("SwitchOr{}", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({ "anyOf": [{ "type": "boolean" }, generator.subschema_for::<T>()] })
    }
}

/// schemars leaves serde's aliases out.
pub(crate) fn worker_means_role(schema: &mut Schema) {
    if let Some(properties) = schema.get_mut("properties") {
        properties["worker"] = properties["role"].clone();
    }
}

pub(crate) fn one_key_of(keys: &'static [&'static str]) -> impl FnMut(&mut Schema) {
    move |schema| {
        let choices = keys.iter().map(|key| json_schema!({ "required": [key] }).to_value());
        schema.insert("oneOf".to_owned(), choices.collect());
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn the_schemas_know_aliases_bare_numbers_and_what_is_required() {
        let (graph, config) = (super::graph().to_value(), super::config().to_value());
        assert_eq!(graph["required"], json!(["name", "entry", "nodes"]));
        let agent = &graph["definitions"]["AgentFile"];
        assert_eq!(
            (&agent["additionalProperties"], &agent["properties"]["worker"]["type"]),
            (&json!(false), &json!(["string", "null"]))
        );
        assert_eq!(
            config["properties"]["checks"]["additionalProperties"]["items"]["$ref"],
            "#/definitions/Word"
        );
    }
}
