//! The page on which a person approves `hexfleet login` in their terminal.

use axum::response::Redirect;
use hexfleet_protocol::api::sign_in::LoginRequest;
use maud::html;

use super::address::link;
use super::problem::{Answer, Fields, Form, Problem};
use super::session::Visitor;
use super::widgets::{complaint, with_query};
use super::{State, page};

pub(super) async fn show(
    board: State,
    visitor: Visitor,
    Fields(request): Fields<LoginRequest>,
) -> Answer {
    let is_approved = board.door.fleet()?.login_state(&request).await?.approved;
    let name =
        visitor.identity.as_ref().map(|identity| identity.name.to_string()).unwrap_or_default();
    let body = html! {
        form.card.alone method="post" action=(link("/login")) {
            @if is_approved {
                h1 { "The login is approved" }
                p { "You can close this page, and go back to your terminal." }
            } @else {
                h1 { "Log in a terminal" }
                p { "A terminal on " code { (request.machine) } " asks to act as " strong { (name) } "." }
                p { "Approve only if you have just run " code { "hexfleet login" } " yourself, and it shows the code " strong { (request.code()) } ". If someone has sent you this link, they would get your access." }
                input type="hidden" name="sha256" value=(request.sha256);
                input type="hidden" name="machine" value=(request.machine);
                (complaint())
                button.primary { "Approve" }
            }
        }
    };
    Ok(page::bare("Log in a terminal", &body))
}

pub(super) async fn approve(
    board: State,
    visitor: Visitor,
    Form(request): Form<LoginRequest>,
) -> Answer<Redirect> {
    // A private board's visitor has the token of whoever serves it.
    board.door.fleet()?;
    let client = visitor.fleet().ok_or_else(|| Problem::refused("only a fleet has logins"))?;
    client.approve_login(&request).await?;
    Ok(Redirect::to(&with_query(&link("/login"), &request)))
}
