//! Every route of the OpenAPI document, called as every kind of caller, about a repository that a rule
//! covers and about one that none does.

use std::collections::BTreeSet;
use std::fmt;

use hexfleet_kernel::Event;
use hexfleet_protocol::api::NewRun;
use hexfleet_protocol::blobs::Blobs;
use hexfleet_protocol::journal::FORMAT;
use serde_json::{Value, json};
use uuid::Uuid;

use super::{call, check_out, repository};
use crate::access::document;
use crate::rig::*;

/// Every route, with the least role that may call it and with what access rules do to it:
///
/// - `apart`: it tells nothing of a repository that the caller may not read.
/// - `list`: it has the repository's runs exactly if the caller may read them.
/// - `count`: it counts them exactly then.
/// - `read`: it gives the thing if the caller may read it, and otherwise a 404.
/// - `control` and `own`: the same, and then a 403 unless it is the caller's. For `control`, an admin will do.
/// - `copy`: it starts from a run or from blobs, which are not there for someone who may not read them.
/// - `run`: it has the fleet go to the repository, which is refused unless the caller may run there.
/// - `forge`: it asks the forge, and is a 403 unless the caller may read.
pub(crate) const ROUTES: &str = "\
    anyone apart GET /healthz
    anyone apart GET /readyz
    anyone apart GET /metrics
    anyone apart GET /v1/sign-in
    anyone apart POST /v1/sign-in/begin
    anyone apart POST /v1/sign-in/finish
    anyone apart GET /v1/logins/{sha256}
    signature apart POST /v1/hooks/{trigger}
    viewer apart POST /v1/logins
    viewer apart POST /v1/session
    viewer apart GET /v1/me
    viewer apart GET /v1/me/tokens
    viewer apart POST /v1/me/tokens
    viewer apart DELETE /v1/me/tokens/{token_name}
    viewer list GET /v1/overview
    viewer list GET /v1/runs
    viewer list GET /v1/events
    viewer list GET /v1/batches
    viewer list GET /v1/queue
    viewer list GET /v1/usage
    viewer list GET /v1/triggers
    member list GET /v1/snapshots
    viewer count GET /v1/pool
    viewer count GET /v1/runners
    viewer read GET /v1/launches/{launch}
    viewer read GET /v1/runs/{run}
    viewer read GET /v1/runs/{run}/files
    viewer read GET /v1/runs/{run}/events
    viewer read POST /v1/runs/{run}/exports
    viewer read GET /v1/runs/{run}/attempts/{attempt}
    viewer read GET /v1/runs/{run}/attempts/{attempt}/output
    viewer read GET /v1/runs/{run}/attempts/{attempt}/transcript
    viewer read GET /v1/batches/{batch}
    viewer read GET /v1/batches/{batch}/tasks
    viewer read GET /v1/blobs/{id}
    viewer read GET /v1/blobs/{id}/stored
    viewer read GET /v1/triggers/{trigger}
    member control PUT /v1/triggers/{trigger}/pause
    member control DELETE /v1/triggers/{trigger}/pause
    member own POST /v1/triggers/{trigger}/events
    member control DELETE /v1/triggers/{trigger}
    member control DELETE /v1/launches/{launch}
    member control DELETE /v1/runs/{run}
    member control POST /v1/runs/{run}/commands
    member control POST /v1/batches/{batch}/commands
    member own PUT /v1/runs/{run}/delegation
    member control DELETE /v1/runs/{run}/delegation
    member own POST /v1/launches/batch-retry
    member forge POST /v1/issues/search
    member copy POST /v1/runs
    member copy POST /v1/batches
    member copy POST /v1/imports
    member copy POST /v1/launches/follow-up
    member copy POST /v1/launches/retry
    member run POST /v1/launches
    member run POST /v1/launches/batch
    member run POST /v1/launches/drive
    member run PUT /v1/triggers/{trigger}
    member apart PUT /v1/blobs/{id}
    member apart GET /v1/secrets
    member apart PUT /v1/secrets/{name}
    member apart DELETE /v1/secrets/{name}
    member apart POST /v1/sweeps
    member apart GET /v1/me/channels
    member apart PUT /v1/me/channels/{name}
    member apart DELETE /v1/me/channels/{name}
    member apart POST /v1/me/channels/{name}/tests
    admin apart GET /v1/channels
    admin apart PUT /v1/channels/{name}
    admin apart DELETE /v1/channels/{name}
    admin apart POST /v1/channels/{name}/tests
    admin apart GET /v1/tokens
    admin apart POST /v1/tokens
    admin apart DELETE /v1/tokens/{name}
    admin apart GET /v1/access
    admin apart PUT /v1/access
    admin apart DELETE /v1/access
    viewer apart GET /v1/team
    viewer apart GET /v1/team/history
    admin apart PUT /v1/team
    admin apart GET /v1/audit
    admin apart POST /v1/pool/commands
    admin apart GET /v1/pool/events
    admin apart PUT /v1/runners/{runner}/drain
    admin apart DELETE /v1/runners/{runner}/drain
    admin apart PUT /v1/credentials/{credential}/limit
    attempt apart GET /v1/intent
    attempt apart GET /v1/intent/secrets
    viewer apart DELETE /v1/session";

