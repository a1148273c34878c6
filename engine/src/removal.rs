//! Removes a run that has ended, with its descendants.

use hexfleet_protocol::journal::Cause;

use crate::{Journal, Refusal};

/// Returns about how many bytes that freed.
pub async fn remove<J: Journal>(journal: &J, run: J::Key, cause: &Cause) -> Result<u64, J::Error> {
    let mut outline = journal.outline(&run).await?;
    if let Some(parent) = outline.parent {
        return Err(J::refuse(Refusal::HasParent(parent)));
    }
    let mut family = vec![run];
    for next in 1.. {
        if outline.can_go_on {
            return Err(J::refuse(Refusal::Unfinished));
        }
        family.append(&mut outline.children);
        let Some(member) = family.get(next) else { break };
        outline = journal.outline(member).await?;
    }
    // Children go before their parents, so that a removal which is cut short can be repeated.
    let mut bytes = 0;
    for member in family.iter().rev() {
        bytes += journal.erase(member, cause).await?;
    }
    Ok(bytes)
}
