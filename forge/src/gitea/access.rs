//! What our own login may do, and whether someone else may write.

use std::collections::BTreeMap;

use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Client;
use super::replies::User;
use crate::common::unless_withheld;
use crate::http::escape;
use crate::{Access, Author, Error, Permission, Result};

const NEEDS: &str = "write access, and the scopes `write:repository` and `write:issue`";

pub(super) async fn of(client: &Client) -> Result<Access> {
    let denied = |why: &str| Permission::Denied(why.to_owned());
    let repository = match client.repository().await {
        Ok(repository) => repository,
        Err(error) if is_about_scope(&error) => return Ok(Access::both(lacks_scope())),
        Err(error) => return Access::after(error, NEEDS),
    };
    if repository.archived == Some(true) {
        return Ok(Access::both(denied("the repository is archived")));
    } else if repository.mirror == Some(true) {
        return Ok(Access::both(denied("the repository is a mirror")));
    }

    let role = match repository.permissions {
        Some(role) if role.push => Permission::Granted,
        Some(_) => denied("the token's account lacks write access to the repository's code"),
        None => {
            Permission::Unknown(format!("Gitea does not tell the login's role; it needs {NEEDS}"))
        }
    };
    let scope = by_probe(client).await?;
    // A reader may open one, for a branch that another login has pushed.
    let open_pull = match repository.has_pull_requests {
        Some(false) => denied("the repository has pull requests off"),
        _ => scope.clone(),
    };
    Ok(Access { push: role.and(scope), open_pull })
}

/// A token cannot list its own scopes. But Gitea checks them before it looks at a request's fields,
/// so a write without any fields tells, and can change nothing.
async fn by_probe(client: &Client) -> Result<Permission> {
    match client.api.post::<Value>("pulls", &json!({})).await {
        Err(Error::Refused { status: 422, .. }) => Ok(Permission::Granted),
        Err(error) if is_about_scope(&error) => Ok(lacks_scope()),
        Ok(_) | Err(Error::Refused { .. }) => Ok(Permission::Unknown(format!(
            "Gitea does not tell the token's scopes; it needs {NEEDS}"
        ))),
        Err(error) => Err(error),
    }
}

fn is_about_scope(error: &Error) -> bool {
    matches!(error, Error::Refused { status: 403, said, .. } if said.contains("required scope"))
}

fn lacks_scope() -> Permission {
    Permission::Denied("the token lacks the scope `write:repository`".to_owned())
}

/// A collaborator or a team. A team whose rights are set part by part has the level `none`.
#[derive(Clone, Deserialize)]
struct Holder {
    permission: String,
    /// A team's level for each part.
    units_map: Option<BTreeMap<String, String>>,
}

impl Holder {
    fn may_write(&self) -> bool {
        let level = match &self.units_map {
            Some(parts) if !matches!(self.permission.as_str(), "admin" | "owner") => {
                parts.get("repo.code").map_or("none", String::as_str)
            }
            _ => &self.permission,
        };
        matches!(level, "write" | "admin" | "owner")
    }
}

/// No one route tells, so this tries several in turn. The one for the purpose is only for the
/// repository's admins, and even to them it says `none` of most who write through a team.
pub(super) async fn may_write(client: &Client, author: &Author) -> Result<bool> {
    if author.login.is_empty() || author.is_bot {
        return Ok(false);
    }
    let route = format!("collaborators/{}/permission", escape(&author.login));
    if unless_withheld(client.api.get::<Holder>(&route).await)?.is_some_and(|it| it.may_write()) {
        return Ok(true);
    }

    // Every writer can be assigned, and so can the members of a team that may read pull requests.
    let assignees: Vec<User> = client.api.get("assignees").await?;
    if !assignees.iter().any(|user| user.login.eq_ignore_ascii_case(&author.login)) {
        return Ok(false);
    }
    let teams: Vec<Holder> = match client.api.get("teams").await {
        // A person's repository has no teams.
        Err(Error::Refused { status: 405, .. }) => Vec::new(),
        teams => teams?,
    };
    if teams.iter().all(Holder::may_write) {
        return Ok(true);
    }
    // What is left is whether Gitea counts their review.
    author.is_member.ok_or_else(|| {
        let said = format!("it does not tell whether {}'s team may write", author.login);
        client.api.refused(Method::GET, &route, 403, said)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_team_may_write_by_its_level_for_the_code() {
        for (permission, parts, may_write) in [
            ("none", json!({ "repo.code": "write", "repo.issues": "read" }), true),
            ("none", json!({ "repo.code": "read", "repo.issues": "write" }), false),
            ("write", json!({ "repo.issues": "write" }), false),
            ("owner", json!({}), true),
            ("write", Value::Null, true),
        ] {
            let team = json!({ "permission": permission, "units_map": parts });
            assert_eq!(Holder::deserialize(&team).unwrap().may_write(), may_write, "{team}");
        }
    }
}
