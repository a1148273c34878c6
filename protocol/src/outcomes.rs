//! What has become of the changes that runs have delivered. A finished run's journal gains no entry,
//! so the end of a pull request that nobody followed is stored apart, and laid over the run's views.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use hexfleet_kernel::delivery::{
    ChecksState, Delivered, DeliveryMode, Forges, PullState, Remote, StoryRow, StoryState,
};
use hexfleet_kernel::plan::Purpose;
use hexfleet_kernel::run::Poll;
use hexfleet_kernel::{GitId, Run, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::view::{RunRow, RunView};

/// A pull request that has stayed open for so long after its run is no longer asked about.
const LOOKED_FOR: Duration = Duration::from_secs(90 * 24 * 60 * 60);

/// A stored format: add to it, but change nothing.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PullEnding {
    /// As the run that opened it has it.
    pub url: String,
    /// `Open` takes an earlier ending back.
    pub state: PullState,
    /// Its last commit.
    pub head: Option<GitId>,
    /// A person has written on it, other than to approve.
    pub is_discussed: bool,
}

/// By each pull request's URL.
#[derive(Debug, Clone, Default)]
pub struct Endings(HashMap<String, PullEnding>);

impl Endings {
    pub fn add(&mut self, ending: PullEnding) {
        if ending.state == PullState::Open {
            self.0.remove(&ending.url);
        } else {
            self.0.insert(ending.url.clone(), ending);
        }
    }

    /// What to add, if `poll` of the pull request that `run` follows shows that it was reopened.
    pub fn reopening(&self, run: &Run, poll: &Poll) -> Option<PullEnding> {
        let ending = self.of(run.delivered()?)?;
        let is_open = poll.status.as_ref().is_ok_and(|status| !status.has_ended());
        is_open.then(|| PullEnding { state: PullState::Open, ..ending.clone() })
    }

    fn of(&self, delivered: &Delivered) -> Option<&PullEnding> {
        self.0.get(&delivered.open_pull()?.url)
    }

    pub fn update(&self, delivered: &mut Delivered) {
        if let Some(ending) = self.of(delivered) {
            delivered.set_state(ending.state);
        }
    }

    pub fn update_row(&self, row: &mut RunRow) {
        self.update_stories(&mut row.stories);
    }

    fn update_stories(&self, stories: &mut [StoryRow]) {
        for story in stories {
            let Some(delivered) = &mut story.delivered else { continue };
            self.update(delivered);
            if story.state == StoryState::Done && delivered.state == Some(PullState::Closed) {
                story.state = StoryState::Blocked;
                story.why = Some("its pull request was closed without being merged".to_owned());
            }
        }
    }

    /// A run that still follows its pull request knows better, since that may have been reopened.
    pub fn update_view(&self, view: &mut RunView) {
        if !view.is_live() || view.needs_answer {
            view.delivered.iter_mut().for_each(|delivered| self.update(delivered));
        }
        self.update_stories(&mut view.stories);
    }
}

/// A run that was to deliver. It is a part of the run's account, so it is a stored format.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Change {
    pub graph: String,
    pub mode: DeliveryMode,
    /// When the run last changed.
    pub at_ms: Timestamp,
    /// With its children's, and with estimates where an agent gave no price.
    pub micro_usd_by_model: BTreeMap<String, u64>,
    pub delivered: Option<Delivered>,
    /// The run is following its pull request now.
    #[serde(skip)]
    pub is_followed: bool,
    /// Absent unless the run has followed its pull request.
    pub checks: Option<ChecksState>,
    /// As far as the run itself has seen.
    pub is_touched: bool,
    /// What it takes to ask the forge. Both are empty unless the pull request was open.
    pub urls: Vec<Remote>,
    pub forges: Forges,
}

/// A pull request whose end is not known.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct OpenPull {
    pub number: u64,
    pub url: String,
    /// Those of its repository.
    pub urls: Vec<Remote>,
    /// The hosts that the run's owner has named.
    pub forges: Forges,
    pub since: Timestamp,
}

