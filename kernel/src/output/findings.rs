//! What a review found. Only what is blocking sends work back.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::UnitId;
use crate::source::or_empty;

pub(super) const SHAPE: &str = r#"of the form {"findings": [{"severity": "blocking", "summary": "...", "place": "src/a.rs:12", "reproduce": "..."}]}.
`severity` is "blocking" for what must be fixed before a merge, and "observation" for all else. Only a blocking finding sends the work back.
`reproduce` gives the command or the input that shows it. The list is empty if you found nothing."#;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    /// Such as `F2`. The run gives it, and it stays the same while a review goes on finding this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    pub severity: Severity,
    pub summary: String,
    pub place: String,
    #[serde(default, deserialize_with = "or_empty")]
    pub reproduce: String,
    /// The child that found it, once findings are pooled.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unit: Option<UnitId>,
    /// A person has overruled it, so it blocks nothing.
    #[serde(rename = "waived", default, skip_serializing_if = "std::ops::Not::not")]
    pub is_waived: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Blocking,
    Observation,
}

impl Finding {
    pub(crate) fn blocking(findings: &[Self]) -> Vec<&Self> {
        findings.iter().filter(|finding| finding.is_blocking()).collect()
    }

    pub fn is_blocking(&self) -> bool {
        self.severity == Severity::Blocking && !self.is_waived
    }
}

/// Removes the fields that only the run may fill in from what a review has written.
pub(super) fn without_own_fields(mut written: serde_json::Value) -> serde_json::Value {
    let list = if written.is_array() { Some(&mut written) } else { written.get_mut("findings") };
    let items = list.and_then(|list| list.as_array_mut()).into_iter().flatten();
    for item in items.filter_map(|item| item.as_object_mut()) {
        item.retain(|field, _| field != "id" && field != "waived");
    }
    written
}

pub(super) fn checked(findings: Vec<Finding>) -> Result<Vec<Finding>, String> {
    let is_vague = |finding: &Finding| {
        finding.is_blocking()
            && [&finding.summary, &finding.place, &finding.reproduce]
                .iter()
                .any(|text| text.trim().is_empty())
    };
    match findings.iter().position(is_vague) {
        Some(n) => Err(format!(
            "finding {} is blocking, so it needs a `summary`, a `place` and a way to `reproduce` it",
            n + 1
        )),
        None => Ok(findings),
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let severity = match self.severity {
            _ if self.is_waived => "waived",
            Severity::Blocking => "blocking",
            Severity::Observation => "observation",
        };
        self.id.iter().try_for_each(|id| write!(f, "{id}, "))?;
        write!(f, "{severity} at {}: {}", self.place, self.summary)?;
        if !self.reproduce.is_empty() {
            write!(f, " (to reproduce: {})", self.reproduce)?;
        }
        Ok(())
    }
}
