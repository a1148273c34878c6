//! Sets up where and how a local run's attempts work, and refuses what could not start.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use hexfleet_forge::Keyring;
use hexfleet_kernel::run::{Place, RunSpec, Worktree};
use hexfleet_kernel::sandbox::ImageSource;
use hexfleet_kernel::{Alias, Plan};
use hexfleet_ops::backend::{
    ExecutorKind, ExecutorOptions, WorktreeRequest, note_uncommitted, take_snapshot,
};
use hexfleet_ops::project::Project;
use hexfleet_ops::{Error, ProjectFiles, Result, refuse};
use hexfleet_protocol::api::NewRun;
use hexfleet_protocol::to_json;
use hexfleet_runner::{DockerExecutor, DockerSettings, Host, Seal, Site};
use hexfleet_snapshot::{Checkout, FrozenLogin, PackCache, Tracking, Workspace};
use serde::{Deserialize, Serialize};

use crate::family::open_repository;
use crate::folder::RunFolder;
use crate::machine::{self, Working, cache_beside, sandboxes, secrets};
use crate::{own_output, slots};

pub(crate) struct Workplace {
    pub(crate) host: Host,
    pub(crate) site: Site,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct DockerOptions {
    image: Option<String>,
    network: Option<String>,
    #[serde(default)]
    agents_image: Option<String>,
}

impl DockerOptions {
    /// `None` for the process executor.
    pub(crate) fn chosen(
        ExecutorOptions { executor, image, network, agents_image }: &ExecutorOptions,
    ) -> Result<Option<Self>> {
        match executor {
            Some(ExecutorKind::Docker) => Ok(Some(Self {
                image: image.clone(),
                network: network.clone(),
                agents_image: agents_image.clone(),
            })),
            _ if image.is_some() || network.is_some() => {
                refuse("--image and --network need --executor docker")
            }
            _ => Ok(None),
        }
    }

    pub(crate) fn images_for(&self, plan: &Plan) -> Result<BTreeSet<String>> {
        let mut images = BTreeSet::from_iter(self.agents_image.clone());
        for (id, sandbox) in sandboxes(plan) {
            match (sandbox.image_source(), self.image.as_deref()) {
                (ImageSource::Named(image), _) | (ImageSource::Default, Some(image)) => {
                    _ = images.insert(image.to_owned())
                }
                (ImageSource::Default, None) => {
                    return refuse(format!(
                        "node `{id}` has no image; give --image, or set `sandbox.image`"
                    ));
                }
                (ImageSource::Dockerfile(_) | ImageSource::DevContainer(_), _) => {}
            }
        }
        Ok(images)
    }

    pub(crate) fn save(&self, folder: &RunFolder) -> std::io::Result<()> {
        fs_err::write(folder.docker_options(), to_json(self))
    }

    pub(crate) fn load(folder: &RunFolder) -> std::io::Result<Option<Self>> {
        let path = folder.docker_options();
        Ok(if path.exists() { Some(serde_json::from_slice(&fs_err::read(path)?)?) } else { None })
    }
}

impl From<DockerOptions> for ExecutorOptions {
    fn from(DockerOptions { image, network, agents_image }: DockerOptions) -> Self {
        Self { executor: Some(ExecutorKind::Docker), image, network, agents_image }
    }
}

impl Workplace {
    /// Also records the run's first files in `new`.
    pub(crate) async fn create(
        project: &Project,
        folder: &RunFolder,
        alias: &Alias,
        new: &mut NewRun,
        options: &ExecutorOptions,
        worktree: Option<&WorktreeRequest>,
    ) -> Result<(Self, Place)> {
        let checkout = discover(&project.root).await?;
        new.prefix = checkout.as_ref().map_or("", Checkout::prefix).to_owned();
        if let Some(checkout) = &checkout {
            new.metadata.repository = Some(checkout.name().await?);
            new.metadata.add_repositories(checkout.repositories().await?);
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
                "`spawn` gives each child a branch, and this repository has no commit to cut one from; make one first",
            );
        }
        // An agent can rewrite git's config, so the login is settled before any has worked.
        if new.plan.delivery.is_some() {
            in_repository("--deliver")?.freeze_login(&folder.git_login()).await?;
        }
        if let Some(docker) = DockerOptions::chosen(options)? {
            let checkout = in_repository("--executor docker")?;
            docker.save(folder)?;
            fs_err::write(folder.own_copy_mark(), "")?;
            let workplace =
                Self::on_copy(project, folder, in_docker(folder, &new.plan, docker).await?)?;
            take_snapshot(checkout, new, worktree, &[], &folder.blobs()?, &project.notices).await?;
            return Ok((workplace, Place::Copy));
        }

