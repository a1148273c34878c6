//! Which access rules decide on a repository, and which repositories a run touches.
//!
//! A repository goes by the name that [`Remote::name_of`] gives its URL.

use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use percent_encoding::percent_decode_str;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

use crate::{Home, NodeKind, Plan, Remote, RunMetadata};

const MAX_PATTERN_BYTES: usize = 500;
/// The public forges also answer under these names.
const HOST_ALIASES: [(&str, &str); 4] = [
    ("www.github.com", "github.com"),
    ("ssh.github.com", "github.com"),
    ("www.gitlab.com", "gitlab.com"),
    ("altssh.gitlab.com", "gitlab.com"),
];

/// A repository's normalised URL, in which `*` stands for any text.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(with = "String")]
pub struct RepositoryPattern(WildMatch);

impl Eq for RepositoryPattern {}

impl Ord for RepositoryPattern {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.pattern_chars().cmp(other.0.pattern_chars())
    }
}

impl PartialOrd for RepositoryPattern {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

#[derive(Debug, thiserror::Error)]
#[error(
    "{0:?} is not a pattern of repositories; give a URL or a part of one, with `*` for any text, such as git.example.com/team/*"
)]
pub struct BadPattern(String);

impl TryFrom<String> for RepositoryPattern {
    type Error = BadPattern;

    fn try_from(text: String) -> Result<Self, BadPattern> {
        let written = text.trim();
        let is_name = !written.contains("://")
            && written.split_once('/').is_some_and(|(host, _)| without_port(host) != host)
            && !written.contains('@');
        let pattern =
            if is_name { normalised(written) } else { normalised(&Remote::name_of(written)) };
        let is_sound = (1..=MAX_PATTERN_BYTES).contains(&pattern.len())
            && !written.contains(['?', '#', ','])
            && !pattern.contains(|c: char| c.is_control() || c == '?');
        if is_sound { Ok(Self(WildMatch::new(&pattern))) } else { Err(BadPattern(text)) }
    }
}

impl FromStr for RepositoryPattern {
    type Err = BadPattern;

    fn from_str(text: &str) -> Result<Self, BadPattern> {
        text.to_owned().try_into()
    }
}

impl fmt::Display for RepositoryPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0.pattern())
    }
}

impl From<RepositoryPattern> for String {
    fn from(pattern: RepositoryPattern) -> Self {
        pattern.0.pattern()
    }
}

impl RepositoryPattern {
    pub fn matches(&self, repository: &str) -> bool {
        self.covers(&normalised(repository))
    }

    /// `text` is a normalised name, or another pattern.
    fn covers(&self, text: &str) -> bool {
        self.0.matches(text)
    }

    fn is_narrower_than(&self, other: &Self) -> bool {
        other.covers(&self.0.pattern()) && !self.covers(&other.0.pattern())
    }
}

/// The same for every name under which a forge serves one repository. Forges ignore case, and have
/// one port for ssh and another for HTTP.
pub fn normalised(repository: &str) -> String {
    let decoded = percent_decode_str(repository).decode_utf8_lossy().to_lowercase();
    let (host, path) = decoded.split_once('/').unwrap_or((&decoded, ""));
    let host = without_port(host).trim_end_matches('.');
    let alias = HOST_ALIASES.iter().find(|(alias, _)| *alias == host);
    let mut parts = vec![alias.map_or(host, |(_, real)| real)];
    for part in path.split('/') {
        match part {
            "" | "." | ".git" => {}
            ".." => parts.truncate((parts.len() - 1).max(1)),
            _ => parts.push(part),
        }
    }
    parts.join("/").trim_end_matches(".git").trim_end_matches(".wiki").to_owned()
}

fn without_port(host: &str) -> &str {
    match host.rsplit_once(':') {
        Some((name, port)) if port == "*" || port.bytes().all(|b| b.is_ascii_digit()) => name,
        _ => host,
    }
}

/// The places in `patterns` of those that decide on `repository`: each that matches it, unless a
/// narrower one matches too. A person needs leave from all of these.
pub fn deciding<'a>(
    patterns: impl Iterator<Item = &'a RepositoryPattern>,
    repository: &str,
) -> Vec<usize> {
    let name = normalised(repository);
    let matching: Vec<_> =
        patterns.enumerate().filter(|(_, pattern)| pattern.covers(&name)).collect();
    let is_replaced = |wide| matching.iter().any(|(_, other)| other.is_narrower_than(wide));
    matching.iter().filter(|(_, pattern)| !is_replaced(pattern)).map(|(place, _)| *place).collect()
}

