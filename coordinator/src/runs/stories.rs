//! Lets only one run at a time have a story. A claim is a compare-and-set on a name, as an alias is.

use std::time::Duration;

use hexfleet_kernel::{Alias, RunId, Story, Timestamp};
use hexfleet_protocol::api::{NewRun, StoryTaken};
use hexfleet_protocol::blobs::Hasher;
use hexfleet_protocol::journal::Cause;
use hexfleet_protocol::now;

use super::{RunError, Runs};

/// For so long, a claim holds whose run does not exist yet.
const GRACE: Duration = Duration::from_secs(30);

impl Runs {
    /// In the order of their ids, so that of two who want the same ones, one gets them all.
    pub(super) async fn claim_stories(&self, new: &NewRun, cause: &Cause) -> Result<(), RunError> {
        let repository = &new.metadata.repository;
        let taken = |story: &Story, run: String| {
            RunError::Refused(StoryTaken { story: story.id.clone(), run }.to_string())
        };
        for story in new.stories() {
            let index = self.index.lock();
            if let Some(row) = index
                .listing(None)
                .rows()
                .find(|row| row.holds_story(new, story) && index.id_of(&row.run_id) != Some(new.id))
            {
                return Err(taken(story, row.run_id.clone()));
            }
        }
        for story in new.stories() {
            let project = story.project(&new.prefix).unwrap_or_default();
            let identity = format!("{repository:?} {project}{}", story.id);
            let name: Alias = format!("story-{}", Hasher::of(identity.as_bytes()))
                .parse()
                .expect("a digest fits");
            let has_let_go = |holder: RunId, since: Timestamp| {
                let index = self.index.lock();
                index
                    .row(holder)
                    .map_or(index.was_removed(holder) || now().since(since) > GRACE, |row| {
                        !row.holds_story(new, story)
                    })
            };
            if !self.claim_exactly(&name, new.id, cause, has_let_go).await? {
                return Err(taken(story, "a run that has just been started".to_owned()));
            }
        }
        Ok(())
    }
}
