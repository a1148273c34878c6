//! Lists of runs, and finding one by name.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use hexfleet_kernel::delivery::{Story, StoryRow, StoryState};
use hexfleet_kernel::run::{Disposition, Passage};
use hexfleet_kernel::spend::Totals;
use hexfleet_kernel::{BatchId, NodeId, Person, Run, Timestamp, text};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Driving, Standing, status, waiting_for};
use crate::api::NewRun;

pub const PAGE_SIZE: usize = 200;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RunRow {
    pub run_id: String,
    pub graph: Option<String>,
    pub state: RunState,
    /// As in `status`, which tells paused from crashed.
    pub status: Option<String>,
    /// Live, but its driver has shown no sign of life for 30 s.
    pub hung: bool,
    pub disposition: Option<Disposition>,
    pub current: Option<NodeId>,
    pub attempts: u32,
    pub created_at_ms: Option<Timestamp>,
    pub updated_at_ms: Option<Timestamp>,
    pub error: Option<String>,
    #[serde(default)]
    pub owner: Option<Person>,
    #[serde(default)]
    pub batch: Option<BatchId>,
    /// The run that spawned it.
    #[serde(default)]
    pub parent: Option<String>,
    #[serde(default)]
    pub repository: Option<String>,
    /// The others that it touches, such as submodules.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub other_repositories: BTreeSet<String>,
    /// The stories that it drives.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stories: Vec<StoryRow>,
    #[serde(default)]
    pub standing: Standing,
    /// Its story's title, or the start of its prompt.
    #[serde(default)]
    pub title: Option<String>,
    /// In a line: its question, why it ended, where its work went, or where it is.
    #[serde(default)]
    pub detail: Option<String>,
    /// Includes the spend of the children that have ended.
    #[serde(default)]
    pub spend: Totals,
    /// The run has been removed, and this tells only of its stories. Only a list of stories has such rows.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub pruned: bool,
    /// As `detail` for a run that has ended, but in a person's terms.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub explanation: Option<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum RunState {
    Live,
    /// Paused or crashed.
    Interrupted,
    Finished,
    /// Its journal cannot be read.
    #[default]
    Error,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RunPage {
    pub runs: Vec<RunRow>,
    /// Give this as `after` for the next page. Absent on the last.
    pub next: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum LookupError {
    #[error("no run is called {0:?}; `hexfleet runs` lists them")]
    Unknown(String),
    #[error("{0:?} could be {1}; give more of the id")]
    Ambiguous(String, String),
    #[error("{0:?} is not the `next` of a page of runs")]
    BadCursor(String),
}

/// Why a run ended, in a line, with the words that led to that.
pub fn cause_in_brief(why: &str, feedback: Option<&str>) -> String {
    let said =
        feedback.map(|feedback| feedback.split_once('\n').map_or(feedback, |(_who, said)| said));
    text::gist_of_all([why].into_iter().chain(said))
}

fn detail(run: &Run, driving: &Driving) -> Option<String> {
    let Some(disposition) = run.disposition() else {
        let place = if run.wants_runner().is_some() { "Queued for" } else { "At" };
        return Some(match (run.question(), waiting_for(run, driving)) {
            (Some(question), _) => {
                // What it quotes as JSON is for the run's own page to set out.
                let passages = Passage::all_in(&question).into_iter().map(Passage::text);
                text::gist_of_all(passages.filter(|text| !text.starts_with(['[', '{'])))
            }
            (None, Some(what)) => text::gist(&format!("It waits for {what}")),
            (None, None) => format!("{place} `{}`", run.current()),
        });
    };
    let is_blocked = Standing::after(disposition) == Standing::Blocked;
    let feedback = if is_blocked { run.last_feedback() } else { None };
    match run.why() {
        Some(why) => Some(cause_in_brief(why, feedback.as_deref())),
        None if run.is_unchanged() && run.plan().delivery.is_some() => {
            Some("It changed nothing, so nothing was delivered".to_owned())
        }
        None => run.delivered().map(|delivered| text::gist(&format!("Delivered: {delivered}"))),
    }
}

impl RunRow {
    pub fn new(run: &Run, driving: &Driving) -> Self {
        let driving = driving.of(run);
        let state = match run.disposition() {
            Some(_) => RunState::Finished,
            None if run.is_paused() || *driving == Driving::Crashed => RunState::Interrupted,
            None => RunState::Live,
        };
        Self {
            run_id: run.spec().alias.to_string(),
            graph: Some(run.plan().graph.name.clone()),
            state,
            status: Some(status(run, driving)),
            hung: false,
            disposition: run.disposition(),
            current: Some(run.current().clone()),
            attempts: run.attempts(),
            created_at_ms: Some(run.created_at()),
            updated_at_ms: Some(run.updated_at()),
            error: None,
            owner: run.spec().metadata.owner.clone(),
            batch: run.spec().metadata.batch.map(|position| position.id),
            parent: super::parent_of(run),
            repository: run.spec().metadata.repository.clone(),
            other_repositories: run.spec().metadata.completed_by(run.plan()).other_repositories,
            stories: run.stories(),
            standing: Standing::of_run(run, driving),
            title: run.plan().title(),
            detail: detail(run, driving),
            spend: run.spend().total,
            pruned: false,
            explanation: run.explanation().map(|told| text::gist_of_all([told.as_str()])),
        }
    }

    /// What is kept of the row once its run is removed. Absent if it has no stories.
    pub fn once_pruned(&self) -> Option<Self> {
        if self.stories.is_empty() {
            return None;
        }
        let stories =
            self.stories.iter().map(|story| StoryRow { run_id: None, ..story.clone() }).collect();
        Some(Self { stories, pruned: true, ..self.clone() })
    }

    pub fn unreadable(run_id: String, error: String) -> Self {
        Self { run_id, error: Some(error), standing: Standing::Blocked, ..Self::default() }
    }

    /// The row that `name` means: a whole id, `last`, or a part of exactly one id. No child is `last`.
    pub fn find<'a>(
        name: &str,
        rows: impl Iterator<Item = &'a Self> + Clone,
    ) -> Result<&'a Self, LookupError> {
        let unknown = || LookupError::Unknown(name.to_owned());
        if name == "last" {
            return rows
                .filter(|row| row.parent.is_none())
                .max_by_key(|row| (row.created_at_ms, &row.run_id))
                .ok_or_else(unknown);
        }
        if let Some(exact) = rows.clone().find(|row| row.run_id == name) {
            return Ok(exact);
        }
        let mut matches: Vec<_> =
            rows.filter(|row| !name.is_empty() && row.run_id.contains(name)).collect();
        // A run's whole name would otherwise be of no use beside a longer one.
        let is_named = |row: &&Self| row.run_id.get("YYYY-MM-DD-".len()..) == Some(name);
        if matches.iter().any(is_named) {
            matches.retain(is_named);
        }
        match matches[..] {
            [] => Err(unknown()),
            [only] => Ok(only),
            _ => Err(LookupError::Ambiguous(
                name.to_owned(),
                text::some_of(matches.iter().map(|row| &row.run_id)),
            )),
        }
    }

    /// Whether it keeps `new` from having `story`.
    pub fn holds_story(&self, new: &NewRun, story: &Story) -> bool {
        let is_held = |state| {
            state == StoryState::Doing || (state == StoryState::Done && !new.may_redo_story())
        };
        self.repository == new.metadata.repository
            && self.stories.iter().any(|row| row.is_about(story, &new.prefix) && is_held(row.state))
    }

    /// Lists are in this order.
    pub fn position(&self) -> (Reverse<u64>, &str) {
        (Reverse(self.updated_at_ms.map_or(0, |at| at.0)), &self.run_id)
    }
}

