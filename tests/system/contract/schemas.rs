//! Compares JSON Schemas and OpenAPI documents by what they allow, however each spells that.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::Breaks;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Direction {
    /// A caller writes the value, so all that was accepted must still be.
    Input,
    /// A caller reads the value, so all that was promised must still hold.
    Output,
}

/// A schema with at most one type and one constant, and no choice or reference at its top.
type Alternative = Map<String, Value>;

struct Comparison<'a> {
    released: &'a Value,
    today: &'a Value,
    /// By the two references. A pair that is being compared has no breaks, which ends recursion.
    compared: BTreeMap<(String, String, Direction), Breaks>,
}

/// For the schema of a file that users write.
pub(super) fn breaks_of_file(released: &Value, today: &Value) -> Breaks {
    Comparison::new(released, today).schemas(released, today, "", Direction::Input)
}

pub(super) fn breaks_of_api(released: &Value, today: &Value) -> Breaks {
    let mut comparison = Comparison::new(released, today);
    let mut breaks = Breaks::new();
    for (path, methods) in entries(&released["paths"]) {
        for (method, old) in entries(methods) {
            let route = format!("{method} {path}");
            breaks.extend(comparison.routes(old, &today["paths"][path][method], &route));
        }
    }
    // A generated client names its types after these.
    for (name, _) in entries(&released["components"]["schemas"]) {
        if today["components"]["schemas"][name].is_null() {
            breaks.insert(format!("the schema {name} is gone"));
        }
    }
    breaks
}

/// Descriptions are not frozen, so they are not recorded.
pub(super) fn without_prose(mut document: Value) -> Value {
    fn strip(value: &mut Value) {
        if let Value::Object(fields) = value {
            // A property that has one of these names is an object, and stays.
            fields.retain(|key, field| {
                !(matches!(key.as_str(), "description" | "summary") && field.is_string())
            });
            fields.values_mut().for_each(strip);
        } else if let Value::Array(items) = value {
            items.iter_mut().for_each(strip);
        }
    }
    strip(&mut document);
    document
}

