//! Who may see and do what on a fleet: single sign-on, tokens, access rules, limited runners and the audit log.

mod audit;
mod limited_runners;
pub(crate) mod routes;
mod rules;
mod sign_on;
mod tokens;

use serde_json::Value;

use crate::rig::*;

/// A bare repository at `~/team/NAME.git` of `author`, whose one file tells its name. Returns its path.
fn repository(author: &Project, name: &str) -> String {
    author.sh(&format!(
        "git init -q -b main ~/{name}; cd ~/{name}; echo 'the plans of {name}' > plans; git add -A; git commit -qm first
         git clone -q --bare . ~/team/{name}.git"
    ));
    format!("{}/team/{name}.git", author.home().display())
}

/// Makes the checkout of `project` a clone of `url`.
fn check_out(project: &Project, url: &str) {
    project.sh(&format!("rm -rf .git ./*; git clone -q {url} ."));
}

/// The status and the body.
fn call(fleet: &Fleet, token: &str, method: &str, path: &str, body: &Value) -> (u16, String) {
    block_on(async {
        let request = http().request(method.parse().unwrap(), format!("{}{path}", fleet.server));
        let answer = request.bearer_auth(token).json(body).send().await.unwrap();
        (
            answer.status().as_u16(),
            String::from_utf8_lossy(&answer.bytes().await.unwrap()).into_owned(),
        )
    })
}

/// The audit log's records that `filters` admit.
pub(crate) fn audited(fleet: &Fleet, filters: &[&str]) -> Value {
    fleet.project().lines(&[&["audit"], filters].concat())
}
