//! What a login may do. That takes both an account's role and a token's scopes.

use serde::Deserialize;

use super::replies::Project;
use super::{Client, DEVELOPER};
use crate::common::unless_withheld;
use crate::{Access, Error, Permission, Result};

const NEEDS: &str = "the role Developer and the scope `api`";

pub(super) async fn of(client: &Client) -> Result<Access> {
    let project = match client.project().await {
        Ok(project) => project,
        // A token with only `write_repository` can push, and cannot ask the API anything.
        Err(Error::Refused { status: 403, said, .. }) if said.contains("insufficient_scope") => {
            let why = lacks("`api`");
            return Ok(Access {
                push: Permission::Unknown(why.clone()),
                open_pull: Permission::Denied(why),
            });
        }
        Err(error) => return Access::after(error, NEEDS),
    };
    if project.archived == Some(true) {
        return Ok(Access::both(Permission::Denied("the project is archived".to_owned())));
    }
    let (role, scopes) = (by_role(client, &project).await?, by_scopes(client).await?);
    let mut access =
        Access { push: role.clone().and(scopes.push), open_pull: role.and(scopes.open_pull) };
    if project.merge_requests_access_level.as_deref() == Some("disabled") {
        access.open_pull = Permission::Denied("the project has merge requests off".to_owned());
    }
    Ok(access)
}

async fn by_role(client: &Client, project: &Project) -> Result<Permission> {
    #[derive(Clone, Deserialize)]
    struct Account {
        id: u64,
        is_admin: Option<bool>,
    }
    if project.permissions.highest() >= Some(DEVELOPER) {
        return Ok(Permission::Granted);
    }
    // The project's reply leaves out an admin's rights, and a role that comes by an invited group.
    let Some(account) = unless_withheld(client.api.get::<Account>("/user").await)? else {
        let why = format!("GitLab does not tell the login's role; it needs {NEEDS}");
        return Ok(Permission::Unknown(why));
    };
    if account.is_admin == Some(true) || client.access_level(account.id).await? >= Some(DEVELOPER) {
        Ok(Permission::Granted)
    } else {
        Ok(Permission::Denied("the token's account lacks the role Developer".to_owned()))
    }
}

async fn by_scopes(client: &Client) -> Result<Access> {
    #[derive(Clone, Deserialize)]
    struct Token {
        scopes: Vec<String>,
    }
    let scopes = match client.api.get::<Token>("/personal_access_tokens/self").await {
        Ok(token) if !token.scopes.iter().any(|scope| scope == "granular") => token.scopes,
        // The route is not for OAuth's tokens, and a fine-grained token has no scopes to go by.
        Ok(_) | Err(Error::Refused { .. }) => {
            let why = "GitLab does not tell the token's scopes; it needs `api`".to_owned();
            return Ok(Access::both(Permission::Unknown(why)));
        }
        Err(error) => return Err(error),
    };
    let needing = |enough: &[&str], named| {
        if scopes.iter().any(|scope| enough.contains(&scope.as_str())) {
            Permission::Granted
        } else {
            Permission::Denied(lacks(named))
        }
    };
    Ok(Access {
        push: needing(&["api", "write_repository"], "`api` or `write_repository`"),
        open_pull: needing(&["api"], "`api`"),
    })
}

fn lacks(scope: &str) -> String {
    format!("the token lacks the scope {scope}")
}
