//! Each kind of news: who may hear it, under which topics, and in which words.

use std::collections::BTreeSet;

use hexfleet_kernel::delivery::Delivered;
use hexfleet_kernel::run::Disposition;
use hexfleet_kernel::{Alias, Day, Person, Timestamp, text};
use hexfleet_protocol::api::batches::Counts;
use hexfleet_protocol::api::channels::Topic;
use hexfleet_protocol::view::remedy::WayOn;
use serde_json::{Value, json};
use uuid::Uuid;

use super::message::{Link, Message};

/// A gathered message quotes so many of a batch's questions.
pub(super) const MAX_QUOTED: usize = 10;

pub(super) struct News {
    /// The same news has the same id, however often it is found.
    pub(super) id: Uuid,
    pub(super) at: Timestamp,
    /// Whose own channels hear it.
    pub(super) owner: Person,
    /// A team's channel hears it only if it may read all of these.
    pub(super) repositories: BTreeSet<String>,
    pub(super) what: Occurrence,
}

pub(super) enum Occurrence {
    RunEnded {
        run: RunFacts,
        disposition: Disposition,
        /// What the headline says, where the disposition alone would mislead.
        upshot: Option<&'static str>,
        why: Option<String>,
    },
    /// `root` is present if the run is a child.
    RunNeedsPerson {
        run: RunFacts,
        root: Option<String>,
        need: Need,
        question: String,
    },
    BatchEnded {
        batch: BatchFacts,
        counts: Counts,
        is_cancelled: bool,
        pulls: Vec<Delivered>,
    },
    BatchPaused {
        batch: BatchFacts,
        why: String,
    },
    BatchSpent {
        batch: BatchFacts,
        why: String,
    },
    /// Each run that waits for a person, with what it asks.
    BatchAsks {
        batch: BatchFacts,
        questions: Vec<(Alias, String)>,
    },
    DaySpent {
        day: Day,
        why: String,
    },
    /// No run tells of it, since it has none.
    TriggerCouldNotStart {
        trigger: String,
        why: String,
    },
    TriggerPaused {
        trigger: String,
        why: String,
    },
}

#[derive(Clone, Copy)]
pub(super) enum Need {
    Answer,
    LastLook,
    Trust,
}

pub(super) struct RunFacts {
    pub(super) alias: Alias,
    pub(super) title: Option<String>,
    pub(super) delivered: Option<Delivered>,
    pub(super) next: Vec<WayOn>,
    /// As the operator's webhook has it.
    pub(super) data: Value,
}

pub(super) struct BatchFacts {
    pub(super) alias: Alias,
    pub(super) data: Value,
}

/// Who reads a message.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reader {
    Owner,
    /// With `is_limited`, access rules hide some runs from it.
    Team {
        is_limited: bool,
    },
}

impl Occurrence {
    /// A channel hears it if it has asked for any of these.
    pub(super) fn topics(&self) -> &'static [Topic] {
        match self {
            Self::RunEnded { disposition: Disposition::BudgetExhausted, .. } => {
                &[Topic::Ending, Topic::Budget]
            }
            Self::RunEnded { .. } | Self::BatchEnded { .. } | Self::TriggerCouldNotStart { .. } => {
                &[Topic::Ending]
            }
            Self::RunNeedsPerson { .. } | Self::BatchAsks { .. } => &[Topic::Question],
            // Whoever waits to hear of an ending would otherwise wait for ever.
            Self::BatchPaused { .. } | Self::TriggerPaused { .. } => {
                &[Topic::Ending, Topic::Question]
            }
            Self::BatchSpent { .. } | Self::DaySpent { .. } => &[Topic::Budget],
        }
    }
}

