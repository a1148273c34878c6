//! What local runs and the coordinator both do around the kernel, written once over [`Journal`].
//!
//! The kernel says what an input leads to. The engine gets that stored exactly once, while other
//! processes write to the same journal and any of them may crash.

mod append;
mod arrival;
mod clock;
mod decide;
mod family;
mod journal;
mod removal;
mod safeguard;
#[cfg(test)]
mod tests;

pub use append::{Appended, append_once};
pub use arrival::{Import, admit_import, claim_alias, claim_stories};
pub use clock::{Clock, SystemClock};
pub use decide::{create, decide, first_entry, lose, meter, next_entry};
pub use family::{carry_out, command};
pub use journal::{Claim, Head, Journal, Outline, Refusal};
pub use removal::remove;
pub use safeguard::Safeguard;
