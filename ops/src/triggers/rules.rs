//! Checks a trigger's keys, and gives them their defaults.

use std::fmt;
use std::num::NonZeroU32;
use std::time::Duration;

use hexfleet_kernel::delivery::Remote;
use hexfleet_kernel::text;
use hexfleet_protocol::api::launches::Deliver;
use hexfleet_protocol::api::triggers::{On, Overlap, TriggerSpec};

use super::{Occasion, Order, Schedule, prompt};

const RUNS_A_DAY: u32 = 50;
const MOST_RUNS_A_DAY: u32 = 10_000;
const POLL: Duration = Duration::from_secs(30);
const SHORTEST_POLL: Duration = Duration::from_secs(1);
const LONGEST_POLL: Duration = Duration::from_secs(24 * 60 * 60);

/// What is wrong with a trigger, and the keys that lead there.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{why}")]
pub struct Mistake {
    pub key: &'static [&'static str],
    pub why: String,
}

impl Mistake {
    pub(super) fn at(key: &'static [&'static str], why: impl ToString) -> Self {
        Self { key, why: why.to_string() }
    }
}

#[derive(Debug, Clone)]
pub enum When {
    Time(Schedule),
    Label(String),
    Comment(String),
    PullOpened,
    CheckFailed(String),
    Webhook,
}

#[derive(Debug, Clone)]
pub struct Rules {
    pub when: When,
    pub overlap: Overlap,
    pub max_per_day: u32,
    pub poll: Duration,
}

impl Rules {
    pub fn of(spec: &TriggerSpec) -> Result<Self, Mistake> {
        let when = When::of(&spec.on)?;
        check_repositories(spec, &when)?;
        check_work(spec, &when)?;
        prompt::check_fields(spec.prompt.as_deref().unwrap_or_default(), &when)?;
        let launch = Order::sample(spec).launch(&Occasion::sample(&when, spec), None).0;
        crate::launch::check(&launch).map_err(|why| {
            // The launch's own words are for the command line.
            let flags = ["--budget", "--deliver", "--target", "--follow", "--canary", "--max-open"];
            let as_key = |why: String, flag: &&str| {
                why.replace(flag, &format!("`{}`", flag[2..].replace('-', "_")))
            };
            Mistake::at(&[], flags.iter().fold(why.to_string(), as_key))
        })?;

        let rules = Self::of_stored(spec)?;
        if rules.max_per_day > MOST_RUNS_A_DAY {
            let why = format!("`max_per_day` is at most {MOST_RUNS_A_DAY}");
            return Err(Mistake::at(&["max_per_day"], why));
        }
        Ok(rules)
    }

    /// It reads only what the rules are made of, so a check that a later release adds ends no trigger.
    pub fn of_stored(spec: &TriggerSpec) -> Result<Self, Mistake> {
        let when = When::of(&spec.on)?;
        // Another time will come, but no other event stands for one that is dropped.
        let usual = if matches!(when, When::Time(_)) { Overlap::Skip } else { Overlap::Wait };
        let max_per_day = spec.max_per_day.map_or(RUNS_A_DAY, NonZeroU32::get);
        let poll = poll_of(spec, &when)?;
        Ok(Self { when, overlap: spec.overlap.unwrap_or(usual), max_per_day, poll })
    }
}

