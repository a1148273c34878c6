//! Where a run leaves its stories, and what a blocked one tells its issue.

use crate::run::Activity;
use crate::run::fork::Child;
use crate::{
    Delivered, Disposition, ForgeTask, Home, PullState, Purpose, Remote, Run, Story, StoryRow,
    StoryState, text,
};

impl Run {
    /// The stories that this run has taken on. One that it gave up is left out.
    pub fn stories(&self) -> Vec<StoryRow> {
        let mut rows = match self.purpose {
            Purpose::Drive => {
                self.plan.stories.values().map(|story| self.driven_row(story)).collect()
            }
            // A drive's child is in the rows of its drive.
            Purpose::Story if self.spec.lineage.is_some() => Vec::new(),
            Purpose::Story => self.plan.story.iter().map(|story| self.own_row(story)).collect(),
            Purpose::Work
            | Purpose::Delivery
            | Purpose::Repair
            | Purpose::Clone
            | Purpose::Baseline => Vec::new(),
        };
        rows.retain(|row| row.state != StoryState::Planned);
        rows
    }

    fn own_row(&self, story: &Story) -> StoryRow {
        let state = |ended| self.story_state(ended, self.delivered(), self.is_push_in_doubt());
        StoryRow {
            id: story.id.clone(),
            state: self.disposition().map_or(StoryState::Doing, state),
            run_id: Some(self.spec.alias.clone()),
            why: self.why().map(str::to_owned),
            explanation: self.explanation(),
            feedback: self.last_feedback(),
            delivered: self.delivered().cloned(),
            project: story.project(&self.spec.prefix).map(str::to_owned),
        }
    }

    fn driven_row(&self, story: &Story) -> StoryRow {
        let child = self.forks.last().and_then(|fork| fork.child(&story.id));
        let report = child.and_then(Child::report);
        let state = match report {
            Some(ended) => self.story_state(
                ended.disposition,
                ended.delivered.as_ref(),
                ended.is_push_in_doubt,
            ),
            None if self.disposition().is_none() => StoryState::Doing,
            None => StoryState::Planned,
        };
        let followed = || child?.wait()?.follows.as_deref().cloned();
        let open = child.and_then(Child::run).map(|run| run.alias.clone());
        StoryRow {
            id: story.id.clone(),
            state,
            run_id: report.and_then(|report| report.run.clone()).or(open),
            why: report.and_then(|report| report.why.clone()),
            explanation: report.and_then(|report| report.explanation.clone()),
            feedback: report.and_then(|report| report.feedback.clone()),
            delivered: report.and_then(|report| report.delivered.clone()).or_else(followed),
            project: story.project(&self.spec.prefix).map(str::to_owned),
        }
    }

    /// A cancellation may come too late for the push. The story must then not be planned again.
    fn story_state(
        &self,
        ended: Disposition,
        delivered: Option<&Delivered>,
        is_in_doubt: bool,
    ) -> StoryState {
        match delivered {
            Some(Delivered { state: Some(PullState::Closed), .. }) => StoryState::Blocked,
            Some(delivered) if self.is_whole(delivered) => StoryState::Done,
            Some(_) => StoryState::Blocked,
            None if is_in_doubt => StoryState::Blocked,
            None => state_after(ended),
        }
    }

    /// No agent decides which stories are done.
    pub(super) fn objection_to_backlog_edits(&self) -> Option<String> {
        let (Purpose::Story | Purpose::Repair) = self.purpose else { return None };
        let (story, prefix) = (self.plan.story.as_ref()?, &self.spec.prefix);
        let folders = [Story::FOLDER, story.folder()].map(|folder| format!("{prefix}{folder}/"));
        // Backlog.md tells agents to keep notes in their own task, and the delivery replaces that file.
        let own = story
            .done_file()
            .filter(|_| story.folder() != Story::FOLDER)
            .map(|(path, _)| format!("{prefix}{path}"));
        let is_story = |path: &String| {
            folders.iter().any(|folder| path.starts_with(folder)) && own.as_ref() != Some(path)
        };
        let stories =
            text::listed(self.evidence.net_changes().map(|change| change.path).filter(is_story))?;
        Some(format!("it changed {stories}, and the backlog is no part of a story's work"))
    }

