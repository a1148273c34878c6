//! What a waiting visit asks of a runner.

use hexfleet_kernel::attempt::TrialWork;
use hexfleet_kernel::config::{Cloud, Provider, Worker, WorkerKind};
use hexfleet_kernel::delivery::{Delivery, ForgeTask, Remote};
use hexfleet_kernel::graph::NodeKind;
use hexfleet_kernel::plan::Purpose;
use hexfleet_kernel::run::{AttemptKind, Trust};
use hexfleet_kernel::sandbox::{CacheLine, ImageSource, Sandbox};
use hexfleet_kernel::{Credential, NodeId, Person, Plan, Run, RunnerName, Timestamp};
use hexfleet_protocol::dispatch::Offer;

use crate::pool::Settings;

/// Runners before this know of no clones, services, lists of hosts or people's secrets.
const TEAM_PROTOCOL: u32 = 2;
/// Runners before this know of no merges, output, harness or trust.
const FAMILY_PROTOCOL: u32 = 3;
/// Runners before this would push a filtered file, an unfinished rebase or an empty change, and
/// cannot write a pull request or a comment from its facts.
const DELIVERY_PROTOCOL: u32 = 5;

/// Runners before this would press an agent that asks for a verdict, resume another run's
/// conversation under its old id, and leave waivers out of a pull request.
const RETRY_PROTOCOL: u32 = 6;

/// Runners before this know of no trials.
const TRIAL_PROTOCOL: u32 = 7;

/// Runners before this know of no Dockerfiles, dev containers or cache.
const ENVIRONMENT_PROTOCOL: u32 = 8;

/// Runners before this know of no ACP workers, MCP servers or `credentials`, and cannot keep codex from running commands.
const AGENTS_PROTOCOL: u32 = 9;

/// Runners before this know of no forge but GitHub, and of no following, repairs or `delivery` in config.
pub(super) const FORGES_PROTOCOL: u32 = 10;

/// Runners before this would clone any submodule and follow any redirect, whatever access rules say.
const ACCESS_PROTOCOL: u32 = 11;

/// Whether an attempt runs reviewers' checks, which only some runners allow.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum ReviewersChecks {
    None,
    /// They are new. On a runner that does not allow them, their findings stand unconfirmed.
    Wanted,
    Required,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Demand {
    pub(super) since: Timestamp,
    pub(super) node: NodeId,
    /// It is an agent, or a check that has been found to spend as one does.
    pub(super) is_agent: bool,
    owner: Person,
    /// The runner does it itself, with git alone.
    is_task: bool,
    /// Whatever else it needs, no runner below this will do.
    protocol: u32,
    sandbox: Sandbox,
    remote: Option<Remote>,
    /// All that its run touches.
    repositories: Vec<String>,
    /// The limited credentials that may have it. Runs on different repositories are alike if this is.
    covered_by: Vec<Credential>,
    /// The variables by which its agent CLI, or git, can log in.
    logins: Vec<String>,
    /// Those that only a runner's own `--secret`s could switch it to.
    other_logins: Vec<String>,
    /// It is a `command` or an ACP worker, which a gateway leads to each of its providers.
    uses_any_provider: bool,
    /// Those of its sandbox and of its MCP servers.
    secrets: Vec<String>,
    lost_on: Vec<RunnerName>,
    checks: ReviewersChecks,
    /// Its files come from outside, so it gets no secret, and needs a container and a gateway.
    is_outside: bool,
    /// It is a clone that has a target, or whose commit may turn out to come from outside.
    may_compare: bool,
    /// A runner with an entry of any of these is warm.
    pub(super) cache_lines: Vec<CacheLine>,
}

/// In the order of what matters most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    may_run_checks: bool,
    /// Its operator has given it a login for the repository's very host.
    knows_forge: bool,
    has_login: bool,
    can_compare: bool,
    /// It keeps a personal key out of the sandbox, or enforces the limit on models.
    has_gateway: bool,
    /// Only its runner finds out whether a dev container needs a build.
    may_build: bool,
    has_walls: bool,
    is_unspoilt: bool,
}