fn entries(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

fn items(array: &Value) -> &[Value] {
    array.as_array().map_or(&[], Vec::as_slice)
}

impl<'a> Comparison<'a> {
    fn new(released: &'a Value, today: &'a Value) -> Self {
        Self { released, today, compared: BTreeMap::new() }
    }

    fn routes(&mut self, old: &Value, new: &Value, route: &str) -> Breaks {
        if new.is_null() {
            return Breaks::from([format!("{route} is gone")]);
        }
        let mut breaks = Breaks::new();
        for key in ["operationId", "security", "x-needs"] {
            if old[key] != new[key] {
                breaks.insert(format!("{route} has the {key} {}, not {}", new[key], old[key]));
            }
        }
        let (old_parameters, new_parameters) = (parameters(old), parameters(new));
        breaks.extend(self.schemas(&old_parameters, &new_parameters, route, Direction::Input));

        let (old_body, new_body) = (&old["requestBody"], &new["requestBody"]);
        if new_body["required"] == true && old_body["required"] != true {
            breaks.insert(format!("{route} now requires a body"));
        }
        breaks.extend(self.bodies(old_body, new_body, &format!("{route} body"), Direction::Input));
        for (status, old_response) in entries(&old["responses"]) {
            let (new_response, at) = (&new["responses"][status], format!("{route} {status}"));
            if new_response.is_null() {
                breaks.insert(format!("{at} is gone"));
            } else {
                breaks.extend(self.bodies(old_response, new_response, &at, Direction::Output));
            }
        }
        breaks
    }

    fn bodies(&mut self, old: &Value, new: &Value, at: &str, direction: Direction) -> Breaks {
        let mut breaks = Breaks::new();
        for (media_type, old) in entries(&old["content"]) {
            if let Some(new) = new["content"].get(media_type) {
                breaks.extend(self.schemas(&old["schema"], &new["schema"], at, direction));
            } else {
                breaks.insert(format!("{at} is no longer {media_type}"));
            }
        }
        breaks
    }

    fn schemas(&mut self, old: &Value, new: &Value, at: &str, direction: Direction) -> Breaks {
        let (Some(old_name), Some(new_name)) = (old["$ref"].as_str(), new["$ref"].as_str()) else {
            return self.choices(old, new, at, direction);
        };
        let key = (old_name.to_owned(), new_name.to_owned(), direction);
        if !self.compared.contains_key(&key) {
            self.compared.insert(key.clone(), Breaks::new());
            let breaks = self.choices(old, new, old_name.rsplit('/').next().unwrap(), direction);
            self.compared.insert(key.clone(), breaks);
        }
        self.compared[&key].clone()
    }

    /// Each released alternative needs a match among today's.
    fn choices(&mut self, old: &Value, new: &Value, at: &str, direction: Direction) -> Breaks {
        let (old, new) = (alternatives(old, self.released), alternatives(new, self.today));
        let mut breaks = Breaks::new();
        for old in &old {
            let candidates = new.iter().filter(|new| match direction {
                Direction::Input => covers(new, old),
                Direction::Output => covers(new, old) || old.get("type").is_none(),
            });
            let compared = candidates.map(|new| self.alternatives(old, new, at, direction));
            match compared.min_by_key(Breaks::len) {
                Some(closest) => breaks.extend(closest),
                None => breaks.extend([format!("{at} can no longer be {}", name_of(old))]),
            }
        }
        // A reader may meet new words and new variants, but no new type.
        if direction == Direction::Output && old.iter().all(|old| old.get("type").is_some()) {
            for new in new.iter().filter(|new| old.iter().all(|old| old["type"] != new["type"])) {
                breaks.insert(format!("{at} can now be {}", name_of(new)));
            }
        }
        breaks
    }

    fn alternatives(&mut self, old: &Value, new: &Value, at: &str, direction: Direction) -> Breaks {
        let mut breaks = Breaks::new();
        for (name, old) in entries(&old["properties"]) {
            let at = format!("{at}.{name}");
            match new["properties"].get(name) {
                Some(new) => breaks.extend(self.schemas(old, new, &at, direction)),
                None => breaks.extend([format!("{at} is gone")]),
            }
        }
        for key in ["items", "additionalProperties", "propertyNames"] {
            // An object that was closed may gain properties.
            if old[key] != false && !(old[key].is_null() && new[key].is_null()) {
                breaks.extend(self.schemas(&old[key], &new[key], &format!("{at}[]"), direction));
            }
        }
        for (index, old) in items(&old["prefixItems"]).iter().enumerate() {
            let new = &new["prefixItems"][index];
            breaks.extend(self.schemas(old, new, &format!("{at}[{index}]"), direction));
        }
        for (pattern, old) in entries(&old["patternProperties"]) {
            let new = new["patternProperties"].get(pattern).unwrap_or(&new["additionalProperties"]);
            breaks.extend(self.schemas(old, new, &format!("{at}[]"), direction));
        }

        let (before, after) = (items(&old["required"]), items(&new["required"]));
        match direction {
            Direction::Input => {
                for name in after.iter().filter(|name| !before.contains(name)) {
                    breaks.insert(format!("{at} now requires {name}"));
                }
                breaks.extend(tighter_limits(old, new).map(|key| format!("{at} has a new {key}")));
            }
            Direction::Output => {
                for name in before.iter().filter(|name| !after.contains(name)) {
                    breaks.insert(format!("{at} may now lack {name}"));
                }
            }
        }
        breaks
    }
}

/// A route's parameters, as the schema of one object.
fn parameters(route: &Value) -> Value {
    let mut properties = Map::new();
    let mut required = Vec::new();
    for parameter in items(&route["parameters"]) {
        let [place, name] = ["in", "name"].map(|key| parameter[key].as_str().unwrap());
        properties.insert(format!("{place}.{name}"), parameter["schema"].clone());
        if parameter["required"] == true {
            required.push(format!("{place}.{name}"));
        }
    }
    json!({ "properties": properties, "required": required })
}

fn covers(wide: &Value, narrow: &Value) -> bool {
    let keeps = |key| wide.get(key).is_none() || wide[key] == narrow[key];
    keeps("type") && keeps("const")
}

fn name_of(alternative: &Value) -> String {
    let name = alternative.get("const").or(alternative.get("type"));
    name.map_or("anything".to_owned(), Value::to_string)
}

fn tighter_limits(old: &Value, new: &Value) -> impl Iterator<Item = &'static str> {
    let lower = ["minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties"];
    let upper = ["maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties"];
    let bound = |schema: &Value, key: &str, absent: f64| schema[key].as_f64().unwrap_or(absent);
    let raised = lower
        .into_iter()
        .filter(move |key| bound(new, key, f64::NEG_INFINITY) > bound(old, key, f64::NEG_INFINITY));
    let lowered = upper
        .into_iter()
        .filter(move |key| bound(new, key, f64::INFINITY) < bound(old, key, f64::INFINITY));
    let changed = ["pattern", "format", "uniqueItems"]
        .into_iter()
        .filter(move |key| !new[key].is_null() && new[key] != old[key]);
    raised.chain(lowered).chain(changed)
}

