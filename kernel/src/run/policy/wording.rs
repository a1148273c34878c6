//! The name of a delivery's branch, its title and its commit's message.

use crate::delivery::Names;
use crate::{CaughtUp, Delivery, Repair, Run, text};

const TITLE_CHARS: usize = 72;
/// The least that any forge takes.
const MAX_TITLE_CHARS: usize = 240;

pub(super) struct Wording {
    pub(super) branch: String,
    pub(super) title: String,
    pub(super) commit_message: String,
}

impl Run {
    pub(super) fn wording(&self, delivery: &Delivery) -> Wording {
        let run = self.spec.alias.as_str();
        let subject = match &self.plan.repair {
            Some(repair) => self.subject_of_repair(repair, delivery),
            None => self.plan.title().unwrap_or_else(|| run.to_owned()),
        };
        let subject: String = subject.chars().take(TITLE_CHARS).collect();
        let issue = self.issue_to_close().map(|number| number.to_string());
        let names = Names {
            run,
            title: &subject,
            story: self.plan.story.as_ref().map_or("", |story| story.id.as_str()),
            issue: issue.as_deref().unwrap_or_default(),
            graph: &self.plan.graph.name,
        };
        let style = &delivery.style;
        let filled = |template: &Option<String>| {
            template.as_ref().map(|template| names.fill(template)).filter(|text| !text.is_empty())
        };
        let title = filled(&style.title).unwrap_or_else(|| subject.clone());
        let title: String =
            title.replace(['\n', '\r'], " ").chars().take(MAX_TITLE_CHARS).collect();
        let closes = issue.as_ref().filter(|_| self.plan.repair.is_none());
        let commit_message = text::paragraphs([
            filled(&style.commit_message).unwrap_or_else(|| title.clone()),
            closes.map(|number| format!("Closes #{number}")).unwrap_or_default(),
            format!("Hexfleet-Run: {run}"),
        ]);
        let own_branch = || names.branch(style.branch.as_deref().unwrap_or("hex/{{run}}"));
        Wording {
            branch: delivery.branch.clone().unwrap_or_else(own_branch),
            title,
            commit_message,
        }
    }

    /// It holds no text from the forge, which could close an issue or skip CI.
    fn subject_of_repair(&self, repair: &Repair, delivery: &Delivery) -> String {
        if let Some(CaughtUp { target: Some(_), .. }) = self.caught_up.as_deref() {
            return format!("Merge {}", delivery.remote.reference());
        }
        match (repair.checks.is_empty(), repair.requests.is_empty()) {
            (false, false) => "Fix the failed checks, and address the review",
            (false, true) => "Fix the failed checks",
            (true, false) => "Address the review",
            (true, true) => "Follow up on the pull request",
        }
        .to_owned()
    }
}

#[cfg(test)]
mod tests {
    use crate::run::tests::*;

    fn spec_with(style: Value) -> DeliverySpec {
        let style = serde_json::from_value(style).unwrap();
        let mut plan = Plan { story: Some(issue_story(7).into()), ..plan_of(ONE_AGENT, "") };
        plan.deliver(Delivery { style, ..Delivery::new(DeliveryMode::Pr, origin()) }, &[]).unwrap();
        let child =
            Driver::of(plan, Place::Copy).report(said("Done."), &[("src", Some(1))]).child();
        DeliverySpec::clone(child.run.plan().delivery_spec.as_ref().unwrap())
    }

    #[test]
    fn templates_name_the_branch_the_title_and_the_commit() {
        let DeliverySpec { branch, title, commit_message, .. } = spec_with(json!({}));
        assert_eq!(
            [branch, title, commit_message],
            ["hex/run", "S", "S\n\nCloses #7\n\nHexfleet-Run: run"]
        );

        let style = json!({ "branch": "bot/{{issue}}-{{run}}", "title": "feat: {{title}}" });
        let DeliverySpec { branch, title, commit_message, .. } = spec_with(style);
        assert_eq!([branch, title], ["bot/7-run", "feat: S"]);
        assert!(commit_message.starts_with("feat: S\n\nCloses #7"));

        let message =
            spec_with(json!({ "commit_message": "[{{story}}] {{title}}\n\nBy {{graph}}" }))
                .commit_message;
        assert_eq!(message, "[7] S\n\nBy g\n\nCloses #7\n\nHexfleet-Run: run");
    }
}
