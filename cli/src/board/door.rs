//! Turns a token into a session, and a session into a visitor.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use hexfleet_client::Client;
use hexfleet_ops::{Backend, Fleet};
use hexfleet_protocol::api::sign_in::SESSION_PREFIX;
use hexfleet_protocol::blobs::Hasher;

use super::problem::{Answer, Problem};
use super::session::Visitor;
use crate::serve::random_token;

const PRIVATE_SESSION_LIFE: Duration = Duration::from_secs(30 * 24 * 60 * 60);

pub(crate) enum Door {
    /// A fleet checks the tokens and keeps the sessions, and its people each bring their own.
    Shared(Client),
    Private(PrivateDoor),
}

/// Whoever has the board's own token acts as the user who serves it.
pub(crate) struct PrivateDoor {
    pub(crate) token: String,
    /// Where that is kept. A folder beside it has an empty file for each session.
    pub(crate) file: PathBuf,
    pub(crate) backend: Arc<dyn Backend>,
}

impl PrivateDoor {
    /// Its name depends on the token, so a new token ends every session.
    fn file_of(&self, session: &str) -> PathBuf {
        let digest = Hasher::of(format!("{} {session}", self.token).as_bytes());
        self.file.with_file_name("board-sessions").join(digest.as_str())
    }

    fn check_token(&self, token: &str) -> Answer<()> {
        if is_same(token.trim(), &self.token) {
            Ok(())
        } else {
            Err(Problem::new(StatusCode::UNAUTHORIZED, "that is not this board's token"))
        }
    }

    fn check_session(&self, session: &str) -> Answer<()> {
        let opened = self.file_of(session).metadata().and_then(|file| file.modified());
        if opened.is_ok_and(|at| at.elapsed().unwrap_or_default() < PRIVATE_SESSION_LIFE) {
            Ok(())
        } else {
            Err(Problem::new(StatusCode::UNAUTHORIZED, "the session has ended"))
        }
    }
}

impl Door {
    /// `secret` is a session, or a token in a cookie that an earlier release has set.
    pub(super) async fn admit(&self, secret: &str) -> Answer<Visitor> {
        let backend: Arc<dyn Backend> = match self {
            Self::Shared(client) => Arc::new(Fleet::new(client.with_token(secret)?, None)),
            Self::Private(door) if secret.starts_with(SESSION_PREFIX) => {
                door.check_session(secret).map(|()| Arc::clone(&door.backend))?
            }
            Self::Private(door) => door.check_token(secret).map(|()| Arc::clone(&door.backend))?,
        };
        let identity = match backend.fleet() {
            Ok(fleet) => Some(fleet.client.me().await?),
            Err(_) => None,
        };
        Ok(Visitor { backend, identity })
    }

    pub(super) async fn open_session(&self, token: &str) -> Answer<String> {
        match self {
            Self::Shared(client) => Ok(client.with_token(token)?.open_session().await?.token),
            Self::Private(door) => {
                door.check_token(token)?;
                let session = format!("{SESSION_PREFIX}{}", random_token());
                let file = door.file_of(&session);
                fs_err::create_dir_all(file.with_file_name(""))?;
                fs_err::write(file, "")?;
                Ok(session)
            }
        }
    }

    /// One that has ended already is no error.
    pub(super) async fn close_session(&self, session: &str) -> Answer<()> {
        let closed = match self {
            Self::Shared(client) => {
                client.with_token(session)?.sign_out().await.map_err(Problem::from)
            }
            Self::Private(door) => door
                .check_session(session)
                .and_then(|()| Ok(fs_err::remove_file(door.file_of(session))?)),
        };
        closed.or_else(|problem| {
            if problem.status == StatusCode::UNAUTHORIZED { Ok(()) } else { Err(problem) }
        })
    }

    pub(super) fn fleet(&self) -> Answer<&Client> {
        match self {
            Self::Shared(client) => Ok(client),
            Self::Private(_) => {
                Err(Problem::not_found("only a coordinator's own board has that page"))
            }
        }
    }
}

/// By digests, so that the time taken says nothing of the secret.
pub(super) fn is_same(given: &str, secret: &str) -> bool {
    Hasher::of(given.as_bytes()) == Hasher::of(secret.as_bytes())
}
