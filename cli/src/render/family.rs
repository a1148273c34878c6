//! A run's children, for people.

use anstyle::Style;
use hexfleet_kernel::{Member, MemberState};

use super::{spend, table};
use crate::console::{self, BAD, BOLD, DIM, GOOD, NOTABLE, PLAIN, Text};

pub(crate) fn family(children: &[Member]) {
    let all = Member::flatten(children);
    let rows = all.iter().map(|&(depth, member)| {
        let place = member.branch.clone().or(member.run_id.as_ref().map(ToString::to_string));
        let spent = spend(&member.spend).unwrap_or_default();
        [
            format!("{}{}", "  ".repeat(depth), name(member)),
            place.unwrap_or_default(),
            member.state.name().to_owned(),
            spent,
            next_action(member),
        ]
    });
    table(["UNIT", "BRANCH OR RUN", "STATE", "SPEND", "NEXT"], rows);
    for (_, member) in all
        .iter()
        .filter(|(_, member)| style(member.state) == BAD || member.state == MemberState::Paused)
    {
        member.detail.iter().for_each(|why| console::line(format!("{}: {why}", name(member))));
    }
}

fn name(member: &Member) -> String {
    if member.visit > 1 {
        format!("{} (visit {})", member.unit, member.visit)
    } else {
        member.unit.to_string()
    }
}

fn next_action(member: &Member) -> String {
    let verb = match member.state {
        MemberState::Waiting if member.detail.is_none() => return "its turn".to_owned(),
        MemberState::Waiting | MemberState::Running | MemberState::Skipped => {
            return member.detail.clone().unwrap_or_default();
        }
        MemberState::Asking => "respond",
        MemberState::Paused => "resume",
        MemberState::Failed => "logs",
        _ if member.has_changes => "diff",
        _ => return String::new(),
    };
    member.run_id.as_ref().map(|run| format!("{verb} {run}")).unwrap_or_default()
}

fn style(state: MemberState) -> Style {
    match state {
        MemberState::Passed | MemberState::Reused => GOOD,
        MemberState::Failed | MemberState::Refused => BAD,
        MemberState::Asking
        | MemberState::Paused
        | MemberState::Cancelled
        | MemberState::Skipped => NOTABLE,
        MemberState::Waiting | MemberState::Running => PLAIN,
    }
}

/// A line for each of `children` and their descendants that has got anywhere, with what tells it from the others.
pub(super) fn news(children: &[Member], above: &str) -> Vec<(String, Text)> {
    let mut lines = Vec::new();
    for member in children.iter().filter(|member| member.state != MemberState::Waiting) {
        let (path, state) = (format!("{above}{}", name(member)), member.state.name());
        let detail = member.detail.as_deref().filter(|_| member.state != MemberState::Asking);
        let text = Text::styled(BOLD, &path).plain(": ").and(style(member.state), state);
        let own = (
            format!("{}/{path} {state} {detail:?}", member.node),
            text.and(DIM, detail.map(|detail| format!(" ({detail})")).unwrap_or_default()),
        );
        let (below, has_ended) =
            (news(&member.children, &format!("{path}/")), member.state != MemberState::Running);
        // An open child that has no journal yet has no detail either.
        let own = Some(own).filter(|_| has_ended || detail.is_some());
        let (first, last) = if has_ended { (None, own) } else { (own, None) };
        lines.extend(first.into_iter().chain(below).chain(last));
    }
    lines
}