impl When {
    fn of(on: &On) -> Result<Self, Mistake> {
        let On { schedule, timezone, every, label, comment, pull_request, check_failed, webhook } =
            on;
        if timezone.is_some() && schedule.is_none() {
            return Err(Mistake::at(&["on", "timezone"], "`timezone` goes only with `schedule`"));
        }
        let given = [
            schedule.as_ref().map(|cron| Schedule::cron(cron, timezone.as_deref()).map(Self::Time)),
            every.as_deref().map(|interval| Schedule::every(interval).map(Self::Time)),
            label.as_deref().map(Self::label),
            comment.as_deref().map(Self::comment),
            pull_request.map(|_| Ok(Self::PullOpened)),
            check_failed.as_deref().map(Self::check_failed),
            webhook.then_some(Ok(Self::Webhook)),
        ];
        let mut given = given.into_iter().flatten();
        match (given.next(), given.next()) {
            (Some(when), None) => when,
            (Some(_), Some(_)) => {
                Err(Mistake::at(&["on"], "`on` takes one kind of event; set a trigger for each"))
            }
            (None, _) => Err(Mistake::at(
                &["on"],
                "`on` needs one of schedule, every, label, comment, pull_request, check_failed and `webhook: true`",
            )),
        }
    }

    fn label(name: &str) -> Result<Self, Mistake> {
        // Forges take a list of labels with commas.
        if name.trim().is_empty() || name.contains(',') || name.contains(char::is_control) {
            return Err(Mistake::at(
                &["on", "label"],
                "`label` takes one label's name, with no comma",
            ));
        }
        Ok(Self::Label(name.trim().to_owned()))
    }

    fn comment(command: &str) -> Result<Self, Mistake> {
        if command.trim().is_empty() || command.trim().contains(char::is_control) {
            return Err(Mistake::at(
                &["on", "comment"],
                "`comment` takes a command, such as /hexfleet",
            ));
        }
        Ok(Self::Comment(command.trim().to_owned()))
    }

    fn check_failed(branch: &str) -> Result<Self, Mistake> {
        let branch = branch.strip_prefix("refs/heads/").unwrap_or(branch);
        Remote::new("/", Some(branch)).map_err(|_| {
            Mistake::at(
                &["on", "check_failed"],
                "`check_failed` takes one branch's name, such as main",
            )
        })?;
        Ok(Self::CheckFailed(branch.to_owned()))
    }

    pub fn is_at_forge(&self) -> bool {
        !matches!(self, Self::Time(_) | Self::Webhook)
    }

    /// The run then works on a pull request's files, or may.
    fn may_be_on_pull(&self) -> bool {
        matches!(self, Self::Comment(_) | Self::PullOpened)
    }
}

impl fmt::Display for When {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Time(Schedule::Cron(cron, zone)) => {
                write!(f, "at {} ({})", cron.as_str(), zone.iana_name().unwrap_or("UTC"))
            }
            Self::Time(Schedule::Every(interval)) => {
                write!(f, "every {}", humantime::format_duration(*interval))
            }
            Self::Label(label) => write!(f, "when an issue is labelled {label}"),
            Self::Comment(command) => write!(f, "at the comment {command}"),
            Self::PullOpened => f.write_str("when a pull request is opened"),
            Self::CheckFailed(branch) => write!(f, "when a check fails on {branch}"),
            Self::Webhook => f.write_str("at a webhook"),
        }
    }
}

fn check_repositories(spec: &TriggerSpec, when: &When) -> Result<(), Mistake> {
    let check_url = |key, url: &String| {
        crate::delivery::to_clone(url, spec.reference.as_deref())
            .map_err(|why| Mistake::at(key, why))
    };
    match (&spec.repo, &spec.repos[..]) {
        (None, []) => return Err(Mistake::at(&[], "`repo` is missing; give the URL to clone")),
        (Some(_), [_, ..]) => {
            return Err(Mistake::at(&["repos"], "give `repo` or `repos`, and not both"));
        }
        (None, _) if when.is_at_forge() => {
            let why = "a forge's events come from one repository; give `repo`, and set a trigger for each";
            return Err(Mistake::at(&["repos"], why));
        }
        (Some(url), []) => _ = check_url(&["repo"], url)?,
        (None, _) => {}
    }
    let mut seen = std::collections::BTreeSet::new();
    for url in &spec.repos {
        check_url(&["repos"], url)?;
        if !seen.insert(Remote::name_of(url)) {
            return Err(Mistake::at(&["repos"], format!("`repos` has {} twice", text::gist(url))));
        }
    }
    let of_batch = spec.batch_budget.is_some() || spec.canary.is_some() || spec.max_open.is_some();
    if spec.repos.is_empty() && of_batch {
        return Err(Mistake::at(
            &[],
            "`batch_budget`, `canary` and `max_open` go only with `repos`",
        ));
    } else if spec.repos.is_empty() && !spec.drive && spec.max.is_some() {
        let why = "`max` goes only with `repos` or `drive`; to bound runs, see `overlap` and `max_per_day`";
        return Err(Mistake::at(&["max"], why));
    }
    Ok(())
}

