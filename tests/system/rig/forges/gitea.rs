mod people;

use std::collections::BTreeMap;
use std::path::Path;

use parking_lot::Mutex;
use reqwest::Method;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::super::{Process, closed_port, eventually, get, isolated, programs, text};
use super::people::People;
use super::{Ci, HostedPull, Mock, OnLine, Says, Server, send};

const PASSWORD: &str = "dummy-password";
const ROLES: [(&str, &str); 3] = [("bot", "write"), ("colleague", "write"), ("outsider", "read")];

/// The real Gitea, on SQLite. The rig works it through its API, as people and CI would.
pub(crate) struct Gitea {
    _process: Process,
    host: String,
    tokens: BTreeMap<&'static str, String>,
    /// By repository.
    runners: Mutex<BTreeMap<String, Runner>>,
    dir: TempDir,
}

/// The rig as a runner of Actions, which reports on jobs without running them.
struct Runner {
    login: Value,
    /// The tasks that it has taken and not ended, by commit.
    tasks: BTreeMap<String, Value>,
}

/// What is off here is so because it slows the start: keys to make, indexes and queues on disk.
fn config(dir: &Path, host: &str, oauth2: &str) -> String {
    let (dir, (_, port)) = (dir.display(), host.split_once(':').unwrap());
    format!(
        "I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true
         WORK_PATH = {dir}
         [server]
         HTTP_ADDR = 127.0.0.1
         HTTP_PORT = {port}
         ROOT_URL = http://{host}/
         DISABLE_SSH = true
         OFFLINE_MODE = true
         [database]
         DB_TYPE = sqlite3
         PATH = {dir}/gitea.db
         SQLITE_JOURNAL_MODE = WAL
         SQLITE_TIMEOUT = 30000
         [security]
         INSTALL_LOCK = true
         PASSWORD_HASH_ALGO = pbkdf2_v1
         [oauth2]
         {oauth2}
         [queue]
         TYPE = channel
         [indexer]
         ISSUE_INDEXER_TYPE = db
         [webhook]
         ALLOWED_HOST_LIST = loopback
         [cron.update_checker]
         ENABLED = false
         [log]
         LEVEL = Warn"
    )
}

impl Gitea {
    pub(crate) const PASSWORD: &str = PASSWORD;

    pub(super) fn start() -> Self {
        Self::with("ENABLED = false\nJWT_SIGNING_ALGORITHM = HS256")
    }

    /// As an OpenID Connect provider. `owner` is in the group `team:owners`, `colleague` is in
    /// `team:devs`, and `outsider` is in none.
    pub(crate) fn as_identity_provider() -> Self {
        let gitea = Self::with("JWT_SIGNING_ALGORITHM = RS256");
        let devs = json!({ "name": "devs", "permission": "read", "units": ["repo.code"] });
        gitea.call("owner", Method::POST, "orgs/team/teams", devs);
        gitea.set_in_devs("colleague", true);
        gitea
    }

    pub(crate) fn set_in_devs(&self, user: &str, is_in: bool) {
        let teams = self.items("orgs/team/teams");
        let devs = &teams.iter().find(|team| team["name"] == "devs").unwrap()["id"];
        let method = if is_in { Method::PUT } else { Method::DELETE };
        self.call("owner", method, &format!("teams/{devs}/members/{user}"), Value::Null);
    }

    pub(crate) fn url(&self) -> String {
        format!("http://{}", self.host)
    }

    /// Returns the new client's id and secret.
    pub(crate) fn register_client(&self, redirect: &str) -> [String; 2] {
        let client =
            json!({ "name": "hexfleet", "redirect_uris": [redirect], "confidential_client": true });
        let made = self.call("owner", Method::POST, "user/applications/oauth2", client);
        ["client_id", "client_secret"].map(|field| text(&made[field]).to_owned())
    }

