//! The client's end of a launch: asking for it, and waiting until it has started something.

use std::time::{Duration, Instant};

use hexfleet_client::{ClientError, retry_write};
use hexfleet_protocol::api::launches::{Launch, LaunchId, LaunchState, LaunchView, OwnFiles};

use crate::backend::{Outage, first_view};
use crate::{Backend, Error, Fleet, Result, Started, baseline, refuse};

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
/// Every attempt waits for a runner for an instant, which is not worth a word.
const TELL_AFTER: Duration = Duration::from_secs(1);

impl Fleet {
    /// The user's own settings. Each of `graphs` that is a file goes along.
    pub(crate) async fn own_files(&self, graphs: &[&String]) -> Result<OwnFiles> {
        self.check_may_start().await?;
        match self.project() {
            Ok(project) => project.own_files(graphs, &self.blobs()).await,
            Err(_) => Ok(OwnFiles::default()),
        }
    }

    /// Returns once the launch has started its work, or has found none to do.
    pub(crate) async fn launch(&self, id: LaunchId, launch: Launch) -> Result<LaunchView> {
        self.follow_launch(retry_write(|| self.client.launch(id, &launch)).await?).await
    }

    /// The same for a launch that exists, and is now at `view`.
    pub(crate) async fn follow_launch(&self, mut view: LaunchView) -> Result<LaunchView> {
        let id = view.launch_id;
        let notices = self.notices();
        let mut outage = Outage::new(notices);
        let began = Instant::now();
        let mut pause = FIRST_PAUSE;
        let mut told = None;
        loop {
            view.warnings.iter().for_each(|warning| notices.warn(warning));
            let doing = match view.state {
                LaunchState::Cloning => "cloning",
                LaunchState::Checking => baseline::PROGRESS,
                LaunchState::Started | LaunchState::NothingToDo => return Ok(view),
                LaunchState::Failed => {
                    return Err(Error::Launch {
                        cause: view.cause,
                        why: view.error.unwrap_or_default(),
                    });
                }
                LaunchState::Cancelled => return refuse("its launch was cancelled"),
            };
            let news = match &view.waiting_for {
                Some(what) if began.elapsed() > TELL_AFTER => {
                    Some(format!("{doing} waits for {what}"))
                }
                _ if view.state == LaunchState::Checking => Some(doing.to_owned()),
                _ => None,
            };
            if news != told {
                news.iter().for_each(|news| notices.progress(news));
                told = news;
            }
            tokio::time::sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 3 / 2);
            match self.client.launch_status(id).await {
                Ok(latest) => {
                    outage.end();
                    view = latest;
                }
                Err(error) => outage.endure(error.into()).await?,
            }
        }
    }

    /// Has a launch start nothing, if there is one. It warns if that is too late.
    pub async fn withdraw(&self, id: LaunchId) -> Result<()> {
        match retry_write(|| self.client.cancel_launch(id)).await {
            Ok(LaunchView { run_id: Some(id), .. } | LaunchView { batch_id: Some(id), .. }) => {
                self.notices().warn(format!("{id} had started already, and goes on"));
                Ok(())
            }
            Ok(_) => {
                self.notices().progress("the launch is withdrawn, and nothing was started");
                Ok(())
            }
            Err(ClientError::NotFound(_)) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    pub(crate) async fn started_by(&self, launched: LaunchView) -> Result<Started> {
        let view = first_view(self, &launched.run_id.unwrap_or_default()).await?;
        Ok(Started::new(view, None, self.notices()))
    }
}