/// Everything that `schema` allows. Its references lead into `document`.
fn alternatives(schema: &Value, document: &Value) -> Vec<Value> {
    if schema == false {
        return Vec::new();
    }
    let mut rest = schema.as_object().cloned().unwrap_or_default();
    // The schema is `rest`, together with one option from each of these.
    let mut choices: Vec<Vec<Value>> = Vec::new();
    if let Some(Value::String(target)) = rest.remove("$ref") {
        choices.push(vec![document.pointer(&target[1..]).unwrap().clone()]);
    }
    if let Some(Value::Array(parts)) = rest.remove("allOf") {
        choices.extend(parts.into_iter().map(|part| vec![part]));
    }
    for key in ["oneOf", "anyOf"] {
        if let Some(Value::Array(options)) = rest.remove(key) {
            choices.push(options);
        }
    }
    if let Some(Value::Array(values)) = rest.remove("enum") {
        rest.remove("type");
        choices.push(values.iter().map(|value| json!({ "const": value })).collect());
    } else if let Some(Value::Array(types)) = rest.get("type") {
        choices.push(types.iter().map(|name| json!({ "type": name })).collect());
        rest.remove("type");
    }
    match rest.get("const") {
        Some(Value::String(_)) => _ = rest.insert("type".to_owned(), json!("string")),
        Some(Value::Null) => rest = Map::from_iter([("type".to_owned(), json!("null"))]),
        _ => {}
    }

    let mut found = vec![rest];
    for options in choices {
        let options: Vec<_> = options.iter().flat_map(|one| alternatives(one, document)).collect();
        let pairs = found.iter().flat_map(|base| options.iter().map(move |one| (base, one)));
        found = pairs.map(|(base, option)| merged(base.clone(), option)).collect();
    }
    found.into_iter().map(Value::Object).collect()
}

fn merged(mut base: Alternative, option: &Value) -> Alternative {
    for (key, value) in entries(option) {
        match (base.get_mut(key), value.clone()) {
            (Some(Value::Object(own)), Value::Object(more)) if key == "properties" => {
                own.extend(more);
            }
            (Some(Value::Array(own)), Value::Array(more)) if key == "required" => own.extend(more),
            (_, value) => _ = base.insert(key.clone(), value),
        }
    }
    base
}

