//! Runs on a fleet, through its coordinator's HTTP API.

use async_trait::async_trait;
use hexfleet_client::{Client, ClientError, PATIENCE, retry_read, retry_write};
use hexfleet_kernel::config::Roles;
use hexfleet_kernel::{AttemptId, Person, Run};
use hexfleet_protocol::api::launches::Bounds;
use hexfleet_protocol::api::people::Rank;
use hexfleet_protocol::api::pool::Sweep;
use hexfleet_protocol::api::{
    Command, CommandRequest, NewRun, PageQuery, SnapshotList, SnapshotQuery, StatusQuery,
};
use hexfleet_protocol::blobs::Blobs;
use hexfleet_protocol::journal::Entry;
use hexfleet_protocol::now;
use hexfleet_protocol::output::{Cursor, Page};
use hexfleet_protocol::transfer::{History, Manifest};
use hexfleet_protocol::usage::{UsageQuery, UsageReport};
use hexfleet_protocol::view::{Overview, OverviewQuery, RunPage, RunView};
use hexfleet_snapshot::{Checkout, Results};
use uuid::Uuid;

use super::Snapshots;
use super::{
    Backend, ExecutorOptions, Placement, Span, Started, WorktreeRequest, copy_blobs, take_snapshot,
};
use crate::resolve::StartError;
use crate::{Error, Notices, Project, Result};

#[derive(Clone)]
pub struct Fleet {
    pub client: Client,
    project: Option<Project>,
    notices: Notices,
}

impl Fleet {
    pub fn new(client: Client, project: Option<Project>) -> Self {
        let notices = project.as_ref().map(|project| project.notices.clone()).unwrap_or_default();
        Self { client, project, notices }
    }

    pub fn blobs(&self) -> Blobs {
        Blobs::new(self.client.clone(), PATIENCE)
    }

    /// Whose token is in use.
    pub async fn name(&self) -> Result<Person> {
        Ok(retry_read(|| self.client.me()).await?.name)
    }

    /// A wrong address, version, token or role should show before any slow work.
    pub async fn check_may_start(&self) -> Result<()> {
        let me = retry_read(|| self.client.me()).await?;
        if me.role < Rank::Member {
            Err(StartError::Viewer(me.name))?;
        }
        Ok(retry_read(|| self.client.ready()).await?)
    }

    /// Whether a retry or a follow-up of the run would be its owner's, by that owner's leave.
    pub async fn acts_for_owner_of(&self, view: &RunView) -> Result<bool> {
        if !view.delegated {
            return Ok(false);
        }
        let me = retry_read(|| self.client.me()).await?;
        Ok(me.role == Rank::Admin && me.name != view.metadata.owner())
    }

    pub async fn checkout(&self) -> Result<Checkout> {
        Ok(Checkout::discover(&self.project()?.root).await?.ok_or(StartError::NoRepository)?)
    }

    /// Gives `new` the files of `checkout`, and uploads what the fleet lacks of those.
    pub async fn upload(
        &self,
        checkout: &Checkout,
        new: &mut NewRun,
        worktree: Option<&WorktreeRequest>,
    ) -> Result<()> {
        let query = SnapshotQuery { repository: checkout.name().await? };
        let SnapshotList { snapshots: mut known, others } =
            retry_read(|| self.client.snapshots(&query)).await?;
        known.extend(checkout.shared_parts(others, &self.blobs()).await?);
        (new.prefix, new.metadata.repository) =
            (checkout.prefix().to_owned(), Some(query.repository));
        new.metadata.add_repositories(checkout.repositories().await?);
        take_snapshot(checkout, new, worktree, &known, &self.blobs(), &self.notices).await
    }

    /// `new` has its files.
    async fn start(&self, new: &NewRun) -> Result<RunView> {
        new.store_attachments(&self.blobs()).await?;
        Ok(retry_write(|| self.client.create(new)).await?)
    }
}

fn check_no_options(options: &ExecutorOptions) -> Result<()> {
    if *options != ExecutorOptions::default() {
        Err(StartError::ExecutorOnFleet)?;
    }
    Ok(())
}

#[async_trait]
impl Backend for Fleet {
    fn notices(&self) -> &Notices {
        &self.notices
    }

    fn project(&self) -> Result<&Project> {
        Ok(self.project.as_ref().ok_or(StartError::NoRepository)?)
    }

    async fn settings(&self) -> Result<Project> {
        let project = self.project()?.clone();
        let team = retry_read(|| crate::team::layer_of(&self.client)).await?;
        Ok(Project { team: Some(team.into()), ..project })
    }

    fn in_project(&self, project: Project) -> Result<Box<dyn Backend>> {
        Ok(Box::new(Self::new(self.client.clone(), Some(project))))
    }