impl Change {
    /// Absent for a run that delivers nothing itself.
    pub fn of(run: &Run) -> Option<Self> {
        let plan = run.plan();
        let delivery = plan
            .delivery
            .as_ref()
            .filter(|_| matches!(plan.purpose(), Purpose::Work | Purpose::Story))?;
        let is_open = run.wants_poll()
            || run.delivered().is_some_and(|delivered| delivered.open_pull().is_some());
        let costs = run.spend().by_model.iter().map(|(model, spent)| {
            (
                model.clone(),
                spent.cost_micro_usd.saturating_add(spent.estimated.estimated_cost_micro_usd),
            )
        });
        let following = run.follow_view();
        Some(Self {
            graph: plan.graph.name.clone(),
            mode: delivery.mode,
            at_ms: run.updated_at(),
            micro_usd_by_model: costs.collect(),
            delivered: run.delivered().cloned(),
            is_followed: run.wants_poll(),
            checks: following.as_ref().and_then(|following| following.checks),
            // A follow-up is a person's doing.
            is_touched: following.is_some_and(|following| following.is_touched)
                || delivery.branch.is_some(),
            urls: if is_open { delivery.urls() } else { Vec::new() },
            forges: if is_open { plan.forges.clone() } else { Forges::new() },
        })
    }

    /// Whether its pull request is worth asking about.
    pub fn is_open(&self, endings: &Endings, now: Timestamp) -> bool {
        let is_open = |delivered: &Delivered| {
            delivered.open_pull().is_some() && endings.of(delivered).is_none()
        };
        self.is_followed
            || (self.delivered.as_ref().is_some_and(is_open) && now.since(self.at_ms) < LOOKED_FOR)
    }

    pub fn open_pull(&self, endings: &Endings, now: Timestamp) -> Option<OpenPull> {
        let pull = self.delivered.as_ref()?.open_pull().filter(|_| self.is_open(endings, now))?;
        Some(OpenPull {
            number: pull.number,
            url: pull.url.clone(),
            urls: self.urls.clone(),
            forges: self.forges.clone(),
            since: self.at_ms,
        })
    }

    /// Its delivery as it is now.
    pub fn delivered_now(&self, endings: &Endings) -> Option<Delivered> {
        let mut delivered = self.delivered.clone()?;
        if !self.is_followed {
            endings.update(&mut delivered);
        }
        Some(delivered)
    }
}

/// Of the pull requests and merges that runs have delivered. Runs that share a pull request make one change.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Outcomes {
    pub changes: u64,
    pub merged: u64,
    pub closed: u64,
    pub open: u64,
    /// Those that merged with no commit, comment or request for changes by a person.
    pub untouched: u64,
    /// `merged` as a part of `changes`, from 0 to 1. Absent if there is no change.
    pub merged_share: Option<f64>,
    /// The same for `untouched`.
    pub untouched_share: Option<f64>,
    /// Of all runs that were to open a pull request or to merge, whatever came of them.
    pub cost_micro_usd: u64,
    /// That, divided by `merged`.
    pub cost_per_merged_micro_usd: Option<u64>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct OutcomeReport {
    pub total: Outcomes,
    pub by_graph: BTreeMap<String, Outcomes>,
    /// A change counts for each model that has worked on it, with that model's own cost.
    pub by_model: BTreeMap<String, Outcomes>,
}

impl OutcomeReport {
    pub fn new<'a>(changes: impl IntoIterator<Item = &'a Change>, endings: &Endings) -> Self {
        let mut by_pull = BTreeMap::<_, Vec<&Change>>::new();
        for (place, change) in changes
            .into_iter()
            .enumerate()
            .filter(|(_, change)| change.mode != DeliveryMode::Branch)
        {
            let pull =
                change.delivered.as_ref().and_then(|delivered| delivered.pull_request.as_ref());
            by_pull.entry(pull.map(|pull| &pull.url).ok_or(place)).or_default().push(change);
        }
        let mut report = Self::default();
        for mut runs in by_pull.into_values() {
            runs.sort_by_key(|run| run.at_ms);
            let mut costs = BTreeMap::<_, u64>::new();
            for (model, cost) in runs.iter().flat_map(|run| &run.micro_usd_by_model) {
                let sum = costs.entry(model).or_default();
                *sum = sum.saturating_add(*cost);
            }
            let (fate, cost) =
                (fate_of(&runs, endings), costs.values().copied().fold(0, u64::saturating_add));
            report.total.add(fate, cost);
            report.by_graph.entry(runs[0].graph.clone()).or_default().add(fate, cost);
            for (model, cost) in costs {
                report.by_model.entry(model.clone()).or_default().add(fate, cost);
            }
        }
        report
    }
}