        let working = match worktree {
            None => Working::InCheckout,
            Some(copy) if copy.is_copy => Working::OnCopy,
            Some(_) => Working::InWorktree,
        };
        let seal = seal_around(checkout.as_ref());
        machine::look_over(&new.plan, &project.root, &seal, working, &project.notices).await?;
        let mut host = machine::host(project, folder, &new.plan, seal, working)?;
        if let Some(copy) = worktree.filter(|worktree| worktree.is_copy) {
            take_snapshot(
                in_repository("a copy")?,
                new,
                Some(copy),
                &[],
                &folder.blobs()?,
                &project.notices,
            )
            .await?;
            fs_err::write(folder.own_copy_mark(), "")?;
            return Ok((Self::on_copy(project, folder, host)?, Place::Copy));
        }
        let (checkout, place) = match worktree {
            None => {
                if let Some(checkout) = &checkout {
                    note_uncommitted(checkout, new).await?;
                }
                (checkout, Place::Checkout)
            }
            Some(WorktreeRequest { base, init, .. }) => {
                let main = in_repository("--worktree")?;
                let base = new.base.insert(main.commit(base).await?).clone();
                let slot = slots::take(
                    project,
                    main,
                    folder,
                    &Worktree::new(alias, base),
                    &new.plan.kept_by_user(),
                    init.as_deref(),
                )
                .await?;
                host.project_root = Some(project.root.clone());
                let root = slot.root().to_string_lossy().into_owned();
                (Some(slot), Place::Worktree { root })
            }
        };
        match &checkout {
            Some(checkout) => {
                checkout.keep_objects_in(&folder.trees(), latest_trees(folder).as_deref()).await?
            }
            None => project.notices.warn(
                "this is not a git repository, so there are no snapshots: no `diff`, and no check for stale evidence or stalls",
            ),
        }
        let mut site = in_place(project, checkout, folder, &place, &new.prefix, &new.plan).await?;
        new.files = site.observe(None).await?.map(|(files, _)| files);
        Ok((Self { host: with_own_forges(project, host), site }, place))
    }

    /// `plan` has the roles that the run is to go on with.
    pub(crate) async fn reopen(
        project: &Project,
        folder: &RunFolder,
        spec: &RunSpec,
        plan: &Plan,
    ) -> Result<Self> {
        let checkout = discover(&project.root).await;
        if spec.place == Place::Copy {
            let host = match DockerOptions::load(folder)? {
                Some(docker) => in_docker(folder, plan, docker).await?,
                None => {
                    // A copy can go on even if git cannot read this folder.
                    let seal = seal_around(checkout.ok().flatten().as_ref());
                    let host = machine::host(project, folder, plan, seal, Working::OnCopy)?;
                    if spec.lineage.is_none() && !folder.own_copy_mark().exists() {
                        project.notices.warn(
                            "this run was imported without --executor docker, so it goes on unconfined",
                        );
                    }
                    host
                }
            };
            return Self::on_copy(project, folder, host);
        }
        let checkout = checkout?;
        let checkout = if spec.files.is_some() { checkout } else { None };
        let root = match &checkout {
            Some(checkout) => checkout.root().join(&spec.prefix),
            None => project.root.clone(),
        };
        let working =
            if spec.place == Place::Checkout { Working::InCheckout } else { Working::InWorktree };
        let seal = seal_around(checkout.as_ref());
        // A child's machine has been looked over for all its family.
        if spec.lineage.is_none() {
            machine::look_over(plan, &root, &seal, working, &project.notices).await?;
        }
        let mut host = machine::host(project, folder, plan, seal, working)?;
        host.project_root = spec.worktree.as_ref().map(|_| root);
        Ok(Self {
            host: with_own_forges(project, host),
            site: reopen_in_place(project, folder, spec).await?,
        })
    }

