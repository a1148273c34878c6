//! Whether a delivery's push has landed. Once a push may have begun, the child that delivers does
//! not end until a runner has looked at origin, however else it is stopped.

use crate::run::Conclusion;
use crate::{Delivered, DeliveryMode, Files, Run};

/// Only a run whose purpose is a delivery ever changes this.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct PushState {
    /// The commit to push, and its files.
    pub(crate) commit: Option<(Delivered, Files)>,
    stage: Stage,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum Stage {
    /// No push has begun, or the last is known not to have landed.
    #[default]
    NotLanded,
    /// The commit would have changed nothing.
    Needless,
    /// A runner was told to push, and has not said that it did.
    InDoubt,
    Landed,
}

impl PushState {
    pub(crate) fn is_in_doubt(&self) -> bool {
        self.stage == Stage::InDoubt
    }

    pub(crate) fn record_doubt(&mut self) {
        self.stage = Stage::InDoubt;
    }

    pub(crate) fn record_needless(&mut self) {
        self.stage = Stage::Needless;
    }

    pub(crate) fn record_miss(&mut self) {
        self.stage = Stage::NotLanded;
    }

    pub(crate) fn record_landing(&mut self, delivered: &Delivered) {
        self.stage = Stage::Landed;
        if let Some((commit, _)) = &mut self.commit {
            commit.clone_from(delivered);
        }
    }
}

impl Run {
    /// What has reached origin, whatever the run's own end.
    pub fn delivered(&self) -> Option<&Delivered> {
        if let Some(following) = &self.following {
            return Some(&following.delivered);
        } else if self.push.stage == Stage::Landed {
            return self.push.commit.as_ref().map(|(delivered, _)| delivered);
        }
        self.delivery_report()?.delivered.as_ref()
    }

    /// Whether doing the run's task again could deliver it twice.
    pub fn may_have_pushed(&self) -> bool {
        self.delivered().is_some() || self.is_push_in_doubt()
    }

    /// Whether this run, or a child that has ended, began a push whose fate it does not know.
    pub fn is_push_in_doubt(&self) -> bool {
        let children = self.forks.iter().flat_map(|fork| &fork.children);
        self.push.is_in_doubt()
            || children.filter_map(|child| child.report()).any(|report| report.is_push_in_doubt)
    }

    pub(crate) fn doubt_about_push(&self) -> Option<&'static str> {
        if self.push.is_in_doubt() { Some("its push may have landed") } else { None }
    }

    /// Whether the push is in doubt, or has landed without the pull request that was to follow.
    pub(crate) fn has_unfinished_push(&self) -> bool {
        self.is_push_in_doubt()
            || self.delivered().is_some_and(|delivered| !self.is_whole(delivered))
    }

    /// Whether `delivered` is all that this run's delivery, or that of its stories, was to do.
    pub(super) fn is_whole(&self, delivered: &Delivered) -> bool {
        let of_parent = self.plan.delivery_spec.as_ref().map(|spec| &spec.delivery);
        let mode = of_parent.or(self.plan.delivery.as_deref()).map(|delivery| delivery.mode);
        delivered.merged || delivered.pull_request.is_some() || mode == Some(DeliveryMode::Branch)
    }

    pub(crate) fn found_nothing_to_deliver(&self) -> bool {
        self.push.stage == Stage::Needless
            || self.delivery_report().is_some_and(|report| report.is_unchanged)
    }

    /// How a delivery ends after its look at origin. It was about to end as `settled`.
    pub(crate) fn conclusion_after_look(&self, settled: &Conclusion) -> Conclusion {
        let Some((commit @ Delivered { branch, tip, .. }, _)) = &self.push.commit else {
            return settled.clone();
        };
        let remark = match self.push.stage {
            Stage::Landed if self.is_whole(commit) => return Conclusion::SUCCESS,
            Stage::Landed => format!("The branch {branch} was pushed, and has no pull request"),
            Stage::InDoubt => format!(
                "Whether its push landed is unknown; look for {tip:.12} on the branch {branch} at origin"
            ),
            Stage::NotLanded | Stage::Needless => return settled.clone(),
        };
        let why = settled.why.as_ref().map(|why| format!("{}. ", why.trim_end_matches('.')));
        Conclusion::new(settled.disposition, why.unwrap_or_default() + &remark)
    }
}