#[test]
fn a_document_may_only_gain_what_is_optional() {
    let released = r##"{
        "paths": { "/runs": { "post": {
            "summary": "Starts one",
            "x-needs": "member",
            "parameters": [{ "name": "after", "in": "query", "schema": { "type": "string" } }],
            "requestBody": { "content": { "json": { "schema": { "$ref": "#/components/schemas/New" } } } },
            "responses": { "200": { "content": { "json": { "schema": { "$ref": "#/components/schemas/Run" } } } } }
        } } },
        "components": { "schemas": {
            "New": { "type": "object", "required": ["graph"], "properties": {
                "graph": { "type": "string", "maxLength": 64 },
                "name": { "type": ["string", "null"] },
                "deliver": { "type": "string", "enum": ["pr", "merge"] }
            } },
            "Run": { "type": "object", "required": ["id"], "properties": {
                "id": { "type": "integer" },
                "children": { "type": "array", "items": { "$ref": "#/components/schemas/Run" } },
                "end": { "oneOf": [{ "const": "won" }, { "type": "object", "properties": { "why": {} } }] }
            } }
        } }
    }"##;
    let nullable = r#""anyOf": [{ "type": "null" }, { "type": "string" }]"#;
    for (from, to, expected) in [
        ("Starts one", "Starts a run", None),
        (r#""type": ["string", "null"]"#, nullable, None),
        (r#""name": { "#, r#""more": {}, "name": { "#, None),
        (r#"["graph"]"#, "[]", None),
        (r#"["id"]"#, r#"["id", "end"]"#, None),
        (r#""merge""#, r#""merge", "branch""#, None),
        (r#""won" }"#, r#""won" }, { "const": "lost" }"#, None),
        ("64", "128", None),
        (r#""post""#, r#""put""#, Some("post /runs is gone")),
        ("200", "202", Some("post /runs 200 is gone")),
        ("member", "admin", Some(r#"post /runs has the x-needs "admin", not "member""#)),
        ("after", "from", Some("post /runs.query.after is gone")),
        (r#""in""#, r#""required": true, "in""#, Some(r#"post /runs now requires "query.after""#)),
        (r#"Body": {"#, r#"Body": { "required": true,"#, Some("post /runs now requires a body")),
        ("New", "NewRun", Some("the schema New is gone")),
        (r#""name": { "#, r#""title": { "#, Some("New.name is gone")),
        (r#"["graph"]"#, r#"["graph", "name"]"#, Some(r#"New now requires "name""#)),
        (r#", "null""#, "", Some(r#"New.name can no longer be "null""#)),
        (r#""pr", "#, "", Some(r#"New.deliver can no longer be "pr""#)),
        ("64", "32", Some("New.graph has a new maxLength")),
        (r#"["id"]"#, "[]", Some(r#"Run may now lack "id""#)),
        (r#""integer""#, r#"["integer", "null"]"#, Some(r#"Run.id can now be "null""#)),
        ("won", "succeeded", Some(r#"Run.end can no longer be "won""#)),
        ("why", "reason", Some("Run.end.why is gone")),
    ] {
        assert!(released.contains(from), "{from}");
        let [old, new] = [released, &released.replace(from, to)].map(|text| text.parse().unwrap());
        let found = breaks_of_api(&old, &new);
        assert_eq!(Vec::from_iter(&found), Vec::from_iter(expected), "{from} to {to}");
    }
}

#[test]
fn a_file_that_was_valid_stays_so() {
    let map_of =
        |values: &str| json!({ "type": "object", "additionalProperties": { "type": values } });
    let found = breaks_of_file(&map_of("string"), &map_of("integer"));
    assert_eq!(Vec::from_iter(found), [r#"[] can no longer be "string""#]);

    let (open, closed) = (json!({}), json!({ "additionalProperties": false }));
    assert_eq!(Vec::from_iter(breaks_of_file(&open, &closed)), ["[] can no longer be anything"]);
    assert_eq!(breaks_of_file(&closed, &open), Breaks::new());
}