impl RunPage {
    /// The position of the last row of the page whose `next` is `cursor`.
    pub fn position_after(cursor: &str) -> Result<(Reverse<u64>, &str), LookupError> {
        let parsed =
            cursor.split_once('.').and_then(|(at, id)| Some((Reverse(at.parse().ok()?), id)));
        parsed.ok_or_else(|| LookupError::BadCursor(cursor.to_owned()))
    }

    /// Latest activity first.
    pub fn new<'a>(
        rows: impl Iterator<Item = &'a RunRow>,
        after: Option<&str>,
    ) -> Result<Self, LookupError> {
        let after = after.map(Self::position_after).transpose()?;
        let mut rows: Vec<_> = rows.filter(|row| Some(row.position()) > after).collect();
        rows.sort_unstable_by_key(|row| row.position());

        let mut next = None;
        if rows.len() > PAGE_SIZE {
            let (Reverse(at), id) = rows[PAGE_SIZE - 1].position();
            next = Some(format!("{at}.{id}"));
        }
        Ok(Self { runs: rows.into_iter().take(PAGE_SIZE).cloned().collect(), next })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row(id: &str, at: u64) -> RunRow {
        let at = Some(Timestamp(at));
        RunRow {
            created_at_ms: at,
            updated_at_ms: at,
            ..RunRow::unreadable(id.to_owned(), String::new())
        }
    }

    #[test]
    fn pages_cover_every_run_once_even_when_times_tie() {
        let rows: Vec<_> = (0..400).map(|n| row(&format!("run-{n:03}"), 1000 - n / 7)).collect();
        let first = RunPage::new(rows.iter().rev(), None).unwrap();
        let second = RunPage::new(rows.iter().rev(), first.next.as_deref()).unwrap();
        assert_eq!((first.runs.len(), &second.next), (200, &None));
        assert_eq!([first.runs, second.runs].concat(), rows);
        assert!(RunPage::new(rows.iter(), Some("page two")).is_err());
    }

    #[test]
    fn an_exact_id_wins_over_the_ids_that_contain_it() {
        let rows = [row("x-fix", 1), row("x-fix-2", 3), row("x-other", 2)];
        let find = |name| RunRow::find(name, rows.iter()).map(|row| row.run_id.as_str());
        assert_eq!(find("x-fix"), Ok("x-fix"));
        assert_eq!(find("oth"), Ok("x-other"));
        assert_eq!(find("last"), Ok("x-fix-2"));
        assert!(matches!(find("fix"), Err(LookupError::Ambiguous(..))));
        assert!(matches!(find(""), Err(LookupError::Unknown(_))));
    }
}
