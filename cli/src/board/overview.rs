//! `/`: what needs a person, what is running, what is blocked and what is done.

use hexfleet_kernel::delivery::{StoryRow, StoryState};
use hexfleet_protocol::view::{
    Overview, OverviewQuery, RunRow, Shelf, Standing, Tally, cause_in_brief,
};
use maud::{Markup, html};

use super::address::link;
use super::batch;
use super::page::{Page, Section};
use super::problem::{Answer, Fields};
use super::session::Visitor;
use super::widgets::{
    self, Tone, badge, empty, pager, progress, run_badge, sentence, when, with_query,
};
use crate::render::{cost, count};

/// Of one drive. The others are on its own page.
const STORIES_SHOWN: usize = 8;

pub(super) async fn show(visitor: Visitor, Fields(query): Fields<OverviewQuery>) -> Answer {
    let overview = visitor.backend().overview(&query).await?;
    let body = html! {
        h1.unseen { "Overview" }
        div #tally.region.tiles { (tiles(&overview.recent, &query)) }
        (filters(&overview, &query))
        div #shelves.region {
            @for shelf in overview.shelves.iter().filter(|shelf| shelf.total > 0) { (self::shelf(shelf, &query)) }
            @if overview.shelves.iter().all(|shelf| shelf.total == 0) {
                @if query == OverviewQuery::default() {
                    (empty("No runs yet. In a repository, start one with:", r#"hexfleet run critique-loop -p "Add a --dry-run flag""#))
                } @else {
                    div.empty { p { "No run matches. " a href=(link("/")) { "Clear the filters" } } }
                }
            }
        }
    };
    let title = match overview.recent.needs_you {
        0 => "Overview".to_owned(),
        waiting => format!("({waiting}) Overview"),
    };
    Ok(Page { title: &title, section: Section::Runs, is_live: true }.around(&visitor, &body))
}

fn name(standing: Standing) -> &'static str {
    match standing {
        Standing::NeedsYou => "Needs you",
        Standing::Running => "Running",
        Standing::Blocked => "Blocked",
        Standing::Done => "Done",
    }
}

fn shelf_link(query: &OverviewQuery, state: Standing, after: Option<usize>) -> String {
    with_query(&link("/"), &OverviewQuery { state: Some(state), after, ..query.clone() })
}

fn tiles(recent: &Tally, query: &OverviewQuery) -> Markup {
    let counts = [
        (recent.needs_you, "now"),
        (recent.running, "now"),
        (recent.blocked, "last 24 h"),
        (recent.done, "last 24 h"),
    ];
    let estimate = (recent.estimated_reports > 0).then_some(recent.estimated_cost_micro_usd);
    let cost =
        crate::render::price(Some(recent.cost_micro_usd).filter(|&cost| cost > 0), estimate, false);
    let is_partial = recent.unpriced_reports > recent.estimated_reports;
    html! {
        @for (standing, (number, span)) in Standing::ALL.into_iter().zip(counts) {
            a.tile.(if number > 0 { standing.into() } else { Tone::Idle }) href=(shelf_link(query, standing, None)) {
                span { (name(standing)) } strong { (count(number)) } small { (span) }
            }
        }
        a.tile.spend href=(link("/pool")) {
            span { "Cost" }
            strong { (cost.unwrap_or_else(|| if is_partial { "unpriced" } else { "none" }.to_owned())) }
            small { "last 24 h, " (count(recent.tokens)) " tokens" @if is_partial { ", some unpriced" } }
        }
    }
}

fn filters(overview: &Overview, query: &OverviewQuery) -> Markup {
    let choice = |name: &str, anything: &str, options: Vec<&str>, chosen: Option<&str>| {
        html! {
            @if options.len() > 1 || chosen.is_some() {
                select name=(name) aria-label=(name) {
                    option value="" { (anything) }
                    @for option in options.iter().copied().chain(chosen.filter(|chosen| !options.contains(chosen))) {
                        option selected[chosen == Some(option)] { (option) }
                    }
                }
            }
        }
    };
    html! {
        form.filters action=(link("/")) role="search" {
            input #search type="search" name="search" value=[&query.search] placeholder="Search runs (press /)" aria-label="Search runs";
            (choice("person", "Everyone", overview.people.iter().map(|person| person.as_str()).collect(), query.person.as_ref().map(|person| person.as_str())))
            (choice("repository", "Every repository", overview.repositories.iter().map(String::as_str).collect(), query.repository.as_deref()))
            select name="state" aria-label="state" {
                option value="" { "Every state" }
                @for standing in Standing::ALL {
                    option value=(name(standing).to_lowercase().replace(' ', "_")) selected[query.state == Some(standing)] { (name(standing)) }
                }
            }
            button { "Filter" }
        }
    }
}

