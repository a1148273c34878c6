//! Calls about launches.

use hexfleet_protocol::api::launches::{Launch, LaunchId, LaunchView, NewLaunch};
use reqwest::Method;

use crate::{Client, ClientError};

impl Client {
    pub async fn launch(&self, id: LaunchId, launch: &Launch) -> Result<LaunchView, ClientError> {
        let id = Some(id.0.to_string());
        let post =
            |kind: &[&str]| self.request(Method::POST, &[&["v1", "launches"], kind].concat());
        let request = match launch {
            Launch::Run(request) => post(&[]).json(&NewLaunch { id, request }),
            Launch::Batch(request) => post(&["batch"]).json(&NewLaunch { id, request }),
            Launch::Drive(request) => post(&["drive"]).json(&NewLaunch { id, request }),
            Launch::FollowUp(request) => post(&["follow-up"]).json(&NewLaunch { id, request }),
        };
        self.json(request).await
    }

    pub async fn launch_status(&self, id: LaunchId) -> Result<LaunchView, ClientError> {
        self.json(self.get(&["launches", &id.0.to_string()])).await
    }

    pub async fn cancel_launch(&self, id: LaunchId) -> Result<LaunchView, ClientError> {
        self.json(self.request(Method::DELETE, &["v1", "launches", &id.0.to_string()])).await
    }
}