    fn fleet(&self) -> Result<&Fleet> {
        Ok(self)
    }

    async fn create(&self, mut new: NewRun, placement: Placement) -> Result<Started> {
        let Placement { executor, worktree } = placement;
        check_no_options(&executor)?;
        let checkout = self.checkout().await?;
        new.alias(now())?;
        self.check_may_start().await?;
        self.upload(&checkout, &mut new, worktree.as_ref()).await?;
        let view = match self.start(&new).await {
            // Someone has pruned in between.
            Err(Error::Client(ClientError::Incomplete(_))) => {
                new.files = None;
                self.upload(&checkout, &mut new, worktree.as_ref()).await?;
                self.start(&new).await
            }
            created => created,
        };
        Ok(Started::new(view?, None, &self.notices))
    }

    async fn continue_from(
        &self,
        _earlier: &Run,
        new: NewRun,
        local: ExecutorOptions,
    ) -> Result<Started> {
        check_no_options(&local)?;
        self.check_may_start().await?;
        Ok(Started::new(self.start(&new).await?, None, &self.notices))
    }

    async fn snapshots(&self, run: &str) -> Result<Snapshots> {
        let files = retry_read(|| self.client.files(run)).await?;
        let (start, latest) =
            files.start.zip(files.latest).ok_or(hexfleet_snapshot::Error::NoSnapshot)?;
        Ok(Snapshots { start, latest, keep: files.keep, blobs: self.blobs() })
    }

    async fn resume(
        &self,
        run: &str,
        roles: Option<Roles>,
        budget: Option<Bounds>,
    ) -> Result<Started> {
        Ok(Started::new(
            self.command(run, Command::Resume { roles, budget }).await?,
            None,
            &self.notices,
        ))
    }

    async fn command(&self, run: &str, command: Command) -> Result<RunView> {
        let request = CommandRequest { request: Some(Uuid::new_v4()), command };
        Ok(retry_write(|| self.client.command(run, &request)).await?)
    }

    async fn remove(&self, run: &str) -> Result<u64> {
        match retry_read(|| self.client.remove(run)).await {
            Err(ClientError::NotFound(_)) => Ok(0),
            removed => Ok(removed?.bytes),
        }
    }

    async fn sweep(&self, sweep: Sweep) -> Result<u64> {
        Ok(retry_read(|| self.client.sweep(sweep)).await?.bytes)
    }

    async fn export(&self, run: &str, into: &Blobs) -> Result<History> {
        let history = History::new(retry_read(|| self.client.export(run)).await?)?;
        copy_blobs(&history, &self.blobs(), into).await.map(|()| history)
    }

    async fn import(
        &self,
        manifest: &Manifest,
        from: &Blobs,
        options: &ExecutorOptions,
    ) -> Result<RunView> {
        check_no_options(options)?;
        let history = History::load(manifest, from).await?;
        self.check_may_start().await?;
        copy_blobs(&history, from, &self.blobs()).await?;
        for id in manifest.output.values().chain([&manifest.journal]) {
            from.copy_to(&self.blobs(), id).await?;
        }
        Ok(retry_write(|| self.client.import(manifest)).await?)
    }

    async fn runs(&self, query: &PageQuery) -> Result<RunPage> {
        Ok(retry_read(|| self.client.runs(query)).await?)
    }

    async fn overview(&self, query: &OverviewQuery) -> Result<Overview> {
        Ok(retry_read(|| self.client.overview(query)).await?)
    }

    async fn usage(&self, query: &UsageQuery) -> Result<UsageReport> {
        Ok(retry_read(|| self.client.usage(query)).await?)
    }

    async fn status(&self, run: &str, query: StatusQuery) -> Result<RunView> {
        Ok(match query.after {
            // A follower has patience of its own, and tells the user.
            Some(_) => self.client.status(run, query).await?,
            None => retry_read(|| self.client.status(run, query)).await.map_err(
                |error| match error {
                    ClientError::NotFound(why) => {
                        ClientError::NotFound(format!("{why}. For a local one, add --local"))
                    }
                    other => other,
                },
            )?,
        })
    }

    async fn events(&self, run: &str) -> Result<Vec<Entry>> {
        Ok(retry_read(|| self.client.events(run)).await?)
    }

    async fn output(&self, run: &str, attempt: AttemptId, from: Cursor) -> Result<Page> {
        Ok(retry_read(|| self.client.output(run, attempt, from)).await?)
    }

    async fn results(&self, run: &str, span: Span, checkout: Option<&Checkout>) -> Result<Results> {
        let files = retry_read(|| self.client.files(run)).await?;
        let (start, latest) = span.within(files).ok_or(hexfleet_snapshot::Error::NoSnapshot)?;
        Ok(Results::download(start, latest, checkout, &self.blobs()).await?)
    }
}
