//! What every page has around it.

use maud::{DOCTYPE, Markup, html};

use super::address::link;
use super::session::Visitor;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Section {
    Runs,
    Pool,
    Start,
}

pub(super) struct Page<'a> {
    pub(super) title: &'a str,
    pub(super) section: Section,
    /// The script then keeps each `.region` of it up to date, by its id.
    pub(super) is_live: bool,
}

impl Page<'_> {
    pub(super) fn around(&self, visitor: &Visitor, body: &Markup) -> Markup {
        let current = |section| (self.section == section).then_some("page");
        let navigation = html! {
            nav aria-label="Views" {
                a href=(link("/")) aria-current=[current(Section::Runs)] { "Overview" }
                a href=(link("/pool")) aria-current=[current(Section::Pool)] { @if visitor.fleet().is_some() { "Pool" } @else { "Usage" } }
                @if visitor.may_start() { a href=(link("/start")) aria-current=[current(Section::Start)] { "Start a run" } }
            }
            form.session method="post" action=(link("/sign-out")) {
                span.quiet {
                    @match &visitor.identity {
                        Some(identity) => { (identity.name) " · " (identity.role) }
                        None => "this machine",
                    }
                }
                button.plain { "Sign out" }
            }
        };
        document(self.title, self.is_live, &navigation, body)
    }
}

/// For someone who may not have signed in.
pub(super) fn bare(title: &str, body: &Markup) -> Markup {
    document(title, false, &html! {}, body)
}

fn document(title: &str, is_live: bool, navigation: &Markup, body: &Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · hexfleet" }
                link rel="icon" href=(link("/assets/icon.svg"));
                link rel="stylesheet" href=(link("/assets/board.css"));
                script type="module" src=(link("/assets/board.js")) {}
            }
            body data-live[is_live] {
                a.skip href="#content" { "Skip to the content" }
                header.bar {
                    a.brand href=(link("/")) { img src=(link("/assets/icon.svg")) alt="" width="22" height="22"; "hexfleet" }
                    (navigation)
                }
                p #offline.offline role="status" {}
                main #content { (body) }
            }
        }
    }
}
