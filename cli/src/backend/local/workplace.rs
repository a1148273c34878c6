//! Sets up where and how a local run's attempts work, and refuses what could not start.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use hexfleet_kernel::{Alias, ForgeTask, NodeId, Place, Plan, RunSpec, Sandbox, Worktree};
use hexfleet_protocol::api::NewRun;
use hexfleet_protocol::to_json;
use hexfleet_runner::{
    DockerExecutor, DockerSettings, Host, ProcessExecutor, Secrets, Site, probe, variables_of,
};
use hexfleet_snapshot::{Checkout, PackCache, Workspace};
use serde::{Deserialize, Serialize};

use super::folder::RunFolder;
use super::{own_output, slots};
use crate::args::{ExecutorKind, LocalArgs};
use crate::backend::{WorktreeRequest, take_snapshot};
use crate::console;
use crate::error::{Error, Result, refuse};
use crate::project::Project;

pub(super) struct Workplace {
    pub(super) host: Host,
    pub(super) site: Site,
}

#[derive(Serialize, Deserialize)]
pub(super) struct DockerOptions {
    image: Option<String>,
    network: Option<String>,
}

impl DockerOptions {
    /// `None` for the process executor.
    pub(super) fn chosen(
        LocalArgs { executor, image, network }: &LocalArgs,
    ) -> Result<Option<Self>> {
        match executor {
            Some(ExecutorKind::Docker) => {
                Ok(Some(Self { image: image.clone(), network: network.clone() }))
            }
            _ if image.is_some() || network.is_some() => {
                refuse("--image and --network need --executor docker")
            }
            _ => Ok(None),
        }
    }

    pub(super) fn images_for(&self, plan: &Plan) -> Result<BTreeSet<String>> {
        let image_of = |(id, sandbox): (NodeId, Sandbox)| match sandbox.image.or(self.image.clone())
        {
            Some(image) => Ok(image),
            None => {
                refuse(format!("node `{id}` has no image; give --image, or set `sandbox.image`"))
            }
        };
        sandboxes(plan).map(image_of).collect()
    }

    pub(super) fn save(&self, folder: &RunFolder) -> std::io::Result<()> {
        fs_err::write(folder.docker_options(), to_json(self))
    }

    pub(super) fn load(folder: &RunFolder) -> std::io::Result<Option<Self>> {
        let path = folder.docker_options();
        Ok(if path.exists() { Some(serde_json::from_slice(&fs_err::read(path)?)?) } else { None })
    }
}

impl From<DockerOptions> for LocalArgs {
    fn from(DockerOptions { image, network }: DockerOptions) -> Self {
        Self { executor: Some(ExecutorKind::Docker), image, network }
    }
}

impl Workplace {
    /// Also records the run's first files in `new`.
    pub(super) async fn create(
        project: &Project,
        folder: &RunFolder,
        alias: &Alias,
        new: &mut NewRun,
        options: &LocalArgs,
        worktree: Option<&WorktreeRequest>,
    ) -> Result<(Self, Place)> {
        let checkout = discover(&project.root).await?;
        new.prefix = checkout.as_ref().map_or("", Checkout::prefix).to_owned();
        if let Some(checkout) = &checkout {
            new.filing.repository = Some(checkout.name().await?);
        }
        let in_repository = |flag: &str| {
            let message = format!(
                "{flag} needs a git repository, and this folder is in none; run `git init` first"
            );
            checkout.as_ref().ok_or(Error::Refused(message))
        };

        if !new.attachments.is_empty() {
            new.store_attachments(&folder.blobs()?).await?;
        }
        if !new.plan.graphs.is_empty() && in_repository("`spawn`")?.commit("HEAD").await.is_err() {
            return refuse(
                "`spawn` gives each child a worktree, and this repository has no commit to cut one from; make one first",
            );
        }
        if let Some(docker) = DockerOptions::chosen(options)? {
            let checkout = in_repository("--executor docker")?;
            docker.save(folder)?;
            let workplace = Self::on_copy(folder, in_docker(folder, &new.plan, docker).await?)?;
            take_snapshot(checkout, new, worktree, &[], &folder.blobs()?).await?;
            return Ok((workplace, Place::Copy));
        }

        let mut host = own_machine(
            &new.plan,
            &project.root,
            worktree.is_some_and(|worktree| worktree.is_copy),
        )
        .await?;
        if let Some(copy) = worktree.filter(|worktree| worktree.is_copy) {
            take_snapshot(in_repository("a copy")?, new, Some(copy), &[], &folder.blobs()?).await?;
            fs_err::write(folder.own_copy_mark(), "")?;
            return Ok((Self::on_copy(folder, host)?, Place::Copy));
        }
        let (checkout, place) = match worktree {
            None => (checkout, Place::Checkout),
            Some(WorktreeRequest { base, init, .. }) => {
                let main = in_repository("--worktree")?;
                let base = new.base.insert(main.commit(base).await?).clone();
                let slot = slots::take(
                    project,
                    main,
                    folder,
                    &Worktree::new(alias, base),
                    init.as_deref(),
                )
                .await?;
                host.project_root = Some(project.root.clone());
                let root = slot.root().to_string_lossy().into_owned();
                (Some(slot), Place::Worktree { root })
            }
        };
        if checkout.is_none() {
            console::warning(
                "this is not a git repository, so there are no snapshots: no `diff`, and no check for stale evidence or stalls",
            );
        }
        let mut site = in_place(project, checkout, folder, &new.prefix, &new.plan).await?;
        new.files = site.observe(None).await?.map(|(files, _)| files);
        Ok((Self { host, site }, place))
    }

