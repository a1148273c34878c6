//! Reviews and threads. GitLab's API has no review as such: it has each reviewer's present state,
//! and a note of its own in the discussions for each time that they set it.

use serde::Deserialize;

use super::Client;
use super::replies::{Note, User};
use crate::common::unless_withheld;
use crate::{Result, Review, Thread, Verdict};

/// A reviewer's state, its verdict, and how the note that records it begins.
const VERDICTS: [(&str, Verdict, &str); 3] = [
    ("requested_changes", Verdict::AsksForChanges, "requested changes"),
    ("approved", Verdict::Approves, "approved this merge request"),
    ("reviewed", Verdict::Comments, "left review comments"),
];

#[derive(Clone, Deserialize)]
struct Reviewer {
    user: User,
    state: String,
}

#[derive(Clone, Deserialize)]
struct Discussion {
    id: String,
    individual_note: bool,
    notes: Vec<Note>,
}

pub(super) async fn standing(client: &Client, pull: u64) -> Result<Vec<Review>> {
    let reviewers = with_verdicts(client, pull).await?;
    if reviewers.is_empty() {
        return Ok(Vec::new());
    }
    Ok(reviews_of(reviewers, &discussions(client, pull).await?))
}

pub(super) async fn threads(client: &Client, pull: u64) -> Result<Vec<Thread>> {
    let reviewers = with_verdicts(client, pull).await?;
    let discussions = discussions(client, pull).await?;
    let reviews = reviews_of(reviewers, &discussions);
    let head = client.merge_request(pull).await?.sha;

    let mut threads = Vec::new();
    for Discussion { id, individual_note, mut notes } in discussions {
        notes.retain(|note| !note.system);
        let Some(first) = notes.first().filter(|_| !individual_note) else { continue };
        let (position, is_resolved) = (first.position.clone(), first.resolved == Some(true));
        // No note names its review. What a reviewer has left unresolved is what they still ask for.
        let comment = |note: Note| {
            let is_its = |review: &&Review| review.author.id.is_some_and(|id| note.is_by(id));
            let review = reviews.iter().find(is_its).filter(|_| !is_resolved);
            note.into_comment(review.map(|review| review.id.clone()))
        };
        threads.push(Thread {
            id,
            path: position.new_path,
            line: position.new_line.or(position.old_line),
            // GitLab moves a position along with the head for as long as its lines are unchanged.
            is_outdated: position.head_sha.is_some() && head.is_some() && position.head_sha != head,
            is_resolved,
            comments: notes.into_iter().map(comment).collect(),
        });
    }
    Ok(threads)
}

async fn with_verdicts(client: &Client, pull: u64) -> Result<Vec<Reviewer>> {
    let listed = client.api.list(&format!("merge_requests/{pull}/reviewers")).await;
    let Some(mut reviewers): Option<Vec<Reviewer>> = unless_withheld(listed)? else {
        // Either the server is too old for the route, or the merge request is out of sight.
        return client.merge_request(pull).await.map(|_| Vec::new());
    };
    reviewers.retain(|reviewer| VERDICTS.iter().any(|(state, ..)| *state == reviewer.state));
    Ok(reviewers)
}

async fn discussions(client: &Client, pull: u64) -> Result<Vec<Discussion>> {
    client.api.list(&format!("merge_requests/{pull}/discussions")).await
}

fn reviews_of(reviewers: Vec<Reviewer>, discussions: &[Discussion]) -> Vec<Review> {
    let alone = discussions.iter().filter(|discussion| discussion.individual_note);
    let mut notes: Vec<&Note> = alone.flat_map(|discussion| &discussion.notes).collect();
    notes.sort_by_key(|note| note.id);

    let mut reviews = Vec::new();
    for Reviewer { user, state } in reviewers {
        let Some(&(_, verdict, words)) = VERDICTS.iter().find(|(name, ..)| *name == state) else {
            continue;
        };
        // A review's summary is a plain comment. It is among those since their review before.
        let (mut record, mut summary, mut since) = (0, Vec::new(), Vec::new());
        for note in notes.iter().filter(|note| note.is_by(user.id)) {
            let body = note.body.as_deref().unwrap_or_default();
            if !note.system {
                since.push(body);
            } else if body.starts_with(words) {
                (record, summary) = (note.id, std::mem::take(&mut since));
            } else if VERDICTS.iter().any(|(.., words)| body.starts_with(words)) {
                since.clear();
            }
        }
        let id = format!("{}-{state}-{record}", user.id);
        let review = Review { id, author: user.into(), verdict, body: summary.join("\n\n") };
        reviews.push((record, review));
    }
    reviews.sort_by_key(|(record, _)| *record);
    reviews.into_iter().map(|(_, review)| review).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn review_after(notes: &[(bool, &str)]) -> Review {
        let user = json!({ "id": 5, "username": "sam" });
        let discussion = |(id, (system, body)): (u64, &(bool, &str))| {
            let note = json!({ "id": id, "system": system, "body": body, "author": user });
            let discussion = json!({ "id": "d", "individual_note": true, "notes": [note] });
            serde_json::from_value(discussion).unwrap()
        };
        let discussions: Vec<_> = (1..).zip(notes).map(discussion).collect();
        let reviewers = json!([{ "user": user, "state": "requested_changes" }]);
        reviews_of(serde_json::from_value(reviewers).unwrap(), &discussions).remove(0)
    }

    #[test]
    fn a_reviews_id_changes_only_when_its_author_asks_again() {
        let notes = [
            (false, "Rename it"),
            (true, "requested changes"),
            (false, "requested changes are still missing"),
            (true, "requested changes"),
        ];
        let first = review_after(&notes[..2]);
        assert_eq!(first.body, "Rename it");
        assert_eq!(review_after(&notes[..3]), first);
        let second = review_after(&notes);
        assert_ne!(second.id, first.id);
        assert_eq!(second.body, notes[2].1);
    }
}
