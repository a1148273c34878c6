//! Runs on a fleet, through its coordinator's HTTP API.

use std::time::{Duration, Instant};

use async_trait::async_trait;
use hexfleet_kernel::{AttemptId, Roles, RunId};
use hexfleet_protocol::api::{Command, CommandRequest, NewRun, PageQuery, StatusQuery};
use hexfleet_protocol::blobs::Blobs;
use hexfleet_protocol::client::{Client, ClientError};
use hexfleet_protocol::journal::Entry;
use hexfleet_protocol::now;
use hexfleet_protocol::output::{Cursor, Page};
use hexfleet_protocol::view::{RunFiles, RunPage, RunView};
use hexfleet_snapshot::{Checkout, Results};
use uuid::Uuid;

use super::{Backend, Launch, Started, take_snapshot};
use crate::args::LocalArgs;
use crate::error::{Result, refuse};
use crate::project::Project;

/// Long enough for a coordinator or NATS to restart.
const PATIENCE: Duration = Duration::from_secs(15);
const RETRY_PAUSE: Duration = Duration::from_millis(250);

pub(crate) struct Fleet {
    pub(crate) client: Client,
    project: Project,
}

impl Fleet {
    pub(crate) fn new(server: &str, project: Project) -> Result<Self> {
        let client = Client::new(server.parse()?)?;
        match std::env::var("HEXFLEET_TOKEN").ok().filter(|token| !token.trim().is_empty()) {
            Some(token) => Ok(Self { client: client.with_token(&token)?, project }),
            None => refuse(format!(
                "the fleet at {} needs a token; set HEXFLEET_TOKEN, or unset HEXFLEET_SERVER to run locally",
                client.server()
            )),
        }
    }

    fn blobs(&self) -> Blobs {
        Blobs::new(self.client.clone(), PATIENCE)
    }
}

/// Repeats an idempotent request whose fate is unknown. One that never left fails at once.
async fn insist<F: Future<Output = Result<RunView, ClientError>>>(
    send: impl Fn() -> F,
) -> Result<RunView> {
    let (start, mut in_doubt) = (Instant::now(), false);
    loop {
        let error = match send().await {
            Err(error) if error.is_transient() => error,
            answer => return Ok(answer?),
        };
        if !in_doubt && !matches!(error, ClientError::Unreachable { uncertain: false, .. }) {
            in_doubt = true;
            crate::console::warning(format!("{error}. Trying again for {} s", PATIENCE.as_secs()));
        }
        if !in_doubt {
            return Err(error.into());
        }
        if start.elapsed() > PATIENCE {
            return refuse(format!(
                "{error}. The request may still take effect, so look at `hexfleet runs` before you repeat it"
            ));
        }
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}

#[async_trait]
impl Backend for Fleet {
    async fn create(
        &self,
        Launch { name, origin, plan, local, worktree }: Launch,
    ) -> Result<Started> {
        if local != LocalArgs::default() {
            return refuse(
                "on a fleet the runners choose the executor and network; to choose the image, set `sandbox.image`",
            );
        }
        let Some(checkout) = Checkout::discover(&self.project.root).await? else {
            return refuse(
                "a fleet works on a copy of a git repository, and this folder is in none; run `git init` first",
            );
        };
        let prefix = checkout.prefix().to_owned();
        let mut new = NewRun {
            id: RunId(Uuid::new_v4()),
            name,
            origin,
            plan,
            files: None,
            prefix,
            base: None,
        };
        // A wrong name, address or token should show before the slow part.
        new.alias(now())?;
        self.client.runners().await?;
        self.client.ready().await?;

        take_snapshot(&checkout, &mut new, worktree.as_ref(), &self.blobs()).await?;
        Ok(Started { view: insist(|| self.client.create(&new)).await?, driver: None })
    }

    async fn resume(&self, run: &str, roles: Roles) -> Result<Started> {
        Ok(Started {
            view: self.command(run, Command::Resume { roles: Some(roles) }).await?,
            driver: None,
        })
    }

    async fn command(&self, run: &str, command: Command) -> Result<RunView> {
        let request = CommandRequest { request: Some(Uuid::new_v4()), command };
        insist(|| self.client.command(run, &request)).await
    }

    async fn remove(&self, run: &str) -> Result<u64> {
        match self.client.remove(run).await {
            Err(ClientError::NotFound(_)) => Ok(0),
            removed => Ok(removed?.bytes),
        }
    }

    async fn runs(&self, after: Option<String>) -> Result<RunPage> {
        Ok(self.client.runs(&PageQuery { after }).await?)
    }

    async fn status(&self, run: &str, query: StatusQuery) -> Result<RunView> {
        Ok(self.client.status(run, query).await?)
    }

    async fn events(&self, run: &str) -> Result<Vec<Entry>> {
        Ok(self.client.events(run).await?)
    }

    async fn output(&self, run: &str, attempt: AttemptId, from: Cursor) -> Result<Page> {
        Ok(self.client.output(run, attempt, from).await?)
    }

    async fn results(&self, run: &str, checkout: Option<&Checkout>) -> Result<Results> {
        let RunFiles { start, latest } = self.client.files(run).await?;
        let (start, latest) = start.zip(latest).ok_or(hexfleet_snapshot::Error::NoSnapshot)?;
        Ok(Results::download(start, latest, checkout, &self.blobs()).await?)
    }
}
