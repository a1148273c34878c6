//! Merging, at once or when the checks succeed. Gitea holds even an admin to the target's rules,
//! unless a request has `force_merge`, and only its refusal tells which rule is not met.

use hexfleet_kernel::GitId;
use serde::de::IgnoredAny;
use serde_json::json;

use super::Client;
use super::replies::{PullReply, RepositoryReply};
use crate::common::{SETTLING, foregone, settled};
use crate::{Error, Merging, Result};

pub(super) async fn now(client: &Client, number: u64, tip: &GitId) -> Result<Merging> {
    let mut pauses = SETTLING.into_iter();
    loop {
        if let Some(outcome) = foregone(&settled(client, number, tip).await?, tip) {
            return Ok(outcome);
        }
        match (request(client, number, tip, false).await?, pauses.next()) {
            // A push has made Gitea look for conflicts again since the pull request was read.
            (Merging::Refused(said), Some(pause)) if said.contains("try again later") => {
                tokio::time::sleep(pause).await;
            }
            (outcome, _) => return Ok(outcome),
        }
    }
}

pub(super) async fn when_ready(client: &Client, number: u64, tip: &GitId) -> Result<Merging> {
    // Gitea would schedule any merge, even one that no check or review can bring about.
    let is_awaited = |said: &str| {
        ["status check", "approval", "review", "requested changes"]
            .iter()
            .any(|it| said.contains(it))
    };
    match now(client, number, tip).await? {
        Merging::Refused(said) if is_awaited(&said) => request(client, number, tip, true).await,
        outcome => Ok(outcome),
    }
}

async fn request(client: &Client, number: u64, tip: &GitId, must_wait: bool) -> Result<Merging> {
    let mut outcome = Merging::Refused("the repository allows no way to merge".to_owned());
    for style in styles_of(&client.repository().await?) {
        // Gitea answers such a request with a 500.
        if style == "fast-forward-only" && has_diverged(client, number).await? {
            return Ok(Merging::Behind);
        }
        outcome = request_in(style, client, number, tip, must_wait).await?;
        // A rebase meets again each conflict that a merge commit has resolved.
        if !matches!(&outcome, Merging::Refused(said) if style.starts_with("rebase") && said.contains("onflict"))
        {
            break;
        }
    }
    Ok(outcome)
}

async fn has_diverged(client: &Client, number: u64) -> Result<bool> {
    let pull: PullReply = client.api.get(&format!("pulls/{number}")).await?;
    let Some((head, base)) = pull.diverged_ends() else { return Ok(false) };
    // For a moment after a push, Gitea gives the new head with the old one's merge base.
    let route =
        format!("commits?sha={base}&not={head}&limit=1&stat=false&verification=false&files=false");
    Ok(!client.api.get::<Vec<IgnoredAny>>(&route).await?.is_empty())
}

async fn request_in(
    style: &str,
    client: &Client,
    number: u64,
    tip: &GitId,
    must_wait: bool,
) -> Result<Merging> {
    let fields =
        json!({ "Do": style, "head_commit_id": tip, "merge_when_checks_succeed": must_wait });
    // A success has no body.
    match client.api.post::<()>(&format!("pulls/{number}/merge"), &fields).await {
        Ok(()) if must_wait => Ok(Merging::Scheduled),
        Ok(()) => Ok(Merging::Merged),
        Err(Error::Refused { status: 403 | 405 | 409 | 422 | 423, said, .. }) => {
            Ok(outcome_of(said))
        }
        Err(error) => Err(error),
    }
}

fn outcome_of(said: String) -> Merging {
    if said.contains("already merged") {
        Merging::Merged
    } else if said.contains("already scheduled") {
        Merging::Scheduled
    } else if said.contains("behind the base branch") {
        Merging::Behind
    } else {
        Merging::Refused(said)
    }
}

/// Those that the repository allows, with its own choice first.
fn styles_of(repository: &RepositoryReply) -> Vec<&'static str> {
    let styles = [
        ("merge", repository.allow_merge_commits),
        ("squash", repository.allow_squash_merge),
        ("rebase", repository.allow_rebase),
        ("rebase-merge", repository.allow_rebase_explicit),
        ("fast-forward-only", repository.allow_fast_forward_only_merge),
    ];
    let allowed = styles.iter().filter(|(_, is)| *is != Some(false)).map(|(style, _)| *style);
    let mut allowed = Vec::from_iter(allowed);
    allowed.sort_by_key(|style| repository.default_merge_style.as_deref() != Some(style));
    allowed
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_repositorys_own_style_counts_if_it_is_allowed() {
        let style = |chosen, allows_merge| {
            let repository = json!({
                "default_branch": "main",
                "default_merge_style": chosen,
                "allow_merge_commits": allows_merge,
            });
            styles_of(&serde_json::from_value(repository).unwrap()).first().copied()
        };
        assert_eq!(style("rebase", true), Some("rebase"));
        assert_eq!(style("merge", false), Some("squash"));
        assert_eq!(style("manually-merged", true), Some("merge"));
    }
}