#[derive(Clone, Copy)]
pub(crate) struct Route {
    pub(crate) needs: &'static str,
    rule: &'static str,
    pub(crate) method: &'static str,
    pub(crate) path: &'static str,
}

impl Route {
    pub(crate) fn all() -> impl Iterator<Item = Self> {
        ROUTES.lines().map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
            [needs, rule, method, path] => Self { needs, rule, method, path },
            _ => panic!("{line}"),
        })
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {}", self.needs, self.method, self.path)
    }
}

/// What one member has done on a repository. Each id has the repository's name in it.
struct Work {
    name: &'static str,
    url: String,
    owner: String,
    ended: Value,
    waiting: String,
    batch: String,
    launch: String,
    blob: String,
    /// A request for another run on the same files.
    copy: Value,
    manifest: Value,
}

struct Caller {
    name: &'static str,
    token: String,
    /// `attempt` and `nobody` are kinds too.
    role: &'static str,
    /// On the repository that the rule covers.
    may_read: bool,
    may_run: bool,
}

impl Work {
    /// It leaves a run that has ended, one that waits, a launch and a batch.
    fn done_on(name: &'static str, fleet: &Fleet, author: &Project, token: &str) -> Self {
        let (url, owner) =
            (repository(author, name), fleet.project().with("HEXFLEET_TOKEN", token));
        check_out(&owner, &url);
        let script = "a: {command: {run: [cat, plans]}, on: {passed: end}}";
        let ended = owner.graph(script).json(&["run", "g", "--name", name]);
        let ended = owner.status(text(&ended["run_id"]));
        let batch = owner.detach_batch(&["x"], &["--name", name]);
        let batch = text(&owner.wait_batch(&batch, 0)["uuid"]).to_owned();
        let graph = fs_err::read_to_string(owner.home().join(".config/hex/graphs/g.yaml")).unwrap();
        let launch = json!({ "repo": url, "graph": "g", "graphs": { "g": graph }, "name": name });
        let launch =
            text(&launched(fleet, token, "/v1/launches", &launch).1["launch_id"]).to_owned();
        owner.wait("last", 0);
        owner.graph(
            "a: {command: {run: ['true']}, sandbox: {labels: {kind: none}}, on: {passed: end}}",
        );
        let waiting =
            text(&owner.json(&["run", "g", "--detach", "--name", name])["run_id"]).to_owned();

        let api = client(&fleet.server).with_token(token).unwrap();
        let entries = block_on(api.events(text(&ended["run_id"]))).unwrap();
        let Event::RunCreated(spec) = &entries[0].events[0] else { panic!("{entries:?}") };
        let copy =
            NewRun { files: spec.files.clone(), ..NewRun::new(String::new(), spec.plan.clone()) };
        let blob = spec.files.as_ref().unwrap().blobs().next().unwrap().to_string();
        let journal = block_on(Blobs::new(api, *PATIENCE).put_json(&entries)).unwrap();
        let manifest = json!({ "format": FORMAT, "journal": journal, "output": {} });
        let owner = text(&ended["owner"]).to_owned();
        Self { name, url, owner, ended, waiting, batch, launch, blob, copy: json!(copy), manifest }
    }