fn check_work(spec: &TriggerSpec, when: &When) -> Result<(), Mistake> {
    let is_on_own_ref = matches!(when, When::CheckFailed(_) | When::PullOpened);
    let (key, why): (&[&str], _) = match (&spec.graph, spec.drive) {
        (Some(_), true) => (&["drive"], "give `graph` or `drive`, and not both"),
        (None, false) if !matches!(when, When::PullOpened) => {
            (&[], "`graph` is missing; name one that `hexfleet list` shows, or give `drive: true`")
        }
        (_, true) if !spec.repos.is_empty() => (&["drive"], "a drive has one backlog; give `repo`"),
        (_, true) if spec.prompt.is_some() => {
            (&["prompt"], "a drive takes its prompts from the stories; leave `prompt` out")
        }
        (_, true) if when.may_be_on_pull() => {
            (&["drive"], "a drive does not work on a pull request; give a `graph`")
        }
        _ if is_on_own_ref && spec.reference.is_some() => {
            (&["ref"], "this kind of event says where its run starts; leave `ref` out")
        }
        _ if matches!(when, When::PullOpened) && spec.target.is_some() => (
            &["target"],
            "work on a pull request goes to that pull request's branch; leave `target` out",
        ),
        _ if spec.target.is_some()
            && !spec.drive
            && matches!(spec.deliver, None | Some(Deliver::None)) =>
        {
            (&["target"], "`target` needs `deliver`")
        }
        _ if spec.follow && !matches!(spec.deliver, Some(Deliver::Pr | Deliver::Merge)) => {
            (&["follow"], "`follow` needs `deliver: pr` or `deliver: merge`")
        }
        _ if spec.prompt.is_none() && !spec.repos.is_empty() && matches!(when, When::Time(_)) => {
            (&["repos"], "a campaign needs a `prompt`")
        }
        _ => return Ok(()),
    };
    Err(Mistake::at(key, why))
}

fn poll_of(spec: &TriggerSpec, when: &When) -> Result<Duration, Mistake> {
    let Some(written) = &spec.poll else { return Ok(POLL) };
    if !when.is_at_forge() {
        return Err(Mistake::at(&["poll"], "`poll` goes only with a forge's events"));
    }
    let interval = humantime::parse_duration(written).ok();
    interval.filter(|interval| (SHORTEST_POLL..=LONGEST_POLL).contains(interval)).ok_or_else(|| {
        Mistake::at(
            &["poll"],
            format!("`poll` takes a time from 1s to a day, such as 5m, and not {written:?}"),
        )
    })
}

/// The rest of `comment`, if a line of it begins with `command`. A quotation, a block of code or
/// a hidden comment only mentions a command.
pub fn command_in(comment: &str, command: &str) -> Option<String> {
    let (mut is_in_code, mut is_found, mut rest) = (false, false, Vec::new());
    let mut is_hidden = false;
    for line in comment.lines() {
        let words = line.trim_start();
        is_in_code ^= words.starts_with("```") || words.starts_with("~~~");
        let is_indented_code = line.starts_with("    ") || line.starts_with('\t');
        let after = words
            .split_at_checked(command.len())
            .filter(|(start, _)| start.eq_ignore_ascii_case(command))
            .map(|(_, after)| after.strip_prefix([':', ',']).unwrap_or(after))
            .filter(|after| after.is_empty() || after.starts_with(char::is_whitespace));
        match after {
            Some(after) if !is_in_code && !is_indented_code && !is_hidden && !is_found => {
                is_found = true;
                rest.push(after.trim_start());
            }
            Some(_) | None => rest.push(line),
        }
        if !is_in_code && (line.contains("<!--") || line.contains("-->")) {
            is_hidden = line.rfind("<!--") > line.rfind("-->");
        }
    }
    is_found.then(|| rest.join("\n").trim().to_owned())
}