    fn on_copy(project: &Project, folder: &RunFolder, host: Host) -> Result<Self> {
        let mut host = with_own_forges(project, host);
        if folder.git_login().exists() {
            host.git_login =
                Some(FrozenLogin { config: folder.git_login(), folder: project.identity.clone() });
        }
        let dir = working_folder(folder)?;
        let workspace = Workspace::new(
            dir.join("workspace"),
            PackCache::open(&dir.join("packs"))?,
            host.executor.owner(),
        );
        Ok(Self { host, site: Site::copy(workspace, folder.blobs()?) })
    }
}

/// The hosts come from the user's config as it is now, and never from a plan, which may have been
/// imported. If that config has been broken since the run began, no token goes to any host.
fn with_own_forges(project: &Project, host: Host) -> Host {
    match project.own_forges() {
        Ok(forges) => host.with_forges(forges),
        Err(_) => Host { keyring: Keyring::default(), ..host },
    }
}

fn seal_around(checkout: Option<&Checkout>) -> Seal {
    Seal::around(checkout.map(Checkout::roots).unwrap_or_default())
}

/// The trees of the project's latest other run that has any.
fn latest_trees(own: &RunFolder) -> Option<PathBuf> {
    let others =
        std::fs::read_dir(own.0.parent()?).ok()?.flatten().map(|entry| RunFolder(entry.path()));
    let dated = others
        .filter(|other| other != own)
        .filter_map(|other| Some((other.trees().metadata().ok()?.modified().ok()?, other.trees())));
    dated.max().map(|(_, trees)| trees)
}

fn working_folder(folder: &RunFolder) -> std::io::Result<PathBuf> {
    fs_err::create_dir_all(folder.working())?;
    fs_err::canonicalize(folder.working())
}

async fn in_docker(folder: &RunFolder, plan: &Plan, options: DockerOptions) -> Result<Host> {
    let images = options.images_for(plan)?;
    let settings = DockerSettings {
        image: options.image,
        network: options.network,
        agents_image: options.agents_image,
        ..DockerSettings::default()
    };
    let executor =
        DockerExecutor::connect(&working_folder(folder)?, settings).await.map_err(Error::other)?;
    for image in images {
        executor.ensure_image(&image).await.map_err(Error::other)?;
    }
    let mut host = Host::new(Arc::new(executor), secrets(plan)?, cache_beside(folder)?);
    host.limits.allow_build = true;
    Ok(host)
}

/// A machine without git can still run a loop.
async fn discover(root: &Path) -> Result<Option<Checkout>> {
    match Checkout::discover(root).await {
        Err(hexfleet_snapshot::Error::NoGit(_)) => Ok(None),
        found => Ok(found?),
    }
}

pub(crate) async fn reopen_in_place(
    project: &Project,
    folder: &RunFolder,
    spec: &RunSpec,
) -> Result<Site> {
    let site = in_place(
        project,
        checkout_of(project, folder, spec).await?,
        folder,
        &spec.place,
        &spec.prefix,
        &spec.plan,
    )
    .await?;
    Ok(if spec.lineage.is_some() { site.with_setup() } else { site })
}

/// `None` for a run outside a git repository.
pub(crate) async fn checkout_of(
    project: &Project,
    folder: &RunFolder,
    spec: &RunSpec,
) -> Result<Option<Checkout>> {
    let gone = |what: &str| {
        Error::Refused(format!("its {what} is gone; `cancel` it, and `diff` still shows its work"))
    };
    Ok(match &spec.place {
        Place::Worktree { root } if spec.lineage.is_some() => {
            Some(open_repository(root.as_ref()).await.ok_or_else(|| gone("worktree"))?)
        }
        Place::Worktree { .. } => {
            Some(slots::held_by(project, folder, spec).await.ok_or_else(|| gone("worktree"))?)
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
    place: &Place,
    prefix: &str,
    plan: &Plan,
) -> Result<Site> {
    let own =
        fs_err::canonicalize(&folder.0)?.join(folder.working().file_name().unwrap_or_default());
    let mut site = match checkout {
        Some(checkout) => {
            let (keep, logs) = (plan.kept_paths(), own_output::files());
            let tracking =
                Tracking { prefix, keep: &keep, logs: &logs, is_own: *place != Place::Checkout };
            let tracker = checkout.tracker(&folder.trees(), tracking).await?;
            Site::in_place(checkout.root().to_owned(), Some(tracker), own)
        }
        None => Site::in_place(project.root.clone(), None, own),
    };
    site.use_blobs(folder.blobs()?);
    Ok(site)
}
