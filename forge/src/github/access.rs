//! What a login may do. That takes an account's role and a token's own permissions, and each kind
//! of token shows those in another way.

use reqwest::header::HeaderMap;
use serde_json::{Value, json};

use super::Client;
use super::replies::RepositoryReply;
use crate::{Access, Error, Permission, Result};

const NEEDS: &str = "the role Write, and either the scope `repo` or the permissions `Contents: write` and `Pull requests: write`";
const CONTENTS: &str = "Contents: write";
const PULLS: &str = "Pull requests: write";

pub(super) async fn of(client: &Client) -> Result<Access> {
    let (repository, headers) = match client.api.get_with_headers::<RepositoryReply>("").await {
        Ok(answer) => answer,
        Err(Error::Refused { status: 404, call, .. }) if call.ends_with("/installation") => {
            let why = "the App is not installed on this repository".to_owned();
            return Ok(Access::both(Permission::Denied(why)));
        }
        Err(error) => return Access::after(error, NEEDS),
    };
    if repository.archived == Some(true) {
        return Ok(Access::both(Permission::Denied("the repository is archived".to_owned())));
    }

    let token = client.api.token().await?;
    let mut access = if let Some(installation) = &client.installation {
        let granted = installation.permissions().await?;
        let permission = |key, name| match granted.get(key).map(String::as_str) {
            Some("write") => Permission::Granted,
            _ => Permission::Denied(format!("the App lacks the permission `{name}`")),
        };
        Access {
            push: permission("contents", CONTENTS),
            open_pull: permission("pull_requests", PULLS),
        }
    } else if token.starts_with("ghs_") {
        // An installation's token, such as a workflow's, has no account and so no role.
        by_probes(client).await?
    } else {
        let own = if token.starts_with("github_pat_") || token.starts_with("ghu_") {
            by_probes(client).await?
        } else {
            Access::both(by_scopes(&headers, repository.private != Some(false)))
        };
        let role = by_role(&repository);
        Access { push: role.push.and(own.push), open_pull: role.open_pull.and(own.open_pull) }
    };
    if repository.has_pull_requests == Some(false) {
        access.open_pull = Permission::Denied("the repository has pull requests off".to_owned());
    }
    Ok(access)
}

fn by_role(repository: &RepositoryReply) -> Access {
    match repository.permissions.as_ref().and_then(|role| role.push) {
        Some(true) => Access::both(Permission::Granted),
        Some(false) => {
            let why = "the token's account lacks the role Write".to_owned();
            // A reader may be allowed to open one, for a branch that another login has pushed.
            Access { push: Permission::Denied(why.clone()), open_pull: Permission::Unknown(why) }
        }
        None => Access::both(Permission::Unknown(format!(
            "GitHub does not tell the login's role; it needs {NEEDS}"
        ))),
    }
}

/// Only a classic token has scopes.
fn by_scopes(headers: &HeaderMap, is_private: bool) -> Permission {
    let Some(scopes) = headers.get("x-oauth-scopes").and_then(|scopes| scopes.to_str().ok()) else {
        return Permission::Granted;
    };
    let is_enough = |scope| scope == "repo" || (scope == "public_repo" && !is_private);
    if scopes.split(',').map(str::trim).any(is_enough) {
        Permission::Granted
    } else {
        Permission::Denied("the token lacks the scope `repo`".to_owned())
    }
}

/// No route lists a fine-grained token's permissions. But GitHub checks them before it looks at a
/// request's fields, so a write without any fields tells, and can change nothing.
async fn by_probes(client: &Client) -> Result<Access> {
    Ok(Access {
        push: probe(client, "git/refs", CONTENTS).await?,
        open_pull: probe(client, "pulls", PULLS).await?,
    })
}

async fn probe(client: &Client, route: &str, name: &str) -> Result<Permission> {
    match client.api.post::<Value>(route, &json!({})).await {
        Err(Error::Refused { status: 422, .. }) => Ok(Permission::Granted),
        Err(Error::Refused { status: 403, said, .. }) if said.contains("not accessible") => {
            Ok(Permission::Denied(format!("the token lacks the permission `{name}`")))
        }
        Ok(_) | Err(Error::Refused { .. }) => {
            Ok(Permission::Unknown(format!("GitHub does not tell whether the token has `{name}`")))
        }
        Err(error) => Err(error),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_scope_for_public_repositories_does_not_do_for_a_private_one() {
        let is_granted = |scopes: &str, is_private| {
            let header = ("x-oauth-scopes".parse().unwrap(), scopes.parse().unwrap());
            by_scopes(&HeaderMap::from_iter([header]), is_private) == Permission::Granted
        };
        assert!(is_granted("gist, repo", true));
        assert!(is_granted("public_repo", false));
        assert!(!is_granted("public_repo, repo:status", true));
        assert!(!is_granted("", false));
    }
}