fn shelf(shelf: &Shelf, query: &OverviewQuery) -> Markup {
    let more = match query.state {
        Some(_) => (
            "Older".to_owned(),
            shelf.next.map(|next| shelf_link(query, shelf.standing, Some(next))),
        ),
        None => (
            format!("All {}", count(shelf.total as u64)),
            shelf.next.map(|_| shelf_link(query, shelf.standing, None)),
        ),
    };
    html! {
        section.shelf.(Tone::from(shelf.standing)) {
            h2 { (name(shelf.standing)) " " span.quiet { (count(shelf.total as u64)) } }
            ul.card.entries {
                @for batch in &shelf.batches { (batch::entry(batch)) }
                @for row in &shelf.runs { (entry(row)) }
            }
            (pager(&[("Latest", query.after.map(|_| shelf_link(query, shelf.standing, None))), (&more.0, more.1)]))
        }
    }
}

fn entry(row: &RunRow) -> Markup {
    let is_drive = row
        .stories
        .iter()
        .any(|story| story.run_id.as_ref().is_none_or(|run| run.as_str() != row.run_id));
    html! {
        li.entry {
            @match &row.status {
                Some(status) => (run_badge(row.disposition, status, row.standing == Standing::NeedsYou)),
                None => (badge(Tone::Bad, "unreadable")),
            }
            div.what {
                a.title href=(link(&format!("/runs/{}", row.run_id))) { (row.title.as_ref().unwrap_or(&row.run_id)) }
                @if is_drive {
                    (stories(&row.stories, STORIES_SHOWN))
                } @else if let Some(detail) = row.explanation.as_ref().or(row.detail.as_ref()).or(row.error.as_ref()) {
                    p.detail { (sentence(detail)) }
                }
                p.facts {
                    @if row.title.is_some() { span { (row.run_id) } }
                    @if let Some(owner) = &row.owner { span { (owner) } }
                    @if let Some(repository) = &row.repository { span { (repository) } }
                    @if let Some(parent) = &row.parent { span { "child of " (widgets::run_link(parent)) } }
                    @if let Some(batch) = row.batch { span { a href=(link(&format!("/batches/{batch}"))) { "its batch" } } }
                }
            }
            div.figures { @if let Some(cost) = cost(&row.spend) { span { (cost) } } @if let Some(at) = row.updated_at_ms { (when(at)) } }
        }
    }
}

/// A drive's progress, and up to `most` of its stories, with the blocked ones first.
pub(super) fn stories(stories: &[StoryRow], most: usize) -> Markup {
    let states = [StoryState::Blocked, StoryState::Doing, StoryState::Done];
    let having = |state| stories.iter().filter(move |story| story.state == state);
    let [blocked, doing, done] =
        states.map(|state| (Tone::from(Standing::from(state)), having(state).count()));
    let words = format!("{} of {} done", done.1, stories.len());
    html! {
        div.meter { (progress(&[done, blocked, doing], stories.len(), &words)) span.quiet { (words) } }
        ul.stories {
            @for story in states.into_iter().flat_map(having).take(most) {
                li {
                    (badge(Standing::from(story.state), story.state.name()))
                    div {
                        @match &story.run_id {
                            Some(run) => a href=(link(&format!("/runs/{run}"))) { (story.id) },
                            None => (story.id),
                        }
                        " "
                        span.quiet {
                            @if let Some(delivered) = &story.delivered { (widgets::delivered(delivered)) }
                            @else if let Some(told) = &story.explanation { (sentence(&hexfleet_kernel::text::gist_of_all([told.as_str()]))) }
                            @else if let Some(why) = &story.why { (sentence(&cause_in_brief(why, story.feedback.as_deref()))) }
                        }
                    }
                }
            }
            @if stories.len() > most { li.quiet { "and " (stories.len() - most) " more" } }
        }
    }
}
