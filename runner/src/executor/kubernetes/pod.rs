//! One pod, from its creation to its deletion.

use std::collections::HashMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use hexfleet_kernel::run::PREPARE_BOUND;
use hexfleet_protocol::retry::retry;
use hexfleet_protocol::root_cause;
use k8s_openapi::api::core::v1::Pod;
use kube::Error;
use kube::api::{Api, AttachParams, DeleteParams, PostParams};
use tokio::io::DuplexStream;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::stream::{BUFFER_BYTES, converse};
use super::{call, spec, status, unreachable};
use crate::control;
use crate::executor::{ExecutorError, Folders};
use crate::session::Session;

const LOOK_OFTEN: Duration = Duration::from_millis(200);
const LOOK_SELDOM: Duration = Duration::from_secs(2);
/// Time for the node to try a pull that was denied a second time.
const PULL_PATIENCE: Duration = Duration::from_secs(20);
/// A new node may take a while to serve `exec`.
const EXEC_PATIENCE: Duration = Duration::from_secs(40);
/// A node takes a moment to report what has become of a pod.
const REPORT_BOUND: Duration = Duration::from_secs(10);
/// What the API server says when a pod does not fit in the namespace.
const OVER_QUOTA: &str = "exceeded quota";

/// A pod that has been asked for. It is deleted at the latest when this is dropped.
pub(super) struct Started {
    handle: Handle,
    joined: watch::Receiver<bool>,
    /// Absent once its result has been taken.
    driving: Option<AbortOnDropHandle<Result<Pod, ExecutorError>>>,
    is_deleted: bool,
}

#[derive(Clone)]
struct Handle {
    pods: Api<Pod>,
    name: String,
    schedule_timeout: Duration,
    delay: watch::Sender<String>,
}

impl Started {
    pub(super) fn start(
        pods: Api<Pod>,
        pod: Pod,
        folders: Folders<'_>,
        schedule_timeout: Duration,
    ) -> (Self, Session) {
        let name = pod.metadata.name.clone().unwrap_or_default();
        let handle = Handle { pods, name, schedule_timeout, delay: watch::Sender::default() };
        let (ours, theirs) = tokio::io::duplex(BUFFER_BYTES);
        let (join, joined) = watch::channel(false);
        let folders = [folders.workspace.to_owned(), folders.scratch.to_owned()];
        let task = tokio::spawn(handle.clone().drive(pod, theirs, folders, join));
        let driving = Some(AbortOnDropHandle::new(task));
        let (replies, requests) = tokio::io::split(ours);
        let session = Session::new(Box::pin(requests), Box::pin(replies));
        (Self { handle, joined, driving, is_deleted: false }, session)
    }

    pub(super) async fn ready(&mut self) -> Result<(), ExecutorError> {
        let is_joined = self.joined.wait_for(|&joined| joined).await.is_ok();
        if is_joined { Ok(()) } else { self.result().await.map(drop) }
    }

    pub(super) fn delays(&self) -> watch::Receiver<String> {
        self.handle.delay.subscribe()
    }

    pub(super) fn has_ended(&self) -> bool {
        self.driving.as_ref().is_none_or(AbortOnDropHandle::is_finished)
    }

    pub(super) async fn address(&self) -> Result<IpAddr, ExecutorError> {
        let address = self.handle.look().await?.and_then(|pod| pod.status?.pod_ip?.parse().ok());
        address.ok_or_else(|| ExecutorError::Trouble("its proxy's pod has no address".to_owned()))
    }

    /// Call this once the session is dropped. Gives the pod's last status, if it ever got ready.
    pub(super) async fn finish(&mut self) -> Result<Option<Pod>, ExecutorError> {
        if !*self.joined.borrow() {
            return Ok(None);
        }
        let ended = timeout(PREPARE_BOUND, self.result()).await;
        ended.map_err(|_| ExecutorError::trouble("its files did not come back from its pod"))?
    }

    async fn result(&mut self) -> Result<Option<Pod>, ExecutorError> {
        let Some(driving) = self.driving.take() else { return Ok(None) };
        driving.await.map_err(ExecutorError::trouble)?.map(Some)
    }

    /// The attempt's files have come back by now, so a failure to delete is not an error.
    pub(super) async fn delete(&mut self) {
        self.driving = None;
        self.is_deleted = delete(&self.handle.pods, &self.handle.name).await.is_ok();
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        let Handle { pods, name, .. } = self.handle.clone();
        let was_made = *self.joined.borrow();
        // A request to make the pod may still be on its way, and arrive after an early deletion.
        if !(self.is_deleted && was_made) {
            tokio::spawn(async move {
                sleep(LOOK_SELDOM).await;
                while let Err(error) = delete(&pods, &name).await {
                    tracing::warn!("the pod {name} is not deleted yet: {error}");
                    sleep(REPORT_BOUND).await;
                }
            });
        }
    }
}

pub(super) async fn delete(pods: &Api<Pod>, name: &str) -> Result<(), ExecutorError> {
    match call(pods.delete(name, &DeleteParams::default())).await {
        Err(Error::Api(status)) if status.code == 404 => Ok(()),
        deleted => deleted.map(drop).map_err(unreachable),
    }
}