    fn with(oauth2: &str) -> Self {
        let (dir, host) = (tempfile::tempdir().unwrap(), closed_port());
        let file = dir.path().join("app.ini");
        fs_err::write(&file, config(dir.path(), &host, oauth2)).unwrap();
        let gitea = |args: &str| {
            let mut command = isolated(programs().join("gitea"), dir.path());
            Process::start(command.arg("--config").arg(&file).args(args.split_whitespace()))
        };
        let process = gitea("web");
        let version = format!("http://{host}/api/v1/version");
        eventually("Gitea", || get(&version).filter(|(status, _)| *status == 200));
        gitea(&format!(
            "admin user create --admin --username owner --password {PASSWORD}
             --email owner@example.test --must-change-password=false"
        ))
        .exits(0);

        let mut gitea = Self {
            _process: process,
            host,
            tokens: BTreeMap::new(),
            runners: Mutex::default(),
            dir,
        };
        gitea.add_token("owner", "owner", &["all"]);
        gitea.add_token("read-only", "owner", &["read:repository", "read:issue"]);
        for (user, _) in ROLES {
            let account = json!({
                "username": user,
                "email": format!("{user}@example.test"),
                "password": PASSWORD,
                "must_change_password": false,
            });
            gitea.call("owner", Method::POST, "admin/users", account);
            gitea.add_token(user, user, &["write:repository", "write:issue", "read:user"]);
        }
        gitea.call("owner", Method::POST, "orgs", json!({ "username": "team" }));
        gitea
    }

    fn add_token(&mut self, name: &'static str, user: &str, scopes: &[&str]) {
        let url = format!("http://{}/api/v1/users/{user}/tokens", self.host);
        let fields = json!({ "name": name, "scopes": scopes });
        let (_, made) = send(|http| http.post(url).basic_auth(user, Some(PASSWORD)).json(&fields));
        self.tokens.insert(name, text(&made["sha1"]).to_owned());
    }

    fn attempt(&self, user: &str, method: Method, route: &str, body: Value) -> (u16, Value) {
        let url = format!("http://{}/api/v1/{route}", self.host);
        send(|http| {
            let request = http.request(method, url).bearer_auth(&self.tokens[user]);
            if body.is_null() { request } else { request.json(&body) }
        })
    }

    #[track_caller]
    fn call(&self, user: &str, method: Method, route: &str, body: Value) -> Value {
        let (status, reply) = self.attempt(user, method, route, body);
        assert!(status < 300, "{route} gave {status}: {reply}");
        reply
    }

    /// A list that has no pages, or one page.
    fn items(&self, route: &str) -> Vec<Value> {
        serde_json::from_value(self.call("owner", Method::GET, route, Value::Null)).unwrap()
    }

    fn pages(&self, route: &str) -> Vec<Value> {
        let pages = (1..).map(|page| self.items(&format!("{route}limit=50&page={page}")));
        pages.take_while(|page| !page.is_empty()).flatten().collect()
    }

    fn as_runner(&self, login: &Value, method: &str, body: Value) -> Value {
        let url = format!("http://{}/api/actions/runner.v1.RunnerService/{method}", self.host);
        let field = |name| login[name].as_str().unwrap_or_default();
        let (status, reply) = send(|http| {
            let request = http.post(url).header("x-runner-uuid", field("uuid"));
            request.header("x-runner-token", field("token")).json(&body)
        });
        assert_eq!(status, 200, "{method}: {reply}");
        reply
    }

    fn register_runner(&self, path: &str) -> Runner {
        let route = format!("repos/{path}/actions/runners/registration-token");
        let token = self.call("owner", Method::POST, &route, Value::Null)["token"].take();
        let runner = json!({ "name": "rig", "token": token, "labels": ["rig"] });
        let login = self.as_runner(&Value::Null, "Register", runner)["runner"].take();
        Runner { login, tasks: BTreeMap::new() }
    }
}

impl Server for Gitea {
    fn host(&self) -> &str {
        &self.host
    }

    fn home(&self) -> &Path {
        self.dir.path()
    }

    fn token(&self, user: &str) -> String {
        self.tokens[user].clone()
    }

    fn as_mock(&self) -> Option<&Mock> {
        None
    }

    fn create(&self, path: &str) {
        let (owner, name) = path.split_once('/').unwrap();
        let fields = json!({ "name": name, "private": true, "default_branch": "main" });
        self.call("owner", Method::POST, &format!("orgs/{owner}/repos"), fields);
        for (user, permission) in ROLES {
            let route = format!("repos/{path}/collaborators/{user}");
            self.call("owner", Method::PUT, &route, json!({ "permission": permission }));
        }
    }

    fn await_main(&self, path: &str) {
        eventually("Gitea to take in the first push", || {
            let repository = self.call("owner", Method::GET, &format!("repos/{path}"), Value::Null);
            (repository["empty"] == false).then_some(())
        });
    }

