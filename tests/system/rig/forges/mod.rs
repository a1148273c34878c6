//! A forge that is private to one test: the real Gitea, or `tests/rigs/mock-forge` as GitHub or GitLab.
//!
//! Each has the users `owner` (an admin), `bot` (a plain writer, and hexfleet's login), `colleague`
//! (a writer) and `outsider` (a reader).

mod gitea;
mod mock;
mod people;

use std::path::Path;
use std::sync::Arc;

use hexfleet_forge::{KINDS, Kind, Login, Repository};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub(crate) use self::gitea::Gitea;
pub(crate) use self::mock::Mock;
use self::people::People;
use super::{block_on, http, isolated};

/// The server ends once this and its repositories are dropped.
#[derive(Clone)]
pub(crate) struct Hosting {
    kind: &'static str,
    server: Arc<dyn Server>,
}

/// A private repository, whose default branch is `main`.
pub(crate) struct Hosted {
    hosting: Hosting,
    first_path: String,
    path: Mutex<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Ci {
    Pending,
    Success,
    Failure,
}

/// What a review says.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Says {
    Approve,
    Changes,
    Comment,
    /// It is never submitted.
    Draft,
}

/// A review's comment: the file, the line and the text.
type OnLine<'a> = (&'a str, u64, &'a str);

/// A pull request as the forge has it.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
pub(crate) struct HostedPull {
    pub(crate) number: u64,
    /// `open`, `merged` or `closed`.
    pub(crate) state: String,
    pub(crate) head: String,
    pub(crate) branch: String,
    pub(crate) base: String,
    /// Without the word that marks a draft.
    pub(crate) title: String,
    pub(crate) body: String,
    /// Sorted, as `reviewers` is.
    pub(crate) labels: Vec<String>,
    pub(crate) reviewers: Vec<String>,
    pub(crate) is_draft: bool,
}

/// What [`Hosting`] and [`Hosted`] pass on, with `path` as `OWNER/NAME`. They say what each does.
trait Server: People + Send + Sync {
    fn host(&self) -> &str;
    fn home(&self) -> &Path;
    fn token(&self, user: &str) -> String;
    fn as_mock(&self) -> Option<&Mock>;
    fn create(&self, path: &str);
    /// Waits until the API shows the first push.
    fn await_main(&self, path: &str);
    fn protect(&self, path: &str, required: &[&str], must_be_current: bool);
    fn merge_only_by(&self, path: &str, styles: &[&str]);
    fn set_status(&self, path: &str, commit: &str, name: &str, state: Ci, description: &str);
    fn finish_job(&self, path: &str, commit: &str, state: Ci, log: &str);
    fn review(
        &self,
        path: &str,
        user: &str,
        pull: u64,
        says: Says,
        body: &str,
        lines: &[OnLine],
    ) -> u64;
    fn dismiss(&self, path: &str, pull: u64, review: u64);
    fn comment(&self, path: &str, user: &str, pull: u64, body: &str);
    fn open_issue(&self, path: &str, user: &str, title: &str, body: &str, labels: &[&str]) -> u64;
    fn pulls(&self, path: &str) -> Vec<HostedPull>;
    fn all_comments(&self, path: &str, pull: u64) -> Vec<String>;
    fn merge(&self, path: &str, pull: u64);
    fn set_state(&self, path: &str, pull: u64, state: &str);
    fn delete_branch(&self, path: &str, branch: &str);
    fn archive(&self, path: &str);
    fn grant_through_teams(&self, path: &str);
    fn relocate(&self, path: &str, to: &str);
}

impl Hosting {
    pub(crate) fn gitea() -> Self {
        Self { kind: "gitea", server: Arc::new(Gitea::start()) }
    }

    pub(crate) fn github() -> Self {
        Self { kind: "github", server: Arc::new(Mock::start("github")) }
    }

    pub(crate) fn gitlab() -> Self {
        Self { kind: "gitlab", server: Arc::new(Mock::start("gitlab")) }
    }

    pub(crate) fn kind(&self) -> &'static str {
        self.kind
    }

    /// `127.0.0.1:PORT`.
    pub(crate) fn host(&self) -> &str {
        self.server.host()
    }

    pub(crate) fn api(&self) -> String {
        let version = match self.kind {
            "gitea" => 1,
            "github" => 3,
            _ => 4,
        };
        format!("http://{}/api/v{version}", self.host())
    }

    pub(crate) fn token_name(&self) -> &'static str {
        self.forge_kind().tokens[0]
    }

    /// The user `read-only` stands for a token of `owner` that has no scope to write.
    pub(crate) fn token(&self, user: &str) -> String {
        self.server.token(user)
    }

    /// What only the scripted forges can do.
    #[track_caller]
    pub(crate) fn mock(&self) -> &Mock {
        self.server.as_mock().expect("Gitea is real")
    }

    /// Makes `team/NAME`, with the `main` of the repository in `from`.
    pub(crate) fn repository(&self, name: &str, from: &Path) -> Hosted {
        let path = format!("team/{name}");
        self.server.create(&path);
        let hosted =
            Hosted { hosting: self.clone(), first_path: path.clone(), path: Mutex::new(path) };
        hosted.push(from, &hosted.url_as("owner"), "main");
        self.server.await_main(&hosted.first_path);
        hosted
    }

    /// hexfleet's own client for the repository at `path`.
    pub(crate) fn client(&self, path: &str, login: Login) -> Box<dyn hexfleet_forge::Forge> {
        let repository = Repository { api: self.api(), path: path.to_owned() };
        self.forge_kind().client(repository, login).unwrap()
    }

    fn forge_kind(&self) -> &'static Kind {
        KINDS.iter().find(|kind| kind.name.eq_ignore_ascii_case(self.kind)).unwrap()
    }
}