impl News {
    /// `board` is where browsers reach that, if the coordinator knows.
    pub(super) fn message(&self, reader: Reader, board: Option<&str>) -> Message {
        let whose = match reader {
            Reader::Owner => "Your".to_owned(),
            Reader::Team { .. } => format!("{}'s", self.owner),
        };
        let draft = Draft { at: self.at, board };
        let message = match &self.what {
            Occurrence::RunEnded { run, disposition, upshot, why } => {
                let headline =
                    format!("{whose} run {} {}", run.alias, upshot.unwrap_or(ending(*disposition)));
                let delivered = run.delivered.as_ref().map(|done| format!("Delivered: {done}"));
                let said = text::paragraphs(why.iter().cloned().chain(delivered));
                draft.of_run("run.finished", run, headline, said)
            }
            Occurrence::RunNeedsPerson { run, root, need, question } => {
                let need = match need {
                    Need::Answer => "has a question",
                    Need::LastLook => "waits for a last look",
                    Need::Trust => "is paused for lack of trust",
                };
                let headline = match root {
                    Some(root) => format!("{whose} run {root} {need}, in its child {}", run.alias),
                    None => format!("{whose} run {} {need}", run.alias),
                };
                draft.of_run("run.needs_person", run, headline, question.clone())
            }
            Occurrence::BatchEnded { batch, counts, is_cancelled, pulls } => {
                let ended = if *is_cancelled { "was cancelled" } else { "has ended" };
                let headline = format!("{whose} batch {} {ended}: {}", batch.alias, tally(counts));
                let detail = match counts.failed {
                    0 => String::new(),
                    _ => format!("hexfleet batch status {}", batch.alias),
                };
                let mut message = draft.of_batch("batch.finished", batch, headline, detail);
                message.links.extend(pulls.iter().filter_map(pull_link));
                message.data["counts"] = json!(counts);
                message.data["cancelled"] = json!(is_cancelled);
                message
            }
            Occurrence::BatchPaused { batch, why } => {
                let headline = format!("{whose} batch {} has paused itself", batch.alias);
                let detail =
                    format!("{}\n\nhexfleet batch resume {}", text::sentence(why), batch.alias);
                draft.of_batch("batch.needs_person", batch, headline, detail)
            }
            Occurrence::BatchSpent { batch, why } => {
                let headline = format!("{whose} batch {} has spent its budget", batch.alias);
                let raise =
                    format!("hexfleet batch resume {} --batch-budget KEY=VALUE", batch.alias);
                let detail = format!("{}\n\n{raise}", text::sentence(why));
                draft.of_batch("batch.out_of_budget", batch, headline, detail)
            }
            Occurrence::BatchAsks { batch, questions } => {
                let waiting = match questions.len() {
                    1 => "1 run that waits".to_owned(),
                    count => format!("{count} runs that wait"),
                };
                let headline = format!("{whose} batch {} has {waiting} for a person", batch.alias);
                let quoted = questions.iter().take(MAX_QUOTED);
                let mut lines =
                    Vec::from_iter(quoted.clone().map(|(run, asks)| format!("{run}: {asks}")));
                if questions.len() > MAX_QUOTED {
                    lines.push(format!("and {} more", questions.len() - MAX_QUOTED));
                }
                let mut message =
                    draft.of_batch("batch.questions", batch, headline, lines.join("\n"));
                message.data["waiting"] = json!(questions.len());
                message.data["questions"] =
                    quoted.map(|(run, asks)| json!({ "run_id": run, "question": asks })).collect();
                message
            }
            Occurrence::DaySpent { day, why } => {
                // The sum also counts what was spent on runs that are hidden.
                let why = Some(why).filter(|_| reader != Reader::Team { is_limited: true });
                let headline = format!("{whose} daily budget is spent");
                let remedy = format!(
                    "Agents wait until midnight UTC, or until an admin raises it with: hexfleet pool set {} --daily-budget KEY=VALUE",
                    self.owner
                );
                let detail = text::paragraphs(
                    why.map(|why| text::sentence(why)).into_iter().chain([remedy]),
                );
                let data = json!({ "owner": self.owner, "day": day, "why": why });
                draft.finish("person.out_of_budget", headline, detail, "/pool", data)
            }
            Occurrence::TriggerCouldNotStart { trigger, why } => {
                let headline = format!("{whose} trigger {trigger} could not start a run");
                let detail = format!("{}\n\nhexfleet trigger show {trigger}", text::sentence(why));
                let data = json!({ "owner": self.owner, "trigger": trigger, "why": why });
                draft.finish("trigger.failed", headline, detail, "/", data)
            }
            Occurrence::TriggerPaused { trigger, why } => {
                let headline = format!("{whose} trigger {trigger} has paused itself");
                let detail =
                    format!("{}\n\nhexfleet trigger resume {trigger}", text::sentence(why));
                let data = json!({ "owner": self.owner, "trigger": trigger, "why": why });
                draft.finish("trigger.paused", headline, detail, "/", data)
            }
        };
        message.shortened()
    }
}

/// What `notify test` sends.
pub(super) fn test_message(by: &Person, at: Timestamp, board: Option<&str>) -> Message {
    let headline = format!("This is a test of hexfleet's notifications, sent by {by}");
    Draft { at, board }.finish("test", headline, String::new(), "/", json!({ "by": by }))
}

/// What all messages about one piece of news have in common.
struct Draft<'a> {
    at: Timestamp,
    board: Option<&'a str>,
}

