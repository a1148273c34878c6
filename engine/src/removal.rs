//! Removes a run that has ended, with its descendants.

use hexfleet_protocol::journal::Cause;

use crate::{Journal, Refusal};

/// Returns about how many bytes that freed.
pub async fn remove<J: Journal>(journal: &J, run: J::Key, cause: &Cause) -> Result<u64, J::Error> {
    if let Some(parent) = journal.outline(&run).await?.parent {
        return Err(J::refuse(Refusal::HasParent(parent)));
    }
    let (mut family, mut unvisited) = (Vec::new(), vec![run]);
    while let Some(member) = unvisited.pop() {
        let outline = journal.outline(&member).await?;
        if outline.can_go_on {
            return Err(J::refuse(Refusal::Unfinished));
        }
        unvisited.extend(outline.children);
        family.push(member);
    }
    // Children go before their parents, so that a removal which is cut short can be repeated.
    let mut bytes = 0;
    for member in family.iter().rev() {
        bytes += journal.erase(member, cause).await?;
    }
    Ok(bytes)
}
