//! A run's pages, and the heading that they share.

pub(super) mod actions;
pub(super) mod attempt;
pub(super) mod changes;
mod diff;
mod drawing;
mod question;
pub(super) mod summary;
mod timeline;

use axum::response::Redirect;
use hexfleet_kernel::Run;
use hexfleet_protocol::journal::Entry;
use hexfleet_protocol::record::Record;
use hexfleet_protocol::view::RunView;
use maud::{Markup, html};

pub(super) use self::changes::RecentWork;
use hexfleet_ops::backend::Started;

use super::Board;
use super::markdown::is_web;
use super::page::{Page, Section};
use super::problem::{Answer, Problem};
use super::session::Visitor;
use super::widgets::{run_badge, run_link, when};
use crate::board::address::link;
use crate::render::spend;

/// A run as the API gives it: its view, and its journal for all that the view leaves out.
struct Shown {
    view: RunView,
    entries: Vec<Entry>,
    record: Record,
}

impl Shown {
    async fn load(visitor: &Visitor, name: &str) -> Answer<Self> {
        let view = visitor.backend().view(name).await?;
        let mut entries = visitor.backend().events(&view.run_id).await?;
        // The run may have moved on between the two calls.
        entries.retain(|entry| entry.seq <= view.seq);
        let record =
            Record::replay(&entries).map_err(|error| Problem::refused(error.to_string()))?;
        Ok(Self { view, entries, record })
    }

    fn run(&self) -> &Run {
        self.record.run()
    }

    fn url(&self, rest: &str) -> String {
        link(&format!("/runs/{}{rest}", self.view.run_id))
    }

    /// `tab` is the rest of this page's URL.
    fn page(
        &self,
        board: &Board,
        visitor: &Visitor,
        tab: &str,
        is_live: bool,
        body: &Markup,
    ) -> Markup {
        let (view, title) = (&self.view, self.run().plan().title());
        let trace = board.options.trace_url.as_ref().filter(|url| is_web(url));
        let whole = html! {
            header #heading.region.heading {
                h1 { (run_badge(view.disposition, &view.status, view.question.is_some())) " " (title.as_ref().unwrap_or(&view.run_id)) }
                p.facts {
                    span { (view.run_id) }
                    @if let Some(owner) = &view.metadata.owner { span { (owner) } }
                    @if let Some(repository) = &view.metadata.repository { span { (repository) } }
                    span { "started " (when(view.created_at_ms)) }
                    @if let Some(spent) = spend(&view.usage.total) { span { (spent) } }
                    @if let Some(parent) = &view.parent { span { "child of " (run_link(parent)) } }
                    @if let Some(position) = view.metadata.batch { span { a href=(link(&format!("/batches/{}", position.id))) { "its batch" } } }
                    @if let Some(url) = trace { span { a href=(url.replace("{trace_id}", &view.trace_id)) { "trace" } } }
                }
            }
            (tabs("Run", &[("Summary", self.url("")), ("Changes", self.url("/changes"))], &self.url(tab)))
            (body)
        };
        Page { title: &view.run_id, section: Section::Runs, is_live }.around(visitor, &whole)
    }
}

fn tabs(label: &str, tabs: &[(&str, String)], here: &str) -> Markup {
    html! { nav.tabs aria-label=(label) { @for (name, to) in tabs { a href=(to) aria-current=[(to == here).then_some("page")] { (name) } } } }
}

/// A local run gets a process of its own, so that it outlasts the board.
pub(super) fn leave_going(Started { view, driver, .. }: Started) -> Answer<Redirect> {
    driver.map(|driver| driver.detach()).transpose()?;
    Ok(Redirect::to(&link(&format!("/runs/{}", view.run_id))))
}