#[cfg(test)]
mod tests {
    use hexfleet_kernel::plan::Source;

    use super::super::{read, spec_of};
    use super::*;

    #[test]
    fn a_time_is_skipped_by_default_and_any_other_event_waits() {
        let overlap = |on| {
            Rules::of(&spec_of(&format!("{{on: {{{on}}}, repo: /r, graph: g}}"))).unwrap().overlap
        };
        assert_eq!(["every: 10s", "label: go"].map(overlap), [Overlap::Skip, Overlap::Wait]);
    }

    #[test]
    fn each_mistake_is_named_with_its_place() {
        for (text, says) in [
            ("# nothing", "is empty"),
            ("on: {}\nrepo: /r\ngraph: g", "`on` needs one of"),
            ("on: {webhook: true, every: 1h}\nrepo: /r\ngraph: g", "one kind of event"),
            ("on: {lable: go}\nrepo: /r\ngraph: g", "`label`"),
            ("repo: /r\ngraph: g\non:\n  schedule: '@daily'\n  timezone: Mars", "t.yaml:5:"),
            ("on: {every: 1h}\ngraph: g", "`repo` is missing"),
            ("on: {every: 1h}\nrepo: app\ngraph: g", "t.yaml:2:"),
            ("on: {every: 1h}\nrepo: 'https://me:pw@h/a'\ngraph: g", "t.yaml:2:"),
            ("on: {every: 1h}\nrepo: /r", "`graph` is missing"),
            ("on: {label: go}\nrepos: [/a, /b]\ngraph: g", "one repository"),
            ("on: {every: 1h}\nrepos: [/a, /a.git]\ngraph: g\nprompt: p", "twice"),
            ("on: {every: 1h}\nrepo: /r\ngraph: g\nfollow: true", "needs `deliver: pr`"),
            ("on: {every: 1h}\nrepo: /r\ngraph: g\nbudget: {dollars: 5}", "in `budget`"),
            ("on: {comment: /go}\nrepo: /r\ndrive: true", "give a `graph`"),
            ("on: {label: go}\nrepo: /r\ngraph: g\nprompt: '{{event.titel}}'", "`title`"),
            ("on: {label: go}\nrepo: /r\ngraph: g\npoll: 0s", "from 1s"),
        ] {
            let why = read(&Source::new("t.yaml", text)).unwrap_err().to_string();
            assert!(why.contains(says), "{text}\n{why}");
        }
    }

    #[test]
    fn a_command_counts_only_at_the_start_of_a_line_of_ones_own() {
        for (comment, rest) in [
            ("/hexfleet", Some("")),
            ("Hello.\r\n /HexFleet: fix it\r\nsoon", Some("Hello.\nfix it\nsoon")),
            ("/hexfleeting", None),
            ("/hexfleet-docs", None),
            ("Try /hexfleet", None),
            ("> /hexfleet fix it\n\nWhy?", None),
            ("```\n/hexfleet\n```", None),
            ("Write:\n\n    /hexfleet", None),
            ("<!--\n/hexfleet\n-->", None),
            ("<!-- a -->\n/hexfleet go", Some("<!-- a -->\ngo")),
            ("ééééé", None),
        ] {
            assert_eq!(command_in(comment, "/hexfleet").as_deref(), rest, "{comment}");
        }
    }
}
