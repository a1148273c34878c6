//! Runs on a fleet, through its coordinator's HTTP API.

use std::time::{Duration, Instant};

use async_trait::async_trait;
use hexfleet_client::{Client, ClientError};
use hexfleet_kernel::{AttemptId, Person, Roles, Run};
use hexfleet_protocol::api::people::Rank;
use hexfleet_protocol::api::pool::Sweep;
use hexfleet_protocol::api::{
    Command, CommandRequest, NewRun, PageQuery, SnapshotQuery, StatusQuery,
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

use super::{Backend, Launch, Span, Started, WorktreeRequest, copy_blobs, take_snapshot};
use crate::args::LocalArgs;
use crate::error::{Error, Result, refuse};
use crate::login::Endpoint;
use crate::project::Project;

/// Long enough for a coordinator or NATS to restart.
const PATIENCE: Duration = Duration::from_secs(15);
const RETRY_PAUSE: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub(crate) struct Fleet {
    pub(crate) client: Client,
    pub(crate) project: Project,
}

impl Fleet {
    pub(crate) fn new(endpoint: &Endpoint, project: Project) -> Result<Self> {
        Ok(Self::through(endpoint.client()?, project))
    }

    pub(crate) fn through(client: Client, project: Project) -> Self {
        Self { client, project }
    }

    pub(crate) fn blobs(&self) -> Blobs {
        Blobs::new(self.client.clone(), PATIENCE)
    }

    /// Whose token is in use.
    pub(crate) async fn name(&self) -> Result<Person> {
        Ok(retry_read(|| self.client.me()).await?.name)
    }

    /// A wrong address, version, token or role should show before any slow work.
    pub(crate) async fn check_may_start(&self) -> Result<()> {
        let me = retry_read(|| self.client.me()).await?;
        if me.role < Rank::Member {
            return refuse(format!(
                "{} is a viewer, and cannot start runs; ask an admin for a member's token",
                me.name
            ));
        }
        Ok(retry_read(|| self.client.ready()).await?)
    }

    pub(crate) async fn checkout(&self) -> Result<Checkout> {
        Checkout::discover(&self.project.root).await?.map_or_else(
            || {
                refuse(
                    "a fleet works on a copy of a git repository, and this folder is in none; \
            run `git init` first, or give --repo",
                )
            },
            Ok,
        )
    }

    /// Gives `new` the files of `checkout`, and uploads what the fleet lacks of those.
    pub(crate) async fn upload(
        &self,
        checkout: &Checkout,
        new: &mut NewRun,
        worktree: Option<&WorktreeRequest>,
    ) -> Result<()> {
        let query = SnapshotQuery { repository: checkout.name().await? };
        let known = retry_read(|| self.client.snapshots(&query)).await?.snapshots;
        (new.prefix, new.metadata.repository) =
            (checkout.prefix().to_owned(), Some(query.repository));
        take_snapshot(checkout, new, worktree, &known, &self.blobs()).await
    }

    /// `new` has its files.
    pub(crate) async fn start(&self, new: &NewRun) -> Result<RunView> {
        new.store_attachments(&self.blobs()).await?;
        retry_write(|| self.client.create(new)).await
    }
}

/// Repeats a request through a short outage. One that reached no coordinator at all fails at once.
pub(crate) async fn retry_read<T, F>(send: impl Fn() -> F) -> Result<T, ClientError>
where
    F: Future<Output = Result<T, ClientError>>,
{
    let (start, mut in_doubt) = (Instant::now(), false);
    loop {
        match send().await {
            Err(error)
                if error.is_transient()
                    && (in_doubt || !error.never_left())
                    && start.elapsed() < PATIENCE =>
            {
                in_doubt = true;
            }
            Err(ClientError::Unreachable { server, cause, uncertain }) => {
                return Err(ClientError::Unreachable {
                    server,
                    cause,
                    uncertain: uncertain || in_doubt,
                });
            }
            answer => return answer,
        }
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}

/// The same for a request that changes something, and whose fate may stay unknown.
pub(crate) async fn retry_write<T, F: Future<Output = Result<T, ClientError>>>(
    send: impl Fn() -> F,
) -> Result<T> {
    match retry_read(send).await {
        Err(error) if error.is_transient() && !error.never_left() => refuse(format!(
            "{error}. The request may still take effect, so look at `hexfleet runs` before you repeat it"
        )),
        answer => Ok(answer?),
    }
}

fn check_no_options(options: &LocalArgs) -> Result<()> {
    if *options == LocalArgs::default() {
        return Ok(());
    }
    refuse(
        "on a fleet the runners choose the executor and network; to choose the image, set `sandbox.image`. To run here, give --local",
    )
}

#[async_trait]
impl Backend for Fleet {
    async fn create(&self, Launch { mut new, local, worktree }: Launch) -> Result<Started> {
        check_no_options(&local)?;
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
        Ok(Started { view: view?, driver: None })
    }

    async fn continue_from(
        &self,
        _earlier: &Run,
        new: NewRun,
        local: LocalArgs,
    ) -> Result<Started> {
        check_no_options(&local)?;
        self.check_may_start().await?;
        Ok(Started { view: self.start(&new).await?, driver: None })
    }

    async fn resume(&self, run: &str, roles: Option<Roles>) -> Result<Started> {
        Ok(Started { view: self.command(run, Command::Resume { roles }).await?, driver: None })
    }

    async fn command(&self, run: &str, command: Command) -> Result<RunView> {
        let request = CommandRequest { request: Some(Uuid::new_v4()), command };
        retry_write(|| self.client.command(run, &request)).await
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
        let history = History::new(self.events(run).await?)?;
        copy_blobs(&history, &self.blobs(), into).await.map(|()| history)
    }

    async fn import(
        &self,
        manifest: &Manifest,
        from: &Blobs,
        options: &LocalArgs,
    ) -> Result<RunView> {
        check_no_options(options)?;
        let history = History::load(manifest, from).await?;
        self.check_may_start().await?;
        copy_blobs(&history, from, &self.blobs()).await?;
        for id in manifest.output.values().chain([&manifest.journal]) {
            from.copy_to(&self.blobs(), id).await?;
        }
        retry_write(|| self.client.import(manifest)).await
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