/// The repositories that a runner may clone or push to for one person. Each rule's pattern comes
/// with whether the rule names that person.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Clearance(pub Vec<(RepositoryPattern, bool)>);

impl Clearance {
    pub fn allows(&self, repository: &str) -> bool {
        let patterns = self.0.iter().map(|(pattern, _)| pattern);
        deciding(patterns, repository).into_iter().all(|place| self.0[place].1)
    }

    pub fn is_unlimited(&self) -> bool {
        self.0.iter().all(|(_, is_named)| *is_named)
    }
}

impl Plan {
    /// The repositories that the fleet goes to for this plan's family: to clone, to deliver, or to
    /// comment on an issue.
    pub fn repositories(&self) -> BTreeSet<String> {
        let graphs = [&self.graph].into_iter().chain(self.graphs.values().map(AsRef::as_ref));
        let cloned = graphs.flat_map(|graph| graph.nodes.values()).filter_map(|node| {
            if let NodeKind::Clone(remote) = &node.kind { Some(remote) } else { None }
        });
        let of_child = self.delivery_spec.iter().map(|spec| &spec.delivery);
        let deliveries = self.delivery.as_deref().into_iter().chain(of_child);
        let pushed = deliveries
            .flat_map(|delivery| [&delivery.remote].into_iter().chain(&delivery.known_as));
        let commented = self.story.iter().chain(self.stories.values()).filter_map(|story| {
            if let Home::Issue { remote, .. } = &story.home { Some(remote) } else { None }
        });
        cloned.chain(pushed).chain(commented).map(|remote| Remote::name_of(remote.url())).collect()
    }
}

impl RunMetadata {
    pub fn add_repositories(&mut self, names: impl IntoIterator<Item = String>) {
        let others = names.into_iter().filter(|name| self.repository.as_ref() != Some(name));
        self.other_repositories.extend(others);
    }

    /// With the repositories of `plan`, which earlier releases did not store here.
    pub fn completed_by(&self, plan: &Plan) -> Self {
        let mut metadata = self.clone();
        metadata.add_repositories(plan.repositories());
        metadata
    }

    pub fn repositories(&self) -> impl Iterator<Item = &String> {
        self.repository.iter().chain(&self.other_repositories)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pattern(text: &str) -> RepositoryPattern {
        text.parse().unwrap()
    }

    #[test]
    fn no_spelling_of_a_url_gets_past_its_pattern() {
        let spellings = [
            "https://github.com/team/app",
            "https://GitHub.com/Team/App.GIT",
            "https://github.com:443/team/app.git/",
            "https://github.com./team//app/.git",
            "https://www.github.com/team/./%61pp.git",
            "https://github.com/team/other/%2e%2e/app",
            "https://github.com/team/app.wiki.git",
            "ssh://git@ssh.github.com:443/team/app.git",
            "git@github.com:/team/app.git",
        ];
        for written in spellings.into_iter().chain(["github.com:22/team/app", " */team/app.git "]) {
            for url in spellings {
                assert!(pattern(written).matches(&Remote::name_of(url)), "{written} on {url}");
            }
            assert!(!pattern(written).matches("github.com/team/apps"), "{written}");
        }
        assert!(pattern("file:///srv/git/*").matches(&Remote::name_of("/srv/git/app.git")));
        for wrong in ["", " ", "host/a?", "host/a,host/b", "host/%0a"] {
            assert!(wrong.parse::<RepositoryPattern>().is_err(), "{wrong:?}");
        }
    }

    #[test]
    fn a_narrower_rule_replaces_a_wider_one_and_rules_that_overlap_all_count() {
        let patterns = ["*", "host/team/*", "host/team/docs", "*/secret-*"].map(pattern);
        let deciding = |name| deciding(patterns.iter(), name);
        assert_eq!(deciding("elsewhere/app"), [0]);
        assert_eq!(deciding("host/team/app"), [1]);
        assert_eq!(deciding("host/team/docs"), [2]);
        assert_eq!(deciding("host/team/secret-keys"), [1, 3]);

        let clearance =
            Clearance(patterns.iter().cloned().zip([false, true, false, false]).collect());
        let allowed = ["host/team/app", "host/team/docs", "host/team/secret-keys", "host/app"];
        assert_eq!(allowed.map(|name| clearance.allows(name)), [true, false, false, false]);
    }
}