#[cfg(test)]
mod tests {
    use crate::run::tests::*;

    #[test]
    fn a_cancel_after_a_push_gave_no_answer_waits_for_a_look_at_origin() {
        let interruptions: [fn(&mut Driver); 3] = [
            |child| _ = child.lose(),
            |child| _ = child.lose().feed(Input::Pause),
            |child| _ = child.report(limited(None), &[]),
        ];
        for interrupt in interruptions {
            for (look, is_merged, is_in_doubt) in [
                (got_to(true), true, false),
                (Outcome::default(), false, false),
                (failing(), false, true),
            ] {
                let (mut parent, mut child) = about_to_push(DeliveryMode::Merge);
                interrupt(&mut child);
                parent.feed(Input::Cancel);
                assert_eq!(child.feed(Input::Cancel).feed(Input::Pause).ending(), "unfinished");
                assert!(
                    matches!(child.assign().work, Work::Forge(task) if matches!(*task, ForgeTask::Confirm(..)))
                );

                let run = &parent.hear_of(child.report(look, &[])).run;
                assert_eq!(run.disposition(), Some(Disposition::Cancelled));
                assert_eq!(
                    run.delivered().map(|delivered| delivered.merged),
                    is_merged.then_some(true)
                );
                assert_eq!(
                    run.why().unwrap().contains("Whether its push landed is unknown"),
                    is_in_doubt
                );
                assert_eq!(run.may_have_pushed(), is_merged || is_in_doubt);
            }
        }
    }

    #[test]
    fn a_cancel_before_the_push_needs_no_look_and_a_second_one_does_without() {
        let (_, mut child) = about_to_push(DeliveryMode::Merge);
        assert_eq!(
            child.clone().feed(Input::Cancel).ending(),
            "cancelled: cancelled at `(publish)`"
        );
        child.lose().feed(Input::Cancel).feed(Input::Cancel);
        assert!(child.run.disposition().is_some() && child.run.is_push_in_doubt());
    }

    #[test]
    fn a_push_that_seemed_to_fail_is_reported_as_far_as_it_got() {
        for (mode, ending) in [
            (DeliveryMode::Branch, "succeeded"),
            (
                DeliveryMode::Pr,
                "failed: it passed, but its delivery did not finish: `(publish)` failed: no way. The branch hex/run was pushed, and has no pull request",
            ),
        ] {
            let (mut parent, mut child) = about_to_push(mode);
            parent.hear_of(child.report(failing(), &[]).report(got_to(false), &[]));
            assert_eq!(parent.ending(), ending);
            assert_eq!(parent.run.delivered().unwrap().branch, "hex/run");
        }
    }

    #[test]
    fn a_commit_that_has_become_empty_is_not_called_delivered() {
        let (mut parent, mut child) = about_to_push(DeliveryMode::Merge);
        child.report(target_moved(), &[]);
        parent.hear_of(child.report(Outcome { is_unchanged: true, ..Outcome::default() }, &[]));
        assert_eq!(parent.ending(), "succeeded");
        assert!(parent.run.is_unchanged() && parent.run.delivered().is_none());
    }

    #[test]
    fn a_target_that_has_moved_is_merged_anew_however_the_runner_says_so() {
        let as_verdict = Outcome { verdict: Some("moved".to_owned()), ..got_to(false) };
        for outcome in [target_moved(), as_verdict] {
            let (_, mut child) = about_to_push(DeliveryMode::Merge);
            let run = &child.report(outcome, &[]).run;
            assert_eq!(
                (run.attempt_kind(), run.may_have_pushed()),
                (Some(AttemptKind::Commit), false)
            );
        }
    }
}
