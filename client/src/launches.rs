//! Calls about launches.

use hexfleet_protocol::api::launches::{Launch, LaunchId, LaunchView, NewLaunch};
use reqwest::Method;

use crate::{Client, ClientError, TRANSFER_BOUND};

impl Client {
    pub async fn launch(&self, id: LaunchId, launch: &Launch) -> Result<LaunchView, ClientError> {
        let (kind, request) = launch.on_the_wire();
        let path: Vec<_> = ["v1", "launches"].into_iter().chain(kind).collect();
        let body = NewLaunch { id: Some(id.0.to_string()), request };
        let post = self.request(Method::POST, &path).json(&body);
        // A batch's tasks may take many megabytes.
        let is_large = matches!(launch, Launch::Batch(_));
        self.json(if is_large { post.timeout(TRANSFER_BOUND) } else { post }).await
    }

    pub async fn launch_status(&self, id: LaunchId) -> Result<LaunchView, ClientError> {
        self.json(self.get(&["launches", &id.0.to_string()])).await
    }

    pub async fn cancel_launch(&self, id: LaunchId) -> Result<LaunchView, ClientError> {
        self.json(self.request(Method::DELETE, &["v1", "launches", &id.0.to_string()])).await
    }
}
