//! The time and the randomness that go into a journal. The simulation supplies its own.

use hexfleet_kernel::Timestamp;
use hexfleet_protocol::journal::{Cause, Entry, FORMAT};
use uuid::Uuid;

pub trait Clock: Send + Sync {
    fn now(&self) -> Timestamp;
    /// An id that no agent can foresee.
    fn random_id(&self) -> Uuid;
}

pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Timestamp {
        hexfleet_protocol::now()
    }

    fn random_id(&self) -> Uuid {
        Uuid::new_v4()
    }
}

impl dyn Clock + '_ {
    /// An entry with a new id, made now.
    pub fn entry<E>(&self, seq: u64, cause: Cause, events: E) -> Entry<E> {
        Entry { format: FORMAT, seq, id: self.random_id(), at: self.now(), cause, events }
    }

    pub(crate) fn nonce(&self) -> u32 {
        self.random_id().as_fields().0
    }
}
