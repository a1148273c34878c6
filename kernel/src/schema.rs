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
pub fn of<T: JsonSchema>() -> Schema {
    SchemaSettings::draft07().into_generator().into_root_schema_for::<T>()
}

/// A type that only stands for a schema, in `#[schemars(with = ..)]`.
macro_rules! stand_in {
    ($name:ident, $title:literal, $schema:expr) => {
        pub(crate) struct $name;

        impl JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                $title.into()
            }

            fn json_schema(generator: &mut SchemaGenerator) -> Schema {
                let schema: fn(&mut SchemaGenerator) -> Schema = $schema;
                schema(generator)
            }
        }
    };
}

// Text that need not be quoted, even if it looks like a number.
stand_in!(Word, "Word", |_| json_schema!({ "type": ["string", "number", "boolean"] }));
stand_in!(OneOrList, "WordOrWords", |generator| {
    json_schema!({ "anyOf": [generator.subschema_for::<Word>(), generator.subschema_for::<Vec<Word>>()] })
});
stand_in!(OutputFile, "Output", |_| {
    json_schema!({ "anyOf": [{ "enum": ["units", "findings", "closeout"] }, { "type": "object" }] })
});
stand_in!(EachFile, "Each", |generator| {
    let item =
        json_schema!({ "anyOf": [{ "type": "string" }, generator.subschema_for::<crate::Unit>()] });
    json_schema!({ "type": ["string", "array"], "items": item })
});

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