    /// Each caller has one of its owner's to try, since one may remove that.
    fn trigger_for(&self, caller: &Caller) -> String {
        format!("{}-{}", self.owner, Uuid::new_v5(&Uuid::nil(), caller.token.as_bytes()))
    }

    fn trigger(&self) -> Value {
        let graph = "{name: g, entry: a, nodes: {a: {terminal: succeeded}}}";
        json!({ "spec": { "on": { "webhook": true }, "repo": self.url, "graph": "g" }, "own": { "graphs": { "g": graph } } })
    }

    fn path_of(&self, route: Route, caller: &Caller) -> String {
        let run = if route.rule == "control" { &self.waiting } else { text(&self.ended["uuid"]) };
        let query = match route.path {
            "/v1/runs" | "/v1/batches" => "?everyone=true".to_owned(),
            "/v1/snapshots" => format!("?repository={}", text(&self.ended["repository"])),
            _ => String::new(),
        };
        let trigger = self.trigger_for(caller) + if route.rule == "run" { "-new" } else { "" };
        let values = [
            ("trigger", &*trigger),
            ("run", run),
            ("batch", &self.batch),
            ("launch", &self.launch),
            ("id", &self.blob),
            ("attempt", "att_1"),
        ];
        let filled = values.iter().fold(route.path.to_owned(), |path, (name, value)| {
            path.replace(&format!("{{{name}}}"), value)
        });
        filled.replace(['{', '}'], "") + &query
    }

    /// A copy's repository is not named, as if its caller had only learnt the blobs' hashes.
    fn body_of(&self, route: Route, fleet: &Fleet, caller: &Caller) -> Value {
        let (run, mut copy) = (&self.ended["uuid"], self.copy.clone());
        copy["id"] = json!(Uuid::new_v4());
        match route.path {
            "/v1/runs/{run}/commands" => json!({ "verb": "steer", "text": "x" }),
            "/v1/batches/{batch}/commands" => json!({ "verb": "cancel" }),
            "/v1/launches/batch-retry" => json!({ "batch": self.batch }),
            "/v1/triggers/{trigger}" => self.trigger(),
            "/v1/triggers/{trigger}/events" => json!({ "dry_run": true }),
            "/v1/issues/search" => json!({ "repo": self.url, "label": "x" }),
            "/v1/runs" | "/v1/batches" | "/v1/imports" if route.method == "POST" => {
                // Whoever may read it keeps it under the rule, or later callers would rightly see their copy.
                if caller.may_read {
                    copy["repository"] = self.ended["repository"].clone();
                }
                let task = json!({ "row": 1, "template": 0, "prompt": "x", "priority": 0 });
                match route.path {
                    "/v1/runs" => copy,
                    "/v1/batches" => {
                        json!({ "id": Uuid::new_v4(), "name": "copy", "templates": [copy], "tasks": [task], "budget": {} })
                    }
                    _ => self.upload_journal(fleet, caller),
                }
            }
            "/v1/launches/follow-up" | "/v1/launches/retry" => json!({ "run": run, "note": "x" }),
            "/v1/launches" | "/v1/launches/drive" => json!({ "repo": self.url, "graph": "none" }),
            "/v1/launches/batch" => {
                json!({ "repo": self.url, "graph": "none", "tasks": [{ "prompt": "x" }] })
            }
            _ => json!({}),
        }
    }

    /// The caller has the run's journal from somewhere, but not its files.
    fn upload_journal(&self, fleet: &Fleet, caller: &Caller) -> Value {
        let (id, admin) = (text(&self.manifest["journal"]), client(&fleet.server));
        let journal = block_on(admin.events(text(&self.ended["run_id"]))).unwrap();
        call(fleet, &caller.token, "PUT", &format!("/v1/blobs/{id}"), &json!(journal));
        self.manifest.clone()
    }
}