impl Draft<'_> {
    /// `page` is the path of the board's page about it.
    fn finish(
        self,
        kind: &str,
        headline: String,
        detail: String,
        page: &str,
        data: Value,
    ) -> Message {
        let link =
            self.board.and_then(|board| Link::new("Board".to_owned(), &format!("{board}{page}")));
        let links = Vec::from_iter(link);
        Message { kind: kind.to_owned(), at: self.at, headline, detail, links, data }
    }

    fn of_run(self, kind: &str, run: &RunFacts, headline: String, said: String) -> Message {
        let commands = Vec::from_iter(run.next.iter().take(4).map(|way| way.command.as_str()));
        let task = run.title.as_ref().map(|title| format!("Task: {title}"));
        let detail = text::paragraphs(task.into_iter().chain([said, commands.join("\n")]));
        let page = format!("/runs/{}", run.alias);
        let mut message = self.finish(kind, headline, detail, &page, run.data.clone());
        message.links.extend(run.delivered.as_ref().and_then(pull_link));
        message
    }

    fn of_batch(self, kind: &str, batch: &BatchFacts, headline: String, detail: String) -> Message {
        let page = format!("/batches/{}", batch.alias);
        self.finish(kind, headline, detail, &page, batch.data.clone())
    }
}

fn pull_link(delivered: &Delivered) -> Option<Link> {
    let pull = delivered.pull_request.as_ref()?;
    Link::new(format!("Pull request {}", pull.number), &pull.url)
}

fn ending(disposition: Disposition) -> &'static str {
    match disposition {
        Disposition::Succeeded => "has succeeded",
        Disposition::Failed => "has failed",
        Disposition::TimedOut => "has timed out",
        Disposition::BudgetExhausted => "was stopped by its budget",
        Disposition::Cancelled => "was cancelled",
    }
}

fn tally(counts: &Counts) -> String {
    let others =
        [(counts.failed, "failed"), (counts.cancelled, "cancelled"), (counts.merged, "merged")];
    let others = others.iter().filter(|(count, _)| *count > 0);
    let others: String = others.map(|(count, what)| format!(", {count} {what}")).collect();
    format!("{} of {} succeeded{others}", counts.succeeded, counts.total)
}

#[cfg(test)]
mod tests {
    use hexfleet_kernel::GitId;
    use hexfleet_kernel::delivery::PullRequest;
    use hexfleet_protocol::api::channels::Format;

    use super::*;

    const TEAM: Reader = Reader::Team { is_limited: false };

    fn in_slack(what: Occurrence, reader: Reader) -> String {
        let (owner, repositories) = ("ann".parse().unwrap(), BTreeSet::new());
        let news = News { id: Uuid::nil(), at: Timestamp(0), owner, repositories, what };
        let body = news.message(reader, Some("https://f.example/hex")).body(Format::Slack);
        body.parse::<Value>().unwrap()["text"].as_str().unwrap().to_owned()
    }

    #[test]
    fn an_ending_links_to_the_board_and_the_pull_request() {
        let commit: GitId = "a".repeat(40).parse().unwrap();
        let delivered = Delivered {
            pull_request: Some(PullRequest::new(7, "https://git.example/pulls/7".to_owned())),
            ..Delivered::new("hex/r".to_owned(), commit.clone(), commit, "main".to_owned())
        };
        let run = RunFacts {
            alias: "2027-01-01-r".parse().unwrap(),
            title: Some("Fix it".to_owned()),
            delivered: Some(delivered),
            next: Vec::new(),
            data: json!({}),
        };
        let told = in_slack(
            Occurrence::RunEnded {
                run,
                disposition: Disposition::Succeeded,
                upshot: None,
                why: None,
            },
            TEAM,
        );
        assert!(
            told.starts_with("ann's run 2027-01-01-r has succeeded\n```\nTask: Fix it\n"),
            "{told}"
        );
        let links = "<https://f.example/hex/runs/2027-01-01-r|Board> · <https://git.example/pulls/7|Pull request 7>";
        assert!(told.ends_with(links), "{told}");
    }

    #[test]
    fn a_paused_trigger_says_why_and_how_to_go_on() {
        let (trigger, why) = ("nightly".to_owned(), "its last 3 runs failed".to_owned());
        assert_eq!(
            in_slack(Occurrence::TriggerPaused { trigger, why }, Reader::Owner),
            "Your trigger nightly has paused itself\n```\nIts last 3 runs failed.\n\n\
             hexfleet trigger resume nightly\n```\n<https://f.example/hex/|Board>"
        );
    }

    #[test]
    fn a_team_that_may_not_see_every_run_is_not_told_what_they_cost() {
        let spent =
            || Occurrence::DaySpent { day: Timestamp(0).day(), why: "$9 was spent".to_owned() };
        assert!(in_slack(spent(), TEAM).contains("$9"));
        assert!(!in_slack(spent(), Reader::Team { is_limited: true }).contains("$9"));
    }
}
