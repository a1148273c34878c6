//! What an operation has to say before it returns.

use std::fmt::Display;
use std::sync::Arc;

use parking_lot::Mutex;

pub enum Notice<'a> {
    Warning(&'a str),
    /// What the operation is doing or waiting for just now.
    Progress(&'a str),
}

/// Gathers warnings for an operation's result. A listener also hears each notice at once, which
/// matters when the operation takes minutes or ends in an error.
#[derive(Clone, Default)]
pub struct Notices {
    warnings: Arc<Mutex<Vec<String>>>,
    listener: Option<fn(Notice)>,
}

impl Notices {
    pub fn heard_by(listener: fn(Notice)) -> Self {
        Self { listener: Some(listener), ..Self::default() }
    }

    /// A warning that has been given already is dropped.
    pub fn warn(&self, warning: impl Display) {
        let warning = warning.to_string();
        let mut warnings = self.warnings.lock();
        if !warnings.contains(&warning) {
            self.tell(Notice::Warning(&warning));
            warnings.push(warning);
        }
    }

    pub fn progress(&self, what: impl Display) {
        self.tell(Notice::Progress(&what.to_string()));
    }

    /// Only for the listener, and no part of the result.
    pub fn tell(&self, notice: Notice) {
        if let Some(listen) = self.listener {
            listen(notice);
        }
    }

    pub fn warnings(&self) -> Vec<String> {
        self.warnings.lock().clone()
    }
}