/// The status of a launch's request, and the launch once it has ended.
fn launched(fleet: &Fleet, token: &str, path: &str, body: &Value) -> (u16, Value) {
    let (status, said) = call(fleet, token, "POST", path, body);
    let view: Value = said.parse().unwrap();
    let Some(id) = view["launch_id"].as_str() else { return (status, view) };
    let look = || {
        call(fleet, token, "GET", &format!("/v1/launches/{id}"), &Value::Null)
            .1
            .parse::<Value>()
            .ok()
    };
    (status, eventually("a launch", || look().filter(|view| view["state"] != "cloning")))
}

/// All that the stream of events has, up to the run `last`.
fn stream(fleet: &Fleet, token: &str, last: &str) -> (u16, String) {
    block_on(async {
        let request = http().get(format!("{}/v1/events?after=0", fleet.server)).bearer_auth(token);
        let (mut answer, mut said) = (request.send().await.unwrap(), String::new());
        while !said.contains(last)
            && let Some(chunk) = answer.chunk().await.unwrap()
        {
            said += &String::from_utf8_lossy(&chunk);
        }
        (answer.status().as_u16(), said)
    })
}

fn callers(fleet: &Fleet) -> Vec<Caller> {
    let create = |name, role, flags: &[&str], may_read, may_run| {
        let made =
            fleet.project().json(&[&["token", "create", name, "--role", role], flags].concat());
        Caller { name, token: text(&made["token"]).to_owned(), role, may_read, may_run }
    };
    let mut callers = vec![
        create("keeper", "member", &[], true, false),
        create("opener", "member", &[], false, false),
        create("guest", "viewer", &[], false, false),
        create("robot", "member", &["--service", "--groups", "robots"], false, false),
        create("auditor", "viewer", &["--groups", "auditors"], true, false),
        create("reader", "member", &[], true, false),
        create("builder", "member", &["--service", "--groups", "builders"], true, true),
        create("boss", "admin", &[], true, true),
    ];
    let session = call(fleet, &callers[1].token, "POST", "/v1/session", &json!({})).1;
    let token = text(&session.parse::<Value>().unwrap()["token"]).to_owned();
    callers.push(Caller { name: "opener", token, role: "member", may_read: false, may_run: false });
    callers.push(Caller {
        name: "",
        token: "wrong".to_owned(),
        role: "nobody",
        may_read: false,
        may_run: false,
    });
    callers
}

#[test]
fn every_route_keeps_to_the_rules_for_every_kind_of_caller() {
    let _machine = shared_machine();
    let (fleet, author, gate) =
        (Fleet::with("", &["--lease", "1h", "--rate-limit", "10000"]), Project::new(), Gate::new());
    let described = document(&fleet)["paths"].as_object().unwrap().clone();
    let described: BTreeSet<_> = described
        .iter()
        .flat_map(|(path, methods)| {
            methods
                .as_object()
                .unwrap()
                .keys()
                .map(move |method| format!("{} {path}", method.to_uppercase()))
        })
        .collect();
    let ruled = Route::all().map(|route| format!("{} {}", route.method, route.path)).collect();
    assert_eq!(described, ruled, "each route needs a rule in ROUTES");

    // The attempt is of a run on neither repository.
    let mut callers = callers(&fleet);
    fleet.project().one_script().detach("true");
    let token = block_on(async {
        Impostor::connect(&fleet.nats_url, "rogue").await.take_work().await.token
    });
    callers.push(Caller { name: "", token, role: "attempt", may_read: false, may_run: false });
    fleet.project().json(&["runners", "drain", "rogue"]);
    let _runner = fleet.quick_runner("only", "4");
    let work = [("vault", &callers[0]), ("plaza", &callers[1])]
        .map(|(name, owner)| Work::done_on(name, &fleet, &author, &owner.token));
    for (work, owner) in work.iter().zip(&callers) {
        for caller in &callers {
            let path = format!("/v1/triggers/{}", work.trigger_for(caller));
            assert_eq!(call(&fleet, &owner.token, "PUT", &path, &work.trigger()).0, 200);
        }
    }
    // Each owner also holds a slot.
    let _held = [0, 1].map(|n| {
        let owner = fleet.project().with("HEXFLEET_TOKEN", &callers[n].token);
        check_out(&owner, &work[n].url);
        owner.one_script().detach(&gate.in_bash());
        gate.arrival()
    });
    let last = fleet.project().graph("a: {human: {prompt: '?'}, on: {done: end}}").detach("");
    fleet.project().json(&[
        "access",
        "set",
        "*/team/vault",
        "--read",
        "reader,@auditors",
        "--run",
        "builders",
    ]);

    for route in Route::all() {
        for (caller, work) in
            callers.iter().flat_map(|caller| work.iter().map(move |work| (caller, work)))
        {
            check(&fleet, route, caller, work, &last);
        }
    }
}