    fn protect(&self, path: &str, required: &[&str], must_be_current: bool) {
        let route = format!("repos/{path}/branch_protections");
        // Gitea takes no second rule for one branch.
        self.attempt("owner", Method::DELETE, &format!("{route}/main"), Value::Null);
        let rule = json!({
            "rule_name": "main",
            "enable_push": true,
            "enable_push_whitelist": true,
            "push_whitelist_usernames": ["owner", "colleague"],
            "enable_status_check": !required.is_empty(),
            "status_check_contexts": required,
            "block_on_outdated_branch": must_be_current,
        });
        self.call("owner", Method::POST, &route, rule);
    }

    fn merge_only_by(&self, path: &str, styles: &[&str]) {
        let settings = json!({
            // Gitea reads the other fields only beside this one.
            "has_pull_requests": true,
            "default_merge_style": styles[0],
            "allow_merge_commits": styles.contains(&"merge"),
            "allow_squash_merge": styles.contains(&"squash"),
            "allow_rebase": styles.contains(&"rebase"),
            "allow_rebase_explicit": styles.contains(&"rebase-merge"),
            "allow_fast_forward_only_merge": styles.contains(&"fast-forward-only"),
        });
        self.call("owner", Method::PATCH, &format!("repos/{path}"), settings);
    }

    fn set_status(&self, path: &str, commit: &str, name: &str, state: Ci, description: &str) {
        let status = json!({
            "context": name,
            "state": state,
            "description": description,
            "target_url": format!("https://ci.example.test/{name}"),
        });
        self.call("owner", Method::POST, &format!("repos/{path}/statuses/{commit}"), status);
    }

    fn finish_job(&self, path: &str, commit: &str, state: Ci, log: &str) {
        let mut runners = self.runners.lock();
        let Runner { login, tasks } =
            runners.entry(path.to_owned()).or_insert_with(|| self.register_runner(path));
        let id = eventually("Gitea to start the job", || {
            let task = self.as_runner(login, "FetchTask", json!({}))["task"].take();
            if let Some(commit) = task["context"]["sha"].as_str() {
                tasks.insert(commit.to_owned(), task["id"].clone());
            }
            tasks.remove(commit)
        });
        let row = |line| json!({ "time": "2026-01-01T00:00:00Z", "content": line });
        let rows: Vec<_> = log.lines().map(row).collect();
        self.as_runner(login, "UpdateLog", json!({ "taskId": id, "rows": rows, "noMore": true }));
        let result = match state {
            Ci::Success => "RESULT_SUCCESS",
            Ci::Failure => "RESULT_FAILURE",
            Ci::Pending => panic!("a job that has ended is not pending"),
        };
        self.as_runner(login, "UpdateTask", json!({ "state": { "id": id, "result": result } }));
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
        let event = match says {
            Says::Approve => "APPROVED",
            Says::Changes => "REQUEST_CHANGES",
            Says::Comment => "COMMENT",
            Says::Draft => "PENDING",
        };
        let comment = |(file, line, text): &OnLine| json!({ "path": file, "new_position": line, "body": text });
        let comments: Vec<_> = lines.iter().map(comment).collect();
        let review = json!({ "event": event, "body": body, "comments": comments });
        let route = format!("repos/{path}/pulls/{pull}/reviews");
        self.call(user, Method::POST, &route, review)["id"].as_u64().unwrap()
    }

    fn dismiss(&self, path: &str, pull: u64, review: u64) {
        let route = format!("repos/{path}/pulls/{pull}/reviews/{review}/dismissals");
        self.call("owner", Method::POST, &route, json!({ "message": "Not needed" }));
    }

    fn comment(&self, path: &str, user: &str, pull: u64, body: &str) {
        let route = format!("repos/{path}/issues/{pull}/comments");
        self.call(user, Method::POST, &route, json!({ "body": body }));
    }

    fn open_issue(&self, path: &str, user: &str, title: &str, body: &str, labels: &[&str]) -> u64 {
        let ids: Vec<_> = labels.iter().map(|name| self.label_id(path, name)).collect();
        let issue = json!({ "title": title, "body": body, "labels": ids });
        let issue = self.call(user, Method::POST, &format!("repos/{path}/issues"), issue);
        let number = issue["number"].as_u64().unwrap();
        // Gitea drops a reader's labels.
        for label in labels.iter().filter(|_| user == "outsider") {
            self.set_label(path, "owner", number, label, true);
        }
        number
    }