    /// The repository and number of the issue that this run works on.
    pub(super) fn issue(&self) -> Option<(&Remote, u64)> {
        match &self.plan.story.as_ref()?.home {
            Home::Issue { remote, number } => Some((remote, *number)),
            Home::File { .. } => None,
        }
    }

    pub(super) fn issue_to_close(&self) -> Option<u64> {
        self.issue().map(|(_, number)| number).or(self.plan.closes)
    }

    pub(crate) fn must_tell_issue(&self, ending: Disposition) -> bool {
        let is_still_open = self
            .following
            .as_ref()
            .is_some_and(|following| following.delivered.open_pull().is_some());
        self.purpose == Purpose::Story
            && self.issue().is_some()
            && state_after(ending) == StoryState::Blocked
            && !is_still_open
    }

    pub(crate) fn comment_task(&self) -> Option<ForgeTask> {
        let Activity::Notifying(conclusion) = &self.activity else { return None };
        let (remote, issue) = self.issue()?;
        let why = self.explain(conclusion.why.as_deref().unwrap_or_default());
        Some(ForgeTask::ReportBlocked {
            remote: remote.clone(),
            issue,
            why,
            feedback: self.trail(),
        })
    }
}

fn state_after(disposition: Disposition) -> StoryState {
    match disposition {
        Disposition::Succeeded => StoryState::Done,
        Disposition::Cancelled => StoryState::Planned,
        Disposition::Failed | Disposition::TimedOut | Disposition::BudgetExhausted => {
            StoryState::Blocked
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::run::tests::*;

    #[test]
    fn a_story_that_only_leaves_notes_is_blocked_and_belongs_to_its_project() {
        let home = Home::File { path: "s.md".to_owned(), done: String::new() };
        let story = Story { id: "s".into(), title: "S".to_owned(), text: "Go.".to_owned(), home };
        let graph = "{name: g, entry: a, nodes: {end: {terminal: succeeded}, a: {spawn: {graph: child, each: [{id: s}], merge: false}, on: {passed: end}}}}";
        let plan = Plan {
            stories: [("s".into(), story.clone().into())].into(),
            ..resolve(graph).unwrap()
        };
        let mut drive = Driver::of(plan, Place::Copy);
        let mut child = drive.child();
        child.report(said("I gave up."), &[(".hex/notes.md", Some(1))]);

        let [row] = &drive.hear_of(&child).run.stories()[..] else { panic!("one story") };
        assert_eq!(
            (row.state, row.why.as_deref()),
            (StoryState::Blocked, Some("it changed nothing"))
        );
        assert!(row.is_about(&story, "") && !row.is_about(&story, "web/"));
    }

    fn at_issue() -> Driver {
        let plan = delivering(ONE_AGENT, "", DeliveryMode::Branch);
        Driver::of(Plan { story: Some(issue_story(7).into()), ..plan }, Place::Copy)
    }

    #[test]
    fn a_blocked_story_tells_its_issue_and_ends_for_its_own_reason_however_that_goes() {
        let comments: [fn(&mut Driver); 3] = [
            |story| _ = story.report(Outcome::default(), &[]),
            |story| _ = story.report(Outcome::ended(End::TimedOut), &[]),
            |story| _ = story.lose().feed(Input::Cancel),
        ];
        for comment in comments {
            let mut story = at_issue();
            assert_eq!(story.report(failing(), &[]).run.attempt_kind(), Some(AttemptKind::Comment));
            assert_eq!(story.run.stories()[0].state, StoryState::Doing);
            comment(&mut story);
            assert_eq!(story.ending(), "failed: `a` failed: no way");
            assert_eq!(story.run.stories()[0].state, StoryState::Blocked);
        }
    }

    #[test]
    fn a_cancelled_story_is_planned_again_and_tells_nobody() {
        let mut story = at_issue();
        assert_eq!(story.feed(Input::Cancel).ending(), "cancelled: cancelled at `a`");
        assert_eq!(story.run.stories(), []);
    }

    #[test]
    fn a_story_that_edits_the_backlog_is_not_delivered() {
        let mut story = at_issue();
        story.report(said("Done."), &[("src", Some(1)), (".hex/backlog/other.md", Some(1))]);
        let ending = story.report(Outcome::default(), &[]).ending();
        assert!(ending.ends_with("the backlog is no part of a story's work"), "{ending}");
    }
}
