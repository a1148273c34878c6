//! The replies that were read last, so that a 304 can stand for one.

use std::any::Any;

/// A poll of a pull request and of its target reads about ten routes.
const MAX_ENTRIES: usize = 16;

/// The entry that was used longest ago comes first, and is the first to go.
#[derive(Default)]
pub(super) struct Memory(Vec<Entry>);

struct Entry {
    route: Box<str>,
    etag: Box<str>,
    reply: Box<dyn Any + Send>,
}

impl Memory {
    /// The reply, after its ETag.
    pub(super) fn recall<T: Clone + 'static>(&mut self, route: &str) -> Option<(String, T)> {
        let index = self.position::<T>(route)?;
        self.0[index..].rotate_left(1);
        let entry = self.0.last()?;
        Some((entry.etag.to_string(), entry.reply.downcast_ref::<T>()?.clone()))
    }

    pub(super) fn keep<T: Send + 'static>(&mut self, route: &str, etag: &str, reply: T) {
        if let Some(index) = self.position::<T>(route) {
            self.0.remove(index);
        } else if self.0.len() == MAX_ENTRIES {
            self.0.remove(0);
        }
        self.0.push(Entry { route: route.into(), etag: etag.into(), reply: Box::new(reply) });
    }

    fn position<T: 'static>(&self, route: &str) -> Option<usize> {
        self.0.iter().position(|entry| &*entry.route == route && entry.reply.is::<T>())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_polled_stays_and_old_commits_go() {
        let mut memory = Memory::default();
        memory.keep("pulls/7", "first", 1);
        memory.keep("pulls/7", "second", 2);
        for commit in 0..100 {
            memory.keep(&format!("commits/{commit}"), "tag", commit);
            assert_eq!(memory.recall("pulls/7"), Some(("second".to_owned(), 2)));
        }
        assert_eq!(memory.0.len(), MAX_ENTRIES);
        assert_eq!(memory.recall::<i32>("commits/0"), None);
        assert_eq!(memory.recall::<String>("pulls/7"), None);
    }
}
