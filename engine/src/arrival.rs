//! What a new or imported run must have before its first entry: its stories and its alias.

use hexfleet_kernel::family::Relative;
use hexfleet_kernel::{Alias, Person, RunId};
use hexfleet_protocol::api::{NewRun, StoryTaken};
use hexfleet_protocol::journal::{Cause, Entry};
use hexfleet_protocol::transfer::History;

use crate::{Claim, Journal, Refusal};

/// Returns `wanted`, or the first free alias that adds a number to it.
pub async fn claim_alias<J: Journal>(
    journal: &J,
    wanted: &Alias,
    claim: &Claim<'_>,
) -> Result<Alias, J::Error> {
    for alias in wanted.candidates() {
        if journal.claim_alias(&alias, claim).await? {
            return Ok(alias);
        }
    }
    Err(J::refuse(Refusal::NoAlias))
}

/// Lets only one run at a time have a story. Keep the lock until `new` is journaled.
pub async fn claim_stories<J: Journal>(
    journal: &J,
    new: &NewRun,
    cause: &Cause,
) -> Result<Option<J::StoryLock>, J::Error> {
    if new.stories().is_empty() {
        return Ok(None);
    }
    // The first look keeps a run that will be refused from locking anything. The second sees a run
    // that was journaled while this one waited for the lock.
    check_stories(journal, new)?;
    let lock = journal.lock_stories(new, cause).await?;
    check_stories(journal, new)?;
    Ok(Some(lock))
}

fn check_stories<J: Journal>(journal: &J, new: &NewRun) -> Result<(), J::Error> {
    let stories = new.stories();
    for row in journal.story_rows(new)? {
        if let Some(story) = stories.iter().find(|story| row.holds_story(new, story)) {
            let taken = StoryTaken { story: story.id.clone(), run: row.run_id };
            return Err(J::refuse(Refusal::StoryTaken(taken)));
        }
    }
    Ok(())
}

pub enum Import<Key> {
    /// This run has all of the history already.
    Known(Key),
    /// Store the run's blobs and output, and then these entries, all at one stroke.
    New(Key, Vec<Entry>),
}

/// Says what it takes to import `history` as the run `id`. With no `owner`, the run keeps its own.
pub async fn admit_import<J: Journal>(
    journal: &J,
    history: &History,
    id: RunId,
    owner: Option<Person>,
    cause: &Cause,
) -> Result<Import<J::Key>, J::Error> {
    let wanted = &history.run().spec().alias;
    if let Some(copy) = journal.copy_of(&Relative { id, alias: wanted.clone() })? {
        let alias = journal.head(&copy).await?.record.run().spec().alias.clone();
        let entries = journal.entries(&copy).await?;
        history.check_within(&entries, &alias)?;
        return Ok(Import::Known(copy));
    }
    let claim = Claim { run: id, cause, is_import: true, needs_branch: false };
    let run = Relative { id, alias: claim_alias(journal, wanted, &claim).await? };
    Ok(Import::New(journal.key_of(&run), history.renamed(run, owner)))
}
