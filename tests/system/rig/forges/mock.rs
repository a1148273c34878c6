mod people;

use std::path::Path;

use hexfleet_forge::Login;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::super::{Process, in_repository, isolated, programs};
use super::{Ci, Hosted, HostedPull, OnLine, Says, Server, send};

/// A running `tests/rigs/mock-forge`.
pub(crate) struct Mock {
    _process: Process,
    host: String,
    dir: TempDir,
}

/// What the API has been asked so far. Git's requests and the rig's own are not in it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
pub(crate) struct Traffic {
    pub(crate) requests: u64,
    /// Those that count against GitHub's rate limit, which is all but the 304s.
    pub(crate) counted: u64,
    pub(crate) graphql: u64,
    pub(crate) app_tokens: u64,
}

impl Mock {
    /// GitHub's fine-grained tokens for `bot`, which may not read check runs.
    pub(crate) const FINE_GRAINED: &str = "github_pat_dummy";
    pub(crate) const FINE_GRAINED_READ_ONLY: &str = "github_pat_dummy_read_only";

    pub(super) fn start(kind: &str) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let mut python = isolated(programs().join("test-python"), dir.path());
        python.arg(in_repository("tests/rigs/mock-forge")).args([kind, "."]);
        let mut process = Process::start(&mut python);
        Self { host: process.wait_for("http://"), _process: process, dir }
    }

    pub(crate) fn traffic(&self) -> Traffic {
        self.ask("traffic", json!({}))
    }

    /// The next requests, to the API or for git, get a 503. Zero ends an outage.
    pub(crate) fn fail(&self, times: u32) {
        self.ask("fail", json!({ "times": times }))
    }

    /// Of 5,000 requests, `remaining` are left for the next `seconds`. Zero seconds lift the limit.
    pub(crate) fn limit(&self, remaining: u32, seconds: u32) {
        self.ask("limit", json!({ "remaining": remaining, "seconds": seconds }))
    }

    /// All that has happened so far is now `seconds` longer ago.
    pub(crate) fn age(&self, seconds: u32) {
        self.ask("age", json!({ "seconds": seconds }))
    }

    /// `settings` has fields of `Settings` in `tests/rigs/mock_forge/model.py`.
    pub(crate) fn configure(&self, repository: &Hosted, settings: Value) {
        self.ask("configure", json!({ "path": repository.now(), "settings": settings }))
    }

    pub(crate) fn resolve_threads(&self, repository: &Hosted, pull: u64) {
        self.ask("resolve_threads", json!({ "path": repository.now(), "number": pull }))
    }

    /// One more of GitHub's check runs. `run` has fields of `Status` in the same file as `Settings`.
    pub(crate) fn add_check_run(&self, repository: &Hosted, commit: &str, run: Value) {
        self.ask("add_check_run", json!({ "path": repository.now(), "commit": commit, "run": run }))
    }

    /// Throws a pull request out of its merge queue or train.
    pub(crate) fn dequeue(&self, repository: &Hosted, pull: u64) {
        self.ask("dequeue", json!({ "path": repository.now(), "number": pull }))
    }

    pub(crate) fn times_queued(&self, repository: &Hosted, pull: u64) -> u32 {
        self.ask("times_queued", json!({ "path": repository.now(), "number": pull }))
    }

    /// Makes the merge commit that GitLab's merged results pipeline runs on.
    pub(crate) fn merged_result(&self, repository: &Hosted, pull: u64) -> String {
        self.ask("merged_result", json!({ "path": repository.now(), "number": pull }))
    }

    /// Installs a GitHub App with a new key, in the form that GitHub hands out. It takes the place
    /// of any earlier one. `level` is its permission for contents and for pull requests.
    pub(crate) fn install_app(&self, level: &str, token_seconds: u32) -> Login {
        self.openssl(&["genrsa", "-traditional", "-out", "app.pem", "2048"]);
        let modulus = self.openssl(&["rsa", "-in", "app.pem", "-noout", "-modulus"]);
        let app = json!({
            "id": "42",
            "modulus": modulus.trim().trim_start_matches("Modulus="),
            "token_seconds": token_seconds,
            "permissions": { "contents": level, "pull_requests": level },
        });
        self.ask::<()>("install_app", app);
        let private_key = fs_err::read_to_string(self.dir.path().join("app.pem")).unwrap();
        Login::App { id: "42".to_owned(), private_key }
    }

    pub(crate) fn app_key_in_pkcs8(&self) -> String {
        self.openssl(&["pkcs8", "-topk8", "-nocrypt", "-in", "app.pem"])
    }

    pub(crate) fn revoke_app_tokens(&self) {
        self.ask("revoke_app_tokens", json!({}))
    }

    fn openssl(&self, args: &[&str]) -> String {
        Process::start(isolated("openssl", self.dir.path()).args(args)).exits(0).stdout()
    }

    fn ask<T: DeserializeOwned>(&self, action: &str, arguments: Value) -> T {
        let url = format!("http://{}/-/{action}", self.host);
        serde_json::from_value(send(|http| http.post(url).json(&arguments)).1).unwrap()
    }
}

