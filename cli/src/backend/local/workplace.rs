//! Sets up where and how a local run's attempts work, and refuses what could not start.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use hexfleet_kernel::{Place, Plan, RunSpec};
use hexfleet_protocol::api::NewRun;
use hexfleet_protocol::to_json;
use hexfleet_runner::{DockerExecutor, Host, ProcessExecutor, Secrets, Site, variables_of};
use hexfleet_snapshot::{Checkout, PackCache, Workspace};
use serde::{Deserialize, Serialize};

use super::folder::RunFolder;
use crate::args::{ExecutorKind, LocalArgs};
use crate::console;
use crate::error::{Error, Result, refuse};
use crate::project::Project;

pub(super) struct Workplace {
    pub(super) host: Host,
    pub(super) site: Site,
}

#[derive(Serialize, Deserialize)]
struct DockerOptions {
    image: Option<String>,
    network: Option<String>,
}

impl Workplace {
    /// Also records the run's first files in `new`.
    pub(super) async fn create(
        project: &Project,
        folder: &RunFolder,
        new: &mut NewRun,
        options: &LocalArgs,
    ) -> Result<(Self, Place)> {
        let checkout = discover(&project.root).await?;
        new.prefix = checkout.as_ref().map_or("", Checkout::prefix).to_owned();

        if options.executor == Some(ExecutorKind::Docker) {
            let Some(checkout) = checkout else {
                return refuse(
                    "`--executor docker` works on a copy of a git repository, and this folder is in none; run `git init` first",
                );
            };
            let docker =
                DockerOptions { image: options.image.clone(), network: options.network.clone() };
            fs_err::write(folder.docker_options(), to_json(&docker))?;
            let workplace = Self::on_copy(folder, &new.plan, docker).await?;
            new.files =
                Some(checkout.snapshot(None, &new.plan.kept_paths(), &folder.blobs()?).await?);
            return Ok((workplace, Place::Copy));
        }

        if options.image.is_some() || options.network.is_some() {
            return refuse("--image and --network need --executor docker");
        }
        if checkout.is_none() {
            console::warning(
                "this is not a git repository, so there are no snapshots: no `diff`, and no check for stale evidence or stalls",
            );
        }
        let mut workplace =
            Self::in_place(project, checkout, folder, &new.prefix, &new.plan).await?;
        new.files = workplace.site.observe(None).await?.map(|(files, _)| files);
        Ok((workplace, Place::Checkout))
    }

    /// `plan` has the roles that the run is to go on with.
    pub(super) async fn reopen(
        project: &Project,
        folder: &RunFolder,
        spec: &RunSpec,
        plan: &Plan,
    ) -> Result<Self> {
        if spec.place == Place::Copy {
            let docker = serde_json::from_slice(&fs_err::read(folder.docker_options())?)
                .map_err(std::io::Error::other)?;
            return Self::on_copy(folder, plan, docker).await;
        }
        let checkout = match spec.files {
            Some(_) => Some(
                discover(&project.root)
                    .await?
                    .ok_or_else(|| Error::Refused("its git repository is gone".to_owned()))?,
            ),
            None => None,
        };
        Self::in_place(project, checkout, folder, &spec.prefix, plan).await
    }

    async fn in_place(
        project: &Project,
        checkout: Option<Checkout>,
        folder: &RunFolder,
        prefix: &str,
        plan: &Plan,
    ) -> Result<Self> {
        let root = checkout.as_ref().map_or(project.root.as_path(), Checkout::root).to_owned();
        check_programs(plan, &root.join(prefix))?;
        let host = Host { executor: Arc::new(ProcessExecutor::default()), secrets: secrets(plan)? };
        let tracker = match checkout {
            Some(checkout) => {
                Some(checkout.tracker(&folder.trees(), prefix, &plan.kept_paths()).await?)
            }
            None => None,
        };
        Ok(Self { host, site: Site::in_place(root, tracker) })
    }

    async fn on_copy(
        folder: &RunFolder,
        plan: &Plan,
        DockerOptions { image, network }: DockerOptions,
    ) -> Result<Self> {
        fs_err::create_dir_all(folder.working())?;
        let dir = fs_err::canonicalize(folder.working())?;
        let attempted = plan.graph.nodes.iter().filter(|(_, node)| node.is_attempted());
        let mut images = BTreeSet::new();
        for (id, _) in attempted {
            let Some(image) = plan.sandbox_of(id).image.or(image.clone()) else {
                return refuse(format!(
                    "node `{id}` has no image; give --image, or set `sandbox.image`"
                ));
            };
            images.insert(image);
        }

        let executor = DockerExecutor::connect(&dir, image, network).await?;
        for image in images {
            executor.ensure_image(&image).await?;
        }
        let host = Host { executor: Arc::new(executor), secrets: secrets(plan)? };
        let workspace = Workspace::new(
            dir.join("workspace"),
            PackCache::open(&dir.join("packs"))?,
            host.executor.owner(),
        );
        Ok(Self { host, site: Site::copy(workspace, folder.blobs()?) })
    }
}

/// A machine without git can still run a loop.
async fn discover(root: &Path) -> Result<Option<Checkout>> {
    match Checkout::discover(root).await {
        Err(hexfleet_snapshot::Error::NoGit(_)) => Ok(None),
        found => Ok(found?),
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
fn secrets(plan: &Plan) -> Result<Secrets> {
    let named: BTreeSet<_> =
        plan.graph.nodes.keys().flat_map(|id| plan.sandbox_of(id).secrets().to_vec()).collect();
    let of_agents = plan.roles.values().flat_map(|role| variables_of(role.worker.kind));
    let secrets = Secrets::from_env(
        named.iter().map(String::as_str).chain(of_agents.map(|name| -> &str { name })),
    );
    match named.iter().find(|name| !secrets.names().any(|set| set == *name)) {
        Some(name) => {
            refuse(format!("`sandbox.secrets` names {name}, which is not set; export it first"))
        }
        None => Ok(secrets),
    }
}