    /// `plan` has the roles that the run is to go on with.
    pub(super) async fn reopen(
        project: &Project,
        folder: &RunFolder,
        spec: &RunSpec,
        plan: &Plan,
    ) -> Result<Self> {
        if spec.place == Place::Copy {
            let host = match DockerOptions::load(folder)? {
                Some(docker) => in_docker(folder, plan, docker).await?,
                None if spec.lineage.is_some() || folder.own_copy_mark().exists() => {
                    check_unconfined(plan).and_then(|()| unconfined(plan))?
                }
                None => {
                    check_unconfined(plan)?;
                    console::warning(
                        "this run was imported without --executor docker, so it goes on unconfined",
                    );
                    unconfined(plan)?
                }
            };
            return Self::on_copy(folder, host);
        }
        let root = match discover(&project.root).await?.filter(|_| spec.files.is_some()) {
            Some(checkout) => checkout.root().join(&spec.prefix),
            None => project.root.clone(),
        };
        // A child's machine has been looked over for all its family.
        let mut host = if spec.lineage.is_some() {
            unconfined(plan)?
        } else {
            own_machine(plan, &root, false).await?
        };
        host.project_root = spec.worktree.as_ref().map(|_| root);
        Ok(Self { host, site: reopen_in_place(project, folder, spec).await? })
    }

    fn on_copy(folder: &RunFolder, host: Host) -> Result<Self> {
        let dir = working_folder(folder)?;
        let workspace = Workspace::new(
            dir.join("workspace"),
            PackCache::open(&dir.join("packs"))?,
            host.executor.owner(),
        );
        Ok(Self { host, site: Site::copy(workspace, folder.blobs()?) })
    }
}

/// That of each node which a runner executes, in any of the family's graphs.
fn sandboxes(plan: &Plan) -> impl Iterator<Item = (NodeId, Sandbox)> {
    plan.family().flat_map(|plan| {
        let attempted = plan.graph.nodes.iter().filter(|(_, node)| node.is_sandboxed());
        attempted.map(|(id, _)| (id.clone(), plan.sandbox_of(id))).collect::<Vec<_>>()
    })
}

fn working_folder(folder: &RunFolder) -> std::io::Result<std::path::PathBuf> {
    fs_err::create_dir_all(folder.working())?;
    fs_err::canonicalize(folder.working())
}

async fn in_docker(folder: &RunFolder, plan: &Plan, options: DockerOptions) -> Result<Host> {
    let images = options.images_for(plan)?;
    let settings = DockerSettings {
        image: options.image,
        network: options.network,
        ..DockerSettings::default()
    };
    let executor = DockerExecutor::connect(&working_folder(folder)?, settings).await?;
    for image in images {
        executor.ensure_image(&image).await?;
    }
    Ok(Host::new(Arc::new(executor), secrets(plan)?))
}

/// A machine without git can still run a loop.
async fn discover(root: &Path) -> Result<Option<Checkout>> {
    match Checkout::discover(root).await {
        Err(hexfleet_snapshot::Error::NoGit(_)) => Ok(None),
        found => Ok(found?),
    }
}

pub(super) async fn reopen_in_place(
    project: &Project,
    folder: &RunFolder,
    spec: &RunSpec,
) -> Result<Site> {
    let site = in_place(
        project,
        checkout_of(project, folder, spec).await?,
        folder,
        &spec.prefix,
        &spec.plan,
    )
    .await?;
    Ok(if spec.lineage.is_some() { site.with_setup() } else { site })
}

/// `None` for a run outside a git repository.
pub(super) async fn checkout_of(
    project: &Project,
    folder: &RunFolder,
    spec: &RunSpec,
) -> Result<Option<Checkout>> {
    let gone = |what: &str| {
        Error::Refused(format!("its {what} is gone; `cancel` it, and `diff` still shows its work"))
    };
    Ok(match &spec.place {
        Place::Worktree { root } if spec.lineage.is_some() => {
            Some(slots::open(root.as_ref()).await.ok_or_else(|| gone("worktree"))?)
        }
        Place::Worktree { root } => {
            Some(slots::held_by(folder, root.as_ref()).await.ok_or_else(|| gone("worktree"))?)
        }
        _ if spec.files.is_some() => {
            Some(discover(&project.root).await?.ok_or_else(|| gone("git repository"))?)
        }
        _ => None,
    })
}

