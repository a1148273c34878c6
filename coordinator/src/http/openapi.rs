//! Builds the router and its OpenAPI document together, so that they cannot disagree.

use std::any::type_name;
use std::sync::Arc;

use axum::Router;
use axum::handler::Handler;
use axum::http::Method;
use axum::routing::{get, on};
use hexfleet_protocol::api::ErrorBody;
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Value, json};

use crate::Shared;

const ABOUT: &str = "Every failure is `{\"error\": TEXT}`. A JSON body holds up to 32 MiB, and a blob up to 2 GiB. \
    Past the coordinator's `--rate-limit`, a person gets 429 with `Retry-After`. \
    A list that has more gives `next`, which is the `after` of the following page. \
    `x-needs` is the least role that may call a route. \
    What an access rule hides from the caller is left out of lists, and is otherwise a 404.";

/// What is known of one route so far.
pub(super) struct Operation<'a> {
    pub(super) json: Value,
    schemas: &'a mut SchemaGenerator,
}

/// An argument or a result of a handler, which adds its own part to the route's description.
pub(super) trait Described {
    fn describe(_operation: &mut Operation) {}
}

/// A handler, described by its signature.
pub(super) trait Signature<Arguments> {
    fn describe(operation: &mut Operation);
}

macro_rules! signatures {
    ($(($($argument:ident),*)),*) => {$(
        impl<H, F, $($argument: Described),*> Signature<($($argument,)*)> for H
        where
            H: Fn($($argument),*) -> F,
            F: Future<Output: Described>,
        {
            fn describe(operation: &mut Operation) {
                $($argument::describe(operation);)*
                F::Output::describe(operation);
            }
        }
    )*};
}

signatures!((), (A), (A, B), (A, B, C), (A, B, C, D), (A, B, C, D, E));

impl Operation<'_> {
    pub(super) fn json_content<T: JsonSchema>(&mut self) -> Value {
        json!({ "application/json": { "schema": self.schemas.subschema_for::<T>() } })
    }

    pub(super) fn succeeds(&mut self, content: Value) {
        self.json["responses"]["200"] = json!({ "description": "Success", "content": content });
    }

    pub(super) fn needs(&mut self, who: impl ToString) {
        self.json["security"] = json!([{ "token": [] }]);
        self.json["x-needs"] = json!(who.to_string());
    }

    pub(super) fn needs_signature(&mut self) {
        self.json["x-needs"] = json!("signature");
    }

    pub(super) fn add_query<T: JsonSchema>(&mut self) {
        let schema = T::json_schema(self.schemas).to_value();
        for (name, field) in schema["properties"].as_object().into_iter().flatten() {
            let is_required =
                schema["required"].as_array().is_some_and(|names| names.contains(&json!(name)));
            self.add_parameter(name, "query", is_required, without_null(field.clone()));
        }
    }

    fn add_parameter(&mut self, name: &str, place: &str, required: bool, schema: Value) {
        let parameter =
            json!({ "name": name, "in": place, "required": required, "schema": schema });
        self.json["parameters"].as_array_mut().expect("it starts as a list").push(parameter);
    }
}

/// In a query, a value is left out and never null.
fn without_null(mut schema: Value) -> Value {
    for key in ["type", "anyOf"] {
        if let Some(Value::Array(choices)) = schema.get_mut(key) {
            choices.retain(|choice| choice != "null" && choice["type"] != "null");
        }
    }
    if let Value::Object(keys) = &mut schema {
        keys.retain(|_, value| !value.is_null());
    }
    schema
}

pub(super) struct Api {
    router: Router<Arc<Shared>>,
    paths: Value,
    schemas: SchemaGenerator,
}

impl Default for Api {
    fn default() -> Self {
        let settings = SchemaSettings::draft2020_12()
            .with(|settings| settings.definitions_path = "/components/schemas".into());
        Self { router: Router::new(), paths: json!({}), schemas: settings.into_generator() }
    }
}

impl Api {
    /// `line` is a method and a path.
    pub(super) fn route<H, T: 'static, A>(mut self, line: &str, handler: H, summary: &str) -> Self
    where
        H: Handler<T, Arc<Shared>> + Signature<A>,
    {
        let (method, path) = line.split_once(' ').expect("a method and a path");
        self.describe(method, path, type_name::<H>(), summary, <H as Signature<A>>::describe);
        let filter = method.parse::<Method>().ok().and_then(|method| method.try_into().ok());
        self.router = self.router.route(path, on(filter.expect("an HTTP method"), handler));
        self
    }

    /// Kept out of [`Self::route`], which is compiled once for each handler.
    fn describe(
        &mut self,
        method: &str,
        path: &str,
        handler: &str,
        summary: &str,
        signature: fn(&mut Operation),
    ) {
        // The handler's module and name make the operation's id.
        let id: Vec<_> = handler.split("::").skip(2).collect();
        let json = json!({ "operationId": id.join("_"), "tags": [id[0]], "summary": summary, "parameters": [] });
        let mut operation = Operation { json, schemas: &mut self.schemas };
        for name in path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}')) {
            operation.add_parameter(name, "path", true, json!({ "type": "string" }));
        }
        signature(&mut operation);
        let failure = operation.json_content::<ErrorBody>();
        for (statuses, meaning) in [("4XX", "Refused"), ("5XX", "After 503 or 507, try again")] {
            operation.json["responses"][statuses] =
                json!({ "description": meaning, "content": failure });
        }
        self.paths[path][method.to_ascii_lowercase()] = operation.json;
    }

    pub(super) fn with_document_at(mut self, path: &str) -> Router<Arc<Shared>> {
        let document = Arc::new(json!({
            "openapi": "3.1.0",
            "info": { "title": "hexfleet", "version": env!("CARGO_PKG_VERSION"), "description": ABOUT },
            "paths": self.paths,
            "components": {
                "schemas": self.schemas.take_definitions(true),
                "securitySchemes": { "token": { "type": "http", "scheme": "bearer" } },
            },
        }));
        self.router.route(path, get(move || std::future::ready(axum::Json(Arc::clone(&document)))))
    }
}