impl Handle {
    async fn drive(
        self,
        pod: Pod,
        session: DuplexStream,
        folders: [PathBuf; 2],
        joined: watch::Sender<bool>,
    ) -> Result<Pod, ExecutorError> {
        self.create(&pod).await?;
        let can_exec = watch::Sender::new(false);
        let work = async {
            drop(can_exec.subscribe().wait_for(|&can| can).await);
            self.exec(session, folders, &joined).await
        };
        let worked = tokio::select! {
            worked = work => worked,
            Err(error) = self.supervise(&can_exec, &joined) => return Err(error),
        };
        // The status says why a stream broke, and whether memory ran out.
        let start = Instant::now();
        loop {
            let pod = self.look().await?;
            let has_ended = worked.is_ok()
                && pod.as_ref().is_some_and(|pod| status::attempt_end(pod).is_some());
            if has_ended || start.elapsed() > REPORT_BOUND {
                let broke =
                    |why| ExecutorError::Trouble(format!("the stream to its pod broke: {why}"));
                return worked.map(|()| pod.unwrap_or_default()).map_err(broke);
            }
            sleep(LOOK_OFTEN).await;
        }
    }

    async fn create(&self, pod: &Pod) -> Result<(), ExecutorError> {
        let start = Instant::now();
        loop {
            let has_time = start.elapsed() < self.schedule_timeout;
            match call(self.pods.create(&PostParams::default(), pod)).await {
                Ok(_) => return Ok(()),
                // Its name is new, so an earlier try made it.
                Err(Error::Api(status)) if status.reason == "AlreadyExists" => return Ok(()),
                Err(Error::Api(status)) if has_time && status.message.contains(OVER_QUOTA) => {
                    self.tell(&status.message)
                }
                Err(Error::Api(status)) if matches!(status.code, 400 | 403 | 422) => {
                    let mut why = format!("Kubernetes refuses its pod: {}", status.message);
                    if why.contains("usage per") || why.contains(OVER_QUOTA) {
                        why += "; lower `sandbox.cpus` and `sandbox.memory`, or the pool's maxima";
                    }
                    return Err(ExecutorError::Refused(why));
                }
                Err(_) if has_time => {}
                Err(error) => return Err(unreachable(error)),
            }
            sleep(LOOK_SELDOM).await;
        }
    }

    fn tell(&self, why: &str) {
        self.delay.send_if_modified(|told| std::mem::replace(told, why.to_owned()) != why);
    }

    /// `None` while the API server does not answer. An error means that the pod was taken away.
    async fn look(&self) -> Result<Option<Pod>, ExecutorError> {
        match call(self.pods.get_opt(&self.name)).await {
            Ok(Some(pod)) => status::disruption(&pod).map_or(Ok(Some(pod)), Err),
            Ok(None) => Err(ExecutorError::Trouble("its pod was deleted".to_owned())),
            Err(_) => Ok(None),
        }
    }

    /// Returns only if the pod is lost, or will not start.
    async fn supervise(
        &self,
        can_exec: &watch::Sender<bool>,
        joined: &watch::Sender<bool>,
    ) -> Result<(), ExecutorError> {
        let (start, mut failing_since) = (Instant::now(), HashMap::new());
        while !*joined.borrow() {
            let pod = self.look().await?.unwrap_or_default();
            can_exec.send_modify(|can| *can |= status::control_is_running(&pod));
            // Once the shim has joined, a failure is the attempt's own.
            if let Some(failure) = status::failure_to_start(&pod)
                && !*joined.borrow()
            {
                return Err(failure);
            }
            if let Some(delay) = status::delay(&pod) {
                self.tell(&delay.why);
                let since = failing_since.entry(delay.container.clone());
                let lasted = since.or_insert_with(Instant::now).elapsed();
                if lasted > self.schedule_timeout || (delay.is_denied && lasted > PULL_PATIENCE) {
                    return Err(delay.give_up());
                }
            }
            if start.elapsed() > PREPARE_BOUND {
                let why = format!("its pod {} did not start; see its events", self.name);
                return Err(ExecutorError::Trouble(why));
            }
            sleep(if start.elapsed() < REPORT_BOUND { LOOK_OFTEN } else { LOOK_SELDOM / 2 }).await;
        }
        loop {
            sleep(LOOK_SELDOM).await;
            self.look().await?;
        }
    }

    async fn exec(
        &self,
        session: DuplexStream,
        folders: [PathBuf; 2],
        joined: &watch::Sender<bool>,
    ) -> Result<(), String> {
        let streams = AttachParams::default().container(spec::CONTROL).stdin(true).stderr(false);
        let streams = streams.max_stdin_buf_size(BUFFER_BYTES).max_stdout_buf_size(BUFFER_BYTES);
        let command = spec::control_command(control::SERVE);
        let open = || call(self.pods.exec(&self.name, command, &streams));
        let mut process =
            retry(EXEC_PATIENCE, |_| true, open).await.map_err(|error| root_cause(&error))?;
        let (down, up) = process.stdin().zip(process.stdout()).expect("both were asked for");
        tokio::select! {
            done = converse(down, up, session, folders, joined) => done.map_err(|error| error.to_string()),
            // Writing to a stream that has closed would wait for ever.
            _ = process.take_status().expect("it is taken once") => Err("the connection closed".to_owned()),
        }
    }
}
