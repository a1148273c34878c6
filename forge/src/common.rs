//! The rules that the three clients share.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use hexfleet_kernel::GitId;
use hexfleet_kernel::delivery::{Mergeability, PullState};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::{Access, Author, Check, Error, Forge, Merging, Permission, Pull, Result};

/// The pauses between reads of a pull request that the forge is still working on.
pub(crate) const SETTLING: [Duration; 4] = [
    Duration::from_millis(250),
    Duration::from_millis(500),
    Duration::from_secs(1),
    Duration::from_secs(2),
];

/// A label, as far as its name goes.
#[derive(Clone, Deserialize)]
pub(crate) struct Named {
    pub(crate) name: String,
}

/// A commit, as far as its message goes.
#[derive(Deserialize)]
pub(crate) struct Message {
    pub(crate) message: String,
}

/// For a field that is not essential: where it is null or of another shape, it is the default.
pub(crate) fn lenient<'de, D, T>(from: D) -> std::result::Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: DeserializeOwned + Default,
{
    Ok(T::deserialize(Value::deserialize(from)?).unwrap_or_default())
}

/// `None` where the forge is too old for a route, or keeps it from this login.
pub(crate) fn unless_withheld<T>(answer: Result<T>) -> Result<Option<T>> {
    match answer {
        Err(Error::Refused { status: 403 | 404, .. }) => Ok(None),
        answer => answer.map(Some),
    }
}

/// People's names, and then teams' names without their organisations'.
pub(crate) fn people_and_teams(reviewers: &[String]) -> (Vec<&str>, Vec<&str>) {
    let (mut people, mut teams) = (Vec::new(), Vec::new());
    for reviewer in reviewers {
        match reviewer.split_once('/') {
            Some((_, team)) => teams.push(team),
            None => people.push(reviewer.as_str()),
        }
    }
    (people, teams)
}

/// Of the checks with one name, keeps the one with the highest rank, or else the last.
pub(crate) fn one_per_name<R: Ord>(ranked: impl IntoIterator<Item = (R, Check)>) -> Vec<Check> {
    let mut ranked: Vec<_> = ranked.into_iter().collect();
    ranked.sort_by(|(left, _), (right, _)| left.cmp(right));
    let mut by_name = BTreeMap::new();
    for (_, check) in ranked {
        by_name.insert(check.name.clone(), check);
    }
    by_name.into_values().collect()
}

/// Someone about whom the forge will not tell is none.
pub(crate) async fn is_writer(forge: &dyn Forge, author: &Author) -> Result<bool> {
    Ok(unless_withheld(forge.may_write(author).await)?.unwrap_or(false))
}

/// Whether each of `authors` may write, at one question for each.
pub(crate) async fn writers(
    forge: &dyn Forge,
    authors: BTreeSet<Author>,
) -> Result<BTreeMap<Author, bool>> {
    let mut known = BTreeMap::new();
    for author in authors {
        let may_write = is_writer(forge, &author).await?;
        known.insert(author, may_write);
    }
    Ok(known)
}

/// Reads a pull request anew. After a push, a forge takes a moment to move its head and to work out
/// whether it can merge, so this waits a few seconds for both.
pub(crate) async fn settled(forge: &dyn Forge, number: u64, tip: &GitId) -> Result<Pull> {
    let mut pull = forge.pull(number).await?;
    for pause in SETTLING {
        let is_known = pull.mergeability != Mergeability::Unknown && !has_moved(&pull, tip);
        if is_known || pull.state != PullState::Open {
            break;
        }
        tokio::time::sleep(pause).await;
        pull = forge.pull(number).await?;
    }
    Ok(pull)
}

/// What a request to merge comes to without being sent. `None` if `pull` is ready, or only waits
/// for a rule of its target.
pub(crate) fn foregone(pull: &Pull, tip: &GitId) -> Option<Merging> {
    let why = match (pull.state, pull.mergeability) {
        (PullState::Merged, _) => return Some(Merging::Merged),
        (PullState::Closed, _) => "it is closed",
        _ if has_moved(pull, tip) => "its branch has moved to another commit",
        (_, Mergeability::Conflicts) => "it conflicts with its target",
        _ if pull.is_draft => "it is a draft",
        (_, Mergeability::Behind) => return Some(Merging::Behind),
        (_, Mergeability::Unknown) => "the forge has yet to work out whether it can merge",
        (_, Mergeability::Ready | Mergeability::Blocked) => return None,
    };
    Some(Merging::Refused(why.to_owned()))
}

fn has_moved(pull: &Pull, tip: &GitId) -> bool {
    pull.head.as_ref().is_some_and(|head| head != tip)
}

impl Access {
    pub(crate) fn both(permission: Permission) -> Self {
        Self { push: permission.clone(), open_pull: permission }
    }

    /// What a failure to read the repository says about the login. `needs` is what it should have.
    pub(crate) fn after(error: Error, needs: &str) -> Result<Self> {
        let Error::Refused { forge, status, said, .. } = error else { return Err(error) };
        Ok(Self::both(match status {
            401 => Permission::Denied(format!("{forge} does not accept the login: {said}")),
            404 => Permission::Denied(format!(
                "{forge} has no such repository, or hides it from this login, which needs {needs}"
            )),
            _ => Permission::Unknown(format!(
                "{forge} does not show the repository ({said}); the login needs {needs}"
            )),
        }))
    }
}