async fn in_place(
    project: &Project,
    checkout: Option<Checkout>,
    folder: &RunFolder,
    prefix: &str,
    plan: &Plan,
) -> Result<Site> {
    let mut site = match checkout {
        Some(checkout) => {
            let tracker = checkout
                .tracker(&folder.trees(), prefix, &plan.kept_paths(), &own_output::files())
                .await?;
            Site::in_place(checkout.root().to_owned(), Some(tracker))
        }
        None => Site::in_place(project.root.clone(), None),
    };
    if plan.harness.is_some() {
        site.use_blobs(folder.blobs()?);
    }
    Ok(site)
}

/// This machine as a host, once it has shown that it has the plan's programs and models.
async fn own_machine(plan: &Plan, folder: &Path, is_copy: bool) -> Result<Host> {
    check_unconfined(plan)?;
    plan.family().try_for_each(|plan| check_programs(&plan, folder))?;
    let starts_clean = is_copy || !plan.graphs.is_empty();
    if sandboxes(plan).any(|(_, sandbox)| {
        sandbox.image.is_some()
            || sandbox.memory.is_some()
            || sandbox.cpus.is_some()
            || (sandbox.setup().is_some() && !starts_clean)
    }) {
        console::warning(
            "this run is not confined, so `sandbox`'s image, limits and setup do not apply; for those, use a fleet or --executor docker",
        );
    }
    if starts_clean
        && sandboxes(plan).all(|(_, sandbox)| sandbox.setup().is_none())
        && let Some(installed) =
            ["node_modules", ".venv", "venv"].iter().find(|name| folder.join(name).is_dir())
    {
        console::warning(format!(
            "children and clean copies get no ignored files, such as {installed}; give `sandbox.setup` a command that makes them"
        ));
    }
    let mut asked = BTreeSet::new();
    for plan in plan.family() {
        for (id, agent) in plan.graph.agents() {
            let (worker, env) = (&plan.roles[&agent.role].worker, plan.sandbox_of(id).env);
            if asked.insert((worker.kind.name(), worker.model.clone(), env.clone()))
                && let Some(Err(why)) = probe::model(worker, folder, &env).await
            {
                return refuse(format!("node `{id}` cannot start: {why}"));
            }
        }
    }
    unconfined(plan)
}

fn unconfined(plan: &Plan) -> Result<Host> {
    Ok(Host::new(Arc::new(ProcessExecutor::default()), secrets(plan)?))
}

fn check_unconfined(plan: &Plan) -> Result<()> {
    match sandboxes(plan).find_map(|(id, sandbox)| Some((id, sandbox.needs_containers()?))) {
        Some((id, key)) => refuse(format!(
            "node `{id}` has `{key}`, which the process executor cannot enforce; use --executor docker, or a fleet"
        )),
        None => Ok(()),
    }
}

fn check_programs(plan: &Plan, folder: &Path) -> Result<()> {
    for (id, agent) in plan.graph.agents() {
        let program = plan.role_of(id).and_then(|role| role.worker.program()).unwrap_or_default();
        let path = plan
            .sandbox_of(id)
            .env
            .remove("PATH")
            .map(Into::into)
            .or_else(|| std::env::var_os("PATH"));
        if which::which_in(program, path, folder).is_err() {
            let role = &agent.role;
            return refuse(format!(
                "node `{id}` needs the program `{program}`, which is not on PATH; \
                 install it, or give `{role}` another worker in .hex/config.yaml"
            ));
        }
    }
    Ok(())
}

/// Here the user's environment stands in for a runner's `--secret`s.
pub(super) fn secrets_at_hand(plan: &Plan) -> Secrets {
    let of_agents = plan.roles.values().flat_map(|role| variables_of(role.worker.kind));
    Secrets::from_env(
        named_secrets(plan).chain(of_agents.chain(ForgeTask::LOGINS).map(str::to_owned)),
    )
}

fn named_secrets(plan: &Plan) -> impl Iterator<Item = String> {
    sandboxes(plan).flat_map(|(_, sandbox)| sandbox.secrets().to_vec())
}

fn secrets(plan: &Plan) -> Result<Secrets> {
    let secrets = secrets_at_hand(plan);
    match named_secrets(plan).find(|name| !secrets.names().any(|set| set == name)) {
        Some(name) => {
            refuse(format!("`sandbox.secrets` names {name}, which is not set; export it first"))
        }
        None => Ok(secrets),
    }
}