impl Demand {
    pub(super) fn of(run: &Run) -> Option<Self> {
        let since = run.wants_runner()?;
        let demand = Self::now(run);
        let access = run.cache_access(&demand.sandbox);
        let scopes =
            access.iter().flat_map(|access| access.reads(false).into_iter().chain([&access.own]));
        let cache_lines =
            scopes.map(|scope| scope.line(&run.spec().prefix, &demand.sandbox)).collect();
        let is_agent = demand.is_agent || (!demand.is_task && run.is_about_to_spend());
        let metadata = run.spec().metadata.completed_by(run.plan());
        let repositories = metadata.repositories().cloned().collect();
        Some(Self {
            since,
            is_agent,
            repositories,
            lost_on: run.lost_on().to_vec(),
            cache_lines,
            ..demand
        })
    }

    /// That of its open attempt, or of its next.
    pub(crate) fn now(run: &Run) -> Self {
        let of_node = Self::at(run.plan(), run.current(), run.spec().metadata.owner());
        if let Some((work, sandbox)) = run.trial_work() {
            let checks = match work {
                TrialWork::Counterexamples(checks) if checks.are_new => ReviewersChecks::Wanted,
                TrialWork::Counterexamples(_) => ReviewersChecks::Required,
                TrialWork::KeptTests(_) => ReviewersChecks::None,
            };
            return Self {
                protocol: TRIAL_PROTOCOL,
                is_agent: false,
                logins: Vec::new(),
                other_logins: Vec::new(),
                uses_any_provider: false,
                secrets: sandbox.secrets().to_vec(),
                sandbox,
                checks,
                ..of_node
            };
        }
        let forge = run.forge_task();
        let is_task =
            !run.attempt_kind().is_some_and(AttemptKind::is_sandboxed) && of_node.remote.is_none();
        let summary = run.plan().delivery_spec.as_ref().and_then(|spec| spec.summary.as_ref());
        let has_waivers =
            forge.is_some() && summary.is_some_and(|summary| !summary.waivers.is_empty());
        let is_at_origin = forge.is_some() || of_node.remote.is_some();
        let protocol = if forge.as_ref().is_some_and(needs_forges_protocol)
            || (is_at_origin && !run.plan().forges.is_empty())
        {
            FORGES_PROTOCOL
        } else if has_waivers
            || (run.is_at_agent()
                && (run.continues().is_some() || run.plan().may_ask(run.current())))
        {
            RETRY_PROTOCOL
        } else if forge.is_some() || (is_task && run.plan().purpose() == Purpose::Delivery) {
            DELIVERY_PROTOCOL
        } else if run.spec().lineage.is_some() || is_task {
            // An older runner would start a child's trace anew.
            FAMILY_PROTOCOL
        } else {
            of_node.protocol
        };
        if !is_task {
            let holds_codex_back = run.trust().is_some_and(|trust| trust.level < Trust::RUNS)
                && run
                    .plan()
                    .role_of(run.current())
                    .is_some_and(|role| role.worker.kind == WorkerKind::Codex);
            let protocol =
                if holds_codex_back { AGENTS_PROTOCOL } else { protocol.max(of_node.protocol) };
            return Self { protocol, ..of_node };
        }
        let (remote, logins) = forge.map_or((None, &[][..]), |task| {
            (Some(task.remote().clone()), hexfleet_forge::logins())
        });
        Self {
            protocol,
            is_task,
            is_agent: false,
            sandbox: Sandbox::default(),
            remote,
            logins: owned(logins),
            other_logins: Vec::new(),
            uses_any_provider: false,
            secrets: Vec::new(),
            ..of_node
        }
    }

