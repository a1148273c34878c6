//! `delivery` in config: how a team wants its branches, commits and pull requests to look.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::text;

const TOKENS: [&str; 6] = ["run", "title", "slug", "story", "issue", "graph"];
const SLUG_CHARS: usize = 40;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct DeliveryStyle {
    /// The branch's name, which must hold `{{run}}`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub branch: Option<String>,
    /// The pull request's title, and by default the commit's subject.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit_message: Option<String>,
    /// Open pull requests as drafts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub draft: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub labels: Option<Vec<String>>,
    /// People, or teams as `ORG/TEAM`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reviewers: Option<Vec<String>>,
    /// Sign commits with the ssh key in the secret GIT_SIGNING_KEY.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sign: Option<bool>,
}

/// What the tokens of a template stand for.
pub(crate) struct Names<'a> {
    pub(crate) run: &'a str,
    pub(crate) title: &'a str,
    pub(crate) story: &'a str,
    pub(crate) issue: &'a str,
    pub(crate) graph: &'a str,
}

impl DeliveryStyle {
    /// The secret that holds the private key.
    pub const SIGNING_KEY: &str = "GIT_SIGNING_KEY";

    pub fn is_default(&self) -> bool {
        *self == Self::default()
    }

    pub fn signs(&self) -> bool {
        self.sign == Some(true)
    }

    pub(crate) fn overlay(&mut self, higher: Self) {
        self.branch = higher.branch.or(self.branch.take());
        self.title = higher.title.or(self.title.take());
        self.commit_message = higher.commit_message.or(self.commit_message.take());
        self.draft = higher.draft.or(self.draft);
        self.labels = higher.labels.or(self.labels.take());
        self.reviewers = higher.reviewers.or(self.reviewers.take());
        self.sign = higher.sign.or(self.sign);
    }

    /// The first key that is wrong, and why.
    pub(crate) fn problem(&self) -> Option<(&'static str, String)> {
        let templates = [
            ("branch", &self.branch),
            ("title", &self.title),
            ("commit_message", &self.commit_message),
        ];
        for (key, template) in templates {
            let Some(template) = template else { continue };
            if template.trim().is_empty() {
                return Some((key, format!("`delivery.{key}` is empty; leave the key out")));
            }
            if let Some(unknown) = tokens_in(template).find(|token| !TOKENS.contains(token)) {
                let help = text::suggestion(unknown, TOKENS).unwrap_or_default();
                return Some((key, format!("`delivery.{key}` has no token `{unknown}`; {help}")));
            }
        }
        let branch = self.branch.as_ref()?;
        if tokens_in(branch).all(|token| token != "run") {
            let why = "`delivery.branch` must hold {{run}}, or two runs would push to one branch";
            return Some(("branch", why.to_owned()));
        }
        let sample = Names { run: "x", title: "x", story: "x", issue: "1", graph: "x" };
        let name = sample.fill(branch);
        if sample.branch(branch) != name {
            return Some((
                "branch",
                format!(
                    "`delivery.branch` gives {name:?}, which git takes for no branch; use letters, digits and `-_./`"
                ),
            ));
        }
        None
    }
}

fn tokens_in(template: &str) -> impl Iterator<Item = &str> {
    template.split("{{").skip(1).filter_map(|rest| Some(rest.split_once("}}")?.0.trim()))
}

impl Names<'_> {
    /// It goes through `template` once, so braces in a title stay text.
    pub(crate) fn fill(&self, template: &str) -> String {
        let mut parts = template.split("{{");
        let mut filled = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            match part.split_once("}}") {
                Some((token, rest)) => filled += &(self.value(token.trim()) + rest),
                None => filled += &format!("{{{{{part}"),
            }
        }
        filled.trim().to_owned()
    }

    fn value(&self, token: &str) -> String {
        match token {
            "run" => self.run.to_owned(),
            "title" => self.title.to_owned(),
            "slug" => {
                let slug = crate::Alias::slug(self.title).unwrap_or_default();
                slug.chars().take(SLUG_CHARS).collect::<String>().trim_end_matches('-').to_owned()
            }
            "story" => self.story.to_owned(),
            "issue" => self.issue.to_owned(),
            "graph" => self.graph.to_owned(),
            _ => String::new(),
        }
    }

    /// As [`Self::fill`], without what git forbids in a ref, or what an empty token has left.
    pub(crate) fn branch(&self, template: &str) -> String {
        let is_plain = |c: char| c.is_alphanumeric() || "-_./+#".contains(c);
        let filled = self.fill(template).replace(|c| !is_plain(c), "-").replace("..", "-");
        let parts =
            filled.split('/').map(|part| part.trim_matches(['-', '.']).replace(".lock", "-lock"));
        Vec::from_iter(parts.filter(|part| !part.is_empty())).join("/")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NAMES: Names<'_> =
        Names { run: "r-1", title: "Fix {{run}}: a..b?", story: "", issue: "", graph: "g" };

    #[test]
    fn a_title_is_text_and_a_branch_is_always_a_ref() {
        assert_eq!(NAMES.fill("feat({{ graph }}): {{title}} {{"), "feat(g): Fix {{run}}: a..b? {{");
        assert_eq!(NAMES.branch("bot/{{story}}/{{issue}}-{{slug}}-{{run}}"), "bot/fix-run-a-b-r-1");
        assert_eq!(NAMES.branch("{{title}}/{{run}}"), "Fix---run----a-b/r-1");
    }

    #[test]
    fn a_template_that_cannot_work_is_refused() {
        for (branch, why) in [
            ("main", "must hold {{run}}"),
            ("bot/{{rn}}", "did you mean `run`?"),
            ("my bot/{{run}}", "no branch"),
            (" ", "is empty"),
        ] {
            let style = DeliveryStyle { branch: Some(branch.to_owned()), ..Default::default() };
            assert!(style.problem().unwrap().1.contains(why), "{branch}");
        }
    }
}