fn check(fleet: &Fleet, route: Route, caller: &Caller, work: &Work, last: &str) {
    let (path, body) = (work.path_of(route, caller), work.body_of(route, fleet, caller));
    let (status, said) = match route.rule {
        _ if route.path == "/v1/events" => stream(fleet, &caller.token, last),
        "run" if route.method == "POST" => match launched(fleet, &caller.token, &path, &body) {
            (202, view) if view["error"].to_string().contains("an access rule keeps") => {
                (403, view.to_string())
            }
            (status, view) => (status, view.to_string()),
        },
        _ => call(fleet, &caller.token, route.method, &path, &body),
    };
    let case = format!(
        "{route} as {} ({}) on {} gave {status}: {said:.600}",
        caller.name, caller.role, work.name
    );

    let rank = |role| ["viewer", "member", "admin"].iter().position(|other| *other == role);
    let refusal = match (route.needs, caller.role) {
        ("anyone", _) | ("attempt", "attempt") => None,
        ("signature", _) | (_, "nobody") => Some(401),
        // An attempt may upload, and does not learn which blobs are stored.
        (_, "attempt") if route.path.ends_with("/stored") => Some(404),
        (_, "attempt") if (route.method, route.path) == ("PUT", "/v1/blobs/{id}") => None,
        ("attempt", _) => Some(403),
        (needs, role) => (rank(role) < rank(needs)).then_some(403),
    };
    // A refusal may repeat the name that the caller has given.
    let news = said.replace(&work.waiting, "");
    let is_echo = work.name == "vault" && matches!(route.rule, "run" | "forge");
    assert!(caller.may_read || is_echo || !news.contains("vault"), "{case}");
    if let Some(refusal) = refusal {
        return assert_eq!(status, refusal, "{case}");
    }

    let (may_read, may_run) =
        (caller.may_read || work.name == "plaza", caller.may_run || work.name == "plaza");
    let is_own = caller.name == work.owner;
    let expected: &[u16] = match route.rule {
        "apart" => return assert!(status < 500, "{case}"),
        "list" if route.path == "/v1/snapshots" => {
            assert_eq!(said.contains(&work.blob), may_read, "{case}");
            &[200]
        }
        "list" => {
            assert_eq!(said.contains(work.name), may_read, "{case}");
            &[200]
        }
        "count" => {
            let view: Value = said.parse().unwrap();
            let share = view["people"]
                .as_array()
                .and_then(|all| all.iter().find(|share| share["name"] == work.owner));
            let counts = match share {
                Some(share) => {
                    vec![&share["running"], &share["waiting"], &share["today"]["attempts"]]
                }
                None => vec![&view["runners"][0]["used_by"][&work.owner]],
            };
            assert!(counts.iter().all(|count| (count.as_u64() > Some(0)) == may_read), "{case}");
            &[200]
        }
        "read" | "control" | "own" if !may_read => &[404],
        "read" => &[200, 204],
        "control" if is_own || caller.role == "admin" => &[200, 409],
        "own" if is_own => &[200, 202],
        "control" | "own" => &[403],
        // These repositories are on no forge. The keeper reads its own runs, and not the repository.
        "forge" if may_read && (caller.name, work.name) != ("keeper", "vault") => &[400],
        "copy" if may_read => &[200, 202],
        "copy" => &[404, 410],
        "run" if may_run => &[200, 202],
        "forge" | "run" => &[403],
        rule => panic!("{route} has no rule, but {rule}"),
    };
    assert!(expected.contains(&status), "{case}");
}