impl Server for Mock {
    fn host(&self) -> &str {
        &self.host
    }

    fn home(&self) -> &Path {
        self.dir.path()
    }

    fn token(&self, user: &str) -> String {
        format!("dummy-{user}-token")
    }

    fn as_mock(&self) -> Option<&Mock> {
        Some(self)
    }

    fn create(&self, path: &str) {
        self.ask("create", json!({ "path": path }))
    }

    /// A push shows before it is answered.
    fn await_main(&self, _: &str) {}

    fn protect(&self, path: &str, required: &[&str], must_be_current: bool) {
        let rule =
            json!({ "path": path, "required": required, "must_be_current": must_be_current });
        self.ask("protect", rule)
    }

    fn merge_only_by(&self, path: &str, styles: &[&str]) {
        self.ask("configure", json!({ "path": path, "settings": { "methods": styles } }))
    }

    fn set_status(&self, path: &str, commit: &str, name: &str, state: Ci, description: &str) {
        let status = json!({ "name": name, "state": state, "description": description });
        self.ask("set_status", json!({ "path": path, "commit": commit, "status": status }))
    }

    fn finish_job(&self, path: &str, commit: &str, state: Ci, log: &str) {
        let status = json!({ "name": Hosted::JOB, "state": state, "log": log });
        self.ask("set_status", json!({ "path": path, "commit": commit, "status": status }))
    }

    fn review(
        &self,
        path: &str,
        user: &str,
        pull: u64,
        says: Says,
        body: &str,
        lines: &[OnLine],
    ) -> u64 {
        let review = json!({
            "path": path, "number": pull, "user": user, "verdict": says, "body": body, "lines": lines,
        });
        self.ask("review", review)
    }

    fn dismiss(&self, path: &str, pull: u64, review: u64) {
        self.ask("dismiss", json!({ "path": path, "number": pull, "review": review }))
    }

    fn comment(&self, path: &str, user: &str, pull: u64, body: &str) {
        self.ask("comment", json!({ "path": path, "number": pull, "user": user, "body": body }))
    }

    fn open_issue(&self, path: &str, user: &str, title: &str, body: &str, labels: &[&str]) -> u64 {
        let issue =
            json!({ "path": path, "user": user, "title": title, "body": body, "labels": labels });
        self.ask("open_issue", issue)
    }

    fn pulls(&self, path: &str) -> Vec<HostedPull> {
        self.ask("pulls", json!({ "path": path }))
    }

    fn all_comments(&self, path: &str, pull: u64) -> Vec<String> {
        self.ask("all_comments", json!({ "path": path, "number": pull }))
    }

    fn merge(&self, path: &str, pull: u64) {
        self.ask("merge", json!({ "path": path, "number": pull }))
    }

    fn set_state(&self, path: &str, pull: u64, state: &str) {
        self.ask("set_state", json!({ "path": path, "number": pull, "state": state }))
    }

    fn delete_branch(&self, path: &str, branch: &str) {
        self.ask("delete_branch", json!({ "path": path, "branch": branch }))
    }

    fn archive(&self, path: &str) {
        self.ask("configure", json!({ "path": path, "settings": { "archived": true } }))
    }

    /// To GitHub's and GitLab's APIs, a role is the same however it came.
    fn grant_through_teams(&self, _: &str) {}

    fn relocate(&self, path: &str, to: &str) {
        self.ask("move", json!({ "path": path, "to": to }))
    }
}