impl Hosted {
    /// The name of the check that [`Self::finish_job`] ends.
    pub(crate) const JOB: &str = "CI / test";
    /// The path and the text of the file that makes Gitea start that job for each push.
    pub(crate) const WORKFLOW: (&str, &str) = (
        ".gitea/workflows/ci.yml",
        "name: CI\non: push\njobs:\n  test:\n    runs-on: rig\n    steps: [{run: 'true'}]\n",
    );

    /// `team/NAME`. It stays after a rename, as a clone's origin does, and so do the URLs.
    pub(crate) fn path(&self) -> &str {
        &self.first_path
    }

    pub(crate) fn url(&self) -> String {
        format!("http://{}/{}.git", self.hosting.host(), self.first_path)
    }

    pub(crate) fn url_as(&self, user: &str) -> String {
        self.url().replacen("://", &format!("://{user}:{}@", self.hosting.token(user)), 1)
    }

    /// Merges into `main` now need these statuses. Only `owner` and `colleague` may push to it.
    pub(crate) fn protect(&self, required: &[&str]) {
        self.server().protect(&self.now(), required, false);
    }

    /// As `protect`, and a branch must also have the tip of `main`.
    pub(crate) fn protect_strictly(&self, required: &[&str]) {
        self.server().protect(&self.now(), required, true);
    }

    /// `styles` are in the forge's own words, with the repository's default first. GitLab ignores them.
    pub(crate) fn merge_only_by(&self, styles: &[&str]) {
        self.server().merge_only_by(&self.now(), styles);
    }

    pub(crate) fn set_status(&self, commit: &str, name: &str, state: Ci, description: &str) {
        self.server().set_status(&self.now(), commit, name, state, description);
    }

    /// Ends a job of the forge's own CI, with a log. On Gitea, `commit` must have [`Self::WORKFLOW`].
    pub(crate) fn finish_job(&self, commit: &str, state: Ci, log: &str) {
        self.server().finish_job(&self.now(), commit, state, log);
    }

    /// Returns the review's id, for `dismiss`.
    pub(crate) fn review(
        &self,
        user: &str,
        pull: u64,
        says: Says,
        body: &str,
        lines: &[OnLine],
    ) -> u64 {
        self.server().review(&self.now(), user, pull, says, body, lines)
    }

    pub(crate) fn dismiss(&self, pull: u64, review: u64) {
        self.server().dismiss(&self.now(), pull, review);
    }

    pub(crate) fn comment(&self, user: &str, pull: u64, body: &str) {
        self.server().comment(&self.now(), user, pull, body);
    }

    /// `user` gives the labels as the issue is opened. For `outsider`, who may not, `owner` then does.
    pub(crate) fn open_issue(&self, user: &str, title: &str, body: &str, labels: &[&str]) -> u64 {
        self.server().open_issue(&self.now(), user, title, body, labels)
    }

    /// In any state, oldest first.
    pub(crate) fn pulls(&self) -> Vec<HostedPull> {
        self.server().pulls(&self.now())
    }

    /// The plain comments and those on lines, oldest first.
    pub(crate) fn all_comments(&self, pull: u64) -> Vec<String> {
        self.server().all_comments(&self.now(), pull)
    }

    /// As an admin who overrides the rules.
    pub(crate) fn merge(&self, pull: u64) {
        self.server().merge(&self.now(), pull);
    }

    pub(crate) fn close(&self, pull: u64) {
        self.server().set_state(&self.now(), pull, "closed");
    }

    pub(crate) fn reopen(&self, pull: u64) {
        self.server().set_state(&self.now(), pull, "open");
    }

    /// Each forge then closes the branch's pull request. Gitea does so a moment later.
    pub(crate) fn delete_branch(&self, branch: &str) {
        self.server().delete_branch(&self.now(), branch);
    }

    pub(crate) fn archive(&self) {
        self.server().archive(&self.now());
    }

    /// `colleague` and `outsider` keep their roles, but now have them as members of teams.
    pub(crate) fn grant_through_teams(&self) {
        self.server().grant_through_teams(&self.now());
    }

    /// `to` is `OWNER/NAME`. With another owner, it is a transfer.
    pub(crate) fn rename(&self, to: &str) {
        self.server().relocate(&self.now(), to);
        *self.path.lock() = to.to_owned();
    }

    fn push(&self, from: &Path, url: &str, refspec: &str) {
        let mut git = isolated("git", self.server().home());
        let pushed =
            git.current_dir(from).args(["push", "--quiet", url, refspec]).output().unwrap();
        assert!(pushed.status.success(), "{}", String::from_utf8_lossy(&pushed.stderr));
    }

    fn server(&self) -> &dyn Server {
        &*self.hosting.server
    }

    fn now(&self) -> String {
        self.path.lock().clone()
    }
}

/// The status, and the body as JSON or else as a string.
fn send(request: impl FnOnce(reqwest::Client) -> reqwest::RequestBuilder) -> (u16, Value) {
    block_on(async {
        let response = request(http()).send().await.unwrap();
        let (status, body) = (response.status().as_u16(), response.text().await.unwrap());
        (status, serde_json::from_str(&body).unwrap_or(Value::String(body)))
    })
}