    fn pulls(&self, path: &str) -> Vec<HostedPull> {
        let sorted = |list: &Value, field: &str| {
            let items = list.as_array().into_iter().flatten();
            let mut names: Vec<_> = items.map(|item| text(&item[field]).to_owned()).collect();
            names.sort();
            names
        };
        let read = |pull: &Value| HostedPull {
            number: pull["number"].as_u64().unwrap(),
            state: if pull["merged"] == true { "merged" } else { text(&pull["state"]) }.to_owned(),
            head: text(&pull["head"]["sha"]).to_owned(),
            branch: text(&pull["head"]["label"]).to_owned(),
            base: text(&pull["base"]["label"]).to_owned(),
            title: text(&pull["title"]).trim_start_matches("WIP: ").to_owned(),
            body: text(&pull["body"]).to_owned(),
            labels: sorted(&pull["labels"], "name"),
            reviewers: sorted(&pull["requested_reviewers"], "login"),
            is_draft: pull["draft"] == true,
        };
        let listed = self.pages(&format!("repos/{path}/pulls?state=all&"));
        let mut pulls: Vec<_> = listed.iter().map(read).collect();
        pulls.sort_by_key(|pull| pull.number);
        pulls
    }

    fn all_comments(&self, path: &str, pull: u64) -> Vec<String> {
        let mut comments = self.items(&format!("repos/{path}/issues/{pull}/comments"));
        let reviews = format!("repos/{path}/pulls/{pull}/reviews");
        for review in self.pages(&format!("{reviews}?")) {
            comments.extend(self.items(&format!("{reviews}/{}/comments", review["id"])));
        }
        comments.sort_by_key(|comment| comment["id"].as_u64());
        comments.iter().map(|comment| text(&comment["body"]).to_owned()).collect()
    }

    fn merge(&self, path: &str, pull: u64) {
        let route = format!("repos/{path}/pulls/{pull}/merge");
        eventually("Gitea to find the pull request mergeable", || {
            let fields = json!({ "Do": "merge", "force_merge": true });
            let (status, reply) = self.attempt("owner", Method::POST, &route, fields);
            assert!(status == 200 || reply["message"] == "Please try again later", "{reply}");
            (status == 200).then_some(())
        });
    }

    fn set_state(&self, path: &str, pull: u64, state: &str) {
        let route = format!("repos/{path}/pulls/{pull}");
        self.call("owner", Method::PATCH, &route, json!({ "state": state }));
    }

    fn delete_branch(&self, path: &str, branch: &str) {
        self.call("owner", Method::DELETE, &format!("repos/{path}/branches/{branch}"), Value::Null);
    }

    fn archive(&self, path: &str) {
        self.call("owner", Method::PATCH, &format!("repos/{path}"), json!({ "archived": true }));
    }

    fn grant_through_teams(&self, path: &str) {
        let (owner, _) = path.split_once('/').unwrap();
        for (user, level) in ROLES.into_iter().filter(|(user, _)| *user != "bot") {
            let units = json!({ "repo.code": level, "repo.issues": level, "repo.pulls": level });
            let team =
                json!({ "name": level, "includes_all_repositories": true, "units_map": units });
            let team = self.call("owner", Method::POST, &format!("orgs/{owner}/teams"), team);
            let route = format!("teams/{}/members/{user}", team["id"]);
            self.call("owner", Method::PUT, &route, Value::Null);
            let route = format!("repos/{path}/collaborators/{user}");
            self.call("owner", Method::DELETE, &route, Value::Null);
        }
    }

    fn relocate(&self, path: &str, to: &str) {
        let ((old_owner, _), (owner, name)) =
            (path.split_once('/').unwrap(), to.split_once('/').unwrap());
        self.call("owner", Method::PATCH, &format!("repos/{path}"), json!({ "name": name }));
        if owner != old_owner {
            // The organisation may be there already.
            self.attempt("owner", Method::POST, "orgs", json!({ "username": owner }));
            let route = format!("repos/{old_owner}/{name}/transfer");
            self.call("owner", Method::POST, &route, json!({ "new_owner": owner }));
        }
    }
}