    pub(crate) fn at(plan: &Plan, node: &NodeId, owner: Person) -> Self {
        let (sandbox, worker) =
            (plan.sandbox_of(node), plan.role_of(node).map(|role| &role.worker));
        let is_on = |switch: &str| sandbox.env.get(switch).is_some_and(|value| Cloud::is_on(value));
        let (remote, logins) = match &plan.graph.nodes[node].kind {
            NodeKind::Clone(remote) => (Some(remote.clone()), hexfleet_forge::logins().to_vec()),
            _ => {
                (None, worker.map(|worker| worker.logins(worker.cloud(is_on))).unwrap_or_default())
            }
        };
        let mut other_logins = worker.map(Worker::possible_logins).unwrap_or_default();
        other_logins.retain(|name| !logins.contains(name));
        let is_new =
            |worker: &Worker| worker.kind == WorkerKind::Acp || !worker.credentials.is_empty();
        let protocol = if worker.is_some_and(is_new) || !plan.mcp_of(node).is_empty() {
            AGENTS_PROTOCOL
        } else if plan.needs_family_protocol(node) {
            FAMILY_PROTOCOL
        } else {
            0
        };
        Self {
            since: Timestamp(0),
            node: node.clone(),
            is_agent: plan.role_of(node).is_some(),
            owner,
            is_task: remote.is_some(),
            protocol,
            secrets: [sandbox.secrets(), &plan.mcp_secrets_of(node)].concat(),
            is_outside: plan.is_outside(),
            may_compare: plan.compared_with.is_some()
                || remote.as_ref().is_some_and(Remote::may_be_outside),
            sandbox,
            remote,
            repositories: Vec::new(),
            covered_by: Vec::new(),
            logins: owned(&logins),
            other_logins: owned(&other_logins),
            uses_any_provider: worker.is_some_and(|worker| !worker.kind.is_agent_cli()),
            lost_on: Vec::new(),
            checks: ReviewersChecks::None,
            cache_lines: Vec::new(),
        }
    }

