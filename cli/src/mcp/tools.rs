//! The tools: their names, what the agent is told of each, and which function answers it.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use rmcp::model::{JsonObject, ToolAnnotations};
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{
    Answer, Call, ToolError, diff, guiding, listing, starting, status, transcript, waiting,
};

/// The arguments that only `--allow-approvals` makes of use. Without that they are not offered, and are refused with the reason.
const RESERVED_ARGUMENTS: [&str; 4] = ["answers", "from", "roles", "waive"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Tool {
    Start,
    List,
    Status,
    Wait,
    Transcript,
    Diff,
    Steer,
    Respond,
    Retry,
    Revise,
    Cancel,
}

impl Tool {
    pub(super) const ALL: [Self; 11] = [
        Self::Start,
        Self::List,
        Self::Status,
        Self::Wait,
        Self::Transcript,
        Self::Diff,
        Self::Steer,
        Self::Respond,
        Self::Retry,
        Self::Revise,
        Self::Cancel,
    ];

    pub(super) fn called(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|tool| tool.name() == name)
    }

    fn name(self) -> &'static str {
        match self {
            Self::Start => "start",
            Self::List => "list",
            Self::Status => "status",
            Self::Wait => "wait",
            Self::Transcript => "transcript",
            Self::Diff => "diff",
            Self::Steer => "steer",
            Self::Respond => "respond",
            Self::Retry => "retry",
            Self::Revise => "revise",
            Self::Cancel => "cancel",
        }
    }

    pub(super) fn only_reads(self) -> bool {
        matches!(self, Self::List | Self::Status | Self::Wait | Self::Transcript | Self::Diff)
    }

    pub(super) fn call<'a>(self, call: &'a Call<'a>, arguments: Value) -> BoxFuture<'a, Answer> {
        match self {
            Self::Start => begin(starting::start, call, arguments),
            Self::List => begin(listing::list, call, arguments),
            Self::Status => begin(status::status, call, arguments),
            Self::Wait => begin(waiting::wait, call, arguments),
            Self::Transcript => begin(transcript::transcript, call, arguments),
            Self::Diff => begin(diff::diff, call, arguments),
            Self::Steer => begin(guiding::steer, call, arguments),
            Self::Respond => begin(guiding::respond, call, arguments),
            Self::Retry => begin(starting::retry, call, arguments),
            Self::Revise => begin(starting::revise, call, arguments),
            Self::Cancel => begin(guiding::cancel, call, arguments),
        }
    }

    pub(super) fn describe(self, may_approve: bool) -> rmcp::model::Tool {
        let mut schema = match self {
            Self::Start => schema_of::<starting::Start>(),
            Self::List => schema_of::<listing::List>(),
            Self::Status => schema_of::<status::Status>(),
            Self::Wait => schema_of::<waiting::Wait>(),
            Self::Transcript => schema_of::<transcript::Transcript>(),
            Self::Diff => schema_of::<diff::Diff>(),
            Self::Steer => schema_of::<guiding::Steer>(),
            Self::Respond => schema_of::<guiding::Respond>(),
            Self::Retry => schema_of::<starting::Retry>(),
            Self::Revise => schema_of::<starting::Revise>(),
            Self::Cancel => schema_of::<guiding::Cancel>(),
        };
        // The comment on the arguments' type says what the tool does.
        let about = schema.remove("description").unwrap_or_default();
        let about = about.as_str().unwrap_or_default().replace('\n', " ");
        if !may_approve && let Some(Value::Object(arguments)) = schema.get_mut("properties") {
            arguments.retain(|name, _| !RESERVED_ARGUMENTS.contains(&name.as_str()));
        }
        let hints =
            ToolAnnotations::new().read_only(self.only_reads()).destructive(self == Self::Cancel);
        rmcp::model::Tool::new(self.name(), about, Arc::new(schema)).annotate(hints)
    }
}

/// An operation's future is large, so it goes on the heap before anything wraps it.
fn begin<'a, T: DeserializeOwned, F: Future<Output = Answer> + Send + 'a>(
    tool: impl FnOnce(&'a Call<'a>, T) -> F,
    call: &'a Call<'a>,
    arguments: Value,
) -> BoxFuture<'a, Answer> {
    match read(arguments) {
        Ok(arguments) => Box::pin(tool(call, arguments)),
        Err(why) => Box::pin(std::future::ready(Err(ToolError::Arguments(why)))),
    }
}

/// Models write `null` for an argument that they mean to leave out.
fn read<T: DeserializeOwned>(mut arguments: Value) -> Result<T, String> {
    if let Value::Object(fields) = &mut arguments {
        fields.retain(|_, value| !value.is_null());
    }
    T::deserialize(&arguments).map_err(|error| {
        // serde names no field whose type is wrong, but that one alone gives the same error.
        let fails_alone = |(name, value): &(&String, &Value)| {
            let alone = Value::Object([((*name).clone(), (*value).clone())].into_iter().collect());
            T::deserialize(&alone).is_err_and(|other| other.to_string() == error.to_string())
        };
        let wrong = arguments.as_object().and_then(|fields| fields.iter().find(fails_alone));
        match wrong.filter(|_| error.to_string().starts_with("invalid ")) {
            Some((name, _)) => format!("`{name}` is wrong: {error}"),
            None => error.to_string(),
        }
    })
}

/// It has no `$ref`, which not every client follows.
fn schema_of<T: JsonSchema>() -> JsonObject {
    let settings = SchemaSettings::draft2020_12().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let mut schema = settings.into_generator().into_root_schema_for::<T>();
    schema.remove("title");
    std::mem::take(schema.ensure_object())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_tools_cost_little_context_and_offer_only_what_is_allowed() {
        let described = |may_approve| json!(Tool::ALL.map(|tool| tool.describe(may_approve)));
        let (limited, full) = (described(false).to_string(), described(true).to_string());
        for argument in RESERVED_ARGUMENTS.map(|name| format!("\"{name}\":")) {
            assert!(full.contains(&argument) && !limited.contains(&argument), "{argument}");
        }
        assert!(!full.contains("$ref") && !full.contains(r#""description":"""#));
        assert!(full.len() < 12_000, "{}", full.len());
    }
}
