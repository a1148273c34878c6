//! The admin's limit on models.

use hexfleet_kernel::config::{Worker, WorkerKind};
use hexfleet_kernel::text;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

const MAX_PATTERNS: usize = 100;
const MAX_PATTERN_BYTES: usize = 200;
/// claude turns each of these into the name of its latest model of that family.
const CLAUDES_FAMILIES: [&str; 4] = ["fable", "haiku", "opus", "sonnet"];

/// Patterns of the models that may be used, in which `*` stands for any text. If empty, any may.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct AllowedModels(Vec<String>);

impl AllowedModels {
    pub fn new(patterns: Vec<String>) -> Result<Self, String> {
        let patterns: Vec<_> = patterns.iter().map(|pattern| pattern.trim().to_owned()).collect();
        if patterns.len() > MAX_PATTERNS {
            return Err(format!("give up to {MAX_PATTERNS} patterns of models"));
        }
        let is_usable = |pattern: &&String| {
            (1..=MAX_PATTERN_BYTES).contains(&pattern.len())
                && pattern.bytes().all(|byte| byte.is_ascii_graphic())
        };
        if let Some(wrong) = patterns.iter().find(|pattern| !is_usable(pattern)) {
            return Err(format!(
                "{:?} is not a pattern of models; write one such as 'claude-sonnet-*', or '*' for any",
                text::head_and_tail(wrong, MAX_PATTERN_BYTES)
            ));
        }
        let allows_any = patterns.iter().any(|pattern| pattern == "*");
        Ok(if allows_any { Self::default() } else { Self(patterns) })
    }

    pub fn is_any(&self) -> bool {
        self.0.is_empty()
    }

    /// `model` is named as in a request to its provider.
    pub fn allows(&self, model: &str) -> bool {
        self.is_any() || self.0.iter().any(|pattern| WildMatch::new(pattern).matches(model))
    }

    /// The model that `worker` names, if no request for that could be allowed.
    pub fn forbidden_of<'a>(&self, worker: &'a Worker) -> Option<&'a str> {
        let named = worker.model.as_deref().filter(|_| worker.kind.is_agent_cli())?;
        // claude drops an ending such as `[1m]`, and pi and opencode a provider's name.
        let model = named.split('[').next().unwrap_or(named);
        let is_alias = worker.kind == WorkerKind::Claude && !model.contains('-');
        let may_be_allowed = if is_alias {
            !CLAUDES_FAMILIES.contains(&model)
                || self.0.iter().any(|pattern| pattern.contains(model))
                || self.allows(&format!("claude-{model}-"))
        } else {
            self.allows(model) || model.split_once('/').is_some_and(|(_, rest)| self.allows(rest))
        };
        if may_be_allowed { None } else { Some(named) }
    }

    /// Why `model` cannot be used, with the remedy.
    pub fn refusal(&self, model: &str) -> String {
        format!(
            "this fleet does not allow the model {:?}; use one that matches {self}, or ask an admin for `hexfleet pool set --models`",
            text::head_and_tail(model, MAX_PATTERN_BYTES)
        )
    }
}

impl std::fmt::Display for AllowedModels {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(&self.0.join(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allowed(patterns: &[&str]) -> Result<AllowedModels, String> {
        AllowedModels::new(patterns.iter().map(|&pattern| pattern.to_owned()).collect())
    }

    #[test]
    fn a_worker_is_refused_only_if_its_model_cannot_match() {
        let models = allowed(&["claude-sonnet-5*", "gpt-6-sol"]).unwrap();
        for (kind, model, is_forbidden) in [
            (WorkerKind::Claude, "claude-sonnet-5-5[1m]", false),
            (WorkerKind::Claude, "sonnet", false),
            (WorkerKind::Claude, "default", false),
            (WorkerKind::Claude, "opus[1m]", true),
            (WorkerKind::Claude, "claude-opus-5", true),
            (WorkerKind::Opencode, "openai/gpt-6-sol", false),
            (WorkerKind::Codex, "gpt-6-solar", true),
        ] {
            let worker = Worker { kind, model: Some(model.to_owned()), ..Worker::default() };
            assert_eq!(models.forbidden_of(&worker).is_some(), is_forbidden, "{model}");
            assert_eq!(AllowedModels::default().forbidden_of(&worker), None);
        }
    }

    #[test]
    fn a_star_lifts_the_limit_and_an_odd_pattern_is_refused() {
        assert!(allowed(&["gpt-*", "*"]).unwrap().is_any());
        for wrong in ["", "gpt 6", "a\u{1b}[0m"] {
            assert!(allowed(&[wrong]).unwrap_err().contains("is not a pattern"));
        }
    }
}