    /// The names of those of its owner's secrets that the attempt gets.
    pub(crate) fn personal_secrets<'a>(
        &'a self,
        settings: &'a Settings,
    ) -> impl Iterator<Item = &'a str> {
        let wanted =
            self.secrets.iter().chain(&self.logins).chain(&self.other_logins).map(String::as_str);
        wanted.filter(|name| self.may_have_own(name, settings))
    }

    /// The names of its owner's keys that a gateway to `provider` adds for it. No sandbox gets those.
    pub(crate) fn personal_keys_at<'a>(
        &'a self,
        provider: Provider,
        settings: &'a Settings,
    ) -> impl Iterator<Item = &'a str> {
        let keys = provider.key_variables().into_iter();
        keys.filter(|key| self.uses(key) && self.may_have_own(key, settings))
    }

    fn may_have_own(&self, secret: &str, settings: &Settings) -> bool {
        !self.is_outside && settings.has_secret(&self.owner, secret)
    }

    /// Whether a gateway would use the key in the variable `key` for it.
    fn uses(&self, key: &str) -> bool {
        self.uses_any_provider || self.logins.iter().chain(&self.secrets).any(|name| name == key)
    }

    /// Call this before it is compared with another, and again when the limits on credentials change.
    pub(super) fn heed_limits(&mut self, settings: &Settings) {
        let limits = settings.credential_limits.iter();
        let covering = limits
            .filter(|(_, limit)| limit.refusal(&self.sandbox.labels, &self.repositories).is_none());
        self.covered_by = covering.map(|(credential, _)| credential.clone()).collect();
    }

    /// Why `offer` cannot take this, in words that follow the runner's name.
    pub(super) fn obstacle(&self, offer: &Offer, settings: &Settings) -> Option<String> {
        let limit = offer.limits.credential_limit.as_ref();
        limit
            .and_then(|limit| limit.refusal(&self.sandbox.labels, &self.repositories))
            .or_else(|| self.refusal(offer, settings))
            .or_else(|| Some(format!("lacks {}", self.lack(offer, settings)?)))
    }

    /// What `offer` cannot enforce, or does not allow.
    pub(super) fn refusal(&self, offer: &Offer, settings: &Settings) -> Option<String> {
        let needs_containers = self.sandbox.needs_containers();
        let is_for_teams = || {
            needs_containers.is_some()
                || self.is_task
                || self.personal_secrets(settings).next().is_some()
        };
        let Sandbox { dockerfile, devcontainer, cache, .. } = &self.sandbox;
        let has_new_keys = dockerfile.is_some() || devcontainer.is_some() || cache.is_some();
        if offer.protocol < self.protocol
            || (self.is_outside && !offer.knows_outside)
            || (offer.protocol < TEAM_PROTOCOL && is_for_teams())
            || (offer.protocol < ENVIRONMENT_PROTOCOL && has_new_keys)
            || (offer.protocol < ACCESS_PROTOCOL
                && self.remote.is_some()
                && !settings.rules.is_empty())
        {
            return Some(format!(
                "is version {}, which is too old for this; upgrade it",
                offer.version
            ));
        }
        if self.is_outside
            && let Some(flags) = self.lack_for_outside(offer)
        {
            return Some(format!(
                "lacks {flags}, which a commit on no branch needs, such as a pull request from a fork"
            ));
        }
        if let Some(key) = needs_containers
            && !offer.confined
        {
            return Some(format!("cannot enforce `{key}` with the {} executor", offer.executor));
        }
        if dockerfile.is_some() && offer.confined && !offer.limits.allow_build {
            return Some(match offer.executor.as_str() {
                "kubernetes" => "cannot build `sandbox.dockerfile` in a pod; build the image elsewhere, and name it in `sandbox.image`",
                _ => "has no --allow-build for `sandbox.dockerfile`",
            }.to_owned());
        }
        if self.checks == ReviewersChecks::Required && !may_run_checks(offer) {
            return Some(
                "has no containers for a reviewer's checks, and no --unconfined-checks".to_owned(),
            );
        }
        if let Some(remote) = &self.remote {
            // The runner's disk holds other people's runs.
            let is_private =
                remote.is_local() && offer.confined && !settings.people.is_admin(&self.owner);
            if !offer.limits.allows_repository(remote.url())
                || (is_private && offer.limits.allowed_repositories.is_empty())
            {
                return Some(format!("has no --allow-repo for {}", remote.url()));
            }
        }
        offer.limits.refusal(&self.sandbox, offer.image.as_deref())
    }

    /// The flags that would give `offer` containers, and a gateway that the attempt can use.
    fn lack_for_outside(&self, offer: &Offer) -> Option<String> {
        let needs_own_provider = !self.logins.is_empty() && !self.uses_any_provider;
        let serves = |provider: Provider| {
            !needs_own_provider || provider.key_variables().iter().any(|key| self.uses(key))
        };
        let mut providers = offer.providers.iter().filter_map(|name| Provider::named(name));
        let gateway = match (providers.any(serves), offer.providers.is_empty()) {
            (true, _) => None,
            (false, true) => Some("a --provider"),
            (false, false) => Some("a --provider that this agent can use"),
        };
        let flags = (!offer.confined).then_some("--executor docker").into_iter().chain(gateway);
        flags.map(str::to_owned).reduce(|first, second| format!("{first} and {second}"))
    }

    /// All that `offer` lacks, as the flags that would supply it.
    fn lack(&self, offer: &Offer, settings: &Settings) -> Option<String> {
        let labels = self
            .sandbox
            .labels
            .iter()
            .filter(|&(name, value)| offer.labels.get(name) != Some(value));
        let is_missing = |name: &&String| {
            !offer.secrets.contains(*name) && !settings.has_secret(&self.owner, name)
        };
        let image = match (self.sandbox.image_source(), offer.confined, &offer.image) {
            (ImageSource::Default, true, None) if !self.is_task => {
                Some("--image (the run sets no `sandbox.image`)".to_owned())
            }
            (ImageSource::Default, ..) | (_, true, _) => None,
            (source, false, _) => Some(format!("--executor docker (for the run's {source})")),
        };
        (labels.map(|(name, value)| format!("--label {name}={value}")))
            .chain(self.secrets.iter().filter(is_missing).map(|name| format!("--secret {name}")))
            .chain(image)
            .reduce(|so_far, next| format!("{so_far} {next}"))
    }

    /// Suitable runners of the highest rank get the work, even if that means waiting for one. No
    /// login is demanded outright, since an image or a home folder may hold one.
    pub(super) fn rank(&self, offer: &Offer, settings: &Settings) -> Rank {
        let has_switch = WorkerKind::Claude
            .profile()
            .clouds
            .iter()
            .any(|cloud| offer.secrets.contains(cloud.switch));
        let has_login =
            self.logins.iter().chain(self.other_logins.iter().filter(|_| has_switch)).any(
                |login| offer.secrets.contains(login) || settings.has_secret(&self.owner, login),
            );
        let host = self
            .remote
            .as_ref()
            .filter(|_| !offer.forges.is_empty())
            .and_then(hexfleet_forge::host_of);
        let wants_walls = self.personal_secrets(settings).next().is_some()
            || self.sandbox.cpus.is_some()
            || self.sandbox.memory.is_some();
        Rank {
            may_run_checks: self.checks != ReviewersChecks::None && may_run_checks(offer),
            knows_forge: host.is_some_and(|host| offer.forges.contains(&host)),
            has_login,
            can_compare: self.may_compare && offer.knows_outside,
            has_gateway: self.wants_gateway_of(offer, settings),
            may_build: offer.limits.allow_build && self.sandbox.image_source().is_in_project(),
            has_walls: offer.confined && wants_walls,
            is_unspoilt: !self.was_lost_on(offer),
        }
    }

    fn wants_gateway_of(&self, offer: &Offer, settings: &Settings) -> bool {
        let providers = offer.providers.iter().filter_map(|name| Provider::named(name));
        providers.flat_map(Provider::key_variables).any(|key| {
            self.uses(key) && (settings.has_secret(&self.owner, key) || !settings.models.is_any())
        })
    }

    pub(super) fn was_lost_on(&self, offer: &Offer) -> bool {
        self.lost_on.contains(&offer.name)
    }

    /// Whether the same runners suit both.
    pub(super) fn is_like(&self, other: &Self) -> bool {
        self.terms() == other.terms()
    }

    fn terms(&self) -> impl PartialEq {
        let Self {
            since: _,
            node: _,
            is_agent,
            owner,
            is_task,
            protocol,
            sandbox,
            remote,
            repositories: _,
            covered_by,
            logins,
            other_logins,
            uses_any_provider,
            secrets,
            lost_on,
            checks,
            is_outside,
            may_compare,
            cache_lines,
        } = self;
        (
            is_agent,
            owner,
            is_task,
            protocol,
            sandbox,
            (remote, covered_by),
            (logins, other_logins, uses_any_provider, secrets),
            lost_on,
            (checks, is_outside, may_compare),
            cache_lines,
        )
    }
}

fn needs_forges_protocol(task: &ForgeTask) -> bool {
    match task {
        ForgeTask::CheckAccess { .. } | ForgeTask::CatchUp { .. } => true,
        ForgeTask::Commit(spec) | ForgeTask::Publish(spec, _) | ForgeTask::Confirm(spec, _) => {
            let Delivery { follows, style, repairs, .. } = &spec.delivery;
            *follows || repairs.is_some() || !style.is_default()
        }
        ForgeTask::ReportBlocked { .. } | ForgeTask::Comment { .. } => false,
    }
}

fn owned(names: &[&str]) -> Vec<String> {
    names.iter().map(|&name| name.to_owned()).collect()
}

fn may_run_checks(offer: &Offer) -> bool {
    offer.confined || offer.limits.unconfined_checks
}
