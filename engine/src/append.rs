//! Finds out whether an append landed, when the store's answer does not say.

use hexfleet_protocol::journal::Entry;
use serde::de::IgnoredAny;
use uuid::Uuid;

use crate::Safeguard;

const TRIES: usize = 3;

#[derive(Debug, PartialEq, Eq)]
pub enum Appended {
    /// The entry is at this position.
    Won(u64),
    /// This other entry came first, and is at this position.
    Lost(u64, Vec<u8>),
}

/// Gets the entry `id` stored at most once. After an error it may still land.
///
/// `write` tries a compare-and-set, and gives the new position on a plain success. `read_back`
/// gives the entry that follows the position that `write` expects, with its own position.
pub async fn append_once<E, W, R>(
    id: Uuid,
    write: impl Fn() -> W,
    read_back: impl Fn() -> R,
) -> Result<Appended, E>
where
    W: Future<Output = Result<u64, E>>,
    R: Future<Output = Result<Option<(u64, Vec<u8>)>, E>>,
{
    let mut tries = 1;
    loop {
        let error = match write().await {
            Ok(position) => return Ok(Appended::Won(position)),
            Err(error) => error,
        };
        // A timeout, a conflict and a duplicate each mean different things on different servers.
        // What is stored means one thing on all.
        match read_back().await? {
            Some((position, stored)) if is_entry(id, &stored) => {
                return Ok(Appended::Won(position));
            }
            Some((position, stored)) => return Ok(Appended::Lost(position, stored)),
            None if tries == TRIES => return Err(error),
            None => tries += 1,
        }
    }
}

fn is_entry(id: Uuid, stored: &[u8]) -> bool {
    Entry::<IgnoredAny>::decode(stored).is_ok_and(|stored| stored.id == id)
        && Safeguard::RecognisingOwnEntries.is_on()
}
