//! From the pull request to its merge, on the real Gitea and on the scripted GitHub and GitLab.

mod campaigns;
mod logins;
mod repairs;
mod style;
mod waiting;

use serde_json::{Value, json};

use crate::rig::*;

/// An agent that does what its prompt's first line says, and that mends what a repair tells it of.
const AGENT: &str = r#"told=$(cat)
case $told in
*"has left conflicts"*) sed -i "/^[<=>|]\{7\}/d" notes.txt ;;
*"Repair of the pull request"*)
    case $told in *THE-LOG*) touch mended ;; esac
    eval "$(echo "$told" | sed -n "s/^SCRIPT: //p" | tail -1)"
    case $told in *OUTSIDER*|*UNSENT*) touch misled ;; esac
    case $told in *"Name it better"*) touch renamed; echo "REPLY 2: It has a better name." ;; esac ;;
*) eval "$(echo "$told" | head -1)" ;;
esac
echo Done."#;

/// A user whose origin is on a forge, and whose git has no login there.
pub(crate) struct Scene {
    pub(crate) project: Project,
    pub(crate) hosting: Hosting,
    pub(crate) hosted: Hosted,
}

/// The `--forge` that names `hosting`.
pub(crate) fn named(hosting: &Hosting) -> String {
    format!("{}={}={}", hosting.host(), hosting.kind(), hosting.api())
}

/// A fleet whose operator has named `hosting`, and has given the token of `bot` to every part.
pub(crate) fn fleet_at(hosting: &Hosting) -> Fleet {
    let (forge, token) = (named(hosting), hosting.token("bot"));
    Fleet::with_env("", &[("HEXFLEET_FORGE", &forge), (hosting.token_name(), &token)])
}

/// Makes `g` [`AGENT`] and then a check, which fails while there is a file `broken`.
fn with_agent(project: &Project, more_config: &str) {
    let worker = json!({ "command": ["sh", "-c", AGENT], "result": "text" });
    let config = format!("workers: {{sh: {worker}}}\ndefaults: {{role: sh}}\n{more_config}\n");
    project.write("../.config/hex/config.yaml", config);
    crate::delivery::checked_by(project, "! ls broken");
}

fn own_forges(hosting: &Hosting) -> String {
    format!(
        "forges: {{'{}': {{kind: {}, api: '{}'}}}}",
        hosting.host(),
        hosting.kind(),
        hosting.api()
    )
}

impl Scene {
    /// The user runs locally, with the token of `bot`.
    fn local(hosting: Hosting) -> Self {
        let project = Project::new().with(hosting.token_name(), &hosting.token("bot"));
        with_agent(&project, &own_forges(&hosting));
        Self::of(project, hosting)
    }

    /// The user has no token.
    pub(crate) fn on(fleet: &Fleet, hosting: Hosting) -> Self {
        let project = fleet.project();
        with_agent(&project, "");
        Self::of(project, hosting)
    }

    fn of(project: Project, hosting: Hosting) -> Self {
        let hosted = hosting.repository("app", &project.root());
        project.sh(&format!(
            "git remote add origin {}; git update-ref refs/remotes/origin/main main; git clone -q {} ../colleague",
            hosted.url(),
            hosted.url_as("colleague")
        ));
        Self { project, hosting, hosted }
    }

    /// Starts `g` with `--follow`, and returns the run's id.
    #[track_caller]
    pub(crate) fn follow(&self, how: &str, script: &str) -> String {
        let run = ["run", "g", "--detach", "--deliver", how, "--follow", "-p", script];
        text(&self.project.json(&run)["run_id"]).to_owned()
    }

    /// The head of the only pull request, once `run` follows that with `repairs` behind it.
    #[track_caller]
    fn head_after(&self, run: &str, repairs: u64) -> String {
        let status = self.project.status_when(run, |status| {
            let following = &status["following"];
            assert!(status["disposition"].is_null() && status["question"].is_null(), "{status:#}");
            following["repairs"] == repairs && following["checks"].is_string()
        });
        text(&status["delivered"]["tip"]).to_owned()
    }

    /// The colleague runs `script` on `branch`, and pushes the result.
    fn colleague_pushes(&self, branch: &str, script: &str) {
        self.project.sh(&format!(
            "cd ../colleague; git fetch -q; git checkout -qB work origin/{branch}; {script}
             git add -A; git commit -qm 'By the colleague'; git push -q origin HEAD:{branch}"
        ));
    }

    /// Runs `script` on `branch` as the forge has it now.
    fn at(&self, branch: &str, script: &str) -> String {
        self.project.sh(&format!(
            "cd ../colleague; git fetch -q; git checkout -qB work origin/{branch}; {script}"
        ))
    }

    #[track_caller]
    fn deliver(&self, how: &str, script: &str, code: i32) -> Value {
        let run = ["run", "g", "--json", "--deliver", how, "-p", script];
        self.project.hexfleet(&run).exits(code).json()
    }
}
