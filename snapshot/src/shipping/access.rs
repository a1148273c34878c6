//! Asks origin whether it would take a push, and pushes nothing.

use std::path::Path;
use std::time::Duration;

use hexfleet_kernel::delivery::{Permission, Remote};
use hexfleet_kernel::text;

use super::Logins;
use crate::Result;
use crate::git::Git;

const BOUND: Duration = Duration::from_secs(30);

/// What git, ssh and forges say when a login will not do, in lower case.
const REFUSALS: [&str; 13] = [
    "authentication failed",
    "could not read username",
    "could not read password",
    "returned error: 401",
    "returned error: 403",
    "permission denied",
    "access denied",
    "repository not found",
    "' not found",
    "does not appear to be a git repository",
    "host key verification failed",
    "cannot run ",
    "marked as read only",
];

pub async fn try_push(remote: &Remote, logins: &Logins<'_>, scratch: &Path) -> Result<Permission> {
    let empty = scratch.join("empty.git");
    fs_err::create_dir_all(&empty)?;
    Git::isolated(&empty).call(&["init", "--quiet", "--bare", "--template="]).run().await?;
    let git = logins.git(remote, &empty, scratch)?.env("GIT_DIR", &empty);
    // git logs in as for any push, and then finds that this matches no ref.
    let push = git.call(&[
        "push",
        "--dry-run",
        "--no-verify",
        "--",
        remote.url(),
        "refs/hexfleet/*:refs/hexfleet/*",
    ]);
    let Ok(answer) = tokio::time::timeout(BOUND, push.output()).await else {
        return Ok(Permission::Unknown(format!("git has had no answer in {} s", BOUND.as_secs())));
    };
    let answer = answer?;
    Ok(if answer.status.success() {
        Permission::Granted
    } else {
        judge(&String::from_utf8_lossy(&answer.stderr))
    })
}

fn judge(said: &str) -> Permission {
    let (lower, told) = (said.to_lowercase(), text::head_and_tail(said.trim(), 1000));
    if lower.contains("no refs in common") {
        // The repository is empty.
        Permission::Granted
    } else if REFUSALS.iter().any(|words| lower.contains(words)) && !lower.contains("rate limit") {
        Permission::Denied(told)
    } else {
        Permission::Unknown(told)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_definite_no_is_a_refusal() {
        for (said, is_denied) in [
            (
                "remote: Permission to a/b.git denied to x.\nfatal: unable to access 'u': The requested URL returned error: 403",
                true,
            ),
            ("git@host: Permission denied (publickey).", true),
            ("fatal: repository 'https://host/a/b.git/' not found", true),
            ("remote: API rate limit exceeded\nThe requested URL returned error: 403", false),
            ("fatal: unable to access 'u': The requested URL returned error: 502", false),
            ("ssh: Could not resolve hostname host", false),
        ] {
            assert_eq!(matches!(judge(said), Permission::Denied(_)), is_denied, "{said}");
        }
    }
}