/// The state of the change that `runs` have made, and whether a person has touched it.
fn fate_of(runs: &[&Change], endings: &Endings) -> Option<(PullState, bool)> {
    let latest = runs.last()?;
    let delivered = latest.delivered.as_ref()?;
    let is_touched_since = endings.of(delivered).is_some_and(|ending| {
        ending.is_discussed || ending.head.as_ref().is_some_and(|head| *head != delivered.tip)
    });
    Some((
        latest.delivered_now(endings)?.state?,
        is_touched_since || runs.iter().any(|run| run.is_touched),
    ))
}

impl Outcomes {
    fn add(&mut self, fate: Option<(PullState, bool)>, cost: u64) {
        self.cost_micro_usd = self.cost_micro_usd.saturating_add(cost);
        if let Some((state, is_touched)) = fate {
            self.changes += 1;
            self.untouched += u64::from(state == PullState::Merged && !is_touched);
            *match state {
                PullState::Open => &mut self.open,
                PullState::Merged => &mut self.merged,
                PullState::Closed => &mut self.closed,
            } += 1;
            self.merged_share = Some(self.merged as f64 / self.changes as f64);
            self.untouched_share = Some(self.untouched as f64 / self.changes as f64);
        }
        self.cost_per_merged_micro_usd = self.cost_micro_usd.checked_div(self.merged);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn change(graph: &str, pull: Option<&str>, model: &str, cost: u64) -> Change {
        let id = "1".repeat(40);
        let delivered = pull.map(|url| {
            json!({ "branch": "b", "commit": id, "tip": id, "target": "main", "merged": false,
                "pull_request": { "number": 1, "url": url, "auto_merge": false } })
        });
        let change = json!({ "graph": graph, "mode": "pr", "at_ms": 0, "micro_usd_by_model": { model: cost },
            "delivered": delivered, "is_touched": false, "urls": [], "forges": {} });
        serde_json::from_value(change).unwrap()
    }

    #[test]
    fn a_story_is_blocked_once_its_pull_request_is_closed_without_a_merge() {
        for (state, expected) in
            [(PullState::Merged, StoryState::Done), (PullState::Closed, StoryState::Blocked)]
        {
            let mut endings = Endings::default();
            endings.add(PullEnding {
                url: "url".to_owned(),
                state,
                head: None,
                is_discussed: false,
            });
            let delivered = change("story", Some("url"), "any", 0).delivered;
            let story = json!({ "id": "one", "state": "done", "delivered": delivered });
            let mut stories = [serde_json::from_value::<StoryRow>(story).unwrap()];
            endings.update_stories(&mut stories);
            let [story] = stories;
            assert_eq!((story.state, story.delivered.unwrap().state), (expected, Some(state)));
            assert_eq!(story.why.is_some(), state == PullState::Closed);
        }
    }

    #[test]
    fn a_pull_request_counts_once_and_every_run_counts_for_its_cost() {
        let mut endings = Endings::default();
        for (url, state, head) in [
            ("alone", PullState::Merged, "1"),
            ("helped", PullState::Merged, "2"),
            ("lost", PullState::Closed, "1"),
        ] {
            endings.add(PullEnding {
                url: url.to_owned(),
                state,
                head: head.repeat(40).parse().ok(),
                is_discussed: false,
            });
        }
        let changes = [
            change("a", Some("alone"), "small", 1),
            change("a", Some("helped"), "small", 2),
            change("a", Some("helped"), "large", 4),
            change("b", Some("lost"), "large", 8),
            change("b", Some("waiting"), "large", 16),
            change("b", None, "large", 33),
        ];
        let OutcomeReport { total, by_graph, by_model } = OutcomeReport::new(&changes, &endings);
        assert_eq!(
            [total.changes, total.merged, total.closed, total.open, total.untouched],
            [4, 2, 1, 1, 1]
        );
        assert_eq!(
            (total.merged_share, total.untouched_share, total.cost_per_merged_micro_usd),
            (Some(0.5), Some(0.25), Some(32))
        );
        assert_eq!(
            (by_graph["a"].merged_share, by_graph["b"].cost_per_merged_micro_usd),
            (Some(1.0), None)
        );
        assert_eq!(
            (by_model["small"].cost_per_merged_micro_usd, by_model["large"].changes),
            (Some(1), 3)
        );
    }
}
