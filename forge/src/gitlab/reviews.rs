//! Reviews and threads. GitLab's API has no review as such: it has each reviewer's present state,
//! and a note of its own in the discussions for each time that they set it.
//!
//! A request for changes outlasts that state. The state moves on when its author drafts or submits
//! comments, and someone who is not among the reviewers has none.

use serde::Deserialize;

use super::Client;
use super::replies::{Note, User};
use crate::common::unless_withheld;
use crate::{Author, Result, Review, Thread, Verdict};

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

/// A verdict as a note records it.
struct Record {
    note: u64,
    verdict: Verdict,
    summary: String,
}

#[derive(Clone, Deserialize)]
struct Discussion {
    id: String,
    individual_note: bool,
    notes: Vec<Note>,
}

pub(super) async fn standing(client: &Client, pull: u64) -> Result<Vec<Review>> {
    let reviewers = reviewers(client, pull).await?;
    Ok(reviews_of(reviewers, &discussions(client, pull).await?))
}

pub(super) async fn threads(client: &Client, pull: u64) -> Result<Vec<Thread>> {
    let reviewers = reviewers(client, pull).await?;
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

async fn reviewers(client: &Client, pull: u64) -> Result<Vec<Reviewer>> {
    // An old server lacks the route. A merge request that is out of sight has no discussions either.
    let listed = client.api.list(&format!("merge_requests/{pull}/reviewers")).await;
    Ok(unless_withheld(listed)?.unwrap_or_default())
}

async fn discussions(client: &Client, pull: u64) -> Result<Vec<Discussion>> {
    client.api.list(&format!("merge_requests/{pull}/discussions")).await
}

fn reviews_of(mut reviewers: Vec<Reviewer>, discussions: &[Discussion]) -> Vec<Review> {
    let alone = discussions.iter().filter(|discussion| discussion.individual_note);
    let mut notes: Vec<&Note> = alone.flat_map(|discussion| &discussion.notes).collect();
    notes.sort_by_key(|note| note.id);
    let requests = notes.iter().filter(|note| verdict_in(note) == Some(Verdict::AsksForChanges));
    for user in requests.filter_map(|note| note.author.as_ref()) {
        if reviewers.iter().all(|reviewer| reviewer.user.id != user.id) {
            reviewers.push(Reviewer { user: user.clone(), state: String::new() });
        }
    }

    let mut reviews = Vec::new();
    for Reviewer { user, state } in reviewers {
        let records = records_of(user.id, &notes);
        let author = Author::from(user.clone());
        let latest = |verdict| records.iter().rfind(|record| record.verdict == verdict);
        let is_ended = |request: &Record| {
            latest(Verdict::Approves).is_some_and(|approval| approval.note > request.note)
                || notes
                    .iter()
                    .any(|note| note.id > request.note && asks_again(note, &author.login))
        };
        // To withdraw a request leaves no note, and only shows as `unreviewed`.
        let still_asks = !matches!(state.as_str(), "unreviewed" | "approved")
            && latest(Verdict::AsksForChanges).is_some_and(|request| !is_ended(request));
        for (name, verdict, _) in VERDICTS {
            if name == state || (verdict == Verdict::AsksForChanges && still_asks) {
                let (note, body) =
                    latest(verdict).map(|it| (it.note, it.summary.clone())).unwrap_or_default();
                let id = format!("{}-{name}-{note}", user.id);
                reviews.push((note, Review { id, author: author.clone(), verdict, body }));
            }
        }
    }
    reviews.sort_by_key(|(note, _)| *note);
    reviews.into_iter().map(|(_, review)| review).collect()
}

/// A review's summary is a plain comment. It is among those since their review before.
fn records_of(user: u64, notes: &[&Note]) -> Vec<Record> {
    let (mut records, mut since) = (Vec::new(), Vec::new());
    for note in notes.iter().filter(|note| note.is_by(user)) {
        if !note.system {
            since.push(note.body.as_deref().unwrap_or_default());
        } else if let Some(verdict) = verdict_in(note) {
            let summary = std::mem::take(&mut since).join("\n\n");
            records.push(Record { note: note.id, verdict, summary });
        }
    }
    records
}

fn verdict_in(note: &Note) -> Option<Verdict> {
    let said = note.body.as_deref().filter(|_| note.system)?;
    VERDICTS.iter().find(|(.., words)| said.starts_with(words)).map(|(_, verdict, _)| *verdict)
}

/// Whether `note` records that `login` was asked for a review, which is GitLab's nearest thing to
/// dismissing their last.
fn asks_again(note: &Note, login: &str) -> bool {
    let said = note.body.as_deref().filter(|_| note.system).unwrap_or_default();
    let Some(names) = said.strip_prefix("requested review from ") else { return false };
    let mut asked = names.split([' ', ',']).take_while(|word| *word != "removed");
    asked.any(|word| word.strip_prefix('@') == Some(login))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn review_after(notes: &[(bool, &str)]) -> Review {
        reviews_after("requested_changes", notes).remove(0)
    }

    fn reviews_after(state: &str, notes: &[(bool, &str)]) -> Vec<Review> {
        let user = json!({ "id": 5, "username": "sam" });
        let discussion = |(id, (system, body)): (u64, &(bool, &str))| {
            let note = json!({ "id": id, "system": system, "body": body, "author": user });
            let discussion = json!({ "id": "d", "individual_note": true, "notes": [note] });
            serde_json::from_value(discussion).unwrap()
        };
        let discussions: Vec<_> = (1..).zip(notes).map(discussion).collect();
        let reviewers = json!([{ "user": user, "state": state }]);
        reviews_of(serde_json::from_value(reviewers).unwrap(), &discussions)
    }

    #[test]
    fn a_request_ends_with_an_approval_a_withdrawal_or_a_new_call_for_its_authors_review() {
        for (state, later, stands) in [
            ("review_started", "added 1 commit", true),
            ("reviewed", "left review comments", true),
            ("unreviewed", "added 1 commit", false),
            ("unapproved", "approved this merge request", false),
            ("review_started", "requested review from @ann, @sam, and @bob", false),
            ("review_started", "requested review from @samuel", true),
            (
                "review_started",
                "requested review from @ann and removed review request for @sam",
                true,
            ),
        ] {
            let reviews = reviews_after(state, &[(true, "requested changes"), (true, later)]);
            let asks = reviews.iter().any(|review| review.verdict == Verdict::AsksForChanges);
            assert_eq!(asks, stands, "{state}, {later}");
        }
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
